"""What the heads share that score a whole sequence: pooling, then one dense layer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from multihead.core.encoder import EncoderInfo, OwnHead
from multihead.core.errors import ConfigError
from multihead.core.records import Schema
from multihead.core.spec import FIRST_TOKEN, WINDOW_OFFSETS, Specs, WindowRule
from multihead.engine import paddle
from multihead.heads.base import Head, HeadContext, Tensors, is_stock, linear, logits_of
from multihead.heads.pooling import WINDOW_RULES, Pooler, Pooling, needs, pool, pooling_of, reduction_of
from multihead.heads.portable import Form, require_last_layer, weights_of
from multihead.heads.probes import Dense, Init


class SentenceHead(Head):
    """Gives `logits` [sequences, outputs]. A subclass declares its `targets` and writes `loss`.

    `problem_type` is the word that a checkpoint of transformers has for such a task.

    If the reader has `windows`, there is a row of `logits` for each document. A subclass that overrides `forward`
    takes such a reader only if it sets `combines_windows`, to say that it still gives one row for each.
    """

    targets: ClassVar[Specs]
    problem_type: ClassVar[str | None] = None
    combines_windows: bool = False
    _optional_targets: ClassVar[Specs] = {}
    # Each window is scored by itself: in a vector pooled over many windows, one telling passage would drown.
    _window_rule: ClassVar[WindowRule] = "mean_and_max"

    def __init__(
        self,
        *,
        pooling: Pooling | Literal["auto"] = "auto",
        pooler_activation: str | None = None,
        init: Init = "auto",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if pooler_activation is not None and not pooling.endswith("pooler"):
            raise ConfigError(f"`pooling: {pooling}` has no activation. Drop `pooler_activation`, or use `pooler`.")
        self.pooler_activation = pooler_activation
        if is_stock(self, "forward"):
            self.combines_windows = True
        self._pool_by("first" if pooling == "auto" else pooling)

    def output_names(self, schema: Schema) -> tuple[str, ...]:
        """A name for each column of `logits`: by default, the labels."""
        return schema.labels

    def build(self, encoder: EncoderInfo, schema: Schema) -> None:
        self.encoder_info, self.schema, self._has_pretrained_classifier = encoder, schema, False
        self.pooler = Pooler(encoder, self.pooler_activation) if self.pooling.endswith("pooler") else None
        self.classifier = linear(encoder.width, len(self.output_names(schema)), encoder.init_std)

    def forward(self, inputs: Tensors) -> dict[str, paddle.Tensor]:
        logits = logits_of(self, inputs)
        if self.combines_windows and WINDOW_OFFSETS in inputs:
            logits = WINDOW_RULES[self._window_rule](logits, inputs[WINDOW_OFFSETS])
        return {"logits": logits}

    def fit_frozen(self, batches: Iterable[Tensors]) -> bool:
        if (
            self.get_config().get("init") != "fit"
            or self._has_pretrained_classifier
            or type(self)._probe is SentenceHead._probe
        ):
            return False
        rows = [(self._features(inputs).numpy(), self._targets_by_window(inputs)) for inputs in batches]
        targets = {key: _stacked([found[key] for _, found in rows]) for key in self.targets}
        if dense := self._probe(np.concatenate([features for features, _ in rows]), targets):
            SentenceHead.set_classifier(self, *dense)
        return dense is not None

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
            self._has_pretrained_classifier = True

    def columns_in(self, pretrained: OwnHead) -> Sequence[int]:
        """Each output's column in the checkpoint's classifier of the same shape; empty if it does another task."""
        places = {label.strip(): index for index, label in enumerate(pretrained.labels)}
        return [places[label] for label in self.schema.labels] if places.keys() == set(self.schema.labels) else ()

    def set_classifier(self, weight: np.ndarray, bias: np.ndarray) -> None:
        self.classifier.weight.set_value(np.ascontiguousarray(weight, np.float32))
        self.classifier.bias.set_value(np.ascontiguousarray(bias, np.float32))

    def as_own_head(self) -> OwnHead:
        """This head as a sequence classifier that `backbones.writing` can write for transformers."""
        require_last_layer(self, self.encoder_info)
        form, reduction = Form.of(self.encoder_info), reduction_of(self.pooling)
        activation = form.pooler_activation if self.pooler is None else self.pooler.activation_name
        if reduction == "max" or not (form.pooler_everywhere or activation == form.pooler_activation):
            raise ConfigError(
                f"In transformers, {self.encoder_info.architecture} cannot classify as this head does, with "
                f"`pooling: {self.pooling}`{f' and {self.pooler_activation}' if self.pooler_activation else ''}.\n"
                "Train it with `head: {pooling: mean}` or `head: {pooling: pooler}`, or export to ONNX."
            )
        weights = ({} if self.pooler is None else self.pooler.own_weights()) | weights_of(self.classifier, "classifier")
        return OwnHead("sequence", weights, self.output_names(self.schema), self.problem_type, reduction, activation)

    def _sequence_logits(self, inputs: Tensors) -> paddle.Tensor:
        return self.classifier(self.dropout(self._features(inputs)))

    def _features(self, inputs: Tensors) -> paddle.Tensor:
        states = pool(inputs, self.pooling)
        return states if self.pooler is None else self.pooler(states)

    def _targets_by_window(self, inputs: Tensors) -> dict[str, np.ndarray]:
        """The targets, with a document's repeated for each of its windows, so that they line up with the features."""
        counts = np.diff(inputs[WINDOW_OFFSETS].numpy()) if WINDOW_OFFSETS in inputs else 1
        return {
            key: np.repeat(inputs[key].numpy(), counts, axis=0) if spec.axes[0] == "sequences" else inputs[key].numpy()
            for key, spec in self.targets.items()
        }

    def _probe(self, features: np.ndarray, targets: Mapping[str, np.ndarray]) -> Dense | None:
        """The classifier that fits these features [sequences, width] to their targets, if the task has such a fit."""
        return None

    def _pool_by(self, pooling: Pooling) -> None:
        self.pooling, self.inputs_attrs = pooling, self._inputs_for(pooling)

    def _inputs_for(self, pooling: Pooling) -> dict[str, Specs]:
        needed = needs(pooling)
        # A subclass's own loss may read the first token, whichever pooling is chosen for it.
        for_loss = {} if is_stock(self, "loss") else {"first_token": FIRST_TOKEN}
        optional = self._optional_targets if is_stock(self, "loss") else {}
        from_reader = {**needed["reader"], **self.targets, **optional}
        return {"reader": from_reader, "backbone": {**needed["backbone"], **for_loss}}

    def _auto_options(self, context: HeadContext) -> dict[str, Any]:
        # A subclass with its own scores or inputs was written for the first token, and may have no dense layer.
        has_own_inputs = self.inputs_attrs != self._inputs_for(self.pooling)
        if context.legacy or has_own_inputs or not is_stock(self, "build", "forward"):
            return {"pooling": "first", "init": "random"}
        can_fit = is_stock(self, "targets", "output_names", "start_from")
        return {"pooling": self._auto_pooling(context), "init": "fit" if can_fit else "random"}

    def _auto_pooling(self, context: HeadContext) -> str:
        self.schema, pretrained = context.schema, context.pretrained
        if outputs_of(pretrained) == len(self.output_names(context.schema)) and self.columns_in(pretrained):
            return pooling_of(pretrained)
        # The mean stands in for the maximum, which transformers cannot express and which few encoders use.
        return "first" if context.sentence_pooling == "first" else "mean"

    def _use_options(self, options: Mapping[str, Any]) -> None:
        if options.get("pooling", self.pooling) != self.pooling:
            self._pool_by(options["pooling"])


def outputs_of(pretrained: OwnHead) -> int:
    """How many scores a checkpoint's head gives for a whole sequence: 0 if it is another kind of head."""
    return pretrained.weights["classifier.weight"].shape[1] if pretrained.kind == "sequence" else 0


def _stacked(arrays: Sequence[Any]) -> Any:
    """Dense or sparse arrays, one below the other."""
    from scipy import sparse

    return sparse.vstack(arrays) if sparse.issparse(arrays[0]) else np.concatenate(arrays)
