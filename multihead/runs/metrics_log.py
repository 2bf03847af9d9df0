"""`metrics.jsonl`, which has a line for each step of a run."""

import json
import os
from array import array
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from multihead.core.errors import listing, warn
from multihead.core.files import atomic_file, writing


class _Record(BaseModel, strict=True):
    """What the report and the verdict read of a line."""

    step: int
    tasks: list[str]
    losses: dict[str, float]
    lr: float
    dev: dict[str, dict[str, float]] = {}


class MetricsLog:
    def __init__(self, path: Path) -> None:
        self._path = path

    def append(self, record: Mapping[str, Any]) -> None:
        with writing(self._path), self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def flush(self) -> None:
        """A checkpoint must not reach the disk ahead of the log that leads up to it."""
        with writing(self._path), self._path.open("ab") as file:
            os.fsync(file.fileno())

    def rewind(self, step: int) -> None:
        """Keeps the whole lines up to that step, and warns of the steps that have none."""
        kept = array("q", [0])
        with atomic_file(self._path) as partial, partial.open("wb") as file:
            for number, line in self._whole_lines():
                if kept[-1] < number <= step:
                    kept.append(number)
                    file.write(line + b"\n")
        gaps = [(before + 1, after - 1) for before, after in pairwise([*kept, step + 1]) if after > before + 1]
        if gaps:
            lost = listing(first if first == last else f"{first} to {last}" for first, last in gaps)
            warn(f"{self._path} has lost the steps {lost}, which stay missing. The weights are not affected.")

    def has_steps(self) -> bool:
        """Whether a run wrote the file, and not another program that has a file of this name."""
        return any(self._whole_lines())

    def history(self) -> Sequence[dict[str, Any]]:
        return _Lines(self._path)

    def _whole_lines(self) -> Iterator[tuple[int, bytes]]:
        if not self._path.is_file():
            return
        with self._path.open("rb") as file:
            # A power cut can leave NUL bytes in place of whole blocks, with whole lines on either side.
            for line in (part for row in file for part in filter(None, row.strip().split(b"\0"))):
                try:
                    yield _Record.model_validate(json.loads(line)).step, line
                except ValueError:
                    continue


class _Lines(Sequence[dict[str, Any]]):
    """The lines of a file of JSON, read as they are asked for, since a long run's would fill the memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            self._starts = array("q", accumulate(map(len, file), initial=0))[:-1]

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with self._path.open("rb") as file:
            yield from map(json.loads, file)

    def __getitem__(self, index: Any) -> Any:
        with self._path.open("rb") as file:
            file.seek(self._starts[index])
            return json.loads(file.readline())
