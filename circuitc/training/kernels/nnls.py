"""Nonnegative least squares over hinges in floats, and the branching scores of its solution."""

import math

import numpy as np
from numpy.typing import NDArray

from circuitc.support.jit import jit_internal, jit_standalone
from circuitc.training.kernels.pricing import (
    compute_preactivations,
    evaluate_hinge,
    get_opposite_hinge,
    is_hinge_active,
    price_hinges,
    project_residuals,
)
from circuitc.training.kernels.qr_update import (
    append_column,
    back_substitute,
    dot_row,
    project_out,
    remove_column,
)

_MAX_ITERATIONS = 60
_FREE, _WARM_START, _CANDIDATE, _USED = range(4)


@jit_standalone
def solve_nnls(
    features: NDArray,
    vectors: NDArray,
    masks: NDArray,
    members: NDArray,
    slots: NDArray,
    directions: NDArray,
    inverse_norms: NDArray,
    sqrt_counts: NDArray,
    skip_basis: NDArray,
    targets: NDArray,
    initial_columns: NDArray,
    cutoff: float,
    capacity: int,
    candidates_per_slot: int,
) -> tuple[float, bool, NDArray, NDArray]:
    """Return the loss, whether it has converged, the columns in use, and their weights.

    This is Lawson–Hanson NNLS with column generation. The pool starts with the `initial_columns`
    that are still members. Each iteration adds the best hinge from each of `candidates_per_slot`
    chunks of a slot's members. It stops early below `cutoff` or at `capacity` columns. `skip_basis`
    is an orthonormal basis of the unconstrained columns, and `targets` are orthogonal to it.
    """
    sample_count, pool_size = features.shape[1], capacity + candidates_per_slot * len(slots)
    pool, lengths = np.empty((pool_size, len(targets))), np.empty(pool_size)
    columns, states = np.empty((pool_size, 2), np.int64), np.zeros(pool_size, np.int64)
    q, r = np.empty((capacity, len(targets))), np.empty((capacity, capacity))
    qt_targets = np.empty(capacity)
    weights = np.empty(capacity)
    order = np.empty(capacity, np.int64)
    residuals = np.empty(len(targets))
    sums = np.empty(sample_count)
    correlations = np.empty(len(members))
    for i in range(len(targets)):
        residuals[i] = targets[i]
    min_gain, used_count, loss, has_converged = 1e-13 * math.sqrt(len(targets)), 0, math.inf, False
    for j in range(len(initial_columns)):
        slot, hinge = initial_columns[j, 0], initial_columns[j, 1]
        if slot < len(slots) and _has_member(members, slots[slot, 1], slots[slot, 2], hinge):
            columns[j, 0], columns[j, 1], states[j] = slot, hinge, _WARM_START
    for iteration in range(_MAX_ITERATIONS):
        for j in range(pool_size):
            if states[j] == _WARM_START or states[j] == _CANDIDATE:
                evaluate_hinge(features, vectors, masks, columns[j, 1], sums)
                lengths[j] = _write_pool_column(
                    sums, sqrt_counts, directions[columns[j, 0]], skip_basis, pool, j
                )
        used_count = _fit_pool(
            pool, states, q, r, qt_targets, residuals, weights, order, used_count, min_gain
        )
        previous_loss, loss = loss, 0.0
        for value in residuals:
            loss += value * value
        has_converged = loss >= previous_loss
        if has_converged or used_count == capacity or (loss < cutoff and iteration):
            break
        has_converged = True
        for slot in range(len(slots)):
            slot_members = members[slots[slot, 1] : slots[slot, 2]]
            project_residuals(residuals, directions[slot], sqrt_counts, sums)
            price_hinges(features, vectors, masks, slot_members, sums, correlations)
            if _add_candidates(
                slot,
                slot_members,
                correlations,
                inverse_norms,
                min_gain,
                candidates_per_slot,
                columns,
                states,
            ):
                has_converged = False
        if has_converged:
            break
    used_columns = np.empty((used_count, 2), np.int64)
    for j in range(used_count):
        used_columns[j, 0], used_columns[j, 1] = columns[order[j], 0], columns[order[j], 1]
        weights[j] /= lengths[order[j]]
    return loss, has_converged, used_columns, weights[:used_count]


@jit_internal
def _add_candidates(
    slot: int,
    slot_members: NDArray,
    correlations: NDArray,
    inverse_norms: NDArray,
    min_gain: float,
    candidates_per_slot: int,
    columns: NDArray,
    states: NDArray,
) -> bool:
    """Add the best hinge of each chunk of `slot_members` to the pool. Return whether any was."""
    chunk_size, free, has_added = len(slot_members) // candidates_per_slot + 1, 0, False
    for first in range(0, len(slot_members), chunk_size):
        hinge, best_gain = -1, min_gain
        for j in range(first, min(first + chunk_size, len(slot_members))):
            gain = correlations[j] * inverse_norms[slot_members[j]]
            if gain > best_gain:
                hinge, best_gain = slot_members[j], gain
        if hinge >= 0:
            while states[free] != _FREE:
                free += 1
            columns[free, 0], columns[free, 1], states[free] = slot, hinge, _CANDIDATE
            has_added = True
    return has_added


@jit_internal
def _has_member(members: NDArray, low: int, high: int, hinge: int) -> bool:
    """Return whether the sorted range members[low:high] contains `hinge`."""
    while low < high:
        middle = (low + high) // 2
        if members[middle] == hinge:
            return True
        low, high = (middle + 1, high) if members[middle] < hinge else (low, middle)
    return False


@jit_internal
def _write_pool_column(
    sums: NDArray,
    sqrt_counts: NDArray,
    direction: NDArray,
    skip_basis: NDArray,
    pool: NDArray,
    j: int,
) -> float:
    """Write row j of `pool`, normalized to length 1, and return its original length."""
    row, sample_count = pool[j], len(sums)
    for t in range(len(direction)):
        part, weight = row[t * sample_count :], direction[t]
        for i in range(sample_count):
            part[i] = sums[i] * sqrt_counts[i] * weight
    for k in range(len(skip_basis)):
        project_out(skip_basis, k, row)
    length = math.sqrt(dot_row(pool, j, row))
    scale = 1 / length if length > 1e-12 else 0.0
    for i in range(len(row)):
        row[i] *= scale
    return length


@jit_internal
def _fit_pool(
    pool: NDArray,
    states: NDArray,
    q: NDArray,
    r: NDArray,
    qt_targets: NDArray,
    residuals: NDArray,
    weights: NDArray,
    order: NDArray,
    used_count: int,
    min_gain: float,
) -> int:
    """Solve NNLS over `pool`, free the entries of unused columns, and return the number used."""
    unconstrained = np.empty(len(weights))
    for j in range(len(pool)):
        if states[j] == _WARM_START and append_column(
            q, r, qt_targets, residuals, used_count, pool[j]
        ):
            states[j], order[used_count], weights[used_count] = _USED, j, 0
            used_count += 1
    for _ in range(3 * len(pool)):
        while True:
            back_substitute(r, qt_targets, used_count, unconstrained)
            leaving, step_size = -1, 2.0
            for j in range(used_count):
                if (
                    unconstrained[j] < 0
                    and weights[j] / (weights[j] - unconstrained[j]) < step_size
                ):
                    leaving, step_size = j, weights[j] / (weights[j] - unconstrained[j])
            for j in range(used_count):
                weights[j] = max(
                    weights[j] + min(step_size, 1.0) * (unconstrained[j] - weights[j]), 0.0
                )
            if leaving < 0:
                break
            remove_column(q, r, qt_targets, residuals, used_count, leaving)
            states[order[leaving]] = _FREE
            used_count -= 1
            for j in range(leaving, used_count):
                order[j], weights[j] = order[j + 1], weights[j + 1]
        entering, best_gain = -1, min_gain
        for j in range(len(pool)):
            if states[j] == _CANDIDATE:
                gain = dot_row(pool, j, residuals)
                if gain > best_gain:
                    entering, best_gain = j, gain
        if entering < 0 or used_count == len(weights):
            break
        states[entering] = _FREE
        if append_column(q, r, qt_targets, residuals, used_count, pool[entering]):
            states[entering], order[used_count], weights[used_count] = _USED, entering, 0
            used_count += 1
    for j in range(len(pool)):
        if states[j] != _USED:
            states[j] = _FREE
    return used_count


@jit_standalone
def measure_violation(
    features: NDArray,
    vectors: NDArray,
    masks: NDArray,
    slots: NDArray,
    directions: NDArray,
    sqrt_counts: NDArray,
    samples: NDArray,
    columns: NDArray,
    weights: NDArray,
) -> tuple[int, int, float, int, float]:
    """Measure how far a weighted sum of `columns` is from a network.

    Return the neuron and sample where hinges disagree most in sign (sample -1 only if they agree
    everywhere), the norm of that neuron's disagreement, the neuron whose contribution to the
    outputs deviates most from one direction, and that deviation.
    """
    sample_count, output_count = features.shape[1], directions.shape[1]
    sums = np.empty(sample_count)
    positive_sums = np.empty(sample_count)
    negative_sums = np.empty(sample_count)
    contributions, mean = np.empty((output_count, sample_count)), np.empty(output_count)
    sign_masks = np.empty((2, masks.shape[1]), np.int64)
    neuron, sample, max_overlap, disagreement = 0, -1, -1.0, 0.0
    misaligned_neuron, misalignment = 0, 0.0
    for v in range(slots[-1, 0] + 1):
        for i in range(sample_count):
            positive_sums[i] = negative_sums[i] = 0
            for t in range(output_count):
                contributions[t, i] = 0
        for word in range(masks.shape[1]):
            sign_masks[0, word] = sign_masks[1, word] = 0
        for j in range(len(columns)):
            slot, hinge, weight = columns[j, 0], columns[j, 1], weights[j]
            if slots[slot, 0] != v:
                continue
            for word in range(masks.shape[1]):
                sign_masks[0, word] |= masks[hinge, word]
                sign_masks[1, word] |= masks[get_opposite_hinge(masks, hinge), word]
            compute_preactivations(features, vectors[hinge], sums)
            for i in range(sample_count):
                value = sums[i] * is_hinge_active(masks, hinge, i)
                positive_sums[i] += weight * value
                negative_sums[i] += weight * (value - sums[i])
                sums[i] = value
            for t in range(output_count):
                factor = weight * directions[slot, t]
                for i in range(sample_count):
                    contributions[t, i] += factor * sums[i]
        squares = 0.0
        for i in range(sample_count):
            if (
                is_hinge_active(sign_masks, 0, i)
                and is_hinge_active(sign_masks, 1, i)
                and samples[i] >= 0
            ):
                overlap = min(positive_sums[i], negative_sums[i])
                squares += (overlap * sqrt_counts[i]) ** 2
                if overlap > max_overlap or sample < 0:
                    neuron, sample, max_overlap = v, samples[i], overlap
        disagreement = math.sqrt(squares) if neuron == v else disagreement
        if output_count > 1:
            deviation = _measure_misalignment(contributions, positive_sums, sqrt_counts, mean)
            if deviation > misalignment:
                misaligned_neuron, misalignment = v, deviation
    return neuron, sample, disagreement, misaligned_neuron, misalignment


@jit_internal
def _measure_misalignment(
    contributions: NDArray, activations: NDArray, sqrt_counts: NDArray, mean: NDArray
) -> float:
    """Return the norm of the part of `contributions` that is orthogonal to their mean direction.

    `contributions` has one row per output. Their mean, weighted by `activations`, goes in `mean`.
    """
    squared_length = 1e-300
    for t in range(len(mean)):
        mean[t] = dot_row(contributions, t, activations)
        squared_length += mean[t] ** 2
    squares = 0.0
    for i in range(len(activations)):
        product = 0.0
        for t in range(len(mean)):
            product += mean[t] * contributions[t, i]
        for t in range(len(mean)):
            projection = product * mean[t] / squared_length
            squares += (sqrt_counts[i] * (contributions[t, i] - projection)) ** 2
    return math.sqrt(squares)
