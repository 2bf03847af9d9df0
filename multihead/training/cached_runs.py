"""Runs that are kept by content: what identifies each, which process is training it, and its result."""

import hashlib
import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from multihead.config.sections import AdamW, Evaluating
from multihead.config.settings import RunSettings, TaskSettings
from multihead.core.files import atomic_write, writing
from multihead.core.jsonable import to_jsonable
from multihead.core.options import parameters
from multihead.core.saved import MANIFEST, MODEL, DamagedError, read_versioned
from multihead.inference.evaluation import LabelledSet
from multihead.runs.fingerprints import filled_in
from multihead.runs.folder import remove_checkpoints
from multihead.runs.layout import checkpoints_in
from multihead.training.setup.building import TrainingSetup
from multihead.training.setup.identity import run_identity

_KEY, _TIME, _RESULT = "identity.json", "time.json", "result.json"


@dataclass(frozen=True)
class RunKey:
    """What affects a run's result, in a form that still matches once a release has added an option.

    `identity` is the one that checkpoints hold. `defaults` has each option of its release as `name=default`.
    """

    identity: Mapping[str, Any]
    defaults: Sequence[str]

    @classmethod
    def of(cls, setup: TrainingSetup, dev: Sequence[LabelledSet]) -> "RunKey":
        return cls(run_identity(setup, dev), sorted(set(_defaults(setup))))

    @property
    def digest(self) -> str:
        return digest(self.identity)

    def matches(self, other: "RunKey") -> bool:
        """Whether both are of one run. An option that only one side knows must be at its default there.

        The digests would not do: they differ once an option is added. Nor would a digest that leaves the defaults
        out, which stays the same when a default changes.
        """

        def same(left: Any, right: Any) -> bool:
            if isinstance(left, list) and isinstance(right, list):
                return len(left) == len(right) and all(map(same, left, right))
            if not (isinstance(left, Mapping) and isinstance(right, Mapping)):
                return bool(left == right)
            return (
                all(same(left[key], right[key]) for key in left.keys() & right.keys())
                and all(_setting(key, left[key]) in self.defaults for key in left.keys() - right.keys())
                and all(_setting(key, right[key]) in other.defaults for key in right.keys() - left.keys())
            )

        return same(filled_in(self.identity), filled_in(other.identity))


def digest(value: Any) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=6).hexdigest()


def _defaults(setup: TrainingSetup) -> Iterator[str]:
    readers = [data.reader for task in setup.tasks.values() for data in task.data.values.values()]
    parts = [*readers, *(op for reader in readers for op in reader.ops), *setup.network.heads.values()]
    for cls in {RunSettings, TaskSettings, AdamW, Evaluating, *map(type, parts)}:
        for name, parameter in parameters(cls).items():
            if parameter.default is not parameter.empty:
                yield _setting(name, to_jsonable(parameter.default))
    # A section that is left out may be written down with its own options filled in.
    for name, value in to_jsonable(RunSettings().get_config()).items():
        yield _setting(name, value)


def _setting(key: str, value: Any) -> str:
    name = key if key.startswith("backbone.") else key.rpartition(".")[2]  # a backbone's config holds no options
    return f"{name}={json.dumps(value, sort_keys=True)}"


@dataclass(frozen=True)
class Finished:
    """`scores` are by dev set. `seconds` is None for a run that `train` made, which keeps no times.

    `hooks` are given for a run that ended early, which one of them may have brought about.
    """

    folder: Path
    steps: int
    scores: Mapping[str, Mapping[str, float]]
    seconds: float | None
    hooks: Any = None

    @property
    def has_model(self) -> bool:
        return (self.folder / MODEL / MANIFEST).is_file()


class CachedRun:
    """One run's folder."""

    def __init__(self, path: Path, run_key: RunKey) -> None:
        self.path = path
        self._key = run_key

    def finished(self) -> Finished | None:
        if not (saved := read_saved(self.path / _RESULT)):
            return None
        return Finished(self.path, saved["steps"], saved["dev"], saved["seconds"], saved.get("hooks"))

    @contextmanager
    def claimed(self, *, wait: bool) -> Iterator[bool]:
        """Gives False if another process has the run. The system frees the claim when its process ends."""
        lock = FileLock(self.path / ".claim.lock")
        with writing(self.path):
            self.path.mkdir(exist_ok=True)
            with suppress(Timeout):
                lock.acquire(timeout=-1 if wait else 0, poll_interval=0.5)
        try:
            yield lock.is_locked
        finally:
            lock.release()

    @contextmanager
    def attempt(self) -> Iterator[bool]:
        """Times one attempt at training, and gives whether there is a checkpoint to resume from."""
        write_saved(self.path / _KEY, asdict(self._key))
        (self.path / _RESULT).unlink(missing_ok=True)
        saved = checkpoints_in(self.path)
        before = self._seconds() if saved else 0.0
        write_saved(self.path / _TIME, {"seconds": before, "running_since": time.time()})
        began = time.monotonic()
        try:
            yield bool(saved)
        finally:
            write_saved(self.path / _TIME, {"seconds": before + time.monotonic() - began, "running_since": None})

    def close(self, steps: int, scores: Mapping[str, Mapping[str, float]], hooks: Any) -> None:
        write_saved(self.path / _RESULT, {"steps": steps, "dev": scores, "seconds": self._seconds(), "hooks": hooks})
        self.tidy()

    def tidy(self) -> None:
        """A finished run needs no checkpoints, each of which is three times the size of its model."""
        with writing(self.path):
            remove_checkpoints(self.path)

    def _seconds(self) -> float:
        """An attempt that was killed counts as far as its last checkpoint, which is as much of it as was kept."""
        saved = read_saved(self.path / _TIME) or {"seconds": 0.0, "running_since": None}
        if (since := saved["running_since"]) is None:
            return float(saved["seconds"])
        reached = max([since, *(folder.stat().st_mtime for folder in checkpoints_in(self.path).values())])
        return float(saved["seconds"] + reached - since)


def find_run(folder: Path, label: str, run_key: RunKey) -> CachedRun:
    """The place in a folder that an equal run has, by preference a finished one, or else a new one."""
    name = file_name(label)
    equal = [
        CachedRun(file.parent, run_key)
        for file in sorted(folder.glob(f"{name}-*/{_KEY}"))
        if (saved := read_saved(file)) and run_key.matches(RunKey(saved["identity"], saved["defaults"]))
    ]
    new = CachedRun(folder / f"{name}-{run_key.digest}", run_key)
    return max([*equal, new], key=lambda cached: cached.finished() is not None)


def file_name(label: str) -> str:
    return re.sub(r"[^\w-]", "_", label)[-60:]


def read_saved(path: Path) -> dict[str, Any] | None:
    """None for a file that is missing or damaged, which is then made anew."""
    try:
        return read_versioned(path)
    except DamagedError:
        return None


def write_saved(path: Path, content: Mapping[str, Any]) -> None:
    atomic_write(path, json.dumps({"format_version": 1, **content}, indent=1) + "\n")
