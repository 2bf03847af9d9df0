"""Matrix products with a quarter fewer multiplications, for processors whose adders would otherwise stand idle.

Winograd (1968) takes the terms of an inner product in pairs:

    a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1

The last two terms each belong to one row or one column, so they are summed once. Half of a tile's columns go this
way, which keeps the adders and the multipliers about equally busy. The sums lose digits unless a and b are of one
size, so each row and each column is first scaled to length 1. The error is then about that of a plain product.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types

from multihead.engine.fused.kernels.products import pack, pack_transposed, padded, shared, transpose_block
from multihead.engine.fused.kernels.vectors import (
    LANES,
    Floats,
    at,
    claim,
    given,
    if_less,
    inlined,
    lane_numbers,
    load,
    neighbours,
    null,
    prefetch,
    primitive,
    read,
    root,
    splat,
    store,
    store_halves,
    total,
    write,
)

TILE_ROWS = 5
# The depth of one round of the loop. Rows of a that lie a whole cache line apart would be 5% slower to read.
STEP = LANES // 2
_POINTER = types.CPointer(types.float32)


def _pair(k: int) -> list[str]:
    """Registers 0 to 9 hold the sums, 10 and 11 hold b0, 12 and 13 hold b1, and 14 and 15 hold a0 and a1."""
    lines = [f"vmovups {64 * k + 32 * half}($1), %ymm{10 + half}" for half in range(4)]
    for row in range(TILE_ROWS):
        paired, plain, place = f"%ymm{2 * row}", f"%ymm{2 * row + 1}", 4 * (row * STEP + k)
        lines += [f"vbroadcastss {place}($0), %ymm14", f"vfmadd231ps %ymm11, %ymm14, {plain}"]
        lines += ["vaddps %ymm12, %ymm14, %ymm14"]
        lines += [f"vbroadcastss {place + 4}($0), %ymm15", f"vfmadd231ps %ymm13, %ymm15, {plain}"]
        lines += ["vaddps %ymm10, %ymm15, %ymm15", f"vfmadd231ps %ymm14, %ymm15, {paired}"]
    return lines


def _loop() -> str:
    """The inner loop, in AVX2 assembly. It needs all 16 registers, and LLVM's own allocation spills one."""
    sums = range(2 * TILE_ROWS)
    lines = [*(f"vxorps %xmm{n}, %xmm{n}, %xmm{n}" for n in sums), ".p2align 6", "1:"]
    lines += ["prefetcht0 ($3)", *(line for k in range(0, STEP, 2) for line in _pair(k))]
    lines += [f"add $${4 * TILE_ROWS * STEP}, $0", f"add $${4 * STEP * LANES}, $1", "add $$64, $3", "dec $2", "jnz 1b"]
    return "\n".join([*lines, *(f"vmovups %ymm{n}, {32 * n}($8)" for n in sums)])


@primitive(types.none, _POINTER, _POINTER, types.int64, _POINTER, _POINTER)
def sum_pairs(builder: Any, *operands: Any) -> None:
    """Called as `(a, b, steps, ahead, sums)`, on a [steps, 5, 8] and b [8 * steps, 16], for 1 or more steps.

    Of sums [5, 16], the first 8 columns get the sum of (a0 + b1) * (a1 + b0), and the others that of a * b.
    Meanwhile one cache line a step is fetched from `ahead`.
    """
    kinds = [operand.type for operand in operands]
    clobbered = ",".join(f"~{{{name}}}" for name in ("memory", "flags", *(f"ymm{n}" for n in range(16))))
    signature = ir.FunctionType(ir.LiteralStructType(kinds[:4]), kinds)
    builder.asm(signature, _loop(), f"=&r,=&r,=&r,=&r,0,1,2,3,r,{clobbered}", operands, side_effect=True)


# The depth is taken in pieces, so that a tile's rows stay in the first-level cache and the panels in the second.
MOST_DEPTH = 480
# The rows of the left matrix that one task prepares.
STRIP = 80
# A shorter row or column counts as zeros: its squares would underflow.
_SHORTEST = 1e-17
_SUMS = TILE_ROWS * LANES


@inlined
def _tile_size(deep: int) -> int:
    return LANES + TILE_ROWS * padded(deep)


def prepared_size(rows: int, depth: int, deep: int) -> int:
    return -(-depth // deep) * -(-rows // TILE_ROWS) * (LANES + TILE_ROWS * (deep + -deep % LANES))


def strip_size(deep: int) -> int:
    """The scratch of `prepare`."""
    return STRIP * (deep + 2 * LANES)


def prepare(
    task: int, scratch: Floats, tiles: Floats, left: Floats, transposed: int, rows: int, depth: int, deep: int
) -> None:
    """One strip and one piece of left [rows, depth], which is given as [depth, rows] if `transposed`.

    A tile holds its rows' lengths and their sums of a0 * a1, and then the scaled rows as [deep / 8, 5, 8].
    """
    strips = (rows + STRIP - 1) // STRIP
    piece, first = task // strips, task % strips * STRIP
    k, count = piece * deep, min(STRIP, rows - first)
    size, source, stride = min(deep, depth - k), at(left, first * depth + k), depth
    if transposed:
        source, stride = scratch, padded(deep) | LANES
        for j in range(0, size, LANES):
            block = at(left, (k + j) * rows + first)
            for row in range(LANES, 2 * LANES):
                for i in range(0, count, LANES):
                    prefetch(block, row * rows + i)
            transpose_block(block, rows, at(scratch, j), stride, min(LANES, size - j), count)
    tiles = at(tiles, (piece * ((rows + TILE_ROWS - 1) // TILE_ROWS) + first // TILE_ROWS) * _tile_size(deep))
    # Past the last row, a tile holds that row again.
    for i in range(count + -count % TILE_ROWS):
        row, squares, pairs = at(source, min(i, count - 1) * stride), splat(0.0), splat(0.0)
        for j in range(0, size, LANES):
            claim(tiles, (i + TILE_ROWS) * _tile_size(deep) // TILE_ROWS + j)
            prefetch(row, 2 * stride + j)
            x = read(row, j, size)
            squares += x * x
            pairs += x * neighbours(x)
        tile, place, length = at(tiles, i // TILE_ROWS * _tile_size(deep)), i % TILE_ROWS, math.sqrt(total(squares))
        scale = 0.0 if length < _SHORTEST else 1.0 / length
        tile[place], tile[TILE_ROWS + place] = length if scale else 0.0, total(pairs) * scale * scale / 2
        for j in range(0, size, LANES):
            store_halves(at(tile, LANES + place * STEP + j * TILE_ROWS), TILE_ROWS * STEP, read(row, j, size) * scale)


@shared
def _scale_panel(panel: Floats, size: int, facts: Floats) -> None:
    """Scales the columns in place. `facts` gets their lengths, their sums of b0 * b1, and their plain sums."""
    squares = pairs = sums = splat(0.0)
    for k in range(0, size, 2):
        b0, b1 = load(panel, k * LANES), load(panel, (k + 1) * LANES)
        squares += b0 * b0 + b1 * b1
        pairs += b0 * b1
        sums += b0 + b1
    lengths = root(squares)
    scales = if_less(lengths, _SHORTEST, 0.0, 1.0 / lengths)
    for k in range(size):
        store(panel, k * LANES, load(panel, k * LANES) * scales)
    store(facts, 0, if_less(lengths, _SHORTEST, 0.0, lengths))
    store(facts, LANES, pairs * scales * scales)
    store(facts, 2 * LANES, sums)


@shared
def _row_of_tiles(
    out: Floats,
    stride: int,
    start: Floats,
    start_stride: int,
    factors: Floats,
    tile: Floats,
    tile_size: int,
    scratch: Floats,
    panels: Floats,
    room: int,
    rows: int,
    width: int,
) -> None:
    """Up to 5 rows of out. The scratch starts with a place for a tile's sums, and then the panels' facts."""
    paired = if_less(lane_numbers(), LANES // 2, 1.0, 0.0)
    for j in range(0, width, LANES):
        for i in range(TILE_ROWS):
            claim(out, i * stride + j)
        if start_stride:
            for i in range(TILE_ROWS):
                prefetch(start, i * start_stride + j)
        if given(factors):
            for i in range(TILE_ROWS):
                prefetch(factors, i * stride + j)
        # The first three tiles fetch the next row's part of the left matrix between them.
        ahead = at(tile, tile_size + min(j // LANES, 2) * 2 * room)
        sum_pairs(at(tile, LANES), at(panels, j * room), room // STEP, ahead, scratch)
        lengths, pairs = load(scratch, _SUMS + 3 * j), load(scratch, _SUMS + 3 * j + LANES)
        if rows >= TILE_ROWS and width - j >= LANES and not given(factors):
            for i in range(TILE_ROWS):
                x = (load(scratch, i * LANES) - (pairs + tile[TILE_ROWS + i]) * paired) * (lengths * tile[i])
                store(out, i * stride + j, x + load(start, i * start_stride + j))
            continue
        for i in range(min(rows, TILE_ROWS)):
            x = (load(scratch, i * LANES) - (pairs + tile[TILE_ROWS + i]) * paired) * (lengths * tile[i])
            x += read(at(start, i * start_stride), j, width)
            write(at(out, i * stride), j, width, x * read(at(factors, i * stride), j, width) if given(factors) else x)


def block_size(columns: int, deep: int) -> int:
    """The scratch of `winograd_product`."""
    return columns * (deep + STEP + 4) + _SUMS


def winograd_product(
    task: int,
    scratch: Floats,
    out: Floats,
    start: Floats,
    start_stride: int,
    factors: Floats,
    column_sums: Floats,
    tiles: Floats,
    right: Floats,
    transposed: int,
    rows: int,
    columns: int,
    depth: int,
    deep: int,
    block_rows: int,
    block_columns: int,
) -> None:
    """One block of out = (start + left @ right) * factors, with `right` given as [columns, depth] if `transposed`.

    `tiles` is the prepared left matrix. `column_sums` gets the sum of right's rows. It, `start` and `factors` are
    optional.
    """
    across = (columns + block_columns - 1) // block_columns
    first, low = task // across * block_rows, task % across * block_columns
    end, width = min(rows, first + block_rows), min(block_columns, columns - low)
    facts, zeros = at(scratch, _SUMS), at(scratch, _SUMS + 3 * block_columns)
    panels, tile_size = at(zeros, block_columns), _tile_size(deep)
    for j in range(0, width, LANES):
        store(zeros, j, 0.0)
    start, start_stride = (at(start, low), start_stride) if given(start) else (zeros, 0)
    for k in range(0, depth, deep):
        size = min(deep, depth - k)
        room = (size + STEP - 1) & -STEP
        if transposed:
            pack_transposed(at(right, low * depth + k), depth, panels, room, size, width)
        else:
            pack(at(right, k * columns + low), columns, panels, room, size, width)
        for j in range(0, width, LANES):
            for spare in range(size, room):
                store(panels, j * room + spare * LANES, 0.0)
            _scale_panel(at(panels, j * room), room, at(facts, 3 * j))
            if given(column_sums) and first == 0:
                sums = read(column_sums, low + j, columns) if k else splat(0.0)
                write(column_sums, low + j, columns, sums + load(facts, 3 * j + 2 * LANES))
        last = k + size == depth
        for i in range(first, end, TILE_ROWS):
            offset, scaling = i * columns + low, at(factors, i * columns + low) if last and given(factors) else null()
            tile, before = at(tiles, i // TILE_ROWS * tile_size), at(start, i * start_stride)
            _row_of_tiles(
                at(out, offset),
                columns,
                before,
                start_stride,
                scaling,
                tile,
                tile_size,
                scratch,
                panels,
                room,
                end - i,
                width,
            )
        tiles = at(tiles, (rows + TILE_ROWS - 1) // TILE_ROWS * tile_size)
        start, start_stride = at(out, low), columns
