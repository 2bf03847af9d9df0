"""Writes that happen whole or not at all, even if the process is killed or the disk fills up."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from multihead.core.errors import CheckpointError


def expand_path(path: str | os.PathLike[str]) -> Path:
    """The path with `~` filled in. One that names an unknown user stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises for an unknown user)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the system's refusal to write into an error for the user."""
    try:
        yield
    except OSError as error:
        raise CheckpointError(
            f"Could not write {path}: {error.strerror or error}. What was saved before is intact.\n"
            "Free some disk space, or choose a place that you can write to."
        ) from error


@contextmanager
def atomic_dir(target: Path) -> Iterator[Path]:
    """Gives an empty folder, which takes the target's place once the block has filled it."""
    partial, old = (target.with_name(f".{target.name}.{suffix}") for suffix in ("partial", "old"))
    with writing(target):
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        try:
            yield partial
            for path in (*partial.rglob("*"), partial):
                _flush(path)
            if target.exists():
                shutil.rmtree(old, ignore_errors=True)
                target.rename(old)
            partial.rename(target)
            _flush(target.parent)
            shutil.rmtree(old, ignore_errors=True)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def atomic_write(target: Path, text: str) -> None:
    if target.is_dir():
        raise CheckpointError(f"Could not write {target}: it is a folder. Give a file's name.")
    partial = target.with_name(f".{target.name}.partial")
    with writing(target):
        try:
            partial.write_text(text, encoding="utf-8", errors="backslashreplace")
            _flush(partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def atomic_remove(folder: Path) -> None:
    """Renames first, so that a kill midway leaves no half of a folder under the old name."""
    old = folder.with_name(f".{folder.name}.old")
    shutil.rmtree(old, ignore_errors=True)
    shutil.rmtree(folder.rename(old), ignore_errors=True)


def _flush(path: Path) -> None:
    # Not every system can open or flush a folder.
    with suppress(OSError) if path.is_dir() else nullcontext():
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
