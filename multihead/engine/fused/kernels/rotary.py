"""Rotary position embeddings."""

from multihead.engine.fused.kernels.rows import ROWS
from multihead.engine.fused.kernels.vectors import LANES, Floats, at, read, write


def rotate(
    task: int,
    scratch: Floats,
    out: Floats,
    qkv: Floats,
    cos: Floats,
    sin: Floats,
    rows: int,
    width: int,
    half: int,
    sign: float,
) -> None:
    """On qkv [rows, 3 * width], with cos and sin [rows, half]. A `sign` of -1 turns back, which is the gradient."""
    for i in range(task * ROWS, min(rows, (task + 1) * ROWS)):
        source, target = at(qkv, 3 * i * width), at(out, 3 * i * width)
        for j in range(0, half, LANES):
            c, s = read(at(cos, i * half), j, half), read(at(sin, i * half), j, half) * sign
            for head in range(0, 2 * width, 2 * half):
                x, y = read(at(source, head), j, half), read(at(source, head + half), j, half)
                write(at(target, head), j, half, x * c - y * s)
                write(at(target, head + half), j, half, y * c + x * s)
        for j in range(2 * width, 3 * width, LANES):
            write(target, j, 3 * width, read(source, j, 3 * width))
