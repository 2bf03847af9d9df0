"""Tells a text file's format and delimiter from its extension and its first lines."""

import re
from collections.abc import Sequence

from multihead.readers.formats.conll import FIELDS, SPAN_TAG, Layout, cells_of, is_comment, is_heading
from multihead.readers.formats.delimited import DELIMITERS, sample_rows, unquote, usual_width
from multihead.readers.formats.fasttext import is_labelled
from multihead.readers.formats.json_files import is_json
from multihead.readers.formats.options import ReadOptions
from multihead.readers.formats.table import TITLE_ROWS

_CONLL = (".conll", ".iob", ".iob2", ".bio", ".bmes")
_PLAIN_TAG = re.compile(r"[^\sa-z\x02\x80-\U0010ffff]+")
_JSON_START = re.compile(r'\s*(\[\s*)*\{\s*"(?:[^"\\]++|\\.)*+"\s*:|\s*\[(\s*\[)*\s*"[^"]*"\s*,\s*["\d]|\[{20}')


def detect_format(sample: Sequence[str], suffix: str, options: ReadOptions) -> str:
    full = [line for line in sample if line.strip()]
    kind = _format_by_layout(sample, full, suffix, options)
    # A table with a header, or one whose columns the user counts, may have labels in fastText's style too.
    unnamed = kind in ("tsv", "csv") and not options.by_index and any(map(is_labelled, full[:1]))
    if options.wants_labels and (kind == "lines" or unnamed) and sum(map(is_labelled, full)) >= len(full) / 2 > 0:
        return "fasttext"
    return kind


def _format_by_layout(sample: Sequence[str], full: Sequence[str], suffix: str, options: ReadOptions) -> str:
    if suffix == ".csv" or options.delimiter:
        return "csv"
    if suffix in (".json", ".jsonl", ".ndjson") or (suffix != ".tsv" and _JSON_START.match("".join(full[:5]))):
        return json_layout(full, suffix)
    if suffix == ".conllu" or _is_conllu(full):
        return "conllu"
    if suffix in _CONLL or _is_conll(sample, options):
        return "conll"
    if suffix in (".tsv", ".tab") or any(_count_known_names(sample, mark, options) for mark in DELIMITERS):
        return "tsv"
    width, share = usual_width(sample_rows(sample, "\t"))
    if width > 1 and share > (0.9 if options.keep_blank else 0.5):
        return "tsv"
    # Sentences have commas too, so only a user who counts columns in labelled data makes this a table.
    counted = options.by_index and not options.keep_blank
    return "csv" if counted and any(_evenness(sample, mark) > 0.9 for mark in ";,") else "lines"


def json_layout(full: Sequence[str], suffix: str) -> str:
    """Whether JSON, given its first lines that are not blank, is one document or has a record on each line."""
    first = full[0].strip() if full else ""
    if len(full) > 1 and (is_json(first) or (is_json(full[1]) and is_json(full[-1]) and not first.startswith("["))):
        return "jsonl"
    whole = first in ("[", "{") or re.match(r'\[\s*\{|\{\s*"(data|version)"', first)
    return "jsonl" if suffix in (".jsonl", ".ndjson") and not whole else "json"


def detect_delimiter(sample: Sequence[str], usual: str, options: ReadOptions) -> str:
    """The mark that sets the usual names apart, or failing that, the one that gives the most even rows."""
    marks = usual + DELIMITERS.replace(usual, "")
    named = max(marks, key=lambda mark: _count_known_names(sample, mark, options))
    if _count_known_names(sample, named, options):
        return named
    first = next((line for line in sample if line.strip()), "")
    mislabelled = options.by_index and not options.keep_blank and not any("\t" in line for line in sample)
    if (usual == "\t" and not mislabelled) or options.is_known(unquote(first.strip())):
        return usual
    # Semicolons come before commas, since a file that has them in every row has its commas in texts and numbers.
    best = max(DELIMITERS, key=lambda mark: _evenness(sample, mark))
    return best if _evenness(sample, best) > 0.5 else usual


def _evenness(sample: Sequence[str], mark: str) -> float:
    """The share of rows that have the usual number of cells, if this mark makes a table of them."""
    rows = sample_rows(sample, mark)
    width, share = usual_width(rows)
    cuts_quotes = mark != "\t" and rows and all(any(cell.count('"') % 2 for cell in row) for row in rows)
    return share if width > 1 and not cuts_quotes else 0


def _count_known_names(sample: Sequence[str], mark: str, options: ReadOptions) -> int:
    """How many usual names the best header has that this mark gives, in a table of several columns."""
    rows = sample_rows(sample[: 3 * TITLE_ROWS], mark)
    best = 0
    for index, row in enumerate(rows[:TITLE_ROWS]):
        known = options.count_known(map(unquote, row)) if len(row) > 1 else 0
        width, share = usual_width(rows[index:])
        if known > 1 or (width == len(row) and (index == 0 or (share == 1 and 2 * index < len(rows)))):
            best = max(best, known)
    return best


def _is_conllu(full: Sequence[str]) -> bool:
    rows = [line.rstrip().split("\t") for line in full if not line.startswith("#")]
    if not rows or rows[0][0] not in ("1", "1-2", "1-3", "0.1") or usual_width(rows)[0] != len(FIELDS):
        return False
    heads = [row[6] for row in rows if len(row) == len(FIELDS)]
    return all(re.fullmatch(r"\d+|_", head) for head in heads) and any("_" in row for row in rows)


def _is_conll(sample: Sequence[str], options: ReadOptions) -> bool:
    if any(line.startswith("-DOCSTART-") for line in sample):
        return True
    tagging = "tags" in options.names
    layout = Layout.of(sample)
    rows = [cells_of(line) for line in sample if line.strip() and not is_comment(line, numbered=layout.numbered)]
    rows = rows[1:] if rows and is_heading(rows[0]) else rows
    width, share = usual_width(rows)
    rows = [row for row in rows if len(row) == width]
    if width < 2 or share < 0.75 or sum(" " in "".join(row) or "\x02" in row[0] for row in rows) > len(rows) / 5:
        return False
    column = layout.tags if tagging and layout.width == width and layout.tags is not None else -1
    tags = [row[column] for row in rows]
    if all(map(SPAN_TAG.fullmatch, tags)) and (tagging or any(len(tag) > 1 for tag in tags)):
        return True
    has_breaks = "\n\n" in "".join("x" if line.strip() else "\n\n" for line in sample).strip()
    if not tagging or not has_breaks:
        return False
    return not options.keep_blank or all(map(_PLAIN_TAG.fullmatch, tags))
