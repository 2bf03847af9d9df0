"""Starts new heads from a fit on the frozen encoder's features, in place of noise."""

from collections.abc import Iterator, Sequence
from functools import partial

from multihead.core.batch import Batch
from multihead.core.records import Example
from multihead.engine import paddle
from multihead.inference.runtime import BATCH_SIZE, in_batches
from multihead.model.network import Network, Tensors
from multihead.training.data.stratify import bounded_sample
from multihead.training.data.tasks import PreparedTask, by_head
from multihead.training.setup.building import TrainingSetup
from multihead.training.setup.provenance import (
    is_untrained,
    weights_digest,
)


def fit_new_heads(setup: TrainingSetup) -> dict[str, int]:
    """Lets each new head start from the frozen encoder's features. Gives, by task, the examples that it was fitted on.

    Every process must call this. The main one does the work.
    """
    fitted: dict[str, int] = {}
    for owner, tasks in by_head(setup.tasks).items():
        head, sharing = tasks[owner].head, tasks.values()
        assert head.attachment is not None
        if not (head.attachment.is_new and is_untrained(head)):
            continue
        samples = {task.name: bounded_sample(task.data.at(0), setup.settings.seed) for task in sharing}
        batches = (inputs for task in sharing for inputs in _frozen_inputs(setup.network, task, samples[task.name]))
        with paddle.no_grad():
            if setup.world.run_on_main(partial(head.fit_frozen, batches)):
                setup.world.broadcast_from_main(head.state_dict().values())
                fitted |= {name: len(sample) for name, sample in samples.items()}
                head.first_digest = weights_digest(head)
    return fitted


def _frozen_inputs(network: Network, task: PreparedTask, examples: Sequence[Example]) -> Iterator[Tensors]:
    tokenized = task.for_model(reader=task.data.at(0).reader)
    for some in in_batches(examples, BATCH_SIZE, lambda example: example.inputs):
        batch = Batch.merge({task.name: tokenized.collate(some, "eval", range(len(some)))})
        yield network.head_inputs(network.to_device(batch, targets=True))[task.name]
