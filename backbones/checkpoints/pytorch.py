"""Reads what `torch.save` wrote, without PyTorch: a zip archive since its release 1.6, and a run of pickles before.

Either way, a pickle describes each tensor as a view of a storage, and the storages lie elsewhere in the file as plain
bytes. Those are mapped, and read only when they are needed.
"""

import math
import struct
import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from multihead.backbones.checkpoints.pickles import Unpickler, unpickling

# numpy has no bfloat16, so its bits are held as uint16.
_DTYPES = {"Double": "<f8", "Float": "<f4", "Half": "<f2", "BFloat16": "<u2", "Long": "<i8", "Int": "<i4"}
_DTYPES |= {"Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?"}
_OLD_MAGIC = 0x1950A86A20F9469CFC6C
# In front of each file of a zip archive: fields that do not matter here, and the lengths of its name and its extras.
_LOCAL_HEADER = struct.Struct("<26xHH")


class _Storage(NamedTuple):
    key: str
    dtype: np.dtype
    count: int  # type: ignore[assignment]


class _Tensor(NamedTuple):
    """`start` and `strides` count elements."""

    storage: _Storage
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _TorchUnpickler(Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        stand_ins = {f"torch.{name}Storage": partial(np.dtype, code) for name, code in _DTYPES.items()}
        rebuilders = {
            "torch._utils._rebuild_tensor": _Tensor,
            "torch._utils._rebuild_tensor_v2": lambda *arguments: _Tensor(*arguments[:4]),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        }
        super().__init__(file, stand_ins | rebuilders)
        self.storages: dict[str, _Storage] = {}

    def persistent_load(self, reference: Any) -> _Storage:
        _, kind, key, _, count, *view = reference
        if any(view):
            raise ValueError("it has a view of a storage, which only the first releases of PyTorch wrote")
        return self.storages.setdefault(key, _Storage(key, np.dtype(kind()), int(count)))


def read_pytorch(path: Path) -> dict[str, np.ndarray]:
    """The arrays of a saved state dict, by name. They are views of the file."""
    with unpickling(path, "PyTorch"), path.open("rb") as file:
        is_archive = file.read(2) == b"PK"
        file.seek(0)
        saved, starts = _read_archive(file) if is_archive else _read_pickles(file)
        content = np.memmap(path, np.uint8, "r")
        return {str(name): _view(content, starts, item) for name, item in saved.items() if isinstance(item, _Tensor)}


def _read_archive(file: IO[bytes]) -> tuple[Any, dict[str, int]]:
    """The state dict, and where each storage starts in the file."""
    with zipfile.ZipFile(file) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if any(member.compress_type != zipfile.ZIP_STORED for member in members.values()):
            raise ValueError("it has been compressed since")
        if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
            raise ValueError("it comes from a big-endian machine")
        with archive.open(members["data.pkl"]) as pickled:
            saved = (unpickler := _TorchUnpickler(pickled)).load()
    starts = {}
    for key, storage in unpickler.storages.items():
        member = members[f"data/{key}"]
        if member.file_size != storage.count * storage.dtype.itemsize:
            raise ValueError(f"storage {key} has another size than its tensors say")
        file.seek(member.header_offset)
        starts[key] = file.tell() + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
    return saved, starts


def _read_pickles(file: IO[bytes]) -> tuple[Any, dict[str, int]]:
    """A magic number, a version, the machine, the state dict and its storages' keys; then each size and storage."""
    magic, _, machine = (_TorchUnpickler(file).load() for _ in range(3))
    if magic != _OLD_MAGIC or not machine["little_endian"]:
        raise ValueError("it does not start as one")
    saved = (unpickler := _TorchUnpickler(file)).load()
    keys, starts = _TorchUnpickler(file).load(), {}
    end = file.tell()
    for storage in (unpickler.storages[key] for key in keys):
        starts[storage.key] = end + 8
        end += 8 + storage.count * storage.dtype.itemsize
    return saved, starts


def _view(content: np.ndarray, starts: Mapping[str, int], tensor: _Tensor) -> np.ndarray:
    """numpy checks that the view stays within its storage."""
    (key, dtype, count), size = tensor.storage, tensor.storage.dtype.itemsize
    stored = content[starts[key] : starts[key] + count * size]
    if len(stored) < count * size or math.prod(tensor.shape) > count:
        raise ValueError("a tensor is larger than what the file holds of it")
    return np.ndarray(tensor.shape, dtype, stored, tensor.start * size, [stride * size for stride in tensor.strides])
