"""JSON with a record on each line, and JSON that is one document."""

from collections.abc import Iterator
from typing import Any

from multihead.core.errors import DataError, listing
from multihead.core.records import Record
from multihead.readers.formats.json_text import parse_values
from multihead.readers.formats.lines import Lines
from multihead.readers.formats.memory import read_objects, rows_of_columns, to_record
from multihead.readers.formats.request import EMPTY_ROWS, Request
from multihead.readers.formats.squad import is_squad, read_questions


def read_jsonl(lines: Lines, request: Request) -> Iterator[Record]:
    for line in lines:
        if line.isspace():
            request.notes.add(EMPTY_ROWS, lines.where)
        for value in parse_values(line, lines.name, lines.number, request.notes):
            if is_squad(value):
                yield from read_questions(value, lines.where)
            else:
                yield to_record(value, lines.where)


def read_json(lines: Lines, request: Request) -> Iterator[Record]:
    """An array of records, an object that wraps one, an object of columns, or SQuAD."""
    values = list(parse_values(lines.rest(), lines.name, 1, request.notes))
    items = _items(values[0], lines.name, request) if len(values) == 1 else values
    if request.format == "squad" or any(map(is_squad, items)):
        for number, item in enumerate(items, 1):
            yield from read_questions(item, f"{lines.name}, article {number}")
    else:
        yield from read_objects(items, lines.name, request)


def _items(document: Any, name: str, request: Request) -> list[Any]:
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or is_squad(document):
        return [document]
    parts = list(document.values())
    names, rows = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(rows, list) and all(_is_row(row, len(names)) for row in rows):
        return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    if any(map(request.knows, document)):
        if all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
            return [{key: column[index] for key, column in document.items()} for index in parts[0]]
        # A lone sentence is an object of lists too, but its words are not whole texts.
        if all(isinstance(part, list) for part in parts) and not _is_sentence(document):
            return list(rows_of_columns(document, name))
    arrays = [key for key, part in document.items() if isinstance(part, list) and part and isinstance(part[0], dict)]
    if any(request.knows(key) and key != "id" and key not in arrays for key in document):
        return [document]
    if len(arrays) > 1:
        raise DataError(f"{name} holds several lists of records ({listing(arrays)}). Give each a file of its own.")
    if not arrays and parts and all(isinstance(part, dict) and any(map(request.knows, part)) for part in parts):
        return [{"id": key, **part} for key, part in document.items()]
    return document[arrays[0]] if arrays else [document]


def _is_row(row: Any, width: int) -> bool:
    return isinstance(row, list) and len(row) == width


def _is_sentence(document: dict[str, list[Any]]) -> bool:
    words = document.get("words") or document.get("tokens")
    return bool(words) and all(isinstance(word, str) and len(word.split()) <= 1 for word in words or ())
