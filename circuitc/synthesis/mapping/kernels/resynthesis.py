"""Resubstitute a node as one gate or one linear sum of divisors from its window.

A linear program over some of the window's patterns proposes weights. They are rounded to integers
and checked exactly on every pattern, and failing patterns become new constraints.
"""

import numpy as np
from numpy.typing import NDArray

from circuitc.synthesis.mapping.kernels import simplex
from circuitc.synthesis.mapping.kernels.counterexample_search import (
    SEARCH_SATISFIABLE,
    SEARCH_UNSATISFIABLE,
    find_counterexample,
)
from circuitc.synthesis.mapping.kernels.records import MAX_LEAVES, Records
from circuitc.synthesis.mapping.kernels.runtime import jit_helper, jit_inlined, jit_kernel
from circuitc.synthesis.mapping.kernels.simplex import MAX_LP_CONSTRAINTS, MAX_LP_VARIABLES
from circuitc.synthesis.mapping.kernels.simulation import (
    append_term,
    evaluate_sum,
    generate_block_patterns,
    generate_neighbor_patterns,
    mask_unobservable_patterns,
    simulate_window,
)
from circuitc.synthesis.mapping.kernels.windows import (
    MAX_ENUMERATED_LEAVES,
    MAX_ODC_FANOUTS,
    PATTERNS_PER_BLOCK,
    construct_window,
)

REQUEST_DTYPE = np.dtype(
    [
        ("root", "i8"),
        ("is_gate", "i8"),
        ("max_leaves", "i8"),  # of the window
        ("max_nodes", "i8"),
        ("max_level", "i8"),  # of a divisor
        ("max_weight", "i8"),
        ("odc_fanout_count", "i8"),  # 0 unless `odc_fanouts` holds all fanouts of the root
        ("odc_fanouts", "i8", (MAX_ODC_FANOUTS,)),
        ("work", "i8"),  # a deterministic proxy for running time
        ("uses_odc", "i8"),  # whether the result may differ from the root on ODC patterns
        # The candidate: the divisors and their weights, followed by the bias.
        ("divisor_count", "i8"),
        ("divisors", "i8", (MAX_LP_VARIABLES,)),
        ("weights", "i8", (MAX_LP_VARIABLES,)),
        ("divisor_positions", "u8", (MAX_LP_VARIABLES,)),  # in the window
    ]
)
_MAX_GATE_COST, _MAX_SUM_COST = 1500.0, 60.0
_MAX_NEW_CONSTRAINTS = 24


@jit_helper
def _choose_divisors(request: Records, cells: Records, window: Records, program: Records) -> None:
    """Collect the divisors and initialize `program` with their costs.

    A gate with few fanouts costs more, because it is the most likely to be removed next.
    """
    request.divisor_count = 0
    for position in range(window.member_count):
        node = window.members[position]
        cell = cells[node]
        if (
            not cell.is_excluded
            and cell.level <= request.max_level
            and request.divisor_count < MAX_LP_VARIABLES - 1
        ):
            cost = (
                1.0
                + (1.5 / cell.reference_count if cell.size else 0.0)
                + 0.1 * (cell.weight_scale - 1)
            )
            program.costs[request.divisor_count] = cost + (node + request.work) * 7919 % 101 * 3e-3
            request.divisors[request.divisor_count] = node
            request.divisor_positions[request.divisor_count] = position
            request.divisor_count += 1
    program.costs[request.divisor_count], program.variable_count = 1e-3, request.divisor_count + 1
    simplex.reset_program(program)
    for index in range(program.variable_count):
        request.weights[index] = 0


@jit_helper
def _compute_corrections(request: Records, window: Records, values: NDArray) -> bool:
    """Set `window.sums` to the sign of the change that the candidate needs on each pattern.

    Return whether any sign is nonzero.
    """
    sums, expected = window.sums, values[window.member_count]
    care_set = values[window.member_count + 1]
    window.term_count = 0
    for index in range(request.divisor_count):
        if request.weights[index]:
            append_term(np.int64(request.divisor_positions[index]), request.weights[index], window)
    if not request.is_gate:
        append_term(window.member_count, np.int64(-1), window)
    evaluate_sum(request.weights[request.divisor_count], window, values)
    if request.is_gate:
        for pattern in range(PATTERNS_PER_BLOCK):
            sums[pattern] = (sums[pattern] >= 0) + expected[pattern]
    has_failure = np.int8(0)
    for pattern in range(PATTERNS_PER_BLOCK):
        sign = np.int8(sums[pattern] < 0) - np.int8(sums[pattern] > 0)
        sums[pattern] = np.int8(sign & care_set[pattern])
        has_failure = np.int8(has_failure | sums[pattern])
    return has_failure != 0


@jit_helper
def _add_violated_constraints(
    request: Records, window: Records, values: NDArray, program: Records
) -> bool:
    """Add constraints for the patterns on which the weights fail; return whether there are any."""
    if not _compute_corrections(request, window, values):
        return False
    signs, failures, expected = window.sums, window.patterns, values[window.member_count]
    first, count = program.constraint_count, 0
    max_count = min(_MAX_NEW_CONSTRAINTS, MAX_LP_CONSTRAINTS - first)
    # A block of a window with few leaves repeats its patterns.
    for pattern in range(1 << min(window.leaf_count, 9)):
        if count == max_count:
            break
        failures[count] = pattern
        count += signs[pattern] != 0
    bounds = program.bounds[first:]
    new_signs = program.columns[request.divisor_count, first:]
    for index in range(count):
        sign = new_signs[index] = signs[failures[index]]
        bounds[index] = (sign < 0) + 0 if request.is_gate else sign & expected[failures[index]]
    for divisor in range(request.divisor_count):
        row, column = values[request.divisor_positions[divisor]], program.columns[divisor, first:]
        for index in range(count):
            column[index] = -row[failures[index]]
        for index in range(count):
            column[index] *= new_signs[index]
    program.constraint_count += count
    return True


@jit_helper
def _round_weights(request: Records, scale: float, program: Records) -> bool:
    """Round the weights times `scale`; return whether some bias then satisfies all constraints."""
    violations = program.violations
    for constraint in range(program.constraint_count):
        violations[constraint] = program.bounds[constraint]
    for index in range(request.divisor_count):
        weight = request.weights[index] = int(np.floor(program.weights[index] * scale + 0.5))
        if not weight:
            continue
        for constraint in range(program.constraint_count):
            violations[constraint] -= weight * program.columns[index, constraint]
    low, high = -np.inf, np.inf
    for constraint in range(program.constraint_count):
        if program.columns[request.divisor_count, constraint] > 0:
            low = max(low, violations[constraint])
        else:
            high = min(high, -violations[constraint])
    request.weights[request.divisor_count] = int(
        min(max(program.weights[request.divisor_count] * scale, low), high)
    )
    return low <= high


@jit_inlined
def _find_integer_weights(request: Records, program: Records) -> bool:
    """Solve `program` and round at increasing scales; return whether that gives integer weights."""
    if not simplex.solve_program(program, _MAX_GATE_COST if request.is_gate else _MAX_SUM_COST):
        return False
    scale = 1.0
    while not _round_weights(request, scale, program):
        scale = scale + 1 if scale < 6 else 1.5 * scale
        if scale > (16 if request.is_gate else 1):
            return False
    return True


@jit_helper
def _store_candidate(request: Records, cells: Records) -> bool:
    """Store the weights as a gate in the last cell; return whether it is within the limits."""
    candidate = cells[len(cells) - 1]
    candidate.size, candidate.is_gate, candidate.bias = 0, 1, request.weights[request.divisor_count]
    for index in range(request.divisor_count):
        leaf, weight = request.divisors[index], request.weights[index]
        exceeds_limit = (
            abs(weight) > 1 and abs(weight) * cells[leaf].weight_scale > request.max_weight
        )
        if exceeds_limit or (weight and candidate.size == MAX_LEAVES):
            return False
        if weight:
            candidate.leaves[candidate.size], candidate.weights[candidate.size] = leaf, weight
            candidate.size += 1
    return True


@jit_helper
def _simulate_block(request: Records, cells: Records, window: Records, values: NDArray) -> None:
    """Simulate the window on the leaves in `values`, and remove the ODCs from the care set."""
    request.work += window.member_count // 3
    simulate_window(cells, window, values)
    if request.odc_fanout_count and request.is_gate:
        mask_unobservable_patterns(request, cells, window, values)


@jit_helper
def _fit_block(request: Records, window: Records, values: NDArray, program: Records) -> int:
    """Update the weights until they hold on a block; return the update count, or -1 on failure."""
    update_count = 0
    while _add_violated_constraints(request, window, values, program):
        previous_pivots = program.pivots
        is_feasible = program.constraint_count < MAX_LP_CONSTRAINTS and _find_integer_weights(
            request, program
        )
        request.work += 2 + (program.pivots - previous_pivots) * (8 + request.divisor_count) // 32
        if not is_feasible:
            return -1
        update_count += 1
    return update_count


@jit_inlined
def _fit_by_blocks(
    request: Records, cells: Records, window: Records, values: NDArray, program: Records
) -> bool:
    """Cycle through all pattern blocks until the candidate holds on each; return success."""
    block_count = max((1 << window.leaf_count) // PATTERNS_PER_BLOCK, 1)
    block = simulated_count = passed_count = 0
    while passed_count < block_count:
        if block == simulated_count:
            generate_block_patterns(np.int64(block), window, values[block])
            _simulate_block(request, cells, window, values[block])
            simulated_count += 1
        update_count = _fit_block(request, window, values[block], program)
        if update_count < 0:
            return False
        block, passed_count = (block + 1) % block_count, 1 if update_count else passed_count + 1
    return True


@jit_inlined
def _fit_by_search(
    request: Records,
    cells: Records,
    window: Records,
    values: NDArray,
    program: Records,
    search: Records,
) -> bool:
    """Refine the candidate on the neighborhood of each counterexample; return success."""
    while _store_candidate(request, cells):
        status = find_counterexample(request, cells, window, search)
        if status != SEARCH_SATISFIABLE:
            return status == SEARCH_UNSATISFIABLE
        generate_neighbor_patterns(window, values[0])
        _simulate_block(request, cells, window, values[0])
        if _fit_block(request, window, values[0], program) < 1:
            break
    return False


@jit_kernel
def find_resubstitution(
    requests: Records,
    cells: Records,
    fanout_offsets: NDArray,
    fanouts: NDArray,
    windows: Records,
    values: NDArray,
    programs: Records,
    searches: Records,
) -> bool:
    """Return whether `requests[0]` is feasible. If so, the last cell holds the result."""
    request, window, program, search = requests[0], windows[0], programs[0], searches[0]
    request.work += 40
    if not construct_window(request, cells, fanout_offsets, fanouts, window):
        return False
    _choose_divisors(request, cells, window, program)
    if window.leaf_count > MAX_ENUMERATED_LEAVES:
        is_feasible = _fit_by_search(request, cells, window, values, program, search)
    else:
        is_feasible = _fit_by_blocks(request, cells, window, values, program)
    is_feasible = is_feasible and _store_candidate(request, cells)
    request.uses_odc = is_feasible and request.odc_fanout_count > 0 and request.is_gate > 0
    if request.uses_odc:
        work, request.odc_fanout_count = request.work + 0, 0
        request.uses_odc = (
            find_counterexample(request, cells, window, search) != SEARCH_UNSATISFIABLE
        )
        request.work = work
    return is_feasible
