"""Threshold identification and decomposition for truth tables of up to six variables.

The tables are those of `logic.truth_tables`, stored as signed 64-bit integers, so that `~`
complements a table and -1 is the constant true.
"""

import itertools
from functools import cache

import numpy as np
from numpy.typing import NDArray

from circuitc.logic.truth_tables import get_projection_table
from circuitc.synthesis.mapping.kernels.runtime import define_lazy_constant, jit_helper, jit_kernel

MAX_CUT_SIZE = 6
INPUT_PATTERNS = (np.arange(64)[:, None] >> np.arange(MAX_CUT_SIZE)) & 1
INFEASIBLE_COST = 100  # a cost above any that is accepted


def pack_truth_tables(values: NDArray) -> NDArray[np.int64]:
    """Pack each row of 64 truth values in `values` into a truth table."""
    rows = np.ascontiguousarray(values, dtype=bool)
    return np.packbits(rows, axis=-1, bitorder="little").view("<i8")[..., 0]


PROJECTION_TABLES = np.array(
    [get_projection_table(k, MAX_CUT_SIZE) for k in range(MAX_CUT_SIZE)], np.uint64
).view(np.int64)


@cache
def _build_threshold_catalog() -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the key and the minimal weights and threshold of each threshold function class.

    No function of six variables needs a weight above 9 (Muroga, Threshold Logic, 1971).
    """
    sorted_weights = itertools.combinations_with_replacement(range(9, -1, -1), MAX_CUT_SIZE)
    weights = np.array(sorted(sorted_weights, key=sum))
    sums = (weights @ INPUT_PATTERNS.T).astype(np.int8)
    tables = np.stack([pack_truth_tables(sums >= threshold) for threshold in range(34)], axis=1)
    tables, first = np.unique(tables.view(np.uint64), return_index=True)
    one_counts = np.bitwise_count(tables).astype(np.int64)
    cofactor_counts = np.bitwise_count(tables[:, None] & PROJECTION_TABLES.view(np.uint64)).astype(
        np.int64
    )
    keys = one_counts + (128 << 3 * (np.abs(2 * cofactor_counts - one_counts[:, None]) // 2)).sum(
        axis=1
    )
    rows = np.column_stack([weights[first // 34], first % 34])
    order = np.argsort(keys)
    return keys[order], rows[order]


_KEYS = define_lazy_constant(lambda: _build_threshold_catalog()[0])
_GATES = define_lazy_constant(lambda: _build_threshold_catalog()[1])


@jit_helper
def count_ones(table: int) -> int:
    x = np.uint64(table)
    x -= (x >> np.uint64(1)) & np.uint64(0x5555555555555555)
    x = (x & np.uint64(0x3333333333333333)) + ((x >> np.uint64(2)) & np.uint64(0x3333333333333333))
    x = (x + (x >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return int(np.int64((x * np.uint64(0x0101010101010101)) >> np.uint64(56)))


@jit_helper
def has_variable(table: int, variable: int) -> bool:
    return ((table >> (1 << variable)) ^ table) & ~PROJECTION_TABLES[variable] != 0


@jit_helper
def swap_variables(table: int, low: int, high: int) -> int:
    """Return `table` with the variables `low` and `high` swapped, where `low` ≤ `high`."""
    shift = (1 << high) - (1 << low)
    delta = ((table >> shift) ^ table) & PROJECTION_TABLES[low] & ~PROJECTION_TABLES[high]
    return table ^ delta ^ (delta << shift)


@jit_helper
def _compute_chow_parameter(table: int, variable: int) -> int:
    return 2 * count_ones(table & PROJECTION_TABLES[variable]) - count_ones(table)


@jit_helper
def _find_catalog_row(table: int) -> int:
    """Return the catalog row of `table`, or -1 if it is not a threshold function.

    By Chow's theorem, no other function has the same number of ones and the same Chow parameters as
    a threshold function. The key includes a histogram of the parameters' magnitudes.
    """
    key = count_ones(table)
    for variable in range(MAX_CUT_SIZE):
        key += 128 << 3 * (abs(_compute_chow_parameter(table, variable)) // 2)
    low, high = 0, len(_KEYS)
    while high - low > 1:
        middle = (low + high) // 2
        if _KEYS[middle] <= key:
            low = middle
        else:
            high = middle
    return low if _KEYS[low] == key else -1


@jit_kernel
def identify_threshold_function(table: int, gate: NDArray[np.int64]) -> bool:
    """Return whether `table` is one gate; if so, write its minimal weights and bias to `gate`."""
    row = _find_catalog_row(table)
    if row < 0:
        return False
    gate[MAX_CUT_SIZE] = -_GATES[row, MAX_CUT_SIZE]
    for variable in range(MAX_CUT_SIZE):
        chow_parameter, rank = _compute_chow_parameter(table, variable), 0
        for other in range(MAX_CUT_SIZE):
            rank += abs(_compute_chow_parameter(table, other)) + (other < variable) > abs(
                chow_parameter
            )
        weight = _GATES[row, rank]
        gate[variable] = -weight if chow_parameter < 0 else weight
        gate[MAX_CUT_SIZE] += weight if chow_parameter < 0 else 0
    return True


@jit_helper
def _compute_gate_cost(table: int, max_weight: int, general_gate_cost: int) -> int:
    """Return 0 for a constant or literal, 1 for an AND or OR, and otherwise `general_gate_cost`.

    The result is INFEASIBLE_COST if `table` is not one gate within `max_weight`.
    """
    if table == 0 or table == -1:
        return 0
    row = _find_catalog_row(table)
    if row < 0 or _GATES[row, 0] > max_weight:
        return INFEASIBLE_COST
    if _GATES[row, 1] == 0:
        return 0
    total = 0
    for rank in range(MAX_CUT_SIZE):
        total += _GATES[row, rank]
    return (
        1
        if _GATES[row, MAX_CUT_SIZE] == 1 or _GATES[row, MAX_CUT_SIZE] == total
        else general_gate_cost
    )


@jit_helper
def _decompose_half(
    table: int, half: int, size: int, max_weight: int, general_gate_cost: int
) -> tuple[int, int, int]:
    """Return the cost of `table` restricted to the half-space `half`, and two tables for it.

    The restriction is the sum of the two tables, or `half` minus that sum if they lie in the
    off-set of `table`.
    """
    best_cost = _compute_gate_cost(table & half, max_weight, general_gate_cost)
    first = table & half
    second = 0
    if best_cost <= 2:
        return best_cost, first, second
    for choice in range(2 * size):
        part = (~table if choice & 1 else table) & half
        upper = part & PROJECTION_TABLES[choice >> 1]
        cost = _compute_gate_cost(upper, max_weight, general_gate_cost)
        if cost < min(best_cost, INFEASIBLE_COST):
            cost += _compute_gate_cost(part ^ upper, max_weight, general_gate_cost)
            if cost < best_cost:
                best_cost, first, second = cost, upper, part ^ upper
    return best_cost, first, second


@jit_kernel
def decompose_function(
    table: int, size: int, max_weight: int, general_gate_cost: int, parts: NDArray[np.int64]
) -> int:
    """Return the lowest cost found for `table` as a sum of parallel gates.

    Each of the two rows of `parts` receives a half-space and its tables from `_decompose_half`.
    """
    best_cost = INFEASIBLE_COST
    for variable in range(size):
        half = PROJECTION_TABLES[variable]
        upper = _decompose_half(table, half, size, max_weight, general_gate_cost)
        if upper[0] >= best_cost:
            continue
        lower = _decompose_half(table, ~half, size, max_weight, general_gate_cost)
        if upper[0] + lower[0] < best_cost:
            best_cost = upper[0] + lower[0]
            parts[0, 0], parts[0, 1], parts[0, 2] = half, upper[1], upper[2]
            parts[1, 0], parts[1, 1], parts[1, 2] = ~half, lower[1], lower[2]
    return best_cost


@jit_kernel
def is_parity(table: int, size: int) -> bool:
    for variable in range(size):
        table ^= PROJECTION_TABLES[variable]
    return table == 0 or table == -1


@cache
def _build_polynomial_classes() -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the multilinear polynomial and the class of each function of three variables.

    Functions share a class if their nonlinear terms are equal up to a factor. Each is then a linear
    combination of the other and the three variables.
    """
    polynomials = (np.arange(256)[:, None] >> np.arange(8)) & 1
    for variable in range(3):
        upper = np.flatnonzero(INPUT_PATTERNS[:8, variable])
        polynomials[:, upper] -= polynomials[:, upper - (1 << variable)]
    products = polynomials[:, [3, 5, 6, 7]]
    leading = products[np.arange(256), (products != 0).argmax(axis=1)]
    factors = np.gcd.reduce(products, axis=1) * np.sign(leading)
    scaled = products // np.where(factors, factors, 1)[:, None]
    classes = np.unique(scaled, axis=0, return_inverse=True)[1].ravel()
    return np.column_stack([polynomials[:, [1, 2, 4, 0]], factors]), classes


# A row of POLYNOMIALS holds the three bits' weights, the constant and the factor of the products.
POLYNOMIALS = define_lazy_constant(lambda: _build_polynomial_classes()[0])
POLYNOMIAL_CLASSES = define_lazy_constant(lambda: _build_polynomial_classes()[1])
