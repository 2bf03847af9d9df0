"""Users' paths, and writes that happen whole or not at all, even if the process is killed or the disk fills up."""

import errno
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from multihead.core.errors import CheckpointError, ConfigError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_REMEDIES = {
    errno.ENAMETOOLONG: "Choose a shorter name.",
    errno.ELOOP: "A link on this path leads back to itself. Mend or remove that link.",
    errno.EACCES: "Check the permissions, or choose another place.",
    **dict.fromkeys(NO_ROOM, "Free some disk space, or choose another place."),
}


def remedy_for(error: OSError) -> str:
    return _REMEDIES.get(error.errno or 0, "Check the path, its permissions and the free disk space.")


def expand_path(path: str | os.PathLike[str]) -> Path:
    """The path with `~` filled in. One that names an unknown user stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises for an unknown user)


def checked_path(path: str | os.PathLike[str]) -> Path:
    """A user's path, expanded. It need not exist, but the system must be able to look it up and resolve it."""
    expanded = expand_path(path)
    try:
        # The system gives up at a folder that is missing, where `resolve` goes on past `missing/..`.
        for spelling in (expanded, Path(os.path.realpath(expanded))):
            with suppress(FileNotFoundError, NotADirectoryError):
                spelling.stat()
    except OSError as error:
        raise ConfigError(f"Cannot use the path {expanded}: {error.strerror}. {remedy_for(error)}") from None
    except ValueError as error:
        raise ConfigError(f"Cannot use the path {str(expanded)!r}: {error}. Check its spelling.") from None
    return expanded


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the system's refusal to write into an error for the user."""
    try:
        yield
    except OSError as error:
        raise CheckpointError(
            f"Could not write {path}: {error.strerror or error}. What was saved before is intact.\n{remedy_for(error)}"
        ) from error


@contextmanager
def atomic_dir(target: Path, *, seal: str | None = None) -> Iterator[Path]:
    """Gives an empty folder, which takes the target's place once the block has filled it.

    With `seal`, the name of a file without which the folder is not taken for whole, a target that has other files too
    keeps them. The new files then move in one by one, and the seal is missing meanwhile.
    """
    partial, old = _beside(target, "partial"), _beside(target, "old")
    with writing(target):
        _discard(partial)
        partial.mkdir(parents=True)
        try:
            yield partial
            for path in (*partial.rglob("*"), partial):
                _flush(path)
            names = sorted((path.name for path in partial.iterdir()), key=lambda name: name == seal)
            if seal and _has_others(target, names):
                (target / seal).unlink(missing_ok=True)
                for name in names:
                    (partial / name).replace(target / name)
                _flush(target)
                return
            if os.path.lexists(target):
                _discard(old)
                target.rename(old)
            partial.rename(target)
            _flush(target.parent)
            _discard(old)
        finally:
            _discard(partial)


@contextmanager
def atomic_file(target: Path) -> Iterator[Path]:
    """Gives a place to write to, which takes the target's place and permissions once the block has filled it."""
    partial = _beside(target, f"{os.getpid()}.partial")
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            if target.is_file():
                partial.touch()
                shutil.copymode(target, partial)
            yield partial
            _flush(partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def atomic_write(target: Path, text: str) -> None:
    with atomic_file(target) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def atomic_remove(folder: Path) -> None:
    """Renames first, so that a kill midway leaves no half of a folder under the old name."""
    old = _beside(folder, "old")
    _discard(old)
    _discard(folder.rename(old))


def remove_files(folder: Path, names: Collection[str]) -> None:
    """Removes these files, and the folder with them unless it holds anything else."""
    if _has_others(folder, names):
        for name in names:
            (folder / name).unlink(missing_ok=True)
    elif folder.is_dir():
        atomic_remove(folder)


def move_files(folder: Path, names: Collection[str], target: Path) -> None:
    """Moves those of the files that exist into `target`, and leaves no empty folder behind."""
    for name in names:
        if (folder / name).exists():
            target.mkdir(parents=True, exist_ok=True)
            shutil.move(folder / name, target / name)
    with suppress(OSError):
        folder.rmdir()


def remove_leftovers(folder: Path, pattern: str) -> None:
    """Removes what a killed process left of its atomic writes to the names that match the pattern."""
    for suffix in ("partial", "[0-9]*.partial", "old"):
        for path in folder.glob(f".{pattern}.{suffix}"):
            _discard(path)


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name}.{suffix}")


def _has_others(folder: Path, names: Collection[str]) -> bool:
    """A link holds nothing itself: it is replaced or removed, and what it leads to is left alone."""
    return folder.is_dir() and not folder.is_symlink() and any(path.name not in names for path in folder.iterdir())


def _discard(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _flush(path: Path) -> None:
    # Not every system can open or flush a folder.
    with suppress(OSError) if path.is_dir() else nullcontext():
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
