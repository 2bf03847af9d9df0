"""The names in an exported graph, and what `model.json` says of it under `onnx`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from multihead.core.batch import Tokens
from multihead.core.spec import WindowRule

TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
WANTED = "wanted"
STATES = "last_hidden_state"

Form = Literal["tokens", "sequences", "constant", "other"]


@dataclass(frozen=True)
class HeadPorts:
    """The reader's fields that a task's head takes, and the form of each of its scores.

    Scores of the form `tokens` are [batch, length, ...] in the graph, and `sequences` are [batch, ...]. With
    `windows`, the head scores each window by itself, and combines a document's by that rule.
    """

    fields: Sequence[str]
    scores: Mapping[str, Form]
    windows: WindowRule | None = None

    @property
    def divisible(self) -> bool:
        """Whether any of a pass's sequences can be picked out of its scores."""
        return not self.fields and "other" not in self.scores.values()


def port(task: str, key: str) -> str:
    return f"{task}/{key}"


def padded(tokens: Tokens) -> dict[str, np.ndarray]:
    """The graph's three inputs, padded on the right."""
    lengths = tokens.lengths
    real = np.arange(lengths.max(initial=0)) < lengths[:, None]
    ids, segments = np.zeros((2, *real.shape), np.int64)
    ids[real], segments[real] = tokens.token_ids, tokens.segment_ids
    return dict(zip(TOKEN_INPUTS, (ids, real.astype(np.int64), segments), strict=True))
