"""Opens a source (files, folders, standard input, records in memory) and hands it to the code for its format."""

import difflib
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import IO, Any

from multihead.core.errors import ConfigError, DataError, listing, unknown
from multihead.core.files import expand_path
from multihead.core.records import Record
from multihead.readers.formats.annotations import brat, rasa
from multihead.readers.formats.annotations.rows import as_plain_records
from multihead.readers.formats.binary import read_arrow, read_parquet, read_workbook, saved_dataset_files
from multihead.readers.formats.conll import read_conll, read_conllu
from multihead.readers.formats.data_file import DataFile
from multihead.readers.formats.delimited import read_rows
from multihead.readers.formats.detect import detect_delimiter, detect_format, json_layout
from multihead.readers.formats.fasttext import read_fasttext
from multihead.readers.formats.folders import read_folder
from multihead.readers.formats.json_files import read_json, read_jsonl
from multihead.readers.formats.lines import LineReader, unpacked
from multihead.readers.formats.memory import read_memory
from multihead.readers.formats.options import EMPTY_ROWS, ReadOptions, adapt_to_file
from multihead.readers.formats.table import read_table

FORMATS = (
    *("tsv", "csv", "jsonl", "json", "parquet", "arrow", "xlsx"),
    *("lines", "fasttext", "conll", "conllu", "squad", "rasa"),
)
_BINARY = {
    "parquet": (b"PAR1\x15", read_parquet),
    "arrow": (b"\xff\xff\xff\xff", read_arrow),
    "xlsx": (b"PK\x03\x04", read_workbook),
}
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an xls or a locked workbook",
    b"\xfd7zXZ": "an xz archive",
    b"BZh91AY": "a bzip2 archive",
}


def read_records(
    source: Any, *, names: Iterable[str] = (), format: str | None = None, delimiter: str | None = None, **others: Any
) -> Iterator[Record]:
    """A source's records, in order. All formats but JSON documents are streamed. `ReadOptions` has the options."""
    if source is None:
        raise ConfigError("The reader has no data. Give it a path, a list of paths, or records in memory.")
    if format is not None and (format := format.lower()) not in FORMATS:
        raise ConfigError(unknown("format", format, FORMATS))
    delimiter = "\t" if delimiter == r"\t" else delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ConfigError(f"delimiter is {delimiter!r}, but should be one character, such as ',' or ';'.")
    known = frozenset(name.strip().lower() for name in names)
    options = ReadOptions(names=known, format=format, delimiter=delimiter, **others)
    for part in split_source(source):
        records = _read_path(part, options) if _is_path(part) else read_memory(part, describe_source(part), options)
        yield from as_plain_records(records, options)


def split_source(source: Any) -> list[Any]:
    """The files of a list of paths, one by one; any other source is its own only part.

    Beside a path, a mapping with a `path` is a file too, as it is in a config. Mappings alone are records.
    """
    if not isinstance(source, list | tuple) or not any(map(_is_path, source)):
        return [source]
    if not all(_is_path(part) or (isinstance(part, Mapping) and "path" in part) for part in source):
        return [source]
    return [part if _is_path(part) else DataFile(**part) for part in source]


def describe_source(source: Any) -> str:
    """The source's name in a message."""
    parts = split_source(source)
    if _is_path(parts[0]):
        return listing(("standard input" if part == "-" else os.fspath(part) for part in parts), 5)
    return "no data" if source is None else f"the {type(source).__name__} in memory"


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _read_path(source: Any, options: ReadOptions) -> Iterator[Record]:
    name = describe_source(source)
    if source == "-":
        stdin = getattr(sys.stdin, "buffer", None) or io.BytesIO(sys.stdin.read().encode())
        yield from _read_file(stdin, name, options)
        return
    path = expand_path(source)
    try:
        if (shards := saved_dataset_files(path)) is not None:
            for shard in shards:
                yield from _read_path(shard, options)
        elif path.is_dir():
            yield from read_folder(path, options)
        elif path.suffix == ".ann" and path.is_file() and not options.format and path.with_suffix(".txt").exists():
            yield brat.read_document(path, path.stem, options)
        else:
            with path.open("rb") as file:
                yield from _read_file(file, name, options)
    except FileNotFoundError:
        raise DataError(f"There is no file {name!r:.200}. {_advice(name, path)}") from None
    except OSError as error:
        raise DataError(f"{name:.200} cannot be read ({error.strerror}). Check the path and its permissions.") from None


def _advice(name: str, path: Path) -> str:
    if re.match(r"\w+://", name):
        return "Download the data first, and give its path."
    if not path.suffix and " " in path.name:
        return 'A string is taken for a path; give texts in memory as records: [{"text": ...}].'
    near = difflib.get_close_matches(path.name, [other.name for other in path.parent.glob("*")], n=1)
    return f"Did you mean {near[0]!r}?" if near else "Check the path."


def _read_file(file: IO[bytes], name: str, options: ReadOptions) -> Iterator[Record]:
    suffix = PurePath(name.lower().removesuffix(".gz")).suffix
    with unpacked(file, name) as stream:
        if options.borrowed:
            options = adapt_to_file(options, suffix, stream.head)
        for kind, (magic, read) in _BINARY.items():
            if options.format == kind or (not options.format and (stream.head.startswith(magic) or suffix[1:] == kind)):
                seekable = file.seekable() and not stream.packed
                yield from read(file if seekable else io.BytesIO(stream.readall()), name, options)
                return
        for magic, kind in _UNSUPPORTED.items():
            if stream.head.startswith(magic):
                raise DataError(f"{name} is {kind}, which cannot be read. Save its data as xlsx, CSV or JSONL.")
        yield from _read_text(LineReader(stream, name, options.encoding), suffix, options)


def _read_text(lines: LineReader, suffix: str, options: ReadOptions) -> Iterator[Record]:
    sample = lines.peek()
    if options.format == "rasa" or (suffix in rasa.SUFFIXES and not options.format):
        return rasa.read_nlu(lines, lines.name, options)
    kind = options.format or detect_format(sample, suffix, options)
    if options.format == "json":
        kind = json_layout([line for line in sample if line.strip()], "")
    if kind not in ("tsv", "csv"):
        readers = {"jsonl": read_jsonl, "lines": _read_lines, "fasttext": read_fasttext}
        readers |= {"conll": read_conll, "conllu": read_conllu}
        return readers.get(kind, read_json)(lines, options)
    delimiter = options.delimiter or ("\t" if options.format == "tsv" else None)
    if sample and (declared := re.match(r'"?sep=(.)"?[\s,;]*$', sample[0])):
        next(lines)
        delimiter = delimiter or declared[1]
    delimiter = delimiter or detect_delimiter(sample, "\t" if kind == "tsv" else ",", options)
    return read_table(read_rows(lines, delimiter, options), lines.name, options, delimiter)


def _read_lines(lines: LineReader, options: ReadOptions) -> Iterator[Record]:
    first = "".join(lines.peek(1))
    if options.header or (options.header is None and not options.keep_blank and options.is_known(first)):
        next(lines, None)
        options.notes.add("A first line that names the column was skipped", lines.where, int(not options.header))
    columns: tuple[Any, ...] = ("text",)
    for line in lines:
        if options.keep_blank or not line.isspace():
            yield Record({"text": line.rstrip("\r\n")}, columns, lines.where)
        else:
            options.notes.add(EMPTY_ROWS, lines.where)
