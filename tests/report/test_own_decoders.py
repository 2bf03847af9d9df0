"""What the report, `--mistakes`, `inspect` and CoNLL output make of a user's own decoder."""

import json
import statistics
import sys
import types

import pytest
from typer.testing import CliRunner

import multihead as mh
from multihead import backbones, heads, readers
from multihead.cli.app import app
from multihead.decoding.classify import ClassifyDecoder
from multihead.decoding.sequence_label import SequenceLabelDecoder
from tests.conftest import ROOT
from tests.inference.models import TAGGED, write_random
from tests.report.test_report import parse
from tests.test_docs import blocks

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")
NUMBERS = [{"text": "a " * count, "label": label} for count, label in ((1, 1), (2, 5), (3, 3), (4, 0))]
GRADES = ["bad", "fair", "good"]
# The same text with every grade, so that any model gets exactly two of each three wrong.
GRADED = [{"text": text, "label": grade} for text in ("the soup", "the hotel") for grade in GRADES]


def using(decoder, head):
    return type(head.__name__, (head,), {"decoder": decoder})()


def trained(backbone, folder, reader, head):
    """The part of the report about the task, and the model."""
    trainer = mh.MultiHeadTrainer([mh.Trainer("task", backbones.load(backbone), head)], progress=False, fused=False)
    trainer.fit_readers_with_mixratio({"task": reader}, num_epochs=1)
    trainer.train(folder, dev={"task": reader})
    return parse(folder / "report.html").titled("section", "taskon dev"), mh.load(folder, fused=False)


def mistakes(model, reader, folder):
    model.evaluate({"task": reader}, mistakes=folder / "mistakes.jsonl")
    return [json.loads(line) for line in (folder / "mistakes.jsonl").read_text().splitlines()]


class WordCount(mh.Decoder):
    """Answers with the number of words, so its errors on NUMBERS are 0, 3, 0 and 4."""

    def decode(self, scores, batch, *, top_k=None):
        return [{"unit": "words", "count": len(example.inputs["text"].split())} for example in batch.examples]

    def metrics(self, judged):
        return {"score": self.score([answer["count"] for _, answer in judged], [e.target for e, _ in judged])}


class AbsoluteError(WordCount):
    view = mh.View("number", "count")
    lower_is_better = frozenset({"score"})

    def score(self, predicted, right):
        return statistics.mean(abs(a - b) for a, b in zip(predicted, right, strict=True))


class RootMeanSquare(AbsoluteError):
    def score(self, predicted, right):
        return statistics.mean((a - b) ** 2 for a, b in zip(predicted, right, strict=True)) ** 0.5


class Correlation(WordCount):
    score = staticmethod(statistics.correlation)


class CorrelationOrZero(WordCount):
    def score(self, predicted, right):
        return statistics.correlation(predicted, right) if len(right) > 1 else 0.0


class F1OfThrees(WordCount):
    """A true negative scores 0 by itself, and is no mistake."""

    def score(self, predicted, right):
        hits = sum(a == b == 3 for a, b in zip(predicted, right, strict=True))
        return 2 * hits / max(predicted.count(3) + right.count(3), 1)


class AlwaysZero(WordCount):
    def score(self, predicted, right):
        return 0.0


class Renamed(ClassifyDecoder):
    def view(self):
        return "a method of the user's own"

    def decode(self, scores, batch, *, top_k=None):
        return [{"grade": answer["label"]} for answer in super().decode(scores, batch)]

    def metrics(self, judged):
        return {"accuracy": statistics.mean(example.target == answer["grade"] for example, answer in judged)}


def test_the_docs_decoder_lists_the_examples_that_its_accuracy_counts_as_wrong(micro, tmp_path, monkeypatch):
    plugin = types.ModuleType("ordinal")
    monkeypatch.setitem(sys.modules, "ordinal", plugin)
    exec(blocks(ROOT / "docs" / "plugins.md", "python")[0], vars(plugin))
    if "error" in vars(plugin.OrdinalDecoder):
        monkeypatch.delattr(plugin.OrdinalDecoder, "error")
    reader = plugin.OrdinalReader(GRADED, grades=GRADES)
    section, model = trained(micro, tmp_path / "run", reader, plugin.Ordinal())
    assert "4 of 6 examples with an error" in section.text and len(section.all("li")) == 4
    listed = mistakes(model, reader, tmp_path)
    assert len(listed) == 4 and all(row["example"]["label"] != row["prediction"]["label"] for row in listed)


@pytest.mark.parametrize("decoder", [AbsoluteError, RootMeanSquare])
def test_a_distance_ranks_the_mistakes_and_the_view_picks_the_answer(micro, tmp_path, decoder):
    reader = readers.RegressionReader(NUMBERS)
    section, model = trained(micro, tmp_path / "run", reader, using(decoder, heads.Regression))
    assert [row["error"] for row in mistakes(model, reader, tmp_path)] == [4, 3]
    assert [answer.text for answer in section.all("del")] == ["4", "2"]


@pytest.mark.parametrize("decoder", [Correlation, CorrelationOrZero, F1OfThrees, AlwaysZero])
def test_a_metric_of_the_whole_set_makes_no_claim_about_mistakes(micro, tmp_path, decoder):
    reader, remedy = readers.RegressionReader(NUMBERS), f"give {decoder.__name__} a method `error"
    section, model = trained(micro, tmp_path / "run", reader, using(decoder, heads.Regression))
    assert remedy in section.text and "with an error" not in section.text
    with pytest.warns(mh.MultiheadWarning, match=f"leaves out 'task'.*{remedy}"):
        assert mistakes(model, reader, tmp_path) == []


def test_a_subclass_with_other_keys_has_a_report(micro, tmp_path):
    section, _ = trained(micro, tmp_path / "run", readers.ClassifyReader(GRADED), using(Renamed, heads.Classify))
    assert "4 of 6 examples with an error" in section.text
    assert {answer.text for answer in section.all("del")} <= set(GRADES)


class Undeclared(mh.Decoder):
    def decode(self, scores, batch, *, top_k=None):
        return [{"words": ["Go", "on"], "heads": [0, 1], "relations": ["root", "prt"], "odd": [1], "size": [2, 2]}]


class Lemmas(mh.Decoder):
    view = mh.View("tree", "parents", words="forms", tags="arcs", conllu={"lemma": "bases"})

    def decode(self, scores, batch, *, top_k=None):
        return [{"forms": ["Go", "on"], "bases": ["go", "on"], "parents": [0, 1], "arcs": ["root", "prt"]}]


class Lengths(SequenceLabelDecoder):
    def decode(self, scores, batch, *, top_k=None):
        return [answer | {"tags": ["X", "Y"], "size": [2, 2]} for answer in super().decode(scores, batch)]


@pytest.mark.parametrize(
    ("decoder", "name", "last_line"),
    [
        (Undeclared, "out.conll", "on 1 prt 2"),
        (Undeclared, "out.conllu", "2 on _ _ _ _ 1 prt _ task.size=2"),
        (Lemmas, "out.conll", "on on 1 prt"),
        (Lemmas, "out.conllu", "2 on on _ _ _ 1 prt _ _"),
        (Lengths, "out.conll", "on Y 2"),
    ],
)
def test_conll_goes_by_the_view_and_without_one_by_the_usual_keys(tmp_path, decoder, name, last_line):
    parts = {"task": (readers.SequenceLabelReader(TAGGED), using(decoder, heads.SequenceLabel))}
    arguments = ["predict", str(write_random(tmp_path / "run", parts)), "-", "-o", str(tmp_path / name)]
    result = CliRunner().invoke(app, arguments, input="Go on\n", catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert (tmp_path / name).read_text().strip().splitlines()[-1].split("\t") == last_line.split()


@mh.register_head("under_stars")
class Stars(heads.Regression):
    pass


@mh.register_reader("under_stars")
class StarsReader(readers.RegressionReader):
    def describe(self, example):
        return {**example.inputs, "stars": example.target}


def test_inspect_counts_numeric_answers_under_any_key(micro, tmp_path):
    (tmp_path / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in NUMBERS))
    config = {"backbone": str(micro), "tasks": {"task": {"type": "under_stars", "train": "train.jsonl"}}}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    result = CliRunner().invoke(app, ["inspect", str(tmp_path / "config.yaml")], catch_exceptions=False)
    assert "label (4)" in result.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "lable", "key": "x"}, "Did you mean 'label'"),
        ({"kind": "spans"}, "needs the key of the answer"),
        ({"conllu": {"lemmas": "lemma"}}, "Did you mean 'lemma'"),
    ],
)
def test_a_mistaken_view_is_refused_with_the_remedy(arguments, message):
    with pytest.raises(mh.ConfigError, match=message):
        mh.View(**arguments)
