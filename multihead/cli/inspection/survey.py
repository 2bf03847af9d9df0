"""Measures a data set as a task's own reader tokenizes it."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from multihead.core.batch import TaskBatch
from multihead.core.errors import DataError, MultiheadWarning
from multihead.core.records import Example
from multihead.readers.base import Reader

_ROWS = 512
_NO_LIMIT = 1_000_000


@dataclass(frozen=True)
class Survey:
    """`lengths` gives the tokens of each example's longest sequence, as they would be with no `max_len`.

    `cut` counts the examples that lose text to `max_len`, and `windowed` those that it splits into windows.
    """

    lengths: np.ndarray
    cut: int
    windowed: int
    unknown_share: float


def survey(reader: Reader, examples: Sequence[Example]) -> Survey:
    """`reader` is bound."""
    roomy = reader.bind(reader.tokenizer, reader.schema, _NO_LIMIT)
    lengths, cut, windowed, unknown, tokens = [], 0, 0, 0, 0
    for batch in _batches(reader, examples):
        counts, longest = _sequences(batch)
        suspects = sorted({*map(int, batch.cut), *np.flatnonzero(counts > 1).tolist()})
        for whole in _batches(roomy, [batch.examples[row] for row in suspects]):
            fewest, longest[suspects] = _sequences(whole)
            windowed += int((counts[suspects] > fewest).sum())
        lengths.append(longest)
        cut += len(batch.cut)
        unknown += int((batch.tokens.token_ids == reader.tokenizer.unk_id).sum())
        tokens += len(batch.tokens.token_ids)
    return Survey(np.concatenate(lengths), cut, windowed, unknown / max(tokens, 1))


def label_counts(reader: Reader, examples: Sequence[Example]) -> Counter[str]:
    """How often each label occurs, as the reader would learn it from these examples; empty for a task with none."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MultiheadWarning)  # they are about training on the set, which nobody will
        try:
            schema = reader.learn(examples)
        except DataError:
            # A set may be too poor to train on, with a single label for one, and still be fit to score.
            return Counter(example.target for example in examples if isinstance(example.target, str))
    return Counter(dict(zip(schema.labels, schema.counts, strict=False)))


def _batches(reader: Reader, examples: Sequence[Example]) -> Iterator[TaskBatch]:
    for start in range(0, len(examples), _ROWS):
        some = examples[start : start + _ROWS]
        yield reader.collate(some, "eval", range(len(some)))


def _sequences(batch: TaskBatch) -> tuple[np.ndarray, np.ndarray]:
    """How many sequences each example has, and the length of its longest."""
    size = len(batch.examples)
    owners = np.arange(size) if batch.owners is None else batch.owners
    longest = np.zeros(size, np.int64)
    np.maximum.at(longest, owners, batch.tokens.lengths)
    return np.bincount(owners, minlength=size), longest
