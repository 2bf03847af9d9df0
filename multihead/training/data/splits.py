"""Finds again the data that a saved run was given."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from multihead.config.file import SPLITS, ConfigFile
from multihead.core.errors import ConfigError, DataError, MultiheadError, unknown, warn
from multihead.core.saved import WEIGHTS, model_in
from multihead.core.scheduler import as_schedule
from multihead.inference.evaluation import LabelledSet, checked_set, read_sets
from multihead.model.task import Task
from multihead.runs.fingerprints import data_fingerprint, model_fingerprint, unchanged
from multihead.runs.folder import RunFolder
from multihead.runs.layout import CONFIG, CheckpointState, find_config
from multihead.training.data.sets import Source, TrainingSet
from multihead.training.data.stratify import choose_dev_rows


class NoSplitError(ConfigError):
    """The run was given no data of that kind."""


def run_sets(path: Path, tasks: Mapping[str, Task], split: str | None) -> tuple[str, list[LabelledSet]]:
    """A split's name and its sets: by default dev, or else test. `path` is a run, or a model in one."""
    if split is not None and split not in SPLITS:
        raise ConfigError(unknown("split", split, SPLITS))
    if (config := _config_of(path)) is None:
        raise ConfigError(f"{path} has no {CONFIG} that says where its data is. Name the files, as TASK=FILE.")
    for name in [split] if split else ["dev", "test"]:
        sets, lost = [], {}
        for task in tasks.values():
            try:
                sets += _sets(_trained_in(config, task.name), task, name)
            except MultiheadError as error:
                if task.name in config.tasks or len(tasks) == 1:
                    raise
                lost[task.name] = error
        for carried, fault in lost.items():
            warn(f"The carried task {carried!r} is left out, since its {name} data is not at hand: {fault}")
        if sets:
            return name, sets
    run = config.path.parent
    raise NoSplitError(f"The run in {run} has no {split or 'dev or test'} files. Name some, as TASK=FILE.")


def _config_of(path: Path) -> ConfigFile | None:
    # The model has been loaded by now, with those plugins that the user named and no others.
    return ConfigFile(found, plugins=False) if (found := find_config(path)) else None


def _trained_in(config: ConfigFile, task: str) -> ConfigFile:
    """The run that last trained a task: this one, or one of those that it started from."""
    seen = set()
    while task not in config.tasks:
        run, origin = config.path.parent, config.start_from
        earlier = None if origin is None or run in seen else _config_of(origin)
        if origin is None or earlier is None or not _is_origin(run, origin):
            raise ConfigError(
                f"Task {task!r} came from the run in {origin}, which is gone or has changed. "
                "Name its files, as TASK=FILE."
            )
        seen.add(run)
        config = earlier
    return config


def _is_origin(run: Path, origin: Path) -> bool:
    """Whether the model there is still the one that the run started from, as far as its checkpoints can tell."""
    folder = model_in(origin)
    if folder is None or not (folder / WEIGHTS).is_file():
        return False
    state = CheckpointState.latest(run)
    return state is None or state.identity.get("start_from") == model_fingerprint(folder)


def _sets(config: ConfigFile, task: Task, split: str) -> list[LabelledSet]:
    options = config.tasks[task.name]
    if split != "train" and (given := config.reader(task.name, split)):
        return read_sets({task.name: task}, {task.name: given})
    if options.get("train") and (split == "train" or (split == "dev" and options.get("dev_fraction"))):
        source = Source(as_schedule(config.reader(task.name, "train")).at(0))
        data = TrainingSet.read(task.name, source, _dev_rows(config, task.name, source))
        _check_unchanged(config.path.parent, task.name, data)
        return [checked_set(task.name, task, data.examples if split == "train" else data.held_out)]
    return []


def _dev_rows(config: ConfigFile, task: str, source: Source) -> Sequence[int]:
    if not source.reader.dev_fraction:
        return ()
    if saved := RunFolder(config.path.parent).dev_rows().get(task):
        return saved
    return dev_rows_of(config, task)


def dev_rows_of(config: ConfigFile, task: str) -> list[int]:
    """The records that a run of the config holds out for a task, which depend on the tasks that have the same texts."""
    stratify = config.content.get("defaults") != 1
    names = [name for name, options in config.tasks.items() if options.get("train")] if stratify else [task]
    sources = {name: Source(as_schedule(config.reader(name, "train")).at(0)) for name in names}
    return choose_dev_rows(sources, int(config.content.get("seed", 0)), stratify=stratify)[task]


def _check_unchanged(run: Path, task: str, data: TrainingSet) -> None:
    """Other rows would be split another way, and some that were trained on would pass for dev."""
    if data.held_out and (state := CheckpointState.latest(run)):
        saved = state.identity.get(f"tasks.{task}.train")
        if not unchanged(saved.get("0") if isinstance(saved, dict) else saved, data_fingerprint(data.examples)):
            raise DataError(
                f"The training data of task {task!r} no longer reads as it did in the run, so its dev_fraction cannot "
                "be found again. Restore it, or name other files, as TASK=FILE."
            )
