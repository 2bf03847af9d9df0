"""The labels whose probability reaches a threshold."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from multihead.core.batch import TaskBatch
from multihead.core.records import Example
from multihead.decoding.base import Decoder, Judged, Prediction, Scores, View
from multihead.decoding.metrics import Tally, best_columns, sigmoid

UNTUNED = 0.5
# Nearest to the untuned one first, which so wins a tie.
_THRESHOLDS = np.array(sorted(range(1, 100), key=lambda percent: abs(percent - 100 * UNTUNED))) / 100


class MultiLabelDecoder(Decoder):
    """Reads `logits` [sequences, labels]. A prediction's `labels` and `scores` run in step, the likeliest first."""

    view = View("labels", "labels", score="scores")

    @property
    def threshold(self) -> float:
        fixed = self.options.get("threshold")
        return self.state.get("threshold", UNTUNED) if fixed is None else fixed

    def decode(self, scores: Scores, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        return self._choose(sigmoid(scores["logits"]), top_k)

    def observe(self, scores: Scores, batch: TaskBatch) -> list[Prediction]:
        return self._observed(sigmoid(scores["logits"]))

    def tune(self, judged: Judged) -> Judged:
        """Takes the one threshold for all labels that gives the best micro F1."""
        if not judged or self.options.get("threshold") is not None:
            return judged
        examples = [example for example, _ in judged]
        shares = np.array([prediction["all_scores"] for _, prediction in judged])
        every, right = np.sort(shares, axis=None), np.sort(shares[self._flags(examples)])
        predicted, hits = (len(values) - np.searchsorted(values, _THRESHOLDS) for values in (every, right))
        f1 = 2 * hits / np.maximum(predicted + sum(len(example.target) for example in examples), 1)
        self.state["threshold"] = float(_THRESHOLDS[f1.argmax()])
        return list(zip(examples, self._observed(shares), strict=True))

    def metrics(self, judged: Judged) -> dict[str, float]:
        tally = self._tally(judged)
        return {"micro_f1": tally.micro_f1(), "macro_f1": tally.macro_f1()}

    def commonest_answers(self, training: Sequence[Example], examples: Sequence[Example]) -> list[Prediction]:
        [(labels, count)] = Counter(tuple(sorted(example.target)) for example in training).most_common(1)
        return [{"labels": list(labels), "scores": [count / len(training)] * len(labels)} for _ in examples]

    def per_label(self, judged: Judged) -> dict[str, dict[str, float]]:
        return self._tally(judged).per_label(self.schema.labels)

    def error(self, example: Example, prediction: Prediction) -> float:
        """The number of labels that are missing or extra."""
        return float(len(set(example.target) ^ set(prediction["labels"])))

    def _choose(self, shares: np.ndarray, top_k: int | None = None) -> list[Prediction]:
        counts = (shares >= self.threshold).sum(1)
        best = best_columns(shares, max(int(counts.max(initial=1)), top_k or 1))
        rows = zip(counts.tolist(), best.tolist(), np.take_along_axis(shares, best, 1).tolist(), strict=True)
        predictions = []
        for count, ids, values in rows:
            labels = [self.schema.labels[index] for index in ids]
            prediction: Prediction = {"labels": labels[:count], "scores": values[:count]}
            if top_k:
                prediction["top_k"] = [{"label": a, "score": b} for a, b in zip(labels, values, strict=True)][:top_k]
            predictions.append(prediction)
        return predictions

    def _observed(self, shares: np.ndarray) -> list[Prediction]:
        return [chosen | {"all_scores": row} for chosen, row in zip(self._choose(shares), shares.tolist(), strict=True)]

    def _flags(self, examples: Sequence[Example]) -> np.ndarray:
        ids = {label: index for index, label in enumerate(self.schema.labels)}
        flags = np.zeros((len(examples), len(ids)), bool)
        for row, example in zip(flags, examples, strict=True):
            row[[ids[label] for label in example.target if label in ids]] = True
        return flags

    def _tally(self, judged: Judged) -> Tally:
        return Tally.of((example.target, prediction["labels"]) for example, prediction in judged)
