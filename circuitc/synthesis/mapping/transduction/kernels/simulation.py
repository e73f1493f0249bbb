"""Simulate cells on demand, on fixed patterns and on the counterexamples found so far.

Row n of `values` holds the value of cell n on every pattern. Bit p of each word belongs to plane p,
so a plane has one pattern per word and is simulated with vector instructions.
"""

import numpy as np
from numpy.typing import NDArray

from circuitc.synthesis.mapping.kernels.records import Records
from circuitc.synthesis.mapping.kernels.runtime import jit_helper, jit_inlined
from circuitc.synthesis.mapping.transduction.kernels.cells import (
    STALE,
    CellNetwork,
    draw_random,
    get_fanin_edges,
    get_threshold_bias,
)

PLANE_COUNT, PATTERNS_PER_PLANE = 32, 256
_GROUP_SIZE = 8  # A group of patterns is a counterexample and its neighbors.
_GROUPS_PER_PLANE = PATTERNS_PER_PLANE // _GROUP_SIZE


@jit_helper
def count_active_planes(state: Records) -> int:
    return min(state.fixed_plane_count - (-state.version // _GROUPS_PER_PLANE), PLANE_COUNT)


@jit_helper
def _locate_group(state: Records, group: int) -> tuple[int, int]:
    """Return the plane and the first pattern of the counterexample with index `group`."""
    plane = group // _GROUPS_PER_PLANE % (PLANE_COUNT - state.fixed_plane_count)
    return state.fixed_plane_count + plane, group % _GROUPS_PER_PLANE * _GROUP_SIZE


@jit_inlined
def _simulate_patterns(node: int, plane: int, first: int, count: int, network: CellNetwork) -> None:
    """Simulate `count` patterns of `plane`. The last row of `values` holds the partial sums."""
    cell, values, mask = network.cells[node], network.values, np.int32(1 << plane)
    sums, row = values[len(values) - 1], values[node, first:]
    bias = np.int32(get_threshold_bias(cell))
    for pattern in range(count):
        sums[pattern] = bias
    for index in get_fanin_edges(cell):
        weight, source = network.edges[index].weight, values[network.edges[index].leaf, first:]
        for pattern in range(count):
            sums[pattern] += weight if source[pattern] & mask else np.int32(0)
    for pattern in range(count):
        row[pattern] = row[pattern] | mask if sums[pattern] >= 0 else row[pattern] & ~mask
    network.states[0].work += 2 + cell.size


@jit_helper
def _simulate_cell(node: int, network: CellNetwork) -> None:
    """Simulate the patterns on which `node` is out of date. Its fanins must be up to date."""
    cell, state = network.cells[node], network.states[0]
    first_group, last_group = np.int64(cell.version), state.version - 1
    first_block, last_block = first_group // _GROUPS_PER_PLANE, last_group // _GROUPS_PER_PLANE
    plane_count = count_active_planes(state)
    if first_group == STALE or last_block - first_block >= PLANE_COUNT - state.fixed_plane_count:
        for plane in range(plane_count):
            _simulate_patterns(node, plane, 0, PATTERNS_PER_PLANE, network)
    elif first_group == last_group and first_group % _GROUPS_PER_PLANE:
        # The plane was simulated whole with its first group.
        plane, first = _locate_group(state, first_group)
        _simulate_patterns(node, plane, first, _GROUP_SIZE, network)
    else:
        for block in range(first_block, last_block + 1):
            plane = _locate_group(state, block * _GROUPS_PER_PLANE)[0]
            _simulate_patterns(node, plane, 0, PATTERNS_PER_PLANE, network)
    cell.version = state.version


@jit_helper
def update_values(node: int, network: CellNetwork) -> None:
    """Bring the values of `node` up to date, and those of its transitive fanin as required."""
    state, cells, stack = network.states[0], network.cells, network.stack
    if cells[node].version == state.version or node <= state.input_count:
        return
    stack[0], depth, cells[node].next_edge = node, 1, cells[node].start
    while depth:
        cell = cells[stack[depth - 1]]
        if cell.next_edge == cell.start + cell.size:
            depth -= 1
            _simulate_cell(stack[depth], network)
            continue
        leaf = network.edges[cell.next_edge].leaf
        cell.next_edge += 1
        if leaf > state.input_count and cells[leaf].version != state.version:
            stack[depth], cells[leaf].next_edge = leaf, cells[leaf].start
            depth += 1


@jit_helper
def add_counterexample(literals: NDArray[np.int64], network: CellNetwork) -> None:
    """Store a pattern on which the input `literals` are true, and its neighbors as further ones."""
    state, values, count = network.states[0], network.values, len(literals)
    plane, first = _locate_group(state, state.version)
    state.version += 1
    mask = np.int32(1 << plane)
    for pattern in range(first, first + _GROUP_SIZE):
        for literal in literals:
            word = values[literal >> 1, pattern]
            values[literal >> 1, pattern] = word & ~mask if literal & 1 else word | mask
        for _ in range((pattern - first + 1) // 2 if count else 0):
            values[literals[draw_random(state, count)] >> 1, pattern] ^= mask


@jit_helper
def are_values_equal(node: int, other: int, is_negated: int, network: CellNetwork) -> bool:
    """Return whether `node` equals `other`, or its complement if `is_negated`, on all patterns."""
    update_values(node, network)
    update_values(other, network)
    row, other_row, difference = network.values[node], network.values[other], 0
    complement = -1 if is_negated else 0
    for pattern in range(PATTERNS_PER_PLANE):
        difference |= row[pattern] ^ other_row[pattern] ^ complement
    return not difference & (1 << count_active_planes(network.states[0])) - 1
