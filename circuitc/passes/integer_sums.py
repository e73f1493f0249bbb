"""Factors the sum that a gate reads into an integer sum, and computes the gate's threshold."""

from collections.abc import Sequence

from circuitc.arithmetic import Number, divide_exactly, is_rational
from circuitc.ir.affine import AffineExpression, to_primitive_weights
from circuitc.ir.columns import is_integer
from circuitc.ir.intervals import Interval, IntervalColumns
from circuitc.support.columns import SparseVector
from circuitc.support.kernel import compile_as, interpreted_only


def factor_integer_sum(
    expression: AffineExpression, intervals: Sequence[Interval]
) -> tuple[AffineExpression, Number] | None:
    """Return (S, factor) such that the terms of `expression` equal factor·S, or None.

    S has integer weights and integer values. It is the same for all multiples of the terms, so it
    identifies the sum that a gate reads.
    """
    factored = factor_integer_weights(
        expression.weights, [intervals[fanin].denominator for fanin in expression.fanins]
    )
    return factored and (AffineExpression(expression.fanins, factored[0]), factored[1])


def factor_integer_weights(
    weights: Sequence[Number], denominators: Sequence[int | None]
) -> tuple[tuple[int, ...], Number] | None:
    """Return the weights of S and the factor, as in `factor_integer_sum`, or None.

    The value of fan-in i is a multiple of 1/`denominators[i]`.
    """
    if not all(denominators):
        return None
    if not all(map(is_rational, weights)):
        ratios = [divide_exactly(weight, weights[0]) for weight in weights]
        factored = (
            factor_integer_weights(ratios, denominators) if all(map(is_rational, ratios)) else None
        )
        return factored and (factored[0], factored[1] * weights[0])
    if set(denominators) == {1}:
        return to_primitive_weights(weights)
    integers, factor = to_primitive_weights(
        [
            divide_exactly(weight, denominator or 1)
            for weight, denominator in zip(weights, denominators, strict=True)
        ]
    )
    return tuple(
        [
            weight * (denominator or 1)
            for weight, denominator in zip(integers, denominators, strict=True)
        ]
    ), factor


def factor_terms(terms: SparseVector, intervals: IntervalColumns) -> Number:
    """Replace the weights of `terms` by those of S, as in `factor_integer_sum`, in a kernel.

    Return the factor, or 0 if there is no such S. `terms` must not be empty.
    """
    keys, values = terms.keys, terms.values
    for term in range(len(keys)):
        if intervals.denominators[keys[term]] != 1 or not is_integer(values[term]):
            return _factor_fractional_terms(terms, intervals)
    if values[0] == 1:
        return 1
    if values[0] != -1:
        return make_primitive(terms)
    for term in range(len(values)):
        values[term] = -values[term]
    return -1


@interpreted_only
def _factor_fractional_terms(terms: SparseVector, intervals: IntervalColumns) -> Number:
    denominators = [intervals.denominators[fanin] for fanin in terms.keys]
    if not (factored := factor_integer_weights(terms.values, denominators)):
        return 0
    terms.values[:] = factored[0]
    return factored[1]


def _divide_by_gcd(vector: SparseVector) -> int:
    values, divisor = vector.values, 0
    for index in range(len(values)):
        remainder = abs(values[index])
        while remainder and divisor != 1:
            divisor, remainder = remainder, divisor % remainder
    if values[0] < 0:
        divisor = -divisor
    if divisor != 1:
        for index in range(len(values)):
            values[index] //= divisor
    return divisor


@compile_as(_divide_by_gcd)
def make_primitive(vector: SparseVector) -> Number:
    """Apply `to_primitive_weights` to the values of `vector` in place, and return the factor."""
    vector.values[:], factor = to_primitive_weights(vector.values)
    return factor


def compute_threshold(factor: Number, bias: Number) -> int:
    """Return the integer t such that [factor·S + bias ≥ 0] differs at S = t - 1 and S = t."""
    if factor > 0:
        return -_floor_divide(bias, factor)
    return _floor_divide(bias, -factor) + 1


@compile_as(lambda dividend, divisor: dividend // divisor)
def _floor_divide(dividend: Number, divisor: Number) -> int:
    if type(dividend) is int and type(divisor) is int:
        return dividend // divisor
    return floor_to_int(divide_exactly(dividend, divisor))


@compile_as(lambda number: number)
def floor_to_int(number: Number) -> int:
    """Return ⌊number⌋ as an `int`. `math.floor` of a rational returns a gmpy2 integer."""
    return int(number.__floor__())
