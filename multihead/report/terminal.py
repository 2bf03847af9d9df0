"""Plans, scores and examples as tables for the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from multihead.core.printable import printable, printable_line
from multihead.decoding.base import View
from multihead.inference.intervals import Estimate
from multihead.planning.plan import STAGE_COLUMNS, Plan, remarks, roles, stage_rows
from multihead.report.verdict import COLUMNS, Verdict, show_interval
from multihead.text.schemes import OUTSIDE

_BRIEF = 70
# Where readers describe a target, if not under the key that predictions have for it.
_TARGET_KEYS = ("label", "answers")


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


class _Table(Table):
    def add_row(self, *cells: Any, **options: Any) -> None:
        super().add_row(*map(printable_line, cells), **options)


def console(*, stderr: bool = False, quiet: bool = False) -> Console:
    """No string is taken for markup or steers the terminal, and a log file's lines are not folded at 80 columns."""
    made = _Console(stderr=stderr, quiet=quiet, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = max(made.width, 160)
    return made


def table(first: str, *others: str, justify: Any = "right") -> Table:
    made = _Table(printable_line(first), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in others:
        made.add_column(printable_line(name), justify=justify)
    return made


def show_plan(plan: Plan) -> RenderableType:
    rows = table("task", "examples", "labels", "steps per epoch", "expected steps", "passes")
    for name, task in plan.tasks.items():
        counts = (task.examples, len(task.labels) or "-", task.steps_per_epoch, task.steps, f"{task.passes:.1f}")
        rows.add_row(name + "".join(f" ({role})" for role in roles(plan, name)), *map(str, counts))
    lines = remarks(plan)
    for phase in plan.phases if len(plan.phases) > 1 else ():
        steps = ", ".join(f"{name} {count}" for name, count in phase.budgets.items())
        changes = ", ".join(f"{name} = {value}" for name, value in phase.changes.items())
        lines.append(f"Phase from epoch {phase.first_epoch} (step {phase.first_step}): {changes}. Steps: {steps}.")
    lines.append(f"Overall steps: {plan.total_steps}. Epochs: {len(plan.epoch_ends)}.")
    stages: list[Any] = [show_table(STAGE_COLUMNS, stage_rows(plan), texts=3), Text()] if plan.stages else []
    return Group(*stages, rows, *map(printable_line, lines))


def show_table(columns: Sequence[str], rows: Iterable[Sequence[str]], *, texts: int) -> Table:
    """The first `texts` columns are set to the left, and the numbers after them to the right."""
    made = table(*columns)
    for column in made.columns[:texts]:
        column.justify = "left"
    for row in rows:
        made.add_row(*row)
    return made


def show_verdicts(verdicts: Mapping[str, Verdict]) -> RenderableType:
    rows = table(*COLUMNS, justify="left")
    for name, verdict in verdicts.items():
        rows.add_row(name, *verdict.cells())
    findings = [printable_line(text) for verdict in verdicts.values() for text in verdict.findings.values()]
    scored = any(verdict.estimate for verdict in verdicts.values())
    return Group(Text(), *([rows] if scored else []), *findings, Text())


def show_scores(
    scores: Mapping[str, Mapping[str, Any]], estimates: Mapping[str, Estimate] | None = None
) -> RenderableType:
    rows = table("task", "scores", *(["95% interval"] if estimates else []), justify="left")
    for name, metrics in scores.items():
        cells = [name, "  ".join(f"{key} {value:.4f}" for key, value in metrics.items() if key != "per_label")]
        if estimates and name in estimates:
            cells.append(f"{estimates[name].metric} {show_interval(estimates[name])}")
        rows.add_row(*cells)
    return rows


def text_in_brief(view: View, example: Mapping[str, Any]) -> str:
    """The inputs of an example, as its reader describes it."""
    parts = []
    for key, value in example.items():
        if key in (view.key, view.tags, *_TARGET_KEYS) or value is None:
            continue
        if isinstance(value, list | tuple) and list(map(type, value)) == [int, int]:
            value = example.get(view.input, "")[slice(*value)]
        parts.append(" ".join(map(str, value)) if isinstance(value, list | tuple) else str(value))
    return _shortened(" | ".join(parts))


def answer_in_brief(view: View, example: Mapping[str, Any], answer: Mapping[str, Any]) -> str:
    """`answer` is a prediction for the example, or the example itself for its label."""
    if view.kind == "vector":
        return "-"
    keys = (view.tags if view.kind == "spans" else None, view.key, *_TARGET_KEYS)
    value: Any = next((answer[key] for key in keys if key and key in answer), [])
    if view.kind == "choice" and isinstance(value, int):
        value = example[view.input][value]
    if not isinstance(value, list | tuple):
        return _shortened(f"{value:.4g}" if isinstance(value, float) else str(value))

    def span(item: Mapping[str, Any]) -> str:
        text = item.get("text") or example.get(view.input, "")[item.get("start") : item.get("end")]
        return f"{text}/{item['label']}" if "label" in item else str(text)

    if (words := answer.get(view.words)) and len(words) == len(value):
        value = [f"{word}/{tag}" for word, tag in zip(words, value, strict=True) if tag != OUTSIDE]
    return _shortened(" ".join(span(item) if isinstance(item, Mapping) else str(item) for item in value)) or "-"


def _shortened(text: str) -> str:
    return text if len(text) <= _BRIEF else text[: _BRIEF - 1] + "…"
