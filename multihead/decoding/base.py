"""The contract of a decoder: one per kind of task, shared by training, prediction and exported models."""

import math
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal, get_args

import numpy as np

from multihead.core.batch import TaskBatch
from multihead.core.errors import ConfigError, unknown
from multihead.core.records import Example, Schema

Scores = Mapping[str, np.ndarray]
Prediction = dict[str, Any]
Judged = Sequence[tuple[Example, Prediction]]
ViewKind = Literal[
    "json", "label", "labels", "choice", "number", "probability", "vector", "spans", "excerpt", "masks", "words", "tree"
]
_CONLLU_FIELDS = ("lemma", "upos", "xpos", "feats", "head", "deprel", "deps")


@dataclass(frozen=True)
class View:
    """Says what a prediction is, and which of its keys and which input play which part.

    The server's page, the report and CoNLL output go by this. Set it on a decoder's class, as in
    `view = View("label", "grade", score=None)`. A prediction that does not fit its view is shown as JSON.

    `key` is the key of the answer itself, and `kind` says what is under it:

    - "label": a label, with its probability under `score` unless that is None.
    - "labels": a list of labels, with a list of their probabilities under `score`.
    - "choice": an index into the list that is the input named `input`, with a `score` as for a label.
    - "number", "probability" or "vector": any number, a number from 0 to 1, or a list of numbers.
    - "spans": a list of `{"start", "end", "label"}`, in characters of `input`. They may overlap, and may have a
      `score`. If the list is empty and `tags` is set, each word is marked with its tag at its `offsets` instead.
    - "excerpt": a piece of `input`, or "" for none, with "start", "end" and a `score` beside it.
    - "masks": a list of `{"start", "end", "token", "top_k"}`, one for each gap in `input`.
    - "words": a list with a value for each of the `words`.
    - "tree": a list with the head of each of the `words`, from 1 and with 0 for the root. `tags` labels the arcs.
    - "json": anything else. It needs no `key`.

    A prediction may have a list under `links` in place of its answer. Each item has a `subject` and an `object`, which
    are spans as above, and a `label` with its `score`.

    Whatever its kind, a prediction that has a list under `words` is word by word. CoNLL output gives a column to
    each of its lists that has one plain value for each word. `conllu` maps a field of CoNLL-U to the key that
    fills it, as in `{"lemma": "lemmas"}`. Unless it says otherwise, "head" and "deprel" are filled by a tree's `key`
    and `tags`, and for the other kinds by "heads" and "relations".
    """

    kind: ViewKind = "json"
    key: str | None = None
    _: KW_ONLY
    score: str | None = "score"
    input: str = "text"
    words: str = "words"
    offsets: str = "offsets"
    tags: str | None = None
    conllu: Mapping[str, str] = field(default_factory=dict)
    links: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in get_args(ViewKind):
            raise ConfigError(unknown("view", self.kind, get_args(ViewKind)))
        if self.key is None and self.kind != "json":
            raise ConfigError(f'The view {self.kind!r} needs the key of the answer, as in View({self.kind!r}, "KEY").')
        for name in self.conllu:
            if name not in _CONLLU_FIELDS:
                raise ConfigError(unknown("CoNLL-U field", name, _CONLLU_FIELDS))
        heads, relations = (self.key, self.tags) if self.kind == "tree" else ("heads", "relations")
        arcs = {name: key for name, key in (("head", heads), ("deprel", relations)) if key}
        object.__setattr__(self, "conllu", arcs | dict(self.conllu))


class Decoder:
    """Turns a head's scores into predictions, and predictions into metrics.

    `options` is the head's config. `state` holds what `tune` learns; it is saved with the model, so it must
    fit in JSON. Only `tune` may change a decoder, since many threads use one at once.

    `view` says how the predictions are shown and written; see `View`. `lower_is_better` names the metrics that
    fall as the model improves.
    """

    view: View = View()
    lower_is_better: ClassVar[frozenset[str]] = frozenset()
    # The keys of `state` that turn soft targets into answers. A student starts with its teacher's.
    _taught_state: ClassVar[tuple[str, ...]] = ()
    # The metrics that rank the examples of a `resampling_group`, and so say nothing of a sample of single ones.
    _need_whole_groups: ClassVar[tuple[str, ...]] = ()

    def __init__(self, schema: Schema, options: Mapping[str, Any]) -> None:
        self.schema = schema
        self.options = options
        self.state: dict[str, Any] = {}

    def decode(self, scores: Scores, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        """One prediction per example, made of plain JSON values. `top_k` adds that many best answers as `top_k`."""
        raise NotImplementedError

    def observe(self, scores: Scores, batch: TaskBatch) -> list[Prediction]:
        """What the methods below need of each example: by default, its prediction."""
        return self.decode(scores, batch)

    def soft_targets(self, scores: Scores, batch: TaskBatch) -> Sequence[np.ndarray]:
        """What a student should learn of each example, such as each label's probability. Only a teacher needs this.

        The student may have another tokenizer, so places are counted in words or characters. An array that has a
        column for each of the schema's labels gets its columns put in the order of the student's.
        """
        raise NotImplementedError

    def tune(self, judged: Judged) -> Judged:
        """Fits `state` to a dev set, and returns the examples as they are judged afterwards."""
        return judged

    def metrics(self, judged: Judged) -> dict[str, float]:
        """The task's scores over labelled examples, the main one first."""
        raise NotImplementedError

    def merit(self, metrics: Mapping[str, float]) -> float:
        """The main metric on a scale that tasks can be averaged on: higher is better, and 1 is perfect."""
        name, value = next(iter(metrics.items()))
        return 1 / (1 + value) if name in self.lower_is_better else value

    def commonest_answers(self, training: Sequence[Example], examples: Sequence[Example]) -> list[Prediction] | None:
        """For each of `examples`, the prediction of a model that ignores the text; None if the task has no such model.

        It is the answer that is commonest among the labelled `training` examples, in the form that `metrics` takes.
        A run's verdict shows its score as a baseline.
        """
        return None

    def resampling_group(self, example: Example) -> Hashable | None:
        """Equal for examples that `metrics` ranks against each other, so that an interval draws them together."""
        return None

    def per_label(self, judged: Judged) -> dict[str, dict[str, float]]:
        """`precision`, `recall`, `f1` and `support` by label, for a task that has labels."""
        return {}

    def confusions(self, judged: Judged) -> list[tuple[str, str]]:
        """A pair (right label, predicted label) for each decision, the right ones too."""
        return []

    def confidences(self, judged: Judged) -> list[tuple[float, bool]]:
        """A pair (its probability, whether it is right) for each answer, for the report's reliability plot."""
        return []

    def error(self, example: Example, prediction: Prediction) -> float:
        """How wrong a prediction is: 0 if it is right, and greater the worse it is. It ranks the mistakes.

        By default it is how far the main metric of this one example is from perfect, or NaN if it has none. That
        serves for a metric that is a mean over examples, such as accuracy or the mean absolute error. With any
        other, such as F1 or a correlation, the report and `--mistakes` list no mistakes until you write this method.
        """
        return _shortfall(self, [(example, prediction)])

    def _doubts(self, judged: Judged) -> list[float] | None:
        """How strongly the model speaks against each example's label, or None if that is not known."""
        return errors_of(self, judged)

    def _against_each_other(self, judged: Judged) -> Judged:
        """A last look at a whole set's observations, for a task that judges an example by the others."""
        return judged

    def _warning_without_dev(self) -> str | None:
        """What goes amiss if `tune` is never called, as a clause."""
        return None

    def _warning_with_raw_scores(self) -> str | None:
        """What a program that reads the head's scores without this decoder would miss, as a clause."""
        return None


def view_of(decoder: Decoder) -> View:
    """The decoder's view, or the default one if a subclass uses the name `view` for something else.

    `dataclasses.asdict` gives it in the form that the server's page takes.
    """
    return decoder.view if isinstance(decoder.view, View) else Decoder.view


def confidences_of(decoder: Decoder, judged: Judged) -> list[tuple[float, bool]]:
    """The decoder's confidences, or none if a subclass uses that name for something else, or has other keys."""
    try:
        pairs = [(float(score), bool(right)) for score, right in decoder.confidences(judged)]
    except (AttributeError, KeyError, TypeError, ValueError):
        return []
    return pairs if all(0 <= score <= 1 for score, _ in pairs) else []


def errors_of(decoder: Decoder, judged: Judged) -> list[float] | None:
    """Each example's error, or None if the decoder cannot tell its right predictions from its wrong ones."""
    if getattr(decoder.error, "__func__", None) is not Decoder.error:
        with tolerating_other_keys(decoder.error):
            return [decoder.error(example, prediction) for example, prediction in judged]
    errors = [Decoder.error(decoder, example, prediction) for example, prediction in judged]
    if not errors:
        return errors
    # A metric that has no meaning for one example often gives every example 0, the right ones too.
    if min(errors) == 1 and not decoder.lower_is_better.intersection(list(decoder.metrics(judged))[:1]):
        return None
    # The errors can be trusted only if they add up to the set's own: as a mean, or as the root of a mean square.
    means, overall = (np.mean(errors), np.sqrt(np.mean(np.square(errors)))), _shortfall(decoder, judged)
    return errors if np.isclose(means, overall, rtol=1e-4, atol=1e-4).any() else None


def why_no_errors(decoder: Decoder) -> str:
    """What to tell the user when `errors_of` gives None."""
    return (
        "Its mistakes are not known, because its main metric does not show which examples are wrong. "
        f"To list them, give {type(decoder).__name__} a method `error(example, prediction)`."
    )


def tolerating_other_keys(method: Callable[..., Any]) -> AbstractContextManager[None]:
    """Skips a call of a built-in decoder's method that a subclass inherits, if its predictions lack the keys."""
    built_in = getattr(method, "__module__", "").startswith("multihead.decoding.")
    return suppress(KeyError) if built_in else nullcontext()


def _shortfall(decoder: Decoder, judged: Judged) -> float:
    """How far the main metric of these examples is from perfect, or NaN if that is not defined."""
    try:
        with warnings.catch_warnings(action="ignore"):
            metrics = decoder.metrics(judged)
        name, value = next(iter(metrics.items()))
        shortfall = float(value if name in decoder.lower_is_better else 1 - decoder.merit(metrics))
    except Exception:  # A user's metrics were written for a whole set, and may fail in any way on one example.
        return math.nan
    return shortfall if shortfall >= 0 else math.nan
