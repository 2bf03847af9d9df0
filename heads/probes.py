"""Linear models on frozen features, in numpy. Each gives the matrix [width, outputs] and the bias of a dense layer.

The features are centred and scaled to a mean length of 1 for the fit, so one penalty suits every encoder. That is
then folded into the result.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

Init = Literal["auto", "fit", "random"]
Dense = tuple[np.ndarray, np.ndarray]

# The inverse of the L2 penalty on the summed loss, as scikit-learn's `C`.
_C = 10.0
_MAX_ITERATIONS = 100
_BIAS_SCALE, _LEAST_SPREAD = 0.3, 0.1
_RIDGE_PENALTIES = np.geomspace(1 / _C, 1000, 17)


def fit_softmax(features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Dense:
    """Multinomial logistic regression. `labels` [rows] are class ids, and `weights` [classes] weigh the classes."""
    rows, row_weights = np.arange(len(labels)), weights[labels]

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        logits -= logits.max(axis=1, keepdims=True)
        shares = np.exp(logits)
        totals = shares.sum(axis=1)
        shares /= totals[:, None]
        shares[rows, labels] -= 1
        return row_weights @ (np.log(totals) - logits[rows, labels]), shares * row_weights[:, None]

    counts = np.bincount(labels, row_weights, len(weights)) + 0.5
    return _fit(features, loss, np.log(counts / counts.mean()))


def fit_sigmoid(features: np.ndarray, flags: np.ndarray) -> Dense:
    """A logistic regression for each column of `flags` [rows, outputs], whose values lie between 0 and 1."""

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        softplus = np.logaddexp(0, logits)
        return (softplus - logits * flags).sum(), np.exp(logits - softplus) - flags

    positives = flags.sum(axis=0) + 0.5
    return _fit(features, loss, np.log(positives / (len(flags) + 1 - positives)))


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


def _fit(features: np.ndarray, loss: Callable[[np.ndarray], tuple[float, np.ndarray]], prior: np.ndarray) -> Dense:
    """`loss` gives the summed loss of some logits, and its gradient. `prior` is the bias that knows no feature."""
    from scipy.optimize import minimize

    scaled, unscale = _normalized(features)
    # The bias is one more row of weights. It is held near the prior, which keeps it finite for a label with no rows.
    scaled = np.hstack([scaled, np.full((len(scaled), 1), _BIAS_SCALE)])

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weight = flat.reshape(-1, len(prior))
        total, slope = loss(scaled @ weight + prior)
        return total + flat @ flat / (2 * _C), (scaled.T @ slope + weight / _C).ravel()

    start = np.zeros(scaled.shape[1] * len(prior))
    found = minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": _MAX_ITERATIONS, "ftol": 1e-7})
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
