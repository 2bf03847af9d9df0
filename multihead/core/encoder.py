"""What a head may know of the backbone that it sits on."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class EncoderInfo:
    """The encoder's measures. `init_std` is the spread that its own weights started with."""

    architecture: str
    width: int
    depth: int
    vocab_size: int
    embedding_width: int
    max_len: int
    activation: str = "gelu"
    norm_eps: float = 1e-12
    init_std: float = 0.02


@dataclass(frozen=True)
class OwnHead:
    """The head that a pretrained checkpoint came with, under names that are the same for every architecture.

    Matrices are [inputs, outputs]. A weight that the checkpoint lacks is absent.

    - `pooler.weight`, `pooler.bias`: the dense layer in front of a classifier, which `pooler_activation`
      follows, and then `pooler.norm.weight` and `pooler.norm.bias` where there is a norm. `pooling` says
      whether it reads the "first" token or the "mean".
    - `classifier.weight`, `classifier.bias`: a score for each of `labels`, per sequence or per token.
    - `qa.weight`, `qa.bias`: start and end scores.
    - `mlm.dense.weight`, `mlm.dense.bias`, `mlm.norm.weight`, `mlm.norm.bias`, `mlm.bias`: what comes
      before and after the embedding table in a masked language model. `mlm.decoder.weight` is there
      only if the checkpoint does not tie it to that table.

    `kind` is "sequence", "token", "qa" or "mlm", and None for a bare encoder. `problem_type` is the
    checkpoint's own word, if it has one.
    """

    kind: str | None = None
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    problem_type: str | None = None
    pooling: str = "first"
    pooler_activation: str = "tanh"
