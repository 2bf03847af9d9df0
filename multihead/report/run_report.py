"""`report.html`: one file that shows how a run went."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from multihead.config.yaml_text import dump_yaml
from multihead.inference.evaluation import EvalResult
from multihead.planning.plan import Plan
from multihead.report.curves import colour, curves
from multihead.report.document import write_document
from multihead.report.labels import label_views
from multihead.report.markup import Markup, tag
from multihead.report.mistakes import worst_examples
from multihead.report.overview import heading, plan_view, run_name, score_cards


def write_report(
    path: Path,
    plan: Plan,
    history: Sequence[Mapping[str, Any]],
    outcomes: Mapping[str, EvalResult],
    best_step: int,
    config: Mapping[str, Any],
) -> None:
    """`history` is `metrics.jsonl`, and `outcomes` are the dev sets under the weights of `best_step`."""
    anchors = {name: f"set-{at}" for at, name in enumerate(outcomes)}
    body = tag(
        "main",
        heading(plan, history[-1]["step"] if history else best_step, best_step, config),
        score_cards(plan, outcomes, anchors),
        tag("section", tag("h2", "Plan"), plan_view(plan)),
        tag("section", tag("h2", "Training", tag("span", "by step")), curves(plan, history, best_step)),
        (_dev_set(plan, name, outcome, anchors[name]) for name, outcome in outcomes.items()),
        tag(
            "section", tag("h2", "Config"), tag("details", tag("summary", "config.yaml"), tag("pre", dump_yaml(config)))
        ),
    )
    write_document(path, run_name(config), body)


def _dev_set(plan: Plan, name: str, outcome: EvalResult, anchor: str) -> Markup:
    title = tag("h2", tag("i.dot"), name, tag("span", "on dev, with the saved weights"))
    parts = tag("div.pair", label_views(outcome)), worst_examples(outcome)
    return tag(f"section.{colour(plan, outcome.task.name)}", title, parts, id=anchor)
