"""One vector for each sequence, out of packed token states, and one row of scores for a document's windows."""

from typing import Literal

import numpy as np

from multihead.core.encoder import EncoderInfo, OwnHead
from multihead.core.spec import FIRST_TOKEN, TOKEN_SPECS, TOKEN_STATES, Specs
from multihead.engine import paddle
from multihead.engine.arrays import array_of
from multihead.engine.reference import activation
from multihead.heads.base import Tensors, adopt, linear
from multihead.heads.portable import Form, Norm, weights_of

Pooling = Literal["first", "mean", "max", "pooler", "mean_pooler"]


def reduction_of(pooling: Pooling) -> str:
    """What a pooling does ahead of any dense layer: "first", "mean" or "max"."""
    return {"pooler": "first", "mean_pooler": "mean"}.get(pooling, pooling)


def pooling_of(pretrained: OwnHead) -> Pooling:
    """The pooling that a checkpoint's own classifier was trained on."""
    if "pooler.weight" in pretrained.weights:
        return "mean_pooler" if pretrained.pooling == "mean" else "pooler"
    return "mean" if pretrained.pooling == "mean" else "first"


def needs(pooling: Pooling) -> dict[str, Specs]:
    """What a pooling reads. Asking for the first token alone spares the encoder most of its last layer."""
    if reduction_of(pooling) == "first":
        return {"reader": {}, "backbone": {"first_token": FIRST_TOKEN}}
    return {"reader": {"offsets": TOKEN_SPECS["offsets"]}, "backbone": {"token_states": TOKEN_STATES}}


def pool(inputs: Tensors, pooling: Pooling) -> paddle.Tensor:
    """The states [sequences, width] ahead of any dense layer."""
    reduction = reduction_of(pooling)
    if reduction == "first":
        return inputs["first_token"]
    return (_mean if reduction == "mean" else _max)(inputs["token_states"], inputs["offsets"])


def mean_and_max(scores: paddle.Tensor, offsets: paddle.Tensor) -> paddle.Tensor:
    """For each run of rows, halfway between each column's mean and its greatest value.

    The greatest lets one window of a document speak for a label, and the mean lets many windows agree on one.
    """
    return (_mean(scores, offsets) + _max(scores, offsets)) / 2


def midrange(scores: paddle.Tensor, offsets: paddle.Tensor) -> paddle.Tensor:
    """For each run of rows, halfway between each column's least and greatest value."""
    return (_max(scores, offsets) - _max(-scores, offsets)) / 2


WINDOW_RULES = {"mean_and_max": mean_and_max, "midrange": midrange}


def _bounds(offsets: paddle.Tensor) -> tuple[paddle.Tensor, paddle.Tensor]:
    """Each run's start and end, as columns. Only a trace takes a size from them: a card would have to wait for it."""
    return offsets[:-1].unsqueeze(1), offsets[1:].unsqueeze(1)


def _mean(states: paddle.Tensor, offsets: paddle.Tensor) -> paddle.Tensor:
    starts, ends = _bounds(offsets)
    # As a matrix product, which is the one op that is fast everywhere and that every exporter knows.
    places = paddle.arange(states.shape[0] if paddle.in_dynamic_mode() else ends.max(), dtype="int64").unsqueeze(0)
    members = paddle.logical_and(places >= starts, places < ends).astype(states.dtype)
    return paddle.matmul(members, states) / (ends - starts).astype(states.dtype)


def _max(states: paddle.Tensor, offsets: paddle.Tensor) -> paddle.Tensor:
    starts, ends = _bounds(offsets)
    longest = int(np.diff(array_of(offsets)).max()) if paddle.in_dynamic_mode() else (ends - starts).max()
    places = starts + paddle.arange(longest, dtype="int64").unsqueeze(0)
    rows = paddle.gather(states, paddle.minimum(places, ends - 1).flatten())
    count = starts.shape[0] if paddle.in_dynamic_mode() else paddle.shape(starts)[0]
    rows = rows.reshape([count, -1, states.shape[1]])
    # The padding repeats a real row, and would share in its gradient if it could tie with it.
    return (rows - 1e4 * (places >= ends).astype(states.dtype).unsqueeze(2)).max(axis=1)


class Pooler(paddle.nn.Layer):
    """A dense layer and an activation, then a norm in the architectures whose own pooler has one."""

    def __init__(self, encoder: EncoderInfo, activation_name: str | None) -> None:
        super().__init__()
        form = Form.of(encoder)
        self.activation_name = activation_name or form.pooler_activation
        self.activation = paddle.tanh if self.activation_name == "tanh" else activation(self.activation_name)
        self.dense = linear(encoder.width, encoder.width, encoder.init_std)
        self.norm = Norm(encoder, encoder.width) if form.pooler_everywhere else None

    def forward(self, states: paddle.Tensor) -> paddle.Tensor:
        states = self.activation(self.dense(states))
        return states if self.norm is None else self.norm(states)

    def start_from(self, pretrained: OwnHead) -> None:
        if adopt(self.dense, pretrained.weights, "pooler") and self.norm is not None:
            adopt(self.norm, pretrained.weights, "pooler.norm")

    def own_weights(self) -> dict[str, np.ndarray]:
        return weights_of(self.dense, "pooler") | ({} if self.norm is None else self.norm.own_weights("pooler.norm"))
