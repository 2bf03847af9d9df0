"""Chooses the backend and the precision for this machine, and checks the backend against the reference.

In half precision, weights, gradients and heads stay in float32; the encoder's matrix products do not.
"""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from multihead.core.batch import Tokens, offsets_of
from multihead.core.errors import warn
from multihead.core.machine import switched_off
from multihead.engine import devices, paddle
from multihead.engine.backend import Backend
from multihead.engine.device_backend import DeviceBackend
from multihead.engine.layer import EncoderLayer
from multihead.engine.layout import Layout

TOLERANCE = 1e-4
_LENGTHS, _WIDTH = (7, 1, 200, 18), 64
_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_FIRST_SCALE, _LARGEST_SCALE, _STEPS_TO_GROW = 2.0**16, 2.0**24, 2000


def choose_backend(fused: bool = True, dtype: str = "float32") -> Backend:
    """The fast backend of the device in use if it can run, and otherwise the reference. `dtype` is for a card."""
    if not fused:
        return Backend("the fused path was not asked for")
    if switched_off("MULTIHEAD_FUSED"):
        return Backend("MULTIHEAD_FUSED switches the fused path off")
    if devices.on_card():
        return DeviceBackend(dtype)
    try:
        from multihead.engine.fused.backend import FusedBackend

        return FusedBackend()
    except Exception as error:  # A missing, mismatched or disabled compiler fails in ways of its own.
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        reason = f"numba could not provide the CPU kernels ({cause})"
    warn(f"Using the slower reference path, because {reason}. Reinstall numba, or set MULTIHEAD_FUSED=0.")
    return Backend(reason)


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


@dataclass(frozen=True)
class Precision:
    name: str = "fp32"

    @classmethod
    def resolve(cls, asked: str = "auto", *, legacy: bool = False) -> "Precision":
        """What was asked for, if the device in use has it. With `legacy`, "auto" is never fp16."""
        choices = (asked,) if asked != "auto" else ("bf16",) if legacy else ("bf16", "fp16")
        for name in choices:
            if name == "fp32" or devices.computes_in(_DTYPES[name]):
                return cls(name)
        if asked != "auto":
            warn(f"precision {asked} needs a GPU or another card that has it, so {paddle.get_device()} uses fp32.")
        return cls()

    def autocast(self) -> AbstractContextManager[Any]:
        if self.name == "fp32":
            return nullcontext()
        return paddle.amp.auto_cast(level="O1", dtype=_DTYPES[self.name])

    def backend(self, fused: bool = True) -> Backend:
        return choose_backend(fused, _DTYPES[self.name])


class LossScaler:
    """Keeps small gradients above float16's floor. Being a power of two, it changes nothing else.

    Paddle's `GradScaler` works only with Paddle's optimizers, and costs one more read from the device on each step.
    """

    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled
        self.value = _FIRST_SCALE if enabled else 1.0
        self._good_steps = 0

    def back_off(self, norm: float) -> bool:
        """Whether a step whose gradient has this norm should be tried again, at the scale that this call halved."""
        if math.isfinite(norm) or self.value <= 1:
            return False
        self.value, self._good_steps = self.value / 2, 0
        return True

    def record_success(self) -> None:
        self._good_steps += 1
        if self._enabled and self._good_steps >= _STEPS_TO_GROW:
            self.value, self._good_steps = min(2 * self.value, _LARGEST_SCALE), 0

    def state_dict(self) -> dict[str, float]:
        return {"value": self.value, "calm": self._good_steps} if self._enabled else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self._enabled and state:
            self.value, self._good_steps = state["value"], state["calm"]
