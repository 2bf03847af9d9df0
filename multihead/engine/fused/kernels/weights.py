"""The kernels that go over weights: an embedding table's rows and its gradient, the gradient's norm, and AdamW."""

import numpy as np

from multihead.engine.fused.kernels.vectors import (
    LANES,
    Doubles,
    Floats,
    Integers,
    absolute,
    all_zero,
    at,
    if_less,
    prefetch,
    read,
    root,
    splat,
    total,
    write,
)

# What one task takes: ids, a table's columns, or its elements.
IDS, COLUMNS, ELEMENTS = 256, 192, 65536
_RUN, _AHEAD = 1024, 512


def look_up(task: int, scratch: Floats, out: Floats, table: Floats, ids: Integers, count: int, width: int) -> None:
    for i in range(task * IDS, min(count, (task + 1) * IDS)):
        row, following = at(table, ids[i] * width), ids[min(i + 2, count - 1)] * width
        for j in range(0, width, LANES):
            prefetch(table, following + j)
            write(at(out, i * width), j, width, read(row, j, width))


def add_rows(task: int, scratch: Floats, table: Floats, x: Floats, ids: Integers, count: int, width: int) -> None:
    """Adds each row of x to the table's row of that id."""
    start, end = task * COLUMNS, min(width, (task + 1) * COLUMNS)
    for i in range(count):
        row, following = at(table, ids[i] * width), ids[min(i + 2, count - 1)] * width
        for j in range(start, end, LANES):
            prefetch(table, following + j)
            write(row, j, end, read(row, j, end) + read(at(x, i * width), j, end))


def clear(task: int, scratch: Floats, x: Floats, size: int) -> None:
    """Writes zeros only where there are none, so that pages that were never written go on taking no memory."""
    end = min(size, (task + 1) * ELEMENTS)
    for j in range(task * ELEMENTS, end, LANES):
        prefetch(x, j + _AHEAD)
        if not all_zero(read(x, j, end)):
            write(x, j, end, splat(0.0))


def squares(task: int, scratch: Floats, sums: Doubles, x: Floats, size: int) -> None:
    """The task's own part of the sum of squares. Short runs are summed in float32, and those in float64."""
    whole = 0.0
    for start in range(task * ELEMENTS, min(size, (task + 1) * ELEMENTS), _RUN):
        end, part = min(size, start + _RUN), splat(0.0)
        for j in range(start, end, LANES):
            prefetch(x, j + _AHEAD)
            value = read(x, j, end)
            part += value * value
        whole += total(part)
    sums[task] = whole


def adamw(
    task: int,
    scratch: Floats,
    weights: Floats,
    grads: Floats,
    means: Floats,
    mean_squares: Floats,
    size: int,
    scale: float,
    beta1: float,
    beta2: float,
    eps: float,
    decay: float,
    period: int,
    turn: int,
    step_size: float,
    correction: float,
) -> None:
    """Weights that never had a gradient only decay: by `period` steps' worth, when it is their task's turn."""
    end, due, idle_decay = min(size, (task + 1) * ELEMENTS), (task + turn) % period == 0, np.float32(1)
    for _ in range(period):
        idle_decay *= np.float32(decay)
    for j in range(task * ELEMENTS, end, LANES):
        # The processor's own prefetching stops at the edge of each page.
        prefetch(grads, j + _AHEAD)
        grad, square = read(grads, j, end) * scale, read(mean_squares, j, end)
        # Most rows of an embedding table never get a gradient. Left unwritten, their moments take no memory.
        if all_zero(absolute(grad) + square):
            if due:
                prefetch(weights, j + _AHEAD)
                write(weights, j, end, read(weights, j, end) * idle_decay)
            continue
        prefetch(weights, j + _AHEAD)
        prefetch(means, j + _AHEAD)
        prefetch(mean_squares, j + _AHEAD)
        mean = read(means, j, end) * beta1 + grad * (1 - beta1)
        square = square * beta2 + grad * grad * (1 - beta2)
        # The mean of a rare word's row would decay into denormals, which some processors are very slow at.
        mean = if_less(absolute(mean), 1e-30, 0.0, mean)
        write(means, j, end, mean)
        write(mean_squares, j, end, square)
        write(weights, j, end, read(weights, j, end) * decay - mean * step_size / (root(square) * correction + eps))
