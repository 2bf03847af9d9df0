"""The arguments that several commands share."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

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


def open_config(config: Path, overrides: list[str] | None, plugins: list[str] | None) -> "ConfigFile":
    from multihead.config.file import ConfigFile
    from multihead.config.yaml_text import parse_overrides
    from multihead.core.plugins import import_plugins

    import_plugins(plugins or ())
    return ConfigFile(config, parse_overrides(overrides or ()))


def task_names(tasks: str | None) -> list[str] | None:
    return None if tasks is None else [name.strip() for name in tasks.split(",") if name.strip()]


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False))
