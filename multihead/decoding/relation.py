"""The vectors of words become a label for each pair of spans."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from multihead.core.batch import TaskBatch, offsets_of
from multihead.decoding.base import Judged, Prediction, Scores, View
from multihead.decoding.calibration import observations
from multihead.decoding.classify import ClassifyDecoder
from multihead.decoding.metrics import Tally, mean
from multihead.text.alignment import Alignment

# A word is in the subject, in the object, or between them with either of the two first.
ROLES = 4
_GAPS = np.array([0, 1, 2, 3, 5, 8, 16, 32])
DISTANCE_BUCKETS = 2 * (len(_GAPS) + 1)
_DIRECTION = re.compile(r"\((e1,e2|e2,e1)\)$")
_PAIRS_AT_ONCE = 4096

# A subject and an object, each with at least a `start` and an `end`.
Pair = tuple[Mapping[str, Any], Mapping[str, Any]]


@dataclass(frozen=True)
class Pairs:
    """A batch's pairs of spans. `spans` has each example's.

    `words` [pairs, 4] has the subject's first word and the one after its last, and then the object's.
    """

    aligned: Alignment
    spans: Sequence[Sequence[Pair]]
    words: np.ndarray


class RelationDecoder(ClassifyDecoder):
    """Reads `roles` [tokens, roles * size], and the head's `distances`, `weight` and `bias`.

    An input with a `subject` and an `object` gets a label. A raw text gets the `relations` among the spans that another
    task found, without those that have the schema's `unrelated` label.
    """

    view = View("label", "label", links="relations")

    def decode(self, scores: Scores, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        answers, predictions = iter(super().decode(_with_logits(scores, batch), batch, top_k=top_k)), []
        for example, pairs in zip(batch.examples, batch.details.spans, strict=True):
            own = list(zip(pairs, islice(answers, len(pairs)), strict=True))
            if "subject" in example.inputs:
                predictions.append(own[0][1])
                continue
            related = (pair for pair in own if pair[1]["label"] != self.schema.facts.get("unrelated"))
            predictions.append({"relations": [{"subject": a, "object": b, **answer} for (a, b), answer in related]})
        return predictions

    def soft_targets(self, scores: Scores, batch: TaskBatch) -> Sequence[np.ndarray]:
        """The probabilities [pairs, labels]."""
        shares = np.array(super().soft_targets(_with_logits(scores, batch), batch), np.float16)
        bounds = offsets_of(list(map(len, batch.details.spans)))
        return np.split(shares.reshape(-1, len(self.schema.labels)), bounds[1:-1])

    def observe(self, scores: Scores, batch: TaskBatch) -> list[Prediction]:
        logits = _with_logits(scores, batch)
        return observations(self.decode(logits, batch), logits, batch)

    def metrics(self, judged: Judged) -> dict[str, float]:
        """As in SemEval-2010 task 8, `macro_f1` leaves `unrelated` out, and takes a relation's two directions as one.

        An answer is right only if its direction is too.
        """
        pairs, tally = self.confusions(judged), Tally(Counter(), Counter(), Counter())
        for right, predicted in pairs:
            tally.right[_DIRECTION.sub("", right)] += 1
            tally.predicted[_DIRECTION.sub("", predicted)] += 1
            tally.hits[_DIRECTION.sub("", right)] += right == predicted
        related = (row for label, row in tally.per_label().items() if label != self.schema.facts.get("unrelated"))
        return {"macro_f1": mean(row["f1"] for row in related), "accuracy": mean(a == b for a, b in pairs)}


def stretches(pairs: np.ndarray) -> np.ndarray:
    """The words [pairs, roles, 2] in each role: the first, and the one after the last. Some roles have none."""
    subject_start, subject_end, object_start, object_end = pairs.T
    forward = subject_end, np.maximum(subject_end, object_start)
    backward = object_end, np.maximum(object_end, subject_start)
    return np.column_stack([pairs, *forward, *backward]).reshape(-1, ROLES, 2)


def distance_buckets(pairs: np.ndarray) -> np.ndarray:
    """By the words between the spans, with a bucket for spans that overlap, and by which of them starts first."""
    gaps = np.maximum(pairs[:, 0], pairs[:, 2]) - np.minimum(pairs[:, 1], pairs[:, 3])
    return (2 * np.searchsorted(_GAPS, gaps, side="right") + (pairs[:, 0] > pairs[:, 2])).astype(np.int64)


def _with_logits(scores: Scores, batch: TaskBatch) -> Mapping[str, np.ndarray]:
    """The `logits` [pairs, labels]. Observations keep only those, and give them back when they are tuned."""
    if "logits" in scores:
        return scores
    pairs: Pairs = batch.details
    vectors = scores["roles"][pairs.aligned.firsts].reshape(-1, ROLES, scores["weight"].shape[0])
    running = np.concatenate([np.zeros((1, *vectors.shape[1:])), np.cumsum(vectors, axis=0, dtype=np.float64)])
    logits, roles = [], np.arange(ROLES)
    for words in np.split(pairs.words, range(_PAIRS_AT_ONCE, len(pairs.words), _PAIRS_AT_ONCE)):
        starts, ends = stretches(words).transpose(2, 0, 1)
        means = (running[ends, roles] - running[starts, roles]) / np.maximum(ends - starts, 1)[..., None]
        summed = means.sum(axis=1) + scores["distances"][distance_buckets(words)]
        logits.append(np.maximum(summed, 0) @ scores["weight"] + scores["bias"])
    return {"logits": np.concatenate(logits)}
