"""The little that a comparison keeps of the joint run's data, to judge and measure the finished models by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from multihead.core.records import Example
from multihead.core.seeds import derive_seed, permutation
from multihead.decoding.base import Decoder
from multihead.inference.evaluation import LabelledSet
from multihead.training.data.sharding import micro_batches
from multihead.training.setup.building import TrainingSetup

# A half of the sample for gradients is this share of the task's budget, within these bounds, in batches.
_HALF_SHARE, _FEWEST, _MOST = 1 / 40, 4, 16
_INPUTS = 64

Batches = Sequence[Sequence[Example]]
Halves = Mapping[str, tuple[Batches, Batches]]


@dataclass(frozen=True)
class Survey:
    """By task: `halves` are two samples of its training batches with no example in common, and `dev_sizes` the
    labelled examples in each of its dev sets. `inputs` come evenly from the dev sets, as `predict` takes them.
    """

    decoders: Mapping[str, Decoder]
    budgets: Mapping[str, int]
    dev_sizes: Mapping[str, Mapping[str, int]]
    halves: Halves
    inputs: Sequence[Mapping[str, Any]]


def survey(setup: TrainingSetup, dev: Sequence[LabelledSet], compared: Sequence[str]) -> Survey:
    dev = [one for one in dev if one.task.name in compared]
    sizes = {
        name: {one.name: sum(e.target is not None for e in one.examples) for one in dev if one.task.name == name}
        for name in compared
    }
    inputs = [
        dict(one.examples[row].inputs)
        for one in dev
        for row in _rows(len(one.examples), -(-_INPUTS // len(dev)), derive_seed("inputs", one.name))
    ]
    decoders = {name: setup.tasks[name].decoder for name in compared}
    return Survey(decoders, setup.plan.budgets, sizes, {name: _halves(setup, name) for name in setup.tasks}, inputs)


def _halves(setup: TrainingSetup, name: str) -> tuple[Batches, Batches]:
    """Every task draws with one seed, so tasks on the same texts have the same examples in each half."""
    epoch, settings = len(setup.plan.epoch_ends) - 1, setup.settings
    examples, size = setup.tasks[name].data.at(epoch).examples, setup.tasks[name].batch_size.at(epoch)
    batches = min(_MOST, max(_FEWEST, int(_HALF_SHARE * setup.plan.budgets[name])))
    rows = _rows(len(examples), 2 * batches * size, derive_seed(settings.seed, "gradients"))
    tokens = setup.tasks[name].data.at(epoch).sizes[rows].tolist()
    limits = min(size, settings.micro_batch_size or size), settings.micro_batch_tokens
    if setup.tasks[name].head.couples_examples:
        limits = size, None
    first, second = (
        [
            [examples[rows[place]] for place in piece]
            for piece in micro_batches(range(half, len(rows), 2), tokens, *limits)
        ]
        for half in (0, 1)
    )
    return first, second


def _rows(total: int, count: int, seed: int) -> list[int]:
    return [int(row) for row in permutation(total, seed)[:count]]
