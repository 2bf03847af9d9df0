"""Reads a pickle of weights without importing or calling anything that it names."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from multihead.core.errors import CheckpointError

StandIns = Mapping[str, Callable[..., Any]]


class _Table(dict[Any, Any]):
    """An OrderedDict, less its attributes."""

    def __setstate__(self, state: Any) -> None:
        pass


class _WouldRunCodeError(Exception):
    pass


class Unpickler(pickle.Unpickler):
    """A name in the file gets its inert stand-in, and any other name is refused."""

    def __init__(self, file: IO[bytes], stand_ins: StandIns) -> None:
        super().__init__(file, encoding="latin1")
        self._stand_ins: StandIns = {"collections.OrderedDict": _Table, **stand_ins}

    def find_class(self, module: str, name: str) -> Any:
        wanted = f"{module}.{name}".replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if wanted not in self._stand_ins:
            raise _WouldRunCodeError(f"{module}.{name}")
        # A pickle can set attributes on what it is handed, so it gets a wrapper of its own.
        return lambda *arguments: self._stand_ins[wanted](*arguments)


@contextmanager
def unpickling(path: Path, library: str) -> Iterator[None]:
    """Explains whatever goes wrong with a file that the library is said to have saved."""
    try:
        yield
    except _WouldRunCodeError as error:
        raise CheckpointError(
            f"{path} was refused: it asks to run {error}, and a file of weights has no need to run code. "
            "Use a copy that holds only a model's state_dict()."
        ) from None
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise CheckpointError(
            f"{path} is not a state dict that {library} saved, or is damaged ({error!s:.100}). "
            "Download or copy it again."
        ) from None
