"""Tells one run from another by content, wherever its files lie. Checkpoints hold these values for ever."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from multihead.core.records import Example, digest
from multihead.core.saved import MANIFEST, WEIGHTS, checksum

Identity = Mapping[str, Any]

# What a checkpoint was trained with, if the release that wrote it did not have the option.
_BEFORE_THE_OPTION = {
    "defaults": 1,
    "mixing": None,
    "balancing": "none",
    "batches_per_step": None,
    "lora": None,
    "start_from": None,
    "unlabelled_epochs": "auto",
}
_BEFORE_THE_READER_OPTION = {
    "windows": False,
    "unknown": None,
    "unknown_share": None,
    "answer_start": None,
    "learn_names": True,  # which does nothing under the first defaults
}
_SCALARS = frozenset((str, bytes, int, float, bool, type(None)))
_ARRAYS_PART = re.compile(r", arrays [0-9a-f]+$")


def data_fingerprint(examples: Sequence[Example]) -> str:
    """Names a data set by its inputs and targets.

    The digest is of their `repr`, which shortens and rounds an array, so arrays get a digest of their own.
    """

    def rows() -> Iterator[tuple[Any, ...]]:
        return ((*example.inputs.values(), example.target) for example in examples)

    arrays = [hashlib.blake2b(content, digest_size=8).digest() for content in _array_contents(rows())]
    return f"{len(examples)} examples, digest {digest(rows())}" + (f", arrays {digest(arrays)}" if arrays else "")


def model_fingerprint(folder: Path) -> str:
    return f"weights {checksum(folder / WEIGHTS)}, tasks {checksum(folder / MANIFEST)}"


def unchanged(saved: Any, now: Any) -> bool:
    """Whether a value of an identity is as it was saved. The first releases' data fingerprints left arrays out."""
    if isinstance(saved, list) and isinstance(now, list):
        return len(saved) == len(now) and all(map(unchanged, saved, now))
    if isinstance(saved, dict) and isinstance(now, dict):
        saved, now = _BEFORE_THE_READER_OPTION | saved, _BEFORE_THE_READER_OPTION | now  # a later phase's options
        return saved.keys() == now.keys() and all(unchanged(saved[key], now[key]) for key in saved)
    return bool(saved == now or (isinstance(now, str) and saved == _ARRAYS_PART.sub("", now)))


def filled_in(identity: Identity) -> dict[str, Any]:
    """An identity, with the options that its release did not have at the values that it trained with.

    A later phase with no `max_len` gets its task's, as it does in the run's `config.yaml`.
    """
    options = {"private_layers": 0, **_BEFORE_THE_READER_OPTION}
    by_task = {f"tasks.{name}.{key}": value for name in identity.get("tasks", ()) for key, value in options.items()}
    filled: dict[str, Any] = _BEFORE_THE_OPTION | by_task | dict(identity)
    for name in identity.get("tasks", ()):
        key, max_len = f"tasks.{name} in later phases", filled.get(f"tasks.{name}.max_len")
        if key in filled:
            filled[key] = [phase | {"max_len": phase.get("max_len") or max_len} for phase in filled[key]]
    return filled


def _array_contents(values: Iterable[Any]) -> Iterator[bytes]:
    """The bytes of each array, tensor or table among the values, however deep it lies."""
    for value in values:
        if type(value) in _SCALARS or isinstance(value, np.generic):
            continue
        if isinstance(value, list | tuple):
            if not _SCALARS.issuperset(map(type, value)):
                yield from _array_contents(value)
        elif isinstance(value, Mapping):
            yield from _array_contents(value.values())
        elif is_dataclass(value):
            yield from _array_contents(getattr(value, field.name) for field in fields(value) if field.repr)
        elif hasattr(value, "__array__"):
            array = np.asarray(value)
            if array.dtype.hasobject:  # its bytes are addresses
                yield repr(array.tolist()).encode(errors="backslashreplace")
                yield from _array_contents(array.flat)
            else:
                yield f"{array.dtype}{array.shape}".encode() + array.tobytes()
