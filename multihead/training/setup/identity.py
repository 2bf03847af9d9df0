"""Writes a run's settings down: as a config that repeats it, and as the identity that a resume must share."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from multihead.config.settings import NEWEST_DEFAULTS, RunSettings, TaskSettings, finished_teacher
from multihead.core.errors import ConfigError, listing
from multihead.core.files import expand_path
from multihead.core.jsonable import to_jsonable
from multihead.core.options import parameters
from multihead.core.plugins import in_script, plugins_of
from multihead.core.registry import HEADS, READERS
from multihead.inference.evaluation import LabelledSet
from multihead.readers.base import Reader, file_readers
from multihead.readers.cells.labels import with_labels_read
from multihead.readers.formats import split_source
from multihead.readers.formats.data_file import DataFile
from multihead.runs.fingerprints import data_fingerprint
from multihead.training.data.tasks import PreparedTask
from multihead.training.data.unlabelled import files_of
from multihead.training.setup.building import TrainingSetup
from multihead.training.setup.teachers import Splits

_DATA_KEYS = ("train", "dev", "test", "labels")
_TEACHING_KEYS = ("teacher", "unlabelled")


def run_config(setup: TrainingSetup, output: Path | None, splits: Splits, lost: list[str]) -> dict[str, Any]:
    """`splits` holds the dev and test data by task. What cannot be written down is named in `lost`."""
    settings, backbone, warm_start = setup.settings.get_config(), setup.backbone.get_config(), setup.warm_start
    parts = _parts(setup)
    if not backbone:
        lost.append("backbone (it did not come from backbones.load)")
    lost += [f"{cls.__name__} (it is defined in the script itself)" for cls in parts if in_script(cls)]
    lost += [f"{name} (it had been trained before)" for name in setup.trained_before]
    config: dict[str, Any] = {
        "plugins": list(plugins_of(cls for cls in parts if not in_script(cls)).values()),
        "backbone": backbone,
        "output": output,
        "num_epochs": int(setup.num_epochs) if setup.num_epochs % 1 == 0 else setup.num_epochs,
        "sampling_reference": setup.plan.sampling_reference,
        **{key: settings[key] for key in parameters(RunSettings)},
        "defaults": setup.settings.defaults or NEWEST_DEFAULTS,
        "unlabelled": _unlabelled(settings["unlabelled"], "unlabelled", lost),
        "evaluation": setup.evaluation,
        "tasks": {name: _task_config(setup, task, splits, lost) for name, task in setup.tasks.items()},
    }
    if warm_start.run is not None:
        config |= {"start_from": warm_start.run, "backbone": backbone | {"name": None}}
    if config["frozen_layers"] is None:
        config["frozen_layers"] = "all" if warm_start.guarded else 0
    return dict(to_jsonable(config, "", lost))


def run_identity(setup: TrainingSetup, dev: Sequence[LabelledSet]) -> dict[str, Any]:
    """The settings that bear on the result, by their dotted keys, in JSON's types. Data counts by its content."""
    config = run_config(setup, None, {}, [])
    skipped = ("plugins", "backbone", "output", "tasks", "start_from", "unlabelled", *RunSettings.INCIDENTAL)
    found = dict(_flat({key: value for key, value in config.items() if key not in skipped}))
    found |= {"tasks": list(setup.tasks), "steps": setup.plan.budgets, "dev sets": [data.name for data in dev]}
    # Under a mixing, any reference is as good as the default.
    found["sampling_reference"] = setup.plan.sampling_reference or next(iter(setup.tasks))
    found |= dict(_flat(setup.backbone.config, "backbone.")) | dict(setup.origins)
    for name, task in setup.tasks.items():
        by_content = (*_DATA_KEYS, *(_TEACHING_KEYS if task.settings.teacher else ()))
        options = {key: value for key, value in config["tasks"][name].items() if key not in by_content}
        found |= _flat(options, f"tasks.{name}.")
        found[f"tasks.{name}.labels"] = task.reader.schema.labels
        found[f"tasks.{name}.train"] = to_jsonable(task.data.map(lambda data: data_fingerprint(data.examples)))
        later = list(task.data.values.values())[1:]
        found[f"tasks.{name} in later phases"] = to_jsonable([_reader_options(data.reader) for data in later])
    for taught in setup.taught.values():
        origin = setup.teacher_origins[taught.student]
        found |= _flat(origin | {"is finished": "model" in origin}, f"tasks.{taught.student}.teacher.")
        found[f"tasks.{taught.student}.unlabelled"] = taught.examples.pool.fingerprint
    found |= {f"tasks.{data.name}.dev": data_fingerprint(data.examples) for data in dev}
    return dict(json.loads(json.dumps(found)))


def check_ranks_agree(setup: TrainingSetup, dev: Sequence[LabelledSet] = ()) -> None:
    """Processes that follow different plans would train wrongly without a sign, so they compare theirs first."""
    if setup.world.size == 1:
        return
    first, *others = setup.world.all_gather(run_identity(setup, dev) | {"precision": setup.settings.precision})
    for rank, other in enumerate(others, 1):
        if keys := [key for key in first | other if first.get(key) != other.get(key)]:
            raise ConfigError(
                f"Rank {rank} differs from rank 0 in: {listing(keys)}. Give every process the same config and data."
            )


def _parts(setup: TrainingSetup) -> list[type]:
    """The classes that the run is made of, and those of the model that it starts from."""
    saved = setup.warm_start.tasks.values()
    readers = [data.reader for task in setup.tasks.values() for data in task.data.values.values()]
    readers += [*(one for reader in readers for one in file_readers(reader)), *(task.reader for task in saved)]
    ops = [op for reader in readers for op in reader.get_config().get("ops") or ()]
    decoders = [task.decoder for task in (*setup.tasks.values(), *saved)]
    parts = [*setup.network.parts().values(), *readers, *ops, *setup.settings.hooks, *decoders]
    return [*map(type, parts), *(HEADS.get(task.head_type) for task in saved)]


def _flat(config: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if key in ("optimizer", "evaluation", "head"):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _task_config(setup: TrainingSetup, task: PreparedTask, splits: Splits, lost: list[str]) -> dict[str, Any]:
    shared, settings = _reader_options(task.reader), task.settings.get_config()

    def entry(split: str, reader: Reader) -> Any:
        """A data set's path, or `{path, ...}` with the reader's options where they differ from the task's."""
        if not reader.paths:
            lost.append(f"tasks.{task.name}.{split} (records in memory)")
            return None
        files = list(map(_file_entry, split_source(reader.source), reader.paths))
        paths = files if isinstance(reader.source, list | tuple | DataFile) else files[0]
        # A dev or test set takes these from its task, whatever its reader says.
        ignored = () if split == "train" else ("max_len", "dev_fraction")
        differing = {
            key: value
            for key, value in _reader_options(reader).items()
            if key not in ignored and to_jsonable(value) != to_jsonable(shared.get(key))
        }
        return {"path": paths, **differing} if differing else paths

    config: dict[str, Any] = {"type": READERS.name_of(type(task.reader))}
    if setup.is_labelled(task.name):
        config["train"] = task.data.map(lambda data: entry("train", data.reader))
    for split, by_task in splits.items():
        if isinstance(given := by_task.get(task.name), Mapping):
            config[split] = {key: entry(split, task.reader_for(value)) for key, value in given.items()}
        elif task.name in by_task:
            config[split] = entry(split, task.reader_for(given))
    config |= shared | {key: settings[key] for key in parameters(TaskSettings) if key not in _TEACHING_KEYS}
    config |= {"mix_ratio": task.settings.mix_ratio, "private_layers": setup.network.private_layers(task.name)}
    if task.settings.teacher:
        config["teacher"] = _teacher(setup, task)
        config["unlabelled"] = _unlabelled(task.settings.unlabelled, f"tasks.{task.name}.unlabelled", lost)
    if config.get("max_len", 0) is None and setup.settings.max_len is None:
        config["max_len"] = task.reader.max_len
    config["reuse_head_with"] = None if task.head_of == task.name else task.head_of
    return config | {"head": {"type": HEADS.name_of(type(task.head)), **task.head.get_config()}}


def _teacher(setup: TrainingSetup, task: PreparedTask) -> dict[str, Any]:
    """With all its options, or it would take over what was decided for the student. A folder is made absolute."""

    def located(name: Any) -> Any:
        return Path(name) if isinstance(name, str) and expand_path(name).is_dir() else name

    if finished := finished_teacher(task.settings):
        return {"model": located(finished.model), "task": finished.task}
    options = setup.teacher_options(task.name)
    if backbone := options["backbone"]:
        options["backbone"] = backbone | {"name": located(backbone.get("name"))}
    return options


def _unlabelled(source: Any, place: str, lost: list[str]) -> Any:
    if source is None or source is False:
        return source
    if (files := files_of(source)) is None:
        lost.append(f"{place} (texts in memory)")
        return None
    entries = [file | {"path": Path(file["path"])} if len(file) > 1 else Path(file["path"]) for file in files]
    return entries if len(entries) > 1 else entries[0]


def _file_entry(file: Any, path: Path) -> Any:
    return {"path": path, **with_labels_read(file.options)} if isinstance(file, DataFile) else path


def _reader_options(reader: Reader) -> dict[str, Any]:
    return {key: value for key, value in with_labels_read(reader.get_config()).items() if key != "source"}
