"""A pretrained model's weights, read one at a time under the names that its files give them."""

import functools
import json
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from multihead.backbones.checkpoints.pdparams import read_pdparams
from multihead.backbones.checkpoints.pytorch import read_pytorch
from multihead.backbones.checkpoints.sources import Source, read_json
from multihead.core.errors import CheckpointError, listing

SAFETENSORS = "model.safetensors"
PDPARAMS = "model_state.pdparams"
PYTORCH = "pytorch_model.bin"
_INDEX = ".index.json"
# numpy has no bfloat16. Its bits are held as uint16, here as in Paddle's files.
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_BLOCK_ELEMENTS = 1 << 17
_OLD_SPELLINGS = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


@dataclass(frozen=True)
class Stored:
    """A weight in a file. `rows` gives a range of its first axis, or all of it for None."""

    shape: tuple[int, ...]
    rows: Callable[[slice | None], np.ndarray]


class Checkpoint:
    """Named weights. `place` says where they lie, for messages."""

    def __init__(self, place: str, weights: Mapping[str, Stored]) -> None:
        self.place = place
        self._weights = {_respelled(name): weight for name, weight in weights.items()}

    @classmethod
    def open(cls, source: Source) -> "Checkpoint":
        """Opens the weights of a folder or a hub model, in safetensors, `.pdparams` or PyTorch's files."""
        file = weights_file(source)
        path = source.fetch(file)
        if file == PDPARAMS:
            return cls(str(path), _in_memory(read_pdparams(path)))
        paths = _shards(source, path) if file.endswith(_INDEX) else [path]
        shards = (_in_memory(read_pytorch(shard)) if file.startswith(PYTORCH) else _index(shard) for shard in paths)
        return cls(str(path), {name: weight for shard in shards for name, weight in shard.items()})

    def __contains__(self, name: str) -> bool:
        return name in self._weights

    def names(self) -> list[str]:
        """The names of all its weights."""
        return list(self._weights)

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape of a weight, as it is stored."""
        return self._weights[name].shape

    def blocks(self, name: str) -> list[slice]:
        """Ranges that cover the weight's rows, each small enough to stay in the processor's cache."""
        count, *rest = self.shape(name)
        step = max(1, _BLOCK_ELEMENTS // max(1, math.prod(rest)))
        return [slice(start, start + step) for start in range(0, count, step)]

    def read(self, name: str, rows: slice | None = None) -> np.ndarray:
        """The weight, or a range of its rows, as float32."""
        values = self._weights[name].rows(rows)
        if values.dtype == np.uint16:
            values = (values.astype(np.uint32) << 16).view(np.float32)
        elif values.dtype.kind != "f":
            raise _not_real(self.place, name, str(values.dtype))
        if not np.isfinite(values).all():
            raise CheckpointError(f"{self.place}: {name} holds NaN or infinity. Use a copy whose weights are sound.")
        return values.astype(np.float32, copy=False)

    def require(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Raises unless each of these weights is there, with that shape."""
        if missing := [name for name in shapes if name not in self]:
            raise CheckpointError(
                f"{self.place} lacks weights that the model needs: {listing(missing, 5)}. Check that the "
                f"config and the weights belong to one model. It has: {listing(self._weights, 3)}."
            )
        wrong = [
            f"{name} is {list(self.shape(name))} and not {list(shape)}"
            for name, shape in shapes.items()
            if self.shape(name) != shape
        ]
        if wrong:
            raise CheckpointError(
                f"{self.place} has weights whose shape is at odds with the config: {listing(wrong, 3)}. "
                "Check that the config and the weights belong to one model."
            )


def edited(checkpoint: Checkpoint, arrays: Mapping[str, np.ndarray], *, without: Collection[str]) -> Checkpoint:
    """A checkpoint that lacks some weights, and has these arrays in place of their namesakes."""
    kept = {name: weight for name, weight in checkpoint._weights.items() if name not in without}
    return Checkpoint(checkpoint.place, kept | _in_memory(arrays))


def weights_file(source: Source) -> str:
    """The name of the file that the source's weights are read from."""
    for file in (SAFETENSORS, SAFETENSORS + _INDEX, PDPARAMS, PYTORCH, PYTORCH + _INDEX):
        if source.has(file):
            return file
    raise source.lacks(f"weights. It needs {SAFETENSORS} or {PYTORCH}, whole or in shards, or {PDPARAMS}.")


def _shards(source: Source, index: Path) -> list[Path]:
    places = read_json(index).get("weight_map")
    if not isinstance(places, dict) or any(not isinstance(f, str) or Path(f).name != f for f in places.values()):
        raise CheckpointError(f"{index} needs a weight_map from each weight to a file beside it. Copy it afresh.")
    files = sorted(set(places.values()))
    if missing := [file for file in files if not source.has(file)]:
        raise source.lacks(f"{listing(missing, 5)}, which {index.name} names. Copy every shard.")
    return [source.fetch(file) for file in files]


def _index(path: Path) -> dict[str, Stored]:
    """The library checks the file, but does not read it: it has no bfloat16 for numpy, and its map stays resident."""
    try:
        with path.open("rb") as file, safe_open(path, "np"):
            size = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(size))
    except (SafetensorError, OSError) as error:
        raise CheckpointError(
            f"{path} cannot be read as safetensors ({error}). It may be cut short, or be only a Git LFS pointer. "
            f"Delete {path.resolve()}, and download or copy it again."
        ) from None
    header.pop("__metadata__", None)

    def stored(name: str, dtype: str, shape: tuple[int, ...], start: int) -> Stored:
        def rows(part: slice | None) -> np.ndarray:
            if dtype not in _DTYPES:
                raise _not_real(str(path), name, dtype)
            first, end, _ = part.indices(shape[0]) if part else (0, 0, 1)
            wanted = (end - first, *shape[1:]) if part else shape
            skipped = first * math.prod(shape[1:]) * np.dtype(_DTYPES[dtype]).itemsize
            return np.fromfile(path, _DTYPES[dtype], math.prod(wanted), offset=start + skipped).reshape(wanted)

        return Stored(shape, rows)

    return {
        name: stored(name, entry["dtype"], tuple(entry["shape"]), 8 + size + entry["data_offsets"][0])
        for name, entry in header.items()
    }


def _in_memory(arrays: Mapping[str, np.ndarray]) -> dict[str, Stored]:
    return {name: Stored(array.shape, functools.partial(_part, array)) for name, array in arrays.items()}


def _part(array: np.ndarray, rows: slice | None) -> np.ndarray:
    return array[rows] if rows else array


def _respelled(name: str) -> str:
    for old, new in _OLD_SPELLINGS.items():
        if name.endswith(old):
            return name.removesuffix(old) + new
    return name


def _not_real(place: str, name: str, dtype: str) -> CheckpointError:
    return CheckpointError(f"{place}: {name} is stored as {dtype}. Use a copy of the model that is not quantized.")
