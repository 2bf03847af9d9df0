"""Finds again the data that a saved run was given."""

from collections.abc import Mapping
from pathlib import Path

from multihead.config.file import SPLITS, ConfigFile
from multihead.core.errors import ConfigError, DataError, MultiheadError, unknown, warn
from multihead.core.saved import WEIGHTS, model_in, read_versioned
from multihead.core.scheduler import as_schedule
from multihead.inference.evaluation import LabelledSet, checked_set, read_sets
from multihead.model.task import Task
from multihead.runs.layout import CHECKPOINTS, CONFIG, MODEL, STATE, checkpoints_in, origin_digest
from multihead.training.data.sets import TrainingSet, fingerprint


def run_sets(path: Path, tasks: Mapping[str, Task], split: str | None) -> tuple[str, list[LabelledSet]]:
    """A split's name and its sets: by default dev, or else test. `path` is a run, or a model in one."""
    if split is not None and split not in SPLITS:
        raise ConfigError(unknown("split", split, SPLITS))
    if (recipe := _recipe_of(path)) is None:
        raise ConfigError(f"{path} has no {CONFIG} that says where its data is. Name the files, as TASK=FILE.")
    for name in [split] if split else ["dev", "test"]:
        sets, lost = [], {}
        for task in tasks.values():
            try:
                sets += _sets(_trained_in(recipe, task.name), task, name)
            except MultiheadError as error:
                if task.name in recipe.tasks or len(tasks) == 1:
                    raise
                lost[task.name] = error
        for carried, fault in lost.items():
            warn(f"The carried task {carried!r} is left out, since its {name} data is not at hand: {fault}")
        if sets:
            return name, sets
    run = recipe.path.parent
    raise ConfigError(f"The run in {run} has no {split or 'dev or test'} files. Name some, as TASK=FILE.")


def _recipe_of(path: Path) -> ConfigFile | None:
    path = path.absolute()
    run = path.parent if path.name == MODEL else path.parents[1] if path.parent.name == CHECKPOINTS else path
    run = path if (path / CONFIG).is_file() else run
    # The model has been loaded by now, with those plugins that the user named and no others.
    return ConfigFile(run / CONFIG, plugins=False) if (run / CONFIG).is_file() else None


def _trained_in(recipe: ConfigFile, task: str) -> ConfigFile:
    """The run that last trained a task: this one, or one of those that it started from."""
    seen = set()
    while task not in recipe.tasks:
        run, origin = recipe.path.parent, recipe.start_from
        earlier = None if origin is None or run in seen else _recipe_of(origin)
        if origin is None or earlier is None or not _is_origin(run, origin):
            raise ConfigError(
                f"Task {task!r} came from the run in {origin}, which is gone or has changed. "
                "Name its files, as TASK=FILE."
            )
        seen.add(run)
        recipe = earlier
    return recipe


def _is_origin(run: Path, origin: Path) -> bool:
    """Whether the model there is still the one that the run started from, as far as its checkpoints can tell."""
    saved, folder = checkpoints_in(run), model_in(origin)
    if folder is None or not (folder / WEIGHTS).is_file():
        return False
    return not saved or read_versioned(saved[max(saved)] / STATE)["identity"].get("start_from") == origin_digest(folder)


def _sets(recipe: ConfigFile, task: Task, split: str) -> list[LabelledSet]:
    config = recipe.tasks[task.name]
    if split != "train" and (given := recipe.reader(task.name, split)):
        return read_sets({task.name: task}, {task.name: given})
    if config.get("train") and (split == "train" or (split == "dev" and config.get("dev_fraction"))):
        data = TrainingSet.read(task.name, as_schedule(recipe.reader(task.name, "train")).at(0), recipe.config["seed"])
        _check_unchanged(recipe.path.parent, task.name, data)
        return [checked_set(task.name, task, data.examples if split == "train" else data.held_out)]
    return []


def _check_unchanged(run: Path, task: str, data: TrainingSet) -> None:
    """Other rows would be split another way, and some that were trained on would pass for dev."""
    if data.held_out and (saved := checkpoints_in(run)):
        then = read_versioned(saved[max(saved)] / STATE)["identity"][f"tasks.{task}.train"]
        if fingerprint(data.examples) != (then if isinstance(then, str) else then["0"]):
            raise DataError(
                f"The training data of task {task!r} no longer reads as it did in the run, so its dev_fraction cannot "
                "be found again. Restore it, or name other files, as TASK=FILE."
            )
