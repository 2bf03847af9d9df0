"""Python objects become records: those that a user holds in memory, and those parsed from JSON and Parquet."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from multihead.core.errors import DataError, listing
from multihead.core.records import Record
from multihead.readers.formats.options import ReadOptions, is_too_large, too_large

_SCALARS = {int, bool, type(None)}
_MISSING = ("NAType", "NaTType")


def is_missing(value: Any) -> bool:
    """Whether the value is None, NaN or one of pandas' marks of an empty cell."""
    return value is None or (isinstance(value, float) and value != value) or type(value).__name__ in _MISSING


def _to_builtin(value: Any, where: str) -> Any:
    """The value in Python's own types, with None for each library's mark of a missing one."""
    if isinstance(value, str):
        if is_too_large(value):
            raise too_large(where)
        return value
    if type(value) in _SCALARS:
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_to_builtin(item, where) for item in value]
    if isinstance(value, Mapping):
        return {key: _to_builtin(item, where) for key, item in value.items()}
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value
    return None if is_missing(value) else value


def to_record(row: Any, where: str) -> Record:
    """A mapping goes by its keys and a sequence by index; a bare string is a `text`."""
    if hasattr(row, "_asdict"):
        row = row._asdict()
    row = _to_builtin(row, where)
    if row is None or isinstance(row, str):
        row = {"text": row}
    elif isinstance(row, list):
        row = dict(enumerate(row))
    elif not isinstance(row, dict):
        raise DataError(f"{where}: {row!r:.60} is not a record. Give an object with named values, a list or a string.")
    return Record(row, tuple(row), where)


def read_objects(rows: Iterable[Any], name: str, options: ReadOptions) -> Iterator[Record]:
    """Rows that are lists may start with a header."""
    keys: tuple[Any, ...] | None = None
    for number, row in enumerate(rows, 1):
        record = to_record(row, f"{name}, record {number}")
        cells = list(record.values.values())
        if number == 1 and record.columns[:1] == (0,) and _is_header(cells, options):
            keys = tuple(cells)
        elif keys is None or record.columns[:1] != (0,):
            yield record
        elif len(cells) == len(keys):
            yield Record(dict(zip(keys, cells, strict=True)), keys, record.where)
        else:
            raise DataError(
                f"{record.where}: {len(cells)} values, but the header has {len(keys)} ({listing(keys)}). "
                "Give one value for each column."
            )


def _is_header(cells: list[Any], options: ReadOptions) -> bool:
    if options.header is False or not all(isinstance(cell, str) for cell in cells):
        return False
    known = map(options.is_known, cells)
    return bool(options.header and not options.borrowed) or (all(known) if options.by_index else any(known))


def rows_of_columns(columns: Mapping[Any, Any], name: str) -> Iterator[dict[Any, Any]]:
    for key, column in columns.items():
        if isinstance(column, str | Mapping) or not hasattr(column, "__len__"):
            raise DataError(
                f"{name}: {key!r} is not a list of values. Give a list of records, or one list for each column; "
                f"of a set of splits, give one ({listing(columns)})."
            )
    if len({len(column) for column in columns.values()}) > 1:
        lengths = listing(f"{key} has {len(column)}" for key, column in columns.items())
        raise DataError(f"{name}: the columns differ in length ({lengths}). Give each a value for every record.")
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _class_names(feature: Any) -> list[str] | None:
    """The names of a Hugging Face ClassLabel, or of a list of them, given as an object or in its JSON form."""
    if isinstance(feature, list):
        return _class_names(feature[0]) if feature else None
    if feature is None:
        return None
    fields = feature if isinstance(feature, Mapping) else {k: getattr(feature, k, None) for k in ("names", "feature")}
    return fields["names"] if isinstance(fields.get("names"), list) else _class_names(fields.get("feature"))


def with_class_names(records: Iterator[Record], features: Mapping[str, Any]) -> Iterator[Record]:
    """Class numbers become their names. A negative one marks an unlabelled row."""
    classes = {key: names for key, feature in features.items() if (names := _class_names(feature))}

    def named(value: Any, names: list[str]) -> Any:
        if isinstance(value, list):
            return [named(item, names) for item in value]
        if isinstance(value, int) and value < len(names):
            return names[value] if value >= 0 else None
        return value

    for record in records:
        changed = {key: named(record.values[key], names) for key, names in classes.items() if key in record.values}
        yield Record({**record.values, **changed}, record.columns, record.where) if changed else record


def table_rows(source: Any) -> Iterable[Any] | None:
    """The rows of a data frame, an Arrow table or a Hugging Face Dataset, and None for anything else.

    Tables are known by their methods, so that none of their libraries is imported.
    """
    if isinstance(source, Mapping):
        if splits := [key for key, value in source.items() if hasattr(value, "with_format")]:
            raise DataError(f"The data has the splits {listing(splits)}. Give one of them, as in data[{splits[0]!r}].")
        return None
    if hasattr(source, "itertuples"):
        return (dict(zip(source.columns, row, strict=True)) for row in source.itertuples(False, None))
    if hasattr(source, "iter_rows"):
        return source.iter_rows(named=True)
    if hasattr(source, "to_pylist"):
        return source.to_pylist()
    return _dataset_rows(source) if hasattr(source, "with_format") else None


def _dataset_rows(dataset: Any) -> Iterable[Any]:
    """In the format of pandas, Arrow or Polars, a Dataset gives each row as a table, so that format is taken off."""
    rows = iter(dataset)
    first = list(islice(rows, 1))
    if not first or (cells := table_rows(first[0])) is None:
        return chain(first, rows)
    return dataset.with_format(None).select_columns(list(next(iter(cells))))


def read_memory(source: Any, name: str, options: ReadOptions) -> Iterator[Record]:
    if (table := table_rows(source)) is not None:
        rows: Iterable[Any] = table
    elif isinstance(source, Mapping):
        rows = rows_of_columns(source, name)
    elif not isinstance(source, bytes) and (isinstance(source, Iterable) or hasattr(source, "__getitem__")):
        rows = source
    else:
        raise DataError(f"Cannot read data from {source!r:.60}. Give a path, a list of paths, or records in memory.")
    features = getattr(source, "features", None)
    return with_class_names(read_objects(rows, name, options), features if isinstance(features, Mapping) else {})
