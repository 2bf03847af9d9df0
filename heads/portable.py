"""What the heads share that can be read from, or written as, a checkpoint's own head.

A built-in head that can answer for a fine-tuned checkpoint has a class method `takes_over(pretrained)`, which gives a
`Takeover` for the checkpoints that are its kind and None for all others.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from multihead.core.encoder import EncoderInfo
from multihead.core.errors import ConfigError
from multihead.engine import paddle
from multihead.heads.base import Head


@dataclass(frozen=True)
class Takeover:
    """The options with which a head and its task's reader give what a checkpoint's own head gives."""

    head: Mapping[str, Any] = field(default_factory=dict)
    reader: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Form:
    """How an architecture's own heads are built. With no `mlm_activation`, that head has the encoder's.

    `pooler_everywhere` is ModernBERT's way: every head starts with a dense layer, an activation and a norm,
    and a checkpoint chooses the activation and the pooling.
    """

    pooler_activation: str = "tanh"
    mlm_activation: str | None = None
    pooler_everywhere: bool = False

    @classmethod
    def of(cls, encoder: EncoderInfo) -> "Form":
        return {
            "roberta": cls(mlm_activation="gelu"),
            "xlm-roberta": cls(mlm_activation="gelu"),
            "camembert": cls(mlm_activation="gelu"),
            "mpnet": cls(mlm_activation="gelu"),
            "electra": cls("gelu", "gelu"),
            "deberta-v2": cls("gelu"),
            "distilbert": cls("relu"),
            "modernbert": cls("gelu", "gelu", pooler_everywhere=True),
        }.get(encoder.architecture, cls())


class Norm(paddle.nn.Layer):
    """A layer norm. ModernBERT's seldom has a place for a bias, so there it stays as the checkpoint had it."""

    def __init__(self, encoder: EncoderInfo, width: int) -> None:
        super().__init__()
        self.eps, self.width = encoder.norm_eps, width
        self.learns_bias = not Form.of(encoder).pooler_everywhere
        self.weight = self.create_parameter([width], default_initializer=paddle.nn.initializer.Constant(1.0))
        if self.learns_bias:
            self.bias = self.create_parameter([width], is_bias=True)
        else:
            self.register_buffer("bias", paddle.zeros([width]))

    def forward(self, states: paddle.Tensor) -> paddle.Tensor:
        return paddle.nn.functional.layer_norm(states, [self.width], self.weight, self.bias, self.eps)

    def own_weights(self, prefix: str) -> dict[str, np.ndarray]:
        weights = weights_of(self, prefix)
        if not self.learns_bias and not weights[f"{prefix}.bias"].any():
            del weights[f"{prefix}.bias"]
        return weights


def weights_of(layer: paddle.nn.Layer, prefix: str) -> dict[str, np.ndarray]:
    """Copies of a layer's weight and bias, named as `adopt` reads them."""
    return {f"{prefix}.weight": np.array(layer.weight.numpy()), f"{prefix}.bias": np.array(layer.bias.numpy())}


def require_last_layer(head: Head, encoder: EncoderInfo) -> None:
    if head.layers_read != (encoder.depth,):
        raise ConfigError(
            f"The head reads layer {head.layer!r}, but those of transformers read only the last.\n"
            "Train it with `layer: -1`, or export to ONNX."
        )
