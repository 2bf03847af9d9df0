"""One backbone and the heads that read it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from multihead.backbones.base import Backbone
from multihead.core.batch import Batch, Tokens
from multihead.core.errors import ConfigError
from multihead.engine import devices, paddle
from multihead.engine.layout import Layout
from multihead.engine.paths import Path
from multihead.engine.precision import Precision
from multihead.heads.base import Head

Tensors = dict[str, paddle.Tensor]

_LESS_MEMORY = "Give the model fewer texts at a time, with batch_size, or shorter ones."


@dataclass(frozen=True)
class Pick:
    """Where a task's tokens, and its sequences, are among those of a shared pass."""

    tokens: paddle.Tensor
    sequences: paddle.Tensor


@dataclass(frozen=True)
class Placed:
    """A batch as tensors on the device. `arrays` are those of the readers that each head declares."""

    layout: Layout
    picks: Mapping[str, Pick | None]
    arrays: Mapping[str, Tensors]


class Network:
    """`heads` is by task; tasks that share a head hold the same object, and the first of them names its weights.

    `precision` is the backbone's; heads get float32. `recompute` turns gradient checkpointing on.
    """

    def __init__(
        self,
        backbone: Backbone,
        heads: Mapping[str, Head],
        path: Path,
        *,
        precision: Precision | None = None,
        recompute: bool = False,
    ) -> None:
        self.backbone = backbone
        self.heads = dict(heads)
        self.path = path
        self.precision = precision or Precision()
        self._options = {"recompute": True} if recompute else {}
        for part in self.parts().values():
            part.eval()

    def compute_in(self, precision: str, *, fused: bool) -> None:
        """Changes the precision, and with it the path."""
        if precision != self.precision.name:
            self.precision = Precision.here(precision)
            self.path = self.precision.path(fused)

    def parts(self) -> dict[str, paddle.nn.Layer]:
        """The backbone and each distinct head, under the prefix of its weights' names."""
        owners: dict[int, str] = {}
        for name, head in self.heads.items():
            owners.setdefault(id(head), name)
        return {"backbone": self.backbone} | {f"heads.{name}": self.heads[name] for name in owners.values()}

    def weights(self) -> Tensors:
        """The live tensors that a saved model holds, by name."""
        return {
            f"{prefix}.{name}": tensor
            for prefix, part in self.parts().items()
            for name, tensor in part.state_dict().items()
        }

    def reader_inputs(self, batch: Batch, *, targets: bool) -> dict[str, Tensors]:
        """The readers' arrays that each head declares, as tensors."""
        inputs = {}
        for name, task in batch.tasks.items():
            arrays, specs = task.arrays, self.heads[name].inputs_attrs.get("reader", {})
            inputs[name] = {key: paddle.to_tensor(arrays[key]) for key, s in specs.items() if targets or not s.target}
        return inputs

    def backbone_inputs(
        self, layout: Layout, picks: Mapping[str, Pick | None], seed: int | None = None
    ) -> dict[str, Tensors]:
        """What each task's head takes from the backbone, out of one pass that goes no deeper than they need."""
        heads = {name: self.heads[name] for name in picks}
        wants = {name: head.inputs_attrs.get("backbone", {}) for name, head in heads.items()}
        layers = {layer for head in heads.values() for layer in head.layers_read}
        top = max(layers)
        first_only = not any("token_states" in wants[name] for name, head in heads.items() if top in head.layers_read)
        states = self._encode(layout, layers, seed, first_only)

        def first_rows(layer: int) -> paddle.Tensor:
            return states[layer] if first_only and layer == top else paddle.gather(states[layer], layout.starts)

        inputs: dict[str, Tensors] = {name: {} for name in heads}
        for name, head in heads.items():
            own, pick = inputs[name], picks[name]
            if "token_states" in wants[name]:
                rows = head.combine([states[layer] for layer in head.layers_read])
                own["token_states"] = rows if pick is None else paddle.gather(rows, pick.tokens)
            if "first_token" in wants[name]:
                rows = head.combine([first_rows(layer) for layer in head.layers_read])
                own["first_token"] = rows if pick is None else paddle.gather(rows, pick.sequences)
            if "embedding_table" in wants[name]:
                own["embedding_table"] = self.backbone.embedding_table
        return inputs

    def inputs(self, batch: Batch, seed: int | None = None, *, targets: bool) -> dict[str, Tensors]:
        """Everything that each task's head declares. With a seed, the backbone's dropout is on."""
        return self.placed_inputs(self.place(batch, targets=targets), seed)

    def place(self, batch: Batch, *, targets: bool) -> Placed:
        """Copies a batch to the device. Any thread may do so ahead of time."""
        picks = {name: _pick(batch, name) for name in batch.tasks}
        return Placed(Layout.of(batch.tokens), picks, self.reader_inputs(batch, targets=targets))

    def placed_inputs(self, placed: Placed, seed: int | None = None) -> dict[str, Tensors]:
        encoded = self.backbone_inputs(placed.layout, placed.picks, seed)
        return {name: own | encoded[name] for name, own in placed.arrays.items()}

    def blank_inputs(self, placed: Placed) -> dict[str, Tensors]:
        """The heads' inputs with zeros for the backbone's states, which is enough to learn their losses' counts."""
        inputs, whole = {}, Pick(placed.layout.token_ids, placed.layout.starts)
        for name, own in placed.arrays.items():
            pick, wants = placed.picks[name] or whole, self.heads[name].inputs_attrs.get("backbone", {})
            rows = {"token_states": pick.tokens.shape[0], "first_token": pick.sequences.shape[0]}
            inputs[name] = own | {
                key: paddle.zeros([rows[key], self.backbone.info.width])
                if key in rows
                else self.backbone.embedding_table
                for key in wants
            }
        return inputs

    def scores(self, batch: Batch) -> dict[str, dict[str, np.ndarray]]:
        with paddle.no_grad(), devices.explaining_memory(_LESS_MEMORY):
            return {
                name: {key: tensor.numpy() for key, tensor in self.heads[name](inputs).items()}
                for name, inputs in self.inputs(batch, targets=False).items()
            }

    def states(self, tokens: Tokens, layer: int) -> np.ndarray:
        depth = self.backbone.info.depth
        if not -depth - 1 <= layer <= depth:
            raise ConfigError(f"There is no layer {layer}. Choose from 0, the embeddings, to {depth}, or -1.")
        number = layer % (depth + 1)
        with paddle.no_grad(), devices.explaining_memory(_LESS_MEMORY):
            return self._encode(Layout.of(tokens), [number], None, False)[number].numpy()

    def _encode(
        self, layout: Layout, layers: Collection[int], seed: int | None, first_only: bool
    ) -> dict[int, paddle.Tensor]:
        with self.precision.casting():
            states = self.backbone(layout, self.path, layers, seed, first_only=first_only, **self._options)
        return states if self.precision.name == "fp32" else {n: own.astype("float32") for n, own in states.items()}


def _pick(batch: Batch, name: str) -> Pick | None:
    places = batch.picks[name]
    if places is None:
        return None
    rows = np.searchsorted(batch.tokens.offsets, places[batch.tasks[name].tokens.offsets[:-1]])
    return Pick(paddle.to_tensor(places), paddle.to_tensor(rows.astype(np.int64)))
