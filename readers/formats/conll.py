"""Files with a word on each line and a blank line after each sentence: CoNLL columns and CoNLL-U."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from typing import Any

from multihead.core.errors import DataError
from multihead.core.records import Record
from multihead.readers.formats.delimited import Row, usual_width
from multihead.readers.formats.lines import LineReader
from multihead.readers.formats.options import MAX_BYTES, ReadOptions, too_large

FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
BLANK = "_"
FILLERS = (BLANK, "-")
SPAN_TAG = re.compile(r"[OBI]|[BIESLUM][-_][^\s\x02]+")
_SAMPLE_LINES = 2000
_COMMENT = re.compile(r"# *([\w.:-]+(?: [\w.:-]+)?) += (.*)")
# Comments that have columns: GermEval's source and date, and MultiCoNER's id and domain.
_SOURCE = re.compile(r"(#\t.*\t\[\d{4}-\d\d-\d\d\]|# id [\da-f-]{8,}(\s+\w+=\S*)*)\s*")
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")
_WORD_HEADINGS = {"word", "words", "token", "tokens", "form", "text"}
_TAG_HEADINGS = {"tag", "tags", "label", "labels", "ner", "pos", "chunk"}


@dataclass(frozen=True, slots=True)
class ConlluRecord(Record):
    """A sentence with all that its file says. `nodes` has the cells of each word, multiword range and empty node."""

    comments: Sequence[str]
    nodes: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Layout:
    """What the first lines of a file of CoNLL columns show.

    `words` and `tags` are the default columns. With `numbered`, the first column counts each sentence's words. With
    `nested`, a later column holds spans that lie inside those of `tags`.
    """

    width: int
    words: int = 0
    tags: int | None = None
    numbered: bool = False
    nested: bool = False

    @classmethod
    def of(cls, sample: Sequence[str]) -> "Layout":
        lines = (cells_of(line) for line in sample if not line.startswith(("-DOCSTART-", "#")))
        sentences = [list(rows) for full, rows in groupby(lines, bool) if full]
        if sentences and _names_columns(sentences[0][0]):
            del sentences[0][0]
        width, _ = usual_width(rows := list(chain.from_iterable(sentences)))
        if width < 2:
            return cls(width)
        columns, last = list(zip(*(row for row in rows if len(row) == width), strict=True)), width - 1
        spans = [at for at, column in enumerate(columns) if all(map(SPAN_TAG.fullmatch, column))]
        if spans == [0] and width == 2 and _span_labels(columns[0]):
            return cls(width, words=1, tags=0)
        if 1 in spans or not _counts_words(sentences):
            return cls(width, tags=last)
        if spans and sum(cell in FILLERS for cell in columns[last]) >= len(columns[last]) / 4:
            last = spans[-1]
        nested = last in spans and last - 1 in spans and _is_inner_layer(columns[last], columns[last - 1])
        return cls(width, 1, last - nested if width > 2 else None, numbered=True, nested=nested)


def cells_of(line: str) -> list[str]:
    """Only tabs and plain spaces part columns: any other kind of space can be a word."""
    line = line.rstrip(" \t\r\n")
    if "\t" in line:
        first, *others = line.split("\t")
        return [first.strip(" "), *(cell.strip(" ") for cell in others if cell)]
    return [cell for cell in line.split(" ") if cell]


def is_heading(cells: list[str]) -> bool:
    known = all(cell.lower() in _WORD_HEADINGS or cell.lower() in _TAG_HEADINGS for cell in cells)
    return len(cells) > 1 and known and cells[0].lower() != "pos"


def is_comment(line: str, *, numbered: bool) -> bool:
    """Unless each word's line starts with its number, a `#` may be a word."""
    if not line.startswith("#"):
        return False
    return numbered or bool(_SOURCE.fullmatch(line) or ("\t" not in line.rstrip() and _COMMENT.match(line)))


def is_word(node: Sequence[str]) -> bool:
    """Whether a line of CoNLL-U is part of the tree, as a range (2-3) and an empty node (8.1) are not."""
    return not _NOT_A_WORD.fullmatch(node[0].strip())


def _names_columns(cells: list[str]) -> bool:
    """Whether this is a header, perhaps with a name of its own for a column that comes before the words."""
    names = [cell.lower() for cell in cells[1:]]
    return is_heading(cells) or not (_WORD_HEADINGS.isdisjoint(names) or _TAG_HEADINGS.isdisjoint(names[1:]))


def _counts_words(sentences: Sequence[Sequence[Sequence[str]]]) -> bool:
    firsts = [[row[0] for row in rows] for rows in sentences]
    steps = [_follows(*pair) for cells in firsts for pair in pairwise(cells)]
    return sum(steps) > 0.9 * len(steps)


def _follows(before: str, cell: str) -> bool:
    return before.isdecimal() and len(before) < 10 and cell == str(int(before) + 1)


def _span_labels(tags: Sequence[str]) -> set[str]:
    return {tag[2:] for tag in tags} - {""}


def _is_inner_layer(inner: Sequence[str], outer: Sequence[str]) -> bool:
    """Names within names share their labels with the outer ones, as names within phrases do not."""
    within = all(tag == "O" or around != "O" for tag, around in zip(inner, outer, strict=True))
    return within and (set(inner) == {"O"} or not _span_labels(inner).isdisjoint(_span_labels(outer)))


def _sentences(lines: LineReader) -> Iterator[list[tuple[int, str]]]:
    """Each sentence's lines, with their numbers."""
    sentence: list[str] = []
    first = size = 0
    for line in chain(lines, [""]):
        if line.strip(" \t\r\n") and not line.startswith("-DOCSTART-"):
            first, size = first or lines.number, size + len(line)
            if size > MAX_BYTES:
                raise too_large(f"{lines.name}, line {first}", "End each sentence with a blank line.")
            sentence.append(line)
        elif sentence:
            yield list(enumerate(sentence, first))
            sentence, first, size = [], 0, 0


def _columns(rows: list[Row], width: int, name: str, remedy: str) -> list[list[str]]:
    for number, cells in rows:
        if len(cells) != width:
            found = f"{len(cells)} column{'s' * (len(cells) != 1)} in {' '.join(cells)!r:.80}"
            raise DataError(f"{name}, line {number}: {found}, but a word's line has {width}. {remedy}")
    return [list(column) for column in zip(*(cells for _, cells in rows), strict=True)]


def read_conll(lines: LineReader, options: ReadOptions) -> Iterator[Record]:
    """Columns go by index, and by name if the first line is a header. The default ones are also `words` and `tags`."""
    layout = Layout.of(lines.peek(_SAMPLE_LINES))
    sample = [line for line in lines.peek() if line.strip() and not line.startswith(("-DOCSTART-", "#"))]
    width, tabs = layout.width, bool(sample) and all("\t" in line for line in sample)
    names: list[str] | None = None
    for sentence in _sentences(lines):
        rows: list[Row] = []
        for number, line in sentence:
            remark = tabs and line[:2] == "# " and "\t" not in line
            if (rows and not layout.numbered) or not (remark or is_comment(line, numbered=layout.numbered)):
                rows.append((number, cells_of(line)))
        if rows and names is None:
            named = options.header or (options.header is None and _names_columns(rows[0][1]))
            names, width = rows.pop(0)[1] if named else [], width or len(cells_of(sentence[-1][1]))
            defaults = _default_columns(layout, names, width)
            if layout.nested and not options.by_index and not options.keep_blank and not named:
                what = f"Of two layers of spans, the outer one is read. Set `label` to {layout.tags} to settle it"
                options.notes.add(what, f"{lines.name}, line {rows[0][0]}")
        if not rows:
            continue
        remedy = "Give each word all its columns, with tabs between them if a word holds a space."
        columns, where = _columns(rows, width, lines.name, remedy), f"{lines.name}, line {rows[0][0]}"
        if layout.numbered and columns[0].count(columns[0][0]) > 1:
            options.notes.add("The words' numbers start again within a sentence. End each with a blank line", where)
        values: dict[Any, Any] = dict(enumerate(columns))
        values |= {key: columns[at] for key, at in defaults.items()} | dict(zip(names or (), columns, strict=False))
        yield Record(values, tuple(range(width)), where)


def _default_columns(layout: Layout, names: Sequence[str], width: int) -> dict[str, int]:
    """Where the words and the tags are. A header has the last word."""
    words = [at for at, name in enumerate(names[:width]) if name.lower() in _WORD_HEADINGS]
    tags = [at for at, name in enumerate(names[:width]) if name.lower() in _TAG_HEADINGS]
    if words and (words[0], width - 1) != (layout.words, layout.tags) and tags:
        return {"words": words[0], "tags": tags[-1]}
    last = layout.tags if layout.width or width < 2 else width - 1
    return {"words": layout.words} | ({} if last is None else {"tags": last})


def read_conllu(lines: LineReader, options: ReadOptions) -> Iterator[Record]:
    """The columns hold the syntactic words only."""
    for sentence in _sentences(lines):
        comments = [line.rstrip("\r\n") for _, line in sentence if line.startswith("#")]
        nodes = [
            (number, line.rstrip(" \t\r\n").split("\t") if "\t" in line else cells_of(line))
            for number, line in sentence
            if not line.startswith("#")
        ]
        rows = [(number, cells) for number, cells in nodes if is_word(cells)]
        if not rows:
            continue
        columns = _columns(rows, len(FIELDS), lines.name, "CoNLL-U has tabs between them, and _ for an empty one.")
        for expected, (number, cells) in enumerate(rows, 1):
            if cells[0].strip() != str(expected):
                raise DataError(
                    f"{lines.name}, line {number}: the word's id is {cells[0]!r:.40}, where {expected} is due. "
                    "Number each sentence's words from 1, and end it with a blank line."
                )
        facts = {found[1]: found[2].strip() for found in map(_COMMENT.match, comments) if found}
        values: dict[str, Any] = dict(zip(FIELDS, columns, strict=True))
        values |= {"words": values["form"], "tags": values["upos"], "sent_id": facts.get("sent_id")}
        values["text"] = facts.get("text") or " ".join(values["form"])
        yield ConlluRecord(values, FIELDS, f"{lines.name}, line {rows[0][0]}", comments, [cells for _, cells in nodes])
