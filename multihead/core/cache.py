"""Keeps the results of slow work on disk. Whatever goes wrong with that costs time, and nothing else."""

import os
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from multihead.core.errors import ConfigError
from multihead.core.files import expand_path
from multihead.core.machine import switched_off

_DEFAULT_MB = 2000
_MB = 1 << 20
_CHECKSUM_BYTES = 8
_ENTRY_FILE = re.compile(r"[0-9a-f]{32}\.(bin|lock|\w+\.partial)")


def _root() -> Path | None:
    """The folder that `MULTIHEAD_CACHE` names, or the user's usual one; None if it is off, or the user has no home."""
    if chosen := os.environ.get("MULTIHEAD_CACHE", "").strip():
        return None if switched_off("MULTIHEAD_CACHE") else expand_path(chosen)
    usual = expand_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return usual / "multihead" if usual.is_absolute() else None


@dataclass(frozen=True)
class Cache:
    """Entries of bytes, which take `limit` bytes at most. A key is 32 hexadecimal digits."""

    folder: Path
    limit: int

    @classmethod
    def of(cls, kind: str) -> "Cache | None":
        """The user's cache for one kind of thing, unless it is off."""
        root, size = _root(), os.environ.get("MULTIHEAD_CACHE_MB", "").strip() or str(_DEFAULT_MB)
        if not size.isdecimal():
            raise ConfigError(f"MULTIHEAD_CACHE_MB is {size!r:.60}. Set it to a whole number, such as {_DEFAULT_MB}.")
        return cls(root / kind, int(size) * _MB) if root and int(size) else None

    def read(self, key: str) -> memoryview | None:
        """An entry, unless it is missing or damaged."""
        path = self.folder / f"{key}.bin"
        try:
            whole = memoryview(path.read_bytes())
        except OSError:
            return None
        if whole[:_CHECKSUM_BYTES] != _checksum(key, [whole[_CHECKSUM_BYTES:]]):
            return None
        with suppress(OSError):
            os.utime(path)  # marks it as used, which few file systems do by themselves
        return whole[_CHECKSUM_BYTES:]

    def write(self, key: str, parts: Sequence[memoryview]) -> None:
        """Stores the parts end to end, whole or not at all, for this user's eyes only."""
        size = _CHECKSUM_BYTES + sum(part.nbytes for part in parts)
        if size > self.limit:
            return
        with suppress(OSError), ExitStack() as stack:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._evict(key, size)
            descriptor, partial = tempfile.mkstemp(".partial", f"{key}.", self.folder)
            stack.callback(Path(partial).unlink, missing_ok=True)
            with os.fdopen(descriptor, "wb") as file:
                file.writelines([_checksum(key, parts), *parts])
            Path(partial).replace(self.folder / f"{key}.bin")

    @contextmanager
    def lock(self, key: str, patience: float) -> Iterator[None]:
        """Waits while another process works on an entry: for `patience` seconds at most, as it may be suspended."""
        from filelock import FileLock

        path = self.folder / f"{key}.lock"
        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError):  # a timeout, or a file system without locks
                self.folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(path, timeout=patience))
            yield

    def _evict(self, key: str, size: int) -> None:
        """Drops the entries that were used least recently, each with its lock and what a killed writer left of it."""
        entries: dict[str, list[tuple[Path, os.stat_result]]] = {}
        for path in self.folder.iterdir():
            if _ENTRY_FILE.fullmatch(path.name) and not path.name.startswith(key):
                with suppress(OSError):
                    entries.setdefault(path.name[: len(key)], []).append((path, path.stat()))
        # A small entry counts as a megabyte, which bounds the number of files too.
        total = max(size, _MB)
        for files in sorted(
            entries.values(), key=lambda entry: -max((stat.st_mtime_ns for _, stat in entry), default=0)
        ):
            total += max(sum(stat.st_size for _, stat in files), _MB)
            for path, _ in files if total > self.limit else ():
                with suppress(OSError):
                    path.unlink()


def _checksum(key: str, parts: Sequence[memoryview]) -> bytes:
    total = zlib.crc32(key.encode())
    for part in parts:
        total = zlib.crc32(part, total)
    return total.to_bytes(_CHECKSUM_BYTES, "little")
