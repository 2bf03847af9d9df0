"""A run's verdict: its intervals, its two baselines, and what it says of a curve."""

import json
import statistics

import numpy as np
import pytest
from typer.testing import CliRunner

import multihead as mh
from multihead.cli.app import app
from multihead.core.records import Example, Schema
from multihead.decoding.classify import ClassifyDecoder
from multihead.decoding.match import MatchDecoder, Relevance
from multihead.decoding.regression import RegressionDecoder
from multihead.inference.evaluation import EvalResult
from multihead.inference.intervals import estimate
from multihead.model.task import Task
from multihead.report.verdict import verdicts
from multihead.training.validation import Validation
from tests.micro import StopAt, dev_readers, history, requests, same, saved_weights, three_tasks, write_rows
from tests.report import runs
from tests.report.test_report import parse

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")
CLASSES = ClassifyDecoder(Schema(tuple("abcd")), {})


def classified(right, count):
    """Four labels in turn, of which the first `right` are predicted."""
    labels = ["abcd"[row % 4] for row in range(count + 1)]
    return [(Example({}, labels[row]), {"label": labels[row + (row >= right)], "score": 1.0}) for row in range(count)]


def estimated(decoder, judged):
    return estimate(decoder, judged, decoder.metrics(judged))


def saved_verdict(run):
    return json.loads((run / "scores.json").read_text())["verdict"]


@pytest.mark.parametrize(
    ("right", "count", "wilson"),
    [
        (40, 50, (0.670, 0.888)),
        (10, 10, (0.722, 1)),
        (0, 10, (0, 0.278)),
        (1, 1, (0.207, 1)),
        (9000, 10_000, (0.894, 0.906)),
    ],
)
def test_the_interval_of_an_accuracy_is_near_wilsons(right, count, wilson):
    found = estimated(CLASSES, classified(right, count))
    assert found.interval == pytest.approx(wilson, abs=(wilson[1] - wilson[0]) / 12)


@pytest.mark.slow
def test_the_interval_of_a_correlation_covers_the_truth_about_19_times_in_20():
    decoder, random, covered = RegressionDecoder(Schema(), {}), np.random.default_rng(0), 0
    decoder.metrics = lambda judged: {
        "r": statistics.correlation(*zip(*((e.target, p) for e, p in judged), strict=True))
    }
    for _ in range(100):
        pairs = random.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 60).tolist()
        low, high = estimated(decoder, [(Example({}, right), given) for right, given in pairs]).interval
        covered += low <= 0.6 <= high
    assert 88 <= covered <= 99


def test_the_work_for_an_interval_does_not_grow_with_the_set():
    class Counting(mh.Decoder):
        lower_is_better = frozenset({"error"})
        seen = 0

        def metrics(self, judged):
            self.seen += len(judged)
            return {"error": statistics.fmean(abs(given) for _, given in judged)}

    decoder, errors = Counting(Schema(), {}), np.random.default_rng(0).exponential(5, 100_000)
    found = estimate(decoder, [(Example({}, 0), error) for error in errors.tolist()], {"error": errors.mean()})
    assert decoder.seen <= 20_000 and found.lower_is_better
    assert found.interval[1] - found.score == pytest.approx(1.96 * 5 / 100_000**0.5, rel=0.15)


def ranked(candidates):
    """Twenty queries, of which half have their match first and half have it last."""
    return [
        (Example({"text": f"q{query}", "text_b": str(at)}, Relevance(float(at == 0))), {"score": (-1) ** query * at})
        for query in range(20)
        for at in range(candidates)
    ]


def test_a_ranking_is_as_sure_as_its_number_of_queries_allows():
    low, high = estimated(MatchDecoder(Schema(), {}), ranked(50)).interval
    assert (low, high) == pytest.approx((0.31, 0.71), abs=0.04)


def test_pairs_with_nothing_to_rank_are_judged_by_the_metric_that_chose_the_weights():
    assert estimated(MatchDecoder(Schema(facts={"ranking": False}), {}), ranked(2)).metric == "auc"


def test_a_metric_that_fails_on_a_part_of_the_set_has_no_interval():
    class Whole(mh.Decoder):
        def metrics(self, judged):
            return {"last": judged[19][1]["score"]}

    assert estimated(Whole(Schema(), {}), classified(20, 20)).interval is None


def findings(curve, count, *, losses=None, frozen=None):
    """What is said of a task with these dev accuracies, whose best weights were saved."""
    judged, steps = classified(round(max(curve) * count), count), range(1, len(curve) + 1)
    result = EvalResult(Task("task", None, CLASSES, "classify", "task"), judged, CLASSES.metrics(judged))
    lines = [
        {"step": step, "losses": {"task": loss}, "dev": {"task": {"accuracy": score}}}
        for step, score, loss in zip(steps, curve, losses or [1 / step for step in steps], strict=True)
    ]
    fit = {"task": {"scores": {"accuracy": frozen}, "examples": 9}} if frozen else {}
    found = verdicts({"task": result}, {"task": [Example({}, "a")]}, fit, lines, curve.index(max(curve)) + 1)
    return found["task"].findings


@pytest.mark.parametrize(
    ("curve", "count", "options", "expected"),
    [
        ([0.5, 0.6, 0.7, 0.8], 400, {}, {"still_improving": "from 0.7000 at step 3 to 0.8000 at step 4"}),
        ([0.5, 0.6, 0.7, 0.8], 20, {}, {}),
        ([0.5, 0.79, 0.8, 0.81], 400, {}, {}),
        ([0.7, 0.8, 0.75, 0.7], 400, {}, {"overfitted": "saved weights are from before the fall"}),
        ([0.7, 0.8, 0.75, 0.7], 40, {}, {}),
        ([0.7, 0.8, 0.75, 0.7], 400, {"losses": [1, 0.5, 0.8, 2]}, {"got_worse": "Lower `optimizer.lr`"}),
        ([0.25, 0.25], 400, {}, {"no_better_than_commonest": "multihead inspect"}),
        ([0.3, 0.3], 20, {}, {"close_to_commonest": "More dev data"}),
        ([0.8, 0.8], 400, {"frozen": 0.9}, {"no_better_than_frozen": "did harm"}),
        ([0.25, 0.25], 400, {"frozen": 0.9}, {"no_better_than_frozen": "did harm"}),
        ([0.1, 0.1], 400, {"frozen": 0.2}, {"no_better_than_commonest": "multihead inspect"}),
        ([0.8, 0.8], 400, {"frozen": 0.81}, {"no_better_than_frozen": "within noise"}),
        ([1.0, 1.0], 20, {"frozen": 1.0}, {}),
    ],
)
def test_a_finding_needs_more_than_the_noise_of_its_dev_set(curve, count, options, expected):
    found = findings(curve, count, **options)
    assert found.keys() == expected.keys() and all(words in found[kind] for kind, words in expected.items())


def test_a_flat_and_noisy_curve_seldom_gets_a_finding():
    """Half of the errors are on examples that every evaluation gets wrong, and half are luck."""
    curves = 0.9 - np.random.default_rng(0).binomial(40, 0.1, (40, 12)) / 40
    assert sum(bool(findings(curve, 40)) for curve in curves.tolist()) <= 2


@pytest.mark.slow
def test_every_kind_of_task_has_an_interval_and_all_but_masked_words_a_commonest_answer(micro, tmp_path):
    runs.train(micro, tmp_path, defaults=2)
    found = saved_verdict(tmp_path)
    assert all(entry["interval"][0] <= entry["score"] <= entry["interval"][1] for entry in found.values())
    assert {name: entry["commonest_answer"] for name, entry in found.items()} == pytest.approx(
        {runs.NAME: 5 / 9, "many": 1 / 120, "topics": 9 / 16, "stars/near": 0, "stars/<b>far": 0, "search": 0.5}
        | {"slots": 0, "parse": 1 / 6, "ask": 1, "fill": None}
    )
    assert found["ask"]["frozen_fit"] is None and found["many"]["frozen_fit"]["examples"] == 120


@pytest.mark.slow
def test_the_console_the_report_and_the_scores_give_one_verdict(micro, tmp_path, capsys):
    rows = requests(24, 1)
    commonest = statistics.mode(row["label"] for row in requests(64))
    dev = [row for row in rows if row["label"] != commonest] + [row for row in rows if row["label"] == commonest][:1]
    untrained = three_tasks(micro)
    untrained.get_one_batch()
    frozen = untrained.predictor().evaluate({"intent": dev})["intent"]["accuracy"]

    result = three_tasks(micro, progress=True).train(tmp_path, dev={"intent": dev})
    found, said = saved_verdict(tmp_path), capsys.readouterr().err
    intent = found["intent"]
    assert intent["score"] == result.scores["intent"]["accuracy"] and intent["examples"] == len(dev)
    assert intent["commonest_answer"] == 1 / len(dev) and intent["frozen_fit"] == {"score": frozen, "examples": 64}
    assert list(found["mood"]["findings"]) == ["no_dev_data"]
    for shown in (said, parse(tmp_path / "report.html").titled("section", "Verdict").text):
        assert "{:.4f} to {:.4f}".format(*intent["interval"]) in shown and f"{frozen:.4f} on 64 examples" in shown
        assert "mood has no dev data" in shown

    done = CliRunner().invoke(app, ["evaluate", str(tmp_path), f"intent={write_rows(tmp_path / 'dev.jsonl', dev)}"])
    assert "accuracy {:.4f} to {:.4f}".format(*intent["interval"]) in done.stdout


def test_a_run_with_no_folder_gives_its_verdict_too(micro, capsys):
    three_tasks(micro, epochs=1, progress=True).train(dev=dev_readers())
    assert "commonest answer" in capsys.readouterr().err


@pytest.mark.slow
def test_a_resumed_run_gives_the_same_verdict(micro, tmp_path):
    three_tasks(micro).train(tmp_path / "whole", dev=dev_readers())
    three_tasks(micro, hooks=[StopAt(5)]).train(tmp_path / "broken", dev=dev_readers())
    three_tasks(micro).train(tmp_path / "broken", dev=dev_readers(), resume=True)
    assert saved_verdict(tmp_path / "broken") == saved_verdict(tmp_path / "whole")
    assert all(entry["frozen_fit"] for entry in saved_verdict(tmp_path / "whole").values())


def test_scoring_the_frozen_fit_leaves_no_trace_on_the_run(micro, tmp_path, monkeypatch):
    class Remembering(ClassifyDecoder):
        def tune(self, judged):
            self.state.setdefault("tuned_on", []).append(len(judged))
            return judged

    class Head(mh.heads.Classify):
        decoder = Remembering

    def train(name):
        trainer = mh.Trainer("intent", mh.backbones.load(micro), Head())
        trainer.fit_reader(mh.readers.ClassifyReader(requests(32)), 2, batch_size=8, progress=False)
        trainer.train(tmp_path / name, dev=mh.readers.ClassifyReader(requests(24, 1)))
        return tmp_path / name

    scored = train("scored")
    monkeypatch.setattr(Validation, "score_frozen", lambda *_: None)
    plain = train("plain")
    assert saved_verdict(scored)["intent"]["frozen_fit"] and not saved_verdict(plain)["intent"]["frozen_fit"]
    assert same(saved_weights(scored), saved_weights(plain)) and history(scored) == history(plain)
    assert (scored / "model" / "model.json").read_text() == (plain / "model" / "model.json").read_text()
