"""The best span over all of a context's windows, or no answer."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from multihead.core.batch import TaskBatch
from multihead.core.records import Example
from multihead.decoding.base import Decoder, Judged, Prediction, Scores, View
from multihead.decoding.metrics import best_columns, log_softmax, mean

MAX_ANSWER_LEN = 64
N_BEST = 20
_LEAST_SHARE = 1e-5
_HAN = re.compile("[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f]")
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)

Span = tuple[int, int]
NO_SPAN: Span = (0, 0)


@dataclass(frozen=True, slots=True)
class Passage:
    """A window of a context: its `first` piece's place in the sequence, and each piece's characters [pieces, 2]."""

    first: int
    offsets: np.ndarray


@dataclass(frozen=True, slots=True)
class Ranking:
    """A context's best spans with their logits, the best first, and the logit of no answer if that is a choice."""

    spans: list[tuple[Span, float]]
    null: float | None


class MRCDecoder(Decoder):
    """Reads `logits` [tokens, 2], for starts and ends, and a `Passage` for each sequence in the batch's details.

    A span's logit is its start's plus its end's. That of no answer is the first token's, in the window where it is
    lowest, and it wins if it leads by more than the threshold. Scores are a softmax over these and the best spans.
    """

    view = View("excerpt", "answer", input="context")
    _taught_state = ("null_threshold",)

    @property
    def threshold(self) -> float:
        fixed = self.options.get("null_threshold")
        return self.state.get("null_threshold", 0.0) if fixed is None else fixed

    @property
    def _may_abstain(self) -> bool:
        """A model that never met a question without an answer has not learnt to say so."""
        return self.schema.facts.get("unanswerable", True) or self.options.get("null_threshold") is not None

    def decode(self, scores: Scores, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        rankings = self._rank(scores, batch, max(N_BEST, top_k or 0))
        return [
            self._answer(example, ranking, top_k) for example, ranking in zip(batch.examples, rankings, strict=True)
        ]

    def soft_targets(self, scores: Scores, batch: TaskBatch) -> Sequence[np.ndarray]:
        """A row for each likely piece: its ends in characters, and the probabilities of a start and an end there.

        What those leave of 1 is the probability of no answer. As in `decode`, a piece counts in the window where it
        scores highest, and no answer where it scores lowest.
        """
        logits, windows = scores["logits"].astype(np.float64), [list[tuple[int, Passage]]() for _ in batch.examples]
        owners = range(len(batch.details)) if batch.owners is None else batch.owners.tolist()
        for owner, start, passage in zip(owners, batch.tokens.offsets.tolist(), batch.details, strict=False):
            windows[owner].append((start, passage))
        targets = []
        for context in windows:
            places, pieces = np.unique(np.concatenate([p.offsets for _, p in context]), axis=0, return_inverse=True)
            best = np.full((len(places) + 1, 2), -np.inf)
            np.maximum.at(best, pieces, np.concatenate([logits[at + p.first :][: len(p.offsets)] for at, p in context]))
            if self._may_abstain or not len(places):
                best[-1] = min((logits[at] for at, _ in context), key=np.sum)
            shares = np.exp(log_softmax(best.T)).T[:-1]
            targets.append(np.hstack([places, shares])[shares.max(axis=1) > _LEAST_SHARE])
        return targets

    def observe(self, scores: Scores, batch: TaskBatch) -> list[Prediction]:
        rankings = self._rank(scores, batch, N_BEST)
        return [
            Observed(self._answer(e, ranking), ranking) for e, ranking in zip(batch.examples, rankings, strict=True)
        ]

    def tune(self, judged: Judged) -> Judged:
        """Takes the threshold that gives the best F1, if the set has questions both with and without an answer."""
        if self.options.get("null_threshold") is not None or len({bool(e.target) for e, _ in judged}) < 2:
            return judged
        ranked = [(example, seen.ranking) for example, seen in judged if isinstance(seen, Observed)]
        choices = sorted(
            (ranking.null - ranking.spans[0][1], _judge(e, _text(e, ranking.spans[0][0]))[0] - _judge(e, "")[0])
            for e, ranking in ranked
            if ranking.spans and ranking.null is not None
        )
        if not choices:
            return judged
        leads, gains = np.array(choices).T
        edges = np.unique(leads)
        thresholds = np.concatenate([[0.0, edges[0] - 1], (edges[1:] + edges[:-1]) / 2, [edges[-1] + 1]])
        thresholds = thresholds[np.argsort(abs(thresholds), kind="stable")]
        totals = np.concatenate([[0], np.cumsum(gains)])[np.searchsorted(leads, thresholds, "right")]
        self.state["null_threshold"] = float(thresholds[totals.argmax()])
        return [(example, Observed(self._answer(example, ranking), ranking)) for example, ranking in ranked]

    def metrics(self, judged: Judged) -> dict[str, float]:
        marks = [_judge(example, prediction["answer"]) for example, prediction in judged]
        return {"f1": mean(f1 for f1, _ in marks), "exact_match": mean(exact for _, exact in marks)}

    def commonest_answers(self, training: Sequence[Example], examples: Sequence[Example]) -> list[Prediction]:
        """No answer, unless some one text is the answer more often than that."""
        [(text, _)] = Counter(example.target[0].text if example.target else "" for example in training).most_common(1)
        return [{"answer": text} for _ in examples]

    def error(self, example: Example, prediction: Prediction) -> float:
        return 1 - _judge(example, prediction["answer"])[0]

    def _rank(self, scores: Scores, batch: TaskBatch, count: int) -> list[Ranking]:
        logits, passages = scores["logits"], batch.details
        owners = range(len(passages)) if batch.owners is None else batch.owners.tolist()
        longest = self.options.get("max_answer_len", MAX_ANSWER_LEN)
        spans: list[dict[Span, float]] = [{} for _ in batch.examples]
        nulls = [np.inf] * len(spans)
        for owner, start, passage in zip(owners, batch.tokens.offsets.tolist(), passages, strict=False):
            nulls[owner] = min(nulls[owner], float(logits[start].sum()))
            window = logits[start + passage.first :][: len(passage.offsets)]
            for span, logit in _best_spans(window, passage.offsets, longest, count):
                spans[owner][span] = max(logit, spans[owner].get(span, logit))
        return [
            Ranking(sorted(found.items(), key=lambda item: -item[1])[:count], null if self._may_abstain else None)
            for found, null in zip(spans, nulls, strict=True)
        ]

    def _answer(self, example: Example, ranking: Ranking, top_k: int | None = None) -> Prediction:
        choices = ranking.spans or [(NO_SPAN, 0.0)]
        if ranking.spans and ranking.null is not None:
            choices = sorted([*choices, (NO_SPAN, ranking.null - self.threshold)], key=lambda item: -item[1])
        shares = np.exp(log_softmax(np.array([logit for _, logit in choices]))).tolist()
        answers = [
            {"answer": _text(example, span), "start": span[0], "end": span[1], "score": share}
            for (span, _), share in zip(choices[: top_k or 1], shares, strict=False)
        ]
        return {**answers[0], "top_k": answers} if top_k else answers[0]


class Observed(dict):
    """A prediction that keeps its ranking out of sight, so that it can be made again under another threshold."""

    def __init__(self, prediction: Prediction, ranking: Ranking) -> None:
        super().__init__(prediction)
        self.ranking = ranking


def _best_spans(logits: np.ndarray, offsets: np.ndarray, longest: int, count: int) -> Sequence[tuple[Span, float]]:
    """One window's best spans of at most `longest` pieces, in characters."""
    if not len(logits):
        return ()
    longest = min(longest, len(logits))
    # A piece of blanks alone has no characters, and cannot be an answer's edge.
    logits = np.where((offsets[:, 1] > offsets[:, 0])[:, None], logits, -np.inf)
    ends = sliding_window_view(np.concatenate([logits[:, 1], np.full(longest - 1, -np.inf)]), longest)
    totals = (logits[:, :1] + ends).reshape(1, -1)
    best = best_columns(totals, count)[0]
    best = best[np.isfinite(totals[0, best])]
    firsts, extra = np.divmod(best, longest)
    spans = zip(offsets[firsts, 0].tolist(), offsets[firsts + extra, 1].tolist(), strict=True)
    return list(zip(spans, totals[0, best].tolist(), strict=True))


def _text(example: Example, span: Span) -> str:
    return example.inputs["context"][span[0] : span[1]]


def _judge(example: Example, answer: str) -> tuple[float, float]:
    return judge_answer(answer, [right.text for right in example.target], example.inputs["question"])


def judge_answer(predicted: str, answers: Sequence[str], question: str) -> tuple[float, float]:
    """The best F1 and the best exact match over the right answers. With none, only an empty answer is right.

    It compares answers as SQuAD's evaluation script does, and Chinese ones character by character.
    """
    chinese = any(map(_HAN.search, (question, *answers)))
    units = _units(predicted, chinese)
    right = [found for answer in answers if (found := _units(answer, chinese))] or [[]]
    return max(_f1(units, answer) for answer in right), float(units in right)


def _units(text: str, chinese: bool) -> list[str]:
    text = text.lower().translate(_NO_PUNCTUATION)
    if chinese:
        text = _HAN.sub(r" \g<0> ", "".join(c for c in text if not unicodedata.category(c).startswith("P")))
    return _ARTICLES.sub(" ", text).split()


def _f1(predicted: list[str], right: list[str]) -> float:
    shared = (Counter(predicted) & Counter(right)).total()
    return 2 * shared / (len(predicted) + len(right)) if predicted or right else 1.0
