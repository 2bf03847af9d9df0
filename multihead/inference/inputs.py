"""What a caller may pass as one input to `predict`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from multihead.core.errors import DataError
from multihead.core.records import INPUT_KEYS


def as_input(value: Any, where: str) -> dict[str, Any]:
    """A string is a `text`; a dict is checked for the types of the keys that the built-in tasks read."""
    if isinstance(value, str):
        return {"text": value}
    if not isinstance(value, Mapping):
        raise DataError(
            f"{where} is a {type(value).__name__}. An input is a string, or a dict with some of: "
            f"{', '.join(INPUT_KEYS)}."
        )
    given = {key: item for key, item in value.items() if item is not None}
    for key in INPUT_KEYS:
        item = given.get(key)
        if key == "words" and item is not None:
            if not isinstance(item, list | tuple | np.ndarray) or not all(isinstance(word, str) for word in item):
                raise DataError(f"{where}: `words` is {item!r:.60}. Give a list of strings, or use `text`.")
            given[key] = list(map(str, item))
        elif item is not None and not isinstance(item, str):
            raise DataError(f"{where}: `{key}` is {item!r:.60}. Give a string.")
    return given
