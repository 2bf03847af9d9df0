"""The contract of a head: parameters, scores and a loss."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from multihead.core.encoder import EncoderInfo, OwnHead
from multihead.core.errors import ConfigError
from multihead.core.options import Configurable, Rate
from multihead.core.records import Schema
from multihead.core.spec import Specs
from multihead.engine import paddle
from multihead.engine.allowance import reserve
from multihead.engine.arrays import array_of

Tensors = Mapping[str, paddle.Tensor]
LossTerm = tuple[paddle.Tensor, paddle.Tensor | float]
# In a batch that ran in several passes, this input stands in for the backbone's, if the head `scores_each_pass`.
JOINED_LOGITS = "/logits"


@dataclass
class Attachment:
    """What a head was built for. It stays with the head, so that a later run can go on from it.

    `seed` and `options` gave its first weights, and it `is_new` unless it went on from a saved head. `branch` is its
    private layers: tasks that share the head share them. They are no sublayer of the head, whose weights learn at
    another rate.
    """

    encoder: EncoderInfo
    schema: Schema
    seed: int | None = None
    options: Mapping[str, Any] | None = None
    is_new: bool = False
    random_weights: Mapping[str, np.ndarray] | None = None  # those that it had before it was fitted
    branch: paddle.nn.Layer | None = None


@dataclass(frozen=True)
class HeadContext:
    """What decides a head's options that were left at "auto". With `legacy`, they are as the first release had them."""

    schema: Schema
    pretrained: OwnHead
    sentence_pooling: str | None
    legacy: bool


class Head(Configurable, paddle.nn.Layer):
    """A subclass declares `inputs_attrs` and its `decoder`, and writes `build`, `forward` and `loss`.

    `layer` is the encoder layer that it reads: 0 for the embeddings, -1 for the last, or "mix" for a
    learned mix of them all.

    Set `couples_examples` if the loss compares the examples of a batch with one another, as a contrastive one does.
    The task's batches are then never divided into micro-batches or among processes.
    """

    inputs_attrs: Mapping[str, Specs] = {"reader": {}, "backbone": {}}
    decoder: ClassVar[str]
    couples_examples: bool = False
    # The trainer's records, which a subclass leaves alone.
    attachment: Attachment | None = None
    first_digest: int | None = None
    _settable = ("layer",)
    _has_weights: ClassVar[bool] = True
    # How the names begin of the weights that have a column for each label, and so grow when the task gains labels.
    _label_weights: ClassVar[tuple[str, ...]] = ("classifier.",)
    # If `soft_loss` is a multiple of `soft_cross_entropy`, that multiple.
    _soft_weight: ClassVar[float | None] = None

    def __init__(self, *, dropout: Rate = 0.1, layer: int | Literal["mix"] = -1) -> None:
        super().__init__()
        self.dropout = paddle.nn.Dropout(dropout)
        self.layer = layer

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, with every default filled in, and "auto" replaced once it has been decided."""
        return super().get_config() | vars(self).get("_decided", {})

    def build(self, encoder: EncoderInfo, schema: Schema) -> None:
        """Creates the parameters. Paddle's generator has been seeded for this task."""
        raise NotImplementedError

    def start_from(self, own: OwnHead) -> None:
        """Takes what fits of the pretrained checkpoint's own head. Called after `build`, for a new model only."""

    def fit_frozen(self, batches: Iterable[Tensors]) -> bool:
        """Fits a new head's weights to the frozen encoder's features, and returns whether it did.

        `batches` are the inputs of `forward` and `loss` for a sample of the training data. They cost nothing unless
        they are read. The fit is the run's baseline, and training starts part of the way to it from the weights that
        `build` made. By default there is no fit.
        """
        return False

    def forward(self, inputs: Tensors) -> dict[str, paddle.Tensor]:
        """The scores that the decoder reads, from the inputs that are not targets.

        Export traces this with sizes unknown, so it keeps to Paddle's ops and never reads a tensor's values.
        """
        raise NotImplementedError

    def loss(self, scores: Tensors, inputs: Tensors) -> LossTerm | Mapping[str, LossTerm]:
        """The summed loss and the count to divide it by. The count depends on the reader's arrays alone.

        A loss of several terms is a dict of such pairs by name. Each is divided by its own count, and they are added.
        """
        raise NotImplementedError

    def soft_loss(self, scores: Tensors, inputs: Tensors) -> LossTerm | Mapping[str, LossTerm]:
        """Like `loss`, against a teacher. In place of the targets, `inputs` has the reader's `soft_fields`.

        A head needs this only to learn from a teacher.
        """
        raise NotImplementedError

    def attach(self, encoder: EncoderInfo, schema: Schema) -> None:
        """Settles which layers the head reads, and builds it."""
        if isinstance(self.layer, str):
            self.layers_read = tuple(range(encoder.depth + 1))
            zero = paddle.nn.initializer.Constant(0.0)
            self.layer_mix = self.create_parameter([encoder.depth + 1], default_initializer=zero)
        elif -encoder.depth - 1 <= self.layer <= encoder.depth:
            self.layers_read = (self.layer % (encoder.depth + 1),)
        else:
            raise ConfigError(f'A head asks for layer {self.layer}. Choose 0 to {encoder.depth}, -1 or "mix".')
        self.build(encoder, schema)

    def combine(self, states: Sequence[paddle.Tensor]) -> paddle.Tensor:
        """One tensor of states out of those of `layers_read`."""
        if len(states) == 1:
            return states[0]
        shares = paddle.nn.functional.softmax(self.layer_mix)
        return paddle.add_n([shares[index] * state for index, state in enumerate(states)])

    def _auto_options(self, context: HeadContext) -> dict[str, Any]:
        """A value for each option that may be "auto"."""
        return {}

    def _extend_schema(self, schema: Schema) -> Schema:
        """The task's schema, with any facts that the head's options add for the reader and the decoder."""
        return schema

    def _grown(self, name: str, fresh: np.ndarray, saved: np.ndarray) -> np.ndarray:
        """A weight of a head that has gained labels: the saved columns, and then the fresh ones of the new labels."""
        return np.concatenate([saved, fresh[..., saved.shape[-1] :]], axis=-1)

    def _use_options(self, options: Mapping[str, Any]) -> None:
        """Takes the values that were decided for "auto". The decoder finds them in the head's config."""


def decide_options(head: Head, context: HeadContext, stated: Mapping[str, Any]) -> None:
    """Settles the options that were left at "auto": as `stated` by a saved head or a task that shares this, if any."""
    given = Configurable.get_config(head)
    decided = {key: value for key, value in head._auto_options(context).items() if given.get(key) == "auto"}
    decided |= {key: stated[key] for key in decided if stated.get(key, "auto") != "auto"}
    head.__dict__["_decided"] = decided
    head._use_options(decided)


def linear(inputs: int, outputs: int, std: float = 0.02) -> paddle.nn.Linear:
    """A dense layer that starts as BERT's do."""
    reserve(inputs, outputs)
    return paddle.nn.Linear(inputs, outputs, weight_attr=paddle.nn.initializer.Normal(0.0, std))


def adopt(layer: paddle.nn.Layer, weights: Mapping[str, np.ndarray], prefix: str) -> bool:
    """Copies `prefix.weight` and `prefix.bias` into a layer, if the weight is there and has the layer's shape."""
    weight = weights.get(f"{prefix}.weight")
    if weight is None or list(weight.shape) != list(layer.weight.shape):
        return False
    layer.weight.set_value(weight)
    if (bias := weights.get(f"{prefix}.bias")) is not None:
        layer.bias.set_value(bias)
    return True


def soft_cross_entropy(log_shares: paddle.Tensor, wanted: paddle.Tensor) -> paddle.Tensor:
    """Summed over the rows of a teacher's probabilities.

    A teacher gives the texts of a label that it lacks one of its own. So such a label has a negative target, whose size
    is the part of the student's probability for it that counts as agreeing with the teacher.
    """
    if array_of(wanted).min() >= 0:
        return -(log_shares * wanted).sum()
    shares = log_shares.exp()
    agreeing = shares - (shares * wanted.clip(max=0)).sum(axis=1, keepdim=True)
    return -(paddle.log(agreeing + 1e-30) * wanted.clip(min=0)).sum()


def is_stock(head: Head, *members: str) -> bool:
    """Whether these methods and attributes of the head's class are the library's own, and no user's override."""
    owners = (next((base for base in type(head).__mro__ if name in vars(base)), object) for name in members)
    return all(owner.__module__.startswith("multihead.") for owner in owners)


def scores_each_pass(head: Head) -> bool:
    """Whether the head has `_sequence_logits`, which scores any run of sequences, and needs no states beyond that."""
    return hasattr(head, "_sequence_logits") and is_stock(head, "forward", "loss")


def logits_of(head: Head, inputs: Tensors) -> paddle.Tensor:
    return inputs[JOINED_LOGITS] if JOINED_LOGITS in inputs else head._sequence_logits(inputs)
