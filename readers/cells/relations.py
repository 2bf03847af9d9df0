"""The two spans of a relation, in the forms that data sets give them: marks, offsets, their words, or a list."""

import re
from collections.abc import Mapping
from typing import Any

from multihead.core.errors import DataError
from multihead.core.notes import Notes
from multihead.readers.cells.answers import Answer, locate
from multihead.readers.cells.kinds import check_input
from multihead.readers.cells.spans import WholeText, has_word, true_place
from multihead.readers.cells.values import is_empty, is_list
from multihead.readers.formats.printed import parse_literal
from multihead.text.words import Place

# The two ends, each with the names that its column may have.
ENDS = {"subject": ("subject", "e1", "subj"), "object": ("object", "e2", "obj")}

_MARKED = {name: key for key, names in ENDS.items() for name in names} | {"head": "subject", "tail": "object"}
_NAME = "|".join(_MARKED)
# As in <e1> </e1> and [E2] [/E2]. The blanks just inside the marks go with them.
_MARK = re.compile(rf"[<\[](?P<opens>{_NAME})[>\]] ?| ?[<\[]/(?P<closes>{_NAME})[>\]]", re.IGNORECASE)


def has_marks(text: str) -> bool:
    """Whether both ends are marked, and one of them is closed. Anything less is more likely HTML."""
    marks = list(_MARK.finditer(text))
    return len(set(map(_end_of, marks))) == len(ENDS) and any(mark["closes"] for mark in marks)


def without_marks(marked: str, where: str) -> tuple[str, dict[str, Place]]:
    """The text, and the place of each end if they were marked in it."""
    if not has_marks(marked):
        return marked, {}
    text, done, edges = "", 0, dict[str, list[int]]()
    for mark in _MARK.finditer(marked):
        text, done = text + marked[done : mark.start()], mark.end()
        edges.setdefault(_end_of(mark), []).append(len(text))
    if any(len(pair) != 2 or not has_word(text[pair[0] : pair[1]]) for pair in edges.values()):
        raise DataError(f"{where}: {marked!r:.80} does not mark two spans. Open and close each once, around words.")
    return text + marked[done:], {key: (start, end) for key, (start, end) in edges.items()}


def place_of(key: str, cell: Any, text: str, where: str, notes: Notes) -> Place | None:
    """An end's place, given as offsets, as a mapping with `start` and `end`, or as its own words."""
    cell, spelt = parse_literal(cell, where, maybe_text=False), None
    if isinstance(cell, str):
        found = locate(Answer(cell, None), text)
        notes.add("Spans whose own text is nowhere in the text were skipped", where, int(not found))
        notes.add("A span's words stand in several places, and the first was taken", where, int(len(found) > 1))
        return next(((one.start or 0, (one.start or 0) + len(one.text)) for one in found), None)
    if isinstance(cell, Mapping):
        cell, spelt = [cell.get("start"), cell.get("end")], cell.get("text")
    start, end = check_input("span", key, cell, where)
    return true_place((start, end), spelt, text, where, notes)


def anchored(cell: Any, text: str, where: str, notes: Notes, spans: Any = ()) -> Any:
    """An end as offsets that are tied to this text, so that they follow their words through the ops.

    Where one of a record's `spans` has the same offsets, its own text counts. An end that has no place is left as it
    is, for `place_of` to skip or refuse.
    """
    described = (span for span in (spans if is_list(spans) else ()) if isinstance(span, Mapping))
    known = next((span for span in described if [span.get("start"), span.get("end")] == cell), cell)
    try:
        place = place_of("", known, text, where, repairs := Notes())
    except (DataError, TypeError):
        return cell
    if place is None:
        return known
    notes.merge(repairs)
    return {"start": place[0], "end": place[1], "text": WholeText(text)}


def is_relation(item: Any) -> bool:
    return isinstance(item, Mapping) and {*ENDS, "label"} <= item.keys()


def parse_relations(cell: Any, where: str) -> list[Mapping[str, Any]]:
    """An empty cell has none."""
    items = [] if is_empty(cell) else parse_literal(cell, where)
    if not (is_list(items) and all(map(is_relation, items))):
        raise DataError(
            f"{where}: the relations are {cell!r:.60}. Give a list of objects, each with a `label`, and with a "
            "`subject` and an `object` as [start, end]."
        )
    return list(items)


def _end_of(mark: re.Match[str]) -> str:
    return _MARKED[(mark["opens"] or mark["closes"]).lower()]
