"""Half precision on a GPU. Weights, gradients and heads stay in float32; the encoder's matrix products do not."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from multihead.core.errors import warn
from multihead.core.machine import switched_off
from multihead.engine import devices, paddle
from multihead.engine.backend import Backend
from multihead.engine.flash import FlashBackend
from multihead.engine.selection import choose_backend

# Each type's name in Paddle, and the least compute capability on which `paddle.amp` uses it.
_HALVES = {"bf16": ("bfloat16", 8), "fp16": ("float16", 7)}
_FIRST_SCALE, _LARGEST_SCALE, _STEPS_TO_GROW = 2.0**16, 2.0**24, 2000


@dataclass(frozen=True)
class Precision:
    name: str = "fp32"

    @classmethod
    def resolve(cls, asked: str = "auto") -> "Precision":
        """What was asked for, if the device in use has it."""
        on_gpu = devices.gpu_in_use() is not None
        return cls.for_capability(asked, paddle.device.cuda.get_device_capability()[0] if on_gpu else 0)

    @classmethod
    def for_capability(cls, asked: str, capability: int) -> "Precision":
        name = "bf16" if asked == "auto" else asked
        if name == "fp32" or capability >= _HALVES[name][1]:
            return cls(name)
        if asked != "auto":
            warn(f"precision {name} needs a GPU of compute capability {_HALVES[name][1]} or more, so fp32 is used.")
        return cls()

    def autocast(self) -> AbstractContextManager[Any]:
        if self.name == "fp32":
            return nullcontext()
        return paddle.amp.auto_cast(level="O1", dtype=_HALVES[self.name][0])

    def backend(self, fused: bool = True) -> Backend:
        if self.name != "fp32" and fused and not switched_off("MULTIHEAD_FUSED"):
            return FlashBackend(_HALVES[self.name][0])
        return choose_backend(fused)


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
