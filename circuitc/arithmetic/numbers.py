"""Operations that work on every kind of exact number."""

import math
import numbers
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import TypeIs, cast, overload

from gmpy2 import mpq, mpz

from circuitc.arithmetic.radical import Radical, compute_square_root
from circuitc.support.errors import InputError
from circuitc.support.limits import check_limit

type Rational = int | mpq
type Number = int | mpq | Radical


@overload
def normalize_number(value: Rational) -> Rational: ...
@overload
def normalize_number(value: Number) -> Number: ...
def normalize_number(value: Number) -> Number:
    """Return `value` as an `int` if it is an integer. Stored numbers are always in this form."""
    if type(value) is int or isinstance(value, Radical):
        return value
    return int(value) if value.denominator == 1 else value


def to_exact_number(value: object) -> Number:
    """Convert a Python or numpy number. A float denotes its exact binary value."""
    if type(value) is float and math.isfinite(value):  # the fast path for the weights of a network
        numerator, denominator = value.as_integer_ratio()  # This is faster than `mpq(value)`.
        return numerator if denominator == 1 else mpq(numerator, denominator)
    if type(value) is mpq:
        return normalize_number(value)
    if isinstance(value, int | mpz):
        return int(value)
    if isinstance(value, Radical):
        return value
    if isinstance(value, numbers.Rational):
        return normalize_number(mpq(int(value.numerator), int(value.denominator)))
    if isinstance(value, Decimal) and value.is_finite():
        check_limit("number_bits", 3 * abs(value.adjusted()), "a decimal number")
    if hasattr(value, "as_integer_ratio"):
        try:
            return normalize_number(mpq(*value.as_integer_ratio()))
        except ValueError, OverflowError:
            raise InputError(f"{value} is not a finite number") from None
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return to_exact_number(value.item())
    raise InputError(f"expected a number, not a {type(value).__name__}")


def to_nearest_float(number: Number) -> float:
    """Return the float nearest to `number`, which is infinite if `number` is too large."""
    try:
        return float(number.approximate(80) if isinstance(number, Radical) else number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def to_nearest_floats(values: Sequence[Number]) -> list[float]:
    """Apply `to_nearest_float` to each of `values`, in C if they are rationals that fit."""
    with suppress(OverflowError):
        if Radical not in map(type, values):
            return list(map(float, values))
    return list(map(to_nearest_float, values))


def is_rational(value: Number) -> TypeIs[Rational]:
    return not isinstance(value, Radical)


def to_rational(value: Number) -> Rational:
    """Narrow the type of `value`, which the caller knows to be rational."""
    if isinstance(value, Radical):
        raise TypeError("an irrational number reached code for rationals")
    return value


def to_integer(value: Number) -> int:
    """Convert `value`, which the caller knows to be an integer, to an `int`."""
    return int(to_rational(value))


def get_denominator(value: Number) -> int | None:
    """Return the denominator of a rational, or None for an irrational number."""
    return None if isinstance(value, Radical) else int(value.denominator)


def compute_enclosure(value: Number, precision: int) -> tuple[Rational, Rational]:
    """Return rationals lo ≤ value ≤ hi that are at most 2^-precision apart."""
    return value.enclose(precision) if isinstance(value, Radical) else (value, value)


@overload
def divide_exactly(dividend: Rational, divisor: Rational) -> Rational: ...
@overload
def divide_exactly(dividend: Number, divisor: Number) -> Number: ...
def divide_exactly(dividend: Number, divisor: Number) -> Number:
    if not divisor:
        raise InputError("division by zero")
    quotient: Number = (dividend if isinstance(dividend, Radical) else mpq(dividend)) / divisor
    return normalize_number(quotient)


def sqrt(value: object) -> Number:
    """Return the exact square root of a nonnegative rational."""
    number = to_exact_number(value)
    if isinstance(number, Radical):
        raise InputError("sqrt takes a rational number; nested roots are not supported")
    if number < 0:
        raise InputError("sqrt of a negative number")
    return compute_square_root(mpq(number)) if number else 0


def compute_power(base: Number, exponent: int) -> Number:
    """Return base^exponent. The size of the result is checked before it is computed."""
    if isinstance(base, Radical):
        return normalize_number(base**exponent)
    if exponent < 0:
        return divide_exactly(1, compute_power(base, -exponent))
    largest = int(max(abs(base.numerator), base.denominator))
    if largest == 1:
        return normalize_number(base ** (2 - exponent % 2)) if exponent else 1
    check_limit("number_bits", exponent * int(math.log2(largest) * 1024) // 1024, "a power")
    return normalize_number(mpq(base) ** exponent)


def to_common_denominator(numbers: Sequence[Number]) -> tuple[list[int], int]:
    """Return the numerators of the rational `numbers` over their least common denominator."""
    column, common_denominator = cast(Sequence[Rational], numbers), 1
    for denominator in {int(value.denominator) for value in column}:
        common_denominator = math.lcm(common_denominator, denominator)
        check_limit(
            "number_bits", common_denominator.bit_length(), "the common denominator of a column"
        )
    return [
        int(value.numerator) * (common_denominator // int(value.denominator)) for value in column
    ], common_denominator
