"""Piecewise linear functions of an integer, and their decomposition into bits.

A circuit applies a few such functions to many sums. Nothing here depends on an AIG, so each result
is computed once and shared.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from circuitc.ir.step_function import compute_breakpoints

# A linear piece of at most this length is encoded as that many steps.
_MAX_UNROLLED_SLOPE_LENGTH = 8
_CACHE_SIZE = 1 << 10


class BitColumns(NamedTuple):
    """A list of values as `offset` + Σ weight·bit. Bit k of a column's mask is for value k."""

    offset: int
    weighted_masks: tuple[tuple[int, int], ...]


class StepDecomposition(NamedTuple):
    """A function as its first value + Σ weight·relu(s - knot) + a step function.

    The step function starts at 0, and takes the next of `values` at each of `points`.
    """

    hinge_weights: list[tuple[int, int]]
    points: list[int]
    values: tuple[int, ...]


class HingeFunction:
    """The function slope·s + Σ weight·relu(s - knot) on [lo, hi], for (knot, weight) in `hinges`.

    `points` holds (s, value) at lo, at hi and at each knot between them. `ramps` holds (start, end,
    slope) for each piece that is not constant.
    """

    __slots__ = "max_value", "min_value", "points", "ramps"

    def __init__(self, hinges: Iterable[tuple[int, int]], slope: int, lo: int, hi: int) -> None:
        points: Any = compute_breakpoints(dict(hinges), slope, lo, hi)
        self.points: list[tuple[int, int]] = points
        values = [value for _, value in points]
        self.min_value: int = min(values)
        self.max_value: int = max(values)
        self.ramps: list[tuple[int, int, int]] = [
            (s, t, (w - v) // (t - s)) for (s, v), (t, w) in pairwise(points) if v != w
        ]

    def interpolate_value(self, s: int) -> int:
        """Return the value at `s`. Arguments outside [lo, hi] cannot occur, and are clamped."""
        for (start, first), (end, last) in pairwise(self.points):
            if s <= start:
                return first
            if s < end:
                return first + (last - first) // (end - start) * (s - start)
        return self.points[-1][1]

    def decompose_into_steps(self) -> StepDecomposition:
        """Return the function with its short pieces as steps, and its long pieces as hinges.

        If the longest piece is long, its slope is taken out first, as a hinge at lo.
        """
        pieces, hinge_weights = self.ramps, []
        if any(end - start > _MAX_UNROLLED_SLOPE_LENGTH for start, end, _ in pieces):
            pieces = [(s, t, (w - v) // (t - s)) for (s, v), (t, w) in pairwise(self.points)]
            dominant_slope = max(pieces, key=lambda piece: piece[1] - piece[0])[2]
            hinge_weights.append((self.points[0][0], dominant_slope))
            pieces = [(s, t, m - dominant_slope) for s, t, m in pieces if m != dominant_slope]
        points: list[int] = []
        jumps: list[int] = []
        long_hinges: dict[int, int] = {}
        for start, end, slope in pieces:
            if end - start <= _MAX_UNROLLED_SLOPE_LENGTH:
                points += range(start + 1, end + 1)
                jumps += [slope] * (end - start)
            else:
                long_hinges[start] = long_hinges.get(start, 0) + slope
                long_hinges[end] = -slope
        hinge_weights += [(knot, weight) for knot, weight in long_hinges.items() if weight]
        return StepDecomposition(hinge_weights, points, (0, *accumulate(jumps)))


get_hinge_function = lru_cache(maxsize=_CACHE_SIZE, typed=True)(HingeFunction)


@lru_cache(maxsize=_CACHE_SIZE)
def tabulate_function(function: HingeFunction, weights: tuple[int, ...]) -> tuple[int, ...]:
    """Return `function` of each subset sum of `weights`."""
    return tuple(map(function.interpolate_value, enumerate_subset_sums(weights)))


def enumerate_subset_sums(weights: Iterable[int]) -> list[int]:
    """Return the sums of `weights`, where sum k includes weight i if bit i of k is set."""
    sums = [0]
    for weight in weights:
        sums += [s + weight for s in sums]
    return sums


@lru_cache(maxsize=_CACHE_SIZE)
def split_into_bit_columns(values: tuple[int, ...], modulus: int) -> BitColumns:
    """Return the binary digits of `values`, except those whose weight `modulus` divides."""
    min_value = min(values)
    common_divisor = math.gcd(*(value - min_value for value in values)) or 1
    counts = [(value - min_value) // common_divisor for value in reversed(values)]
    weighted_masks = tuple(
        (common_divisor << i, int("".join([str(count >> i & 1) for count in counts]), 2))
        for i in range(max(counts).bit_length())
        if not modulus or (common_divisor << i) % modulus
    )
    return BitColumns(min_value, weighted_masks)
