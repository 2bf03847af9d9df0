"""Starts, watches and ends real processes."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import multihead as mh
from multihead.cli.train import run_training
from multihead.config.file import ConfigFile
from multihead.engine import paddle
from tests.micro import requests

ROOT = Path(__file__).parents[2]


def train_here(config, output, *, resume=False, **overrides):
    return run_training(ConfigFile(config, {"output": str(output), "progress": False} | overrides), resume=resume)


def norms_with_a_layer_in_two_heads(backbone):
    shared = paddle.nn.Linear(3, 3, weight_attr=paddle.nn.initializer.Assign(paddle.eye(3)))

    class Tied(mh.heads.Classify):
        def build(self, encoder, schema):
            super().build(encoder, schema)
            self.shared = shared

        def forward(self, inputs):
            return {"logits": self.shared(super().forward(inputs)["logits"])}

    encoder = mh.backbones.load(backbone, dropout=0.0)
    trainer = mh.MultiHeadTrainer([mh.Trainer(name, encoder, Tied(dropout=0.0)) for name in "ab"], batch_size=8)
    trainer.fit_readers_with_mixratio([mh.readers.ClassifyReader(requests(32)) for _ in "ab"])
    return [trainer.train_one_step(trainer.get_one_batch()).grad_norm for _ in range(4)]


def paddle_launch(count, logs, *command):
    """`command` may begin with further options of the launcher."""
    options = ["--nproc_per_node", count, "--log_dir", logs]
    return [sys.executable, "-m", "paddle.distributed.launch", *map(str, [*options, *command])]


@contextlib.contextmanager
def running(command, without=(), **options):
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    env = {name: value for name, value in env.items() if name not in without}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=env, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, seconds=300):
    """Counts its own sleeps, so that a machine that stalls does not use up the time."""
    for _ in range(seconds * 50):
        if condition():
            return
        time.sleep(0.02)
    raise AssertionError(f"Nothing happened for {seconds} seconds.")


def ranks_of(launcher):
    """The ids of a launcher's ranks, in their order."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if int((folder / "stat").read_text().rpartition(")")[2].split()[1]) == launcher.pid:
                rank = (folder / "environ").read_text().partition("PADDLE_TRAINER_ID=")[2].partition("\0")[0]
                found |= {int(rank): int(folder.name)} if rank else {}
    return [found[rank] for rank in sorted(found)]


def alive(pid):
    """A process's files stay open until the last of its threads has gone."""
    try:
        threads = list(Path(f"/proc/{pid}/task").iterdir())
        return len(threads) > 1 or Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def steps_logged(run):
    return (run / "metrics.jsonl").read_text().count("\n") if (run / "metrics.jsonl").exists() else 0


def listening():
    """The interface that each of this process's listening TCP sockets is tied to, or else its address."""
    found = []
    for link in list(Path("/proc/self/fd").iterdir()):
        with contextlib.suppress(OSError), socket.fromfd(int(link.name), socket.AF_INET, socket.SOCK_STREAM) as own:
            if own.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                interface = own.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16).rstrip(b"\0").decode()
                found.append(interface or own.getsockname()[0])
    return found
