"""LayerNorm, dropout and the activations in plain Paddle ops, as the reference backend computes them."""

import math
from collections.abc import Callable

import numpy as np

from multihead.core.errors import ConfigError, unknown
from multihead.engine import paddle
from multihead.engine.arrays import tensor_of
from multihead.engine.randomness import keep_mask

functional = paddle.nn.functional


def layer_norm(x: paddle.Tensor, gain: paddle.Tensor, shift: paddle.Tensor | None, eps: float) -> paddle.Tensor:
    """LayerNorm over the last axis, whose gain may be frozen.

    On the CPU, Paddle 3.3's own op gives x a wrong gradient unless the gain asks for one too.
    """
    if paddle.in_dynamic_mode() and gain.stop_gradient and not x.stop_gradient:
        gain = gain.detach()
        gain.stop_gradient = False
    return functional.layer_norm(x, gain.shape[0], gain, shift, eps)


def short_seed(seed: int) -> int:
    """The ops of cards take a seed of 31 bits."""
    return seed % 2**31


def rows_of(table: paddle.Tensor, index: paddle.Tensor) -> paddle.Tensor:
    """The table's entries at an index of any shape, in which some may repeat.

    Unlike that of `gather`, this gradient can be made to add the repeats in a fixed order on a GPU.
    """
    if table.ndim == 1:
        return rows_of(table.unsqueeze(1), index).squeeze(-1)
    no_padding, is_sparse = -1, False  # the public wrapper refuses a table whose length a trace does not know
    return paddle._C_ops.embedding(index, table, no_padding, is_sparse)


def seeded_dropout(x: paddle.Tensor, rate: float, seed: int | None, rows: paddle.Tensor | None) -> paddle.Tensor:
    """On the CPU, the very mask that the fused kernels draw. `rows` numbers x's rows, if they do not count from 0."""
    if seed is None or rate == 0:
        return x
    if not x.place.is_cpu_place():
        # The op takes a seed, which its public wrapper does not. Seeding the generators would take far longer.
        is_test, fixes_seed = False, True
        return paddle._C_ops.dropout(x, None, rate, is_test, "upscale_in_train", short_seed(seed), fixes_seed)
    *leading, columns = x.shape
    numbers = np.arange(math.prod(leading)).reshape(leading or 1) if rows is None else rows.numpy()
    mask = keep_mask(seed, numbers, columns, rate) * np.float32(1 / (1 - rate) if rate < 1 else 0)
    return x * tensor_of(mask.reshape(x.shape), place=x.place).astype(x.dtype)


Activation = Callable[[paddle.Tensor], paddle.Tensor]


def _gelu_tanh(x: paddle.Tensor) -> paddle.Tensor:
    # Written out, because the ONNX converter turns either form of Paddle's own op into the exact GELU.
    return 0.5 * x * (1.0 + paddle.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


_FUNCTIONS: dict[str, Activation] = {
    "gelu": functional.gelu,
    "gelu_new": _gelu_tanh,
    "gelu_pytorch_tanh": _gelu_tanh,
    "relu": functional.relu,
    "silu": functional.silu,
    "swish": functional.silu,
}


def activation(name: str) -> Activation:
    if name not in _FUNCTIONS:
        raise ConfigError(unknown("activation", name, _FUNCTIONS))
    return _FUNCTIONS[name]
