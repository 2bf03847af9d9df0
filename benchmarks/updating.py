"""What becomes of a model on CLINC150 after the first one: finding wrong labels, and adding intents.

Each row prints a line of JSON. A finished run is reused.
"""

import argparse
import json
import random
import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import yaml
from harness import MINILM, add_overrides, data_folder, multihead, run_json

Row = dict[str, str]

FLIPPED_SHARE, NEW_INTENTS = 0.05, 15


class Bench:
    def __init__(self, runs: Path, scored: str, overrides: list[str]) -> None:
        self.runs, self.scored, self.overrides, self.data = runs, scored, overrides, data_folder() / "clinc150"

    def read(self, split: str) -> list[Row]:
        texts, labels = ((self.data / split / name).read_text("utf-8").splitlines() for name in ("seq.in", "label"))
        return [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)]

    def write(self, name: str, rows: Iterable[Row]) -> str:
        (file := self.runs / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(file)

    def config(self, name: str, task: dict[str, Any], **settings: Any) -> Path:
        config = {**settings, "output": str(self.runs / name), "tasks": {"intent": {"type": "classify", **task}}}
        (file := self.runs / f"{name}.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        return file

    def train(self, name: str, task: dict[str, Any], **settings: Any) -> str:
        if not (self.runs / name / "scores.json").exists():
            command = multihead("train", self.config(name, task, **settings), *self.overrides, "--resume")
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return str(self.runs / name)


def audit(bench: Bench, split: str) -> dict[str, Any]:
    """Each flipped row gets another label at random. The score is the share of them among as many first suspects."""
    rows, draw = bench.read(split), random.Random(0)
    labels = sorted({row["label"] for row in rows})
    flipped = draw.sample(rows, round(FLIPPED_SHARE * len(rows)))
    for row in flipped:
        row["label"] = draw.choice([label for label in labels if label != row["label"]])
    config, began = bench.config("audit", {"train": bench.write("flipped", rows)}, backbone=MINILM), time.monotonic()
    found = run_json(multihead("audit", config, *bench.overrides, "--top", len(flipped), "--json"))["intent"]
    hits = sum(suspect["example"] in flipped for suspect in found["suspects"])
    return {"rows": len(rows), "flipped_among_first": hits / len(flipped), "seconds": round(time.monotonic() - began)}


def new_intents(bench: Bench, *, taught: bool) -> dict[str, Any]:
    """Half of the training rows are labelled: first those of 135 intents, and later only those of the other 15.

    The other half is the unlabelled text, and has all 150. The later run has no dev set either.
    """
    import multihead as mh

    rows = bench.read("train")
    added = set(random.Random(0).sample(sorted({row["label"] for row in rows}), NEW_INTENTS))

    def part(name: str, rows: list[Row], *, new: bool) -> str:
        return bench.write(f"{name}-{'new' if new else 'old'}", (row for row in rows if (row["label"] in added) == new))

    files = {"train": part("train", rows[::2], new=False), "dev": part("valid", bench.read("valid"), new=False)}
    first = bench.train("first", files, backbone=MINILM)
    task = {"train": part("train", rows[::2], new=True)}
    if taught:
        task |= {"teacher": first, "unlabelled": bench.write("raw", ({"text": row["text"]} for row in rows[1::2]))}
    later = bench.train("taught" if taught else "untaught", task, start_from=first)

    def accuracy(run: str, *, new: bool) -> float:
        scored = part(bench.scored, bench.read(bench.scored), new=new)
        return round(mh.load(run).evaluate({"intent": scored})["intent"]["accuracy"], 4)

    after = {"old_after": accuracy(later, new=False), "new_after": accuracy(later, new=True)}
    return {"split": bench.scored, "old_before": accuracy(first, new=False), **after}


ROWS: dict[str, Callable[[Bench], dict[str, Any]]] = {
    "audit": lambda bench: audit(bench, "train"),
    "audit_10": lambda bench: audit(bench, "train_10"),
    "new_intents": lambda bench: new_intents(bench, taught=True),
    "new_intents_untaught": lambda bench: new_intents(bench, taught=False),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=ROWS)
    parser.add_argument("--runs", type=Path, default=Path("runs/updating"))
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="the split that scores new intents")
    add_overrides(parser)
    options = parser.parse_args()

    options.runs.mkdir(parents=True, exist_ok=True)
    for row in options.rows:
        found = ROWS[row](Bench(options.runs.absolute(), options.split, options.overrides))
        print(json.dumps({"row": row, **found}), flush=True)


if __name__ == "__main__":
    main()
