"""Reads words with a lemma each, from CoNLL-U or from records."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from multihead.core.batch import Mode, TaskBatch
from multihead.core.errors import DataError
from multihead.core.notes import Notes
from multihead.core.records import Example, Schema
from multihead.core.spec import Spec
from multihead.readers.cells.kinds import split_cell
from multihead.readers.cells.values import as_text
from multihead.readers.columns import Column
from multihead.readers.formats import describe_source
from multihead.readers.formats.conll import BLANK
from multihead.readers.formats.sample import Fit, Sample, Suggestion
from multihead.readers.words import WORD_SPECS, WordReader
from multihead.text.edit_rules import EditRule, Lemmatizer
from multihead.text.tokenizer import Tokenizer

_BY_RULE = Spec("float32", ("words", "labels"), target=True)


class LemmaReader(WordReader):
    """`text` and `label` name the columns of the words and the lemmas. The task's labels are edit rules.

    An example's target has each word's lemma, or None where that is not given. `fitting_rules` flags the rules that can
    be applied to each word, and `right_rules` those that give its lemma.
    """

    outputs_attr = {**WORD_SPECS, "fitting_rules": _BY_RULE, "right_rules": _BY_RULE}
    _lemmatizer: Lemmatizer
    _derives_labels = True

    def __init__(self, source: Any = None, *, label: str | int | None = None, **options: Any) -> None:
        super().__init__(source, **options)
        self._lemmas = Column("lemmas", ("lemmas", "lemma"), label, option="label", target=True)

    @classmethod
    def _suggest_tasks(cls, sample: Sample) -> Iterator[Suggestion]:
        found = sample.find(cls().columns())
        if len(found) == 2 and found["lemmas"].lines_up_with(found["words"]) and len(found["lemmas"].vocabulary) > 1:
            yield Suggestion("lemmas", "a lemma for each word", Fit.NAMED_COLUMNS, [found["words"]], [found["lemmas"]])

    def columns(self) -> Sequence[Column]:
        return [self._words, self._lemmas]

    def parse(self, values: Mapping[str, Any], where: str, notes: Notes) -> Example:
        if "lemmas" not in values:
            return Example(self.parse_words(values, where, {}))
        given = [as_text(lemma, where) for lemma in split_cell(values["lemmas"], where, "lemmas", maybe_text=True)]
        inputs = self.parse_words(values, where, {"lemmas": given})
        pairs = zip(inputs["words"], given, strict=False)
        lemmas = tuple(lemma if lemma == word or lemma not in ("", BLANK) else None for word, lemma in pairs)
        return Example(inputs, lemmas if any(lemmas) else None)

    def learn_targets(self, labelled: Sequence[Example]) -> Schema:
        """`facts["trials"]` has how often each rule fitted a word, and how often it was then right."""
        pairs = Counter(pair for e in labelled for pair in zip(e.inputs["words"], e.target, strict=True) if pair[1])
        if not pairs:
            raise DataError(f"{describe_source(self.source)} has no lemmas. Set `label` to the column that holds them.")
        counts: Counter[str] = Counter()
        for (word, lemma), count in pairs.items():
            counts[EditRule.between(word, lemma).label] += count
        labels = tuple(sorted(counts))
        lemmatizer, trials = Lemmatizer(labels), np.zeros((len(labels), 2), np.int64)
        for (word, lemma), count in pairs.items():
            for candidate, rules in lemmatizer.candidates(word).items():
                trials[rules] += count, count * (candidate == lemma)
        facts = {"trials": dict(zip(labels, trials.tolist(), strict=True))}
        return Schema(labels, tuple(counts[label] for label in labels), facts)

    def _facts_with_new_labels(self, saved: Schema, learned: Schema) -> Mapping[str, Any]:
        return {**saved.facts, "trials": {**learned.facts["trials"], **saved.facts["trials"]}}

    def bind(self, tokenizer: Tokenizer, schema: Schema, max_len: int) -> Self:
        bound = super().bind(tokenizer, schema, max_len)
        bound._lemmatizer = Lemmatizer(schema.labels)
        return bound

    def collate(self, examples: Sequence[Example], mode: Mode, seeds: Sequence[int]) -> TaskBatch:
        batch = self.collate_words(examples, {})
        if mode == "predict":
            return batch
        words = [word for sentence in batch.details.sentences for word in sentence.words]
        lemmas = [
            lemma
            for example, sentence in zip(examples, batch.details.sentences, strict=True)
            for lemma in example.target or [None] * len(sentence.words)
        ]
        right = np.zeros((len(words), len(self.schema.labels)), np.float32)
        for row, word, lemma in zip(right, words, lemmas, strict=True):
            row[self._lemmatizer.candidates(word).get(lemma, [])] = 1
        return replace(batch, fields={**self._word_fields(batch), "right_rules": right})

    def soft_fields(self, batch: TaskBatch, targets: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return super().soft_fields(batch, targets) | self._word_fields(batch)

    def describe(self, example: Example) -> dict[str, Any]:
        return {"words": list(self.sentence(example).words), "lemmas": example.target and list(example.target)}

    def word_labels(self, example: Example) -> Sequence[str]:
        return [lemma or BLANK for lemma in example.target]

    def _word_fields(self, batch: TaskBatch) -> dict[str, np.ndarray]:
        aligned = batch.details
        fitting = np.zeros((len(aligned.firsts), len(self.schema.labels)), np.float32)
        for row, word in zip(fitting, (word for sentence in aligned.sentences for word in sentence.words), strict=True):
            row[[rule for rules in self._lemmatizer.candidates(word).values() for rule in rules]] = 1
        return {"word_firsts": aligned.firsts, "word_bounds": aligned.bounds, "fitting_rules": fitting}

    def _target_of(self, prediction: Mapping[str, Any]) -> Any:
        return tuple(prediction.get("lemmas", ())) or None
