"""Reads a text with two spans and the relation between them."""

import copy
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from typing import Any, Self

import numpy as np

from multihead.core.batch import Mode, TaskBatch
from multihead.core.errors import ConfigError, DataError, listing
from multihead.core.notes import Notes
from multihead.core.options import Whole
from multihead.core.records import Example, Record, Schema
from multihead.core.spec import SOFT_TARGETS, Spec
from multihead.decoding.base import View
from multihead.decoding.relation import Pair, Pairs
from multihead.readers.base import Reader
from multihead.readers.cells.labels import LabelNames, LabelsOption, clean_label, note_unknown_labels
from multihead.readers.cells.relations import (
    ENDS,
    anchored,
    has_marks,
    is_relation,
    parse_relations,
    place_of,
    without_marks,
)
from multihead.readers.cells.spans import SPAN_NAMES, parse_spans
from multihead.readers.cells.values import as_hashable, as_text, is_empty, is_list
from multihead.readers.columns import Column, Picker, RawColumn, value_of
from multihead.readers.formats.sample import Fit, Sample, Suggestion
from multihead.readers.formats.span_rows import SPAN_SPLITTER
from multihead.readers.sentence import TEXT_NAMES
from multihead.readers.words import NO_LABEL, WORD_SPECS, WordReader
from multihead.text.alignment import Alignment, Sentence
from multihead.text.edits import words_of
from multihead.text.words import Place

_UNRELATED = re.compile(r"other|none|na|unrelated|no.?rel(ation)?", re.IGNORECASE)
_NO_RELATION = "no_relation"


class RelationReader(WordReader):
    """The two spans are in the columns `subject` and `object`, marked in the text, or listed as a text's `relations`.

    `entities` names a task of the same model whose spans are paired up in a raw text; True takes the first that finds
    spans. With it, a text's pairs of spans that have no relation are trained on too, under the label `unrelated`. Only
    spans with at most `max_distance` words between them are paired up.

    An example is one pair. In a batch, `pair_words` has the first word of each span and the one after its last.
    """

    outputs_attr = {
        **WORD_SPECS,
        "pair_words": Spec("int64", ("pairs", 4), target=True),
        "label_ids": Spec("int64", ("pairs",), target=True),
    }

    def __init__(
        self,
        source: Any = None,
        *,
        subject: str | int | None = None,
        object: str | int | None = None,
        label: str | int | None = None,
        labels: LabelsOption = None,
        entities: str | bool = False,
        unrelated: str | None = None,
        max_distance: Whole = 50,
        **options: Any,
    ) -> None:
        super().__init__(source, **options)
        self._columns = [
            RawColumn("text", TEXT_NAMES, self._words.chosen, kind="text"),
            RawColumn("subject", ENDS["subject"], subject, required=False, kind="span"),
            RawColumn("object", ENDS["object"], object, required=False, kind="span"),
            Column("label", ("label", "relation"), label, target=True),
        ]
        self._names, self._splitter = LabelNames(labels), SPAN_SPLITTER
        self._entities, self._max_distance = entities, max_distance
        self._unrelated = unrelated or _label_for_none(self._names.fixed or ())

    @classmethod
    def _suggest_tasks(cls, sample: Sample) -> Iterator[Suggestion]:
        if not sample.texts:
            return
        text, found = sample.texts[0], sample.find([*cls().columns(), Column("listed", ("relations",))])
        ends = [found[key] for key in ENDS if key in found and all(map(is_list, found[key].filled))]
        if "listed" in found and any(is_list(cell) and any(map(is_relation, cell)) for cell in found["listed"].values):
            options, reasons = {"entities": True}, {"entities": "pairs up the spans that the model finds"}
            about = "relations between spans"
            yield Suggestion("relations", about, Fit.NAMED_COLUMNS, [text], [found["listed"]], options, reasons)
        elif len(ends) == len(ENDS) or all(has_marks(str(cell)) for cell in text.filled):
            for label in [column for column in sample.text_targets if column.labels][:1]:
                about, chosen = f"{len(label.labels):,} labels for two spans", {"text": text.key, "label": label.key}
                yield Suggestion(label.name, about, Fit.NAMED_COLUMNS, [text], [label, *ends], chosen)

    def columns(self) -> Sequence[Column]:
        return self._columns

    def parse(self, values: Mapping[str, Any], where: str, notes: Notes) -> Example | None:
        """To predict, a text that comes with no spans is for the task `entities`, and without one is not answered."""
        text, places = without_marks(as_text(values["text"], where), where)
        is_labelled = "label" in values
        given = [key for key in ENDS if key not in places and not is_empty(values.get(key))]
        if len(given) == 1 and not is_labelled and isinstance(values[given[0]], str):
            given = []  # such as an email's subject
        for key in given:
            if place := place_of(key, values[key], text, where, notes):
                places[key] = place
            elif is_labelled:
                return None
            else:
                raise DataError(
                    f"{where}: `{key}` is {values[key]!r:.60}, which is no word of the text's {len(text):,} "
                    "characters. Give [start, end], counted in characters from 0."
                )
        if not (places or is_labelled):
            return Example({"text": text}) if self._entities else None
        if missing := [key for key in ENDS if key not in places]:
            raise DataError(
                f"{where}: a relation needs two spans, but there is no {' and no '.join(missing)}.\nGive `subject` "
                "and `object` as [start, end], or mark them in the text with <e1> </e1> and <e2> </e2>."
            )
        label = clean_label(values.get("label"))
        inputs = {"text": text, **{key: list(places[key]) for key in ENDS}}
        return Example(inputs, label and self._names.name(label, where))

    def read(self, mode: Mode = "train", like: Reader | None = None) -> list[Example]:
        reader = copy.copy(self)
        if schema := getattr(like, "schema", None):
            reader._unrelated = self._unrelated or schema.facts.get("unrelated")
        return super(RelationReader, reader).read(mode, like)

    def link(self, examples: Sequence[Example], notes: Notes) -> Sequence[Example]:
        """Pairs that were not annotated take the data's own label for no relation, if it has one."""
        for example in (example for example in examples if example.target is None):
            notes.add("A row with an empty label adds nothing to this task's loss or score", example.where)
        own = self._entities and _label_for_none({example.target for example in examples} - {_NO_RELATION, None})
        return [replace(e, target=own) if own and e.target == _NO_RELATION else e for e in examples]

    def learn(self, examples: Sequence[Example]) -> Schema:
        schema = self._names.schema(example.target for example in examples if example.target is not None)
        unrelated = self._unrelated or _label_for_none(schema.labels)
        if unrelated is not None and unrelated not in schema.labels:
            raise ConfigError(f"`unrelated` is {unrelated!r}, but the labels are {listing(schema.labels)}. Choose one.")
        return replace(schema, facts={"splitting": SPAN_SPLITTER.to_json(), "unrelated": unrelated})

    def check(self, examples: Sequence[Example], notes: Notes) -> None:
        labels = ((example.target, example.where) for example in examples if example.target is not None)
        note_unknown_labels("Labels", labels, self._label_index, notes)

    def take(self, given: Mapping[str, Any]) -> Mapping[str, Any] | None:
        keys = ("text", *ENDS)
        return {key: given[key] for key in keys} if all(not is_empty(given.get(key)) for key in keys) else None

    def sentence(self, example: Example) -> Sentence:
        """Of a long text, a pair needs only the words around it."""
        whole = super().sentence(example)
        if "subject" not in example.inputs or len(whole.words) <= self.max_len:
            return whole
        ends = [at for key in ENDS for at in words_of(example.inputs[key], whole.places)]
        around = slice(max(0, min(ends) - self.max_len // 4), max(ends) + self.max_len // 4)
        return Sentence(whole.text, whole.words[around], whole.places[around])

    def collate(self, examples: Sequence[Example], mode: Mode, seeds: Sequence[int]) -> TaskBatch:
        batch = self.collate_words(examples, {})
        batch = replace(batch, details=_pairs(batch.details, list(map(_given_pairs, examples))))
        if mode == "predict":
            return batch
        ids = np.array([self._label_index.get(example.target, NO_LABEL) for example in examples], np.int64)
        return replace(batch, fields={**_word_fields(batch.details), "label_ids": ids})

    def soft_fields(self, batch: TaskBatch, targets: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """A soft target has a row for the example's pair, or none if the text came without one."""
        return _word_fields(batch.details) | {SOFT_TARGETS: np.concatenate(targets).astype(np.float32)}

    def text_of(self, example: Example) -> Hashable:
        return tuple(as_hashable(example.inputs[key]) for key in ("text", *ENDS) if key in example.inputs)

    def align(self, example: Example) -> list[tuple[str, str]]:
        return []

    def _join_rows(
        self, records: Iterator[Record], picker: Picker, id: str | int | None, notes: Notes, *, labelled: bool
    ) -> Iterator[Record]:
        return (
            (pair for record in records for pair in self._one_per_pair(record, picker, notes)) if labelled else records
        )

    def _one_per_pair(self, record: Record, picker: Picker, notes: Notes) -> Iterator[Record]:
        keys = picker.locate(record)
        text = as_text(value_of(record, keys.get("text")), record.where)
        if "subject" in keys or has_marks(text) or record.values.keys().isdisjoint(("relations", *SPAN_NAMES)):
            ends = {
                keys[key]: anchored(value_of(record, keys[key]), text, record.where, notes)
                for key in ENDS
                if key in keys
            }
            yield Record({**record.values, **ends}, record.columns, record.where)
            return
        spans = next((record.values[name] for name in SPAN_NAMES if name in record.values), None)
        pairs = [
            {
                "label": relation["label"],
                **{key: anchored(relation[key], text, record.where, notes, spans) for key in ENDS},
            }
            for relation in parse_relations(record.values.get("relations"), record.where)
        ]
        if self._entities:
            related = {tuple(place_of(key, pair[key], text, record.where, Notes()) for key in ENDS) for pair in pairs}
            places = sorted({span[:2] for span in parse_spans(spans, text, record.where, notes)})
            for ends_at in self._near(places, SPAN_SPLITTER.split(text)):
                if (ends_of := tuple(places[at] for at in ends_at)) not in related:
                    ends = {
                        key: anchored(place, text, record.where, notes)
                        for key, place in zip(ENDS, ends_of, strict=True)
                    }
                    pairs.append({"label": self._unrelated or _NO_RELATION, **ends})
        for number, pair in enumerate(pairs, 1):
            yield Record({**record.values, **pair}, record.columns, f"{record.where}, part {number}")

    def _near(self, places: Sequence[Place], words: Sequence[Place]) -> Iterator[tuple[int, int]]:
        """The numbers of each two places that differ and are near enough, both ways round."""
        extents = [words_of(place, words) for place in places]
        for (a, first), (b, second) in permutations(enumerate(extents), 2):
            if first != second and max(first[0], second[0]) - min(first[1], second[1]) <= self._max_distance:
                yield a, b

    def _builds_on(self, example: Example, views: Mapping[str, View]) -> str | None:
        return None if "subject" in example.inputs else self._finder(views)

    def _missing_source(self, views: Mapping[str, View]) -> str | None:
        if not self._entities or self._finder(views):
            return None
        named = "" if self._entities is True else f" named {self._entities!r}"
        return f"there is no task{named} that finds spans, so it answers only inputs with a `subject` and an `object`"

    def _standing_alone(self) -> Self:
        alone = copy.copy(self)
        alone._entities = False
        return alone

    def _finder(self, views: Mapping[str, View]) -> str | None:
        return next(
            (name for name, view in views.items() if view.kind == "spans" and self._entities in (True, name)), None
        )

    def _completed(self, batch: TaskBatch, earlier: Sequence[Any]) -> TaskBatch:
        aligned, pairs = batch.details.aligned, list(batch.details.spans)
        for row, spans in enumerate(earlier):
            if spans is not None:
                near = self._near([(span["start"], span["end"]) for span in spans], aligned.sentences[row].places)
                pairs[row] = [(spans[a], spans[b]) for a, b in near]
        return replace(batch, details=_pairs(aligned, pairs))

    def _usual_inputs(self) -> Sequence[str]:
        return () if self._entities else tuple(ENDS)

    def _inputs_for_teacher(self, example: Example) -> Mapping[str, Any]:
        return example.inputs

    def _target_of(self, prediction: Mapping[str, Any]) -> Any:
        return prediction.get("label")


def _label_for_none(labels: Iterable[str]) -> str | None:
    return min(filter(_UNRELATED.fullmatch, labels), default=None)


def _given_pairs(example: Example) -> list[Pair]:
    if "subject" not in example.inputs:
        return []
    subject, object = (dict(zip(("start", "end"), example.inputs[key], strict=True)) for key in ENDS)
    return [(subject, object)]


def _pairs(aligned: Alignment, spans: Sequence[Sequence[Pair]]) -> Pairs:
    words = [
        [shift + at for span in pair for at in words_of((span["start"], span["end"]), sentence.places)]
        for pairs, sentence, shift in zip(spans, aligned.sentences, aligned.bounds.tolist(), strict=False)
        for pair in pairs
    ]
    return Pairs(aligned, spans, np.array(words, np.int64).reshape(-1, 4))


def _word_fields(pairs: Pairs) -> dict[str, np.ndarray]:
    return {"word_firsts": pairs.aligned.firsts, "word_bounds": pairs.aligned.bounds, "pair_words": pairs.words}
