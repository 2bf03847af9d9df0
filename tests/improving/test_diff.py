import math
import random

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score

import multihead as mh
from multihead.decoding.classify import ClassifyDecoder
from multihead.inference.intervals import change_intervals
from tests.micro import requests, write_config, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")


@pytest.fixture(scope="module")
def runs(invoke, micro, tmp_path_factory):
    """A weak model, and a better one that lacks the task `mood`."""
    config = write_config(folder := tmp_path_factory.mktemp("diff"), micro, defaults=1)
    invoke("train", config, f"output={folder / 'weak'}", "max_steps=9")
    config.write_text(config.read_text().replace("mood:", "tone:"))
    invoke("train", config, f"output={folder / 'better'}", "num_epochs=5")
    return folder / "weak", folder / "better"


def test_scores_labels_and_examples_are_those_of_the_two_models_predictions(invoke, runs, tmp_path):
    rows = requests(80, 9)
    found = invoke("diff", *runs, f"intent={write_rows(tmp_path / 'rows.jsonl', rows)}", "--json")
    right = [row["label"] for row in rows]
    old, new = ([one["intent"]["label"] for one in mh.load(run).predict(rows)] for run in runs)
    fixed = [at + 1 for at, (r, a, b) in enumerate(zip(right, old, new, strict=True)) if a != r == b]
    broken = sum(a == r != b for r, a, b in zip(right, old, new, strict=True))
    [(name, one)] = found.items()
    expected = {"old": accuracy_score(right, old), "new": accuracy_score(right, new), "broken": broken}
    assert name == "intent" and expected.items() <= one.items() and one["fixed"] == len(fixed) > 0
    assert [int(row["where"].split()[-1]) for row in one["fixed_examples"]] == fixed
    for label, row in one["labels"].items():
        scores = [f1_score(right, side, labels=[label], average="macro") for side in (old, new)]
        assert [row["old"], row["new"]] == pytest.approx(scores)
    assert one["labels"] and all(change["interval"] for change in one["scores"].values())


def test_the_flag_fails_on_a_drop_or_a_lost_task_and_not_within_the_tolerance(invoke, runs):
    weak, better = runs
    shown = invoke("diff", weak, better, "--tasks", "intent,slots", "--fail-on-drop")
    assert "dev split" in shown.stderr and "fixed and" in shown.stdout and "/B-city" in shown.stdout
    assert "Gone: mood." in invoke("diff", weak, better, "--fail-on-drop", status=1).stderr
    backwards = ("diff", better, weak, "--tasks", "intent", "--split", "test")
    invoke(*backwards)
    invoke(*backwards, "--fail-on-drop", status=1)
    invoke(*backwards, "--fail-on-drop", "--tolerance", 1)


def test_a_task_is_scored_on_whichever_run_has_its_data_and_never_passes_unscored(invoke, runs, micro, tmp_path):
    config = write_config(tmp_path, micro, defaults=1, max_steps=9)
    invoke("train", config, "tasks.slots.dev=null", "tasks.slots.test=null")
    bare, gate = tmp_path / "run", ("--fail-on-drop", "--tolerance", 1)
    assert f"slots on the dev split of {runs[0]}" in invoke("diff", runs[0], bare, *gate).stderr
    assert "Not scored: slots." in invoke("diff", bare, bare, *gate, status=1).stderr
    invoke("train", config, "tasks.mood.type=multi_label", "--overwrite")
    with pytest.raises(mh.ConfigError, match="differ in the type or the ops of task 'mood'"):
        invoke("diff", runs[0], bare)


@pytest.mark.parametrize("count", [300, 4000])
def test_the_interval_of_a_change_in_accuracy_is_that_of_the_paired_differences(count):
    draw, decoder = random.Random(0), ClassifyDecoder(mh.Schema(("a", "b"), (1, 1)), {})
    old = [draw.random() < 0.7 for _ in range(count)]
    new = [right != (draw.random() < 0.08) for right in old]
    before, after = ([(mh.Example({}, "a"), {"label": "ba"[right]}) for right in side] for side in (old, new))
    gaps = np.subtract(new, old, dtype=float)
    low, high = change_intervals(decoder, before, decoder, after)["accuracy"]
    assert (low + high) / 2 == pytest.approx(gaps.mean())
    assert (high - low) / 2 == pytest.approx(1.96 * gaps.std() / math.sqrt(count), rel=0.15)
