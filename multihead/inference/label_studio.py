"""Predictions as Label Studio's pre-annotations, which its users correct instead of labelling from nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

from multihead.core.errors import ConfigError, listing, warn
from multihead.core.jsonable import to_jsonable
from multihead.core.printable import printable_json
from multihead.decoding.base import Prediction, View
from multihead.inference.inputs import Row
from multihead.inference.outputs import Answer, Writer, certainty
from multihead.text.edits import moved
from multihead.text.words import Place

# The tag of the control that shows each kind of view. Relations belong to no control.
_TAGS = {"label": "Choices", "labels": "Choices", "number": "Number", "probability": "Number", "spans": "Labels"}


@dataclass(frozen=True)
class Control:
    """A tag of a labeling config: `to_name` names the text tag that it is about, which shows the data's `field`."""

    tag: str
    name: str
    to_name: str = "text"
    field: str = "text"
    labels: frozenset[str | None] = frozenset()


def read_controls(path: Path) -> list[Control]:
    """The controls of a project's labeling config."""
    try:
        tags = list(ElementTree.parse(path).iter())
    except (OSError, ElementTree.ParseError) as error:
        raise ConfigError(f"{path} cannot be read ({error}). Save the project's labeling config there.") from None
    fields = {tag.get("name"): tag.get("value", "").removeprefix("$") for tag in tags if tag.tag == "Text"}
    return [
        Control(tag.tag, name, to_name, fields[to_name], frozenset(item.get("value") for item in tag.iter()))
        for tag in tags
        if (name := tag.get("name")) and (to_name := tag.get("toName", "")) in fields
    ]


def choose_controls(
    views: Mapping[str, View], labels: Mapping[str, Sequence[str]], offered: Sequence[Control] | None
) -> dict[str, Control]:
    """A control for each task that one can show: its namesake, or else the one that has most of its labels.

    With none `offered`, each is named after its task.
    """
    tags = {task: _TAGS[view.kind] for task, view in views.items() if view.kind in _TAGS and not view.links}
    chosen = {task: Control(tag, task) for task, tag in tags.items()} if offered is None else {}
    for task in sorted(tags, key=lambda task: all(control.name != task for control in offered or ())):
        # A tagger's labels are tags, such as B-LOC.
        own = {*labels[task], *(label[2:] for label in labels[task])}
        free = [control for control in offered or () if control.tag == tags[task] and control not in chosen.values()]
        fits = {control: (control.name == task, len(control.labels & own)) for control in free}
        if fits and (any(max(fits.values())) or tags[task] == "Number"):
            chosen[task] = max(fits, key=fits.__getitem__)
    left_out = [task for task in views if task not in chosen and not views[task].links]
    if not chosen:
        raise ConfigError(
            f"No task here ({listing(views)}) has a control in Label Studio. It takes classes, numbers and spans; "
            "in a labeling config, a control needs the name of a task, or its labels."
        )
    if left_out:
        warn(f"These tasks have no control in Label Studio, and are left out: {listing(left_out)}.")
    return chosen


class PreAnnotations(Writer):
    """A JSON list with a task for each input. `version` names the model in the tool."""

    def __init__(self, file: IO[str], controls: Mapping[str, Control], version: str) -> None:
        super().__init__(file)
        self._controls, self._version, self._written = controls, version, 0

    def write(self, rows: Sequence[Row], answers: Sequence[Answer], views: Mapping[str, View]) -> None:
        for row, answer in zip(rows, answers, strict=True):
            self.file.write(
                ("," if self._written else "[") + "\n" + printable_json(to_jsonable(self._task(row, answer, views)))
            )
            self._written += 1

    def finish(self) -> None:
        self.file.write("\n]\n" if self._written else "[]\n")

    def _task(self, row: Row, answer: Answer, views: Mapping[str, View]) -> dict[str, Any]:
        """The tool shows the text as the file has it, and keeps the file's other columns."""
        record = row.record
        data = {str(key): record.values[key] for key in record.columns if isinstance(key, str)} if record else {}
        shown = {task: answer[task] for task in self._controls if task in row.examples}
        results: list[dict[str, Any]] = []
        ids = {}
        for task, prediction in shown.items():
            control, inputs = self._controls[task], row.examples[task].inputs
            read = inputs["text"] if "text" in inputs else " ".join(inputs.get("words", ()))
            data[control.field] = text = read if row.text is None else row.text
            about = {"from_name": control.name, "to_name": control.to_name, "type": control.tag.lower()}
            for place, result in _results(prediction, views[task], read, text):
                ids[place] = f"r{len(results)}"
                results.append({"id": ids[place], **about, **result})
        for task in (task for task in row.examples if views[task].links in answer[task]):
            results += _relations(answer[task][views[task].links], ids)
        scored = {"model_version": self._version, "score": certainty(shown, views), "result": results}
        return {"data": data, "predictions": [scored]}


def _relations(links: Sequence[Mapping[str, Any]], ids: Mapping[Place | None, str]) -> list[dict[str, Any]]:
    """Those between spans that are among the results, whose `ids` are given by their places."""
    ends = [[ids.get((link[key]["start"], link[key]["end"])) for key in ("subject", "object")] for link in links]
    return [
        {"type": "relation", "from_id": first, "to_id": second, "direction": "right", "labels": [link["label"]]}
        for link, (first, second) in zip(links, ends, strict=True)
        if first and second
    ]


def _results(prediction: Prediction, view: View, read: str, text: str) -> Iterator[tuple[Place | None, dict[str, Any]]]:
    """Each with its span's place in the text that was `read`, which the ops may have made of the `text`."""
    found = prediction[view.key or ""]
    if view.kind == "spans":
        for span in found:
            if shown := moved(place := (span["start"], span["end"]), read, text):
                value = {"start": shown[0], "end": shown[1], "text": text[slice(*shown)], "labels": [span["label"]]}
                yield place, {"value": value, "score": span.get("score")}
    elif view.kind in ("number", "probability"):
        yield None, {"value": {"number": found}}
    elif choices := [found] if view.kind == "label" else found:
        yield None, {"value": {"choices": choices}, "score": certainty({"": prediction}, {"": view})}
