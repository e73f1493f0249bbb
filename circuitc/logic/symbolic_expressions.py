"""The symbolic values that the bit-blaster propagates between nodes, and their bounds.

A hinge, relu(sum - knot), is not a bit, and does not justify an adder and a sign test of its own.
Hinges therefore stay symbolic until their value is needed. By then all hinges on one sum have
merged into one piecewise linear function, which is usually a short step function.
"""

from collections.abc import Mapping
from typing import Any

from gmpy2 import mpq

from circuitc.logic.hinge_functions import HingeFunction, get_hinge_function
from circuitc.logic.words import BinaryWord

# An even literal, or a sum.
type SymbolicAtom = int | LiteralSum
# The function s ↦ Σ weight·relu(s - knot) of an integer, as knot -> weight.
type HingeWeights = dict[int, int]

MAX_TABLE_INPUTS = 6


class LiteralSum:
    """A hash-consed Σ weight·atom, which always lies in [lo, hi].

    `literal_weights` is the same sum over literals only, or None if there are too many. The other
    fields are lazy caches: `word` holds the digits, `step_literals` and `hinge_expressions` map t
    to [sum ≥ t] and relu(sum - t), and `table_literals` maps a truth table over `literal_weights`
    to its literal.
    """

    __slots__ = (
        "hi",
        "hinge_expressions",
        "literal_weights",
        "lo",
        "serial",
        "step_literals",
        "table_literals",
        "terms",
        "word",
    )

    def __init__(self, terms: dict[SymbolicAtom, int], serial: int) -> None:
        self.terms = terms
        self.serial = serial
        self.lo, self.hi = compute_term_bounds(terms)
        self.literal_weights = flatten_terms(terms)
        self.word: BinaryWord | None = None
        self.step_literals: dict[int, int] = {}
        self.table_literals: dict[int, int] = {}
        self.hinge_expressions: dict[int, PiecewiseExpression] = {}

    def get_function(self, hinge_weights: HingeWeights, slope: int) -> HingeFunction:
        """Return the function s ↦ hinge_weights(s) + slope·s on [lo, hi]."""
        return get_hinge_function(tuple(hinge_weights.items()), slope, self.lo, self.hi)


def flatten_terms(terms: Mapping[SymbolicAtom, int]) -> dict[int, int] | None:
    """Return `terms` as a sum over literals only, or None if it exceeds MAX_TABLE_INPUTS."""
    if len(terms) > MAX_TABLE_INPUTS:
        return None
    literal_weights: dict[int, int] = {}
    for atom, weight in terms.items():
        if not isinstance(atom, LiteralSum):
            literal_weights[atom] = literal_weights.get(atom, 0) + weight
        elif atom.literal_weights is None:
            return None
        else:
            for literal, factor in atom.literal_weights.items():
                literal_weights[literal] = literal_weights.get(literal, 0) + weight * factor
    return literal_weights if len(literal_weights) <= MAX_TABLE_INPUTS else None


class PiecewiseExpression:
    """(constant + Σ weight·atom + Σ hinges(sum)) / denominator, with integer coefficients.

    The methods operate on the numerator. An expression must not be modified once it is a node's
    value.
    """

    __slots__ = ("constant", "denominator", "hinges", "terms")

    def __init__(self, constant: int = 0, denominator: int = 1) -> None:
        self.constant = constant
        self.denominator = denominator
        self.terms: dict[SymbolicAtom, int] = {}
        self.hinges: dict[LiteralSum, HingeWeights] = {}

    def add_atom(self, atom: SymbolicAtom, weight: int) -> None:
        if total := self.terms.get(atom, 0) + weight:
            self.terms[atom] = total
        else:
            self.terms.pop(atom, None)

    def add_literal(self, literal: int, weight: int) -> None:
        if literal & 1:
            self.constant += weight
            weight = -weight
        if literal > 1:
            self.add_atom(literal & ~1, weight)

    def add_hinge(self, literal_sum: LiteralSum, knot: int, weight: int) -> None:
        """Add weight·relu(sum - knot)."""
        merged = self.hinges.get(literal_sum)
        if merged is None:
            if weight:
                self.hinges[literal_sum] = {knot: weight}
        elif total := merged.get(knot, 0) + weight:
            merged[knot] = total
        else:
            merged.pop(knot, None)
            if not merged:
                del self.hinges[literal_sum]

    def add_expression(self, other: PiecewiseExpression, weight: int) -> None:
        self.constant += weight * other.constant
        for atom, factor in other.terms.items():
            self.add_atom(atom, weight * factor)
        for literal_sum, hinge_weights in other.hinges.items():
            merged = self.hinges.setdefault(literal_sum, {})
            for knot, factor in hinge_weights.items():
                if total := merged.get(knot, 0) + weight * factor:
                    merged[knot] = total
                else:
                    merged.pop(knot, None)
            if not merged:
                del self.hinges[literal_sum]

    @property
    def is_single_gate(self) -> bool:
        """Whether this has at most two hinges on one sum, like the value of one ReLU or step."""
        if len(self.hinges) != 1:
            return False
        ((literal_sum, hinge_weights),) = self.hinges.items()
        return len(hinge_weights) <= 2 and len(self.terms) == (literal_sum in self.terms)

    def compute_bounds(self) -> tuple[int, int]:
        """Return bounds that are exact for each sum's hinges, and treat the sums as independent."""
        terms = self.terms
        lo = hi = self.constant
        if self.hinges:
            terms = terms.copy()
            for literal_sum, hinge_weights in self.hinges.items():
                function = literal_sum.get_function(hinge_weights, terms.pop(literal_sum, 0))
                lo, hi = lo + function.min_value, hi + function.max_value
        return compute_term_bounds(terms, lo, hi) if terms else (lo, hi)

    def compute_relaxed_bounds(self) -> tuple[int, int]:
        """Return bounds that account for cancellation between hinges and the terms of their sum.

        For any slope m, f(s) = (f(s) + m·s) - m·s. The first part has exact bounds, and m is chosen
        so that the second cancels the most terms. This proves that a column, plus its carry in,
        minus twice its carry out, is a bit.
        """
        terms: dict[SymbolicAtom, Any] = self._expand_sums()  # rational once a slope is taken out
        lo = hi = self.constant
        for literal_sum in sorted(self.hinges, key=lambda literal_sum: -literal_sum.serial):
            slope = terms.pop(literal_sum, 0)
            ratio_counts: dict[Any, int] = {}
            for atom, weight in literal_sum.terms.items():
                if outer := terms.get(atom):
                    ratio = mpq(outer, weight) if outer % weight else outer // weight
                    ratio_counts[ratio] = ratio_counts.get(ratio, 0) + 1
            if ratio_counts:
                ratio = max(ratio_counts, key=lambda ratio: (ratio_counts[ratio], -abs(ratio)))
                slope += ratio
                for atom, weight in literal_sum.terms.items():
                    terms[atom] = terms.get(atom, 0) - ratio * weight
            function = literal_sum.get_function(self.hinges[literal_sum], slope)
            lo, hi = lo + function.min_value, hi + function.max_value
        lo, hi = compute_term_bounds(terms, lo, hi)
        return -int(-lo // 1), int(hi // 1)

    def _expand_sums(self) -> dict[SymbolicAtom, int]:
        """Return the terms, with each sum that no hinge reads replaced by its own terms."""
        terms = dict(self.terms)
        sums = [atom for atom in terms if isinstance(atom, LiteralSum) and atom not in self.hinges]
        hinge_atoms = (
            {atom for literal_sum in self.hinges for atom in literal_sum.terms} if sums else ()
        )
        for atom in sums:
            if atom not in hinge_atoms:
                factor = terms.pop(atom)
                for inner, weight in atom.terms.items():
                    terms[inner] = terms.get(inner, 0) + factor * weight
        return terms


def compute_term_bounds(
    terms: Mapping[SymbolicAtom, int], lo: int = 0, hi: int = 0
) -> tuple[int, int]:
    """Return bounds on the sum of `terms` and a number in [lo, hi]."""
    for atom, weight in terms.items():
        if not isinstance(atom, LiteralSum):
            if weight < 0:
                lo += weight
            else:
                hi += weight
        elif weight < 0:
            lo, hi = lo + weight * atom.hi, hi + weight * atom.lo
        else:
            lo, hi = lo + weight * atom.lo, hi + weight * atom.hi
    return lo, hi
