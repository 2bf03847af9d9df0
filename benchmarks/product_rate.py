"""The machine's rate on a large float32 matrix product: the best of Paddle's BLAS and of multihead's kernels."""

import time
from collections.abc import Iterator

from harness import take_turns

from multihead.engine import paddle
from multihead.engine.fused.backend import FusedBackend

SIDE, TRIES = 1536, 2


def turns() -> Iterator[dict[str, float]]:
    paddle.set_device("cpu")
    path, (left, right) = FusedBackend(), (paddle.randn([SIDE, SIDE]) for _ in range(2))
    while True:
        times = []
        for product in [paddle.matmul, path._ops.product] * TRIES:
            start = time.perf_counter()
            product(left, right)
            times.append(time.perf_counter() - start)
        yield {"seconds": min(times), "flops": 2.0 * SIDE**3}


if __name__ == "__main__":
    take_turns(turns())
