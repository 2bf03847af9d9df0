"""`report.html`: one file that shows how a run went."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from multihead.inference.evaluation import Outcome
from multihead.training.plan import Plan


def write_report(
    path: Path,
    plan: Plan,
    history: Sequence[Mapping[str, Any]],
    outcomes: Mapping[str, Outcome],
    best_step: int,
    config: Mapping[str, Any],
) -> None:
    """`history` is `metrics.jsonl`, and `outcomes` are the dev sets under the weights of `best_step`."""
