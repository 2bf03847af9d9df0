"""One number."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from multihead.core.encoder import OwnHead
from multihead.core.errors import CheckpointError
from multihead.core.records import Schema
from multihead.core.spec import SOFT_TARGETS, Spec
from multihead.decoding.regression import Scale
from multihead.engine import paddle
from multihead.heads.base import Tensors
from multihead.heads.pooling import Pooling, pooling_of
from multihead.heads.portable import Takeover
from multihead.heads.probes import Dense, fit_ridge
from multihead.heads.sentence import SentenceHead, outputs_of


class Regression(SentenceHead):
    """Squared error on standardised values, so the loss starts near 1 on any scale."""

    decoder = "regression"
    targets = {
        "values": Spec("float32", ("sequences",), target=True),
        "known": Spec("float32", ("sequences",), target=True),
    }
    problem_type = "regression"
    _window_rule = "midrange"  # one passage may lower a number as well as raise it

    def __init__(self, *, pooling: Pooling | Literal["auto"] = "auto", **options: Any) -> None:
        super().__init__(pooling=pooling, **options)

    @classmethod
    def takes_over(cls, pretrained: OwnHead) -> Takeover | None:
        if pretrained.problem_type != cls.problem_type or not (outputs := outputs_of(pretrained)):
            return None
        if outputs > 1:
            raise CheckpointError(
                f"This checkpoint predicts {outputs} numbers at once, but a regression task has one.\n"
                "Use it as a `backbone`, and train a task for each number."
            )
        return Takeover({"pooling": pooling_of(pretrained)})

    def output_names(self, schema: Schema) -> tuple[str, ...]:
        return ("value",)

    def loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, paddle.Tensor]:
        errors = scores["logits"].astype("float32").squeeze(1) - inputs["values"]
        return (errors * errors * inputs["known"]).sum(), inputs["known"].sum()

    def soft_loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, float]:
        errors = scores["logits"].astype("float32") - inputs[SOFT_TARGETS]
        return (errors * errors).sum(), float(errors.shape[0])

    def columns_in(self, pretrained: OwnHead) -> Sequence[int]:
        # A checkpoint does not record its scale. Most are of the order of 1, and on another they are a bad start.
        scale = Scale.of(self.schema)
        usual = 0.1 <= scale.std <= 10 and abs(scale.mean) <= 10 * scale.std
        return [0] if pretrained.problem_type == "regression" and usual else ()

    def set_classifier(self, weight: np.ndarray, bias: np.ndarray) -> None:
        scale = Scale.of(self.schema)
        super().set_classifier(weight / scale.std, (bias - scale.mean) / scale.std)

    def as_own_head(self) -> OwnHead:
        """Its logit is the value on the user's scale."""
        exported, scale = super().as_own_head(), Scale.of(self.schema)
        weight, bias = exported.weights["classifier.weight"], exported.weights["classifier.bias"]
        scaled = {"classifier.weight": weight * scale.std, "classifier.bias": bias * scale.std + scale.mean}
        return replace(exported, weights={**exported.weights, **scaled})

    def _probe(self, features: np.ndarray, targets: Mapping[str, np.ndarray]) -> Dense | None:
        known = targets["known"] > 0
        return fit_ridge(features[known], targets["values"][known], self.dropout.p)
