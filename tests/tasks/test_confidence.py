"""Calibration, out-of-scope texts and thresholds, on scores whose true probabilities are known."""

import json

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss, recall_score, roc_auc_score

import multihead as mh
from multihead.decoding.calibration import calibration_error, fit_logistic
from multihead.decoding.classify import ClassifyDecoder
from multihead.decoding.multi_label import MultiLabelDecoder
from multihead.decoding.sequence_label import SequenceLabelDecoder
from multihead.readers import ClassifyReader, SequenceLabelReader
from tests.tasks.parts import bound, collated, judged

CLASSES = tuple("abcdefgh")


def classifier(labels=CLASSES, counts=(), **facts):
    return ClassifyDecoder(mh.Schema(labels, counts, facts), {"calibrate": True})


def seen(decoder, logits, targets):
    return judged(targets, decoder.observe({"logits": logits}, None))


def drawn(count, seed):
    """Logits, and labels drawn from their softmax."""
    draw = np.random.default_rng(seed)
    logits = draw.normal(0, 2.5, (count, len(CLASSES)))
    return logits, [CLASSES[at] for at in (logits + draw.gumbel(size=logits.shape)).argmax(1)]


def scoped(inside, outside, seed):
    """Logits in which one class stands out, unless the text is out of scope."""
    draw = np.random.default_rng(seed)
    logits, ids = draw.normal(0, 1, (inside + outside, len(CLASSES))), draw.integers(len(CLASSES), size=inside)
    logits[np.arange(inside), ids] += 5
    return logits, [CLASSES[at] for at in ids] + ["none"] * outside


@pytest.mark.parametrize("distortion", [0.2, 4.0])
def test_the_temperature_undoes_a_distortion_and_changes_no_label(distortion):
    decoder, (logits, targets), (new, new_targets) = classifier(), drawn(4000, 0), drawn(4000, 1)
    before = seen(decoder, new * distortion, new_targets)
    decoder.tune(seen(decoder, logits * distortion, targets))
    after, temperature = seen(decoder, new * distortion, new_targets), decoder.state["temperature"]
    assert temperature == pytest.approx(distortion, rel=0.05)
    losses = [log_loss(targets, softmax(logits * distortion / temperature / by, 1)) for by in (0.97, 1, 1.03)]
    assert np.argmin(losses) == 1
    assert [answer["label"] for _, answer in after] == [answer["label"] for _, answer in before]
    assert decoder.metrics(after)["ece"] < 0.03 < 0.2 < decoder.metrics(before)["ece"]


def test_the_calibration_error_follows_scikit_learns_curve():
    decoder, (logits, targets) = classifier(), drawn(500, 0)
    pairs = seen(decoder, logits * 2, targets)
    scores, right = zip(*decoder.confidences(pairs), strict=True)
    accuracy, confidence = calibration_curve(right, scores, n_bins=10)
    counts = np.histogram(scores, np.linspace(0, 1, 11))[0]
    metrics = decoder.metrics(pairs)
    assert list(metrics) == ["accuracy", "macro_f1", "mcc", "ece"]
    assert metrics["ece"] == pytest.approx(np.average(abs(accuracy - confidence), weights=counts[counts > 0]))


@pytest.mark.parametrize("count", [1, 4, 200])
@pytest.mark.parametrize("margin", [0.5, 30])
def test_a_dev_set_with_no_mistakes_gives_the_confidence_of_laplaces_rule(count, margin):
    decoder = classifier(("a", "b"))
    [(_, answer), *_] = decoder.tune(seen(decoder, np.tile([margin, 0.0], (count, 1)), ["a"] * count))
    assert answer["score"] == pytest.approx((count + 0.5) / (count + 1), abs=0.002)


@pytest.mark.parametrize("logits", [[[0.0, 9.0]] * 3, [[0.0, 0.0]] * 3])
def test_a_dev_set_with_nothing_right_leaves_finite_numbers(logits):
    decoder = classifier(("a", "b"), unknown="none")
    decoder.tune(seen(decoder, np.array(logits), ["a", "a", "new"]))
    [answer] = decoder.decode({"logits": np.array([[0.0, 9.0]])}, None)
    assert answer["label"] == "b" and json.dumps([decoder.state, answer], allow_nan=False)


def test_the_logistic_fit_is_scikit_learns():
    draw = np.random.default_rng(0)
    features = draw.normal(3, 2, (5000, 2))
    outcomes = features @ [1.0, -0.5] - 1 + draw.logistic(size=5000) > 0
    oracle = LogisticRegression(C=1e6).fit(features, outcomes)
    assert fit_logistic(features, outcomes) == pytest.approx([*oracle.coef_[0], *oracle.intercept_], rel=0.01)


@pytest.mark.parametrize(("facts", "count"), [({}, 20), ({"unknown_share": 0.1}, 100), ({"unknown_share": 0}, 0)])
def test_the_stated_share_of_dev_is_turned_away_and_does_not_count_against_the_weights(facts, count):
    decoder, plain, dev = classifier(unknown="none", **facts), classifier(), scoped(1000, 0, 0)
    tuned = decoder.tune(seen(decoder, *dev))
    assert sum(answer["label"] == "none" for _, answer in tuned) == count
    assert all((answer["label"] == "none") == (answer["in_scope"] < 0.5) for _, answer in tuned)
    assert tuned == seen(decoder, *dev)
    assert decoder.merit(decoder.metrics(tuned)) == plain.metrics(seen(plain, *dev))["accuracy"]


def test_examples_in_dev_move_the_boundary_to_where_it_makes_fewer_mistakes():
    accuracies, (logits, targets) = [], scoped(3000, 1000, 1)
    for outside in (0, 300):
        decoder = classifier(unknown="none")
        decoder.tune(seen(decoder, *scoped(1000, outside, 0)))
        pairs = seen(decoder, logits, targets)
        metrics, labels = decoder.metrics(pairs), [answer["label"] for _, answer in pairs]
        assert roc_auc_score(np.array(targets) != "none", [answer["in_scope"] for _, answer in pairs]) > 0.98
        assert metrics["unknown_recall"] == recall_score(targets, labels, labels=["none"], average="macro")
        accuracies.append(decoder.merit(metrics))
    assert accuracies[1] == metrics["accuracy"] > accuracies[0] and metrics["ece"] < 0.03


@pytest.mark.parametrize(("count", "label"), [(5, "none"), (0, "a")])
def test_the_unknown_labels_own_logit_counts_if_it_was_trained(count, label):
    decoder, (logits, targets) = classifier((*CLASSES, "none"), (5,) * 8 + (count,), unknown="none"), scoped(500, 0, 0)
    decoder.tune(seen(decoder, np.column_stack([logits, np.zeros(500)]), targets))
    assert decoder.decode({"logits": np.array([[5.0, *[0] * 7, 9]])}, None)[0]["label"] == label


@pytest.mark.parametrize("has_dev", [True, False])
def test_top_k_starts_with_the_answer_and_its_scores_share_out_one(has_dev):
    decoder = classifier(unknown="none")
    if has_dev:
        decoder.tune(seen(decoder, *scoped(500, 0, 0)))
    sure, lost = decoder.decode({"logits": np.array([[6.0, 1, *[0] * 6], [0, 0.1, *[0] * 6]])}, None, top_k=2)
    assert [[guess["label"] for guess in answer["top_k"]] for answer in (sure, lost)] == [["a", "b"], ["none", "b"]]
    assert lost["top_k"][0] == {"label": "none", "score": lost["score"]} and lost["score"] == 1 - lost["in_scope"]
    assert sure["top_k"][0]["score"] == sure["score"] <= sure["in_scope"] <= 1
    assert lost["score"] + lost["top_k"][1]["score"] <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unknown": " "}, "`unknown` is empty"),
        ({"unknown_share": 0.1}, "Set `unknown` too"),
        ({"unknown": "none", "unknown_share": 1}, "less than 1"),
        ({"unknown": "a"}, "the only label"),
    ],
)
def test_a_mistaken_unknown_is_refused(options, message):
    with pytest.raises(mh.ConfigError, match=message):
        ClassifyDecoder(bound(ClassifyReader([{"text": "x", "label": "a"}], **options))[0].schema, {})


def flagged(count, seed, shift=0):
    """Logits that are too sure, and too low by `shift` for the label a, beside labels drawn from the true ones."""
    draw = np.random.default_rng(seed)
    logits = draw.normal([-1, -1, -7], 2, (count, 3))
    flags = logits + draw.logistic(size=logits.shape) > 0
    return 2 * logits - [shift, 0, 0], [[label for label, on in zip("abc", row, strict=True) if on] for row in flags]


def labeller(dev, **options):
    decoder = MultiLabelDecoder(mh.Schema(tuple("abc")), options)
    decoder.tune(seen(decoder, *dev))
    return decoder


@pytest.mark.parametrize("threshold", [None, "per_label"])
@pytest.mark.parametrize("count", [3, 2000])
def test_calibrating_several_labels_changes_none_of_them(threshold, count):
    plain, fitted = (labeller(flagged(count, 0), threshold=threshold, calibrate=on) for on in (False, True))
    before, after = (seen(decoder, *flagged(2000, 1)) for decoder in (plain, fitted))
    assert [answer["labels"] for _, answer in after] == [answer["labels"] for _, answer in before]
    if count > 3:
        assert calibration_error(fitted.confidences(after)) < 0.04 < calibration_error(plain.confidences(before))


def test_a_threshold_for_each_label_helps_and_a_rare_label_keeps_the_shared_one():
    shared, separate = (labeller(flagged(800, 0, 3), threshold=threshold) for threshold in (None, "per_label"))
    assert set(separate.state["thresholds"]) == {"a", "b"}
    before, after = (seen(decoder, *flagged(4000, 1, 3)) for decoder in (shared, separate))
    wanted, given = (
        [[label in labels for label in "abc"] for labels in sets]
        for sets in zip(*((e.target, p["labels"]) for e, p in after), strict=True)
    )
    assert separate.metrics(after)["micro_f1"] == pytest.approx(f1_score(wanted, given, average="micro"))
    assert separate.metrics(after)["micro_f1"] > shared.metrics(before)["micro_f1"] + 0.01


def test_given_thresholds_apply_to_their_labels_and_top_k_ignores_them():
    decoder = MultiLabelDecoder(mh.Schema(tuple("abc")), {"threshold": {"a": 0.95, "c": 0.1}})
    [answer] = decoder.decode({"logits": np.array([[2.0, 1, -1]])}, None, top_k=1)
    assert (answer["labels"], answer["scores"]) == (["b", "c"], pytest.approx(expit([1, -1])))
    assert answer["top_k"] == [{"label": "a", "score": pytest.approx(expit(2))}]
    with pytest.raises(mh.ConfigError, match="threshold: Unknown label 'd'"):
        MultiLabelDecoder(decoder.schema, {"threshold": {"d": 0.5}})


def tagged(decoder, reader, word_logits, tags):
    batch = collated(reader, [mh.Example({"words": ["a"] * len(row)}, tuple(row)) for row in tags], "predict")
    logits = np.zeros((len(batch.tokens.token_ids), len(reader.schema.labels)), np.float32)
    logits[batch.details.firsts] = np.concatenate(word_logits)
    return list(zip(batch.examples, decoder.observe({"logits": logits}, batch), strict=True))


def tagger(labels, **options):
    tags = labels + labels[:2]
    reader, _ = bound(SequenceLabelReader([{"words": ["a"] * len(tags), "tags": tags}], labels=labels))
    return SequenceLabelDecoder(reader.schema, options), reader


def noisy(count, seed, lead=4.0):
    """Overconfident logits for sentences of six words, whose right tag leads by so much."""
    draw = np.random.default_rng(seed)
    ids = draw.choice(3, (count, 6), p=[0.6, 0.2, 0.2])
    return 3 * (draw.normal(0, 1.5, (count, 6, 3)) + lead * np.eye(3)[ids]), np.array(["O", "B-x", "B-y"])[ids].tolist()


def test_a_span_is_right_as_often_as_its_calibrated_score_says_and_keeps_its_tags():
    plain, fitted = tagger(["O", "B-x", "B-y"]), tagger(["O", "B-x", "B-y"], calibrate=True)
    fitted[0].tune(tagged(*fitted, *noisy(1000, 0, 3)))
    before, after = (tagged(*parts, *noisy(1000, 1, 3)) for parts in (plain, fitted))
    assert [answer["tags"] for _, answer in after] == [answer["tags"] for _, answer in before]
    assert calibration_error(fitted[0].confidences(after)) < 0.03 < calibration_error(plain[0].confidences(before))


@pytest.mark.parametrize("count", [5, 600])
def test_the_tuned_least_score_costs_no_f1_and_with_enough_dev_quiets_the_tagger_on_unfamiliar_text(count):
    plain, fitted = tagger(["O", "B-x", "B-y"]), tagger(["O", "B-x", "B-y"], calibrate=True, min_score="tuned")
    fitted[0].tune(tagged(*fitted, *noisy(count, 0)))
    before, after = (parts[0].metrics(tagged(*parts, *noisy(1000, 1)))["f1"] for parts in (plain, fitted))
    assert after > before - 0.001
    logits, tags = noisy(200, 2, lead=0)
    loud, quiet = (sum(bool(a["spans"]) for _, a in tagged(*parts, logits / 2, tags)) for parts in (plain, fitted))
    assert loud > 190 and (quiet < 20 or count == 5)


@pytest.mark.parametrize(
    ("labels", "best", "left"),
    [
        (["O", "B-x", "I-x"], ["B-x", "I-x", "B-x"], ["O", "O", "B-x"]),
        (["O", "I-x", "B-x"], ["I-x", "I-x", "B-x"], ["O", "O", "I-x"]),
    ],
)
def test_a_span_under_the_least_score_leaves_the_tags_too_and_they_stay_valid(labels, best, left):
    decoder, reader = tagger(labels, min_score=0.9)
    logits = np.eye(3)[[labels.index(tag) for tag in best]] * [[1], [1], [9]]
    [(_, answer)] = tagged(decoder, reader, [logits], [best])
    assert answer["tags"] == left and [(span["start"], span["end"]) for span in answer["spans"]] == [(4, 5)]


@pytest.mark.parametrize(("labels", "tags"), [(["NOUN", "VERB"], ["NOUN", "VERB"]), (["O", "B-x"], ["O", "O"])])
def test_plain_tags_are_never_dropped_and_a_dev_set_with_no_spans_teaches_nothing(labels, tags):
    decoder, reader = tagger(labels, calibrate=True, min_score="tuned")
    [(_, answer)] = decoder.tune(tagged(decoder, reader, [[[0.1, 0], [0.1, 0]]], [tags]))
    assert answer["tags"] == [labels[0]] * 2 and "min_score" not in decoder.state
