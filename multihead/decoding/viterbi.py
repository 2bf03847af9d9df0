"""The best tag sequences of a batch, and the sums over all of them.

Throughout, `scores` is [words, tags], and sentence `i` has the words `bounds[i] : bounds[i + 1]`. In a matrix of
transitions, `[i, j]` scores tag `j` after tag `i`, and the last row and column stand for the sentence's edge.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np

from multihead.decoding.metrics import best_columns
from multihead.text.schemes import TagRules

FORBIDDEN = -1e6  # finite, so that a sentence that no valid sequence fits still gets its least bad one
_FLOOR = -300.0  # the product of two such factors still fits in a float64
_CELLS = 1 << 20

# A sentence's tags, and their score.
Path = tuple[list[int], float]


class DenseTransitions:
    """A score for every pair of tags, as a CRF has. A word costs the square of the tags."""

    def __init__(self, matrix: np.ndarray) -> None:
        self._matrix = matrix
        self.opening = matrix[-1, :-1]

    def before(self, following: np.ndarray) -> np.ndarray:
        """The score [rows, tags] of each tag ahead of these tags or edges."""
        return self._matrix[:-1, following].T

    def advance(self, best: np.ndarray) -> np.ndarray:
        """From the best score [rows, tags] that ends in each tag, to the best that leads to each."""
        inner, rows = self._matrix[:-1, :-1], max(1, _CELLS // self._matrix.size)
        return np.concatenate([(best[at : at + rows, :, None] + inner).max(axis=1) for at in range(0, len(best), rows)])

    def log_totals(self, scores: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """The log of the sum over each sentence's sequences."""
        return posterior(scores, bounds, self._matrix).log_totals


class RuleTransitions:
    """As `DenseTransitions` with 0 for what the rules allow and FORBIDDEN for the rest, but linear in the tags."""

    def __init__(self, rules: TagRules) -> None:
        self._rules = rules
        self._closes, self._starts, self._leaders = (
            penalties(rules.closes),
            penalties(rules.starts),
            rules.leaders[:-1].T,
        )
        self._is_leader = penalties(self._leaders >= 0)
        self.opening = self._starts[:-1]

    def before(self, following: np.ndarray) -> np.ndarray:
        found = np.minimum(self._closes, self._starts[following, None])
        found[np.arange(len(following))[:, None], self._rules.leaders[following]] = 0
        return found[:, :-1]

    def advance(self, best: np.ndarray) -> np.ndarray:
        closed = (best + self._closes[:-1]).max(axis=1, keepdims=True)
        found = np.maximum(closed + self.opening, best.max(axis=1, keepdims=True) + FORBIDDEN)
        for leaders, penalty in zip(self._leaders, self._is_leader, strict=True):
            np.maximum(found, best[:, leaders] + penalty, out=found)
        return found

    def log_totals(self, scores: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        closes, starts, least = self._rules.closes[:-1], self._rules.starts[:-1], np.exp(_FLOOR)
        lengths, peaks = np.diff(bounds), scores.max(axis=1).astype(np.float64)
        totals, shares = np.zeros(len(lengths)), np.zeros((len(lengths), len(starts)))
        for place, rows in enumerate(_steps(bounds)):
            going = lengths > place
            last, reaching = shares[going], starts + least
            if place:
                led = (last[:, self._leaders] * (self._leaders >= 0)).sum(axis=1)
                reaching = (last @ closes)[:, None] * starts + led + least
            here = np.exp(np.maximum(scores[rows] - peaks[rows, None], _FLOOR)) * reaching
            scales = here.sum(axis=1)
            shares[going] = here / scales[:, None]
            totals[going] += np.log(scales) + peaks[rows]
        return totals + np.log(np.where(lengths > 0, shares @ closes + least, 1))


Transitions = DenseTransitions | RuleTransitions


def penalties(allowed: np.ndarray) -> np.ndarray:
    return np.where(allowed, 0, FORBIDDEN).astype(np.float32)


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


def best_paths(scores: np.ndarray, bounds: np.ndarray, transitions: Transitions) -> np.ndarray:
    """Each word's tag in its sentence's best sequence."""
    return _search(scores.copy(), bounds, transitions)


def k_best_paths(scores: np.ndarray, bounds: np.ndarray, transitions: Transitions, k: int) -> Iterator[list[Path]]:
    """Each sentence's `k` best sequences, the best first. Those that are forbidden are left out."""
    best = scores.astype(np.float64)
    path = _search(best, bounds, transitions)
    for a, b in pairwise(bounds.tolist()):
        yield _runners_up(best[a:b], path[a:b], transitions, k) if b > a else [([], 0.0)]


def _search(best: np.ndarray, bounds: np.ndarray, transitions: Transitions) -> np.ndarray:
    """Viterbi's algorithm. It turns the scores in `best` into those of the best beginning that ends in each tag."""
    steps = _steps(bounds)
    for place, rows in enumerate(steps):
        best[rows] += transitions.advance(best[rows - 1]) if place else transitions.opening
    path, following = np.zeros(len(best), np.int64), np.full(len(best), best.shape[1])
    for place, rows in reversed(list(enumerate(steps))):
        path[rows] = (best[rows] + transitions.before(following[rows])).argmax(axis=1)
        if place:
            following[rows - 1] = path[rows]
    return path


def _runners_up(best: np.ndarray, path: np.ndarray, transitions: Transitions, k: int) -> list[Path]:
    """One sentence's best `path` and the next best, out of a single search.

    Each is an earlier one with another tag at some place, and the best beginning for that tag. Its own variants may
    differ only before that place, so none comes up twice. `gaps` has the least that a change costs at each such place.
    """
    edge = best.shape[1]

    def costs(path: np.ndarray, places: np.ndarray) -> np.ndarray:
        options, taken = best[places] + transitions.before(path[places + 1]), (np.arange(len(places)), path[places])
        lost = options[taken][:, None] - options
        lost[taken] = np.inf
        return lost

    path, order = np.append(path, edge), count()
    score = float((best[-1] + transitions.before(path[-1:])).max())
    gaps, found = costs(path, np.arange(len(best))).min(axis=1), [(path[:-1].tolist(), score)]
    waiting: list[tuple[float, int, np.ndarray, np.ndarray, int, int]] = []
    while wanted := k - len(found):
        places = best_columns(-gaps[None], wanted)[0]
        lost = costs(path, places).ravel()
        for cell in best_columns(-lost[None], wanted)[0].tolist():
            heapq.heappush(waiting, (lost[cell] - score, next(order), path, gaps, places[cell // edge], cell % edge))
        if not waiting or -waiting[0][0] < FORBIDDEN / 2:
            break
        loss, _, path, gaps, place, tag = heapq.heappop(waiting)
        path, gaps, score, at = path.copy(), gaps[:place].copy(), -float(loss), place
        # Once the way back meets the earlier path, the two have the same beginning.
        while at >= 0 and tag != path[at]:
            path[at], at = tag, at - 1
            tag = int((best[at] + transitions.before(path[at + 1 : at + 2])).argmax())
        changed = np.arange(max(at, 0), place)
        gaps[changed] = costs(path, changed).min(axis=1)
        found.append((path[:-1].tolist(), score))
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
