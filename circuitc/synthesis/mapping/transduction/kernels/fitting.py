"""Fit a gate or a linear sum of a few divisors, out of hundreds, to a node's simulated values.

The linear program minimizes Σ cost·|weight|, with one constraint for each pattern in the care set.
The dual simplex method solves it with a compact basis: the divisors whose weight is not zero, and
as many tight constraints. Simulation finds the violated constraints, so they are never stored. The
result is in floating point, and is only a proposal.
"""

import numpy as np
from numpy.typing import NDArray

from circuitc.synthesis.mapping.kernels.records import MAX_LEAVES, Records
from circuitc.synthesis.mapping.kernels.runtime import jit_helper
from circuitc.synthesis.mapping.transduction.kernels.cells import (
    CellNetwork,
    append_term,
    reset_cell,
)
from circuitc.synthesis.mapping.transduction.kernels.simulation import (
    PATTERNS_PER_PLANE,
    count_active_planes,
)

MAX_DIVISORS = 512
_MAX_BASIS = MAX_LEAVES + 2
_TOLERANCE, _MIN_VIOLATION = 1e-4, 1e-2
_MAX_ROUNDING_SCALE = 24

PROGRAM_DTYPE = np.dtype(
    [
        ("care_cell", "i8"),  # whose values select the patterns that are constraints
        ("divisor_count", "i8"),
        ("divisors", "i8", (MAX_DIVISORS,)),  # The first is the constant, whose weight is the bias.
        ("costs", "f4", (MAX_DIVISORS,)),
        ("objective", "f8"),
        ("pivot_count", "i8"),
        ("plane", "i8"),  # where the search for a violated constraint continues
        ("size", "i8"),  # of the basis
        ("basis", "i8", (_MAX_BASIS,)),  # indices into `divisors`
        ("signs", "f8", (_MAX_BASIS,)),  # that the weights must have
        ("weights", "f8", (_MAX_BASIS,)),
        ("multipliers", "f8", (_MAX_BASIS,)),  # the dual variable of each tight constraint
        ("rows", "f4", (_MAX_BASIS, MAX_DIVISORS)),  # the tight constraints, then the entering one
        ("inverse", "f8", (_MAX_BASIS, _MAX_BASIS)),  # by basic divisor, then by constraint
        ("dual_sums", "f4", (MAX_DIVISORS,)),  # Σ multiplier·row, which is within ±cost
        ("dual_rates", "f4", (MAX_DIVISORS,)),
        ("coordinates", "f8", (_MAX_BASIS,)),  # of the entering row, in the tight ones
        ("scaled_weights", "f8", (_MAX_BASIS,)),
        ("sums", "f4", (PATTERNS_PER_PLANE,)),
    ],
    align=True,
)


@jit_helper
def reset_program(program: Records, care_cell: int) -> None:
    """Remove all constraints. The caller must have set the divisors and their costs."""
    program.size, program.objective, program.pivot_count, program.plane = 0, 0.0, 0, 0
    program.care_cell = care_cell
    for index in range(program.divisor_count):
        program.dual_sums[index] = 0


@jit_helper
def _compute_sums(program: Records, weights: NDArray, mask: int, network: CellNetwork) -> None:
    """Compute the weighted sum of the basic divisors on the plane that `mask` selects."""
    sums = program.sums
    for pattern in range(PATTERNS_PER_PLANE):
        sums[pattern] = 0
    for index in range(program.size):
        weight = np.float32(weights[index])
        source = network.values[program.divisors[program.basis[index]]]
        for pattern in range(PATTERNS_PER_PLANE):
            sums[pattern] += weight if source[pattern] & mask else np.float32(0)
    network.states[0].work += 6 + program.size


@jit_helper
def _load_violated_row(request: Records, program: Records, network: CellNetwork) -> float:
    """Store a violated constraint as the entering row, and return its violation, or else 0."""
    sums = program.sums
    expected = network.values[request.root]
    care_set = network.values[program.care_cell]
    plane_count, one, zero = count_active_planes(network.states[0]), np.float32(1), np.float32(0)
    for _ in range(plane_count):
        mask = np.int32(1 << program.plane)
        program.plane = (program.plane + 1) % plane_count
        _compute_sums(program, program.weights, mask, network)
        # Each sum becomes its excess over the required value, which is negative if it is too low.
        if request.is_gate:
            for pattern in range(PATTERNS_PER_PLANE):
                total = sums[pattern]
                excess = min(total, zero) if expected[pattern] & mask else max(total + one, zero)
                sums[pattern] = excess if care_set[pattern] & mask else zero
        else:
            for pattern in range(PATTERNS_PER_PLANE):
                excess = sums[pattern] - (one if expected[pattern] & mask else zero)
                sums[pattern] = excess if care_set[pattern] & mask else zero
        violated_count = np.int32(0)
        for pattern in range(PATTERNS_PER_PLANE):
            violated_count += abs(sums[pattern]) > np.float32(_MIN_VIOLATION)
        if not violated_count:
            continue
        worst, violation = 0, zero
        for pattern in range(PATTERNS_PER_PLANE):
            if abs(sums[pattern]) > violation:
                worst, violation = pattern, abs(sums[pattern])
        row, sign = program.rows[program.size], one if sums[worst] < 0 else -one
        for index in range(program.divisor_count):
            row[index] = sign * np.float32(
                network.values[program.divisors[index], worst] & mask != 0
            )
        return float(violation)
    return 0.0


@jit_helper
def _compute_rates(program: Records) -> None:
    """Compute how the dual solution changes as the multiplier of the entering row increases."""
    size, rates, entering = program.size, program.dual_rates, program.rows[program.size]
    for index in range(program.divisor_count):
        rates[index] = entering[index]
    coordinates = program.coordinates
    for constraint in range(size):
        coordinates[constraint] = 0.0
    for index in range(size):
        entry, inverse_row = entering[program.basis[index]], program.inverse[index]
        if entry:
            for constraint in range(size):
                coordinates[constraint] += entry * inverse_row[constraint]
    for constraint in range(size):
        coordinate = coordinates[constraint]
        if abs(coordinate) > 1e-9:
            factor, row = np.float32(coordinate), program.rows[constraint]
            for index in range(program.divisor_count):
                rates[index] -= factor * row[index]
    for index in range(size):
        rates[program.basis[index]] = 0


@jit_helper
def _run_ratio_test(program: Records, step: float) -> tuple[int, int, float]:
    """Return the constraint or the divisor that first reaches a dual bound, and the step length.

    An index is -1 if it does not reach a bound within `step`.
    """
    leaving, entering = -1, -1
    for constraint in range(program.size):
        coordinate = program.coordinates[constraint]
        if coordinate > _TOLERANCE and program.multipliers[constraint] < step * coordinate:
            leaving, step = constraint, max(program.multipliers[constraint], 0.0) / coordinate
    limit = np.float32(min(step, 1e9))
    for index in range(program.divisor_count):
        rate = program.dual_rates[index]
        is_beyond = abs(program.dual_sums[index] + limit * rate) > program.costs[index]
        if is_beyond and abs(rate) > _TOLERANCE:
            bound = program.costs[index] if rate > 0 else -program.costs[index]
            limit = max((bound - program.dual_sums[index]) / rate, np.float32(0))
            leaving, entering, step = -1, index, float(limit)
    return leaving, entering, step


@jit_helper
def _extend_basis(program: Records, divisor: int) -> None:
    """Add `divisor` to the basis, with a temporary constraint that fixes its weight at 0."""
    size, inverse = program.size, program.inverse
    for index in range(size):
        total = 0.0
        for constraint in range(size):
            total += program.rows[constraint, divisor] * inverse[index, constraint]
        inverse[index, size], inverse[size, index] = -total, 0.0
    inverse[size, size], program.coordinates[size] = 1.0, program.dual_rates[divisor]
    program.basis[size], program.weights[size] = divisor, 0.0
    program.signs[size] = 1.0 if program.dual_rates[divisor] > 0 else -1.0
    program.size += 1


@jit_helper
def _apply_pivot(program: Records, leaving: int, violation: float) -> None:
    """Update the inverse and the weights, as the entering row replaces constraint `leaving`."""
    size, coordinates = program.size, program.coordinates
    for index in range(size):
        row = program.inverse[index]
        factor = row[leaving] / coordinates[leaving]
        for constraint in range(size):
            row[constraint] -= factor * coordinates[constraint]
        row[leaving] = factor
        program.weights[index] += violation * factor


@jit_helper
def _move_row(program: Records, source: int, target: int) -> None:
    source_row, target_row = program.rows[source], program.rows[target]
    for index in range(program.divisor_count):
        target_row[index] = source_row[index]


@jit_helper
def _shrink_basis(program: Records, position: int, constraint: int) -> None:
    """Remove the basic divisor at `position`, and the `constraint` that fixes its weight at 0."""
    program.size -= 1
    last, inverse = program.size, program.inverse
    _move_row(program, last, constraint)
    program.multipliers[constraint] = program.multipliers[last]
    for index in range(last + 1):
        inverse[index, constraint] = inverse[index, last]
    for column in range(last):
        inverse[position, column] = inverse[last, column]
    program.basis[position], program.signs[position] = program.basis[last], program.signs[last]
    program.weights[position] = program.weights[last]


@jit_helper
def solve_program(request: Records, program: Records, network: CellNetwork) -> bool:
    """Return whether weights were found within the limits. A later call resumes from them."""
    while (
        program.objective <= request.max_cost
        and program.size <= request.max_terms + 1
        and program.pivot_count < request.max_pivots
    ):
        program.pivot_count += 1
        network.states[0].work += (
            (program.divisor_count + 4 * program.size) * (24 + program.size) // 256
        )
        size, position, violation, max_step = program.size, -1, _TOLERANCE, np.inf
        for index in range(size):
            if -program.signs[index] * program.weights[index] > violation:
                position, violation = index, abs(program.weights[index])
        if position >= 0:  # The violated constraint is the sign of a weight.
            for index in range(program.divisor_count):
                program.rows[size, index] = 0
            program.rows[size, program.basis[position]] = program.signs[position]
            max_step = 2.0 * program.costs[program.basis[position]]
        else:
            violation = _load_violated_row(request, program, network)
            if not violation:
                return True
        _compute_rates(program)
        leaving, entering, step = _run_ratio_test(program, max_step)
        if step == np.inf:
            return False
        program.objective += step * violation
        for index in range(program.divisor_count):
            program.dual_sums[index] += np.float32(step) * program.dual_rates[index]
        for constraint in range(size):
            program.multipliers[constraint] -= step * program.coordinates[constraint]
        if position >= 0:
            program.dual_sums[program.basis[position]] -= program.signs[position] * step
        if entering >= 0:
            _extend_basis(program, entering)
            leaving = size
        if leaving < 0:
            program.signs[position] *= -1
            continue
        _apply_pivot(program, leaving, violation)
        if position >= 0:
            _shrink_basis(program, position, leaving)
        else:
            program.multipliers[leaving] = step
            _move_row(program, size, leaving)
    return False


@jit_helper
def _find_bias_range(request: Records, program: Records, network: CellNetwork) -> tuple[int, int]:
    """Return the least and the greatest bias with which `scaled_weights` fit the care set."""
    sums = program.sums
    expected = network.values[request.root]
    care_set = network.values[program.care_cell]
    # The bounds are reduced as integers, which can be vectorized.
    infinity = np.int32(1 << 30)
    low, high = -infinity, infinity
    for plane in range(count_active_planes(network.states[0])):
        mask = np.int32(1 << plane)
        _compute_sums(program, program.scaled_weights, mask, network)
        for pattern in range(PATTERNS_PER_PLANE):
            total, is_true = np.int32(sums[pattern]), expected[pattern] & mask != 0
            if request.is_gate:
                least = np.int32(-total) if is_true else -infinity
                greatest = infinity if is_true else np.int32(-1 - total)
            else:
                least = greatest = np.int32(is_true - total)
            is_care = care_set[pattern] & mask != 0
            low = max(low, least if is_care else -infinity)
            high = min(high, greatest if is_care else infinity)
        if low > high:
            break
    return int(low), int(high)


@jit_helper
def _store_candidate(request: Records, bias: int, program: Records, network: CellNetwork) -> bool:
    """Store `scaled_weights` in the candidate cell. Return whether they are within the limits."""
    candidate = network.cells[network.states[0].candidate_cell]
    reset_cell(candidate, request.is_gate, bias)
    for index in range(program.size):
        leaf, weight = program.divisors[program.basis[index]], program.scaled_weights[index]
        if not weight:
            continue
        inlined_weight = abs(weight) * network.cells[leaf].weight_scale
        is_allowed = abs(weight) == 1 or inlined_weight <= request.max_weight
        if not is_allowed or candidate.size == MAX_LEAVES:
            return False
        append_term(candidate, leaf, int(weight), network.edges)
    return True


@jit_helper
def round_weights(request: Records, program: Records, network: CellNetwork) -> bool:
    """Round the weights at increasing scales, into the candidate cell. Return success."""
    scale = 1.0
    while scale <= (_MAX_ROUNDING_SCALE if request.is_gate else 1):
        bias = 0.0
        for index in range(program.size):
            program.scaled_weights[index] = np.floor(program.weights[index] * scale + 0.5)
            if not program.basis[index]:
                bias, program.scaled_weights[index] = program.scaled_weights[index], 0.0
        low, high = _find_bias_range(request, program, network)
        if low <= high:
            return _store_candidate(request, min(max(int(bias), low), high), program, network)
        scale = scale + 1 if scale < 6 else 1.5 * scale
    return False
