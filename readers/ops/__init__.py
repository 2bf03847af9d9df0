"""Ops change a reader's records before they are parsed and tokenized."""

from multihead.readers.ops.base import Augment, Expand, Filter, Map, Op
from multihead.readers.ops.cleaning import Join, Lowercase, MapLabels, Normalize, Replace
from multihead.readers.ops.noise import Typos, WordDropout
from multihead.readers.ops.selecting import DropLabels, LengthFilter, SplitSentences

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
