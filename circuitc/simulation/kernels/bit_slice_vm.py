"""The bit-slice instruction set, and the kernel that executes it on blocks of samples.

An instruction is a row (opcode, target, other, a, b, c). Slots are byte offsets into the scratch
memory, and slot 0 holds zeros.

- An even opcode below 256 is the truth table of a LUT: target = f(a, b, c).

- That opcode plus 1 is the carry of an adder, and `other` receives the XOR of the inputs of f.

- OP_LOAD copies input plane `other` to the target.

- OP_STORE copies `a`, a slot plus 1 if it is to be complemented, to output plane `other`. OP_STORE
  and OP_LOAD both prefetch plane b, at c bytes past the start of the current block.

- OP_POPCOUNT reads slots from the operand pool. Those in [a, b) count where they are 0, and `other`
  of them are not padding. Those in [b, c) count where they are 1. Both runs are padded with slot 0
  to a multiple of POPCOUNT_GROUP_SIZE. The next POPCOUNT_DIGITS slots receive the complemented
  digits of the count.

- OP_END terminates the bytecode.
"""

import operator
from collections.abc import Callable
from functools import cache
from itertools import permutations, product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from circuitc.simulation.kernels.bit_slice_assembler import (
    OP_END,
    OP_LOAD,
    OP_STORE,
    POPCOUNT_GROUP_SIZE,
    SLOT_BYTES,
)
from circuitc.simulation.kernels.lut_mapping import IS_CARRY_TABLE
from circuitc.simulation.kernels.runtime import jit_helper, jit_kernel
from circuitc.simulation.kernels.simd import (
    emit_load,
    emit_store,
    emit_switch,
    load_int64,
    load_vector,
    make_vector_type,
    make_zero_intrinsic,
    prefetch_line,
    splat_scalar,
    store_vector,
)

_INSTRUCTION_BYTES = 6 * 8
_LEAF_TABLES = 0xAA, 0xCC, 0xF0
_LINE_TYPE = make_vector_type(8, 64)
# A popcount processes this many bytes at a time, so that its digits stay in registers.
_STRIP_BYTES = 64
_make_zero_strip = make_zero_intrinsic(8, _STRIP_BYTES)
_OPERATIONS: list[tuple[Callable[[int, int], int], Callable[..., Any]]] = [
    (operator.and_, ir.IRBuilder.and_),
    (operator.or_, ir.IRBuilder.or_),
    (operator.xor, ir.IRBuilder.xor),
    (lambda x, y: x & ~y, lambda builder, x, y: builder.and_(x, builder.not_(y))),
]


def select_opcode(table: int, input_phases: int) -> tuple[int, tuple[int, ...]]:
    """Return the opcode and the leaf order for the function `table`.

    Leaf i is stored complemented if bit i of `input_phases` is set. Every opcode is 0 on the zero
    input and minimal under leaf permutation, so few opcodes are needed and none needs a mask. The
    result is therefore stored complemented if bit `input_phases` of `table` is set.
    """
    stored_table = sum((table >> (row ^ input_phases) & 1) << row for row in range(8))
    return _find_minimal_permutation(stored_table ^ 0xFF if stored_table & 1 else stored_table)


@cache
def _find_minimal_permutation(table: int) -> tuple[int, tuple[int, ...]]:
    """Return the smallest table that permuting the leaves of `table` gives, and that order."""

    def permute_table(order: tuple[int, ...]) -> int:
        rows = (sum((row >> i & 1) << leaf for i, leaf in enumerate(order)) for row in range(8))
        return sum((table >> old & 1) << row for row, old in enumerate(rows))

    return min((permute_table(order), order) for order in permutations(range(3)))


def _find_minimal_formulas() -> dict[int, tuple[Callable[..., Any], int, int]]:
    """Map each table that is 0 on the zero input to (emitter, left table, right table)."""
    sizes, formulas = dict.fromkeys((0, *_LEAF_TABLES), 0), {}
    for size in range(1, 6):
        for (x, y), (operation, emit_operation) in product(
            product(list(sizes), repeat=2), _OPERATIONS
        ):
            if sizes[x] + sizes[y] == size - 1 and (table := operation(x, y)) not in sizes:
                sizes[table], formulas[table] = size, (emit_operation, x, y)
    return formulas


def _emit_lut(builder: ir.IRBuilder, opcode: int, addresses: list, formulas: dict) -> None:
    """Emit straight-line code for `opcode`. `addresses` holds target, other, a, b and c."""

    def emit_table(table: int) -> ir.Value:
        if table not in values:
            emit_operation, x, y = formulas[table]
            values[table] = emit_operation(builder, emit_table(x), emit_table(y))
        return values[table]

    table = opcode & ~1
    parity = 0
    for i, leaf in enumerate(_LEAF_TABLES):
        if (table & leaf) >> (1 << i) != table & ~leaf:  # the function depends on this leaf
            parity ^= leaf
    for offset in range(0, SLOT_BYTES, 64):
        lines = [emit_load(builder, _LINE_TYPE, address, offset) for address in addresses[2:]]
        values = dict(zip(_LEAF_TABLES, lines, strict=True)) | {0: _LINE_TYPE(None)}
        emit_store(builder, emit_table(table), addresses[0], offset)
        if opcode & 1:
            emit_store(builder, emit_table(parity), addresses[1], offset)


@intrinsic
def _execute_lut(
    typing_context: Any, opcode: Any, target: Any, other: Any, a: Any, b: Any, c: Any
) -> Any:
    """Execute one LUT instruction, through a jump table over the opcodes."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        tables = sorted({select_opcode(table, 0)[0] for table in range(0, 256, 2)})
        carries = sorted(
            {select_opcode(table, 0)[0] + 1 for table in range(256) if IS_CARRY_TABLE[table]}
        )
        formulas = _find_minimal_formulas()
        for code in emit_switch(builder, arguments[0], tables + carries):
            _emit_lut(builder, code, arguments[1:], formulas)

    return types.void(*[types.int64] * 6), emit_ir


@jit_helper
def _add_three_bits(total: Any, x: Any, y: Any) -> Any:
    """Return the sum and the carry of a full adder."""
    partial_sum = x ^ y
    return partial_sum ^ total, x ^ (partial_sum & (x ^ total))


@jit_helper
def _accumulate_two(ones: Any, operand_pool: Any, index: Any, scratch: Any) -> Any:
    """Add two slots of the pool to `ones`, and return the new digit and the carry."""
    first = load_vector(ones, scratch + load_int64(operand_pool, index))
    return _add_three_bits(
        ones, first, load_vector(ones, scratch + load_int64(operand_pool, index + 1))
    )


@jit_helper
def _accumulate_eight(
    ones: Any, twos: Any, fours: Any, operand_pool: Any, index: Any, scratch: Any
) -> Any:
    """Add eight slots of the pool to three digits, and return the new digits and the carry."""
    ones, a = _accumulate_two(ones, operand_pool, index, scratch)
    ones, b = _accumulate_two(ones, operand_pool, index + 2, scratch)
    twos, first = _add_three_bits(twos, a, b)
    ones, a = _accumulate_two(ones, operand_pool, index + 4, scratch)
    ones, b = _accumulate_two(ones, operand_pool, index + 6, scratch)
    twos, second = _add_three_bits(twos, a, b)
    fours, carry = _add_three_bits(fours, first, second)
    return ones, twos, fours, carry


@jit_helper
def _execute_popcount(
    operand_pool: Any, negated_count: Any, start: Any, middle: Any, end: Any, scratch: Any
) -> None:
    """Count with the Harley-Seal carry-save algorithm, keeping the digits in registers.

    No operand is complemented, because adding x to the complement of a count subtracts x from the
    count.
    """
    zero, initial = _make_zero_strip(), ~negated_count
    d0, d1 = splat_scalar(zero, -(initial & 1)), splat_scalar(zero, -(initial >> 1 & 1))
    d2, d3 = splat_scalar(zero, -(initial >> 2 & 1)), splat_scalar(zero, -(initial >> 3 & 1))
    d4, d5 = splat_scalar(zero, -(initial >> 4 & 1)), splat_scalar(zero, -(initial >> 5 & 1))
    d6, d7 = splat_scalar(zero, -(initial >> 6 & 1)), splat_scalar(zero, -(initial >> 7 & 1))
    for stop in middle, end:
        for index in range(start, stop, POPCOUNT_GROUP_SIZE):
            d0, d1, d2, low = _accumulate_eight(d0, d1, d2, operand_pool, index, scratch)
            d0, d1, d2, high = _accumulate_eight(d0, d1, d2, operand_pool, index + 8, scratch)
            d3, carry = _add_three_bits(d3, low, high)
            d4, carry = d4 ^ carry, d4 & carry
            d5, carry = d5 ^ carry, d5 & carry
            d6, d7 = d6 ^ carry, d7 ^ (d6 & carry)
        start, ones = stop, splat_scalar(zero, -1)
        d0, d1, d2, d3 = d0 ^ ones, d1 ^ ones, d2 ^ ones, d3 ^ ones
        d4, d5, d6, d7 = d4 ^ ones, d5 ^ ones, d6 ^ ones, d7 ^ ones
    for digit_index, digit in enumerate((d0, d1, d2, d3, d4, d5, d6, d7)):
        store_vector(scratch + load_int64(operand_pool, end + digit_index), digit)


@jit_helper
def _copy_slot(target: int, source: int, xor_mask: Any, prefetch_address: int) -> None:
    for offset in range(0, SLOT_BYTES, _STRIP_BYTES):
        prefetch_line(prefetch_address + offset)
        store_vector(target + offset, load_vector(xor_mask, source + offset) ^ xor_mask)


@jit_helper
def _run_lut_instructions(instruction: int, scratch: int) -> int:
    """Execute consecutive LUT instructions, and return the address of the next instruction.

    The loop is small enough to keep its state in registers.
    """
    while load_int64(instruction, 0) < OP_LOAD:
        a = scratch + load_int64(instruction, 3)
        b = scratch + load_int64(instruction, 4)
        c = scratch + load_int64(instruction, 5)
        _execute_lut(
            load_int64(instruction, 0),
            scratch + load_int64(instruction, 1),
            scratch + load_int64(instruction, 2),
            a,
            b,
            c,
        )
        instruction += _INSTRUCTION_BYTES
    return instruction


@jit_kernel
def run_bit_slice_bytecode(
    bytecode: NDArray,
    operand_pool: NDArray,
    scratch: int,
    input_planes: int,
    input_stride: int,
    output_planes: int,
    output_stride: int,
    block_count: int,
) -> None:
    """Execute `bytecode` on `block_count` blocks. The planes and `scratch` are addresses."""
    start = np.int64(bytecode.ctypes.data)
    for block in range(block_count):
        inputs, outputs = input_planes + block * SLOT_BYTES, output_planes + block * SLOT_BYTES
        instruction = start
        while True:
            instruction = _run_lut_instructions(instruction, scratch)
            opcode = load_int64(instruction, 0)
            if opcode == OP_END:
                break
            other, a = load_int64(instruction, 2), load_int64(instruction, 3)
            b, c = load_int64(instruction, 4), load_int64(instruction, 5)
            if opcode == OP_LOAD:
                plane, prefetch_address = (
                    inputs + other * input_stride,
                    inputs + b * input_stride + c,
                )
                _copy_slot(
                    scratch + load_int64(instruction, 1),
                    plane,
                    _make_zero_strip(),
                    prefetch_address,
                )
            elif opcode == OP_STORE:
                plane, prefetch_address = (
                    outputs + other * output_stride,
                    outputs + b * output_stride + c,
                )
                _copy_slot(
                    plane,
                    scratch + (a & ~1),
                    splat_scalar(_make_zero_strip(), -(a & 1)),
                    prefetch_address,
                )
            else:
                for offset in range(0, SLOT_BYTES, _STRIP_BYTES):
                    _execute_popcount(
                        np.int64(operand_pool.ctypes.data), other, a, b, c, scratch + offset
                    )
            instruction += _INSTRUCTION_BYTES
