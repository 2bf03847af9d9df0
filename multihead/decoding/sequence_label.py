"""Tag scores become a valid tag sequence and its spans."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice, pairwise
from typing import Any

import numpy as np

from multihead.core.batch import TaskBatch, offsets_of
from multihead.core.records import Example, Schema
from multihead.decoding.base import Decoder, Judged, Prediction, Scores, View
from multihead.decoding.calibration import for_each, observations, observed, observed_again
from multihead.decoding.graphs import AnswerGraph, tagged_spans
from multihead.decoding.metrics import Tally, log_softmax, ratio
from multihead.decoding.span_scores import Tagged, fit_span_scores, least_score, span_scores
from multihead.decoding.viterbi import (
    DenseTransitions,
    RuleTransitions,
    Transitions,
    best_paths,
    k_best_paths,
    neighbours,
    penalties,
    posterior,
)
from multihead.text.alignment import Alignment, Sentence
from multihead.text.schemes import OUTSIDE, Scheme, Span

# Up to this many tags, a matrix of transitions is quicker to search than the rules that it spells out.
_FEW_TAGS = 48
# An export spells that matrix out, and its size is the square of the tags.
_MOST_TAGS_IN_GRAPH = 1000


class SequenceLabelDecoder(Decoder):
    """Reads `logits` [tokens, tags], and `transitions` [tags + 1, tags + 1] if the head has a CRF.

    `state` has the `calibration` of the spans' scores, and the `min_score` that a span must reach.
    """

    view = View("spans", "spans", tags="tags")

    def __init__(self, schema: Schema, options: Mapping[str, Any]) -> None:
        super().__init__(schema, options)
        self.scheme = Scheme.from_facts(schema.facts)
        self._tag_rules = self.scheme.rules(schema.labels)
        self._calibrates = options.get("calibrate") is True
        # With plain tags every word needs one, however unsure it is.
        self._tunes_min_score = options.get("min_score") == "tuned" and not self.scheme.plain

    def decode(self, scores: Scores, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        aligned: Alignment = batch.details
        tagged = self._tagged(scores, batch)
        shares = iter(span_scores(tagged, self.state.get("calibration")).tolist())
        found = [
            self._prediction(sentence, best, list(islice(shares, len(best.spans))))
            for sentence, best in zip(aligned.sentences, tagged, strict=True)
        ]
        if top_k:
            logits, transitions = self._word_scores(scores, aligned), self._transitions(scores)
            totals = transitions.log_totals(logits, aligned.bounds)
            ranked = k_best_paths(logits, aligned.bounds, transitions, top_k)
            for prediction, paths, total in zip(found, ranked, totals, strict=True):
                prediction["top_k"] = [
                    {"tags": [self.schema.labels[tag] for tag in tag_ids], "score": math.exp(min(score - total, 0))}
                    for tag_ids, score in paths
                ]
        return found

    def soft_targets(self, scores: Scores, batch: TaskBatch) -> Sequence[np.ndarray]:
        """The probabilities [words, tags]: with a CRF, its marginals."""
        logits, bounds = self._word_scores(scores, batch.details), batch.details.bounds
        if "transitions" in scores:
            shares = posterior(logits, bounds, scores["transitions"] + self._penalties).marginals
        else:
            shares = np.exp(log_softmax(logits))
        return np.split(shares.astype(np.float16), bounds[1:-1])

    def observe(self, scores: Scores, batch: TaskBatch) -> list[Prediction]:
        predictions = self.decode(scores, batch)
        is_tuned = self._calibrates or self._tunes_min_score or self.state
        return observations(predictions, scores, batch) if is_tuned else predictions

    def tune(self, judged: Judged) -> Judged:
        """Calibrates the spans' scores, and takes the least score that is worth keeping."""
        if not (seen := observed(judged)):
            return judged
        tagged, wanted = for_each(self._tagged, seen), [set(self.scheme.spans(e.target)) for e, _ in judged]
        right = np.array([span in spans for best, spans in zip(tagged, wanted, strict=True) for span in best.spans])
        for key in ("calibration", "min_score"):
            self.state.pop(key, None)
        if len(right) and self._calibrates:
            self.state["calibration"] = fit_span_scores(tagged, right, by_sentence=not self.scheme.plain)
        if len(right) and self._tunes_min_score:
            shares = span_scores(tagged, self.state.get("calibration"))
            self.state["min_score"] = least_score(shares, right, sum(map(len, wanted)))
        return observed_again(self, judged)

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

    def confidences(self, judged: Judged) -> list[tuple[float, bool]]:
        """Those of the spans that are given. One is right if its label and both its ends are."""
        pairs = []
        for example, found in judged:
            wanted = set(self.scheme.spans(example.target or ()))
            given = zip(found["spans"], self.scheme.spans(found["tags"]), strict=True)
            pairs += [(described["score"], span in wanted) for described, span in given if example.target]
        return pairs

    def error(self, example: Example, prediction: Prediction) -> float:
        """Half of the number of spans, or plain tags, that are missed or made up."""
        if not example.target:
            return 0.0
        return len(self._units(example.target) ^ self._units(prediction["tags"])) / 2

    def _doubts(self, judged: Judged) -> list[float] | None:
        """The probability of any other tag, for the word where that is highest."""
        if not (seen := observed(judged)):
            return super()._doubts(judged)
        ids = {tag: at for at, tag in enumerate(self.schema.labels)}

        def doubt(tags: Sequence[str], shares: np.ndarray) -> float:
            return 1 - min((float(shares[at, ids[tag]]) if tag in ids else 0 for at, tag in enumerate(tags)), default=1)

        return list(map(doubt, (example.target for example, _ in judged), for_each(self.soft_targets, seen)))

    def _answer_graph(self) -> AnswerGraph | None:
        if len(self.schema.labels) > _MOST_TAGS_IN_GRAPH:
            return None
        crf, calibration = bool(self.options.get("crf")), self.state.get("calibration")
        return tagged_spans(
            self.schema.labels, self.scheme, crf=crf, calibration=calibration, min_score=self._min_score
        )

    def _word_scores(self, scores: Scores, aligned: Alignment) -> np.ndarray:
        """The logits [words, tags], with 0 for each word's highest."""
        logits = scores["logits"][aligned.firsts].astype(np.float32, copy=False)
        logits -= logits.max(axis=1, keepdims=True)
        return logits

    @cached_property
    def _penalties(self) -> np.ndarray:
        return penalties(self.scheme.allowed(self.schema.labels))

    def _transitions(self, scores: Scores) -> Transitions:
        """Those of the CRF, if there is one, with what the scheme forbids."""
        if "transitions" in scores or len(self.schema.labels) <= _FEW_TAGS:
            return DenseTransitions(scores.get("transitions", 0) + self._penalties)
        return RuleTransitions(self._tag_rules)

    def _tagged(self, scores: Scores, batch: TaskBatch) -> list[Tagged]:
        logits, bounds = self._word_scores(scores, batch.details), batch.details.bounds
        words, transitions = np.arange(len(logits)), self._transitions(scores)
        if "transitions" in scores:
            path = best_paths(logits, bounds, transitions)
            shares = posterior(logits, bounds, scores["transitions"] + self._penalties).marginals[words, path]
        else:
            path = self._valid_path(logits, bounds, transitions)
            shares = np.exp(logits[words, path]) / np.exp(logits).sum(axis=1)
        tags, sure = [self.schema.labels[tag] for tag in path.tolist()], np.minimum(shares, 1).tolist()
        leads = (logits[words, path] - logits.mean(axis=1)).tolist()
        ranges = pairwise(bounds.tolist())
        return [Tagged(tags[a:b], self.scheme.spans(tags[a:b]), sure[a:b], leads[a:b]) for a, b in ranges]

    def _valid_path(self, logits: np.ndarray, bounds: np.ndarray, transitions: Transitions) -> np.ndarray:
        """Each word's own best tag is nearly always valid, so only the sentences where it is not are searched."""
        path, lengths = logits.argmax(axis=1), np.diff(bounds)
        faults = ~self._tag_rules.allow(*neighbours(path, bounds, logits.shape[1]))
        if faults.any():
            faulty = np.zeros(len(lengths), bool)
            faulty[np.repeat(np.arange(len(lengths)), lengths + (lengths > 0))[faults]] = True
            rows = slice(None) if faulty.all() else np.repeat(faulty, lengths)  # a slice spares a long text a copy
            path[rows] = best_paths(logits[rows], offsets_of(lengths[faulty]), transitions)
        return path

    def _prediction(self, sentence: Sentence, best: Tagged, shares: list[float]) -> Prediction:
        spans, tags, least = [], list(best.tags), self._min_score
        for (first, stop, label), score in zip(best.spans, shares, strict=True):
            if score < least:
                self._take_out(tags, first, stop)
                continue
            start, end = sentence.places[first][0], sentence.places[stop - 1][1]
            spans.append({"start": start, "end": end, "text": sentence.text[start:end], "label": label, "score": score})
        return {
            "words": list(sentence.words),
            "offsets": list(map(list, sentence.places)),
            "tags": tags,
            "spans": spans,
        }

    @property
    def _min_score(self) -> float:
        given = self.state.get("min_score") if self._tunes_min_score else self.options.get("min_score")
        return given if isinstance(given, int | float) else 0.0

    def _take_out(self, tags: list[str], first: int, stop: int) -> None:
        """Takes one span out of the tags, in place."""
        tags[first:stop] = [OUTSIDE] * (stop - first)
        if self.scheme.name == "IOB1" and stop < len(tags):
            # There, B only sets a span apart from the one before it.
            tags[stop] = self._tag_of.get(("I", self.scheme.parts(tags[stop])[1]), tags[stop])

    @cached_property
    def _tag_of(self) -> dict[tuple[str, str], str]:
        return {self.scheme.parts(tag): tag for tag in reversed(self.schema.labels)}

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
