"""What lies between a layer's products: activations, dropout, LayerNorm, and the sums that are biases' gradients."""

import math

from multihead.engine.fused.kernels.vectors import (
    LANES,
    Floats,
    Integers,
    Vector,
    absolute,
    at,
    exp,
    given,
    if_less,
    inlined,
    lane_numbers,
    prefetch,
    read,
    row_key,
    splat,
    total,
    where_kept,
    write,
)

# What one task takes: rows of a matrix, its columns, or elements of anything.
ROWS, COLUMNS, ELEMENTS = 16, 192, 16384
NO_ACTIVATION, GELU, GELU_TANH, RELU, SILU = range(5)
ACTIVATIONS = {
    "gelu": GELU,
    "gelu_new": GELU_TANH,
    "gelu_pytorch_tanh": GELU_TANH,
    "relu": RELU,
    "silu": SILU,
    "swish": SILU,
}


@inlined
def _sigmoid(x: Vector) -> Vector:
    small = exp(0.0 - absolute(x))
    return if_less(x, 0.0, small, 1.0) / (1.0 + small)


@inlined
def activation(x: Vector, kind: int) -> tuple[Vector, Vector]:
    """Its value and its derivative."""
    # Each is x times a gate.
    if kind == GELU:
        # The normal distribution's tail, from formula 7.1.26 of Abramowitz and Stegun.
        t, bell = 1.0 / (1.0 + absolute(x) * (0.3275911 / math.sqrt(2))), exp(x * x * -0.5)
        series = 0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)))
        tail = series * t * (bell * 0.5)
        gate, gate_slope = if_less(x, 0.0, tail, 1.0 - tail), bell * (1 / math.sqrt(2 * math.pi))
    elif kind == GELU_TANH:
        gate = _sigmoid(x * (1.0 + x * x * 0.044715) * math.sqrt(8 / math.pi))
        gate_slope = gate * (1.0 - gate) * (1.0 + x * x * (3 * 0.044715)) * math.sqrt(8 / math.pi)
    elif kind == SILU:
        gate = _sigmoid(x)
        gate_slope = gate * (1.0 - gate)
    else:
        gate, gate_slope = if_less(0.0, x, 1.0, 0.0), splat(0.0)
    return x * gate, gate + x * gate_slope


def activate(task: int, scratch: Floats, out: Floats, slopes: Floats, source: Floats, size: int, kind: int) -> None:
    """The activation and, if there is a place for it, its derivative. Either may overwrite the source."""
    end = min(size, (task + 1) * ELEMENTS)
    for j in range(task * ELEMENTS, end, LANES):
        value, slope = activation(read(source, j, end), kind)
        write(out, j, end, value)
        if given(slopes):
            write(slopes, j, end, slope)


def gated(task: int, scratch: Floats, out: Floats, x: Floats, grad: Floats, rows: int, width: int, kind: int) -> None:
    """The activation of the left half of x [rows, 2 * width] times the right half, or given that one's `grad`, x's."""
    for i in range(task * ROWS, min(rows, (task + 1) * ROWS)):
        left, right = 2 * i * width, (2 * i + 1) * width
        for j in range(0, width, LANES):
            value, slope = activation(read(at(x, left), j, width), kind)
            factor = read(at(x, right), j, width)
            if given(grad):
                along = read(at(grad, i * width), j, width)
                write(at(out, left), j, width, along * factor * slope)
                write(at(out, right), j, width, along * value)
            else:
                write(at(out, i * width), j, width, value * factor)


def times(task: int, scratch: Floats, out: Floats, a: Floats, b: Floats, size: int) -> None:
    end = min(size, (task + 1) * ELEMENTS)
    for j in range(task * ELEMENTS, end, LANES):
        write(out, j, end, read(a, j, end) * read(b, j, end))


def drop(
    task: int, scratch: Floats, out: Floats, x: Floats, rows: int, width: int, seed: int, threshold: int, scale: float
) -> None:
    for i in range(task * ROWS, min(rows, (task + 1) * ROWS)):
        key = row_key(seed, i)
        for j in range(0, width, LANES):
            write(at(out, i * width), j, width, read(at(x, i * width), j, width) * where_kept(key, j, threshold, scale))


def norm(
    task: int,
    scratch: Floats,
    out: Floats,
    normalized: Floats,
    inverse_stds: Floats,
    x: Floats,
    residual: Floats,
    gain: Floats,
    shift: Floats,
    numbers: Integers,
    rows: int,
    width: int,
    eps: float,
    seed: int,
    threshold: int,
    scale: float,
) -> None:
    """LayerNorm(residual + dropout(x)). `residual`, `shift` and the rows' `numbers` for dropout are optional.

    `normalized` gets the values before the gain and the shift, and may be `x` or `out`.
    """
    for i in range(task * ROWS, min(rows, (task + 1) * ROWS)):
        row, key, sums = at(normalized, i * width), row_key(seed, numbers[i] if given(numbers) else i), splat(0.0)
        for j in range(0, width, LANES):
            value = read(at(x, i * width), j, width)
            if threshold:
                value *= where_kept(key, j, threshold, scale)
            if given(residual):
                value += read(at(residual, i * width), j, width)
            write(row, j, width, value)
            sums += value
        mean, squares = total(sums) / width, splat(0.0)
        for j in range(0, width, LANES):
            value = if_less(lane_numbers(), width - j, read(row, j, width) - mean, 0.0)
            squares += value * value
        inverse_stds[i] = factor = 1.0 / math.sqrt(total(squares) / width + eps)
        for j in range(0, width, LANES):
            value = (read(row, j, width) - mean) * factor
            write(row, j, width, value)
            value *= read(gain, j, width)
            write(at(out, i * width), j, width, value + read(shift, j, width) if given(shift) else value)


def norm_backward(
    task: int,
    scratch: Floats,
    grad_sum: Floats,
    grad_x: Floats,
    grad: Floats,
    normalized: Floats,
    inverse_stds: Floats,
    gain: Floats,
    numbers: Integers,
    rows: int,
    width: int,
    seed: int,
    threshold: int,
    scale: float,
) -> None:
    """The gradient of what was normalized, which is the residual's too, and if there was dropout that of x."""
    for i in range(task * ROWS, min(rows, (task + 1) * ROWS)):
        grad_row, row, sums, products = at(grad, i * width), at(normalized, i * width), splat(0.0), splat(0.0)
        for j in range(0, width, LANES):
            value = read(grad_row, j, width) * read(gain, j, width)
            sums += value
            products += value * read(row, j, width)
        mean, along, factor = total(sums) / width, total(products) / width, inverse_stds[i]
        key = row_key(seed, numbers[i] if given(numbers) else i)
        for j in range(0, width, LANES):
            value = (read(grad_row, j, width) * read(gain, j, width) - mean - read(row, j, width) * along) * factor
            write(at(grad_sum, i * width), j, width, value)
            if threshold:
                write(at(grad_x, i * width), j, width, value * where_kept(key, j, threshold, scale))


def column_sums(task: int, scratch: Floats, out: Floats, x: Floats, factors: Floats, rows: int, width: int) -> None:
    """The sum of the rows of x, or of x * factors."""
    start, end = task * COLUMNS, min(width, (task + 1) * COLUMNS)
    for j in range(start, end, LANES):
        write(out, j, end, splat(0.0))
    for first in range(0, rows, 8):
        for j in range(start, end, LANES):
            sums = splat(0.0)
            for i in range(first, min(rows, first + 8)):
                prefetch(x, (i + 8) * width + j)
                value = read(at(x, i * width), j, end)
                sums += value * read(at(factors, i * width), j, end) if given(factors) else value
            write(out, j, end, read(out, j, end) + sums)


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
