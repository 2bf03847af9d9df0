"""A batch as the network takes it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from multihead.engine import paddle
from multihead.engine.layout import Layout

Tensors = dict[str, paddle.Tensor]


@dataclass(frozen=True)
class Passes:
    """The tokens that these tasks all read, as consecutive runs of whole sequences."""

    tasks: tuple[str, ...]
    layouts: tuple[Layout, ...]


@dataclass(frozen=True)
class TaskIndices:
    """Where a task's tokens, and its sequences, are among those of a shared pass.

    `layout` is that of the task's tokens alone, if something runs on them: private layers, or a backbone's method.
    """

    tokens: paddle.Tensor
    sequences: paddle.Tensor
    layout: Layout | None = None


@dataclass(frozen=True)
class DeviceBatch:
    """A batch as tensors on the device. `arrays` are those of the readers that each head declares.

    A task's `indices` are None if it reads all the tokens, in order. A batch that has `passes` runs in those.
    """

    layout: Layout
    indices: Mapping[str, TaskIndices | None]
    arrays: Mapping[str, Tensors]
    passes: tuple[Passes, ...] = ()

    def only(self, tasks: Iterable[str]) -> "DeviceBatch":
        indices = {name: self.indices[name] for name in tasks}
        passes = (Passes(tuple(name for name in own.tasks if name in indices), own.layouts) for own in self.passes)
        arrays = {name: self.arrays[name] for name in indices}
        return DeviceBatch(self.layout, indices, arrays, tuple(own for own in passes if own.tasks))
