"""Sums the processes' gradients, for the weights that have one in any of them."""

from collections.abc import Iterator, Mapping
from typing import Protocol

import numpy as np

from multihead.distributed.world import World
from multihead.engine import paddle
from multihead.engine.arrays import tensor_of

Tensors = dict[str, paddle.Tensor]

# Smaller gradients are packed into buckets of about this many numbers. Larger ones are worth a message of their own,
# which spares two copies.
_BUCKET = 1 << 18


class HasEmbeddingTable(Protocol):
    @property
    def embedding_table(self) -> paddle.Tensor: ...


def all_reduce_gradients(world: World, weights: Mapping[str, paddle.Tensor], backbone: HasEmbeddingTable) -> Tensors:
    """By name, and the same in every process. Of the embeddings' gradient, CPUs send only the rows that are not 0."""
    local = {name: grad.detach() for name, weight in weights.items() if (grad := weight.grad) is not None}
    if world.size == 1:
        return local
    table = backbone.embedding_table
    sparse = next((name for name, w in weights.items() if w is table and w.place.is_cpu_place()), None)
    touched = np.flatnonzero(np.from_dlpack(local[sparse]).any(axis=1)) if sparse in local else np.zeros(0, np.int64)
    found = world.all_gather(([name in local for name in weights], touched))
    taking_part = [name for name, *had in zip(weights, *(flags for flags, _ in found), strict=True) if any(had)]
    grads = {name: local[name] if name in local else paddle.zeros_like(weights[name]) for name in taking_part}
    rows = np.unique(np.concatenate([theirs for _, theirs in found]))
    with world.collective(), paddle.no_grad():
        if sparse in grads and 0 < len(rows) < table.shape[0] // 2:
            _all_reduce_rows(world, grads[sparse], rows)
        else:
            sparse = None
        for bucket in _buckets({name: grad for name, grad in grads.items() if name != sparse}):
            grads |= _all_reduce_bucket(world, bucket)
    return grads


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


def _all_reduce_bucket(world: World, bucket: Tensors) -> Tensors:
    if len(bucket) == 1:
        whole = {name: grad.contiguous() for name, grad in bucket.items()}
        world.all_reduce(*whole.values())
        return whole
    flat = paddle.concat([grad.reshape([-1]) for grad in bucket.values()])
    world.all_reduce(flat)
    parts = paddle.split(flat, [int(grad.size) for grad in bucket.values()])
    return {name: part.reshape(grad.shape) for (name, grad), part in zip(bucket.items(), parts, strict=True)}
