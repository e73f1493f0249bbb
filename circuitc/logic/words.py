"""Arithmetic on binary words of literals: adders, comparisons and step functions."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from circuitc.logic.aig import FALSE, TRUE, Aig


class BinaryWord(NamedTuple):
    """The number (offset + Σ 2^i·literals[i]) / denominator."""

    literals: tuple[int, ...]
    offset: int = 0
    denominator: int = 1


def encode_weighted_sum(
    aig: Aig, terms: Iterable[tuple[int, int]], constant: int, width: int
) -> list[int]:
    """Return the digits of constant + Σ weight·literal modulo 2^width, by carry-save addition."""
    columns: list[list[int]] = [[] for _ in range(width)]
    for literal, weight in terms:
        if literal <= TRUE:
            constant += literal * weight
            continue
        for position, negative in _to_signed_digits(weight):
            if position < width:
                columns[position].append(literal ^ negative)
                constant -= negative << position
    digits = []
    for position, column in enumerate(columns):
        constant_bit = constant >> position & 1
        bits = aig.reduce_column(columns, position) if len(column) > 2 else column
        if len(bits) == 1 and not constant_bit:
            digits.append(bits[0])
            continue
        a, b = bits if len(bits) == 2 else (*bits, FALSE, FALSE)[:2]
        digits.append(aig.create_xor(a, b) ^ constant_bit)
        if position + 1 == width:
            break
        carry = aig.create_or(a, b) if constant_bit else aig.create_and(a, b)
        if carry != FALSE:
            columns[position + 1].append(carry)
    return digits


@lru_cache(maxsize=1 << 12)
def _to_signed_digits(weight: int) -> tuple[tuple[int, bool], ...]:
    """Return `weight` as (position, is_negative) terms ±2^position.

    The non-adjacent form is used only if it has fewer terms than the binary form.
    """
    magnitude = abs(weight)
    changes = 3 * magnitude ^ magnitude
    plus, minus = (3 * magnitude & changes) >> 1, (magnitude & changes) >> 1
    if changes.bit_count() >= magnitude.bit_count():
        plus, minus = magnitude, 0
    digits = []
    for part, negative in (plus, weight < 0), (minus, weight > 0):
        digits += [(i, negative) for i, digit in enumerate(f"{part:b}"[::-1]) if digit == "1"]
    return tuple(digits)


def encode_toggle_function(
    aig: Aig, digits: Sequence[int], points: Sequence[int], lo: int, hi: int
) -> int:
    """Return a literal that is false at `lo` and toggles at each of the ascending `points`.

    Its argument is the number with `digits`, which must lie in [lo, hi]. All `points` must lie in
    (lo, hi].
    """
    if not points:
        return FALSE
    common_divisor = math.gcd(*points)
    lowest_digit = (common_divisor & -common_divisor).bit_length() - 1
    if len(points) == (hi >> lowest_digit) - (lo >> lowest_digit):
        return digits[lowest_digit] ^ lo >> lowest_digit & 1
    # Build a decision diagram bottom-up. After each digit, the function is a list of runs of
    # consecutive blocks that share a literal.
    runs = [(point >> lowest_digit, ~count & 1) for count, point in enumerate(points)]
    initial_literal = FALSE
    for digit in digits[lowest_digit:]:
        merged: dict[int, int] = {}
        previous_literal = initial_literal
        for start, literal in runs:
            if start & 1:
                merged[start >> 1] = aig.create_mux(digit, previous_literal, literal)
            merged[start + 1 >> 1] = previous_literal = literal
        initial_literal = merged.pop(0, initial_literal)
        runs = list(merged.items())
    return initial_literal


def encode_remainder(aig: Aig, digits: Sequence[int], divisor: int) -> list[int]:
    """Return the digits of a number modulo the positive constant `divisor`, by long division."""
    width = divisor.bit_length() + 1
    remainder: list[int] = []
    for digit in reversed(digits):
        doubled = [digit, *remainder]
        max_value = (1 << len(doubled)) - 1
        can_subtract = (
            encode_toggle_function(aig, doubled, [divisor], 0, max_value)
            if divisor <= max_value
            else FALSE
        )
        terms = [(literal, 1 << position) for position, literal in enumerate(doubled)]
        remainder = encode_weighted_sum(aig, [*terms, (can_subtract, -divisor)], 0, width - 1)
    return remainder
