"""Settings as the plain values that JSON and YAML can hold."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from multihead.core import files
from multihead.core.options import Configurable
from multihead.core.registry import HOOKS, OPS
from multihead.core.scheduler import Scheduler


def to_jsonable(value: Any, place: str = "", lost: list[str] | None = None) -> Any:
    """What cannot be written down becomes None, or leaves its list, and its place is added to `lost`."""
    lost = [] if lost is None else lost
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return str(files.expand_path(value).absolute())
    if isinstance(value, Scheduler):
        return to_jsonable(value.values if len(value.values) > 1 else value.at(0), place, lost)
    if isinstance(value, Mapping):
        # JSON would turn the key True into "true", which is another label.
        keys = [key if type(key) in (str, int) else str(key) for key in value]
        return {
            k: to_jsonable(item, f"{place}.{k}".lstrip("."), lost) for k, item in zip(keys, value.values(), strict=True)
        }
    if isinstance(value, list | tuple | set | frozenset):
        kept = []
        for index, item in enumerate(sorted(value) if isinstance(value, set | frozenset) else value):
            before = len(lost)
            written = to_jsonable(item, f"{place}[{index}]", lost)
            if len(lost) == before:
                kept.append(written)
        return kept
    if isinstance(value, Configurable):
        registry = next((registry for registry in (OPS, HOOKS) if registry.holds(value)), None)
        named = {"type": registry.name_of(type(value))} if registry else {}
        return named | to_jsonable(value.get_config(), place, lost)
    lost.append(f"{place} (a {type(value).__name__})")
    return None
