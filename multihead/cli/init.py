"""`multihead init`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from multihead.core.errors import ConfigError
from multihead.core.files import checked_path
from multihead.core.printable import printable


def init(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Labelled data files, or a folder of them.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="CONFIG", help="The file to write, in place of printing.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file if it exists.")] = False,
) -> None:
    """Look at the data, and draft a config that explains its choices. It loads no weights."""
    from multihead.config.draft import draft_config
    from multihead.runs.overwriting import check_output, whole_output

    paths = list(map(checked_path, files))
    if Path("-") in paths:
        raise ConfigError("A config cannot name standard input. Save the data to a file, and name that.")
    if output is None or output == Path("-"):
        print(printable(draft_config(paths, Path("config.yaml"))), end="")
        print("The paths are relative to the working folder. To save this, add -o config.yaml.", file=sys.stderr)
        return
    real = checked_path(output).resolve()
    if real.exists() and not overwrite:
        raise ConfigError(f"{output} exists. Choose another file, or replace it with --overwrite.")
    if real.exists() and real.suffix.lower() not in (".yaml", ".yml"):
        raise ConfigError(f"{output} is not a YAML file, so it is not replaced. Choose another file.")
    target = check_output(output, [path for path in paths if path.is_file()])
    text = draft_config(paths, checked_path(output))
    with whole_output(target) as place:
        place.write_text(text, encoding="utf-8", errors="backslashreplace")
    print(printable(text), end="")
    print(f"Wrote {output}. Check it, then run: multihead train {shlex.quote(str(output))}", file=sys.stderr)
