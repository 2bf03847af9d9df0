"""The options that a source is read with, and the limits that hold in every format."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from multihead.core.errors import DataError
from multihead.core.notes import Notes

MAX_BYTES = 10_000_000
MAX_DEPTH = 100
EMPTY_ROWS = "Empty rows were skipped"
_TELLING_SUFFIXES = (".tsv", ".csv", ".json", ".jsonl", ".parquet", ".xlsx", ".conll", ".conllu")


@dataclass(frozen=True)
class ReadOptions:
    """How to read a source. An option of None is detected from the file.

    `names` are the column names that the caller would recognise, in lower case; they tell a header from data. With
    `by_index`, a first row is data unless it plainly is a header. With `keep_blank`, a blank input is a record like any
    other. `borrowed` says that the options were chosen for another file, and yield where this one plainly differs.
    Without `wants_labels`, no labels are picked out of a line of text. With `keep_rejected`, the rows that an
    annotation tool marks as rejected or repeated are read like any others.
    """

    notes: Notes
    names: frozenset[str] = frozenset()
    by_index: bool = False
    format: str | None = None
    encoding: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    quoting: bool | None = None
    keep_blank: bool = False
    borrowed: bool = False
    wants_labels: bool = True
    keep_rejected: bool = False

    def is_known(self, cell: str) -> bool:
        """Whether the cell spells the name of a column that the caller looks for."""
        return cell.strip().lower() in self.names

    def count_known(self, cells: Iterable[str]) -> int:
        return sum(map(self.is_known, cells))


def too_large(where: str, remedy: str = "Split it, or check that the file has its line breaks.") -> DataError:
    return DataError(f"{where}: the record is over the limit of {MAX_BYTES // 1_000_000} MB. {remedy}")


def is_too_large(text: str) -> bool:
    return len(text) > MAX_BYTES // 4 and len(text.encode(errors="replace")) > MAX_BYTES


def adapt_to_file(options: ReadOptions, suffix: str, head: bytes) -> ReadOptions:
    """Drops those of another file's options that plainly do not fit this one, whose first bytes are `head`."""
    is_utf8 = not head.isascii() and "\ufffd" not in head.decode(errors="replace")[:-1]
    if is_utf8:
        options = replace(options, encoding=None)
    first = head.decode(errors="ignore").replace("\0", "").lstrip("\ufeff").partition("\n")[0]
    # A file to predict may be plain lines whatever the training file was, and sentences have commas.
    maybe_lines = options.keep_blank and suffix not in (".csv", ".tsv")
    marks = options.delimiter or "\t,;|"
    cells = max((first.split(mark) for mark in marks if not (maybe_lines and mark in ",;")), key=len, default=[first])
    is_table = len(cells) > 1 and not first.lstrip().startswith(("{", "["))
    if not is_table:
        options = replace(options, delimiter=None)
    is_lines = maybe_lines and not is_table and suffix != ".xlsx"
    if is_lines or (options.header is False and any(map(options.is_known, cells))):
        options = replace(options, header=None)
    if suffix in _TELLING_SUFFIXES or options.keep_blank:
        options = replace(options, format=None)
    return options
