"""The two spans of a relation, in the forms that data sets give them: marks, offsets, their words, or a list."""

import re
from collections.abc import Mapping
from typing import Any

from multihead.core.errors import DataError
from multihead.core.notes import Notes
from multihead.readers.cells.answers import Answer, locate
from multihead.readers.cells.kinds import check_input
from multihead.readers.cells.spans import true_place
from multihead.readers.cells.values import is_empty, is_list
from multihead.readers.formats.printed import parse_literal
from multihead.text.words import Place

# The two ends, each with the names that its column or its mark may have.
ENDS = {"subject": ("subject", "e1", "subj", "head"), "object": ("object", "e2", "obj", "tail")}

_NAME = "|".join(name for names in ENDS.values() for name in names)
# As in <e1> </e1> and [E2] [/E2]. The blanks just inside the marks go with them.
_MARK = re.compile(rf"[<\[](?P<opens>{_NAME})[>\]] ?| ?[<\[]/(?P<closes>{_NAME})[>\]]", re.IGNORECASE)


def has_marks(text: str) -> bool:
    """Whether both ends are marked. A lone <head> or <object> is more likely HTML."""
    return len(set(map(_end_of, _MARK.finditer(text)))) == len(ENDS)


def without_marks(marked: str, where: str) -> tuple[str, dict[str, Place]]:
    """The text, and the place of each end if they were marked in it."""
    if not has_marks(marked):
        return marked, {}
    text, done, edges = "", 0, dict[str, list[int]]()
    for mark in _MARK.finditer(marked):
        text, done = text + marked[done : mark.start()], mark.end()
        edges.setdefault(_end_of(mark), []).append(len(text))
    if any(len(pair) != 2 or not text[pair[0] : pair[1]].strip() for pair in edges.values()):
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


def with_own_text(cell: Any, text: str, spans: Any = ()) -> Any:
    """Offsets with their own text, by which they are found again after an op has moved them.

    Where one of a record's `spans` has these offsets, its text counts. Any other cell is left for `place_of`.
    """
    try:
        start, end = check_input("span", "", cell, "")
    except (DataError, TypeError):
        return cell
    described = (span for span in (spans if is_list(spans) else ()) if isinstance(span, Mapping))
    own = next((span.get("text") for span in described if (span.get("start"), span.get("end")) == (start, end)), None)
    return {"start": start, "end": end, "text": own or (text[start:end] if end <= len(text) else None)}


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
    name = (mark["opens"] or mark["closes"]).lower()
    return next(key for key, names in ENDS.items() if name in names)
