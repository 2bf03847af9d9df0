"""Adds up several tasks' gradients, with a balancer's factors on the weights that they share."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement

import numpy as np

from multihead.engine import devices, paddle
from multihead.training.balancing import Balancer

Gradients = Mapping[str, paddle.Tensor]


def blended(
    by_task: Sequence[Gradients], weights: Sequence[float], balancer: Balancer, seed: int
) -> dict[str, paddle.Tensor]:
    """Writes over the gradients given. A weight that one task alone has, such as its head's, keeps its gradient."""
    holders = Counter(name for grads in by_task for name in grads)
    shared = [{name: grad for name, grad in grads.items() if holders[name] > 1} for grads in by_task]
    products = _inner_products(shared)
    # An overflow must reach the caller's check of the norm as it is.
    factors = (
        balancer.blend(products, np.array(weights), seed) if np.isfinite(products).all() else np.ones(len(by_task))
    )
    total: dict[str, paddle.Tensor] = {}
    for grads, factor in zip(by_task, factors.tolist(), strict=True):
        for name, grad in grads.items():
            if holders[name] > 1 and factor != 1:
                grad.scale_(factor)
            total[name] = total[name].add_(grad) if name in total else grad
    return total


def _inner_products(by_task: Sequence[Gradients]) -> np.ndarray:
    flat = [{name: grad.reshape([-1]) for name, grad in grads.items()} for grads in by_task]
    pairs = [
        (one, other, name)
        for one, other in combinations_with_replacement(range(len(flat)), 2)
        for name in flat[one]
        if name in flat[other]
    ]
    values = devices.read([paddle.matmul(flat[one][name], flat[other][name]) for one, other, name in pairs])
    products = np.zeros((len(flat), len(flat)))
    for (one, other, _), value in zip(pairs, values, strict=True):
        products[one, other] += value
    return products + np.triu(products, 1).T
