"""A score for each pair, judged by how it ranks a query's candidates."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from multihead.core.batch import TaskBatch
from multihead.core.records import Example
from multihead.decoding.base import Decoder, Judged, Prediction, Scores, View
from multihead.decoding.metrics import auc, average_precision, mean, reciprocal_rank, sigmoid


@dataclass(frozen=True, slots=True)
class Relevance:
    """A row's target: its label from 0 to 1, and the `negatives` that the row itself lists.

    `rivals` are the candidates with the opposite label in the query's other rows, for pairwise training.
    """

    label: float
    negatives: tuple[str, ...] = ()
    rivals: tuple[str, ...] = field(default=(), repr=False)

    @property
    def matches(self) -> bool:
        return self.label >= 0.5


def query_of(example: Example) -> str:
    return " ".join(example.inputs["text"].split())


class MatchDecoder(Decoder):
    """Reads `logits` [sequences, 1]. A score has no runners-up, so `top_k` adds nothing."""

    view = View("probability", "score")
    _need_whole_groups = ("map", "mrr")

    def decode(self, scores: Scores, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        shares = sigmoid(scores["logits"][:, 0])
        if (owners := batch.document_owners) is not None:
            shares = shares[np.searchsorted(owners, np.arange(len(batch.examples)))]
        return [{"score": share} for share in shares.tolist()]

    def soft_targets(self, scores: Scores, batch: TaskBatch) -> Sequence[np.ndarray]:
        """The probability of a match. A ranker's are often close to 0 or 1, and so they keep all their digits."""
        return list(sigmoid(scores["logits"]).astype(np.float32))

    def observe(self, scores: Scores, batch: TaskBatch) -> list[Prediction]:
        predictions = self.decode(scores, batch)
        if (owners := batch.document_owners) is not None:
            shares = sigmoid(scores["logits"][:, 0])
            for index in np.flatnonzero(np.diff(owners) == 0) + 1:
                predictions[owners[index]].setdefault("negative_scores", []).append(float(shares[index]))
        return predictions

    def metrics(self, judged: Judged) -> dict[str, float]:
        """`map` and `mrr` are means over the queries that have a match; `auc` is over all pairs at once."""
        queries: defaultdict[str, dict[int | tuple[bool, str], tuple[bool, float]]] = defaultdict(dict)
        for row, (example, prediction) in enumerate(judged):
            candidates, target = queries[query_of(example)], example.target
            # Rows of triples repeat a match once for each of its negatives, but it is still one candidate.
            candidates[(True, example.inputs["text_b"]) if target.negatives else row] = (
                target.matches,
                prediction["score"],
            )
            for text, score in zip(target.negatives, prediction.get("negative_scores", ()), strict=True):
                candidates[False, text] = (False, score)
        tables = [np.array(list(candidates.values())) for candidates in queries.values()]
        answerable = [(table[:, 0] > 0, table[:, 1]) for table in tables if table[:, 0].any()]
        pairs = np.concatenate([np.zeros((0, 2)), *tables])
        return {
            "map": mean(average_precision(*ranking) for ranking in answerable),
            "mrr": mean(reciprocal_rank(*ranking) for ranking in answerable),
            "auc": auc(pairs[:, 0] > 0, pairs[:, 1]),
        }

    def merit(self, metrics: Mapping[str, float]) -> float:
        """Where queries seldom have candidates to rank, as in paraphrase data, any model's `map` is near 1."""
        return metrics["map" if self.schema.facts.get("ranking", True) else "auc"]

    def commonest_answers(self, training: Sequence[Example], examples: Sequence[Example]) -> list[Prediction]:
        """One score for every pair, so that all of a query's candidates tie."""
        score = mean(example.target.label for example in training)
        return [{"score": score, "negative_scores": [score] * len(example.target.negatives)} for example in examples]

    def resampling_group(self, example: Example) -> str:
        return query_of(example)

    def error(self, example: Example, prediction: Prediction) -> float:
        """By how much a negative outscores the match, or how far off a lone pair is on the wrong side of 0.5."""
        score = prediction["score"]
        if negatives := prediction.get("negative_scores"):
            return max(0.0, max(negatives) - score)
        return 0.0 if (score >= 0.5) == example.target.matches else abs(score - example.target.label)
