"""Sorts files into data sets, each with its train, dev and test parts, by their names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from multihead.core.errors import DataError
from multihead.readers.formats.annotations.rasa import has_nlu
from multihead.readers.formats.folders import brat_texts, rasa_files, texts_by_class

_SPLIT = re.compile(
    r"(?:(?P<train>train(?:ing)?)|(?<![a-z])(?:(?P<dev>dev|val|valid|validation)|(?P<test>test)))(?![a-z])"
)
_SHARD = re.compile(r"\d+-of-\d+(-[0-9a-f]+)?")
_TABLES = ("tsv", "csv", "tab", "txt", "json", "jsonl", "ndjson", "parquet", "xlsx")
DATA_SUFFIXES = (*_TABLES, "conll", "conllu", "iob", "iob2", "bio", "bmes")


@dataclass
class DataSet:
    """`files` has the paths of each split. One that was `named` by the user is not passed over in silence."""

    name: str
    named: bool
    files: dict[str, list[Path]] = field(default_factory=dict)
    marked_train: bool = False


def find_data_sets(paths: Sequence[Path]) -> tuple[list[DataSet], list[Path]]:
    """The data sets among some files and folders, and the files of those folders that seem to belong to none."""
    found: dict[tuple[Path, str], DataSet] = {}
    for given in dict.fromkeys(paths):
        for path in _data_in(given):
            split, folder, stem = _parts(path)
            name = stem if re.search(r"[^\W\d_]{2}", stem) else _slug(folder.name) or "task"
            data = found.setdefault((folder, stem), DataSet(name, path == given))
            data.files.setdefault(split or "train", []).append(path)
            data.marked_train |= split == "train"
    sets = list(found.values())
    _adopt_strays(sets)
    # Beside a set that comes in splits, a lone file is more likely a list of labels or a subset than another task.
    whole = any(len(data.files) > 1 or data.marked_train for data in sets)
    split_up = any(len(data.files) > 1 for data in sets)
    kept = [d for d in sets if d.named or len(d.files) > 1 or not (split_up or (whole and not d.marked_train))]
    return kept, [path for data in sets if data not in kept for files in data.files.values() for path in files]


def _adopt_strays(sets: list[DataSet]) -> None:
    """Where only one set has training data, the dev and test files are its own, whatever their names."""
    owners = [data for data in sets if data.marked_train] or [data for data in sets if "train" in data.files]
    if len(owners) == 1:
        for stray in [data for data in sets if "train" not in data.files]:
            if not stray.files.keys() & owners[0].files.keys():
                owners[0].files |= stray.files
                sets.remove(stray)


def _data_in(path: Path, depth: int = 2) -> Iterator[Path]:
    """The path itself, or the data in the folder and in those just below it."""
    try:
        if not path.is_dir() or (path / "seq.in").is_file() or _is_annotated(path) or _holds_classes(path):
            yield path
            return
        entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith((".", "_")))
    except OSError as error:
        raise DataError(f"{path} cannot be read ({error.strerror}). Check its permissions.") from None
    for entry in entries:
        if entry.is_dir():
            if (entry / "seq.in").is_file() or (depth > 1 and entry.name != "runs"):
                yield from _data_in(entry, depth - 1)
        elif (
            has_nlu(entry)
            or (suffix := entry.name.lower().removesuffix(".gz").rpartition(".")[2]) in DATA_SUFFIXES
            or (_SPLIT.search(entry.name.lower()) and suffix not in ("md", "py", "sh", "log", "yaml", "yml"))
        ):
            yield entry


def _is_annotated(folder: Path) -> bool:
    """Whether it is brat's or Rasa's, and has no other data beside theirs."""
    tables = (path for path in folder.iterdir() if path.suffix[1:].lower() in DATA_SUFFIXES and path.suffix != ".txt")
    return not any(tables) and bool(brat_texts(folder) or rasa_files(folder))


def _holds_classes(folder: Path) -> bool:
    """Folders with one file each are more likely data sets, and a table beside them is more likely the data."""
    if any(path.suffix[1:].lower() in DATA_SUFFIXES and path.suffix.lower() != ".txt" for path in folder.iterdir()):
        return False
    classes = texts_by_class(folder)
    return 1 < len(classes) < sum(map(len, classes.values()))


def _parts(path: Path) -> tuple[str | None, Path, str]:
    """The split that a file's name or its folder's names, the set's folder, and what is left of the name."""
    path = path.absolute()
    stem, _, suffix = _SHARD.sub("", path.name.lower().removesuffix(".gz")).rpartition(".")
    stem = f"{stem}.{suffix}" if _SPLIT.fullmatch(suffix) or not stem else stem
    if marks := list(_SPLIT.finditer(stem)):
        return marks[-1].lastgroup, path.parent, _slug(f"{stem[: marks[-1].start()]}_{stem[marks[-1].end() :]}")
    if mark := _SPLIT.fullmatch(path.parent.name.lower()):
        return mark.lastgroup, path.parent.parent, _slug(stem)
    return None, path.parent, _slug(stem)


def _slug(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")
