"""`multihead evaluate`."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from multihead.cli.arguments import AsJson, Checkpoint, Nproc, Plugins, Run, Tasks, print_json, ranks, task_names
from multihead.core.errors import ConfigError, unknown
from multihead.core.files import checked_path

if TYPE_CHECKING:
    from multihead.inference.evaluation import EvalResult
    from multihead.inference.model import InferenceModel

Files = Annotated[
    list[str] | None,
    typer.Argument(metavar="[TASK=]FILE", help="Other data to score: TASK=FILE for one task, or FILE for them all."),
]


def evaluate(
    run: Run,
    files: Files = None,
    split: Annotated[str | None, typer.Option(help="dev, test or train. By default dev, or else test.")] = None,
    tasks: Tasks = None,
    checkpoint: Checkpoint = None,
    per_label: Annotated[bool, typer.Option("--per-label", help="Add the scores of each label.")] = False,
    mistakes: Annotated[Path | None, typer.Option(help="Write the wrong examples here, as JSONL.")] = None,
    nproc: Nproc = None,
    as_json: AsJson = False,
    plugins: Plugins = None,
) -> None:
    """Score a model on its run's data, or on other files."""
    from multihead.inference.evaluation import read_sets
    from multihead.inference.loading import load_model
    from multihead.runs.layout import model_path
    from multihead.training.data.splits import run_sets

    if files and split:
        raise ConfigError("Give either files or a --split, not both.")
    with ranks(nproc) as world:
        model = replace(load_model(run, checkpoint=checkpoint, plugins=plugins or ()), world=world)
        names = task_names(tasks)
        if files:
            sets = read_sets(model.tasks, files_by_task(model, files, names))
        else:
            scored = {task.name: task for task in model.choose(names or list(model.tasks))}
            chosen, sets = run_sets(model_path(checked_path(run), checkpoint), scored, split)
            if split is None:
                print(f"Scoring the {chosen} split.", file=sys.stderr)
        results = model.evaluate(sets, mistakes=mistakes)
    if not world.is_main:
        return
    scores = {name: result.scores(per_label=per_label) for name, result in results.items()}
    if as_json:
        print_json(scores)
    else:
        _show(scores, results)


def files_by_task(model: "InferenceModel", files: list[str], names: list[str] | None) -> dict[str, Any]:
    given: dict[str, list[str]] = {}
    for file in files:
        name, equals, path = file.partition("=")
        if equals and name not in model.tasks and not checked_path(file).exists():
            raise ConfigError(unknown("task", name, model.tasks))
        named = equals and name in model.tasks
        for task in [name] if named else [task.name for task in model.choose(names)]:
            given.setdefault(task, []).append(path if named else file)
    return {task: paths[0] if len(paths) == 1 else paths for task, paths in given.items()}


def _show(scores: Mapping[str, Mapping[str, Any]], results: Mapping[str, "EvalResult"]) -> None:
    from multihead.inference.intervals import estimate
    from multihead.report.terminal import console, show_scores, table

    out = console()
    estimates = {name: estimate(r.task.decoder, r.judged, r.metrics) for name, r in results.items() if r.metrics}
    out.print(show_scores(scores, estimates))
    for name, metrics in scores.items():
        if by_label := metrics.get("per_label"):
            rows = table(f"{name} label", *next(iter(by_label.values())))
            for label, scored in by_label.items():
                rows.add_row(
                    label, *(f"{value:.0f}" if key == "support" else f"{value:.4f}" for key, value in scored.items())
                )
            out.print("", rows)
