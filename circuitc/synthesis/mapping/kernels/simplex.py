"""Find small weights that satisfy linear constraints, which may be added between solves.

The program minimizes Σ cost·|w| subject to column·w ≥ bound for each constraint. It is solved by
the bounded simplex method on the dual: maximize Σ bound·λ with λ ≥ 0 and |Σ λ·column| ≤ cost. The
shadow prices of the dual's rows are the weights. A new constraint is a new column of the dual, so
the previous basis stays feasible.

Mapping solves many thousands of these programs, so this solver uses floats and its caller checks
the results. The exact solver in `solvers.exact_simplex` is for single gates with weights of any
size. Rounding errors break ties between pivots, so a change in the order of the floating-point
operations changes the mapped circuits.
"""

import numpy as np

from circuitc.synthesis.mapping.kernels.records import Records
from circuitc.synthesis.mapping.kernels.runtime import jit_helper

MAX_LP_VARIABLES = 128
MAX_LP_CONSTRAINTS = 768
_TOLERANCE = 1e-6
# Loops over rows are padded to a multiple of this, so that they are vectorized with no remainder.
_ROW_ALIGNMENT = 16
# The padding keeps the entries of one row of the inverse in different cache sets.
_INVERSE_STRIDE = MAX_LP_VARIABLES + 8

LINEAR_PROGRAM_DTYPE = np.dtype(
    [
        # The transposed basis inverse. Only the columns of `pivoted_slacks` are stored, and each
        # other column is the negated unit vector.
        ("inverse", "f8", (MAX_LP_VARIABLES, _INVERSE_STRIDE)),
        ("columns", "f4", (MAX_LP_VARIABLES, MAX_LP_CONSTRAINTS)),
        ("bounds", "f4", (MAX_LP_CONSTRAINTS,)),
        ("violations", "f8", (MAX_LP_CONSTRAINTS,)),
        ("costs", "f8", (MAX_LP_VARIABLES,)),
        ("weights", "f8", (MAX_LP_VARIABLES,)),
        ("direction", "f8", (MAX_LP_VARIABLES,)),
        ("ratios", "f8", (MAX_LP_VARIABLES,)),
        # These three belong to the basic variable of each row.
        ("values", "f8", (MAX_LP_VARIABLES,)),
        ("lower_bounds", "f8", (MAX_LP_VARIABLES,)),
        ("upper_bounds", "f8", (MAX_LP_VARIABLES,)),
        ("basis", "i8", (MAX_LP_VARIABLES,)),  # a weight's slack, or -1 for some λ
        # the sign of the bound that a slack is at, or 0 if it is basic
        ("active_bounds", "i8", (MAX_LP_VARIABLES,)),
        ("is_pivoted", "i8", (MAX_LP_VARIABLES,)),
        ("pivoted_slacks", "i8", (MAX_LP_VARIABLES,)),  # those that have ever left the basis
        ("active_slacks", "i8", (MAX_LP_VARIABLES,)),  # the nonbasic ones, in ascending order
        ("selected_slacks", "i8", (MAX_LP_VARIABLES,)),
        ("pivoted_count", "i8"),
        ("active_count", "i8"),
        ("variable_count", "i8"),
        ("padded_row_count", "i8"),
        ("constraint_count", "i8"),
        ("pivots", "i8"),
        ("objective", "f8"),
    ]
)


@jit_helper
def reset_program(program: Records) -> None:
    """Remove all constraints. The caller must have set `variable_count` and `costs`."""
    program.constraint_count, program.pivots, program.objective = 0, 0, 0.0
    program.pivoted_count = program.active_count = 0
    program.padded_row_count = program.variable_count + _ROW_ALIGNMENT - 1 & -_ROW_ALIGNMENT
    for row in range(program.padded_row_count):
        program.weights[row] = program.values[row] = 0.0
        program.basis[row], program.active_bounds[row], program.is_pivoted[row] = row, 0, 0
        program.lower_bounds[row] = -program.costs[row]
        program.upper_bounds[row] = program.costs[row]


@jit_helper
def _to_ordered_bits(value: float) -> int:
    """Return an integer that orders nonnegative floats. LLVM vectorizes only integer extrema."""
    return np.float64(value).view(np.int64)  # type: ignore[return-value]


@jit_helper
def _find_most_violated(program: Records) -> tuple[int, float]:
    """Return the most violated constraint, or -1 if there is none, and its violation."""
    violations, columns, count = program.violations, program.columns, program.constraint_count
    weights, slacks = program.weights, program.active_slacks
    padded_count = count + _ROW_ALIGNMENT - 1 & -_ROW_ALIGNMENT
    for constraint in range(padded_count):
        violations[constraint] = program.bounds[constraint] if constraint < count else -np.inf
    for group in range(program.active_count // 4):
        a, b = slacks[4 * group], slacks[4 * group + 1]
        c, d = slacks[4 * group + 2], slacks[4 * group + 3]
        weight_a, weight_b, weight_c, weight_d = weights[a], weights[b], weights[c], weights[d]
        for constraint in range(padded_count):
            violations[constraint] = (
                violations[constraint]
                - weight_a * columns[a, constraint]
                - weight_b * columns[b, constraint]
                - weight_c * columns[c, constraint]
                - weight_d * columns[d, constraint]
            )
    for index in range(program.active_count & -4, program.active_count):
        weight, column = weights[slacks[index]], columns[slacks[index]]
        for constraint in range(padded_count):
            violations[constraint] -= weight * column[constraint]
    max_bits = _to_ordered_bits(_TOLERANCE)
    for constraint in range(padded_count):
        max_bits = max(max_bits, _to_ordered_bits(violations[constraint]))
    if max_bits == _to_ordered_bits(_TOLERANCE):
        return -1, _TOLERANCE
    constraint = 0
    while _to_ordered_bits(violations[constraint]) != max_bits:
        constraint += 1
    return constraint, violations[constraint]


@jit_helper
def _compute_constraint_direction(program: Records, constraint: int) -> None:
    """Set `direction` to the basis inverse times the column of `constraint`."""
    direction, columns, slacks = program.direction, program.columns, program.selected_slacks
    row_count, slack_count = program.padded_row_count, 0
    for index in range(program.active_count):
        slack = slacks[slack_count] = program.active_slacks[index]
        slack_count += columns[slack, constraint] != 0
    for row in range(row_count):
        direction[row] = 0.0
    for index in range(slack_count):
        entry, column = columns[slacks[index], constraint], program.inverse[slacks[index]]
        for row in range(row_count):
            direction[row] += entry * column[row]
    for row in range(program.variable_count):
        # A basic slack's column of the inverse is a unit vector.
        slack = program.basis[row]
        direction[row] -= columns[max(slack, 0), constraint] * np.float32(slack >= 0)


@jit_helper
def _run_ratio_test(program: Records, step: float) -> tuple[int, float]:
    """Return the row that first reaches a bound within `step`, or -1, and the step length."""
    ratios, min_bits = program.ratios, _to_ordered_bits(step)
    for row in range(program.padded_row_count):
        rate, lower, upper = (
            program.direction[row],
            program.lower_bounds[row],
            program.upper_bounds[row],
        )
        ratio = (program.values[row] - (lower if rate > 0 else upper)) / rate
        ratio = ratio if ratio > 0 else 0.0
        ratio = np.inf if abs(rate) < _TOLERANCE else ratio
        ratios[row], min_bits = ratio, min(min_bits, _to_ordered_bits(ratio))
    if min_bits == _to_ordered_bits(step):
        return -1, step
    row = 0
    while _to_ordered_bits(ratios[row]) != min_bits:
        row += 1
    return row, ratios[row]


@jit_helper
def _exchange_basic_variable(program: Records, row: int, entering: int) -> None:
    """Make the slack `entering`, or a λ if it is -1, the basic variable of `row`."""
    slacks, leaving = program.active_slacks, program.basis[row]
    program.basis[row] = entering
    program.lower_bounds[row] = -program.costs[entering] if entering >= 0 else 0.0
    program.upper_bounds[row] = program.costs[entering] if entering >= 0 else np.inf
    if entering >= 0:
        program.active_bounds[entering] = 0
        program.active_count -= 1
        for index in range(program.active_count):
            slacks[index] = slacks[index + (slacks[index] >= entering)]
    if leaving < 0:
        return
    program.active_bounds[leaving] = -1 if program.direction[row] > 0 else 1
    index = program.active_count
    while index and slacks[index - 1] > leaving:
        slacks[index] = slacks[index - 1]
        index -= 1
    slacks[index] = leaving
    program.active_count += 1
    if not program.is_pivoted[leaving]:
        program.is_pivoted[leaving], program.pivoted_slacks[program.pivoted_count] = 1, leaving
        program.pivoted_count += 1
        for other_row in range(program.padded_row_count):
            program.inverse[leaving, other_row] = -1.0 if other_row == leaving else 0.0


@jit_helper
def _apply_pivot(program: Records, leaving: int, sign: float, gain: float) -> None:
    """Update the basis inverse and the weights for a pivot on row `leaving`."""
    factors, slacks, row_count = (
        program.direction,
        program.selected_slacks,
        program.padded_row_count,
    )
    scale, slack_count = sign / factors[leaving], 0
    factors[leaving] = 0.0
    for row in range(row_count):
        factors[row] = sign * factors[row] if abs(factors[row]) > 1e-12 else 0.0
    for index in range(program.pivoted_count):
        slack = slacks[slack_count] = program.pivoted_slacks[index]
        slack_count += program.inverse[slack, leaving] != 0
    for index in range(slack_count):
        column = program.inverse[slacks[index]]
        entry = column[leaving] * scale
        program.weights[slacks[index]] += sign * gain * entry
        for row in range(row_count):
            column[row] -= factors[row] * entry
        column[leaving] = entry


@jit_helper
def solve_program(program: Records, max_cost: float) -> bool:
    """Return whether weights were found that satisfy the constraints within `max_cost`."""
    row_count, direction = program.padded_row_count, program.direction
    while program.objective <= max_cost and program.pivots < 8 * MAX_LP_VARIABLES:
        program.pivots += 1
        slack, gain = -1, _TOLERANCE
        for index in range(program.active_count):
            candidate = program.active_slacks[index]
            if -program.active_bounds[candidate] * program.weights[candidate] > gain:
                slack, gain = candidate, abs(program.weights[candidate])
        if slack >= 0:
            sign, max_step = -float(program.active_bounds[slack]), 2 * program.costs[slack]
            column = program.inverse[slack]
            for row in range(row_count):
                direction[row] = -sign * column[row]
        else:
            constraint, gain = _find_most_violated(program)
            if constraint < 0:
                return True
            sign, max_step = 1.0, np.inf
            _compute_constraint_direction(program, constraint)
        leaving, step = _run_ratio_test(program, max_step)
        if step == np.inf:
            return False
        program.objective += step * gain
        for row in range(row_count):
            program.values[row] -= step * direction[row]
        if leaving < 0:
            program.active_bounds[slack] *= -1
            continue
        program.values[leaving] = sign * (step - program.costs[slack]) if slack >= 0 else step
        _exchange_basic_variable(program, leaving, slack)
        _apply_pivot(program, leaving, sign, gain)
    return False
