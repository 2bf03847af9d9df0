"""Batches have no padding: they are flat arrays of tokens, and the offsets at which sequences start."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from multihead.core.records import Example, TaughtExample
from multihead.core.spec import WINDOW_OFFSETS

Mode = Literal["train", "eval", "predict"]

# An example of more tokens than this is long: it has more than 16 windows of 512. Its batch runs in several passes.
LONG_EXAMPLE = 8192
PASS_TOKENS = 4096


def offsets_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Where each item starts when they are laid end to end, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The `sizes[i]` numbers from `starts[i]` on, for each `i`, end to end."""
    ends = np.cumsum(sizes)
    return np.repeat(starts - ends + sizes, sizes) + np.arange(ends[-1] if len(ends) else 0)


def flat(parts: Sequence[Any], dtype: Any = np.int64) -> np.ndarray:
    """The parts end to end. No parts give an empty array."""
    return np.concatenate(parts).astype(dtype, copy=False) if len(parts) else np.zeros(0, dtype)


@dataclass(frozen=True, slots=True)
class Framed:
    """One sequence as the encoder reads it, special tokens included, and where each of its texts starts."""

    ids: np.ndarray
    segments: np.ndarray
    first_start: int = 1
    second_start: int | None = None


@dataclass(frozen=True)
class Tokens:
    """Sequence `i` is `token_ids[offsets[i] : offsets[i + 1]]`. All three arrays are int64."""

    token_ids: np.ndarray
    segment_ids: np.ndarray
    offsets: np.ndarray

    @classmethod
    def pack(cls, sequences: Sequence[Framed]) -> "Tokens":
        """Joins sequences end to end, with no padding."""
        ids = [sequence.ids for sequence in sequences]
        return cls(flat(ids), flat([sequence.segments for sequence in sequences]), offsets_of(list(map(len, ids))))

    @property
    def lengths(self) -> np.ndarray:
        """The number of tokens in each sequence."""
        return np.diff(self.offsets)

    def sequences(self) -> list[Framed]:
        """Splits the arrays into their sequences again."""
        return [Framed(self.token_ids[a:b], self.segment_ids[a:b]) for a, b in pairwise(self.offsets.tolist())]


@dataclass(frozen=True)
class TaskBatch:
    """Some examples as one task reads them.

    `fields` holds the reader's arrays besides the tokens. `owners` gives the example that each
    sequence belongs to, and is left out when they pair off one to one. `details` is whatever the
    reader wants to tell the decoder, such as character offsets. `cut` lists the examples that lost
    text to `max_len`.
    """

    examples: Sequence[Example]
    tokens: Tokens
    fields: Mapping[str, np.ndarray] = field(default_factory=dict)
    owners: np.ndarray | None = None
    details: Any = None
    cut: Sequence[int] = ()

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """Everything that the reader's `outputs_attr` declares."""
        return {**vars(self.tokens), **self.fields}

    @property
    def is_taught(self) -> bool:
        """Whether the examples' targets are a teacher's soft ones."""
        return bool(self.examples) and isinstance(self.examples[0], TaughtExample)

    @property
    def document_owners(self) -> np.ndarray | None:
        """Like `owners`, but the windows of one document count as one sequence, as they do in a head's scores."""
        if self.owners is None or WINDOW_OFFSETS not in self.fields:
            return self.owners
        return self.owners[self.fields[WINDOW_OFFSETS][:-1]]

    @property
    def sizes(self) -> np.ndarray:
        """The number of tokens that each example takes."""
        if self.owners is None:
            return self.tokens.lengths
        return np.bincount(self.owners, self.tokens.lengths, len(self.examples)).astype(np.int64)


@dataclass(frozen=True)
class Batch:
    """One encoder pass: the tokens of all its tasks, with a sequence that several read held once.

    `picks[task]` gives the place in `tokens` of each of that task's tokens, or None if it reads them all in order.
    """

    tokens: Tokens
    tasks: Mapping[str, TaskBatch]
    picks: Mapping[str, np.ndarray | None]

    @classmethod
    def merge(cls, tasks: Mapping[str, TaskBatch]) -> "Batch":
        first, *others = (task.tokens for task in tasks.values())
        if all(_same(first, other) for other in others):
            return cls(first, tasks, dict.fromkeys(tasks))
        merged: list[Framed] = []
        known: dict[bytes, int] = {}
        rows: dict[str, list[int]] = {}
        for name, task in tasks.items():
            # A task's own repeats stay apart, so that each gets its own dropout as it would alone.
            earlier, rows[name] = dict(known), []
            for sequence in task.tokens.sequences():
                key = sequence.ids.tobytes() + sequence.segments.tobytes()
                if key not in earlier:
                    known[key] = len(merged)
                    merged.append(sequence)
                rows[name].append(earlier.get(key, len(merged) - 1))
        tokens = Tokens.pack(merged)
        starts = tokens.offsets
        picks = {name: flat([np.arange(starts[i], starts[i + 1]) for i in own]) for name, own in rows.items()}
        return cls(tokens, tasks, picks)

    @property
    def is_large(self) -> bool:
        """Whether it has more tokens than the batches that prediction makes of ordinary texts."""
        return len(self.tokens.token_ids) > 3 * LONG_EXAMPLE

    def by_tokens(self) -> dict[tuple[str, ...], Tokens]:
        """The tasks' own tokens, under the names of all that read the very same ones."""
        return {
            tuple(name for name, other in self.tasks.items() if _same(task.tokens, other.tokens)): task.tokens
            for task in self.tasks.values()
        }


def pass_tokens(batch: Batch, limit: int | None = None) -> int | None:
    """The size of the passes to train on a batch in, if it has an example that is long or over the `limit`."""
    longest = max(task.sizes.max(initial=0) for task in batch.tasks.values())
    return (limit or PASS_TOKENS) if longest > (limit or LONG_EXAMPLE) else None


def split_tokens(tokens: Tokens, limit: int) -> Iterator[Tokens]:
    """Consecutive runs of whole sequences, of at most `limit` tokens each. A longer sequence goes alone."""
    first, offsets = 0, tokens.offsets
    while first < len(offsets) - 1:
        stop = max(first + 1, int(np.searchsorted(offsets, offsets[first] + limit, "right")) - 1)
        a, b = offsets[first], offsets[stop]
        yield Tokens(tokens.token_ids[a:b], tokens.segment_ids[a:b], offsets[first : stop + 1] - a)
        first = stop


def _same(first: Tokens, second: Tokens) -> bool:
    return all(map(np.array_equal, vars(first).values(), vars(second).values()))
