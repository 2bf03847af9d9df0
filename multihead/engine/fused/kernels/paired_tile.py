"""The inner loop of `paired`, in AVX2 assembly. It needs all 16 registers, and LLVM's own allocation spills one."""

from typing import Any

from llvmlite import ir
from numba import types

from multihead.engine.fused.kernels.vectors import LANES, primitive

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
    spoilt = ",".join(f"~{{{name}}}" for name in ("memory", "flags", *(f"ymm{n}" for n in range(16))))
    signature = ir.FunctionType(ir.LiteralStructType(kinds[:4]), kinds)
    builder.asm(signature, _loop(), f"=&r,=&r,=&r,=&r,0,1,2,3,r,{spoilt}", operands, side_effect=True)
