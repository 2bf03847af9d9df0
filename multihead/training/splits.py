"""Finds again the data that a saved run was given."""

from collections.abc import Mapping
from pathlib import Path

from multihead.core.errors import ConfigError, DataError, unknown
from multihead.core.scheduler import as_schedule
from multihead.inference.evaluation import LabelledSet, checked_set, read_sets
from multihead.inference.locating import CHECKPOINTS, CONFIG, MODEL, STATE, checkpoints_in
from multihead.model.manifest import read_versioned
from multihead.model.task import Task
from multihead.training.data import TrainingSet, fingerprint
from multihead.training.recipe import SPLITS, Recipe


def run_sets(path: Path, tasks: Mapping[str, Task], split: str | None) -> tuple[str, list[LabelledSet]]:
    """A split's name and its sets: by default dev, or else test. `path` is a run, or a model in one."""
    if split is not None and split not in SPLITS:
        raise ConfigError(unknown("split", split, SPLITS))
    path = path.absolute()
    run = path.parent if path.name == MODEL else path.parents[1] if path.parent.name == CHECKPOINTS else path
    run = path if (path / CONFIG).is_file() else run
    if not (run / CONFIG).is_file():
        raise ConfigError(f"{path} has no {CONFIG} that says where its data is. Name the files, as TASK=FILE.")
    # The model has been loaded by now, with those plugins that the user named and no others.
    recipe = Recipe(run / CONFIG, plugins=False)
    for name in [split] if split else ["dev", "test"]:
        if sets := [one for task in tasks.values() for one in _sets(recipe, task, name)]:
            return name, sets
    raise ConfigError(f"The run in {run} has no {split or 'dev or test'} files. Name some, as TASK=FILE.")


def _sets(recipe: Recipe, task: Task, split: str) -> list[LabelledSet]:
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
