"""The likelihood of tag sequences under a linear-chain CRF, computed in one way for the CPU and another for a card."""

from typing import Any

import numpy as np

from multihead.decoding.viterbi import neighbours, posterior
from multihead.engine import devices, paddle
from multihead.engine.arrays import tensor_of, upload
from multihead.engine.reference import functional, rows_of

# A card needs four ops for each word of the longest sentence. Past this, it is quicker to read the scores back.
_LONGEST_ON_CARD = 512


def crf_loss(
    scores: paddle.Tensor, transitions: paddle.Tensor, rows: np.ndarray, tags: np.ndarray, bounds: np.ndarray
) -> paddle.Tensor:
    """The summed negative log-likelihood of the sentences' tags, where `rows` has each word's row of the scores.

    The other shapes are those of `decoding.viterbi`.
    """
    scores = scores.astype("float32")
    if devices.on_card() and np.diff(bounds).max() <= _LONGEST_ON_CARD:
        return _loss_in_ops(scores, transitions, rows, tags, np.unique(bounds))
    return _Likelihood.apply(paddle.gather(scores, tensor_of(rows)), transitions, tags, bounds)


def _loss_in_ops(
    scores: paddle.Tensor, transitions: paddle.Tensor, rows: np.ndarray, tags: np.ndarray, bounds: np.ndarray
) -> paddle.Tensor:
    """The forward algorithm on all sentences at once, as a table [place, sentence]. None may be empty."""
    edge, lasts = scores.shape[1], bounds[1:] - 1
    places = bounds[:-1] + np.arange(np.diff(bounds).max())[:, None]
    words, moves = np.minimum(places, lasts), np.ravel_multi_index(neighbours(tags, bounds, edge), transitions.shape)
    real, ending = (places <= lasts).astype(np.float32), (places == lasts).astype(np.float32)[..., None]
    table, real, ending, chosen, moves = upload((rows[words], real, ending, rows * edge + tags, moves))

    # Each step's totals are normalized, and the logs of their sums add up to that of all paths.
    first, *later = paddle.unbind(rows_of(scores, table))
    totals, weights = [first + transitions[edge, :edge]], paddle.exp(transitions[:edge, :edge])
    for emitted in later:
        totals.append(paddle.log(paddle.matmul(functional.softmax(totals[-1]), weights)) + emitted)
    all_paths = (paddle.logsumexp(paddle.stack(totals) + ending * transitions[:edge, edge], axis=2) * real).sum()
    return all_paths - rows_of(scores.flatten(), chosen).sum() - rows_of(transitions.flatten(), moves).sum()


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
