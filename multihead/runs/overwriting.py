"""What an output that the user names may not replace, however its path is spelt."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from multihead.core.errors import ConfigError
from multihead.core.files import atomic_file, checked_path, expand_path, writing
from multihead.core.saved import MANIFEST
from multihead.runs.folder import is_run_config
from multihead.runs.layout import CONFIG, LOCK, RUN_FILES, STATE
from multihead.text.vocabularies import FILES as VOCABULARY_FILES

_DESCRIPTIONS = (MANIFEST, "config.json", "model_config.json")
_WEIGHTS = re.compile(r".+\.(safetensors|onnx|bin|pdparams)(\.index\.json)?")
_MODEL_FILES = {*_DESCRIPTIONS, *VOCABULARY_FILES, STATE, "modules.json"}
_SEQUENCE_FILES = ("seq.in", "seq.out", "label")


def check_output(given: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]] = ()) -> Path:
    """The file that a path really means, unless it is a folder, one of the inputs, or part of a model or a run.

    An input is a file, a folder, or `-` for standard input.
    """
    path = checked_path(given)
    target = path.resolve()
    with writing(path):
        if target.is_dir():
            raise ConfigError(f"The output {path} is a folder. Name a file in it.")
        if target.is_file() and any(_reads(source, target) for source in inputs):
            raise ConfigError(
                f"The output {path} is the input, or a file that the model was made from, and would be lost.\n"
                "Name another file."
            )
        # In the hub's cache a model's files are links, so the link's own place counts too.
        for place in (target, path.parent.resolve() / path.name):
            check_unclaimed(place)
    return path if is_stream(path) else target


def check_unclaimed(path: Path) -> None:
    """Refuses a name that the model or the run in its folder has a use for."""
    name, folder = path.name.lower(), path.parent
    if name in (*RUN_FILES, LOCK) and is_run_config(folder / CONFIG):
        raise ConfigError(f"{path} is part of the run in {folder}. Choose another name for the output.")
    if (name in _MODEL_FILES or _WEIGHTS.fullmatch(name)) and _has_model(folder):
        raise ConfigError(f"{path} is part of the model in {folder}. Choose another name for the output.")


@contextmanager
def whole_output(target: Path) -> Iterator[Path]:
    """The place to write what `check_output` gave. A file appears only once it is whole."""
    if is_stream(target):
        with writing(target):
            yield target
    else:
        with atomic_file(target) as partial:
            yield partial


def is_stream(path: Path) -> bool:
    """A device or a pipe cannot be replaced, and is written directly."""
    return path.exists() and (not path.is_file() or path.absolute().parent in (Path("/dev"), Path("/dev/fd")))


def _has_model(folder: Path) -> bool:
    described = any((folder / name).is_file() for name in _DESCRIPTIONS)
    return described and any(_WEIGHTS.fullmatch(path.name) for path in folder.iterdir())


def _reads(source: str | os.PathLike[str], file: Path) -> bool:
    """Whether reading the source reads that file. What is wrong with the source is for its reader to say."""
    with suppress(OSError, ValueError, AttributeError):
        if source == "-":
            return os.path.samestat(file.stat(), os.fstat(sys.stdin.fileno()))
        path = expand_path(source)
        if (path / _SEQUENCE_FILES[0]).is_file():
            return any((path / name).exists() and file.samefile(path / name) for name in _SEQUENCE_FILES)
        return any(path.samefile(place) for place in (file, *file.parents))
    return False
