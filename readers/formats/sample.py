"""A first look at a file of which nothing is known: which columns hold texts, and which could hold labels.

`multihead init` shows it to each kind of reader, which suggests the tasks that it could read there.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from multihead.core.errors import DataError, listing
from multihead.core.notes import Notes
from multihead.core.records import Record
from multihead.readers.cells.kinds import split_cell
from multihead.readers.cells.labels import clean_label, read_labels
from multihead.readers.cells.spans import holds_spans, parse_spans
from multihead.readers.cells.values import as_flag, as_number, is_empty, is_list
from multihead.readers.columns import HEAD, Column, Picker, union
from multihead.readers.formats.sources import read_records
from multihead.text.schemes import Span

_TEXT_NAMES = (
    *("text", "text_a", "sentence", "sentence1", "words", "tokens", "text_b", "sentence2", "text_b_neg"),
    *("question", "query", "context", "premise", "hypothesis", "message", "utterance", "review"),
)
MAIN_LABEL_NAMES = ("label", "labels", "gold_label", "target")
LABEL_NAMES = (*MAIN_LABEL_NAMES, "tags", "ner_tags", "class", "category", "intent", "sentiment", "topic", "score")
_METADATA = re.compile(r"(.*[_ .-])?(ids?|idx|index|date|time|timestamp|at|url|user|author|annotator|source|split)")
_SPAN_TAG = re.compile(r"O|[BIESLUM][-_].+")
# A word, a mark, or one character of a script that is written without spaces.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+|[^\w\s]")
_MOST_SPLIT = 20_000


@dataclass(frozen=True, eq=False)
class SampledColumn:
    """A column: its name or index, and its value in each record."""

    key: str | int
    values: Sequence[Any]

    def __str__(self) -> str:
        return f"column {self.key!r}"

    @property
    def name(self) -> str:
        return self.key.strip().lower() if isinstance(self.key, str) else ""

    @cached_property
    def filled(self) -> list[Any]:
        return [value for value in self.values if not is_empty(value)]

    @cached_property
    def labels(self) -> Counter[str]:
        """How often each value comes, if all are plain."""
        plain = not any(is_list(value) or isinstance(value, Mapping) for value in self.filled)
        return Counter(filter(None, map(clean_label, self.filled)) if plain else ())

    @cached_property
    def numbers(self) -> list[float]:
        """The distinct values, if all are numbers."""
        found = [as_number(label) for label in self.labels]
        return [] if None in found else [number for number in found if number is not None]

    @cached_property
    def items(self) -> list[list[str]]:
        """Values from all over the column, each as a list with an item for each word; none if they nest deeper."""
        some = self.values[:: 1 + len(self.values) // _MOST_SPLIT]
        try:
            return [list(map(str, _split(value))) for value in some]
        except DataError:
            return []

    @cached_property
    def vocabulary(self) -> Counter[str]:
        return Counter(item for items in self.items for item in items)

    @cached_property
    def lengths(self) -> list[int]:
        """Each value's words and marks."""
        return [len(_WORD.findall(" ".join(items))) for items in self.items]

    @property
    def has_span_tags(self) -> bool:
        return len(self.vocabulary) > 1 and all(map(_SPAN_TAG.fullmatch, self.vocabulary))

    def is_label_set(self, counts: Counter[str]) -> bool:
        """Whether these values of the column could be labels: they differ, and they repeat unless there are few."""
        few = self.name in LABEL_NAMES and counts.total() < 200
        return len(counts) > 1 and (few or len(counts) <= counts.total() * (0.9 if self.name in LABEL_NAMES else 0.5))

    def lines_up_with(self, other: "SampledColumn") -> bool:
        """Whether it has an item for each of the other's words."""
        sizes = [(len(a), len(b)) for a, b in zip(self.items, other.items, strict=False) if a]
        several = any(a > 1 or (is_list(other.values[0]) and is_list(self.values[0])) for a, _ in sizes)
        return several and fmean(a == b for a, b in sizes) >= 0.9


class Fit(IntEnum):
    """How much of a column's form a reader accounts for. Of two suggestions for one column, the closer fit is taken."""

    ANY_VALUES = 1
    SPECIAL_VALUES = 2
    EACH_WORD = 3
    NAMED_COLUMNS = 4
    EVERY_COLUMN = 5


@dataclass(frozen=True)
class Suggestion:
    """A task that a reader could read. `about` says what was seen, and `reasons` explains some of the `options`."""

    name: str
    about: str
    fit: Fit
    texts: Sequence[SampledColumn]
    targets: Sequence[SampledColumn]
    options: Mapping[str, Any] = field(default_factory=dict)
    reasons: Mapping[str, str] = field(default_factory=dict)


class Sample:
    """The records of some files of one layout, by column. `size` is their number."""

    def __init__(self, records: Sequence[Record], folder: Path = Path()) -> None:
        self.folder, self.size = folder, len(records)
        self._whole = union(records[:HEAD]) if records else Record({}, (), "")
        self._by_key = {
            key: SampledColumn(key, [record.values.get(key) for record in records]) for key in self._whole.values
        }
        # Some formats give a column a second name, such as `words`, and the readers know it by that. An annotation
        # tool's own name says more than `label` or `spans` does.
        distinct: list[SampledColumn] = []
        ranks = {"label": 2, "spans": 2} | dict.fromkeys(self.columns, 1)
        for column in sorted(self._by_key.values(), key=lambda column: ranks.get(column.key, 0)):
            if column.filled and not any(column.values == other.values for other in distinct):
                distinct.append(column)
        self.fields = [column for column in self._by_key.values() if column in distinct]

    @classmethod
    def of_files(cls, paths: Sequence[Path]) -> Self:
        return cls([record for path in paths for record in _read(path)], paths[0].parent)

    @property
    def columns(self) -> tuple[Any, ...]:
        return self._whole.columns

    def find(self, columns: Sequence[Column]) -> dict[str, SampledColumn]:
        """What a reader with these columns would take by their usual names."""
        return {name: self._by_key[key] for name, key in Picker(columns, {}, targets=True).locate(self._whole).items()}

    def first_name_of(self, column: SampledColumn) -> str | int:
        """The name that the file itself has for a column, if it has one."""
        names = (key for key in self.columns if isinstance(key, str) and self._by_key[key].values == column.values)
        return next(names, column.key)

    @cached_property
    def running_texts(self) -> list[SampledColumn]:
        return [column for column in self.fields if self._could_be_text(column) and _reads_as_text(column)]

    @cached_property
    def texts(self) -> list[SampledColumn]:
        """The columns of running text. A list of words counts only if no column has the text as a string."""
        found = self.running_texts
        if not found and len(self.fields) > 1:  # such as names, or search terms
            found = sorted(filter(self._could_be_text, self.fields), key=lambda column: -len(column.vocabulary))[:1]
        return [column for column in found if isinstance(column.filled[0], str)] or found[:1]

    @cached_property
    def targets(self) -> list[SampledColumn]:
        """The columns that could hold labels. Beside one that is plainly named so, the others need a telling name."""
        others = [c for c in self.fields if c not in self.texts and c.name not in _TEXT_NAMES]
        others = [column for column in others if not _METADATA.fullmatch(column.name)]
        if any(column.name in MAIN_LABEL_NAMES and column not in self.spans for column in others):
            others = [c for c in others if c.name in LABEL_NAMES or c.name.startswith("label") or c.has_span_tags]
        named = [column for column in others if column.labels and not column.numbers]
        return [c for c in others if not (c.numbers and any(_same_classes(c, names) for names in named))]

    @cached_property
    def spans(self) -> list[SampledColumn]:
        """The columns that hold spans of characters. One that only gathers those of the file's own is left out."""
        found = [column for column in self.fields if any(map(holds_spans, column.filled[:HEAD]))]
        return [column for column in found if column.key in self.columns] or found

    def spans_in(self, column: SampledColumn) -> list[list[Span]]:
        """Each record's spans in one of those columns, which count in the first text."""
        cells = zip(column.values, self.texts[0].values, strict=True)
        return [parse_spans(cell, str(text), str(column), Notes()) for cell, text in cells]

    def suggestion_for_spans(self, column: SampledColumn, fit: Fit, remark: str = "") -> Suggestion:
        labels = Counter(span.label for spans in self.spans_in(column) for span in spans)
        about = f"spans labelled {listing((f'{label:.30}' for label, _ in labels.most_common()), 3)}{remark}"
        options = {"text": self.texts[0].key, "label": column.key}
        return Suggestion(column.name, about, fit, self.texts[:1], [column], options)

    @cached_property
    def text_targets(self) -> list[SampledColumn]:
        """Those of the targets that say something of a whole text, and not of each of its words."""
        words = [column for column in self.fields if column in self.texts or column.name in ("words", "tokens")]
        untagged = [column for column in self.targets if not (column.has_span_tags and "O" in column.vocabulary)]
        return [column for column in untagged if not any(map(column.lines_up_with, words))]

    @cached_property
    def flags(self) -> list[SampledColumn]:
        """The columns that each say whether one label applies, if there are three or more and no column of labels."""
        columns = [self._by_key[key] for key in self.columns]
        found = [c for c in columns if c.labels and all(as_flag(label) is not None for label in c.labels)]
        return found if len(found) > 2 and not any(c.name in MAIN_LABEL_NAMES for c in self.targets) else []

    def count_flags(self) -> Counter[int]:
        """How many rows have no flag set, how many have one, and so on."""
        return Counter(sum(map(bool, map(as_flag, row))) for row in zip(*(c.values for c in self.flags), strict=True))

    def file_of_names(self, labels: Iterable[str]) -> Path | None:
        """A list of names that lies beside the data, if the labels are numbers that it has a line for."""
        path, labels = self.folder / "labels.txt", list(labels)
        if path.is_file() and all(map(str.isdecimal, labels)) and max(map(int, labels)) < len(read_labels(path)):
            return path
        return None

    def _could_be_text(self, column: SampledColumn) -> bool:
        words = column.vocabulary
        if column.name in _TEXT_NAMES:
            return not all(map(str.isdecimal, words))
        if column.name in LABEL_NAMES or _METADATA.fullmatch(column.name) or column.has_span_tags:
            return False
        if any(2 * len(words) < len(other.vocabulary) and column.lines_up_with(other) for other in self.fields):
            return False
        letters = sum(count * sum(map(str.isalpha, word)) for word, count in words.items())
        return letters > sum(count * len(word) for word, count in words.items()) / 2


def _split(value: Any) -> list[Any]:
    try:
        return split_cell(value, "", "words")
    except DataError:
        if not isinstance(value, str):
            raise
        return value.split()


def _reads_as_text(column: SampledColumn) -> bool:
    """Labels may have a few words too, but they repeat, and so do their words when a cell lists several."""
    if column.name in _TEXT_NAMES:
        return True
    unspaced = bool(re.search(f"[{_UNSPACED}]", "".join(column.vocabulary)))
    words = fmean(column.lengths) / 2 if unspaced else fmean(map(len, column.items))
    varied = len(set(map(tuple, column.items))) > len(column.items) / 2
    return words >= 6 or (words >= 2 and varied and not _lists_labels(column))


def _lists_labels(column: SampledColumn) -> bool:
    parts = Counter(part.strip() for label in column.labels for part in re.split("[,;|]", label))
    return len(parts) < len(column.labels)


def _same_classes(first: SampledColumn, second: SampledColumn) -> bool:
    pairs = set(zip(map(str, first.values), map(str, second.values), strict=True))
    return len(pairs) == len(first.labels) == len(second.labels) <= len(first.values) / 2


def _read(path: Path) -> list[Record]:
    """A table's first row is its header if it has a usual name, or if it is unlike the rows below."""
    names = (*_TEXT_NAMES, *LABEL_NAMES, "answers", "spans")
    records = list(read_records(path, names=names, by_index=True, notes=Notes()))
    if len(records) > 5 and all(isinstance(key, int) for key in records[0].values) and _starts_with_names(records):
        return list(read_records(path, names=names, by_index=True, header=True, notes=Notes()))
    return records


def _starts_with_names(records: Sequence[Record]) -> bool:
    first, *rest = records
    if not all(isinstance(cell, str) and len(cell) <= 40 and as_number(cell) is None for cell in first.values.values()):
        return False
    short = all(len(cell.split()) <= 2 for cell in first.values.values())
    below = {key: Counter(str(record.values.get(key)) for record in rest) for key in first.values}
    if any(cell in below[key] for key, cell in first.values.items()):
        return False
    # The share of values that come once is the chance that a row of data has a value of its own.
    return any(list(counts.values()).count(1) <= len(rest) * (0.3 if short else 0.01) for counts in below.values())
