"""Precision, recall and F1 for the tasks that judge a sentence as a set of labelled things, such as spans or arcs."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

Things = Collection[tuple[Any, ...]]


class Tally:
    """Counts, by label, over pairs of (right things, predicted things). A thing is a tuple that ends in its label."""

    def __init__(self, pairs: Iterable[tuple[Things, Things]]) -> None:
        self._right: Counter[str] = Counter()
        self._predicted: Counter[str] = Counter()
        self._hits: Counter[str] = Counter()
        for right, predicted in pairs:
            self._right.update(thing[-1] for thing in right)
            self._predicted.update(thing[-1] for thing in predicted)
            self._hits.update(thing[-1] for thing in set(right).intersection(predicted))

    def overall(self) -> dict[str, float]:
        return _shares(self._hits.total(), self._predicted.total(), self._right.total())

    def per_label(self) -> dict[str, dict[str, float]]:
        return {
            label: _shares(self._hits[label], self._predicted[label], self._right[label])
            | {"support": self._right[label]}
            for label in sorted(self._right | self._predicted)
        }


def _shares(hits: int, predicted: int, right: int) -> dict[str, float]:
    return {
        "f1": 2 * hits / max(predicted + right, 1),
        "precision": hits / max(predicted, 1),
        "recall": hits / max(right, 1),
    }
