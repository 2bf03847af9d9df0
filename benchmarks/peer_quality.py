"""The peer's side of quality.py: trains a config's data with transformers and PyTorch, and scores its test split once.

The backbone, the epochs, the batch size and the optimizer's settings are those of multihead's run. Batches are grouped
by length, and the epoch is chosen on dev. The scores are seqeval's, scikit-learn's and SciPy's.
"""

import argparse
import csv
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import chain, groupby
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

import numpy as np
import peer_data
import torch
import yaml
from harness import ROOT, data_folder
from peer_data import Sample, Sentences
from peer_training import INPUTS, collate, epoch
from scipy.stats import pearsonr, spearmanr
from seqeval.metrics import f1_score
from sklearn.metrics import accuracy_score
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss
from transformers import AutoModel, AutoTokenizer, get_linear_schedule_with_warmup
from transformers.utils import logging

SPLITS = ("train", "dev", "test")
BATCH_SIZE, LR, HEAD_LR, WEIGHT_DECAY, WARMUP, DROPOUT = 32, 1e-4, 1e-3, 0.01, 0.1, 0.1


class Task(Protocol):
    """One dense head of `width` outputs, which is applied to every token."""

    width: int

    def samples(self, split: str) -> Iterator[Sample]: ...

    def loss(self, logits: Tensor, batch: Mapping[str, Tensor]) -> Tensor: ...

    def scores(self, split: str, logits: Sequence[np.ndarray]) -> dict[str, float]:
        """From each text's logits. The main metric comes first."""


class Intents:
    """One label for each text."""

    def __init__(self, paths: Mapping[str, Path], tokenizer: Any) -> None:
        self.intents = {split: peer_data.lines_of(path / "label") for split, path in paths.items()}
        self.paths, self.tokenizer = paths, tokenizer
        self.ids = peer_data.numbered(self.intents["train"])
        self.width = len(self.ids)

    def samples(self, split: str) -> Iterator[Sample]:
        texts = peer_data.lines_of(self.paths[split] / "seq.in")
        for row, encoded in peer_data.tokenized(self.tokenizer, [texts], truncation=True):
            yield peer_data.sample(encoded, intent=self.ids.get(self.intents[split][row], peer_data.NO_TAG))

    def loss(self, logits: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        return cross_entropy(logits[:, 0], batch["intent"])

    def scores(self, split: str, logits: Sequence[np.ndarray]) -> dict[str, float]:
        names = list(self.ids)
        return {"accuracy": accuracy_score(self.intents[split], [names[text[0].argmax()] for text in logits])}


class Tags:
    """Scored both ways: with each word's best tag, as transformers' examples do, and with the best valid sequence."""

    def __init__(self, paths: Mapping[str, Path], tokenizer: Any) -> None:
        self.data = {split: read_tagged(path) for split, path in paths.items()}
        self.ids = peer_data.numbered(chain(*self.data["train"][1]))
        self.width, self.tokenizer = len(self.ids), tokenizer

    def samples(self, split: str) -> Iterator[Sample]:
        return peer_data.tagged(self.tokenizer, *self.data[split], self.ids)

    def loss(self, logits: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        return cross_entropy(logits.flatten(0, 1), batch["tags"].flatten())

    def scores(self, split: str, logits: Sequence[np.ndarray]) -> dict[str, float]:
        (words, wanted), names = self.data[split], list(self.ids)
        allowed = np.array([[not tag.startswith("I-") or tag[2:] == before[2:] for tag in names] for before in names])
        greedy, valid = [], []
        for row, encoded in peer_data.tokenized(self.tokenizer, [words], is_split_into_words=True, truncation=True):
            firsts = peer_data.first_subwords(encoded)
            by_word = logits[row][list(firsts.values())]
            for found, path in ((greedy, by_word.argmax(1)), (valid, viterbi(by_word, allowed, self.ids["O"]))):
                tags = {word: names[tag] for word, tag in zip(firsts, path, strict=True)}
                found.append([tags.get(word, "O") for word in range(len(words[row]))])
        return {"f1_viterbi": f1_score(wanted, valid), "f1_argmax": f1_score(wanted, greedy)}


class Similarity:
    """Two texts and a number, which is standardized as multihead does it."""

    width = 1

    def __init__(self, paths: Mapping[str, Path], tokenizer: Any) -> None:
        rows = {split: list(csv.reader(path.read_text("utf-8").splitlines())) for split, path in paths.items()}
        self.texts = {split: [[row[side] for row in rows[split]] for side in (0, 1)] for split in rows}
        self.values = {split: np.array([row[2] for row in rows[split]], np.float32) for split in rows}
        self.tokenizer = tokenizer

    def samples(self, split: str) -> Iterator[Sample]:
        targets = (self.values[split] - self.values["train"].mean()) / self.values["train"].std()
        for row, encoded in peer_data.tokenized(self.tokenizer, self.texts[split], truncation=True, max_length=128):
            yield peer_data.sample(encoded, value=targets[row])

    def loss(self, logits: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        return mse_loss(logits[:, 0, 0], batch["value"])

    def scores(self, split: str, logits: Sequence[np.ndarray]) -> dict[str, float]:
        wanted, found = self.values[split], [text[0, 0] for text in logits]
        return {"pearson": float(pearsonr(wanted, found)[0]), "spearman": float(spearmanr(wanted, found)[0])}


TASKS = {"classify": Intents, "sequence_label": Tags, "regression": Similarity}


def read_tagged(path: Path) -> tuple[Sentences, Sentences]:
    """Words and tags, from a folder of SNIPS or ATIS or from a CoNLL file of two columns."""
    if path.is_dir():
        return peer_data.requests(path)[:2]
    blocks = groupby(path.read_text("utf-8").split("\n"), key=lambda line: bool(line.strip()))
    sentences = [[line.split("\t") for line in lines] for filled, lines in blocks if filled]
    return [[word for word, _ in rows] for rows in sentences], [[tag for _, tag in rows] for rows in sentences]


def viterbi(logits: np.ndarray, allowed: np.ndarray, outside: int) -> list[int]:
    """The best sequence of tags in which each is `allowed[before, tag]`, starting as if after the tag `outside`."""
    penalty = np.where(allowed, 0, -np.inf)
    best, pointers = penalty[outside] + logits[0], []
    for word in logits[1:]:
        candidates = best[:, None] + penalty
        pointers.append(candidates.argmax(0))
        best = candidates.max(0) + word
    path = [best.argmax()]
    for pointer in reversed(pointers):
        path.append(pointer[path[-1]])
    return path[::-1]


class Model(nn.Module):
    def __init__(self, backbone: str, tasks: Mapping[str, Task]) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(backbone, add_pooling_layer=False, attn_implementation="sdpa").float()
        hidden = self.encoder.config.hidden_size
        self.heads = nn.ModuleDict(
            {name: nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(hidden, task.width)) for name, task in tasks.items()}
        )

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        states = self.encoder(**{name: batch[name] for name in INPUTS}).last_hidden_state
        return {name: head(states) for name, head in self.heads.items()}


def samples_of(tasks: Mapping[str, Task], split: str) -> list[Sample]:
    """A config's tasks read the same texts, so each text is one sample with all their targets."""
    rows = zip(*(task.samples(split) for task in tasks.values()), strict=True)
    return [{name: value for part in row for name, value in part.items()} for row in rows]


@torch.no_grad()
def evaluate(model: Model, tasks: Mapping[str, Task], split: str) -> dict[str, dict[str, float]]:
    model.eval()
    samples, outputs = samples_of(tasks, split), {}
    by_length = np.argsort([len(sample["input_ids"]) for sample in samples])
    for rows in np.split(by_length, range(BATCH_SIZE, len(samples), BATCH_SIZE)):
        logits = model(collate([samples[row] for row in rows]))
        outputs |= {row: {name: logits[name][place].numpy() for name in tasks} for place, row in enumerate(rows)}
    return {name: task.scores(split, [outputs[row][name] for row in sorted(outputs)]) for name, task in tasks.items()}


def steps(model: Model, tasks: Mapping[str, Task], epochs: int, seed: int) -> Iterator[tuple[int, int]]:
    """Trains, and after each step gives its number and that of the last."""
    samples = samples_of(tasks, "train")
    lengths = np.array([len(sample["input_ids"]) for sample in samples])
    groups = [
        {"params": [weight for weight in part.parameters() if weight.ndim == ndim], "lr": lr, "weight_decay": decay}
        for part, lr in ((model.encoder, LR), (model.heads, HEAD_LR))
        for ndim, decay in ((1, 0), (2, WEIGHT_DECAY))
    ]
    optimizer, total = torch.optim.AdamW(groups, fused=True), epochs * (len(samples) // BATCH_SIZE)
    schedule, draw = (
        get_linear_schedule_with_warmup(optimizer, round(WARMUP * total), total),
        np.random.default_rng(seed),
    )
    # The sampler's batches run from long texts to short ones, so they are shuffled too.
    orders = (epoch(lengths, BATCH_SIZE, grouped=True, seed=int(draw.integers(2**31))) for _ in range(epochs))
    for step, rows in enumerate(chain.from_iterable(map(draw.permutation, orders)), 1):
        model.train()
        batch = collate([samples[row] for row in rows])
        sum(tasks[name].loss(logits, batch) for name, logits in model(batch).items()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        yield step, total


def train(model: Model, tasks: Mapping[str, Task], epochs: int, seed: int) -> int:
    """Leaves the model with the weights of the epoch that is best on dev, and returns that epoch's number."""
    best_score = -np.inf
    for step, total in steps(model, tasks, epochs, seed):
        number, rest = divmod(step, total // epochs)
        if rest:
            continue
        scores = evaluate(model, tasks, "dev")
        print(f"epoch {number}, dev: {scores}", file=sys.stderr, flush=True)
        if (score := fmean(next(iter(metrics.values())) for metrics in scores.values())) > best_score:
            best_score, best_epoch, best_weights = score, number, deepcopy(model.state_dict())
    model.load_state_dict(best_weights)
    return best_epoch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=["snips", "atis", "wnut17", "stsb"], help="configs under demo/")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    data_folder()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    for name in options.names:
        config = yaml.safe_load(os.path.expandvars((ROOT / "demo" / f"{name}.yaml").read_text("utf-8")))
        tokenizer = AutoTokenizer.from_pretrained(config["backbone"])
        tasks = {
            task: TASKS[settings["type"]]({split: Path(settings[split]) for split in SPLITS}, tokenizer)
            for task, settings in config["tasks"].items()
        }
        torch.manual_seed(options.seed)
        model = Model(config["backbone"], tasks)
        best_epoch = train(model, tasks, config["num_epochs"], options.seed)
        print(json.dumps({"config": name, "epoch": best_epoch, "scores": evaluate(model, tasks, "test")}), flush=True)


if __name__ == "__main__":
    main()
