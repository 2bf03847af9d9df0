"""Reads a text with any number of choices, one of which is right."""

import re
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from multihead.core.batch import Mode, TaskBatch, Tokens, offsets_of
from multihead.core.errors import DataError, listing
from multihead.core.notes import Notes
from multihead.core.records import Example, Record
from multihead.core.spec import SOFT_TARGETS, TOKEN_SPECS, Spec
from multihead.readers.base import Reader
from multihead.readers.cells.labels import LabelNames, LabelsOption, clean_label
from multihead.readers.cells.values import as_text, is_empty, is_list
from multihead.readers.columns import HEAD, Column, Picker, RawColumn, Several, find, union, value_of
from multihead.readers.formats.printed import parse_literal
from multihead.readers.formats.sample import Fit, Sample, Suggestion
from multihead.text.truncation import fit

Columns = str | int | Annotated[list[str | int], Field(min_length=1)] | None

_TEXT_NAMES = ("text", "question", "premise", "context", "sentence", "query", "goal")
_CHOICES_NAMES = ("choices", "options", "endings", "candidates")
_LABEL_NAMES = ("label", "answer", "answerkey", "answer_key", "answer_index", "correct", "gold")
# As in choice1, option_a, ending0, answerB, or a bare A.
_ONE_CHOICE = re.compile(r"(?:(?:choice|option|ending|hypothesis|answer|sol(?:ution)?)[ _-]?(?:\d+|[a-z]))|[a-h]")


class _Place(int):
    """A label that has been found among its row's choices."""


class MultipleChoiceReader(Reader):
    """`choices` is a column of lists, or a list of columns. Several columns as `text` are joined.

    A label is the right choice's index from 0, its letter or its text; `labels` gives other names to the places. An
    example's target is the index. Each choice is a sequence, paired with the text: example `i` has the sequences from
    `choice_bounds[i]` up to `choice_bounds[i + 1]`, and `choice_shares` is 1 for the right ones.
    """

    outputs_attr = {
        **TOKEN_SPECS,
        "choice_bounds": Spec("int64", ("example_bounds",), target=True),
        "choice_shares": Spec("float32", ("sequences",), target=True),
    }

    def __init__(
        self,
        source: Any = None,
        *,
        text: Columns = None,
        choices: Columns = None,
        label: str | int | None = None,
        labels: LabelsOption = None,
        **options: Any,
    ) -> None:
        super().__init__(source, **options)
        self._columns = [
            RawColumn("text", _TEXT_NAMES, Several(text) if isinstance(text, list) else text, kind="text"),
            RawColumn(
                "choices", _CHOICES_NAMES, Several(choices) if isinstance(choices, list) else choices, kind="texts"
            ),
            Column("label", _LABEL_NAMES, label, target=True),
        ]
        self._names = LabelNames(labels)

    @classmethod
    def _suggest_tasks(cls, sample: Sample) -> Iterator[Suggestion]:
        found, keys = sample.find(cls().columns()), _choice_columns(sample.columns)
        choices = [found["choices"]] if "choices" in found else [c for c in sample.fields if c.key in keys]
        texts = [column for column in sample.fields if column.name in _TEXT_NAMES]
        # Choices that are the same in every row are classes.
        differ = any(column.values.count(column.values[0]) < len(column.values) for column in choices)
        if texts and "label" in found and differ and not any(column.numbers for column in choices):
            options = {"text": _one_or_all([c.key for c in texts]), "choices": _one_or_all([c.key for c in choices])}
            options["label"], numbers = found["label"].key, sorted(found["label"].numbers)
            if numbers and numbers == list(range(1, len(numbers) + 1)):
                options["labels"] = list(map(int, numbers))
            about, reasons = "a text, and choices of which one is right", {"labels": "the choices are counted from 1"}
            yield Suggestion("", about, Fit.EVERY_COLUMN, texts, [found["label"], *choices], options, reasons)

    def columns(self) -> Sequence[Column]:
        return self._columns

    def parse(self, values: Mapping[str, Any], where: str, notes: Notes) -> Example:
        choices, keys = _choices(values["choices"], where)
        label = values.get("label")
        target = None if is_empty(label) else self._index(label, choices, keys, where)
        return Example({"text": as_text(values["text"], where), "choices": choices}, target)

    def link(self, examples: Sequence[Example], notes: Notes) -> Sequence[Example]:
        for example in examples:
            if example.target is None:
                notes.add("A row with an empty label adds nothing to this task's loss or score", example.where)
            elif example.inputs["choices"].count(example.inputs["choices"][example.target]) > 1:
                notes.add("A row has its right choice twice, and only one of them counts", example.where)
        return examples

    def take(self, given: Mapping[str, Any]) -> Mapping[str, Any] | None:
        return {key: given[key] for key in ("text", "choices")} if {"text", "choices"} <= given.keys() else None

    def collate(self, examples: Sequence[Example], mode: Mode, seeds: Sequence[int]) -> TaskBatch:
        counts = [len(example.inputs["choices"]) for example in examples]
        owners, bounds = np.repeat(np.arange(len(examples)), counts), offsets_of(counts)
        texts = [examples[owner].inputs["text"] for owner in owners.tolist()]
        choices = [choice for example in examples for choice in example.inputs["choices"]]
        sequences, cut = fit(self.tokenizer, texts, choices, self.max_len)
        shares = np.zeros(len(owners), np.float32)
        shares[[at + e.target for at, e in zip(bounds, examples, strict=False) if e.target is not None]] = 1
        fields = {} if mode == "predict" else {"choice_bounds": bounds, "choice_shares": shares}
        return TaskBatch(examples, Tokens.pack(sequences), fields, owners, bounds, sorted(set(owners[cut].tolist())))

    def soft_fields(self, batch: TaskBatch, targets: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return {"choice_bounds": batch.details, SOFT_TARGETS: np.concatenate(targets).astype(np.float32)}

    def _index(self, label: Any, choices: Sequence[str], keys: Sequence[str], where: str) -> int:
        """`keys` are the row's own names for its choices."""
        if isinstance(label, _Place):
            return int(label)
        label = self._names.name(clean_label(label) or "", where)
        for names in [self._names.fixed] if self._names.fixed else _spellings(choices, keys):
            if label in names[: len(choices)]:
                return names.index(label)
        raise DataError(
            f"{where}: the label {label!r:.60} is none of the {len(choices)} choices ({listing(choices, 3):.120}).\n"
            "Give the right one's index from 0, its letter or its text. To count from 1, set `labels: [1, 2, ...]`."
        )

    def _join_rows(
        self, records: Iterator[Record], picker: Picker, id: str | int | None, notes: Notes, *, labelled: bool
    ) -> Iterator[Record]:
        records = _with_choices_gathered(records, picker)
        return _with_labels_settled(records, picker, notes) if labelled and not self._names.fixed else records

    def _scoring_cost(self, inputs: Mapping[str, Any]) -> int:
        """The text is read once more with each choice. The server asks before it has checked the inputs."""
        choices = inputs.get("choices")
        return len(str(inputs.get("text", ""))) * len(choices) if isinstance(choices, list) else 0

    def _target_of(self, prediction: Mapping[str, Any]) -> Any:
        return prediction.get("choice")


def _spellings(choices: Sequence[str], keys: Sequence[str]) -> list[Sequence[str | None]]:
    """The ways in which a label may name each choice. By its text comes last."""
    places = range(len(choices))
    letters = [[alphabet[at] for at in places[:26]] for alphabet in (string.ascii_uppercase, string.ascii_lowercase)]
    return [keys, list(map(str, places)), *letters, list(map(clean_label, choices))]


def _with_choices_gathered(records: Iterator[Record], picker: Picker) -> Iterator[Record]:
    """Columns that are named as single choices become one, unless the record has a list of them."""
    seen, keys = None, Several()
    for record in records:
        if record.columns != seen:
            seen = record.columns
            keys = Several(() if "choices" in picker.locate(record) else _choice_columns(seen))
        yield Record({**record.values, "choices": value_of(record, keys)}, seen, record.where) if keys else record


def _with_labels_settled(records: Iterator[Record], picker: Picker, notes: Notes) -> Iterator[Record]:
    """A label such as 2 may be an index or a choice's text. It is the text only if that alone fits a file's rows."""
    head = list(islice(records, HEAD))
    keys = picker.locate(union(head)) if head else {}
    if not keys.keys() >= {"text", "choices", "label"}:
        yield from chain(head, records)
        return
    if picker.is_by_default("text") and keys["text"] != (passage := find(head[0], "context") or keys["text"]):
        notes.add(
            f"The column {passage!r} is not read. To read it, set `text: [{passage}, {keys['text']}]`", head[0].where
        )

    def readings(record: Record) -> list[int | None]:
        label = clean_label(value_of(record, keys["label"]))
        spellings = _spellings(*_choices(value_of(record, keys["choices"]), record.where))
        return [names.index(label) if label and label in names else None for names in spellings]

    rows = [readings(record) for record in head if not is_empty(value_of(record, keys["label"]))]
    fitting = [reading for reading in zip(*rows, strict=True) if None not in reading]
    by_text = bool(rows) and fitting == [tuple(row[-1] for row in rows)]
    if len(set(fitting)) > 1:
        what = "The labels could be the choices' places or their texts, and were taken for places"
        notes.add(f"{what}. To say so, set `labels`", head[0].where)
    for record in chain(head, records):
        place = readings(record)[-1] if by_text else None
        yield record if place is None else replace(record, values={**record.values, keys["label"]: _Place(place)})


def _choice_columns(columns: Sequence[Any]) -> list[Any]:
    """In the order of their names, since JSON's keys may come in any."""
    keys = [key for key in columns if _ONE_CHOICE.fullmatch(str(key).strip().lower())]
    return sorted(keys, key=lambda key: (len(key), key.lower())) if len(keys) > 1 else []


def _one_or_all(keys: list[Any]) -> Any:
    return keys if len(keys) > 1 else keys[0]


def _choices(cell: Any, where: str) -> tuple[list[str], list[str]]:
    """The choices' texts, and their own names if they have any. Empty ones at the end are columns that are not used."""
    given = parse_literal(cell, where, maybe_text=False)
    keys: Iterable[Any] = ()
    if isinstance(given, Mapping):  # by name, or as a list of texts beside one of names
        keys, given = (given.get("label", ()), given["text"]) if "text" in given else (given, list(given.values()))
    elif is_list(given) and all(isinstance(item, Mapping) and "text" in item for item in given):
        keys, given = [item.get("label") for item in given], [item["text"] for item in given]
    choices = [as_text(choice, where) for choice in given] if is_list(given) else []
    while choices and is_empty(choices[-1]):
        choices.pop()
    if not choices:
        raise DataError(f'{where}: the choices are {cell!r:.60}. Give a list of texts, as in ["yes", "no"].')
    return choices, list(map(str, keys))
