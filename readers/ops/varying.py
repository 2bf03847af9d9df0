"""Examples that ops change anew on every pass. Each keeps its record, to be parsed again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from multihead.core.errors import DataError, listing
from multihead.core.notes import Notes
from multihead.core.records import Example, Record
from multihead.readers.cells.kinds import convert_cells
from multihead.readers.cells.values import are_equal
from multihead.readers.columns import Column, values_of
from multihead.readers.ops.pipeline import BoundOp, augment_record


class Parser(Protocol):
    """The part of a reader that makes an example of a record."""

    def columns(self) -> Sequence[Column]: ...

    def parse(self, values: Mapping[str, Any], where: str, notes: Notes) -> Example | None: ...


@dataclass(frozen=True)
class Origin:
    """What it takes to parse an example anew: its record, the steps that it has yet to go through, and its keys."""

    record: Record
    steps: Sequence[BoundOp]
    keys: Mapping[str, Any]
    parsed: Example
    parser: Parser | None  # if its file has options of its own


@dataclass(frozen=True, slots=True)
class VaryingExample(Example):
    origin: Origin | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class LabelExample(Example):
    """An example that is made of a label's name. It comes from no record, so the ops leave it as it is."""


def origins_of(examples: Sequence[Example]) -> dict[str, Origin | None]:
    return {example.where: example.origin for example in examples if isinstance(example, VaryingExample)}


def with_origins(examples: list[Example], origins: Mapping[str, Origin | None]) -> list[Example]:
    """Gives their origins back to examples that were built anew."""
    if not origins:
        return examples
    return [
        e if isinstance(e, VaryingExample) else VaryingExample(e.inputs, e.target, e.where, e.id, origins.get(e.where))
        for e in examples
    ]


def varied(example: Example, seed: int, parser: Parser) -> Example:
    """The example as the ops leave it on one pass."""
    if isinstance(example, LabelExample):
        return example
    origin = example.origin if isinstance(example, VaryingExample) else None
    if origin is None:
        raise DataError(f"{example.where or 'An example'} has no record to augment. Use the examples of `read`.")
    record = augment_record(origin.steps, origin.record, seed)
    parser, values = origin.parser or parser, values_of(record, origin.keys)
    try:
        new = parser.parse(convert_cells(parser.columns(), values, record.where), record.where, Notes())
    except DataError as error:
        names = listing(step.op.name for step in origin.steps if step.op.every_pass)
        raise DataError(
            f"{error}\nThe record was sound before {names} ran. Check the `inputs` and `outputs`."
        ) from None
    if new is None or (new.target is None and origin.parsed.target is not None):
        return example
    # Whatever `link` made of the example stays, unless the ops changed that very part.
    changed = {key: value for key, value in new.inputs.items() if not are_equal(value, origin.parsed.inputs.get(key))}
    target = example.target if are_equal(new.target, origin.parsed.target) else new.target
    return replace(example, inputs={**example.inputs, **changed}, target=target)
