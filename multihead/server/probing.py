"""Finds out what each task needs by trying it, which also warms the model up."""

import warnings

from multihead.inference.predictor import Predictor

_FORMS = (["text"], ["text", "text_b"], ["question", "context"])
_SAMPLE = "This is a short text."


def needs_of(model: Predictor) -> dict[str, list[str] | None]:
    """For each task, the keys of the simplest input that it answers, or None if it answers none of the usual ones."""
    with warnings.catch_warnings(action="ignore"):
        return {task: next((keys for keys in _FORMS if _answers(model, task, keys)), None) for task in model.tasks}


def _answers(model: Predictor, task: str, keys: list[str]) -> bool:
    try:
        model.predict(dict.fromkeys(keys, _SAMPLE), tasks=[task])
    except Exception:  # a reader of the user's own may refuse the sample in any way, and yet serve real inputs
        return False
    return True
