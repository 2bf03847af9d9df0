"""Predicts a file of any size: batches of rows come in, are answered one by one, and go out in order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from multihead.core.notes import Notes
from multihead.decoding.base import view_of
from multihead.inference.inputs import Row
from multihead.inference.live import LiveInput
from multihead.inference.outputs import words_by_task
from multihead.inference.predictor import Predictor, answerer
from multihead.inference.rows import RowReader
from multihead.inference.runtime import in_batches
from multihead.readers.formats import read_records


def read_batches(
    source: str, reader: RowReader, file_options: Mapping[str, Any], size: int, notes: Notes
) -> Iterator[list[Row]]:
    """`source` is a path, or `-` for standard input, where a batch ends early rather than wait for a slow writer."""
    options = reader.file_options(file_options)
    live = LiveInput.of_stdin(options) if source == "-" else None
    records = live.records(notes) if live else read_records(source, notes=notes, **options)
    return in_batches(reader.rows(records, notes), size, Row.inputs, live.waiting if live else None)


def answer_batch(
    model: Predictor, rows: Sequence[Row], notes: Notes, *, top_k: int | None, same_words: bool
) -> list[dict[str, Any]]:
    """Depends on no other batch, and takes and gives only what can be pickled, so any process can do it.

    Tasks split raw text as their own training data was split. With `same_words`, all get the first one's words.
    """
    answers = answerer(model).answer(rows, top_k, notes)
    views = {name: view_of(task.decoder) for name, task in answerer(model).tasks.items()}
    for index, (row, answer) in enumerate(zip(rows, answers, strict=True)) if same_words else ():
        splits = words_by_task(row, answer, views)
        words = next(iter(splits.values()), None)
        if others := {name: row.examples[name] for name, own in splits.items() if own != words}:
            again = {name: replace(one, inputs={**one.inputs, "words": words}) for name, one in others.items()}
            answers[index] = answer | answerer(model).answer([Row(again)], top_k, Notes())[0]
    return answers
