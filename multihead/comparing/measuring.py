"""Measures finished models on a sample of the data: the cosines between the tasks' gradients, and the serving cost."""

import math
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from multihead.core.batch import Batch, pass_tokens
from multihead.core.errors import MultiheadWarning
from multihead.core.records import Example
from multihead.core.saved import MANIFEST, MODEL, WEIGHTS, read_versioned
from multihead.core.seeds import derive_seed, permutation
from multihead.decoding.base import Decoder
from multihead.engine import paddle
from multihead.inference.evaluation import LabelledSet
from multihead.inference.predictor import Predictor
from multihead.model.manifest import rebuild_tasks
from multihead.model.network import Network
from multihead.model.store import read_network
from multihead.model.task import Task
from multihead.readers.inputs import InputParser
from multihead.text.tokenizer import Tokenizer
from multihead.training.data.sampling import micro_batches
from multihead.training.data.soft_targets import TAUGHT_SUFFIX
from multihead.training.setup.building import TrainingSetup

# A half of the sample for gradients is this share of the task's budget, within these bounds, in batches.
_HALF_SHARE, _FEWEST, _MOST = 1 / 40, 4, 16
_INPUTS = 64

Batches = Sequence[Sequence[Example]]
Halves = Mapping[str, tuple[Batches, Batches]]

# A layer's gradient is folded into this many numbers, so memory does not grow with the model. That moves a cosine
# by about 1 / sqrt(_WIDTH), and that of a smaller layer not at all. A prime keeps a matrix's rows from lining up.
_WIDTH = 131_071
_ROUNDS = 3


@dataclass(frozen=True)
class Survey:
    """The little that a comparison keeps of the joint run's data, to judge and measure the finished models by.

    By task: `halves` are two samples of its training batches with no example in common, and `dev_sizes` the
    labelled examples in each of its dev sets. `inputs` come evenly from the dev sets, as `predict` takes them.
    """

    decoders: Mapping[str, Decoder]
    budgets: Mapping[str, int]
    dev_sizes: Mapping[str, Mapping[str, int]]
    halves: Halves
    inputs: Sequence[Mapping[str, Any]]


def survey(setup: TrainingSetup, dev: Sequence[LabelledSet], compared: Sequence[str]) -> Survey:
    dev = [data for data in dev if data.task.name in compared]
    sizes = {
        name: {data.name: sum(e.target is not None for e in data.examples) for data in dev if data.task.name == name}
        for name in compared
    }
    inputs = [
        dict(data.examples[row].inputs)
        for data in dev
        for row in _rows(len(data.examples), -(-_INPUTS // len(dev)), derive_seed("inputs", data.name))
    ]
    decoders = {name: setup.tasks[name].decoder for name in compared}
    halves = {name: _halves(setup, name) for name in setup.tasks if setup.is_labelled(name)}
    steps = setup.plan.budgets
    budgets = {name: steps[name] + steps.get(name + TAUGHT_SUFFIX, 0) for name in halves}
    return Survey(decoders, budgets, sizes, halves, inputs)


def _halves(setup: TrainingSetup, name: str) -> tuple[Batches, Batches]:
    """Every task draws with one seed, so tasks on the same texts have the same examples in each half."""
    task, settings, epoch = setup.tasks[name], setup.settings, len(setup.plan.epoch_ends) - 1
    examples, size = task.data.at(epoch).examples, task.batch_size.at(epoch)
    batches = min(_MOST, max(_FEWEST, int(_HALF_SHARE * setup.plan.budgets[name])))
    rows = _rows(len(examples), 2 * batches * size, derive_seed(settings.seed, "gradients"))
    tokens = task.sizes(epoch, rows).tolist()
    limits = min(size, settings.micro_batch_size or size), settings.micro_batch_tokens
    if task.head.couples_examples:
        limits = size, None
    halves = (micro_batches(range(half, len(rows), 2), tokens, *limits) for half in (0, 1))
    first, second = ([[examples[rows[place]] for place in batch] for batch in half] for half in halves)
    return first, second


def _rows(total: int, count: int, seed: int) -> list[int]:
    return [int(row) for row in permutation(total, seed)[:count]]


def start_and_end(network: Network, tasks: Mapping[str, Task], untrained: Network, halves: Halves) -> dict[str, Any]:
    """The agreement in a trained network, and then with its backbone put back as it was before training.

    Near the end of training a gradient is largely noise, while at the start it shows where each task wants to go.
    The heads stay trained for that: new ones are random, and so are the directions in which they pull.
    """
    trained, first = agreement(network, tasks, halves), untrained.weights(merged=True)
    for name, weight in network.weights().items():
        if not name.startswith("heads."):
            weight.set_value(first[name].detach())
    examples = {name: sum(len(batch) for half in pair for batch in half) for name, pair in halves.items()}
    return {"examples": examples, "start": agreement(network, tasks, halves), "trained": trained}


def agreement(network: Network, tasks: Mapping[str, Task], halves: Halves) -> dict[str, Any]:
    """`cosines[layer][a][b]` sets one half of each task's batches against the other task's other half.

    So `[a][a]` is a task's agreement with itself, on the same footing as the rest. `norms[layer][a]` is the length of
    its mean loss's gradient. Layer "all" is all those that both tasks reach, and None stands for no gradient.
    """
    names, heights = list(halves), sorted(set(network.backbone.levels().values()))
    folded = np.zeros((len(heights), 2, len(names), _WIDTH), np.float32)
    for at, name in enumerate(names):
        for half, batches in enumerate(halves[name]):
            count = _accumulate(network, tasks[name], batches)
            folded[:, half, at] = _fold(network, heights) / (count or 1)
    across = np.array([first.astype(np.float64) @ second.T.astype(np.float64) for first, second in folded])
    squares = np.array([np.square(layer, dtype=np.float64).sum(axis=-1) for layer in folded])
    reached = squares.min(axis=1) > 0
    both = reached[:, :, None] & reached[:, None, :]
    firsts, seconds = squares[:, 0, :, None] * both, squares[:, 1, None, :] * both
    spans = {"all": slice(None)} | {str(height or "embeddings"): slice(at, at + 1) for at, height in enumerate(heights)}
    cosines, norms = {}, {}
    for layer, span in spans.items():
        with np.errstate(invalid="ignore", divide="ignore"):
            found = across[span].sum(axis=0) / np.sqrt(firsts[span].sum(axis=0) * seconds[span].sum(axis=0))
        cosines[layer] = {name: _by_name(names, row) for name, row in zip(names, (found + found.T) / 2, strict=True)}
        norms[layer] = _by_name(names, np.sqrt(squares[span].sum(axis=0)).mean(axis=0))
    return {"cosines": cosines, "norms": norms}


def _accumulate(network: Network, task: Task, batches: Batches) -> float:
    """Leaves the gradient of the summed loss in the weights, with dropout off, and gives the loss's count."""
    total = 0.0
    for number, examples in enumerate(batches):
        seeds = [derive_seed("gradients", examples[0].where, number, row) for row in range(len(examples))]
        batch = Batch.merge({task.name: task.collate(examples, "train", seeds)})
        with paddle.enable_grad():
            tensors = network.to_device(batch, targets=True, pass_tokens=pass_tokens(batch))
            terms = network.loss_terms(network.head_inputs(tensors))
            if counted := [(loss, float(count)) for loss, count in terms.values() if float(count)]:
                # Further terms are put on the first one's count, so that each weighs as it does in training.
                (loss, count), *others = counted
                sum((other * (count / other_count) for other, other_count in others), loss).backward()
                total += count
    return total


def _fold(network: Network, heights: list[int]) -> np.ndarray:
    """Takes the backbone's gradient out of the weights, as [layers, _WIDTH].

    Numbers that land in one place get random signs, the same each time, which keeps inner products unbiased.
    """
    levels = network.backbone.levels()
    folded, filled = np.zeros((len(heights), _WIDTH), np.float32), [0] * len(heights)
    for name, weight in network.backbone.named_parameters():
        at, size = heights.index(levels[name]), int(np.prod(weight.shape))
        start, filled[at] = filled[at] % _WIDTH, filled[at] + size
        if weight.grad is None:
            continue
        bits = np.unpackbits(np.frombuffer(np.random.default_rng(derive_seed(name)).bytes(-(-size // 8)), np.uint8))
        rows = np.zeros((-(-(start + size) // _WIDTH), _WIDTH), np.float32)
        signs = bits[:size].view(np.int8) * np.int8(2) - np.int8(1)
        np.multiply(weight.grad.numpy().reshape(-1), signs, out=rows.reshape(-1)[start : start + size])
        folded[at] += rows.sum(axis=0)
    for weight in network.weights().values():
        if not weight.stop_gradient:
            weight.clear_gradient(False)
    return folded


def _by_name(names: list[str], values: np.ndarray) -> dict[str, float | None]:
    return {name: float(value) if np.isfinite(value) else None for name, value in zip(names, values, strict=True)}


@dataclass(frozen=True)
class Serving:
    """`answer_ms` is the time for each of the comparison's inputs, in batches."""

    parameters: int
    megabytes: float
    answer_ms: float


def open_model(run: Path, *, fused: bool) -> tuple[Network, dict[str, Task]]:
    folder = run / MODEL
    manifest, tokenizer = read_versioned(folder / MANIFEST), Tokenizer.from_folder(folder)
    tasks = rebuild_tasks(manifest, tokenizer)
    return read_network(folder, manifest, tokenizer, tasks, fused=fused), tasks


def serving(run: Path, names: Sequence[str], inputs: Sequence[Mapping[str, Any]], *, fused: bool) -> Serving:
    """Each of these tasks answers every input that it can use. The fastest round counts, after one to warm up."""
    network, tasks = open_model(run, fused=fused)
    parsers = [InputParser(tasks[name].reader) for name in names]
    usable = [row for row in inputs if any(parser.from_input(row, "an input") for parser in parsers)]
    predictor, times = Predictor(network, {name: tasks[name] for name in names}), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MultiheadWarning)  # nobody sees these answers, so truncation is harmless
        for _ in range(1 + _ROUNDS):
            began = time.perf_counter()
            predictor.predict(usable)
            times.append(time.perf_counter() - began)
    parameters = sum(math.prod(weight.shape) for weight in network.weights().values())
    return Serving(parameters, (run / MODEL / WEIGHTS).stat().st_size / 1e6, 1000 * min(times[1:]) / len(inputs))
