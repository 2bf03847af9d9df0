"""JSON with a record on each line, JSON that is one document, and the layouts of SQuAD and MRQA."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

from multihead.core.errors import DataError, listing
from multihead.core.notes import Notes
from multihead.core.records import Record
from multihead.readers.formats.json_document import read_document
from multihead.readers.formats.lines import LineReader
from multihead.readers.formats.memory import read_objects, rows_of_columns, to_record
from multihead.readers.formats.options import EMPTY_ROWS, MAX_DEPTH, ReadOptions

_NOT_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++')
_SPACE = re.compile(r"[\s\ufeff]*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPE = re.compile(r"\\(?:ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f]\w\w)|.)", re.IGNORECASE)


def read_jsonl(lines: LineReader, options: ReadOptions) -> Iterator[Record]:
    for line in lines:
        if line.isspace():
            options.notes.add(EMPTY_ROWS, lines.where)
        for value in parse_values(line, lines.name, lines.number, options.notes):
            if _is_squad(value):
                yield from _read_questions(value, lines.where, options)
            elif not _is_header(value, options):
                yield to_record(value, lines.where)


def read_json(lines: LineReader, options: ReadOptions) -> Iterator[Record]:
    """An array of records, an object that wraps one, an object of columns, or SQuAD."""
    values = list(parse_values(read_document(lines, options), lines.name, 1, options.notes))
    items = _items(values[0], lines.name, options) if len(values) == 1 else values
    items = [item for item in items if not _is_header(item, options)]
    if options.format == "squad" or any(map(_is_squad, items)):
        for number, item in enumerate(items, 1):
            yield from _read_questions(item, f"{lines.name}, article {number}", options)
    else:
        yield from read_objects(items, lines.name, options)


def _items(document: Any, name: str, options: ReadOptions) -> list[Any]:
    """The records of a document, in whichever layout it has them."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or _is_squad(document):
        return [document]
    parts = list(document.values())
    names, rows = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(rows, list) and all(_is_row(row, len(names)) for row in rows):
        return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    if any(map(options.is_known, document)):
        if all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
            return [{key: column[index] for key, column in document.items()} for index in parts[0]]
        # A lone sentence is an object of lists too, but its words are not whole texts.
        if all(isinstance(part, list) for part in parts) and not _is_sentence(document):
            return list(rows_of_columns(document, name))
    arrays = [key for key, part in document.items() if isinstance(part, list) and part and isinstance(part[0], dict)]
    if any(options.is_known(key) and key != "id" and key not in arrays for key in document):
        return [document]
    if len(arrays) > 1:
        raise DataError(f"{name} holds several lists of records ({listing(arrays)}). Give each a file of its own.")
    if not arrays and parts and all(isinstance(part, dict) and any(map(options.is_known, part)) for part in parts):
        return [{"id": key, **part} for key, part in document.items()]
    return document[arrays[0]] if arrays else [document]


def _is_row(row: Any, width: int) -> bool:
    return isinstance(row, list) and len(row) == width


def _is_sentence(document: dict[str, list[Any]]) -> bool:
    words = document.get("words") or document.get("tokens")
    return bool(words) and all(isinstance(word, str) and len(word.split()) <= 1 for word in words or ())


def _is_header(item: Any, options: ReadOptions) -> bool:
    """Whether this is the line that opens a file of MRQA, with the names of its data set and split."""
    is_alone = isinstance(item, dict) and item.keys() == {"header"}
    return is_alone and isinstance(item["header"], dict) and not options.is_known("header")


def _is_squad(item: Any) -> bool:
    """Whether this is an article or a paragraph of SQuAD."""
    if not isinstance(item, dict):
        return False
    return "qas" in item or (isinstance(item.get("paragraphs"), list) and all(map(_is_paragraph, item["paragraphs"])))


def _is_paragraph(item: Any) -> bool:
    return isinstance(item, dict) and ("qas" in item or "context" in item)


def _read_questions(item: Any, where: str, options: ReadOptions) -> Iterator[Record]:
    """`answers` is empty for a question that has no answer, and absent for one that is not labelled."""
    if isinstance(item, dict) and "qas" in item:
        yield from _read_paragraph(item, where, options)
    else:
        for number, paragraph in enumerate(_field(item, "paragraphs", list, where), 1):
            yield from _read_paragraph(paragraph, f"{where}, paragraph {number}", options)


def _read_paragraph(paragraph: Any, where: str, options: ReadOptions) -> Iterator[Record]:
    context = _field(paragraph, "context", str, where)
    for number, entry in enumerate(_field(paragraph, "qas", list, where), 1):
        place = f"{where}, question {number}"
        question = _field(entry, "question", str, place)
        values = {"id": entry.get("id", entry.get("qid")), "question": question, "context": context}
        if entry.get("is_impossible") is True:
            values["answers"] = []
        else:
            wanted = ("answers", *filter(options.is_known, entry))
            values |= {key: entry[key] for key in wanted if key in entry and key not in values}
        yield to_record(values, place)


def _field(holder: Any, key: str, kind: type, where: str) -> Any:
    if not isinstance(holder, dict) or not isinstance(holder.get(key), kind):
        wanted = "a list" if kind is list else "a string"
        raise DataError(f"{where}: SQuAD's layout needs {wanted} {key!r} here. Add it.")
    return holder[key]


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        keys = sorted(key for key, _ in pairs)
        twice = next(key for key, following in pairwise(keys) if key == following)
        raise ValueError(f"an object has the key {twice!r} twice")
    return values


_DECODER = json.JSONDecoder(object_pairs_hook=_unique, strict=False)


def is_json(line: str) -> bool:
    """Whether the line is one whole object or array."""
    try:
        return line.lstrip()[:1] in ("{", "[") and not _too_deep(line) and json.loads(line, strict=False) is not None
    except ValueError:
        return False


def _too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    return any(depth > MAX_DEPTH for depth in accumulate(1 if c in "[{" else -1 for c in _NOT_BRACKETS.sub("", text)))


def parse_values(text: str, name: str, line: int, notes: Notes) -> Iterator[Any]:
    """The values that follow one another in a text, which starts on the given line of its file."""
    if len(text) > MAX_DEPTH and _too_deep(text):
        raise DataError(f"{name}, line {line}: the JSON is nested past the limit of {MAX_DEPTH} levels. Flatten it.")
    if _SURROGATE.search(text):
        # Half of an emoji, as cutting a string in JavaScript leaves it, is not text that a tokenizer takes.
        whole = _ESCAPE.sub(lambda escape: r"\ufffd" if escape[1] else escape[0], text)
        notes.add("Halves of characters were replaced by U+FFFD", f"{name}, line {line}", int(whole != text))
        text = whole
    at = 0
    while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, at = _DECODER.raw_decode(text, at)
        except json.JSONDecodeError as error:
            at = min(error.pos, len(text.rstrip()))
            raise DataError(
                f"{name}, line {line + text.count(chr(10), 0, at)}: this is not valid JSON "
                f"({error.msg.removesuffix(' at')}, near {text[max(0, at - 20) : at + 20].strip()!r}). "
                "Mend it, or set `format` if the file is of another kind."
            ) from None
        except ValueError as error:
            raise DataError(f"{name}, line {line} or later: {error}. Mend the JSON.") from None
        yield value
