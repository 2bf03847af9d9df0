"""What a run takes over from the finished model that it starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from multihead.backbones.adapters import merged_weights
from multihead.backbones.base import Backbone
from multihead.backbones.saved import read_trained, saved_in
from multihead.core.errors import ConfigError, listing, warn
from multihead.core.files import place
from multihead.core.scheduler import Scheduler
from multihead.heads.base import Head
from multihead.model.manifest import rebuild_tasks, rebuilding
from multihead.model.store import read_network
from multihead.model.task import Task
from multihead.training.origins import find_origin, origin_digest
from multihead.training.settings import RunSettings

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
        run, backbone = place(str(settings.start_from)).absolute(), next(iter(trainers.values())).backbone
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
