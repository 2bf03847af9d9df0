"""A number for a text, or for a pair of texts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from multihead.core.batch import TaskBatch
from multihead.core.errors import DataError, warn
from multihead.core.example_file import those_with
from multihead.core.notes import Notes
from multihead.core.records import Example, Schema
from multihead.core.spec import TOKEN_SPECS, Spec
from multihead.decoding.regression import Scale
from multihead.readers.cells.values import as_number
from multihead.readers.formats.sample import Fit, Sample, Suggestion
from multihead.readers.sentence import SentenceReader

_MEASURES = ("score", "value", "rating", "stars", "similarity")
_PLACEHOLDERS = {-1, -99, -100, -999, -9999}


class RegressionReader(SentenceReader):
    """`values` are standardised, so that one learning rate suits any scale. `known` is 0 where a label is empty."""

    outputs_attr = {
        **TOKEN_SPECS,
        "values": Spec("float32", ("sequences",), target=True),
        "known": Spec("float32", ("sequences",), target=True),
    }
    label_names = ("label", "score", "value")
    _leaves_on_disk = True

    @classmethod
    def _suggest_tasks(cls, sample: Sample) -> Iterator[Suggestion]:
        """Whole numbers are more often the names of classes, unless the column's name says that they measure."""
        texts = cls._texts_in(sample)
        for column in sample.text_targets if texts else ():
            numbers = column.numbers
            if len(numbers) > 2 and (column.name in _MEASURES or not all(map(float.is_integer, numbers))):
                about = f"numbers from {min(numbers):g} to {max(numbers):g}"
                yield cls._suggestion(texts, column, about, Fit.SPECIAL_VALUES)

    def parse_target(self, value: Any, where: str) -> float:
        number = as_number(value)
        if number is None:
            raise DataError(
                f"{where}: the label {value!r:.60} is not a number.\nWrite it as 3.5 or 3,5, or leave the cell empty. "
                "For labels that are names, use the task type classify."
            )
        return number

    def link(self, examples: Sequence[Example], notes: Notes) -> Sequence[Example]:
        scored = those_with(lambda example: isinstance(example.target, float), examples)
        negative = those_with(lambda example: example.target < 0, scored)
        if len(values := {example.target for example in negative}) == 1 and values <= _PLACEHOLDERS:
            mark, greatest = negative[0].target, max(example.target for example in scored)
            if not (mark == -1 and -1 < greatest <= 1):
                what = f"{mark:g} is the only score below 0. If it marks rows with no score, leave their cells empty"
                notes.add(what, negative[0].where, len(negative))
        return super().link(examples, notes)

    def learn_targets(self, labelled: Sequence[Example]) -> Schema:
        if not labelled:
            return Schema()
        values = np.array([example.target for example in labelled])
        if constant := values.min() == values.max():
            warn(f"Every example has the value {values[0]:g}, so there is nothing to learn. Check `label`.")
        return Schema(facts={"mean": float(values.mean()), "std": 1.0 if constant else float(values.std())})

    def targets(self, examples: Sequence[Example]) -> dict[str, np.ndarray]:
        scale = Scale.of(self.schema)
        values = [0.0 if e.target is None else (e.target - scale.mean) / scale.std for e in examples]
        known = [example.target is not None for example in examples]
        return {"values": np.array(values, np.float32), "known": np.array(known, np.float32)}

    def soft_fields(self, batch: TaskBatch, targets: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        scale = Scale.of(self.schema)
        return super().soft_fields(batch, [(value - scale.mean) / scale.std for value in targets])

    def _target_of(self, prediction: Mapping[str, Any]) -> Any:
        return prediction.get("value")
