"""Reads a text with labelled spans of its characters, which may nest and overlap."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from multihead.core.batch import Mode, TaskBatch
from multihead.core.errors import DataError, listing
from multihead.core.notes import Notes
from multihead.core.records import Example, Record, Schema
from multihead.core.spec import Spec
from multihead.decoding.spans import overlaps_among
from multihead.readers.cells.kinds import split_cell
from multihead.readers.cells.labels import LabelNames, LabelsOption, note_unknown_labels
from multihead.readers.cells.spans import SPAN_NAMES, WholeText, holds_spans, over_words, parse_spans
from multihead.readers.cells.values import as_text
from multihead.readers.columns import Column, Picker, RawColumn
from multihead.readers.formats import describe_source
from multihead.readers.formats.conll import SPAN_TAG
from multihead.readers.formats.sample import Fit, Sample, Suggestion
from multihead.readers.formats.span_rows import SPAN_SPLITTER, with_spans_read
from multihead.readers.sentence import TEXT_NAMES
from multihead.readers.words import WORD_SPECS, WordReader
from multihead.text.alignment import Sentence
from multihead.text.schemes import Scheme, Span


class SpansReader(WordReader):
    """`text` and `label` name the columns of the text and the spans. Words with BIO tags serve too.

    An example's target is a tuple of spans of characters. In a batch, `span_words` has the first word of each and the
    one after its last, among all the batch's words, and `span_flags` has its labels.
    """

    outputs_attr = {
        **WORD_SPECS,
        "span_words": Spec("int64", ("marked", 2), target=True),
        "span_flags": Spec("float32", ("marked", "labels"), target=True),
    }

    def __init__(
        self, source: Any = None, *, label: str | int | None = None, labels: LabelsOption = None, **options: Any
    ) -> None:
        super().__init__(source, **options)
        self._text = RawColumn("text", TEXT_NAMES, self._words.chosen, kind="text")
        names = (*SPAN_NAMES, "tags", "ner_tags", "labels", "label")
        self._spans = Column("spans", names, label, option="label", target=True)
        self._names, self._splitter = LabelNames(labels), SPAN_SPLITTER

    @classmethod
    def _suggest_tasks(cls, sample: Sample) -> Iterator[Suggestion]:
        """A tagger does as well where hardly any spans overlap."""
        for column in sample.spans if sample.texts else ():
            rows = sample.spans_in(column)
            if sum(bool(overlaps_among(spans)) for spans in rows) > sum(map(bool, rows)) / 20:
                yield sample.suggestion_for_spans(column, Fit.NAMED_COLUMNS, "; some overlap")

    def columns(self) -> Sequence[Column]:
        return [self._text, self._spans, Column("words", ("words", "tokens"), required=False, target=True)]

    def parse(self, values: Mapping[str, Any], where: str, notes: Notes) -> Example:
        text = as_text(values["text"], where)
        if "spans" not in values:
            return Example({"text": text})
        text, spans = _spelt_by_tags(values, where) or (text, parse_spans(values["spans"], text, where, notes))
        named = {span._replace(label=self._names.name(span.label, where)) for span in spans}
        return Example({"text": text}, tuple(sorted(named)))

    def link(self, examples: Sequence[Example], notes: Notes) -> Sequence[Example]:
        for example in examples:
            places, cut = self.sentence(example).places, Notes()
            over_words(example.target or (), places, example.where, cut)
            what = "Spans that cut a word are learnt as whole words, and count as missed"
            notes.add(what, example.where, cut.counts.total())
        return examples

    def learn(self, examples: Sequence[Example]) -> Schema:
        """`facts` has the words of the `longest` span, and the kinds of `overlaps` that there are."""
        rows = [self._in_words(example, self.sentence(example)) for example in examples]
        schema = self._names.schema(span.label for example in examples for span in example.target or ())
        if not schema.labels:
            raise DataError(f"{describe_source(self.source)} has no spans. Set `label` to the column that holds them.")
        facts = {
            "splitting": SPAN_SPLITTER.to_json(),
            "longest": max((span.end - span.start for spans in rows for span in spans), default=1),
            "overlaps": sorted({kind for spans in rows for kind in overlaps_among(spans)}),
        }
        return replace(schema, facts=facts)

    def _facts_with_new_labels(self, saved: Schema, learned: Schema) -> Mapping[str, Any]:
        longest = max(saved.facts["longest"], learned.facts["longest"])
        overlaps = sorted({*saved.facts["overlaps"], *learned.facts["overlaps"]})
        return {**saved.facts, "longest": longest, "overlaps": overlaps}

    def check(self, examples: Sequence[Example], notes: Notes) -> None:
        labels = ((span.label, example.where) for example in examples for span in example.target or ())
        note_unknown_labels("Labels", labels, self._trained_labels(), notes)

    def collate(self, examples: Sequence[Example], mode: Mode, seeds: Sequence[int]) -> TaskBatch:
        batch = self.collate_words(examples, {})
        if mode == "predict":
            return batch
        aligned, labels_at = batch.details, dict[tuple[int, int], list[int]]()
        for example, sentence, shift in zip(examples, aligned.sentences, aligned.bounds.tolist(), strict=False):
            for start, end, label in self._in_words(example, sentence):
                if label in self._label_index:
                    labels_at.setdefault((shift + start, shift + end), []).append(self._label_index[label])
        flags = np.zeros((len(labels_at), len(self.schema.labels)), np.float32)
        for row, labels in zip(flags, labels_at.values(), strict=True):
            row[labels] = 1
        marked: dict[str, np.ndarray] = {
            "span_words": np.array(list(labels_at), np.int64).reshape(-1, 2),
            "span_flags": flags,
        }
        return replace(batch, fields={"word_firsts": aligned.firsts, "word_bounds": aligned.bounds, **marked})

    def soft_fields(self, batch: TaskBatch, targets: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """A soft target is [first word, further words, labels]. Only the spans that have some chance are passed on."""
        words, shares = [], []
        for target, shift in zip(targets, batch.details.bounds.tolist(), strict=False):
            starts, further = np.nonzero(target.any(axis=2))
            words.append(shift + np.column_stack([starts, starts + further + 1]))
            shares.append(target[starts, further])
        return super().soft_fields(batch, shares) | {"span_words": np.concatenate(words).astype(np.int64)}

    def describe(self, example: Example) -> dict[str, Any]:
        spans = None if example.target is None else [span._asdict() for span in example.target]
        return {"text": example.inputs["text"], "spans": spans}

    def word_labels(self, example: Example) -> Sequence[str]:
        """Brackets open and close each span."""
        sentence = self.sentence(example)
        opening, closing = [""] * len(sentence.words), [""] * len(sentence.words)
        for start, end, label in sorted(self._in_words(example, sentence), key=lambda span: -span.end):
            opening[start] += f"({label}"
            closing[end - 1] += ")"
        return list(map(str.__add__, opening, closing))

    def _in_words(self, example: Example, sentence: Sentence) -> list[Span]:
        return over_words(example.target or (), sentence.places, example.where, Notes())

    def _join_rows(
        self, records: Iterator[Record], picker: Picker, id: str | int | None, notes: Notes, *, labelled: bool
    ) -> Iterator[Record]:
        return with_spans_read(records, picker, "text", "spans", notes, _anchored) if labelled else records

    def _target_of(self, prediction: Mapping[str, Any]) -> Any:
        return tuple(Span(span["start"], span["end"], span["label"]) for span in prediction.get("spans", ()))


def _anchored(text: str, spans: Sequence[Span], where: str) -> tuple[str, list[dict[str, Any]]]:
    """Tied to this text, the spans follow their words through the ops."""
    whole = WholeText(text)
    return text, [span._asdict() | {"text": whole} for span in spans]


def _spelt_by_tags(values: Mapping[str, Any], where: str) -> tuple[str, list[Span]] | None:
    """The text, and the spans of its characters that a tag for each word spells; None if there are no such tags."""
    if holds_spans(values["spans"]) or not (tags := list(map(str, split_cell(values["spans"], where, "tags")))):
        return None
    words = list(map(str, split_cell(values.get("words") or values["text"], where, "words")))
    if len(tags) != len(words):
        return None
    if not all(map(SPAN_TAG.fullmatch, tags)):
        raise DataError(
            f"{where}: the tags {listing(tags, 3)} spell no spans. Rename them to O, B-LOC and so on with map_labels."
        )
    sentence = Sentence.of(words, as_text(values["text"], where))
    spans = Scheme("BIO").spans(tags)
    return sentence.text, [Span(sentence.places[a][0], sentence.places[b - 1][1], label) for a, b, label in spans]
