"""What a run takes over from the finished model that it starts from."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from multihead.backbones.adapters import merged_weights
from multihead.backbones.base import Backbone
from multihead.backbones.saved import read_trained, saved_in
from multihead.config.settings import RunSettings
from multihead.core.errors import ConfigError, DataError, listing, warn
from multihead.core.files import expand_path
from multihead.core.jsonable import to_jsonable
from multihead.core.notes import Notes
from multihead.core.records import Schema
from multihead.core.registry import HEADS, READERS
from multihead.core.scheduler import Scheduler
from multihead.heads.base import Head
from multihead.model.manifest import rebuild_tasks, rebuilding
from multihead.model.private import branch_of, set_branch
from multihead.model.store import read_network
from multihead.model.task import Task
from multihead.readers.base import Reader
from multihead.runs.layout import find_origin, origin_digest
from multihead.training.data.sets import TrainingSet

if TYPE_CHECKING:
    from multihead.training.trainer import Trainer


@dataclass(frozen=True)
class Start:
    """`tasks` and `heads` are all those of the earlier model; a run that starts from none has none.

    `carried` are those of them that go into the new model untrained. If they are `guarded`, the trunk is frozen.
    """

    run: Path | None
    digest: str | None
    tasks: Mapping[str, Task]
    heads: Mapping[str, Head]
    carried: tuple[str, ...] = ()
    guarded: bool = False

    @classmethod
    def open(cls, settings: RunSettings, trainers: Mapping[str, "Trainer"]) -> "Start":
        """Gives a head like its saved one to each task that goes on, and was given none."""
        start = cls(None, None, {}, {}) if settings.start_from is None else cls._read(settings, trainers)
        for name, trainer in trainers.items():
            if trainer.head is None and not trainer.reuse_head_with:
                if name not in start.heads:
                    cause = f"{start.run} has only {listing(start.heads)}" if start.run else "start_from is not set"
                    raise ConfigError(f"Task {name!r} has no head, and {cause}. Give it one, such as heads.Classify().")
                trainer.head = type(start.heads[name])(**start.heads[name].get_config())
            if (other := trainer.reuse_head_with) in start.tasks and other not in trainers:
                raise ConfigError(
                    f"Task {name!r} would train the head of {other!r}, which is not a task of this run. To train that "
                    f"head further, name the task {other!r}; for a new head, drop reuse_head_with."
                )
        return start

    @classmethod
    def _read(cls, settings: RunSettings, trainers: Mapping[str, "Trainer"]) -> "Start":
        run, backbone = expand_path(str(settings.start_from)).absolute(), next(iter(trainers.values())).backbone
        folder = find_origin(run)
        manifest = read_trained(folder)
        if saved_in(backbone) != folder:
            raise ConfigError(f"start_from needs that run's own backbone. Give the tasks backbones.load({str(run)!r}).")
        with rebuilding(folder, manifest):
            tasks = rebuild_tasks(manifest, backbone.tokenizer)
        network = read_network(folder, manifest, backbone.tokenizer, tasks, fused=False)
        carried = () if settings.old_tasks == "drop" else tuple(name for name in tasks if name not in trainers)
        guarded = bool(carried) and settings.old_tasks == "keep"
        if guarded and not _same_weights(backbone, network.backbone):
            raise ConfigError(
                f"The backbone no longer has the weights that {listing(carried)} were trained on. "
                f"Load it afresh, with backbones.load({str(run)!r})."
            )
        return cls(run, origin_digest(folder), tasks, network.heads, carried, guarded)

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

    def notes(self, trained: Sequence[str]) -> tuple[str, ...]:
        """What becomes of each of the earlier model's tasks, for the plan."""
        kept = "Carried over unchanged, on a frozen trunk" if self.guarded else "Carried over without training"
        fates = {
            "Trained further": [name for name in self.tasks if name in trained],
            kept: list(self.carried),
            "Left out": [name for name in self.tasks if name not in trained and name not in self.carried],
        }
        told = " ".join(f"{fate}: {listing(names)}." for fate, names in fates.items() if names)
        return (f"Starts from {self.run}. {told}",) if self.run else ()

    def all_heads(self, trained: Mapping[str, Head]) -> dict[str, Head]:
        """The new model's heads by task: the earlier tasks in their order, and then the new ones."""
        earlier = {name: head for name, head in self.heads.items() if name in trained or name in self.carried}
        return earlier | dict(trained)

    def all_tasks(self, trained: Mapping[str, Task], heads: Mapping[str, Head]) -> dict[str, Task]:
        """The new model's tasks. A carried one keeps its head as it was, even if a task that shared it goes on."""
        tasks = {name: trained.get(name) or self.tasks[name] for name in heads}
        owners = {name: next(first for first in heads if heads[first] is head) for name, head in heads.items()}
        return {name: replace(task, head_of=owners[name]) for name, task in tasks.items()}


def _same_weights(one: Backbone, other: Backbone) -> bool:
    ours, theirs = merged_weights(one), other.state_dict()
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[n].numpy(), theirs[n].numpy()) for n in ours)


_ANEW = "To train a new head instead, give the task another name."


@dataclass(frozen=True)
class Earlier:
    """The saved task that a task goes on from: its namesake, or that of a task whose head it shares."""

    task: Task
    head: Head

    def check(self, name: str, reader: Reader, head: Head) -> None:
        """Holds a task's parts to the saved ones, before any data is read."""
        for registry, now, then in ((READERS, reader, self.task.reader), (HEADS, head, self.head)):
            ours, theirs = registry.name_of(type(now)), registry.name_of(type(then))
            if ours != theirs and (registry is HEADS or name == self.task.name):
                raise ConfigError(
                    f"Task {name!r} has a {registry.kind} of the type {ours}, but goes on from one of the type "
                    f"{theirs}. Keep that type. {_ANEW}"
                )
        if name == self.task.name and _preparing(reader) != _preparing(self.task.reader):
            warn(f"Task {name!r} was trained with other ops on its inputs: {_preparing(self.task.reader) or 'none'}.")

    def schema(self, name: str, learned: Schema, own_facts: Sequence[str]) -> Schema:
        """The saved schema, if it has every label of the data. A new task on an old head keeps its `own_facts`."""
        saved = self.task.reader.schema
        seen = [label for at, label in enumerate(learned.labels) if not any(learned.counts) or learned.counts[at]]
        if new := [repr(label) for label in seen if label not in saved.labels]:
            raise DataError(
                f"The data of task {name!r} has labels that its saved head lacks: {listing(new)}. That has: "
                f"{listing(saved.labels)}.\nRename them with `labels` or the op map_labels, or skip them with "
                f"drop_labels. {_ANEW}"
            )
        own = {key: learned.facts[key] for key in own_facts if key in learned.facts and name != self.task.name}
        return replace(saved, facts={**saved.facts, **own})

    def go_on(self, task: Task, sets: Iterable[TrainingSet]) -> None:
        """Gives the task what its decoder had learned. Its data did not settle its schema, and so is held to it."""
        task.decoder.state, notes = copy.deepcopy(self.task.decoder.state), Notes()
        for one in sets:
            one.reader.check(one.examples, notes)
        notes.report()

    def hand_over(self, name: str, head: Head) -> None:
        """Gives a newly built head the saved weights, and a copy of the private layers."""
        ours, theirs = head.state_dict(), self.head.state_dict()
        now, then = (to_jsonable(one.get_config(), "", []) for one in (head, self.head))
        changes = listing(f"{key} from {then.get(key)!r} to {now[key]!r}" for key in now if now[key] != then.get(key))
        shapes = [{key: weight.shape for key, weight in weights.items()} for weights in (ours, theirs)]
        if shapes[0] != shapes[1] or head.layers_read != self.head.layers_read:
            raise ConfigError(
                f"The saved weights of task {name!r} do not fit its head, which changes {changes}. "
                f"Leave the head out to get the saved one. {_ANEW}"
            )
        if now != then:
            warn(f"The head of task {name!r} goes on with other options. It changes {changes}.")
        for key, weight in ours.items():
            weight.set_value(theirs[key].numpy())
        set_branch(head, copy.deepcopy(branch_of(self.head)))


def earlier_tasks(start: Start, owners: Mapping[str, str]) -> dict[str, Earlier]:
    """For each task that goes on, what from. `owners` gives each task the first that has the same head."""
    found = {}
    for name, owner in owners.items():
        saved = [other for other in owners if owners[other] == owner and other in start.tasks]
        if len({id(start.heads[other]) for other in saved}) > 1:
            raise ConfigError(
                f"The tasks {listing(saved)} have different heads in {start.run}, so they cannot go on with one. "
                "Drop reuse_head_with."
            )
        if saved:
            source = name if name in saved else saved[0]
            found[name] = Earlier(start.tasks[source], start.heads[source])
    return found


def _preparing(reader: Reader) -> list[object]:
    return list(to_jsonable([op for op in reader.ops if "predict" in op.modes], "", []))
