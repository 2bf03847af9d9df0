"""A numba type of 16 floats that LLVM keeps in SIMD registers, and pointers to load it from.

Loops that are written with it need no fast-math to vectorize, so sums keep their order and NaN stays NaN.
Wherever a vector is expected, a number stands for 16 copies of itself.
"""

import operator
from collections.abc import Callable
from typing import Annotated, Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from multihead.engine import randomness

LANES = 16
OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
inlined, shared = njit(forceinline=True, **OPTIONS), njit(**OPTIONS)

Vector = Any
Floats = Annotated[Any, types.CPointer(types.float32)]
Doubles = Annotated[Any, types.CPointer(types.float64)]
Integers = Annotated[Any, types.CPointer(types.int64)]

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT, LANES)


class VectorType(types.Type):
    pass


@register_model(VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


_vector, _pointer, _index = VectorType("multihead_vector"), types.CPointer(types.float32), types.int64


def emit_splat(builder: Any, value: Any, lanes: int = LANES) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), None)
    return builder.shuffle_vector(
        builder.insert_element(empty, value, _INT(0)), empty, ir.VectorType(_INT, lanes)(None)
    )


def _operands(context: Any, builder: Any, given: Any, wanted: Any, values: Any) -> list[Any]:
    return [
        emit_splat(builder, context.cast(builder, value, have, types.float32))
        if want == _vector and have != _vector
        else context.cast(builder, value, have, want)
        for value, have, want in zip(values, given, wanted, strict=True)
    ]


def primitive(result: Any, *wanted: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function `(builder, *operands)` that emits LLVM instructions callable, less `builder`, in kernels."""

    def define(emit: Callable[..., Any]) -> Any:
        def typer(_context: Any, *given: Any) -> Any:
            def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
                operands = _operands(context, builder, given, wanted, cgutils.unpack_tuple(builder, values[0]))
                return emit(builder, *operands) or context.get_dummy_value()

            return result(types.StarArgTuple.from_types(given)), generate

        return intrinsic(typer)

    return define


def _call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def _arithmetic(instruction: str, *operators: Any) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, signature.args, (_vector, _vector), values)
        return getattr(builder, instruction)(*operands, flags=("contract",))

    for function in operators:
        type_callable(function)(lambda _context: lambda a, b: _vector if _vector in (a, b) else None)
        for pair in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
            lower_builtin(function, *pair)(generate)


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub, operator.isub)
_arithmetic("fmul", operator.mul, operator.imul)
_arithmetic("fdiv", operator.truediv)


@primitive(_pointer, _pointer, _index)
def at(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.gep(pointer, [offset])


@primitive(_pointer)
def null(_builder: Any) -> Any:
    """An optional argument that is left out."""
    return _FLOAT.as_pointer()(None)


@intrinsic
def given(_context: Any, pointer: Any) -> Any:
    """Whether an optional argument is there."""
    return types.boolean(pointer), lambda _c, builder, _s, values: cgutils.is_not_null(builder, values[0])


def emit_prefetch(builder: Any, pointer: Any, offset: Any) -> None:
    """Starts to fetch a cache line. The address need not be valid."""
    address = builder.bitcast(builder.gep(pointer, [offset]), cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(3), _INT(1))


prefetch = primitive(types.none, _pointer, _index)(emit_prefetch)


@primitive(_vector, _vector)
def splat(_builder: Any, x: Any) -> Any:
    return x


@primitive(_vector)
def lane_numbers(_builder: Any) -> Any:
    return _FLOATS([float(lane) for lane in range(LANES)])


def _address(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), _FLOATS.as_pointer())


@primitive(_vector, _pointer, _index)
def load(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.load(_address(builder, pointer, offset), align=4)


@primitive(types.none, _pointer, _index, _vector)
def store(builder: Any, pointer: Any, offset: Any, x: Any) -> None:
    builder.store(x, _address(builder, pointer, offset), align=4)


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    numbers = ir.VectorType(_INT, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, emit_splat(builder, builder.trunc(count, _INT), lanes))


def emit_read(builder: Any, pointer: Any, count: Any, kind: Any) -> Any:
    """A vector of any `kind`, with zeros from lane `count` on. A mask is slow on some processors, and seldom needed."""
    pointer, found = builder.bitcast(pointer, kind.as_pointer()), cgutils.alloca_once(builder, kind)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(kind.count)), likely=True) as (whole, part):
        with whole:
            builder.store(builder.load(pointer, align=4), found)
        with part:
            mask, name = _first_lanes(builder, count, kind.count), f"llvm.masked.load.v{kind.count}f32.p0"
            builder.store(_call(builder, name, kind, pointer, _INT(4), mask, kind(None)), found)
    return builder.load(found)


def emit_write(builder: Any, pointer: Any, count: Any, x: Any) -> None:
    """Stores the first `count` lanes of any kind of vector."""
    pointer, lanes = builder.bitcast(pointer, x.type.as_pointer()), x.type.count
    with builder.if_else(builder.icmp_signed(">=", count, count.type(lanes)), likely=True) as (whole, part):
        with whole:
            builder.store(x, pointer, align=4)
        with part:
            mask = _first_lanes(builder, count, lanes)
            _call(builder, f"llvm.masked.store.v{lanes}f32.p0", ir.VoidType(), x, pointer, _INT(4), mask)


@primitive(_vector, _pointer, _index, _index)
def read(builder: Any, row: Any, start: Any, end: Any) -> Any:
    """The vector at `start`, with zeros from `end` on."""
    return emit_read(builder, builder.gep(row, [start]), builder.sub(end, start), _FLOATS)


@primitive(types.none, _pointer, _index, _index, _vector)
def write(builder: Any, row: Any, start: Any, end: Any, x: Any) -> None:
    """Stores a vector at `start`, and nothing from `end` on."""
    emit_write(builder, builder.gep(row, [start]), builder.sub(end, start), x)


@primitive(_vector, _vector, _vector, _vector, _vector)
def if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a < b. A NaN gives `otherwise`."""
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@primitive(types.boolean, _vector)
def all_zero(builder: Any, x: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_unordered("!=", x, _FLOATS(None)), ir.IntType(LANES))
    return builder.icmp_unsigned("==", bits, bits.type(0))


@primitive(_vector, _vector)
def absolute(builder: Any, x: Any) -> Any:
    return _call(builder, f"llvm.fabs.v{LANES}f32", _FLOATS, x)


@primitive(_vector, _vector)
def root(builder: Any, x: Any) -> Any:
    return _call(builder, f"llvm.sqrt.v{LANES}f32", _FLOATS, x)


def _fold(builder: Any, x: Any, combine: Callable[[Any, Any], Any]) -> Any:
    while (count := x.type.count) > 1:
        halves = (range(count // 2), range(count // 2, count))
        x = combine(*(builder.shuffle_vector(x, x, ir.VectorType(_INT, len(half))(list(half))) for half in halves))
    return builder.extract_element(x, _INT(0))


@primitive(types.float32, _vector)
def total(builder: Any, x: Any) -> Any:
    return _fold(builder, x, builder.fadd)


@primitive(types.float32, _vector)
def largest(builder: Any, x: Any) -> Any:
    return _fold(builder, x, lambda a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))


def _ints(value: Any) -> Any:
    return _INTS([int(value)] * LANES)


@primitive(_vector, _vector)
def _power_of_two(builder: Any, biased: Any) -> Any:
    """Moves the low bits of each float into the exponent."""
    return builder.bitcast(builder.shl(builder.bitcast(biased, _INTS), _ints(23)), _FLOATS)


@inlined
def exp(x: Vector) -> Vector:
    """For x <= 0. A NaN comes through, and results so small that they would breed denormals are 0."""
    # Adding 1.5 * 2**23 rounds to an integer and leaves it in the low bits; 127 is the exponent's bias.
    biased = x * 1.4426950408889634 + 12583039.0
    r = x - (biased - 12583039.0) * 0.6931471805599453
    series = 1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return if_less(x, -60.0, 0.0, series * _power_of_two(biased))


@primitive(types.uint32, types.uint64, types.uint64)
def row_key(builder: Any, seed: Any, row: Any) -> Any:
    """With `where_kept`, the hash of `randomness.kept`."""
    long = seed.type
    key = builder.add(seed, builder.mul(builder.add(row, long(1)), long(int(randomness.ROW_STEP))))
    for shift, factor in ((30, randomness.ROW_MIX_1), (27, randomness.ROW_MIX_2)):
        key = builder.mul(builder.xor(key, builder.lshr(key, long(shift))), long(int(factor)))
    return builder.trunc(builder.lshr(key, long(32)), _INT)


@primitive(_vector, types.uint32, types.uint32, types.uint32, _vector)
def where_kept(builder: Any, key: Any, column: Any, threshold: Any, scale: Any) -> Any:
    """`scale` in those of the 16 columns from `column` on that dropout keeps, and 0 in the others."""
    step = int(randomness.COLUMN_STEP)
    first = emit_splat(builder, builder.add(key, builder.mul(column, _INT(step))))
    hashes = builder.add(first, _INTS([lane * step % 2**32 for lane in range(LANES)]))
    for shift, factor in ((16, randomness.COLUMN_MIX_1), (15, randomness.COLUMN_MIX_2)):
        hashes = builder.mul(builder.xor(hashes, builder.lshr(hashes, _ints(shift))), _ints(factor))
    return builder.select(builder.icmp_unsigned("<", hashes, emit_splat(builder, threshold)), _FLOATS(None), scale)


@primitive(types.none, _pointer, _index, _pointer, _index)
def transpose_8x8(builder: Any, source: Any, source_stride: Any, target: Any, target_stride: Any) -> None:
    def place(pointer: Any, stride: Any, row: int) -> Any:
        address = builder.gep(pointer, [builder.mul(stride, stride.type(row))])
        return builder.bitcast(address, ir.VectorType(_FLOAT, 8).as_pointer())

    rows = [builder.load(place(source, source_stride, row), align=4) for row in range(8)]
    # Each round swaps one bit of the row's number with the same bit of the column's.
    for bit in (1, 2, 4):
        low = ir.VectorType(_INT, 8)([8 + lane - bit if lane & bit else lane for lane in range(8)])
        high = ir.VectorType(_INT, 8)([8 + lane if lane & bit else lane + bit for lane in range(8)])
        rows = [builder.shuffle_vector(rows[n & ~bit], rows[n | bit], high if n & bit else low) for n in range(8)]
    for number, row in enumerate(rows):
        builder.store(row, place(target, target_stride, number), align=4)
