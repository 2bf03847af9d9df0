"""Ranks a task's training rows by how much a model that never saw them doubts their labels."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from multihead.config.file import ConfigFile
from multihead.core.errors import ConfigError
from multihead.core.records import Example
from multihead.decoding.base import Prediction, why_no_errors
from multihead.improving.folds import fold_configs, for_trials
from multihead.inference.evaluation import EvalResult, evaluate
from multihead.model.task import Task
from multihead.training.data.unlabelled import text_key
from multihead.training.from_config import splits_of, start_config
from multihead.training.setup.head_fitting import whole_fits
from multihead.training.validation import dev_sets

# These concern the other tasks, or would have a fold train its teachers too.
_RUN_KEYS = ("sampling_reference", "mixing", "batches_per_step", "balancing", "unlabelled", "evaluation")
_TASK_KEYS = ("mix_ratio", "loss_weight", "auxiliary", "reuse_head_with", "teacher", "unlabelled")


@dataclass(frozen=True)
class Suspect:
    """`prediction` is that of the fold which held the example out."""

    example: Example
    prediction: Prediction
    doubt: float


@dataclass(frozen=True)
class Audit:
    """`suspects` are all the labelled examples, the most doubtful first. `conflicts` are groups of equal texts."""

    task: Task
    metrics: dict[str, float]
    suspects: Sequence[Suspect]
    conflicts: Sequence[Sequence[Example]]

    def to_dict(self, top: int | None) -> dict[str, Any]:
        def row(example: Example) -> dict[str, Any]:
            return {"where": example.where, "example": self.task.reader.describe(example)}

        return {
            "examples": len(self.suspects),
            "scores": self.metrics,
            "suspects": [row(s.example) | {"prediction": s.prediction, "doubt": s.doubt} for s in self.suspects[:top]],
            "conflicts": [list(map(row, group)) for group in self.conflicts],
        }


def audit(config: ConfigFile, name: str, *, folds: int, fine_tune: bool, say: Callable[[str], None]) -> Audit:
    """Unless it is to `fine_tune`, a fold only fits the head on the frozen encoder, if the head has such a fit."""
    suspects, by_fold = [], []
    for number, fold in enumerate(fold_configs(_alone(config, name), folds), 1):
        say(f"{name}: fold {number} of {folds}")
        result = _held_out_result(fold, name, fine_tune=fine_tune)
        task, decoder = result.task, result.task.decoder
        if (doubts := decoder._doubts(result.judged)) is None:
            raise ConfigError(f"Task {name!r} cannot be audited. {why_no_errors(decoder)}")
        pairs = zip(result.judged, doubts, strict=True)
        suspects += [Suspect(example, dict(prediction), doubt) for (example, prediction), doubt in pairs]
        by_fold.append(result.metrics)
    metrics = {key: fmean(found[key] for found in by_fold if key in found) for key in by_fold[0]}
    suspects.sort(key=lambda suspect: -suspect.doubt)
    return Audit(task, metrics, suspects, _conflicts(task, [suspect.example for suspect in suspects]))


def _alone(config: ConfigFile, name: str) -> ConfigFile:
    config = for_trials(config, "audit")
    task = {key: value for key, value in config.tasks[name].items() if key not in _TASK_KEYS}
    content = {key: value for key, value in config.content.items() if key not in _RUN_KEYS}
    # To choose the best step on the held-out rows would favour the step that agrees with their wrong labels.
    changes: dict[str, Any] = {"evaluation": {"select": "last", "every": 10**9}, "tasks": {name: task}}
    if config.start_from:  # its head may have been trained on these very rows, so only its encoder is taken
        changes |= {"start_from": None, "old_tasks": "keep", "backbone": str(config.start_from)}
    return config.with_content(content | changes)


def _held_out_result(fold: ConfigFile, name: str, *, fine_tune: bool) -> EvalResult:
    session = start_config(fold)
    setup, fits = session.setup, session.fit_heads()
    if fine_tune or name not in fits:
        session.train(None, splits_of(fold), resume=False, overwrite=False)
        fits = {}
    with whole_fits(fits.values()):
        return evaluate(setup.network, dev_sets(setup.tasks, {}, setup.settings), tune=True)[name]


def _conflicts(task: Task, examples: Sequence[Example]) -> list[list[Example]]:
    """Texts count as equal if they differ only in case and blanks."""
    by_text = defaultdict(list)
    for example in examples:
        by_text[text_key(task.reader, example)].append(example)
    differ = task.reader._targets_conflict
    return [group for group in by_text.values() if any(differ(example.target, group[0].target) for example in group)]
