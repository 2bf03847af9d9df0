"""A comparison's tables and advice in words, the same for the terminal and for the report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from multihead.comparing.summary import Comparison, Paired, mean, std
from multihead.core.errors import listing

SCORE_HEAD = ("task", "metric", "alone", "together", "difference", "verdict")
COST_HEAD = ("cost", "steps", "seconds to train", "parameters", "MB", "ms to answer")

_REMEDIES = (
    "Give a task that is hurt some private_layers, or try another mixing or balancing: docs/together.md explains "
    "them. Then compare again, which retrains only the runs that the change bears on."
)


def score_rows(comparison: Comparison) -> Iterator[list[str]]:
    """A row for each task. Below it come its named dev sets, and the verdict's metric if that is another."""
    for name, task in comparison.tasks.items():
        significance = task.significance
        for metric in dict.fromkeys([task.metric, significance.metric]):
            margin, verdict = (
                (significance.margin, significance.verdict) if metric == significance.metric else (None, "")
            )
            lower = " (lower is better)" if task.lower_is_better and metric == task.metric else ""
            yield [name, metric + lower, *_cells(task.metrics[metric], margin), verdict]
        for key, paired in task.sets.items() if len(task.sets) > 1 else ():
            yield [f"{name}/{key}", task.metric, *_cells(paired, None), ""]


def cost_rows(comparison: Comparison) -> Iterator[list[str]]:
    totals = comparison.costs
    for name, task in comparison.tasks.items():
        yield [f"{name} alone", *_costs(task.alone.cost)]
    if len(comparison.tasks) > 1:
        yield [f"{len(comparison.tasks)} models alone", *_costs(totals["alone"])]
    yield ["1 model together", *_costs(totals["together"])]


def score_note(comparison: Comparison) -> str:
    if len(comparison.seeds) == 1:
        return f"Dev scores with seed {comparison.seeds[0]}."
    return (
        f"Dev scores over {len(comparison.seeds)} seeds, ± their standard deviation. "
        "A difference is ± its 90% confidence interval."
    )


def cost_note(comparison: Comparison) -> str:
    untimed = " The joint run came from `train`, untimed." if comparison.together.cost["seconds"] is None else ""
    return f"Training is for one seed. Answering is for each of {comparison.inputs} dev inputs, in batches.{untimed}"


def advice(comparison: Comparison) -> list[str]:
    """The answer to "should these tasks share a model?", and what to do next."""

    def tasks_with(verdict: str) -> list[str]:
        return [name for name, task in comparison.tasks.items() if task.significance.verdict == verdict]

    if tasks_with("unknown"):
        return ["One seed cannot tell a difference from noise. Run again with --seeds 3, which reuses these runs."]
    helped, hurt, level = tasks_with("helped"), tasks_with("hurt"), tasks_with("within noise")
    gain = f" It helps {listing(helped)}." if helped else ""
    lines = [f"Sharing hurts {listing(hurt) if hurt else 'no task beyond the noise'}.{gain}"]
    if hurt:
        lines.append(_REMEDIES)
    if level:
        lines.append(
            f"For {listing(level)}, the true difference may lie anywhere in its interval. More seeds narrow that."
        )
    return lines


def _cells(paired: Paired, margin: float | None) -> list[str]:
    scores = [_plus_minus(f"{mean(arm):.4f}", std(arm)) for arm in (paired.alone, paired.together)]
    return [*scores, _plus_minus(f"{paired.difference:+.4f}", margin)]


def _plus_minus(value: str, width: float | None) -> str:
    return value if width is None else f"{value} ± {width:.4f}"


def _costs(cost: Mapping[str, Any]) -> Sequence[str]:
    seconds = "-" if cost["seconds"] is None else f"{cost['seconds']:,.1f}"
    return (
        f"{cost['steps']:,}",
        seconds,
        f"{cost['parameters']:,}",
        f"{cost['megabytes']:,.1f}",
        f"{cost['answer_ms']:,.2f}",
    )
