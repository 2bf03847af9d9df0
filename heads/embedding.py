"""A vector of length 1 for each text, which lies near those of the texts that belong with it."""

from collections.abc import Mapping
from typing import Any, Literal

from multihead.core.encoder import EncoderInfo
from multihead.core.options import Positive
from multihead.core.records import Schema
from multihead.core.spec import SOFT_TARGETS, Spec
from multihead.engine import paddle
from multihead.heads.base import Head, HeadContext, Tensors
from multihead.heads.pooling import needs, pool
from multihead.heads.portable import require_last_layer

Reduction = Literal["first", "mean", "max"]

_RULED_OUT = 1e4


class Embedding(Head):
    """Pools the encoder's states, and has no weights of its own.

    Each text must pick its partner out of all the batch's candidates, by their cosines times `scale`. So a batch is
    never divided, and its negatives are the same with any number of processes or micro-batches.
    """

    decoder = "embedding"
    couples_examples = True
    _has_weights = False

    def __init__(
        self, *, pooling: Reduction | Literal["auto"] = "auto", scale: Positive = 20.0, **options: Any
    ) -> None:
        super().__init__(**options)
        self.scale = scale
        self._use_options({"pooling": "mean" if pooling == "auto" else pooling})

    def build(self, encoder: EncoderInfo, schema: Schema) -> None:
        self.encoder_info = encoder

    def as_sentence_encoder(self) -> str:
        """The pooling with which sentence-transformers gives this head's vectors."""
        require_last_layer(self, self.encoder_info)
        return self.pooling

    def forward(self, inputs: Tensors) -> dict[str, paddle.Tensor]:
        pooled = pool(inputs, self.pooling)
        return {"vectors": pooled * paddle.rsqrt((pooled * pooled).sum(axis=1, keepdim=True) + 1e-12)}

    def loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, float]:
        vectors, matches = scores["vectors"].astype("float32"), inputs["matches"]
        count, own = matches.shape[0], paddle.eye(*matches.shape)
        logits = self.scale * _cosines(vectors[:count], vectors[count:]) - _RULED_OUT * (matches - own)
        return -(paddle.nn.functional.log_softmax(logits) * own).sum(), float(count)

    def soft_loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, float]:
        """The squared errors of the cosines among a batch's texts. So the teacher's vectors may have any width."""
        vectors, theirs = scores["vectors"].astype("float32"), inputs[SOFT_TARGETS]
        errors = _cosines(vectors, vectors) - _cosines(theirs, theirs)
        return self.scale * errors.square().mean(axis=1).sum(), float(theirs.shape[0])

    def _auto_options(self, context: HeadContext) -> dict[str, Any]:
        return {"pooling": context.sentence_pooling or "mean"}

    def _use_options(self, options: Mapping[str, Any]) -> None:
        if "pooling" in options:
            self.pooling = options["pooling"]
            needed, matches = needs(self.pooling), Spec("float32", ("examples", "candidates"), target=True)
            self.inputs_attrs = needed | {"reader": {**needed["reader"], "matches": matches}}


def _cosines(texts: paddle.Tensor, others: paddle.Tensor) -> paddle.Tensor:
    return paddle.matmul(texts, others, transpose_y=True)
