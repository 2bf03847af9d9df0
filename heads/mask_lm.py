"""A score for every token of the vocabulary, at the masked places only."""

from typing import Any

import numpy as np

from multihead.core.encoder import EncoderInfo, OwnHead
from multihead.core.errors import ConfigError, warn
from multihead.core.options import Rate
from multihead.core.records import Schema
from multihead.core.spec import EMBEDDING_TABLE, TOKEN_STATES, Spec
from multihead.engine import paddle
from multihead.engine.reference import activation
from multihead.heads.base import Head, Tensors, adopt, linear
from multihead.heads.portable import Form, Norm, Takeover, require_last_layer, weights_of


class MaskLM(Head):
    """Gives `logits` [masks, vocabulary]: a dense layer, an activation and a norm, then the backbone's own table.

    With `tied` off it has a matrix of its own in place of that table.
    """

    decoder = "mask_lm"

    def __init__(
        self, *, tied: bool = True, pooler_activation: str | None = None, dropout: Rate = 0.0, **options: Any
    ) -> None:
        super().__init__(dropout=dropout, **options)
        self.tied = tied
        self.pooler_activation = pooler_activation
        self.inputs_attrs = {
            "reader": {"masked": Spec("int64", ("masks",)), "masked_ids": Spec("int64", ("masks",), target=True)},
            "backbone": {"token_states": TOKEN_STATES} | ({"embedding_table": EMBEDDING_TABLE} if tied else {}),
        }

    @classmethod
    def takes_over(cls, pretrained: OwnHead) -> Takeover | None:
        return Takeover({"tied": "mlm.decoder.weight" not in pretrained.weights}) if pretrained.kind == "mlm" else None

    def build(self, encoder: EncoderInfo, schema: Schema) -> None:
        self.encoder_info = encoder
        form = Form.of(encoder)
        if self.pooler_activation is not None and not form.pooler_everywhere:
            raise ConfigError(f"On {encoder.architecture}, mask_lm has no pooler. Drop `pooler_activation`.")
        self.activation_name = self.pooler_activation or form.mlm_activation or encoder.activation
        self.activation = activation(self.activation_name)
        self.dense = linear(encoder.width, encoder.embedding_width, encoder.init_std)
        self.norm = Norm(encoder, encoder.embedding_width)
        self.bias = self.create_parameter([encoder.vocab_size], is_bias=True)
        if not self.tied:
            normal = paddle.nn.initializer.Normal(0.0, encoder.init_std)
            self.table = self.create_parameter(
                [encoder.vocab_size, encoder.embedding_width], default_initializer=normal
            )

    def start_from(self, own: OwnHead) -> None:
        if not adopt(self.dense, own.weights, "mlm.dense"):
            warn("The checkpoint has no masked-language head, so mask_lm starts from new weights and a high loss.")
            return
        adopt(self.norm, own.weights, "mlm.norm")
        if (bias := own.weights.get("mlm.bias")) is not None:
            self.bias.set_value(bias)
        matrix = own.weights.get("mlm.decoder.weight")
        if matrix is not None and not self.tied:
            self.table.set_value(np.ascontiguousarray(matrix.T))
        elif matrix is not None:
            warn("The checkpoint's masked-language head is not tied to its embeddings. Set `tied: false` to keep it.")
        elif not self.tied:
            warn("The checkpoint's masked-language head is tied, so with `tied: false` its last matrix starts anew.")

    def forward(self, inputs: Tensors) -> dict[str, paddle.Tensor]:
        states = self.dropout(paddle.gather(inputs["token_states"], inputs["masked"]))
        states = self.norm(self.activation(self.dense(states)))
        table = inputs["embedding_table"] if self.tied else self.table
        return {"logits": paddle.matmul(states, table, transpose_y=True) + self.bias}

    def loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, float]:
        logits, right = scores["logits"].astype("float32"), inputs["masked_ids"]
        if not right.shape[0]:
            return self.bias.sum() * 0.0, 0.0
        return paddle.nn.functional.cross_entropy(logits, right, reduction="sum"), float(right.shape[0])

    def as_own_head(self) -> OwnHead:
        require_last_layer(self, self.encoder_info)
        weights = weights_of(self.dense, "mlm.dense") | self.norm.own_weights("mlm.norm")
        weights["mlm.bias"] = np.array(self.bias.numpy())
        if not self.tied:
            weights["mlm.decoder.weight"] = np.array(self.table.numpy().T, order="C")
        return OwnHead("mlm", weights, pooler_activation=self.activation_name)
