"""Trains on little data with no settings but the files, and scores the test split once.

Each row prints one line of JSON. `few_shot_peers.py` runs frozen vectors and SetFit on the same CLINC150 splits.
"""

import argparse
import json
import os
import random
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from harness import MINILM, data_folder, multihead, run_json

OUT_OF_SCOPE = "oos"
CALIBRATION_BINS = 15


def clinc(train: str, *, unknown: bool = False, examples: bool = False) -> dict[str, Any]:
    """With `examples`, train and dev each have 100 queries that are out of scope."""
    folder = data_folder() / "clinc150"
    splits = {"train": [folder / train], "dev": [folder / "valid"], "test": [folder / "test"]}
    if examples:
        splits["train"].append(folder / "oos" / "train")
        splits["dev"].append(folder / "oos" / "valid")
    task = {"type": "classify", **{split: list(map(str, paths)) for split, paths in splits.items()}}
    return task | ({"unknown": OUT_OF_SCOPE} if unknown else {})


def sample(files: list[Path], count: int, folder: Path) -> None:
    """Writes the same random lines of each file into the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        lines = file.read_text("utf-8").splitlines(keepends=True)
        rows = sorted(random.Random(0).sample(range(len(lines)), count))
        (folder / file.name).write_text("".join(lines[row] for row in rows), "utf-8")


def snips_slots(scratch: Path) -> dict[str, Any]:
    folder = data_folder() / "snips"
    sample([folder / "train" / name for name in ("seq.in", "seq.out")], 700, scratch)
    return {"type": "sequence_label", "train": str(scratch), "dev": str(folder / "dev"), "test": str(folder / "test")}


def goemotions(scratch: Path) -> dict[str, Any]:
    folder = data_folder() / "goemotions"
    sample([folder / "train.tsv"], 1000, scratch)
    sample([folder / "dev.tsv"], 1500, scratch)
    files = {"train": scratch / "train.tsv", "dev": scratch / "dev.tsv", "test": folder / "test.tsv"}
    files["labels"] = folder / "labels.txt"
    return {"type": "multi_label", "text": 0, "label": 1, **{key: str(path) for key, path in files.items()}}


ROWS = {
    "clinc_10": lambda _: clinc("train_10"),
    "clinc_5": lambda _: clinc("train_5"),
    "clinc_10_unknown": lambda _: clinc("train_10", unknown=True),
    "clinc_unknown": lambda _: clinc("train", unknown=True, examples=True),
    "snips_700": snips_slots,
    "goemotions_1000": goemotions,
}


def lines_of(folder: Path, name: str) -> list[str]:
    return (folder / name).read_text("utf-8").splitlines()


def out_of_scope_scores(run: Path) -> dict[str, float]:
    """From the answers and the files alone. An in-scope query that is turned away counts as wrong."""
    from sklearn.metrics import roc_auc_score

    import multihead as mh

    model, folder = mh.load(run), data_folder() / "clinc150"
    inside, outside = (
        [answer["task"] for answer in model.predict(lines_of(folder / split, "seq.in"))]
        for split in ("test", "oos/test")
    )
    right = np.array([a["label"] == gold for a, gold in zip(inside, lines_of(folder / "test", "label"), strict=True)])
    turned_away = np.array([answer["label"] == OUT_OF_SCOPE for answer in outside])
    scores = np.array([answer["score"] for answer in (*inside, *outside)])
    is_inside = [True] * len(inside) + [False] * len(outside)
    return {
        "in_scope_accuracy": right.mean(),
        "out_of_scope_recall": turned_away.mean(),
        "auc": roc_auc_score(is_inside, [answer["in_scope"] for answer in (*inside, *outside)]),
        "ece_in_scope": calibration_error(scores[: len(inside)], right),
        "ece_all": calibration_error(scores, np.concatenate([right, turned_away])),
    }


def calibration_error(scores: np.ndarray, right: np.ndarray) -> float:
    bins = np.minimum((scores * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, scores - right)).sum() / len(scores))


def share_with_spans(run: Path) -> float:
    """Of CLINC150's test queries, which are from other domains than a tagger of SNIPS's slots knows."""
    import multihead as mh

    answers = mh.load(run).predict(lines_of(data_folder() / "clinc150" / "test", "seq.in"))
    return float(np.mean([bool(answer["task"]["spans"]) for answer in answers]))


def train(config: Path) -> float:
    """Returns the processor's seconds for the whole command, loading and evaluations included."""
    process = subprocess.Popen(multihead("train", config, "--overwrite"), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Training {config} failed.")
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=ROWS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--backbone", default=MINILM)
    parser.add_argument("--defaults", type=int, help="1 gives the defaults of the first release")
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    options = parser.parse_args()

    for row, seed in ((row, seed) for row in options.rows for seed in options.seeds):
        about = {"backbone": options.backbone, "seed": seed, "defaults": options.defaults}
        folder = options.runs.absolute() / "-".join([row, *(Path(str(value)).name for value in about.values())])
        folder.mkdir(parents=True, exist_ok=True)
        task, config, run = ROWS[row](folder / "data"), folder / "config.yaml", folder / "run"
        config.write_text(yaml.safe_dump(about | {"output": str(run), "tasks": {"task": task}}))
        seconds = train(config)
        if "unknown" in task:
            scores = out_of_scope_scores(run)
        else:
            scores = run_json(multihead("evaluate", run, "--split", "test", "--json"))["task"]
        if row == "snips_700":
            scores["other_domain_with_spans"] = share_with_spans(run)
        print(json.dumps({"row": row, **about, "cpu_seconds": round(seconds), "test": scores}), flush=True)


if __name__ == "__main__":
    main()
