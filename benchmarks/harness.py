"""What the benchmarks share: the data's place, and running each side in a process of its own, in turn."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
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


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set", dest="overrides", action="append", default=[], metavar="KEY=VALUE", help="changes every config"
    )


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


@contextmanager
def worker(script: str, *arguments: object) -> Iterator[Callable[[], Any]]:
    """Starts a script that calls `take_turns`, and gives a function that has it take one turn."""
    command = [sys.executable, str(ROOT / "benchmarks" / script), *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:

        def turn() -> Any:
            with suppress(BrokenPipeError):
                process.stdin.write(b"\n")
            if not (answer := process.stdout.readline()):
                sys.exit(f"{script} failed.")
            return json.loads(answer)

        try:
            yield turn
        finally:
            process.kill()


def take_turns(turns: Iterator[Mapping[str, Any]]) -> None:
    """Works out one more of `turns` each time that it is asked to, and is idle in between."""
    for _ in sys.stdin:
        with redirect_stdout(sys.stderr):
            result = next(turns)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        print(json.dumps({**result, "peak_memory_mb": peak}), flush=True)


def median(runs: Sequence[Mapping[str, Any]], key: str) -> float:
    return statistics.median(run[key] for run in runs)
