"""Probabilities that the user already has, in the place of labels."""

import json

import numpy as np
import pytest
import torch

import multihead as mh
from multihead import heads, readers
from multihead.readers.ops import DropLabels, MapLabels
from tests.tasks.parts import bound, collated, loss_of

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")

LABELS, SHARES = ["bad", "good", "mixed"], [[0.1, 0.7, 0.2], [1.0, 0.0, 0.0]]


def by_name(row):
    return dict(zip(LABELS, row, strict=True))


def as_json(folder, label):
    (folder / "a.jsonl").write_text("".join(json.dumps({"text": "a", "label": label(row)}) + "\n" for row in SHARES))
    return folder / "a.jsonl"


def as_table(folder, header, cells):
    (folder / "a.tsv").write_text(f"text\t{header}\n" + "".join(f"a\t{cells(row)}\n" for row in SHARES))
    return folder / "a.tsv"


FORMS = {
    "mapping": lambda folder: (as_json(folder, by_name), {}),
    "scores": lambda folder: (as_json(folder, lambda r: [{"label": k, "score": v} for k, v in by_name(r).items()]), {}),
    "list": lambda folder: (as_json(folder, list), {"labels": LABELS}),
    "printed": lambda folder: (as_table(folder, "label", by_name), {}),
    "columns": lambda folder: (
        as_table(folder, "\t".join(LABELS), lambda r: "\t".join(map(str, r))),
        {"label": LABELS},
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("cls", "field"), [(readers.ClassifyReader, "label_shares"), (readers.MultiLabelReader, "label_flags")]
)
def test_probabilities_are_read_in_each_form_and_scored_by_the_likeliest(form, cls, field, tmp_path):
    source, options = FORMS[form](tmp_path)
    reader, examples = bound(cls(source, **options))
    assert list(reader.schema.labels) == LABELS
    np.testing.assert_allclose(collated(reader, examples).fields[field], SHARES, atol=1e-6)
    shown = json.loads(json.dumps(reader.describe(examples[0])))
    assert shown["label"] in ("good", ["good"]) and shown["probabilities"] == pytest.approx(by_name(SHARES[0]))


def test_the_loss_on_soft_plain_and_empty_labels_is_torchs():
    rows = [{"text": "a", "label": label} for label in ({"bad": 0.2, "good": 0.6}, "mixed", None)]
    (reader, examples), logits = bound(readers.ClassifyReader(rows)), np.random.default_rng(0).normal(size=(3, 3))
    total, count, _ = loss_of(heads.Classify(label_smoothing=0.1), reader, collated(reader, examples), logits)
    wanted = torch.tensor([[0.25, 0.75, 0], [0, 0, 1]], dtype=torch.float64)
    expected = torch.nn.functional.cross_entropy(torch.tensor(logits[:2]), wanted, label_smoothing=0.1)
    assert total / count == pytest.approx(expected.item(), rel=1e-5)


def test_a_model_learns_the_probabilities_and_a_resume_notices_other_ones(micro, tmp_path):
    def fitted(share):
        rows = [{"text": "now", "label": {"p": share, "q": 1 - share}}, {"text": "soon", "label": {"p": 0.4, "q": 0.6}}]
        task = mh.Trainer("t", mh.backbones.load(micro, dropout=0.0), heads.Classify(dropout=0.0))
        task.fit_reader(readers.ClassifyReader(rows), 80, progress=False, batch_size=2, optimizer={"lr": 3e-3})
        return task

    fitted(0.8).train(tmp_path)
    answers = [answer["t"] for answer in mh.load(tmp_path).predict(["now", "soon"])]
    assert answers == [{"label": k, "score": pytest.approx(v, abs=0.03)} for k, v in (("p", 0.8), ("q", 0.6))]
    with pytest.raises(mh.ConfigError, match=r"tasks\.t\.train"):
        fitted(0.7).train(tmp_path, resume=True)


def test_map_labels_adds_the_probabilities_of_labels_that_it_merges():
    ops = [MapLabels(mapping={"mixed": "bad"})]
    reader, [example] = bound(readers.ClassifyReader([{"text": "a", "label": by_name([0.3, 0.4, 0.3])}], ops=ops))
    assert example.target == "bad" and reader.describe(example)["probabilities"] == {"bad": 0.6, "good": 0.4}


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ({"p": 0.9, "q": 0.8}, "add up to 1.7.*multi_label"),
        ({"p": 3, "q": 1}, "from 0 to 1"),
        ({"p": "x"}, "from 0 to 1"),
        ([{"label": ["p"], "score": 1}], "from 0 to 1"),
    ],
)
def test_what_cannot_be_probabilities_is_refused(label, words):
    with pytest.raises(mh.DataError, match=words):
        readers.ClassifyReader([{"text": "a", "label": label}]).read()


def test_drop_labels_goes_by_the_likeliest_label():
    rows = [{"text": "a", "label": by_name(row)} for row in SHARES]
    assert [e.target for e in readers.ClassifyReader(rows, ops=[DropLabels(labels=["good"])]).read()] == ["bad"]


def test_lists_of_probabilities_that_could_be_misread_are_not_taken_in_silence():
    with pytest.warns(mh.MultiheadWarning, match="A label is a fraction"):
        readers.MultiLabelReader([{"text": "a", "label": [0.9, 0.1, 0.2]}]).read()
    with pytest.raises(mh.DataError, match="as a mapping"):
        readers.MultiLabelReader([{"text": "a", "label": [0.9, 0.1]}], labels=["p", "q"]).read()


def test_cells_that_only_resemble_probabilities_are_read_as_before():
    [named] = readers.ClassifyReader([{"text": "a", "label": '{"intent": "taxi"}'}]).read()
    [numbered] = readers.MultiLabelReader([{"text": "a", "label": [0.0, 1.0]}], labels=["p", "q"]).read()
    assert repr(named.target) == repr('{"intent": "taxi"}') and repr(numbered.target) == "['p', 'q']"
