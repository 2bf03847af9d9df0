"""Questions whose answer is a span of a context, or nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from multihead.core.batch import Framed, Mode, TaskBatch, Tokens
from multihead.core.errors import DataError
from multihead.core.notes import Notes
from multihead.core.options import Count, Whole
from multihead.core.records import Example, Schema
from multihead.core.spec import SOFT_TARGETS, TOKEN_SPECS, Spec
from multihead.decoding.mrc import Passage
from multihead.readers.base import Reader
from multihead.readers.cells.answers import START_NAMES, Answer, answers_of, locate
from multihead.readers.cells.values import as_text
from multihead.readers.columns import Column, RawColumn
from multihead.readers.formats.sample import Fit, Sample, Suggestion
from multihead.text.truncation import room_for, windows

_ANSWER_NAMES = ("answers", "answer", "answer_text", "answer text", "answers.text", "detected_answers")


class MRCReader(Reader):
    """Each sequence holds the question and one window of the context. A target is a list of `Answer`s.

    A row of `candidates` lists the tokens that an answer can start or end on: the sequence's first, which stands
    for no answer, then the window's, then -1 to fill the row. `answer_bounds` gives the first answer's first and
    last column there: 0 in a window that lacks any of it, and -1 for a question that is not labelled.
    """

    outputs_attr = {
        **TOKEN_SPECS,
        "candidates": Spec("int64", ("sequences", "places"), target=True),
        "answer_bounds": Spec("int64", ("sequences", 2), target=True),
    }
    default_max_len = 384
    _counts_places = True

    def __init__(
        self,
        source: Any = None,
        *,
        question: str | int | None = None,
        context: str | int | None = None,
        answers: str | int | None = None,
        answer_start: str | int | None = None,
        overlap: Whole = 128,
        max_question_len: Count = 64,
        **options: Any,
    ) -> None:
        super().__init__(source, **options)
        self._columns = [
            RawColumn("question", ("question",), question, kind="text"),
            RawColumn("context", ("context",), context, kind="text"),
            Column("answers", _ANSWER_NAMES, answers, target=True),
            Column("answer_start", START_NAMES, answer_start, required=False, target=True),
        ]
        if answers in (None, "answers"):  # In MRQA, `answers` has the spellings that count, and this their places.
            self._columns.append(Column("detected_answers", ("detected_answers",), required=False, target=True))
        self._overlap = overlap
        self._max_question_len = max_question_len

    @classmethod
    def _suggest_tasks(cls, sample: Sample) -> Iterator[Suggestion]:
        found = sample.find(cls().columns())
        if {"question", "context", "answers"} <= found.keys() and found["answers"].filled:
            texts = [found.pop("question"), found.pop("context")]
            about = "questions whose answers are spans of a context"
            yield Suggestion("", about, Fit.NAMED_COLUMNS, texts, list(found.values()))

    def columns(self) -> Sequence[Column]:
        return self._columns

    def parse(self, values: Mapping[str, Any], where: str, notes: Notes) -> Example:
        inputs = {key: as_text(values[key], where) for key in ("question", "context")}
        answers = answers_of(values.get("answers"), values.get("answer_start"), inputs["context"], where, notes)
        if detected := answers_of(values.get("detected_answers"), None, inputs["context"], where, notes):
            placed = {answer.text.lower() for answer in detected}
            answers = detected + [other for other in answers or () if other.text.lower() not in placed]
        return Example(inputs, answers)

    def link(self, examples: Sequence[Example], notes: Notes) -> Sequence[Example]:
        """Mends the offsets. This waits for a labelled set, so that no input to predict is ever skipped."""
        kept = []
        for example in examples:
            if example.target is None:
                notes.add("A question with no `answers` adds nothing to this task's loss or score", example.where)
            if not example.target:
                kept.append(example)
            elif answers := _mended(example, notes):
                kept.append(replace(example, target=answers))
        if not kept:
            raise DataError(f"{examples[0].where}: no answer is in its context. Check `context` and `answers`.")
        return kept

    def learn(self, examples: Sequence[Example]) -> Schema:
        if examples and not any(example.target for example in examples):
            raise DataError(f"{examples[0].where}: no question has an answer. Set `answers` to the right column.")
        return Schema(facts={"unanswerable": any(e.target == [] for e in examples)} if examples else {})

    def check(self, examples: Sequence[Example], notes: Notes) -> None:
        if self.schema.facts.get("unanswerable") is False:
            for example in examples:
                if example.target == []:
                    notes.add("A question has no answer, but every one in training had", example.where)

    def take(self, given: Mapping[str, Any]) -> Mapping[str, Any] | None:
        return {key: given[key] for key in ("question", "context")} if {"question", "context"} <= given.keys() else None

    def family_of(self, example: Example) -> str:
        return str(example.inputs["context"])

    def describe(self, example: Example) -> dict[str, Any]:
        answers = example.target and [{"text": a.text, "answer_start": a.start} for a in example.target]
        return {**example.inputs, "answers": answers}

    def collate(self, examples: Sequence[Example], mode: Mode, seeds: Sequence[int]) -> TaskBatch:
        texts = list(dict.fromkeys(example.inputs["context"] for example in examples))
        contexts = dict(zip(texts, self.tokenizer.pieces(texts), strict=True))
        questions = self.tokenizer.pieces(example.inputs["question"] for example in examples)
        room = room_for(self.tokenizer, self.max_len, pair=True)
        sequences: list[Framed] = []
        passages: list[Passage] = []
        owners: list[int] = []
        bounds: list[tuple[int, int]] = []
        cut = set()
        for index, (example, question) in enumerate(zip(examples, questions, strict=True)):
            context = contexts[example.inputs["context"]]
            asked = question.ids[: min(self._max_question_len, max(room // 2, room - len(context)))]
            width = room - len(asked)
            spans = windows(len(context), width, min(self._overlap, width // 2))
            for start, end in spans:
                sequences.append(self.tokenizer.frame(asked, context.ids[start:end]))
                passages.append(Passage(sequences[-1].second_start or 0, context.offsets[start:end]))
                owners.append(index)
            if len(asked) < len(question):
                cut.add(index)
            if mode != "predict":
                columns, whole = _bounds(example.target, context.offsets, spans)
                bounds += columns
                if not whole:
                    cut.add(index)
        tokens = Tokens.pack(sequences)
        fields = {}
        if mode != "predict":
            fields = {"candidates": _candidates(tokens, passages), "answer_bounds": np.array(bounds, np.int64)}
        return TaskBatch(examples, tokens, fields, np.array(owners, np.int64), passages, sorted(cut))

    def soft_fields(self, batch: TaskBatch, targets: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """`soft_targets` [sequences, 2, places] has the start's and the end's probability at each of the `candidates`.

        What falls outside a window counts as no answer there, as a labelled answer does.
        """
        assert batch.owners is not None
        candidates = _candidates(batch.tokens, batch.details)
        shares = np.zeros((len(candidates), 2, candidates.shape[1]), np.float32)
        for (starts, ends), owner, passage in zip(shares, batch.owners, batch.details, strict=True):
            if len(passage.offsets):
                begins, stops = passage.offsets.T
                inside = targets[owner][(targets[owner][:, 1] > begins[0]) & (targets[owner][:, 0] < stops[-1])]
                np.add.at(starts, 1 + np.searchsorted(stops, inside[:, 0], "right"), inside[:, 2])
                np.add.at(ends, np.searchsorted(begins, inside[:, 1]), inside[:, 3])
        shares[:, :, 0] = np.maximum(1 - shares.sum(axis=2), 0)
        return {"candidates": candidates, SOFT_TARGETS: shares}

    def _target_of(self, prediction: Mapping[str, Any]) -> list[Answer] | None:
        if "answer" not in prediction:
            return None
        return [Answer(prediction["answer"], prediction["start"])] if prediction["answer"] else []


def _mended(example: Example, notes: Notes) -> list[Answer]:
    """After an answer with an offset, those with none are other spellings to accept, which the context may lack."""
    found = [(given, locate(given, example.inputs["context"])) for given in example.target]
    answers = [places[0] for _, places in found if places]
    if not answers:
        notes.add("A question was skipped, as its answer is not in the context", example.where)
        return []
    if next(given.start is None and len(places) > 1 for given, places in found if places):
        what = "An answer with no offset is in its context more than once, and the first place was taken"
        notes.add(f"{what}. If a column holds the offsets, name it with `answer_start`", example.where)
    moved = sum(places[0] != given for given, places in found if places and given.start is not None)
    notes.add("An answer's offset missed its text, and was moved to the nearest match", example.where, moved)
    if example.target[0].start is not None:
        answers += [given for given, places in found if not places and given.start is None]
    notes.add("An answer that is not in the context was skipped", example.where, len(found) - len(answers))
    return answers


def _bounds(
    answers: Sequence[Answer] | None, offsets: np.ndarray, spans: Sequence[tuple[int, int]]
) -> tuple[list[tuple[int, int]], bool]:
    """The first answer's columns in each window, and whether a window holds all of it."""
    if not answers:
        return [(-1, -1) if answers is None else (0, 0)] * len(spans), True
    begin = answers[0].start or 0
    inside = np.flatnonzero((offsets[:, 1] > begin) & (offsets[:, 0] < begin + len(answers[0].text)))
    if not len(inside):
        return [(-1, -1)] * len(spans), False
    first, last = int(inside[0]), int(inside[-1])
    # An answer that no window holds whole is taught where most of it is, rather than as no answer everywhere.
    parts = [(max(first, start) - start + 1, min(last + 1, end) - start) for start, end in spans]
    most = max(b - a for a, b in parts)
    return [(a, b) if b - a == most else (0, 0) for a, b in parts], most == last - first


def _candidates(tokens: Tokens, passages: Sequence[Passage]) -> np.ndarray:
    candidates = np.full((len(passages), 1 + max(len(passage.offsets) for passage in passages)), -1, np.int64)
    for row, start, passage in zip(candidates, tokens.offsets, passages, strict=False):
        row[0] = start
        row[1 : 1 + len(passage.offsets)] = start + passage.first + np.arange(len(passage.offsets))
    return candidates
