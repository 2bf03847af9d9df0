"""Activation functions, under the names that checkpoints give them."""

from collections.abc import Callable

from multihead.core.errors import ConfigError, unknown
from multihead.engine import paddle

Activation = Callable[[paddle.Tensor], paddle.Tensor]


def _gelu_tanh(x: paddle.Tensor) -> paddle.Tensor:
    # Written out, because the ONNX converter turns either form of Paddle's own op into the exact GELU.
    return 0.5 * x * (1.0 + paddle.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


_FUNCTIONS: dict[str, Activation] = {
    "gelu": paddle.nn.functional.gelu,
    "gelu_new": _gelu_tanh,
    "gelu_pytorch_tanh": _gelu_tanh,
    "relu": paddle.nn.functional.relu,
    "silu": paddle.nn.functional.silu,
    "swish": paddle.nn.functional.silu,
}


def activation(name: str) -> Activation:
    if name not in _FUNCTIONS:
        raise ConfigError(unknown("activation", name, _FUNCTIONS))
    return _FUNCTIONS[name]
