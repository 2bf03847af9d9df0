"""What the machine offers this process, and what the environment switches off."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

# `import paddle` sets OMP_NUM_THREADS to 1 if it is unset, so `import multihead` notes how things stood at that time.
OMP_THREADS_WERE_SET = "OMP_NUM_THREADS" in os.environ
PADDLE_CAME_FIRST = "paddle" in sys.modules


def read(path: str | Path) -> str:
    """The text of a file of the kernel's, or nothing on a system that lacks it."""
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def switched_off(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() in ("0", "false", "no", "off")


def cores() -> int:
    """The physical cores that this process may run on, within its container's quota."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    physical = {read(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in allowed}
    return max(1, int(min(len(physical), quota())))


def requested_threads(variable: str) -> int | None:
    """The thread count in an environment variable, if it holds one. Of OpenMP's lists, the first entry counts."""
    value = os.environ.get(variable, "").split(",")[0].strip()
    return int(value) if value.isdecimal() and int(value) > 0 else None


def cores_per_process() -> int:
    """This process's share of the cores, among the ranks on its machine."""
    return max(1, cores() // Launch.from_environ().local_size)


def thread_count() -> int:
    """`OMP_NUM_THREADS`, or else this process's share of the cores."""
    return requested_threads("OMP_NUM_THREADS") or cores_per_process()


def quota(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """The cores' worth of time that the tightest control group above this process allows."""
    groups = [Path(line.split(":", 2)[-1].lstrip("/")) for line in read(membership).splitlines()]
    least = math.inf
    for group in {Path(), *groups, *(parent for member in groups for parent in member.parents)}:
        version_1 = [read(root / "cpu" / group / f"cpu.cfs_{name}_us").strip() for name in ("quota", "period")]
        limit = read(root / group / "cpu.max").split() or version_1
        if len(limit) == 2 and all(part.isdigit() for part in limit):
            least = min(least, int(limit[0]) / int(limit[1]))
    return least


def is_amd_with(*features: str) -> bool:
    return set(read("/proc/cpuinfo").split("\n\n")[0].split()) >= {"AuthenticAMD", *features}


@dataclass(frozen=True)
class Launch:
    """This process's place among all, and among those on its machine, as `paddle.distributed.launch` states it."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    @classmethod
    def from_environ(cls) -> "Launch":
        names = ("TRAINER_ID", "TRAINERS_NUM", "LOCAL_RANK", "LOCAL_SIZE")
        values = [os.environ.get(f"PADDLE_{name}", "") for name in names]
        return cls(*(int(v) if v.isdecimal() else usual for v, usual in zip(values, vars(cls()).values(), strict=True)))


@contextlib.contextmanager
def temporary_environ(values: Mapping[str, str]) -> Iterator[None]:
    """Sets variables for a library that reads them as it starts, so that child processes do not inherit them."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
