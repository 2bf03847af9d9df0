"""Trains configs from demo/ as they are, and scores each once: on its test split, or on dev if it has no other."""

import argparse
import json
import os
import subprocess
from pathlib import Path

import yaml
from harness import ROOT, data_folder, multihead, run_json


def train(config: Path, run: Path) -> float:
    """Returns the peak memory in MB of the whole command, evaluations and checkpoints included."""
    process = subprocess.Popen(multihead("train", config, f"output={run}", "--resume"), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Training {config} failed.")
    return usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", help="configs under demo/, such as snips")
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="a run that is there already is resumed")
    options = parser.parse_args()

    data_folder()
    for name in options.names:
        config, run = ROOT / "demo" / f"{name}.yaml", options.runs / name
        peak = train(config, run)
        tasks = yaml.safe_load(config.read_text("utf-8"))["tasks"].values()
        split = "test" if any("test" in task for task in tasks) else "dev"
        scores = run_json(multihead("evaluate", run, "--split", split, "--json"))
        print(json.dumps({"config": name, "split": split, "scores": scores, "peak_memory_mb": round(peak)}), flush=True)


if __name__ == "__main__":
    main()
