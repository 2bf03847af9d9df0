"""What the readers of word-level tasks share: words or raw text, and windows."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Self

import numpy as np

from multihead.core.batch import TaskBatch
from multihead.core.errors import ConfigError, DataError, listing
from multihead.core.example_file import Lazily, those_with
from multihead.core.notes import Notes
from multihead.core.options import Whole
from multihead.core.records import Example, Record, Schema
from multihead.core.spec import SOFT_TARGETS, TOKEN_SPECS, Spec, Specs
from multihead.readers.base import Reader
from multihead.readers.cells.kinds import RawText, split_cell
from multihead.readers.columns import Column, Picker, RawColumn
from multihead.readers.formats.conll import SPAN_TAG
from multihead.readers.formats.span_rows import SplitText, TagsOfSpans
from multihead.readers.formats.word_rows import join_word_rows
from multihead.text.alignment import Sentence, align, word_pieces
from multihead.text.tokenizer import Tokenizer
from multihead.text.truncation import room_for
from multihead.text.words import Splitter

WORD_SPECS: Specs = {
    **TOKEN_SPECS,
    "word_firsts": Spec("int64", ("words",), target=True),
    "word_bounds": Spec("int64", ("sentence_bounds",), target=True),
}
NO_LABEL = -1
# How many sentences show whether the default columns make sense.
SAMPLE_SENTENCES = 1000
_WORD_NAMES = ("words", "tokens", "text", "text_a", "sentence", "word", "token")


class WordReader(Reader):
    """The base of readers that have a label for each word.

    A subclass adds its targets to `columns` and its arrays to `outputs_attr`. Its `parse` calls `parse_words`, its
    `collate` calls `collate_words`, and it writes `learn_targets` if its labels settle anything.

    A sentence that `max_len` cannot hold is read in windows that share `overlap` pieces: a quarter, unless it is set.
    """

    outputs_attr = WORD_SPECS
    own_facts = ("splitting",)
    _counts_places = True

    def __init__(
        self, source: Any = None, *, text: str | int | None = None, overlap: Whole | None = None, **options: Any
    ) -> None:
        super().__init__(source, **options)
        self._words = RawColumn("words", _WORD_NAMES, text, "text", kind="words")
        self._overlap = overlap
        self._splitter = Splitter()

    def columns(self) -> Sequence[Column]:
        return [self._words]

    def parse_words(self, values: Mapping[str, Any], where: str, labels: Mapping[str, list[Any]]) -> dict[str, Any]:
        """An example's inputs. `labels` has the record's lists by name, and each must be as long as the words.

        With no `labels`, as in prediction, a string is raw text, which `sentence` splits as the training data was.
        """
        given = values["words"]
        if isinstance(given, RawText):
            return {"text": str(given)}
        words = split_cell(given, where, "words")
        spaced = isinstance(given, str) and words == given.split()
        if spaced and not labels:
            return {"text": given}
        for name, row in labels.items():
            if row and len(row) != len(words) and spaced:  # a word may hold a blank such as a no-break space
                words = by_space if len(by_space := re.findall("[^ \t\r\n]+", given)) == len(row) else words
            if row and len(row) != len(words):
                raise DataError(
                    f"{where}: {len(words)} words, but {len(row)} {name}: {' '.join(map(str, words)):.80}\n"
                    "Check that the right columns are read. If a word holds a space, give the words as a list."
                )
        if None in words:
            raise DataError(f"{where}: None is among the words. Give each word as a string.")
        words = list(map(str, words))
        if isinstance(given, SplitText):
            return {"words": words, "text": given.text}
        return {"words": words, "text": given} if spaced and given != " ".join(words) else {"words": words}

    def link(self, examples: Sequence[Example], notes: Notes) -> Sequence[Example]:
        first, sentences, single_words = list[Example](), 0, 0
        for example in examples:
            if example.target is None:
                notes.add("A sentence with no labels adds nothing to this task's loss or score", example.where)
            elif example.target and "words" in example.inputs:
                first += [example] if sentences < SAMPLE_SENTENCES else []
                sentences, single_words = sentences + 1, single_words + (len(example.inputs["words"]) == 1)
        if sentences > 1 and single_words >= 0.95 * sentences:
            remedy = "If a table has a row for each word, set `id` to the column that names the word's sentence"
            notes.add(f"The sentences have one word each. {remedy}", first[0].where)
        if self._words.chosen is None and (doubt := _why_not_words([example.inputs["words"] for example in first])):
            shown = listing(map(repr, first[0].inputs["words"][:3]))
            notes.add(f"The words {doubt} ({shown:.80}). Set `text` to the column of the words", first[0].where)
        return examples

    def _join_rows(
        self, records: Iterator[Record], picker: Picker, id: str | int | None, notes: Notes, *, labelled: bool
    ) -> Iterator[Record]:
        return join_word_rows(records, picker, id, notes, labelled=labelled)

    def learn_targets(self, labelled: Sequence[Example]) -> Schema:
        """What the training examples that have a target settle, such as the labels."""
        return Schema()

    def learn(self, examples: Sequence[Example]) -> Schema:
        labelled = those_with(lambda example: example.target, examples)
        schema = self.learn_targets(labelled)
        sentences = Lazily(lambda: (example.inputs["words"] for example in labelled))
        splitter = Splitter.learn(sentences, at_every_mark=any(isinstance(e.target, TagsOfSpans) for e in labelled))
        return replace(schema, facts={**schema.facts, "splitting": splitter.to_json()})

    def _trained_labels(self) -> set[str]:
        counts = self.schema.counts
        return {label for at, label in enumerate(self.schema.labels) if not any(counts) or counts[at]}

    def take(self, given: Mapping[str, Any]) -> Mapping[str, Any] | None:
        return {key: given[key] for key in ("words", "text") if key in given} or None

    def text_of(self, example: Example) -> Hashable:
        inputs = example.inputs
        return super().text_of(Example({"text": inputs["text"] if "text" in inputs else inputs["words"]}))

    def bind(self, tokenizer: Tokenizer, schema: Schema, max_len: int) -> Self:
        room = room_for(tokenizer, max_len)
        if self._overlap is not None and self._overlap >= room:
            raise ConfigError(
                f"overlap is {self._overlap}, but a window of max_len {max_len} holds {room} pieces. Set it lower."
            )
        bound = super().bind(tokenizer, schema, max_len)
        bound._splitter = Splitter.from_json(schema.facts.get("splitting", {}))
        return bound

    def sentence(self, example: Example) -> Sentence:
        """The example's words, and their places in its text. Raw text is split here."""
        if "words" in example.inputs:
            return Sentence.of(example.inputs["words"], example.inputs.get("text"))
        text = example.inputs["text"]
        places = self._splitter.split(text)
        return Sentence(text, [text[start:end] for start, end in places], places)

    def soft_fields(self, batch: TaskBatch, targets: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """A soft target has a row for each word."""
        places = {"word_firsts": batch.details.firsts, "word_bounds": batch.details.bounds}
        return places | {SOFT_TARGETS: np.concatenate(targets).astype(np.float32)}

    def _inputs_for_teacher(self, example: Example) -> Mapping[str, Any]:
        return {**example.inputs, "words": list(self.sentence(example).words)}

    def word_labels(self, example: Example) -> Sequence[str]:
        """Each word's label, as `multihead inspect` shows it."""
        return example.target

    def align(self, example: Example) -> list[tuple[str, str]]:
        """Each word's pieces, joined by spaces, beside its answer. Only a bound reader can tell."""
        [(ids, sizes)] = word_pieces(self.tokenizer, [self.sentence(example).words])
        pieces = iter(self.tokenizer.tokens(ids))
        answers = self.word_labels(example) if example.target else [""] * len(sizes)
        return [(" ".join(next(pieces) for _ in range(size)), tag) for size, tag in zip(sizes, answers, strict=True)]

    def collate_words(self, examples: Sequence[Example], targets: Mapping[str, Sequence[Sequence[int]]]) -> TaskBatch:
        """A batch whose `details` is its `Alignment`. `targets` is empty in prediction.

        Otherwise it has, by field, each example's number for each word. An example with no numbers gets -1 for each.
        """
        overlap = room_for(self.tokenizer, self.max_len) // 4 if self._overlap is None else self._overlap
        aligned = align(self.tokenizer, list(map(self.sentence, examples)), self.max_len, overlap)
        fields = {"word_firsts": aligned.firsts, "word_bounds": aligned.bounds} if targets else {}
        for name, rows in targets.items():
            fields[name] = np.full(len(aligned.firsts), NO_LABEL, np.int64)
            for start, row in zip(aligned.bounds.tolist(), rows, strict=False):
                fields[name][start : start + len(row)] = row
        return TaskBatch(examples, aligned.tokens, fields, aligned.owners, aligned, aligned.cut)


def _why_not_words(sentences: Sequence[Sequence[str]]) -> str | None:
    """What shows that these came from another column than that of the words."""
    words = list(chain.from_iterable(sentences))
    if len(words) < 3:
        return None
    if sum(any(map(str.isdigit, word)) and not any(map(str.isalpha, word)) for word in words) > 0.9 * len(words):
        return "are numbers"
    if all(map(SPAN_TAG.fullmatch, words)):
        return "look like tags"
    if len(words) > 1.5 * len(sentences) and all(len(set(sentence)) == 1 for sentence in sentences):
        return "are the same all through each sentence"
    return None
