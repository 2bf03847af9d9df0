"""The contract of a writer, and the plainest one."""

import json
from collections.abc import Mapping, Sequence
from typing import IO, Any

from multihead.inference.inputs import Row

Answer = Mapping[str, Any]

# An id from a Parquet file or a spreadsheet may be a date or a decimal.
as_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


class Writer:
    """`same_words` asks that all the tasks split a text into the same words."""

    same_words = False

    def __init__(self, file: IO[str]) -> None:
        self.file = file

    def write(self, rows: Sequence[Row], answers: Sequence[Answer]) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """Called after the last batch, unless something failed."""

    def close(self) -> None:
        """Lets go of what the writer itself opened."""


class JsonLines(Writer):
    def write(self, rows: Sequence[Row], answers: Sequence[Answer]) -> None:
        self.file.write("".join(as_json(answer) + "\n" for answer in answers))
        self.file.flush()
