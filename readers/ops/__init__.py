"""Ops change a reader's records before they are parsed and tokenized."""

from multihead.readers.ops.base import Augment, Expand, Filter, Map, Op
from multihead.readers.ops.builtin import (
    DropLabels,
    Join,
    LengthFilter,
    Lowercase,
    MapLabels,
    Normalize,
    Replace,
    SplitSentences,
    Typos,
    WordDropout,
)

__all__ = [
    "Augment",
    "DropLabels",
    "Expand",
    "Filter",
    "Join",
    "LengthFilter",
    "Lowercase",
    "Map",
    "MapLabels",
    "Normalize",
    "Op",
    "Replace",
    "SplitSentences",
    "Typos",
    "WordDropout",
]
