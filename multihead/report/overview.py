"""The top of the report: what was trained, how it scored, and the plan."""

from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from multihead.inference.evaluation import EvalResult
from multihead.planning.plan import Plan, remarks, roles
from multihead.report.curves import colour
from multihead.report.markup import Markup, counted, table, tag


def run_name(config: Mapping[str, Any]) -> str:
    return PurePath(str(config.get("output") or "")).name or "Training run"


def heading(plan: Plan, done: int, saved: int, config: Mapping[str, Any]) -> Markup:
    backbone = config.get("backbone")
    facts = [
        backbone.get("name") if isinstance(backbone, Mapping) else backbone,
        counted(len(plan.tasks), "task"),
        counted(done, "step") if done == plan.total_steps else f"stopped after {done:,} of {plan.total_steps:,} steps",
        f"weights saved at step {saved:,}",
    ]
    line = tag("p.facts", (tag("span", str(fact)) for fact in facts if fact))
    return tag("header", tag("p.brand", "multihead run"), tag("h1", run_name(config)), line)


def score_cards(plan: Plan, outcomes: Mapping[str, EvalResult], anchors: Mapping[str, str]) -> Markup:
    """Each card leads to its set's part of the page."""
    if not outcomes:
        return tag("p.quiet", "No task has dev data, so the last weights were saved. Add `dev` or `dev_fraction`.")

    def card(name: str, outcome: EvalResult) -> Markup:
        metrics = [(key, _score(value)) for key, value in outcome.metrics.items()]
        size = counted(len(outcome.judged), "dev example") + (", auxiliary" if outcome.task.auxiliary else "")
        return tag(
            f"a.card.{colour(plan, outcome.task.name)}",
            tag("div.title", tag("b", name), tag("span", size)),
            (tag("div.main", tag("strong", value), tag("span", key)) for key, value in metrics[:1]),
            tag("div.fields", (tag("span", f"{key} {value}") for key, value in metrics[1:])),
            href=f"#{anchors[name]}",
        )

    return tag("div.cards", (card(name, outcome) for name, outcome in outcomes.items()))


def plan_view(plan: Plan) -> Iterator[Markup]:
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


def _score(value: float) -> str:
    return f"{value:.4f}" if abs(value) < 100 else f"{value:,.1f}" if abs(value) < 1e6 else f"{value:.3g}"
