"""Simulate a window on a block of patterns of its leaves.

A row holds one signal's values in a block, as int8 masks: -1 for true and 0 for false. Most sums
fit int8 too, so that one vector instruction processes many patterns.
"""

import numpy as np
from numpy.typing import NDArray

from circuitc.synthesis.mapping.kernels.records import Records
from circuitc.synthesis.mapping.kernels.runtime import define_lazy_constant, jit_helper
from circuitc.synthesis.mapping.kernels.windows import (
    MAX_ENUMERATED_LEAVES,
    MAX_WINDOW_LEAVES,
    MAX_WINDOW_NODES,
    PATTERNS_PER_BLOCK,
)


def _generate_neighbor_flips() -> NDArray[np.int8]:
    """Return a row of flips for each leaf. Patterns flip no leaf, each one, then ever more."""
    # RandomState yields the same stream in every NumPy version.
    draws = np.random.RandomState(0).random_sample((PATTERNS_PER_BLOCK, MAX_WINDOW_LEAVES))
    flips = draws < np.linspace(0.1, 0.7, PATTERNS_PER_BLOCK)[:, None] ** 2
    flips[: MAX_WINDOW_LEAVES + 1] = np.eye(MAX_WINDOW_LEAVES + 1, MAX_WINDOW_LEAVES, -1)
    return np.ascontiguousarray(-flips.T.astype(np.int8))


_NEIGHBOR_FLIPS = define_lazy_constant(_generate_neighbor_flips)
# There is one `values` array of `simulate_window` for each block of an enumerated window.
VALUES_SHAPE = (
    (1 << MAX_ENUMERATED_LEAVES) // PATTERNS_PER_BLOCK,
    MAX_WINDOW_NODES + 2,
    PATTERNS_PER_BLOCK,
)


@jit_helper
def generate_block_patterns(block: int, window: Records, values: NDArray[np.int8]) -> None:
    """Give the leaves block `block` of all patterns, permuted so that each is a fair sample."""
    patterns, first, mask = (
        window.patterns,
        block * PATTERNS_PER_BLOCK,
        (1 << window.leaf_count) - 1,
    )
    for pattern in range(PATTERNS_PER_BLOCK):
        mixed = np.uint16((first + pattern) * 40503 & mask)
        patterns[pattern] = mixed ^ mixed >> 7
    for position in range(window.leaf_count):
        row, bit = values[position], np.uint16(1 << position)
        for pattern in range(PATTERNS_PER_BLOCK):
            row[pattern] = -np.int8(np.uint16(patterns[pattern] & bit) != 0)


@jit_helper
def generate_neighbor_patterns(window: Records, values: NDArray[np.int8]) -> None:
    """Give the leaves the counterexample, its neighbors at distance 1, and some further ones."""
    for position in range(window.leaf_count):
        row, mask = values[position], np.int8(-(window.counterexample >> position & 1))
        for pattern in range(PATTERNS_PER_BLOCK):
            row[pattern] = _NEIGHBOR_FLIPS[position, pattern] ^ mask


@jit_helper
def append_term(position: int, weight: int, window: Records) -> None:
    """Append weight·row to the sum of `window`, for the row at `position`."""
    window.term_positions[window.term_count] = position
    window.term_weights[window.term_count] = weight
    window.term_count += 1


@jit_helper
def _load_terms(cell: Records, cells: Records, window: Records) -> tuple[int, int]:
    """Make the member fanins of `cell` the sum of `window`. Return bounds on the other terms."""
    window.term_count = low = high = 0
    for slot in range(cell.size):
        weight, leaf = cell.weights[slot] + 0, cells[cell.leaves[slot]]
        if leaf.traversal_id == window.traversal_id:
            append_term(leaf.position, weight, window)
        else:
            low, high = low + min(weight, 0), high + max(weight, 0)
    return low, high


@jit_helper
def evaluate_sum(bias: int, window: Records, values: NDArray[np.int8]) -> None:
    """Set `window.sums` to `bias` plus the sum of `window`, clamped to int8."""
    sums, wide_sums, low, high = window.sums, window.wide_sums, bias, bias
    for index in range(window.term_count):
        low += min(window.term_weights[index], 0)
        high += max(window.term_weights[index], 0)
    if low >= -128 and high <= 127:
        for pattern in range(PATTERNS_PER_BLOCK):
            sums[pattern] = bias
        for index in range(window.term_count):
            weight, row = window.term_weights[index], values[window.term_positions[index]]
            for pattern in range(PATTERNS_PER_BLOCK):
                sums[pattern] += weight & row[pattern]
        return
    for pattern in range(PATTERNS_PER_BLOCK):
        wide_sums[pattern] = bias
    for index in range(window.term_count):
        weight, row = window.term_weights[index], values[window.term_positions[index]]
        for pattern in range(PATTERNS_PER_BLOCK):
            wide_sums[pattern] += weight & row[pattern]
    for pattern in range(PATTERNS_PER_BLOCK):
        sums[pattern] = min(max(wide_sums[pattern], np.int32(-128)), np.int32(127))


@jit_helper
def simulate_window(cells: Records, window: Records, values: NDArray[np.int8]) -> None:
    """Given the leaves' rows of `values`, fill those of the other members, root and care set.

    A pattern on which some sum is not 0 or 1 cannot occur, so it is a don't-care.
    """
    sums, care_set = window.sums, values[window.member_count + 1]
    for pattern in range(PATTERNS_PER_BLOCK):
        care_set[pattern] = -1
    for position in range(window.leaf_count, window.member_count + 1):
        cell, row = cells[window.members[position]], values[position]
        _load_terms(cell, cells, window)
        evaluate_sum(cell.bias + cell.is_gate - 1, window, values)
        for pattern in range(PATTERNS_PER_BLOCK):
            row[pattern] = -np.int8(sums[pattern] >= 0)
        if not cell.is_gate:
            for pattern in range(PATTERNS_PER_BLOCK):
                care_set[pattern] &= -np.int8(np.uint8(sums[pattern] + 1) < 2)


@jit_helper
def mask_unobservable_patterns(
    request: Records, cells: Records, window: Records, values: NDArray[np.int8]
) -> None:
    """Remove the ODCs from the care set: the patterns on which no fanout depends on the root.

    All fanouts must be gates. Their fanins outside the window may have any value.
    """
    sums, care_set = window.sums, values[window.member_count + 1]
    can_be_false, is_observable = window.flags[0], window.flags[1]
    for pattern in range(PATTERNS_PER_BLOCK):
        is_observable[pattern] = 0
    for index in range(request.odc_fanout_count):
        cell = cells[request.odc_fanouts[index]]
        low, high = _load_terms(cell, cells, window)
        evaluate_sum(cell.bias + low, window, values)
        for pattern in range(PATTERNS_PER_BLOCK):
            can_be_false[pattern] = -np.int8(sums[pattern] < 0)
        evaluate_sum(cell.bias + high, window, values)
        for pattern in range(PATTERNS_PER_BLOCK):
            is_observable[pattern] |= can_be_false[pattern] & -np.int8(sums[pattern] >= 0)
    for pattern in range(PATTERNS_PER_BLOCK):
        care_set[pattern] &= is_observable[pattern]
