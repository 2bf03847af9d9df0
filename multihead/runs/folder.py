"""A run's folder: who may write to it, what may be replaced in it, and its log of metrics."""

import json
import os
import shutil
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from multihead.core.errors import ConfigError, warn
from multihead.core.files import atomic_remove, atomic_write, writing
from multihead.core.saved import MODEL, DamagedError
from multihead.runs.layout import CHECKPOINTS, CONFIG, DEV_ROWS, LOCK, METRICS, RUN_FILES, checkpoints_in

CONFIG_HEADING = "# Written by multihead: this run's settings, with every default filled in.\n"


def is_run_config(path: Path) -> bool:
    """Whether a run wrote this config."""
    return path.is_file() and path.read_bytes().startswith(CONFIG_HEADING.strip().encode())


class _Log(Sequence[dict[str, Any]]):
    """The lines of a file of JSON, read as they are asked for, since a long run's would fill the memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            self._starts = array("q", accumulate(map(len, file), initial=0))[:-1]

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with self._path.open("rb") as file:
            yield from map(json.loads, file)

    def __getitem__(self, index: Any) -> Any:
        with self._path.open("rb") as file:
            file.seek(self._starts[index])
            return json.loads(file.readline())


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def check_early(self, *, resume: bool, overwrite: bool) -> None:
        """Spares the wait for the data and the backbone where the folder would be refused anyway."""
        if self.path.exists():
            with self.locked():
                self.check_free(resume=resume, overwrite=overwrite)

    def check_free(self, *, resume: bool, overwrite: bool) -> None:
        """Refuses a folder whose content the run would destroy without leave."""
        if resume and overwrite:
            raise ConfigError("resume and overwrite contradict each other. Choose one.")
        found = [name for name in RUN_FILES if (self.path / name).exists()]
        if not found:
            return
        if not self._is_run():
            raise ConfigError(f"{self.path} has a {found[0]} that no run wrote there. Choose another output folder.")
        if not (resume or overwrite):
            raise ConfigError(
                f"{self.path} holds an earlier run. Continue it with --resume (resume=True), replace it with "
                "--overwrite (overwrite=True), or choose another output folder."
            )
        if resume and MODEL in found and not checkpoints_in(self.path):
            raise ConfigError(
                f"{self.path} has a finished model and no checkpoint to resume. Replace it with --overwrite."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock when its process ends, however that happens."""
        if self.path.is_file():
            raise ConfigError(f"The output {self.path} is a file. Give a folder.")
        lock = FileLock(self.path / LOCK)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=0)
            except Timeout:
                raise ConfigError(
                    f"Another process is training in {self.path}. Wait for it, or choose another output folder."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def clear(self) -> None:
        """Removes an earlier run, and nothing else that the folder holds."""
        with writing(self.path):
            for path in (self.path / name for name in RUN_FILES):
                if path.is_dir():
                    atomic_remove(path)
                else:
                    path.unlink(missing_ok=True)

    def begin(self, config: str, dev_rows: Mapping[str, Sequence[int]], step: int) -> None:
        """Writes the config and the held-out records, and removes what an unfinished attempt left after `step`."""
        atomic_write(self.path / CONFIG, CONFIG_HEADING + config)
        if dev_rows:
            atomic_write(self.path / DEV_ROWS, json.dumps(dev_rows) + "\n")
        for folder, pattern in ((self.path, f".{MODEL}.*"), (self.path / CHECKPOINTS, ".step-*")):
            for leftover in folder.glob(pattern):
                shutil.rmtree(leftover, ignore_errors=True)
        with writing(self.path / METRICS), (self.path / METRICS).open("a+b") as file:
            file.seek(0)
            sizes = [len(line) for _, line in zip(range(step), file, strict=False) if line.endswith(b"\n")]
            file.truncate(sum(sizes))
        if len(sizes) < step:
            warn(f"{self.path / METRICS} has lost the steps {len(sizes) + 1} to {step}, which stay missing.")

    def dev_rows(self) -> dict[str, list[int]]:
        """By task, the records that `dev_fraction` held out. A run of the first release did not write them down."""
        try:
            return dict(json.loads((self.path / DEV_ROWS).read_bytes()))
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, TypeError) as error:
            raise DamagedError(f"{self.path / DEV_ROWS} is damaged ({error}). Restore it from a copy.") from None

    def log(self, record: Mapping[str, Any]) -> None:
        with writing(self.path / METRICS), (self.path / METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def flush(self) -> None:
        """A checkpoint must not reach the disk ahead of the log that leads up to it."""
        with writing(self.path / METRICS), (self.path / METRICS).open("ab") as file:
            os.fsync(file.fileno())

    def history(self) -> Sequence[dict[str, Any]]:
        return _Log(self.path / METRICS)

    def _is_run(self) -> bool:
        config = self.path / CONFIG
        if config.is_file():
            return is_run_config(config)
        return (self.path / METRICS).is_file() and (self.path / LOCK).exists()
