"""`train --overwrite` loses neither the earlier model, until there is a new one, nor any file of the user's."""

import json
import shutil

import pytest

import multihead as mh
from tests.micro import history, same, saved_weights
from tests.runs.parts import contents, invoke, train


class FailAt(mh.Hook):
    def __init__(self, step: int):
        self.step = step

    def on_step_end(self, run, record):
        if record.step == self.step:
            raise RuntimeError("out of luck")


def supports(run, *options):
    scores = json.loads(invoke("evaluate", run, "--split", "dev", "--per-label", "--json", *options))
    return sum(label["support"] for label in scores["mood"]["per_label"].values())


def test_a_run_that_fails_before_its_first_checkpoint_leaves_the_earlier_one_as_it_was(micro, run):
    before = contents(run)
    with pytest.raises(mh.DataError, match="not finite"):
        train(micro, run, overwrite=True, optimizer={"lr": 1e30}, checkpoint={}, evaluation={})
    assert contents(run) == before and not (run / ".previous").exists()


@pytest.mark.slow
def test_a_run_that_fails_later_keeps_the_earlier_model_and_resumes_to_replace_it(micro, run, tmp_path):
    before = contents(run / "model")
    for _ in range(2):
        with pytest.raises(RuntimeError, match="luck"):
            train(micro, run, overwrite=True, rows=60, hooks=[FailAt(5)])
    assert contents(run / "model") == before
    with pytest.warns(mh.MultiheadWarning, match="still the earlier model"):
        assert supports(run) == 8  # each is scored on the rows that its own run held out
    assert supports(run, "--checkpoint", "latest") == 12

    train(micro, run, resume=True, rows=60)
    unbroken = train(micro, tmp_path / "unbroken", rows=60).output
    assert same(saved_weights(run), saved_weights(unbroken)) and history(run) == history(unbroken)
    assert contents(run).keys() == contents(unbroken).keys() and supports(run) == 12


def test_a_run_that_is_killed_before_its_first_checkpoint_resumes_from_the_top(micro, run, tmp_path):
    class Snapshot(mh.Hook):
        def on_train_begin(self, _):
            shutil.copytree(run, tmp_path / "killed")

    before = contents(run / "model")
    train(micro, run, overwrite=True, seed=1, hooks=[Snapshot()])
    assert contents(tmp_path / "killed" / "model") == before != contents(run / "model")
    train(micro, tmp_path / "killed", resume=True, seed=1)
    assert contents(tmp_path / "killed" / "model") == contents(run / "model")


def test_a_users_files_stay_wherever_they_are_in_the_folder(micro, run, tmp_path):
    places = ["", "model", "model/onnx", ".model.bak", "profile", "tensorboard", "checkpoints", "checkpoints/best"]
    mine = {f"{place}/notes.txt".lstrip("/") for place in (*places, *(f"checkpoints/step-{n}" for n in (2, 8, 99)))}
    for name in mine:
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).write_text("mine")
    train(micro, run, overwrite=True, seed=1)
    train(micro, run, resume=True, seed=1)
    fresh, found = train(micro, tmp_path / "fresh", seed=1).output, contents(run)
    assert found.keys() == contents(fresh).keys() | mine and {found[name] for name in mine} == {b"mine"}
    assert same(saved_weights(run), saved_weights(fresh))


def test_a_model_that_is_a_link_is_replaced_and_what_it_led_to_stays(micro, run, tmp_path):
    (run / "model").symlink_to(served := (run / "model").rename(tmp_path / "served"))
    before = contents(served)
    train(micro, run, overwrite=True, seed=1)
    assert contents(served) == before != contents(run / "model") and not list(run.glob(".model*"))


def test_another_programs_model_and_metrics_are_not_taken_for_a_run(micro, tmp_path):
    shutil.copytree(micro, tmp_path / "theirs" / "model")
    (tmp_path / "theirs" / "metrics.jsonl").write_text('{"step": 1, "loss": 0.5}\n')
    before = contents(tmp_path / "theirs")
    with pytest.raises(mh.ConfigError, match="no run wrote"):
        train(micro, tmp_path / "theirs", overwrite=True)
    assert contents(tmp_path / "theirs") == before
