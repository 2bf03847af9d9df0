"""What a reader asks of a source, and the limits that hold in every format."""

from dataclasses import dataclass

from multihead.core.errors import DataError
from multihead.core.notes import Notes

MAX_BYTES = 10_000_000
MAX_DEPTH = 100
EMPTY_ROWS = "Empty rows were skipped"


@dataclass(frozen=True)
class Request:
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
