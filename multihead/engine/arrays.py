"""Arrays become tensors, in code that runs for every batch."""

import numpy as np

from multihead.engine import paddle


def tensor_of(array: np.ndarray, place: "paddle.base.core.Place | None" = None) -> paddle.Tensor:
    """As `paddle.to_tensor`, each call of which leaks two Python objects in Paddle 3.3: a kilobyte for each step."""
    on_cpu = paddle.get_device() == "cpu" and (place is None or place.is_cpu_place())
    if not (on_cpu and paddle.in_dynamic_mode()):
        return paddle.to_tensor(array, place=place)
    tensor = paddle.empty([0])
    tensor.get_tensor().set(array, paddle.CPUPlace())
    return tensor
