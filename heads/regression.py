"""One number."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from multihead.core.encoder import OwnHead
from multihead.core.records import Schema
from multihead.core.spec import Spec
from multihead.decoding.regression import Scale
from multihead.engine import paddle
from multihead.heads.base import Tensors
from multihead.heads.pooling import Pooling
from multihead.heads.sentence import SentenceHead


class Regression(SentenceHead):
    """Squared error on standardised values, so the loss starts near 1 on any scale."""

    decoder = "regression"
    targets = {
        "values": Spec("float32", ("sequences",), target=True),
        "known": Spec("float32", ("sequences",), target=True),
    }
    problem_type = "regression"

    def __init__(self, *, pooling: Pooling = "first", **options: Any) -> None:
        super().__init__(pooling=pooling, **options)

    def output_names(self, schema: Schema) -> tuple[str, ...]:
        return ("value",)

    def loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, paddle.Tensor]:
        errors = scores["logits"].astype("float32").squeeze(1) - inputs["values"]
        return (errors * errors * inputs["known"]).sum(), inputs["known"].sum()

    def columns_in(self, own: OwnHead) -> Sequence[int]:
        # A checkpoint does not record its scale. Most are of the order of 1, and on another they are a bad start.
        scale = Scale.of(self.schema)
        usual = 0.1 <= scale.std <= 10 and abs(scale.mean) <= 10 * scale.std
        return [0] if own.problem_type == "regression" and usual else ()

    def set_classifier(self, weight: np.ndarray, bias: np.ndarray) -> None:
        scale = Scale.of(self.schema)
        super().set_classifier(weight / scale.std, (bias - scale.mean) / scale.std)

    def as_own_head(self) -> OwnHead:
        """Its logit is the value on the user's scale."""
        own, scale = super().as_own_head(), Scale.of(self.schema)
        weight, bias = own.weights["classifier.weight"], own.weights["classifier.bias"]
        scaled = {"classifier.weight": weight * scale.std, "classifier.bias": bias * scale.std + scale.mean}
        return replace(own, weights={**own.weights, **scaled})
