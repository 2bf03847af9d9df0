import json
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import multihead as mh
from multihead.cli.app import app
from tests.conftest import ROOT
from tests.micro import requests, run_command, write_config, write_rows

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def config(micro, tmp_path_factory):
    return write_config(tmp_path_factory.mktemp("project"), micro)


@pytest.fixture(scope="module")
def trained(config):
    done = run_command("train", config, "num_epochs=4", "tasks.mood.dev=null", "tasks.mood.dev_fraction=0.25", "--json")
    assert done.returncode == 0, done.stderr
    return done


def printed(*arguments):
    """The command runs in this process, which spares it the import of Paddle."""
    done = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def test_help_answers_without_paddle():
    done = run_command("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert all(name in done.stdout for name in ("demo", "plan", "inspect", "train", "evaluate", "predict", "doctor"))
    assert "typer" in done.stderr and "paddle" not in done.stderr


def test_plan_gives_budgets_and_groups(config):
    plan = printed("plan", config, "tasks.mood.mix_ratio=0.29", "num_epochs=25", "batch_size=16")
    assert (plan["total_steps"], plan["groups"]) == (129, [["intent", "slots"], ["mood"]])
    expected = {"examples": 64, "steps_per_epoch": 4, "steps": 29, "labels": ["bad", "good"]}
    assert expected.items() <= plan["tasks"]["mood"].items()


def test_evaluate_repeats_the_scores_that_train_printed(config, trained):
    assert "expected steps" in trained.stderr and "Overall steps: 48" in trained.stderr
    assert printed("evaluate", config.parent / "run") == json.loads(trained.stdout)
    test = printed("evaluate", config.parent / "run" / "model", "--split", "test", "--tasks", "slots")
    assert test == mh.load(config.parent / "run").evaluate({"slots": config.parent / "requests.test.jsonl"})


def test_evaluate_takes_a_checkpoint_and_other_files_and_writes_the_mistakes(config, trained, tmp_path):
    rows = [row | {"label": "unheard"} if index < 3 else row for index, row in enumerate(requests(10, 7))]
    file, wrong = write_rows(tmp_path / "other.jsonl", rows), tmp_path / "wrong.jsonl"
    options = ("--checkpoint", "latest", "--per-label", "--mistakes", wrong)
    scores = printed("evaluate", config.parent / "run", f"intent={file}", *options)["intent"]
    mistakes = [json.loads(line) for line in wrong.read_text().splitlines()]
    assert len(mistakes) == round(10 * (1 - scores["accuracy"])) >= 3
    assert all(one["example"]["label"] != one["prediction"]["label"] for one in mistakes)
    assert scores["per_label"]["unheard"] == {"precision": 0, "recall": 0, "f1": 0, "support": 3}


def test_benchmark_reports_rates_and_saves_nothing(config, tmp_path):
    result = printed("benchmark", config, f"output={tmp_path / 'run'}", "--steps", "50")
    assert min(result[key] for key in ("examples_per_second", "pipeline_examples_per_second", "peak_memory_mb")) > 0
    assert result["bottleneck"] in ("data", "model") and not (tmp_path / "run").exists()


def test_doctor_shows_the_path_in_use_and_why():
    found = printed("doctor")
    assert found["path"] == "fused" and 0 < max(found["agreement"].values()) < 1e-4
    assert "reference, because MULTIHEAD_FUSED" in run_command("doctor", env={"MULTIHEAD_FUSED": "0"}).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "{config}"], "holds an earlier run"),
        (["train", "nowhere.yaml"], "nowhere.yaml"),
        (["train", "{config}", "output=new", "optimiser.lr=1"], "Did you mean 'optimizer'"),
        (["train", "{config}", "output=new", "tasks.mood.dev=gone.tsv"], "gone.tsv"),
        (["train", "{config}", "output=new", "tasks.mood.label=stars"], "The columns are: text, label"),
        (["train", "{config}", "output=new", "tasks.mood.head.drop=1"], "Did you mean 'dropout'"),
        (["train", "{config}", "output=new", "backbone=./gone"], "gone"),
        (["train", "{config}", "lr"], "Write KEY=VALUE"),
        (["evaluate", "./gone"], "There is no model in gone"),
        (["evaluate", "{run}", "--tasks", "mod"], "Did you mean 'mood'"),
    ],
)
def test_a_mistake_exits_with_status_2_before_anything_is_written(config, trained, tmp_path, arguments, message):
    done = run_command(*(one.format(config=config, run=config.parent / "run") for one in arguments), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_the_demo_runs_again_but_replaces_no_other_run(config, trained, tiny, tmp_path):
    for steps in (1, 2):
        done = run_command("demo", f"backbone={tiny}", f"max_steps={steps}", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert "model-labelled" in done.stdout and done.stdout.count("\n  intent: ") == 3
    assert mh.load(tmp_path / "runs" / "demo").tasks == ["intent", "slots", "sentiment"]
    assert "holds an earlier run" in run_command("demo", "-o", config.parent / "run").stderr


def test_the_python_demo_trains_and_scores(micro, tmp_path):
    for split in ("train", "dev", "test"):
        (tmp_path / split).mkdir()
        lines = [(row["text"], " ".join(row["tags"]), row["label"]) for row in requests(40)]
        for name, column in zip(("seq.in", "seq.out", "label"), zip(*lines, strict=True), strict=True):
            (tmp_path / split / name).write_text("\n".join(column))
    script = [sys.executable, ROOT / "demo" / "intent_and_slots.py", tmp_path, tmp_path / "run", micro]
    assert "'accuracy'" in subprocess.run(script, capture_output=True, text=True, check=True).stdout
    assert mh.load(tmp_path / "run").labels["slots"] == ["B-city", "O"]


def test_plan_and_inspect_need_no_weights(tmp_path, micro):
    backbone = shutil.copytree(micro, tmp_path / "backbone")
    config = write_config(tmp_path, backbone, num_epochs=1)
    printed("train", config)
    (backbone / "model.safetensors").unlink()
    (tmp_path / "run" / "model" / "model.safetensors").write_bytes(b"no weights")
    for overrides in ([], [f"start_from={tmp_path / 'run'}", f"output={tmp_path / 'next'}"]):
        assert printed("plan", config, *overrides)["total_steps"] == 12
    for override, fault in {"tasks.mood.private_layers=9": "has 2 layers", "lora.targets=[nope]": "'nope'"}.items():
        assert fault in run_command("plan", config, override).stderr
    assert run_command("inspect", config, "--batches", 1).returncode == 0
    assert "has no weights" in run_command("train", config, "--overwrite").stderr
