"""What the heads share that score a whole sequence: pooling, then one dense layer."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from multihead.core.encoder import EncoderInfo, OwnHead
from multihead.core.errors import ConfigError
from multihead.core.records import Schema
from multihead.core.spec import Specs
from multihead.engine import paddle
from multihead.heads.base import Head, Tensors, linear
from multihead.heads.pooling import Pooler, Pooling, needs, pool, pooling_of, reduction_of
from multihead.heads.portable import Form, require_last_layer, through_pooler, weights_of


class SentenceHead(Head):
    """Gives `logits` [sequences, outputs]. A subclass declares its `targets` and writes `loss`.

    `problem_type` is the word that a checkpoint of transformers has for such a task.
    """

    targets: ClassVar[Specs]
    problem_type: ClassVar[str | None] = None

    def __init__(self, *, pooling: Pooling = "first", pooler_activation: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        if pooler_activation is not None and not pooling.endswith("pooler"):
            raise ConfigError(f"`pooling: {pooling}` has no activation. Drop `pooler_activation`, or use `pooler`.")
        self.pooling = pooling
        self.pooler_activation = pooler_activation
        needed = needs(pooling)
        self.inputs_attrs = {**needed, "reader": {**needed["reader"], **self.targets}}

    def output_names(self, schema: Schema) -> tuple[str, ...]:
        """A name for each column of `logits`: by default, the labels."""
        return schema.labels

    def build(self, encoder: EncoderInfo, schema: Schema) -> None:
        self.encoder_info, self.schema = encoder, schema
        self.pooler = Pooler(encoder, self.pooler_activation) if self.pooling.endswith("pooler") else None
        self.classifier = linear(encoder.width, len(self.output_names(schema)), encoder.init_std)

    def forward(self, inputs: Tensors) -> dict[str, paddle.Tensor]:
        states = pool(inputs, self.pooling)
        return {"logits": self.classifier(self.dropout(states if self.pooler is None else self.pooler(states)))}

    def start_from(self, own: OwnHead) -> None:
        """Takes the pooler, and the classifier too if it was trained on the same vectors for the same labels."""
        if self.pooler is not None:
            self.pooler.start_from(own)
        weight = own.weights.get("classifier.weight")
        same_vectors = (
            self.pooling == pooling_of(own)
            and self.layers_read == (self.encoder_info.depth,)
            and (self.pooler is None or self.pooler.activation_name == own.pooler_activation)
        )
        if own.kind != "sequence" or weight is None or not same_vectors:
            return
        if list(weight.shape) == list(self.classifier.weight.shape) and (columns := self.columns_in(own)):
            bias = own.weights.get("classifier.bias", np.zeros(len(columns), np.float32))
            self.set_classifier(weight[:, columns], bias[list(columns)])

    def columns_in(self, pretrained: OwnHead) -> Sequence[int]:
        """Each output's column in the checkpoint's classifier of the same shape; empty if it does another task."""
        places = {label.strip(): index for index, label in enumerate(pretrained.labels)}
        return [places[label] for label in self.schema.labels] if places.keys() == set(self.schema.labels) else ()

    def set_classifier(self, weight: np.ndarray, bias: np.ndarray) -> None:
        self.classifier.weight.set_value(np.ascontiguousarray(weight, np.float32))
        self.classifier.bias.set_value(np.ascontiguousarray(bias, np.float32))

    def as_own_head(self) -> OwnHead:
        """This head as the architecture's own sequence classifier."""
        require_last_layer(self, self.encoder_info)
        form, names = Form.of(self.encoder_info), self.output_names(self.schema)
        if self.pooling == "first" and (passing := through_pooler(weights_of(self.classifier, "classifier"), form)):
            return OwnHead("sequence", passing, names, self.problem_type, "first", form.pooler_activation)
        if self.pooler is None or not (
            form.pooler_everywhere
            or (self.pooling == "pooler" and self.pooler.activation_name == form.pooler_activation)
        ):
            raise ConfigError(
                f"In transformers, {self.encoder_info.architecture} classifies through its own pooler, but this head "
                f"has `pooling: {self.pooling}`{f' with {self.pooler_activation}' if self.pooler_activation else ''}.\n"
                "Train it with `head: {pooling: pooler}`, or export to ONNX."
            )
        weights = self.pooler.own_weights() | weights_of(self.classifier, "classifier")
        reduction = reduction_of(self.pooling)
        return OwnHead("sequence", weights, names, self.problem_type, reduction, self.pooler.activation_name)


def outputs_of(pretrained: OwnHead) -> int:
    """How many scores a checkpoint's head gives for a whole sequence: 0 if it is another kind of head."""
    return pretrained.weights["classifier.weight"].shape[1] if pretrained.kind == "sequence" else 0
