"""The labels whose probability reaches a threshold."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from multihead.core.batch import TaskBatch
from multihead.core.errors import ConfigError, unknown
from multihead.core.records import Example, Schema
from multihead.decoding.base import Decoder, Judged, Prediction, Scores, View
from multihead.decoding.calibration import (
    LEAST_OUTCOMES,
    Observation,
    calibrated,
    fit_calibration,
    log_odds,
    observations,
    observed,
    observed_again,
)
from multihead.decoding.graphs import AnswerGraph, chosen_labels
from multihead.decoding.metrics import Tally, best_columns, row_blocks, sigmoid

UNTUNED = 0.5
# Nearest to the untuned one first, which so wins a tie.
_THRESHOLDS = np.array(sorted(range(1, 100), key=lambda percent: abs(percent - 100 * UNTUNED))) / 100
_LISTED_SCORES = 256


class _AllScores(Observation):
    """Works out `all_scores` when it is asked for. For thousands of labels, a dev set's lists would fill the memory."""

    def __init__(self, prediction: Prediction, calibration: Sequence[float] | None) -> None:
        super().__init__(prediction)
        self.calibration = calibration

    def __missing__(self, key: str) -> list[float]:
        if key != "all_scores":
            raise KeyError(key)
        return list(_shares(self.scores["logits"][self.row], self.calibration).tolist())


class MultiLabelDecoder(Decoder):
    """Reads `logits` [sequences, labels]. A prediction's `labels` and `scores` run in step, the likeliest first.

    `state` has the slope and bias of the `calibration`, the shared `threshold`, and some labels' own `thresholds`.
    Thresholds apply to the calibrated scores.
    """

    view = View("labels", "labels", score="scores")
    _taught_state = ("threshold", "thresholds")

    def __init__(self, schema: Schema, options: Mapping[str, Any]) -> None:
        super().__init__(schema, options)
        given = options.get("threshold")
        self._per_label = given == "per_label"
        self._fixed = given if isinstance(given, int | float) else None
        self._named = {str(label).strip(): at for label, at in given.items()} if isinstance(given, Mapping) else {}
        if strangers := sorted(self._named.keys() - schema.labels):
            raise ConfigError(f"threshold: {unknown('label', strangers[0], schema.labels)}")

    @property
    def threshold(self) -> float:
        """That of the labels that have none of their own."""
        return self.state.get("threshold", UNTUNED) if self._fixed is None else self._fixed

    def decode(self, scores: Scores, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        return self._choose(self._shares(scores["logits"]), top_k)

    def soft_targets(self, scores: Scores, batch: TaskBatch) -> Sequence[np.ndarray]:
        """Each label's calibrated probability."""
        return list(self._shares(scores["logits"]).astype(np.float16))

    def observe(self, scores: Scores, batch: TaskBatch) -> list[Prediction]:
        shares = self._shares(scores["logits"])
        found = self._choose(shares)
        if len(self.schema.labels) <= _LISTED_SCORES:
            return observations(
                [one | {"all_scores": row} for one, row in zip(found, shares.tolist(), strict=True)], scores, batch
            )
        if batch is not None and type(self).observe is MultiLabelDecoder.observe:
            batch = replace(batch, fields={})  # the flags are as large as the scores
        return observations([_AllScores(one, self.state.get("calibration")) for one in found], scores, batch)

    def tune(self, judged: Judged) -> Judged:
        """Calibrates the scores, and takes the thresholds that give the best F1."""
        examples = [example for example, _ in judged]
        flags, wanted = self._flags(examples), sum(len(example.target) for example in examples)
        if not (seen := observed(judged)):
            return self._tune_on_listed_scores(judged, flags, wanted)
        logits = np.array([found.scores["logits"][found.row] for found in seen])
        self.state.pop("calibration", None)
        if self.options.get("calibrate") is True:
            self.state["calibration"] = fit_calibration(logits.reshape(-1, 1), flags.ravel())
        if self._fixed is None:
            self._tune_thresholds(logits, flags, wanted)
        return observed_again(self, judged)

    def metrics(self, judged: Judged) -> dict[str, float]:
        tally = self._tally(judged)
        return {"micro_f1": tally.micro_f1(), "macro_f1": tally.macro_f1()}

    def commonest_answers(self, training: Sequence[Example], examples: Sequence[Example]) -> list[Prediction]:
        [(labels, count)] = Counter(tuple(sorted(example.target)) for example in training).most_common(1)
        return [{"labels": list(labels), "scores": [count / len(training)] * len(labels)} for _ in examples]

    def per_label(self, judged: Judged) -> dict[str, dict[str, float]]:
        return self._tally(judged).per_label(self.schema.labels)

    def confidences(self, judged: Judged) -> list[tuple[float, bool]]:
        """Those of the labels that are given."""
        return [
            (score, label in example.target)
            for example, prediction in judged
            for label, score in zip(prediction["labels"], prediction["scores"], strict=True)
        ]

    def error(self, example: Example, prediction: Prediction) -> float:
        """The number of labels that are missing or extra."""
        return float(len(set(example.target) ^ set(prediction["labels"])))

    def _doubts(self, judged: Judged) -> list[float] | None:
        """The largest gap between a label's probability and its flag."""
        if not (seen := observed(judged)):
            return super()._doubts(judged)
        shares = self._shares(np.array([found.scores["logits"][found.row] for found in seen]))
        gaps = np.abs(shares - self._flags([example for example, _ in judged])).max(axis=1).tolist()
        known = set(self.schema.labels)
        return [gap if known >= set(example.target) else 1.0 for gap, (example, _) in zip(gaps, judged, strict=True)]

    def _shares(self, logits: np.ndarray) -> np.ndarray:
        return _shares(logits, self.state.get("calibration"))

    def _tune_on_listed_scores(self, judged: Judged, flags: np.ndarray, wanted: int) -> Judged:
        """For a subclass whose `observe` makes dicts of its own. Their `all_scores` serve for the thresholds alone."""
        if not judged or self._fixed is not None or not all("all_scores" in found for _, found in judged):
            return judged
        shares = np.array([found["all_scores"] for _, found in judged])
        self._tune_thresholds(log_odds(shares), flags, wanted)
        return [(example, found | new) for (example, found), new in zip(judged, self._choose(shares), strict=True)]

    def _tune_thresholds(self, logits: np.ndarray, flags: np.ndarray, wanted: int) -> None:
        """They are chosen on the uncalibrated scores and then carried over, so that calibration changes no label.

        `wanted` counts the right labels, those that training lacks too.
        """

        def carried(threshold: float) -> float:
            return float(self._shares(log_odds(threshold))) if "calibration" in self.state else threshold

        free = np.array([label not in self._named for label in self.schema.labels])
        reached = np.sum([_reached(logits[rows, free], flags[rows, free]) for rows in row_blocks(logits)], axis=0)
        shared = _best_threshold(reached, wanted - flags[:, ~free].sum())
        self.state["threshold"] = carried(shared)
        if not self._per_label:
            return
        self.state["thresholds"] = {}
        for at, (label, count) in enumerate(zip(self.schema.labels, flags.sum(axis=0).tolist(), strict=True)):
            if count >= LEAST_OUTCOMES:
                # The fewer examples a label has, the more of its best threshold is luck.
                trust = count / (count + LEAST_OUTCOMES)
                best = _best_threshold(_reached(logits[:, at], flags[:, at]), count)
                self.state["thresholds"][label] = carried(trust * best + (1 - trust) * shared)

    def _answer_graph(self) -> AnswerGraph | None:
        return chosen_labels(self.state.get("calibration"), self._each_threshold())

    def _each_threshold(self) -> np.ndarray:
        named, shared = self.state.get("thresholds", {}) if self._per_label else self._named, self.threshold
        return np.array([named.get(label, shared) for label in self.schema.labels])

    def _choose(self, shares: np.ndarray, top_k: int | None = None) -> list[Prediction]:
        reached = shares >= self._each_threshold()
        counts = reached.sum(1)
        chosen = self._ranked(np.where(reached, shares, -1), int(counts.max(initial=1)))
        predictions: list[Prediction] = [
            {"labels": labels[:count], "scores": values[:count]}
            for count, (labels, values) in zip(counts.tolist(), chosen, strict=True)
        ]
        if top_k:
            for prediction, (labels, values) in zip(predictions, self._ranked(shares, top_k), strict=True):
                prediction["top_k"] = [{"label": a, "score": b} for a, b in zip(labels, values, strict=True)]
        return predictions

    def _ranked(self, shares: np.ndarray, count: int) -> list[tuple[list[str], list[float]]]:
        """Each row's likeliest labels, and their shares."""
        best = best_columns(shares, count)
        labels = ([self.schema.labels[index] for index in ids] for ids in best.tolist())
        return list(zip(labels, np.take_along_axis(shares, best, 1).tolist(), strict=True))

    def _flags(self, examples: Sequence[Example]) -> np.ndarray:
        ids = {label: index for index, label in enumerate(self.schema.labels)}
        flags = np.zeros((len(examples), len(ids)), bool)
        for row, example in zip(flags, examples, strict=True):
            row[[ids[label] for label in example.target if label in ids]] = True
        return flags

    def _tally(self, judged: Judged) -> Tally:
        return Tally.of((example.target, prediction["labels"]) for example, prediction in judged)


def _shares(logits: np.ndarray, calibration: Sequence[float] | None) -> np.ndarray:
    return sigmoid(calibrated(logits[..., None], calibration) if calibration else logits)


def _reached(logits: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """For each threshold, how many of these scores reach it, and how many right ones do: [2, thresholds]."""
    shares = sigmoid(logits)
    sides = np.sort(shares, axis=None), np.sort(shares[flags])
    return np.array([len(values) - np.searchsorted(values, _THRESHOLDS) for values in sides])


def _best_threshold(reached: np.ndarray, wanted: int) -> float:
    """The one with the best F1."""
    predicted, hits = reached
    return float(_THRESHOLDS[(2 * hits / np.maximum(predicted + wanted, 1)).argmax()])
