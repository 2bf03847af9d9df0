"""A random BERT and toy data, small enough for tests that start many runs."""

import json
import os
import random
import subprocess
import sys

import numpy as np
import yaml
from safetensors.numpy import load_file, save_file

import multihead as mh

CITIES = ["oslo", "lima", "cairo", "quito", "delhi"]
REQUESTS = {"book": "book a table in", "weather": "will it rain in", "taxi": "get me a taxi to"}
MOODS = {"good": "what a lovely", "bad": "such an awful"}
FILLERS = ["please", "today", "now", "soon", "thanks", "again"]
WORDS = sorted({*CITIES, *FILLERS, "stay", *" ".join([*REQUESTS.values(), *MOODS.values()]).split()})


def write_backbone(folder, width=16, depth=2):
    folder.mkdir(parents=True, exist_ok=True)
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n")
    sizes = {"hidden_size": width, "num_hidden_layers": depth, "num_attention_heads": 2, "intermediate_size": 2 * width}
    config = {"model_type": "bert", "vocab_size": len(vocabulary), "max_position_embeddings": 64, "type_vocab_size": 2}
    (folder / "config.json").write_text(json.dumps(config | sizes))
    tables = {"word": len(vocabulary), "position": 64, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, width) for name, rows in tables.items()}
    parts = {"embeddings.LayerNorm": (width,)}
    for layer in (f"encoder.layer.{number}" for number in range(depth)):
        square = ("attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense")
        parts |= {f"{layer}.{name}": (width, width) for name in square}
        parts |= {f"{layer}.intermediate.dense": (2 * width, width), f"{layer}.output.dense": (width, 2 * width)}
        parts |= {f"{layer}.attention.output.LayerNorm": (width,), f"{layer}.output.LayerNorm": (width,)}
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    draw = np.random.default_rng(0)
    weights = {name: draw.normal(name.endswith("Norm.weight"), 0.1, shape) for name, shape in shapes.items()}
    save_file({name: weight.astype(np.float32) for name, weight in weights.items()}, folder / "model.safetensors")
    return folder


def requests(count, seed=0):
    draw, rows = random.Random(seed), []
    for _ in range(count):
        intent = draw.choice(list(REQUESTS))
        before, after = REQUESTS[intent].split(), draw.choices(FILLERS, k=draw.randint(0, 4))
        words = [*before, draw.choice(CITIES), *after]
        tags = ["O"] * len(before) + ["B-city"] + ["O"] * len(after)
        rows.append({"text": " ".join(words), "label": intent, "words": words, "tags": tags})
    return rows


def reviews(count, seed=0):
    draw = random.Random(seed)
    moods = draw.choices(list(MOODS), k=count)
    return [{"text": f"{MOODS[mood]} stay {' '.join(draw.choices(FILLERS, k=3))}", "label": mood} for mood in moods]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_config(folder, backbone, **changes):
    """Three tasks, of which two share a pass: 24 steps for those, and 12 for the third."""
    for name, rows in {"requests": requests, "reviews": reviews}.items():
        for seed, (split, count) in enumerate({"train": 64, "dev": 24, "test": 16}.items()):
            write_rows(folder / f"{name}.{split}.jsonl", rows(count, seed))

    def files(name):
        return {split: f"{name}.{split}.jsonl" for split in ("train", "dev", "test")}

    tasks = {
        "intent": {"type": "classify", **files("requests")},
        "slots": {"type": "sequence_label", **files("requests")},
        "mood": {"type": "classify", "mix_ratio": 0.5, **files("reviews")},
    }
    config = {"backbone": str(backbone), "output": "run", "num_epochs": 3, "batch_size": 8, "optimizer": {"lr": 3e-3}}
    config["tasks"] = tasks
    (folder / "config.yml").write_text(yaml.safe_dump(config | changes, sort_keys=False))
    return folder / "config.yml"


def three_tasks(backbone, *, epochs=3, dropout=None, intent=None, slots=None, mood=None, data=None, **options):
    """The tasks of `write_config` through the Python interface, fitted."""
    encoder = mh.backbones.load(backbone, dropout=dropout)
    head = {} if dropout is None else {"dropout": dropout}
    trainers = [
        mh.Trainer("intent", encoder, mh.heads.Classify(**head), **intent or {}),
        mh.Trainer("slots", encoder, mh.heads.SequenceLabel(**head), **slots or {}),
        mh.Trainer("mood", encoder, mh.heads.Classify(**head), **{"mix_ratio": 0.5} | (mood or {})),
    ]
    trainer = mh.MultiHeadTrainer(trainers, **{"batch_size": 8, "optimizer": {"lr": 3e-3}, "progress": False} | options)
    readers = {
        "intent": mh.readers.ClassifyReader(requests(64)),
        "slots": mh.readers.SequenceLabelReader(requests(64)),
        "mood": mh.readers.ClassifyReader(reviews(64)),
    }
    trainer.fit_readers_with_mixratio(readers | (data or {}), num_epochs=epochs)
    return trainer


def fitted_trainer(config_file):
    from multihead.training.from_config import build_trainer

    trainer = build_trainer(config_file)
    trainer.fit_readers_with_mixratio(config_file.readers("train"))
    return trainer


class StopAt(mh.Hook):
    def __init__(self, step: int):
        self.step = step

    def on_step_end(self, run, record):
        if record.step == self.step:
            run.stop()


def dev_readers():
    return {
        "intent": mh.readers.ClassifyReader(requests(24, 1)),
        "slots": mh.readers.SequenceLabelReader(requests(24, 1)),
        "mood": mh.readers.ClassifyReader(reviews(24, 1)),
    }


def weights_of(layer):
    return {name: tensor.numpy() for name, tensor in layer.state_dict().items()}


def saved_weights(run):
    return load_file(run / "model" / "model.safetensors")


def same(one, other):
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


def history(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def command(*arguments):
    return [sys.executable, "-m", "multihead", *map(str, arguments)]


def run_command(*arguments, env=None, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, env=os.environ | (env or {}), **options)
