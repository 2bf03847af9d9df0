"""Folders as sources: parallel files with a line for each example, or a folder of texts for each class."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path
from typing import Any

from multihead.core.errors import DataError, listing
from multihead.core.records import Record
from multihead.readers.formats.lines import LineReader, PeekableStream, unpacked
from multihead.readers.formats.options import EMPTY_ROWS, MAX_BYTES, ReadOptions, adapt_to_file, too_large

_SPLIT = re.compile(r"(.*[-_.])?(train(ing)?|dev|val|valid|validation|test(ing)?)(\.txt)?(\.gz)?", re.IGNORECASE)
_TABLE = re.compile(r"seq\.in|.*\.(tsv|csv|jsonl?|ndjson|parquet|arrow|xlsx|conllu?)(\.gz)?", re.IGNORECASE)
_SYSTEM_FILE = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini")
# IMDb's reviews keep the texts that have no class beside the classes.
_NO_CLASS = ("unsup", "unlabeled", "unlabelled")


def read_folder(folder: Path, options: ReadOptions) -> Iterator[Record]:
    if (folder / "seq.in").is_file():
        return _read_parallel_files(folder, options)
    if classes := texts_by_class(folder):
        return _read_classes(folder, classes, options)
    raise DataError(
        f"{folder} is a folder with no seq.in, and its folders are not classes with a file for each text. "
        f"It holds: {listing(sorted(path.name for path in folder.iterdir()))}.\n"
        "Name a file, a list of files, or the folder of one split."
    )


def texts_by_class(folder: Path) -> dict[str, list[Path]]:
    """The files below each subfolder. There are none if the subfolders are splits or data sets, and so no classes."""
    subfolders = [path for path in _entries(folder) if path.is_dir()]
    splits = [path for path in subfolders if _SPLIT.fullmatch(path.name)]
    # One class of several may well be named `test` or `train`.
    if len(splits) > len(subfolders) / 2 or any(map(_has_only_folders, splits)):
        return {}
    classes = {subfolder.name: list(_files_below(subfolder)) for subfolder in subfolders}
    names = [path.name for paths in classes.values() for path in paths]
    whole_sets = sum(bool(_TABLE.fullmatch(name) or _SPLIT.fullmatch(name)) for name in names)
    return classes if whole_sets < len(names) / 3 else {}


def _has_only_folders(folder: Path) -> bool:
    return all(path.is_dir() for path in _entries(folder))


def _entries(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(p.name for p in folder.iterdir()) if not _SYSTEM_FILE.fullmatch(name)]


def _files_below(folder: Path) -> Iterator[Path]:
    for path in _entries(folder):
        yield from _files_below(path) if path.is_dir() and not path.is_symlink() else [path]


def _read_classes(folder: Path, classes: dict[str, list[Path]], options: ReadOptions) -> Iterator[Record]:
    for path in _entries(folder):
        if not classes.get(path.name):
            options.notes.add("Files beside the folders of the classes, and empty folders, were skipped", str(path))
    for name, paths in classes.items():
        label = None if name.lower() in _NO_CLASS else name
        for path in paths:
            if _TABLE.fullmatch(path.name):
                options.notes.add("Tables among the texts of a class were skipped", str(path))
                continue
            values = {"text": _read_text(path, options), "label": label, "id": path.relative_to(folder).as_posix()}
            yield Record(values, ("text", "label", "id"), str(path))


def _read_text(path: Path, options: ReadOptions) -> str:
    lines, size = [], 0
    if not path.is_file():
        raise DataError(f"{path} is a broken link, or not a plain file. Mend it or remove it.")
    with path.open("rb") as file, unpacked(file, str(path)) as stream:
        encoding = (adapt_to_file(options, "", stream.head) if options.borrowed else options).encoding
        for line in LineReader(stream, str(path), encoding):
            lines.append(line.rstrip("\r\n"))
            if (size := size + len(line)) > MAX_BYTES:
                raise too_large(str(path), "Each file in the folder of a class is one text, so split it.")
    return "\n".join(lines).strip()


def _read_parallel_files(folder: Path, options: ReadOptions) -> Iterator[Record]:
    """`seq.in` has the texts, `seq.out` their tags and `label` their classes."""
    names = [name for name in ("seq.in", "seq.out", "label") if (folder / name).is_file()]
    paths = [folder / name for name in names]
    with ExitStack() as stack:
        streams = [PeekableStream(stack.enter_context(path.open("rb"))) for path in paths]
        files = [LineReader(stream, str(path), options.encoding) for stream, path in zip(streams, paths, strict=True)]
        for number, row in enumerate(zip_longest(*files), 1):
            where = f"{files[0].name}, line {number}"
            if not any(line and line.strip() for line in row) and not (options.keep_blank and row[0]):
                options.notes.add(EMPTY_ROWS, where)
                continue
            if None in row:
                longer = next((path for path, line in zip(paths, row, strict=True) if line is not None), None)
                raise DataError(
                    f"{paths[row.index(None)]} has no line {number}, but {longer} does. Give each a line per example."
                )
            given = {name: line.rstrip("\r\n") for name, line in zip(names, row, strict=True)}
            values: dict[str, Any] = {"text": given["seq.in"], "words": given["seq.in"].split()}
            if "seq.out" in given:
                values["tags"] = given["seq.out"].split()
            if "label" in given:
                values["label"] = given["label"]
            yield Record(values, tuple(values), where)
