"""A comparison from its config to its report."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from multihead.comparing.measuring import Serving, Survey, open_model, serving, start_and_end
from multihead.comparing.report import write_page
from multihead.comparing.run_cache import GRADIENTS, SUMMARY, RunCache
from multihead.comparing.summary import Arm, Comparison, TaskComparison
from multihead.comparing.trials import Trial, Trials
from multihead.config.file import ConfigFile
from multihead.config.settings import RunSettings, TaskSettings
from multihead.core.errors import ConfigError, listing
from multihead.core.files import atomic_write, checked_path
from multihead.core.jsonable import to_jsonable
from multihead.core.machine import Launch
from multihead.core.options import Count, checked
from multihead.core.plugins import import_plugins
from multihead.core.scheduler import as_schedule
from multihead.report.terminal import console
from multihead.runs.layout import REPORT
from multihead.training.cached_runs import digest, read_saved, write_saved

Place = str | os.PathLike[str]


def compare(
    config: Place,
    overrides: Mapping[str, Any] | None = None,
    *,
    seeds: int = 3,
    output: Place | None = None,
    plugins: Iterable[Place] = (),
) -> dict[str, dict[str, Any]]:
    """Does what `multihead compare` does, and gives what it prints with `--json`. `overrides` are by dotted key."""
    import_plugins(plugins)
    path = checked_path(checked("config", config, str | Path))
    config_file = ConfigFile(path, checked("overrides", overrides, dict[str, Any] | None))
    return run_comparison(config_file, seeds, checked("output", output, str | Path | None)).to_dict()


def run_comparison(config_file: ConfigFile, count: int, output: Place | None) -> Comparison:
    content = config_file.content
    settings = RunSettings(**{key: content[key] for key in ("seed", "progress", "fused") if key in content})
    seeds, names = range(settings.seed, settings.seed + checked("seeds", count, Count)), _compared(config_file)
    cache = RunCache(config_file.folder_for("compare", output))
    screen = console(stderr=True, quiet=not settings.progress)
    trials = Trials(config_file, cache, names, seeds, lambda line: screen.print(line, soft_wrap=True))
    survey = trials.run()
    with cache.summing_up():
        comparison = _sum_up(cache, trials, survey, seeds, fused=settings.fused)
        for name, result in ((SUMMARY, comparison.to_dict()), (GRADIENTS, comparison.gradients)):
            atomic_write(cache.path / name, json.dumps(result, indent=1, ensure_ascii=False) + "\n")
        write_page(cache.path / REPORT, comparison, to_jsonable(config_file.content))
    return comparison


def _compared(config_file: ConfigFile) -> list[str]:
    """The tasks that have labelled data and are not auxiliary. What would stop the comparison later stops it now."""
    if Launch.from_environ().size > 1:
        raise ConfigError("compare takes no launcher. Start it several times over instead: they share out the runs.")
    settings = {name: TaskSettings(**config_file.task_options(name)) for name in config_file.tasks}
    if len(settings) < 2 and not any(task.teacher for task in settings.values()):
        raise ConfigError(f"{config_file.path} has one task, so alone and together are the same. Add another.")
    names = [name for name, task in config_file.tasks.items() if task.get("train") and not settings[name].auxiliary]
    if not names and not all(task.auxiliary for task in settings.values()):
        raise ConfigError(
            f"{config_file.path} has no task with `train` data, so there is no plain model to compare with. "
            "The report of `multihead train` sets each task beside its teacher."
        )
    unscored = [
        name
        for name in names
        if not config_file.reader(name, "dev") and not as_schedule(config_file.reader(name, "train")).at(0).dev_fraction
    ]
    if unscored:
        raise ConfigError(
            f"{config_file.path}: these tasks have no dev data to be compared on: {listing(unscored)}. "
            "Give each a `dev` file or a `dev_fraction`, or make it `auxiliary`."
        )
    return names


def _sum_up(cache: RunCache, trials: Trials, survey: Survey, seeds: range, *, fused: bool) -> Comparison:
    names = list(survey.decoders)
    firsts = {task: trials.finished[Trial(seeds[0], task)].folder for task in (None, *names)}

    def cached(what: str, tasks: Iterable[str | None], measure: Callable[[], dict[str, Any]]) -> Any:
        measured = [Trial(seeds[0], task) for task in tasks]
        runs = [(trials.run_keys[trial].digest, trials.finished[trial].steps) for trial in measured]
        file = cache.measured(f"{what}-{digest(runs)}")
        if (saved := read_saved(file)) is None:
            write_saved(file, saved := {what: measure()})
        return saved[what]

    def serve(task: str | None) -> dict[str, Any]:
        return asdict(serving(firsts[task], names if task is None else [task], survey.inputs, fused=fused))

    def measure_gradients() -> dict[str, Any]:
        untrained = trials.joint(seeds[0]).setup.network
        return start_and_end(*open_model(firsts[None], fused=fused), untrained, survey.halves)

    gradients = cached("agreement", [None], measure_gradients)
    # All the models are timed in one go, since the machine may have been busier when some of them were trained.
    served = cached("serving", firsts, lambda: {task or "": serve(task) for task in firsts})
    arms = {
        task: Arm([trials.finished[Trial(seed, task)] for seed in seeds], Serving(**served[task or ""]))
        for task in firsts
    }
    findings = {
        name: TaskComparison.of(
            survey.decoders[name], survey.dev_sizes[name], survey.budgets[name], arms[name], arms[None]
        )
        for name in names
    }
    return Comparison(cache.path, seeds, findings, arms[None], gradients, len(survey.inputs))
