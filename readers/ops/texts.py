"""Lets the built-in ops take a text as a string or as a list of words."""

import re
from collections.abc import Callable, Sequence
from typing import Any

# PALM's files have \x02 between words.
WORD = re.compile(r"[^\s\x02]+")


def edit(change: Callable[[str], str], values: Sequence[Any]) -> Any:
    """A map's result, with every string changed, whether it stands alone or in a list."""

    def edited(value: Any) -> Any:
        if isinstance(value, list):
            return [edited(item) for item in value]
        return change(value) if isinstance(value, str) else value

    return result([edited(value) for value in values])


def result(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


def words_of(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else WORD.findall(str(value))


def label_of(value: Any) -> str:
    """One spelling for 1, 1.0, "1" and " 1", and for true, which YAML and JSON read as a flag."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
