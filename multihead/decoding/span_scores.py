"""How likely a tagger's span is to be right, and how likely it must be to be worth giving."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from multihead.decoding.calibration import calibrated, fit_calibration, log_odds
from multihead.decoding.metrics import mean, sigmoid
from multihead.text.schemes import OUTSIDE, Span

# A sentence is unfamiliar if its words' leads fall this many standard deviations short of those in dev. Each further
# one takes `DOUBT` off the log-odds of its spans.
FAMILIAR, DOUBT = 2.5, 1.5
_LEAST_SENTENCES, _LEAST_SPREAD = 30, 0.05
_TRUSTED_MISSES, _NEGLIGIBLE_F1 = 20, 0.0005


@dataclass(frozen=True)
class Tagged:
    """A sentence's best tags and their spans.

    For each word, `shares` has its tag's probability, and `leads` how far that tag's logit is above the mean logit.
    A word that is like nothing in training has a small lead, even when no other tag comes close.
    """

    tags: list[str]
    spans: list[Span]
    shares: list[float]
    leads: list[float]


def span_scores(sentences: Sequence[Tagged], calibration: Mapping[str, Any] | None) -> np.ndarray:
    """A score for each span, in order. With no `calibration`, it is the mean probability of its words' tags."""
    if calibration is None:
        return np.array([sum(s.shares[a:b]) / (b - a) for s in sentences for a, b, _ in s.spans])
    odds = calibrated(_features(sentences), calibration["fit"])
    if usual := calibration.get("leads"):
        shortfalls = _shortfalls(sentences, usual["outside"], usual["inside"]) / usual["spread"]
        odds -= np.repeat(DOUBT * np.maximum(shortfalls - FAMILIAR, 0), [len(s.spans) for s in sentences])
    return sigmoid(odds)


def fit_span_scores(sentences: Sequence[Tagged], right: np.ndarray, *, by_sentence: bool) -> dict[str, Any]:
    """The calibration for `span_scores`, given which spans of a dev set are `right`.

    A dev set has no text from another domain to learn from. With `by_sentence`, it shows what is usual instead.
    """
    calibration: dict[str, Any] = {"fit": fit_calibration(_features(sentences), right)}
    if by_sentence and len(sentences) >= _LEAST_SENTENCES:
        words = [pair for sentence in sentences for pair in zip(sentence.tags, sentence.leads, strict=True)]
        inside = mean(lead for tag, lead in words if tag != OUTSIDE)
        outside = mean(lead for tag, lead in words if tag == OUTSIDE) or inside
        spread = max(float(_shortfalls(sentences, outside, inside).std()), _LEAST_SPREAD * abs(inside), 1e-6)
        calibration["leads"] = {"outside": outside, "inside": inside, "spread": spread}
    return calibration


def least_score(scores: np.ndarray, right: np.ndarray, wanted: int) -> float:
    """The least score to keep, given a dev set's spans and the number that it should have.

    A span raises the expected F1 just if its chance of being right is over half of that F1. So there is no search to
    overfit. The score is lowered where dev has few wrong spans to calibrate on, and until it costs dev nothing.
    """

    def f1(least: float) -> float:
        kept = scores >= least
        return float(2 * right[kept].sum() / max(kept.sum() + wanted, 1))

    unfiltered, misses = f1(0), (~right).sum()
    highest = unfiltered / 2 * (misses + 1) / (misses + _TRUSTED_MISSES)
    return next(least for least in np.linspace(highest, 0, 6).tolist() if f1(least) >= unfiltered - _NEGLIGIBLE_F1)


def _features(sentences: Sequence[Tagged]) -> np.ndarray:
    """For each span, the log-odds of the least sure tag that it depends on, its neighbours' too, and its mean lead."""
    rows = [
        (min(s.shares[max(a - 1, 0) : b + 1]), sum(s.leads[a:b]) / (b - a)) for s in sentences for a, b, _ in s.spans
    ]
    shares, leads = np.array(rows).reshape(-1, 2).T
    return np.column_stack([log_odds(shares), leads])


def _shortfalls(sentences: Sequence[Tagged], outside: float, inside: float) -> np.ndarray:
    """By how much each sentence's mean lead is below the usual one, which differs inside and outside spans."""
    usual = [inside * len(s.tags) + (outside - inside) * s.tags.count(OUTSIDE) for s in sentences]
    return np.array([(total - sum(s.leads)) / max(len(s.tags), 1) for s, total in zip(sentences, usual, strict=True)])
