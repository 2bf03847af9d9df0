"""Rows of text cells become records, the same way for TSV, CSV and spreadsheets. The header is found here too."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from multihead.core.errors import DataError, listing
from multihead.core.records import Record
from multihead.readers.formats.delimited import Row, usual_width
from multihead.readers.formats.lines import SAMPLE_LINES
from multihead.readers.formats.options import EMPTY_ROWS, ReadOptions

TITLE_ROWS = 20
_NAME = re.compile(r"[^\W\d][\w-]{0,30}( [\w-]{1,20})?")
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")


def read_table(rows: Iterator[Row], name: str, options: ReadOptions, delimiter: str | None = None) -> Iterator[Record]:
    """`delimiter` is None for a sheet, whose rows leave out the empty cells at their end."""
    unit = "line" if delimiter else "row"
    head = list(islice(rows, SAMPLE_LINES))
    place = _find_header(head, options, name)
    header = None if place is None else head[place][1]
    start = _count_title_rows(head, options) if place is None else place
    titles = [number for number, cells in head[:start] if count_filled(cells)]
    options.notes.add("Rows above the table were skipped", f"{name}, {unit} {min(titles, default=0)}", len(titles))
    if header is not None:
        keys = _keys(header, f"{name}, {unit} {head[start][0]}", options)
        least = max(index for index, cell in enumerate(header) if cell.strip()) + 1
        head = head[start + 1 :]
        if not delimiter:
            keys += tuple(range(len(keys), max((len(cells) for _, cells in head), default=0)))
    else:
        head = head[start:]
        full = [cells for _, cells in head if count_filled(cells)] or [[""]]
        least = usual_width(full)[0] if delimiter else max(map(len, full))
        keys = tuple(range(least)) if least > 1 else ("text",)
    width, order = len(keys), keys
    names = list(map(_plain_name, header or ())) if width > 1 else []
    lone = keys[0] if width == 1 and keys[0] != "text" else None

    for number, cells in chain(head, rows):
        where = f"{name}, {unit} {number}"
        if not (cells and cells[0].strip()) and not count_filled(cells):
            if not (options.keep_blank and len(cells) >= least):
                options.notes.add(EMPTY_ROWS, where)
                continue
        elif _plain_name(cells[0]) in names and (repeated := _repeat_of(names, cells, options, same=cells == header)):
            options.notes.add("Repeats of the header were skipped", where)
            order = (*(keys[place] for place in repeated), *keys[len(repeated) :])
            continue
        if len(cells) != width:
            if delimiter and width == 1 and count_filled(cells[1:]) and delimiter != "\t":
                options.notes.add(f"In a table of one column, {delimiter!r} was read as part of the text", where)
                cells = [delimiter.join(cells)]
            elif count_filled(cells[width:]) or (delimiter and len(cells) < least):
                raise _ragged(where, len(cells), keys, header is not None, delimiter)
            cells = cells + [""] * (width - len(cells))
        values = dict(zip(order, cells, strict=False))
        if lone is not None and not options.is_known(str(lone)):
            values["text"] = values[lone]
        yield Record(values, keys, where)


def _plain_name(cell: str) -> str:
    return cell.lstrip("\ufeff").strip().lower()


def _repeat_of(names: list[str], cells: Sequence[str], options: ReadOptions, *, same: bool) -> list[int]:
    """If the row is the header of another file that was joined on, the place of each of its columns in the first."""
    found = list(map(_plain_name, cells))
    if not (same or options.count_known(found)) or sorted(found) != sorted(names):
        return []
    places = {name: iter([place for place, other in enumerate(names) if other == name]) for name in names}
    return [next(places[name]) for name in found]


def _keys(header: Sequence[str], where: str, options: ReadOptions) -> tuple[str | int, ...]:
    """The columns' names. One that has none, or an earlier one's, goes by its index."""
    keys: dict[str | int, None] = {}
    for index, cell in enumerate(header):
        name = cell.strip().lstrip("\ufeff")
        if name in keys and options.is_known(name) and not options.by_index:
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


def count_filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _find_header(rows: Sequence[Row], options: ReadOptions, name: str) -> int | None:
    """The header's place among a table's first rows, or None if they are all data."""
    places = [place for place, (_, cells) in enumerate(rows) if count_filled(cells)]
    if options.header is False or not places:
        return None
    table = [rows[place][1] for place in places]
    width, _ = usual_width(table)
    known = [options.count_known(cells) for cells in table[:TITLE_ROWS]]
    for index in sorted(range(len(known)), key=lambda index: -known[index]):
        if known[index] and _is_header(table, index, known[index], options):
            return places[index]

    first = next((at for at, cells in enumerate(table[:TITLE_ROWS]) if count_filled(cells) > min(1, width - 1)), 0)
    if options.header or (width > 1 and not options.by_index):
        return places[first]
    cells, columns = table[first], list(zip(*table[first + 1 :], strict=False))
    if not columns or not all(_NAME.fullmatch(cell.strip()) for cell in cells if cell.strip()):
        return None
    where = f"{name}, line {rows[places[first]][0]}"
    pairs = [(cell, column) for cell, column in zip(cells, columns, strict=False) if cell.strip()]
    if any(all(_NUMBER.fullmatch(value.strip()) for value in column) for _, column in pairs):
        options.notes.add("A row of names above numbers was taken for a header; set `header` to settle it", where)
        return places[first]
    if width > 1 and len(table) > 5 and not any(cell in column for cell, column in pairs):
        options.notes.add("A first row that looks like a header was read as data; set `header` to settle it", where)
    return None


def _count_title_rows(rows: Sequence[Row], options: ReadOptions) -> int:
    """How many rows of a table with no header are a title: those above an empty row, if all below are fuller."""
    table = [cells for _, cells in rows]
    counts = [count_filled(cells) for cells in table[:TITLE_ROWS]]
    gap = next((at for at in range(1, len(counts)) if counts[at - 1] and not counts[at]), 0)
    below = [cells for cells in table[gap:] if count_filled(cells)]
    # To predict, a row that has all its cells is an input, however many of them are empty.
    size = len if options.keep_blank else count_filled
    return gap if gap and below and max(map(size, table[:gap])) < min(map(size, below)) else 0


def _is_header(table: Sequence[Sequence[str]], index: int, known: int, options: ReadOptions) -> bool:
    """Whether a row that holds some of the usual names is the header, and not data that happens to."""
    cells = table[index]
    if known > 1:
        return not options.by_index or cells not in table[:index]
    if any(len(above) >= len(cells) and count_filled(above) >= max(2, count_filled(cells)) for above in table[:index]):
        return False
    if count_filled(cells) == 1:
        wider = [row for row in table[index + 1 :] if count_filled(row) > 1]
        if any(options.is_known(cell) for row in wider[:TITLE_ROWS] for cell in row):
            return False
        return index == 0 or len(cells) > 1
    if options.header or not options.by_index:
        return True
    recurs = any(
        options.is_known(cell) and cell == other
        for row in table[index + 1 :]
        if row != cells
        for cell, other in zip(cells, row, strict=False)
    )
    return not recurs and all(len(cell.split()) <= 2 for cell in cells)
