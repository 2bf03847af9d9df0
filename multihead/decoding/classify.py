"""The likeliest label of each example, or the label for texts that fit no class."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from multihead.core.batch import TaskBatch
from multihead.core.errors import ConfigError
from multihead.core.records import Example, Schema
from multihead.decoding.base import Decoder, Judged, Prediction, Scores, View
from multihead.decoding.calibration import (
    LEAST_OUTCOMES,
    calibrated,
    calibration_error,
    fit_logistic,
    fit_temperature,
    for_each,
    log_odds,
    observations,
    observed,
    observed_again,
)
from multihead.decoding.graphs import AnswerGraph, Scope, best_label
from multihead.decoding.metrics import Tally, best_columns, log_softmax, mean, ratio, row_blocks, sigmoid

_UNKNOWN_SHARE = 0.02
# Out-of-scope examples are hard to collect, so a dev set with a smaller share of them is taken to understate it.
_LEAST_OUTSIDE = 0.1
_TYPICAL_IN_SCOPE = 0.995
_ENERGY_TEMPERATURE = 2.0


class ClassifyDecoder(Decoder):
    """Reads `logits` [sequences, labels].

    The schema's fact `unknown` is the label for texts that are out of scope; the other labels are the classes. `state`
    has the softmax's `temperature`, and as `scope` the weights and the bias that turn `_evidence` into `in_scope`.
    """

    view = View("label", "label")
    lower_is_better = frozenset({"ece"})

    def __init__(self, schema: Schema, options: Mapping[str, Any]) -> None:
        super().__init__(schema, options)
        self._unknown: str | None = schema.facts.get("unknown")
        self._calibrates = options.get("calibrate") is True
        self._classes = [label for label in schema.labels if label != self._unknown]
        self._columns = np.flatnonzero([label != self._unknown for label in schema.labels])
        trained = np.flatnonzero(schema.counts).tolist() or range(len(schema.labels))
        self._unknown_column = next((at for at in trained if schema.labels[at] == self._unknown), None)
        if self._unknown is None and "unknown_share" in schema.facts:
            raise ConfigError("`unknown_share` needs a label for the texts that it turns away. Set `unknown` too.")
        if self._unknown is not None and not self._classes:
            raise ConfigError(f"`unknown` is {self._unknown!r}, the only label of the data. Add examples of a class.")

    @property
    def _scope(self) -> list[float] | None:
        """None until it is fitted. One that comes from a saved task with another `unknown` may not fit this one."""
        scope = self.state.get("scope", ())
        return scope if len(scope) == (2 if self._unknown_column is None else 3) else None

    @property
    def _temperature(self) -> float:
        return self.state.get("temperature", 1.0) if self._calibrates else 1.0

    def decode(self, scores: Scores, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        logits = scores["logits"].astype(np.float64)
        shares = np.exp(log_softmax(logits.take(self._columns, axis=1) / self._temperature))
        best = best_columns(shares, top_k) if top_k else shares.argmax(1)[:, None]
        ranked = [
            [{"label": self._classes[i], "score": value} for i, value in zip(ids, values, strict=True)]
            for ids, values in zip(best.tolist(), np.take_along_axis(shares, best, 1).tolist(), strict=True)
        ]
        if self._unknown is None:
            return [{**answers[0], "top_k": answers} if top_k else answers[0] for answers in ranked]
        return [self._scoped(*pair, top_k) for pair in zip(ranked, self._in_scope(logits).tolist(), strict=True)]

    def soft_targets(self, scores: Scores, batch: TaskBatch) -> Sequence[np.ndarray]:
        """Each label's calibrated probability."""
        return list(np.exp(log_softmax(scores["logits"].astype(np.float64) / self._temperature)).astype(np.float16))

    def observe(self, scores: Scores, batch: TaskBatch) -> list[Prediction]:
        predictions = self.decode(scores, batch)
        return observations(predictions, scores, batch) if self._calibrates or self._unknown else predictions

    def tune(self, judged: Judged) -> Judged:
        """Fits the temperature, and the boundary between the classes and `unknown`."""
        if not (seen := observed(judged)):
            return judged
        logits = np.array([found.scores["logits"][found.row] for found in seen])
        ids = {label: at for at, label in enumerate(self._classes)}
        labels = np.array([ids.get(example.target, -1) for example, _ in judged])
        known = labels >= 0
        if not known.any():
            return judged
        if self._calibrates:
            self.state["temperature"] = fit_temperature(logits[np.ix_(known, self._columns)], labels[known])
        if self._unknown is not None:
            evidence = np.concatenate([self._evidence(logits[rows].astype(np.float64)) for rows in row_blocks(logits)])
            share = self.schema.facts.get("unknown_share")
            outside = np.array([example.target == self._unknown for example, _ in judged])
            right = logits[:, self._columns].argmax(1) == labels
            if share is None and min(outside.sum(), right.sum()) >= LEAST_OUTCOMES:
                # A text that gets the wrong class is a mistake on either side of the boundary, so it has no say.
                self.state["scope"] = _separating(evidence[right | outside], right[right | outside])
            else:
                self.state["scope"] = _turning_away(evidence[known], _UNKNOWN_SHARE if share is None else share)
        return observed_again(self, judged)

    def metrics(self, judged: Judged) -> dict[str, float]:
        tally = self._tally(judged)
        found = {"accuracy": ratio(tally.hits.total(), len(judged)), "macro_f1": tally.macro_f1(), "mcc": tally.mcc()}
        if all("score" in prediction for _, prediction in judged):
            found["ece"] = calibration_error(ClassifyDecoder.confidences(self, judged))
        if self._unknown is None:
            return found
        if outside := tally.right[self._unknown]:
            found["unknown_recall"] = tally.hits[self._unknown] / outside
        inside = [pair for pair in judged if pair[0].target != self._unknown]
        closed = zip(inside, self._best_classes(inside), strict=True)
        return found | {"closed_set_accuracy": mean(example.target == label for (example, _), label in closed)}

    def merit(self, metrics: Mapping[str, float]) -> float:
        """On a set with nothing out of scope, turning texts away can only cost, and says nothing of the weights."""
        if "closed_set_accuracy" in metrics and "unknown_recall" not in metrics:
            return metrics["closed_set_accuracy"]
        return super().merit(metrics)

    def commonest_answers(self, training: Sequence[Example], examples: Sequence[Example]) -> list[Prediction]:
        [(label, count)] = Counter(example.target for example in training).most_common(1)
        return [{"label": label, "score": count / len(training)} for _ in examples]

    def per_label(self, judged: Judged) -> dict[str, dict[str, float]]:
        return self._tally(judged).per_label(self.schema.labels)

    def confusions(self, judged: Judged) -> list[tuple[str, str]]:
        return [(example.target, prediction["label"]) for example, prediction in judged]

    def confidences(self, judged: Judged) -> list[tuple[float, bool]]:
        return [(prediction["score"], prediction["label"] == example.target) for example, prediction in judged]

    def error(self, example: Example, prediction: Prediction) -> float:
        """A miss is as bad as it was confident."""
        return 0.0 if prediction["label"] == example.target else prediction["score"]

    def _doubts(self, judged: Judged) -> list[float] | None:
        """The probability of any other label. A hard text's own label comes close, and a wrong one does not."""
        if not (seen := observed(judged)):
            return super()._doubts(judged)
        rows = (
            dict(zip(self.schema.labels, row.ravel().tolist(), strict=True))
            for row in for_each(self.soft_targets, seen)
        )
        return [
            self.error(example, found) if example.target == self._unknown else 1 - shares.get(example.target, 0.0)
            for (example, found), shares in zip(judged, rows, strict=True)
        ]

    def _answer_graph(self) -> AnswerGraph | None:
        labels = self.schema.labels
        unknown = labels.index(self._unknown) if self._unknown in labels else -1
        scope = Scope(unknown, self._unknown_column, self._scope, _ENERGY_TEMPERATURE) if self._unknown else None
        return best_label(self._columns, len(labels), self._temperature, scope)

    def _warning_without_dev(self) -> str | None:
        if self._unknown is None or self._scope:
            return None
        return f"a text is {self._unknown!r} whenever no class has a probability of 0.5, which is a rough rule"

    def _warning_with_raw_scores(self) -> str | None:
        return self._unknown and f"there is no `in_scope`, and no text is turned away as {self._unknown!r}"

    def _evidence(self, logits: np.ndarray) -> np.ndarray:
        """How far a soft maximum of the classes' logits is above their mean, and above a trained `unknown`'s logit.

        The first is low for a text that is like no class. Unlike a probability, it is high for one that is like two.
        The soft maximum is the energy score of Liu and others (2020).
        """
        classes = logits[:, self._columns]
        rivals = [classes.mean(1), *([] if self._unknown_column is None else [logits[:, self._unknown_column]])]
        energy = _ENERGY_TEMPERATURE * np.logaddexp.reduce(classes / _ENERGY_TEMPERATURE, axis=1, keepdims=True)
        return energy - np.column_stack(rivals)

    def _in_scope(self, logits: np.ndarray) -> np.ndarray:
        if not self._scope:
            return np.exp(log_softmax(logits)[:, self._columns].max(1))
        return sigmoid(calibrated(self._evidence(logits), self._scope))

    def _scoped(self, answers: list[Prediction], in_scope: float, top_k: int | None) -> Prediction:
        """A class is right only if the text is in scope too, so its score is the product of both probabilities."""
        # Until it is fitted, `in_scope` is the best class's probability itself.
        factor = in_scope if self._scope else in_scope / answers[0]["score"]
        answers = [answer | {"score": answer["score"] * factor} for answer in answers]
        if in_scope < 0.5:
            answers.insert(0, {"label": self._unknown, "score": 1 - in_scope})
        return answers[0] | {"in_scope": in_scope} | ({"top_k": answers[:top_k]} if top_k else {})

    def _best_classes(self, judged: Judged) -> list[str]:
        """Each example's label if none were turned away."""
        if not (seen := observed(judged)):
            return [prediction["label"] for _, prediction in judged]
        return [
            self._classes[found.scores["logits"][found.row, self._columns].argmax()]
            if found["label"] == self._unknown
            else found["label"]
            for found in seen
        ]

    def _tally(self, judged: Judged) -> Tally:
        return Tally.of(([right], [predicted]) for right, predicted in self.confusions(judged))


def _separating(evidence: np.ndarray, inside: np.ndarray) -> list[float]:
    """Weights and a bias that give the probability of being in scope."""
    *weights, bias = fit_logistic(evidence, inside)
    return [*weights, bias - max(0.0, float(log_odds(inside.mean()) - log_odds(1 - _LEAST_OUTSIDE)))]


def _turning_away(evidence: np.ndarray, share: float) -> list[float]:
    """Weights and a bias under which this share of the rows is out of scope, and the median of the rest well inside."""
    totals = np.sort(evidence.sum(axis=1))
    count = min(int(share * len(totals) + 1e-9), len(totals) - 1)
    kept, clearance = totals[count:], 0.01 * max(abs(totals[count]), 1e-3)
    below = totals[totals < kept[0]]
    cutoff = (below[-1] + kept[0]) / 2 if len(below) else kept[0] - clearance
    slope = float(log_odds(_TYPICAL_IN_SCOPE) / max(np.median(kept) - cutoff, clearance))
    return [*[slope] * evidence.shape[1], float(-slope * cutoff)]
