"""Any number of labels for a text, or for a pair of texts."""

import copy
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from numbers import Real
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from multihead.core.batch import Mode
from multihead.core.errors import DataError
from multihead.core.example_file import Lazily
from multihead.core.notes import Notes
from multihead.core.records import Example, Schema
from multihead.core.spec import TOKEN_SPECS, Spec
from multihead.readers.base import Reader
from multihead.readers.cells.labels import (
    LabelNames,
    LabelsOption,
    SoftLabels,
    clean_label,
    expected_labels,
    note_placeholders,
    note_unknown_labels,
    parse_shares,
    shares_of,
)
from multihead.readers.cells.values import is_list
from multihead.readers.columns import FlagsColumn
from multihead.readers.formats.printed import parse_labels, parse_literal
from multihead.readers.formats.sample import Fit, Sample, Suggestion
from multihead.readers.sentence import LabelColumns, SentenceReader

_SEPARATORS = re.compile("[,;|\x02]")
_FRACTION = re.compile(r"0\.[0-9]+")
_NUMBERS = re.compile(r"[0-9\s]+")


class MultiLabelReader(SentenceReader):
    """A target is a list of labels. An empty list says that none applies; an empty cell says nothing.

    A row of `label_flags` is all -1 for an example that says nothing, and has a soft label's probabilities.
    """

    outputs_attr = {**TOKEN_SPECS, "label_flags": Spec("float32", ("sequences", "labels"), target=True)}
    label_names = ("labels", "label")
    _label_column = FlagsColumn
    _leaves_on_disk = True
    _record_options = (*SentenceReader._record_options, "separator")

    def __init__(
        self,
        source: Any = None,
        *,
        label: LabelColumns = None,
        labels: LabelsOption = None,
        separator: Annotated[str, Field(min_length=1)] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(source, label=label, **options)  # type: ignore[arg-type]
        self._names = LabelNames(labels)
        self._separator = separator

    @classmethod
    def _suggest_tasks(cls, sample: Sample) -> Iterator[Suggestion]:
        texts, reader = cls._texts_in(sample), cls()
        if texts and (counts := sample.count_flags()) and counts.keys() != {1}:
            yield cls._flags_suggestion(sample, f"{len(sample.flags):,} labels, and up to {max(counts)} for a text")
        for column in sample.text_targets if texts else ():
            try:
                rows = [reader.parse_target(value, "") for value in column.filled]
            except DataError:
                continue
            labels = Counter(label for row in rows for label in row)
            several = [row for row in rows if len(row) > 1]
            if not (several and column.is_label_set(labels)) or any(label.startswith("[") for label in labels):
                continue
            # A comma may also be part of one label, or of a number. Real labels come in other company too.
            company = Counter(label for row in set(map(tuple, rows)) for label in row)
            mixing = sum(all(company[label] > 1 for label in row) for row in several) >= len(several) / 2
            decimals = column.numbers and (len(several) > len(rows) / 2 or len({row[1] for row in several}) < 4)
            listed = column.name == "labels" or any(is_list(reader._listed(value, "")) for value in column.filled)
            if listed or (mixing and not decimals):
                about = f"{len(labels):,} labels, and up to {max(map(len, rows))} for a text"
                names = sample.file_of_names(labels), "the names of the numbers"
                yield cls._suggestion(texts, column, about, Fit.SPECIAL_VALUES, labels=names)

    def stream(self, mode: Mode, notes: Notes, like: Reader | None = None) -> Iterator[Example]:
        reader = copy.copy(self)
        if self._separator is None and isinstance(like, MultiLabelReader):
            reader._separator = like._separator
        return super(MultiLabelReader, reader).stream(mode, notes, like)

    def parse_target(self, value: Any, where: str) -> list[str]:
        if (shares := parse_shares(value, self._names, where, one_hot=False)) is not None:
            if (
                len(self._names.fixed or ()) == 2
                and is_list(items := self._listed(value, where))
                and all(isinstance(item, Real) for item in items)
            ):
                raise DataError(
                    f"{where}: {value!r:.60} looks like two probabilities, but [0, 1] could not be told from two "
                    "labels' numbers.\nGive each with its label's name, as a mapping."
                )
            return SoftLabels(label for label, share in shares.items() if share >= 0.5).with_shares(shares)
        value = self._listed(value, where)
        parts = self._split(value) if isinstance(value, str) else value if is_list(value) else [value]
        if any(is_list(part) or isinstance(part, Mapping) for part in parts):
            raise DataError(f"{where}: the labels are {value!r:.60}. Give a list of names, or names between commas.")
        labels = [label for label in map(clean_label, parts) if label is not None]
        truths = len(labels) > 1 and all(isinstance(part, bool | np.bool_) for part in parts)
        if truths or (len(labels) > 2 and set(labels) <= {"0", "1"}):
            return [self._names.name(str(index), where) for index, flag in enumerate(labels) if flag in ("1", "True")]
        if labels in (["0", "0"], ["1", "1"]) or (labels == ["1", "0"] and len(self._names.fixed or ()) == 2):
            raise DataError(
                f"{where}: {value!r:.60} looks like two flags, but two of them cannot be told from two labels' "
                "numbers.\nList the names or the numbers of the labels that apply, in their order."
            )
        names = dict.fromkeys(self._names.name(label, where) for label in labels)
        return sorted(names) if isinstance(parts, set | frozenset) else list(names)

    def link(self, examples: Sequence[Example], notes: Notes) -> Sequence[Example]:
        if self._names.fixed is None:
            labels = Lazily(lambda: ((label, example.where) for example in examples for label in example.target or ()))
            note_placeholders(labels, (), notes)
            if shares := [where for label, where in labels if _FRACTION.fullmatch(label)]:
                what = (
                    "A label is a fraction. If the cell lists each label's probability, name the labels with `labels`"
                )
                notes.add(what, shares[0], len(shares))
            if self._separator is None and (odd := [pair for pair in labels if pair[0].startswith(("[", "{"))]):
                what = f"A label starts with a bracket ({odd[0][0]!r:.40}), so its cell may be a list that was misread"
                remedy = "Write lists as JSON; if the bracket is part of the name, set `separator` or `labels`"
                notes.add(f"{what}. {remedy}", odd[0][1], len(odd))
        return super().link(examples, notes)

    def learn_targets(self, labelled: Sequence[Example]) -> Schema:
        plain = (label for e in labelled if not isinstance(e.target, SoftLabels) for label in e.target)
        soft = (example.target for example in labelled if isinstance(example.target, SoftLabels))
        schema = self._names.schema(chain(plain, expected_labels(soft)))
        if labelled and not schema.labels:
            raise DataError(f"{labelled[0].where}: no row has any label. Set `label` to the column that holds them.")
        return replace(schema, facts={**schema.facts, "examples": len(labelled)})

    def _targets_conflict(self, one: Any, other: Any) -> bool:
        return set(one) != set(other)

    def _facts_with_new_labels(self, saved: Schema, learned: Schema) -> Mapping[str, Any]:
        return {**saved.facts, "examples": max(schema.facts.get("examples", 0) for schema in (saved, learned))}

    def check(self, examples: Sequence[Example], notes: Notes) -> None:
        super().check(examples, notes)
        labels = ((label, example.where) for example in examples for label in example.target or ())
        note_unknown_labels("Labels", labels, self._label_index, notes)

    def targets(self, examples: Sequence[Example]) -> dict[str, np.ndarray]:
        flags = np.zeros((len(examples), len(self._label_index)), np.float32)
        for row, example in zip(flags, examples, strict=True):
            if example.target is None:
                row[:] = -1
            else:
                shares = {label: p for label, p in shares_of(example.target).items() if label in self._label_index}
                row[[self._label_index[label] for label in shares]] = list(shares.values())
        return {"label_flags": flags}

    def describe(self, example: Example) -> dict[str, Any]:
        soft = {"probabilities": example.target.shares} if isinstance(example.target, SoftLabels) else {}
        return super().describe(example) | soft

    def _target_of(self, prediction: Mapping[str, Any]) -> Any:
        return prediction.get("labels")

    def _label_key(self, target: Any) -> str:
        return repr(sorted(target))

    def _listed(self, value: Any, where: str) -> Any:
        """The list that a cell spells, or else the cell. A label of the user's own may have brackets."""
        if not isinstance(value, str) or value.strip() in self._names:
            return value
        return parse_labels(value, where) if self._separator is None else parse_literal(value, where, maybe_text=False)

    def _split(self, text: str) -> list[str]:
        if self._separator is not None:
            return text.split(self._separator)
        if text.strip() in (self._names.fixed or ()):
            return [text]
        return text.split() if _NUMBERS.fullmatch(text) else _SEPARATORS.split(text)
