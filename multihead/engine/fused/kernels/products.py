"""Matrix products, in tiles of 6 rows by 16 columns that stay in registers.

The right-hand matrix is first copied into panels, [columns / 16, depth, 16], so that it is read in one straight line.
Each element is summed in order of depth, whatever the blocking, so a row's result does not depend on the other rows.
"""

import numpy as np
from numba import njit

from multihead.engine.fused.kernels.vectors import (
    LANES,
    OPTIONS,
    Floats,
    at,
    given,
    inlined,
    load,
    prefetch,
    read,
    splat,
    store,
    transpose_8x8,
    write,
)

TILE_ROWS = 6
# One block of panels fits in a core's second-level cache, and a tile's rows of the left matrix in its first.
BLOCK_COLUMNS, BLOCK_DEPTH = 96, 448
STRIP = 64
# numba compiles a function anew for a literal argument, and takes a numpy integer for any other number.
ONE = np.int64(1)
shared = njit(**OPTIONS)


@inlined
def padded(count: int) -> int:
    return (count + LANES - 1) & -LANES


@shared
def transpose_block(
    source: Floats, source_stride: int, target: Floats, target_stride: int, rows: int, columns: int
) -> None:
    """Writes the transpose of source [rows, columns]."""
    whole_rows, whole_columns = rows & -8, columns & -8
    for j in range(0, whole_columns, 8):
        for i in range(0, whole_rows, 8):
            block = at(source, i * source_stride + j)
            transpose_8x8(block, source_stride, at(target, j * target_stride + i), target_stride)
    for i in range(0 if whole_columns < columns else whole_rows, rows):
        for j in range(whole_columns if i < whole_rows else 0, columns):
            target[j * target_stride + i] = source[i * source_stride + j]


@shared
def pack(source: Floats, stride: int, panels: Floats, room: int, depth: int, columns: int) -> None:
    """Panels of source [depth, columns], each with `room` for that many rows."""
    for k in range(depth):
        row = at(source, k * stride)
        for j in range(0, columns, LANES):
            prefetch(row, 8 * stride + j)
            store(panels, j * room + k * LANES, read(row, j, columns))


@shared
def pack_transposed(source: Floats, stride: int, panels: Floats, room: int, depth: int, columns: int) -> None:
    """Panels of the transpose of source [columns, depth]."""
    for j in range(0, columns, LANES):
        panel = at(panels, j * room)
        if columns - j < LANES:
            for k in range(depth):
                store(panel, k * LANES, 0.0)
        transpose_block(at(source, j * stride), stride, panel, LANES, min(LANES, columns - j), depth)


@shared
def multiply(
    out: Floats,
    out_stride: int,
    start: Floats,
    start_stride: int,
    left: Floats,
    left_stride: int,
    left_step: int,
    panels: Floats,
    panel_depth: int,
    rows: int,
    columns: int,
    depth: int,
) -> None:
    """out = start + left @ panels, where left's element (i, k) is at `i * left_stride + k * left_step`.

    `start` may be absent, or `out` itself, or one row with a stride of 0.
    """
    for i in range(0, rows, TILE_ROWS):
        # Past the last row, a tile does that row again.
        last = rows - 1
        i1, i2, i3, i4, i5 = min(i + 1, last), min(i + 2, last), min(i + 3, last), min(i + 4, last), min(i + 5, last)
        a0, a1, a2 = at(left, i * left_stride), at(left, i1 * left_stride), at(left, i2 * left_stride)
        a3, a4, a5 = at(left, i3 * left_stride), at(left, i4 * left_stride), at(left, i5 * left_stride)
        for j in range(0, columns, LANES):
            c0 = c1 = c2 = c3 = c4 = c5 = splat(0.0)
            if given(start):
                c0, c1 = read(at(start, i * start_stride), j, columns), read(at(start, i1 * start_stride), j, columns)
                c2, c3 = read(at(start, i2 * start_stride), j, columns), read(at(start, i3 * start_stride), j, columns)
                c4, c5 = read(at(start, i4 * start_stride), j, columns), read(at(start, i5 * start_stride), j, columns)
            for row in range(TILE_ROWS):
                prefetch(out, (i + row) * out_stride + j + LANES)
            # Each tile of this row of tiles fetches one row of the left matrix for the next.
            ahead = at(left, (i + TILE_ROWS + j // LANES) * left_stride)
            panel, place = at(panels, j * panel_depth), 0
            for k in range(depth):
                b = load(panel, k * LANES)
                prefetch(ahead, k)
                c0 += b * a0[place]
                c1 += b * a1[place]
                c2 += b * a2[place]
                c3 += b * a3[place]
                c4 += b * a4[place]
                c5 += b * a5[place]
                place += left_step
            write(at(out, i * out_stride), j, columns, c0)
            write(at(out, i1 * out_stride), j, columns, c1)
            write(at(out, i2 * out_stride), j, columns, c2)
            write(at(out, i3 * out_stride), j, columns, c3)
            write(at(out, i4 * out_stride), j, columns, c4)
            write(at(out, i5 * out_stride), j, columns, c5)


def product(
    task: int,
    scratch: Floats,
    out: Floats,
    start: Floats,
    start_stride: int,
    left: Floats,
    right: Floats,
    transposed: int,
    rows: int,
    columns: int,
    depth: int,
    block_rows: int,
) -> None:
    """One block of out = start + left @ right, with `right` given as [columns, depth] if `transposed`."""
    across = (columns + BLOCK_COLUMNS - 1) // BLOCK_COLUMNS
    i, j = task // across * block_rows, task % across * BLOCK_COLUMNS
    height, width = min(block_rows, rows - i), min(BLOCK_COLUMNS, columns - j)
    block = at(out, i * columns + j)
    if given(start):
        start = at(start, i * start_stride + j)
    pieces = (depth + BLOCK_DEPTH - 1) // BLOCK_DEPTH
    for piece in range(pieces):
        k = piece * depth // pieces
        deep = (piece + 1) * depth // pieces - k
        if transposed:
            pack_transposed(at(right, j * depth + k), depth, scratch, deep, deep, width)
        else:
            pack(at(right, k * columns + j), columns, scratch, deep, deep, width)
        part = at(left, i * depth + k)
        multiply(block, columns, start, start_stride, part, depth, ONE, scratch, deep, height, width, deep)
        start, start_stride = block, columns


def transpose(task: int, scratch: Floats, out: Floats, x: Floats, rows: int, columns: int) -> None:
    """A strip of the columns of x [rows, columns]."""
    j = task * STRIP
    for i in range(0, rows, 16):
        height, width = min(16, rows - i), min(STRIP, columns - j)
        transpose_block(at(x, i * columns + j), columns, at(out, j * rows + i), rows, height, width)
