"""A tag for each word, read off the word's first piece."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from multihead.core.batch import offsets_of
from multihead.core.encoder import EncoderInfo, OwnHead
from multihead.core.errors import ConfigError
from multihead.core.options import Share
from multihead.core.records import Schema
from multihead.core.spec import SOFT_TARGETS, TOKEN_STATES, Spec
from multihead.engine import paddle
from multihead.engine.allowance import reserve
from multihead.engine.arrays import array_of
from multihead.heads.base import Head, HeadContext, Tensors, adopt, is_stock, linear, logits_of, soft_cross_entropy
from multihead.heads.crf import crf_loss
from multihead.heads.pooling import Pooler
from multihead.heads.portable import Form, Takeover, require_last_layer, weights_of
from multihead.heads.probes import Init, fit_softmax


class SequenceLabel(Head):
    """With `crf`, it also learns which tag follows which. Tag sequences are valid either way.

    It scores every token and leaves the choice of words to the loss and the decoder, so it predicts from tokens alone.
    On ModernBERT each token first passes through a pooler, as in that architecture's own head.

    With `calibrate`, the spans' scores are calibrated on dev. A span that scores less than `min_score` is dropped.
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
    _label_weights = ("classifier.", "transitions")
    # Most words are outside any span, and teach little. Averaged over all words, a taught tagger's gradient is weaker
    # than those of the tasks beside it, and it falls behind its teacher.
    _soft_weight = 4.0

    def __init__(
        self,
        *,
        crf: bool = False,
        pooler_activation: str | None = None,
        init: Init = "auto",
        calibrate: bool | Literal["auto"] = "auto",
        min_score: Share | Literal["auto", "tuned"] = "auto",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.crf = crf
        self.pooler_activation = pooler_activation

    @classmethod
    def takes_over(cls, pretrained: OwnHead) -> Takeover | None:
        return Takeover(reader={"labels": list(pretrained.labels)}) if pretrained.kind == "token" else None

    def build(self, encoder: EncoderInfo, schema: Schema) -> None:
        self.encoder_info, self.labels, self._has_pretrained_classifier = encoder, schema.labels, False
        per_token = Form.of(encoder).pooler_everywhere
        if self.pooler_activation is not None and not per_token:
            raise ConfigError(f"On {encoder.architecture}, a tagger has no pooler. Drop `pooler_activation`.")
        self.pooler = Pooler(encoder, self.pooler_activation) if per_token else None
        self.classifier = linear(encoder.width, len(self.labels), encoder.init_std)
        if self.crf:
            reserve(len(self.labels) + 1, len(self.labels) + 1)
            zero = paddle.nn.initializer.Constant(0.0)
            self.transitions = self.create_parameter([len(self.labels) + 1] * 2, default_initializer=zero)

    def start_from(self, own: OwnHead) -> None:
        """Takes the checkpoint's token classifier if it has the task's tags, in whatever order."""
        if self.pooler is not None:
            self.pooler.start_from(own)
        theirs = [label.strip() for label in own.labels]
        same_vectors = self.layers_read == (self.encoder_info.depth,) and (
            self.pooler is None or self.pooler.activation_name == own.pooler_activation
        )
        if own.kind == "token" and same_vectors and sorted(theirs) == sorted(self.labels):
            order = [theirs.index(label) for label in self.labels]
            names = [name for name in own.weights if name.startswith("classifier.")]
            adopt(self.classifier, {name: own.weights[name].take(order, axis=-1) for name in names}, "classifier")
            self._has_pretrained_classifier = True

    def fit_frozen(self, batches: Iterable[Tensors]) -> bool:
        if self.get_config().get("init") != "fit" or self._has_pretrained_classifier:
            return False
        features, tags = [], []
        for inputs in batches:
            known = inputs["tags"].numpy() >= 0
            features.append(self._features(inputs).numpy()[inputs["word_firsts"].numpy()[known]])
            tags.append(inputs["tags"].numpy()[known])
        weight, bias = fit_softmax(np.concatenate(features), np.concatenate(tags), np.ones(len(self.labels)))
        return adopt(self.classifier, {"fit.weight": weight.astype("f4"), "fit.bias": bias.astype("f4")}, "fit")

    def as_own_head(self) -> OwnHead:
        """This head as the architecture's own token classifier."""
        require_last_layer(self, self.encoder_info)
        if self.crf:
            raise ConfigError("The taggers of transformers have no CRF. Train with `crf: false`, or export to ONNX.")
        weights = weights_of(self.classifier, "classifier")
        if self.pooler is None:
            return OwnHead("token", weights, self.labels)
        weights |= self.pooler.own_weights()
        return OwnHead("token", weights, self.labels, pooler_activation=self.pooler.activation_name)

    def forward(self, inputs: Tensors) -> dict[str, paddle.Tensor]:
        scores = {"logits": logits_of(self, inputs)}
        return scores | {"transitions": paddle.assign(self.transitions)} if self.crf else scores

    def loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, float]:
        """Summed over the words that have a known tag; with a CRF, over the sentences where every word has one."""
        firsts, tags, bounds = (array_of(inputs[name]) for name in ("word_firsts", "tags", "word_bounds"))
        known, lengths = tags >= 0, np.diff(bounds)
        if self.crf:
            whole = np.diff(offsets_of(known)[bounds]) == lengths
            known, lengths = np.repeat(whole, lengths), lengths[whole]
        if not known.any():
            return scores["logits"].sum() * 0.0, 0.0
        if self.crf:
            total = crf_loss(scores["logits"], scores["transitions"], firsts[known], tags[known], offsets_of(lengths))
        else:
            logits = paddle.gather(scores["logits"], inputs["word_firsts"])
            total = paddle.nn.functional.cross_entropy(logits, inputs["tags"], ignore_index=-1, reduction="sum")
        return total, float(known.sum())

    def soft_loss(self, scores: Tensors, inputs: Tensors) -> tuple[paddle.Tensor, float]:
        """Word by word. A CRF's transitions learn from the labelled sentences alone."""
        wanted = inputs[SOFT_TARGETS]
        if not wanted.shape[0]:
            return scores["logits"].sum() * 0.0, 0.0
        logits = paddle.gather(scores["logits"], inputs["word_firsts"]).astype("float32")
        log_shares = logits - paddle.logsumexp(logits, axis=1, keepdim=True)
        return self._soft_weight * soft_cross_entropy(log_shares, wanted), float(wanted.shape[0])

    def _grown(self, name: str, fresh: np.ndarray, saved: np.ndarray) -> np.ndarray:
        if name != "transitions":
            return super()._grown(name, fresh, saved)
        places = [*range(len(saved) - 1), -1]  # the sentence's edge stays last
        fresh[np.ix_(places, places)] = saved
        return fresh

    def _sequence_logits(self, inputs: Tensors) -> paddle.Tensor:
        return self.classifier(self.dropout(self._features(inputs)))

    def _features(self, inputs: Tensors) -> paddle.Tensor:
        return inputs["token_states"] if self.pooler is None else self.pooler(inputs["token_states"])

    def _auto_options(self, context: HeadContext) -> dict[str, Any]:
        if context.legacy:
            return {"init": "random", "calibrate": False, "min_score": 0.0}
        can_fit = is_stock(self, "build", "forward", "start_from") and self.inputs_attrs == SequenceLabel.inputs_attrs
        return {"init": "fit" if can_fit else "random", "calibrate": True, "min_score": "tuned"}
