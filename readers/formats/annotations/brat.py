"""brat's standoff format: each document is a `.txt`, with its spans and relations in an `.ann` beside it."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from multihead.core.errors import DataError
from multihead.core.notes import Notes
from multihead.core.records import Record
from multihead.readers.formats.annotations.common import relations_between
from multihead.readers.formats.lines import read_lines
from multihead.readers.formats.options import ReadOptions

_SPAN = re.compile(r"(?P<id>T\S*)\t(?P<label>\S+) (?P<fragments>\d+ \d+(?:;\d+ \d+)*)\t(?P<text>.*)")
_RELATION = re.compile(r"R\S*\t(?P<label>\S+) [^\s:]+:(?P<subject>\S+) [^\s:]+:(?P<object>\S+)\s*")
_UNREAD = {"E": "events", "A": "attributes", "M": "attributes", "N": "normalizations", "*": "equivalences"}
_COLUMNS = ("id", "text", "spans", "relations")


def read_collection(folder: Path, texts: Sequence[Path], options: ReadOptions) -> Iterator[Record]:
    """`texts` are the documents below the folder."""
    for path in texts:
        if not path.exists():
            options.notes.add("Annotations with no .txt beside them were skipped", str(path.with_suffix(".ann")))
        elif options.keep_blank or path.with_suffix(".ann").is_file():
            yield read_document(path, path.relative_to(folder).with_suffix("").as_posix(), options)
        else:
            options.notes.add("Texts with no .ann beside them were skipped", str(path))


def read_document(path: Path, id: str, options: ReadOptions) -> Record:
    """`path` is either of the document's two files. To predict, only the text is read."""
    text_file, standoff = path.with_suffix(".txt"), path.with_suffix(".ann")
    text = "".join(read_lines(text_file, options))
    spans, relations = ([], []) if options.keep_blank else _annotations(standoff, text, options)
    return Record(dict(zip(_COLUMNS, (id, text, spans, relations), strict=True)), _COLUMNS, str(standoff))


def _annotations(path: Path, text: str, options: ReadOptions) -> tuple[list[Any], list[Any]]:
    spans, links = {}, []
    for number, line in enumerate((line.rstrip("\r\n") for line in read_lines(path, options)), 1):
        where = f"{path}, line {number}"
        if match := _SPAN.fullmatch(line):
            if span := _span(match, text, where, options.notes):
                spans[match["id"]] = span
        elif match := _RELATION.fullmatch(line):
            links.append((match["subject"], match["object"], match["label"]))
        elif line[:1] in _UNREAD:
            options.notes.add(f"brat's {_UNREAD[line[0]]} were not read", where)
        elif line.strip() and not line.startswith("#"):
            raise DataError(
                f"{where}: {line!r:.60} is not in brat's format. Write a span as `T1`, a tab, `LOC 8 12`, a tab and "
                "its text; and a relation as `R1`, a tab and `near Arg1:T1 Arg2:T2`."
            )
    places = {id: (span["start"], span["end"]) for id, span in spans.items()}
    return list(spans.values()), relations_between(places, links, str(path), options.notes)


def _span(match: re.Match[str], text: str, where: str, notes: Notes) -> dict[str, Any] | None:
    """brat also cuts a span into fragments where it crosses a line's end. Those are joined again."""
    fragments = sorted(tuple(map(int, fragment.split())) for fragment in match["fragments"].split(";"))
    if any(text[end:start].strip() for (_, end), (start, _) in pairwise(fragments)):
        notes.add("Spans that leave words out in their middle were skipped", where)
        return None
    return {"start": fragments[0][0], "end": fragments[-1][1], "text": match["text"], "label": match["label"]}
