"""The run's length and its learning rate, where the user gives none."""

import math
from fractions import Fraction

from multihead.config.sections import BASE_RATE, Mixing
from multihead.core.encoder import EncoderInfo
from multihead.planning.budgets import TaskRequest, batch_rates, exact

LEAST_EPOCHS = 3
# Fine-tuning on little data needs a number of updates more than a number of passes, but past this many passes a
# tiny set has nothing more to teach.
_ENOUGH_STEPS, MOST_PASSES = 500, 30
_MOST_TAUGHT_STEPS = 10_000
_MOST_EVALUATIONS = 15
# The encoder that `BASE_RATE` suits, and the highest rate for any smaller one.
_BASE_WIDTH, _BASE_DEPTH, _HIGHEST_RATE = 384, 6, 3e-4


def auto_epochs(requests: list[TaskRequest], reference: str, mixing: Mixing | None) -> int:
    """The fewest epochs in which every task that is not auxiliary gets enough steps, and enough passes.

    A `mix_ratio` under 1 is the user's wish to train a task less, and is not made up for.
    """
    rates, epochs = batch_rates(requests, reference, mixing, 0, 1), LEAST_EPOCHS
    for task in (task for task in requests if not task.auxiliary):
        one_pass = task.steps_per_epoch(0)
        steps = min(max(_ENOUGH_STEPS, LEAST_EPOCHS * one_pass), MOST_PASSES * one_pass)
        epochs = max(epochs, math.ceil(steps / (rates[task.name] * max(Fraction(1), exact(task.mix_ratio.at(0))))))
    return epochs


def auto_taught_steps(one_pass: int, without_copies: int) -> int:
    """The steps on a teacher's texts, given those of one pass over them all, and over the real ones alone.

    An altered copy stands in for a further pass over its original. Each text is seen at least once.
    """
    wanted = min(max(_ENOUGH_STEPS, LEAST_EPOCHS * without_copies), MOST_PASSES * without_copies, _MOST_TAUGHT_STEPS)
    return max(wanted, one_pass)


def auto_evaluation_interval(epoch_ends: tuple[int, ...]) -> int | None:
    """The steps between two evaluations in a run of very many epochs. In any other, each epoch has one."""
    stride = math.ceil(len(epoch_ends) / _MOST_EVALUATIONS)
    return epoch_ends[stride - 1] if stride > 1 else None


def auto_rate(encoder: EncoderInfo) -> float:
    """Adam moves every weight by about the rate, so a step changes a wider or deeper encoder more.

    The rate falls with the width and with the root of the depth: to 3.5e-5 for BERT-base, and 1.9e-5 for BERT-large.
    """
    rate = BASE_RATE * _BASE_WIDTH / encoder.width * math.sqrt(_BASE_DEPTH / max(1, encoder.depth))
    return float(f"{min(rate, _HIGHEST_RATE):.2g}")
