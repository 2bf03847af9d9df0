"""Records that have a text and spans of its characters.

Their spans are read before any op runs, since an op that changes the text would leave the offsets behind.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from multihead.core.errors import DataError
from multihead.core.notes import Notes
from multihead.core.records import Record
from multihead.readers.cells.kinds import split_cell
from multihead.readers.cells.spans import SPAN_NAMES, holds_spans, parse_spans
from multihead.readers.cells.values import as_text, is_list
from multihead.readers.columns import HEAD, Picker, find, union, value_of
from multihead.text.schemes import Span
from multihead.text.words import Splitter

# A span may start or end at any mark, as in `Riga's` and `Riga-based`.
SPAN_SPLITTER = Splitter(at_every_mark=True)

# Gives the new cells of the text and of the spans, from those two and the record's place.
Rewrite = Callable[[str, list[Span], str], tuple[Any, Any]]


class SplitText(list[str]):
    """Words that know the text which they came from. An op that changes them gives a plain list, without it."""

    def __init__(self, text: str) -> None:
        self.text, self.places = text, SPAN_SPLITTER.split(text)
        super().__init__(text[start:end] for start, end in self.places)


class TagsOfSpans(tuple[str, ...]):
    """Tags that were made of spans. They show how their words were split, whatever an op has done to those."""


def with_spans_read(
    records: Iterator[Record], picker: Picker, text: str, target: str, notes: Notes, rewrite: Rewrite
) -> Iterator[Record]:
    """`text` and `target` are the keys of two of the picker's columns. Records with no spans pass unchanged."""
    head, by_default = list(islice(records, HEAD)), picker.is_by_default(target)
    found = picker.locate(union(head)) if head else {}
    if text not in found or (key := _column_of_spans(head, found[text], found.get(target), by_default)) is None:
        yield from chain(head, records)
        return
    for record in chain(head, records):
        string = _text(record, found[text])
        new_text, cell = rewrite(string, parse_spans(value_of(record, key), string, record.where, notes), record.where)
        values = {**record.values, found[text]: new_text, key: cell} | ({target: cell} if by_default else {})
        yield Record(values, record.columns, record.where)


def _column_of_spans(head: Sequence[Record], text: Any, usual: Any, by_default: bool) -> Any:
    """The column that was chosen, if it has spans. By default, any that has some, unless the `usual` one has tags."""

    def has_spans(key: Any) -> bool:
        cells = [value_of(record, key) for record in head]
        # Texts with nothing marked in them, as the tools write those. doccano calls the column `label`.
        is_named = str(key).lower() in SPAN_NAMES or (
            key == "label" and cells.count([]) == len(cells) and text == "text"
        )
        return any(map(holds_spans, cells)) or (is_named and not any(cells))

    if not by_default:
        return usual if usual is not None and has_spans(usual) else None
    if usual is not None and _has_tags(head, text, usual):
        return None
    whole = union(head)
    named = [key for name in SPAN_NAMES if (key := find(whole, name)) is not None]
    keys = [key for key in (*named, usual, *whole.values) if key not in (None, text)]
    filled = (key for key in keys if any(holds_spans(value_of(record, key)) for record in head))
    return next(chain(filled, filter(has_spans, keys)), None)


def _has_tags(head: Sequence[Record], words: Any, key: Any) -> bool:
    """Whether the column has an item for each word. A text of one word shows nothing, since a class fits it too."""
    try:
        sizes = [[len(split_cell(value_of(r, k), r.where, "words")) for k in (words, key)] for r in head[:50]]
    except DataError:
        return False
    is_split = is_list(value_of(head[0], words))
    fitting = [count == items for count, items in sizes if (count > 1 or is_split) and items]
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
