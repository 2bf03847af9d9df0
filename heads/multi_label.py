"""A yes or a no for each label."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from multihead.core.encoder import EncoderInfo, OwnHead
from multihead.core.options import Share
from multihead.core.records import Schema
from multihead.core.spec import SOFT_TARGETS, Spec
from multihead.engine import paddle
from multihead.heads.base import HeadContext, Tensors
from multihead.heads.pooling import Pooling, pooling_of
from multihead.heads.portable import Takeover
from multihead.heads.probes import Dense, fit_sigmoid
from multihead.heads.sentence import SentenceHead, outputs_of


class MultiLabel(SentenceHead):
    """Binary cross-entropy, summed over an example's labels. With `calibrate`, the scores are calibrated on dev.

    `threshold` is a number, a mapping from labels to numbers, or "per_label" to tune one for each label on dev. The
    labels that have none share one that is tuned on dev.
    """

    decoder = "multi_label"
    targets = {"label_flags": Spec("float32", ("sequences", "labels"), target=True)}
    problem_type = "multi_label_classification"

    def __init__(
        self,
        *,
        pooling: Pooling | Literal["auto"] = "auto",
        threshold: Share | dict[Any, Share] | Literal["per_label"] | None = None,
        calibrate: bool | Literal["auto"] = "auto",
        **options: Any,
    ) -> None:
        super().__init__(pooling=pooling, **options)

    @classmethod
    def takes_over(cls, pretrained: OwnHead) -> Takeover | None:
        if pretrained.problem_type != cls.problem_type or not outputs_of(pretrained):
            return None
        return Takeover({"pooling": pooling_of(pretrained)}, {"labels": list(pretrained.labels)})

    def build(self, encoder: EncoderInfo, schema: Schema) -> None:
        super().build(encoder, schema)
        if total := schema.facts.get("examples"):
            # Starting at each label's odds keeps the loss near a classifier's, however many labels there are.
            counts = np.array(schema.counts)
            self.classifier.bias.set_value(np.log((counts + 0.5) / (total - counts + 0.5)).astype(np.float32))

    def loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, paddle.Tensor]:
        flags, logits = inputs["label_flags"], scores["logits"].astype("float32")
        known = (flags[:, 0] >= 0).astype("float32")
        losses = paddle.nn.functional.softplus(logits) - logits * flags
        return (losses.sum(axis=1) * known).sum(), known.sum()

    def soft_loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, paddle.Tensor]:
        return MultiLabel.loss(self, scores, {"label_flags": inputs[SOFT_TARGETS]})

    def _auto_options(self, context: HeadContext) -> dict[str, Any]:
        return super()._auto_options(context) | {"calibrate": not context.legacy}

    def _targets_by_window(self, inputs: Tensors) -> dict[str, Any]:
        """The flags are sparse, since a sample of thousands of labels has thousands of rows too."""
        from scipy.sparse import csr_array

        targets = super()._targets_by_window(inputs)
        return targets | {"label_flags": csr_array(targets["label_flags"])}

    def _probe(self, features: np.ndarray, targets: Mapping[str, Any]) -> Dense | None:
        known = targets["label_flags"][:, [0]].toarray()[:, 0] >= 0
        return fit_sigmoid(features[known], targets["label_flags"][known])
