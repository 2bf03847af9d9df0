"""Files with a word on each line and a blank line after each sentence: CoNLL columns and CoNLL-U."""

import re
from collections.abc import Iterator
from typing import Any

from multihead.core.errors import DataError
from multihead.core.records import Record
from multihead.readers.formats.delimited import Row, usual_width
from multihead.readers.formats.lines import LineReader
from multihead.readers.formats.options import MAX_BYTES, ReadOptions, too_large

FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_COMMENT = re.compile(r"# *([\w.:-]+(?: [\w.:-]+)?) += (.*)")
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")
_WORD_HEADINGS = {"word", "words", "token", "tokens", "form", "text"}
_HEADINGS = _WORD_HEADINGS | {"tag", "tags", "label", "labels", "ner", "pos", "chunk"}


def cells_of(line: str) -> list[str]:
    """Only tabs and plain spaces part columns: any other kind of space can be a word."""
    line = line.rstrip(" \t\r\n")
    if "\t" in line:
        first, *others = line.split("\t")
        return [first.strip(" "), *(cell.strip(" ") for cell in others if cell)]
    return [cell for cell in line.split(" ") if cell]


def is_heading(cells: list[str]) -> bool:
    return len(cells) > 1 and all(cell.lower() in _HEADINGS for cell in cells) and cells[0].lower() != "pos"


def is_comment(line: str) -> bool:
    return line.startswith("#") and "\t" not in line.rstrip() and _COMMENT.match(line) is not None


def _sentences(lines: LineReader) -> Iterator[list[tuple[int, str]]]:
    sentence: list[tuple[int, str]] = []
    size = 0
    for line in lines:
        if line.strip(" \t\r\n") and not line.startswith("-DOCSTART-"):
            sentence.append((lines.number, line))
            size += len(line)
            if size > MAX_BYTES:
                raise too_large(f"{lines.name}, line {sentence[0][0]}")
        elif sentence:
            yield sentence
            sentence, size = [], 0
    if sentence:
        yield sentence


def _columns(rows: list[Row], width: int, name: str, remedy: str) -> list[list[str]]:
    for number, cells in rows:
        if len(cells) != width:
            found = f"{len(cells)} column{'s' * (len(cells) != 1)} in {' '.join(cells)!r:.80}"
            raise DataError(f"{name}, line {number}: {found}, but a word's line has {width}. {remedy}")
    return [list(column) for column in zip(*(cells for _, cells in rows), strict=True)]


def read_conll(lines: LineReader, options: ReadOptions) -> Iterator[Record]:
    """Columns go by index, and by name if the first line is a header. The first is also `words`, the last `tags`."""
    sample = [line for line in lines.peek() if line.strip() and not line.startswith(("-DOCSTART-", "#"))]
    width, _ = usual_width([cells_of(line) for line in sample])
    tabs = bool(sample) and all("\t" in line for line in sample)
    names: list[str] | None = None
    for sentence in _sentences(lines):
        while sentence and (is_comment(line := sentence[0][1]) or (tabs and line[:2] == "# " and "\t" not in line)):
            sentence.pop(0)
        rows = [(number, cells_of(line)) for number, line in sentence]
        if rows and names is None:
            names = rows.pop(0)[1] if options.header or (options.header is None and is_heading(rows[0][1])) else []
        if not rows:
            continue
        width = width or len(rows[0][1])
        remedy = "Give each word all its columns, with tabs between them if a word holds a space."
        columns = _columns(rows, width, lines.name, remedy)
        values: dict[Any, Any] = dict(enumerate(columns))
        values |= {"words": columns[0], "tags": columns[-1]} if width > 1 else {"words": columns[0]}
        values |= dict(zip(names or (), columns, strict=False))
        yield Record(values, tuple(range(width)), f"{lines.name}, line {rows[0][0]}")


def read_conllu(lines: LineReader, options: ReadOptions) -> Iterator[Record]:
    """Syntactic words only: ranges (2-3) and empty nodes (8.1) are not part of the tree."""
    for sentence in _sentences(lines):
        comments: dict[str, str] = {}
        rows = []
        for number, line in sentence:
            if not line.startswith("#"):
                cells = line.rstrip(" \t\r\n").split("\t") if "\t" in line else cells_of(line)
                if not _NOT_A_WORD.fullmatch(cells[0].strip()):
                    rows.append((number, cells))
            elif comment := _COMMENT.match(line):
                comments[comment[1]] = comment[2].strip()
        if not rows:
            continue
        columns = _columns(rows, len(FIELDS), lines.name, "CoNLL-U has tabs between them, and _ for an empty one.")
        for expected, (number, cells) in enumerate(rows, 1):
            if cells[0].strip() != str(expected):
                raise DataError(
                    f"{lines.name}, line {number}: the word's id is {cells[0]!r:.40}, where {expected} is due. "
                    "Number each sentence's words from 1, and end it with a blank line."
                )
        values: dict[str, Any] = dict(zip(FIELDS, columns, strict=True))
        values |= {"words": values["form"], "tags": values["upos"], "sent_id": comments.get("sent_id")}
        values["text"] = comments.get("text") or " ".join(values["form"])
        yield Record(values, FIELDS, f"{lines.name}, line {rows[0][0]}")
