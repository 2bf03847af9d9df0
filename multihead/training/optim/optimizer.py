"""Applies AdamW to the weights that have a gradient. The others keep their values and their moments."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from multihead.backbones.base import Backbone
from multihead.backbones.branch import Branch
from multihead.config.sections import AdamW
from multihead.distributed.world import World
from multihead.engine import paddle
from multihead.model.network import Network

_MOMENTS = "mean", "square"


@dataclass
class _Slot:
    """A weight and what the optimizer keeps for it. `level` is its height in the shared trunk, or else None."""

    name: str
    weight: paddle.Tensor
    lr_scale: float
    level: int | None
    updates: int = 0
    state: dict[str, paddle.Tensor] = field(default_factory=dict)


class Optimizer:
    """Processes that share memory divide the work: a weight in `owners` is updated by that rank, and sent to all.

    Only its owner needs its summed gradient, or keeps its moments up to date.
    """

    def __init__(self, network: Network, settings: AdamW, world: World) -> None:
        self._network = network
        self._world = world
        self.settings = settings
        self._by_part = {
            prefix: list(_param_groups(prefix, part, network.backbone, settings))
            for prefix, part in network.parts().items()
        }
        self._slots = [slot for slots in self._by_part.values() for slot in slots]
        self._by_name = {slot.name: slot for slot in self._slots}
        self.owners = _owners(self._slots, network.backbone.embedding_table, world.size) if world.shares_memory else {}

    @contextmanager
    def training(self, tasks: Sequence[str], frozen_layers: int) -> Iterator[None]:
        """Freezes the lowest layers for one step, and leaves no gradient behind."""
        slots = self._of(tasks)
        frozen = [slot for slot in slots if frozen_layers and slot.level is not None and slot.level <= frozen_layers]
        for slot in frozen:
            slot.weight.stop_gradient = True
        try:
            yield
        finally:
            for slot in frozen:
                slot.weight.stop_gradient = False
            self.clear_gradients(tasks)

    def clear_gradients(self, tasks: Sequence[str]) -> None:
        for slot in self._of(tasks):
            slot.weight.clear_gradient(False)  # a gradient of zeros would let the moments move the weight

    def weights(self, tasks: Sequence[str]) -> dict[str, paddle.Tensor]:
        """The weights that may take part in a step of these tasks, by name."""
        return {slot.name: slot.weight for slot in self._of(tasks)}

    def layers(self, tasks: Sequence[str]) -> list[list[str]]:
        """The names of the weights that learn in each shared layer that these tasks read, from the top one down."""
        by_level: dict[int | None, list[str]] = {
            level: [] for level in range(self._network.highest_layer(tasks), 0, -1)
        }
        for slot in self._by_part["backbone"]:
            if slot.level in by_level and not slot.weight.stop_gradient:
                by_level[slot.level].append(slot.name)
        return [names for names in by_level.values() if names]

    def norm(self, grads: Mapping[str, paddle.Tensor]) -> float:
        if not self.owners:
            return math.sqrt(self._network.backend.squared_norm(list(grads.values()))) if grads else 0.0
        own = [grad for name, grad in grads.items() if self.owners.get(name, 0) == self._world.rank]
        return math.sqrt(sum(self._world.all_gather(self._network.backend.squared_norm(own))))

    def update(self, grads: Mapping[str, paddle.Tensor], lr: float, norm: float, loss_scale: float) -> None:
        """`grads` are `loss_scale` times too large, and `norm` is not."""
        settings, backend = self.settings, self._network.backend
        scale = min(1.0, settings.clip / (norm + 1e-6)) if settings.clip else 1.0
        slots = [self._by_name[name] for name, grad in grads.items() if grad is not None]
        with backend.batched_updates():
            for slot in slots:
                self._start(slot)
                slot.updates += 1
                if self.owners.get(slot.name, self._world.rank) != self._world.rank:
                    continue
                backend.adamw(
                    slot.weight,
                    grads[slot.name],
                    slot.state["mean"],
                    slot.state["square"],
                    lr=lr * slot.lr_scale,
                    beta1=settings.betas[0],
                    beta2=settings.betas[1],
                    eps=settings.eps,
                    weight_decay=settings.weight_decay if slot.weight.ndim > 1 else 0.0,
                    step=slot.updates,
                    scale=scale / loss_scale,
                )
        self._share(slots, lambda slot: [slot.weight])
        if settings.ema:
            for slot in slots:
                # A short memory at first keeps the starting weights from lingering in the average.
                decay = min(settings.ema, (1 + slot.updates) / (10 + slot.updates))
                slot.state["other"].scale_(decay).add_(slot.weight.detach().scale(1 - decay))

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within the block the weights are their moving averages, if those are kept."""
        self.swap_averages()
        try:
            yield
        finally:
            self.swap_averages()

    def swap_averages(self) -> None:
        """Exchanges each weight with its `other` self: the average for the trained value, or back."""
        for slot in self._slots:
            if "other" in slot.state:
                other, slot.state["other"] = slot.state["other"], slot.weight.detach().clone()
                slot.weight.set_value(other)

    def adopt_averages(self) -> None:
        """Makes the moving averages the weights for good."""
        for slot in self._slots:
            if "other" in slot.state:
                slot.weight.set_value(slot.state["other"])

    def restart_averages(self) -> None:
        """Has the moving averages start again from the weights, after those were set from elsewhere."""
        for slot in self._slots:
            if "other" in slot.state:
                slot.state["other"] = slot.weight.detach().clone()

    def gather_moments(self) -> None:
        """Every process must call this before one of them saves `tensors()`."""
        self._share(self._slots, lambda slot: [slot.state[key] for key in _MOMENTS if slot.state])

    def tensors(self) -> dict[str, paddle.Tensor]:
        return {f"{key}.{slot.name}": tensor for slot in self._slots for key, tensor in slot.state.items()}

    def state_dict(self) -> dict[str, int]:
        """How many updates each weight has had."""
        return {slot.name: slot.updates for slot in self._slots if slot.updates}

    def load_state_dict(self, updates: Mapping[str, int]) -> None:
        """Also makes room for the saved moments, which are then read into `tensors()`."""
        if strays := updates.keys() - {slot.name for slot in self._slots}:
            raise KeyError(min(strays))
        for slot in self._slots:
            slot.updates, slot.state = updates.get(slot.name, 0), {}
            if slot.updates:
                self._start(slot)

    def _share(self, slots: Sequence[_Slot], tensors_of: Callable[[_Slot], Sequence[paddle.Tensor]]) -> None:
        owned = [(self.owners[s.name], tensor) for s in slots if s.name in self.owners for tensor in tensors_of(s)]
        if owned:
            with self._world.collective():
                self._world.broadcast_from_owners(owned)

    def _start(self, slot: _Slot) -> None:
        if not slot.state:
            slot.state = {key: self._network.backend.zeros_like(slot.weight) for key in _MOMENTS}
            if self.settings.ema:
                slot.state["other"] = slot.weight.detach().clone()

    def _of(self, tasks: Sequence[str]) -> list[_Slot]:
        return [slot for prefix in self._network.parts(tasks) for slot in self._by_part[prefix]]


def _owners(slots: Sequence[_Slot], embeddings: paddle.Tensor, ranks: int) -> dict[str, int]:
    """Each weight goes to the rank that has least so far, which also evens out any run of layers that a step trains.

    Every rank updates the embeddings, as few of their rows have a gradient and that costs less than sending them. So it
    does with a weight that two parts hold, or that is not float32.
    """
    loads, owners, uses = [0] * ranks, {}, Counter(id(slot.weight) for slot in slots)
    for slot in slots:
        if slot.weight is not embeddings and uses[id(slot.weight)] == 1 and slot.weight.dtype == paddle.float32:
            owners[slot.name] = rank = loads.index(min(loads))
            loads[rank] += math.prod(slot.weight.shape)
    return owners


def _param_groups(prefix: str, part: paddle.nn.Layer, backbone: Backbone, settings: AdamW) -> Iterator[_Slot]:
    """Each weight of a part that learns, with its share of the rate.

    Heads and private layers have no height in the shared trunk, and so `frozen_layers` never reaches them.
    """
    levels = part.levels() if isinstance(part, Backbone | Branch) else None
    # Where there are adapters, nothing else of the backbone learns.
    lora_scale = backbone.lora_state.lr_scale if part is backbone and backbone.lora_state else 1.0
    for name, weight in part.named_parameters():
        if weight.stop_gradient:
            continue
        if levels is None:
            yield _Slot(f"{prefix}.{name}", weight, settings.head_lr_scale, None)
        else:
            scale = settings.layer_decay ** max(0, backbone.info.depth - levels[name]) * lora_scale
            yield _Slot(f"{prefix}.{name}", weight, scale, levels[name] if part is backbone else None)
