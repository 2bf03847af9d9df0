"""The texts that a task's teacher labels: read, rid of repeats and of dev and test texts, and kept on disk."""

import hashlib
import json
import os
import sqlite3
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from multihead.config.datasets import DATA_SUFFIXES
from multihead.core.errors import ConfigError, DataError, listing, unknown
from multihead.core.notes import Notes
from multihead.core.options import checked, parameters
from multihead.core.records import Example, digest
from multihead.inference.files import FILE_OPTIONS, RowReader
from multihead.inference.inputs import Row, as_row, each_input
from multihead.inference.runtime import PREDICT_BATCH_SIZE
from multihead.readers.base import Reader
from multihead.readers.formats.data_file import DataFile
from multihead.readers.inputs import TEXT_FORMS, InputParser
from multihead.readers.sentence import TextColumns
from multihead.training.data.copies import altered_copies

# Fewer texts than this are topped up with altered copies, of which a text gets only so many.
_ENOUGH_TEXTS, _MOST_COPIES = 8000, 10
# One text in so many is held out, to see how well the student agrees with its teacher.
_HELD_OUT_SHARE, _MOST_HELD_OUT = 20, 500


def text_key(reader: Reader, example: Example) -> bytes:
    """Equal for texts that differ only in case and blanks, as one does before and after it is split into words."""
    spelling = "".join(repr(reader.text_of(example)).casefold().split())
    return hashlib.blake2b(spelling.encode(errors="surrogatepass"), digest_size=12).digest()


class TextPool(Sequence[Example]):
    """One task's texts, in a temporary file that the system removes however the process ends.

    It is filled with `add` and then `finish`ed, after which any thread may read it. Texts whose `text_key` is `barred`
    are left out. `held_out` are texts that are not trained on; the other attributes are counts.
    """

    def __init__(self, reader: Reader, barred: Collection[bytes]) -> None:
        self._reader = reader
        self._barred = barred
        self._lock = threading.Lock()
        self._file = sqlite3.connect("", check_same_thread=False)
        self._file.execute("CREATE TABLE found (key BLOB UNIQUE, inputs TEXT, place TEXT)")
        self._size = self.left_out = self.repeats = self.copies = 0
        self.held_out: list[Example] = []

    def add(self, example: Example, key: bytes, *, is_scored: bool = False) -> None:
        """`key` is the example's `text_key`. With `is_scored`, it is left out whatever its key."""
        values = example.inputs.values()
        if all(isinstance(value, str | list) and not "".join(map(str, value)).strip() for value in values):
            return
        if is_scored or key in self._barred:
            self.left_out += 1
        elif self._insert(key, example):
            self._size += 1
        else:
            self.repeats += 1

    def finish(self, *, hold_out: bool) -> None:
        """Sets the held-out texts aside, tops the others up with copies, and numbers them."""
        count = min(self._size // _HELD_OUT_SHARE, _MOST_HELD_OUT) if hold_out else 0
        # The keys are hashes, so the lowest are a fair sample. Their rows stay, so that no copy repeats one.
        lowest = self._file.execute("SELECT rowid, inputs, place FROM found ORDER BY key LIMIT ?", [count]).fetchall()
        self.held_out = [_example(inputs, place) for _, inputs, place in lowest]
        self._file.executemany("UPDATE found SET inputs = NULL WHERE rowid = ?", [row[:1] for row in lowest])
        self._size -= count
        kept = "SELECT inputs, place FROM found WHERE inputs IS NOT NULL ORDER BY rowid"
        if 0 < self._size < _ENOUGH_TEXTS:
            self._add_copies([_example(*row) for row in self._file.execute(kept)])
        self._file.executescript(f"CREATE TABLE texts AS {kept}; DROP TABLE found")

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[at] for at in range(self._size)[row]]
        with self._lock:
            found = self._file.execute("SELECT * FROM texts WHERE rowid = ?", [range(self._size)[row] + 1]).fetchone()
        return _example(*found)

    @cached_property
    def texts(self) -> str:
        """Equal for pools of the same texts in the same order, whichever form each task reads them in."""
        return digest(self._reader.text_of(_example(*row)) for row in self._file.execute("SELECT * FROM texts"))

    @cached_property
    def fingerprint(self) -> str:
        """Names the inputs exactly."""
        return f"{self._size} texts, digest {digest(self._file.execute('SELECT inputs FROM texts'))}"

    def _add_copies(self, originals: Sequence[Example]) -> None:
        kinds = InputParser(self._reader).kinds
        if any(kinds.get(key) == "span" for key in originals[0].inputs):
            return  # in a copy, the offsets would point at other words
        keys = [key for key, kind in kinds.items() if kind in TEXT_FORMS]
        for number, inputs in enumerate(altered_copies([e.inputs for e in originals], keys, _MOST_COPIES)):
            copy = Example(inputs, where=f"a copy of {originals[number % len(originals)].where}")
            if (key := text_key(self._reader, copy)) not in self._barred and self._insert(key, copy):
                self._size, self.copies = self._size + 1, self.copies + 1
            if self._size == _ENOUGH_TEXTS:
                break

    def _insert(self, key: bytes, example: Example) -> bool:
        """Returns whether the text is new."""
        try:
            row = key, json.dumps(dict(example.inputs)), json.dumps(example.where)
            return bool(self._file.execute("INSERT OR IGNORE INTO found VALUES (?, ?, ?)", row).rowcount)
        except TypeError as error:
            raise ConfigError(
                f"{example.where}: the inputs of {type(self._reader).__name__} cannot be kept for a teacher ({error}). "
                "Have its `parse` give only strings, numbers and lists of them."
            ) from None
        except sqlite3.OperationalError as error:
            raise DataError(
                f"The unlabelled texts cannot be kept in a temporary file ({error}). Set TMPDIR to a folder with room."
            ) from None


def _example(inputs: str, place: str) -> Example:
    return Example(json.loads(inputs), where=json.loads(place))


def files_of(source: Any) -> list[dict[str, Any]] | None:
    """Each file of an `unlabelled` option, as its `path` and its options. None if the texts are in memory."""
    if isinstance(source, Mapping) and "path" not in source:
        raise ConfigError(
            f"`unlabelled` is a mapping with no `path`, but {listing(source, 3)}. Give a path or a list of texts. "
            "For one task only, set `unlabelled` on that task."
        )
    if isinstance(source, str | os.PathLike | Mapping):
        source = [source]
    elif not (isinstance(source, list | tuple) and source and _is_file(source[0])):
        return None
    options = (file.options if isinstance(file, DataFile) else {} for file in source)
    return [dict(f) if isinstance(f, Mapping) else {"path": f, **own} for f, own in zip(source, options, strict=True)]


def _is_file(item: Any) -> bool:
    """In a list, a string is a text unless it ends as a data file's name does."""
    if isinstance(item, str):
        return item.lower().removesuffix(".gz").endswith(tuple(f".{suffix}" for suffix in DATA_SUFFIXES))
    return isinstance(item, os.PathLike) or (isinstance(item, Mapping) and "path" in item)


def read_rows(source: Any, readers: Mapping[str, Reader], notes: Notes) -> Iterator[Row]:
    """Reads as `predict` does. Each row has an example for those of the bound `readers` that can use it."""
    parsers = {name: InputParser(reader._standing_alone()) for name, reader in readers.items()}
    if (files := files_of(source)) is not None:
        return chain.from_iterable(_file_rows(file, parsers, notes) for file in files)
    if isinstance(source, Iterator):
        raise ConfigError("`unlabelled` is an iterator, but it is read more than once. Give a list, or a file.")
    items = enumerate(each_input(source, parsers.values(), notes))
    return (as_row(parsers, item, f"unlabelled text {at}", all_needed=False) for at, item in items)


def _file_rows(file: Mapping[str, Any], parsers: Mapping[str, InputParser], notes: Notes) -> Iterable[Row]:
    columns = {"text", *(column.key for parser in parsers.values() for column in parser.columns)}
    for key in file.keys() - {"path", *FILE_OPTIONS, *columns}:
        raise ConfigError(f"unlabelled: {unknown('key', key, ['path', *sorted(columns), *FILE_OPTIONS])}")
    path = (
        file["path"] if isinstance(file.get("path"), os.PathLike) else checked("unlabelled.path", file.get("path"), str)
    )
    options = {
        key: checked(f"unlabelled.{key}", file[key], parameters(Reader)[key].annotation)
        for key in FILE_OPTIONS
        if key in file
    }
    chosen = {
        key: checked(f"unlabelled.{key}", value, TextColumns if key == "text" else str | int)
        for key, value in file.items()
        if key in columns and value is not None
    }
    if isinstance(chosen.get("text"), list):  # a pair, as a task names it
        chosen |= zip(("text", "text_b"), chosen["text"], strict=False)
    remedy = (
        f"Choose the columns, as in unlabelled: {{path: FILE, text: NAME}}; the keys are {listing(sorted(columns))}."
    )
    reader = RowReader(parsers, chosen, all_needed=False, remedy=remedy)
    return chain.from_iterable(reader.batches(os.fspath(path), options, PREDICT_BATCH_SIZE, notes))
