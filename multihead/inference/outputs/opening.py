"""Chooses a writer by the file's extension, and puts the file in place only once it is whole."""

import gzip
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

from multihead.core.errors import ConfigError
from multihead.core.files import expand_path, writing
from multihead.inference.outputs.base import JsonLines, Writer
from multihead.inference.outputs.conll import Conll, ConllU
from multihead.inference.outputs.table import Table

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_BY_WORD = {".conllu": ConllU} | dict.fromkeys((".conll", ".iob", ".iob2", ".bio"), Conll)
_NOT_WRITTEN = (".xlsx", ".xls", ".parquet", ".zip", ".xz", ".bz2")


@contextmanager
def open_output(path: Path | None, source: str) -> Iterator[Writer]:
    """With no path, or `-`, JSONL goes to standard output. `source` is the input, which is never written over."""
    if path is None or str(path) == "-":
        yield JsonLines(sys.stdout)
        return
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _NOT_WRITTEN:
        raise ConfigError(f"Predictions cannot be written as {suffix}. Name a .jsonl, .csv, .tsv or .conll file.")
    with writing(path):
        if path.is_dir():
            raise ConfigError(f"The output {path} is a folder. Name a file, such as {path / 'predictions.jsonl'}.")
        if path.is_file() and any(os.path.samestat(path.stat(), status) for status in _files_of(source)):
            raise ConfigError(f"The output {path} is the input, which would be lost. Name another file.")
        with _whole_file(path) as place, _open(place, packed=path.suffix.lower() == ".gz") as file:
            if suffix in _DELIMITERS:
                writer: Writer = Table(file, _DELIMITERS[suffix], place.parent if place.is_file() else None)
            else:
                writer = _BY_WORD.get(suffix, JsonLines)(file)
            with closing(writer):
                yield writer
                writer.finish()


def _files_of(source: str) -> list[os.stat_result]:
    if source == "-":
        try:
            return [os.fstat(sys.stdin.fileno())]
        except (OSError, ValueError, AttributeError):
            return []
    path = expand_path(source)
    files = [path, *(path / name for name in ("seq.in", "seq.out", "label"))]
    return [file.stat() for file in files if os.path.isfile(file)]  # noqa: PTH113 (Path's own raises for a long name)


@contextmanager
def _whole_file(path: Path) -> Iterator[Path]:
    """The place to write to. A device or a pipe cannot be replaced, and is written directly."""
    if path.exists() and (not path.is_file() or path.absolute().parent in (Path("/dev"), Path("/dev/fd"))):
        yield path
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        if target.exists():
            partial.touch()
            shutil.copymode(target, partial)
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _open(path: Path, *, packed: bool) -> IO[str]:
    if packed:
        return gzip.open(path, "wt", compresslevel=6, encoding="utf-8", errors="backslashreplace", newline="")
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="")
