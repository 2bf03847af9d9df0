"""How many threads an export computes on."""

import os

from multihead.core.machine import Launch, cores


def thread_count() -> int:
    """`OMP_NUM_THREADS`, or else this process's share of the cores."""
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(asked) if asked.isdecimal() and int(asked) > 0 else max(1, cores() // Launch.from_environ().local_size)
