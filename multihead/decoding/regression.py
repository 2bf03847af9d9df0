"""A number for each example, on the user's own scale."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from multihead.core.batch import TaskBatch
from multihead.core.records import Example, Schema
from multihead.decoding.base import Decoder, Judged, Prediction, Scores, View
from multihead.decoding.metrics import mean, pearson, ranks


@dataclass(frozen=True)
class Scale:
    """A user's value is `mean + std * logit`."""

    mean: float
    std: float

    @classmethod
    def of(cls, schema: Schema) -> "Scale":
        return cls(schema.facts.get("mean", 0.0), schema.facts.get("std", 1.0))


class RegressionDecoder(Decoder):
    """Reads `logits` [sequences, 1]. A number has no runners-up, so `top_k` adds nothing."""

    view = View("number", "value")
    lower_is_better = frozenset({"rmse"})

    def decode(self, scores: Scores, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        scale = Scale.of(self.schema)
        values = scale.mean + scale.std * scores["logits"][:, 0].astype(np.float64)
        return [{"value": value} for value in values.tolist()]

    def soft_targets(self, scores: Scores, batch: TaskBatch) -> Sequence[np.ndarray]:
        """The value, on the user's scale."""
        scale = Scale.of(self.schema)
        return list(scale.mean + scale.std * scores["logits"].astype(np.float64))

    def metrics(self, judged: Judged) -> dict[str, float]:
        right = np.array([example.target for example, _ in judged], np.float64)
        predicted = np.array([prediction["value"] for _, prediction in judged], np.float64)
        return {
            "pearson": pearson(right, predicted),
            "spearman": pearson(ranks(right), ranks(predicted)),
            "rmse": mean((right - predicted) ** 2) ** 0.5,
        }

    def commonest_answers(self, training: Sequence[Example], examples: Sequence[Example]) -> list[Prediction]:
        value = mean(example.target for example in training)
        return [{"value": value} for _ in examples]

    def error(self, example: Example, prediction: Prediction) -> float:
        return abs(prediction["value"] - example.target)
