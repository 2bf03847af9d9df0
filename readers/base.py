"""The contract of a reader: records become examples, and examples become batches."""

import copy
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Self

from multihead.core.batch import Mode, TaskBatch
from multihead.core.errors import DataError
from multihead.core.notes import Notes
from multihead.core.options import Configurable, Count, Rate
from multihead.core.records import Example, Schema
from multihead.core.spec import TOKEN_SPECS, Specs
from multihead.readers.columns import Column, pick
from multihead.readers.formats import describe_source, read_records
from multihead.text.tokenizer import Tokenizer


class Reader(Configurable):
    """Reads one kind of task from a path, a list of paths, or records in memory.

    A subclass writes `columns`, `parse` and `collate`, and `learn` if it has labels. `collate` runs only on
    the copy that `bind` returns, from any thread, and must leave it unchanged.
    """

    outputs_attr: Specs = TOKEN_SPECS
    default_max_len = 128
    tokenizer: Tokenizer
    schema: Schema
    max_len: int

    def __init__(
        self,
        source: Any = None,
        *,
        max_len: Count | None = None,
        dev_fraction: Rate = 0.0,
        id: str | int | None = None,
        format: str | None = None,
        encoding: str | None = None,
        header: bool | None = None,
    ) -> None:
        self.source = source
        self.dev_fraction = dev_fraction
        self._id = Column("id", ("id",), id, required=False)
        self._file_options: dict[str, Any] = {"format": format, "encoding": encoding, "header": header}

    def columns(self) -> Sequence[Column]:
        """What `parse` needs from each record."""
        raise NotImplementedError

    def parse(self, values: Mapping[str, Any], where: str, notes: Notes) -> Example | None:
        """One record's example, or None to skip it. Whatever is skipped or repaired is added to `notes`."""
        raise NotImplementedError

    def link(self, examples: list[Example], notes: Notes) -> list[Example]:
        """A last look at a whole labelled data set, for what no single record can tell."""
        return examples

    def learn(self, examples: Sequence[Example]) -> Schema:
        """What the training examples settle, such as the labels."""
        return Schema()

    def check(self, examples: Sequence[Example], notes: Notes) -> None:
        """Notes what a bound reader finds amiss in a dev or test set, such as labels that training lacks."""

    def take(self, given: Mapping[str, Any]) -> Mapping[str, Any] | None:
        """An example's inputs, out of those given to `predict`; None if the task cannot use them."""
        if "text" in given:
            return {"text": given["text"]}
        return {"text": " ".join(given["words"])} if "words" in given else None

    def collate(self, examples: Sequence[Example], mode: Mode, seeds: Sequence[int]) -> TaskBatch:
        """Tokenizes examples into the arrays of `outputs_attr`; those marked as targets are left out to predict.

        A random choice about an example comes from its own seed, so that its batch mates do not matter.
        """
        raise NotImplementedError

    def describe(self, example: Example) -> dict[str, Any]:
        """The example as `multihead inspect --json` prints it."""
        return {**example.inputs, "label": example.target}

    def align(self, example: Example) -> list[tuple[str, str]]:
        """The example's pieces beside their tags, for `inspect` to show; nothing for a task without tags."""
        return []

    @property
    def varies(self) -> bool:
        """Whether some op changes the training examples anew on every pass."""
        return False

    def augment(self, examples: Sequence[Example], seeds: Sequence[int]) -> list[Example]:
        """Training examples as the every-pass ops leave them, given a seed for each example and pass."""
        return list(examples)

    def prepare(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """An input to `predict`, after the maps that run in predict mode and find their inputs in it."""
        return given

    def text_of(self, example: Example) -> Hashable:
        """Equal for two examples that have the same text, whether as a string or as a list of words."""
        return tuple(" ".join((v if isinstance(v, str) else " ".join(v)).split()) for v in example.inputs.values())

    def bind(self, tokenizer: Tokenizer, schema: Schema, max_len: int) -> Self:
        """A copy that can collate. The reader itself stays free for other models."""
        bound = copy.copy(self)
        bound.tokenizer, bound.schema, bound.max_len = tokenizer, schema, max_len
        return bound

    def with_source(self, source: Any) -> Self:
        """A reader with the same options, on other data."""
        return type(self)(**self.get_config() | {"source": source})

    def stream(self, mode: Mode, notes: Notes, like: "Reader | None" = None) -> Iterator[Example]:
        """The examples one by one. Columns that this reader was not told of are also sought where `like` has them."""
        columns = [*self.columns(), self._id]
        hints = {c.key: c.chosen for c in (like.columns() if like else ()) if c.chosen is not None}
        chosen = [*(c.chosen for c in columns if c.chosen is not None), *hints.values()]
        names = {name for c in columns for name in c.names} | {one for one in chosen if isinstance(one, str)}
        by_index = any(isinstance(one, int) for one in chosen)
        options = self._file_options | {"keep_blank": mode == "predict"}
        for record in read_records(self.source, names=names, by_index=by_index, notes=notes, **options):
            values = pick(record, columns, hints, targets=mode != "predict")
            example = self.parse(values, record.where, notes)
            if example is not None:
                yield Example(example.inputs, example.target, record.where, values.get("id"))

    def read(self, mode: Mode = "train", like: "Reader | None" = None) -> list[Example]:
        """All the examples, in file order. Whatever was skipped or repaired is reported once."""
        notes = Notes()
        examples = list(self.stream(mode, notes, like))
        if mode != "predict":
            if not examples:
                raise DataError(f"{describe_source(self.source)} has no examples. Check the path and the format.")
            examples = self.link(examples, notes)
        notes.report()
        return examples
