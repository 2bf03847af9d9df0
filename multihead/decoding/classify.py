"""The likeliest label of each example."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from multihead.core.batch import TaskBatch
from multihead.core.records import Example
from multihead.decoding.base import Decoder, Judged, Prediction, Scores, View
from multihead.decoding.metrics import Tally, best_columns, log_softmax, ratio


class ClassifyDecoder(Decoder):
    """Reads `logits` [sequences, labels]."""

    view = View("label", "label")

    def decode(self, scores: Scores, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        shares = np.exp(log_softmax(scores["logits"].astype(np.float64)))
        best = best_columns(shares, top_k) if top_k else shares.argmax(1)[:, None]
        predictions = []
        for ids, values in zip(best.tolist(), np.take_along_axis(shares, best, 1).tolist(), strict=True):
            answers = [{"label": self.schema.labels[i], "score": value} for i, value in zip(ids, values, strict=True)]
            predictions.append({**answers[0], "top_k": answers} if top_k else answers[0])
        return predictions

    def metrics(self, judged: Judged) -> dict[str, float]:
        tally = self._tally(judged)
        return {"accuracy": ratio(tally.hits.total(), len(judged)), "macro_f1": tally.macro_f1(), "mcc": tally.mcc()}

    def commonest_answers(self, training: Sequence[Example], examples: Sequence[Example]) -> list[Prediction]:
        [(label, count)] = Counter(example.target for example in training).most_common(1)
        return [{"label": label, "score": count / len(training)} for _ in examples]

    def per_label(self, judged: Judged) -> dict[str, dict[str, float]]:
        return self._tally(judged).per_label(self.schema.labels)

    def confusions(self, judged: Judged) -> list[tuple[str, str]]:
        return [(example.target, prediction["label"]) for example, prediction in judged]

    def error(self, example: Example, prediction: Prediction) -> float:
        """A miss is as bad as it was confident."""
        return 0.0 if prediction["label"] == example.target else prediction["score"]

    def _tally(self, judged: Judged) -> Tally:
        return Tally.of(([right], [predicted]) for right, predicted in self.confusions(judged))
