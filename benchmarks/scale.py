"""How a run's set-up grows with the rows, and a step with the tasks and with the length of the run.

    python benchmarks/scale.py [rows] [tasks] [steps]

rows: a whole run of 20 steps with MiniLM, on the intents and slots of ten million SNIPS rows and of a tenth of that.
Each row has its own number, so that no two are alike. The ratio leaves out what a run of a thousandth takes too.
tasks: a step of `train` with 2 tasks and with 50. steps: memory over 10,000 steps of `train`. Both use an encoder 16
wide, so that nothing can hide behind its arithmetic.

Times are the processor's, over all threads.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from harness import MINILM, ROOT, data_folder, multihead

WARM_UP = 100


def write_rows(folder: Path, count: int) -> Path:
    snips = data_folder() / "snips" / "train"
    rows = zip(
        *((snips / name).read_text("utf-8").splitlines() for name in ("seq.in", "seq.out", "label")), strict=True
    )
    with (folder / "rows.tsv").open("w", encoding="utf-8") as file:
        file.write("text\ttags\tlabel\n")
        for number, (text, tags, label) in enumerate(islice(cycle(rows), count)):
            file.write(f"{' '.join(text.split())} {number}\t{tags.strip()} O\t{label}\n")
    return folder / "rows.tsv"


def cost_of_run(folder: Path, count: int) -> dict[str, float]:
    """In a new process, so that the peak memory is that of this run alone."""
    rows = str(write_rows(folder, count))
    tasks = {"intent": {"type": "classify", "train": rows}, "slots": {"type": "sequence_label", "train": rows}}
    config = {"backbone": MINILM, "max_steps": 20, "output": str(folder / "run"), "tasks": tasks}
    (folder / "rows.yaml").write_text(json.dumps(config))
    with subprocess.Popen(multihead("train", folder / "rows.yaml", "--overwrite"), stdout=sys.stderr) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Training ended with the status {status}.")
    return {"rows": count, "seconds": usage.ru_utime + usage.ru_stime, "peak_memory_mb": usage.ru_maxrss / 1024}


def by_rows(folder: Path, rows: int) -> dict[str, Any]:
    cost_of_run(folder, 50)  # Compiles the kernels.
    few, tenth, whole = runs = [cost_of_run(folder, count) for count in (rows // 1000, rows // 10, rows)]
    return {"runs": runs, "ratio": (whole["seconds"] - few["seconds"]) / (tenth["seconds"] - few["seconds"])}


def trained(folder: Path, tasks: int, steps: int) -> list[tuple[float, float]]:
    """The processor's time and the resident megabytes after each tenth of the steps that follow the warm-up."""
    import multihead as mh

    sys.path.append(str(ROOT))
    from tests.micro import requests, write_backbone

    marks = []

    class Watch(mh.Hook):
        def on_step_end(self, run: Any, record: Any) -> None:
            if record.step >= WARM_UP and (record.step - WARM_UP) % (steps // 10) == 0:
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                marks.append((time.process_time(), pages * resource.getpagesize() / 2**20))

    backbone = mh.backbones.load(write_backbone(folder / "backbone"))
    trainers = [mh.Trainer(f"task{index}", backbone, mh.heads.Classify()) for index in range(tasks)]
    trainer = mh.MultiHeadTrainer(trainers, hooks=[Watch()], max_steps=WARM_UP + steps)
    readers = [mh.readers.ClassifyReader(requests(320, seed)) for seed in range(tasks)]
    trainer.fit_readers_with_mixratio(readers, num_epochs=(WARM_UP + steps) / 10)
    trainer.train(folder / "run", overwrite=True)
    return marks


def by_tasks(folder: Path, rounds: int = 7, steps: int = 200) -> dict[str, float]:
    times: dict[int, list[float]] = {2: [], 50: []}
    for _ in range(rounds):
        for tasks, durations in times.items():
            marks = trained(folder, tasks, steps)
            durations.append(1000 * (marks[-1][0] - marks[0][0]) / steps)
    few, many = map(statistics.median, times.values())
    return {"ms_with_2_tasks": few, "ms_with_50_tasks": many, "ratio": many / few}


def by_steps(folder: Path, steps: int) -> dict[str, Any]:
    sizes = [round(size, 1) for _, size in trained(folder, 2, steps)]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"memory_mb_at_each_tenth": sizes, "peak_memory_mb_with_the_report": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["rows", "steps", "tasks"], help="rows, tasks or steps")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--steps", type=int, default=10_000)
    options, found = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["MULTIHEAD_CACHE"] = scratch
        # In this order, since a peak of memory lasts for the process, and its children start from it.
        if "rows" in options.parts:
            found["rows"] = by_rows(folder, options.rows)
        if "steps" in options.parts:
            found["steps"] = by_steps(folder, options.steps)
        if "tasks" in options.parts:
            found["tasks"] = by_tasks(folder)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
