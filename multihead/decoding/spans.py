"""The scores of words become spans, which overlap only in the ways that the training data's do."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from multihead.core.batch import TaskBatch, flat
from multihead.core.records import Example, Schema
from multihead.decoding.base import Decoder, Judged, Prediction, Scores, View
from multihead.decoding.calibration import for_each, log_odds, observations, observed, observed_again
from multihead.decoding.metrics import Tally, ratio, sigmoid
from multihead.text.alignment import Alignment, Sentence
from multihead.text.schemes import Span

_WIDTHS = np.array([2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48])
WIDTH_BUCKETS = len(_WIDTHS) + 1
# The least scores that dev chooses among. Of equally good ones, the first is taken.
_MIN_SCORES = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2)
_LEAST_TAUGHT = 0.01
# No text has so many true spans for each of its words. An untrained head may find more, and they take long to sort out.
_MOST_PER_WORD = 8


class SpansDecoder(Decoder):
    """Reads `edges` [tokens, 3 * labels], `openers` and `closers` [tokens, size], and `widths` [buckets, labels].

    `state` has the `min_score` that dev chose.
    """

    view = View("spans", "spans")
    _taught_state = ("min_score",)

    def decode(self, scores: Scores, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        given = self.options.get("min_score", "tuned")
        least = self.state.get("min_score", _MIN_SCORES[0]) if given == "tuned" else given
        return self._predictions(scores, batch, least)

    def soft_targets(self, scores: Scores, batch: TaskBatch) -> Sequence[np.ndarray]:
        """The probabilities [first word, further words, labels], as wide as the widest span that has some chance."""
        targets = []
        for sentence, (spans, shares) in zip(
            batch.details.sentences, self._by_sentence(scores, batch.details, _LEAST_TAUGHT), strict=True
        ):
            further = spans[:, 1] - spans[:, 0] - 1
            targets.append(np.zeros((len(sentence.words), further.max(initial=0) + 1, shares.shape[1]), np.float16))
            targets[-1][spans[:, 0], further] = shares
        return targets

    def observe(self, scores: Scores, batch: TaskBatch) -> list[Prediction]:
        return observations(self.decode(scores, batch), scores, batch)

    def tune(self, judged: Judged) -> Judged:
        """Takes the least score that gives dev its best F1."""
        if self.options.get("min_score", "tuned") != "tuned" or not (seen := observed(judged)):
            return judged
        generous = for_each(lambda scores, batch: self._predictions(scores, batch, min(_MIN_SCORES)), seen)

        def f1(least: float) -> float:
            kept = ({"spans": [span for span in found["spans"] if span["score"] >= least]} for found in generous)
            return _tally(zip((example for example, _ in judged), kept, strict=True)).micro_f1()

        self.state["min_score"] = max(_MIN_SCORES, key=f1)
        return observed_again(self, judged)

    def metrics(self, judged: Judged) -> dict[str, float]:
        tally = _tally(judged)
        return {
            "f1": tally.micro_f1(),
            "precision": ratio(tally.hits.total(), tally.predicted.total()),
            "recall": ratio(tally.hits.total(), tally.right.total()),
        }

    def commonest_answers(self, training: Sequence[Example], examples: Sequence[Example]) -> list[Prediction]:
        return [{"spans": []} for _ in examples]

    def per_label(self, judged: Judged) -> dict[str, dict[str, float]]:
        return _tally(judged).per_label(self.schema.labels)

    def confidences(self, judged: Judged) -> list[tuple[float, bool]]:
        return [
            (span["score"], _as_span(span) in example.target) for example, found in judged for span in found["spans"]
        ]

    def error(self, example: Example, prediction: Prediction) -> float:
        """Half of the number of spans that are missed or made up."""
        return len(set(example.target) ^ set(map(_as_span, prediction["spans"]))) / 2

    def _by_sentence(self, scores: Scores, aligned: Alignment, least: float) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each sentence's spans [spans, 2] that may reach the least score, with their probabilities [spans, labels]."""
        parts = {key: array if key == "widths" else array[aligned.firsts] for key, array in scores.items()}
        spans, logits = candidates(parts, aligned.bounds, most_words(self.schema), float(log_odds(least)))
        rows = pairwise(np.searchsorted(spans[:, 0], aligned.bounds).tolist())
        return [(spans[a:b] - shift, sigmoid(logits[a:b])) for (a, b), shift in zip(rows, aligned.bounds, strict=False)]

    def _predictions(self, scores: Scores, batch: TaskBatch, least: float) -> list[Prediction]:
        found = zip(batch.details.sentences, self._by_sentence(scores, batch.details, least), strict=True)
        return [{"spans": self._spans(sentence, spans, shares, least)} for sentence, (spans, shares) in found]

    def _spans(self, sentence: Sentence, spans: np.ndarray, shares: np.ndarray, least: float) -> list[dict[str, Any]]:
        rows, labels = np.nonzero(shares >= least)
        best = np.argsort(-shares[rows, labels], kind="stable")[: _MOST_PER_WORD * len(sentence.words)]
        scored = {
            Span(int(spans[row, 0]), int(spans[row, 1]), self.schema.labels[label]): float(shares[row, label])
            for row, label in zip(rows[best], labels[best], strict=True)
        }
        described = []
        for span in sorted(_compatible(scored, self.schema.facts.get("overlaps", ())), key=_outer_first):
            start, end = sentence.places[span.start][0], sentence.places[span.end - 1][1]
            text = sentence.text[start:end]
            described.append({"start": start, "end": end, "text": text, "label": span.label, "score": scored[span]})
        return described


def most_words(schema: Schema) -> int:
    """The longest span that is looked for: half as long again as the longest in training."""
    return int(schema.facts.get("longest", 1)) * 3 // 2 + 2


def width_buckets(widths: np.ndarray | int) -> np.ndarray:
    return np.searchsorted(_WIDTHS, widths, side="right").astype(np.int64)


def candidates(
    parts: Mapping[str, np.ndarray], bounds: np.ndarray, longest: int, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """The spans [spans, 2] with a logit of `floor` or more for some label, in order, and their logits [spans, labels].

    `parts` are the head's scores, with a row for each word. No span reaches across the sentences' `bounds`.
    """
    starts, ends, inside = np.split(parts["edges"].astype(np.float64), 3, axis=1)
    inside, limits = -np.logaddexp(0, -inside), np.repeat(bounds[1:], np.diff(bounds))
    # The words inside can only lower a score, so most first words are given up after a step or two.
    most_to_gain = ends.max(axis=0, initial=-np.inf) + parts["widths"].max(axis=0)
    firsts, totals, spans, logits = np.arange(len(starts)), starts, [], []
    for width in range(1, longest + 1):
        open_ = (firsts + width <= limits[firsts]) & ((totals + most_to_gain).max(axis=1) >= floor)
        firsts, totals = firsts[open_], totals[open_]
        if not len(firsts):
            break
        lasts = firsts + width - 1
        totals = totals + inside[lasts]
        together = np.einsum("ij,ij->i", parts["openers"][firsts], parts["closers"][lasts])
        found = totals + ends[lasts] + parts["widths"][width_buckets(width)] - np.logaddexp(0, -together)[:, None]
        kept = found.max(axis=1) >= floor
        spans.append(np.column_stack([firsts[kept], lasts[kept] + 1]))
        logits.append(found[kept])
    every = flat(spans).reshape(-1, 2)
    order = np.argsort(every[:, 0], kind="stable")
    return every[order], flat(logits, np.float64).reshape(-1, starts.shape[1])[order]


def overlaps_among(spans: Iterable[Span]) -> set[str]:
    """The ways in which some of these spans overlap."""
    kinds, open_ = set(), list[Span]()
    for span in sorted(spans):
        open_ = [other for other in open_ if other.end > span.start]
        kinds |= {_overlap(other, span) for other in open_}
        open_.append(span)
    return kinds


def _overlap(one: Span, other: Span) -> str:
    """The way in which two spans that share a word overlap."""
    if one[:2] == other[:2]:
        return "equal"
    return "nested" if (one.start - other.start) * (one.end - other.end) <= 0 else "crossing"


def _compatible(spans: Iterable[Span], allowed: Collection[str]) -> list[Span]:
    """Each span in turn, unless it overlaps an earlier one in a way that is not allowed."""
    kept, holding = [], dict[int, list[Span]]()
    for span in spans:
        words = range(span.start, span.end)
        if all(_overlap(span, other) in allowed for other in {other for at in words for other in holding.get(at, ())}):
            kept.append(span)
            for at in words:
                holding.setdefault(at, []).append(span)
    return kept


def _outer_first(span: Span) -> tuple[int, int, str]:
    return span.start, -span.end, span.label


def _as_span(described: Mapping[str, Any]) -> Span:
    return Span(described["start"], described["end"], described["label"])


def _tally(judged: Iterable[tuple[Example, Prediction]]) -> Tally:
    tally = Tally(Counter(), Counter(), Counter())
    for example, prediction in judged:
        right, predicted = set(example.target), list(map(_as_span, prediction["spans"]))
        tally.right.update(span.label for span in example.target)
        tally.predicted.update(span.label for span in predicted)
        tally.hits.update(span.label for span in predicted if span in right)
    return tally
