"""Folders as sources: parallel files, a brat collection, a Rasa project, or a folder of texts for each class."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from multihead.core.errors import DataError, listing
from multihead.core.records import Record
from multihead.readers.formats.annotations import brat, rasa
from multihead.readers.formats.lines import LineReader, PeekableStream, read_lines
from multihead.readers.formats.options import EMPTY_ROWS, ReadOptions

_SPLIT = re.compile(r"(.*[-_.])?(train(ing)?|dev|val|valid|validation|test(ing)?)(\.txt)?(\.gz)?", re.IGNORECASE)
_HELD_OUT = re.compile(r"(^|[-_./])(dev|val|valid|validation|tests?)([-_](data|nlu))?(/|\.ya?ml$)", re.IGNORECASE)
_TABLE = re.compile(r"seq\.in|.*\.(tsv|csv|jsonl?|ndjson|parquet|arrow|xlsx|conllu?)(\.gz)?", re.IGNORECASE)
_SYSTEM_FILE = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini")
# IMDb's reviews keep the texts that have no class beside the classes.
_NO_CLASS = ("unsup", "unlabeled", "unlabelled")


def read_folder(folder: Path, options: ReadOptions) -> Iterator[Record]:
    if (folder / "seq.in").is_file():
        return _read_parallel_files(folder, options)
    if texts := brat_texts(folder):
        return brat.read_collection(folder, texts, options)
    if files := rasa_files(folder):
        return chain.from_iterable(rasa.read_nlu(read_lines(path, options), str(path), options) for path in files)
    if classes := texts_by_class(folder):
        return _read_classes(folder, classes, options)
    raise DataError(
        f"{folder} is a folder with no seq.in and no annotations of brat or Rasa, and its folders are not classes with "
        f"a file for each text. It holds: {listing(sorted(path.name for path in folder.iterdir()))}.\n"
        "Name a file, a list of files, or the folder of one split."
    )


def brat_texts(folder: Path) -> list[Path]:
    """The documents of a brat collection and of those within it; none if that would join the splits of a data set."""
    files = list(_files_below(folder))
    annotated = [path.relative_to(folder) for path in files if path.suffix == ".ann"]
    if not annotated or any(_SPLIT.fullmatch(name) for path in annotated for name in path.parts[:-1]):
        return []
    return [path.with_suffix(".txt") for path in files if path.suffix == ".txt" or _lacks_its_text(path)]


def _lacks_its_text(path: Path) -> bool:
    return path.suffix == ".ann" and not path.with_suffix(".txt").exists()


def rasa_files(folder: Path) -> list[Path]:
    """The files with NLU examples below a folder; none if that would join test data with the rest.

    Of a whole project, only `data` is for training.
    """
    is_project = (folder / "data").is_dir() and any((folder / name).exists() for name in ("config.yml", "domain.yml"))
    found = list(filter(rasa.has_nlu, _files_below(folder / "data" if is_project else folder)))
    held_out = [path for path in found if _HELD_OUT.search(path.relative_to(folder).as_posix())]
    return [] if 0 < len(held_out) < len(found) else found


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
            text = "\n".join(line.rstrip("\r\n") for line in read_lines(path, options)).strip()
            values = {"text": text, "label": label, "id": path.relative_to(folder).as_posix()}
            yield Record(values, ("text", "label", "id"), str(path))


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
