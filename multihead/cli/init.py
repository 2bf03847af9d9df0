"""`multihead init`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from multihead.core.errors import ConfigError
from multihead.core.files import atomic_write, expand_path, writing


def init(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Labelled data files, or a folder of them.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="CONFIG", help="The file to write, in place of printing.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file if it exists.")] = False,
) -> None:
    """Look at the data, and draft a config that explains its choices. It loads no weights."""
    from multihead.config.draft import draft_config

    paths = list(map(expand_path, files))
    if Path("-") in paths:
        raise ConfigError("A config cannot name standard input. Save the data to a file, and name that.")
    if output is None or output == Path("-"):
        print(draft_config(paths, Path("config.yaml")), end="")
        print("The paths are relative to the working folder. To save this, add -o config.yaml.", file=sys.stderr)
        return
    target = expand_path(output)
    if target.exists() and not overwrite:
        raise ConfigError(f"{output} exists. Choose another file, or replace it with --overwrite.")
    if target.exists() and target.suffix.lower() not in (".yaml", ".yml"):
        raise ConfigError(f"{output} is not a YAML file, so it is not replaced. Choose another file.")
    text = draft_config(paths, target)
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    atomic_write(target, text)
    print(text, end="")
    print(f"Wrote {output}. Check it, then run: multihead train {shlex.quote(str(output))}", file=sys.stderr)
