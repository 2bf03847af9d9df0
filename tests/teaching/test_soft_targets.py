"""What a student is given is what its teacher predicts, although the two have different tokenizers."""

import random

import numpy as np
import pytest
import torch
from scipy.special import softmax

import multihead as mh
from multihead import heads, readers
from multihead.engine import paddle
from tests.inference.models import ASKED, LABELLED, PAIRS, TAGGED
from tests.micro import CITIES, FILLERS, requests
from tests.tasks.parts import INFO, bound, collated
from tests.teaching.parts import student_of, taught_batches

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")

TEXTS = [row["text"] for row in requests(3)]
HALF_PRECISION = 1e-3


def given_and_predicted(micro, stranger, task, inputs, top_k=None, reader=None):
    """Each of the student's batches, with the teacher's own predictions for its texts."""
    teacher = mh.load(stranger)
    trainer = student_of(micro, {task: teacher}, inputs, reader and {task: reader}, max_len=48)
    batches = taught_batches(trainer, task)
    assert batches
    for batch in batches:
        answers = teacher.predict([dict(e.inputs) for e in batch.examples], tasks=[task], top_k=top_k)
        yield batch, [answer[task] for answer in answers]


@pytest.mark.parametrize("task", ["intent", "topics"])
def test_a_student_gets_each_labels_probability(micro, stranger, task):
    labels = mh.load(stranger).labels[task]
    for batch, predictions in given_and_predicted(micro, stranger, task, TEXTS, top_k=len(labels)):
        by_label = [{entry["label"]: entry["score"] for entry in found["top_k"]} for found in predictions]
        expected = [[shares[label] for label in labels] for shares in by_label]
        np.testing.assert_allclose(batch.fields["soft_targets"], expected, atol=HALF_PRECISION)


def test_a_student_gets_the_probability_of_a_match(micro, stranger):
    pairs = [{"text": text, "text_b": city} for text, city in zip(TEXTS, CITIES, strict=False)]
    for batch, predictions in given_and_predicted(micro, stranger, "match", pairs):
        np.testing.assert_allclose(batch.fields["soft_targets"][:, 0], [p["score"] for p in predictions], atol=1e-5)


def test_a_teachers_numbers_are_put_on_the_scale_of_the_students_own_data(micro, stranger):
    teacher, rows = mh.load(stranger), [{"text": "now", "label": 100}, {"text": "soon", "label": 300}]
    trainer = student_of(micro, {"stars": teacher}, TEXTS, {"stars": readers.RegressionReader(rows)}, num_epochs=1)
    batch, *_ = taught_batches(trainer, "stars/unlabelled")
    values = [answer["stars"]["value"] for answer in teacher.predict([e.inputs["text"] for e in batch.examples])]
    np.testing.assert_allclose(200 + 100 * batch.fields["soft_targets"][:, 0], values, atol=1e-3)


def test_labels_are_matched_by_name_and_the_teachers_others_are_added(micro, stranger):
    teacher = mh.load(stranger)
    own = readers.ClassifyReader(
        [{"text": "now", "label": "x"}, {"text": "soon", "label": "travel"}], labels=["x", "travel"]
    )
    trainer = student_of(micro, {"intent": teacher}, TEXTS, {"intent": own}, num_epochs=1)
    labels = trainer.predictor().labels["intent"]
    assert labels == ["x", "travel", "weather"] != teacher.labels["intent"]
    batch, *_ = taught_batches(trainer, "intent/unlabelled")
    for example, row in zip(batch.examples, batch.fields["soft_targets"], strict=True):
        ranked = teacher.predict(example.inputs["text"], tasks=["intent"], top_k=3)["intent"]["top_k"]
        expected = {entry["label"]: entry["score"] for entry in ranked}
        assert dict(zip(labels, row.tolist(), strict=True)) == pytest.approx(expected, abs=HALF_PRECISION)


def test_a_crf_teacher_passes_each_words_marginals_to_the_words_first_piece(micro, stranger):
    labels = mh.load(stranger).labels["crf"]
    for batch, predictions in given_and_predicted(micro, stranger, "crf", ["in oslo now", "taxi, please"], top_k=999):
        expected = []
        for found in predictions:
            # The few sequences of tags can all be listed, and their probabilities added up word by word.
            assert sum(path["score"] for path in found["top_k"]) == pytest.approx(1, abs=1e-4)
            for at in range(len(found["words"])):
                expected.append([sum(p["score"] for p in found["top_k"] if p["tags"][at] == tag) for tag in labels])
        np.testing.assert_allclose(batch.fields["soft_targets"], expected, atol=HALF_PRECISION)
        pieces = mh.backbones.load(micro).tokenizer.tokens(batch.tokens.token_ids[batch.fields["word_firsts"]])
        words = [word for found in predictions for word in found["words"]]
        assert pieces == [word if word.isalpha() else "[UNK]" for word in words]


def test_a_tagger_is_taught_on_its_own_words_even_if_its_teacher_would_split_otherwise(micro, stranger):
    own = [{"words": ["st.", "lima"], "tags": ["B-city", "I-city"]}] * 3
    reader = {"slots": readers.SequenceLabelReader(own)}
    trainer = student_of(micro, {"slots": mh.load(stranger)}, ["in st. lima"], reader, num_epochs=1, batch_size=1)
    assert mh.load(stranger).predict("in st. lima")["slots"]["words"] == ["in", "st", ".", "lima"]
    batches = taught_batches(trainer, "slots/unlabelled")
    [whole] = [batch for batch in batches if batch.examples[0].inputs["text"] == "in st. lima"]
    assert whole.fields["soft_targets"].shape == (3, 4) and len(whole.fields["word_firsts"]) == 3


@pytest.mark.parametrize("seed", range(3))
def test_an_answers_probability_lands_on_the_students_piece_that_holds_its_character(seed):
    """The student's pieces are letters, and its windows hold a part of the context each."""
    draw = random.Random(seed)
    context = " ".join(draw.choices(FILLERS, k=12))
    reader, [example] = bound(readers.MRCReader([ASKED[0] | {"context": f"it was ann {context}"}], overlap=4), 24)
    text, batch = example.inputs["context"], collated(reader, [example], "predict")
    places = [(text.index(word), text.index(word) + len(word)) for word in dict.fromkeys(text.split())]
    shares = np.array([softmax([draw.gauss(0, 2) for _ in range(len(places) + 1)])[1:] for _ in range(2)]).T
    fields = reader.soft_fields(batch, [np.hstack([places, shares])])

    assert len(batch.details) > 2
    np.testing.assert_allclose(fields["soft_targets"].sum(axis=2), 1, atol=1e-5)
    for (starts, ends), passage in zip(fields["soft_targets"], batch.details, strict=True):
        begins, stops = passage.offsets.T.tolist()
        for (start, end), (at_start, at_end) in zip(places, shares, strict=True):
            if start in begins:
                assert starts[1 + begins.index(start)] == pytest.approx(at_start, abs=1e-6)
            if end in stops:
                assert ends[1 + stops.index(end)] == pytest.approx(at_end, abs=1e-6)


def test_a_qa_teachers_likeliest_answer_is_the_likeliest_pair_of_its_soft_targets(micro, stranger):
    asked = [{"question": "to", "context": f"{text} {' '.join(FILLERS * 2)}"} for text in TEXTS]
    for batch, predictions in given_and_predicted(micro, stranger, "qa", asked):
        for example, found in zip(batch.examples, predictions, strict=True):
            starts, ends, at_start, at_end = example.target.T
            assert at_start.sum() == pytest.approx(1, abs=1e-2) == at_end.sum()
            # Its pieces are letters, and an answer within one window can do no better than the best of all windows.
            chosen = at_start[starts == found["start"]].sum() * at_end[ends == found["end"]].sum()
            assert chosen > 0.2 * (np.outer(at_start, at_end) * (abs(ends - starts[:, None] - 5) < 5)).max()


def cross_entropy(logits, wanted, _):
    return torch.nn.functional.cross_entropy(logits, wanted, reduction="sum")


def binary(logits, wanted, _):
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")


def by_word(logits, wanted, fields):
    return 4 * cross_entropy(logits[fields["word_firsts"]], wanted, None)


def by_window(logits, wanted, fields):
    rows = [row[row >= 0] for row in fields["candidates"]]
    return sum(cross_entropy(logits[row].T, w[:, : len(row)], None) for row, w in zip(rows, wanted, strict=True)) / 2


LOSSES = {
    "classify": (heads.Classify(label_smoothing=0.2), readers.ClassifyReader(LABELLED), (3,), cross_entropy),
    "multi_label": (heads.MultiLabel(), readers.MultiLabelReader(LABELLED), (3,), binary),
    "match": (heads.Match(), readers.MatchReader(PAIRS), (1,), binary),
    "regression": (heads.Regression(), readers.RegressionReader(PAIRS), (1,), lambda a, b, _: ((a - b) ** 2).sum()),
    "sequence_label": (heads.SequenceLabel(), readers.SequenceLabelReader(TAGGED), (5, 4), by_word),
    "mrc": (heads.MRC(), readers.MRCReader(ASKED * 2), None, by_window),
}


@pytest.mark.parametrize("kind", LOSSES)
def test_a_soft_loss_and_its_gradient_are_torchs(kind):
    (head, unbound, shape, oracle), draw = LOSSES[kind], np.random.default_rng(0)
    reader, examples = bound(unbound)
    batch = collated(reader, examples, "predict")
    answer = np.array([[0, 2, 0.3, 0.1], [7, 10, 0.6, 0.7]])
    targets = [
        answer if shape is None else softmax(draw.normal(size=shape), axis=-1) * (shape != (1,) or 0.3)
        for _ in examples
    ]
    fields = reader.soft_fields(batch, targets)
    head.attach(INFO, reader.schema)
    rows = len(batch.tokens.token_ids) if kind in ("sequence_label", "mrc") else len(examples)
    logits = draw.normal(size=(rows, shape[-1] if shape else 2)).astype(np.float32)

    ours, theirs = paddle.to_tensor(logits, stop_gradient=False), torch.tensor(logits, requires_grad=True)
    total, count = head.soft_loss({"logits": ours}, {key: paddle.to_tensor(array) for key, array in fields.items()})
    expected = oracle(theirs, torch.tensor(fields["soft_targets"]), fields)
    total.backward()
    expected.backward()
    assert float(total) == pytest.approx(expected.item(), rel=1e-5) and float(count) == len(fields["soft_targets"])
    np.testing.assert_allclose(ours.grad.numpy(), theirs.grad.numpy(), atol=1e-5)
