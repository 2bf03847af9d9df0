"""The commands that help to make a better model: `audit` and `tune`."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from multihead.cli.arguments import AsJson, Config, Overrides, Plugins, open_config, print_json
from multihead.core.errors import ConfigError, missing_extra, unknown

if TYPE_CHECKING:
    from multihead.config.file import ConfigFile
    from multihead.core.records import Example
    from multihead.improving.audit import Audit

_SHOWN = 20


def audit(
    config: Config,
    overrides: Overrides = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Only this task.")] = None,
    folds: Annotated[int, typer.Option(min=2, metavar="K", help="How many parts are held out in turn.")] = 5,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="N", help=f"How many rows to list: {_SHOWN}, or with --json all.")
    ] = None,
    fine_tune: Annotated[bool, typer.Option("--fine-tune", help="Train the encoder too, in every fold.")] = False,
    as_json: AsJson = False,
    plugins: Plugins = None,
) -> None:
    """Rank the training rows whose labels are most likely wrong, and list equal texts with different labels."""
    config_file = open_config(config, overrides, plugins)
    labelled = [name for name, options in config_file.tasks.items() if options.get("train")]
    if task is not None and task not in labelled:
        raise ConfigError(unknown("task with training data", task, labelled))
    names = [task] if task else [name for name in labelled if not config_file.tasks[name].get("auxiliary")]
    if not names:
        raise ConfigError(f"{config} has no labels to audit. Give a task its `train` data.")
    from multihead.improving import audit as auditing

    say = _progress(config_file)
    found = {name: auditing.audit(config_file, name, folds=folds, fine_tune=fine_tune, say=say) for name in names}
    if as_json:
        print_json({name: one.to_dict(top) for name, one in found.items()})
        return
    for name, one in found.items():
        _show_audit(name, one, top or _SHOWN)


def tune(
    config: Config,
    overrides: Overrides = None,
    trials: Annotated[int, typer.Option(min=1, metavar="N", help="How many trials, with earlier ones.")] = 20,
    folds: Annotated[
        int | None, typer.Option(min=2, metavar="K", help="Score on K folds of the training data, in place of dev.")
    ] = None,
    minutes: Annotated[float | None, typer.Option(min=0, metavar="M", help="Stop after this long.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The folder to write. By default the config's output, plus -tune."),
    ] = None,
    as_json: AsJson = False,
    plugins: Plugins = None,
) -> None:
    """Search the rate, the length and the mixing ratios on dev, and write the best config."""
    if find_spec("optuna") is None:
        raise missing_extra("`multihead tune`", "optuna", "tune")
    config_file = open_config(config, overrides, plugins)
    folder = config_file.folder_for("tune", output)
    from multihead.improving.search import Search
    from multihead.report.terminal import console

    seconds = None if minutes is None else 60 * minutes
    found = Search(config_file, folder, folds, _progress(config_file)).run(trials, seconds)
    if as_json:
        print_json(found)
        return
    best, given = found["best"], found["trials"][0]
    settings = " ".join(f"{key}={value:g}" for key, value in best["settings"].items())
    console().print(
        f"The best of {len(found['trials'])} trials scores {best['score']:.4f}, and your config {given['score']:.4f}: "
        f"{settings}\nSome of that gain is luck, since these rows chose it. Train it, and then score it on test:\n"
        f"  multihead train {found['config']}",
        soft_wrap=True,
    )


def _progress(config_file: "ConfigFile") -> Callable[[str], None]:
    from multihead.report.terminal import console

    screen = console(stderr=True, quiet=config_file.content.get("progress") is False)
    return lambda line: screen.print(line, soft_wrap=True)


def _show_audit(name: str, found: "Audit", top: int) -> None:
    from multihead.decoding.base import view_of
    from multihead.report.terminal import answer_in_brief, console, show_table, text_in_brief

    screen, view, (metric, score) = console(), view_of(found.task.decoder), next(iter(found.metrics.items()))
    screen.print(f"{name}: {len(found.suspects):,} examples, with {metric} {score:.4f} out of fold.\n")

    def cells(example: "Example") -> tuple[str, str, str]:
        shown = found.task.reader.describe(example)
        return Path(example.where).name, text_in_brief(view, shown), answer_in_brief(view, shown, shown)

    rows = [
        (*cells(s.example), answer_in_brief(view, s.example.inputs, s.prediction), f"{s.doubt:.4f}")
        for s in found.suspects[:top]
        if s.doubt
    ]
    screen.print(show_table(("where", "example", "label", "predicted", "doubt"), rows, texts=4), "")
    if found.conflicts:
        screen.print(f"Equal texts with different labels: {len(found.conflicts):,}.\n")
        equal = [cells(example) for group in found.conflicts[:top] for example in group]
        screen.print(show_table(("where", "example", "label"), equal, texts=3), "")
