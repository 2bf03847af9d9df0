"""What a predictor needs of whatever computes the scores, and how much it hands over at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

import numpy as np

from multihead.core.batch import Batch, Tokens

Item = TypeVar("Item")
TaskScores = dict[str, dict[str, np.ndarray]]
Scorer = Callable[[Batch], TaskScores]

BATCH_SIZE = 64
# Short texts go a little faster in larger batches, which spread the work that each batch costs in Python.
PREDICT_BATCH_SIZE = 256
# About 4,000 tokens of English: past that a pass is no faster per token, and only takes more memory.
BATCH_CHARACTERS = 16_000


class Runtime(Protocol):
    @property
    def unread_layers(self) -> range:
        """The shared layers that no task reads. It stops after the last layer, even when it is empty."""

    @property
    def size(self) -> int:
        """The bytes of the weights."""

    def fingerprint(self) -> str:
        """Names the weights by their content."""

    @property
    def threads(self) -> int:
        """How many threads there are to share among calls of `scores` that run at once."""

    def scores(self, batch: Batch, threads: int | None = None) -> TaskScores:
        """Each task's scores, by name, computed on so many threads or else on all."""

    def states(self, tokens: Tokens, layer: int) -> np.ndarray:
        """The encoder's vectors [tokens, width] after a layer."""


def in_batches(
    items: Iterable[Item],
    size: int,
    inputs: Callable[[Item], Mapping[str, Any]],
    waiting: Callable[[], bool] | None = None,
    cost: Callable[[Item], int] = lambda _: 0,
) -> Iterator[list[Item]]:
    """The items in order, `size` at a time: fewer where their texts are long, or when `waiting` for the next.

    `cost` gives the characters that an item counts for besides its own.
    """
    batch, characters = [], 0
    for item in items:
        batch.append(item)
        characters += characters_in(inputs(item)) + cost(item)
        if len(batch) >= size or characters >= BATCH_CHARACTERS or (waiting and waiting()):
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def characters_in(inputs: Mapping[str, Any]) -> int:
    """About how many the texts have. An item of a list counts as a word."""
    return sum(len(v) * (1 if isinstance(v, str) else 6) for v in inputs.values() if isinstance(v, str | list | tuple))
