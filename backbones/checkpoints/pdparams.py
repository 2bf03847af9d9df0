"""Reads what `paddle.save` wrote. That is a pickle, so nothing that the file names is ever imported or called.

Not even numpy's own functions are, since an array of objects can be made to point anywhere in memory.
Inert stand-ins collect each array's shape and bytes, and the arrays are built afterwards.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np

from multihead.backbones.checkpoints.pickles import StandIns, Unpickler, unpickling


class _Pending:
    """An array or a dtype, as the arguments and the state that the file gives it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _from_buffer(data: Any, dtype: Any, shape: Any, order: Any) -> _Pending:
    array = _Pending()
    array.state = (1, shape, dtype, order == "F", data)
    return array


_STAND_INS: StandIns = {
    "numpy.core.multiarray._reconstruct": _Pending,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "numpy.ndarray": _Pending,
    "numpy.dtype": _Pending,
    "builtins.tuple": tuple,
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),
}


def read_pdparams(path: Path) -> dict[str, np.ndarray]:
    """The arrays of a saved state dict, by name."""
    with unpickling(path, "Paddle"), path.open("rb") as file:
        saved = Unpickler(file, _STAND_INS).load()
        # Some releases of Paddle save a tensor as (its internal name, its values).
        values = {name: value[-1] if isinstance(value, tuple) else value for name, value in saved.items()}
        return {str(name): _array(value) for name, value in values.items() if isinstance(value, _Pending)}


def _array(pending: _Pending) -> np.ndarray:
    _, shape, dtype, by_column, data = pending.state
    code = dtype.state[1] + dtype.arguments[0]
    if not re.fullmatch(r"[<>|=][biuf]\d", code):
        raise ValueError(f"it has an array of {code}")
    buffer = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(buffer, code).reshape(shape, order="F" if by_column else "C")
