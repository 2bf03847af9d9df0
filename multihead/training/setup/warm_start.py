"""What a run takes over from the finished model that it starts from.

A task with the name of a saved one goes on from that one's head, labels and private layers.
"""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from multihead.backbones.adapters import merged_weights
from multihead.backbones.base import Backbone
from multihead.config.settings import RunSettings
from multihead.core.errors import ConfigError, DataError, listing, warn
from multihead.core.files import checked_path
from multihead.core.jsonable import to_jsonable
from multihead.core.notes import Notes
from multihead.core.records import Schema
from multihead.core.registry import HEADS, READERS
from multihead.core.saved import read_trained
from multihead.core.scheduler import Scheduler
from multihead.core.spec import WINDOW_OFFSETS
from multihead.heads.base import Head, is_stock
from multihead.model.manifest import rebuild_tasks, rebuilding
from multihead.model.store import read_network
from multihead.model.task import Task
from multihead.readers.base import Reader, input_ops
from multihead.runs.layout import find_start_model
from multihead.text.schemes import OUTSIDE
from multihead.training.data.sets import TrainingSet

_ANEW = "To train a new head instead, give the task another name."


@dataclass(frozen=True)
class SavedTask:
    """The saved `task` that the task `name` goes on from: its namesake, or that of a task whose head it shares."""

    name: str
    task: Task

    def check_parts(self, reader: Reader, head: Head) -> None:
        """Holds the task's parts to the saved ones, before any data is read."""
        is_namesake = self.name == self.task.name
        types = (
            {"reader": (READERS.name_of(type(reader)), READERS.name_of(type(self.task.reader)))} if is_namesake else {}
        )
        types["head"] = HEADS.name_of(type(head)), HEADS.name_of(HEADS.get(self.task.head_type))
        for part, (now, saved) in types.items():
            if now != saved:
                raise ConfigError(
                    f"Task {self.name!r} has a {part} of the type {now}, but goes on from one of the type "
                    f"{saved}. Keep that type. {_ANEW}"
                )
        if is_namesake and input_ops(reader) != (saved_ops := input_ops(self.task.reader)):
            warn(f"Task {self.name!r} was trained with other ops on its inputs: {saved_ops or 'none'}.")
        if is_namesake and WINDOW_OFFSETS in self.task.reader.outputs_attr.keys() - reader.outputs_attr:
            warn(f"Task {self.name!r} was trained to read long texts in windows. Set `windows` again to keep that.")

    def schema(self, learned: Schema, reader: Reader, head: Head) -> Schema:
        """The saved schema, followed by any labels that only the data has. A new task keeps its `own_facts`."""
        schema = saved = self.task.reader.schema
        if new := [label for label in _seen_labels(learned) if label not in saved.labels]:
            if not is_stock(head, *(name for name in ("build", "output_names") if hasattr(head, name))):
                raise DataError(
                    f"The data of task {self.name!r} has labels that its saved head lacks: {listing(map(repr, new))}. "
                    f"That has: {listing(saved.labels)}.\nA head that builds its own outputs cannot gain labels. "
                    f"Rename them with `labels` or the op map_labels, or skip them with drop_labels. {_ANEW}"
                )
            pairs = zip(learned.labels, learned.counts or [1] * len(learned.labels), strict=True)
            added = {label: count for label, count in pairs if label not in saved.labels}
            counts = (*saved.counts, *added.values()) if any(saved.counts) else (0,) * (len(saved.labels) + len(added))
            schema = Schema((*saved.labels, *added), counts, reader._facts_with_new_labels(saved, learned))
        own = {key: learned.facts[key] for key in reader.own_facts if key in learned.facts}
        return schema if self.name == self.task.name else replace(schema, facts={**schema.facts, **own})

    def warn_of_missing_labels(self, learned: Schema) -> None:
        trained = [label for label in _seen_labels(self.task.reader.schema) if label != OUTSIDE]
        present = set(_seen_labels(learned))
        kept = sum(label in present for label in trained)
        if 2 * kept < len(trained) and not self.task.reader._derives_labels:
            warn(
                f"The data of task {self.name!r} has only {kept} of its {len(trained)} saved labels. It will forget "
                "the others, and a dev set that lacks them will not show it. Add data that has them, or give the "
                "earlier run as the task's `teacher`, with `unlabelled` text. Then check with `multihead diff`."
            )

    def hand_over(self, task: Task, sets: Iterable[TrainingSet]) -> None:
        """Gives the task what its decoder had learned. Its data did not settle its schema, and so is held to it."""
        task.decoder.state, notes = copy.deepcopy(self.task.decoder.state), Notes()
        for data in sets:
            data.reader.check(data.examples, notes)
        notes.report()


@dataclass(frozen=True)
class WarmStart:
    """`tasks` are all those of the saved model in `folder`, which `run` led to. A run from scratch has none.

    `carried` are those of them that go into the new model untrained. If they are `guarded`, the trunk is frozen.
    """

    run: Path | None = None
    folder: Path | None = None
    tasks: Mapping[str, Task] = field(default_factory=dict)
    carried: tuple[str, ...] = ()
    guarded: bool = False

    @classmethod
    def open(cls, settings: RunSettings, backbone: Backbone, trained: Collection[str]) -> "WarmStart":
        """Reads no weights. `trained` names the tasks of the new run."""
        if settings.start_from is None:
            return cls()
        run = checked_path(str(settings.start_from)).absolute()
        folder = find_start_model(run)
        manifest = read_trained(folder)
        if backbone.saved_in != folder:
            raise ConfigError(f"start_from needs that run's own backbone. Give the tasks backbones.load({str(run)!r}).")
        if "layers" in backbone.origin:
            raise ConfigError(
                "start_from keeps that run's heads, which need all its layers. For a smaller model, drop start_from, "
                f"and give {run} as the backbone and as each task's `teacher`."
            )
        with rebuilding(folder, manifest):
            tasks = rebuild_tasks(manifest, backbone.tokenizer)
            for task in tasks.values():
                HEADS.get(task.head_type)  # a plugin that is missing should be named now
        carried = () if settings.old_tasks == "drop" else tuple(name for name in tasks if name not in trained)
        return cls(run, folder, tasks, carried, guarded=bool(carried) and settings.old_tasks == "keep")

    def new_head(self, name: str) -> Head:
        """A head like the saved one, for a task that was given none."""
        if name not in self.tasks:
            cause = f"{self.run} has only {listing(self.tasks)}" if self.run else "start_from is not set"
            raise ConfigError(f"Task {name!r} has no head, and {cause}. Give it one, such as heads.Classify().")
        return HEADS.get(self.tasks[name].head_type)(**self.tasks[name].decoder.options)

    def saved_task(self, name: str, sharing: Sequence[str]) -> SavedTask | None:
        """What a task goes on from, if anything. `sharing` names the tasks that have its head, itself too."""
        saved = [self.tasks[other] for other in sharing if other in self.tasks]
        if len({task.head_of for task in saved}) > 1:
            raise ConfigError(
                f"The tasks {listing(task.name for task in saved)} have different heads in {self.run}, so they cannot "
                "go on with one. Drop reuse_head_with."
            )
        return SavedTask(name, self.tasks.get(name, saved[0])) if saved else None

    def frozen_layers(self, settings: RunSettings, asked: Scheduler[int], depth: int) -> Scheduler[int]:
        """How much of the trunk is frozen, given what the settings ask for."""
        stated = settings.get_config()["frozen_layers"] is not None
        frozen = Scheduler({0: depth}) if self.guarded and not stated else asked
        moves, names = min(frozen.values.values()) < depth, listing(self.carried)
        if self.guarded and (moves or settings.lora):
            raise ConfigError(
                f"{'lora' if settings.lora else 'frozen_layers'} would train the trunk, and so change the answers of "
                f"these tasks of {self.run}: {names}. Choose one:\n"
                "  - leave it out, and give the new tasks room with private_layers;\n"
                "  - list those tasks with their data, so that they train too;\n"
                "  - set `old_tasks: drop` to leave them out of the new model;\n"
                "  - set `old_tasks: drift` to keep them although they may get worse."
            )
        if self.carried and moves:
            warn(
                f"The trunk trains without the data of {names}, whose answers will change and may get worse. "
                "Check them afterwards with `multihead evaluate`."
            )
        return frozen

    def notes(self, trained: Mapping[str, Task]) -> tuple[str, ...]:
        """What becomes of each of the earlier model's tasks, for the plan."""
        kept = "Carried over unchanged, on a frozen trunk" if self.guarded else "Carried over without training"
        fates = {
            "Trained further": [name for name in self.tasks if name in trained],
            kept: list(self.carried),
            "Left out": [name for name in self.tasks if name not in trained and name not in self.carried],
        }
        told = " ".join(f"{fate}: {listing(names)}." for fate, names in fates.items() if names)
        lines = [f"Starts from {self.run}. {told}"] if self.run else []
        for name in fates["Trained further"]:
            if new := trained[name].reader.schema.labels[len(self.tasks[name].reader.schema.labels) :]:
                shown = f"{len(new):,} labels" if trained[name].reader._derives_labels else f"the labels {listing(new)}"
                lines.append(f"The task {name} gains {shown}.")
        return tuple(lines)

    def read_heads(self, backbone: Backbone) -> Mapping[str, Head]:
        """The saved heads by task, with their weights and their private layers."""
        if self.folder is None:
            return {}
        network = read_network(self.folder, read_trained(self.folder), backbone.tokenizer, self.tasks, fused=False)
        if self.guarded and not _same_weights(backbone, network.backbone):
            raise ConfigError(
                f"The backbone no longer has the weights that {listing(self.carried)} were trained on. "
                f"Load it afresh, with backbones.load({str(self.run)!r})."
            )
        return network.heads


def copy_saved_head(task: str, head: Head, saved: Head) -> None:
    """Gives a newly built head the saved weights, and a copy of the private layers."""
    assert head.attachment is not None and saved.attachment is not None
    weights, saved_weights = head.state_dict(), {key: tensor.numpy() for key, tensor in saved.state_dict().items()}
    now, before = (to_jsonable(part.get_config()) for part in (head, saved))
    before = {key: now.get(key) if value == "auto" else value for key, value in before.items()}  # it had no such option
    changes = listing(f"{key} from {before.get(key)!r} to {now[key]!r}" for key in now if now[key] != before.get(key))
    has_grown = head.attachment.schema.labels != saved.attachment.schema.labels
    growing = {key for key in weights if has_grown and key.startswith(head._label_weights)}
    shapes = [
        {key: None if key in growing else tuple(tensor.shape) for key, tensor in tensors.items()}
        for tensors in (weights, saved_weights)
    ]
    if shapes[0] != shapes[1] or head.layers_read != saved.layers_read:
        raise ConfigError(
            f"The saved weights of task {task!r} do not fit its head, which changes {changes}. "
            f"Leave the head out to get the saved one. {_ANEW}"
        )
    if now != before:
        warn(f"The head of task {task!r} goes on with other options. It changes {changes}.")
    for key, weight in weights.items():
        weight.set_value(head._grown(key, weight.numpy(), saved_weights[key]) if key in growing else saved_weights[key])
    head.attachment.branch = copy.deepcopy(saved.attachment.branch)


def _seen_labels(schema: Schema) -> list[str]:
    """Those that its data has, which a list given as `labels` may go beyond."""
    return [label for at, label in enumerate(schema.labels) if not any(schema.counts) or schema.counts[at]]


def _same_weights(backbone: Backbone, saved: Backbone) -> bool:
    now, before = merged_weights(backbone), saved.state_dict()
    return now.keys() == before.keys() and all(np.array_equal(now[name].numpy(), before[name].numpy()) for name in now)
