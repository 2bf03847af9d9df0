"""The built-in ops. Each takes a text as a string or as a list of words."""

import re
import unicodedata
from collections.abc import Callable, Container, Sequence
from random import Random
from typing import Any, Literal

from multihead.core.errors import ConfigError
from multihead.core.options import Rate, Whole
from multihead.readers.formats.printed import parse_literal, parse_words
from multihead.readers.ops.base import Augment, Expand, Filter, Map
from multihead.readers.ops.patterns import Substitution

_SENTENCE = re.compile(r"""\S.*?(?:[.!?]+["'”’)]*(?=\s+[^\sa-z])|[。！？]+[”’」）]*|$)""", re.MULTILINE)
# PALM's files have \x02 between words.
_WORD = re.compile(r"[^\s\x02]+")


class Lowercase(Map):
    """Puts texts in lower case."""

    def apply(self, *values: Any) -> Any:
        return _edit_strings(str.lower, values)


class Normalize(Map):
    """Unicode normalization. NFKC also turns full-width letters and ligatures into plain ones."""

    def __init__(self, *, form: Literal["NFC", "NFD", "NFKC", "NFKD"] = "NFKC", **options: Any) -> None:
        super().__init__(**options)
        self._form = form

    def apply(self, *values: Any) -> Any:
        return _edit_strings(lambda text: unicodedata.normalize(self._form, text), values)


class Replace(Map):
    """Replaces the matches of a regular expression, as `re.sub` does."""

    def __init__(self, *, pattern: str, replacement: str = "", **options: Any) -> None:
        super().__init__(**options)
        try:
            self._substitution = Substitution(pattern, replacement)
        except (re.error, IndexError, OverflowError, RecursionError) as error:
            raise ConfigError(f"Cannot replace {pattern!r} by {replacement!r}: {error}. Mend the expression.") from None

    def apply(self, *values: Any) -> Any:
        return _edit_strings(self._substitution, values)


class Join(Map):
    """Joins columns into one text, leaving out the empty ones. Its output is `text` unless it is given another."""

    def __init__(self, *, separator: str = " ", **options: Any) -> None:
        super().__init__(**options)
        self.outputs = self.outputs or ("text",)
        if not self.inputs or len(self.outputs) > 1:
            raise ConfigError("The op join takes `inputs` and gives one output: {type: join, inputs: [title, body]}.")
        self._separator = separator

    def apply(self, *values: Any) -> Any:
        present = (value for value in values if value is not None)
        texts = (" ".join(map(str, value)) if isinstance(value, list) else str(value) for value in present)
        return self._separator.join(text for text in texts if text.strip())


class MapLabels(Map):
    """Renames or merges labels, or each of a list of them. One that `mapping` does not name stays as it is.

    Of a soft label, the probabilities of merged labels are added.
    """

    default_inputs = ("label",)

    def __init__(self, *, mapping: dict[Any, Any], **options: Any) -> None:
        super().__init__(**options)
        self._mapping = {_label_key(old): new for old, new in mapping.items()}

    def apply(self, *values: Any) -> Any:
        return _as_result([self._renamed(value) for value in values])

    def _renamed(self, value: Any) -> Any:
        if isinstance(items := _labels_in(value, self._mapping), list):
            return [self._renamed(item) for item in items]
        if _is_scored_label(items) or (isinstance(items, dict) and {"start", "end", "label"} <= items.keys()):
            return items | {"label": self._renamed(items["label"])}
        if _is_shares(items):
            shares: dict[Any, float] = {}
            for label, share in items.items():
                shares[self._renamed(label)] = min(1.0, shares.get(self._renamed(label), 0.0) + share)
            return shares
        return None if value is None else self._mapping.get(_label_key(value), value)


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
        words = _words_of(value)
        if self._unit == "words":
            return len(words)
        return len(value if isinstance(value, str) else " ".join(map(str, words)))


class DropLabels(Filter):
    """Drops the records that have one of the `labels`. A soft label counts as its likeliest."""

    default_inputs = ("label",)

    def __init__(self, *, labels: list[Any], **options: Any) -> None:
        super().__init__(**options)
        self._labels = set(map(_label_key, labels))

    def apply(self, *values: Any) -> Any:
        cells = (_likeliest(_labels_in(value, self._labels)) for value in values)
        found = (item for cell in cells for item in (cell if isinstance(cell, list) else [cell]))
        return self._labels.isdisjoint(_label_key(item) for item in found if item is not None)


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


class WordDropout(Augment):
    """Drops each word with probability `rate`, but never all of them.

    Further inputs, such as the words' tags, lose the same places as the first.
    """

    def __init__(self, *, rate: Rate = 0.1, **options: Any) -> None:
        super().__init__(**options)
        self._rate = rate

    def apply(self, *values: Any, rng: Random) -> Any:
        count = len(_words_of(values[0]))
        kept = [place for place in range(count) if rng.random() >= self._rate]
        if count and not kept:
            kept = [rng.randrange(count)]
        return _as_result([self._keep(value, kept, count) for value in values])

    @staticmethod
    def _keep(value: Any, kept: list[int], count: int) -> Any:
        words = _words_of(value)
        if words and len(words) != count:
            raise ValueError(f"its inputs have {count} and {len(words)} items; give each text of a pair its own op")
        if not words or len(kept) == count:
            return value
        left = [words[place] for place in kept]
        listed = isinstance(parse_words(value, "A cell"), list)
        return left if listed else ("\x02" if "\x02" in value else " ").join(left)


class Typos(Augment):
    """With probability `rate`, a word of three letters or more has one swapped with the next, dropped or doubled."""

    def __init__(self, *, rate: Rate = 0.05, **options: Any) -> None:
        super().__init__(**options)
        self._rate = rate

    def apply(self, *values: Any, rng: Random) -> Any:
        return _edit_strings(lambda text: _WORD.sub(lambda word: self._mistyped(word[0], rng), text), values)

    def _mistyped(self, word: str, rng: Random) -> str:
        places = [place for place in range(len(word) - 1) if word[place : place + 2].isalpha()]
        if len(places) < 2 or rng.random() >= self._rate:
            return word
        at = rng.choice(places)
        first, second = word[at], word[at + 1]
        return word[:at] + rng.choice((second + first, first, first + first + second)) + word[at + 2 :]


def _edit_strings(change: Callable[[str], str], values: Sequence[Any]) -> Any:
    """A map's result, with every string changed, whether it stands alone or in a list."""

    def edited(value: Any) -> Any:
        if isinstance(value, list):
            return [edited(item) for item in value]
        return change(value) if isinstance(value, str) else value

    return _as_result([edited(value) for value in values])


def _as_result(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


def _labels_in(value: Any, known: Container[str]) -> Any:
    """The list that a cell spells, unless the cell is itself one of the `known` labels."""
    return parse_literal(value) if isinstance(value, str) and _label_key(value) not in known else value


def _likeliest(cell: Any) -> Any:
    """Of a soft label, the likeliest label. Any other cell stays as it is."""
    if isinstance(cell, list) and cell and all(map(_is_scored_label, cell)):
        return max(cell, key=lambda entry: entry["score"])["label"]
    return max(cell, key=cell.get) if _is_shares(cell) else cell


def _is_scored_label(value: Any) -> bool:
    return isinstance(value, dict) and "label" in value and isinstance(value.get("score"), int | float)


def _is_shares(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(isinstance(share, int | float) for share in value.values())


def _words_of(value: Any) -> list[Any]:
    value = parse_words(value, "A cell")
    return value if isinstance(value, list) else [] if value is None else _WORD.findall(str(value))


def _label_key(value: Any) -> str:
    """One spelling for 1, 1.0, "1" and " 1", and for true, which YAML and JSON read as a flag."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
