"""What the heads share that can be written as a checkpoint's own head."""

import numpy as np

from multihead.core.encoder import EncoderInfo
from multihead.core.errors import ConfigError
from multihead.engine import paddle
from multihead.heads.base import Head


def weights_of(layer: paddle.nn.Layer, prefix: str) -> dict[str, np.ndarray]:
    """Copies of a layer's weight and bias, named as `adopt` reads them."""
    return {f"{prefix}.weight": np.array(layer.weight.numpy()), f"{prefix}.bias": np.array(layer.bias.numpy())}


def require_last_layer(head: Head, encoder: EncoderInfo) -> None:
    if head.layers_read != (encoder.depth,):
        raise ConfigError(
            f"The head reads layer {head.layer!r}, but those of transformers read only the last.\n"
            "Train it with `layer: -1`, or export to ONNX."
        )
