"""Probabilities and scores that several kinds of task use. A score that a set leaves undefined is 0, never NaN."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

_BLOCK = 1 << 20


def row_blocks(scores: np.ndarray) -> Iterator[slice]:
    """Runs of the rows of `scores` [rows, columns], each small enough to copy freely. No rows give one empty run."""
    rows = max(1, _BLOCK // max(scores.shape[1], 1))
    return (slice(start, start + rows) for start in range(0, max(len(scores), 1), rows))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """In float64, where confident scores still differ and so still rank."""
    return np.exp(-np.logaddexp(0.0, -logits.astype(np.float64)))


def best_columns(scores: np.ndarray, count: int) -> np.ndarray:
    """The columns of each row's `count` highest scores, the highest first."""
    if scores.shape[1] <= max(count, 64):
        return np.argsort(-scores, axis=1, kind="stable")[:, :count]
    columns = np.sort(np.argpartition(-scores, count - 1, axis=1)[:, :count], axis=1)
    return np.take_along_axis(columns, np.argsort(-np.take_along_axis(scores, columns, 1), axis=1, kind="stable"), 1)


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def mean(values: Iterable[float]) -> float:
    values = list(values)
    return ratio(sum(values), len(values))


@dataclass(frozen=True)
class Tally:
    """How often each label was the right one, was predicted, and was both."""

    right: Counter[str]
    predicted: Counter[str]
    hits: Counter[str]

    @classmethod
    def of(cls, pairs: Iterable[tuple[Collection[str], Collection[str]]]) -> "Tally":
        """From each example's right labels and predicted labels."""
        tally = cls(Counter(), Counter(), Counter())
        for right, predicted in pairs:
            tally.right.update(right)
            tally.predicted.update(predicted)
            tally.hits.update(label for label in predicted if label in right)
        return tally

    def per_label(self, order: Sequence[str] = ()) -> dict[str, dict[str, float]]:
        """The scores of each label that was right or predicted at least once."""
        return {
            label: {
                "precision": ratio(self.hits[label], self.predicted[label]),
                "recall": ratio(self.hits[label], self.right[label]),
                "f1": ratio(2 * self.hits[label], self.right[label] + self.predicted[label]),
                "support": self.right[label],
            }
            for label in dict.fromkeys([*order, *self.right, *self.predicted])
            if self.right[label] or self.predicted[label]
        }

    def micro_f1(self) -> float:
        return ratio(2 * self.hits.total(), self.right.total() + self.predicted.total())

    def macro_f1(self) -> float:
        return mean(scores["f1"] for scores in self.per_label().values())

    def mcc(self) -> float:
        """Matthews's correlation, for examples that have one label each."""
        total = self.right.total()

        def beyond_chance(agreed: int, first: Mapping[str, int], second: Counter[str]) -> int:
            return agreed * total - sum(count * second[label] for label, count in first.items())

        spread = beyond_chance(total, self.right, self.right) * beyond_chance(total, self.predicted, self.predicted)
        return ratio(beyond_chance(self.hits.total(), self.right, self.predicted), spread**0.5)


def ranks(values: np.ndarray) -> np.ndarray:
    """Each value's rank from 1 for the least. Equal values share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[places]


def pearson(x: np.ndarray, y: np.ndarray) -> float:
    if len(x) < 2 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return 0.0
    x, y = ((values - values.mean()) / np.ptp(values) for values in (x, y))
    return float(np.clip(np.nan_to_num(x @ y / np.sqrt((x @ x) * (y @ y))), -1, 1))


def auc(relevant: np.ndarray, scores: np.ndarray) -> float:
    """The chance that a relevant item outscores another. With only one kind of item it is 0.5, as for a guess."""
    good, bad = int(relevant.sum()), int((~relevant).sum())
    return float((ranks(scores)[relevant].sum() - good * (good + 1) / 2) / (good * bad)) if good and bad else 0.5


def average_precision(relevant: np.ndarray, scores: np.ndarray) -> float:
    """The mean precision down to each relevant item, and through all that tie with it."""
    everyone, good = np.sort(-scores), np.sort(-scores[relevant])
    return mean(np.searchsorted(good, good, "right") / np.searchsorted(everyone, good, "right"))


def reciprocal_rank(relevant: np.ndarray, scores: np.ndarray) -> float:
    """One over the place of the first relevant item. It loses every tie, so that file order earns nothing."""
    return 1 / (1 + int((scores[~relevant] >= scores[relevant].max()).sum())) if relevant.any() else 0.0
