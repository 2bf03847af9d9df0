"""Matrix products, in tiles of 6 rows that stay in registers.

The right-hand matrix is first copied into panels [columns / panel, depth, panel], so that it is read in one straight
line. A panel is as wide as a tile: `LANES` columns, or `WIDE`. Each element is summed in order of depth, whatever the
blocking, so a row's result does not depend on the other rows.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from multihead.engine.fused import processor
from multihead.engine.fused.kernels.rows import NO_ACTIVATION, activation
from multihead.engine.fused.kernels.vectors import (
    LANES,
    Floats,
    at,
    emit_prefetch,
    emit_read,
    emit_splat,
    emit_write,
    given,
    inlined,
    load,
    null,
    prefetch,
    primitive,
    read,
    shared,
    splat,
    store,
    transpose_8x8,
    write,
)

TILE_ROWS = 6
# A tile takes three quarters of the registers: 12 of AVX2's 16, or 24 of AVX-512's 32, which are twice as wide.
# One block of panels fits in a core's second-level cache, and a tile's rows of the left matrix in its first.
WIDE, BLOCK_COLUMNS, BLOCK_DEPTH = (4 * LANES, 64, 800) if processor.has("avx512f") else (LANES, 96, 448)
STRIP = 64
# numba compiles a function anew for a literal argument, and takes a numpy integer for any other number.
ONE, NARROW = np.int64(1), np.int64(LANES)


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
def pack(source: Floats, stride: int, panels: Floats, panel: int, room: int, depth: int, columns: int) -> None:
    """Panels of source [depth, columns], each with `room` for that many rows."""
    for k in range(depth):
        row = at(source, k * stride)
        for j in range(0, (columns + panel - 1) & -panel, LANES):
            prefetch(row, 16 * stride + j)
            store(panels, (j & -panel) * room + k * panel + (j & panel - 1), read(row, j, columns))


@shared
def pack_transposed(
    source: Floats, stride: int, panels: Floats, panel: int, room: int, depth: int, columns: int
) -> None:
    """Panels of the transpose of source [columns, depth]."""
    for j in range(0, (columns + panel - 1) & -panel, LANES):
        target = at(panels, (j & -panel) * room + (j & panel - 1))
        if columns - j < LANES:
            for k in range(depth):
                store(target, k * panel, 0.0)
        transpose_block(at(source, j * stride), stride, target, panel, max(0, min(LANES, columns - j)), depth)


def _tile(width: int) -> Any:
    """`multiply` for one tile, in LLVM's instructions, since numba cannot keep a list of vectors in registers."""
    pointer, index = types.CPointer(types.float32), types.int64

    @primitive(types.none, pointer, index, pointer, index, pointer, index, index, pointer, pointer, index, index, index)
    def tile(builder: Any, *arguments: Any) -> None:
        out, out_stride, start, start_stride, left, left_stride, left_step, ahead, panel, last, columns, depth = (
            arguments
        )
        number, vector = last.type, ir.VectorType(ir.FloatType(), width)
        # Past the last row, a tile does that row again.
        rows = [builder.select(builder.icmp_signed("<", last, i), last, i) for i in map(number, range(TILE_ROWS))]

        def rows_of(matrix: Any, stride: Any) -> list[Any]:
            return [builder.gep(matrix, [builder.mul(row, stride)]) for row in rows]

        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with builder.if_then(cgutils.is_not_null(builder, start)):
            for total, row in zip(sums, rows_of(start, start_stride), strict=True):
                builder.store(emit_read(builder, row, columns, vector), total)
        lefts, outs = rows_of(left, left_stride), rows_of(out, out_stride)
        for row in outs:
            for column in range(0, width, LANES):
                emit_prefetch(builder, row, number(column))
        with cgutils.for_range(builder, depth) as loop:
            right = builder.load(builder.gep(builder.bitcast(panel, vector.as_pointer()), [loop.index]), align=4)
            if width == LANES:  # a wide tile reads the left matrix slowly enough for the processor's own prefetching
                emit_prefetch(builder, ahead, loop.index)
            for total, row in zip(sums, lefts, strict=True):
                factor = emit_splat(
                    builder, builder.load(builder.gep(row, [builder.mul(loop.index, left_step)])), width
                )
                product = builder.fmul(right, factor, flags=("contract",))
                builder.store(builder.fadd(builder.load(total), product, flags=("contract",)), total)
        for total, row in zip(sums, outs, strict=True):
            emit_write(builder, row, columns, builder.load(total))

    return tile


_narrow_tile, _wide_tile = _tile(LANES), _tile(WIDE)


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
    panel: int,
    room: int,
    rows: int,
    columns: int,
    depth: int,
) -> None:
    """out = start + left @ panels, where left's element (i, k) is at `i * left_stride + k * left_step`.

    `start` may be absent, or `out` itself, or one row with a stride of 0.
    """
    for i in range(0, rows, TILE_ROWS):
        for j in range(0, columns, panel):
            first = at(start, i * start_stride + j) if given(start) else start
            results = at(out, i * out_stride + j), out_stride, first, start_stride
            # Each tile of this row of tiles fetches one row of the left matrix for the next.
            ahead = at(left, (i + TILE_ROWS + j // LANES) * left_stride)
            factors = at(left, i * left_stride), left_stride, left_step, ahead, at(panels, j * room)
            if panel == LANES:
                _narrow_tile(*results, *factors, rows - 1 - i, columns - j, depth)
            else:
                _wide_tile(*results, *factors, rows - 1 - i, columns - j, depth)


@inlined
def _finish(out: Floats, slopes: Floats, kind: int, first: int, stride: int, rows: int, columns: int) -> None:
    """What `product` does to the part of its result that begins at the element `first`."""
    for row in range(first, first + rows * stride, stride):
        end = row + columns
        for j in range(row, end, LANES):
            if kind == NO_ACTIVATION:
                prefetch(slopes, j + TILE_ROWS * stride)
                write(out, j, end, read(out, j, end) * read(slopes, j, end))
                continue
            value, slope = activation(read(out, j, end), kind)
            write(out, j, end, value)
            if given(slopes):
                prefetch(slopes, j + TILE_ROWS * stride)
                write(slopes, j, end, slope)


@inlined
def _sum_rows(out: Floats, start: Floats, panels: Floats, panel: int, depth: int, columns: int) -> None:
    for j in range(0, columns, LANES):
        column, total = at(panels, (j & -panel) * depth + (j & panel - 1)), splat(0.0)
        for k in range(depth):
            total += load(column, k * panel)
        write(out, j, columns, total + read(start, j, columns) if given(start) else total)


def product(
    task: int,
    scratch: Floats,
    out: Floats,
    start: Floats,
    start_stride: int,
    left: Floats,
    right: Floats,
    transposed: int,
    kind: int,
    slopes: Floats,
    sums: Floats,
    rows: int,
    columns: int,
    depth: int,
    block_rows: int,
    threads: int,
) -> None:
    """One block of out = start + left @ right, with `right` given as [columns, depth] if `transposed`.

    With a `kind` of activation, `out` gets its value and `slopes` its derivative. With none, `out` is multiplied by
    `slopes`. Either way, `slopes` may be absent. So may `sums`, which gets the sum of the rows of `right`.
    """
    across = (columns + BLOCK_COLUMNS - 1) // BLOCK_COLUMNS
    i, j = task // across * block_rows, task % across * BLOCK_COLUMNS
    end, width = min(i + block_rows, rows), min(BLOCK_COLUMNS, columns - j)
    panel, pieces = WIDE if 2 * width > WIDE else NARROW, (depth + BLOCK_DEPTH - 1) // BLOCK_DEPTH
    for piece in range(pieces):
        k = piece * depth // pieces
        deep = (piece + 1) * depth // pieces - k
        # The weights come from main memory. So what this thread is likely to pack next is fetched as it multiplies.
        next_j, next_k = (j, k + deep) if piece < pieces - 1 else ((task + threads) % across * BLOCK_COLUMNS, 0)
        if transposed:
            pack_transposed(at(right, j * depth + k), depth, scratch, panel, deep, deep, width)
            coming, stride, lines, length = at(right, next_j * depth + next_k), depth, width, deep
        else:
            pack(at(right, k * columns + j), columns, scratch, panel, deep, deep, width)
            coming, stride, lines, length = at(right, next_k * columns + next_j), columns, deep, width
        if given(sums) and not i:
            _sum_rows(at(sums, j), at(sums, j) if piece else null(), scratch, panel, deep, width)
        for row in range(i, end, TILE_ROWS):
            first, height = at(start, row * start_stride + j) if given(start) else start, min(TILE_ROWS, end - row)
            for line in range((row - i) * lines // (end - i), (row + height - i) * lines // (end - i)):
                for place in range(line * stride, line * stride + length, LANES):
                    prefetch(coming, place)
            block, part = at(out, row * columns + j), at(left, row * depth + k)
            multiply(block, columns, first, start_stride, part, depth, ONE, scratch, panel, deep, height, width, deep)
            if piece == pieces - 1 and (kind != NO_ACTIVATION or given(slopes)):
                _finish(out, slopes, kind, row * columns + j, columns, height, width)
        start, start_stride = out, columns


def transpose(task: int, scratch: Floats, out: Floats, x: Floats, rows: int, columns: int) -> None:
    """A strip of the columns of x [rows, columns]."""
    j = task * STRIP
    for i in range(0, rows, 16):
        height, width = min(16, rows - i), min(STRIP, columns - j)
        transpose_block(at(x, i * columns + j), columns, at(out, j * rows + i), rows, height, width)
