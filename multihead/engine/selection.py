"""Chooses the backend for this machine, and checks it against the reference."""

import numpy as np

from multihead.core.batch import Tokens, offsets_of
from multihead.core.errors import warn
from multihead.core.machine import switched_off
from multihead.engine import paddle
from multihead.engine.backend import Backend
from multihead.engine.layer import EncoderLayer
from multihead.engine.layout import Layout


def choose_backend(fused: bool = True) -> Backend:
    """The fused CPU backend if it can run, and otherwise the reference."""
    if not fused:
        return Backend("the fused path was not asked for")
    if switched_off("MULTIHEAD_FUSED"):
        return Backend("MULTIHEAD_FUSED switches the fused path off")
    if (device := paddle.get_device()) != "cpu":
        return Backend(f"the fused path is for the CPU, and the device is {device}")
    try:
        from multihead.engine.fused.backend import FusedBackend

        return FusedBackend()
    except Exception as error:  # A missing, mismatched or disabled compiler fails in ways of its own.
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        reason = f"numba could not provide the CPU kernels ({cause})"
    warn(f"Using the slower reference path, because {reason}. Reinstall numba, or set MULTIHEAD_FUSED=0.")
    return Backend(reason)


TOLERANCE = 1e-4
_LENGTHS, _WIDTH = (7, 1, 200, 18), 64


def agreement(backend: Backend) -> dict[str, float]:
    """The largest difference from the reference in an `output`, and in a `gradient`, of one layer with dropout on.

    A difference is absolute, or relative to its tensor's largest element where that is above 1.
    """
    random = np.random.default_rng(0)
    rates = {"hidden_dropout": 0.1, "attention_dropout": 0.1, "output_dropout": 0.1}
    layer = EncoderLayer(_WIDTH, 2, 4 * _WIDTH, activation="gelu", norm_eps=1e-12, **rates)
    for weight in layer.parameters():
        weight.set_value(weight.numpy() + random.normal(0, 0.1, weight.shape).astype(np.float32))
    ids = np.zeros(sum(_LENGTHS), np.int64)
    layout = Layout.of(Tokens(ids, ids, offsets_of(_LENGTHS)))
    states, direction = map(paddle.to_tensor, random.standard_normal((2, len(ids), _WIDTH), np.float32))
    states.stop_gradient = False

    def results(backend: Backend) -> list[np.ndarray]:
        with paddle.enable_grad():
            out = layer(states, layout, backend, 1)
            grads = paddle.grad((out * direction).sum(), [states, *layer.parameters()])
        return [tensor.numpy() for tensor in (out, *grads)]

    pairs = zip(results(backend), results(Backend()), strict=True)
    gaps = np.array([np.abs(ours - theirs).max() / max(1, np.abs(theirs).max()) for ours, theirs in pairs])
    return {"output": float(gaps[0]), "gradient": float(gaps[1:].max())}
