"""Every kind of task, and a count of what a step asks of the card."""

from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest import mock

import yaml

import multihead as mh
from multihead.engine import devices, paddle
from multihead.training.progress import Clock
from tests.distributed.mix import write_mix
from tests.micro import requests, write_rows
from tests.tasks.toys import TASKS

NO_CARD = {"CUDA_VISIBLE_DEVICES": "", "CUSTOM_DEVICE_ROOT": ""}

_READS = ("numpy", "item", "tolist", "cpu", "__array__", "__float__", "__int__", "__index__", "__bool__")
# The size of these ops' output depends on their input's values, so the host waits for them.
_WAITING_OPS = ("nonzero", "masked_select", "unique", "unique_consecutive", "repeat_interleave_with_tensor_index")


def write_every_kind(folder, backbone, **changes):
    """`write_mix`, for one epoch in fp32, with the kinds that it lacks and a tagger that has no CRF."""
    file = write_mix(folder, backbone, num_epochs=1, precision="fp32", frozen_layers=0, **changes)
    config = yaml.safe_load(file.read_text())
    for name, (options, rows) in TASKS.items():
        files = {
            split: write_rows(folder / f"{name}.{split}.jsonl", rows(14, len(split))).name for split in ("train", "dev")
        }
        config["tasks"][name] = options | files | {"head": {"dropout": 0.0}, "mix_ratio": 0.4}
    config["tasks"]["flags"]["head"]["pooling"] = "max"
    file.write_text(yaml.safe_dump(config, sort_keys=False))
    return file


def count_step(trainer):
    """What the trainer's next step asks of the card: `reads`, `uploads`, and the ops of `forward` and of `update`.

    The forward ops include those that place the batch. Paddle does not count the ops of a backward pass.
    """
    counts = Counter()

    class Counting(Clock):
        @contextmanager
        def __call__(self, name):
            before = _ops_so_far()
            with super().__call__(name):
                yield
            counts[name] += (_ops_so_far() - before).total()

    clock = Counting()
    with devices.with_flags({"FLAGS_low_precision_op_list": 1}), _counting_copies(counts):
        before = _ops_so_far()
        with clock("forward"):
            batch = trainer.get_one_batch()
        trainer._session.stepper.step(batch, clock)
        counts["reads"] += sum((_ops_so_far() - before)[op] for op in _WAITING_OPS)
    return {name: counts[name] for name in ("forward", "update", "reads", "uploads")}


def classifier_step(backbone, **settings):
    """The counts of a classifier's second step. The first also checks the fused ops."""
    task = mh.Trainer("task", backbone, mh.heads.Classify(init="random"))
    trainer = mh.MultiHeadTrainer([task], batch_size=8, progress=False, **settings)
    trainer.fit_readers_with_mixratio({"task": mh.readers.ClassifyReader(requests(8))}, num_epochs=2)
    return [count_step(trainer) for _ in range(2)][1]


def _ops_so_far():
    by_type = paddle.base.core.get_low_precision_op_list()
    return Counter({op: sum(map(int, calls.split(","))) for op, calls in by_type.items()})


@contextmanager
def _counting_copies(counts):
    """A simulated card's own count would also have the copies of the ops that fall back on the CPU."""
    depth = 0

    def on_card(value):
        return isinstance(value, paddle.Tensor) and not value.place.is_cpu_place()

    def counted(function, name, counts_if):
        def call(*arguments, **options):
            nonlocal depth
            depth += 1
            try:
                result = function(*arguments, **options)
            finally:
                depth -= 1
            counts[name] += not depth and counts_if(arguments, result)
            return result

        return call

    def of_card(arguments, _result):
        return any(map(on_card, arguments))

    def to_card(_arguments, result):
        return on_card(result)

    watched = [(paddle.Tensor, name, "reads", of_card) for name in _READS] + [(paddle, "arange", "reads", of_card)]
    watched += [(paddle, "to_tensor", "uploads", to_card), (paddle.Tensor, "set_value", "uploads", of_card)]
    with ExitStack() as stack:
        for owner, attribute, name, counts_if in watched:
            stack.enter_context(
                mock.patch.object(owner, attribute, counted(getattr(owner, attribute), name, counts_if))
            )
        yield
