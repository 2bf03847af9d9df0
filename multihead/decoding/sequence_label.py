"""Tag scores become a valid tag sequence and its spans."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from multihead.core.batch import TaskBatch, offsets_of
from multihead.core.records import Example, Schema
from multihead.decoding.base import Decoder, Judged, Prediction, Scores, View
from multihead.decoding.metrics import Tally, ratio
from multihead.decoding.viterbi import FORBIDDEN, best_paths, k_best_paths, neighbours, posterior
from multihead.text.alignment import Alignment, Sentence
from multihead.text.schemes import Scheme, Span


class SequenceLabelDecoder(Decoder):
    """Reads `logits` [tokens, tags], and `transitions` [tags + 1, tags + 1] if the head has a CRF.

    A span's `score` is the mean probability of its words' tags.
    """

    view = View("spans", "spans", tags="tags")

    def __init__(self, schema: Schema, options: Mapping[str, Any]) -> None:
        super().__init__(schema, options)
        self.scheme = Scheme.from_facts(schema.facts)
        self._allowed = self.scheme.allowed(schema.labels)
        self._rules = np.where(self._allowed, 0, FORBIDDEN).astype(np.float32)

    def decode(self, scores: Scores, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        aligned: Alignment = batch.details
        logits, bounds = scores["logits"][aligned.firsts].astype(np.float32, copy=False), aligned.bounds
        logits -= logits.max(axis=1, keepdims=True)
        if "transitions" in scores:
            transitions = scores["transitions"] + self._rules
            path = best_paths(logits, bounds, transitions)
            shares = posterior(logits, bounds, transitions).marginals[np.arange(len(path)), path]
        else:
            transitions, path = self._rules, self._valid_path(logits, bounds)
            shares = np.exp(logits[np.arange(len(path)), path]) / np.exp(logits).sum(axis=1)
        tags, sure = [self.schema.labels[tag] for tag in path.tolist()], np.minimum(shares, 1).tolist()
        ranges = list(pairwise(bounds.tolist()))
        found = [self._prediction(s, tags[a:b], sure[a:b]) for s, (a, b) in zip(aligned.sentences, ranges, strict=True)]
        if top_k:
            totals = posterior(logits, bounds, transitions).log_totals
            for prediction, (a, b), total in zip(found, ranges, totals, strict=True):
                prediction["top_k"] = [
                    {"tags": [self.schema.labels[tag] for tag in tag_ids], "score": math.exp(min(score - total, 0))}
                    for tag_ids, score in k_best_paths(logits[a:b], transitions, top_k)
                ]
        return found

    def metrics(self, judged: Judged) -> dict[str, float]:
        tally = self._tally(judged)
        recall = ratio(tally.hits.total(), tally.right.total())
        if self.scheme.plain:
            return {"accuracy": recall, "macro_f1": tally.macro_f1()}
        return {
            "f1": tally.micro_f1(),
            "precision": ratio(tally.hits.total(), tally.predicted.total()),
            "recall": recall,
        }

    def commonest_answers(self, training: Sequence[Example], examples: Sequence[Example]) -> list[Prediction]:
        """The commonest tag for every word, which is usually O."""
        [(tag, _)] = Counter(tag for example in training for tag in example.target).most_common(1)
        return [{"tags": [tag] * len(example.target), "spans": []} for example in examples]

    def per_label(self, judged: Judged) -> dict[str, dict[str, float]]:
        tally = self._tally(judged)
        return tally.per_label(sorted(tally.right | tally.predicted))

    def confusions(self, judged: Judged) -> list[tuple[str, str]]:
        return [
            pair
            for example, found in judged
            if example.target
            for pair in zip(example.target, found["tags"], strict=True)
        ]

    def error(self, example: Example, prediction: Prediction) -> float:
        """Half of the number of spans, or plain tags, that are missed or made up."""
        if not example.target:
            return 0.0
        return len(self._units(example.target) ^ self._units(prediction["tags"])) / 2

    def _valid_path(self, logits: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Each word's own best tag is nearly always valid, so only the sentences where it is not are searched."""
        path, lengths = logits.argmax(axis=1), np.diff(bounds)
        faults = ~self._allowed[neighbours(path, bounds, logits.shape[1])]
        if faults.any():
            faulty = np.zeros(len(lengths), bool)
            faulty[np.repeat(np.arange(len(lengths)), lengths + (lengths > 0))[faults]] = True
            rows = np.repeat(faulty, lengths)
            path[rows] = best_paths(logits[rows], offsets_of(lengths[faulty]), self._rules)
        return path

    def _prediction(self, sentence: Sentence, tags: list[str], shares: list[float]) -> Prediction:
        spans = []
        for first, stop, label in self.scheme.spans(tags):
            start, end = sentence.places[first][0], sentence.places[stop - 1][1]
            score = sum(shares[first:stop]) / (stop - first)
            spans.append({"start": start, "end": end, "text": sentence.text[start:end], "label": label, "score": score})
        return {
            "words": list(sentence.words),
            "offsets": list(map(list, sentence.places)),
            "tags": tags,
            "spans": spans,
        }

    def _units(self, tags: Sequence[str]) -> set[Span]:
        """What is scored: the spans, or every word if the tags are plain."""
        return (
            {Span(at, at + 1, tag) for at, tag in enumerate(tags)}
            if self.scheme.plain
            else set(self.scheme.spans(tags))
        )

    def _tally(self, judged: Judged) -> Tally:
        tally = Tally(Counter(), Counter(), Counter())
        for example, found in judged:
            if example.target:
                right, predicted = self._units(example.target), self._units(found["tags"])
                tally.right.update(span.label for span in sorted(right))
                tally.predicted.update(span.label for span in sorted(predicted))
                tally.hits.update(span.label for span in right & predicted)
        return tally
