"""CSV and TSV: a row for each input, and a column `TASK.KEY` for each part of an answer."""

import csv
import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from multihead.inference.inputs import Row
from multihead.inference.outputs.base import Answer, Writer, as_json

_FORMULA = re.compile(r"\s*[=+\-@]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


class Table(Writer):
    """A task may first answer in the last row, so rows wait in a file in `folder` until the header is known."""

    def __init__(self, file: IO[str], delimiter: str, folder: Path | None) -> None:
        super().__init__(file)
        self._delimiter = delimiter
        self._waiting = tempfile.TemporaryFile("w+", encoding="ascii", dir=folder)  # noqa: SIM115
        self._inputs: dict[str, Any] = {}
        self._answers: dict[str, Any] = {}

    def write(self, rows: Sequence[Row], answers: Sequence[Answer]) -> None:
        for row, answer in zip(rows, answers, strict=True):
            inputs = ({} if row.id is None else {"id": row.id}) | row.inputs()
            parts = {f"{name}.{key}": value for name in row.examples for key, value in answer[name].items()}
            self._inputs |= inputs
            self._answers |= parts
            self._waiting.write(json.dumps({key: _cell(value) for key, value in (inputs | parts).items()}) + "\n")

    def finish(self) -> None:
        columns = [*sorted(self._inputs, key=lambda key: key != "id"), *self._answers]
        table = csv.writer(self.file, delimiter=self._delimiter)
        table.writerows([map(_cell, columns)] if columns else [])
        self._waiting.seek(0)
        table.writerows(map(json.loads(line).get, columns) for line in self._waiting)

    def close(self) -> None:
        self._waiting.close()


def _cell(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if value is None or isinstance(value, int | float):
        return value
    text = as_json(value) if isinstance(value, list | tuple | dict) else str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text
