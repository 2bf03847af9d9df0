"""`multihead diff`."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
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
    from multihead.inference.evaluation import LabelledSet
    from multihead.inference.model import InferenceModel

_SHOWN, _SIDES = 5, ("old", "new")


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

    if files and split:
        raise ConfigError("Give either files or a --split, not both.")
    before, after = (load_model(path, plugins=plugins or ()) for path in (old, new))
    asked = [task.name for task in before.choose(task_names(tasks))]
    if gone := [name for name in asked if name not in after.tasks]:
        warn(f"{new} lacks these tasks of {old}: {listing(gone)}.")
    if not (names := [name for name in asked if name not in gone]):
        raise ConfigError(f"The two models have no task in common. {new} has: {listing(after.tasks)}.")
    if files:
        given = {name: paths for name, paths in files_by_task(before, files, names).items() if name not in gone}
        old_sets, new_sets, unscored = read_sets(before.tasks, given), read_sets(after.tasks, given), []
    else:
        sets = _runs_sets({old: before, new: after}, names, split)
        old_sets, new_sets = ([replace(s, task=side.tasks[s.task.name]) for s in sets] for side in (before, after))
        if unscored := [name for name in names if all(data.task.name != name for data in sets)]:
            warn(f"Neither run has data to score these tasks on: {listing(unscored)}. Name files, as TASK=FILE.")
    olds, news = before.evaluate(old_sets, mistakes=None), after.evaluate(new_sets, mistakes=None)
    found = {name: diffing.diff(name, olds[name], result) for name, result in news.items()}
    if as_json:
        print_json({name: asdict(one) for name, one in found.items()})
    else:
        _show(found, after.views)
    worse = [name for name, one in found.items() if not one.drop <= tolerance]
    faults = {"Worse than before": worse, "Gone": gone, "Not scored": unscored}
    if fail_on_drop and any(faults.values()):
        print(" ".join(f"{fault}: {listing(which)}." for fault, which in faults.items() if which), file=sys.stderr)
        raise typer.Exit(1)


def _runs_sets(models: Mapping[str, "InferenceModel"], names: Sequence[str], split: str | None) -> list["LabelledSet"]:
    """Each task's from the last of the runs that has some. Both models get them as that run reads them."""
    from multihead.readers.base import input_ops
    from multihead.runs.layout import find_config
    from multihead.training.data.splits import NoSplitError, run_sets

    sets: list[LabelledSet] = []
    for name in names:
        first, *others = (model.tasks[name].reader for model in models.values())
        if any(type(other) is not type(first) or input_ops(other) != input_ops(first) for other in others):
            raise ConfigError(
                f"The two models differ in the type or the ops of task {name!r}, so each must read the data itself. "
                "Name the files, as TASK=FILE, or leave the task out with --tasks."
            )
        for run in (run for run in reversed(list(models)) if find_config(checked_path(run))):
            with suppress(NoSplitError):
                chosen, found = run_sets(checked_path(run), {name: models[run].tasks[name]}, split)
                print(f"Scoring {name} on the {chosen} split of {run}.", file=sys.stderr)
                sets += found
                break
    if not sets:
        raise ConfigError(f"Neither model has a run with {split or 'dev or test'} data. Name files, as TASK=FILE.")
    return sets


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
            (
                side,
                text_in_brief(view, row["example"]),
                *(answer_in_brief(view, row["example"], row[k]) for k in _SIDES),
            )
            for side, rows in (("broken", one.broken_examples), ("fixed", one.fixed_examples))
            for row in rows[:_SHOWN]
        ]
        if labels:
            screen.print("", show_table(("label", "support", "old F1", "new F1"), labels, texts=1))
        if examples:
            screen.print("", show_table(("", "example", "old answer", "new answer"), examples, texts=4))


def _interval(ends: tuple[float, float] | None) -> str:
    return "" if ends is None else f"{ends[0]:+.4f} to {ends[1]:+.4f}"
