"""`--nproc`, for the commands that can share their work."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer

from multihead.core.errors import ConfigError
from multihead.core.machine import Launch
from multihead.distributed.launcher import LAUNCHED, exit_with_launcher, launch
from multihead.distributed.world import PEER_FAILED_STATUS, SINGLE_PROCESS, RankError, World

Nproc = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Share the work among N processes: one for each GPU, if any.")
]


@contextmanager
def ranks(nproc: int | None, wanted: str | Sequence[int] = "auto", *, share_input: bool = False) -> Iterator[World]:
    """Runs the block in each rank. A process that has to start them ends with them, and never runs it.

    `wanted` is the config's `devices`.
    """
    started = Launch.from_environ()
    count = nproc or (1 if isinstance(wanted, str) else len(wanted))
    if started.size == 1 and count > 1:
        if sys.platform != "linux":
            raise ConfigError("Paddle runs several processes only on Linux. Leave out --nproc.")
        raise typer.Exit(launch(count, share_input=share_input))
    if nproc and LAUNCHED not in os.environ and started.size > 1:
        raise ConfigError(f"A launcher has started {started.size} processes already. Leave out --nproc.")
    if started.size == 1 and wanted == "auto":
        yield SINGLE_PROCESS
        return
    exit_with_launcher()

    from multihead.distributed.collectives import get_world
    from multihead.engine import devices

    gpu_per_rank = wanted == "auto" and LAUNCHED in os.environ and devices.gpu_count()
    devices.select(range(started.local_size) if gpu_per_rank else wanted)
    try:
        with (world := get_world()).synchronized():
            yield world
    except RankError as error:
        print(f"RankError: {error}", file=sys.stderr)
        raise typer.Exit(PEER_FAILED_STATUS) from None
