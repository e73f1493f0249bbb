"""Technology mapping of an AIG to 3-input LUTs, which cost little more than an AND to execute.

A cut of a variable is a set of leaves that every path from the inputs passes through. Leaves are in
descending order, padded with the constant (variable 0). In row k of a truth table, leaf i is bit i
of k.
"""

import numpy as np
from numpy.typing import NDArray

from circuitc.simulation.kernels.runtime import jit_helper, jit_kernel

_MAX_CUTS = 12
_EXACT_AREA_ROUNDS = 2
# Without this limit, each change on a long chain would traverse the entire chain.
_MAX_REFERENCE_UPDATES = 64
# Costs reflect an instruction's loads and stores. An adder's two outputs share their loads.
_LUT2_COST, _LUT3_COST, _HALF_ADDER_OUTPUT_COST, _FULL_ADDER_OUTPUT_COST = 10, 12, 8, 7
_TRIVIAL_CUT_TABLE = 0xAA
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


def _mark_phase_variants(tables: tuple[int, ...]) -> NDArray[np.bool_]:
    """Return a mask of the functions that equal one of `tables` up to input and output phases."""
    marks = np.zeros(256, dtype=np.bool_)
    for table in tables:
        for input_phases in range(8):
            changed = sum((table >> (row ^ input_phases) & 1) << row for row in range(8))
            marks[[changed, changed ^ 0xFF]] = True
    return marks


# A sum and a carry on the same leaves make one instruction: a full adder or a half adder.
IS_SUM_TABLE = _mark_phase_variants((0x96, 0x66))
IS_CARRY_TABLE = _mark_phase_variants((0xE8, 0x88))


def map_to_luts(fanins: NDArray[np.int32], roots: NDArray[np.int32]) -> NDArray[np.int32]:
    """Return each variable's cut as three leaves and a table, minimizing the cost of `roots`.

    A variable gets no leaves if it is not in the cover, or if its two fan-ins are 0, which means
    that it is not an AND. Area flow makes the first selection, and exact area recovery improves it.
    All arrays are allocated here, because kernels that allocate nothing compile much faster.
    """
    size = len(fanins)
    best_cuts = np.zeros((size, 4), dtype=np.int32)
    best_cuts[:, :2] = fanins[:, ::-1] >> 1
    ref_counts = _compute_ref_counts(best_cuts, roots)
    cuts, cut_counts = np.zeros((size, _MAX_CUTS, 4), dtype=np.int32), np.ones(size, dtype=np.int32)
    sum_count = _enumerate_cuts(fanins, ref_counts, cuts, cut_counts)
    costs, best_costs = np.zeros((size, _MAX_CUTS), np.uint8), np.zeros(size, dtype=np.int32)
    leaf_sets = np.zeros((2 << sum_count.bit_length(), 4), dtype=np.int32)
    _compute_cut_costs(cuts, cut_counts, leaf_sets, costs)
    _select_by_area_flow(cuts, cut_counts, costs, best_cuts, best_costs, ref_counts, np.zeros(size))
    ref_counts, logs = (
        _compute_ref_counts(best_cuts, roots),
        np.empty((2, 3 * _MAX_REFERENCE_UPDATES + 3), dtype=np.int32),
    )
    for _ in range(_EXACT_AREA_ROUNDS):
        _recover_exact_area(cuts, cut_counts, costs, best_cuts, best_costs, ref_counts, logs)
    best_cuts[ref_counts == 0] = 0
    return best_cuts


def _compute_ref_counts(best_cuts: NDArray, roots: NDArray) -> NDArray[np.int32]:
    ref_counts = np.bincount(roots, minlength=len(best_cuts)).astype(np.int32)
    _propagate_ref_counts(best_cuts, ref_counts)
    return ref_counts


@jit_kernel
def _compute_cut_costs(
    cuts: NDArray, cut_counts: NDArray, leaf_sets: NDArray, costs: NDArray
) -> None:
    """Fill `costs` for each cut, discounted where a sum and a carry share their leaves.

    `leaf_sets` is an empty hash table with room for the leaves of every sum. A row holds three
    leaves, and whether a carry has them too.
    """
    for variable in range(len(cuts)):
        for k in range(1, cut_counts[variable]):
            cut = cuts[variable, k]
            if IS_SUM_TABLE[cut[3]]:
                entry = leaf_sets[_find_leaf_set(leaf_sets, cut)]
                entry[0], entry[1], entry[2] = cut[0], cut[1], cut[2]
    for variable in range(len(cuts)):
        for k in range(1, cut_counts[variable]):
            cut = cuts[variable, k]
            costs[variable, k] = _LUT3_COST if cut[2] else _LUT2_COST
            if IS_CARRY_TABLE[cut[3]]:
                entry = leaf_sets[_find_leaf_set(leaf_sets, cut)]
                if entry[0]:
                    entry[3], costs[variable, k] = True, _get_adder_output_cost(cut)
    for variable in range(len(cuts)):
        for k in range(1, cut_counts[variable]):
            cut = cuts[variable, k]
            if IS_SUM_TABLE[cut[3]] and leaf_sets[_find_leaf_set(leaf_sets, cut), 3]:
                costs[variable, k] = _get_adder_output_cost(cut)


@jit_helper
def _get_adder_output_cost(cut: NDArray) -> int:
    return _FULL_ADDER_OUTPUT_COST if cut[2] else _HALF_ADDER_OUTPUT_COST


@jit_helper
def _find_leaf_set(leaf_sets: NDArray, cut: NDArray) -> int:
    """Return the row of `leaf_sets` with the leaves of `cut`, or else the empty row for them."""
    key = 0
    for index in range(3):
        key = (key + cut[index]) * _HASH_MULTIPLIER
    row = key >> 32
    while True:
        row &= len(leaf_sets) - 1
        entry = leaf_sets[row]
        if not entry[0] or (entry[0] == cut[0] and entry[1] == cut[1] and entry[2] == cut[2]):
            return row
        row += 1


@jit_kernel
def _select_by_area_flow(
    cuts: NDArray,
    cut_counts: NDArray,
    costs: NDArray,
    best_cuts: NDArray,
    best_costs: NDArray,
    ref_counts: NDArray,
    flows: NDArray,
) -> None:
    for variable in range(len(cuts)):
        min_flow = np.inf
        for k in range(1, cut_counts[variable]):
            cut, cost = cuts[variable, k], costs[variable, k]
            flow = cost + flows[cut[0]] + flows[cut[1]] + flows[cut[2]]
            if cost == _FULL_ADDER_OUTPUT_COST:
                flow = 0.0
            if flow < min_flow:
                min_flow, best_costs[variable], flows[variable] = (
                    flow,
                    cost,
                    cost / ref_counts[variable],
                )
                _copy_cut(cut, best_cuts[variable])


@jit_kernel
def _recover_exact_area(
    cuts: NDArray,
    cut_counts: NDArray,
    costs: NDArray,
    best_cuts: NDArray,
    best_costs: NDArray,
    ref_counts: NDArray,
    logs: NDArray,
) -> None:
    """Replace one cut at a time, wherever that does not increase the total cost."""
    # Integer literals would each compile a separate specialization of the helper.
    add, remove = np.int64(1), np.int64(-1)
    added, removed = logs[0], logs[1]
    for variable in range(len(cuts)):
        old_cut = best_cuts[variable]
        if not ref_counts[variable]:
            continue
        for k in range(1, cut_counts[variable]):
            new_cut = cuts[variable, k]
            added_cost, additions = _update_ref_counts(
                new_cut, add, best_cuts, best_costs, ref_counts, added
            )
            freed_cost, removals = _update_ref_counts(
                old_cut, remove, best_cuts, best_costs, ref_counts, removed
            )
            is_complete = additions < _MAX_REFERENCE_UPDATES and removals < _MAX_REFERENCE_UPDATES
            if is_complete and costs[variable, k] + added_cost <= best_costs[variable] + freed_cost:
                best_costs[variable] = costs[variable, k]
                _copy_cut(new_cut, old_cut)
                continue
            for index in range(additions):
                ref_counts[added[index]] -= 1
            for index in range(removals):
                ref_counts[removed[index]] += 1


@jit_helper
def _update_ref_counts(
    cut: NDArray,
    change: int,
    best_cuts: NDArray,
    best_costs: NDArray,
    ref_counts: NDArray,
    log: NDArray,
) -> tuple[int, int]:
    """Reference (`change` = 1) or dereference (-1) the leaves of `cut`, recursively.

    Return the cost added or freed, and the number of leaves updated and recorded in `log`, which is
    at most _MAX_REFERENCE_UPDATES.
    """
    log[0], log[1], log[2] = cut[0], cut[1], cut[2]
    total, done, end = 0, 0, 3
    while done < end and done < _MAX_REFERENCE_UPDATES:
        leaf = log[done]
        ref_counts[leaf] += change
        done += 1
        if best_cuts[leaf, 0] and ref_counts[leaf] == (change > 0):
            total += best_costs[leaf]
            for index in range(3):
                log[end + index] = best_cuts[leaf, index]
            end += 3
    return total, done


@jit_helper
def _copy_cut(cut: NDArray, target: NDArray) -> None:
    for index in range(4):
        target[index] = cut[index]


@jit_kernel
def _propagate_ref_counts(best_cuts: NDArray, ref_counts: NDArray) -> None:
    for variable in range(len(best_cuts) - 1, 0, -1):
        if ref_counts[variable]:
            for index in range(3):
                ref_counts[best_cuts[variable, index]] += 1


@jit_kernel
def _enumerate_cuts(
    fanins: NDArray, ref_counts: NDArray, cuts: NDArray, cut_counts: NDArray
) -> int:
    """Enumerate the cuts of each referenced variable. Cut 0 is the trivial cut.

    Return an upper bound on the number of cuts whose function is a sum.
    """
    sum_count = 0
    for variable in range(len(fanins)):
        cuts[variable, 0, 0], cuts[variable, 0, 3] = variable, _TRIVIAL_CUT_TABLE
        x, y = fanins[variable, 0], fanins[variable, 1]
        if not x or not ref_counts[variable]:
            continue
        for i in range(cut_counts[x >> 1]):
            for j in range(cut_counts[y >> 1]):
                left, right = cuts[x >> 1, i], cuts[y >> 1, j]
                a, b, c = _merge_leaves(left, right)
                k = (
                    _find_cut_slot(cuts[variable], cut_counts[variable], a, b, c)
                    if a
                    else _MAX_CUTS
                )
                if k < _MAX_CUTS:
                    table = (_expand_table(left, a, b) ^ -(x & 1)) & (
                        _expand_table(right, a, b) ^ -(y & 1)
                    )
                    new_cut = cuts[variable, k]
                    new_cut[0], new_cut[1], new_cut[2], new_cut[3] = a, b, c, table & 0xFF
                    sum_count += IS_SUM_TABLE[table & 0xFF]
                    if k == cut_counts[variable]:
                        cut_counts[variable] += 1
    return sum_count


@jit_helper
def _find_cut_slot(cuts: NDArray, count: int, a: int, b: int, c: int) -> int:
    """Return the index for the cut (a, b, c), or _MAX_CUTS if an existing cut dominates it.

    The new cut replaces a cut that it dominates, and is otherwise appended.
    """
    slot = count
    for k in range(1, count):
        x, y, z = np.int64(cuts[k, 0]), np.int64(cuts[k, 1]), np.int64(cuts[k, 2])
        if _is_leaf_of(x, a, b, c) and _is_leaf_of(y, a, b, c) and _is_leaf_of(z, a, b, c):
            return _MAX_CUTS
        if _is_leaf_of(a, x, y, z) and _is_leaf_of(b, x, y, z) and _is_leaf_of(c, x, y, z):
            slot = k
    return slot


@jit_helper
def _is_leaf_of(leaf: int, a: int, b: int, c: int) -> bool:
    return (leaf == 0) | (leaf == a) | (leaf == b) | (leaf == c)


@jit_helper
def _merge_leaves(left: NDArray, right: NDArray) -> tuple[int, int, int]:
    """Return the union of the leaves of two cuts, or zeros if there are more than three."""
    i = j = a = b = c = 0
    for _ in range(3):
        leaf = left[i] if left[i] > right[j] else right[j]
        i, j = i + (left[i] == leaf), j + (right[j] == leaf)
        a, b, c = b, c, leaf
    return (0, 0, 0) if (i < 3 and left[i]) or (j < 3 and right[j]) else (a, b, c)


@jit_helper
def _expand_table(cut: NDArray, first: int, second: int) -> int:
    """Return the table of `cut` over a superset of its leaves that starts with first, second."""
    table = int(cut[3])
    if cut[0] == first:
        return table if cut[1] == second else _swap_last_leaves(table)
    if cut[0] == second:
        return _swap_first_leaves(_swap_last_leaves(table))
    return _swap_last_leaves(_swap_first_leaves(table))


@jit_helper
def _swap_first_leaves(table: int) -> int:
    return table & 0x99 | (table & 0x22) << 1 | (table & 0x44) >> 1


@jit_helper
def _swap_last_leaves(table: int) -> int:
    return table & 0xC3 | (table & 0x0C) << 2 | (table & 0x30) >> 2
