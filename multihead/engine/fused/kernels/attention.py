"""Attention for one head of one text at a time, over blocks of queries whose scores stay in the cache.

The backward pass works the scores out again, so nothing of the size of length squared is ever kept.
"""

import math

import numpy as np

from multihead.engine.fused.kernels.products import NARROW, ONE, multiply, pack, pack_transposed, padded
from multihead.engine.fused.kernels.vectors import (
    LANES,
    Floats,
    Integers,
    absolute,
    at,
    exp,
    given,
    if_less,
    inlined,
    lane_numbers,
    largest,
    load,
    null,
    row_key,
    shared,
    splat,
    store,
    total,
    where_kept,
    write,
)

QUERIES = 48
ZERO = np.int64(0)


def scratch_size(longest: int, size: int) -> int:
    length, size = longest + 2 * LANES, size + LANES
    return 5 * length * size + 2 * QUERIES * length + QUERIES * size


@inlined
def _reach(first: int, count: int, length: int, window: int) -> tuple[int, int]:
    """The first key that a block of queries can see, rounded down to a panel's edge, and the number from there."""
    low = max(0, first - window) & -LANES
    return low, min(length, first + count + window) - low


@inlined
def _stride(length: int) -> int:
    """An odd number of cache lines, so that a column of scores is spread over the cache's sets."""
    return padded(length) | LANES


@shared
def _exponentiate(row: Floats, keys: int, position: int, window: int, temperature: float) -> float:
    """Turns a row of scores into softmax's numerators, and returns 1 / their sum. The query is at `position`."""
    low, high = max(0, position - window), min(keys, position + window + 1)
    peak = splat(-math.inf)
    for j in range(0, keys, LANES):
        x = load(row, j)
        if j < low or j + LANES > high:
            columns = lane_numbers() + j
            x = if_less(columns, low, -math.inf, if_less(columns, high, x, -math.inf))
            store(row, j, x)
        peak = if_less(peak, x, x, peak)
    top, sums = largest(peak), splat(0.0)
    for j in range(0, keys, LANES):
        x = exp((load(row, j) - top) * temperature)
        store(row, j, x)
        sums += x
    return 1.0 / total(sums)


@shared
def _add_relative(
    row: Floats, keys: int, own: Floats, by_key: Floats, columns: Integers, first: int, count: int
) -> None:
    """Adds to a query's scores from its `own` row, and from each key's. Key `j` is read in `columns[first - j]`."""
    if given(own):
        for j in range(keys):
            row[j] += own[columns[first - j]]
    if given(by_key):
        for j in range(keys):
            row[j] += by_key[j * count + columns[first - j]]


@inlined
def _spread_relative(
    grad_row: Floats, keys: int, own: Floats, by_key: Floats, columns: Integers, first: int, count: int
) -> None:
    """The backward pass of `_add_relative`, which adds to the gradients `own` and `by_key`."""
    if given(own):
        for j in range(keys):
            own[columns[first - j]] += grad_row[j]
    if given(by_key):
        for j in range(keys):
            by_key[j * count + columns[first - j]] += grad_row[j]


@inlined
def _row(table: Floats, row: int, count: int) -> Floats:
    return at(table, row * count) if given(table) else table


def attend(
    task: int,
    scratch: Floats,
    out: Floats,
    qkv: Floats,
    by_query: Floats,
    by_key: Floats,
    columns: Integers,
    tokens: int,
    count_columns: int,
    reach: int,
    offsets: Integers,
    heads: int,
    size: int,
    window: int,
    first_only: int,
    seed: int,
    threshold: int,
    scale: float,
) -> None:
    """From qkv [tokens, 3, heads, size] to out [tokens, heads, size], or with `first_only` [texts, heads, size].

    `by_query` and `by_key` [heads, tokens, count_columns] may be missing. `columns[reach]` is that of the distance 0.
    """
    text, head, width = task // heads, task % heads, heads * size
    token, length = offsets[text], offsets[text + 1] - offsets[text]
    query = at(qkv, token * 3 * width + head * size)
    out = at(out, (text if first_only else token) * width + head * size)
    stride, room = _stride(length), padded(length) * padded(size)
    transposed_keys, values, scores = scratch, at(scratch, room), at(scratch, 2 * room)
    pack_transposed(at(query, width), 3 * width, transposed_keys, NARROW, size, size, length)
    pack(at(query, 2 * width), 3 * width, values, NARROW, length, length, size)
    asked = min(1, length) if first_only else length
    for first in range(0, asked, QUERIES):
        count = min(QUERIES, asked - first)
        low, seen = _reach(first, count, length, window)
        block, panels = at(query, first * 3 * width), at(transposed_keys, low * size)
        multiply(scores, stride, null(), ZERO, block, 3 * width, ONE, panels, NARROW, size, count, padded(seen), size)
        for i in range(count):
            row, key = at(scores, i * stride), row_key(seed, (token + first + i) * heads + head)
            top = head * tokens + token
            own, theirs = _row(by_query, top + first + i, count_columns), _row(by_key, top + low, count_columns)
            _add_relative(row, seen, own, theirs, columns, reach + first + i - low, count_columns)
            factor = scale * _exponentiate(row, seen, first + i - low, window, 1 / math.sqrt(size))
            for j in range(0, seen, LANES):
                store(
                    row,
                    j,
                    load(row, j) * (where_kept(key, low + j, threshold, factor) if threshold else splat(factor)),
                )
        panels = at(values, low * LANES)
        multiply(
            at(out, first * width), width, null(), ZERO, scores, stride, ONE, panels, NARROW, length, count, size, seen
        )


def attend_backward(
    task: int,
    scratch: Floats,
    grad_qkv: Floats,
    grad_by_query: Floats,
    grad_by_key: Floats,
    grad_out: Floats,
    qkv: Floats,
    by_query: Floats,
    by_key: Floats,
    columns: Integers,
    tokens: int,
    count_columns: int,
    reach: int,
    offsets: Integers,
    heads: int,
    size: int,
    window: int,
    first_only: int,
    seed: int,
    threshold: int,
    scale: float,
) -> None:
    text, head, width = task // heads, task % heads, heads * size
    token, length, wide, temperature = offsets[text], offsets[text + 1] - offsets[text], 3 * width, 1 / math.sqrt(size)
    query, grad_query = at(qkv, token * wide + head * size), at(grad_qkv, token * wide + head * size)
    grad_out = at(grad_out, (text if first_only else token) * width + head * size)
    stride, span = _stride(length), padded(size)
    room = padded(length) * span
    transposed_keys, transposed_values, keys = scratch, at(scratch, room), at(scratch, 2 * room)
    # The keys' and the values' gradients gather here, side by side, where their rows are close together.
    gathered, shares = at(scratch, 3 * room), at(scratch, 5 * room)
    grad_scores, spare = at(shares, QUERIES * stride), at(shares, 2 * QUERIES * stride)
    pack_transposed(at(query, width), wide, transposed_keys, NARROW, size, size, length)
    pack_transposed(at(query, 2 * width), wide, transposed_values, NARROW, size, size, length)
    pack(at(query, width), wide, keys, NARROW, length, length, size)
    for j in range(0, 2 * length * span, LANES):
        store(gathered, j, 0.0)
    asked = min(1, length) if first_only else length
    for first in range(0, asked, QUERIES):
        count = min(QUERIES, asked - first)
        low, seen = _reach(first, count, length, window)
        block, grad = at(query, first * wide), at(grad_out, first * width)
        panels = at(transposed_keys, low * size)
        multiply(shares, stride, null(), ZERO, block, wide, ONE, panels, NARROW, size, count, padded(seen), size)
        panels = at(transposed_values, low * size)
        multiply(grad_scores, stride, null(), ZERO, grad, width, ONE, panels, NARROW, size, count, padded(seen), size)
        for i in range(count):
            row, grad_row = at(shares, i * stride), at(grad_scores, i * stride)
            key = row_key(seed, (token + first + i) * heads + head)
            top, nearest = head * tokens + token, reach + first + i - low
            own, theirs = _row(by_query, top + first + i, count_columns), _row(by_key, top + low, count_columns)
            _add_relative(row, seen, own, theirs, columns, nearest, count_columns)
            factor = _exponentiate(row, seen, first + i - low, window, temperature)
            _softmax_backward(row, grad_row, seen, factor, temperature, key, low, threshold, scale)
            own = _row(grad_by_query, top + first + i, count_columns)
            theirs = _row(grad_by_key, top + low, count_columns)
            _spread_relative(grad_row, seen, own, theirs, columns, nearest, count_columns)
        panels, target = at(keys, low * LANES), at(grad_query, first * wide)
        multiply(target, wide, null(), ZERO, grad_scores, stride, ONE, panels, NARROW, length, count, size, seen)
        target = at(gathered, 2 * low * span)
        pack(block, wide, spare, NARROW, count, count, size)
        multiply(target, 2 * span, target, 2 * span, grad_scores, ONE, stride, spare, NARROW, count, seen, span, count)
        target = at(target, span)
        pack(grad, width, spare, NARROW, count, count, size)
        multiply(target, 2 * span, target, 2 * span, shares, ONE, stride, spare, NARROW, count, seen, span, count)
    for i in range(length):
        for j in range(0, size, LANES):
            if i >= asked:
                write(at(grad_query, i * wide), j, size, splat(0.0))
            write(at(grad_query, i * wide + width), j, size, load(gathered, 2 * i * span + j))
            write(at(grad_query, i * wide + 2 * width), j, size, load(gathered, (2 * i + 1) * span + j))


@inlined
def _softmax_backward(
    row: Floats,
    grad_row: Floats,
    keys: int,
    factor: float,
    temperature: float,
    key: int,
    low: int,
    threshold: int,
    scale: float,
) -> None:
    """Takes numerators and the gradient of the dropped shares; leaves those shares and the gradient of the scores."""
    # A share is never negative, so its sign can carry the mask from the first loop to the second.
    along = splat(0.0)
    for j in range(0, keys, LANES):
        share = load(row, j) * factor
        mask = where_kept(key, low + j, threshold, scale) if threshold else splat(scale)
        weighted = load(grad_row, j) * mask * share
        along += weighted
        store(grad_row, j, weighted)
        store(row, j, if_less(0.0, mask, share, 0.0 - share))
    mean = total(along)
    for j in range(0, keys, LANES):
        signed = load(row, j)
        store(grad_row, j, (load(grad_row, j) - absolute(signed) * mean) * temperature)
        store(row, j, if_less(signed, 0.0, 0.0, signed * scale))
