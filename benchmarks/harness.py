"""What the benchmarks share: the data's place, and running each side in a process of its own, in turn."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def data_folder() -> Path:
    """The public data sets. The variable is set too, for the configs under demo/ that read it."""
    folder = Path(os.environ.setdefault("MULTIHEAD_DATA", str(ROOT.parent / "shared" / "data")))
    if not folder.is_dir():
        sys.exit(f"There are no data sets in {folder}. Set MULTIHEAD_DATA to their folder.")
    return folder


def multihead(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "multihead", *map(str, arguments)]


def run_json(command: Sequence[str]) -> Any:
    """What a command prints as JSON on its last line."""
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def alternate(sides: Mapping[str, Sequence[str]], rounds: int) -> dict[str, list[dict[str, Any]]]:
    """Runs the sides in turn, so that a machine's changing load falls on all alike."""
    results: dict[str, list[dict[str, Any]]] = {name: [] for name in sides}
    for turn in range(1, rounds + 1):
        for name, command in sides.items():
            results[name].append(run_json(command))
            print(f"round {turn}, {name}: {results[name][-1]}", file=sys.stderr)
    return results


def median(runs: Sequence[Mapping[str, Any]], key: str) -> float:
    return statistics.median(run[key] for run in runs)
