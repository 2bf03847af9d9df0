"""The options that a source is read with, and the limits that hold in every format."""

from dataclasses import dataclass, replace

from multihead.core.errors import DataError
from multihead.core.notes import Notes

MAX_BYTES = 10_000_000
MAX_DEPTH = 100
EMPTY_ROWS = "Empty rows were skipped"
_TELLING = (".tsv", ".csv", ".json", ".jsonl", ".parquet", ".xlsx", ".conll", ".conllu")


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read_records`, with `names` in lower case."""

    names: frozenset[str]
    by_index: bool
    notes: Notes
    format: str | None
    encoding: str | None
    header: bool | None
    delimiter: str | None
    quoting: bool | None
    keep_blank: bool
    borrowed: bool

    def knows(self, cell: str) -> bool:
        return cell.strip().lower() in self.names


def too_large(where: str) -> DataError:
    return DataError(
        f"{where}: the record is over the limit of {MAX_BYTES // 1_000_000} MB. "
        "Split it, or check that the file has its line breaks."
    )


def is_too_large(text: str) -> bool:
    return len(text) > MAX_BYTES // 4 and len(text.encode(errors="replace")) > MAX_BYTES


def loosen(options: ReadOptions, suffix: str, head: bytes) -> ReadOptions:
    """`head` is the file's first bytes."""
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
    if is_lines or (options.header is False and any(map(options.knows, cells))):
        options = replace(options, header=None)
    if suffix in _TELLING or options.keep_blank:
        options = replace(options, format=None)
    return options
