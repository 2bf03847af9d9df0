"""The likeliest of each example's choices."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from multihead.core.batch import TaskBatch
from multihead.core.records import Example
from multihead.decoding.base import Decoder, Judged, Prediction, Scores, View
from multihead.decoding.metrics import log_softmax, mean


class MultipleChoiceDecoder(Decoder):
    """Reads `logits` [sequences, 1], which has a row for each choice."""

    view = View("choice", "choice", input="choices")

    def decode(self, scores: Scores, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        predictions = []
        for shares in _shares(scores, batch):
            best = np.argsort(-shares, kind="stable")[: top_k or 1].tolist()
            answers = [{"choice": index, "score": float(shares[index])} for index in best]
            predictions.append({**answers[0], "top_k": answers} if top_k else answers[0])
        return predictions

    def soft_targets(self, scores: Scores, batch: TaskBatch) -> Sequence[np.ndarray]:
        """Each choice's probability."""
        return [shares.astype(np.float16) for shares in _shares(scores, batch)]

    def metrics(self, judged: Judged) -> dict[str, float]:
        return {"accuracy": mean(prediction["choice"] == example.target for example, prediction in judged)}

    def commonest_answers(self, training: Sequence[Example], examples: Sequence[Example]) -> list[Prediction]:
        [(index, count)] = Counter(example.target for example in training).most_common(1)
        return [{"choice": index, "score": count / len(training)} for _ in examples]

    def confidences(self, judged: Judged) -> list[tuple[float, bool]]:
        return [(prediction["score"], prediction["choice"] == example.target) for example, prediction in judged]

    def error(self, example: Example, prediction: Prediction) -> float:
        """A miss is as bad as it was confident."""
        return 0.0 if prediction["choice"] == example.target else prediction["score"]


def _shares(scores: Scores, batch: TaskBatch) -> list[np.ndarray]:
    logits = scores["logits"][:, 0].astype(np.float64)
    return [np.exp(log_softmax(own)) for own in np.split(logits, batch.details[1:-1])]
