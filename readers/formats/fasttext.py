"""fastText's lines, in which each word that starts with `__label__` is a label and the rest is the text."""

import re
from collections.abc import Iterator

from multihead.core.records import Record
from multihead.readers.formats.lines import LineReader
from multihead.readers.formats.options import EMPTY_ROWS, ReadOptions

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")


def is_labelled(line: str) -> bool:
    """A comma inside the label would make the line a row of CSV."""
    found = _LABEL.search(line)
    return found is not None and "," not in found[1][:-1]


def read_fasttext(lines: LineReader, options: ReadOptions) -> Iterator[Record]:
    """`label` is a list for a line that has several, and None for one that has none."""
    for line in lines:
        if line.isspace() and not options.keep_blank:
            options.notes.add(EMPTY_ROWS, lines.where)
            continue
        labels = list(dict.fromkeys(label.removesuffix(",") for label in _LABEL.findall(line)))
        label = labels if len(labels) > 1 else next(iter(labels), None)
        yield Record({"label": label, "text": _LABEL.sub("", line).strip()}, ("label", "text"), lines.where)
