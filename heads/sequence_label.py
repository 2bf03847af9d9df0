"""A tag for each word, read off the word's first piece."""

from typing import Any

import numpy as np

from multihead.core.batch import offsets_of
from multihead.core.encoder import EncoderInfo, OwnHead
from multihead.core.records import Schema
from multihead.core.spec import TOKEN_STATES, Spec
from multihead.engine import paddle
from multihead.heads.base import Head, Tensors, adopt, linear
from multihead.heads.crf import crf_loss


class SequenceLabel(Head):
    """With `crf`, it also learns which tag follows which. Tag sequences are valid either way.

    It scores every token and leaves the choice of words to the loss and the decoder, so it predicts from tokens alone.
    """

    inputs_attrs = {
        "reader": {
            "word_firsts": Spec("int64", ("words",), target=True),
            "word_bounds": Spec("int64", ("sentence_bounds",), target=True),
            "tags": Spec("int64", ("words",), target=True),
        },
        "backbone": {"token_states": TOKEN_STATES},
    }
    decoder = "sequence_label"

    def __init__(self, crf: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.crf = crf

    def build(self, encoder: EncoderInfo, schema: Schema) -> None:
        self.labels = schema.labels
        self.classifier = linear(encoder.width, len(self.labels), encoder.init_std)
        if self.crf:
            zero = paddle.nn.initializer.Constant(0.0)
            self.transitions = self.create_parameter([len(self.labels) + 1] * 2, default_initializer=zero)

    def start_from(self, own: OwnHead) -> None:
        if own.kind == "token" and sorted(own.labels) == sorted(self.labels):
            order = [own.labels.index(label) for label in self.labels]
            weights = {name: array[..., order] for name, array in own.weights.items() if name.startswith("classifier.")}
            adopt(self.classifier, {name: np.ascontiguousarray(array) for name, array in weights.items()}, "classifier")

    def forward(self, inputs: Tensors) -> dict[str, paddle.Tensor]:
        scores = {"logits": self.classifier(self.dropout(inputs["token_states"]))}
        return scores | {"transitions": paddle.assign(self.transitions)} if self.crf else scores

    def loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, float]:
        """Summed over the words that have a known tag; with a CRF, over the sentences where every word has one."""
        tags, bounds = inputs["tags"].numpy(), inputs["word_bounds"].numpy()
        known, lengths = tags >= 0, np.diff(bounds)
        if self.crf:
            whole = np.diff(offsets_of(known)[bounds]) == lengths
            known, lengths = np.repeat(whole, lengths), lengths[whole]
        if not known.any():
            return scores["logits"].sum() * 0.0, 0.0
        logits = paddle.gather(scores["logits"], paddle.to_tensor(inputs["word_firsts"].numpy()[known]))
        if self.crf:
            total = crf_loss(logits, scores["transitions"], tags[known], offsets_of(lengths))
        else:
            total = paddle.nn.functional.cross_entropy(logits, paddle.to_tensor(tags[known]), reduction="sum")
        return total, float(known.sum())
