"""The decompositions of a hinge function agree with evaluating its hinges."""

import bisect
import random

import pytest

from circuitc.logic.hinge_functions import get_hinge_function, split_into_bit_columns


def evaluate_hinges(hinges, s):
    return sum(weight * max(0, s - knot) for knot, weight in hinges)


@pytest.mark.parametrize("radius", [3, 40])
def test_bounds_interpolation_and_steps_match_hinges(radius):
    rng = random.Random(radius)
    for _ in range(200):
        knots = rng.sample(range(-radius - 1, radius + 2), rng.randint(1, 5))
        hinges = tuple((knot, rng.choice([-2, -1, 1, 3])) for knot in knots)
        slope, domain = rng.randint(-1, 1), range(-radius, radius + 1)
        function = get_hinge_function(hinges, slope, -radius, radius)
        expected = [slope * s + evaluate_hinges(hinges, s) for s in domain]
        assert (function.min_value, function.max_value) == (min(expected), max(expected))
        assert list(map(function.interpolate_value, domain)) == expected
        long_hinges, points, values = function.decompose_into_steps()
        assert expected == [
            expected[0] + evaluate_hinges(long_hinges, s) + values[bisect.bisect(points, s)]
            for s in domain
        ]


@pytest.mark.parametrize("modulus", [0, 4])
def test_bit_columns_sum_to_values(modulus):
    values = (7, -3, 1 + 2**70, 9, -3)
    offset, weighted_masks = split_into_bit_columns(values, modulus)
    for index, value in enumerate(values):
        error = offset + sum(w * (mask >> index & 1) for w, mask in weighted_masks) - value
        assert (error % modulus if modulus else error) == 0
    assert len(weighted_masks) == (1 if modulus else 70)
