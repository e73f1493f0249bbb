"""The compiler from an AIG to bit-slice bytecode, with LUT mapping and slot allocation."""

from itertools import chain

import numpy as np
from numpy.typing import NDArray

from circuitc.simulation.bit_planes import BitPlanes
from circuitc.simulation.counter_aig import SimulationLogic
from circuitc.simulation.kernels.bit_slice_assembler import (
    ASSEMBLER_KERNEL,
    OP_LOAD,
    OP_STORE,
    SLOT_BYTES,
    AssemblerState,
    LutCover,
)
from circuitc.simulation.kernels.bit_slice_vm import run_bit_slice_bytecode, select_opcode
from circuitc.simulation.kernels.lut_mapping import IS_CARRY_TABLE, IS_SUM_TABLE, map_to_luts
from circuitc.simulation.kernels.runtime import allocate_aligned
from circuitc.simulation.threads import run_in_threads

WORDS_PER_BLOCK = SLOT_BYTES // 8
_PREFETCH_DISTANCE = 4
_SECONDS_PER_OPERAND = 3e-9


class BitSliceBytecode:
    """The bytecode for a `SimulationLogic`."""

    def __init__(self, logic: SimulationLogic) -> None:
        cover = _build_cover(logic)
        state = ASSEMBLER_KERNEL.run(AssemblerState(cover=cover), len(cover.operands))
        self._bytecode = np.array(state.bytecode, dtype=np.int64).reshape(-1, 6)
        _insert_prefetch_targets(self._bytecode)
        self._operand_pool = np.array(state.operand_pool, dtype=np.int64)
        self._scratch_bytes = state.scratch_bytes
        self._output_count = len(logic.literals)

    def run_planes(self, planes: BitPlanes, threads: int) -> BitPlanes:
        """Return one plane per literal of the logic, for the input `planes`."""
        word_count = planes.shape[1]
        result = allocate_aligned((self._output_count, word_count), np.uint64)
        block_count, tail_words = divmod(word_count, WORDS_PER_BLOCK)

        def run_chunk(first: int, last: int) -> None:
            chunk = slice(first * WORDS_PER_BLOCK, None)
            self._run_blocks(planes[:, chunk], result[:, chunk], last - first)

        operands = 3 * len(self._bytecode) + len(self._operand_pool)
        run_in_threads(
            run_chunk, block_count, block_count * operands * _SECONDS_PER_OPERAND, threads
        )
        if tail_words:
            input_planes = np.zeros((len(planes), WORDS_PER_BLOCK), dtype=np.uint64)
            input_planes[:, :tail_words] = planes[:, -tail_words:]
            padded = np.empty((self._output_count, WORDS_PER_BLOCK), dtype=np.uint64)
            self._run_blocks(input_planes, padded, 1)
            result[:, -tail_words:] = padded[:, :tail_words]
        return result

    def _run_blocks(self, input_planes: BitPlanes, result: BitPlanes, block_count: int) -> None:
        scratch = allocate_aligned((self._scratch_bytes,), np.uint8)
        scratch[:SLOT_BYTES] = 0
        addresses = (
            input_planes.ctypes.data,
            input_planes.strides[0],
            result.ctypes.data,
            result.strides[0],
        )
        run_bit_slice_bytecode(
            self._bytecode, self._operand_pool, scratch.ctypes.data, *addresses, block_count
        )


def _insert_prefetch_targets(bytecode: NDArray[np.int64]) -> None:
    """Make each load and store prefetch the plane of a later one, possibly in the next block."""
    for opcode in OP_LOAD, OP_STORE:
        (rows,) = np.nonzero(bytecode[:, 0] == opcode)
        block_offsets, target_indices = np.divmod(
            np.arange(len(rows)) + _PREFETCH_DISTANCE, max(1, len(rows))
        )
        bytecode[rows, 4], bytecode[rows, 5] = (
            bytecode[rows[target_indices], 2],
            block_offsets * SLOT_BYTES,
        )


def _build_cover(logic: SimulationLogic) -> LutCover:
    """Map `logic` to LUTs and counters, in the form that the assembler reads."""
    aig, counters = logic.aig, logic.aig.counters
    pairs = chain([0, 0] * (1 + aig.input_count), chain.from_iterable(aig.and_gates))
    fanins = np.fromiter(pairs, np.int32).reshape(-1, 2)
    cuts = map_to_luts(
        fanins, np.fromiter(chain(logic.literals, *counters.values()), np.int32) >> 1
    )
    luts = np.flatnonzero(cuts[:, 0])
    operand_counts, digit_counts = np.zeros((2, len(cuts)), np.int32)
    operand_counts[luts] = 3
    operand_counts[list(counters)] = list(map(len, counters.values()))
    offsets = np.cumulative_sum(operand_counts, include_initial=True)
    operands, producers = np.empty(offsets[-1], np.int32), np.arange(len(cuts))
    operands[offsets[luts, None] + np.arange(3)] = 2 * cuts[luts, :3]
    for first, counter_inputs in counters.items():
        operands[offsets[first] : offsets[first + 1]] = counter_inputs
        digit_counts[first] = width = len(counter_inputs).bit_length()
        producers[first : first + width] = first
    adder_sums, adder_carries = _find_adders(cuts, luts)
    opcodes, leaf_orders = np.zeros((256, 8), np.int32), np.zeros((256, 8, 3), np.int32)
    for table in np.flatnonzero(np.bincount(cuts[luts, 3])).tolist():
        for phases in range(8):
            opcodes[table, phases], leaf_orders[table, phases] = select_opcode(table, phases)
    return LutCover(
        input_count=aig.input_count,
        has_assertions=logic.has_assertions,
        output_literals=logic.literals,
        operand_offsets=offsets,
        operands=operands,
        producers=producers,
        tables=cuts[:, 3],
        digit_counts=digit_counts,
        adder_sums=adder_sums,
        adder_carries=adder_carries,
        opcodes=opcodes.ravel(),
        leaf_orders=leaf_orders.ravel(),
    )


def _find_adders(cuts: NDArray, luts: NDArray) -> tuple[NDArray, NDArray]:
    """Return disjoint pairs of a sum and a carry with the same leaves, among `luts`."""
    tables = cuts[luts, 3]
    # A function of two leaves may have a third that it ignores.
    has_full_support = (cuts[luts, 2] != 0) == (tables % 17 != 0)
    candidates = luts[has_full_support & (IS_SUM_TABLE | IS_CARRY_TABLE)[tables]]
    is_carry = IS_CARRY_TABLE[cuts[candidates, 3]]
    # Sorting by leaves puts the last sum on them directly before the first carry.
    order = np.lexsort((is_carry, *cuts[candidates, :3].T))
    candidates, is_carry = candidates[order], is_carry[order]
    leaves = cuts[candidates, :3]
    is_pair = ~is_carry[:-1] & is_carry[1:] & (leaves[:-1] == leaves[1:]).all(axis=1)
    return candidates[:-1][is_pair], candidates[1:][is_pair]
