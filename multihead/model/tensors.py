"""Tensors to and from safetensors files."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from multihead.core.errors import listing
from multihead.core.saved import DamagedError
from multihead.engine import paddle


def write_tensors(path: Path, tensors: Mapping[str, paddle.Tensor]) -> None:
    arrays = {name: np.from_dlpack(t.detach()) if t.place.is_cpu_place() else t.numpy() for name, t in tensors.items()}
    try:
        save_file(arrays, str(path))
    except SafetensorError as error:
        raise OSError(str(error)) from None
    # safetensors makes its files private, which would keep a server under another account from reading them.
    path.chmod(path.parent.stat().st_mode & 0o666)


def read_tensors(path: Path, tensors: Mapping[str, paddle.Tensor]) -> None:
    """Sets each tensor from the file, which must have them all, in their shapes."""
    try:
        with safe_open(str(path), "numpy") as file:
            shapes = {name: list(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
            if wrong := [name for name, tensor in tensors.items() if shapes.get(name) != list(tensor.shape)]:
                raise DamagedError(
                    f"{path} lacks these weights, or has them in another shape: {listing(wrong, 8)}. "
                    "Use the file that was saved with this model."
                )
            for name, tensor in tensors.items():
                tensor.set_value(file.get_tensor(name))
    except (OSError, SafetensorError) as error:
        raise DamagedError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from None
