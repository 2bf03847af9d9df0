"""The contract of a decoder: one per kind of task, shared by training, prediction and exported models."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from multihead.core.batch import TaskBatch
from multihead.core.records import Example, Schema
from multihead.decoding.view import View

Scores = Mapping[str, np.ndarray]
Prediction = dict[str, Any]
Judged = Sequence[tuple[Example, Prediction]]


class Decoder:
    """Turns a head's scores into predictions, and predictions into metrics.

    `options` is the head's config. `state` holds what `tune` learns; it is saved with the model, so it must
    fit in JSON. Only `tune` may change a decoder, since many threads use one at once.

    `view` says how the predictions are shown and written; see `View`. `lower_is_better` names the metrics that
    fall as the model improves.
    """

    view: View = View()
    lower_is_better: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, schema: Schema, options: Mapping[str, Any]) -> None:
        self.schema = schema
        self.options = options
        self.state: dict[str, Any] = {}

    def decode(self, scores: Scores, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        """One prediction per example, made of plain JSON values. `top_k` adds that many best answers as `top_k`."""
        raise NotImplementedError

    def observe(self, scores: Scores, batch: TaskBatch) -> list[Prediction]:
        """What the methods below need of each example: by default, its prediction."""
        return self.decode(scores, batch)

    def tune(self, judged: Judged) -> Judged:
        """Fits `state` to a dev set, and returns the examples as they are judged afterwards."""
        return judged

    def metrics(self, judged: Judged) -> dict[str, float]:
        """The task's scores over labelled examples, the main one first."""
        raise NotImplementedError

    def merit(self, metrics: Mapping[str, float]) -> float:
        """The main metric on a scale that tasks can be averaged on: higher is better, and 1 is perfect."""
        name, value = next(iter(metrics.items()))
        return 1 / (1 + value) if name in self.lower_is_better else value

    def per_label(self, judged: Judged) -> dict[str, dict[str, float]]:
        """`precision`, `recall`, `f1` and `support` by label, for a task that has labels."""
        return {}

    def confusions(self, judged: Judged) -> list[tuple[str, str]]:
        """A pair (right label, predicted label) for each decision, the right ones too."""
        return []

    def error(self, example: Example, prediction: Prediction) -> float:
        """How wrong a prediction is: 0 if it is right, and greater the worse it is."""
        return 0.0


def view_of(decoder: Decoder) -> View:
    """The decoder's view, or the default one if a subclass uses the name `view` for something else.

    `dataclasses.asdict` gives it in the form that the server's page takes.
    """
    return decoder.view if isinstance(decoder.view, View) else Decoder.view
