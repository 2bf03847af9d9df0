"""One score for a text and a choice. The choices of a text compete in a softmax."""

import numpy as np

from multihead.core.encoder import OwnHead
from multihead.core.records import Schema
from multihead.core.spec import SOFT_TARGETS, Spec
from multihead.engine import paddle
from multihead.engine.arrays import array_of, upload
from multihead.engine.reference import rows_of
from multihead.heads.base import Tensors
from multihead.heads.sentence import SentenceHead


class MultipleChoice(SentenceHead):
    """Cross-entropy over each example's choices, however many it has."""

    decoder = "multiple_choice"
    targets = {
        "choice_bounds": Spec("int64", ("example_bounds",), target=True),
        "choice_shares": Spec("float32", ("sequences",), target=True),
    }

    def output_names(self, schema: Schema) -> tuple[str, ...]:
        return ("choice",)

    def columns_in(self, pretrained: OwnHead) -> list[int]:
        """A cross-encoder's one score says how well two texts go together, which is a good start."""
        return [] if pretrained.problem_type == "regression" else [0]

    def loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, paddle.Tensor]:
        return _cross_entropy(scores, inputs, inputs["choice_shares"]), inputs["choice_shares"].sum()

    def soft_loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, float]:
        return _cross_entropy(scores, inputs, inputs[SOFT_TARGETS]), inputs["choice_bounds"].shape[0] - 1.0


def _cross_entropy(scores: Tensors, inputs: Tensors, wanted: paddle.Tensor) -> paddle.Tensor:
    bounds, logits = array_of(inputs["choice_bounds"]), scores["logits"].astype("float32").squeeze(1)
    counts = np.diff(bounds)
    real = np.arange(counts.max()) < counts[:, None]
    places = np.where(real, bounds[:-1, None] + np.arange(counts.max()), 0)
    places, padding, owners = upload((places, np.where(real, 0, -1e9).astype(np.float32), np.nonzero(real)[0]))
    totals = paddle.logsumexp(rows_of(logits, places) + padding, axis=1)
    return ((rows_of(totals, owners) - logits) * wanted).sum()
