"""Makes scores into probabilities that hold on a dev set, and measures how well they do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from multihead.core.batch import TaskBatch
from multihead.core.records import Example
from multihead.decoding.base import Judged, Prediction, Scores
from multihead.decoding.metrics import log_softmax, ratio, sigmoid

BINS = 10
# A fit of one or two numbers gains nothing from more scores than this.
MOST_SCORES = 1_000_000

_TEMPERATURES = (0.02, 50.0)
_PENALTY = 0.1


class Observation(Prediction):
    """A prediction that keeps what it was decoded from, so that a decoder can tune itself and then decode it again."""

    scores: Scores
    batch: TaskBatch
    row: int


def observations(predictions: Sequence[Prediction], scores: Scores, batch: TaskBatch) -> list[Prediction]:
    if batch is not None:
        # Observations travel between processes, which the ops that a training example refers to may not survive.
        batch = replace(batch, examples=[Example(e.inputs, e.target, e.where, e.id) for e in batch.examples])
    found = list(map(Observation, predictions))
    for row, observation in enumerate(found):
        observation.scores, observation.batch, observation.row = scores, batch, row
    return list(found)


def observed(judged: Judged) -> list[Observation]:
    """The predictions as observations, or none if a subclass has put something else in their place."""
    found = [prediction for _, prediction in judged if isinstance(prediction, Observation)]
    return found if len(found) == len(judged) else []


def observed_again(observe: Callable[[Scores, TaskBatch], list[Prediction]], judged: Judged) -> Judged:
    """The examples beside what `observe` now makes of their scores."""
    seen = observed(judged)
    by_batch = {key: observe(o.scores, o.batch) for key, o in {id(o.scores): o for o in seen}.items()}
    return [(example, by_batch[id(o.scores)][o.row]) for (example, _), o in zip(judged, seen, strict=True)]


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """What to divide `logits` [rows, classes] by, so that their softmax is likeliest to give `labels` [rows].

    The targets are smoothed as if one more row had a random label. A set with no mistakes then gives a confidence
    that grows with its size, and not certainty.
    """
    stride = 1 + logits.size // MOST_SCORES
    logits, labels = logits[::stride].astype(np.float64), labels[::stride]
    wanted = (logits[np.arange(len(labels)), labels].sum() + logits.mean()) / (len(labels) + 1)
    # At the best temperature the expected logit equals the wanted one, and it falls as the temperature rises.
    low, high = np.log(_TEMPERATURES)
    for _ in range(16):
        middle = (low + high) / 2
        expected = (np.exp(log_softmax(logits / np.exp(middle))) * logits).sum(axis=1).mean()
        low, high = (middle, high) if expected > wanted else (low, middle)
    return float(np.exp((low + high) / 2))


def fit_logistic(features: np.ndarray, outcomes: np.ndarray) -> list[float]:
    """Platt scaling: a weight for each column of `features` [rows, columns], and then a bias.

    As in Platt's method the targets stop short of 0 and 1, which keeps the fit finite when the outcomes separate.
    """
    hits, misses = outcomes.sum(), (~outcomes).sum()
    targets = np.where(outcomes, (hits + 1) / (hits + 2), 1 / (misses + 2))
    mean, spread = features.mean(axis=0), np.maximum(features.std(axis=0), 1e-6)
    inputs = np.column_stack([(features - mean) / spread, np.ones(len(features))])
    penalties = np.append(np.full(len(mean), _PENALTY), 1e-9)

    def loss(weights: np.ndarray) -> float:
        logits = inputs @ weights
        return float((np.logaddexp(0, logits) - targets * logits).sum() + penalties @ weights**2 / 2)

    weights = np.zeros(inputs.shape[1])
    for _ in range(50):
        shares = sigmoid(inputs @ weights)
        curvature = (inputs.T * (shares * (1 - shares))) @ inputs + np.diag(penalties)
        step, before = np.linalg.solve(curvature, inputs.T @ (shares - targets) + penalties * weights), loss(weights)
        while loss(weights - step) > before and np.abs(step).max() > 1e-6:
            step /= 2
        weights -= step
        if np.abs(step).max() <= 1e-6:
            break
    slopes = weights[:-1] / spread
    return [*slopes.tolist(), float(weights[-1] - slopes @ mean)]


def fit_platt(logits: np.ndarray, outcomes: np.ndarray) -> list[float]:
    """The slope and bias that calibrate these log-odds. They keep the scores' order, whatever a small set suggests."""
    slope, bias = fit_logistic(logits[:, None], outcomes)
    if slope > 0.01:
        return [slope, bias]
    rate = (outcomes.sum() + 1) / (len(outcomes) + 2)
    return [0.01, float(log_odds(rate) - 0.01 * logits.mean())]


def log_odds(shares: np.ndarray | float) -> np.ndarray:
    clipped = np.clip(shares, 1e-7, 1 - 1e-7)
    return np.log(clipped) - np.log1p(-clipped)


@dataclass(frozen=True)
class Bin:
    """The answers whose score is above `low` and at most `high`: their number, mean score and share that is right."""

    low: float
    high: float
    count: int
    confidence: float
    accuracy: float


def reliability(pairs: Sequence[tuple[float, bool]]) -> list[Bin]:
    """Sorts pairs (score, whether it was right) into bins of equal width. Empty bins are left out."""
    scores, right = np.array(pairs, np.float64).reshape(-1, 2).T
    places = np.searchsorted(np.arange(1, BINS) / BINS, scores)
    members = {at: places == at for at in np.unique(places).tolist()}
    return [
        Bin(at / BINS, (at + 1) / BINS, int(rows.sum()), float(scores[rows].mean()), float(right[rows].mean()))
        for at, rows in members.items()
    ]


def calibration_error(pairs: Sequence[tuple[float, bool]]) -> float:
    """The expected calibration error: how far a bin's mean score is from its accuracy, on average over the answers."""
    return ratio(sum(part.count * abs(part.confidence - part.accuracy) for part in reliability(pairs)), len(pairs))
