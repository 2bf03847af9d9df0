"""Starts this very command again in several processes, and sees that they end together.

Rank 0 has the standard streams. What another rank says is shown only if it fails in a way that rank 0 did not.
"""

import ctypes
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import FrameType

from multihead.distributed.world import PEER_FAILED_STATUS

# Set for the ranks, which would otherwise each start more.
LAUNCHED = "MULTIHEAD_LAUNCHED"
# How long the others get to end by themselves, once one has failed.
_GRACE_SECONDS = 8


def launch(count: int, *, share_input: bool = False) -> int:
    """Returns the exit status. With `share_input`, every rank gets all of standard input."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="multihead-")))
        with (scratch / "input").open("wb") as copy:
            if share_input:
                shutil.copyfileobj(sys.stdin.buffer, copy)
        inputs = [stack.enter_context((scratch / "input").open("rb")) for _ in range(count)]
        logs = [stack.enter_context((scratch / str(rank)).open("w+", errors="replace")) for rank in range(count)]
        shutil.rmtree(scratch)  # the open files live on, and a launcher that is killed leaves nothing
        port, ranks = _free_port(), list[subprocess.Popen[bytes]]()
        stack.callback(_kill, ranks)
        for rank in range(count):
            process = subprocess.Popen(
                [sys.executable, *sys.orig_argv[1:]],
                env=os.environ | _variables(rank, count, port),
                stdin=inputs[rank],
                stdout=subprocess.DEVNULL if rank else None,
                stderr=logs[rank] if rank else None,
                preexec_fn=partial(exit_with_parent, os.getpid()),
            )
            ranks.append(process)
        caught, statuses = _wait(ranks)
        if caught:
            return 128 + caught
        culprit = next(
            (rank for rank, status in enumerate(statuses) if status not in (None, 0, PEER_FAILED_STATUS)), None
        )
        if culprit is None:
            return PEER_FAILED_STATUS if any(statuses) else 0
        logs[culprit].seek(0)
        return _report(culprit, statuses[culprit] or 0, logs[culprit].read())


def _variables(rank: int, count: int, port: int) -> dict[str, str]:
    """The same that `paddle.distributed.launch` sets."""
    numbers = {"TRAINER_ID": rank, "LOCAL_RANK": rank, "TRAINERS_NUM": count, "LOCAL_SIZE": count}
    addresses = dict.fromkeys(("MASTER", "CURRENT_ENDPOINT"), f"127.0.0.1:{port}")
    return {f"PADDLE_{name}": str(value) for name, value in (numbers | addresses).items()} | {LAUNCHED: "1"}


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _wait(ranks: Sequence[subprocess.Popen[bytes]]) -> tuple[int | None, list[int | None]]:
    """The signal that came, and each rank's status: None for one that is still running and should not be."""
    signals: list[int] = []

    def catch(number: int, _frame: FrameType | None) -> None:
        signals.append(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, catch)
    told, deadline = False, float("inf")
    while None in (statuses := [rank.poll() for rank in ranks]) and time.monotonic() < deadline:
        if signals.count(signal.SIGINT) > 1:
            break
        if signals and not told:
            # A terminal's Ctrl-C has reached the ranks already, and they would take a second to mean "now".
            told = True
            time.sleep(0.2)
            for rank in ranks:
                rank.terminate()
        if any(statuses):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        time.sleep(0.05)
    return next(iter(signals), None), statuses


def _report(rank: int, status: int, output: str) -> int:
    print(output, end="", file=sys.stderr)
    if status > 0:
        return status
    hint = " If memory ran out, start fewer processes, or set micro_batch_size or gradient_checkpointing."
    name = signal.Signals(-status).name
    print(f"Rank {rank} was killed by {name}.{hint if name == 'SIGKILL' else ''}", file=sys.stderr)
    return 128 - status


def _kill(ranks: Sequence[subprocess.Popen[bytes]]) -> None:
    for rank in ranks:
        rank.kill()
        rank.wait()


_PR_SET_PDEATHSIG = 1


def exit_with_parent(parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        if os.getppid() != parent:
            os._exit(1)


def exit_with_launcher() -> None:
    """Only `paddle.distributed.launch` sets this variable. A process that was started by hand may outlive its shell."""
    if "PADDLE_LOG_DIR" in os.environ:
        exit_with_parent(os.getppid())
