"""An edit rule for each word, read off the word's first piece."""

import numpy as np

from multihead.core.encoder import EncoderInfo
from multihead.core.records import Schema
from multihead.core.spec import SOFT_TARGETS, TOKEN_STATES, Spec
from multihead.engine import paddle
from multihead.heads.base import Head, Tensors, linear
from multihead.text.edit_rules import EditRule

_RULED_OUT = 1e4
# Of two rules that were as often right, the one that asks for more of the word's letters says more about it.
_PER_LETTER = 0.5


class Lemma(Head):
    """Chooses among the rules that fit a word. Every rule that gives the right lemma counts as right.

    A rule's bias starts from how often it was right where it fitted, so even one that training meets once can win.
    """

    inputs_attrs = {
        "reader": {
            "word_firsts": Spec("int64", ("words",), target=True),
            "fitting_rules": Spec("float32", ("words", "labels"), target=True),
            "right_rules": Spec("float32", ("words", "labels"), target=True),
        },
        "backbone": {"token_states": TOKEN_STATES},
    }
    decoder = "lemma"

    def build(self, encoder: EncoderInfo, schema: Schema) -> None:
        self.classifier = linear(encoder.width, len(schema.labels), encoder.init_std)
        fitted, right = np.array([schema.facts.get("trials", {}).get(label, (0, 0)) for label in schema.labels]).T
        letters = np.array([len(rule.old_prefix + rule.old_suffix) for rule in map(EditRule.named, schema.labels)])
        odds = np.log((right + 0.5) / (fitted - right + 0.5))
        self.classifier.bias.set_value((odds + _PER_LETTER * letters).astype(np.float32))

    def forward(self, inputs: Tensors) -> dict[str, paddle.Tensor]:
        return {"logits": self.classifier(self.dropout(inputs["token_states"]))}

    def loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, paddle.Tensor | float]:
        """Over the words whose lemma some rule gives."""
        right = inputs["right_rules"]
        if not right.shape[0]:
            return scores["logits"].sum() * 0.0, 0.0
        known = right.max(axis=1)
        chances = paddle.logsumexp(_log_shares(scores, inputs) - _RULED_OUT * (1 - right), axis=1)
        return -(chances * known).sum(), known.sum()

    def soft_loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, float]:
        wanted = inputs[SOFT_TARGETS]
        if not wanted.shape[0]:
            return scores["logits"].sum() * 0.0, 0.0
        return -(_log_shares(scores, inputs) * wanted).sum(), float(wanted.shape[0])


def _log_shares(scores: Tensors, inputs: Tensors) -> paddle.Tensor:
    logits = paddle.gather(scores["logits"], inputs["word_firsts"]).astype("float32")
    logits = logits - _RULED_OUT * (1 - inputs["fitting_rules"])
    return logits - paddle.logsumexp(logits, axis=1, keepdim=True)
