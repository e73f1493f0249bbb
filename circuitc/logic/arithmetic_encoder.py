"""Encoding of symbolic expressions as literals.

Each sum gets one adder, and each piecewise linear function of it is decoded from its digits.
"""

import math
import operator
from collections.abc import Iterable, Sequence

from circuitc.logic.aig import FALSE, TRUE, Aig
from circuitc.logic.hinge_functions import (
    enumerate_subset_sums,
    split_into_bit_columns,
    tabulate_function,
)
from circuitc.logic.symbolic_expressions import (
    HingeWeights,
    LiteralSum,
    PiecewiseExpression,
    SymbolicAtom,
    compute_term_bounds,
    flatten_terms,
)
from circuitc.logic.truth_tables import synthesize_truth_table
from circuitc.logic.words import BinaryWord, encode_toggle_function, encode_weighted_sum


class ArithmeticEncoder:
    """Builds the logic for expressions in one AIG.

    `non_step_sums` holds the sums whose hinges do not form a step function. Bit-slicing suits a
    network only if there are few of them.
    """

    def __init__(self, aig: Aig) -> None:
        self.aig = aig
        self.non_step_sums: set[LiteralSum] = set()
        self._sums: dict[frozenset[tuple[SymbolicAtom, int]], LiteralSum] = {}

    def collapse_expression(
        self, expression: PiecewiseExpression, known_bounds: tuple[int, int] | None = None
    ) -> PiecewiseExpression:
        """Return an equal expression with at most one term and no hinges.

        `known_bounds` are bounds on the numerator that may be assumed.
        """
        if not expression.hinges and len(expression.terms) <= 1 and known_bounds is None:
            return expression
        expression = _absorb_terms_into_sums(expression)
        if len(expression.hinges) in (1, 2) and (
            two_valued := self._match_two_valued_function(expression)
        ):
            return two_valued
        lo, hi = expression.compute_bounds()
        if known_bounds is None and expression.hinges and expression.terms:
            known_bounds = expression.compute_relaxed_bounds()
        if known_bounds is not None and max(lo, known_bounds[0]) <= min(hi, known_bounds[1]):
            inferred_span = hi - lo
            lo, hi = max(lo, known_bounds[0]), min(hi, known_bounds[1])
            if (width := (hi - lo).bit_length()) < inferred_span.bit_length():
                digits = self._encode_digits(
                    self._encode_all_hinges(expression, 1 << width), lo, width
                )
                return self._digits_to_expression(digits, lo, hi, expression.denominator)
        return self._intern_terms(self._encode_all_hinges(expression, 0), lo, hi)

    def encode_word(self, expression: PiecewiseExpression) -> BinaryWord:
        """Return `expression` as a binary word, with its lower bound as the offset."""
        expression = self.collapse_expression(expression)
        lo, hi = expression.compute_bounds()
        digits = self._encode_digits(expression, lo, (hi - lo).bit_length())
        return BinaryWord(tuple(digits), lo, expression.denominator)

    def encode_at_least(self, expression: PiecewiseExpression, threshold: int) -> int:
        """Return the literal [numerator ≥ threshold] of a collapsed `expression`."""
        lo, hi = expression.compute_bounds()
        if not lo < threshold <= hi:
            return TRUE if threshold <= lo else FALSE
        ((atom, weight),) = expression.terms.items()
        if not isinstance(atom, LiteralSum):
            return atom ^ (weight < 0)
        point = compute_integer_threshold(weight, expression.constant - threshold)
        return self._get_step_literal(atom, point) ^ (weight < 0)

    def _match_two_valued_function(
        self, expression: PiecewiseExpression
    ) -> PiecewiseExpression | None:
        """Return `expression` over one literal if it has at most three inputs and two values."""
        terms, hinges = expression.terms, expression.hinges
        if len(hinges) == 1 and terms.keys() <= hinges.keys():
            return None
        support: set[int] = set()
        sum_weights = []
        for literal_sum in hinges:
            if not literal_sum.literal_weights:
                return None
            support.update(literal_sum.literal_weights)
            sum_weights.append(literal_sum.literal_weights)
        if len(support) > 3 or (linear_weights := flatten_terms(terms)) is None:
            return None
        if len(literals := sorted(support.union(linear_weights))) > 3:
            return None
        values = enumerate_subset_sums([linear_weights.get(literal, 0) for literal in literals])
        for weights, (literal_sum, hinge_weights) in zip(sum_weights, hinges.items(), strict=True):
            hinge_values = tabulate_function(
                literal_sum.get_function(hinge_weights, 0),
                tuple([weights.get(literal, 0) for literal in literals]),
            )
            values = list(map(operator.add, values, hinge_values))
        if len(set(values)) > 2:
            return None
        result = PiecewiseExpression(expression.constant, expression.denominator)
        self._add_table(result, literals, tuple(values), 0, {})
        return result

    def _intern_terms(
        self, expression: PiecewiseExpression, lo: int, hi: int
    ) -> PiecewiseExpression:
        """Replace the terms of `expression`, which lies in [lo, hi], by one hash-consed sum."""
        if len(expression.terms) <= 1:
            return expression
        scale = math.gcd(*expression.terms.values())
        terms = (
            expression.terms if scale == 1 else {a: w // scale for a, w in expression.terms.items()}
        )
        literal_sum = self._get_or_add_sum(terms)
        if literal_sum.terms is not terms and literal_sum.terms != terms:
            scale = -scale
        min_value, max_value = (lo, hi) if scale > 0 else (hi, lo)
        min_value = max(literal_sum.lo, -((expression.constant - min_value) // scale))
        max_value = min(literal_sum.hi, (max_value - expression.constant) // scale)
        # Otherwise an assertion fails on every input.
        if min_value <= max_value:
            literal_sum.lo, literal_sum.hi = min_value, max_value
        result = PiecewiseExpression(expression.constant, expression.denominator)
        result.terms[literal_sum] = scale
        return result

    def _get_or_add_sum(self, terms: dict[SymbolicAtom, int]) -> LiteralSum:
        """Return the hash-consed sum that has either `terms` or their negation."""
        # The key is the form whose weights have a positive total. With a total of 0, either may be.
        total = sum(terms.values())
        key = frozenset(terms.items())
        if total < 0 or (total == 0 and key not in self._sums):
            key = frozenset([(atom, -weight) for atom, weight in terms.items()])
        literal_sum = self._sums.get(key)
        if literal_sum is None:
            literal_sum = self._sums[key] = LiteralSum(terms, len(self._sums))
        return literal_sum

    def _digits_to_expression(
        self, digits: Sequence[int], lo: int, hi: int, denominator: int = 1
    ) -> PiecewiseExpression:
        """Return lo + Σ 2^i·digits[i], which must be at most `hi`."""
        expression = PiecewiseExpression(lo, denominator)
        for position, digit in enumerate(digits):
            expression.add_literal(digit, 1 << position)
        return self._intern_terms(expression, lo, hi)

    def _encode_digits(self, expression: PiecewiseExpression, origin: int, width: int) -> list[int]:
        """Return the digits of expression - origin modulo 2^width. It must have no hinges."""
        return self._encode_terms(expression.terms.items(), expression.constant - origin, width)

    def _encode_terms(
        self, terms: Iterable[tuple[SymbolicAtom, int]], constant: int, width: int
    ) -> list[int]:
        """Return the digits of constant + Σ weight·atom modulo 2^width."""
        literals = []
        for atom, weight in terms:
            if not isinstance(atom, LiteralSum):
                literals.append((atom, weight))
            elif (digit_count := width - (weight & -weight).bit_length() + 1) > 0:
                digits, offset, _ = atom.word or self._get_word(atom)
                constant += weight * offset
                literals += [(digit, weight << i) for i, digit in enumerate(digits[:digit_count])]
        return encode_weighted_sum(self.aig, literals, constant, width)

    def _get_word(self, literal_sum: LiteralSum, points: Sequence[int] = ()) -> BinaryWord:
        """Return the cached digits of `literal_sum`. A new word's offset aligns `points`."""
        pending = [literal_sum]
        while literal_sum.word is None:
            top = pending[-1]
            missing = [
                atom for atom in top.terms if isinstance(atom, LiteralSum) and atom.word is None
            ]
            if missing:
                pending += missing
            elif pending.pop().word is None:
                origin = (
                    _select_aligned_origin(top, points) if top is literal_sum and points else top.lo
                )
                digits = self._encode_terms(
                    top.terms.items(), -origin, (top.hi - origin).bit_length()
                )
                top.word = BinaryWord(tuple(digits), origin)
        return literal_sum.word

    def _encode_all_hinges(
        self, expression: PiecewiseExpression, modulus: int
    ) -> PiecewiseExpression:
        """Return an equal expression without hinges, or a congruent one if `modulus` is not 0."""
        if not expression.hinges:
            return expression
        result = PiecewiseExpression(expression.constant, expression.denominator)
        result.terms = {a: w for a, w in expression.terms.items() if a not in expression.hinges}
        for literal_sum, hinge_weights in expression.hinges.items():
            slope = expression.terms.get(literal_sum, 0)
            if not modulus or math.gcd(slope, *hinge_weights.values()) % modulus:
                self._add_hinge_function(result, literal_sum, hinge_weights, slope, modulus)
        return result

    def _add_hinge_function(
        self,
        expression: PiecewiseExpression,
        literal_sum: LiteralSum,
        hinge_weights: HingeWeights,
        slope: int,
        modulus: int,
    ) -> None:
        """Add hinge_weights(sum) + slope·sum to `expression`, as a table, steps or ReLUs."""
        function = literal_sum.get_function(hinge_weights, slope)
        ramps, first_value = function.ramps, function.points[0][1]
        if len(ramps) == 1 and ramps[0][0] + 1 == ramps[0][1]:
            expression.constant += first_value
            expression.add_literal(self._get_step_literal(literal_sum, ramps[0][1]), ramps[0][2])
            return
        if len(hinge_weights) <= 2:
            for start, end, _ in ramps:
                if end - start > 1:
                    self.non_step_sums.add(literal_sum)
        if literal_weights := _get_table_weights(literal_sum):
            values = tabulate_function(function, tuple(literal_weights.values()))
            self._add_table(
                expression, list(literal_weights), values, modulus, literal_sum.table_literals
            )
            return
        expression.constant += first_value
        long_hinges, points, values = function.decompose_into_steps()
        for knot, weight in long_hinges:
            expression.add_expression(self._encode_hinge(literal_sum, knot), weight)
        if points:
            self._add_step_function(expression, literal_sum, points, values, modulus)

    def _add_table(
        self,
        expression: PiecewiseExpression,
        literals: list[int],
        values: tuple[int, ...],
        modulus: int,
        table_literals: dict[int, int],
    ) -> None:
        """Add to `expression` the function of `literals` whose value on row k is `values[k]`.

        `table_literals` caches the literal of each truth table over `literals`.
        """
        offset, weighted_tables = split_into_bit_columns(values, modulus)
        expression.constant += offset
        for weight, table in weighted_tables:
            if table not in table_literals:
                table_literals[table] = synthesize_truth_table(self.aig, table, literals)
            expression.add_literal(table_literals[table], weight)

    def _add_step_function(
        self,
        expression: PiecewiseExpression,
        literal_sum: LiteralSum,
        points: list[int],
        values: tuple[int, ...],
        modulus: int,
    ) -> None:
        """Add to `expression` the digits of `values[k]`, where the sum has reached k `points`."""
        digits, origin, _ = self._get_word(literal_sum, points)
        lo, hi = literal_sum.lo - origin, literal_sum.hi - origin
        offset, weighted_masks = split_into_bit_columns(values, modulus)
        expression.constant += offset
        for weight, mask in weighted_masks:
            changes = mask ^ mask >> 1
            toggles = [point - origin for k, point in enumerate(points) if changes >> k & 1]
            expression.add_literal(
                encode_toggle_function(self.aig, digits, toggles, lo, hi) ^ mask & 1, weight
            )

    def _get_step_literal(self, literal_sum: LiteralSum, threshold: int) -> int:
        """Return the cached literal [sum ≥ threshold], for a `threshold` in (lo, hi]."""
        literal = literal_sum.step_literals.get(threshold)
        if literal is None:
            literal = literal_sum.step_literals[threshold] = self._encode_comparison(
                literal_sum, threshold
            )
        return literal

    def _encode_comparison(self, literal_sum: LiteralSum, threshold: int) -> int:
        """Encode [sum ≥ threshold] as a truth table, an AND, an OR or a comparator."""
        if literal_weights := _get_table_weights(literal_sum):
            sums = enumerate_subset_sums(literal_weights.values())
            table = sum((s >= threshold) << row for row, s in enumerate(sums))
            return synthesize_truth_table(self.aig, table, list(literal_weights))
        literals = [
            a ^ (w < 0) for a, w in literal_sum.terms.items() if not isinstance(a, LiteralSum)
        ]
        if len(literals) == len(literal_sum.terms):
            lo, hi = compute_term_bounds(literal_sum.terms)
            min_weight = min(map(abs, literal_sum.terms.values()))
            if threshold > hi - min_weight:
                return self.aig.create_nary_and(literals)
            if threshold <= lo + min_weight:
                return self.aig.create_nary_or(literals)
        digits, origin, _ = self._get_word(literal_sum, [threshold])
        return encode_toggle_function(
            self.aig, digits, [threshold - origin], literal_sum.lo - origin, literal_sum.hi - origin
        )

    def _encode_hinge(self, literal_sum: LiteralSum, knot: int) -> PiecewiseExpression:
        """Return relu(sum - knot) as a collapsed expression."""
        hinge = PiecewiseExpression()
        if knot <= literal_sum.lo:
            hinge.constant, hinge.terms[literal_sum] = -knot, 1
        if not literal_sum.lo < knot < literal_sum.hi:
            return hinge
        if knot not in literal_sum.hinge_expressions:
            is_nonnegative = self._get_step_literal(literal_sum, knot)
            digits = self._encode_terms(
                [(literal_sum, 1)], -knot, (literal_sum.hi - knot).bit_length()
            )
            masked_digits = [self.aig.create_and(is_nonnegative, digit) for digit in digits]
            literal_sum.hinge_expressions[knot] = self._digits_to_expression(
                masked_digits, 0, literal_sum.hi - knot
            )
        return literal_sum.hinge_expressions[knot]


def compute_integer_threshold(slope: int, constant: int) -> int:
    """Return the integer s at which [slope·s + constant ≥ 0] differs from its value at s - 1."""
    return -(constant // slope) if slope > 0 else constant // -slope + 1


def _absorb_terms_into_sums(expression: PiecewiseExpression) -> PiecewiseExpression:
    """Where `expression` contains all terms of a sum that it has hinges on, use that sum."""
    if not expression.terms:
        return expression
    result = expression
    for literal_sum in expression.hinges:
        atom = next(iter(literal_sum.terms))
        if atom not in result.terms:
            continue
        ratio = result.terms[atom] // literal_sum.terms[atom]
        if ratio and all(result.terms.get(a) == ratio * w for a, w in literal_sum.terms.items()):
            if result is expression:
                result = PiecewiseExpression(expression.constant, expression.denominator)
                result.terms, result.hinges = dict(expression.terms), expression.hinges
            for atom in literal_sum.terms:
                del result.terms[atom]
            result.add_atom(literal_sum, ratio)
    return result


def _get_table_weights(literal_sum: LiteralSum) -> dict[int, int] | None:
    """Return the sum's literal weights if a truth table is cheaper than an adder, or None."""
    literal_weights = literal_sum.literal_weights
    if literal_weights and (
        len(literal_weights) <= 4 or len(set(map(abs, literal_weights.values()))) > 1
    ):
        return literal_weights
    return None


def _select_aligned_origin(literal_sum: LiteralSum, points: Sequence[int]) -> int:
    """Return an origin ≤ lo, relative to which `points` are multiples of a large power of two.

    A single threshold then becomes the top digit, and a carry's step function the top few digits.
    """
    first = points[0]
    if spacing := math.gcd(*[point - first for point in points]):
        period = spacing & -spacing
    else:
        period = 1 << (max(first - literal_sum.lo, literal_sum.hi + 1 - first) - 1).bit_length()
    return literal_sum.lo - (literal_sum.lo - first) % period
