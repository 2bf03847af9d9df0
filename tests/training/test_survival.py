"""Real processes, real signals, and a disk that really fills."""

import contextlib
import random
import re
import resource
import shutil
import signal
import subprocess
import time

import pytest

import multihead as mh
from tests.micro import command, history, run_command, same, saved_weights, write_config

pytestmark = pytest.mark.slow

SETTINGS = {"num_epochs": 25, "checkpoint": {"every": 4, "keep": 2}}


@pytest.fixture(scope="module")
def unbroken(micro, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    done = run_command("train", write_config(folder, micro, **SETTINGS))
    assert done.returncode == 0, done.stderr
    return folder / "run"


@pytest.fixture
def config(micro, tmp_path):
    return write_config(tmp_path, micro, **SETTINGS)


@contextlib.contextmanager
def training(config, *arguments):
    process = subprocess.Popen(
        command("train", config, "--resume", *arguments),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(process, condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.0005)


def steps_logged(run):
    return (run / "metrics.jsonl").read_bytes().count(b"\n") if (run / "metrics.jsonl").exists() else 0


def assert_finishes_as(unbroken, config):
    done = run_command("train", config, "--resume")
    assert done.returncode == 0, done.stderr
    run = config.parent / "run"
    assert same(saved_weights(run), saved_weights(unbroken))
    assert [line["step"] for line in history(run)] == list(range(1, 301)) and history(run) == history(unbroken)
    left, expected = ({path.name for path in (one / "checkpoints").iterdir()} for one in (run, unbroken))
    assert left == expected


def test_eight_kills_some_during_a_save_change_nothing(config, unbroken):
    run, draw, during_a_save = config.parent / "run", random.Random(0), 0

    def saving():
        return any(run.glob("checkpoints/.*.partial"))

    for turn in range(8):
        moment = steps_logged(run) + draw.randint(1, 17)
        with training(config) as process:
            wait_for(process, lambda moment=moment: steps_logged(run) >= moment)
            if turn % 2:
                wait_for(process, saving)
            else:
                time.sleep(draw.uniform(0, 0.01))
        during_a_save += saving()
    assert during_a_save
    assert_finishes_as(unbroken, config)


def test_signals_finish_the_step_and_save_while_a_second_process_is_refused(config, unbroken):
    run = config.parent / "run"
    for number, arguments in ((signal.SIGINT, ()), (signal.SIGTERM, ("num_workers=1",))):
        moment = steps_logged(run) + 5
        with training(config, "checkpoint.every=1000", *arguments) as process:
            wait_for(process, lambda moment=moment: steps_logged(run) >= moment)
            process.send_signal(signal.SIGSTOP)
            second = run_command("train", config, "--resume")
            process.send_signal(number)
            process.send_signal(signal.SIGCONT)
            said = process.communicate(timeout=120)[1]
        assert second.returncode == 2 and "Another process is training" in second.stderr
        assert process.returncode == 128 + number and "--resume" in said and "Traceback" not in said
        step = int(re.search(r"Stopped after step (\d+)", said)[1])
        assert step == steps_logged(run) and (run / "checkpoints" / f"step-{step}").is_dir()
    with pytest.raises(mh.CheckpointError, match="no finished model"):
        mh.load(run)
    assert_finishes_as(unbroken, config)


def stop_early(config):
    run = config.parent / "run"
    with training(config) as process:
        wait_for(process, lambda: steps_logged(run) >= 10)
        process.terminate()
        process.wait(120)
    return {path: path.read_bytes() for path in (run / "checkpoints").rglob("*") if path.is_file()}


def assert_nothing_lost(failed, config, before):
    assert failed.returncode == 2 and "Could not write" in failed.stderr and "Traceback" not in failed.stderr
    checkpoints = config.parent / "run" / "checkpoints"
    assert before and before == {path: path.read_bytes() for path in checkpoints.rglob("*") if path.is_file()}


def test_a_write_that_the_system_cuts_short_loses_no_checkpoint(config, unbroken):
    before = stop_early(config)
    limit = max(map(len, before.values())) - 1000
    failed = run_command(
        "train", config, "--resume", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    assert_nothing_lost(failed, config, before)
    assert_finishes_as(unbroken, config)


def test_a_full_disk_loses_no_checkpoint(config, unbroken):
    run = config.parent / "run"
    run.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", run], capture_output=True).returncode:
        pytest.skip("Mounting a small disk needs root.")
    try:
        before = stop_early(config)
        (run / "filler").write_bytes(bytes(shutil.disk_usage(run).free - 40_000))
        failed = run_command("train", config, "--resume")
        assert_nothing_lost(failed, config, before)
        assert "No space left" in failed.stderr
        (run / "filler").unlink()
        assert_finishes_as(unbroken, config)
    finally:
        subprocess.run(["umount", run], check=True)
