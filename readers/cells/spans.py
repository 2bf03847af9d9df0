"""Labelled spans of characters, in the forms that tools and data sets give them, and their places among words."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from multihead.core.errors import DataError
from multihead.core.notes import Notes
from multihead.readers.cells.answers import Answer, locate
from multihead.readers.cells.labels import clean_label
from multihead.readers.cells.values import as_number, is_empty, is_list
from multihead.readers.formats.printed import parse_literal
from multihead.text.edits import moved, words_of
from multihead.text.schemes import UNTYPED, Span
from multihead.text.words import Place, Splitter

SPAN_NAMES = ("spans", "entities")
_STARTS = ("start", "start_offset", "start_char", "begin")
_ENDS = ("end", "end_offset", "end_char")
_LABELS = ("label", "labels", "entity", "entity_group", "tag", "type")


class WholeText(str):
    """Stands for a span's own text: the whole text that its offsets count in, which an op may have changed since."""


def holds_spans(cell: Any) -> bool:
    """Whether a cell has some spans, as against tags or a class."""
    try:
        items = _items(cell, "A cell")
    except DataError:  # whoever reads the cell will say what is wrong with it, and where
        return False
    return bool(items and _fields(items[0]))


def parse_spans(cell: Any, text: str, where: str, notes: Notes) -> list[Span]:
    """A cell's spans, in characters and in order. An empty cell has none, which is how the tools write that."""
    if (items := _items(cell, where)) is None:
        raise _not_spans(cell, where)
    spans = set()
    for item in items:
        if (fields := _fields(item)) is None:
            raise _not_spans(item, where)
        start, end, labels, spelt = fields
        if place := true_place((start, end), spelt, text, where, notes):
            spans |= {Span(*place, clean_label(label) or UNTYPED) for label in labels}
    return sorted(spans)


def true_place(place: Place, spelt: Any, text: str, where: str, notes: Notes) -> Place | None:
    """A span's place with no blanks at its ends, or None if it has none. `spelt` is its own text, if that is known.

    Offsets miss their text where a tool counted bytes or UTF-16 units, or where the line ends have changed since.
    """
    start, end = place
    if isinstance(spelt, WholeText):
        if (after := moved(place, spelt, text)) is None:
            notes.add("Spans whose words an op removed were skipped", where)
            return None
        start, end = after
    elif isinstance(spelt, str) and spelt.strip() and _unspaced(text[max(start, 0) : end]) != _unspaced(spelt):
        if not (found := locate(Answer(spelt.replace("\\n", "\n"), start), text)):
            notes.add("Spans whose own text is nowhere in the text were skipped", where)
            return None
        notes.add("Spans whose offsets miss their own text were moved to the nearest place that has it", where)
        start = found[0].start or 0
        end = start + len(found[0].text)
    if start < 0 or end > len(text) or not has_word(inside := text[start:end]):
        notes.add("Spans that are empty, or reach outside their text, were skipped", where)
        return None
    return start + len(inside) - len(inside.lstrip()), start + len(inside.rstrip())


def has_word(text: str) -> bool:
    return any(map(str.isalnum, text)) or bool(Splitter().split(text))


def over_words(spans: Iterable[Span], places: Sequence[Place], where: str, notes: Notes) -> list[Span]:
    """Spans of characters as spans of the words that have these places. One that cuts a word takes all of it."""
    found = set()
    for span in spans:
        first, stop = words_of(span[:2], places)
        if first >= stop:
            notes.add("Spans that hold no word were skipped", where)
            continue
        is_cut = places[first][0] < span.start or places[stop - 1][1] > span.end
        notes.add("Spans that cut a word were widened to hold all of it", where, int(is_cut))
        found.add(Span(first, stop, span.label))
    return sorted(found)


def without_overlaps(spans: Iterable[Span], where: str, notes: Notes) -> list[Span]:
    """Of spans that overlap, the longest stays; of equally long ones, the first."""
    kept, taken = [], set[int]()
    for span in sorted(spans, key=lambda span: (span.start - span.end, span)):
        if taken.isdisjoint(inside := range(span.start, span.end)):
            kept.append(span)
            taken.update(inside)
        else:
            notes.add("Spans that overlap a longer one were skipped. To keep them, use the task type spans", where)
    return sorted(kept)


def _items(cell: Any, where: str) -> list[Any] | None:
    """spaCy wraps the list in `{"entities": ...}`, and Hugging Face's data sets keep a list for each field."""
    cell = parse_literal(cell, where)
    if isinstance(cell, Mapping):
        if wrapped := [cell[name] for name in SPAN_NAMES if name in cell]:
            cell = wrapped[0]
        elif all(map(is_list, cell.values())) and len(set(map(len, cell.values()))) == 1:
            cell = [dict(zip(cell, row, strict=True)) for row in zip(*cell.values(), strict=True)]
    return list(cell) if is_list(cell) else [] if is_empty(cell) else None


def _fields(item: Any) -> tuple[int, int, list[Any], Any] | None:
    """A span's start, end, labels and own text; None for what is no span."""
    if isinstance(item, Mapping):
        start, end, label = (next((item[k] for k in keys if k in item), None) for keys in (_STARTS, _ENDS, _LABELS))
        spelt = item.get("text")
    elif isinstance(item, list | tuple) and len(item) == 3:
        (start, end, label), spelt = item, None
    else:
        return None
    start, end = as_number(start), as_number(end)
    if start is None or end is None or start % 1 or end % 1:
        return None
    return int(start), int(end), list(label) if isinstance(label, list | tuple) else [label], spelt


def _unspaced(text: str) -> str:
    """Label Studio writes a line break in a span's own text as a backslash and an n."""
    return "".join(text.replace("\\n", "").casefold().split())


def _not_spans(value: Any, where: str) -> DataError:
    return DataError(
        f"{where}: {value!r:.60} is where a span should be. Give a list of [start, end, label], or of objects with "
        "`start`, `end` and `label`, counted in characters."
    )
