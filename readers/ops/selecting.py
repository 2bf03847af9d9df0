"""Ops that change the number of records."""

import re
from typing import Any, Literal

from multihead.core.errors import ConfigError
from multihead.core.options import Whole
from multihead.readers.ops.base import Expand, Filter
from multihead.readers.ops.texts import label_of, words_of

_SENTENCE = re.compile(r"""\S.*?(?:[.!?]+["'”’)]*(?=\s+[^\sa-z])|[。！？]+[”’」）]*|$)""", re.MULTILINE)


class LengthFilter(Filter):
    """Keeps the records whose every input has from `min` to `max` words or characters."""

    def __init__(
        self,
        *,
        min: Whole = 1,
        max: Whole | None = None,
        unit: Literal["words", "characters"] = "words",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if max is not None and max < min:
            raise ConfigError(f"The op length_filter has min {min} and max {max}, so it would keep nothing. Raise max.")
        self._min, self._max, self._unit = min, max, unit

    def apply(self, *values: Any) -> Any:
        lengths = [self._length(value) for value in values]
        return min(lengths) >= self._min and (self._max is None or max(lengths) <= self._max)

    def _length(self, value: Any) -> int:
        words = words_of(value)
        if self._unit == "words":
            return len(words)
        return len(value if isinstance(value, str) else " ".join(map(str, words)))


class DropLabels(Filter):
    """Drops the records that have one of the `labels`."""

    default_inputs = ("label",)

    def __init__(self, *, labels: list[Any], **options: Any) -> None:
        super().__init__(**options)
        self._labels = set(map(label_of, labels))

    def apply(self, *values: Any) -> Any:
        found = (item for value in values for item in (value if isinstance(value, list) else [value]))
        return self._labels.isdisjoint(label_of(item) for item in found if item is not None)


class SplitSentences(Expand):
    """One record for each sentence of a text, going by line breaks and closing punctuation alone."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        if len(self.inputs) > 1 or len(self.outputs) > 1:
            raise ConfigError("The op split_sentences splits one text. Give it one input, and at most one output.")

    def apply(self, *values: Any) -> Any:
        (text,) = values
        if isinstance(text, list):
            raise TypeError("it takes a string, not a list of words")
        return [sentence.strip() for sentence in _SENTENCE.findall("" if text is None else str(text))] or [text]
