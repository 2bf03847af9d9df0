"""How a new model differs from an old one on the same labelled examples."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from multihead.core.errors import DataError, warn
from multihead.decoding.base import Judged, errors_of
from multihead.inference.evaluation import EvalResult
from multihead.inference.intervals import change_intervals, main_metric


@dataclass(frozen=True)
class Change:
    """A score in each model, and the 95% interval of the new less the old."""

    old: float
    new: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class TaskDiff:
    """`old` and `new` are the scores in the main `metric`, and `drop` is by how much the new one is worse.

    `labels` has the F1 of those whose F1 changed, from the largest loss to the largest gain. `fixed` and `broken`
    count the examples that only the new model, or only the old one, gets right. They are None if that is not known.
    """

    old: float
    new: float
    fixed: int | None
    broken: int | None
    metric: str
    drop: float
    examples: int
    scores: dict[str, Change]
    labels: dict[str, dict[str, float]]
    fixed_examples: list[dict[str, Any]]
    broken_examples: list[dict[str, Any]]


def diff(name: str, before: EvalResult, after: EvalResult) -> TaskDiff:
    old_judged, new_judged = _paired(name, before.judged, after.judged)
    old_decoder, decoder = before.task.decoder, after.task.decoder
    old, new = old_decoder.metrics(old_judged), decoder.metrics(new_judged)
    if not (shared := {key: value for key, value in new.items() if key in old}):
        raise DataError(f"The two models have no metric in common for {name!r}. Leave it out with --tasks.")
    metric, lower_is_better = main_metric(decoder, shared)
    intervals = change_intervals(old_decoder, old_judged, decoder, new_judged)

    def describe(row: int) -> dict[str, Any]:
        example, answers = new_judged[row][0], {"old": old_judged[row][1], "new": new_judged[row][1]}
        return {"where": example.where, "example": after.task.reader.describe(example), **answers}

    old_errors, new_errors = errors_of(old_decoder, old_judged), errors_of(decoder, new_judged)
    is_known = old_errors is not None and new_errors is not None
    errors = list(enumerate(zip(old_errors or (), new_errors or (), strict=False)))
    fixed = [describe(row) for row, (was, now) in errors if was and not now]
    broken = [describe(row) for row, (was, now) in errors if now and not was]
    return TaskDiff(
        old=old[metric],
        new=new[metric],
        fixed=len(fixed) if is_known else None,
        broken=len(broken) if is_known else None,
        metric=metric,
        drop=new[metric] - old[metric] if lower_is_better else old[metric] - new[metric],
        examples=len(new_judged),
        scores={key: Change(old[key], new[key], intervals.get(key)) for key in shared},
        labels=_changed_labels(old_decoder.per_label(old_judged), decoder.per_label(new_judged)),
        fixed_examples=fixed,
        broken_examples=broken,
    )


def _paired(name: str, old: Judged, new: Judged) -> tuple[Judged, Judged]:
    """The examples that both have, in one order. A model's ops may skip rows that the other's keep."""

    def keyed(judged: Judged) -> Iterator[tuple[Hashable, Any]]:
        seen: Counter[str] = Counter()
        for pair in judged:
            seen[pair[0].where] += 1
            yield (pair[0].where, seen[pair[0].where]), pair

    olds, news = dict(keyed(old)), dict(keyed(new))
    if not (both := [key for key in news if key in olds]):
        raise DataError(f"The two models read no example for {name!r} alike. Score each with `multihead evaluate`.")
    if left_out := len(old) + len(new) - 2 * len(both):
        warn(f"{name}: {left_out:,} examples are left out, because only one of the two models reads them.")
    return [olds[key] for key in both], [news[key] for key in both]


def _changed_labels(old: dict[str, dict[str, float]], new: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    rows = {
        label: {"old": old.get(label, {}).get("f1", 0.0), "new": new.get(label, {}).get("f1", 0.0)}
        | {"support": scores["support"]}
        for label, scores in (old | new).items()
    }
    changed = (item for item in rows.items() if item[1]["old"] != item[1]["new"])
    return dict(sorted(changed, key=lambda item: item[1]["new"] - item[1]["old"]))
