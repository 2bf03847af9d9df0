"""Shares a run's batches out among the tasks by the sizes of their data."""

from collections.abc import Hashable, Mapping
from decimal import Context, Decimal
from fractions import Fraction
from typing import TypeVar

from multihead.config.sections import Mixing

Key = TypeVar("Key", bound=Hashable)

# Decimal powers are the same on every machine, which those of floats are not. Rounding them makes whole roots whole.
_FINE, _ROUNDED = Context(prec=40), Context(prec=20)


def size_exponent(mixing: Mixing, epoch: int, epochs: int) -> Fraction:
    """The power to which a task's size is raised in an epoch."""
    last = 1 / Fraction(str(mixing.temperature))
    return 1 + (last - 1) * Fraction(epoch, max(1, epochs - 1)) if mixing.type == "annealed" else last


def mixed_shares(mixing: Mixing, sizes: Mapping[Key, int], epoch: int, epochs: int) -> dict[Key, Fraction]:
    """Divides the sum of the sizes anew."""
    power = size_exponent(mixing, epoch, epochs)
    exponent = _FINE.divide(power.numerator, power.denominator)
    weights = {key: Fraction(_ROUNDED.plus(_FINE.power(Decimal(size), exponent))) for key, size in sizes.items()}
    unit = sum(sizes.values()) / sum(weights.values(), Fraction(0))
    return {key: weight * unit for key, weight in weights.items()}
