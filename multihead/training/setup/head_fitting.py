"""Starts new heads from a fit on the frozen encoder's features, in place of noise."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from multihead.core.batch import Batch
from multihead.core.records import Example
from multihead.engine import paddle
from multihead.heads.base import Head
from multihead.inference.runtime import BATCH_SIZE, in_batches
from multihead.model.device_batch import Tensors
from multihead.model.network import Network
from multihead.training.data.stratify import bounded_sample
from multihead.training.data.tasks import PreparedTask, by_head
from multihead.training.setup.building import TrainingSetup
from multihead.training.setup.provenance import is_untrained, weights_digest

Weights = Mapping[str, np.ndarray]

# A head starts this share of the way from its random weights to the fit. It then ranks the answers as the fit does,
# but is unsure of them. The whole fit is nearly sure of the training data, and would leave the encoder little to learn.
_SHARE_OF_FIT = 0.3


@dataclass(frozen=True)
class HeadFit:
    """A head's weights as they were fitted on the frozen encoder, on this many of a task's examples."""

    head: Head
    weights: Weights
    examples: int


def fit_new_heads(setup: TrainingSetup) -> dict[str, HeadFit]:
    """Starts each new head from the frozen encoder's features, and gives the fits by task.

    Every process must call this. The main one does the work.
    """
    fits: dict[str, HeadFit] = {}
    for owner, tasks in by_head(setup.tasks).items():
        head, sharing = tasks[owner].head, [task for task in tasks.values() if task.data.at(0).examples]
        assert head.attachment is not None
        if not (sharing and head.attachment.is_new and is_untrained(head)):
            continue
        samples = {task.name: bounded_sample(task.data.at(0), setup.settings.seed) for task in sharing}
        batches = (inputs for task in sharing for inputs in _frozen_inputs(setup.network, task, samples[task.name]))
        random = head.attachment.random_weights or _weights_of(head)
        with paddle.no_grad():
            if not setup.world.run_on_main(partial(head.fit_frozen, batches)):
                continue
        setup.world.broadcast_from_main(head.state_dict().values())
        fitted = _weights_of(head)
        _set_weights(head, {name: start + _SHARE_OF_FIT * (fitted[name] - start) for name, start in random.items()})
        head.attachment.random_weights, head.first_digest = random, weights_digest(head)
        fits |= {name: HeadFit(head, fitted, len(sample)) for name, sample in samples.items()}
    return fits


@contextmanager
def whole_fits(fits: Iterable[HeadFit]) -> Iterator[None]:
    """Within the block the heads have the weights of their fits, which are the baseline to beat."""
    with ExitStack() as stack:
        for fit in fits:
            stack.callback(_set_weights, fit.head, _weights_of(fit.head))
            _set_weights(fit.head, fit.weights)
        yield


def _weights_of(head: Head) -> Weights:
    return {name: np.array(weight.numpy()) for name, weight in head.named_parameters()}


def _set_weights(head: Head, weights: Weights) -> None:
    for name, weight in head.named_parameters():
        weight.set_value(weights[name])


def _frozen_inputs(network: Network, task: PreparedTask, examples: Sequence[Example]) -> Iterator[Tensors]:
    tokenized = task.for_model(reader=task.data.at(0).reader)
    for some in in_batches(examples, BATCH_SIZE, lambda example: example.inputs):
        batch = Batch.merge({task.name: tokenized.collate(some, "eval", range(len(some)))})
        yield network.head_inputs(network.to_device(batch, targets=True))[task.name]
