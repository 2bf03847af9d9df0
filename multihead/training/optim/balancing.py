"""Ways to keep one task from drowning out another, behind one interface."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from multihead.core.seeds import derive_seed, permutation
from multihead.engine import devices, paddle


class Balancer:
    """Leaves the tasks as they are. A subclass learns weights for their losses, or combines their gradients.

    All that it is given is the same in every process, so what it gives back is too.
    """

    learns_weights = combines_gradients = False

    def weight(self, task: str) -> float:
        """The factor on the task's loss in the next step."""
        return 1.0

    def learn(self, losses: Mapping[str, float]) -> None:
        """Takes the mean losses of a step that has been made."""

    def gradient_factors(self, products: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
        """The factor on each task's gradient of the shared weights, from their inner products [tasks, tasks].

        `weights` are those that the gradients carry already: a task's `loss_weight` times its batches in the step.
        """
        return np.ones(len(products))

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes what `state_dict` gave."""


class Uncertainty(Balancer):
    """Learns a log variance `s` for each task, to minimise `loss * exp(-s) + log(1 + exp(s))`.

    The idea is from Kendall, Gal and Cipolla (2018). The second term is from Liebel and Körner (2018): with it, the
    weight of a task whose loss nears 0 grows as the inverse root of that loss, and not as its inverse.
    """

    learns_weights = True
    # Each `s` has an Adam of its own. At the network's rate it would hardly move in a run of a few epochs.
    _RATE, _BETAS, _EPS = 0.025, (0.9, 0.999), 1e-8
    _LIMIT = math.log(100)
    _START: Mapping[str, float] = {"log_variance": 0.0, "mean": 0.0, "square": 0.0, "updates": 0}

    def __init__(self) -> None:
        self._tasks: dict[str, dict[str, float]] = {}

    def weight(self, task: str) -> float:
        return math.exp(-self._tasks[task]["log_variance"]) if task in self._tasks else 1.0

    def learn(self, losses: Mapping[str, float]) -> None:
        for task, loss in losses.items():
            weight = self.weight(task)
            state = self._tasks.setdefault(task, dict(self._START))
            slope = 1 / (1 + weight) - loss * weight
            state["updates"] += 1
            state["mean"] += (1 - self._BETAS[0]) * (slope - state["mean"])
            state["square"] += (1 - self._BETAS[1]) * (slope**2 - state["square"])
            mean, square = (
                state[key] / (1 - beta ** state["updates"])
                for key, beta in zip(("mean", "square"), self._BETAS, strict=True)
            )
            moved = state["log_variance"] - self._RATE * mean / (math.sqrt(square) + self._EPS)
            state["log_variance"] = max(moved, -self._LIMIT)

    def state_dict(self) -> dict[str, Any]:
        return {task: dict(state) for task, state in self._tasks.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._tasks = {task: {key: saved[key] for key in self._START} for task, saved in state.items()}


class PCGrad(Balancer):
    """Takes out of each task's gradient what points against another's (Yu and others, 2020).

    Every projection is a sum of the gradients, so it is worked out on their factors alone.
    """

    combines_gradients = True

    def gradient_factors(self, products: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
        factors = np.eye(len(products))
        for task, row in enumerate(factors):
            for other in permutation(len(products), derive_seed(seed, task)):
                if other != task and products[other, other] > 0 and (against := row @ products[other]) < 0:
                    row[other] -= against / products[other, other]
        return factors.sum(axis=0)


class EqualNorm(Balancer):
    """Gives every task's gradient the same length, their mean, but for the weights that the user has set."""

    combines_gradients = True

    def gradient_factors(self, products: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
        factors, pulling = np.ones(len(products)), np.diag(products) > 0
        if pulling.any():
            lengths = np.sqrt(np.diag(products)[pulling]) / weights[pulling]
            factors[pulling] = lengths.mean() / lengths
        return factors


BALANCERS: dict[str, type[Balancer]] = {
    "none": Balancer,
    "uncertainty": Uncertainty,
    "pcgrad": PCGrad,
    "equal_norm": EqualNorm,
}


Gradients = Mapping[str, paddle.Tensor]


def combine_gradients(
    by_task: Sequence[Gradients], weights: Sequence[float], balancer: Balancer, seed: int
) -> dict[str, paddle.Tensor]:
    """Writes over the gradients given. A weight that one task alone has, such as its head's, keeps its gradient."""
    holders = Counter(name for grads in by_task for name in grads)
    shared = [{name: grad for name, grad in grads.items() if holders[name] > 1} for grads in by_task]
    products = _inner_products(shared)
    # An overflow must reach the caller's check of the norm as it is.
    factors = (
        balancer.gradient_factors(products, np.array(weights), seed)
        if np.isfinite(products).all()
        else np.ones(len(by_task))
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
        (first, other, name)
        for first, other in combinations_with_replacement(range(len(flat)), 2)
        for name in flat[first]
        if name in flat[other]
    ]
    values = devices.to_floats([paddle.matmul(flat[first][name], flat[other][name]) for first, other, name in pairs])
    products = np.zeros((len(flat), len(flat)))
    for (first, other, _), value in zip(pairs, values, strict=True):
        products[first, other] += value
    return products + np.triu(products, 1).T
