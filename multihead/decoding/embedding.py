"""A vector for each text, judged by how near the top it finds the text's partner among all of a set's."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from multihead.core.batch import TaskBatch
from multihead.core.records import Example
from multihead.decoding.base import Decoder, Judged, Prediction, Scores, View
from multihead.decoding.metrics import mean

_QUERIES_AT_ONCE = 256


@dataclass(frozen=True, slots=True)
class Partners:
    """A text's target: the texts that belong with it, and some that are known not to."""

    positives: tuple[str, ...]
    negatives: tuple[str, ...]


class EmbeddingDecoder(Decoder):
    """Reads `vectors` [sequences, width], of which the first are the examples' own."""

    view = View("vector", "vector")

    def decode(self, scores: Scores, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        return [{"vector": vector} for vector in scores["vectors"][: len(batch.examples)].tolist()]

    def soft_targets(self, scores: Scores, batch: TaskBatch) -> Sequence[np.ndarray]:
        return list(scores["vectors"].astype(np.float16))

    def observe(self, scores: Scores, batch: TaskBatch) -> list[Prediction]:
        """Each text's vector, with those of its own candidates."""
        count, vectors = len(batch.examples), scores["vectors"]
        seen = [{"vector": vector, "candidates": {}} for vector in vectors[:count]]
        assert batch.owners is not None
        for owner, text, vector in zip(batch.owners[count:], batch.details[count:], vectors[count:], strict=True):
            seen[owner]["candidates"][text] = vector
        return seen

    def metrics(self, judged: Judged) -> dict[str, float]:
        """Means over the distinct texts."""
        ranks = {example.inputs["text"]: prediction["rank"] for example, prediction in judged}.values()
        return {"mrr": mean(1 / rank for rank in ranks), "recall_at_1": mean(rank == 1 for rank in ranks)}

    def resampling_group(self, example: Example) -> str:
        return example.inputs["text"]

    def error(self, example: Example, prediction: Prediction) -> float:
        return 1 - 1 / prediction["rank"]

    def _against_each_other(self, judged: Judged) -> Judged:
        """Gives each text the `nearest` of all the set's candidates, and the `rank` of its best partner among them.

        A partner loses every tie. A text is no candidate for itself, unless it is its own partner.
        """
        candidates = {text: vector for _, seen in judged for text, vector in seen["candidates"].items()}
        texts, columns = list(candidates), {text: column for column, text in enumerate(candidates)}
        partners: defaultdict[str, set[int]] = defaultdict(set)
        for example, _ in judged:
            partners[example.inputs["text"]].update(columns[text] for text in example.target.positives)
        table, ranked = np.array(list(candidates.values())), []
        for start in range(0, len(judged), _QUERIES_AT_ONCE):
            some = judged[start : start + _QUERIES_AT_ONCE]
            for (example, _), cosines in zip(
                some, np.array([seen["vector"] for _, seen in some]) @ table.T, strict=True
            ):
                right = list(partners[text := example.inputs["text"]])
                if text in columns and columns[text] not in right:
                    cosines[columns[text]] = -np.inf
                rank = 1 + int((~(np.delete(cosines, right) < cosines[right].max())).sum())
                ranked.append((example, {"nearest": texts[cosines.argmax()], "rank": rank}))
        return ranked
