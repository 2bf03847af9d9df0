"""A comparison's scores are those of runs that a user would make one by one."""

import json
import random
import re
import statistics
from pathlib import Path

import pytest
import yaml
from scipy import stats

import multihead as mh
from multihead.comparing.alone import alone
from multihead.comparing.summary import decide_verdict
from multihead.config.file import ConfigFile
from multihead.core.records import Schema
from multihead.core.registry import DECODERS
from multihead.training.from_config import plan_config, start_config
from tests.micro import (
    dev_readers,
    history,
    requests,
    reviews,
    same,
    saved_weights,
    three_tasks,
    write_config,
    write_rows,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")]


def runs(entry, way):
    return [Path(run) for run in entry[f"{way}_runs"]]


def test_scores_and_weights_equal_those_of_separate_runs(compared, micro, tmp_path):
    found, dev = compared.found, dev_readers()
    together = three_tasks(micro, seed=6).train(tmp_path / "together", dev=dev)
    assert same(saved_weights(tmp_path / "together"), saved_weights(runs(found["slots"], "together")[1]))
    for name, metric, head, reader, ratio in (
        ("slots", "f1", mh.heads.SequenceLabel(), mh.readers.SequenceLabelReader(requests(64)), 1),
        ("mood", "accuracy", mh.heads.Classify(), mh.readers.ClassifyReader(reviews(64)), 0.5),
    ):
        task = mh.Trainer(name, mh.backbones.load(micro), head, mix_ratio=ratio)
        trainer = mh.MultiHeadTrainer([task], seed=6, batch_size=8, optimizer={"lr": 3e-3}, balancing="none")
        trainer.fit_readers_with_mixratio([reader], num_epochs=3)
        result, entry = trainer.train(tmp_path / name, dev={name: dev[name]}), found[name]
        assert same(saved_weights(tmp_path / name), saved_weights(runs(entry, "alone")[1]))
        assert (entry["metric"], entry["seeds"]) == (metric, [5, 6])
        assert entry["alone_scores"][1] == result.scores[name][metric]
        assert entry["together_scores"][1] == together.scores[name][metric]


def test_the_summary_has_means_spreads_and_costs_under_the_tasks_names(compared):
    assert list(compared.found) == ["intent", "slots", "mood"]
    assert json.loads((compared.output / "comparison.json").read_text()) == compared.found
    for entry, steps in zip(compared.found.values(), (24, 24, 12), strict=True):
        assert (entry["budget"], entry["alone_cost"]["steps"], entry["together_cost"]["steps"]) == (steps, steps, 36)
        for way in ("alone", "together"):
            assert entry[way] == pytest.approx(statistics.mean(entry[f"{way}_scores"]))
            assert entry[f"{way}_spread"] == pytest.approx(statistics.stdev(entry[f"{way}_scores"]))
            cost, weights = entry[f"{way}_cost"], saved_weights(runs(entry, way)[0])
            assert cost["parameters"] == sum(weight.size for weight in weights.values())
            assert 4 * cost["parameters"] < 1e6 * cost["megabytes"] < 5 * cost["parameters"]
            assert cost["seconds"] > 0 and cost["answer_ms"] > 0
    assert not list(compared.output.rglob("checkpoints")) and not (compared.folder / "run").exists()


def batches(plan, name):
    return [draw.size for at in range(plan.total_steps) for draw in plan.step(at).draws if name in draw.tasks]


@pytest.mark.parametrize("seed", range(8))
def test_alone_a_task_has_the_very_batch_sizes_that_any_plan_gives_it(seed, micro, tmp_path):
    draw, config = random.Random(seed), write_config(tmp_path, micro)
    write_rows(tmp_path / "more.jsonl", reviews(37, 9))
    choices = {
        "num_epochs": [3, 3.7, 4],
        "batch_size": [7, {0: 8, 2: 5}],
        "mixing": [None, "proportional", "annealed"],
        "batches_per_step": [None, 3],
        "max_steps": [None, None, 25],
        "sampling_reference": ["intent", "mood"],
        "frozen_layers": [0, "gradual", {0: "all", 1: 0}],
        "tasks.slots.mix_ratio": [1, 0.29, {0: 0, 1: 2.3}, {0: 1, 1: 0, 2: 1}],
        "tasks.mood.batch_size": [None, 100, {0: 3, 1: 11}],
        "tasks.mood.mix_ratio": [1, 1.7],
        "tasks.mood.train": ["reviews.train.jsonl", {0: "reviews.train.jsonl", 2: "more.jsonl"}],
    }
    recipe = ConfigFile(config, {key: draw.choice(values) for key, values in choices.items()})
    setup = start_config(recipe).setup
    for name in ("slots", "mood"):
        plan = plan_config(alone(recipe, setup, name)).plan
        assert list(plan.tasks) == [name] and plan.total_steps == setup.plan.budgets[name]
        assert batches(plan, name) == batches(setup.plan, name)


def test_alone_a_task_keeps_the_private_layers_that_stand_in_for_frozen_ones(micro, tmp_path):
    for frozen, kept in ((0, None), (1, None), ("all", 1)):
        recipe = ConfigFile(
            write_config(tmp_path, micro), {"frozen_layers": frozen, "tasks.mood.private_layers": 1, "lora": 2}
        )
        own = alone(recipe, start_config(recipe).setup, "mood").content
        assert (own["tasks"]["mood"].get("private_layers"), own["frozen_layers"], own["lora"]) == (kept, frozen, 2)


@pytest.mark.parametrize("trunk_trains", [True, False])
def test_from_an_earlier_run_a_task_alone_trains_the_trunk_only_if_the_joint_run_does(trunk_trains, compared, tmp_path):
    earlier = runs(compared.found["mood"], "together")[0]
    tasks = yaml.safe_load(compared.config.read_text())["tasks"]
    tasks = {
        "intent": tasks["intent"] | {"auxiliary": True},
        "slots": tasks["slots"] | {"auxiliary": True},
        "mood": tasks["mood"],
    }
    if not trunk_trains:
        del tasks["slots"]
    changes = {"start_from": str(earlier), "tasks": tasks, "num_epochs": 1}
    found = mh.compare(compared.config, changes, seeds=1, output=tmp_path)["mood"]
    trunk = {name: weight for name, weight in saved_weights(earlier).items() if name.startswith("backbone.")}
    for way in ("alone", "together"):
        weights = saved_weights(runs(found, way)[0])
        assert same(trunk, {name: weights[name] for name in trunk}) != trunk_trains
    assert mh.load(runs(found, "alone")[0]).tasks == ["mood"]


def test_shared_heads_named_sets_held_out_rows_and_auxiliary_tasks(micro, tmp_path):
    config = write_config(tmp_path, micro, progress=False, max_steps=24, evaluation={"every": 6})
    reviewed = {"type": "classify", "train": "reviews.train.jsonl"}
    tasks = {
        "mood": reviewed | {"dev": {"a": "reviews.dev.jsonl", "b": "reviews.test.jsonl"}, "head": {"dropout": 0.3}},
        "tone": reviewed | {"dev_fraction": 0.25, "reuse_head_with": "mood"},
        "fill": {"type": "mask_lm", "train": "requests.train.jsonl", "dev": "requests.dev.jsonl"},
        "help": {"type": "classify", "train": "requests.train.jsonl", "auxiliary": True},
    }
    found = mh.compare(config, {"tasks": tasks, "lora": 2}, seeds=1, output=tmp_path / "out")
    assert list(found) == ["mood", "tone", "fill"]
    assert found["fill"]["lower_is_better"] and not found["mood"]["lower_is_better"]
    joint = history(runs(found["mood"], "together")[0])
    assert any("help" in line["tasks"] for line in joint)
    for name, entry in found.items():
        own = history(runs(entry, "alone")[0])
        assert len(own) == sum(name in line["tasks"] for line in joint) == 8
        assert sum("dev" in line for line in own) == sum("dev" in line for line in joint) == 4
        assert (entry["verdict"], entry["alone_spread"]) == ("unknown", None)

    scores = mh.load(runs(found["mood"], "alone")[0]).evaluate({"mood": {"a": reviews(24, 1), "b": reviews(16, 2)}})
    each = {name: scores[f"mood/{name}"]["accuracy"] for name in "ab"}
    assert {name: one["alone"] for name, one in found["mood"]["sets"].items()} == each
    assert found["mood"]["alone"] == pytest.approx(statistics.mean(each.values()))
    tone = [run for way in ("alone", "together") for run in runs(found["tone"], way)]
    assert yaml.safe_load((tone[0] / "config.yaml").read_text())["tasks"]["tone"]["head"]["dropout"] == 0.3
    held_out = {json.loads((run / "identity.json").read_text())["identity"]["tasks.tone.dev"] for run in tone}
    assert len(held_out) == 1 and held_out.pop().startswith("16 examples")


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        ({"tasks.mood.dev": None}, {}, "no dev data to be compared on: mood"),
        ({"tasks": {"one": {"type": "classify", "train": "reviews.train.jsonl"}}}, {}, "has one task"),
        ({"max_steps": 1}, {}, "'mood' is never trained"),
        ({"tasks.mood.dev": "missing.jsonl"}, {}, "missing.jsonl"),
        ({}, {"seeds": 0}, "seeds is 0"),
        ({}, {"output": "run"}, "the config's own output"),
        ({}, {"output": "config.yml"}, "is a file"),
        ({}, {"output": "mine"}, "has a report.html that no comparison wrote"),
    ],
)
def test_a_mistake_is_refused_before_any_training(overrides, options, message, micro, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "report.html").write_text("mine")
    with pytest.raises(mh.MultiheadError, match=re.escape(message)):
        mh.compare(write_config(tmp_path, micro), overrides, **options)
    assert not list(tmp_path.rglob("metrics.jsonl")) and (tmp_path / "mine" / "report.html").read_text() == "mine"


def verdict(kind, alone, together, *, examples=10**9, facts=None):
    return decide_verdict(DECODERS.get(kind)(Schema(("a", "b"), facts=facts or {}), {}), alone, together, examples)


def test_the_verdict_is_that_of_a_paired_t_test():
    draw, seen = random.Random(0), set()
    for _ in range(200):
        count, shift = draw.randint(2, 10), draw.gauss(0, 0.02)
        one, other = ([draw.gauss(0.8 + by, 0.01) for _ in range(count)] for by in (0, shift))
        found = verdict("classify", *([{"accuracy": score} for score in own] for own in (one, other)))
        low, high = stats.ttest_rel(other, one).confidence_interval(0.9)
        assert found.margin == pytest.approx((high - low) / 2, rel=1e-3)
        assert found.verdict == ("helped" if low > 0 else "hurt" if high < 0 else "within noise")
        seen.add(found.verdict)
    assert len(seen) == 3


def test_the_verdict_knows_which_way_is_up_and_that_one_example_is_no_difference():
    high, low = ([{"perplexity": base + at, "accuracy": 0.5} for at in (0, 0.1, 0.3)] for base in (30, 20))
    assert (verdict("mask_lm", high, low).verdict, verdict("mask_lm", low, high).verdict) == ("helped", "hurt")
    right, one_wrong = [{"accuracy": 1.0}] * 3, [{"accuracy": 0.95}] * 3
    assert verdict("classify", right, one_wrong, examples=20).verdict == "within noise"
    assert verdict("classify", right, one_wrong, examples=200).verdict == "hurt"
    better, worse = ([{"map": 1.0, "mrr": 1.0, "auc": auc}] * 2 for auc in (0.9, 0.7))
    pairs = verdict("match", better, worse, facts={"ranking": False})
    assert (pairs.metric, pairs.verdict) == ("auc", "hurt")
