"""`multihead diff`."""

import sys
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated

import typer

from multihead.cli.arguments import AsJson, Plugins, Tasks, print_json, task_names
from multihead.cli.evaluate import Files, files_by_task
from multihead.core.errors import ConfigError, listing, warn
from multihead.core.files import checked_path

if TYPE_CHECKING:
    from multihead.comparing.diff import TaskDiff
    from multihead.decoding.base import View

_SHOWN = 5


def diff(
    old: Annotated[str, typer.Argument(metavar="OLD", help="A run's folder, an export, or a hub model.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The model that would take its place.")],
    files: Files = None,
    split: Annotated[str | None, typer.Option(help="dev or test, of NEW's run or else of OLD's.")] = None,
    tasks: Tasks = None,
    fail_on_drop: Annotated[
        bool, typer.Option("--fail-on-drop", help="Exit with 1 if a task's main score fell, or a task is gone.")
    ] = False,
    tolerance: Annotated[float, typer.Option(min=0, help="The drop that is let pass, such as 0.005.")] = 0.0,
    as_json: AsJson = False,
    plugins: Plugins = None,
) -> None:
    """Score two models on the same data, and show what changed."""
    from multihead.comparing import diff as diffing
    from multihead.inference.evaluation import read_sets
    from multihead.inference.loading import load_model
    from multihead.runs.layout import find_config
    from multihead.training.data.splits import run_sets

    if files and split:
        raise ConfigError("Give either files or a --split, not both.")
    before, after = (load_model(path, plugins=plugins or ()) for path in (old, new))
    asked = [task.name for task in before.choose(task_names(tasks))]
    if gone := [name for name in asked if name not in after.tasks]:
        warn(f"{new} lacks these tasks of {old}: {listing(gone)}.")
    if not (names := [name for name in asked if name not in gone]):
        raise ConfigError(f"The two models have no task in common. {new} has: {listing(after.tasks)}.")
    if files:
        given = files_by_task(after, files, names)
        old_sets, new_sets = (read_sets(model.tasks, given) for model in (before, after))
    else:
        run, model = (new, after) if find_config(checked_path(new)) else (old, before)
        chosen, sets = run_sets(checked_path(run), {name: model.tasks[name] for name in names}, split)
        print(f"Scoring the {chosen} split of {run}.", file=sys.stderr)
        old_sets, new_sets = ([replace(s, task=side.tasks[s.task.name]) for s in sets] for side in (before, after))
    olds, news = before.evaluate(old_sets, mistakes=None), after.evaluate(new_sets, mistakes=None)
    found = {name: diffing.diff(name, olds[name], result) for name, result in news.items()}
    if as_json:
        print_json({name: asdict(one) for name, one in found.items()})
    else:
        _show(found, after.views)
    if fail_on_drop and (failed := gone + [name for name, one in found.items() if not one.drop <= tolerance]):
        print(f"Worse than before, or gone: {listing(failed)}.", file=sys.stderr)
        raise typer.Exit(1)


def _show(found: Mapping[str, "TaskDiff"], views: Mapping[str, "View"]) -> None:
    from multihead.report.terminal import answer_in_brief, console, show_table, text_in_brief

    screen = console()
    scores = [
        (name, metric, f"{c.old:.4f}", f"{c.new:.4f}", f"{c.new - c.old:+.4f}", _interval(c.interval))
        for name, one in found.items()
        for metric, c in one.scores.items()
    ]
    screen.print(show_table(("task", "score", "old", "new", "change", "95% interval"), scores, texts=2))
    for name, one in found.items():
        if one.fixed is not None:
            screen.print(f"\n{name}: {one.fixed:,} fixed and {one.broken:,} broken, of {one.examples:,} examples.")
        labels = [
            (label, f"{row['support']:.0f}", f"{row['old']:.4f}", f"{row['new']:.4f}")
            for at, (label, row) in enumerate(one.labels.items())
            if min(at, len(one.labels) - 1 - at) < _SHOWN
        ]
        view = views[name.partition("/")[0]]
        examples = [
            (side, text_in_brief(row["example"]), answer_in_brief(view, row["old"]), answer_in_brief(view, row["new"]))
            for side, rows in (("broken", one.broken_examples), ("fixed", one.fixed_examples))
            for row in rows[:_SHOWN]
        ]
        if labels:
            screen.print("", show_table(("label", "support", "old F1", "new F1"), labels, texts=1))
        if examples:
            screen.print("", show_table(("", "example", "old answer", "new answer"), examples, texts=4))


def _interval(ends: tuple[float, float] | None) -> str:
    return "" if ends is None else f"{ends[0]:+.4f} to {ends[1]:+.4f}"
