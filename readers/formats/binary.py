"""Parquet and Arrow files and xlsx workbooks, which all need the `tables` extra."""

import datetime
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import IO, Any

from multihead.core.errors import DataError, MultiheadError, listing, missing_extra
from multihead.core.records import Record
from multihead.readers.formats.delimited import Row
from multihead.readers.formats.memory import read_objects, with_class_names
from multihead.readers.formats.options import ReadOptions
from multihead.readers.formats.table import TITLE_ROWS, count_filled, read_table

_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f])_")


def read_parquet(file: IO[bytes], name: str, options: ReadOptions) -> Iterator[Record]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("Reading Parquet", "pyarrow", "tables") from None
    try:
        table = pyarrow.parquet.ParquetFile(file)
        yield from _read_batches(table.iter_batches(4096, use_threads=False), table.schema_arrow, name, options)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{name} cannot be read as Parquet ({error}). Save it again, or set `format`.") from None


def read_arrow(file: IO[bytes], name: str, options: ReadOptions) -> Iterator[Record]:
    """An Arrow stream, which is how Hugging Face's `datasets` keeps rows on disk."""
    try:
        import pyarrow.ipc
    except ImportError:
        raise missing_extra("Reading Arrow", "pyarrow", "tables") from None
    try:
        file.seek(0)
        stream = pyarrow.ipc.open_stream(file)
        yield from _read_batches(stream, stream.schema, name, options)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{name} cannot be read as an Arrow stream ({error}). Save it again.") from None


def _read_batches(batches: Iterable[Any], schema: Any, name: str, options: ReadOptions) -> Iterator[Record]:
    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    rows = (row for batch in batches for row in batch.to_pylist())
    return with_class_names(read_objects(rows, name, options), about.get("info", {}).get("features") or {})


def saved_dataset_files(folder: Path) -> list[Path] | None:
    """The Arrow files of a folder that `Dataset.save_to_disk` wrote, in order. None for any other folder."""
    if (folder / "dataset_dict.json").is_file():
        splits = sorted(str(state.parent) for state in folder.glob("*/state.json"))
        raise DataError(f"{folder} holds a DatasetDict. Give the folder of one split: {listing(splits)}.")
    if not all((folder / name).is_file() for name in ("dataset_info.json", "state.json")):
        return None
    try:
        return [folder / file["filename"] for file in json.loads((folder / "state.json").read_bytes())["_data_files"]]
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{folder / 'state.json'} is damaged ({error!r}). Save the Dataset again.") from None


def read_workbook(file: IO[bytes], name: str, options: ReadOptions) -> Iterator[Record]:
    """Reads the visible sheet that has most of the usual column names; of equals, the first."""
    try:
        import openpyxl
    except ImportError:
        raise missing_extra("Reading xlsx", "openpyxl", "tables") from None
    try:
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            heads = {sheet: [cells for _, cells in islice(_rows(sheet), TITLE_ROWS)] for sheet in visible}
            known = {sheet: max(map(options.count_known, rows)) for sheet, rows in heads.items() if rows}
            if not known:
                return
            sheet = max(known, key=known.__getitem__)
            if len(known) > 1:
                options.notes.add(f"Only the sheet {sheet.title!r} was read, of {len(known)} with data", name)
            yield from read_table(_rows(sheet), name, options)
    except MultiheadError:
        raise
    except Exception as error:  # a damaged workbook fails in the zip, the XML or openpyxl, each in its own way
        raise DataError(f"{name} cannot be read as xlsx ({error}). Save it again as xlsx or CSV.") from None


def _rows(sheet: Any) -> Iterator[Row]:
    """The rows down to the last that holds anything, without the empty cells at their end."""
    sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table short
    last = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_cell_text(cell) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if count_filled(cells):
            yield from ((empty, [""]) for empty in range(last + 1, number) if last)
            yield number, cells
            last = number


def _cell_text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if type(value) in (int, float) and value == int(value):
        digits = cell.number_format or ""
        return str(int(value)).zfill(len(digits) if set(digits) == {"0"} else 0)
    return str(value)
