"""The loss of a linear-chain CRF."""

from typing import Any

import numpy as np

from multihead.decoding.viterbi import neighbours, posterior
from multihead.engine import paddle
from multihead.engine.arrays import tensor_of


def crf_loss(scores: paddle.Tensor, transitions: paddle.Tensor, tags: np.ndarray, bounds: np.ndarray) -> paddle.Tensor:
    """The summed negative log-likelihood of the sentences' tags. The shapes are those of `decoding.viterbi`."""
    return _Likelihood.apply(scores.astype("float32"), transitions, tags, bounds)


class _Likelihood(paddle.autograd.PyLayer):
    """Forward-backward gives the loss and both gradients at once, where autograd would record several ops a word."""

    @staticmethod
    def forward(
        context: Any, scores: paddle.Tensor, transitions: paddle.Tensor, tags: np.ndarray, bounds: np.ndarray
    ) -> paddle.Tensor:
        words, moves = scores.numpy(), transitions.numpy()
        found = posterior(words, bounds, moves)
        chosen, made = (np.arange(len(tags)), tags), neighbours(tags, bounds, words.shape[1])
        right = words[chosen].sum(dtype=np.float64) + moves[made].sum(dtype=np.float64)
        found.marginals[chosen] -= 1
        np.subtract.at(found.transitions, made, 1)
        context.slopes = [
            None if given.stop_gradient else tensor_of(slope.astype(np.float32), place=given.place)
            for given, slope in ((scores, found.marginals), (transitions, found.transitions))
        ]
        return tensor_of(np.array(found.log_totals.sum() - right, np.float32), place=scores.place)

    @staticmethod
    def backward(context: Any, upstream: paddle.Tensor) -> tuple[paddle.Tensor | None, ...]:
        return tuple(None if slope is None else slope * upstream for slope in context.slopes)
