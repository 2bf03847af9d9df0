"""A task with the name of one in the earlier model goes on from that one's head, labels and private layers."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from multihead.core.errors import ConfigError, DataError, listing, warn
from multihead.core.notes import Notes
from multihead.core.plain import plain
from multihead.core.records import Schema
from multihead.core.registry import HEADS, READERS
from multihead.heads.base import Head
from multihead.model.private import branch_of, set_branch
from multihead.model.task import Task
from multihead.readers.base import Reader
from multihead.training.data import TrainingSet
from multihead.training.starting import Start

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
        now, then = (plain(one.get_config(), "", []) for one in (head, self.head))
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
    return list(plain([op for op in reader.ops if "predict" in op.modes], "", []))
