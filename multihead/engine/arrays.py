"""Arrays become tensors, in code that runs for every batch. On a card, each copy in either direction is a wait."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from multihead.core.batch import offsets_of
from multihead.engine import paddle

# The metadata of a dataclass's field that `upload` leaves as it is.
ON_HOST = {"on_host": True}
# The bytes that a card's kernels expect a tensor to be aligned to.
_ALIGNMENT = 256


def tensor_of(array: np.ndarray, place: "paddle.base.core.Place | None" = None) -> paddle.Tensor:
    """As `paddle.to_tensor`, each call of which leaks two Python objects in Paddle 3.3: a kilobyte for each step."""
    if _is_on_card() or not paddle.in_dynamic_mode() or not (place is None or place.is_cpu_place()):
        return paddle.to_tensor(array, place=place)
    tensor = paddle.empty([0])
    tensor.get_tensor().set(array, paddle.CPUPlace())
    return tensor


def upload(nested: Any) -> Any:
    """The same dataclasses, dicts, lists and tuples, with a tensor for each array. A card gets all in one copy."""
    if not _is_on_card():
        return _mapped(tensor_of, nested)
    arrays: list[np.ndarray] = []
    _mapped(arrays.append, nested)
    has_views = paddle.get_flags("FLAGS_use_stride_kernel")["FLAGS_use_stride_kernel"]  # some plug-ins turn them off
    tensors = _views_of_one_copy(arrays) if has_views else list(map(tensor_of, arrays))
    for tensor, array in zip(tensors, arrays, strict=True):
        tensor.uploaded_from = array, tensor.inplace_version
    in_turn = iter(tensors)
    return _mapped(lambda _: next(in_turn), nested)


def array_of(tensor: paddle.Tensor) -> np.ndarray:
    """A tensor's values, not to be changed. If it is as `upload` made it, they need not be read from the card."""
    array, version = getattr(tensor, "uploaded_from", (None, None))
    return array if array is not None and version == tensor.inplace_version else tensor.numpy()


def constant(array: np.ndarray) -> paddle.Tensor:
    """A small array that is asked for again and again, as by every layer. A card keeps its copy."""
    if not _is_on_card():
        return tensor_of(array)
    return _kept(array.tobytes(), array.dtype, array.shape, paddle.get_device())


@lru_cache(maxsize=64)
def _kept(content: bytes, dtype: np.dtype, shape: tuple[int, ...], _device: str) -> paddle.Tensor:
    return tensor_of(np.frombuffer(content, dtype).reshape(shape))


def _is_on_card() -> bool:
    return bool(paddle.in_dynamic_mode() and paddle.get_device() != "cpu")


def _views_of_one_copy(arrays: Sequence[np.ndarray]) -> list[paddle.Tensor]:
    *starts, size = (_ALIGNMENT * offsets_of([array.nbytes // _ALIGNMENT + 1 for array in arrays])).tolist()
    joined = np.zeros(size, np.uint8)
    for array, start in zip(arrays, starts, strict=True):
        joined[start : start + array.nbytes] = np.ravel(array).view(np.uint8)
    whole = tensor_of(joined.view(np.int64))
    typed = {name: whole if name == "int64" else whole.view(name) for name in {array.dtype.name for array in arrays}}
    tensors = []
    for array, start in zip(arrays, starts, strict=True):
        first = start // array.itemsize
        row = typed[array.dtype.name][first : first + array.size]
        tensors.append(row if array.ndim == 1 else row.view(array.shape) if array.size else _empty_like(array))
    return tensors


def _empty_like(array: np.ndarray) -> paddle.Tensor:
    return paddle.empty(array.shape, array.dtype.name)


def _mapped(convert: Callable[[np.ndarray], Any], nested: Any) -> Any:
    if isinstance(nested, np.ndarray):
        return convert(nested)
    if isinstance(nested, Mapping):
        return {key: _mapped(convert, value) for key, value in nested.items()}
    if isinstance(nested, list | tuple):
        return type(nested)(_mapped(convert, value) for value in nested)
    if is_dataclass(nested) and not isinstance(nested, type):
        names = (field.name for field in fields(nested) if field.metadata != ON_HOST)
        return replace(nested, **{name: _mapped(convert, getattr(nested, name)) for name in names})
    return nested
