"""The arguments that several commands share, and what carries them out."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from multihead.core.errors import ConfigError
from multihead.core.machine import Launch
from multihead.core.printable import printable, printable_json
from multihead.distributed.launcher import LAUNCHED, exit_with_launcher, launch
from multihead.distributed.world import PEER_FAILED_STATUS, SINGLE_PROCESS, RankError, World

if TYPE_CHECKING:
    from multihead.config.file import ConfigFile

Config = Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML config.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="KEY=VALUE", help="Changes to the config, as in optimizer.lr=5e-5.")
]
Run = Annotated[str, typer.Argument(metavar="RUN", help="A run's folder, an export, or a fine-tuned hub model.")]
Plugins = Annotated[
    list[str] | None,
    typer.Option("--plugin", metavar="MODULE", help="A module or .py file with parts of your own; may be repeated."),
]
Checkpoint = Annotated[
    str | None, typer.Option(metavar="WHICH", help="latest, best or a step, in place of the run's final model.")
]
Tasks = Annotated[str | None, typer.Option(metavar="A,B", help="Only these tasks.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Nproc = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Share the work among N processes: one for each GPU, if any.")
]


def open_config(config: Path, overrides: list[str] | None, plugins: list[str] | None) -> "ConfigFile":
    from multihead.config.file import ConfigFile
    from multihead.config.yaml_text import parse_overrides
    from multihead.core.plugins import import_plugins

    import_plugins(plugins or ())
    return ConfigFile(config, parse_overrides(overrides or ()))


def task_names(tasks: str | None) -> list[str] | None:
    return None if tasks is None else [name.strip() for name in tasks.split(",") if name.strip()]


def print_json(value: Any) -> None:
    print(printable_json(value))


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

    card_per_rank = wanted == "auto" and LAUNCHED in os.environ and devices.cards()
    devices.select(range(started.local_size) if card_per_rank else wanted)
    try:
        with (world := get_world()).synchronized():
            yield world
    except RankError as error:
        print(printable(f"RankError: {error}"), file=sys.stderr)
        raise typer.Exit(PEER_FAILED_STATUS) from None
