"""Rows of text cells become records, the same way for TSV, CSV and spreadsheets."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from multihead.core.errors import DataError, listing
from multihead.core.records import Record
from multihead.readers.formats.delimited import Row, usual_width
from multihead.readers.formats.header import count_title_rows, filled, find_header
from multihead.readers.formats.lines import SAMPLE
from multihead.readers.formats.request import EMPTY_ROWS, Request


def read_table(rows: Iterator[Row], name: str, request: Request, delimiter: str | None = None) -> Iterator[Record]:
    """`delimiter` is None for a sheet, whose rows leave out the empty cells at their end."""
    unit = "line" if delimiter else "row"
    head = list(islice(rows, SAMPLE))
    place = find_header(head, request, name)
    header = None if place is None else head[place][1]
    start = count_title_rows(head, request) if place is None else place
    titles = [number for number, cells in head[:start] if filled(cells)]
    request.notes.add("Rows above the table were skipped", f"{name}, {unit} {min(titles, default=0)}", len(titles))
    if header is not None:
        keys = _keys(header, f"{name}, {unit} {head[start][0]}", request)
        least = max(index for index, cell in enumerate(header) if cell.strip()) + 1
        head = head[start + 1 :]
        if not delimiter:
            keys += tuple(range(len(keys), max((len(cells) for _, cells in head), default=0)))
    else:
        head = head[start:]
        full = [cells for _, cells in head if filled(cells)] or [[""]]
        least = usual_width(full)[0] if delimiter else max(map(len, full))
        keys = tuple(range(least)) if least > 1 else ("text",)
    width = len(keys)
    lone = keys[0] if width == 1 and keys[0] != "text" else None

    for number, cells in chain(head, rows):
        where = f"{name}, {unit} {number}"
        if not (cells and cells[0].strip()) and not filled(cells):
            if not (request.keep_blank and len(cells) >= least):
                request.notes.add(EMPTY_ROWS, where)
                continue
        elif cells == header and width > 1:
            request.notes.add("Repeats of the header were skipped", where)
            continue
        if len(cells) != width:
            if delimiter and width == 1 and filled(cells[1:]) and delimiter != "\t":
                request.notes.add(f"In a table of one column, {delimiter!r} was read as part of the text", where)
                cells = [delimiter.join(cells)]
            elif filled(cells[width:]) or (delimiter and len(cells) < least):
                raise _ragged(where, len(cells), keys, header is not None, delimiter)
            cells = cells + [""] * (width - len(cells))
        values = dict(zip(keys, cells, strict=False))
        if lone is not None and not request.knows(str(lone)):
            values["text"] = values[lone]
        yield Record(values, keys, where)


def _keys(header: Sequence[str], where: str, request: Request) -> tuple[str | int, ...]:
    """The columns' names. One that has none, or an earlier one's, goes by its index."""
    keys: dict[str | int, None] = {}
    for index, cell in enumerate(header):
        name = cell.strip().lstrip("\ufeff")
        if name in keys and request.knows(name) and not request.by_index:
            raise DataError(f"{where}: two columns are named {name!r}. Rename one, or choose the column by its index.")
        keys[index if not name or name in keys else name] = None
    return tuple(keys)


def _ragged(where: str, count: int, keys: Sequence[str | int], named: bool, delimiter: str | None) -> DataError:
    wanted = f"the header has {len(keys)} ({listing(keys)})" if named else f"most rows have {len(keys)}"
    mark = {"\t": "tab", ",": "comma", ";": "semicolon"}.get(delimiter or "", repr(delimiter))
    if not delimiter:
        remedy = "Name the column in the header, or clear the cell."
    elif count > len(keys):
        remedy = f"A {mark} inside the text would cause this. Quote the cell, or save the file as JSONL."
    else:
        remedy = (
            f"A missing {mark}, or a line break inside the text, would cause this. Add the cell, or quote the text."
        )
    return DataError(f"{where}: {count} cell{'s' * (count != 1)}, but {wanted}.\n{remedy}")
