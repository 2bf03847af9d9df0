"""A run is trained once, and never stands in for another."""

import contextlib
import json
import shutil
import subprocess
import time
from pathlib import Path

import pytest

import multihead as mh
from multihead.cli.train import run_training
from multihead.comparing.run_cache import RunCache
from multihead.comparing.trials import ReadyRun
from multihead.config.file import ConfigFile
from tests.micro import command, history, reviews, same, saved_weights, write_config, write_rows

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")]


@pytest.fixture
def copy(compared, tmp_path):
    """The comparison, its config and its data, all moved to another place."""
    return shutil.copytree(compared.folder, tmp_path / "moved")


def logs(folder):
    return {log.parent.name: log.stat().st_mtime_ns for log in folder.glob("run-compare/runs/*/metrics.jsonl")}


def trained(folder, overrides=None, seeds=1):
    """The runs that a comparison has to train, without their digests."""
    before = logs(folder)
    mh.compare(folder / "config.yml", overrides, seeds=seeds)
    return {name.rpartition("-")[0] for name, written in logs(folder).items() if before.get(name) != written}


def test_nothing_is_trained_again_for_another_place_or_an_incidental_setting(compared, copy):
    assert trained(copy, {"micro_batch_size": 4, "checkpoint.every": 5, "optimizer.eps": 1e-8}, seeds=2) == set()
    again = (copy / "run-compare" / "comparison.json").read_text().replace(str(copy), str(compared.folder))
    assert json.loads(again) == compared.found


def test_more_seeds_only_add_runs(copy):
    assert trained(copy, {"seed": 6}, seeds=2) == {
        f"{way}-seed7" for way in ("together", "alone-intent", "alone-slots", "alone-mood")
    }


def test_a_remedy_retrains_only_the_joint_run(copy):
    remedies = {
        "mixing": "annealed",
        "balancing": "pcgrad",
        "share_batches": False,
        "sampling": "random",
        "batches_per_step": 2,
        "tasks.slots.private_layers": 1,
        "tasks.mood.loss_weight": 2,
        "tasks.mood.metric_weight": 3,
    }
    assert trained(copy, remedies) == {"together-seed5"}


def test_changed_data_or_budget_retrains_that_task_and_the_joint_run(copy):
    rows = reviews(24, 1)
    rows[3]["label"] = "good" if rows[3]["label"] == "bad" else "bad"
    write_rows(copy / "reviews.dev.jsonl", rows)
    assert trained(copy, {"tasks.slots.mix_ratio": 0.25}) == {"together-seed5", "alone-mood-seed5", "alone-slots-seed5"}


def test_a_run_outlives_a_new_option_but_not_a_new_default(copy):
    """Each run is made to look as if an earlier release had saved it."""
    for run in list(copy.glob("run-compare/runs/*-seed5-*")):
        saved = json.loads((run / "identity.json").read_text())
        del saved["identity"]["optimizer.layer_decay"]
        saved["identity"]["since_removed"] = 1
        saved["defaults"].append("since_removed=1")
        if "mood" in run.name:
            saved["identity"]["optimizer.warmup"] = 0.2
            saved["defaults"].append("warmup=0.2")
        if "slots" in run.name:
            saved["identity"]["since_removed"] = 2
        (run / "identity.json").write_text(json.dumps(saved))
        run.rename(run.with_name(f"{run.name[:-12]}{'0' * 12}"))
    assert trained(copy) == {"alone-mood-seed5", "alone-slots-seed5"}
    run_key = ReadyRun(ConfigFile(copy / "config.yml", {"optimizer.layer_decay": 0.5})).run_key
    assert RunCache(copy / "run-compare").find("together-seed5", run_key).finished() is None


def test_a_deleted_model_is_trained_again_only_if_it_has_to_be_measured(copy):
    for model in copy.glob("run-compare/runs/alone-mood-*/model"):
        shutil.rmtree(model)
    assert trained(copy, seeds=2) == {"alone-mood-seed5"}


class Halt(mh.Hook):
    def on_step_end(self, run, record):
        run.stop()


def test_the_configs_own_run_is_reused_if_it_is_finished_and_is_left_as_it_is(compared, copy):
    def forget():
        for run in copy.glob("run-compare/runs/together-*"):
            shutil.rmtree(run)

    forget()
    run_training(ConfigFile(copy / "config.yml", {"hooks": [Halt()]}))
    # Neither that run nor one of the comparison's own passes for finished once the hook that ended it is gone.
    assert trained(copy, {"hooks": [Halt()]}) == {"together-seed5"}
    assert trained(copy) == {"together-seed5"}
    forget()
    run_training(ConfigFile(copy / "config.yml"), resume=True)
    before = {file: file.stat().st_mtime_ns for file in (copy / "run").rglob("*")}
    assert trained(copy) == set()
    found = json.loads((copy / "run-compare" / "comparison.json").read_text())["slots"]
    assert found["together_runs"] == [str(copy / "run")] and found["together_cost"]["seconds"] is None
    assert found["together"] == compared.found["slots"]["together_scores"][0]
    assert trained(copy, {"tasks.mood.loss_weight": 2}) == {"together-seed5"}
    assert before == {file: file.stat().st_mtime_ns for file in (copy / "run").rglob("*")}


_HOLD = """
import pathlib, time
import multihead as mh

@mh.register_hook("Hold")
class Hold(mh.Hook):
    def on_step_end(self, run, record):
        if record.step == 15:
            pathlib.Path(__file__).with_name("held").touch()
            time.sleep(600)
"""


@contextlib.contextmanager
def comparing(config, *arguments):
    line = command("compare", config, "--seeds", 1, *arguments)
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_second_process_trains_the_other_runs_and_resumes_that_of_the_first_once_it_is_killed(
    compared, micro, tmp_path
):
    config = write_config(tmp_path, micro, seed=5, checkpoint={"every": 7})
    (tmp_path / "hold.py").write_text(_HOLD)
    with comparing(config, "--plugin", tmp_path / "hold.py", "hooks=Hold") as first:
        deadline = time.monotonic() + 300
        while not (tmp_path / "held").exists():
            assert first.poll() is None and time.monotonic() < deadline, first.stderr.read()
            time.sleep(0.05)
        with comparing(config, "--json") as second:
            assert any("waiting for the process" in line for line in second.stderr)
            assert len(list(tmp_path.glob("run-compare/runs/alone-*/model"))) == 3
            # As if the first had been at work for an hour.
            (times,) = tmp_path.glob("run-compare/runs/together-*/time.json")
            saved = json.loads(times.read_text())
            times.write_text(json.dumps(saved | {"running_since": saved["running_since"] - 3600}))
            first.kill()
            said, printed = second.stderr.read(), second.stdout.read()
            assert second.wait() == 0, said
    assert "Resuming from step 14" in said
    found = json.loads(printed)
    assert list(found) == list(compared.found) and found["mood"]["together_cost"]["seconds"] > 3600
    for name, way in ((name, way) for name in found for way in ("alone", "together")):
        one, other = (Path(entries[name][f"{way}_runs"][0]) for entries in (found, compared.found))
        assert same(saved_weights(one), saved_weights(other)) and history(one) == history(other)
        assert found[name][way] == compared.found[name][f"{way}_scores"][0]
