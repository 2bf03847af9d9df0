"""What the readers of word-level tasks share: cells that hold a value per word, raw text, and windows."""

import ast
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from multihead.core.batch import TaskBatch
from multihead.core.errors import ConfigError, DataError
from multihead.core.notes import Notes
from multihead.core.options import Whole
from multihead.core.records import Example, Schema
from multihead.core.spec import TOKEN_SPECS, Spec, Specs
from multihead.readers.base import Reader
from multihead.readers.columns import Column
from multihead.readers.labels import note_unknown_labels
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

_NESTED = (list, tuple, dict, np.ndarray)
_PALM_SEPARATOR = "\x02"
_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++""")
_PRINTED_LIST = re.compile(rf"\[(?:(?:{_ITEM.pattern})(?:,\s*+|\s++|(?=\])))*+\]")


def cells(value: Any, where: str, what: str) -> list[Any]:
    """A value for each word, out of a list, a list as pandas prints it in a CSV file, or a string to split."""
    if isinstance(value, _NESTED):
        items = [value] if isinstance(value, dict) else list(value)
        if set(map(type, items)) != {str} and (nested := [item for item in items if isinstance(item, _NESTED)]):
            raise DataError(
                f"{where}: {nested[0]!r:.60} is among the {what}. Give a flat list, with one for each word."
            )
        return items
    text = "" if value is None or value != value else str(value)
    if _PALM_SEPARATOR in text:
        return text.strip("\r\n").removesuffix(_PALM_SEPARATOR).split(_PALM_SEPARATOR)
    if _PRINTED_LIST.fullmatch(text):
        try:
            return [ast.literal_eval(item) for item in _ITEM.findall(text)]
        except (SyntaxError, ValueError):
            pass
    return text.split()


class WordReader(Reader):
    """Reads a task that has an answer for each word. A batch's `details` is its `Alignment`.

    A sentence that `max_len` cannot hold is read in windows that share `overlap` pieces: a quarter, unless it is set.
    """

    outputs_attr = WORD_SPECS
    own_facts = ("splitting",)

    def __init__(
        self, source: Any = None, *, text: str | int | None = None, overlap: Whole | None = None, **options: Any
    ) -> None:
        super().__init__(source, **options)
        self._words = Column("words", ("words", "tokens", "text", "text_a", "sentence"), text, "text", kind="words")
        self._overlap = overlap
        self._splitter = Splitter()

    def inputs_of(self, values: Mapping[str, Any], where: str, answers: Mapping[str, list[Any]]) -> dict[str, Any]:
        """A record's words, held to the count of each of its `answers`. With no such column, a string is raw text."""
        given = values["words"]
        words = cells(given, where, "words")
        spaced = isinstance(given, str) and words == given.split()
        if spaced and not answers:
            return {"text": given}
        for name, own in answers.items():
            if own and len(own) != len(words) and spaced:  # a word may hold a blank such as a no-break space
                words = by_space if len(by_space := re.findall("[^ \t\r\n]+", given)) == len(own) else words
            if own and len(own) != len(words):
                raise DataError(
                    f"{where}: {len(words)} words, but {len(own)} {name}: {' '.join(map(str, words)):.80}\n"
                    "Check that the right columns are read. If a word holds a space, give the words as a list."
                )
        if None in words:
            raise DataError(f"{where}: None is among the words. Give each word as a string.")
        words = list(map(str, words))
        return {"words": words, "text": given} if spaced and given != " ".join(words) else {"words": words}

    def link(self, examples: list[Example], notes: Notes) -> list[Example]:
        for example in examples:
            if example.target is None:
                notes.add("A sentence with no labels adds nothing to this task's loss or score", example.where)
        return examples

    def with_splitting(self, schema: Schema, examples: Iterable[Example]) -> Schema:
        """The schema, with what `predict` needs to split raw text as the labelled examples are split."""
        splitter = Splitter.learn([example.inputs["words"] for example in examples if example.target])
        return replace(schema, facts={**schema.facts, "splitting": splitter.to_json()})

    def note_unknown_labels(self, what: str, labels: Iterable[tuple[str, str]], notes: Notes) -> None:
        """Notes those of some (label, where) that training never saw."""
        counts = self.schema.counts
        known = {label for at, label in enumerate(self.schema.labels) if not any(counts) or counts[at]}
        note_unknown_labels(what, labels, known, notes)

    def take(self, given: Mapping[str, Any]) -> Mapping[str, Any] | None:
        return {key: given[key] for key in ("words", "text") if key in given} or None

    def text_of(self, example: Example) -> Hashable:
        inputs = example.inputs
        return super().text_of(Example({"text": inputs["words"] if "words" in inputs else inputs["text"]}))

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

    def shown(self, example: Example) -> Sequence[str]:
        """Each word's answer, as `align` shows it."""
        return example.target

    def align(self, example: Example) -> list[tuple[str, str]]:
        """Each word's pieces, joined by spaces, beside its answer. Only a bound reader can tell."""
        [(ids, sizes)] = word_pieces(self.tokenizer, [self.sentence(example).words])
        pieces = iter(self.tokenizer.tokens(ids))
        answers = self.shown(example) if example.target else [""] * len(sizes)
        return [(" ".join(next(pieces) for _ in range(size)), own) for size, own in zip(sizes, answers, strict=True)]

    def batch_of(self, examples: Sequence[Example], targets: Mapping[str, Sequence[Sequence[int]]]) -> TaskBatch:
        """`targets` has, by field, each example's number for each word: none at all if the example has no label."""
        overlap = room_for(self.tokenizer, self.max_len) // 4 if self._overlap is None else self._overlap
        aligned = align(self.tokenizer, list(map(self.sentence, examples)), self.max_len, overlap)
        fields = {"word_firsts": aligned.firsts, "word_bounds": aligned.bounds} if targets else {}
        for name, rows in targets.items():
            fields[name] = np.full(len(aligned.firsts), NO_LABEL, np.int64)
            for start, row in zip(aligned.bounds.tolist(), rows, strict=False):
                fields[name][start : start + len(row)] = row
        return TaskBatch(examples, aligned.tokens, fields, aligned.owners, aligned, aligned.cut)
