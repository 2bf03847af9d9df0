import numpy as np
import pytest
from scipy.special import log_softmax

import multihead as mh
from multihead.core.notes import Notes
from multihead.decoding.classify import ClassifyDecoder
from multihead.engine import paddle
from multihead.heads import Classify
from multihead.heads.pooling import pool
from multihead.readers import ClassifyReader
from tests.tasks.parts import INFO, bound, collated, loss_of, spelled

ROWS = [{"text": text, "label": label} for text, label in zip("abcde", ["x", "x", "x", "y", ""], strict=True)]
PAIRS = [{"text_a": "a b", "text_b": "c", "label": 0}, {"text_a": "d", "text_b": "", "label": 1}]


def test_a_task_takes_inputs_of_the_form_it_was_trained_on():
    single, pair = bound(ClassifyReader(ROWS))[0], bound(ClassifyReader(PAIRS))[0]
    both = {"text": "a", "text_b": "b"}
    assert single.take(both) == single.take({"words": ["a"]}) == {"text": "a"}
    assert pair.take(both) == both
    assert pair.take({"text": "a"}) is single.take({"question": "a"}) is None


def test_pairs_are_found_by_name_or_chosen_by_index(tmp_path):
    (tmp_path / "pairs.tsv").write_text("0\tc\ta b\n1\t\td\n")
    for given in (ClassifyReader(PAIRS), ClassifyReader(tmp_path / "pairs.tsv", text=[2, 1], label=0)):
        reader, examples = bound(given)
        assert reader.describe(examples[0]) == {"text": "a b", "text_b": "c", "label": "0"}
        sequences = collated(reader, examples).tokens.sequences()
        assert list(map(spelled, sequences)) == ["[CLS] a b [SEP] c [SEP]", "[CLS] d [SEP] [SEP]"]


def test_a_dev_set_of_single_texts_is_refused_by_a_task_of_pairs():
    with pytest.raises(mh.DataError, match="trained on pairs"):
        bound(ClassifyReader(PAIRS))[0].check(ClassifyReader(ROWS[:2]).read("eval"), Notes())


def test_texts_that_are_not_strings_are_written_out():
    with pytest.warns(mh.MultiheadWarning, match="text is empty"):
        examples = ClassifyReader([{"text": text, "label": "x"} for text in (42, None, np.nan, ["a", "b"])]).read()
    assert [example.inputs["text"] for example in examples] == ["42", "", "", "a b"]


def test_a_long_text_is_cut_and_listed():
    reader, examples = bound(ClassifyReader([ROWS[0], {"text": "a b c d", "label": "y"}]), max_len=5)
    batch = collated(reader, examples)
    assert (list(batch.cut), batch.tokens.lengths.tolist()) == ([1], [3, 5])


@pytest.mark.parametrize("label", ["O O B-city", ["O", "O", "B-city"], "VERB ADP PROPN"])
def test_a_tag_sequence_points_to_sequence_label(label):
    with pytest.warns(mh.MultiheadWarning, match="sequence_label"):
        ClassifyReader([{"text": "fly to Oslo", "label": label}]).read()


@pytest.mark.filterwarnings("error::multihead.MultiheadWarning")
def test_labels_of_several_words_are_no_cause_for_a_warning():
    ClassifyReader([{"text": text, "label": "very good"} for text in ("nice one", "a fine film", "yes")]).read()


def test_a_label_that_training_lacks_is_noted_and_has_no_loss():
    reader, notes = bound(ClassifyReader(ROWS))[0], Notes()
    examples = ClassifyReader([{"text": "a", "label": "z"}]).read("eval")
    reader.check(examples, notes)
    with pytest.warns(mh.MultiheadWarning, match="count as misses: 'z'"):
        notes.report()
    assert loss_of(Classify(), reader, collated(reader, examples, "eval"), [[1, 2]])[:2] == (0, 0)


def test_a_training_set_with_no_label_at_all_is_refused():
    with pytest.raises(mh.DataError, match="Set `label`"):
        bound(ClassifyReader(ROWS[-1:]))


@pytest.mark.parametrize(
    ("given", "weights"), [(None, [1, 1]), ("balanced", [2 / 3, 2]), ({"y": 5}, [0.5, 2.5]), ([1, 5], [0.5, 2.5])]
)
def test_the_loss_is_weighted_and_smoothed_cross_entropy_over_labelled_rows(given, weights):
    reader, examples = bound(ClassifyReader(ROWS))
    logits = np.random.default_rng(0).normal(size=(5, 2))
    head = Classify(class_weights=given, label_smoothing=0.2)
    total, count, gradient = loss_of(head, reader, collated(reader, examples), logits)
    wanted = np.array([[0.9, 0.1]] * 3 + [[0.1, 0.9]])
    assert total == pytest.approx(-(log_softmax(logits[:4], 1) * wanted * weights).sum(), rel=1e-5)
    assert count == 4
    assert not gradient[4].any()


@pytest.mark.parametrize(("weights", "message"), [({"z": 2}, "Unknown label 'z'"), ([1], "1 numbers for 2 labels")])
def test_class_weights_must_fit_the_labels(weights, message):
    with pytest.raises(mh.ConfigError, match=message):
        Classify(class_weights=weights).attach(INFO, mh.Schema(("x", "y"), (3, 1)))


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_pooling_sees_only_a_sequences_own_tokens(pooling):
    states = np.random.default_rng(0).normal(size=(9, 4)).astype(np.float32)
    tensor = paddle.to_tensor(states, stop_gradient=False)
    pooled = pool({"token_states": tensor, "offsets": paddle.to_tensor([0, 2, 8, 9])}, pooling)
    pooled.sum().backward()
    expected = [getattr(rows, pooling)(0) for rows in np.split(states, [2, 8])]
    np.testing.assert_allclose(pooled.numpy(), expected, atol=1e-6)
    np.testing.assert_allclose([rows.sum(0) for rows in np.split(tensor.grad.numpy(), [2, 8])], 1, atol=1e-6)


def test_top_k_lists_the_runners_up_with_their_probabilities():
    decoder, scores = ClassifyDecoder(mh.Schema(("a", "b", "c")), {}), {"logits": np.log([[0.2, 0.5, 0.3]])}
    best, second = {"label": "b", "score": pytest.approx(0.5)}, {"label": "c", "score": pytest.approx(0.3)}
    assert decoder.decode(scores, None) == [best]
    assert decoder.decode(scores, None, top_k=2) == [{**best, "top_k": [best, second]}]
    assert len(decoder.decode(scores, None, top_k=9)[0]["top_k"]) == 3


def test_chinese_reviews_are_read_whole(data):
    reader = ClassifyReader(data / "chnsenticorp/train.tsv", text=0, label=1)
    schema = reader.learn(reader.read())
    assert (schema.labels, sum(schema.counts)) == (("negative", "positive"), 9600)
