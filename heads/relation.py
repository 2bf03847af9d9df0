"""The relation between two spans, from the states of a text that has no marks in it."""

from typing import Any

import numpy as np

from multihead.core.encoder import EncoderInfo
from multihead.core.options import Count
from multihead.core.records import Schema
from multihead.core.spec import SOFT_TARGETS, TOKEN_STATES, Spec
from multihead.decoding.relation import DISTANCE_BUCKETS, ROLES, distance_buckets, stretches
from multihead.engine import paddle
from multihead.engine.arrays import array_of, upload
from multihead.engine.reference import rows_of
from multihead.heads.base import Head, Tensors, linear


class Relation(Head):
    """Adds up vectors of `size` for the subject, the object, the words between them and their distance, and classifies.

    `forward` gives each token's vector in each role, and the decoder does the rest. So the encoder reads a text once,
    however many pairs it has, and the spans can come from a tagger in the same pass.

    With `calibrate`, the scores are calibrated on dev.
    """

    inputs_attrs = {
        "reader": {
            "word_firsts": Spec("int64", ("words",), target=True),
            "pair_words": Spec("int64", ("pairs", 4), target=True),
            "label_ids": Spec("int64", ("pairs",), target=True),
        },
        "backbone": {"token_states": TOKEN_STATES},
    }
    decoder = "relation"

    def __init__(self, *, size: Count = 256, calibrate: bool = True, **options: Any) -> None:
        super().__init__(**options)
        self.size = size

    def build(self, encoder: EncoderInfo, schema: Schema) -> None:
        self.roles = linear(encoder.width, ROLES * self.size, encoder.width**-0.5)
        zero = paddle.nn.initializer.Constant(0.0)
        self.distances = self.create_parameter([DISTANCE_BUCKETS, self.size], default_initializer=zero)
        self.classifier = linear(self.size, len(schema.labels), encoder.init_std)

    def forward(self, inputs: Tensors) -> dict[str, paddle.Tensor]:
        return {
            "roles": self.roles(self.dropout(inputs["token_states"])),
            "distances": paddle.assign(self.distances),
            "weight": paddle.assign(self.classifier.weight),
            "bias": paddle.assign(self.classifier.bias),
        }

    def loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, paddle.Tensor]:
        ids = inputs["label_ids"]
        total = paddle.nn.functional.cross_entropy(self._logits(scores, inputs), ids, ignore_index=-1, reduction="sum")
        return total, (ids >= 0).astype("float32").sum()

    def soft_loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, float]:
        wanted = inputs[SOFT_TARGETS]
        if not wanted.shape[0]:
            return scores["roles"].sum() * 0.0, 0.0
        return -(paddle.nn.functional.log_softmax(self._logits(scores, inputs)) * wanted).sum(), float(wanted.shape[0])

    def _logits(self, scores: Tensors, inputs: Tensors) -> paddle.Tensor:
        """What `decoding.relation` computes, with a gradient. Each role's mean over its words is one matrix product."""
        pairs, words = array_of(inputs["pair_words"]), np.arange(inputs["word_firsts"].shape[0])
        starts, ends = stretches(pairs)[:, :, None].transpose(3, 0, 2, 1)
        members = ((words[:, None] >= starts) & (words[:, None] < ends)) / np.maximum(ends - starts, 1)
        vectors = paddle.gather(scores["roles"], inputs["word_firsts"]).astype("float32").reshape([-1, self.size])
        shares, buckets = upload((members.reshape(len(pairs), -1).astype(np.float32), distance_buckets(pairs)))
        summed = paddle.matmul(shares, vectors) + rows_of(scores["distances"], buckets)
        return self.classifier(self.dropout(paddle.nn.functional.relu(summed)))
