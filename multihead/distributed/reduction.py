"""Sums the processes' gradients, for the weights that have one in any of them."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import Protocol

import numpy as np

from multihead.core.errors import ConfigError
from multihead.distributed.world import World
from multihead.engine import devices, paddle
from multihead.engine.arrays import tensor_of

Tensors = dict[str, paddle.Tensor]

# Smaller gradients are packed into buckets of about this many numbers. Larger ones are worth a message of their own,
# which spares two copies.
_BUCKET = 1 << 18


class HasEmbeddingTable(Protocol):
    @property
    def embedding_table(self) -> paddle.Tensor: ...


class GradientSum:
    """One step's sum of the gradients of `weights`.

    `layers` names the weights of each encoder layer, in the order of the backward pass. Cards sum a layer's gradients
    while they work out the next one's. Every process sums the same buckets in the same order, whatever it computed.
    """

    def __init__(
        self,
        world: World,
        weights: Mapping[str, paddle.Tensor],
        backbone: HasEmbeddingTable,
        layers: Sequence[Sequence[str]] = (),
    ) -> None:
        self._world, self._weights, self._backbone = world, weights, backbone
        self._waiting = deque(layers if world.size > 1 and devices.on_card() else ())
        self._started: list[Callable[[], Tensors]] = []
        self._summed: Tensors = {}

    @contextmanager
    def last_backward(self, *, visits_once: bool) -> Iterator[None]:
        """Every process enters this block once, around its last backward pass if it has any.

        Only if that pass `visits_once` each weight is a gradient known to be complete before it ends.
        """
        if not self._waiting:
            yield
            return
        with self._world.collective(), ExitStack() as hooks:
            visited = set[str]()
            for name in chain(*self._waiting) if visits_once else ():
                hooks.callback(self._weights[name].register_hook(partial(self._on_gradient, name, visited)).remove)
            yield
            while self._waiting:
                self._start_next()
            for finish in self._started:
                self._summed |= finish()

    def result(self, owners: Mapping[str, int]) -> Tensors:
        """By name. The sum of a gradient that has an owner is in that rank alone, and the others are the same in all.

        Of the embeddings' gradient, CPUs send only the rows that are not all 0.
        """
        world, weights = self._world, self._weights
        local = {name: grad.detach() for name, weight in weights.items() if (grad := weight.grad) is not None}
        if world.size == 1:
            return local
        table = self._backbone.embedding_table
        sparse = next((name for name, w in weights.items() if w is table and w.place.is_cpu_place()), None)
        touched = _rows_in_use(local[sparse]) if sparse in local else np.zeros(0, int)
        found = world.all_gather(([name in local for name in weights], touched))
        taking_part = [name for name, *had in zip(weights, *(flags for flags, _ in found), strict=True) if any(had)]
        grads = {name: self._own(name) for name in taking_part if name not in self._summed}
        rows = np.unique(np.concatenate([theirs for _, theirs in found]))
        with world.collective(), paddle.no_grad():
            if sparse in grads and 0 < len(rows) < table.shape[0] // 2:
                _all_reduce_rows(world, grads[sparse], rows)
            else:
                sparse = None
            if owned := {name: grad.contiguous() for name, grad in grads.items() if name in owners}:
                world.reduce_to_owners([(owners[name], grad) for name, grad in owned.items()])
                grads |= owned
            rest = {name: grad for name, grad in grads.items() if name != sparse and name not in owned}
            for bucket in _buckets(rest):
                grads |= _start_bucket(world, bucket)()
        grads |= self._summed
        return {name: grads[name] for name in taking_part}

    def _on_gradient(self, name: str, visited: set[str], _grad: paddle.Tensor) -> None:
        """Paddle calls this before it stores the weight's gradient, so only those visited earlier are complete."""
        if name in visited:
            raise ConfigError(
                f"One backward pass reached {name} twice, as it does when a backbone recomputes a shared layer itself. "
                "Leave that to gradient_checkpointing."
            )
        while self._waiting and visited.issuperset(self._waiting[0]):
            self._start_next()
        visited.add(name)

    def _start_next(self) -> None:
        with paddle.no_grad():
            self._started.append(
                _start_bucket(self._world, {name: self._own(name) for name in self._waiting.popleft()})
            )

    def _own(self, name: str) -> paddle.Tensor:
        weight = self._weights[name]
        return paddle.zeros_like(weight) if (grad := weight.grad) is None else grad.detach()


def _rows_in_use(grad: paddle.Tensor) -> np.ndarray:
    """Joining the bits is several times as quick as `any`."""
    return np.flatnonzero(np.bitwise_or.reduce(np.from_dlpack(grad).view(np.int32), axis=1))


def _all_reduce_rows(world: World, grad: paddle.Tensor, rows: np.ndarray) -> None:
    view = np.from_dlpack(grad)
    some = tensor_of(view[rows])
    world.all_reduce(some)
    grad.scatter_(tensor_of(rows), some)


def _buckets(grads: Tensors) -> Iterator[Tensors]:
    bucket, size = {}, 0
    for name, grad in grads.items():
        if grad.size >= _BUCKET:
            yield {name: grad}
            continue
        bucket[name], size = grad, size + grad.size
        if size >= _BUCKET:
            yield bucket
            bucket, size = {}, 0
    if bucket:
        yield bucket


def _start_bucket(world: World, bucket: Tensors) -> Callable[[], Tensors]:
    """Starts to sum the gradients in one message. The result waits for the sums, and gives them."""
    first, *others = bucket.values()
    message = paddle.concat([grad.reshape([-1]) for grad in bucket.values()]) if others else first.contiguous()
    wait = world.start_all_reduce(message)

    def finish() -> Tensors:
        wait()
        if not others:
            return dict.fromkeys(bucket, message)
        parts = paddle.split(message, [int(grad.size) for grad in bucket.values()])
        return {name: part.reshape(grad.shape) for (name, grad), part in zip(bucket.items(), parts, strict=True)}

    return finish
