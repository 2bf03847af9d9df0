"""Reads what `paddle.save` wrote. That is a pickle, so nothing that the file names is ever imported or called.

Not even numpy's own functions are, since an array of objects can be made to point anywhere in memory.
Inert stand-ins collect each array's shape and bytes, and the arrays are built afterwards.
"""

import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from multihead.core.errors import CheckpointError


class _Pending:
    """An array or a dtype, as the arguments and the state that the file gives it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Table(dict[Any, Any]):
    """An OrderedDict, less its attributes."""

    def __setstate__(self, state: Any) -> None:
        pass


def _from_buffer(data: Any, dtype: Any, shape: Any, order: Any) -> _Pending:
    array = _Pending()
    array.state = (1, shape, dtype, order == "F", data)
    return array


_STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.core.multiarray._reconstruct": _Pending,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "numpy.ndarray": _Pending,
    "numpy.dtype": _Pending,
    "collections.OrderedDict": _Table,
    "builtins.tuple": tuple,
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        wanted = f"{module}.{name}".replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if wanted not in _STAND_INS:
            raise CheckpointError(f"{module}.{name}")
        # A pickle can set attributes on what it is handed, so it gets a wrapper of its own.
        return lambda *arguments: _STAND_INS[wanted](*arguments)


def read_pdparams(path: Path) -> dict[str, np.ndarray]:
    """The arrays of a saved state dict, by name."""
    try:
        with path.open("rb") as file:
            saved = _Unpickler(file, encoding="latin1").load()
        # Some releases of Paddle save a tensor as (its internal name, its values).
        values = {name: value[-1] if isinstance(value, tuple) else value for name, value in saved.items()}
        return {str(name): _array(value) for name, value in values.items() if isinstance(value, _Pending)}
    except CheckpointError as error:
        raise CheckpointError(
            f"{path} was refused: it asks to run {error}, and a file of weights has no need to run code. "
            "Use a copy that holds only a model's state_dict()."
        ) from None
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise CheckpointError(
            f"{path} is not a state dict that Paddle saved, or is damaged ({error!s:.100}). Download or copy it again."
        ) from None


def _array(pending: _Pending) -> np.ndarray:
    _, shape, dtype, by_column, data = pending.state
    code = dtype.state[1] + dtype.arguments[0]
    if not re.fullmatch(r"[<>|=][biuf]\d", code):
        raise ValueError(f"it has an array of {code}")
    buffer = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(buffer, code).reshape(shape, order="F" if by_column else "C")
