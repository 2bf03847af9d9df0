"""All eight kinds of task on the micro backbone, in uneven sizes, with no dropout."""

import random
from pathlib import Path

import numpy as np
import yaml
from safetensors.numpy import load_file

from tests.micro import CITIES, FILLERS, history, requests, reviews, write_rows

# The sixth is too long, and is not in the leader's first batch of four.
TEXTS = [row["text"] + " now" * 99 * (index == 5) for index, row in enumerate(requests(22, 7))]


def rows_of(kind, count, seed):
    draw, asked = random.Random(seed), requests(count, seed)
    if kind == "reviews":
        # Most have no label, so that some process, micro-batch and step gets none.
        return [row if index % 3 == 0 else row | {"label": None} for index, row in enumerate(reviews(count, seed))]
    if kind == "flags":
        return [{"text": r["text"], "label": sorted({r["label"], *r["words"]} & {"taxi", *FILLERS[:3]})} for r in asked]
    if kind == "lengths":
        return [{"text": row["text"], "label": len(row["words"]) + draw.random()} for row in asked]
    if kind == "pairs":
        cities = [(row["text"], row["words"][row["tags"].index("B-city")]) for row in asked]
        return [
            {"text": text, "text_b": other, "label": int(other == city)} for text, city in cities for other in CITIES
        ]
    if kind == "questions":
        cities = [[word for word in row["words"] if word in CITIES] for row in asked]
        contexts = [" ".join([*draw.choices(FILLERS, k=draw.randint(0, 90)), row["text"]]) for row in asked]
        return [{"question": "to", "context": c, "answers": city} for c, city in zip(contexts, cities, strict=True)]
    if kind == "trees":
        sizes = [len(row["words"]) for row in asked]
        trees = [{"heads": list(range(size)), "relations": ["root"] + ["next"] * (size - 1)} for size in sizes]
        return [{"words": row["words"]} | tree for row, tree in zip(asked, trees, strict=True)]
    return asked


def write_mix(folder, backbone, **changes):
    sizes = {"requests": 42, "reviews": 21, "flags": 17, "lengths": 13, "pairs": 4, "questions": 9, "trees": 11}
    for seed, (kind, count) in enumerate(sizes.items()):
        write_rows(folder / f"{kind}.train.jsonl", rows_of(kind, count, seed))
        write_rows(folder / f"{kind}.dev.jsonl", rows_of(kind, 150 if kind == "requests" else count, 10 + seed))

    def task(kind, data, head=None, **options):
        files = {split: f"{data}.{split}.jsonl" for split in ("train", "dev")}
        return {"type": kind, **files, "head": {"dropout": 0.0} | (head or {}), **options}

    tasks = {
        "intent": task("classify", "requests"),
        "slots": task("sequence_label", "requests", {"crf": True}),
        "mood": task("classify", "reviews", {"pooling": "mean"}, batch_size=2, loss_weight=0.5),
        "flags": task("multi_label", "flags", mix_ratio=0.5),
        "length": task("regression", "lengths", {"layer": "mix"}, mix_ratio=0.5, batch_size=1),
        "pairs": task("match", "pairs", mix_ratio=0.5, learning_strategy="pairwise"),
        "answers": task("mrc", "questions", mix_ratio=0.5, batch_size=4, max_len=48, overlap=16),
        "masks": task("mask_lm", "requests", mix_ratio=0.5, batch_size=5, auxiliary=True),
        "trees": task("dependency", "trees", mix_ratio=0.5),
    }
    config = {
        "backbone": {"name": str(backbone), "dropout": 0.0},
        "output": "run",
        "num_epochs": 2,
        "batch_size": 7,
        "optimizer": {"lr": 1e-3, "eps": 1e-4, "ema": 0.5},
        "frozen_layers": {0: 1, 1: 0},
        "checkpoint": {"every": 20, "keep": 9},
        "tasks": tasks,
    }
    (folder / "mix.yml").write_text(yaml.safe_dump(config | changes, sort_keys=False))
    return folder / "mix.yml"


def largest_gap(run, other_run):
    """Between two runs' weights: those that were kept as the best, and the last ones."""
    last = Path("checkpoints", f"step-{len(history(other_run))}")
    gaps = []
    for folder in ("model", last):
        one, other = (load_file(place / folder / "model.safetensors") for place in (run, other_run))
        assert one.keys() == other.keys()
        gaps += [np.abs(one[name] - other[name]).max() for name in one]
    return float(np.max(gaps))


def alike(one, other, tolerance=1e-4):
    """Whether two values made of JSON's types are equal, but for small differences in their floats."""
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(alike(one[key], other[key], tolerance) for key in one)
    if isinstance(one, list):
        return len(one) == len(other) and all(alike(a, b, tolerance) for a, b in zip(one, other, strict=True))
    return abs(one - other) <= tolerance * max(1, abs(other)) if isinstance(one, float) else one == other
