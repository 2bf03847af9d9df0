"""A cell's value as the text or the number that its author meant."""

import math
import re
from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from multihead.core.errors import DataError

_DECIMAL = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_FLAGS = {
    **dict.fromkeys(("0", "false", "no", "n"), False),
    **dict.fromkeys(("1", "true", "yes", "y", "x"), True),
}


def is_empty(value: Any) -> bool:
    """True for None, NaN and blanks. An empty list is a value."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, Real) and value != value)


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | set | frozenset | np.ndarray)


def as_text(value: Any, where: str) -> str:
    """A string as it is, a number written out, a list of words joined, and "" for a missing value."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping | bytes):
        raise DataError(f"{where}: a text is {value!r:.60}. Give a string, or choose the column that holds one.")
    if is_list(value):
        return " ".join(as_text(word, where) for word in value)
    return "" if is_empty(value) else str(value)


def as_flag(value: Any) -> bool | None:
    """Whether the cell says yes, as 1, `true` or `x` do; None if it says neither yes nor no."""
    if (text := str(value).strip().lower()) in _FLAGS:
        return _FLAGS[text]
    return bool(number) if (number := as_number(text)) in (0, 1) else None


def as_number(value: Any) -> float | None:
    """A finite number, written with a decimal point or a decimal comma; None for anything else."""
    if isinstance(value, str):
        text = value.strip().replace("\N{MINUS SIGN}", "-")
        value = text.replace(",", ".") if _DECIMAL.fullmatch(text) else None
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def as_hashable(value: Any) -> Hashable:
    """Text with its spacing evened out, and anything else as nested tuples. Saved runs hold digests of these."""
    if isinstance(value, str):
        return " ".join(value.split())
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, Iterable):
        return value if isinstance(value, Hashable) else repr(value)
    try:
        return " ".join(" ".join(value).split())
    except TypeError:
        return tuple(map(as_hashable, value.items() if isinstance(value, Mapping) else value))


def are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    return bool(first == second)
