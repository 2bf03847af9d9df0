"""The seconds from a process's start to the end of its first training step, and to its first prediction.

    python benchmarks/startup.py [RUN]

It runs `multihead train demo/snips.yaml`, and `multihead predict` on one line. With no RUN, that is with the model of
the first. One round, which is not counted, warms the caches; the tokens' starts empty.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import ROOT, add_overrides, data_folder, multihead


def first_step(output: Path, overrides: list[str], *, finish: bool) -> float:
    """A step is done when its line is in the log. A run that is to `finish` has no other step."""
    log, start = output / "metrics.jsonl", time.perf_counter()
    settings = [f"output={output}", *overrides, *["max_steps=1"] * finish]
    command = multihead("train", ROOT / "demo" / "snips.yaml", *settings)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while not (log.is_file() and log.stat().st_size):
            if process.poll() is not None:
                sys.exit(process.stderr.read().decode())
            time.sleep(0.01)
        seconds = time.perf_counter() - start
        if not finish:
            process.kill()
        process.communicate()
    return seconds


def first_prediction(run: Path, source: Path) -> float:
    start = time.perf_counter()
    with subprocess.Popen(multihead("predict", run, source), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        if not process.stdout.readline():
            sys.exit(process.stderr.read().decode())
        seconds = time.perf_counter() - start
        process.communicate()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, nargs="?", help="a run or an export")
    parser.add_argument("--rounds", type=int, default=3)
    add_overrides(parser)
    options = parser.parse_args()
    data_folder()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["MULTIHEAD_CACHE"] = scratch
        (source := folder / "one.txt").write_text("play some jazz from the sixties\n")
        cold = first_step(folder / "run", options.overrides, finish=options.run is None)
        first_prediction(run := options.run or folder / "run", source)
        steps = [first_step(folder / f"run{turn}", options.overrides, finish=False) for turn in range(options.rounds)]
        answers = [first_prediction(run, source) for _ in range(options.rounds)]
    medians = {"first_step": statistics.median(steps), "first_prediction": statistics.median(answers)}
    print(json.dumps(medians | {"first_step_with_no_tokens_cached": cold, "steps": steps, "predictions": answers}))


if __name__ == "__main__":
    main()
