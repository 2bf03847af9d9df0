"""Makes scores into probabilities that hold on a dev set, and measures how well they do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from multihead.core.batch import TaskBatch
from multihead.core.records import Example
from multihead.decoding.base import Decoder, Judged, Prediction, Scores
from multihead.decoding.metrics import log_softmax, ratio, sigmoid

Row = TypeVar("Row")

# A logistic fit needs this many examples of each outcome.
LEAST_OUTCOMES = 10

_BINS = 10
# A fit of one or two numbers gains nothing from more scores than this.
_MOST_SCORES, _LEAST_ROWS = 500_000, 200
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
    found = [one if isinstance(one, Observation) else Observation(one) for one in predictions]
    for row, observation in enumerate(found):
        observation.scores, observation.batch, observation.row = scores, batch, row
    return list(found)


def observed(judged: Judged) -> list[Observation]:
    """The predictions as observations, or none if a subclass has put something else in their place."""
    found = [prediction for _, prediction in judged if isinstance(prediction, Observation)]
    return found if len(found) == len(judged) else []


def for_each(read: Callable[[Scores, TaskBatch], Sequence[Row]], seen: Sequence[Observation]) -> list[Row]:
    """What `read`, which gives a value for each example of a batch, makes of each observation's scores."""
    batches = {id(found.scores): found for found in seen}
    rows = {key: read(found.scores, found.batch) for key, found in batches.items()}
    return [rows[id(found.scores)][found.row] for found in seen]


def observed_again(decoder: Decoder, judged: Judged) -> Judged:
    """The examples beside what the decoder observes of them now that it is tuned."""
    return list(zip((example for example, _ in judged), for_each(decoder.observe, observed(judged)), strict=True))


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """What to divide `logits` [rows, classes] by, so that their softmax is likeliest to give `labels` [rows].

    The targets are smoothed as if one more row had a random label. A set with no mistakes then gives a confidence
    that grows with its size, and not certainty.
    """
    stride = 1 + min(logits.size // _MOST_SCORES, len(logits) // _LEAST_ROWS)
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


def fit_calibration(features: np.ndarray, outcomes: np.ndarray) -> list[float]:
    """Weights and a bias for `calibrated`, under which a score never falls as a feature rises.

    The first column of `features` is the model's own log-odds. Others are dropped if the outcomes speak against them.
    With too few hits or misses for a fit, those log-odds only get a temperature.
    """
    stride = 1 + len(features) // _MOST_SCORES
    features, outcomes, columns = features[::stride].astype(np.float64), outcomes[::stride], features.shape[1]
    if min(outcomes.sum(), (~outcomes).sum()) >= LEAST_OUTCOMES:
        for used in range(columns, 0, -1):
            *weights, bias = fit_logistic(features[:, :used], outcomes)
            if min(weights) > 0:
                return [*weights, *[0.0] * (columns - used), bias]
    logits = np.column_stack([np.zeros(len(features)), features[:, 0]])
    return [1 / fit_temperature(logits, outcomes.astype(np.int64)), *[0.0] * columns]


def calibrated(features: np.ndarray, fit: Sequence[float]) -> np.ndarray:
    """The log-odds that a fit's weights and bias give to `features` [..., columns]."""
    return (features.astype(np.float64) * fit[:-1]).sum(axis=-1) + fit[-1]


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
    places = np.searchsorted(np.arange(1, _BINS) / _BINS, scores)
    members = {at: places == at for at in np.unique(places).tolist()}
    return [
        Bin(at / _BINS, (at + 1) / _BINS, int(rows.sum()), float(scores[rows].mean()), float(right[rows].mean()))
        for at, rows in members.items()
    ]


def calibration_error(pairs: Sequence[tuple[float, bool]]) -> float:
    """The expected calibration error: how far a bin's mean score is from its accuracy, on average over the answers."""
    return ratio(sum(part.count * abs(part.confidence - part.accuracy) for part in reliability(pairs)), len(pairs))
