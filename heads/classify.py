"""One label out of several."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from multihead.core.encoder import EncoderInfo, OwnHead
from multihead.core.errors import ConfigError, unknown
from multihead.core.options import NonNegative, Rate
from multihead.core.records import Schema
from multihead.core.spec import LABEL_SHARES, SOFT_TARGETS, Spec
from multihead.engine import paddle
from multihead.heads.base import HeadContext, Tensors, soft_cross_entropy
from multihead.heads.pooling import Pooling, pooling_of
from multihead.heads.portable import Takeover
from multihead.heads.probes import Dense, fit_softmax
from multihead.heads.sentence import SentenceHead, outputs_of

_FEW_LABELS = 1024


class Classify(SentenceHead):
    """Cross-entropy. Class weights are scaled to average 1 over the training set, so that only their ratios count.

    With `calibrate`, the scores are calibrated on dev. `unknown` is as on `ClassifyReader`, for all the head's tasks.
    """

    decoder = "classify"
    targets = {"label_ids": Spec("int64", ("sequences",), target=True)}
    _optional_targets = {"label_shares": LABEL_SHARES}
    problem_type = "single_label_classification"
    _soft_weight = 1.0

    def __init__(
        self,
        *,
        pooling: Pooling | Literal["auto"] = "auto",
        class_weights: Literal["balanced"] | dict[Any, NonNegative] | list[NonNegative] | None = None,
        label_smoothing: Rate = 0.0,
        calibrate: bool | Literal["auto"] = "auto",
        unknown: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(pooling=pooling, **options)
        self.class_weights = class_weights
        self.label_smoothing = label_smoothing
        self._unknown = unknown and unknown.strip()

    @classmethod
    def takes_over(cls, pretrained: OwnHead) -> Takeover | None:
        if pretrained.problem_type in ("regression", "multi_label_classification") or outputs_of(pretrained) < 2:
            return None
        return Takeover({"pooling": pooling_of(pretrained)}, {"labels": list(pretrained.labels)})

    def build(self, encoder: EncoderInfo, schema: Schema) -> None:
        super().build(encoder, schema)
        self.register_buffer("label_weights", paddle.to_tensor(self._weights(schema), "float32"), persistable=False)

    def loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, paddle.Tensor]:
        ids, count = inputs["label_ids"], len(self.schema.labels)
        known = (ids >= 0).astype("float32")
        soft = "label_shares" in inputs
        wanted = inputs["label_shares"] if soft else paddle.nn.functional.one_hot(ids.clip(min=0), count)
        if self.label_smoothing:
            wanted = wanted * (1 - self.label_smoothing) + self.label_smoothing / count
        log_shares = _log_softmax(scores["logits"].astype("float32"))
        return -(log_shares * (wanted * self.label_weights * known.unsqueeze(1))).sum(), known.sum()

    def soft_loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, float]:
        """Class weights and smoothing are left out, since they have shaped the teacher's answers already."""
        log_shares, wanted = _log_softmax(scores["logits"].astype("float32")), inputs[SOFT_TARGETS]
        return soft_cross_entropy(log_shares, wanted), float(wanted.shape[0])

    def _probe(self, features: np.ndarray, targets: Mapping[str, np.ndarray]) -> Dense | None:
        known = targets["label_ids"] >= 0
        return fit_softmax(features[known], targets["label_ids"][known], self.label_weights.numpy())

    def _auto_options(self, context: HeadContext) -> dict[str, Any]:
        return super()._auto_options(context) | {"calibrate": not context.legacy}

    def _extend_schema(self, schema: Schema) -> Schema:
        return replace(schema, facts={**schema.facts, "unknown": self._unknown}) if self._unknown else schema

    def _weights(self, schema: Schema) -> np.ndarray:
        given, labels = self.class_weights, schema.labels
        counts = np.array(schema.counts if any(schema.counts) else [1] * len(labels))
        if given is None:
            return np.ones(len(labels))
        if isinstance(given, str):
            weights = 1 / np.maximum(counts, 1)
        elif isinstance(given, list):
            if len(given) != len(labels):
                raise ConfigError(f"class_weights has {len(given)} numbers for {len(labels)} labels. Give one each.")
            weights = np.array(given)
        else:
            named = {str(label).strip(): weight for label, weight in given.items()}
            if strangers := sorted(named.keys() - labels):
                raise ConfigError(f"class_weights: {unknown('label', strangers[0], labels)}")
            weights = np.array([named.get(label, 1.0) for label in labels])
        if not weights @ counts:
            raise ConfigError("class_weights gives every training example a weight of 0. Make one of them positive.")
        return weights * counts.sum() / (weights @ counts)


def _log_softmax(logits: paddle.Tensor) -> paddle.Tensor:
    """On the CPU, the time of Paddle's own op grows with the square of the labels."""
    if logits.shape[1] <= _FEW_LABELS:
        return paddle.nn.functional.log_softmax(logits)
    return logits - paddle.logsumexp(logits, axis=1, keepdim=True)
