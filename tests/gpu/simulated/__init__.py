"""Two simulated cards, as a plug-in for Paddle's custom-device interface. Paddle loads it as it would a vendor's.

The cards' memory is the host's, but Paddle treats it as a device's: it copies to and from it, runs its real mixed
precision on it, and sums gradients through its collectives. It cannot show CUDA's kernels, streams or speed, or NCCL.

These variables change the cards of a process that is started with them:

- `SIMULATED_NAME`: the type of device. Paddle allows bfloat16 only on a few types that it knows by name.
- `SIMULATED_MEMORY_MB`: the memory of each card.
- `SIMULATED_LACKS` and `SIMULATED_GARBLES`: an op that the cards fail on, and one that gives wrong numbers.
- `SIMULATED_LOG`: a file that gets a line, "PID CARD", when a process first uses a card.
"""

import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from filelock import FileLock

SOURCES = Path(__file__).parent


def has_compiler():
    return sys.platform == "linux" and shutil.which("g++") is not None


def paddle_has_cards():
    """Another process is asked, because this one can be given the simulated cards only until it imports Paddle."""
    asking = [sys.executable, "-c", "from multihead.engine import devices; exit(not devices.cards())"]
    return bool(os.environ.get("CUSTOM_DEVICE_ROOT")) or subprocess.run(asking).returncode == 0


def is_in_use():
    return "multihead-simulated-" in os.environ.get("CUSTOM_DEVICE_ROOT", "")


def environment():
    """The variables with which Paddle finds the cards. They must be set before it is imported."""
    return {"CUSTOM_DEVICE_ROOT": str(build()), "GLOG_minloglevel": "1"}


def build():
    """The folder of the compiled plug-in, which is kept until its sources or Paddle change."""
    paddle = Path(importlib.util.find_spec("paddle").origin).parent
    sources = sorted([*SOURCES.glob("*.cc"), *SOURCES.glob("*.h")])
    key = f"{paddle} {metadata.version('paddlepaddle')}".encode() + b"".join(map(Path.read_bytes, sources))
    folder = Path(tempfile.gettempdir(), f"multihead-simulated-{hashlib.sha256(key).hexdigest()[:12]}")
    folder.mkdir(mode=0o700, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "libsimulated.so").exists():
            headers = ("include", "include/third_party", "include/third_party/install/onednn/include")
            command = ["g++", "-std=c++17", "-O1", "-w", "-shared", "-fPIC", "-DPADDLE_WITH_CUSTOM_DEVICE"]
            command += [f"-I{paddle / part}" for part in headers] + [file for file in sources if file.suffix == ".cc"]
            command += [f"-L{paddle / 'libs'}", "-lphi_core", "-lcommon", f"-Wl,-rpath,{paddle / 'libs'}"]
            subprocess.run([*command, "-o", folder / "unfinished"], check=True)
            (folder / "unfinished").rename(folder / "libsimulated.so")
    return folder
