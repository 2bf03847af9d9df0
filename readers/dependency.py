"""Reads words with a head and a relation each, from CoNLL-U or from records."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from multihead.core.batch import Mode, TaskBatch
from multihead.core.errors import DataError, warn
from multihead.core.notes import Notes
from multihead.core.records import Example, Schema
from multihead.core.spec import Spec
from multihead.decoding.dependency import is_tree
from multihead.readers.cells.kinds import split_cell
from multihead.readers.cells.labels import LabelNames, LabelsOption, clean_label, note_unknown_labels
from multihead.readers.columns import Column
from multihead.readers.formats import describe_source
from multihead.readers.formats.sample import Fit, Sample, Suggestion
from multihead.readers.words import NO_LABEL, WORD_SPECS, WordReader
from multihead.text.alignment import Sentence

_EMPTY = (None, "_")

MAX_WORDS = 1000


class DependencyReader(WordReader):
    """`text`, `heads` and `label` name the columns of the words, their heads and their relations.

    Heads count words from 1, and 0 is the root. An example's target is a tuple of (head, relation), one for each word.
    """

    outputs_attr = {
        **WORD_SPECS,
        "heads": Spec("int64", ("words",), target=True),
        "relations": Spec("int64", ("words",), target=True),
    }

    def __init__(
        self,
        source: Any = None,
        *,
        heads: str | int | None = None,
        label: str | int | None = None,
        labels: LabelsOption = None,
        **options: Any,
    ) -> None:
        super().__init__(source, **options)
        self._heads = Column("heads", ("heads", "head"), heads, target=True)
        self._relations = Column("relations", ("relations", "deprel", "deprels"), label, option="label", target=True)
        self._names = LabelNames(labels)

    @classmethod
    def _suggest_tasks(cls, sample: Sample) -> Iterator[Suggestion]:
        found = sample.find(cls().columns())
        if len(found) == 3 and any(map(str.isdecimal, found["heads"].vocabulary)):
            about = f"a head for each word, and one of {len(found['relations'].vocabulary):,} relations"
            yield Suggestion("parse", about, Fit.NAMED_COLUMNS, [found["words"]], [found["heads"], found["relations"]])

    def columns(self) -> Sequence[Column]:
        return [self._words, self._heads, self._relations]

    def parse(self, values: Mapping[str, Any], where: str, notes: Notes) -> Example:
        given = [key for key in ("heads", "relations") if key in values]
        answers = {key: list(map(clean_label, split_cell(values[key], where, key))) for key in given}
        inputs = self.parse_words(values, where, answers)
        if len(answers) < 2 or all(head in _EMPTY for head in answers["heads"]):
            return Example(inputs)
        words, arcs = inputs["words"], []
        relations = answers["relations"] or [None] * len(words)
        for number, (word, head, relation) in enumerate(zip(words, answers["heads"], relations, strict=True), 1):
            if not (head and head.isdecimal() and len(head) < 10) or int(head) > len(words) or int(head) == number:
                raise DataError(
                    f"{where}: word {number} ({word!r:.40}) has the head {head!r:.40}.\n"
                    f"Give the number of another word, from 1 to {len(words)}, or 0 for the root."
                )
            if relation is None:
                raise DataError(f"{where}: word {number} ({word!r:.40}) has a head but no relation. Give it one.")
            arcs.append((int(head), self._names.name(relation, where)))
        if not is_tree(np.array([head for head, _ in arcs])):
            notes.add("Heads that do not make a tree with one root were kept, but no prediction can match them", where)
        return Example(inputs, tuple(arcs))

    def learn_targets(self, labelled: Sequence[Example]) -> Schema:
        arcs = [arc for example in labelled for arc in example.target]
        schema = self._names.schema(relation for _, relation in arcs)
        if not schema.labels:
            raise DataError(f"{describe_source(self.source)} has no trees. Set `heads` and `label` to their columns.")
        if len(arcs) > len(labelled) and len({relation for _, relation in arcs}) == 1:
            warn(f"Every word has the relation {arcs[0][1]!r}, so only the heads are learnt. Check `label`.")
        uses = {
            "root_relations": sorted({relation for head, relation in arcs if head == 0}),
            "word_relations": sorted({relation for head, relation in arcs if head}),
        }
        return replace(schema, facts={**schema.facts, **uses})

    def _facts_with_new_labels(self, saved: Schema, learned: Schema) -> Mapping[str, Any]:
        uses = saved.facts.keys() & {"root_relations", "word_relations"}
        return {**saved.facts, **{key: sorted({*saved.facts[key], *learned.facts[key]}) for key in uses}}

    def check(self, examples: Sequence[Example], notes: Notes) -> None:
        relations = ((name, example.where) for example in examples for _, name in example.target or ())
        note_unknown_labels("Relations", relations, self._trained_labels(), notes)

    def sentence(self, example: Example) -> Sentence:
        sentence = super().sentence(example)
        if len(sentence.words) > MAX_WORDS:
            raise DataError(
                f"{example.where}: {len(sentence.words):,} words, but the parser takes {MAX_WORDS:,} at most, as it "
                "scores every pair. Give it one sentence at a time."
            )
        return sentence

    def collate(self, examples: Sequence[Example], mode: Mode, seeds: Sequence[int]) -> TaskBatch:
        if mode == "predict":
            return self.collate_words(examples, {})
        trees = [example.target or () for example in examples]
        heads = [[head for head, _ in tree] for tree in trees]
        relations = [[self._label_index.get(relation, NO_LABEL) for _, relation in tree] for tree in trees]
        return self.collate_words(examples, {"heads": heads, "relations": relations})

    def describe(self, example: Example) -> dict[str, Any]:
        heads, relations = map(list, zip(*example.target, strict=True)) if example.target else (None, None)
        return {"words": list(self.sentence(example).words), "heads": heads, "relations": relations}

    def word_labels(self, example: Example) -> Sequence[str]:
        return [f"{head}:{relation}" for head, relation in example.target]
