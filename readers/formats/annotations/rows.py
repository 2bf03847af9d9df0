"""Finds the rows that a tool wrote among a source's records, whatever the file's format."""

from collections.abc import Callable, Iterator
from itertools import groupby

from multihead.core.records import Record
from multihead.readers.formats.annotations import doccano, label_studio, prodigy
from multihead.readers.formats.options import ReadOptions

Converter = Callable[[Iterator[Record], ReadOptions], Iterator[Record]]

_TOOLS = (
    (label_studio.is_task, label_studio.read_tasks),
    (label_studio.is_flat_row, label_studio.read_flat_rows),
    (prodigy.is_question, prodigy.read_questions),
    (doccano.is_document, doccano.read_documents),
)
# Every such row has one of these. Looking for them first spares a million plain rows the tests above.
_TELLING_KEYS = frozenset(("data", "annotation_id", "answer", "entities"))


def as_plain_records(records: Iterator[Record], options: ReadOptions) -> Iterator[Record]:
    """Other records pass unchanged. With `keep_blank`, none is skipped."""
    for convert, alike in groupby(records, _converter):
        yield from convert(alike, options)


def _converter(record: Record) -> Converter:
    if _TELLING_KEYS.isdisjoint(record.values):
        return _unchanged
    return next((convert for is_its_own, convert in _TOOLS if is_its_own(record.values)), _unchanged)


def _unchanged(records: Iterator[Record], options: ReadOptions) -> Iterator[Record]:
    return records
