"""`report.html`: one file that shows how a run went."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from multihead.config.yaml_text import dump_yaml
from multihead.inference.evaluation import EvalResult
from multihead.planning.plan import STAGE_COLUMNS, Plan, remarks, roles, stage_rows
from multihead.report.curves import colour, curves
from multihead.report.markup import Markup, counted, table, tag, write_document
from multihead.report.mistakes import label_tables, worst_examples
from multihead.report.reliability import reliability_plot
from multihead.report.teachers import TEACHER_COLUMNS, TeacherAndStudent, teacher_rows
from multihead.report.verdict import COLUMNS, Verdict, show_score


def write_report(
    path: Path,
    plan: Plan,
    history: Sequence[Mapping[str, Any]],
    results: Mapping[str, EvalResult],
    best_step: int,
    config: Mapping[str, Any],
    verdicts: Mapping[str, Verdict],
    teachers: Mapping[str, TeacherAndStudent],
) -> None:
    """`history` is `metrics.jsonl`, and `results` are the dev sets under the weights of `best_step`."""
    anchors = {name: f"set-{at}" for at, name in enumerate(results)}
    body = tag(
        "main",
        _heading(plan, history[-1]["step"] if history else best_step, best_step, config),
        _score_cards(plan, results, anchors),
        tag("section", tag("h2", "Verdict", tag("span", "on dev")), _verdict_view(verdicts)),
        [tag("section", tag("h2", "Teachers"), _teachers_view(teachers))] if teachers else [],
        tag("section", tag("h2", "Plan"), _plan_view(plan)),
        tag("section", tag("h2", "Training", tag("span", "by step")), curves(plan, history, best_step)),
        (_dev_set(plan, name, result, anchors[name]) for name, result in results.items()),
        tag(
            "section", tag("h2", "Config"), tag("details", tag("summary", "config.yaml"), tag("pre", dump_yaml(config)))
        ),
    )
    write_document(path, _run_name(config), body)


def _dev_set(plan: Plan, name: str, result: EvalResult, anchor: str) -> Markup:
    title = tag("h2", tag("i.dot"), name, tag("span", "on dev, with the saved weights"))
    parts = tag("div.pair", label_tables(result)), reliability_plot(result), worst_examples(result)
    return tag(f"section.{colour(plan, result.task.name)}", title, parts, id=anchor)


def _run_name(config: Mapping[str, Any]) -> str:
    return PurePath(str(config.get("output") or "")).name or "Training run"


def _heading(plan: Plan, done: int, saved: int, config: Mapping[str, Any]) -> Markup:
    backbone = config.get("backbone")
    facts = [
        backbone.get("name") if isinstance(backbone, Mapping) else backbone,
        counted(len(plan.tasks), "task"),
        counted(done, "step") if done == plan.total_steps else f"stopped after {done:,} of {plan.total_steps:,} steps",
        f"weights saved at step {saved:,}",
    ]
    line = tag("p.facts", (tag("span", str(fact)) for fact in facts if fact))
    return tag("header", tag("p.brand", "multihead run"), tag("h1", _run_name(config)), line)


def _score_cards(plan: Plan, results: Mapping[str, EvalResult], anchors: Mapping[str, str]) -> Markup:
    """Each card leads to its set's part of the page."""
    if not results:
        return tag("p.quiet", "No task has dev data, so the last weights were saved. Add `dev` or `dev_fraction`.")

    def card(name: str, result: EvalResult) -> Markup:
        metrics = [(key, show_score(value)) for key, value in result.metrics.items()]
        size = counted(len(result.judged), "dev example") + (", auxiliary" if result.task.auxiliary else "")
        return tag(
            f"a.card.{colour(plan, result.task.name)}",
            tag("div.title", tag("b", name), tag("span", size)),
            (tag("div.main", tag("strong", value), tag("span", key)) for key, value in metrics[:1]),
            tag("div.fields", (tag("span", f"{key} {value}") for key, value in metrics[1:])),
            href=f"#{anchors[name]}",
        )

    return tag("div.cards", (card(name, result) for name, result in results.items()))


def _verdict_view(verdicts: Mapping[str, Verdict]) -> Iterator[Markup]:
    findings = [text for verdict in verdicts.values() for text in verdict.findings.values()]
    yield table(COLUMNS, ([name, *verdict.cells()] for name, verdict in verdicts.items()), texts=2)
    for text in findings:
        yield tag("p.finding", (tag("code", part) if at % 2 else part for at, part in enumerate(text.split("`"))))
    yield tag(
        "p.quiet",
        "The commonest answer is that of the training data, given whatever the text. The frozen fit is the model "
        "before the first step, with only its head fitted on that many training examples. Dev also chose the saved "
        "step, so expect slightly lower scores on new data.",
    )


def _teachers_view(teachers: Mapping[str, TeacherAndStudent]) -> Iterator[Markup]:
    yield table(TEACHER_COLUMNS, teacher_rows(teachers), texts=3)
    yield tag(
        "p.quiet",
        "Agreement is the student's score on unlabelled texts that it did not train on, with the teacher's answers "
        "taken as right. A model's size is that of its weights, for all its tasks. The time is for one task, on a "
        "sample of the unlabelled texts in batches.",
    )


def _plan_view(plan: Plan) -> Iterator[Markup]:
    if plan.stages:
        yield table(STAGE_COLUMNS, stage_rows(plan), texts=3)
    rows = []
    for name, task in plan.tasks.items():
        first = [tag(f"i.dot.{colour(plan, name)}"), name, (tag("span.role", role) for role in roles(plan, name))]
        counts = (task.examples, len(task.labels), task.steps_per_epoch, task.steps)
        rows.append([first, *(f"{count:,}" if count else "–" for count in counts), f"{task.passes:.1f}"])
    yield table(["task", "examples", "labels", "steps per epoch", "steps", "passes"], rows)
    notes = remarks(plan)
    for phase in plan.phases[1:]:
        changes = ", ".join(f"{name} = {value}" for name, value in phase.changes.items())
        notes.append(f"From epoch {phase.first_epoch} (step {phase.first_step:,}): {changes}.")
    yield from (tag("p.quiet", note) for note in [*notes, *plan.warnings])
