"""Opens a file, unpacks it, and hands it to the code for its format."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import PurePath
from typing import IO, Any

from multihead.core.errors import DataError
from multihead.core.records import Record
from multihead.readers.formats.borrowed import loosen
from multihead.readers.formats.conll import read_conll, read_conllu
from multihead.readers.formats.delimited import read_rows
from multihead.readers.formats.detect import detect_delimiter, detect_format, json_layout
from multihead.readers.formats.json_files import read_json, read_jsonl
from multihead.readers.formats.lines import Bytes, Lines
from multihead.readers.formats.parquet import read_parquet
from multihead.readers.formats.request import EMPTY_ROWS, Request
from multihead.readers.formats.table import read_table
from multihead.readers.formats.workbook import read_workbook

FORMATS = ("tsv", "csv", "jsonl", "json", "parquet", "xlsx", "lines", "conll", "conllu", "squad")
_BINARY = {"parquet": (b"PAR1\x15", read_parquet), "xlsx": (b"PK\x03\x04", read_workbook)}
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an xls or a locked workbook",
    b"\xfd7zXZ": "an xz archive",
    b"BZh91AY": "a bzip2 archive",
}


def read_file(file: IO[bytes], name: str, request: Request) -> Iterator[Record]:
    suffix = PurePath(name.lower().removesuffix(".gz")).suffix
    try:
        stream = Bytes(file)
        packed = stream.head.startswith(b"\x1f\x8b")
        if packed:
            stream = Bytes(gzip.GzipFile(fileobj=stream))
        if request.borrowed:
            request = loosen(request, suffix, stream.head)
        for kind, (magic, read) in _BINARY.items():
            if request.format == kind or (not request.format and (stream.head.startswith(magic) or suffix[1:] == kind)):
                yield from read(file if file.seekable() and not packed else io.BytesIO(stream.readall()), name, request)
                return
        for magic, kind in _FOREIGN.items():
            if stream.head.startswith(magic):
                raise DataError(f"{name} is {kind}, which cannot be read. Save its data as xlsx, CSV or JSONL.")
        yield from _read_text(Lines(stream, name, request.encoding), suffix, request)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{name} is a damaged gzip file ({error}). Fetch or pack it again.") from None


def _read_text(lines: Lines, suffix: str, request: Request) -> Iterator[Record]:
    sample = lines.peek()
    kind = request.format or detect_format(sample, suffix, request)
    if request.format == "json":
        kind = json_layout([line for line in sample if line.strip()], "")
    if kind not in ("tsv", "csv"):
        readers = {"jsonl": read_jsonl, "lines": _read_lines, "conll": read_conll, "conllu": read_conllu}
        return readers.get(kind, read_json)(lines, request)
    delimiter = request.delimiter or ("\t" if request.format == "tsv" else None)
    if sample and (declared := re.match(r'"?sep=(.)"?[\s,;]*$', sample[0])):
        next(lines)
        delimiter = delimiter or declared[1]
    delimiter = delimiter or detect_delimiter(sample, "\t" if kind == "tsv" else ",", request)
    return read_table(read_rows(lines, delimiter, request), lines.name, request, delimiter)


def _read_lines(lines: Lines, request: Request) -> Iterator[Record]:
    first = "".join(lines.peek(1))
    if request.header or (request.header is None and not request.keep_blank and request.knows(first)):
        next(lines, None)
        request.notes.add("A first line that names the column was skipped", lines.where, int(not request.header))
    columns: tuple[Any, ...] = ("text",)
    for line in lines:
        if request.keep_blank or not line.isspace():
            yield Record({"text": line.rstrip("\r\n")}, columns, lines.where)
        else:
            request.notes.add(EMPTY_ROWS, lines.where)
