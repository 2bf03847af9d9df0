"""Paddle's fused ops for cards, and the checks that hold each to the reference before it is first used.

They are called through `_C_ops`, because their public wrappers take no seed, or exist only inside an optimizer.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from multihead.core.batch import Tokens, offsets_of
from multihead.core.errors import warn
from multihead.engine import devices, paddle
from multihead.engine.arrays import constant, tensor_of
from multihead.engine.backend import Backend, Residual
from multihead.engine.layout import Layout
from multihead.engine.reference import layer_norm, short_seed

FLOAT_TOLERANCE = 1e-4
# A few roundings of bfloat16, which keeps 8 bits. Attending across two texts is off by more than 0.3.
HALF_TOLERANCE = 0.03
# The numbers that one block of threads updates, as in Paddle's own optimizers.
_CHUNK = 1 << 16


class Slot(NamedTuple):
    weight: paddle.Tensor
    grad: paddle.Tensor
    mean: paddle.Tensor
    square: paddle.Tensor


class AdamSettings(NamedTuple):
    """As `Backend.adamw` takes them."""

    lr: float
    beta1: float
    beta2: float
    eps: float
    weight_decay: float
    step: int
    scale: float


def flash_attention(qkv: paddle.Tensor, layout: Layout, heads: int, rate: float, seed: int | None) -> paddle.Tensor:
    """As `Backend.attention`, in half precision."""
    tokens, size, bounds = qkv.shape[0], qkv.shape[1] // (3 * heads), layout.offsets_int32
    # The kernel reads its seed, and its offset in the random stream, on the host.
    fixed = paddle.full([2], short_seed(seed), "int64", device="cpu") if seed is not None and rate else None
    with paddle.amp.auto_cast(enable=False):  # for a seed on the host, it would cast everything to float32
        mixed, _ = paddle.nn.functional.flash_attn_varlen_qkvpacked(
            qkv.reshape([tokens, 3, heads, size]),
            *(bounds, bounds, layout.longest, layout.longest),
            scale=size**-0.5,
            dropout=0.0 if fixed is None else rate,
            fixed_seed_offset=fixed,
            varlen_padded=False,
        )
    return mixed.reshape([tokens, heads * size])


def residual_norm(states: paddle.Tensor, change: paddle.Tensor, block: Residual, seed: int | None) -> paddle.Tensor:
    """The norm of `states + dropout(change + bias)`, in float32: CUDA has no such kernel for bfloat16."""
    rate, is_test, fixes_seed = 0.0 if seed is None else block.dropout, False, True
    return paddle._C_ops.fused_bias_dropout_residual_layer_norm(
        *(change, states, block.bias, block.gain, block.shift),
        *(rate, is_test, fixes_seed, short_seed(seed or 0), "upscale_in_train", block.norm_eps),
    )


def squared_norm(grads: Sequence[paddle.Tensor]) -> paddle.Tensor:
    """Most gradients are those of biases and gains, which are small enough to be joined first."""
    floats = [grad.astype("float32") for grad in grads]
    vectors, others = [grad for grad in floats if grad.ndim == 1], [grad for grad in floats if grad.ndim != 1]
    joined = [paddle.concat(vectors)] if vectors else []
    return paddle.add_n([paddle._C_ops.squared_l2_norm(grad) for grad in (*joined, *others)])


def adamw(groups: Mapping[AdamSettings, Sequence[Slot]]) -> None:
    """Updates all the weights that have the same settings in one op. It scales their gradients in place."""
    with paddle.no_grad():
        groups = {
            settings: [slot._replace(grad=slot.grad.contiguous()) for slot in slots]
            for settings, slots in groups.items()
        }
        for scale in {settings.scale for settings in groups} - {1.0}:
            grads = [slot.grad for settings, slots in groups.items() if settings.scale == scale for slot in slots]
            paddle._C_ops.check_finite_and_unscale_(grads, paddle.full([1], 1 / scale, "float32"))
        for settings, slots in groups.items():
            _update(settings, slots)


def _update(settings: AdamSettings, slots: Sequence[Slot]) -> None:
    # Adam's two corrections are folded into the rate and the epsilon, so the powers of its betas can stay at 0.
    root = math.sqrt(1 - settings.beta2**settings.step)
    gain = root / (1 - settings.beta1**settings.step)
    rate, powers = paddle.full([1], settings.lr * gain, "float32"), [constant(np.zeros(1, np.float32))] * len(slots)
    weights, grads, means, squares = map(list, zip(*slots, strict=True))
    decouples_decay, has_master_weights, keeps_powers, amsgrad = True, False, True, False
    paddle._C_ops.fused_adam_(
        *(weights, grads, rate, means, squares, None, powers, powers, None, None),
        *(settings.beta1, settings.beta2, settings.eps * root, _CHUNK, settings.weight_decay / gain),
        *(decouples_decay, has_master_weights, keeps_powers, amsgrad),
    )


class FusedOps:
    """Knows which fused ops work on the device in use. `verdicts` says what each check found."""

    def __init__(self, dtype: str) -> None:
        self._dtype = dtype
        self._trusted: dict[tuple[str, int], bool] = {}
        self.verdicts: dict[str, str] = {}

    def trusts(self, name: str, size: int = 64) -> bool:
        """Checks the op on heads or rows of this size, the first time that it meets them."""
        if (name, size) not in self._trusted:
            self._trusted[name, size], self.verdicts[name] = self._check(name, size)
        return self._trusted[name, size]

    def _check(self, name: str, size: int) -> tuple[bool, str]:
        check = CHECKS[name]
        # Paddle would run a missing op on the CPU, and copy all its tensors there and back at every call.
        if not all(map(devices.has_kernel, check.kernels)):
            return False, "is not among the device's ops"
        try:
            with paddle.enable_grad(), paddle.amp.auto_cast(enable=False):
                gap = largest_gap(check.compare(size, self._dtype))
        except Exception as error:  # A missing library, or a card that is too old, fails in ways of its own.
            return False, f"cannot run here ({' '.join(str(error).split()):.200})"
        if gap <= check.tolerance:
            return True, f"agrees with the reference within {gap:.1e}"
        warn(f"On this device, Paddle's {name} differs from the reference by {gap:.2g}, so plain ops take its place.")
        return False, f"differs from the reference by {gap:.2g}"


# What an op gave, and what it should have.
Pairs = Iterable[tuple[np.ndarray, np.ndarray]]


def largest_gap(pairs: Pairs) -> float:
    """The largest difference, as a share of the right array's largest element. It is NaN if any element is."""
    return float(np.max([np.abs(found - right).max() / np.abs(right).max() for found, right in pairs]))


def _random(*shapes: Sequence[int], learns: bool = False) -> list[paddle.Tensor]:
    draw = np.random.default_rng(0)
    tensors = [tensor_of(draw.standard_normal(shape, np.float32)) for shape in shapes]
    for tensor in tensors:
        tensor.stop_gradient = not learns
    return tensors


def _with_gradients(output: paddle.Tensor, inputs: Sequence[paddle.Tensor]) -> list[np.ndarray]:
    direction = tensor_of(np.random.default_rng(1).standard_normal(output.shape, np.float32))
    output = output.astype("float32")
    return [tensor.numpy() for tensor in (output, *paddle.grad((output * direction).sum(), inputs))]


def _compare_attention(size: int, dtype: str) -> Pairs:
    """One text is longer than 512 tokens, where some kernels change their ways. Dropout must follow its seed."""
    heads, offsets = 2, offsets_of((7, 1, 600, 18))
    ids = np.zeros(offsets[-1], np.int64)
    layout, [qkv] = Layout.of(Tokens(ids, ids, offsets)), _random([len(ids), 3 * heads * size], learns=True)
    found = flash_attention(qkv.astype(dtype), layout, heads, 0.0, None)
    right = Backend().attention(qkv, layout, heads=heads, dropout=0.0, seed=None)
    yield from zip(_with_gradients(found, [qkv]), _with_gradients(right, [qkv]), strict=True)
    short, rows = Layout.of(Tokens(ids[:7], ids[:7], offsets[:2])), qkv[:7].detach().astype(dtype)
    once, again = (flash_attention(rows, short, heads, 0.5, 1).astype("float32").numpy() for _ in range(2))
    yield once, again


def _compare_residual_norm(width: int, _dtype: str) -> Pairs:
    """With dropout and without. The op's mask shows in the gradient of the change, which is 0 where it dropped."""
    inputs = change, states, bias, gain, shift = _random(*[[1 + 8192 // width, width]] * 2, *[[width]] * 3, learns=True)
    block = Residual(None, bias, gain, shift, 1e-5, 0.0)
    for rate in (0.0, 0.25):
        found = _with_gradients(residual_norm(states, change, replace(block, dropout=rate), 1), inputs)
        kept = found[1] != 0
        if abs(kept.mean() - (1 - rate)) > 0.05:
            yield kept.mean(), np.array(1 - rate)
        factors = tensor_of((kept / (1 - rate)).astype(np.float32))
        right = layer_norm(states + (change + bias) * factors, gain, shift, block.norm_eps)
        yield from zip(found, _with_gradients(right, inputs), strict=True)


def _compare_squared_norm(size: int, _dtype: str) -> Pairs:
    grads = _random([size], [size, 3], [5])
    return [(squared_norm(grads).numpy(), np.array(Backend().squared_norm(grads)))]


def _compare_adamw(size: int, _dtype: str) -> Pairs:
    """One weight is longer than a chunk, and ends in a part of a vector."""
    settings = AdamSettings(lr=0.5, beta1=0.8, beta2=0.9, eps=0.1, weight_decay=0.3, step=3, scale=0.7)

    def new_slots() -> list[Slot]:
        drawn = (Slot(*_random(*[shape] * 4)) for shape in ([_CHUNK + 3], [size, 3]))
        return [slot._replace(square=slot.square.abs()) for slot in drawn]

    found, right = new_slots(), new_slots()
    adamw({settings: found})
    for ours, theirs in zip(found, right, strict=True):
        Backend().adamw(*theirs, **settings._asdict())
        yield from ((getattr(ours, key).numpy(), getattr(theirs, key).numpy()) for key in ("weight", "mean", "square"))


class _Check(NamedTuple):
    kernels: tuple[str, ...]
    compare: Callable[[int, str], Pairs]
    tolerance: float = FLOAT_TOLERANCE


CHECKS = {
    "flash attention": _Check(("flash_attn_varlen_qkvpacked",), _compare_attention, HALF_TOLERANCE),
    "residual norm": _Check(("fused_bias_dropout_residual_layer_norm",), _compare_residual_norm),
    "gradient norm": _Check(("squared_l2_norm",), _compare_squared_norm),
    "AdamW": _Check(("fused_adam", "check_finite_and_unscale"), _compare_adamw),
}
