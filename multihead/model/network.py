"""One backbone and the heads that read it, some through private layers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from multihead.backbones.adapters import merged_weights
from multihead.backbones.base import Backbone
from multihead.backbones.branch import Branch
from multihead.core.batch import Batch, Tokens
from multihead.core.errors import ConfigError
from multihead.engine import devices, paddle
from multihead.engine.arrays import tensor_of
from multihead.engine.backend import Backend
from multihead.engine.layout import Layout
from multihead.engine.precision import Precision
from multihead.heads.base import Head
from multihead.model.private import branch_of

Tensors = dict[str, paddle.Tensor]

_LESS_MEMORY = "Give the model fewer texts at a time, with batch_size, or shorter ones."


@dataclass(frozen=True)
class TaskIndices:
    """Where a task's tokens, and its sequences, are among those of a shared pass.

    `layout` is that of the task's tokens alone, if it has private layers to run on them.
    """

    tokens: paddle.Tensor
    sequences: paddle.Tensor
    layout: Layout | None = None


@dataclass(frozen=True)
class DeviceBatch:
    """A batch as tensors on the device. `arrays` are those of the readers that each head declares."""

    layout: Layout
    picks: Mapping[str, TaskIndices | None]
    arrays: Mapping[str, Tensors]


@dataclass(frozen=True)
class _States:
    """The states of one climb, by layer. Those of the layer `short`, if any, hold only each sequence's first row."""

    layers: Mapping[int, paddle.Tensor]
    layout: Layout
    short: int | None

    def rows(self, layer: int, kind: str, pick: TaskIndices | None) -> paddle.Tensor:
        """The `token_states` or the `first_token` of the sequences picked."""
        rows = self.layers[layer]
        if kind == "first_token" and layer != self.short:
            rows = paddle.gather(rows, self.layout.starts)
        return rows if pick is None else paddle.gather(rows, pick.sequences if kind == "first_token" else pick.tokens)


class Network:
    """`heads` is by task; tasks that share a head hold the same object, and the first of them names its weights.

    `precision` is the backbone's; heads get float32. `recompute` turns gradient checkpointing on.
    """

    def __init__(
        self,
        backbone: Backbone,
        heads: Mapping[str, Head],
        backend: Backend,
        *,
        precision: Precision | None = None,
        recompute: bool = False,
    ) -> None:
        self.backbone = backbone
        self.heads = dict(heads)
        firsts: dict[int, str] = {}
        self._owners = {name: firsts.setdefault(id(head), name) for name, head in self.heads.items()}
        self.backend = backend
        self.precision = precision or Precision()
        self._options = {"recompute": True} if recompute else {}
        for part in self.parts().values():
            part.eval()

    @property
    def unread_layers(self) -> range:
        """The shared layers that lie above all that the heads read, and that their tasks so cannot have trained."""
        tops = (max(h.layers_read) if (own := branch_of(h)) is None else own.start for h in self.heads.values())
        return range(max(tops) + 1, self.backbone.info.depth + 1)

    def compute_in(self, precision: str, *, fused: bool) -> None:
        """Changes the precision, and with it the path."""
        if precision != self.precision.name:
            self.precision = Precision.resolve(precision)
            self.backend = self.precision.backend(fused)

    def parts(self, tasks: Iterable[str] | None = None) -> dict[str, paddle.nn.Layer]:
        """The backbone, and each distinct head and its private layers, under the prefix of their weights' names.

        With `tasks`, only the parts that those use.
        """
        chosen = [self._owners[name] for name in (self.heads if tasks is None else tasks)]
        parts = {"backbone": self.backbone} | {f"heads.{name}": self.heads[name] for name in chosen}
        return parts | {f"private.{name}": own for name in chosen if (own := branch_of(self.heads[name])) is not None}

    def weights(self, *, merged: bool = False) -> Tensors:
        """The live tensors by name. With `merged`, a matrix that has an adapter is given as their sum instead."""
        return {
            f"{prefix}.{name}": tensor
            for prefix, part in self.parts().items()
            for name, tensor in (
                merged_weights(part) if merged and part is self.backbone else part.state_dict()
            ).items()
        }

    def reader_inputs(self, batch: Batch, *, targets: bool) -> dict[str, Tensors]:
        """The readers' arrays that each head declares, as tensors."""
        inputs = {}
        for name, task in batch.tasks.items():
            arrays, specs = task.arrays, self.heads[name].inputs_attrs.get("reader", {})
            inputs[name] = {key: tensor_of(arrays[key]) for key, s in specs.items() if targets or not s.target}
        return inputs

    def backbone_inputs(
        self, layout: Layout, picks: Mapping[str, TaskIndices | None], seed: int | None = None
    ) -> dict[str, Tensors]:
        """What each task's head takes from the backbone, out of one pass that goes no deeper than they need.

        Private layers then run on their own task's sequences.
        """
        heads = {name: self.heads[name] for name in picks}
        wants = {name: head.inputs_attrs.get("backbone", {}) for name, head in heads.items()}
        shared: dict[int, bool] = {}
        for name, head in heads.items():
            branch = branch_of(head)
            for layer in head.layers_read:
                at, private = (branch.start, True) if branch and layer > branch.start else (layer, False)
                shared[at] = shared.get(at, False) or private or "token_states" in wants[name]
        trunk = self._climb(None, layout, shared, seed)

        climbed: dict[tuple[int, int], _States] = {}
        inputs: dict[str, Tensors] = {name: {} for name in heads}
        for name, head in heads.items():
            pick, branch = picks[name], branch_of(head)
            sources = dict.fromkeys(head.layers_read, (trunk, pick))
            if branch is not None:
                own = {layer: "token_states" in wants[name] for layer in head.layers_read if layer > branch.start}
                if (key := (id(branch), id(pick))) not in climbed:
                    below = branch, trunk.rows(branch.start, "token_states", pick)
                    climbed[key] = self._climb(below, pick.layout if pick and pick.layout else layout, own, seed)
                sources |= dict.fromkeys(own, (climbed[key], None))
            for kind in ("token_states", "first_token"):
                if kind in wants[name]:
                    inputs[name][kind] = head.combine([one.rows(n, kind, some) for n, (one, some) in sources.items()])
            if "embedding_table" in wants[name]:
                inputs[name]["embedding_table"] = self.backbone.embedding_table
        return inputs

    def inputs(self, batch: Batch, seed: int | None = None, *, targets: bool) -> dict[str, Tensors]:
        """Everything that each task's head declares. With a seed, the backbone's dropout is on."""
        return self.placed_inputs(self.place(batch, targets=targets), seed)

    def place(self, batch: Batch, *, targets: bool) -> DeviceBatch:
        """Copies a batch to the device. Any thread may do so ahead of time."""
        picks = {name: _pick(batch, name, alone=branch_of(self.heads[name]) is not None) for name in batch.tasks}
        return DeviceBatch(Layout.of(batch.tokens), picks, self.reader_inputs(batch, targets=targets))

    def placed_inputs(self, placed: DeviceBatch, seed: int | None = None) -> dict[str, Tensors]:
        encoded = self.backbone_inputs(placed.layout, placed.picks, seed)
        return {name: own | encoded[name] for name, own in placed.arrays.items()}

    def blank_inputs(self, placed: DeviceBatch) -> dict[str, Tensors]:
        """The heads' inputs with zeros for the backbone's states, which is enough to learn their losses' counts."""
        inputs, whole = {}, TaskIndices(placed.layout.token_ids, placed.layout.starts)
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
        with paddle.no_grad(), devices.explain_out_of_memory(_LESS_MEMORY):
            return {
                name: {key: tensor.numpy() for key, tensor in self.heads[name](inputs).items()}
                for name, inputs in self.inputs(batch, targets=False).items()
            }

    def states(self, tokens: Tokens, layer: int) -> np.ndarray:
        depth = self.backbone.info.depth
        if not -depth - 1 <= layer <= depth:
            raise ConfigError(f"There is no layer {layer}. Choose from 0, the embeddings, to {depth}, or -1.")
        number = layer % (depth + 1)
        with paddle.no_grad(), devices.explain_out_of_memory(_LESS_MEMORY):
            return self._climb(None, Layout.of(tokens), {number: True}, None).layers[number].numpy()

    def _climb(
        self, below: tuple[Branch, paddle.Tensor] | None, layout: Layout, layers: Mapping[int, bool], seed: int | None
    ) -> _States:
        """Runs the trunk, or a branch on the states below it. `layers` says of each whether all its rows are read."""
        top = max(layers)
        arguments, options = (layout, self.backend, set(layers), seed), {"first_only": not layers[top], **self._options}
        with self.precision.autocast():
            if below is None:
                states = self.backbone(*arguments, **options)
            else:
                states = below[0](self.backbone, below[1], *arguments, **options)
        if self.precision.name != "fp32":
            states = {number: own.astype("float32") for number, own in states.items()}
        return _States(states, layout, None if layers[top] else top)


def _pick(batch: Batch, name: str, *, alone: bool) -> TaskIndices | None:
    places = batch.picks[name]
    if places is None:
        return None
    rows = np.searchsorted(batch.tokens.offsets, places[batch.tasks[name].tokens.offsets[:-1]])
    layout = Layout.of(batch.tasks[name].tokens) if alone else None
    return TaskIndices(tensor_of(places), tensor_of(rows.astype(np.int64)), layout)
