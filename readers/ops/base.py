"""The four kinds of op. Each wraps a plain function, or is subclassed with an `apply` of its own."""

from collections.abc import Callable, Mapping
from typing import Any

from multihead.core.batch import Mode
from multihead.core.errors import ConfigError, listing
from multihead.core.options import Configurable
from multihead.core.registry import OPS

Key = str | int


def _listed(value: Any) -> tuple[Any, ...]:
    return () if value is None else (value,) if isinstance(value, str | int) else tuple(value)


class Op(Configurable):
    """A step that gets the values of a record's `inputs`, in order, and whose results go to its `outputs`.

    A key is a column's name or index, or the reader's own name for a column, such as `text` or `label`. With no
    `inputs` the op reads the reader's first text, and with no `outputs` it writes over its inputs.
    """

    possible_modes: tuple[Mode, ...] = ("train", "eval", "predict")
    default_inputs: tuple[Key, ...] = ()
    changes_count = False
    every_pass = False

    def __init__(
        self,
        function: Callable[..., Any] | None = None,
        *,
        inputs: Key | list[Key] | None = None,
        outputs: Key | list[Key] | None = None,
        modes: Mode | list[Mode] | None = None,
    ) -> None:
        self._function = function
        self.inputs: tuple[Key, ...] = _listed(inputs) or self.default_inputs
        self.outputs: tuple[Key, ...] = _listed(outputs)
        self.modes: tuple[Mode, ...] = self.possible_modes if modes is None else _listed(modes)
        kind = type(self).__name__
        if not isinstance(self, Map | Filter | Expand | Augment):
            raise ConfigError(f"{kind} is no kind of op. Use or subclass Map, Filter, Expand or Augment.")
        if (function is None) == (type(self).apply is Op.apply):
            raise ConfigError(f"{kind} needs either a function or an `apply` method of its own, and not both.")
        if impossible := [mode for mode in self.modes if mode not in self.possible_modes]:
            reason = "each input must get one output" if self.changes_count else "its results must not be random"
            raise ConfigError(
                f"The op {self.name} cannot run in {impossible[0]} mode, where {reason}. "
                f"Choose its modes from: {listing(self.possible_modes)}."
            )
        if isinstance(self, Filter) and self.outputs:
            raise ConfigError(f"The op {self.name} is a filter, and writes nothing. Remove its `outputs`.")

    @property
    def name(self) -> str:
        """What messages call the op."""
        if self._function is None:
            return OPS.name_of(type(self)).rpartition(":")[2]
        return f"{type(self).__name__}({getattr(self._function, '__name__', type(self._function).__name__)})"

    def apply(self, *values: Any, **extras: Any) -> Any:
        """The op's work on one record. A subclass names its own arguments: `apply(self, text)`, say."""
        return self._function(*values, **extras)  # type: ignore[misc]

    def get_config(self) -> dict[str, Any]:
        return {key: value for key, value in super().get_config().items() if key != "function" or value is not None}


class Map(Op):
    """`apply(*values)` gives the new value, or a tuple with one for each output."""


class Filter(Op):
    """`apply(*values)` says whether to keep the record."""

    possible_modes = ("train", "eval")
    changes_count = True


class Expand(Op):
    """`apply(*values)` gives any number of results like a map's, and each makes a copy of the record."""

    possible_modes = ("train", "eval")
    changes_count = True


class Augment(Op):
    """A map that runs anew on every pass: `apply(*values, rng)` gets a `random.Random` for this example and pass."""

    possible_modes = ("train",)
    every_pass = True


def as_ops(given: Any) -> list[Op]:
    """Ops from their objects or their YAML form: a name, or a mapping of `type` and options."""
    items = [] if given is None else given if isinstance(given, list | tuple) else [given]
    return [_as_op(item) for item in items]


def _as_op(item: Any) -> Op:
    if isinstance(item, Op):
        if not hasattr(item, "modes"):
            raise ConfigError(f"{type(item).__name__}.__init__ must call super().__init__(**options).")
        return item
    if isinstance(item, str):
        return OPS.get(item)()
    if isinstance(item, Mapping) and "type" in item:
        return OPS.get(item["type"])(**{str(key): value for key, value in item.items() if key != "type"})
    raise ConfigError(
        f"{item!r:.80} is not an op. Give a name, a mapping such as {{type: lowercase, inputs: text}}, "
        "or an object such as ops.Map(function)."
    )
