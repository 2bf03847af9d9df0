"""Trains configs from demo/ as they are, and scores each once: on its test split, or on dev if it has no other."""

import argparse
import json
import os
import subprocess
from pathlib import Path
from statistics import fmean

import yaml
from harness import ROOT, add_overrides, data_folder, multihead, run_json


def train(config: Path, run: Path, overrides: list[str]) -> float:
    """Returns the peak memory in MB of the whole command, evaluations and checkpoints included."""
    command = multihead("train", config, f"output={run}", *overrides, "--resume")
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Training {config} failed.")
    return usage.ru_maxrss / 1024


def joint_scores(run: Path, folder: Path) -> dict[str, float]:
    """JointBERT's three figures, from the answers and the files alone. The slots' F1 is seqeval's."""
    from seqeval.metrics import f1_score

    import multihead as mh

    words, tags, intents = (
        [line.split() for line in (folder / name).read_text("utf-8").splitlines()]
        for name in ("seq.in", "seq.out", "label")
    )
    answers = mh.load(run).predict([{"text": " ".join(sentence), "words": sentence} for sentence in words])
    found = [answer["slots"]["tags"] for answer in answers]
    right = [[answer["intent"]["label"]] == intent for answer, intent in zip(answers, intents, strict=True)]
    whole = [intent and guess == wanted for intent, guess, wanted in zip(right, found, tags, strict=True)]
    return {"intent": fmean(right), "slots": float(f1_score(tags, found)), "whole_sentence": fmean(whole)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", help="configs under demo/, such as snips")
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="a run that is there already is resumed")
    add_overrides(parser)
    options = parser.parse_args()

    data_folder()
    for name in options.names:
        config, run = ROOT / "demo" / f"{name}.yaml", options.runs / name
        peak = train(config, run, options.overrides)
        tasks = yaml.safe_load(config.read_text("utf-8"))["tasks"]
        split = "test" if any("test" in task for task in tasks.values()) else "dev"
        scores = run_json(multihead("evaluate", run, "--split", split, "--json"))
        if list(tasks) == ["intent", "slots"]:
            scores["joint"] = joint_scores(run, Path(os.path.expandvars(tasks["slots"][split])))
        print(json.dumps({"config": name, "split": split, "scores": scores, "peak_memory_mb": round(peak)}), flush=True)


if __name__ == "__main__":
    main()
