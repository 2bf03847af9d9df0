"""A score for every span of words and every label, so that spans may nest and overlap."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from multihead.core.batch import ranges
from multihead.core.encoder import EncoderInfo
from multihead.core.options import Count, Share
from multihead.core.records import Schema
from multihead.core.spec import SOFT_TARGETS, TOKEN_STATES, Spec
from multihead.decoding.spans import WIDTH_BUCKETS, candidates, most_words, width_buckets
from multihead.engine import devices, paddle
from multihead.engine.arrays import array_of, upload
from multihead.engine.reference import rows_of
from multihead.heads.base import Head, HeadContext, LossTerm, Tensors, adopt, is_stock, linear
from multihead.heads.probes import Init, fit_sigmoid

functional = paddle.nn.functional

# A span with lower log-odds than this has next to no loss, and so is left out of it.
_NEGLIGIBLE = -7.0
# Up to this many, a card scores every span, so as not to wait for the host to choose among them.
_MOST_ON_CARD = 1 << 19


class Spans(Head):
    """For each label, a word has log-odds of starting a span, of ending one, and of lying inside one.

    A span's logit adds those of its first and its last word, the log-probability that all its words are inside, a bias
    for its width, and the log-probability that its two ends belong together. That last comes from the product of two
    vectors of `pair_size`. `forward` gives these parts for each token and never a table of spans, so it predicts from
    tokens alone, and a span may join two windows.

    A span that scores less than `min_score` is dropped.
    """

    inputs_attrs = {
        "reader": {
            "word_firsts": Spec("int64", ("words",), target=True),
            "word_bounds": Spec("int64", ("sentence_bounds",), target=True),
            "span_words": Spec("int64", ("marked", 2), target=True),
            "span_flags": Spec("float32", ("marked", "labels"), target=True),
        },
        "backbone": {"token_states": TOKEN_STATES},
    }
    decoder = "spans"
    _label_weights = ("edges.", "widths")

    def __init__(
        self,
        *,
        pair_size: Count = 64,
        init: Init = "auto",
        min_score: Share | Literal["tuned"] = "tuned",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.pair_size = pair_size

    def build(self, encoder: EncoderInfo, schema: Schema) -> None:
        self.label_count, self.most_words = len(schema.labels), most_words(schema)
        self.edges = linear(encoder.width, 3 * self.label_count, encoder.init_std)
        # Few words start or end a span, and a head that began at even odds would spend its first steps on that.
        self.edges.bias.set_value(np.full(3 * self.label_count, -3, np.float32))
        self.pairs = linear(encoder.width, 2 * self.pair_size, encoder.init_std)
        zero = paddle.nn.initializer.Constant(0.0)
        self.widths = self.create_parameter([WIDTH_BUCKETS, self.label_count], default_initializer=zero)

    def fit_frozen(self, batches: Iterable[Tensors]) -> bool:
        if self.get_config().get("init") != "fit":
            return False
        features, flags = [], []
        for inputs in batches:
            firsts = inputs["word_firsts"].numpy()
            features.append(inputs["token_states"].numpy()[firsts])
            flags.append(_word_flags(inputs["span_words"].numpy(), inputs["span_flags"].numpy(), len(firsts)))
        weight, bias = fit_sigmoid(np.concatenate(features), np.concatenate(flags))
        return adopt(self.edges, {"fit.weight": weight.astype("f4"), "fit.bias": bias.astype("f4")}, "fit")

    def forward(self, inputs: Tensors) -> dict[str, paddle.Tensor]:
        states = self.dropout(inputs["token_states"])
        openers, closers = paddle.split(self.pairs(states), 2, axis=1)
        return {
            "edges": self.edges(states),
            "openers": openers * self.pair_size**-0.5,
            "closers": closers,
            "widths": paddle.assign(self.widths),
        }

    def loss(self, scores: Tensors, inputs: Tensors) -> dict[str, LossTerm]:
        """Logistic losses on every span, and on each word's three log-odds. Both count the words."""
        return self._loss(scores, inputs, array_of(inputs["span_flags"]))

    def soft_loss(self, scores: Tensors, inputs: Tensors) -> dict[str, LossTerm]:
        return self._loss(scores, inputs, array_of(inputs[SOFT_TARGETS]))

    def _loss(self, scores: Tensors, inputs: Tensors, shares: np.ndarray) -> dict[str, LossTerm]:
        marked, bounds, firsts = array_of(inputs["span_words"]), array_of(inputs["word_bounds"]), inputs["word_firsts"]
        count = firsts.shape[0]
        if not count:
            return dict.fromkeys(("spans", "words"), (scores["edges"].sum() * 0.0, 0.0))
        by_word = {key: paddle.gather(scores[key], firsts).astype("float32") for key in ("edges", "openers", "closers")}
        scores_all = devices.on_card() and count * self.most_words <= _MOST_ON_CARD
        if scores_all:
            others = _all_spans(bounds, self.most_words)
        else:
            parts = {key: tensor.numpy() for key, tensor in (by_word | {"widths": scores["widths"]}).items()}
            others, _ = candidates(parts, bounds, self.most_words, _NEGLIGIBLE)
        codes, rows = np.unique(np.concatenate([marked, others]) @ [count + 1, 1], return_inverse=True)
        (starts, ends), rows = np.divmod(codes, count + 1), rows[: len(marked)]
        wanted, is_marked = np.zeros((len(codes), self.label_count), np.float32), np.zeros((len(codes), 1), bool)
        wanted[rows], is_marked[rows] = shares, True
        places = starts, ends - 1, width_buckets(ends - starts)
        places, wanted, is_marked, flags = upload((places, wanted, is_marked, _word_flags(marked, shares, count)))

        of_words = _logistic(by_word["edges"], flags).sum()
        of_spans = of_words * 0.0
        if len(codes):
            logits = _logits(by_word, scores["widths"], *places)
            losses = _logistic(logits, wanted)
            if scores_all:
                losses = losses * (is_marked | (logits.max(axis=1, keepdim=True) >= _NEGLIGIBLE)).astype("float32")
            of_spans = losses.sum()
        return {"spans": (of_spans, float(count)), "words": (of_words, float(count))}

    def _grown(self, name: str, fresh: np.ndarray, saved: np.ndarray) -> np.ndarray:
        grown, count = super()._grown, 3 if name.startswith("edges.") else 1
        parts = zip(np.split(fresh, count, axis=-1), np.split(saved, count, axis=-1), strict=True)
        return np.concatenate([grown(name, *pair) for pair in parts], axis=-1)

    def _auto_options(self, context: HeadContext) -> dict[str, Any]:
        return {"init": "fit" if is_stock(self, "build", "forward") else "random"}


def _all_spans(bounds: np.ndarray, longest: int) -> np.ndarray:
    """Every span [spans, 2] of at most `longest` words within a sentence."""
    firsts = np.arange(bounds[-1])
    counts = np.minimum(np.repeat(bounds[1:], np.diff(bounds)) - firsts, longest)
    return np.column_stack([np.repeat(firsts, counts), ranges(firsts + 1, counts)])


def _logits(
    by_word: Tensors, widths: paddle.Tensor, first: paddle.Tensor, last: paddle.Tensor, buckets: paddle.Tensor
) -> paddle.Tensor:
    """What `decoding.spans.candidates` computes, for the spans of these words alone and with a gradient."""
    starts, ends, inside = paddle.split(by_word["edges"], 3, axis=1)
    inside = functional.log_sigmoid(inside)
    # The running sum grows with the batch, and would lose a short span's digits in float32.
    running = paddle.cumsum(inside.astype("float64"), axis=0)
    within = (rows_of(running, last) - rows_of(running, first)).astype("float32")
    products = rows_of(by_word["openers"], first) * rows_of(by_word["closers"], last)
    return (
        rows_of(starts + inside, first)
        + rows_of(ends, last)
        + within
        + rows_of(widths, buckets)
        + functional.log_sigmoid(products.sum(axis=1, keepdim=True))
    )


def _word_flags(spans: np.ndarray, shares: np.ndarray, words: int) -> np.ndarray:
    """For each word and label, whether a span starts there, ends there and holds it: [words, 3 * labels]."""
    starts, ends, inside = np.zeros((3, words, shares.shape[1]), np.float32)
    np.maximum.at(starts, spans[:, 0], shares)
    np.maximum.at(ends, spans[:, 1] - 1, shares)
    for (start, end), share in zip(spans.tolist(), shares, strict=True):
        np.maximum(inside[start:end], share, out=inside[start:end])
    return np.hstack([starts, ends, inside])


def _logistic(logits: paddle.Tensor, wanted: paddle.Tensor) -> paddle.Tensor:
    return functional.softplus(logits) - logits * wanted
