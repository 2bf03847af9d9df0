"""Ties a process's life to its launcher's, which cannot clean up if it is killed outright."""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1


def die_with(parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        if os.getppid() != parent:
            os._exit(1)


def follow_launcher() -> None:
    """Only `paddle.distributed.launch` sets this variable. A process that was started by hand may outlive its shell."""
    if "PADDLE_LOG_DIR" in os.environ:
        die_with(os.getppid())
