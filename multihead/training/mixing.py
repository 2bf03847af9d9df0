"""Shares a run's batches out among the tasks by the sizes of their data."""

from collections.abc import Hashable, Mapping
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any, Literal, TypeVar

from multihead.core.errors import ConfigError
from multihead.core.options import Configurable, Positive

Key = TypeVar("Key", bound=Hashable)

# Annealing ends where that of Stickland and Murray (2019) does, at an exponent of 0.2.
_TEMPERATURES = {"proportional": 1.0, "temperature": 2.0, "annealed": 5.0}
_COLDEST = 0.1
# Decimal powers are the same on every machine, which those of floats are not. Rounding them makes whole roots whole.
_FINE, _ROUNDED = Context(prec=40), Context(prec=20)


class Mixing(Configurable):
    """A task's share goes as its size to the power of `1 / temperature`.

    `annealed` moves that power evenly, epoch by epoch, from 1 in the first to `1 / temperature` in the last.
    """

    def __init__(
        self,
        type: Literal["proportional", "temperature", "annealed"] = "temperature",
        *,
        temperature: Positive | None = None,
    ) -> None:
        if type == "proportional" and temperature not in (None, 1):
            raise ConfigError("Proportional mixing has no temperature. Leave it out, or set the type to temperature.")
        self.type = type
        self.temperature = temperature or _TEMPERATURES[type]
        if self.temperature < _COLDEST:
            raise ConfigError(
                f"mixing.temperature is {temperature:g}, which leaves all to the largest task. "
                "1 is proportional to size, and higher values are more even."
            )

    def get_config(self) -> dict[str, Any]:
        return {"type": self.type, "temperature": self.temperature}

    def power(self, epoch: int, epochs: int) -> Fraction:
        last = 1 / Fraction(str(self.temperature))
        return 1 + (last - 1) * Fraction(epoch, max(1, epochs - 1)) if self.type == "annealed" else last

    def shared_out(self, sizes: Mapping[Key, int], epoch: int, epochs: int) -> dict[Key, Fraction]:
        """Divides the sum of the sizes anew."""
        power = self.power(epoch, epochs)
        exponent = _FINE.divide(power.numerator, power.denominator)
        weights = {key: Fraction(_ROUNDED.plus(_FINE.power(Decimal(size), exponent))) for key, size in sizes.items()}
        unit = sum(sizes.values()) / sum(weights.values(), Fraction(0))
        return {key: weight * unit for key, weight in weights.items()}
