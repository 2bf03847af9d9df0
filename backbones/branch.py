"""A task's private layers: its own copy of the top of a backbone."""

import copy
from collections.abc import Collection
from typing import Any

from multihead.backbones.adapters import merge, merged_weights
from multihead.backbones.base import Backbone, run_layers
from multihead.engine import paddle
from multihead.engine.backend import Backend
from multihead.engine.layout import Layout
from multihead.engine.randomness import seeded


class Branch(paddle.nn.Layer):
    """Takes the place of the backbone's top `count` layers, as far as layer `top`. It reads the states `start`.

    A layer that runs several times, as ALBERT's does, is copied once. `final` has the copies of what follows the last
    layer, under their names in the backbone.
    """

    def __init__(self, backbone: Backbone, count: int, top: int) -> None:
        super().__init__()
        self.first_digest: int | None = None
        self.count, self.start, self.top = count, backbone.info.depth - count, top
        runs = [backbone.layer_at(number) for number in range(self.start + 1, top + 1)]
        distinct = {id(layer): layer for layer in runs}
        self.order = [list(distinct).index(id(layer)) for layer in runs]
        self.layers = paddle.nn.LayerList(copy.deepcopy(layer) for layer in distinct.values())
        self.final = paddle.nn.Layer()
        for name in _final_parts(backbone) if top == backbone.info.depth else ():
            setattr(self.final, name, copy.deepcopy(getattr(backbone, name)))
        merge(self)
        for weight in self.parameters():
            weight.stop_gradient = False

    def layer_at(self, number: int) -> paddle.nn.Layer:
        return self.layers[self.order[number - self.start - 1]]

    def levels(self) -> dict[str, int]:
        """Each parameter's height, counted as in the backbone."""
        heights = {str(index): number for number, index in enumerate(self.order, self.start + 1)}
        parts = {name: name.split(".") for name, _ in self.named_parameters()}
        return {name: heights[path[1]] if path[0] == "layers" else self.top for name, path in parts.items()}

    def forward(
        self,
        backbone: Backbone,
        states: paddle.Tensor,
        layout: Layout,
        path: Backend,
        layers: Collection[int],
        seed: int | None = None,
        **options: Any,
    ) -> dict[int, paddle.Tensor]:
        """From the trunk's states `start` to those after each of `layers`. The options are a backbone's."""
        found = run_layers(self.layer_at, self.start, states, layout, path, layers, seed, **options)
        if (depth := backbone.info.depth) in found:
            found[depth] = self._finisher(backbone).finish(found[depth])
        return found

    def grafted(self, backbone: Backbone) -> Backbone:
        """A new backbone that is the trunk below the branch, and the branch from there on."""
        with seeded(0):
            whole = type(backbone)(backbone.untied_config(), backbone.tokenizer)
        given = {name: weight for name, weight in merged_weights(backbone).items() if not name.startswith("layers.")}
        given |= self.final.state_dict()
        for number in range(1, backbone.info.depth + 1):
            layer = (self if self.start < number <= self.top else backbone).layer_at(number)
            given |= {f"layers.{number - 1}.{name}": weight for name, weight in merged_weights(layer).items()}
        for name, weight in whole.state_dict().items():
            weight.set_value(given[name])
        return whole

    def _finisher(self, backbone: Backbone) -> Backbone:
        """The backbone with this branch's final parts for its own. It is a copy, since threads share the backbone."""
        other = copy.copy(backbone)
        for kind in ("_sub_layers", "_parameters"):
            other.__dict__[kind] = {**vars(backbone)[kind], **vars(self.final)[kind]}
        return other


def _final_parts(backbone: Backbone) -> list[str]:
    """The attributes, other than the layers, whose weights are as high as the last layer's."""
    highest = (name.partition(".")[0] for name, level in backbone.levels().items() if level == backbone.info.depth)
    return [name for name in dict.fromkeys(highest) if name != "layers"]
