"""How many threads an export computes on, by the rules of `engine.host`, which cannot be imported without Paddle."""

import os
from pathlib import Path

from multihead.core.world import Launch


def thread_count() -> int:
    """`OMP_NUM_THREADS`, or else the physical cores that this process may run on, within its container's quota."""
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    physical = {_read(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in allowed}
    return max(1, min([len(physical), *_quotas()]) // Launch.found().local_size)


def _quotas() -> list[int]:
    own = [Path(line.split(":", 2)[-1].lstrip("/")) for line in _read("/proc/self/cgroup").splitlines()]
    limits = [
        _read(f"/sys/fs/cgroup/{group}/cpu.max").split()
        or [_read(f"/sys/fs/cgroup/cpu/{group}/cpu.cfs_{name}_us").strip() for name in ("quota", "period")]
        for group in {Path(), *own, *(parent for group in own for parent in group.parents)}
    ]
    return [int(limit[0]) // int(limit[1]) for limit in limits if len(limit) == 2 and all(map(str.isdigit, limit))]


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
