"""Exact numbers: `int`, gmpy2's `mpq`, and `Radical` for sums of square roots.

`+`, `-`, `*` and comparisons work across all three. Use `divide_exactly` instead of `/`, which
rounds the quotient of two integers, and `format_number` instead of `str`, which rejects long ones.
"""

from circuitc.arithmetic.number_text import (
    abbreviate_number,
    format_decimal,
    format_number,
    parse_number,
)
from circuitc.arithmetic.numbers import (
    Number,
    Rational,
    compute_enclosure,
    compute_power,
    divide_exactly,
    get_denominator,
    is_rational,
    normalize_number,
    sqrt,
    to_common_denominator,
    to_exact_number,
    to_integer,
    to_nearest_float,
    to_nearest_floats,
    to_rational,
)
from circuitc.arithmetic.radical import Radical, get_bit_size

__all__ = [
    "Number",
    "Radical",
    "Rational",
    "abbreviate_number",
    "compute_enclosure",
    "compute_power",
    "divide_exactly",
    "format_decimal",
    "format_number",
    "get_bit_size",
    "get_denominator",
    "is_rational",
    "normalize_number",
    "parse_number",
    "sqrt",
    "to_common_denominator",
    "to_exact_number",
    "to_integer",
    "to_nearest_float",
    "to_nearest_floats",
    "to_rational",
]
