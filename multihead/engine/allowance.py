"""Holds the parameters that a config asks for to the size of the weights at hand, before their memory is taken."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property

from multihead.core.errors import CheckpointError

Shapes = Iterable[Sequence[int]]

# A config that is only a little off gets as far as the check of each weight, whose message says more.
_SLACK, _SPARE_NUMBERS = 2, 1 << 22


@dataclass
class _Allowance:
    place: str
    shapes: Callable[[], Shapes]
    used: int = 0

    @cached_property
    def stored(self) -> int:
        return sum(map(math.prod, self.shapes()))


_current: ContextVar[_Allowance | None] = ContextVar("allowance", default=None)


@contextmanager
def held_to(place: str, shapes: Callable[[], Shapes]) -> Iterator[None]:
    """Limits this thread's `reserve`. `shapes` gives those of the weights in `place`, which may take a download."""
    token = _current.set(_Allowance(place, shapes))
    try:
        yield
    finally:
        _current.reset(token)


def reserve(*shape: int) -> None:
    """Comes before the making of a matrix whose shape is taken from a config."""
    if (allowance := _current.get()) is None:
        return
    allowance.used += math.prod(shape)
    if allowance.used > _SPARE_NUMBERS and allowance.used > _SLACK * allowance.stored:
        raise CheckpointError(
            f"The sizes in the config of {allowance.place} are at odds with its weights. Those hold "
            f"{allowance.stored:,} numbers, but a matrix of the shape {list(shape)} would bring the model to "
            f"{allowance.used:,}.\nCheck that the config and the weights belong to one model."
        )
