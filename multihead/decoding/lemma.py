"""Scores of edit rules become each word's likeliest lemma."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from multihead.core.batch import TaskBatch
from multihead.core.records import Example, Schema
from multihead.decoding.base import Decoder, Judged, Prediction, Scores, View
from multihead.decoding.metrics import mean
from multihead.text.alignment import Alignment
from multihead.text.edit_rules import Lemmatizer


class LemmaDecoder(Decoder):
    """Reads `logits` [tokens, rules]. Rules that give one lemma add up, and a word that none fits is its own lemma."""

    view = View("words", "lemmas", conllu={"lemma": "lemmas"})

    def __init__(self, schema: Schema, options: Mapping[str, Any]) -> None:
        super().__init__(schema, options)
        self._lemmatizer = Lemmatizer(schema.labels)

    def decode(self, scores: Scores, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        return [
            {"words": list(words), "lemmas": list(map(self._lemma, words, shares))}
            for words, shares in self._shares(scores, batch.details)
        ]

    def soft_targets(self, scores: Scores, batch: TaskBatch) -> Sequence[np.ndarray]:
        """The probabilities [words, rules]."""
        return [shares.astype(np.float16) for _, shares in self._shares(scores, batch.details)]

    def metrics(self, judged: Judged) -> dict[str, float]:
        return {"accuracy": mean(hit for example, prediction in judged for hit in _hits(example, prediction))}

    def commonest_answers(self, training: Sequence[Example], examples: Sequence[Example]) -> list[Prediction]:
        """Each word in lower case."""
        return [{"lemmas": [word.lower() for word in example.inputs["words"]]} for example in examples]

    def error(self, example: Example, prediction: Prediction) -> float:
        """The number of wrong lemmas."""
        return float(_hits(example, prediction).count(False))

    def _shares(self, scores: Scores, aligned: Alignment) -> Iterator[tuple[Sequence[str], np.ndarray]]:
        """Each sentence's words, and their probabilities over the rules that fit them."""
        for sentence, firsts in zip(aligned.sentences, np.split(aligned.firsts, aligned.bounds[1:-1]), strict=True):
            shares = np.zeros((len(firsts), len(self.schema.labels)), np.float32)
            for row, word, first in zip(shares, sentence.words, firsts, strict=True):
                if fitting := [rule for rules in self._lemmatizer.candidates(word).values() for rule in rules]:
                    logits = scores["logits"][first, fitting]
                    weights = np.exp(logits - logits.max())
                    row[fitting] = weights / weights.sum()
            yield sentence.words, shares

    def _lemma(self, word: str, shares: np.ndarray) -> str:
        candidates = self._lemmatizer.candidates(word)
        return max(candidates, key=lambda lemma: shares[candidates[lemma]].sum(), default=word)


def _hits(example: Example, prediction: Prediction) -> list[bool]:
    return [right == given for right, given in zip(example.target or (), prediction["lemmas"], strict=False) if right]
