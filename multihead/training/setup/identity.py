"""Writes a run's settings down: as a config that repeats it, and as the identity that a resume must share."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from multihead.config.settings import RunSettings, TaskSettings
from multihead.core.errors import ConfigError, listing, warn
from multihead.core.jsonable import to_jsonable
from multihead.core.options import parameters
from multihead.core.plugins import in_script, plugins_of
from multihead.core.registry import HEADS, READERS
from multihead.inference.evaluation import LabelledSet
from multihead.model.private import private_count
from multihead.readers.base import Reader
from multihead.readers.labels import with_labels_read
from multihead.training.data.sets import fingerprint
from multihead.training.setup.stages import Course

Splits = Mapping[str, Mapping[str, Any]]
_PLACES = ("train", "dev", "test", "labels")


def run_config(course: Course, output: Path | None, splits: Splits, lost: list[str]) -> dict[str, Any]:
    """`splits` holds the dev and test data by task. What cannot be written down is named in `lost`."""
    settings, network, start = course.settings, course.network, course.start
    readers = [one.reader for schedule in course.data.values() for one in schedule.values.values()]
    readers += [task.reader for task in start.tasks.values()]
    ops = [op for reader in readers for op in reader.get_config().get("ops") or ()]
    parts = [*network.parts().values(), *readers, *ops, *settings.hooks, *(t.decoder for t in course.tasks.values())]
    parts += [*start.heads.values(), *(task.decoder for task in start.tasks.values())]
    if not network.backbone.get_config():
        lost.append("backbone (it did not come from backbones.load)")
    lost += [f"{type(part).__name__} (it is defined in the script itself)" for part in parts if in_script(part)]
    lost += [f"{name} (it had been trained before)" for name in course.trained_before]
    config: dict[str, Any] = {
        "plugins": list(plugins_of(part for part in parts if not in_script(part)).values()),
        "backbone": network.backbone.get_config(),
        "output": output,
        "num_epochs": int(course.num_epochs) if course.num_epochs % 1 == 0 else course.num_epochs,
        "sampling_reference": course.plan.sampling_reference,
        **{key: settings.get_config()[key] for key in parameters(RunSettings)},
        "tasks": {name: _task_config(course, name, splits, lost) for name in course.tasks},
    }
    if start.run is not None:
        config |= {"start_from": start.run, "backbone": config["backbone"] | {"name": None}}
    if config["frozen_layers"] is None:
        config["frozen_layers"] = "all" if start.guarded else 0
    return dict(to_jsonable(config, "", lost))


def warn_of_lost(lost: Sequence[str]) -> None:
    if lost:
        warn(
            f"config.yaml cannot repeat this run, as it leaves out: {listing(dict.fromkeys(lost))}. "
            "A saved model lacks any op that is left out, too."
        )


def identity(course: Course, config: Mapping[str, Any], dev: Sequence[LabelledSet]) -> dict[str, Any]:
    """The settings that bear on the result, by their dotted keys. Data counts by its content, not its place."""
    skipped = ("plugins", "backbone", "output", "tasks", "start_from", *RunSettings.INCIDENTAL)
    found = dict(_flat({key: value for key, value in config.items() if key not in skipped}))
    found |= {"tasks": list(course.tasks), "steps": course.plan.budgets, "dev sets": [one.name for one in dev]}
    # Under a mixing, any reference is as good as the default.
    found["sampling_reference"] = course.plan.sampling_reference or next(iter(course.tasks))
    found |= _flat(course.network.backbone.config, "backbone.")
    found |= {"backbone": course.backbone_digest, "start_from": course.start.digest}
    for name, task in config["tasks"].items():
        found |= _flat({key: value for key, value in task.items() if key not in _PLACES}, f"tasks.{name}.")
        found[f"tasks.{name}.labels"] = course.tasks[name].reader.schema.labels
        found[f"tasks.{name}.train"] = to_jsonable(course.data[name].map(lambda one: fingerprint(one.examples)), "", [])
        later = [one.reader for one in course.data[name].values.values()][1:]
        found[f"tasks.{name} in later phases"] = to_jsonable([_options(reader) for reader in later], "", [])
    return found | {f"tasks.{one.name}.dev": fingerprint(one.examples) for one in dev}


def _flat(config: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if key in ("optimizer", "evaluation", "head"):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _task_config(course: Course, name: str, splits: Splits, lost: list[str]) -> dict[str, Any]:
    task, trainer, head = course.tasks[name], course.trainers[name], course.network.heads[name]
    readers = course.data[name].map(lambda one: one.reader)
    shared = _options(task.reader)
    config: dict[str, Any] = {"type": READERS.name_of(type(task.reader))}
    config["train"] = readers.map(lambda reader: _entry(reader, shared, f"tasks.{name}.train", lost, training=True))
    for split, given in splits.items():
        if name in given:
            one = given[name]
            named = isinstance(one, Mapping)
            sets = {key: task.reader_for(value) for key, value in one.items()} if named else {"": task.reader_for(one)}
            written = {key: _entry(r, shared, f"tasks.{name}.{split}", lost) for key, r in sets.items()}
            config[split] = written if named else written[""]
    config |= shared | {key: trainer.get_config()[key] for key in parameters(TaskSettings)}
    config |= {"mix_ratio": trainer.mix_ratio, "auxiliary": trainer.auxiliary, "private_layers": private_count(head)}
    if config.get("max_len", 0) is None and course.settings.max_len is None:
        config["max_len"] = task.reader.max_len
    config["reuse_head_with"] = None if task.head_of == name else task.head_of
    return config | {"head": {"type": HEADS.name_of(type(head)), **head.get_config()}}


def _options(reader: Reader) -> dict[str, Any]:
    return {key: value for key, value in with_labels_read(reader.get_config()).items() if key != "source"}


def _entry(reader: Reader, shared: Mapping[str, Any], place: str, lost: list[str], *, training: bool = False) -> Any:
    """A data set's path, or `{path, ...}` with the reader's options where they differ from the task's."""
    if not reader.paths:
        lost.append(f"{place} (records in memory)")
        return None
    paths = reader.paths if isinstance(reader.source, list | tuple) else reader.paths[0]
    own = {
        key: value
        for key, value in _options(reader).items()
        if to_jsonable(value, "", []) != to_jsonable(shared.get(key), "", [])
    }
    if not training:  # a dev or test set takes these from its task, whatever its reader says
        own = {key: value for key, value in own.items() if key not in ("max_len", "dev_fraction")}
    return {"path": paths, **own} if own else paths


def check_alike(course: Course, dev: Sequence[LabelledSet] = ()) -> None:
    if course.world.size == 1:
        return
    own = identity(course, run_config(course, None, {}, []), dev) | {"precision": course.settings.precision}
    first, *others = course.world.all_gather(own)
    for rank, other in enumerate(others, 1):
        if keys := [key for key in first | other if first.get(key) != other.get(key)]:
            raise ConfigError(
                f"Rank {rank} differs from rank 0 in: {listing(keys)}. Give every process the same config and data."
            )
