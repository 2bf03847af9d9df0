"""Trains on SNIPS in each cell of processes x precision x backbone x fast path on or off.

Writes speed, peak memory and dev scores as JSON, and fails if a run does, or if a score leaves its bounds.
Cells that the machine cannot run, such as half precision without a GPU, are listed as skipped.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import MINILM, ROOT, data_folder, multihead, run_json

CONFIG = ROOT / "demo" / "snips.yaml"
BOUNDS = ["intent.accuracy=0.95:1", "slots.f1=0.85:1"]
MEASURES = ("examples_per_second", "peak_memory_mb", "peak_gpu_memory_mb", "device", "path")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="changes to the config, for every cell")
    parser.add_argument("--nproc", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--precision", nargs="+", default=["fp32", "bf16", "fp16"], choices=["fp32", "bf16", "fp16"])
    parser.add_argument("--backbone", nargs="+", default=[MINILM, "google-bert/bert-base-uncased"])
    parser.add_argument("--fast", nargs="+", default=["on", "off"], choices=["on", "off"])
    parser.add_argument("--steps", type=int, default=30, help="how many steps to time")
    parser.add_argument("--bounds", nargs="+", default=BOUNDS, metavar="TASK.METRIC=LOW:HIGH")
    parser.add_argument("--output", type=Path, default=Path("matrix.json"))
    options = parser.parse_args()

    data_folder()
    bounds = {key: tuple(map(float, span.split(":"))) for key, span in (bound.split("=") for bound in options.bounds)}
    doctor = json.loads(subprocess.run(multihead("doctor", "--json"), stdout=subprocess.PIPE, check=False).stdout)
    report = {"machine": doctor, "overrides": options.overrides, "bounds": bounds, "cells": []}
    for values in itertools.product(options.nproc, options.precision, options.backbone, options.fast):
        cell: dict[str, Any] = dict(zip(("processes", "precision", "backbone", "fast"), values, strict=True))
        if reason := unfit(cell, doctor):
            cell |= {"status": "skipped", "reason": reason}
        else:
            cell |= measure(cell, options.overrides, options.steps, bounds)
        print(json.dumps(cell), file=sys.stderr)
        report["cells"].append(cell)
        options.output.write_text(json.dumps(report, indent=1) + "\n")
    statuses = [cell["status"] for cell in report["cells"]]
    print(", ".join(f"{statuses.count(status)} {status}" for status in ("passed", "failed", "skipped")))
    sys.exit("failed" in statuses or "passed" not in statuses)


def unfit(cell: dict[str, Any], doctor: dict[str, Any]) -> str | None:
    gpus = len(doctor["gpus"])
    if not gpus:
        return None if cell["precision"] == "fp32" else "half precision needs a GPU"
    if cell["processes"] > gpus:
        return f"there are only {gpus} GPUs"
    return "the GPU lacks bf16" if cell["precision"] == "bf16" and doctor["precision"] != "bf16" else None


def measure(cell: dict[str, Any], overrides: list[str], steps: int, bounds: dict[str, Any]) -> dict[str, Any]:
    settings = [f"backbone={cell['backbone']}", f"precision={cell['precision']}", f"fused={cell['fast'] == 'on'}"]
    arguments = [CONFIG, *settings, *overrides, "progress=false", f"--nproc={cell['processes']}", "--json"]
    try:
        speed = run_json(multihead("benchmark", *arguments, f"--steps={steps}"))
        with tempfile.TemporaryDirectory() as folder:
            scores = run_json(multihead("train", *arguments, f"output={folder}/run"))
    except subprocess.CalledProcessError as error:
        return {"status": "failed", "reason": f"{error.cmd[3]} exited with {error.returncode}"}
    dev = {f"{task}.{metric}": value for task, metrics in scores.items() for metric, value in metrics.items()}
    faults = [
        f"{key} is {dev.get(key)}, outside {low} to {high}"
        for key, (low, high) in bounds.items()
        if key not in dev or not low <= dev[key] <= high
    ]
    if cell["fast"] == "on" and speed["path"] == "reference":
        faults.append("the fast path fell back to the reference")
    outcome = {"status": "failed", "reason": "; ".join(faults)} if faults else {"status": "passed"}
    return {key: speed[key] for key in MEASURES} | {"dev": dev} | outcome


if __name__ == "__main__":
    main()
