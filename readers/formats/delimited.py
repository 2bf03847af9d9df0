"""Splits TSV and CSV into cells.

The `csv` module does not serve here: its limit on a cell's size can only be raised for the whole process, and it
merges rows in silence where a quotation mark is a plain character.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from multihead.core.errors import DataError
from multihead.readers.formats.lines import LineReader
from multihead.readers.formats.options import MAX_BYTES, ReadOptions, too_large

Row = tuple[int, list[str]]
DELIMITERS = "\t;,|"
_INSIDE = re.compile(r'(?:[^"]++|"")*+')
_QUOTED = re.compile(r' *"((?:[^"]++|"")*+)" *')
_OPENING = re.compile(' *"')
_LOOK_AHEAD = 1000
_QUOTES_KEPT = "Quotation marks that may be quoting were kept as text; set `quoting` to true or false to settle it"


def _split_row(line: str, delimiter: str, more: Callable[[], str]) -> tuple[list[str], int] | None:
    """A row's cells, still in their quotes, and how many further lines it took from `more`.

    None if a quoted cell runs on past its line and is never properly closed.
    """
    cells, at, taken = [], 0, 0
    while True:
        start, before = at, []
        if opening := _OPENING.match(line, at):
            at, size = opening.end(), 0
            while (at := _INSIDE.match(line, at).end()) == len(line):  # type: ignore[union-attr]
                before.append(line[start:])
                size += len(line)
                line, start, at, taken = more(), 0, 0, taken + 1
                if not line or size > MAX_BYTES:
                    return None
        end = line.find(delimiter, at)
        cell = line[start:end] if end >= 0 else line[start:].rstrip("\r\n")
        if before and not _QUOTED.fullmatch(cell := "".join(before) + cell):
            return None
        cells.append(cell)
        if end < 0:
            return cells, taken
        at = end + 1


def unquote(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell


def sample_rows(sample: Sequence[str], delimiter: str, *, check_spans: bool = True) -> list[list[str]]:
    """The rows of some lines, still in their quotes and without the empty ones, read so that nothing can fail."""
    rows, at = [], 0
    while at < len(sample):
        line, following = sample[at], (sample[index] for index in range(at + 1, len(sample)))
        found = _split_row(line, delimiter, lambda rest=following: next(rest, ""))  # type: ignore[misc]
        if found is None or (check_spans and _swallows_rows(sample[at : at + 1 + found[1]], found[0], delimiter)):
            found = line.rstrip("\r\n").split(delimiter), 0
        if line.strip():
            rows.append(found[0])
        at += 1 + found[1]
    return rows


def usual_width(rows: Sequence[Sequence[str]]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    width, count = max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(0, 0))
    return width, count / max(1, len(rows))


def _swallows_rows(spanned: Sequence[str], cells: Sequence[str], delimiter: str) -> bool:
    """Whether the lines of a TSV row that seems to span several are each a whole row by themselves."""
    if delimiter != "\t" or len(spanned) == 1 or len(cells) == 1 or any('""' in cell[1:-1] for cell in cells):
        return False
    return all(line.count("\t") + 1 >= len(cells) for line in spanned if line.strip())


def _uses_quoting(sample: Sequence[str]) -> bool | None:
    """Whether a TSV was written with CSV's quoting; None if it reads as well either way."""
    rows = sample_rows(sample, "\t", check_spans=False)
    quoted = [cell for row in rows for cell in row if '"' in cell]
    # Some programs quote every text.
    whole_column = len(rows) > 1 and any(all('"' in cell for cell in column) for column in zip(*rows, strict=False))
    if all(map(_QUOTED.fullmatch, quoted)) and (whole_column or any('""' in cell[1:-1] for cell in quoted)):
        return True
    rows = sample_rows(sample, "\t")
    marked = [_QUOTED.fullmatch(cell) for row in rows for cell in row if '"' in cell]
    needed = sum(1 for match in marked if match and _needs_quotes(match[0]))
    bare = marked.count(None)
    if needed or bare:
        return needed > bare
    # Excel quotes the cells that hold a comma, and no others.
    with_comma = {'"' in cell for row in rows for cell in row if "," in cell}
    return True if with_comma == {True} and all("," in cell for cell in quoted) else None


def _needs_quotes(cell: str) -> bool:
    return any(mark in cell.strip(" ")[1:-1] for mark in '"\t\r\n')


def read_rows(lines: LineReader, delimiter: str, options: ReadOptions) -> Iterator[Row]:
    """Each row's first line number and its cells. A TSV's kind of quoting is settled at its first quotation mark."""
    quoting = True if options.quoting is None and delimiter != "\t" else options.quoting
    guessed, settled = quoting is None, quoting is not None
    for line in lines:
        number = lines.number
        if '"' in line and not settled:
            quoting, settled = _uses_quoting([line, *lines.peek(_LOOK_AHEAD)]), True
        if '"' not in line or quoting is False:
            yield number, line.rstrip("\r\n").split(delimiter)
            continue
        if guessed:
            cells = _split_leniently(line, lines, options, sure=bool(quoting))
        else:
            cells = _split_strictly(line, lines, delimiter)
        if quoting:
            yield number, [unquote(cell) if '"' in cell else cell for cell in cells]
            continue
        cells = [unquote(cell) if _needs_quotes(cell) else cell for cell in cells]
        if any(map(_QUOTED.fullmatch, cells)):
            options.notes.add(_QUOTES_KEPT, f"{lines.name}, line {number}")
        yield number, cells


def _split_strictly(line: str, lines: LineReader, delimiter: str) -> list[str]:
    first = lines.number
    found = _split_row(line, delimiter, lambda: next(lines, ""))
    if found is None:
        raise DataError(
            f"{lines.name}, line {first}: a cell opens with a quotation mark, and is not closed within the limit of "
            f"{MAX_BYTES // 1_000_000} MB.\nClose it, or set `quoting` to false if the mark is a plain character."
        )
    if found[1] and sum(map(len, found[0])) > MAX_BYTES:
        raise too_large(f"{lines.name}, line {first}")
    return found[0]


def _split_leniently(line: str, lines: LineReader, options: ReadOptions, *, sure: bool) -> list[str]:
    """A TSV row, whose quotation marks are plain characters wherever they do not work as quoting."""
    spanned = [line]

    def ahead() -> Iterator[str]:
        for count in (8, _LOOK_AHEAD, MAX_BYTES):
            for following in lines.peek(count)[len(spanned) - 1 :]:
                spanned.append(following)
                yield following

    found = _split_row(line, "\t", chain(ahead(), [""]).__next__)
    if found is not None and not sure and _swallows_rows(spanned, found[0], "\t"):
        options.notes.add(_QUOTES_KEPT, lines.where)
        found = None
    if found is None:
        return line.rstrip("\r\n").split("\t")
    for _ in range(found[1]):
        next(lines)
    return found[0]
