"""Simulation straight from the arrays of a graph with integer weights, with no preparation.

Values are integers stored in float64, which has the fastest SIMD multiplication. The kernel bounds
the magnitude of every sum before it computes it, and stops unless that is below 2^52, so nothing is
ever rounded.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from circuitc.ir.graph import Graph, Op
from circuitc.simulation.array_interpreter import RangeViolationError, compute_last_uses
from circuitc.simulation.kernels.runtime import jit_kernel
from circuitc.simulation.threads import run_in_threads

_LANE_COUNT = 128
_MAX_MAGNITUDE = 1 << 52
_STEP, _RELU, _LINEAR = int(Op.STEP), int(Op.RELU), int(Op.LINEAR)
_SUCCESS, _OVERFLOW = -1, -2  # Any other status is the index of a sample that violates a range.


def simulate_directly(
    graph: Graph, rows: NDArray[np.uint8], nodes: Sequence[int], seconds: float, threads: int
) -> NDArray[np.int64]:
    """Return one row of values for each of `nodes`. `seconds` estimates the time.

    Raise OverflowError if a weight is not an integer, or if a sum may reach 2^52.
    """
    if not all(type(number) is int and abs(number) < _MAX_MAGNITUDE for number in graph.constants):
        raise OverflowError("a weight is not an integer below 2^52")
    constants = np.array(graph.constants, np.float64)
    ranges = np.tile([-np.inf, np.inf], (len(graph), 1))
    if asserted := list(graph.asserted_nodes):
        ranges[asserted] = [graph.declared_ranges[node] for node in asserted]
    last_uses = compute_last_uses(graph)
    last_uses[list(nodes)] = len(graph)
    slots, free_slots = np.empty(len(graph), np.int64), np.empty(len(graph), np.int64)
    _allocate_slots(graph.row_offsets, graph.fanins, last_uses, slots, free_slots)
    program = (
        graph.ops,
        graph.row_offsets,
        slots[graph.fanins],
        constants[graph.weight_ids],
        constants[graph.bias_ids],
        ranges,
        slots,
    )
    slot_count, result_slots = int(slots.max()) + 1, slots[list(nodes)]
    result = np.empty((len(nodes), len(rows)), np.int64)
    failures: dict[int, int] = {}

    def evaluate_blocks(first_block: int, last_block: int) -> None:
        values, magnitudes = np.empty((slot_count, _LANE_COUNT)), np.empty(slot_count)
        for start in range(first_block * _LANE_COUNT, last_block * _LANE_COUNT, _LANE_COUNT):
            block = rows[start : start + _LANE_COUNT]
            inputs = np.empty((rows.shape[1], _LANE_COUNT))
            inputs[:, : len(block)] = block.T
            inputs[:, len(block) :] = inputs[:, :1]  # Spare lanes repeat a real sample.
            status = _evaluate_block(*program, inputs, values, magnitudes, np.empty(_LANE_COUNT))
            if status != _SUCCESS:
                failures[start] = status
                return
            result[:, start : start + len(block)] = values[result_slots, : len(block)]

    run_in_threads(evaluate_blocks, -(-len(rows) // _LANE_COUNT), seconds, threads)
    if not failures:
        return result
    start, status = min(failures.items())
    if status == _OVERFLOW:
        raise OverflowError("a sum may reach 2^52")
    raise RangeViolationError(start + status)


@jit_kernel
def _allocate_slots(
    row_offsets: NDArray, fanins: NDArray, last_uses: NDArray, slots: NDArray, free_slots: NDArray
) -> None:
    """Give each node a slot, which later nodes reuse once its last fan-out has been computed."""
    slot_count = free_count = 0
    for node in range(len(slots)):
        if free_count:
            free_count -= 1
            slots[node] = free_slots[free_count]
        else:
            slots[node] = slot_count
            slot_count += 1
        for edge in range(row_offsets[node], row_offsets[node + 1]):
            if last_uses[fanins[edge]] == node:
                free_slots[free_count] = slots[fanins[edge]]
                free_count += 1


@jit_kernel
def _evaluate_block(
    ops: NDArray,
    row_offsets: NDArray,
    fanin_slots: NDArray,
    weights: NDArray,
    biases: NDArray,
    ranges: NDArray,
    slots: NDArray,
    inputs: NDArray,
    values: NDArray,
    magnitudes: NDArray,
    total: NDArray,
) -> int:
    """Evaluate every node on one block of `inputs` into `values`, and return a status.

    `magnitudes` bounds the absolute values in each slot, and `total` is scratch space.
    """
    input_index = 0
    for node in range(len(ops)):
        op, slot, bias = ops[node], slots[node], biases[node]
        if op != _STEP and op != _RELU and op != _LINEAR:
            for lane in range(_LANE_COUNT):
                total[lane] = inputs[input_index, lane]
            input_index += 1
        else:
            bound = abs(bias)
            for lane in range(_LANE_COUNT):
                total[lane] = bias
            for edge in range(row_offsets[node], row_offsets[node + 1]):
                source, weight = np.uint64(fanin_slots[edge]), weights[edge]
                bound += abs(weight) * magnitudes[source]
                for lane in range(_LANE_COUNT):
                    total[lane] += weight * values[source, lane]
            if bound >= _MAX_MAGNITUDE:
                return _OVERFLOW
        if op == _STEP:
            for lane in range(_LANE_COUNT):
                total[lane] = 1.0 if total[lane] >= 0 else 0.0
        elif op == _RELU:
            for lane in range(_LANE_COUNT):
                total[lane] = total[lane] if total[lane] > 0 else 0.0
        magnitude_bits = np.int64(0)  # Only an integer reduction is vectorized.
        for lane in range(_LANE_COUNT):
            values[slot, lane] = total[lane]
            magnitude_bits |= np.int64(abs(total[lane]))
        magnitudes[slot] = magnitude_bits
        lo, hi = ranges[node, 0], ranges[node, 1]
        if hi < np.inf:
            violation_count = 0
            for lane in range(_LANE_COUNT):
                violation_count += (total[lane] < lo) | (total[lane] > hi)
            for lane in range(_LANE_COUNT if violation_count else 0):
                if total[lane] < lo or total[lane] > hi:
                    return lane
    return _SUCCESS
