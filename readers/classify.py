"""One label for a text, or for a pair of texts."""

import copy
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Self

import numpy as np

from multihead.core.batch import Mode
from multihead.core.errors import ConfigError, DataError, listing, warn
from multihead.core.example_file import Lazily, kept_like, those_with
from multihead.core.notes import Notes
from multihead.core.options import Rate
from multihead.core.records import Example, Schema
from multihead.core.spec import LABEL_SHARES, TOKEN_SPECS, Spec
from multihead.readers.base import Reader
from multihead.readers.cells.labels import (
    NO_LABEL_MARKS,
    LabelNames,
    LabelsOption,
    SoftLabel,
    clean_label,
    expected_labels,
    in_words,
    note_placeholders,
    note_unknown_labels,
    parse_shares,
    placeholders_among,
    shares_of,
)
from multihead.readers.cells.values import as_text, is_list
from multihead.readers.columns import FlagsColumn
from multihead.readers.formats.printed import parse_literal
from multihead.readers.formats.sample import Fit, Sample, Suggestion
from multihead.readers.ops.varying import LabelExample
from multihead.readers.sentence import LabelColumns, SentenceReader
from multihead.text.tokenizer import Tokenizer

_TAG = re.compile(r"O|[BIESLUM](-.+)?")
_OUT_OF_SCOPE = re.compile(r"oos|ood|out.?of.?(scope|domain)|none.of.the.above|(nlu.)?fallback", re.IGNORECASE)
# One more example tells where a label has only a few, and must be told from many others.
_MANY_LABELS, _FEW_EXAMPLES = 10, 50
# Probabilities that were rounded may add up to this much.
_MOST_IN_ALL = 1.1
_BATCH_METHODS = ("augment", "collate", "targets")
_NLI_LABELS = {"entailment", "neutral", "contradiction", "not_entailment", "non-entailment"}


class ClassifyReader(SentenceReader):
    """`label_ids` is -1 for an example whose label is empty, or unknown to the model. A batch with a soft label, which
    gives each label a probability, also has `label_shares`.

    `unknown` is the label to give to texts that fit no class; the data need not have it. `unknown_share` is the share
    of dev's other texts that get it. By default that is fitted to dev's examples of `unknown`, or else 0.02. With
    `learn_names`, a task that has many labels and few examples of each is also trained on the labels' names.
    """

    outputs_attr = {
        **TOKEN_SPECS,
        "label_ids": Spec("int64", ("sequences",), target=True),
        "label_shares": LABEL_SHARES,
    }
    _label_column = FlagsColumn
    _leaves_on_disk = True
    # While a dev or test set is read, the labels that the model can give.
    _trained: tuple[str, ...] = ()

    def __init__(
        self,
        source: Any = None,
        *,
        label: LabelColumns = None,
        labels: LabelsOption = None,
        unknown: str | int | None = None,
        unknown_share: Rate | None = None,
        learn_names: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(source, label=label, **options)  # type: ignore[arg-type]
        self._names, self._learns_names = LabelNames(labels), learn_names
        outside = clean_label(unknown)
        if unknown is not None and outside is None:
            raise ConfigError("`unknown` is empty. Give the label for texts that fit no class, such as out_of_scope.")
        facts = {"unknown": outside and self._names.name(outside, "`unknown`"), "unknown_share": unknown_share}
        self._scope_facts = {key: value for key, value in facts.items() if value is not None}

    def bind(self, tokenizer: Tokenizer, schema: Schema, max_len: int) -> Self:
        # These are not learned, so that a task can set them even if its schema comes from a shared or a saved head.
        return super().bind(tokenizer, replace(schema, facts={**schema.facts, **self._scope_facts}), max_len)

    @classmethod
    def _suggest_tasks(cls, sample: Sample) -> Iterator[Suggestion]:
        texts = cls._texts_in(sample)
        if texts and sample.count_flags().keys() == {1}:
            yield cls._flags_suggestion(sample, f"{len(sample.flags):,} labels, and one for each text")
        for column in sample.text_targets if texts else ():
            marks = _marks_of_no_label(column.labels, pairs=len(texts) > 1)
            labels = Counter({label: count for label, count in column.labels.items() if label not in marks})
            if column.is_label_set(labels) and not any(label.startswith(("[", "{")) for label in labels):
                about = f"{len(labels):,} labels: {listing((f'{label:.30}' for label, _ in labels.most_common()), 4)}"
                about += "".join(f"; {mark} marks a row with no label" for mark in marks)
                about += "".join(f"; is {mark} a class, or no label?" for mark in placeholders_among(labels))
                names = sample.file_of_names(labels), "the names of the numbers"
                outside = next(filter(_OUT_OF_SCOPE.fullmatch, labels), None) if len(labels) > 2 else None
                unknown = outside, "the label for texts that fit no class"
                yield cls._suggestion(texts, column, about, Fit.ANY_VALUES, labels=names, unknown=unknown)

    def parse_target(self, value: Any, where: str) -> str | None:
        if (shares := parse_shares(value, self._names, where, one_hot=True)) is not None:
            return _soft_label(shares, where)
        label = clean_label(as_text(value, where) if is_list(value) else value)
        return None if label is None else self._names.name(label, where)

    def parse(self, values: Mapping[str, Any], where: str, notes: Notes) -> Example:
        items = self._listed(values.get("label"), where)
        # Several numbers keep their spelling, since `[0, 10]` may name a range.
        if is_list(items) and (len(items) < 2 or all(isinstance(item, str) for item in items)):
            values = {**values, "label": items}
        example = super().parse(values, where, notes)
        is_plain = is_list(items) and not isinstance(example.target, SoftLabel)
        if is_plain and len(items) > 1 and not _spans_tagged(example.target or ""):
            notes.add(
                "A list of labels is taken as one label. For a tag per word use the task type sequence_label, "
                "and for several labels per text, multi_label",
                where,
            )
        return example

    def read(self, mode: Mode = "train", like: Reader | None = None) -> list[Example]:
        reader = copy.copy(self)
        if schema := getattr(like, "schema", None):
            reader._trained = (*schema.labels, schema.facts.get("unknown", ""))
        return super(ClassifyReader, reader).read(mode, like)

    def link(self, examples: Sequence[Example], notes: Notes) -> Sequence[Example]:
        several = those_with(lambda example: len((example.target or "").split()) > 1, examples)
        tagged = those_with(lambda example: _spans_tagged(example.target), several)
        aligned = those_with(lambda e: len(e.target.split()) == len(e.inputs["text"].split()), several)
        # Plain tags look like any words, so only the whole set's lengths can give them away.
        if not tagged and len(aligned) > 0.8 * len(several) and len(aligned) > len(examples) / 2:
            tagged = aligned
        if tagged:
            what = "A label looks like a sequence of tags. For a tag per word, use the task type sequence_label"
            notes.add(what, tagged[0].where, len(tagged))
        return self._without_marks(super().link(examples, notes), notes)

    def _listed(self, value: Any, where: str) -> Any:
        """The list that a cell spells, or else the cell. A label of the user's or of the model's may have brackets."""
        if not isinstance(value, str) or not isinstance(items := parse_literal(value, where), list):
            return value
        is_flat = all(isinstance(item, str | int | float) for item in items)
        return items if is_flat and value.strip() not in self._names and value.strip() not in self._trained else value

    def _without_marks(self, examples: Sequence[Example], notes: Notes) -> Sequence[Example]:
        """The examples with no target where the label says that there is none."""
        labels = Lazily(lambda: ((e.target, e.where) for e in examples if isinstance(e.target, str)))
        found, classes = dict.fromkeys(label for label, _ in labels), self._trained or self._names.fixed or ()
        meant = {*classes, str(self._scope_facts.get("unknown", ""))}
        pairs = any("text_b" in example.inputs for example in examples)
        marks = NO_LABEL_MARKS if classes else _marks_of_no_label(found, pairs=pairs)
        marks = [mark for mark in marks if mark in found and mark not in meant]
        for label, where in labels if marks else ():
            if label in marks:
                notes.add(f"The label {label!r} is read as no label. If it is a class, list it in `labels`", where)
        if not classes:
            note_placeholders(labels, {*meant, *marks}, notes)
        unmarked = (replace(e, target=None) if e.target in marks else e for e in examples)
        return kept_like(examples, unmarked) if marks else examples

    def learn_targets(self, labelled: Sequence[Example]) -> Schema:
        plain = (example.target for example in labelled if not isinstance(example.target, SoftLabel))
        soft = (example.target for example in labelled if isinstance(example.target, SoftLabel))
        schema = self._names.schema(chain(plain, expected_labels(soft)))
        if len(schema.labels) == 1:
            warn(f"Every example has the label {schema.labels[0]!r}, so there is nothing to learn. Check `label`.")
        return schema

    def _label_examples(self, examples: Sequence[Example]) -> list[Example]:
        if not self._learns_names or len(self.schema.labels) < _MANY_LABELS:
            return []
        # A subclass that makes its own batches may need more of an example than a name has, such as its id.
        if any(getattr(type(self), name) is not getattr(ClassifyReader, name) for name in _BATCH_METHODS):
            return []
        if not all(example.inputs.keys() == {"text"} for example in examples):
            return []
        counts = Counter(example.target for example in examples if isinstance(example.target, str))
        unknown = self.schema.facts.get("unknown")
        rare = (label for label in self.schema.labels if 0 < counts[label] < _FEW_EXAMPLES and label != unknown)
        texts = {label: text for label in rare if (text := in_words(label))}
        return [LabelExample({"text": text}, label, f"The label {label!r}") for label, text in texts.items()]

    def check(self, examples: Sequence[Example], notes: Notes) -> None:
        super().check(examples, notes)
        exempt = (None, self.schema.facts.get("unknown"))
        labels = ((example.target, example.where) for example in examples if example.target not in exempt)
        note_unknown_labels("Labels", labels, self._label_index, notes)

    def _target_of(self, prediction: Mapping[str, Any]) -> Any:
        return prediction.get("label")

    def targets(self, examples: Sequence[Example]) -> dict[str, np.ndarray]:
        ids = np.array([self._label_index.get(example.target, -1) for example in examples], np.int64)
        if not any(isinstance(example.target, SoftLabel) for example in examples):
            return {"label_ids": ids}
        rows = [shares_of(example.target or ()) for example in examples]
        shares = np.array([[row.get(label, 0.0) for label in self._label_index] for row in rows], np.float32)
        return {"label_ids": ids, "label_shares": shares}

    def describe(self, example: Example) -> dict[str, Any]:
        soft = {"probabilities": example.target.shares} if isinstance(example.target, SoftLabel) else {}
        return super().describe(example) | soft


def _soft_label(shares: Mapping[str, float], where: str) -> SoftLabel | None:
    """Probabilities that add up to less than 1, as those of the few likeliest labels do, are scaled up."""
    if (total := sum(shares.values())) > _MOST_IN_ALL:
        raise DataError(
            f"{where}: the labels' probabilities add up to {total:.3g}. Make them add up to 1; or, if several labels "
            "may apply to a text, use the task type multi_label."
        )
    if not total:
        return None
    return SoftLabel(max(shares, key=shares.__getitem__)).with_shares({k: v / total for k, v in shares.items()})


def _marks_of_no_label(labels: Collection[str], *, pairs: bool) -> Sequence[str]:
    """Those of the labels that plainly stand for none: in data on entailment, or where no row has another."""
    others = set(labels) - set(NO_LABEL_MARKS)
    plain = others <= _NLI_LABELS or (pairs and others == {"0", "1", "2"})
    return [mark for mark in NO_LABEL_MARKS if plain and mark in labels]


def _spans_tagged(label: str) -> bool:
    tags = label.split()
    return len(tags) > 1 and all(map(_TAG.fullmatch, tags))
