"""Label Studio's exports: whole tasks, with `annotations` or the older `completions`, and the flat JSON-MIN and CSV."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from multihead.core.records import Record
from multihead.readers.cells.values import is_empty
from multihead.readers.formats.annotations.common import UNLABELLED_RELATION, label_cell, relations_between, validated
from multihead.readers.formats.options import ReadOptions
from multihead.readers.formats.printed import parse_literal

_UNANNOTATED = "Label Studio's tasks with no annotation, or only cancelled ones, were skipped"
_REPEATED = "Of a task's several annotations, one was read: the ground truth, or else the newest"
_ABOUT_TEXTS = ("choices", "taxonomy", "rating", "number", "textarea")
_FLAT_KEYS = {"id", "annotator", "annotation_id"}


class _Value(BaseModel):
    start: Any = None
    end: Any = None
    text: Any = None
    labels: list[str] = []
    choices: list[str] = []
    taxonomy: list[list[str]] = []
    number: float | None = Field(default=None, validation_alias=AliasChoices("number", "rating"))


class _Result(BaseModel):
    """A region, a choice or a relation. `from_name` names its control, and `to_name` the text that it is about."""

    type: str = ""
    id: str | int | None = None
    from_name: str = ""
    to_name: str = ""
    value: _Value = _Value()
    from_id: str | int | None = None
    to_id: str | int | None = None
    direction: str | None = None
    labels: list[str] | None = None


class _Annotation(BaseModel):
    result: list[_Result] | None = None
    was_cancelled: bool | None = False
    skipped: bool | None = False
    ground_truth: bool | None = False
    created_at: Any = None


class _Task(BaseModel):
    id: Any = None
    data: dict[str, Any]
    annotations: list[_Annotation] = Field([], validation_alias=AliasChoices("annotations", "completions"))


@dataclass(frozen=True)
class _Project:
    """What a file's results show of its labeling config: a result of each control, and the names of the texts."""

    controls: Mapping[str, _Result]
    text_names: Sequence[str]

    @classmethod
    def of(cls, results: Iterable[_Result]) -> "_Project":
        controls = {result.from_name: result for result in results if _fills_a_column(result)}
        return cls(controls, list(dict.fromkeys(result.to_name for result in controls.values())))

    def named(self, *kinds: str) -> list[str]:
        return [name for name, result in self.controls.items() if result.type in kinds]


def is_task(values: Mapping[Any, Any]) -> bool:
    """Also one that is yet to be imported, and so has little besides its `data`."""
    if type(values.get("data")) is not dict:
        return False
    lists = [values[key] for key in ("annotations", "completions", "predictions") if key in values]
    if not lists:
        return values.keys() <= {"id", "data", "meta"}
    return isinstance(lists[0], list) and all(isinstance(item, dict) and "result" in item for item in lists[0])


def is_flat_row(values: Mapping[Any, Any]) -> bool:
    return "annotation_id" in values and values.keys() >= _FLAT_KEYS


def read_tasks(records: Iterator[Record], options: ReadOptions) -> Iterator[Record]:
    """A record has a task's `data`, and a column for each control. To predict, every task gives one.

    A reader whose ops ask for the tasks' own keys unpacks them by itself.
    """
    if any(map(options.is_known, ("data", "annotations", "completions"))):
        yield from records
        return
    tasks = [(validated(_Task, record.values, record.where, "Label Studio"), record.where) for record in records]
    # A control that was left alone gives no result, so only the whole file shows which there are.
    project = _Project.of(result for task, _ in tasks for result in _results(task) or ())
    for task, where in tasks:
        if options.keep_blank:
            yield _record(task, [], replace(project, controls={}), where, options)
        elif (results := _results(task)) is None:
            options.notes.add(_UNANNOTATED, where)
        else:
            options.notes.add(_REPEATED, where, int(len(_finished(task)) > 1))
            yield _record(task, results, project, where, options)


def read_flat_rows(records: Iterator[Record], options: ReadOptions) -> Iterator[Record]:
    """These have a row for each annotation, with those of one task together."""
    if options.keep_blank or options.keep_rejected:
        yield from records
        return
    for _, rows in groupby(records, lambda record: record.values["id"]):
        first, *others = rows
        if is_empty(first.values["annotation_id"]):
            options.notes.add(_UNANNOTATED, first.where)
            continue
        options.notes.add(_REPEATED, first.where, int(bool(others)))
        newest = max(first, *others, key=lambda row: str(row.values.get("created_at"))) if others else first
        yield Record({key: _unwrapped(cell) for key, cell in newest.values.items()}, newest.columns, newest.where)


def _unwrapped(cell: Any) -> Any:
    """Several choices are written as `{"choices": [...]}`."""
    found = parse_literal(cell) if isinstance(cell, str) and cell.startswith('{"choices"') else cell
    return found["choices"] if isinstance(found, dict) and "choices" in found else cell


def _finished(task: _Task) -> list[_Annotation]:
    return [annotation for annotation in task.annotations if not (annotation.was_cancelled or annotation.skipped)]


def _results(task: _Task) -> list[_Result] | None:
    """Those of the annotation that counts. Of equally new ones, that is the last."""
    ranked = sorted(_finished(task), key=lambda annotation: (bool(annotation.ground_truth), str(annotation.created_at)))
    return ranked[-1].result or [] if ranked else None


def _fills_a_column(result: _Result) -> bool:
    """A choice or a rating that has offsets is about one span, and not about the text."""
    return result.type == "labels" or (result.type in _ABOUT_TEXTS and result.value.start is None)


def _record(task: _Task, results: Sequence[_Result], project: _Project, where: str, options: ReadOptions) -> Record:
    """What was annotated comes before any field of `data` that has the same name."""
    by_control = defaultdict(list)
    for result in results:
        if _fills_a_column(result):
            by_control[result.from_name].append(result)
        elif result.type != "relation":
            options.notes.add(f"Label Studio's results of the type {result.type!r} were not read", where)
    cells = {name: _cell(control.type, by_control[name]) for name, control in project.controls.items()}
    values, usual = {"id": task.id, **task.data, **cells}, dict[str, Any]()
    if (field := _text_field(task.data, project.text_names)) is not None:
        usual["text"] = task.data[field]
    if marking := project.named("labels"):
        # Of several texts, the spans are those of the one that is read.
        texts = [project.controls[name].to_name for name in marking]
        read = next(
            (name for name in texts if name != "text" and options.is_known(name)), field if field in texts else texts[0]
        )
        usual["spans"] = [
            span for name, text in zip(marking, texts, strict=True) if text == read for span in cells[name]
        ]
        usual["relations"] = _relations(results, where, options)
    if len(classes := project.named("choices", "taxonomy")) == 1:
        usual |= {key: cells[classes[0]] for key in ("label", "labels") if key == "label" or key in task.data}
    # The tool's templates call a control of spans `label`, which a reader of classes would take for its own.
    kept = {
        name: cell
        for name, cell in cells.items()
        if name != "label" or name not in marking or options.is_known("spans")
    }
    return Record(values | usual | kept, tuple(values), where)


def _cell(kind: str, results: Sequence[_Result]) -> Any:
    values = [result.value for result in results]
    if kind == "labels":
        return [{"start": v.start, "end": v.end, "text": v.text, "label": label} for v in values for label in v.labels]
    if kind in ("choices", "taxonomy"):
        return label_cell([label for v in values for label in (*v.choices, *map("/".join, v.taxonomy))])
    return next((value.text if kind == "textarea" else value.number for value in values), None)


def _text_field(data: Mapping[str, Any], tags: Sequence[str]) -> str | None:
    """An export does not say which field a text tag showed. It is mostly named as the tag, or is the only string."""
    strings = [key for key, value in data.items() if isinstance(value, str)]
    return next((key for key in ("text", *tags, *(strings if len(strings) == 1 else ())) if key in strings), None)


def _relations(results: Sequence[_Result], where: str, options: ReadOptions) -> list[dict[str, Any]]:
    places = {result.id: (result.value.start, result.value.end) for result in results if result.type == "labels"}
    links = []
    for result in (result for result in results if result.type == "relation"):
        forward, backward = (result.from_id, result.to_id), (result.to_id, result.from_id)
        pairs = {"left": [backward], "bi": [forward, backward]}.get(result.direction or "right", [forward])
        links += [(*pair, label) for pair in pairs for label in result.labels or [UNLABELLED_RELATION]]
    return relations_between(places, links, where, options.notes)
