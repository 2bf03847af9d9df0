"""The GPU's fast backend: Paddle's variable-length flash attention, once it has agreed with the reference."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from multihead.core.batch import Tokens, offsets_of
from multihead.core.errors import warn
from multihead.engine import paddle
from multihead.engine.backend import Backend, Relative
from multihead.engine.layout import Layout
from multihead.engine.randomness import seeded

# A few roundings of bfloat16, which keeps 8 bits. Attending across two texts is off by more than 0.3.
TOLERANCE = 0.03
_LENGTHS, _HEADS = (7, 1, 600, 18), 2


class FlashBackend(Backend):
    """Attends in `dtype`. Windows, relative positions and sizes of head that fail the check go to the reference."""

    name = "flash"

    def __init__(self, dtype: str, kernel: Callable[..., Any] | None = None) -> None:
        super().__init__(f"the GPU computes in {dtype}")
        self._dtype = dtype
        self._kernel = kernel or paddle.nn.functional.flash_attention.flash_attn_unpadded
        self._trusted: dict[int, bool] = {}

    def attention(
        self,
        qkv: paddle.Tensor,
        layout: Layout,
        *,
        heads: int,
        dropout: float,
        seed: int | None,
        window: int | None = None,
        relative: Relative | None = None,
    ) -> paddle.Tensor:
        is_plain = window is None and relative is None
        if is_plain and layout.host_offsets is not None and self.trusts(qkv.shape[-1] // (3 * heads)):
            with nullcontext() if seed is None or not dropout else seeded(seed):
                return self._flash(qkv, layout, heads, 0.0 if seed is None else dropout)
        return super().attention(qkv, layout, heads=heads, dropout=dropout, seed=seed, window=window, relative=relative)

    def trusts(self, size: int) -> bool:
        """Checks the kernel on heads of this size, the first time that it meets them."""
        if size not in self._trusted:
            try:
                gap = float(np.max(list(self.agreement(size).values())))
                fault = None if gap <= TOLERANCE else f"differs from the reference by {gap:.2g}"
            except Exception as error:  # A missing kernel, library or architecture fails in ways of its own.
                fault = f"cannot run here ({' '.join(str(error).split()):.200})"
            self._trusted[size] = fault is None
            if fault:
                self.name, self.reason = "reference", f"flash attention {fault}"
                warn(f"Using the slower reference path, because {self.reason}. `fused: false` skips the attempt.")
        return self._trusted[size]

    def agreement(self, size: int = 64) -> dict[str, float]:
        """The largest difference from the float32 reference, as a share of the tensor's largest element."""
        random, ids = np.random.default_rng(0), np.zeros(sum(_LENGTHS), np.int64)
        layout = Layout.of(Tokens(ids, ids, offsets_of(_LENGTHS)))
        qkv, direction = (
            paddle.to_tensor(random.standard_normal((len(ids), parts * _HEADS * size), np.float32)) for parts in (3, 1)
        )
        qkv.stop_gradient = False
        with paddle.enable_grad(), paddle.amp.auto_cast(enable=False):
            ours = self._flash(qkv, layout, _HEADS, 0.0).astype("float32")
            theirs = super().attention(qkv, layout, heads=_HEADS, dropout=0.0, seed=None)
            grads = [paddle.grad((out * direction).sum(), [qkv])[0] for out in (ours, theirs)]
        pairs = {"output": (ours, theirs), "gradient": grads}
        return {name: float((got - want).abs().max() / want.abs().max()) for name, (got, want) in pairs.items()}

    def _flash(self, qkv: paddle.Tensor, layout: Layout, heads: int, dropout: float) -> paddle.Tensor:
        assert layout.host_offsets is not None
        tokens, size = qkv.shape[0], qkv.shape[-1] // (3 * heads)
        parts = paddle.split(qkv.astype(self._dtype).reshape([tokens, 3 * heads, size]), 3, axis=1)
        bounds, longest = layout.offsets.astype("int32"), int(np.diff(layout.host_offsets).max())
        query, key, value = (part.contiguous() for part in parts)
        mixed, _ = self._kernel(query, key, value, bounds, bounds, longest, longest, size**-0.5, dropout=dropout)
        return mixed.reshape([tokens, heads * size])
