"""Reads words with a tag each, or a text with spans that give them one: entities, slots, parts of speech."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from multihead.core.batch import Mode, TaskBatch
from multihead.core.errors import DataError, listing, warn
from multihead.core.example_file import Lazily, kept_like, those_with
from multihead.core.notes import Notes
from multihead.core.records import Example, Record, Schema
from multihead.core.spec import Spec
from multihead.readers.cells.kinds import split_cell
from multihead.readers.cells.labels import (
    LabelNames,
    LabelsOption,
    clean_label,
    note_unknown_labels,
    placeholders_among,
)
from multihead.readers.cells.spans import SPAN_NAMES, over_words, without_overlaps
from multihead.readers.cells.values import as_number
from multihead.readers.columns import Column, Picker
from multihead.readers.formats import describe_source
from multihead.readers.formats.conll import BLANK, FILLERS
from multihead.readers.formats.sample import Fit, Sample, Suggestion
from multihead.readers.formats.span_rows import SplitText, TagsOfSpans, with_spans_read
from multihead.readers.words import NO_LABEL, SAMPLE_SENTENCES, WORD_SPECS, WordReader
from multihead.text.schemes import OUTSIDE, Scheme, Span, bio_tags

_TAG_NAMES = ("tags", "ner_tags", "labels", "label", "tag", "ner_tag", "ner", *SPAN_NAMES)
_UPOS = re.compile("((ADJ|ADP|ADV|AUX|CCONJ|DET|INTJ|NOUN|NUM|PART|PRON|PROPN|PUNCT|SCONJ|SYM|VERB|X|_) )+")


class _SpanTags(list[str]):
    """A record's tags, which were made of its spans."""


class SequenceLabelReader(WordReader):
    """`text` and `label` name the columns of the words and the tags; `labels` orders the tags or names numeric ones.

    In place of tags, `label` may hold spans of the text's characters. An example's target is a tuple with a tag for
    each word.
    """

    outputs_attr = {**WORD_SPECS, "tags": Spec("int64", ("words",), target=True)}
    _leaves_on_disk = True

    def __init__(
        self, source: Any = None, *, label: str | int | None = None, labels: LabelsOption = None, **options: Any
    ) -> None:
        super().__init__(source, **options)
        self._tags = Column("tags", _TAG_NAMES, label, option="label", target=True)
        self._names = LabelNames(labels)

    @classmethod
    def _suggest_tasks(cls, sample: Sample) -> Iterator[Suggestion]:
        """Beside a column of tags with a usual name, others such as lemmas are not taken for tasks."""
        usual = sample.find(cls().columns())
        for column in sample.spans if sample.texts else ():
            yield sample.suggestion_for_spans(column, Fit.EACH_WORD)
        texts = [c for c in (usual.get("words"), *sample.texts) if c and not all(map(str.isdecimal, c.vocabulary))]
        for words in texts[:1]:
            columns = [c for c in sample.targets if c.lines_up_with(words) and c.is_label_set(c.vocabulary)]
            columns = [c for c in columns if c is not words and (c.name or not "".join(c.vocabulary).isdecimal())]
            named = [column for column in columns if column.name.endswith(("tags", "label", "labels", "slots"))]
            spans = [column for column in columns if column.has_span_tags]
            for column in (named if any(column in named for column in spans) else spans) or named or columns[:1]:
                # A second name, such as `tags` for CoNLL-U's `upos`, would hide which column is read.
                key = sample.first_name_of(column)
                tags = [f"{tag:.30}" for tag, _ in column.vocabulary.most_common()]
                about = f"one of {len(tags):,} tags for each word: {listing(tags, 3)}"
                options = {"text": words.key, "label": key}
                yield Suggestion(
                    key.lower() if isinstance(key, str) else "", about, Fit.EACH_WORD, [words], [column], options
                )

    def columns(self) -> Sequence[Column]:
        return [self._words, self._tags]

    def _join_rows(
        self, records: Iterator[Record], picker: Picker, id: str | int | None, notes: Notes, *, labelled: bool
    ) -> Iterator[Record]:
        def tagged(text: str, spans: list[Span], where: str) -> tuple[SplitText, list[str]]:
            words = SplitText(text)
            kept = without_overlaps(over_words(spans, words.places, where, notes), where, notes)
            return words, _SpanTags(bio_tags(kept, len(words)))

        records = super()._join_rows(records, picker, id, notes, labelled=labelled)
        return with_spans_read(records, picker, "words", "tags", notes, tagged) if labelled else records

    def parse(self, values: Mapping[str, Any], where: str, notes: Notes) -> Example:
        if "tags" not in values:
            return Example(self.parse_words(values, where, {}))
        tags = list(map(clean_label, split_cell(values["tags"], where, "tags")))
        tags = tags if any(tags) else []
        inputs = self.parse_words(values, where, {"tags": tags})
        if None in tags:
            raise DataError(
                f"{where}: the word {inputs['words'][tags.index(None)]!r} has an empty tag.\n"
                "Tag every word, with O outside the spans, or leave the whole sentence without tags."
            )
        is_of_spans = isinstance(values["words"], SplitText) or isinstance(values["tags"], _SpanTags)
        names = [self._names.name(tag, where) for tag in tags if tag]
        return Example(inputs, (TagsOfSpans if is_of_spans else tuple)(names) or None)

    def link(self, examples: Sequence[Example], notes: Notes) -> Sequence[Example]:
        """`_` is a tag where it stands beside others, as among features. Otherwise it marks an empty column."""
        with_blanks = those_with(lambda example: BLANK in (example.target or ()), examples)
        if with_blanks and all(set(example.target) == {BLANK} for example in with_blanks):
            untagged = (replace(e, target=None) if BLANK in (e.target or ()) else e for e in examples)
            examples = kept_like(examples, untagged)
            if len(with_blanks) == len(examples):
                remedy = "Set `label` to a column that holds some"
                notes.add(f"Every tag is {BLANK!r}, which stands for none. {remedy}", examples[0].where)
                return examples
        labelled = list(islice((example for example in examples if example.target), SAMPLE_SENTENCES))
        if labelled and self._tags.chosen is None and not self._names.fixed and (doubt := _why_not_tags(labelled)):
            shown = listing(map(repr, labelled[0].target[:3]))
            notes.add(f"The tags {doubt} ({shown:.80}). Set `label` to the column of the tags", labelled[0].where)
        elif not self._names.fixed:
            _note_placeholders(examples, notes)
        return super().link(examples, notes)

    def learn_targets(self, labelled: Sequence[Example]) -> Schema:
        sequences = Lazily(lambda: (example.target for example in labelled))
        schema = self._names.schema(chain.from_iterable(sequences))
        if not schema.labels:
            raise DataError(f"{describe_source(self.source)} has no tags. Set `label` to the column that holds them.")
        scheme = Scheme.detect(schema.labels, sequences)
        seen = [tag for tag, count in zip(schema.labels, schema.counts, strict=True) if count]
        if strays := [repr(tag) for tag in seen if tag != OUTSIDE and scheme.parts(tag)[0] == OUTSIDE]:
            warn(f"The tags are {scheme.name}, except for {listing(strays)}. Those count as outside every span.")
        if len(seen) == 1:
            warn(f"Every word has the tag {seen[0]!r}, so there is nothing to learn. Check `label`.")
        elif seen and all(tag.isdecimal() for tag in seen):
            warn(
                "The tags are numbers, so each word is scored alone. To get spans, name the numbers with `labels`. "
                "If another column has the tags, set `label`."
            )
        return replace(schema, facts={**schema.facts, **scheme.to_facts()})

    def _facts_with_new_labels(self, saved: Schema, learned: Schema) -> Mapping[str, Any]:
        """New tags must be spelled in the saved scheme. BIO and IOB1 have the same letters."""
        scheme, new = Scheme.from_facts(saved.facts), [tag for tag in learned.labels if tag not in saved.labels]
        found = Scheme.detect([*saved.labels, *new])
        is_same = found.name == scheme.name or {found.name, scheme.name} == {"BIO", "IOB1"}
        if not scheme.plain and (not is_same or any(scheme.parts(tag)[0] == OUTSIDE for tag in set(new) - {OUTSIDE})):
            raise DataError(
                f"{describe_source(self.source)} has new tags that are not in the saved task's scheme, {scheme.name}: "
                f"{listing(new)}. Write them in that scheme, or give the task another name to train a new head."
            )
        return saved.facts

    def check(self, examples: Sequence[Example], notes: Notes) -> None:
        """Spans are scored by their label and their ends, so only a new label is sure to be missed."""
        trained, scheme = self._trained_labels(), Scheme.from_facts(self.schema.facts)
        new = [(tag, example.where) for example in examples for tag in example.target or () if tag not in trained]
        labels = {"", *(scheme.parts(tag)[1] for tag in trained)}
        harmless = Counter(tag for tag, _ in new if not scheme.plain and scheme.parts(tag)[1] in labels)
        note_unknown_labels("Tags", new, harmless, notes)
        if harmless:
            what = "Tags that training lacks are scored by the spans that they spell, whose labels are not new"
            where = next(where for tag, where in new if tag in harmless)
            notes.add(f"{what}: {listing(map(repr, harmless), 10)}", where, harmless.total())

    def collate(self, examples: Sequence[Example], mode: Mode, seeds: Sequence[int]) -> TaskBatch:
        if mode == "predict":
            return self.collate_words(examples, {})
        tags = [[self._label_index.get(tag, NO_LABEL) for tag in example.target or ()] for example in examples]
        return self.collate_words(examples, {"tags": tags})

    def describe(self, example: Example) -> dict[str, Any]:
        return {"words": list(self.sentence(example).words), "tags": example.target and list(example.target)}

    def _beginning(self, example: Example, share: float) -> Example:
        words = self.sentence(example).words
        count = max(1, int(share * len(words)))
        return replace(example, inputs={**example.inputs, "words": words[:count]}, target=example.target[:count])

    def _target_of(self, prediction: Mapping[str, Any]) -> Any:
        return tuple(prediction.get("tags", ())) or None

    def _conllu_field(self) -> str | None:
        if (column := str(self._tags.chosen).lower()) in ("lemma", "upos", "xpos", "feats"):
            return column
        return "upos" if _UPOS.fullmatch(" ".join(self.schema.labels) + " ") else None


def _note_placeholders(examples: Sequence[Example], notes: Notes) -> None:
    """`?` and `-` are also the tags of punctuation, so only a negative number is doubted beside other tags."""
    tags = set(chain.from_iterable(example.target or () for example in examples))
    for mark in sorted(set(placeholders_among(tags)) - {BLANK}):
        marked = kept_like(examples, (example for example in examples if mark in (example.target or ())))
        if as_number(mark) is not None or all(set(example.target) == {mark} for example in marked):
            remedy = "If it stands for no tag, skip its sentences with the op drop_labels, or rename it with map_labels"
            what = f"The tag {mark!r} is read as a class. {remedy}; if it is a class, list it in `labels`"
            notes.add(what, marked[0].where, len(marked))


def _why_not_tags(examples: Sequence[Example]) -> str | None:
    """What shows that these examples' targets came from another column than that of the tags."""
    pairs = [pair for example in examples for pair in zip(example.inputs["words"], example.target, strict=False)]
    tags, half = Counter(tag for _, tag in pairs), len(pairs) / 2
    if sum(tags[filler] for filler in FILLERS) > half:
        return f"are mostly {max(FILLERS, key=tags.__getitem__)!r}"
    if sum(len(tag) > 1 and word.casefold() == tag.casefold() for word, tag in pairs) > len(pairs) / 3:
        return "repeat the words"
    if sum(count for tag, count in tags.items() if as_number(tag) is not None and "." in tag) > half:
        return "are fractions"
    if len(pairs) >= 50 and len(tags) > half:
        return "hardly ever repeat"
    return None
