"""A folder of parallel files: `seq.in` has the texts, `seq.out` their tags and `label` their classes."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path
from typing import Any

from multihead.core.errors import DataError, listing
from multihead.core.records import Record
from multihead.readers.formats.lines import Bytes, Lines
from multihead.readers.formats.request import EMPTY_ROWS, Request


def read_folder(folder: Path, request: Request) -> Iterator[Record]:
    if not (folder / "seq.in").is_file():
        raise DataError(
            f"{folder} is a folder with no seq.in. Name a file, a list of files, or a folder that has one. "
            f"It holds: {listing(sorted(path.name for path in folder.iterdir()))}."
        )
    names = [name for name in ("seq.in", "seq.out", "label") if (folder / name).is_file()]
    paths = [folder / name for name in names]
    with ExitStack() as stack:
        files = [Lines(Bytes(stack.enter_context(path.open("rb"))), str(path), request.encoding) for path in paths]
        for number, row in enumerate(zip_longest(*files), 1):
            where = f"{files[0].name}, line {number}"
            if not any(line and line.strip() for line in row) and not (request.keep_blank and row[0]):
                request.notes.add(EMPTY_ROWS, where)
                continue
            if None in row:
                longer = next((path for path, line in zip(paths, row, strict=True) if line is not None), None)
                raise DataError(
                    f"{paths[row.index(None)]} has no line {number}, but {longer} does. Give each a line per example."
                )
            given = {name: line.rstrip("\r\n") for name, line in zip(names, row, strict=True)}
            values: dict[str, Any] = {"text": given["seq.in"], "words": given["seq.in"].split()}
            if "seq.out" in given:
                values["tags"] = given["seq.out"].split()
            if "label" in given:
                values["label"] = given["label"]
            yield Record(values, tuple(values), where)
