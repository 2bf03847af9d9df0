"""The best tag sequences of a batch, and the sums over all of them.

Throughout, `scores` is [words, tags], sentence `i` has the words `bounds[i] : bounds[i + 1]`, and
`transitions[i, j]` scores tag `j` after tag `i`. Its last row and column stand for the sentence's edge.
"""

from dataclasses import dataclass

import numpy as np

FORBIDDEN = -1e6  # finite, so that a sentence that no valid sequence fits still gets its least bad one
_FLOOR = -300.0  # the product of two such factors still fits in a float64
_CELLS = 1 << 20


@dataclass(frozen=True)
class Posterior:
    """The log of the sum over each sentence's sequences, and the expected uses of each score and each transition."""

    log_totals: np.ndarray
    marginals: np.ndarray
    transitions: np.ndarray


def neighbours(tags: np.ndarray, bounds: np.ndarray, edge: int) -> tuple[np.ndarray, np.ndarray]:
    """Every transition that the tags make, as (from, to). A sentence has one more than it has words, or none."""
    filled = np.diff(bounds) > 0
    return np.insert(tags, bounds[:-1][filled], edge), np.insert(tags, bounds[1:][filled], edge)


def best_paths(scores: np.ndarray, bounds: np.ndarray, transitions: np.ndarray) -> np.ndarray:
    """Each word's tag in its sentence's best sequence."""
    edge, steps = scores.shape[1], _steps(bounds)
    inner, chunk = transitions[:edge, :edge], max(1, _CELLS // edge**2)
    best = scores.copy()
    for rows in steps[:1]:
        best[rows] += transitions[edge, :edge]
    for step in steps[1:]:
        for at in range(0, len(step), chunk):
            rows = step[at : at + chunk]
            best[rows] += (best[rows - 1, :, None] + inner).max(axis=1)
    path, following = np.zeros(len(scores), np.int64), np.full(len(scores), edge)
    for place, rows in reversed(list(enumerate(steps))):
        path[rows] = (best[rows] + transitions[:edge, following[rows]].T).argmax(axis=1)
        if place:
            following[rows - 1] = path[rows]
    return path


def k_best_paths(scores: np.ndarray, transitions: np.ndarray, k: int) -> list[tuple[list[int], float]]:
    """One sentence's `k` best sequences with their scores, the best first. Those that are forbidden are left out."""
    if not len(scores):
        return [([], 0.0)]
    edge = scores.shape[1]
    best = (scores[0].astype(np.float64) + transitions[edge, :edge])[:, None]  # [last tag, rank]
    trail = []
    for row in scores[1:]:
        options = (best + transitions[:edge, :edge].T[:, :, None]).reshape(edge, -1)
        kept = np.argsort(-options, axis=1, kind="stable")[:, :k]
        trail.append(np.divmod(kept, best.shape[1]))
        best = np.take_along_axis(options, kept, axis=1) + row[:, None]
    totals = (best + transitions[:edge, edge, None]).ravel()
    found: list[tuple[list[int], float]] = []
    for cell in np.argsort(-totals, kind="stable")[:k].tolist():
        if found and totals[cell] < FORBIDDEN / 2:
            break
        tag, rank = divmod(cell, best.shape[1])
        path = [tag]
        for tags, ranks in reversed(trail):
            tag, rank = int(tags[tag, rank]), int(ranks[tag, rank])
            path.append(tag)
        found.append((path[::-1], float(totals[cell])))
    return found


def posterior(scores: np.ndarray, bounds: np.ndarray, transitions: np.ndarray) -> Posterior:
    """Forward-backward. It works on rescaled probabilities, not their logs, so that each step is one matrix product."""
    edge, steps, lengths = scores.shape[1], _steps(bounds), np.diff(bounds)
    peaks, peak = scores.max(axis=1).astype(np.float64), float(transitions.max())
    weights = np.exp(np.maximum(scores - peaks[:, None], _FLOOR))
    moves = np.exp(np.maximum(transitions.astype(np.float64) - peak, _FLOOR))
    inner, filled = np.ascontiguousarray(moves[:edge, :edge]), lengths > 0
    firsts, lasts = bounds[:-1][filled], bounds[1:][filled] - 1

    forward, scales = np.empty_like(weights), np.empty(len(scores))
    for place, rows in enumerate(steps):
        here = weights[rows] * (forward[rows - 1] @ inner if place else moves[edge, :edge])
        scales[rows] = here.sum(axis=1)
        forward[rows] = here / scales[rows, None]
    endings = forward[lasts] @ moves[:edge, edge]

    backward, uses = np.empty_like(weights), np.zeros_like(moves)
    backward[lasts] = moves[:edge, edge] / endings[:, None]
    for rows in reversed(steps[1:]):
        onward = weights[rows] * backward[rows] / scales[rows, None]
        backward[rows - 1] = onward @ inner.T
        uses[:edge, :edge] += forward[rows - 1].T @ onward
    marginals = forward * backward
    uses[:edge, :edge] *= inner
    uses[edge, :edge], uses[:edge, edge] = marginals[firsts].sum(axis=0), marginals[lasts].sum(axis=0)

    log_totals = np.zeros(len(lengths))
    log_totals[filled] = np.add.reduceat(np.log(scales) + peaks + peak, firsts) + np.log(endings) + peak
    return Posterior(log_totals, marginals, uses)


def _steps(bounds: np.ndarray) -> list[np.ndarray]:
    """The first words of all the sentences, then their second words, and so on."""
    starts, lengths = bounds[:-1], np.diff(bounds)
    return [starts[lengths > place] + place for place in range(lengths.max(initial=0))]
