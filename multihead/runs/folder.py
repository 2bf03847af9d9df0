"""A run's folder: who may write to it, and what may be replaced in it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from multihead.core.errors import ConfigError
from multihead.core.files import atomic_remove, atomic_write, move_files, remove_files, remove_leftovers, writing
from multihead.core.saved import MODEL, MODEL_FILES, DamagedError
from multihead.runs.layout import (
    CHECKPOINT_FILES,
    CHECKPOINTS,
    CONFIG,
    DEV_ROWS,
    EVENT_FILES,
    LOCK,
    METRICS,
    PREVIOUS,
    PROFILE,
    REPORT,
    RUN_FILES,
    SCORES,
    TENSORBOARD,
    TRACE,
    checkpoint_folders,
    checkpoints_in,
)
from multihead.runs.metrics_log import MetricsLog

CONFIG_HEADING = "# Written by multihead: this run's settings, with every default filled in.\n"


def is_run_config(path: Path) -> bool:
    """Whether a run wrote this config."""
    return path.is_file() and path.read_bytes().startswith(CONFIG_HEADING.strip().encode())


class RunFolder:
    """A run removes only files of the names that it writes, so a user may keep others anywhere in the folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = MetricsLog(path / METRICS)

    @property
    def is_finished(self) -> bool:
        """Whether there is a model, and it is not that of an earlier run which is being replaced."""
        return not (self.path / PREVIOUS).exists() and any((self.path / MODEL / name).exists() for name in MODEL_FILES)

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
        if resume and self.is_finished and not checkpoints_in(self.path):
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

    def set_aside(self) -> None:
        """Makes way for a new run. The earlier one's model stays in place, and its other files wait in `PREVIOUS`."""
        with writing(self.path):
            if (self.path / PREVIOUS).exists():
                _remove_run(self.path)  # an attempt at replacing it, which was never finished
            else:
                _move_run(self.path, self.path / PREVIOUS)

    def put_back(self) -> None:
        """Undoes `set_aside`, unless the new run has a checkpoint to resume from."""
        if (self.path / PREVIOUS).exists() and not checkpoints_in(self.path):
            with writing(self.path):
                _remove_run(self.path)
                _move_run(self.path / PREVIOUS, self.path)

    def drop_previous(self) -> None:
        """Ends the replacement, once the new model is in place."""
        if (self.path / PREVIOUS).exists():
            with writing(self.path):
                atomic_remove(self.path / PREVIOUS)

    def begin(self, config: str, dev_rows: Mapping[str, Sequence[int]], step: int) -> None:
        """Writes the config and the held-out records, and removes what an unfinished attempt left after `step`."""
        for name in RUN_FILES:
            remove_leftovers(self.path, name)
        remove_leftovers(self.path / CHECKPOINTS, "*step-*")
        atomic_write(self.path / CONFIG, CONFIG_HEADING + config)
        if dev_rows:
            atomic_write(self.path / DEV_ROWS, json.dumps(dev_rows) + "\n")
        self.log.rewind(step)

    def dev_rows(self) -> dict[str, list[int]]:
        """By task, the records that `dev_fraction` held out. A run of the first release did not write them down."""
        try:
            return dict(json.loads((self.path / DEV_ROWS).read_bytes()))
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, TypeError) as error:
            raise DamagedError(f"{self.path / DEV_ROWS} is damaged ({error}). Restore it from a copy.") from None

    def _is_run(self) -> bool:
        if (self.path / CONFIG).is_file():
            return is_run_config(self.path / CONFIG)
        return is_run_config(self.path / PREVIOUS / CONFIG) or self.log.has_steps()


def remove_checkpoints(run: Path) -> None:
    for folder in checkpoint_folders(run):
        remove_files(folder, CHECKPOINT_FILES)
    with suppress(OSError):
        (run / CHECKPOINTS).rmdir()


def _other_files(run: Path) -> dict[Path, Sequence[str]]:
    """By folder, the names of what a run writes besides its model and its checkpoints."""
    return {
        run / PROFILE: [TRACE],
        run / TENSORBOARD: [path.name for path in (run / TENSORBOARD).glob(EVENT_FILES)],
        run: [METRICS, SCORES, REPORT, DEV_ROWS, CONFIG],
    }


def _remove_run(run: Path) -> None:
    remove_checkpoints(run)
    for folder, names in _other_files(run).items():
        for name in names:
            (folder / name).unlink(missing_ok=True)


def _move_run(run: Path, target: Path) -> None:
    """The config goes last, so that a folder which a kill left half moved is still known for a run."""
    checkpoints = dict.fromkeys(checkpoint_folders(run), CHECKPOINT_FILES)
    for folder, names in (checkpoints | {run / CHECKPOINTS: ()} | _other_files(run)).items():
        move_files(folder, names, target / folder.relative_to(run))
