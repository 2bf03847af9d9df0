"""A biaffine parser (Dozat and Manning, 2017), read off each word's first piece."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from multihead.core.encoder import EncoderInfo
from multihead.core.options import Count
from multihead.core.records import Schema
from multihead.core.spec import TOKEN_STATES, Spec
from multihead.decoding.dependency import distance_buckets
from multihead.engine import paddle
from multihead.engine.arrays import array_of, upload
from multihead.engine.reference import rows_of
from multihead.heads.base import Head, Tensors, linear

_REACH = 16
_SHORT = 32


class Dependency(Head):
    """Scores an arc by the product of two vectors of `arc_size`, plus a learned score for its direction and length.

    A word is the root where it is its own best head. A relation's score is biaffine in two vectors of
    `relation_size`, with a diagonal matrix. `forward` gives the vectors of each token and never a table of pairs,
    so it predicts from tokens alone, its size is linear in them, and an arc may join two windows.
    """

    inputs_attrs = {
        "reader": {
            "word_firsts": Spec("int64", ("words",), target=True),
            "word_bounds": Spec("int64", ("sentence_bounds",), target=True),
            "heads": Spec("int64", ("words",), target=True),
            "relations": Spec("int64", ("words",), target=True),
        },
        "backbone": {"token_states": TOKEN_STATES},
    }
    decoder = "dependency"
    _label_weights = ("relations.",)

    def __init__(self, *, arc_size: Count = 192, relation_size: Count = 128, **options: Any) -> None:
        super().__init__(**options)
        self.sizes = [arc_size, arc_size, relation_size, relation_size]

    def build(self, encoder: EncoderInfo, schema: Schema) -> None:
        arc_size, relation_size = self.sizes[0], self.sizes[-1]
        self.roles = linear(encoder.width, sum(self.sizes), encoder.width**-0.5)
        self.arcs = linear(arc_size, arc_size, encoder.init_std)
        self.relations = linear(3 * relation_size, len(schema.labels), encoder.init_std)
        # Near heads start out likelier, which a small learning rate would take long to find.
        nearness = -np.log(np.maximum(np.abs(np.arange(-_REACH, _REACH + 1)), 1), dtype=np.float32)
        nearness[_REACH] = nearness[0]
        start = paddle.nn.initializer.Assign(nearness)
        self.distances = self.create_parameter([len(nearness)], default_initializer=start)

    def forward(self, inputs: Tensors) -> dict[str, paddle.Tensor]:
        roles = paddle.nn.functional.relu(self.roles(self.dropout(inputs["token_states"])))
        arc_dependents, arc_heads, relation_dependents, relation_heads = paddle.split(roles, self.sizes, axis=1)
        return {
            "arc_dependents": self.arcs(arc_dependents),
            "arc_heads": arc_heads,
            "relation_dependents": relation_dependents,
            "relation_heads": relation_heads,
            "distances": paddle.assign(self.distances),
            "relation_weight": paddle.assign(self.relations.weight),
            "relation_bias": paddle.assign(self.relations.bias),
        }

    def loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, float]:
        """Over the words that have a head: the choice of that head, plus the choice of the relation given the head."""
        firsts, bounds, heads = (array_of(inputs[name]) for name in ("word_firsts", "word_bounds", "heads"))
        known, lengths = heads >= 0, np.diff(bounds)
        if not known.any():
            return scores["arc_heads"].sum() * 0.0, 0.0
        starts = np.repeat(bounds[:-1], lengths)
        above = np.where(heads > 0, starts + heads - 1, np.arange(len(heads)))
        places = np.where(known, above - starts, -1)

        # Sentences of like length are scored together, so that one long sentence does not widen all the others.
        classes = np.where(lengths > 0, np.ceil(np.log2(np.maximum(lengths, _SHORT))), 0)
        groups = [
            _Sentences.of(firsts, places, bounds[:-1][classes == size], lengths[classes == size])
            for size in np.unique(classes[classes > 0])
        ]
        head_tokens, groups = upload((firsts[above], groups))

        dependent = rows_of(scores["relation_dependents"], inputs["word_firsts"])
        head = rows_of(scores["relation_heads"], head_tokens)
        features = paddle.concat([dependent * head, dependent, head], axis=1)
        total = _choices(self.relations(features), inputs["relations"])
        return sum((_arc_loss(scores, group) for group in groups), total), float(known.sum())


@dataclass(frozen=True)
class _Sentences:
    """Sentences as padded rows of words: each word's token and its head's place, and what rules padding out."""

    tokens: paddle.Tensor
    heads: paddle.Tensor
    padding: paddle.Tensor
    distances: paddle.Tensor

    @classmethod
    def of(cls, firsts: np.ndarray, places: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> "_Sentences":
        width = int(lengths.max())
        real = np.arange(width) < lengths[:, None]
        words = np.where(real, starts[:, None] + np.arange(width), 0)
        padding = np.where(real, 0, -1e9).astype(np.float32)[:, None, :]
        heads = np.where(real, places[words], -1).ravel()
        return cls(firsts[words], heads, padding, distance_buckets(width, 2 * _REACH + 1))


def _arc_loss(scores: Tensors, sentences: _Sentences) -> paddle.Tensor:
    dependents, heads = (rows_of(scores[name], sentences.tokens) for name in ("arc_dependents", "arc_heads"))
    arcs = paddle.matmul(dependents, heads, transpose_y=True).astype("float32")
    arcs = arcs + rows_of(scores["distances"], sentences.distances) + sentences.padding
    return _choices(arcs.reshape([-1, arcs.shape[-1]]), sentences.heads)


def _choices(logits: paddle.Tensor, right: paddle.Tensor) -> paddle.Tensor:
    return paddle.nn.functional.cross_entropy(logits, right, ignore_index=-1, reduction="sum")
