"""What Prodigy's `db-out` writes: a line for each question, with the annotator's `answer`."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from multihead.core.records import Record
from multihead.readers.formats.annotations.common import UNLABELLED_RELATION, label_cell, validated
from multihead.readers.formats.options import ReadOptions


class _Span(BaseModel):
    start: int
    end: int


class _Relation(BaseModel):
    head_span: _Span
    child_span: _Span
    label: str | None = None


class _Question(BaseModel):
    """`accept` has the ids of the options that were chosen."""

    spans: list[dict[str, Any]] | None = None
    relations: list[_Relation] | None = None
    accept: list[str | int] | None = None


def is_question(values: Mapping[Any, Any]) -> bool:
    return values.get("answer") in ("accept", "reject", "ignore") and "text" in values


def read_questions(records: Iterator[Record], options: ReadOptions) -> Iterator[Record]:
    """A reader that asks for the column `answer`, or counts a table's columns, learns from the answers themselves."""
    keeps_all = options.keep_blank or options.keep_rejected or options.is_known("answer")
    for record in records:
        is_counted = options.by_index and "_task_hash" not in record.values and "spans" not in record.values
        if keeps_all or is_counted or record.values["answer"] == "accept":
            yield _record(record, options)
        else:
            options.notes.add("Prodigy's rejected and ignored answers were left out", record.where)


def _record(record: Record, options: ReadOptions) -> Record:
    values = dict(record.values)
    question = validated(_Question, {k: v for k, v in values.items() if isinstance(v, list)}, record.where, "Prodigy")
    # The tool's own tokens are objects, which a reader of words must not take for its column.
    if isinstance(values.get("tokens"), list) and any(isinstance(token, dict) for token in values["tokens"]):
        del values["tokens"]
    if question.spans is not None:
        values["spans"] = [span for span in question.spans if span.get("answer", "accept") == "accept"]
    if question.relations is not None:
        values["relations"] = [
            {
                "subject": [link.head_span.start, link.head_span.end],
                "object": [link.child_span.start, link.child_span.end],
                "label": link.label or UNLABELLED_RELATION,
            }
            for link in question.relations
        ]
    if question.accept is not None and not (options.keep_rejected and "label" in values):
        values["label"] = label_cell(question.accept)
    return Record(values, tuple(key for key in record.columns if key in values), record.where)
