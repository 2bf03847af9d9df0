"""One file of a list, with reader options that hold for it alone."""

import os
from collections.abc import Collection
from typing import Any

from multihead.core.errors import ConfigError, listing


class DataFile(os.PathLike[str]):
    """A path in a list of files, with its own reader options: `["a.tsv", DataFile("b.csv", text="review")]`.

    They take the place of the reader's for this file, except that its `ops` run before the reader's.
    """

    def __init__(self, path: str | os.PathLike[str], **options: Any) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ConfigError(f"A file's `path` is {path!r:.60}. Give one path.")
        self._path, self.options = os.fspath(path), options

    def __fspath__(self) -> str:
        return self._path

    def __repr__(self) -> str:
        return f"DataFile({self._path!r}{''.join(f', {key}={value!r}' for key, value in self.options.items())})"


def check_file_options(file: DataFile, allowed: Collection[str]) -> None:
    if others := [key for key in file.options if key not in allowed]:
        raise ConfigError(
            f"{os.fspath(file)}: `{others[0]}` holds for all the files of a list, so set it on the task or the reader. "
            f"A file may have its own: {listing(allowed)}."
        )


def moved_to(file: Any, path: os.PathLike[str]) -> os.PathLike[str]:
    """Another path for a file, with whatever options that has."""
    return DataFile(path, **file.options) if isinstance(file, DataFile) else path
