"""Makes the examples of a data set take less memory, and leaves them equal to what they were."""

from collections.abc import Mapping
from typing import Any

# It starts afresh when it has seen so many, so that the rare words of a huge set are not held for ever.
_MOST_SEEN = 300_000


class Compactor:
    """Equal words, and equal tuples of tags, become one object. Use one for one reading."""

    def __init__(self) -> None:
        self._seen: dict[Any, Any] = {}
        # The dicts of one class's instances share their keys (PEP 412), which halves a small one.
        self._holder = type("Holder", (), {})

    def inputs(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        if type(given) is not dict:
            return given
        if len(self._seen) > _MOST_SEEN:
            self._seen.clear()
        inputs = vars(self._holder())
        for key, value in given.items():
            if type(value) is list and _all_text(value):
                value = list(map(self._seen.setdefault, value, value))[:]  # a slice has no room to spare
            inputs[key] = value
        return inputs

    def target(self, given: Any) -> Any:
        return self._seen.setdefault(given, given) if type(given) is tuple and _all_text(given) else given


def _all_text(items: Any) -> bool:
    return set(map(type, items)) == {str}
