"""Where in a context an answer starts and ends."""

from typing import Any

from pydantic import FiniteFloat

from multihead.core.encoder import EncoderInfo, OwnHead
from multihead.core.errors import ConfigError
from multihead.core.options import Count, Rate
from multihead.core.records import Schema
from multihead.core.spec import SOFT_TARGETS, TOKEN_STATES, Spec
from multihead.decoding.mrc import MAX_ANSWER_LEN
from multihead.engine import paddle
from multihead.heads.base import Head, Tensors, adopt, linear, logits_of
from multihead.heads.pooling import Pooler
from multihead.heads.portable import Form, Takeover, require_last_layer, weights_of


class MRC(Head):
    """Gives `logits` [tokens, 2]. The loss is the mean of the start's and the end's cross-entropy in each window.

    On ModernBERT each token first passes through a pooler, as in that architecture's own head. The decoder reads
    `null_threshold` and `max_answer_len`.
    """

    inputs_attrs = {
        "reader": {
            "candidates": Spec("int64", ("sequences", "places"), target=True),
            "answer_bounds": Spec("int64", ("sequences", 2), target=True),
        },
        "backbone": {"token_states": TOKEN_STATES},
    }
    decoder = "mrc"

    def __init__(
        self,
        *,
        null_threshold: FiniteFloat | None = None,
        max_answer_len: Count = MAX_ANSWER_LEN,
        pooler_activation: str | None = None,
        dropout: Rate = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(dropout=dropout, **options)
        self.pooler_activation = pooler_activation

    @classmethod
    def takes_over(cls, pretrained: OwnHead) -> Takeover | None:
        return Takeover() if pretrained.kind == "qa" else None

    def build(self, encoder: EncoderInfo, schema: Schema) -> None:
        self.encoder_info = encoder
        per_token = Form.of(encoder).pooler_everywhere
        if self.pooler_activation is not None and not per_token:
            raise ConfigError(f"On {encoder.architecture}, mrc has no pooler. Drop `pooler_activation`.")
        self.pooler = Pooler(encoder, self.pooler_activation) if per_token else None
        self.qa = linear(encoder.width, 2, encoder.init_std)

    def start_from(self, own: OwnHead) -> None:
        if self.pooler is not None:
            self.pooler.start_from(own)
        adopt(self.qa, own.weights, "qa")

    def forward(self, inputs: Tensors) -> dict[str, paddle.Tensor]:
        return {"logits": logits_of(self, inputs)}

    def loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, paddle.Tensor]:
        candidates, bounds = inputs["candidates"], inputs["answer_bounds"]
        wanted = paddle.nn.functional.one_hot(bounds.clip(min=0), candidates.shape[1])
        known = (bounds[:, 0] >= 0).astype("float32")
        return (_window_losses(scores["logits"], candidates, wanted) * known).sum(), known.sum()

    def soft_loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, float]:
        losses = _window_losses(scores["logits"], inputs["candidates"], inputs[SOFT_TARGETS])
        return losses.sum(), float(losses.shape[0])

    def as_own_head(self) -> OwnHead:
        require_last_layer(self, self.encoder_info)
        if self.pooler is None:
            return OwnHead("qa", weights_of(self.qa, "qa"))
        weights = self.pooler.own_weights() | weights_of(self.qa, "qa")
        return OwnHead("qa", weights, pooler_activation=self.pooler.activation_name)

    def _sequence_logits(self, inputs: Tensors) -> paddle.Tensor:
        states = inputs["token_states"]
        return self.qa(self.dropout(states if self.pooler is None else self.pooler(states)))


def _window_losses(logits: paddle.Tensor, candidates: paddle.Tensor, wanted: paddle.Tensor) -> paddle.Tensor:
    """`wanted` [sequences, 2, places] has the start's and the end's probability at each of the candidates."""
    logits = paddle.nn.functional.embedding(candidates.clip(min=0), logits.astype("float32"))
    logits = logits.transpose([0, 2, 1]) - 1e9 * (candidates < 0).astype("float32").unsqueeze(1)
    return (paddle.logsumexp(logits, axis=2) - (logits * wanted).sum(axis=2)).mean(axis=1)
