"""Parquet, read a batch at a time."""

import json
from collections.abc import Iterator
from typing import IO

from multihead.core.errors import DataError, missing_extra
from multihead.core.records import Record
from multihead.readers.formats.memory import read_objects, with_class_names
from multihead.readers.formats.request import Request


def read_parquet(file: IO[bytes], name: str, request: Request) -> Iterator[Record]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("Reading Parquet", "pyarrow", "tables") from None
    try:
        table = pyarrow.parquet.ParquetFile(file)
        about = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        rows = (row for batch in table.iter_batches(4096, use_threads=False) for row in batch.to_pylist())
        yield from with_class_names(read_objects(rows, name, request), about.get("info", {}).get("features") or {})
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{name} cannot be read as Parquet ({error}). Save it again, or set `format`.") from None
