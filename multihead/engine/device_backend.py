"""The fast backend of GPUs and other cards: few ops, since a card mostly waits for the host to send them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from multihead.engine import device_ops, paddle
from multihead.engine.backend import Backend, Relative, Residual
from multihead.engine.device_ops import AdamSettings, FusedOps, Slot
from multihead.engine.layout import Layout
from multihead.engine.reference import functional, seeded_dropout


class DeviceBackend(Backend):
    """Matrix products are in `dtype`, and the states between layers in float32.

    It uses those of Paddle's fused ops that `fused` trusts, and the reference in place of the others.
    """

    name = "device"

    def __init__(self, dtype: str) -> None:
        super().__init__(f"{paddle.get_device()} computes in {dtype}")
        self.dtype = dtype
        self.fused = FusedOps(dtype)
        self._updates: dict[AdamSettings, list[Slot]] | None = None

    def linear(self, x: paddle.Tensor, weight: paddle.Tensor, bias: paddle.Tensor) -> paddle.Tensor:
        return functional.linear(x.astype(self.dtype), weight.astype(self.dtype), bias.astype(self.dtype))

    def residual_norm(
        self, states: paddle.Tensor, x: paddle.Tensor, block: Residual, seed: int | None, rows: paddle.Tensor | None
    ) -> paddle.Tensor:
        # CUDA's kernel writes the gradients of the states and of the change even where there is no room for them.
        tensors = (states, block.bias, block.gain, block.shift)
        is_whole = not paddle.is_grad_enabled() or not any(tensor.stop_gradient for tensor in (x, *tensors))
        if not (is_whole and self.fused.trusts("residual norm", states.shape[-1])):
            return super().residual_norm(states, x, block, seed, rows)
        change = paddle.matmul(x.astype(self.dtype), block.weight.astype(self.dtype))
        return device_ops.residual_norm(states.astype("float32"), change.astype("float32"), block, seed)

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
        if relative is None and layout.host_offsets is not None:
            if window is not None and window < layout.longest - 1:
                return _windowed_attention(qkv.astype(self.dtype), layout, heads, window, dropout, seed)
            if self.dtype != "float32" and self.fused.trusts("flash attention", qkv.shape[-1] // (3 * heads)):
                return device_ops.flash_attention(qkv.astype(self.dtype), layout, heads, dropout, seed)
        return super().attention(qkv, layout, heads=heads, dropout=dropout, seed=seed, window=window, relative=relative)

    def squared_norm(self, grads: Sequence[paddle.Tensor]) -> float:
        if grads and self.fused.trusts("gradient norm"):
            return float(device_ops.squared_norm(grads).item())
        return super().squared_norm(grads)

    @contextmanager
    def batched_updates(self) -> Iterator[None]:
        updates: dict[AdamSettings, list[Slot]] = defaultdict(list)
        self._updates = updates if self.fused.trusts("AdamW") else None
        try:
            yield
        finally:
            self._updates = None
        if updates:
            device_ops.adamw(updates)

    def adamw(
        self, weight: paddle.Tensor, grad: paddle.Tensor, mean: paddle.Tensor, square: paddle.Tensor, **settings: Any
    ) -> None:
        if self._updates is None or weight.dtype != paddle.float32:
            super().adamw(weight, grad, mean, square, **settings)
        else:
            self._updates[AdamSettings(**settings)].append(Slot(weight, grad, mean, square))


def _windowed_attention(
    qkv: paddle.Tensor, layout: Layout, heads: int, window: int, dropout: float, seed: int | None
) -> paddle.Tensor:
    """Cuts the packed tokens into blocks as long as the window, each of which attends to itself and its neighbours.

    So memory grows with the number of tokens, and not with the square of a text's length.
    """
    tokens, size, block = qkv.shape[0], qkv.shape[1] // (3 * heads), max(window, 1)
    count = -(-tokens // block)

    def with_neighbours(rows: paddle.Tensor) -> paddle.Tensor:
        """From [tokens, ...] to [blocks, 3 * block, ...]."""
        before, after = (paddle.zeros([n, *rows.shape[1:]], rows.dtype) for n in (block, (count + 1) * block - tokens))
        blocks = paddle.concat([before, rows, after]).reshape([count + 2, block, *rows.shape[1:]])
        return paddle.concat([blocks[:-2], blocks[1:-1], blocks[2:]], axis=1)

    if window not in layout.window_masks:
        texts = with_neighbours(paddle.arange(1, tokens + 1) - layout.positions)  # by their starts; padding gets 0
        places = paddle.arange(3 * block)
        near = (places[block : 2 * block].unsqueeze(1) - places).abs() <= window
        seen = (texts[:, block : 2 * block].unsqueeze(2) == texts.unsqueeze(1)) & near.unsqueeze(0)
        layout.window_masks[window] = (seen.astype("float32").unsqueeze(1) - 1) * 1e30
    parts = with_neighbours(qkv).reshape([count, 3 * block, 3 * heads, size]).transpose([0, 2, 1, 3])
    query, key, value = paddle.split(parts, 3, axis=1)
    scores = paddle.matmul(query[:, :, block : 2 * block] * size**-0.5, key, transpose_y=True).astype("float32")
    shares = functional.softmax(scores + layout.window_masks[window]).astype(value.dtype)
    mixed = paddle.matmul(seeded_dropout(shares, dropout, seed, None), value)
    return mixed.transpose([0, 2, 1, 3]).reshape([count * block, heads * size])[:tokens]
