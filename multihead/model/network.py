"""One backbone and the heads that read it, some through private layers."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np

from multihead.backbones.adapters import merged_weights
from multihead.backbones.base import Backbone
from multihead.backbones.branch import Branch
from multihead.core.batch import PASS_TOKENS, Batch, Tokens, split_tokens
from multihead.core.errors import ConfigError, SpecError
from multihead.core.seeds import derive_seed
from multihead.core.spec import BACKBONE_SPECS, SOFT_TARGETS, Specs, reader_inputs
from multihead.engine import devices, paddle, setup
from multihead.engine.arrays import upload
from multihead.engine.backend import Backend
from multihead.engine.layout import Layout
from multihead.engine.randomness import seeded
from multihead.engine.selection import Precision
from multihead.heads.base import JOINED_LOGITS, Head, LossTerm, scores_each_pass
from multihead.model.device_batch import DeviceBatch, Passes, TaskIndices, Tensors
from multihead.model.passes import joined

# A task, and the name of a term of its loss.
TermKey = tuple[str, str]

# This input marks a batch of taught examples. The soft targets cannot, as a user's own array may have their name.
_TAUGHT = "/taught"
_LESS_MEMORY = "Give the model fewer texts at a time, with batch_size, or shorter ones."

# Gives each task's `token_states` or `first_token`, or both, for one pass and a seed.
_Encode = Callable[[Layout, Mapping[str, TaskIndices | None], int | None], dict[str, Tensors]]


@dataclass(frozen=True)
class _LayerStates:
    """The states of one pass, by layer. Those of the layer `short`, if any, hold only each sequence's first row."""

    layers: Mapping[int, paddle.Tensor]
    layout: Layout
    short: int | None

    def rows(self, layer: int, kind: str, indices: TaskIndices | None) -> paddle.Tensor:
        """The `token_states` or the `first_token` of one task's sequences."""
        rows = self.layers[layer]
        if kind == "first_token" and layer != self.short:
            rows = paddle.gather(rows, self.layout.starts)
        if indices is None:
            return rows
        return paddle.gather(rows, indices.sequences if kind == "first_token" else indices.tokens)


class Network:
    """`heads` is by task. Tasks that share a head hold the same object, and `owners` gives the first of them.

    `branches` has the private layers of the tasks that have some. `precision` is the backbone's; heads get float32.
    `recompute` turns gradient checkpointing on.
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
        self.owners = head_owners(heads)
        self.branches: dict[str, Branch] = {
            name: head.attachment.branch
            for name, head in heads.items()
            if head.attachment and head.attachment.branch is not None
        }
        self.backend = backend
        self.precision = precision or Precision()
        self.recompute = recompute
        for part in self.parts().values():
            part.eval()

    @property
    def unread_layers(self) -> range:
        """The shared layers that lie above all that the heads read, and that their tasks so cannot have trained."""
        return range(self.highest_layer(self.heads) + 1, self.backbone.info.depth + 1)

    def highest_layer(self, tasks: Iterable[str]) -> int:
        """The highest shared layer that these tasks read."""
        return max(
            self.branches[name].start if name in self.branches else max(self.heads[name].layers_read) for name in tasks
        )

    @property
    def size(self) -> int:
        """The bytes of the weights."""
        return sum(4 * math.prod(weight.shape) for weight in self.weights().values())

    @property
    def threads(self) -> int:
        """A part of the user's own may keep something between two lines of its `forward`, so it gets one stream."""
        is_stock = all(type(part).__module__.startswith("multihead.") for part in self.parts().values())
        return setup.threads() if is_stock and setup.can_share_threads() and not devices.on_card() else 1

    def fingerprint(self) -> str:
        """Names the weights as they are now."""
        total = 0
        for _, weight in sorted(self.weights(merged=True).items()):
            total = zlib.crc32(weight.numpy().tobytes(), total)
        return f"{total:08x}"

    def private_layers(self, task: str) -> int:
        return self.branches[task].count if task in self.branches else 0

    def compute_in(self, precision: str, *, fused: bool) -> None:
        """Changes the precision, and with it the backend."""
        if precision != self.precision.name:
            self.precision = Precision.resolve(precision)
            self.backend = self.precision.backend(fused)

    def parts(self, tasks: Iterable[str] | None = None) -> dict[str, paddle.nn.Layer]:
        """The backbone, and each distinct head and its private layers, under the prefix of their weights' names.

        With `tasks`, only the parts that those use.
        """
        owners = [self.owners[name] for name in (self.heads if tasks is None else tasks)]
        parts = {"backbone": self.backbone} | {f"heads.{name}": self.heads[name] for name in owners}
        return parts | {f"private.{name}": self.branches[name] for name in owners if name in self.branches}

    def weights(self, *, merged: bool = False) -> Tensors:
        """The live tensors by name. With `merged`, a matrix that has an adapter is given as their sum instead."""
        return {
            f"{prefix}.{name}": tensor
            for prefix, part in self.parts().items()
            for name, tensor in (
                merged_weights(part) if merged and part is self.backbone else part.state_dict()
            ).items()
        }

    def to_device(self, batch: Batch, *, targets: bool, pass_tokens: int | None = None) -> DeviceBatch:
        """With `pass_tokens`, the batch will run in passes of that size. Any thread may call this ahead of time."""
        arrays = {}
        for name, task in batch.tasks.items():
            given, specs = task.arrays, reader_inputs(self.heads[name], task.fields)
            keys = [key for key, spec in specs.items() if targets or not spec.target]
            arrays[name] = {key: np.asarray(given[key]) for key in keys if key in given}
            if targets and task.is_taught:
                arrays[name] |= {key: array for key, array in task.fields.items() if key not in arrays[name]}
                arrays[name][_TAUGHT] = arrays[name][SOFT_TARGETS]
        passes: tuple[Passes, ...] = ()
        if pass_tokens and len(batch.tokens.token_ids) > pass_tokens and len(batch.tokens.lengths) > 1:
            parts = {names: split_tokens(own, pass_tokens) for names, own in batch.by_tokens().items()}
            passes = tuple(Passes(names, tuple(map(Layout.on_host, own))) for names, own in parts.items())
        indices = {name: self._indices(batch, name) for name in batch.tasks}
        return upload(DeviceBatch(Layout.on_host(batch.tokens), indices, arrays, passes))

    @contextmanager
    def training(self, tasks: Iterable[str], seed: int) -> Iterator[None]:
        """Turns the dropout of these tasks' heads on, and seeds it."""
        idle = [self.heads[name] for name in tasks if not self.heads[name].training]
        for head in idle:
            head.train()
        try:
            with seeded(seed):
                yield
        finally:
            for head in idle:
                head.eval()

    def head_inputs(self, batch: DeviceBatch, seed: int | None = None) -> dict[str, Tensors]:
        """Everything that each task's head needs. With a seed, the backbone's dropout is on."""
        return self._inputs(batch, self._encode, seed)

    def blank_inputs(self, batch: DeviceBatch) -> dict[str, Tensors]:
        """The heads' inputs with zeros for the backbone's states, which is enough to learn their losses' counts."""
        return self._inputs(batch, self._zeros, None)

    def backbone_inputs(self, layout: Layout, indices: Mapping[str, TaskIndices | None]) -> dict[str, Tensors]:
        """What each task's head takes from the backbone, out of one pass."""
        return self.head_inputs(DeviceBatch(layout, indices, {name: {} for name in indices}))

    def loss_terms(self, inputs: Mapping[str, Tensors]) -> dict[TermKey, LossTerm]:
        """Runs each task's head and its loss."""
        found = {}
        for task, tensors in inputs.items():
            head = self.heads[task]
            scores = head(tensors)
            measure = head.soft_loss if _TAUGHT in tensors else head.loss
            loss = measure(scores, tensors) if isinstance(scores, Mapping) else None
            for name, term in loss.items() if isinstance(loss, Mapping) else [("loss", loss)]:
                if not (isinstance(term, tuple) and len(term) == 2):
                    raise SpecError(
                        f"{type(head).__name__} must return a dict from forward, and (sum, count) from loss, "
                        "or a dict of such pairs."
                    )
                found[task, name] = term
        return found

    def scores(self, batch: Batch, threads: int | None = None) -> dict[str, dict[str, np.ndarray]]:
        with paddle.no_grad(), setup.on_threads(threads), devices.explain_out_of_memory(_LESS_MEMORY):
            tensors = self.to_device(batch, targets=False, pass_tokens=PASS_TOKENS if batch.is_large else None)
            return {
                name: {key: tensor.numpy() for key, tensor in self.heads[name](inputs).items()}
                for name, inputs in self.head_inputs(tensors).items()
            }

    def states(self, tokens: Tokens, layer: int) -> np.ndarray:
        depth = self.backbone.info.depth
        if not -depth - 1 <= layer <= depth:
            raise ConfigError(f"There is no layer {layer}. Choose from 0, the embeddings, to {depth}, or -1.")
        number = layer % (depth + 1)
        with paddle.no_grad(), devices.explain_out_of_memory(_LESS_MEMORY):
            return self._run_layers(None, Layout.of(tokens), {number: True}, None).layers[number].numpy()

    def _inputs(self, batch: DeviceBatch, encode: _Encode, seed: int | None) -> dict[str, Tensors]:
        found = (
            {name: Tensors() for name in batch.arrays} if batch.passes else encode(batch.layout, batch.indices, seed)
        )
        for own in batch.passes:
            seeds = (None if seed is None else derive_seed(seed, "pass", at) for at in range(len(own.layouts)))
            runs = [partial(self._pass, encode, own.tasks, *pair) for pair in zip(own.layouts, seeds, strict=True)]
            for (name, key), tensor in joined(runs).items():
                found[name][key] = tensor
        for name, rows in batch.indices.items():
            if JOINED_LOGITS not in found[name]:
                found[name] = self._backbone_outputs(name, found[name], _layout_of(rows, batch.layout))
        return {name: arrays | found[name] for name, arrays in batch.arrays.items()}

    def _pass(
        self, encode: _Encode, tasks: Iterable[str], layout: Layout, seed: int | None
    ) -> dict[tuple[str, str], paddle.Tensor]:
        """What is kept of one of several passes, by task and name: a head's logits, or else its states."""
        with nullcontext() if seed is None else self.training(tasks, seed):
            kept = encode(layout, dict.fromkeys(tasks), seed)
            for name in tasks:
                if scores_each_pass(head := self.heads[name]):
                    kept[name] = {JOINED_LOGITS: head._sequence_logits(kept[name] | {"offsets": layout.offsets})}
        return {(name, key): tensor for name, tensors in kept.items() for key, tensor in tensors.items()}

    def _encode(
        self, layout: Layout, indices: Mapping[str, TaskIndices | None], seed: int | None
    ) -> dict[str, Tensors]:
        """One pass that goes no deeper than the heads need. Private layers then run on their own task's sequences."""
        kinds = {name: self._states_read(name) for name in indices}
        shared: dict[int, bool] = {}
        for name in indices:
            branch = self.branches.get(name)
            for layer in self.heads[name].layers_read:
                source, private = (branch.start, True) if branch and layer > branch.start else (layer, False)
                shared[source] = shared.get(source, False) or private or "token_states" in kinds[name]
        trunk = self._run_layers(None, layout, shared, seed)

        states, branch_states = {}, dict[tuple[int, int], _LayerStates]()
        for name, rows in indices.items():
            head, branch = self.heads[name], self.branches.get(name)
            sources = dict.fromkeys(head.layers_read, (trunk, rows))
            if branch is not None:
                layers = {layer: "token_states" in kinds[name] for layer in head.layers_read if layer > branch.start}
                if (key := (id(branch), id(rows))) not in branch_states:
                    below = branch, trunk.rows(branch.start, "token_states", rows)
                    branch_states[key] = self._run_layers(below, _layout_of(rows, layout), layers, seed)
                sources |= dict.fromkeys(layers, (branch_states[key], None))
            states[name] = {
                kind: head.combine([source.rows(layer, kind, wanted) for layer, (source, wanted) in sources.items()])
                for kind in kinds[name]
            }
        return states

    def _zeros(self, layout: Layout, indices: Mapping[str, TaskIndices | None], _: int | None) -> dict[str, Tensors]:
        states, width = {}, self.backbone.info.width
        for name, given in indices.items():
            own = given or TaskIndices(layout.token_ids, layout.starts)
            rows = {"token_states": own.tokens.shape[0], "first_token": own.sequences.shape[0]}
            states[name] = {kind: paddle.zeros([rows[kind], width]) for kind in self._states_read(name)}
        return states

    def _wanted(self, task: str) -> Specs:
        return self.heads[task].inputs_attrs.get("backbone", {})

    def _calls_backbone(self, task: str) -> bool:
        """Whether the head takes an output that a method of the backbone computes."""
        return any(key not in BACKBONE_SPECS and callable(getattr(self.backbone, key)) for key in self._wanted(task))

    def _states_read(self, task: str) -> list[str]:
        wanted = {*self._wanted(task), *(["token_states"] if self._calls_backbone(task) else ())}
        return [kind for kind in ("token_states", "first_token") if kind in wanted]

    def _backbone_outputs(self, task: str, states: Tensors, layout: Layout) -> Tensors:
        found = {key: states[key] if key in states else getattr(self.backbone, key) for key in self._wanted(task)}
        return {
            key: value(states["token_states"], layout) if callable(value) else value for key, value in found.items()
        }

    def _indices(self, batch: Batch, task: str) -> TaskIndices | None:
        places, tokens = batch.picks[task], batch.tasks[task].tokens
        if places is None:
            return None
        rows = np.searchsorted(batch.tokens.offsets, places[tokens.offsets[:-1]])
        layout = Layout.on_host(tokens) if task in self.branches or self._calls_backbone(task) else None
        return TaskIndices(places, rows.astype(np.int64), layout)

    def _run_layers(
        self, below: tuple[Branch, paddle.Tensor] | None, layout: Layout, layers: Mapping[int, bool], seed: int | None
    ) -> _LayerStates:
        """Runs the trunk, or a branch on the states below it. `layers` says of each whether all its rows are read."""
        top = max(layers)
        arguments, options = (layout, self.backend, set(layers), seed), {"first_only": not layers[top]}
        if self.recompute:  # a user's backbone need not take this option
            options["recompute"] = True
        with self.precision.autocast():
            if below is None:
                states = self.backbone(*arguments, **options)
            else:
                states = below[0](self.backbone, below[1], *arguments, **options)
        if self.precision.name != "fp32":
            states = {number: tensor.astype("float32") for number, tensor in states.items()}
        return _LayerStates(states, layout, None if layers[top] else top)


def _layout_of(indices: TaskIndices | None, shared: Layout) -> Layout:
    return indices.layout if indices and indices.layout else shared


def head_owners(heads: Mapping[str, Head]) -> dict[str, str]:
    """For each task, the first that has the same head. The head's weights are saved under that task's name."""
    firsts: dict[int, str] = {}
    return {name: firsts.setdefault(id(head), name) for name, head in heads.items()}


def give_private_layers(task: str, head: Head, backbone: Backbone, count: int | None) -> None:
    """Copies the backbone's top layers for a built head, unless it has its own. None leaves it with what it has."""
    assert head.attachment is not None
    branch = head.attachment.branch
    if count is None or count == (0 if branch is None else branch.count):
        return
    if branch is not None:
        raise ConfigError(
            f"Task {task!r} has private_layers {count}, but goes on from a head that was trained on {branch.count}. "
            "Leave the option out, or start a new task."
        )
    check_private_layers(task, head, backbone.info.depth, count)
    head.attachment.branch = Branch(backbone, count, max(head.layers_read))


def check_private_layers(task: str, head: Head, depth: int, count: int) -> None:
    if count > depth:
        raise ConfigError(f"Task {task!r} has private_layers {count}, but the backbone has {depth} layers. Set fewer.")
    if (top := max(head.layers_read)) <= depth - count:
        raise ConfigError(
            f"The head of task {task!r} reads layer {top}, and its private layers would begin at {depth - count + 1}. "
            "Have it read a higher layer, or drop private_layers."
        )
