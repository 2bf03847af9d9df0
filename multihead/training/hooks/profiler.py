"""Writes where the time of some steps went, in Chrome's trace format."""

import json
from collections.abc import Mapping
from pathlib import Path
from time import perf_counter
from typing import Any

from multihead.core.files import atomic_write, writing
from multihead.core.options import Count, Whole
from multihead.runs.layout import PROFILE
from multihead.training.hooks.base import Hook, Run
from multihead.training.progress import Span, StepRecord


class ProfilerHook(Hook):
    """Traces `num_steps` steps into `profile/trace.json`, after the first `warm_steps` of a start or a resume.

    A resume's trace replaces the one before, so the folder's size is bounded however long the run.
    """

    def __init__(self, *, warm_steps: Whole = 0, num_steps: Count = 200) -> None:
        self._warm_steps = warm_steps
        self._num_steps = num_steps
        self._spans: list[tuple[Span, dict[str, Any]]] = []
        self._mark = 0.0

    def on_step_end(self, run: Run, record: StepRecord) -> None:
        place = record.step - run.first_step - self._warm_steps
        if run.folder is None or not record.spans or not 0 < place <= self._num_steps:
            return
        about = {"step": record.step, "tasks": list(record.tasks), "examples": record.examples, "tokens": record.tokens}
        self._spans.append((Span("step", record.spans[0].start, record.spans[-1].end), about))
        self._spans += [(span, {"step": record.step}) for span in record.spans]
        self._mark = perf_counter()
        if place == self._num_steps:
            self._write(run)

    def on_evaluation(self, run: Run, step: int, scores: Mapping[str, Mapping[str, float]]) -> None:
        self._close_gap("evaluation", step)

    def on_checkpoint(self, run: Run, step: int, folder: Path) -> None:
        self._close_gap("checkpoint", step)

    def on_train_end(self, run: Run) -> None:
        self._write(run)

    def _close_gap(self, name: str, step: int) -> None:
        """Gives a name to the time since the last event, while a trace is under way."""
        if self._spans:
            start, self._mark = self._mark, perf_counter()
            self._spans.append((Span(name, start, self._mark), {"step": step}))

    def _write(self, run: Run) -> None:
        spans, self._spans = self._spans, []
        if run.folder is None or not spans:
            return
        events = []
        for span, about in spans:
            # Both ends are rounded alike, or a part could stick out of its step and no longer nest in it.
            start, end = (round((time - spans[0][0].start) * 1e6) for time in (span.start, span.end))
            events.append(
                {"name": span.name, "ph": "X", "ts": start, "dur": end - start, "pid": 0, "tid": 0, "args": about}
            )
        folder = run.folder / PROFILE
        with writing(folder):
            folder.mkdir(exist_ok=True)
        atomic_write(folder / "trace.json", json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}) + "\n")
