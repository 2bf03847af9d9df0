"""Parts declare the arrays that they take and give, and are held to it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from multihead.core.errors import SpecError, listing


@dataclass(frozen=True)
class Spec:
    """An array's dtype and its axes, each a name or a fixed size.

    Axes of one name have one size within a batch. A `target` array is needed for the loss alone,
    and is absent in prediction. An `optional` one may be absent from any batch, and a reader need not give it.
    """

    dtype: str
    axes: tuple[str | int, ...]
    target: bool = False
    optional: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "axes", (self.axes,) if isinstance(self.axes, str) else tuple(self.axes))

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.axes))}]"


Specs = Mapping[str, Spec]

TOKEN_SPECS: Specs = {
    "token_ids": Spec("int64", ("tokens",)),
    "segment_ids": Spec("int64", ("tokens",)),
    "offsets": Spec("int64", ("bounds",)),
}
TOKEN_STATES = Spec("float32", ("tokens", "width"))
FIRST_TOKEN = Spec("float32", ("sequences", "width"))
EMBEDDING_TABLE = Spec("float32", ("vocabulary", "embedding"))
BACKBONE_SPECS: Specs = {"token_states": TOKEN_STATES, "first_token": FIRST_TOKEN, "embedding_table": EMBEDDING_TABLE}
# Document `i` is read in the sequences from `window_offsets[i]` up to `window_offsets[i + 1]`.
WINDOW_OFFSETS = "window_offsets"
# Each label's probability, in a batch where the data gives soft labels.
LABEL_SHARES = Spec("float32", ("sequences", "labels"), target=True, optional=True)
# The array of a teacher's answers, for a head's `soft_loss`.
SOFT_TARGETS = "soft_targets"
# How the scores of a document's windows become its own: see `heads.pooling`.
WindowRule = Literal["mean_and_max", "midrange"]


def by_document(specs: Specs) -> Specs:
    """The specs for texts that are read in windows: what was given for each sequence is given for each document."""
    renamed = {
        name: replace(spec, axes=tuple("documents" if axis == "sequences" else axis for axis in spec.axes))
        for name, spec in specs.items()
    }
    return renamed | {WINDOW_OFFSETS: Spec("int64", ("document_bounds",))}


def reader_inputs(head: Any, given: Collection[str]) -> Specs:
    """What a head takes from a reader that gives the arrays of these names."""
    specs: Specs = head.inputs_attrs.get("reader", {})
    return by_document(specs) if WINDOW_OFFSETS in given and getattr(head, "combines_windows", False) else specs


def mismatches(needs: Specs, gives: Specs, taker: str, giver: str) -> list[str]:
    """One sentence for each array that the taker needs and the giver does not give in that form."""
    found = []
    for name, need in needs.items():
        given = gives.get(name)
        if given is None and need.optional:
            continue
        if given is None:
            found.append(f"{taker} needs {name!r} as {need}, but {giver} gives only: {listing(gives)}.")
        elif (given.dtype, given.axes) != (need.dtype, need.axes):
            found.append(f"{taker} needs {name!r} as {need}, but {giver} gives it as {given}.")
        elif given.target and not need.target:
            found.append(f"{taker} needs {name!r} to predict, but {giver} gives it only as a target.")
    return found


def check_io(task: str, reader: Any, backbone: Any, head: Any) -> None:
    """Checks backbone against reader, head against reader and head against backbone, and raises once for all."""
    the_reader = f"the reader {type(reader).__name__}"
    the_backbone = f"the backbone {type(backbone).__name__}"
    the_head = f"the head {type(head).__name__}"
    from_reader = reader_inputs(head, reader.outputs_attr)
    problems = [
        *mismatches(backbone.inputs_attr, reader.outputs_attr, the_backbone, the_reader),
        *mismatches(from_reader, reader.outputs_attr, the_head, the_reader),
        *mismatches(head.inputs_attrs.get("backbone", {}), backbone.outputs_attr, the_head, the_backbone),
    ]
    problems += [
        f"{the_backbone} declares {name!r}, but has no attribute or method of that name to give it. Define one."
        for name in head.inputs_attrs.get("backbone", {})
        if name in backbone.outputs_attr and name not in BACKBONE_SPECS and not hasattr(backbone, name)
    ]
    if problems and WINDOW_OFFSETS in reader.outputs_attr and WINDOW_OFFSETS not in from_reader:
        problems.append(
            f"{the_head} does not combine a text's windows. Drop the reader's `windows`; or, if the head's scores "
            "come from SentenceHead.forward, set `combines_windows = True` on its class."
        )
    if problems:
        lines = "".join(f"\n  - {problem}" for problem in problems)
        raise SpecError(f"The parts of task {task!r} do not fit:{lines}\nPair a reader and a head of one kind of task.")


def check_arrays(arrays: Mapping[str, Any], specs: Specs, giver: str, *, targets: bool = True) -> None:
    """Holds a batch's arrays to what their giver declared. Its `offsets` settle the number of `sequences`."""
    sizes = {"sequences": (len(arrays["offsets"]) - 1, "offsets")}
    problems = []
    for name, spec in specs.items():
        if (spec.target and not targets) or (spec.optional and name not in arrays):
            continue
        array = arrays.get(name)
        if not hasattr(array, "dtype") or array is None:
            problems.append(f"{name!r} is {'missing' if array is None else 'not an array'}; it should be {spec}.")
            continue
        dtype, shape = str(array.dtype), list(array.shape)
        if dtype != spec.dtype or len(shape) != len(spec.axes):
            problems.append(f"{name!r} is {dtype}{shape}; it should be {spec}.")
            continue
        for axis, size in zip(spec.axes, shape, strict=True):
            expected, witness = (axis, "its spec") if isinstance(axis, int) else sizes.setdefault(axis, (size, name))
            if size != expected:
                problems.append(f"{name!r} has {size} along the axis {axis!r}, where {witness} has {expected}.")
    if problems:
        lines = "".join(f"\n  - {problem}" for problem in problems)
        raise SpecError(f"A batch from {giver} is not as declared:{lines}\nMend the arrays, or their specs.")
