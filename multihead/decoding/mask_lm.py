"""The likeliest tokens for each mask."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from multihead.core.batch import TaskBatch, offsets_of
from multihead.core.records import Example
from multihead.decoding.base import Decoder, Judged, Prediction, Scores, View
from multihead.decoding.metrics import best_columns, log_softmax, ratio, row_blocks
from multihead.text.tokenizer import Tokenizer

USUAL_TOP_K = 5


@dataclass(frozen=True)
class Masks:
    """For each example, the characters [masks, 2] that its masks stand for, in the order of the batch's."""

    spans: Sequence[np.ndarray]
    tokenizer: Tokenizer


class MaskLMDecoder(Decoder):
    """Reads `logits` [masks, vocabulary], and `Masks` in the batch's details."""

    view = View("masks", "masks")
    lower_is_better = frozenset({"perplexity"})

    def decode(self, scores: Scores, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        tokenizer, logits = batch.details.tokenizer, scores["logits"]
        guesses = (
            tokens for rows in row_blocks(logits) for tokens in _guesses(logits[rows], tokenizer, top_k or USUAL_TOP_K)
        )
        predictions = []
        for spans in batch.details.spans:
            filled = zip(spans.tolist(), islice(guesses, len(spans)), strict=True)
            masks = [{"start": start, "end": end, **tokens[0], "top_k": tokens} for (start, end), tokens in filled]
            predictions.append({"masks": sorted(masks, key=lambda mask: mask["start"])})
        return predictions

    def observe(self, scores: Scores, batch: TaskBatch) -> list[Prediction]:
        """For each example: how many pieces were hidden, how many were guessed, and their summed loss."""
        logits, right = scores["logits"], batch.fields["masked_ids"]
        losses = -log_softmax(logits)[np.arange(len(right)), right].astype(np.float64)
        hits = logits.argmax(1) == right
        return [
            {"masked": end - start, "guessed": int(hits[start:end].sum()), "loss": float(losses[start:end].sum())}
            for start, end in pairwise(offsets_of([len(spans) for spans in batch.details.spans]).tolist())
        ]

    def metrics(self, judged: Judged) -> dict[str, float]:
        masked, guessed, loss = (sum(seen[key] for _, seen in judged) for key in ("masked", "guessed", "loss"))
        return {"perplexity": math.exp(min(ratio(loss, masked), 700)), "accuracy": ratio(guessed, masked)}

    def merit(self, metrics: Mapping[str, float]) -> float:
        """The geometric mean of the probabilities that the right tokens got."""
        return 1 / metrics["perplexity"]

    def error(self, example: Example, prediction: Prediction) -> float:
        return prediction["loss"] / prediction["masked"] if prediction["guessed"] < prediction["masked"] else 0.0


def _guesses(logits: np.ndarray, tokenizer: Tokenizer, count: int) -> Iterator[list[Prediction]]:
    """Each mask's likeliest tokens."""
    # A checkpoint may pad its table with rows that no token has.
    best = best_columns(logits[:, : tokenizer.vocab_size], count)
    shares = np.exp(np.take_along_axis(log_softmax(logits), best, 1))
    for row in zip(best.tolist(), shares.tolist(), strict=True):
        yield [{"token": tokenizer.decode([i]).strip(), "score": share} for i, share in zip(*row, strict=True)]
