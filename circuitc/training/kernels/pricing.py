"""Pricing: the inner product of a residual with every hinge of a neuron, computed incrementally."""

import numpy as np
from numpy.typing import NDArray

from circuitc.support.jit import jit_internal, jit_standalone

# Multiplying by this de Bruijn sequence gives each power of two different top six bits.
_DE_BRUIJN_SEQUENCE = 0x03F79D71B4CB0A89
_BIT_INDICES = np.argsort([(_DE_BRUIJN_SEQUENCE << k) % 2**64 >> 58 for k in range(64)])
_FIXED_POINT_SCALE = 2.0**61


@jit_internal
def is_hinge_active(masks: NDArray, hinge: int, sample: int) -> int:
    return masks[hinge, sample >> 6] >> (sample & 63) & 1


@jit_internal
def get_opposite_hinge(masks: NDArray, hinge: int) -> int:
    return (hinge + len(masks) // 2) % len(masks)


@jit_standalone
def filter_inactive_hinges(masks: NDArray, members: NDArray, sample: int, shift: int) -> NDArray:
    """Return the members k for which hinge k + `shift` is inactive on `sample`."""
    kept, count = np.empty(len(members), np.int32), 0
    for k in members:
        kept[count] = k
        other = k + shift if k + shift < len(masks) else k - shift
        count += 1 - is_hinge_active(masks, other, sample)
    return kept[:count]


@jit_internal
def price_hinges(
    features: NDArray,
    vectors: NDArray,
    masks: NDArray,
    members: NDArray,
    residuals: NDArray,
    correlations: NDArray,
) -> None:
    """Fill `correlations` with each member's inner product with `residuals`.

    That is its vector times the sum of residual·features over its active samples. Adjacent hinges
    differ on few samples, so the sum is updated incrementally, in fixed point so that errors do not
    accumulate. Each term's error is at most 2**-60 of Σ|residual·feature| over all samples and
    features.
    """
    feature_count, sample_count = features.shape
    total = 2.0**-900
    for a in range(feature_count):
        for i in range(sample_count):
            total += abs(residuals[i] * features[a, i])
    scale, terms = _FIXED_POINT_SCALE / total, np.empty((sample_count, feature_count), np.int64)
    for a in range(feature_count):
        for i in range(sample_count):
            terms[i, a] = int(residuals[i] * features[a, i] * scale)
    sums, previous_mask = np.zeros(feature_count, np.int64), np.zeros(masks.shape[1], np.int64)
    for j in range(len(members)):
        k = np.uint64(members[j])
        for word in range(len(previous_mask)):
            mask = masks[k, word]
            changed, previous_mask[word] = mask ^ previous_mask[word], mask
            while changed:
                bit = changed & -changed
                changed ^= bit
                sample = np.uint64(64 * word + _BIT_INDICES[bit * _DE_BRUIJN_SEQUENCE >> 58 & 63])
                sign = 1 if mask & bit else -1
                for a in range(feature_count):
                    sums[a] += sign * terms[sample, a]
        correlation = 0.0
        for a in range(feature_count):
            correlation += vectors[k, a] * sums[a]
        correlations[j] = correlation * (total / _FIXED_POINT_SCALE)


@jit_internal
def compute_preactivations(features: NDArray, vector: NDArray, sums: NDArray) -> None:
    for i in range(len(sums)):
        sums[i] = 0
    for a in range(len(features)):
        weight = vector[a]
        for i in range(len(sums)):
            sums[i] += weight * features[a, i]


@jit_internal
def evaluate_hinge(
    features: NDArray, vectors: NDArray, masks: NDArray, hinge: int, values: NDArray
) -> None:
    compute_preactivations(features, vectors[hinge], values)
    for start in range(0, len(values), 64):
        word, part = masks[hinge, start >> 6], values[start : start + 64]
        for i in range(len(part)):
            part[i] = part[i] if word >> i & 1 else 0


@jit_internal
def project_residuals(
    residuals: NDArray, direction: NDArray, factors: NDArray, result: NDArray
) -> None:
    """Fill `result` with each sample's residuals (output-major) times `direction` and a factor."""
    for i in range(len(result)):
        total = 0.0
        for t in range(len(direction)):
            total += direction[t] * residuals[t * len(result) + i]
        result[i] = total * factors[i]


@jit_standalone
def find_entering_candidates(
    features: NDArray,
    vectors: NDArray,
    masks: NDArray,
    members: NDArray,
    slots: NDArray,
    directions: NDArray,
    counts: NDArray,
    functions: NDArray,
    weights: NDArray,
) -> tuple[NDArray, bool]:
    """Return the columns that may correlate positively with a residual, and if the first must.

    The residual is the sum of the `functions`, each with a row of `weights`, one per output. Every
    float argument has a relative error of at most 2**-52, and vector and direction entries lie in
    [-1, 1]. So with n the 1-norm of a sample's features, its residuals sum to at most
    `total_weight`·n and a hinge is at most n. `error_bound` is twice the worst-case rounding error
    of an inner product, and far above any underflow.
    """
    (feature_count, sample_count), output_count = features.shape, weights.shape[1]
    residuals = np.zeros(output_count * sample_count)
    sums = np.empty(sample_count)
    total_weight = 2.0**-400
    for j in range(len(functions)):
        evaluate_hinge(features, vectors, masks, functions[j], sums)
        for t in range(output_count):
            weight = weights[j, t]
            total_weight += abs(weight)
            for i in range(sample_count):
                residuals[t * sample_count + i] += weight * sums[i]
    squares = 0.0
    for i in range(sample_count):
        norm = 0.0
        for a in range(feature_count):
            norm += abs(features[a, i])
        squares += counts[i] * norm * norm
    rounding_count = (
        len(functions) + output_count + 2 * feature_count + 16 + feature_count * sample_count / 256
    )
    error_bound = rounding_count * 2.0**-51 * total_weight * squares
    candidates = np.empty((len(slots) * len(members), 2), np.int64)
    correlations = np.empty(len(members))
    candidate_count, max_correlation = 0, error_bound
    for slot in range(len(slots)):
        slot_members = members[slots[slot, 1] : slots[slot, 2]]
        project_residuals(residuals, directions[slot], counts, sums)
        price_hinges(features, vectors, masks, slot_members, sums, correlations)
        for j in range(len(slot_members)):
            if not (correlations[j] < -error_bound and total_weight < 2.0**400):
                candidates[candidate_count, 0] = slot
                candidates[candidate_count, 1] = slot_members[j]
                if correlations[j] > max_correlation:
                    max_correlation = correlations[j]
                    candidates[candidate_count, 0] = candidates[0, 0]
                    candidates[candidate_count, 1] = candidates[0, 1]
                    candidates[0, 0], candidates[0, 1] = slot, slot_members[j]
                candidate_count += 1
    return candidates[:candidate_count], max_correlation > error_bound and total_weight < 2.0**400


@jit_standalone
def evaluate_hinges_int64(
    exact: NDArray, vectors: NDArray, masks: NDArray, functions: NDArray
) -> NDArray:
    """Return one row of values per function. The caller guarantees that int64 does not overflow."""
    values = np.empty((len(functions), exact.shape[1]), np.int64)
    for j in range(len(functions)):
        evaluate_hinge(exact, vectors, masks, functions[j], values[j])
    return values


@jit_standalone
def compute_inner_products_int64(
    left: NDArray, right: NDArray, counts: NDArray
) -> tuple[NDArray, bool]:
    """Return the inner products of two sets of rows, and whether overflow is ruled out."""
    products = np.empty((len(left), len(right)), np.int64)
    weighted = np.empty(len(counts), np.int64)
    max_left = max_right = 0
    for j in range(len(left)):
        for i in range(len(counts)):
            weighted[i] = left[j, i] * counts[i]
            max_left = max(max_left, abs(weighted[i]))
        for k in range(len(right)):
            total = 0
            for i in range(len(counts)):
                total += weighted[i] * right[k, i]
            products[j, k] = total
    for k in range(len(right)):
        for i in range(len(counts)):
            max_right = max(max_right, abs(right[k, i]))
    return products, float(max_left) * max_right * len(counts) < 2.0**62


@jit_standalone
def classify_sample_blocks(masks: NDArray, members: NDArray) -> NDArray:
    """Classify each block of 64 samples: 1 if `members` are all active, -1 if none is, else 0."""
    word_count = masks.shape[1]
    any_active, any_inactive = np.zeros(word_count, np.int64), np.zeros(word_count, np.int64)
    for k in members:
        row = masks[k]
        for word in range(word_count):
            any_active[word] |= row[word]
            any_inactive[word] |= ~row[word]
    for word in range(word_count):
        any_active[word] = -1 if not any_active[word] else 0 if any_inactive[word] else 1
    return any_active
