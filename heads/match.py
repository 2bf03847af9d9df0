"""One score for a query and a candidate."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from multihead.core.encoder import OwnHead
from multihead.core.options import NonNegative
from multihead.core.records import Schema
from multihead.core.spec import SOFT_TARGETS, Spec
from multihead.engine import paddle
from multihead.engine.reference import rows_of
from multihead.heads.base import Tensors
from multihead.heads.pooling import Pooling, pooling_of
from multihead.heads.portable import Takeover
from multihead.heads.probes import Dense, fit_sigmoid
from multihead.heads.sentence import SentenceHead, outputs_of


class Match(SentenceHead):
    """A logistic loss: on the score of a pair that is judged alone, and on the lead of a better over a worse one.

    `margin` is taken off that lead first.
    """

    decoder = "match"
    targets = {
        "relevance": Spec("float32", ("sequences",), target=True),
        "ranked": Spec("int64", ("comparisons", 2), target=True),
    }
    problem_type = None

    def __init__(
        self, *, pooling: Pooling | Literal["auto"] = "auto", margin: NonNegative = 0.0, **options: Any
    ) -> None:
        super().__init__(pooling=pooling, **options)
        self.margin = margin

    @classmethod
    def takes_over(cls, pretrained: OwnHead) -> Takeover | None:
        if pretrained.problem_type in ("regression", "multi_label_classification") or outputs_of(pretrained) != 1:
            return None
        return Takeover({"pooling": pooling_of(pretrained)})

    def output_names(self, schema: Schema) -> tuple[str, ...]:
        return ("match",)

    def columns_in(self, pretrained: OwnHead) -> Sequence[int]:
        return () if pretrained.problem_type == "regression" else [0]

    def loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, paddle.Tensor]:
        logits, relevance, ranked = scores["logits"].astype("float32").squeeze(1), inputs["relevance"], inputs["ranked"]
        alone = (relevance >= 0).astype("float32")
        total = ((paddle.nn.functional.softplus(logits) - logits * relevance) * alone).sum()
        if ranked.shape[0]:
            leads = rows_of(logits, ranked[:, 0]) - rows_of(logits, ranked[:, 1])
            total = total + paddle.nn.functional.softplus(self.margin - leads).sum()
        return total, alone.sum() + ranked.shape[0]

    def soft_loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, float]:
        logits = scores["logits"].astype("float32")
        return (paddle.nn.functional.softplus(logits) - logits * inputs[SOFT_TARGETS]).sum(), float(logits.shape[0])

    def _probe(self, features: np.ndarray, targets: Mapping[str, np.ndarray]) -> Dense | None:
        alone = targets["relevance"] >= 0
        return fit_sigmoid(features[alone], targets["relevance"][alone, None]) if alone.any() else None
