"""Linear models on frozen features, in numpy. Each gives the matrix [width, outputs] and the bias of a dense layer.

The features are centred and scaled to a mean length of 1 for the fit, so one penalty suits every encoder. That is
then folded into the result.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

Init = Literal["auto", "fit", "random"]
Dense = tuple[np.ndarray, np.ndarray]

# The inverse of the L2 penalty on the summed loss, as scikit-learn's `C`.
_C = 10.0
# A fit of more outputs or logits than this is large. It works in float32 on a block of logits at a time, and takes
# fewer iterations the more there are, so that it costs no more than a few epochs of its head.
_MOST_OUTPUTS, _MOST_LOGITS, _BLOCK = 512, 10_000_000, 1 << 21
_MAX_ITERATIONS, _MIN_ITERATIONS = 100, 8
_BIAS_SCALE, _LEAST_SPREAD = 0.3, 0.1
_RIDGE_PENALTIES = np.geomspace(1 / _C, 1000, 17)


def fit_softmax(features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Dense:
    """Multinomial logistic regression. `labels` [rows] are class ids, and `weights` [classes] weigh the classes."""
    row_weights = weights[labels]

    def loss(logits: np.ndarray, rows: slice) -> tuple[float, np.ndarray]:
        right = np.arange(len(logits)), labels[rows]
        logits -= logits.max(axis=1, keepdims=True)
        shares = np.exp(logits)
        totals = shares.sum(axis=1)
        shares /= totals[:, None]
        shares[right] -= 1
        shares *= row_weights[rows, None]
        return row_weights[rows] @ (np.log(totals) - logits[right]), shares

    counts = np.bincount(labels, row_weights, len(weights)) + 0.5
    return _fit(features, loss, np.log(counts / counts.mean()))


def fit_sigmoid(features: np.ndarray, flags: Any) -> Dense:
    """A logistic regression for each column of `flags` [rows, outputs], a dense or sparse array of values in [0, 1]."""

    def loss(logits: np.ndarray, rows: slice) -> tuple[float, np.ndarray]:
        wanted = flags[rows] if isinstance(flags, np.ndarray) else flags[rows].toarray()
        # The first is the more exact, and the second several times as quick.
        exact = logits.dtype == np.float64
        softplus = np.logaddexp(0, logits) if exact else np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        return (softplus - logits * wanted).sum(dtype=np.float64), np.exp(logits - softplus) - wanted

    positives = flags.sum(axis=0) + 0.5
    return _fit(features, loss, np.log(positives / (len(features) + 1 - positives)))


def fit_ridge(features: np.ndarray, values: np.ndarray, dropout: float = 0.0) -> Dense:
    """Ridge regression on `values` [rows], with the penalty that has the least leave-one-out error.

    The head's `dropout` acts as a penalty in training, so the fit's is no lower. Else its noise would swamp the loss.
    """
    scaled, unscale = _normalized(features)
    noise = dropout / (1 - dropout) * np.square(features, dtype=np.float64).mean() * len(features)
    penalties = np.maximum(_RIDGE_PENALTIES, noise / _spread(features) ** 2)
    left, singular, right = np.linalg.svd(scaled, full_matrices=False)
    centred = values - values.mean()
    projected = left.T @ centred

    def held_out_error(penalty: float) -> float:
        kept = singular**2 / (singular**2 + penalty)
        leverage = left**2 @ kept + 1 / len(values)
        return float(np.square((centred - left @ (kept * projected)) / np.maximum(1 - leverage, 1e-9)).mean())

    weight = right.T @ (singular / (singular**2 + min(penalties, key=held_out_error)) * projected)
    return unscale(weight[:, None], values.mean(keepdims=True))


def _fit(
    features: np.ndarray, loss: Callable[[np.ndarray, slice], tuple[float, np.ndarray]], prior: np.ndarray
) -> Dense:
    """`loss` gives the summed loss of some rows' logits, and its gradient. `prior` is the bias with no features."""
    from scipy.optimize import minimize

    scaled, unscale = _normalized(features)
    # The bias is one more row of weights. It is held near the prior, which keeps it finite for a label with no rows.
    scaled = np.hstack([scaled, np.full((len(scaled), 1), _BIAS_SCALE)])
    logits, rows, options = len(scaled) * len(prior), max(len(scaled), 1), {"maxiter": _MAX_ITERATIONS, "ftol": 1e-7}
    if len(prior) > _MOST_OUTPUTS or logits > _MOST_LOGITS:
        scaled, prior, rows = scaled.astype(np.float32), prior.astype(np.float32), max(_BLOCK // len(prior), 1)
        iterations = max(_MAX_ITERATIONS * _MOST_LOGITS // max(logits, _MOST_LOGITS), _MIN_ITERATIONS)
        options |= {"maxiter": iterations, "maxcor": 3}  # each correction that is kept takes two copies of the weights

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weight = flat.reshape(-1, len(prior))
        total, gradient, weight = flat @ flat / (2 * _C), weight / _C, weight.astype(scaled.dtype, copy=False)
        for block in (slice(start, start + rows) for start in range(0, len(scaled), rows)):
            part, slope = loss(scaled[block] @ weight + prior, block)
            total += part
            gradient += scaled[block].T @ slope
        return total, gradient.ravel()

    found = minimize(objective, np.zeros(scaled.shape[1] * len(prior)), jac=True, method="L-BFGS-B", options=options)
    weight = found.x.reshape(-1, len(prior))
    return unscale(weight[:-1], prior + _BIAS_SCALE * weight[-1])


def _normalized(features: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray, np.ndarray], Dense]]:
    """The features to fit on, and the function that turns a layer on those into one on the features as given."""
    mean, length = features.mean(axis=0, dtype=np.float64), _spread(features)
    return (features - mean) / length, lambda weight, bias: (weight / length, bias - mean @ weight / length)


def _spread(features: np.ndarray) -> float:
    """The rows' mean distance from their centre. It has a floor, so that texts that hardly differ are not blown up."""
    mean = features.mean(axis=0, dtype=np.float64)
    return float(max(np.linalg.norm(features - mean, axis=1).mean(), _LEAST_SPREAD * np.linalg.norm(mean), 1e-12))
