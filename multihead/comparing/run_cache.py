"""A comparison's folder of runs and measurements."""

import json
from pathlib import Path

from filelock import FileLock

from multihead.core.errors import ConfigError
from multihead.core.files import writing
from multihead.core.saved import DamagedError
from multihead.runs.layout import CONFIG, REPORT, SCORES, CheckpointState, checkpoints_in
from multihead.training.cached_runs import CachedRun, Finished, RunKey, find_run

SUMMARY, GRADIENTS = "comparison.json", "gradients.json"
_MARK, _RUNS, _MEASURED = ".comparison", "runs", "measured"


class RunCache:
    def __init__(self, path: Path) -> None:
        """Refuses a folder in which the comparison would replace files that are not its own."""
        self.path = path
        if path.is_file():
            raise ConfigError(f"The output {path} is a file. Give a folder.")
        found = [name for name in (CONFIG, REPORT, SUMMARY, GRADIENTS, _MEASURED) if (path / name).exists()]
        if found and not (path / _MARK).exists():
            raise ConfigError(f"{path} has a {found[0]} that no comparison wrote there. Choose another folder with -o.")

    def find(self, label: str, run_key: RunKey) -> CachedRun:
        """The folder that an equal run has, by preference a finished one, or else a new one."""
        with writing(self.path):
            (self.path / _RUNS).mkdir(parents=True, exist_ok=True)
            (self.path / _MARK).touch()
        return find_run(self.path / _RUNS, label, run_key)

    def measured(self, name: str) -> Path:
        """Where a measurement is kept, so that it is made once."""
        with writing(self.path):
            (self.path / _MEASURED).mkdir(exist_ok=True)
        return self.path / _MEASURED / f"{name}.json"

    def summing_up(self) -> FileLock:
        return FileLock(self.path / ".summing.lock")


def trained_elsewhere(run: Path, run_key: RunKey, total_steps: int, patience: int | None) -> Finished | None:
    """What `train` left in a folder, if it is this very run and has come to its end."""
    try:
        saved, summary = checkpoints_in(run), json.loads((run / SCORES).read_bytes())
        state = CheckpointState.read(saved[summary["steps"]])
    except (OSError, ValueError, KeyError, DamagedError):
        return None
    over = state.step == total_steps or (patience and state.evaluations_without_gain >= patience)
    found = Finished(run, summary["steps"], summary["dev"], None)
    return found if over and found.has_model and run_key.matches(RunKey(state.identity, run_key.defaults)) else None
