"""Records that have a text and spans of its characters. Readers of words get them as words, and spans of those."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from multihead.core.errors import DataError
from multihead.core.notes import Notes
from multihead.core.records import Record
from multihead.readers.cells.kinds import split_cell
from multihead.readers.cells.spans import SPAN_NAMES, holds_spans, over_words, parse_spans
from multihead.readers.cells.values import as_text, is_list
from multihead.readers.columns import HEAD, Picker, find, union, value_of
from multihead.text.schemes import Span
from multihead.text.words import Splitter

# A span may start or end at any mark, as in `Riga's` and `Riga-based`.
SPAN_SPLITTER = Splitter(at_every_mark=True)


class SplitText(list[str]):
    """Words that know the text which they came from. An op that changes them gives a plain list, without it."""

    def __init__(self, text: str) -> None:
        self.text, self.places = text, SPAN_SPLITTER.split(text)
        super().__init__(text[start:end] for start, end in self.places)


def with_spans_over_words(
    records: Iterator[Record], picker: Picker, target: str, notes: Notes, cell: Callable[[list[Span], int, str], Any]
) -> Iterator[Record]:
    """If the records have spans, each gets its words in place of its text. Other records pass unchanged.

    This comes before the ops, which can then change the words without moving the spans. `picker` has the columns
    `words` and `target`. `cell` makes the latter from the spans, the number of words and the record's place.
    """
    head = list(islice(records, HEAD))
    found = picker.locate(union(head)) if head else {}
    if "words" not in found or (key := _column_of_spans(head, found, target, picker.is_by_default(target))) is None:
        yield from chain(head, records)
        return
    written = {key, target} if picker.is_by_default(target) else {key}
    for record in chain(head, records):
        words = SplitText(_text(record, found["words"]))
        spans = parse_spans(value_of(record, key), words.text, record.where, notes)
        made = cell(over_words(spans, words.places, record.where, notes), len(words), record.where)
        values = {**record.values, found["words"]: words, **dict.fromkeys(written, made)}
        yield Record(values, record.columns, record.where)


def _column_of_spans(head: Sequence[Record], found: dict[str, Any], target: str, by_default: bool) -> Any:
    """The column that was found for the target, if it has spans. If it has a class, the spans may be in another."""

    def has_spans(key: Any) -> bool:
        if any(holds_spans(value_of(record, key)) for record in head):
            return True
        return str(key).lower() in SPAN_NAMES and not any(value_of(record, key) for record in head)

    usual, whole = found.get(target), union(head)
    if usual is not None and has_spans(usual):
        return usual
    if not by_default or (usual is not None and _has_tags(head, found["words"], usual)):
        return None
    named = [key for name in SPAN_NAMES if (key := find(whole, name)) is not None]
    return next(filter(has_spans, [*named, *(key for key in whole.values if key != found["words"])]), None)


def _has_tags(head: Sequence[Record], words: Any, key: Any) -> bool:
    """Whether the column has an item for each word. A text of one word shows nothing, since a class fits it too."""
    try:
        sizes = [[len(split_cell(value_of(r, k), r.where, "words")) for k in (words, key)] for r in head[:50]]
    except DataError:
        return False
    fitting = [count == items for count, items in sizes if count > 1 and items]
    return 2 * sum(fitting) > len(fitting)


def _text(record: Record, key: Any) -> str:
    """Beside a list of tokens, spans count the characters of the column `text`."""
    cell = value_of(record, key)
    if is_list(cell) and not isinstance(cell := value_of(record, "text"), str):
        raise DataError(
            f"{record.where}: the spans count characters, but the text is a list of words. "
            "Give the text as a string, or give a tag for each word."
        )
    return as_text(cell, record.where)
