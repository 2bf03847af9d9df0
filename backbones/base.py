"""The contract of a backbone: embeddings, then a stack of layers, on packed tokens."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multihead.backbones.checkpoints.names import Names
from multihead.backbones.checkpoints.reading import read_weights
from multihead.backbones.checkpoints.weights import Checkpoint
from multihead.core.encoder import EncoderInfo, OwnHead
from multihead.core.errors import ConfigError
from multihead.core.seeds import derive_seed
from multihead.core.spec import BACKBONE_SPECS, TOKEN_SPECS, Specs
from multihead.engine import paddle
from multihead.engine.backend import Backend
from multihead.engine.layer import recomputed
from multihead.engine.layout import Layout
from multihead.text.tokenizer import Tokenizer


@dataclass
class LoraState:
    """`form` is the adapters' rank, alpha and targets. `frozen` names the weights that learned before they came."""

    form: Mapping[str, Any]
    lr_scale: float
    seed: int
    frozen: Sequence[str]


class Backbone(paddle.nn.Layer):
    """Built from `config`, which must fit in JSON, and a tokenizer; the weights are set afterwards.

    A subclass sets `info` and `layers`, and writes `embed` and `embedding_table`. Each of `layers` is called as
    `layer(states, layout, path, seed, first_only=False)`. A `seed` of None turns dropout off. With
    `first_only`, a layer returns only each sequence's first row.

    To give heads another output, add it to `outputs_attr` and define something of that name. An attribute is passed
    as it is, like `embedding_table`. A method is called as `name(token_states, layout)` for each task that asks for
    it, on that task's sequences in the layer that its head reads.

    `names` says what transformers calls the weights, if it has the architecture. `dropout_keys` are the keys of
    the config that the `dropout` of `backbones.load` sets, besides any that are there with "dropout" in their name.
    """

    inputs_attr: Specs = TOKEN_SPECS
    outputs_attr: Specs = BACKBONE_SPECS
    info: EncoderInfo
    layers: paddle.nn.LayerList
    names: Names | None = None
    dropout_keys: tuple[str, ...] = ("dropout",)
    # The trainer's records, which a subclass leaves alone. `saved_in` is the trained model that it was loaded from,
    # and `sentence_pooling` how it pooled if it was trained as a sentence encoder.
    saved_in: Path | None = None
    sentence_pooling: str | None = None
    lora_state: LoraState | None = None
    first_digest: int | None = None

    def __init__(self, config: Mapping[str, Any], tokenizer: Tokenizer) -> None:
        super().__init__()
        self.config = dict(config)
        self.tokenizer = tokenizer
        self.own_head = OwnHead()
        self.origin: dict[str, Any] = {}

    def get_config(self) -> dict[str, Any]:
        """The arguments of `backbones.load` that gave this backbone."""
        return dict(self.origin)

    def load_pretrained(self, checkpoint: Checkpoint) -> None:
        """Sets every parameter, and `own_head`. Without `names`, the checkpoint's names are the parameters' own."""
        self.own_head = read_weights(checkpoint, self.state_dict(), self.names, self.config, self.info)

    @property
    def embedding_table(self) -> paddle.Tensor:
        """The parameter [vocabulary, embedding] that token ids index."""
        raise NotImplementedError

    def embed(self, layout: Layout, path: Backend, seed: int | None) -> paddle.Tensor:
        """The states [tokens, width] that the first layer reads."""
        raise NotImplementedError

    def layer_at(self, number: int) -> paddle.nn.Layer:
        """The layer that gives the states `number`, counting from 1."""
        return self.layers[number - 1]

    def finish(self, states: paddle.Tensor) -> paddle.Tensor:
        """What follows the last layer."""
        return states

    def untied_config(self) -> dict[str, Any]:
        """The config of a backbone like this one, in which no layer runs twice."""
        return dict(self.config)

    def shallower_config(self, depth: int) -> dict[str, Any]:
        """The config of a backbone like this one, with only its lowest `depth` layers."""
        if self.names is None:
            raise ConfigError(
                f"{type(self).__name__} does not say how to cut it down. Drop `layers`, or give the class a method "
                "`shallower_config(depth)`."
            )
        return self.config | {self.names.depth_keys[0]: depth}

    def levels(self) -> dict[str, int]:
        """Each parameter's height, by name: 0 for the embeddings, and n for the layer that gives the states n.

        Weights that `finish` uses should be as high as the last layer's, so that they are frozen and copied with it.
        """
        parts = {name: name.split(".") for name, _ in self.named_parameters()}
        return {name: int(path[1]) + 1 if path[0] == "layers" else 0 for name, path in parts.items()}

    def forward(
        self,
        layout: Layout,
        path: Backend,
        layers: Collection[int],
        seed: int | None = None,
        *,
        first_only: bool = False,
        recompute: bool = False,
    ) -> dict[int, paddle.Tensor]:
        """The states after each of `layers`, where 0 is the embeddings. Layers past the deepest are not run.

        With `first_only`, the deepest states have one row a sequence, that of its first token. With `recompute`,
        each layer keeps only its input, and runs again for the backward pass.
        """
        states = self.embed(layout, path, None if seed is None else derive_seed(seed, 0))
        if first_only and max(layers) == 0:
            states = paddle.gather(states, layout.starts)
        found = run_layers(
            self.layer_at, 0, states, layout, path, layers, seed, first_only=first_only, recompute=recompute
        )
        if self.info.depth and self.info.depth in found:
            found[self.info.depth] = self.finish(found[self.info.depth])
        return found


def run_layers(
    layer_at: Callable[[int], paddle.nn.Layer],
    start: int,
    states: paddle.Tensor,
    layout: Layout,
    path: Backend,
    layers: Collection[int],
    seed: int | None,
    *,
    first_only: bool = False,
    recompute: bool = False,
) -> dict[int, paddle.Tensor]:
    """From the states `start` to those after each of `layers`."""
    deepest, found = max(layers), {start: states}
    for number in range(start + 1, deepest + 1):
        layer_seed = None if seed is None else derive_seed(seed, number)
        layer, only = layer_at(number), first_only and number == deepest
        if recompute:
            states = recomputed(layer, states, layout, path, layer_seed, first_only=only)
        else:
            states = layer(states, layout, path, layer_seed, first_only=only)
        if number in layers:
            found[number] = states
    return {number: found[number] for number in layers}
