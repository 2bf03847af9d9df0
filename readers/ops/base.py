"""The four kinds of op. Each wraps a plain function, or is subclassed with an `apply` of its own."""

from collections.abc import Callable, Mapping
from typing import Any

from multihead.core.batch import Mode
from multihead.core.errors import ConfigError, listing, warn
from multihead.core.options import Configurable, check_options
from multihead.core.registry import OPS

Key = str | int


class Op(Configurable):
    """A step that gets the values of a record's `inputs`, in order, and whose results go to its `outputs`.

    A key is a column's name or index, or the reader's own name for a column, such as `text` or `label`. With no
    `inputs` the op reads the reader's first text, and with no `outputs` it writes over its inputs.
    """

    possible_modes: tuple[Mode, ...] = ("train", "eval", "predict")
    default_inputs: tuple[Key, ...] = ()
    changes_count = False
    every_pass = False
    _arguments: dict[str, Any]

    def __init__(
        self,
        function: Callable[..., Any] | None = None,
        *,
        inputs: Key | list[Key] | None = None,
        outputs: Key | list[Key] | None = None,
        modes: Mode | list[Mode] | None = None,
    ) -> None:
        self._function = function
        kind = type(self).__name__
        if not isinstance(self, Map | Filter | Expand | Augment):
            raise ConfigError(f"{kind} is no kind of op. Use or subclass Map, Filter, Expand or Augment.")
        if (function is None) == (type(self).apply is Op.apply):
            raise ConfigError(f"{kind} needs either a function or an `apply` method of its own, and not both.")
        self.inputs: tuple[Key, ...] = _resolved(self, "inputs", inputs)
        self.modes: tuple[Mode, ...] = _resolved(self, "modes", modes)
        self.outputs: tuple[Key, ...] = _resolved(self, "outputs", outputs)

    def __setattr__(self, name: str, value: Any) -> None:
        """Setting `inputs`, `outputs` or `modes` later is the same as giving it to the constructor."""
        if name not in ("inputs", "outputs", "modes") or "_arguments" not in vars(self):
            return super().__setattr__(name, value)
        given = check_options(Op, {name: value})[name]
        value = _resolved(self, name, given)
        if value != getattr(self, name):
            if name in self._arguments:
                self._arguments = self._arguments | {name: given}
            else:
                warn(
                    f"{type(self).__name__} takes no `{name}`, so its new value is not saved with the run or the "
                    "model. Give the class a constructor that passes it on."
                )
        return super().__setattr__(name, value)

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


def _resolved(op: Op, option: str, given: Any) -> tuple[Any, ...]:
    """The op's `inputs`, `outputs` or `modes` as a tuple, with its default filled in."""
    items = () if given is None else (given,) if isinstance(given, str | int) else tuple(given)
    if option == "inputs":
        return items or op.default_inputs
    if option == "outputs":
        if items and isinstance(op, Filter):
            raise ConfigError(f"The op {op.name} is a filter, and writes nothing. Remove its `outputs`.")
        return items
    if impossible := [mode for mode in items if mode not in op.possible_modes]:
        reason = "each input must get one output" if op.changes_count else "its results must not be random"
        raise ConfigError(
            f"The op {op.name} cannot run in {impossible[0]} mode, where {reason}. "
            f"Choose its modes from: {listing(op.possible_modes)}."
        )
    return op.possible_modes if given is None else items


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
