"""`--nproc`, on two real processes."""

import json
import os
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest

import multihead as mh
from tests.distributed.mix import TEXTS, alike, largest_gap
from tests.distributed.parts import alive, paddle_launch, ranks_of, running, steps_logged, train_here, wait_until
from tests.micro import command, history, run_command

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")]

# Keeps the leader at one step until a signal has reached it, or a file appears.
HOLD = """
import signal, time
import multihead as mh

@mh.register_hook("hold")
class Hold(mh.Hook):
    def __init__(self, *, at: int): self.at = at
    def on_step_end(self, run, record):
        interrupts = signal.getsignal(signal.SIGTERM).__self__
        while record.step == self.at and not (interrupts.caught or (run.folder / "go").exists()):
            time.sleep(0.02)
"""


def test_two_ranks_give_the_weights_and_scores_of_one_and_speak_once(mix, tmp_path):
    done = run_command("train", mix, f"output={tmp_path}", "--nproc", 2, "--json")
    assert done.returncode == 0, done.stderr
    one = mix.parent / "run"
    assert 0 < largest_gap(tmp_path, one) < 1e-4
    assert alike(history(tmp_path), history(one))
    assert alike(json.loads(done.stdout), json.loads((one / "scores.json").read_text())["dev"])
    assert alike(*(json.loads((run / "scores.json").read_text())["verdict"] for run in (tmp_path, one)))
    lines = [line for line in done.stderr.splitlines() if any(map(str.isdigit, line))]  # advice may repeat, by task
    assert len(set(lines)) == len(lines) and "Warning:" in done.stderr and "tcp_" not in done.stderr


def test_two_machines_on_loopback_give_the_weights_of_one_process_and_share_no_folder(mix, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        master = ["--master", "{}:{}".format(*unused.getsockname()), "--nnodes", 2]
    program = shutil.which("multihead", path=Path(sys.executable).parent)

    def machine(rank):
        (home := tmp_path / f"machine-{rank}").mkdir()
        train = [program, "train", mix, "output=run"]
        launch = paddle_launch(1, home / "logs", *master, "--host", f"127.0.0.{rank + 1}", "--rank", rank, *train)
        return running(["env", "GLOO_SOCKET_IFNAME=lo", *launch], cwd=home)

    with machine(0) as first, machine(1) as second:
        said = [launcher.communicate(timeout=300) for launcher in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), said
    assert 0 < largest_gap(tmp_path / "machine-0" / "run", mix.parent / "run") < 1e-4
    assert not (tmp_path / "machine-1" / "run").exists()


def test_a_mistake_is_printed_once_and_exits_2(mix):
    done = run_command("train", mix, "--nproc", 2)
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1 and "holds an earlier run" in done.stderr


def test_a_run_survives_a_dead_rank_a_signal_and_dead_launchers_and_ends_on_one_process(mix, tmp_path):
    run, plugin = tmp_path / "run", tmp_path / "hold.py"
    plugin.write_text(HOLD)

    def end_at(step, end, start=lambda *arguments: command(*arguments, "--nproc", 2)):
        """Holds the leader after a step, and then ends the run in one way or another."""
        (run / "go").unlink(missing_ok=True)
        hook = f"hooks=[{{type: hold, at: {step}}}]"
        with running(start("train", mix, f"output={run}", hook, "--plugin", plugin, "--resume")) as launcher:
            wait_until(lambda: launcher.poll() is not None or steps_logged(run) == step - 1)
            assert launcher.poll() is None, launcher.communicate()
            ranks = ranks_of(launcher)
            assert len(ranks) == 2
            end(launcher, ranks)
            wait_until(lambda: not any(map(alive, ranks)), seconds=30)
            said = launcher.communicate(timeout=300)[1]
        assert "Traceback" not in said
        return launcher.returncode, said

    def kill_a_rank(_launcher, ranks):
        os.kill(ranks[1], signal.SIGKILL)
        (run / "go").touch()

    def press_control_c(launcher, ranks):
        for pid in (launcher.pid, *ranks):
            os.kill(pid, signal.SIGINT)

    def terminate(launcher, _ranks):
        launcher.terminate()

    def under_paddle(*arguments):
        return paddle_launch(
            2, tmp_path / "logs", shutil.which("multihead", path=Path(sys.executable).parent), *arguments
        )

    status, said = end_at(23, kill_a_rank)
    assert status == 137 and "Rank 1 was killed by SIGKILL" in said
    for step, end, expected in ((27, press_control_c, 130), (31, terminate, 143)):
        status, said = end_at(step, end)
        assert status == expected and said.count(f"Stopped after step {step} and saved it") == 1
    end_at(35, lambda launcher, _: launcher.kill())
    end_at(43, lambda launcher, _: launcher.kill(), under_paddle)
    train_here(mix, run, resume=True)
    assert largest_gap(run, mix.parent / "run") < 1e-4
    assert alike(history(run), history(mix.parent / "run"))


def test_predict_and_evaluate_give_what_one_process_does(mix, tmp_path):
    model, options = mh.load(mix.parent / "run"), ["--tasks", "intent,slots", "--nproc", 2]
    texts = "".join(json.dumps({"text": text}) + "\n" for text in TEXTS)
    done = run_command("predict", mix.parent / "run", "-", "--batch-size", 4, *options, input=texts)
    expected = model.predict(TEXTS, tasks=["intent", "slots"], batch_size=4)
    assert list(map(json.loads, done.stdout.splitlines())) == expected, done.stderr
    assert done.stderr.count("cut to fit") == 1
    done = run_command("evaluate", mix.parent / "run", "--json", *options)
    assert json.loads(done.stdout) == model.evaluate(
        dict.fromkeys(["intent", "slots"], mix.parent / "requests.dev.jsonl")
    )
