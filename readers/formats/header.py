"""Finds a table's header, under a title if need be, or finds that it has none."""

import re
from collections.abc import Sequence

from multihead.readers.formats.delimited import Row, usual_width
from multihead.readers.formats.request import Request

TITLE_ROWS = 20
_NAME = re.compile(r"[^\W\d][\w-]{0,30}( [\w-]{1,20})?")
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")


def filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def find_header(rows: Sequence[Row], request: Request, name: str) -> int | None:
    """The header's place among a table's first rows, or None if they are all data."""
    places = [place for place, (_, cells) in enumerate(rows) if filled(cells)]
    if request.header is False or not places:
        return None
    table = [rows[place][1] for place in places]
    width, _ = usual_width(table)
    known = [sum(map(request.knows, cells)) for cells in table[:TITLE_ROWS]]
    for index in sorted(range(len(known)), key=lambda index: -known[index]):
        if known[index] and _heads(table, index, known[index], request):
            return places[index]

    first = next((index for index, cells in enumerate(table[:TITLE_ROWS]) if filled(cells) > min(1, width - 1)), 0)
    if request.header or (width > 1 and not request.by_index):
        return places[first]
    cells, columns = table[first], list(zip(*table[first + 1 :], strict=False))
    if not columns or not all(_NAME.fullmatch(cell.strip()) for cell in cells if cell.strip()):
        return None
    where = f"{name}, line {rows[places[first]][0]}"
    pairs = [(cell, column) for cell, column in zip(cells, columns, strict=False) if cell.strip()]
    if any(all(_NUMBER.fullmatch(value.strip()) for value in column) for _, column in pairs):
        request.notes.add("A row of names above numbers was taken for a header; set `header` to settle it", where)
        return places[first]
    if width > 1 and len(table) > 5 and not any(cell in column for cell, column in pairs):
        request.notes.add("A first row that looks like a header was read as data; set `header` to settle it", where)
    return None


def count_title_rows(rows: Sequence[Row], request: Request) -> int:
    """How many rows of a table with no header are a title: those above an empty row, if all below are fuller."""
    table = [cells for _, cells in rows]
    gap = next(
        (at for at, cells in enumerate(table[:TITLE_ROWS]) if at and filled(table[at - 1]) > filled(cells) == 0), 0
    )
    below = [cells for cells in table[gap:] if filled(cells)]
    # To predict, a row that has all its cells is an input, however many of them are empty.
    size = len if request.keep_blank else filled
    return gap if gap and below and max(map(size, table[:gap])) < min(map(size, below)) else 0


def _heads(table: Sequence[Sequence[str]], index: int, known: int, request: Request) -> bool:
    """Whether a row that holds some of the usual names is the header, and not data that happens to."""
    cells = table[index]
    if known > 1:
        return not request.by_index or cells not in table[:index]
    if any(
        filled(above) > 1 and len(above) >= len(cells) and filled(above) >= filled(cells) for above in table[:index]
    ):
        return False
    if filled(cells) == 1:
        below = table[index + 1 :]
        wider = [row for row in below if filled(row) > 1]
        if any(request.knows(cell) for row in wider[:TITLE_ROWS] for cell in row):
            return False
        return index == 0 or len(cells) > 1
    if request.header or not request.by_index:
        return True
    recurs = any(
        request.knows(cell) and cell == other
        for row in table[index + 1 :]
        if row != cells
        for cell, other in zip(cells, row, strict=False)
    )
    return not recurs and all(len(cell.split()) <= 2 for cell in cells)
