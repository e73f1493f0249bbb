"""Check a certificate that two circuits are equal: python -I -S checker.py A.json B.json PROOF

Exit status: 0 equal, 1 rejected, 2 a file cannot be read, 3 equal if the listed claims hold.

This is the only file that a proof depends on. It needs Python 3.11 and the standard library.
docs/reference/certificates.md specifies the format and the rules.

An accepted certificate shows that A and B have equal outputs, and that every range declared in
either circuit holds, on each input in A's input domain that satisfies the listed claims. The domain
is given by the ranges of A's real inputs. A claim is any other range of A that the certificate
assumes. No range of B is ever assumed.

The nodes of A, of B and of the certificate enter one numbering, in which node 0 is the constant 1.
For each node the checker stores a definition, an interval, and an affine relation to the root of
its equivalence class. The invariant is that all of these are true on each such input. A step adds
a fact only after a rule has derived it in exact arithmetic; the only floats are ±inf.

Sections:
    1. Errors and the work budget
    2. Exact numbers: rationals and sums of square roots
    3. Intervals and linear forms
    4. Reading circuits
    5. The proof state, `Checker`
    6. The rules `ramps` and `curves`: piecewise-linear normal forms
    7. The rule `table`: exhaustive evaluation
    8. The rule `halves`: meet in the middle
    9. The rule `search`: branch and bound
    10. The rule `hinges`: substitution from the goal backward
    11. Reading certificates, and the command line
"""

from __future__ import annotations

import json
import re
import sys
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, lru_cache, total_ordering
from itertools import accumulate, islice, pairwise, product
from math import gcd, inf, isqrt, lcm, prod
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, NoReturn, Protocol, TypeAlias, TypeVar

# A float is always a bound of ±inf. Each `type: ignore` below marks a value that an invariant
# confines to part of this union, such as the finite rational bounds of an integer interval.
Number: TypeAlias = "int | Fraction | RadicalSum | float"
Terms: TypeAlias = Iterable[tuple[int, Number]]  # Pairs (node, weight).
TermTuple: TypeAlias = tuple[tuple[int, Number], ...]
Nodes: TypeAlias = Sequence[int]
WeightMap: TypeAlias = dict[int, Number]  # A linear form: the nonzero weights by node.
AffineRelation: TypeAlias = tuple[int, Number, Number]  # (node, scale, offset): scale·node + offset
# (lo, hi, denominator). If the denominator is not 0, the value is a multiple of 1/denominator.
# The bounds are never irrational, and a node that has a denominator has finite bounds.
IntervalTuple: TypeAlias = tuple[Number, Number, int]
Parts: TypeAlias = Sequence[tuple[int, "Number | None"]]  # The hint `parts`: pairs (node, share).
JsonValue: TypeAlias = Any  # Decoded JSON that has not been validated.
Key = TypeVar("Key")

VERSION = 2  # Version 1 lacks the rule `hinges`.
BIT, REAL, STEP, RELU, LINEAR = range(5)  # `op > REAL` tests that a node is not an input.
OP_NAMES = ("bit", "real", "step", "relu", "linear")
UNBOUNDED: IntervalTuple = -inf, inf, 0
BIT_VALUES: IntervalTuple = 0, 1, 1

MAX_STEP_WORK = 1 << 25  # A unit of work is about one addition.
MAX_STORED_BITS = 1 << 32
MAX_RADICAL_TERMS = 4096
MAX_NUMBER_LENGTH = 1 << 22
MAX_LINE_BYTES = 1 << 28
MAX_SPLITS = 16
MAX_HALVES_LEAVES = 40
TABLE_BLOCK_ROWS = 4096  # The rows that `table` evaluates in parallel, and the values of one leaf.
BINARY_BLOCK_LEAVES = 13  # The same for a table of bits and integers: 2^13 rows.
SMALL_INTEGER_LIMIT = 1 << 256  # Smaller integers are not counted against MAX_STORED_BITS.
MIN_SMALL_INTEGER = -SMALL_INTEGER_LIMIT


# 1. Errors and the work budget ====================================================================

# Python raises these when input has the wrong structure. Each one rejects the input.
MALFORMED_INPUT_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


class ProofRejectedError(Exception):
    """The certificate does not prove its statement, or an input is invalid."""


class BudgetExceededError(ProofRejectedError):
    """A step needs more operations than its work budget allows, so it is not checked."""


def require(condition: object, message: str) -> None:
    """Raise ProofRejectedError with `message` unless `condition` is true."""
    if not condition:
        raise ProofRejectedError(message)


@dataclass(slots=True)
class WorkBudget:
    """Bounds the time and the memory that one step can use."""

    remaining: int

    def spend_work(self, amount: int) -> None:
        self.remaining -= amount
        if self.remaining < 0:
            raise BudgetExceededError("the step exceeds its work budget")


def format_number(number: Number) -> str:
    """Format `number` for a message. A long or irrational number is only described."""
    if isinstance(number, RadicalSum):
        return "an irrational number"
    bit_count = count_bits([number])
    return str(number) if bit_count <= 512 else f"a number of {bit_count} bits"


def format_bounds(lo: Number, hi: Number) -> str:
    return f"[{format_number(lo)}, {format_number(hi)}]"


def format_interval(interval: IntervalTuple) -> str:
    lo, hi, denominator = interval
    if denominator == 1:
        return f"the integers in {format_bounds(lo, hi)}"
    return format_bounds(lo, hi)


# 2. Exact numbers =================================================================================


@total_ordering
@dataclass(frozen=True)
class RadicalSum:
    """An irrational number Σ coefficient·√radicand, as sorted pairs (radicand, coefficient).

    No two radicands have a square ratio, so the roots are linearly independent over the rationals.
    Hence the representation is unique and the value is never 0. `sum_radicals` builds it.
    """

    terms: tuple[tuple[int, Number], ...]

    def __add__(self, other: Number) -> Number:
        return sum_radicals(self.terms + get_radical_terms(other))

    def __mul__(self, other: Number) -> Number:
        other_terms = get_radical_terms(other)
        if len(self.terms) * len(other_terms) > 16 * MAX_RADICAL_TERMS:
            raise ProofRejectedError(
                f"a product of {len(self.terms)} by {len(other_terms)} square roots has more than"
                f" {16 * MAX_RADICAL_TERMS} terms"
            )
        # c·√r · d·√s = c·d·g·√(r·s/g²), where g = gcd(r, s).
        pairs = product(self.terms, other_terms)
        return sum_radicals(
            (r * s // gcd(r, s) ** 2, c * d * gcd(r, s)) for (r, c), (s, d) in pairs
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Number:
        return self * -1

    def __sub__(self, other: Number) -> Number:
        return self + -other

    def __rsub__(self, other: Number) -> Number:
        return -self + other

    def __lt__(self, other: Number) -> bool:
        """Refine an enclosure of the difference until it determines the sign."""
        if isinstance(other, float):
            return other > 0
        difference, precision = self - other, 32
        while True:
            lo, hi = compute_enclosure(difference, precision)
            if not lo < 0 <= hi:
                return hi < 0
            precision *= 2


def get_radical_terms(number: Number) -> tuple[tuple[int, Number], ...]:
    """Return `number` as pairs (radicand, coefficient). A rational has the radicand 1."""
    return number.terms if isinstance(number, RadicalSum) else ((1, number),)


def sum_radicals(pairs: Iterable[tuple[int, Number]]) -> Number:
    """Return Σ coefficient·√radicand over `pairs`, as a rational if no root remains."""
    normalized_pairs = []
    for radicand, coefficient in pairs:
        representative, factor = normalize_radicand(radicand)
        normalized_pairs.append((representative, coefficient * factor))
    terms: WeightMap = add_terms({}, normalized_pairs)
    if len(terms) > MAX_RADICAL_TERMS:
        raise ProofRejectedError(
            f"a number has {len(terms)} square roots, and the limit is {MAX_RADICAL_TERMS}"
        )
    if terms.keys() - {1}:
        return RadicalSum(tuple(sorted(terms.items())))
    return terms.get(1, 0)


_HASH_PRIMES = 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47
# One radicand for each square class seen so far, in buckets by quadratic characters.
_representatives: dict[tuple[int, ...], list[int]] = {(1,) * len(_HASH_PRIMES): [1]}


@cache
def normalize_radicand(radicand: int) -> tuple[int, Number]:
    """Return (representative, factor) such that √radicand = factor·√representative.

    Radicands whose ratio is a rational square get the same representative, without factoring. They
    share a bucket because, for each prime p, their p-free parts have the same Legendre symbol.
    """
    p_free_parts = (
        (radicand // gcd(radicand, p ** radicand.bit_length()), p) for p in _HASH_PRIMES
    )
    characters = tuple(pow(part, p // 2, p) for part, p in p_free_parts)
    bucket = _representatives.setdefault(characters, [])
    for representative in bucket:
        root = isqrt(radicand * representative)
        if root**2 == radicand * representative:
            return representative, divide_exactly(root, representative)
    bucket.append(radicand)
    return radicand, 1


def compute_enclosure(number: Number, precision: int = 128) -> tuple[Number, Number]:
    """Return rationals lo ≤ `number` ≤ hi, rounding each root to a multiple of 2^-`precision`."""
    if not isinstance(number, RadicalSum):
        return number, number
    lo = 0
    for radicand, coefficient in number.terms:
        numerator, denominator = coefficient.as_integer_ratio()  # type: ignore[union-attr]
        magnitude = isqrt(((numerator**2 * radicand) << (2 * precision)) // denominator**2)
        lo += magnitude if numerator > 0 else -magnitude - 1
    return Fraction(lo, 1 << precision), Fraction(lo + len(number.terms), 1 << precision)


def divide_exactly(dividend: Number, divisor: Number) -> Number:
    """Divide by a nonzero rational. An integer quotient has the type int."""
    if type(dividend) is int and type(divisor) is int and divisor:
        return Fraction(dividend, divisor) if dividend % divisor else dividend // divisor
    if not divisor or isinstance(divisor, RadicalSum):
        raise ProofRejectedError(f"the step divides by {format_number(divisor)}")
    if isinstance(dividend, float):
        return dividend if divisor > 0 else -dividend
    quotient = dividend * Fraction(1, divisor)  # type: ignore[arg-type]
    if isinstance(quotient, (RadicalSum, float)) or quotient.denominator != 1:
        return quotient
    return quotient.numerator


def count_bits(numbers: Collection[Number]) -> int:
    """Return the total size of `numbers` in bits. A square root counts 512, and ±inf counts 0."""
    with suppress(TypeError):  # This is the fast path for integers.
        return sum(map(int.bit_length, numbers))  # type: ignore[arg-type]
    bit_count = 0
    for number in numbers:
        if isinstance(number, float):
            continue
        for radicand, coefficient in get_radical_terms(number):
            numerator, denominator = coefficient.as_integer_ratio()  # type: ignore[union-attr]
            bit_count += numerator.bit_length() + denominator.bit_length()
            if radicand > 1:
                bit_count += 512
    return bit_count


_COEFFICIENT = r"(\d+)(?:/(0*[1-9]\d*))?(?:\*(?=sqrt)|\Z)"  # followed by "*sqrt" or by nothing
# The groups are the sign, the numerator, the denominator and the radicand.
_TERM = re.compile(rf"(-?)(?:{_COEFFICIENT})?(?:sqrt\(([1-9]\d{{0,4000}})\))?", re.ASCII)


def parse_number(text: object) -> Number:
    """Parse a JSON integer, or a string such as "-3/2" or "2*sqrt(3) - 1"."""
    if type(text) is int:
        return text
    if type(text) is not str:
        raise ProofRejectedError(
            f"a number must be an integer or a string, but has the type {type(text).__name__}"
        )
    if len(text) >= MAX_NUMBER_LENGTH:
        raise ProofRejectedError(
            f"a number has {len(text)} characters, and must have fewer than {MAX_NUMBER_LENGTH}"
        )
    pairs = []
    for term in text.replace(" - ", " + -").split(" + "):
        match = _TERM.fullmatch(term)
        if not match or not (match[2] or match[4]):
            raise ProofRejectedError(f"{term[:40]!r} is not a number")
        numerator, denominator, radicand = (
            parse_integer(digits or "1") for digits in match.groups()[1:]
        )
        if match[1]:
            numerator = -numerator
        pairs.append((radicand, divide_exactly(numerator, denominator)))
    return sum_radicals(pairs)


def parse_integer(digits: str) -> int:
    """Parse decimal `digits` by halves, since `int` rejects more than 4,300 digits."""
    half = len(digits) // 2
    if half < 2000:
        return int(digits)
    return parse_integer(digits[:-half]) * 10**half + parse_integer(digits[-half:])


# 3. Intervals and linear forms ====================================================================


class IntervalLookup(Protocol):
    """Anything that gives the interval of a node by its index."""

    def __getitem__(self, node: int, /) -> IntervalTuple: ...


def compute_sum_interval(terms: Terms, bias: Number, intervals: IntervalLookup) -> IntervalTuple:
    """Return an interval of bias + Σ weight·node, given the `intervals` of the nodes."""
    lo: Number
    hi: Number
    if type(bias) is int:
        lo, hi, denominator = bias, bias, 1
    else:
        lo, hi = compute_enclosure(bias)
        denominator = compute_product_denominator(bias, 1)
    for node, weight in terms:
        node_lo, node_hi, node_denominator = intervals[node]
        if node_denominator == 1 == denominator and type(weight) is int:
            lo += weight * (node_lo if weight > 0 else node_hi)
            hi += weight * (node_hi if weight > 0 else node_lo)
        elif weight:
            if weight < 0:
                node_lo, node_hi, weight = -node_hi, -node_lo, -weight
            factors = compute_enclosure(weight)
            # lcm(0, n) is 0, so the sum has a denominator only if every term has one.
            denominator = lcm(denominator, compute_product_denominator(weight, node_denominator))
            lo = -inf if -inf in (lo, node_lo) else lo + min(x * node_lo for x in factors)
            hi = inf if inf in (hi, node_hi) else hi + max(x * node_hi for x in factors)
    return lo, hi, denominator


def compute_product_denominator(weight: Number, denominator: int) -> int:
    """Return the denominator of `weight` times a multiple of 1/`denominator`, or 0 if none."""
    if not denominator or isinstance(weight, RadicalSum):
        return 0
    return Fraction(weight, denominator).denominator  # type: ignore[arg-type]


def compute_hull(values: list[Number]) -> tuple[Number, Number]:
    """Return a rational lower bound and a rational upper bound of `values`."""
    return compute_enclosure(min(values))[0], compute_enclosure(max(values))[1]


def intersect_intervals(first: IntervalTuple, second: IntervalTuple) -> IntervalTuple:
    """Return the intersection, with its bounds rounded inward to multiples of 1/denominator."""
    lo = second[0] if second[0] > first[0] else first[0]
    hi = second[1] if second[1] < first[1] else first[1]
    denominator = gcd(first[2], second[2])
    if type(lo) is int and type(hi) is int:
        return lo, hi, denominator
    if not denominator or lo == -inf or hi == inf:
        return lo, hi, 0
    lo_numerator = -(-lo * denominator // 1)  # type: ignore[operator]  # the ceiling
    hi_numerator = hi * denominator // 1  # type: ignore[operator]  # the floor
    return (
        divide_exactly(lo_numerator, denominator),
        divide_exactly(hi_numerator, denominator),
        denominator,
    )


def add_terms(
    form: dict[Key, Number], terms: Iterable[tuple[Key, Number]], factor: Number = 1
) -> dict[Key, Number]:
    """Add `factor` times `terms` to `form` in place, drop the zero weights, and return `form`."""
    for key, weight in terms:
        if total := form.get(key, 0) + weight * factor:
            form[key] = total
        else:
            form.pop(key, None)
    return form


def apply_activation(op: int, z: Number) -> Number:
    if op == STEP:
        return int(z >= 0)
    if op == RELU:
        return max(z, 0)
    return z


# 4. Reading circuits ==============================================================================


# (op, fanins, weights, bias, declared range, label): an input named `label`, or
# op(bias + Σ weight·fanin). Fan-ins are indices in the node's circuit. A declared range (lo, hi)
# states that the node is an integer in [lo, hi].
CheckerNode: TypeAlias = tuple[
    int, Nodes, Sequence[Number], Number, tuple[int, int] | None, str | None
]


class CheckerCircuit(NamedTuple):
    """A circuit's nodes in topological order, and its outputs as pairs (name, node index)."""

    node_count: int
    nodes: Iterator[CheckerNode]
    outputs: list[tuple[str, int]]


def validate_nodes(nodes: JsonValue, node_count: int) -> list[int]:
    """Check that `nodes` is a list of integers in [0, `node_count`), and return it."""
    if type(nodes) is not list:
        raise ProofRejectedError(f"expected a list of nodes, but got {type(nodes).__name__}")
    for node in nodes:
        if type(node) is not int or not 0 <= node < node_count:
            raise ProofRejectedError(
                f"{node!r:.40} is not the index of one of the {node_count} preceding nodes"
            )
    return nodes


def _build_object(pairs: list[tuple[str, JsonValue]]) -> dict[str, JsonValue]:
    fields = dict(pairs)
    if len(fields) != len(pairs):
        key = find_duplicate(key for key, _ in pairs)
        raise ProofRejectedError(f"a JSON object has the duplicate key {key!r:.40}")
    return fields


def find_duplicate(names: Iterable[str | None]) -> str | None:
    """Return the first of `names` that equals an earlier one, or None."""
    seen_names = set()
    for name in names:
        if name in seen_names:
            return name
        seen_names.add(name)
    return None


def _reject_float(text: str) -> NoReturn:
    raise ProofRejectedError(f"the JSON number {text[:40]} must be an integer")


_decode_json = json.JSONDecoder(
    object_pairs_hook=_build_object, parse_float=_reject_float, parse_constant=_reject_float
).decode


def _get_field(entry: JsonValue, key: str, expected_type: type, *default: object) -> JsonValue:
    """Return entry[key], or `default` if absent. The type is exact, so a bool is not an int."""
    value = entry.get(key, *default)
    if type(value) is not expected_type and (key in entry or not default):
        raise ProofRejectedError(f'"{key}" must have the type {expected_type.__name__}')
    return value


def read_circuit(path: str) -> CheckerCircuit:
    """Read the JSON circuit at `path`, in the form that `circuitc convert` writes."""
    document = _decode_json(Path(path).read_text("utf-8-sig"))
    version = _get_field(document, "version", int)
    if (document["format"], version) != ("circuitc", 1):
        raise ProofRejectedError(
            f"expected the format 'circuitc', version 1, but got {document['format']!r:.40},"
            f" version {format_number(version)}"
        )
    parse_cached = cache(parse_number)
    nodes: list[CheckerNode] = []
    for index, entry in enumerate(_get_field(document, "nodes", list)):
        try:
            nodes.append(_parse_node(entry, index, parse_cached))
        except ProofRejectedError as error:
            raise ProofRejectedError(f"node {index}: {error}") from None
    entries = _get_field(document, "outputs", list)
    outputs = [(_get_field(entry, "name", str), entry["node"]) for entry in entries]
    name = find_duplicate(label for op, *_, label in nodes if op <= REAL)
    require(name is None, f"two inputs have the name {name!r}")
    name = find_duplicate(name for name, _ in outputs)
    require(name is None, f"two outputs have the name {name!r}")
    validate_nodes([node for _, node in outputs], len(nodes))
    return CheckerCircuit(len(nodes), iter(nodes), outputs)


def _parse_node(entry: JsonValue, index: int, parse: Callable[[JsonValue], Number]) -> CheckerNode:
    """Validate the JSON object `entry` as node `index`, reading its numbers with `parse`."""
    op = OP_NAMES.index(entry["op"])
    fanins = validate_nodes(entry.get("sources", []), index)
    weights = list(map(parse, _get_field(entry, "weights", list, [])))
    bias = parse(entry.get("bias", 0))
    require(not _get_field(entry, "trainable", bool, None), "a trainable node has no fixed weights")
    if len(fanins) != len(weights):
        raise ProofRejectedError(f"it has {len(fanins)} sources but {len(weights)} weights")
    require(op > REAL or not (fanins or bias), "an input has sources or a bias")
    declared_range = None
    bounds = _get_field(entry, "range", list, None)
    if bounds is not None:
        require(len(bounds) == 2, "a range must have two bounds")
        lo, hi = map(parse_number, bounds)
        if type(lo) is not int or type(hi) is not int or lo > hi:
            raise ProofRejectedError(
                f"the range {format_bounds(lo, hi)} is not two integers in ascending order"
            )
        declared_range = lo, hi
    label = _get_field(entry, "label", str, None) if op > REAL else _get_field(entry, "name", str)
    return op, fanins, weights, bias, declared_range, label


# 5. The proof state ===============================================================================


class NodeDefinition(NamedTuple):
    """The node equals op(z), where z = bias + Σ weight·node over `terms`, and lo ≤ z ≤ hi."""

    op: int
    terms: TermTuple
    bias: Number
    lo: Number
    hi: Number


# (side, index, bounds, label): circuit `side` (0 for A, 1 for B) declares a range for its node.
RangeDeclaration: TypeAlias = tuple[int, int, tuple[int, int], str | None]


class ProofConclusion(NamedTuple):
    """The circuits are equal on the inputs in `input_domain` on which A's `claims` hold.

    `input_domain` maps the name of each restricted real input of A to (lo, hi): that input is an
    integer in [lo, hi]. `claims` holds the labels of the other ranges that were assumed.
    """

    claims: list[str]
    input_domain: dict[str, tuple[int, int]]


class Checker:
    """The facts that have been proved about the nodes that have entered.

    Nodes that are affine functions of one another form a class in a union-find structure. The
    constants are the class of node 0. `enter_nodes`, `define_node`, `assume_range`, `check_bound`
    and `check_equality` each add a true fact or raise ProofRejectedError.
    """

    def __init__(self, a: CheckerCircuit, b: CheckerCircuit) -> None:
        self.circuits = a, b
        self.version = VERSION
        self.max_step_work = MAX_STEP_WORK
        # These three lists are indexed by node. The parent reference of a root is None.
        self.definitions = [NodeDefinition(BIT, (), 0, 1, 1)]
        self.intervals: list[IntervalTuple] = [(1, 1, 1)]
        self.parent_refs: list[AffineRelation | None] = [None]
        # For A and for B, these map a node's index in its circuit, or an input's name, to its node.
        self.entered_nodes: tuple[list[int], list[int]] = [], []
        self._inputs: tuple[dict[str | None, int], dict[str | None, int]] = {}, {}
        self._declared_ranges: dict[int, RangeDeclaration] = {}
        self._conclusion = ProofConclusion([], {})
        # Maps a canonical (op, terms, bias) to its value in terms of an existing node.
        self._strash_table: dict[tuple[int, Terms, Number], AffineRelation] = {}
        self._stored_bits = 0
        self._latest_single_term: TermTuple = ((0, 0),)  # Consecutive gates on one root share it.

    def replace_b(self, b: CheckerCircuit) -> None:
        """Go on to compare A with another circuit. The facts about the earlier B stay true."""
        self.circuits = self.circuits[0], b
        self.entered_nodes = self.entered_nodes[0], []
        self._inputs = self._inputs[0], {}

    def find_root(self, node: int) -> AffineRelation:
        """Return (root, scale, offset) with node = scale·root + offset, compressing the path.

        A constant has the root 0 and the scale 0.
        """
        parent_ref = self.parent_refs[node]
        if not parent_ref:
            return (node, 1, 0) if node else (0, 0, 1)
        if parent_ref[0] and parent_ref[1] and not self.parent_refs[parent_ref[0]]:
            return parent_ref
        path = []
        while parent_ref and self.parent_refs[parent_ref[0]]:
            path.append((node, parent_ref[1], parent_ref[2]))
            node, parent_ref = parent_ref[0], self.parent_refs[parent_ref[0]]
        root, scale, offset = parent_ref or (node, 1, 0)
        for child, child_scale, child_offset in reversed(path):
            scale, offset = child_scale * scale, child_scale * offset + child_offset
            self.parent_refs[child] = root, scale, offset
        return (root, scale, offset) if root and scale else (0, 0, scale + offset)

    def resolve_terms(self, terms: Terms, bias: Number) -> tuple[WeightMap, Number]:
        """Rewrite bias + Σ weight·node over non-constant roots, and return (form, bias)."""
        form: WeightMap = {}
        parent_refs = self.parent_refs
        for node, weight in terms:
            if parent_ref := parent_refs[node]:
                if parent_refs[parent_ref[0]]:
                    parent_ref = self.find_root(node)
                node, scale, offset = parent_ref
                bias, weight = bias + weight * offset, weight * scale
            form[node] = form[node] + weight if node in form else weight
        if 0 in form:
            bias += form.pop(0)
        if not all(form.values()):
            form = {node: weight for node, weight in form.items() if weight}
        return form, bias

    def get_interval(self, node: int) -> IntervalTuple:
        """Return the interval of `node`, intersected with the one that its root implies."""
        interval = self.intervals[node]
        if not self.parent_refs[node]:
            return interval
        root, scale, offset = self.find_root(node)
        implied = self.intervals[root]
        if scale != 1 or offset:
            implied = compute_sum_interval([(root, scale)], offset, self.intervals)
        return implied if implied == interval else intersect_intervals(implied, interval)

    def is_integer_within(self, node: int, lo: int, hi: int) -> bool:
        node_lo, node_hi, denominator = self.get_interval(node)
        return denominator == 1 and lo <= node_lo and node_hi <= hi

    def enter_nodes(self, side: int, count: int) -> Iterator[int]:
        """Lazily add the next `count` nodes of A (`side` 0) or B (1), and yield their numbers.

        A declared range is recorded as an obligation, and is not used as a fact.
        """
        circuit, entered = self.circuits[side], self.entered_nodes[side]
        if len(entered) + count > circuit.node_count:
            raise ProofRejectedError(
                f"{'AB'[side]} has no more nodes after all {circuit.node_count} have entered"
            )
        for op, fanins, weights, bias, declared_range, label in islice(circuit.nodes, count):
            if op > REAL:
                node = self.define_node(op, fanins, weights, bias, entered)
            else:
                node = self._enter_input(side, op, label)
            if declared_range:
                self._declared_ranges[node] = side, len(entered), declared_range, label
            entered.append(node)
            yield node

    def _enter_input(self, side: int, op: int, name: str | None) -> int:
        """Add an input of A as a free variable, or an input of B as a copy of A's input."""
        if side:
            input_of_a = self._inputs[0].get(name, 0)
            if not input_of_a or self.definitions[input_of_a].op != op:
                raise ProofRejectedError(f"A lacks the {OP_NAMES[op]} input {name!r}")
            node = self.define_node(LINEAR, [input_of_a], [1], 0)
        else:
            node, interval = len(self.parent_refs), BIT_VALUES if op == BIT else UNBOUNDED
            self.definitions.append(NodeDefinition(op, (), 0, *interval[:2]))
            self.intervals.append(interval)
            self.parent_refs.append(None)
        if self._inputs[side].setdefault(name, node) != node:
            raise ProofRejectedError(f"{'AB'[side]} has two inputs with the name {name!r}")
        return node

    def define_node(
        self,
        op: int,
        fanins: Nodes,
        weights: Sequence[Number],
        bias: Number,
        numbering: Nodes | None = None,
    ) -> int:
        """Add the node op(z), where z = bias + Σ weight·fanin, and return its number.

        `fanins` are nodes, or indices into `numbering`. The interval of z simplifies the
        definition. The node then joins the class of any earlier node with an equivalent definition
        (structural hashing).
        """
        terms, bias, lo, hi, denominator = self._normalize_sum(fanins, weights, bias, numbering)
        if op == RELU and hi == 1 == denominator and lo < 0:  # relu(z) = step(z - 1)
            op, bias, lo, hi = STEP, bias - 1, lo - 1, 0
        if op == LINEAR or (lo < 0 < hi and terms):
            pass
        elif not terms or hi < 0 or (lo >= 0 if op == STEP else hi == 0):
            # The gate is constant: either z is constant, or its sign decides the result.
            bias = int(lo >= 0 and op == STEP) if terms else apply_activation(op, bias)
            op, terms = LINEAR, ()
            lo, hi, denominator = compute_sum_interval((), bias, ())
        elif op == RELU:  # lo ≥ 0, so relu(z) = z.
            op = LINEAR
        elif lo == -1 and denominator == 1:  # hi = 0, so step(z) = z + 1.
            op, bias, lo, hi = LINEAR, bias + 1, 0, 1
        definitions, parent_refs = self.definitions, self.parent_refs
        node, definition = len(parent_refs), (op, terms, bias, lo, hi)
        interval = BIT_VALUES if op == STEP else (0 if op == RELU else lo, hi, denominator)
        parent_ref: AffineRelation | None = None
        if not terms:
            parent_ref = 0, 0, bias
        elif op == LINEAR and len(terms) == 1 and type(bias) is int is type(terms[0][1]):
            parent_ref = terms[0][0], terms[0][1], bias
        else:
            # Rewrite the node as sign·op(bias + Σ terms) + shift, with canonical terms and bias.
            sign, shift = 1, 0
            if op == LINEAR and type(bias) is int:
                shift, bias = bias, 0
            if terms[0][1] < 0 and (op == LINEAR or (op == STEP and denominator == 1)):
                sign, terms, bias = -1, tuple([(fanin, -weight) for fanin, weight in terms]), -bias
                if op == STEP:  # For an integer z, step(z) = 1 - step(-z - 1).
                    shift, bias = 1, bias - 1
            other, scale, offset = self._strash_table.setdefault(
                (op, terms, bias), (node, sign, -sign * shift)
            )
            if other != node:
                parent_refs.append((other, sign * scale, sign * offset + shift))
                self._add_duplicate(other, definition, interval)
                return node
        # `tuple.__new__` is twice as fast as the constructor of the class.
        definitions.append(tuple.__new__(NodeDefinition, definition))
        self.intervals.append(interval)
        parent_refs.append(parent_ref)
        return node

    def _add_duplicate(self, other: int, definition: Any, interval: IntervalTuple) -> None:
        """Store the latest node, which is in the class of `other`. They share what is equal."""
        definitions, intervals = self.definitions, self.intervals
        is_copy = definition == definitions[other]
        definitions.append(definitions[other] if is_copy else NodeDefinition(*definition))
        if interval == intervals[other]:
            intervals.append(intervals[other])
        else:
            intervals.append(interval)
            self._narrow_interval(len(intervals) - 1, interval)

    def _normalize_sum(
        self, fanins: Nodes, weights: Sequence[Number], bias: Number, numbering: Nodes | None
    ) -> tuple[TermTuple, Number, Number, Number, int]:
        """Return a sum as sorted terms over roots and a bias, followed by its interval.

        The loop handles the usual case, in which distinct integer roots have small integer weights.
        """
        parent_refs, intervals = self.parent_refs, self.intervals
        terms: list[tuple[int, Number]] = []
        lo: Number = 0
        hi: Number = 0
        is_usual = is_sorted = True
        previous = index = 0
        for node in fanins:
            weight = weights[index]
            index += 1  # This is faster than `enumerate` or `zip` on a few terms.
            if numbering is not None:
                node = numbering[node]
            if ref := parent_refs[node]:
                node, scale, offset = self.find_root(node) if parent_refs[ref[0]] else ref
                bias, weight = bias + weight * offset, weight * scale
            node_lo, node_hi, denominator = intervals[node]
            if denominator != 1 or type(weight) is not int or not weight or not node:
                is_usual = False
            elif weight > 0:
                lo, hi = lo + weight * node_lo, hi + weight * node_hi
            else:
                lo, hi = lo + weight * node_hi, hi + weight * node_lo
            if node <= previous:
                is_sorted = False
            previous = node
            terms.append((node, weight))
        if is_usual and (is_sorted or len(dict(terms)) == index) and type(bias) is int:
            lo, hi = lo + bias, hi + bias
            if type(lo) is int is type(hi) and MIN_SMALL_INTEGER < lo <= hi < SMALL_INTEGER_LIMIT:
                if index != 1:
                    return tuple(terms if is_sorted else sorted(terms)), bias, lo, hi, 1
                if terms[0] != self._latest_single_term[0]:
                    self._latest_single_term = tuple(terms)
                return self._latest_single_term, bias, lo, hi, 1

        form, bias = self.resolve_terms(terms, bias)
        terms = sorted(form.items())
        lo, hi, denominator = compute_sum_interval(terms, bias, intervals)
        if not (
            denominator == 1
            and type(lo) is int is type(hi)
            and MIN_SMALL_INTEGER < lo <= hi < SMALL_INTEGER_LIMIT
        ):
            # Dividing by 1 converts a Fraction that is an integer to an int.
            terms = [(node, divide_exactly(weight, 1)) for node, weight in terms]
            bias = divide_exactly(bias, 1)
            lo, hi, denominator = self._limit_size((lo, hi, denominator), [bias, *form.values()])
        return tuple(terms), bias, lo, hi, denominator

    def _charge_for_storage(self, numbers: list[Number]) -> int:
        """Count `numbers` against MAX_STORED_BITS, and return their size in bits."""
        bit_count = count_bits(numbers)
        self._stored_bits += bit_count
        if self._stored_bits >= MAX_STORED_BITS:
            raise ProofRejectedError(
                f"the stored numbers need {self._stored_bits} bits; the limit is {MAX_STORED_BITS}"
            )
        return bit_count

    def _limit_size(self, interval: IntervalTuple, numbers: list[Number]) -> IntervalTuple:
        """Charge for `interval` and `numbers`, and return `interval`, widened if it is long.

        Bounds can grow along a chain of nodes. Long ones are rounded outward, and are dropped once
        half of the storage is used.
        """
        bit_count = self._charge_for_storage([*interval, *numbers])
        if bit_count > 1024 and self._stored_bits > MAX_STORED_BITS // 2:
            return UNBOUNDED
        lo, hi, denominator = interval
        if not denominator and count_bits([lo]) >= 512:
            lo = divide_exactly(lo * SMALL_INTEGER_LIMIT // 1, SMALL_INTEGER_LIMIT)  # type: ignore[operator]
        if not denominator and count_bits([hi]) >= 512:
            hi = divide_exactly(-hi * SMALL_INTEGER_LIMIT // 1, -SMALL_INTEGER_LIMIT)  # type: ignore[operator]
        return intersect_intervals((lo, hi, denominator), UNBOUNDED)

    def assume_range(self, node: int) -> None:
        """Take the range that A declares for `node` as true, and record it in the conclusion.

        The range of a real input is part of A's input domain. Any other range is a claim.
        """
        declaration = self._declared_ranges.get(node)
        if declaration is None or declaration[0] != 0:
            raise ProofRejectedError(f"node {node} has no range of A, so it cannot be assumed")
        _, index, bounds, label = declaration
        if label is None:
            label = f"node {index}"
        if self.definitions[node].op == REAL:
            self._conclusion.input_domain[label] = bounds
        else:
            self._conclusion.claims.append(label)
        self._narrow_interval(node, (*bounds, 1))

    def check_bound(
        self,
        node: int,
        lo: Number,
        hi: Number,
        rule: str,
        window: Nodes,
        parts: Parts = (),
        splits: Nodes = (),
    ) -> None:
        """Prove lo ≤ `node` ≤ hi by `rule`, and store the possibly tighter interval it derives."""
        interval = self._prove_bounds([(node, 1)], 0, lo, hi, rule, window, parts, splits)
        self._narrow_interval(node, interval)

    def check_equality(
        self,
        node: int,
        other: int,
        scale: Number,
        offset: Number,
        rule: str,
        window: Nodes,
        parts: Parts = (),
        splits: Nodes = (),
    ) -> None:
        """Prove node = scale·other + offset by `rule`, and merge the first class into the other."""
        difference = [(node, 1), (other, -scale)]
        self._prove_bounds(difference, -offset, 0, 0, rule, window, parts, splits)
        root, root_scale, root_offset = self.find_root(node)
        other_root, other_scale, other_offset = self.find_root(other)
        if root and root != other_root:
            # Solve root_scale·root + root_offset = scale·other + offset for root.
            new_scale, new_offset = scale * other_scale, scale * other_offset + offset - root_offset
            if not (root_scale == 1 and type(new_scale) is int is type(new_offset)):
                new_scale = divide_exactly(new_scale, root_scale)
                new_offset = divide_exactly(new_offset, root_scale)
            if new_scale not in (1, -1) or new_offset not in (0, 1):
                self._charge_for_storage([new_scale, new_offset])
            self.parent_refs[root] = other_root, new_scale, new_offset
            self._narrow_interval(root, self.intervals[root])

    def _narrow_interval(self, node: int, interval: IntervalTuple) -> None:
        """Apply the true `interval` to `node` and its root. A single value makes them constant."""
        intervals = self.intervals
        intervals[node] = intersect_intervals(intervals[node], interval)
        root, scale, offset = self.find_root(node)
        if root and root != node and not isinstance(scale, RadicalSum):
            implied = intervals[node]
            if scale != 1 or offset:
                implied = compute_sum_interval(
                    [(node, divide_exactly(1, scale))], divide_exactly(-offset, scale), intervals
                )
            intervals[root] = intersect_intervals(intervals[root], implied)
        if root and intervals[root][0] == intervals[root][1]:
            self.parent_refs[root] = 0, 0, intervals[root][0]

    def _prove_bounds(
        self,
        goal: Sequence[tuple[int, Number]],
        bias: Number,
        lo: Number,
        hi: Number,
        rule: str,
        window: Nodes,
        parts: Parts,
        splits: Nodes,
    ) -> IntervalTuple:
        """Return the interval that `rule` derives for bias + Σ `goal`; it must be in [lo, hi].

        A rule may read the definitions of the nodes in `window`. The roots that those read and do
        not define are the leaves, of which it uses only the intervals. The hints come from the
        certificate, so no rule may rely on them for soundness.
        """
        form, constant = self.resolve_terms(goal, bias)
        budget = WorkBudget(self.max_step_work)
        if rule == "hinges" and self.version >= 2:
            interval = bound_by_hinges(self, dict(form), constant, budget, window)
        elif rule in ("ramps", "curves"):
            interval = bound_by_ramps(
                self, {**form, 0: constant}, rule == "ramps", budget, window, parts, splits
            )
        elif rule == "table":
            interval = bound_by_table(self, form, constant, budget, window)
        elif rule == "halves":
            interval = bound_by_halves(self, goal, bias, budget, window)
        elif rule == "search":
            interval = bound_by_search(self, form, constant, lo, hi, budget, window)
        else:
            raise ProofRejectedError(f"there is no rule {rule!r:.40}")
        if interval != (0, 0, 1):
            prior_interval = compute_sum_interval(form.items(), constant, self.intervals)
            interval = intersect_intervals(interval, prior_interval)
        if lo <= interval[0] and interval[1] <= hi:
            return interval
        subject = f"node {goal[0][0]}"
        if len(goal) == 2:
            subject = f"the difference of the equation between nodes {goal[0][0]} and {goal[1][0]}"
        raise ProofRejectedError(
            f"the rule '{rule}' bounds {subject} by {format_bounds(interval[0], interval[1])},"
            f" which is not within {format_bounds(lo, hi)}"
        )

    def check_conclusion(self) -> ProofConclusion:
        """Check that the ports match, the outputs are equal and every declared range is proved."""
        for name, circuit, entered in zip("AB", self.circuits, self.entered_nodes, strict=True):
            require(
                len(entered) == circuit.node_count,
                f"only {len(entered)} of the {circuit.node_count} nodes of {name} have entered",
            )
            duplicate = find_duplicate(output for output, _ in circuit.outputs)
            require(duplicate is None, f"{name} has two outputs with the name {duplicate!r}")
        outputs_a, outputs_b = (dict(circuit.outputs) for circuit in self.circuits)
        unmatched = sorted(map(repr, self._inputs[0].keys() ^ self._inputs[1].keys()))
        require(
            not unmatched, f"the inputs differ: only one circuit has {', '.join(unmatched[:5])}"
        )
        unmatched = sorted(map(repr, outputs_a.keys() ^ outputs_b.keys()))
        require(
            not unmatched, f"the outputs differ: only one circuit has {', '.join(unmatched[:5])}"
        )
        for name, index in outputs_a.items():
            node_a, node_b = self.entered_nodes[0][index], self.entered_nodes[1][outputs_b[name]]
            if self.resolve_terms([(node_a, 1), (node_b, -1)], 0) != ({}, 0):
                raise ProofRejectedError(
                    f"the output {name!r} is not proved equal: it is node {node_a} for A"
                    f" and node {node_b} for B"
                )
        for node, (side, index, bounds, _) in self._declared_ranges.items():
            if not self.is_integer_within(node, *bounds):
                raise ProofRejectedError(
                    f"the range of node {index} of {'AB'[side]} is unproved: it declares"
                    f" {format_interval((*bounds, 1))}, but the proved interval is"
                    f" {format_interval(self.get_interval(node))}"
                )
        return self._conclusion


def make_input_in_window_error(node: int) -> ProofRejectedError:
    return ProofRejectedError(f"node {node} in the window is an input, so it has no definition")


# 6. The rules `ramps` and `curves` ================================================================
#
# The sum that a gate reads is written as factor·S + offset. S is the gate's axis, and is shared by
# all multiples of that sum. The gate becomes a linear form over ramps relu(S - knot), each of which
# is a symbol with a negative index. Equal functions then cancel. What remains is bounded one axis
# at a time, since a piecewise-linear function has its extrema at its breakpoints.

Point: TypeAlias = tuple[Number, Number]  # (S, value)
Curve: TypeAlias = dict[Number, Number]  # The weights of an axis's ramps, by knot.
# A ramp's knot, or (knot, is_rising) for a step on an axis that is not an integer.
SymbolKey: TypeAlias = "Number | tuple[Number, bool]"


class Axis:
    """A sum S = Σ `terms` in [lo, hi] that gates read, with the symbols defined on it."""

    def __init__(self, terms: WeightMap, interval: IntervalTuple) -> None:
        self.terms = terms
        self.lo, self.hi, denominator = interval
        self.is_integer = denominator == 1
        self.symbols: dict[SymbolKey, int] = {}
        # If S is a piecewise-linear function of one other axis: that axis, and the breakpoints.
        self.inner_curve: tuple[Axis, list[Point]] | None = None

    def compute_breakpoints(self, curve: Curve, slope: Number) -> list[Point]:
        """Evaluate slope·S + Σ curve[knot]·relu(S - knot) at lo, hi and the knots between them."""
        start = sum([weight * (self.lo - knot) for knot, weight in curve.items() if knot < self.lo])
        points = [(self.lo, slope * self.lo + start)]
        for knot, weight in [*sorted(curve.items()), (self.hi, 0)]:
            previous_knot, value = points[-1]
            knot = min(knot, self.hi)
            if knot > previous_knot:
                points.append((knot, value + slope * (knot - previous_knot)))
            slope += weight
        return points


def find_threshold(lo: Number, hi: Number, factor: Number, offset: Number) -> Number:
    """Return the least integer S with factor·S + offset ≥ 0, for `factor` > 0.

    For irrational coefficients it is found by bisection, and clamped to [lo, hi + 1].
    """
    if not isinstance(factor, RadicalSum) and not isinstance(offset, RadicalSum):
        return -(offset // factor)
    lo, hi = lo - 1, hi + 1
    while (middle := (lo + hi) // 2) > lo:  # type: ignore[operator]
        if factor * middle + offset >= 0:
            hi = middle
        else:
            lo = middle
    return hi


class RampNormalizer:
    """Rewrites the nodes of `window` as linear forms over leaves and symbols.

    In these forms the key 0 holds the constant term. `cases` assumes z ≥ 0 (True) or z < 0 (False)
    for the sums of some gates, and `is_infeasible` is set if no input satisfies that.
    `expands_axes` is true for the rule `ramps` and false for `curves`; see `_express_line`.
    """

    def __init__(
        self,
        checker: Checker,
        window: Nodes,
        cases: dict[int, bool],
        budget: WorkBudget,
        expands_axes: bool,
    ) -> None:
        self._checker, self._budget, self._expands_axes = checker, budget, expands_axes
        self._axes: dict[frozenset[tuple[int, Number]], Axis] = {}
        self._integer_ramps: dict[int, tuple[Axis, Number]] = {}  # (axis, knot) by symbol
        self._symbol_intervals: dict[int, IntervalTuple] = {}
        self.is_infeasible = False
        # A later gate may narrow an axis that already has symbols. The window is then repeated.
        self._needs_pass = True
        while self._needs_pass and not self.is_infeasible:
            self._needs_pass = False
            self._root_forms: dict[int, WeightMap] = {}
            self._axis_cache: dict[tuple[int, Terms], tuple[Axis | None, Number, Number]] = {}
            self._gate_axes: dict[int, tuple[Axis, Number]] = {}  # (axis, factor) by gate
            for index, node in enumerate(window):
                form = self._express_node(node, cases.get(node))
                work = 8 + len(form)
                if index > 64 or cases:  # Numbers can grow in long windows and recur in each case.
                    work += count_bits(form.values()) >> 6
                budget.spend_work(work)
                root = node
                if checker.parent_refs[node]:
                    root, scale, offset = checker.find_root(node)
                    if root and (scale, offset) != (1, 0):
                        form = add_terms(
                            {}, [*form.items(), (0, -offset)], divide_exactly(1, scale)
                        )
                self._root_forms[root] = form

    def __getitem__(self, symbol: int) -> IntervalTuple:
        """Return the interval of a symbol or a leaf."""
        return self._symbol_intervals[symbol] if symbol < 0 else self._checker.intervals[symbol]

    def express_sum(self, terms: Terms, bias: Number) -> WeightMap:
        """Return the normal form of bias + Σ `terms`."""
        roots, bias = self._checker.resolve_terms(terms, bias)
        result = {0: bias} if bias else {}
        for root, weight in roots.items():
            form = self._root_forms.get(root)
            self._budget.remaining -= len(form) if form else 1
            add_terms(result, ((root, 1),) if form is None else form.items(), weight)
        return result

    def _express_node(self, node: int, case: bool | None) -> WeightMap:
        """Return the normal form of `node`. `case` is the assumed value of z ≥ 0, if any."""
        op, terms, bias, lo, hi = self._checker.definitions[node]
        if op <= REAL:
            raise make_input_in_window_error(node)
        if op == LINEAR:
            return self.express_sum(terms, bias)
        factored = self._axis_cache.get((op, terms))
        if factored is None:
            factored = self._axis_cache[op, terms] = self._find_axis(self.express_sum(terms, 0), op)
        axis, factor, offset = factored
        offset += bias
        if axis is None:  # z is the constant `offset`.
            if case is not None and case != (offset >= 0):
                self.is_infeasible = True
            return add_terms({}, [(0, apply_activation(op, offset))])
        if case:
            lo = max(lo, 0)
        elif case is not None:
            is_integer = axis.is_integer and type(factor) is type(offset) is int
            hi = min(hi, -1 if is_integer else 0)
        if not isinstance(factor, RadicalSum):
            self._narrow_axis(axis, factor, offset, lo, hi)
        self._gate_axes[node] = axis, factor
        if op == STEP and case is not None:
            return {0: 1} if case else {}
        if RadicalSum in (type(factor), type(offset)):  # Its knot is found by bisection.
            self._budget.spend_work(count_bits([axis.lo, axis.hi]) ** 2 >> 4)
        elif axis.inner_curve:
            inner_axis, points = axis.inner_curve
            sum_points = [(s, factor * value + offset) for s, value in points]
            return self._express_composition(op, inner_axis, sum_points)
        if op == STEP:
            return self._express_step(axis, factor, offset)
        return self._express_relu(axis, factor, offset)

    def _narrow_axis(
        self, axis: Axis, factor: Number, offset: Number, lo: Number, hi: Number
    ) -> None:
        """Narrow the bounds of `axis`, given that lo ≤ factor·S + offset ≤ hi."""
        if not factor > 0:
            lo, hi = hi, lo
        lo = divide_exactly(lo if type(lo) is float else lo - offset, factor)
        hi = divide_exactly(hi if type(hi) is float else hi - offset, factor)
        if lo > axis.lo or hi < axis.hi:
            lo, hi = max(lo, axis.lo), min(hi, axis.hi)
            if axis.is_integer:
                enclosure = compute_enclosure(lo)[0], compute_enclosure(hi)[1], 1
                lo, hi, _ = intersect_intervals(enclosure, UNBOUNDED)
            if axis.symbols and (lo, hi) != (axis.lo, axis.hi):
                self._needs_pass = True
            axis.lo, axis.hi = lo, hi
            if lo > hi:
                self.is_infeasible = True

    def _find_axis(self, form: WeightMap, op: int) -> tuple[Axis | None, Number, Number]:
        """Return (axis, factor, offset) with `form` = factor·S + offset; a constant has no axis.

        S is scaled so that all multiples of `form` share it, and so that it is an integer if
        `form` has a denominator. Only a step's `factor` can be irrational.
        """
        offset = form.pop(0, 0)
        if not form:
            return None, 0, offset
        leading_weight = form[max(form)]
        factor: Number = 1
        if isinstance(leading_weight, RadicalSum) and op == STEP:
            # Factor out the leading weight if every weight is a rational multiple of it.
            radicand, coefficient = leading_weight.terms[0]
            ratios = {
                node: divide_exactly(dict(get_radical_terms(weight)).get(radicand, 0), coefficient)
                for node, weight in form.items()
            }
            if all(leading_weight * ratios[node] == weight for node, weight in form.items()):
                form, leading_weight, factor = ratios, 1, leading_weight
        unit: Number = 1 if isinstance(leading_weight, RadicalSum) else abs(leading_weight)  # type: ignore[assignment]
        if denominator := compute_sum_interval(form.items(), 0, self)[2]:
            increments = [weight * denominator // self[node][2] for node, weight in form.items()]  # type: ignore[operator]
            unit = divide_exactly(gcd(*increments), denominator)  # type: ignore[arg-type]
        if not leading_weight > 0:
            unit = -unit
        if unit != 1:
            form = {node: divide_exactly(weight, unit) for node, weight in form.items()}
        key = frozenset(form.items())
        axis = self._axes.get(key)
        if axis is None:
            axis = self._axes[key] = Axis(form, self._bound_form(form, {}))
        ramp = self._integer_ramps.get(min(form))
        if ramp and not self.is_infeasible:
            self._detect_inner_curve(axis, form, ramp[0])
        return axis, factor * unit, offset

    def _detect_inner_curve(self, axis: Axis, form: WeightMap, inner_axis: Axis) -> None:
        """Set `axis.inner_curve` if its `form` is a multiple of `inner_axis` plus ramps on it."""
        remainder = dict(form)
        curve = {
            knot: remainder.pop(symbol)
            for knot, symbol in inner_axis.symbols.items()
            if symbol in remainder
        }
        leaf = max(inner_axis.terms)
        slope = divide_exactly(remainder.get(leaf, 0), inner_axis.terms[leaf])
        if axis.is_integer and not add_terms(remainder, inner_axis.terms.items(), -slope):
            axis.inner_curve = inner_axis, inner_axis.compute_breakpoints(curve, slope)  # type: ignore[arg-type]

    def _express_ramp(self, axis: Axis, knot: Number) -> WeightMap:
        """Return the normal form of relu(S - knot)."""
        if not axis.lo < knot < axis.hi:
            return {} if knot >= axis.hi else self._express_line(axis, knot)
        return {self._intern_symbol(axis, knot, inf if axis.hi == inf else axis.hi - knot): 1}

    def _express_line(self, axis: Axis, knot: Number) -> WeightMap:
        """Return the normal form of S - knot.

        `ramps` expands S into its terms, so that they can cancel. `curves` writes an integer S as
        the ramp at its lower bound, so that it is bounded together with the other ramps.
        """
        if self._expands_axes or not axis.is_integer:
            self._budget.remaining -= len(axis.terms)
            return add_terms({0: -knot} if knot else {}, axis.terms.items())
        symbol = self._intern_symbol(axis, axis.lo, axis.hi - axis.lo)
        return add_terms({symbol: 1}, [(0, axis.lo - knot)])

    def _intern_symbol(self, axis: Axis, key: SymbolKey, upper_bound: Number) -> int:
        """Return the symbol for `key` on `axis`, and set its interval to [0, `upper_bound`]."""
        symbol = axis.symbols.setdefault(key, -1 - len(self._symbol_intervals))
        denominator = 1 if axis.is_integer or type(key) is tuple else 0
        self._symbol_intervals[symbol] = 0, compute_enclosure(upper_bound)[1], denominator
        if axis.is_integer:
            self._integer_ramps[symbol] = axis, key  # type: ignore[assignment]
        return symbol

    def _express_step(self, axis: Axis, factor: Number, offset: Number) -> WeightMap:
        """Return the normal form of [factor·S + offset ≥ 0]."""
        if not axis.is_integer:
            knot, is_rising = divide_exactly(-offset, factor), factor > 0
            is_always_one = axis.lo >= knot if is_rising else axis.hi <= knot
            if is_always_one:
                return {0: 1}
            if not axis.lo <= knot <= axis.hi:
                return {}
            return {self._intern_symbol(axis, (knot, is_rising), 1): 1}
        # For integers, [S ≥ threshold] = relu(S - threshold + 1) - relu(S - threshold).
        if factor > 0:
            threshold = find_threshold(axis.lo, axis.hi, factor, offset)
            form = self._express_ramp(axis, threshold - 1)
            return add_terms(form, self._express_ramp(axis, threshold).items(), -1)
        # The step falls, so it is 1 - [S ≥ threshold].
        threshold = 1 - find_threshold(-axis.hi, -axis.lo, -factor, offset)
        form = add_terms({0: 1}, self._express_ramp(axis, threshold).items())
        return add_terms(form, self._express_ramp(axis, threshold - 1).items(), -1)

    def _express_relu(self, axis: Axis, factor: Number, offset: Number) -> WeightMap:
        """Return the normal form of relu(factor·S + offset)."""
        knot = divide_exactly(-offset, factor)
        if axis.is_integer and type(knot) is not int and axis.lo < knot < axis.hi:
            # S takes no value between two integers, so interpolate between their ramps.
            ceiling = find_threshold(axis.lo, axis.hi, 1, -knot)
            form = add_terms({}, self._express_ramp(axis, ceiling - 1).items(), ceiling - knot)
            add_terms(form, self._express_ramp(axis, ceiling).items(), 1 - ceiling + knot)
        else:
            form = self._express_ramp(axis, knot)
        if factor < 0:  # relu(-x) = relu(x) - x
            add_terms(form, self._express_line(axis, knot).items(), -1)
            factor = -factor
        return form if factor == 1 else add_terms({}, form.items(), factor)

    def _express_composition(self, op: int, axis: Axis, sum_points: list[Point]) -> WeightMap:
        """Return the normal form of op(z), where z interpolates `sum_points` on an integer axis.

        The result has the breakpoints of z, and those at the integers around each zero of z.
        """
        sums = dict(sum_points)
        for (s0, z0), (s1, z1) in pairwise(sum_points):
            if (z0 >= 0) != (z1 >= 0):
                crossing = s0 + z0 * (s1 - s0) // (z0 - z1)  # type: ignore[operator]
                for s in (crossing - 1, crossing, crossing + 1):
                    if s0 < s < s1:
                        sums[s] = z0 + divide_exactly((z1 - z0) * (s - s0), s1 - s0)
        points = [(s, apply_activation(op, z)) for s, z in sorted(sums.items())]
        form: WeightMap = add_terms({}, [(0, points[0][1])])
        previous_slope: Number = 0
        for (s0, y0), (s1, y1) in pairwise(points):
            slope = divide_exactly(y1 - y0, s1 - s0)
            if slope != previous_slope:
                add_terms(form, self._express_ramp(axis, s0).items(), slope - previous_slope)
            previous_slope = slope
        self._budget.spend_work(8 * len(points))
        return form

    def bound_with_parts(self, form: WeightMap, parts: Parts) -> tuple[IntervalTuple, Number]:
        """Return (interval, factor) such that `form` is in factor·interval. `form` is consumed.

        For each gate in `parts`, a multiple of its axis is subtracted from `form` and bounded with
        that axis's ramps. Any multiple is sound. A share of None selects the one that cancels the
        axis's latest leaf in `form` that the next three axes lack.
        """
        gates = [
            (*self._gate_axes[node], share) for node, share in parts if node in self._gate_axes
        ]
        slopes: dict[Axis, Number] = {}
        scale = 1  # `form` and `slopes` have been multiplied by this.
        for index, (axis, factor, share) in enumerate(gates):
            if not axis.is_integer:
                continue
            if share is None:
                later_terms = [gate[0].terms for gate in gates[index + 1 : index + 4]]
                candidates = (
                    leaf
                    for leaf in axis.terms
                    if leaf in form and not any(leaf in terms for terms in later_terms)
                )
                pivot = max(candidates, default=0)
                if not pivot:
                    continue
                slope = divide_exactly(form[pivot], axis.terms[pivot])
            else:
                slope = share * factor * scale
            if type(slope) is Fraction and scale < SMALL_INTEGER_LIMIT:  # Integers are faster.
                slope, multiplier = slope.as_integer_ratio()
                form = add_terms({}, form.items(), multiplier)
                slopes = add_terms({}, slopes.items(), multiplier)
                scale *= multiplier
            self._budget.spend_work(len(form) + len(axis.terms))
            add_terms(form, axis.terms.items(), -slope)
            slopes[axis] = slopes.get(axis, 0) + slope
        return self._bound_form(form, slopes), divide_exactly(1, scale)

    def _bound_form(self, form: WeightMap, slopes: dict[Axis, Number]) -> IntervalTuple:
        """Return an interval of form + Σ slope·axis, bounding each integer axis with its ramps."""
        curves: dict[Axis, Curve] = {axis: {} for axis in slopes}
        other_terms = []
        for symbol, weight in form.items():
            if ramp := self._integer_ramps.get(symbol):
                curves.setdefault(ramp[0], {})[ramp[1]] = weight
            else:
                other_terms.append((symbol, weight))
        lo, hi, denominator = compute_sum_interval(other_terms, 0, self)
        for axis, curve in curves.items():
            slope = slopes.get(axis, 0)
            curve_lo, curve_hi = compute_hull(
                [y for _, y in axis.compute_breakpoints(curve, slope)]
            )
            if lo != -inf:
                lo += curve_lo
            if hi != inf:
                hi += curve_hi
            for weight in (slope, *curve.values()):
                if type(weight) is not int:
                    denominator = lcm(denominator, compute_product_denominator(weight, 1))
        return lo, hi, denominator


def bound_by_ramps(
    checker: Checker,
    goal: WeightMap,
    expands_axes: bool,
    budget: WorkBudget,
    window: Nodes,
    parts: Parts,
    splits: Nodes,
) -> IntervalTuple:
    """Return an interval of `goal` that covers each choice of signs for the gates in `splits`.

    For each linear node in `parts`, share times its definition is subtracted from the goal, and
    share times its proved interval is added back. `bound_with_parts` handles the gates in `parts`.
    """
    case_intervals = []
    for signs in product((True, False), repeat=len(splits)):
        cases = dict(zip(splits, signs, strict=True))
        normalizer = RampNormalizer(checker, window, cases, budget, expands_axes)
        if normalizer.is_infeasible:
            continue
        form = normalizer.express_sum(goal.items(), 0)
        if not form and not splits:
            return 0, 0, 1
        denominator = compute_sum_interval(form.items(), 0, normalizer)[2]
        summands = []  # Pairs (interval, factor).
        for node, share in parts:
            op, terms, bias, _, _ = checker.definitions[node]
            budget.spend_work(len(form) + len(terms))
            if op == LINEAR:
                add_terms(form, normalizer.express_sum(terms, bias).items(), -share)  # type: ignore[operator]
                summands.append((checker.get_interval(node), share))
        intervals, factors = zip(normalizer.bound_with_parts(form, parts), *summands, strict=True)
        total = compute_sum_interval(enumerate(factors), 0, intervals)
        case_intervals.append(intersect_intervals(total, (-inf, inf, denominator)))
    if not case_intervals:  # No input satisfies the assumptions, so every interval is true.
        return 0, 0, 1
    lower_bounds, upper_bounds, denominators = zip(*case_intervals, strict=True)
    return min(lower_bounds), max(upper_bounds), lcm(*denominators)


# 7. The rule `table` ==============================================================================
#
# The window is translated to a straight-line program, which is evaluated on every assignment (row)
# of the leaves. Slots are numbered from 0, so windows of the same shape share one cached result.

# (op, terms over earlier slots, bias, interval). The op BIT marks a leaf, which takes every value
# in its interval. For any other op, rows with a value outside the interval cannot occur.
Instruction: TypeAlias = tuple[int, TermTuple, Number, IntervalTuple | None]
Column: TypeAlias = dict[Number, int]  # Maps each value of a slot to a bit mask of its rows.
# (offset, planes): in each feasible row, a slot is offset + Σ 2^k·[the row is in mask planes[k]].
Word: TypeAlias = tuple[int, list[int]]


def bound_by_table(
    checker: Checker, goal: WeightMap, goal_bias: Number, budget: WorkBudget, window: Nodes
) -> IntervalTuple:
    """Return the interval of goal_bias + Σ `goal` over all values of the leaves of `window`."""
    slots: dict[int, AffineRelation] = {}  # root = scale·slot + offset
    program: list[Instruction] = []
    intervals, parent_refs = checker.intervals, checker.parent_refs

    def emit_instruction(
        op: int, form: Terms, bias: Number, interval: IntervalTuple | None
    ) -> None:
        terms = []
        for root, weight in form:
            if root in slots:
                slot, scale, offset = slots[root]
                terms.append((slot, weight * scale))
                bias += weight * offset
            else:
                slots[root] = len(program), 1, 0
                terms.append((len(program), weight))
                program.append((BIT, (), 0, intervals[root]))
        program.append((op, tuple(terms), bias, interval))

    for node in window:
        terms: Terms
        op, terms, bias, _, _ = checker.definitions[node]
        if op <= REAL:
            raise make_input_in_window_error(node)
        budget.spend_work(8 * len(terms))
        for fanin, _ in terms:
            if parent_refs[fanin]:
                form, bias = checker.resolve_terms(terms, bias)
                terms = form.items()
                break
        emit_instruction(op, terms, bias, None if op == STEP else checker.get_interval(node))
        if not parent_refs[node] and node not in slots:
            slots[node] = len(program) - 1, 1, 0
            continue
        root, scale, offset = checker.find_root(node)
        if root and root not in slots:
            slots[root] = len(program) - 1, divide_exactly(1, scale), divide_exactly(-offset, scale)
        else:
            # The class already has a value, so require node - scale·root - offset = 0. The key -1
            # stands for the slot of the node.
            slots[-1] = len(program) - 1, 1, 0
            difference = [(-1, 1), (root, -scale)] if root else [(-1, 1)]
            emit_instruction(LINEAR, difference, -offset, (0, 0, 1))
    emit_instruction(LINEAR, goal.items(), goal_bias, None)
    return evaluate_table(tuple(program), checker.max_step_work)


def list_leaf_values(interval: IntervalTuple) -> list[Number]:
    """Return every value in `interval`, which must have a denominator and few values."""
    lo, hi, denominator = interval
    if not denominator or (hi - lo) * denominator >= TABLE_BLOCK_ROWS:
        raise ProofRejectedError(
            f"a leaf of 'table' has too many values: {format_interval(interval)},"
            f" where the limit is {TABLE_BLOCK_ROWS}"
        )
    numerators = range(-(-lo * denominator // 1), hi * denominator // 1 + 1)  # type: ignore[arg-type, operator]
    return [divide_exactly(numerator, denominator) for numerator in numerators]


@lru_cache(maxsize=1 << 14)
def evaluate_table(program: tuple[Instruction, ...], max_work: int) -> IntervalTuple:
    """Return the interval of the last slot of `program` over all feasible rows.

    The inner leaves span a block of rows that is evaluated in parallel, as bit masks. The block is
    evaluated once for each assignment of the outer leaves.
    """
    if is_binary_program(program):
        with suppress(BudgetExceededError):  # Columns can be cheaper if they have few values.
            return evaluate_binary_table(program, WorkBudget(max_work))
    budget, row_count = WorkBudget(max_work), 1
    inner_leaves: dict[int, tuple[list[Number], int]] = {}  # (values, run length) by slot
    outer_leaves: dict[int, list[Number]] = {}
    for slot, (op, _, _, interval) in enumerate(program):
        if op == BIT and interval:
            values = list_leaf_values(interval)
            budget.spend_work(8 * len(values))
            if row_count * len(values) <= TABLE_BLOCK_ROWS:
                inner_leaves[slot] = values, row_count
                row_count *= len(values)
            else:
                outer_leaves[slot] = values
    block_count = prod(map(len, outer_leaves.values()))
    if block_count * len(program) > max_work:
        raise ProofRejectedError(
            f"the table has too many rows: {format_number(block_count * row_count)}"
        )
    if not row_count:  # A leaf has no value, so no input satisfies the assumptions.
        return 0, 0, 1
    all_rows = (1 << row_count) - 1
    columns: dict[int, Column] = {}
    for slot, (values, run_length) in inner_leaves.items():
        # The leaf cycles through its values, keeping each for `run_length` consecutive rows.
        period_starts = all_rows // ((1 << (run_length * len(values))) - 1)
        first_mask = period_starts * ((1 << run_length) - 1)
        columns[slot] = {value: first_mask << (k * run_length) for k, value in enumerate(values)}
    goal_values: set[Number] = set()
    for assignment in product(*outer_leaves.values()):
        for slot, value in zip(outer_leaves, assignment, strict=True):
            columns[slot] = {value: all_rows}
        feasible_rows = all_rows
        for slot, (op, terms, bias, interval) in enumerate(program):
            if op == BIT:
                continue
            column = columns[slot] = evaluate_column(op, terms, columns, {bias: all_rows}, budget)
            if interval:
                for value, mask in column.items():
                    if not interval[0] <= value <= interval[1]:
                        feasible_rows &= ~mask
            budget.spend_work(count_bits(column) >> 6 if slot > 64 else 0)
        last_column = columns[len(program) - 1]
        goal_values |= {value for value, mask in last_column.items() if mask & feasible_rows}
    denominator = lcm(*[compute_product_denominator(value, 1) for value in goal_values])
    return *compute_hull(list(goal_values) or [0]), denominator


def evaluate_column(
    op: int, terms: Terms, columns: dict[int, Column], sums: Column, budget: WorkBudget
) -> Column:
    """Return the column of op(sums + Σ weight·slot), given the `columns` of the earlier slots."""
    for slot, weight in terms:
        unit_cost = 1 if type(weight) is int else 16 + (count_bits([weight]) >> 6)
        budget.spend_work(len(sums) * len(columns[slot]) * unit_cost)
        partial_sums, sums = sums, {}
        for (value, value_mask), (z, sum_mask) in product(
            columns[slot].items(), partial_sums.items()
        ):
            if mask := sum_mask & value_mask:
                z += weight * value
                sums[z] = sums.get(z, 0) | mask
    column: Column = {}
    for z, mask in sums.items():
        value = apply_activation(op, z)
        column[value] = column.get(value, 0) | mask
    return column


def is_binary_program(program: Sequence[Instruction]) -> bool:
    """Return whether `program` has only leaves that are bits, steps and sums, on integers."""
    for op, terms, bias, interval in program:
        if op == RELU or type(bias) is not int or (op == BIT and interval != BIT_VALUES):
            return False
        if interval and not type(interval[0]) is int is type(interval[1]):
            return False
        for _, weight in terms:
            if type(weight) is not int:
                return False
    return True


def evaluate_binary_table(program: Sequence[Any], budget: WorkBudget) -> IntervalTuple:
    """Do the work of `evaluate_table` for a binary program, by binary addition of row masks."""
    leaves = [slot for slot, instruction in enumerate(program) if instruction[0] == BIT]
    inner_count = min(len(leaves), BINARY_BLOCK_LEAVES)
    budget.spend_work(len(program) << (len(leaves) - inner_count))
    all_rows, goal_bounds = (1 << (1 << inner_count)) - 1, []
    for outer_masks in product((0, all_rows), repeat=len(leaves) - inner_count):
        masks = *list_leaf_masks(inner_count), *outer_masks
        words = {slot: (0, [mask]) for slot, mask in zip(leaves, masks, strict=True)}
        feasible_rows = all_rows
        for slot, (op, terms, bias, interval) in enumerate(program):
            if op == STEP:
                words[slot] = 0, add_words(terms, bias, words, all_rows, budget)[-1:]
            elif op == LINEAR and interval:
                lo, hi, _ = interval
                *planes, is_at_least_lo = add_words(terms, bias - lo, words, all_rows, budget)
                feasible_rows &= is_at_least_lo & find_rows_at_most(planes, hi - lo)
                words[slot] = lo, planes[: (hi - lo).bit_length()]
        if feasible_rows:
            planes = add_words(program[-1][1], program[-1][2], words, all_rows, budget)
            top = 1 << (len(planes) - 1)
            goal_bounds.append(find_maximum(planes, feasible_rows) - top)
            goal_bounds.append(top - 1 - find_maximum([~plane for plane in planes], feasible_rows))
    return min(goal_bounds, default=0), max(goal_bounds, default=0), 1


@cache
def list_leaf_masks(leaf_count: int) -> list[int]:
    """Return, for each k below `leaf_count`, the mask of the rows whose index has bit k set."""
    all_rows = (1 << (1 << leaf_count)) - 1
    return [all_rows // ((1 << (1 << k)) + 1) << (1 << k) for k in range(leaf_count)]


def add_words(
    terms: Iterable[tuple[int, int]],
    bias: int,
    words: dict[int, Word],
    all_rows: int,
    budget: WorkBudget,
) -> list[int]:
    """Return the n + 1 bit planes of 2^n + z, where z = bias + Σ weight·slot and |z| < 2^n.

    So the last plane has the rows with z ≥ 0, and on those the others are the planes of z.
    """
    addends, span = [], 0  # z = bias + Σ magnitude·[row is in mask]
    for slot, weight in terms:
        offset, planes = words[slot]
        if offset:
            bias += weight * offset
        for mask in planes:
            if weight < 0:  # weight·x = weight + |weight|·(1 - x)
                bias, span = bias + weight, span - weight
                addends.append((-weight, all_rows ^ mask))
            else:
                span += weight
                addends.append((weight, mask))
            weight *= 2
    width = max(-bias, bias + span).bit_length()
    budget.spend_work((1 + len(addends)) * (1 + width) * (1 + width // 16))
    planes = [all_rows if (bias + (1 << width)) >> k & 1 else 0 for k in range(width + 1)]
    for magnitude, mask in addends:
        while magnitude:
            k, carry = magnitude.bit_length() - 1, mask
            magnitude -= 1 << k
            while carry:
                planes[k], carry = planes[k] ^ carry, planes[k] & carry
                k += 1
    return planes


def find_rows_at_most(planes: list[int], bound: int) -> int:
    """Return the mask of the rows in which the number with the bit `planes` is at most `bound`."""
    if bound >> len(planes):
        return -1 if bound > 0 else 0
    rows_above = 0
    for k, plane in enumerate(planes):
        rows_above = plane & rows_above if bound >> k & 1 else plane | rows_above
    return ~rows_above


def find_maximum(planes: list[int], rows: int) -> int:
    """Return the greatest number with the bit `planes` over the nonempty mask `rows`."""
    maximum = 0
    for plane in reversed(planes):
        maximum = 2 * maximum + bool(rows & plane)
        rows = rows & plane or rows
    return maximum


# 8. The rule `halves` =============================================================================


def bound_by_halves(
    checker: Checker,
    goal: Sequence[tuple[int, Number]],
    goal_bias: Number,
    budget: WorkBudget,
    window: Nodes,
) -> IntervalTuple:
    """Prove that the two bits in `goal` are equal, and return the interval of their difference.

    Each bit is a threshold function of at most MAX_HALVES_LEAVES bits. The leaves are split into a
    left and a right half, and the subset sums of each half are listed (Horowitz and Sahni's meet in
    the middle). For each left subset, the right subsets on which the first sum is negative must be
    exactly those on which the second is.
    """
    require(
        len(goal) == 2 and (goal[1][1], goal_bias) == (-1, 0),
        "the rule 'halves' needs an equality with scale 1 and offset 0",
    )
    normalizer, forms = RampNormalizer(checker, window, {}, budget, True), []
    for node, _ in goal:
        op, terms, bias, _, _ = checker.definitions[node]
        if op <= REAL or not checker.is_integer_within(node, 0, 1):
            raise ProofRejectedError(f"the rule 'halves' needs node {node} to be a computed bit")
        forms.append(normalizer.express_sum(terms, bias if op == STEP else bias - 1))  # [z ≥ 1]
    leaves = sorted({*forms[0], *forms[1]} - {0})
    require(
        len(leaves) <= MAX_HALVES_LEAVES,
        f"the rule 'halves' has {len(leaves)} leaves, and the limit is {MAX_HALVES_LEAVES}",
    )
    for leaf in leaves:
        if normalizer[leaf] != (0, 1, 1):
            raise ProofRejectedError(f"the rule 'halves' needs the leaf {leaf} to be a bit")
    budget.spend_work(8 << (len(leaves) // 2))
    (first_left, first_right), (second_left, second_right) = (
        list_subset_sums([form.get(leaf, 0) for leaf in leaves], form.get(0, 0), budget)
        for form in forms
    )
    keys, values = zip(*sorted(zip(first_right, second_right, strict=True)), strict=True)
    prefix_maxima = [-inf, *accumulate(values, max)]
    suffix_minima = [*reversed([*accumulate(reversed(values), min)]), inf]
    for first_sum, second_sum in zip(first_left, second_left, strict=True):
        index = bisect_left(keys, -first_sum)  # The first bit is 0 exactly before this index.
        if not prefix_maxima[index] < -second_sum <= suffix_minima[index]:
            raise ProofRejectedError(
                f"nodes {goal[0][0]} and {goal[1][0]} differ for some values of the leaves"
            )
    return 0, 0, 1


def list_subset_sums(weights: list[Number], bias: Number, budget: WorkBudget) -> list[list[int]]:
    """Return integer subset sums for the even-indexed `weights` plus `bias`, and for the odd ones.

    A left sum plus a right sum has the sign of the exact total. Each square root is replaced by a
    fixed-point approximation, with a tag in its own field of the low bits, so the integer total is
    0 only if the exact total is. The precision doubles until every nonzero total exceeds the bound
    on the rounding error.
    """
    numbers = [dict(get_radical_terms(number)) for number in (bias, *weights)]
    coefficients = [c for number in numbers for c in number.values()]
    denominator = lcm(*[c.denominator for c in coefficients])  # type: ignore[union-attr]
    radicands = sorted({radicand for number in numbers for radicand in number})
    max_error = int(sum(abs(c) * denominator for c in coefficients))  # type: ignore[arg-type, misc, operator]
    tag_bits = 0 if radicands == [1] else max_error.bit_length() + 1
    all_tag_bits, precision = tag_bits * len(radicands), 2 * tag_bits
    while True:
        unit_cost = (all_tag_bits + precision + max_error.bit_length()) >> 8
        budget.spend_work(unit_cost << (len(weights) // 2))
        roots = {
            radicand: (isqrt(radicand << (2 * precision)) << all_tag_bits) + (1 << (tag_bits * k))
            for k, radicand in enumerate(radicands)
        }
        integer_bias, *integer_weights = (
            int(sum(c * denominator * roots[radicand] for radicand, c in number.items()))  # type: ignore[arg-type]
            for number in numbers
        )
        halves = [[integer_bias], [0]]
        for k, weight in enumerate(integer_weights):
            halves[k % 2] += [total + weight for total in halves[k % 2]]
        if not tag_bits or not has_small_total(
            halves[0], halves[1], (max_error + 1) << all_tag_bits
        ):
            return halves
        precision *= 2


def has_small_total(left_sums: list[int], right_sums: list[int], limit: int) -> bool:
    """Return whether some left sum plus some right sum is nonzero and at most `limit` in size."""
    right_sums = sorted(set(right_sums))
    for left in left_sums:
        index = bisect_left(right_sums, -left - limit)
        for right in right_sums[index : index + 2]:  # At most one of these gives the total 0.
            if 0 < abs(left + right) <= limit:
                return True
    return False


# 9. The rule `search` =============================================================================


class SearchInequality(NamedTuple):
    """The constraint constant + Σ `form` ≥ 0, from the definition of a node with this `root`.

    `is_gate_definition` marks a step whose root no earlier inequality reads.
    """

    form: WeightMap
    constant: Number
    root: int
    is_gate_definition: bool


def derive_inequalities(checker: Checker, node: int) -> list[tuple[WeightMap, Number]]:
    """Return pairs (form, constant) with constant + Σ form ≥ 0, which define `node`.

    A step y of an integer z in [lo, hi] gives lo·(1 - y) ≤ z ≤ (hi + 1)·y - 1. A linear node y
    gives y ≤ z ≤ y.
    """
    op, terms, bias, lo, hi = checker.definitions[node]
    form, bias = checker.resolve_terms(terms, bias)
    root, scale, offset = checker.find_root(node)
    is_integer = compute_sum_interval(form.items(), bias, checker.intervals)[2] == 1
    if op not in (STEP, LINEAR) or not is_integer or not -inf < lo <= hi < inf:
        raise ProofRejectedError(
            f"the rule 'search' needs node {node} to be a step or a sum of bounded integers"
        )
    # Each triple stands for z_weight·z + y_weight·y + constant ≥ 0.
    triples = [(1, lo, -lo), (-1, hi + 1, -1)] if op == STEP else [(1, -1, 0), (-1, 1, 0)]
    if op == STEP and not root and offset in (0, 1):  # One of the two is only a bound of z.
        del triples[int(offset == 1)]
    inequalities = []
    for z_weight, y_weight, constant in triples:
        root_weight = y_weight * scale + z_weight * form.get(root, 0)
        row = {root: 0, **form} if z_weight > 0 else {root: 0} | {x: -w for x, w in form.items()}
        row[root] = root_weight
        if not root_weight:
            del row[root]
        inequalities.append((row, z_weight * bias + y_weight * offset + constant))
    return inequalities


def bound_by_search(
    checker: Checker,
    goal: WeightMap,
    bias: Number,
    lo: Number,
    hi: Number,
    budget: WorkBudget,
    window: Nodes,
) -> IntervalTuple:
    """Prove that the integer bias + Σ `goal` is in [lo, hi] by refuting each violation."""
    prior_lo, prior_hi, denominator = compute_sum_interval(goal.items(), bias, checker.intervals)
    require(denominator == 1, "the rule 'search' needs a goal that is an integer")
    inequalities = []
    referenced_roots: set[int] = set()
    for node in window:
        root = checker.find_root(node)[0]
        is_gate_definition = checker.definitions[node].op == STEP and root not in referenced_roots
        for form, constant in derive_inequalities(checker, node):
            budget.spend_work(8 + 2 * len(form))
            inequalities.append(SearchInequality(form, constant, root, is_gate_definition))
        referenced_roots.update(form)
    for sign, bound, prior_bound in ((-1, lo, prior_lo), (1, hi, prior_hi)):
        if sign * prior_bound > sign * bound:
            # The violation is sign·goal ≥ floor(sign·bound) + 1.
            constant = sign * bias - (sign * bound) // 1 - 1  # type: ignore[operator]
            violation = SearchInequality(add_terms({}, goal.items(), sign), constant, 0, False)
            if not BranchAndBound(
                [*inequalities, violation], checker.intervals, budget
            ).is_refuted():
                raise ProofRejectedError(
                    f"the rule 'search' cannot exclude a value beyond {format_number(bound)}"
                )
    return lo, hi, 1


class BranchAndBound:
    """Searches for integer values of the roots, in their intervals, that satisfy `inequalities`.

    A search state is the width of each root's domain, and the minimum and the maximum of the left
    side of each inequality (row) over those domains. A row is satisfied if its minimum is at least
    0, and is a conflict if its maximum is negative.
    """

    def __init__(
        self, inequalities: list[SearchInequality], intervals: IntervalLookup, budget: WorkBudget
    ) -> None:
        self._inequalities, self._budget = inequalities, budget
        # For each root, the pairs (row, |weight|) with a negative weight, and with a positive one.
        self._occurrences: dict[int, tuple[list[tuple[int, int]], list[tuple[int, int]]]] = {}
        # Each row's terms as (|weight|·initial width, root, weight), in descending order.
        self._row_terms: list[list[tuple[int, int, int]]] = []
        self._widths: dict[int, Any] = {0: 0}
        self._minima: list[Any] = []
        self._maxima: list[Any] = []
        occurrences = self._occurrences
        for row, (form, minimum, _, _) in enumerate(inequalities):
            terms: list[Any] = []
            span: Number = 0
            for root, weight in form.items():
                lo, hi, denominator = intervals[root]
                if denominator != 1 or type(weight) is not int or type(minimum) is not int:
                    raise ProofRejectedError(
                        f"the rule 'search' needs node {root} and its coefficients to be integers"
                    )
                if root not in occurrences:
                    self._widths[root], occurrences[root] = hi - lo, ([], [])
                if weight > 0:
                    minimum, max_change = minimum + weight * lo, weight * (hi - lo)
                    occurrences[root][1].append((row, weight))
                else:
                    minimum, max_change = minimum + weight * hi, weight * (lo - hi)
                    occurrences[root][0].append((row, -weight))
                span += max_change
                terms.append((max_change, root, weight))
            terms.sort(reverse=True)
            self._row_terms.append(terms)
            self._minima.append(minimum)
            self._maxima.append(minimum + span)

    def is_refuted(self) -> bool:
        """Return whether every branch ends in a conflict or in a state that was already queued."""
        visited_states = set()
        changed_rows = list(range(len(self._inequalities)))
        open_rows = changed_rows[::-1]
        stack = []
        while True:
            if self._propagate_bounds(changed_rows):
                self._budget.spend_work(4 * len(open_rows) + len(self._widths))
                open_rows, live_roots, root, weight = self._select_branch(open_rows)
                if not open_rows:
                    return False
                widths, minima, maxima = self._widths, self._minima, self._maxima
                # The remaining problem depends only on these values.
                live_widths = [width if key in live_roots else 0 for key, width in widths.items()]
                state = *open_rows, *[minima[row] for row in open_rows], *live_widths
                if state not in visited_states:
                    visited_states.add(state)
                    # The two branches partition the root's width + 1 values.
                    half, parent = widths[root] // 2, (widths, minima, maxima, open_rows)
                    stack.append((parent, root, weight <= 0, widths[root] - half))
                    stack.append((parent, root, weight > 0, half + 1))
            if not stack:
                return True
            (widths, minima, maxima, open_rows), root, from_below, amount = stack.pop()
            self._widths, self._minima, self._maxima = dict(widths), minima[:], maxima[:]
            changed_rows = []
            self._shrink_domain(root, from_below, amount, changed_rows)

    def _shrink_domain(
        self, root: int, from_below: bool, amount: int, changed_rows: list[int]
    ) -> None:
        """Remove `amount` values from one end of the domain of `root`, and update its rows.

        Each unsatisfied row whose maximum decreases is appended to `changed_rows`.
        """
        minima, maxima = self._minima, self._maxima
        self._widths[root] -= amount
        rising, falling = self._occurrences[root]
        if from_below:
            rising, falling = falling, rising
        for row, magnitude in rising:
            minima[row] += magnitude * amount
        for row, magnitude in falling:
            if minima[row] < 0:
                maxima[row] -= magnitude * amount
                changed_rows.append(row)

    def _propagate_bounds(self, changed_rows: list[int]) -> bool:
        """Remove the values that violate one of `changed_rows`. Return False on a conflict."""
        widths, minima, maxima, budget = self._widths, self._minima, self._maxima, self._budget
        for row in changed_rows:  # The list grows during the loop.
            budget.remaining -= 8
            slack = maxima[row]
            if slack < 0:
                return False
            for max_change, root, weight in self._row_terms[row]:
                if max_change <= slack or minima[row] >= 0:
                    break
                if widths[root] and (excess := widths[root] - slack // abs(weight)) > 0:
                    budget.spend_work(0)  # This raises if the rows have exceeded the budget.
                    self._shrink_domain(root, weight > 0, excess, changed_rows)
        return True

    def _select_branch(self, rows: list[int]) -> tuple[list[int], set[int], int, int]:
        """Return the `rows` still open, the roots that they read, and a root and weight to split.

        A row is closed if it is satisfied, or if it defines an unassigned step that no open row
        reads. Dropping a row only weakens the problem, so it is sound. The choice of the root is a
        heuristic: it prefers rows of assigned nodes, and then the least relative slack.
        """
        widths, minima, maxima = self._widths, self._minima, self._maxima
        open_rows, assigned_rows = [], []
        live_roots: set[int] = set()
        for row in rows:
            if minima[row] >= 0:
                minima[row] = 0
                continue
            form, _, row_root, is_gate_definition = self._inequalities[row]
            if not widths.get(row_root):
                assigned_rows.append(row)
            elif is_gate_definition and row_root not in live_roots:
                minima[row] = 0
                continue
            live_roots.update(form)
            open_rows.append(row)
        best: tuple[float, int, int, int] = inf, 0, 0, 0
        for row in assigned_rows or open_rows:
            for max_change, root, weight in self._row_terms[row]:
                if widths[root]:
                    term_count = len(self._row_terms[row])
                    best = min(best, (16 * maxima[row] // max_change, -term_count, root, weight))
                    break
        return open_rows, live_roots, best[2], best[3]


# 10. The rule `hinges` ============================================================================
#
# This is the integer case of `ramps`, for gates that read only leaves and sums of leaves. It
# substitutes definitions into the goal, the last one first, so it builds no form for each node.
# The invariant is: goal = constant + Σ form + Σ weight·relu(S - knot) over the hinges of each axis.

# (terms, lo, hi, hinges): an integer sum S = Σ terms in [lo, hi], and the weights of its hinges by
# knot. Each knot is strictly between lo and hi.
HingeAxis: TypeAlias = tuple[dict[int, int], int, int, dict[int, int]]


def bound_by_hinges(
    checker: Checker, form: WeightMap, constant: Number, budget: WorkBudget, window: Nodes
) -> IntervalTuple:
    """Return an interval of constant + Σ `form`, by substituting `window`. `form` is consumed."""
    definitions, parent_refs = checker.definitions, checker.parent_refs
    axes: dict[frozenset[tuple[int, int]], HingeAxis] = {}
    gate_sums: dict[Terms, tuple[HingeAxis, int, int]] = {}
    relations = [
        (node, checker.find_root(node) if parent_refs[node] else (node, 1, 0))
        for node in reversed(window)
    ]
    sums = [item for item in relations if definitions[item[0]][0] == LINEAR]
    latest_terms = None
    for node, relation in relations:
        weight = form.pop(relation[0], 0)
        if not weight:
            continue
        op, terms, bias, _, _ = definitions[node]
        if op == LINEAR:
            constant += substitute_sum(checker, form, node, relation, weight, budget)
            continue
        if op <= REAL:
            raise make_input_in_window_error(node)
        if relation[0] != node:  # root = (node - offset)/scale
            weight = divide_exactly(weight, relation[1])
            constant -= weight * relation[2]
        if not (type(weight) is int is type(bias) and abs(weight) < SMALL_INTEGER_LIMIT):
            raise make_not_integer_error(f"the bias and the weight of node {node}, below 2^256")
        if terms is not latest_terms:
            if terms not in gate_sums:
                gate_sums[terms] = find_hinge_axis(checker, terms, sums, axes, budget)
            latest_terms, gate_sum = terms, gate_sums[terms]
        constant += substitute_gate(form, op, gate_sum, bias, weight, budget)
    is_zero = not (constant or any(form.values()))
    for _, _, _, hinges in axes.values():
        is_zero = is_zero and not any(hinges.values())
    if is_zero:
        return 0, 0, 1
    return bound_hinge_sum(checker, form, constant, list(axes.values()), budget)


def make_not_integer_error(subject: str) -> ProofRejectedError:
    return ProofRejectedError(f"the rule 'hinges' needs an integer for {subject}")


def substitute_sum(
    checker: Checker,
    form: WeightMap,
    node: int,
    relation: AffineRelation,
    weight: Number,
    budget: WorkBudget,
) -> Number:
    """Add weight·root to `form`, by the definition of the linear `node`. Return the constant term.

    `relation` is (root, scale, offset) with node = scale·root + offset.
    """
    _, terms, bias, _, _ = checker.definitions[node]
    budget.spend_work(8 + len(terms))
    if relation[1] != 1:
        weight = divide_exactly(weight, relation[1])
    if type(weight) is not int or not MIN_SMALL_INTEGER < weight < SMALL_INTEGER_LIMIT:
        raise make_not_integer_error(f"the weight of node {node}, below 2^256")
    parent_refs = checker.parent_refs
    for fanin, fanin_weight in terms:
        if parent_refs[fanin]:
            fanin, scale, offset = checker.find_root(fanin)
            bias, fanin_weight = bias + fanin_weight * offset, fanin_weight * scale
        if total := form.get(fanin, 0) + weight * fanin_weight:
            form[fanin] = total
        else:
            form.pop(fanin, None)
    return weight * (bias - relation[2])


def find_hinge_axis(
    checker: Checker,
    terms: Terms,
    sums: Sequence[tuple[int, AffineRelation]],
    axes: dict[frozenset[tuple[int, int]], HingeAxis],
    budget: WorkBudget,
) -> tuple[HingeAxis, int, int]:
    """Return (axis, factor, offset) with Σ `terms` = factor·S + offset, adding to `axes`.

    `sums` has linear nodes with their relations to their roots. Their definitions are substituted,
    in that order. S has coprime weights, of which that of the latest node is positive.
    """
    form: Any
    offset: Any
    form, offset = checker.resolve_terms(terms, 0)
    lo, hi, denominator = compute_sum_interval(form.items(), offset, checker.intervals)
    for node, relation in sums:
        if relation[0] in form:
            offset += substitute_sum(checker, form, node, relation, form.pop(relation[0]), budget)
    budget.spend_work(8 * len(form) + len(sums))
    for root, weight in form.items():
        if type(weight) is not int or checker.intervals[root][2] != 1:
            denominator = 0
    if not (form and denominator == 1 and type(offset) is type(lo) is type(hi) is int):
        raise make_not_integer_error("each term that a gate reads")
    factor = gcd(*form.values())
    if form[max(form)] < 0:
        factor, lo, hi = -factor, hi, lo
    if factor != 1:
        form = {root: weight // factor for root, weight in form.items()}
    axis: HingeAxis = form, -((offset - lo) // factor), (hi - offset) // factor, {}
    return axes.setdefault(frozenset(form.items()), axis), factor, offset


def substitute_gate(
    form: WeightMap,
    op: int,
    gate_sum: tuple[HingeAxis, int, int],
    bias: int,
    weight: int,
    budget: WorkBudget,
) -> int:
    """Add weight·op(z) to `form` and the hinges of its axis, and return the constant term.

    `gate_sum` is (axis, factor, offset), and z = factor·S + offset + `bias`.
    """
    (terms, lo, hi, hinges), factor, offset = gate_sum
    bias += offset
    slope = constant = 0  # The linear part is slope·S + constant.
    if factor < 0:
        if op == STEP:  # step(z) = 1 - step(-z - 1)
            constant, weight, bias = weight, -weight, bias + 1
        else:  # relu(z) = z + relu(-z)
            slope, constant = weight * factor, weight * bias
        factor, bias = -factor, -bias
    # The gate is 0 for S < knot. It rises by `jump` from knot - 1 to knot, and then its slope
    # changes by `bend`. So it is jump·relu(S - knot + 1) + bend·relu(S - knot).
    knot = -(bias // factor)
    if op == STEP:
        jump, bend = weight, -weight
    else:
        jump = weight * (factor * knot + bias)
        bend = weight * factor - jump
    if knot <= lo:  # A hinge with its knot at or below lo is linear, and at or above hi it is 0.
        slope, constant = slope + bend, constant - bend * knot
    elif knot < hi:
        hinges[knot] = hinges.get(knot, 0) + bend
    if jump:
        knot -= 1
        if knot <= lo:
            slope, constant = slope + jump, constant - jump * knot
        elif knot < hi:
            hinges[knot] = hinges.get(knot, 0) + jump
    if slope:
        budget.spend_work(len(terms))
        for root, term_weight in terms.items():
            form[root] = form.get(root, 0) + slope * term_weight
    return constant


def bound_hinge_sum(
    checker: Checker, form: Any, constant: Any, axes: list[HingeAxis], budget: WorkBudget
) -> IntervalTuple:
    """Return an interval of the integer constant + Σ `form` + the hinges of `axes`.

    A multiple of each axis is moved from `form` to its hinges, and bounded with them at their
    breakpoints. Any multiple is sound. The chosen one cancels the latest leaf that is in the axis
    and in `form`, but not in the next axis.
    """
    if not all(form.values()):
        form = add_terms({}, form.items())
    for root, weight in form.items():
        if type(weight) is not int or checker.intervals[root][2] != 1:
            raise make_not_integer_error(f"the term of node {root}")
    if type(constant) is not int:
        raise make_not_integer_error("the constant term")
    lo: Any = constant
    hi: Any = constant
    scale = 1  # `form`, `lo` and `hi` have been multiplied by this.
    for index, (terms, axis_lo, axis_hi, hinges) in enumerate(axes, 1):
        budget.spend_work(len(form) + len(terms))
        slope, pivots = 0, terms.keys() & form.keys()
        if pivots and index < len(axes):
            pivots -= axes[index][0].keys()
        if pivots and scale < SMALL_INTEGER_LIMIT:
            pivot = max(pivots)
            multiplier = abs(terms[pivot]) // gcd(terms[pivot], form[pivot])
            if multiplier > 1:
                form = {root: weight * multiplier for root, weight in form.items()}
                lo, hi, scale = lo * multiplier, hi * multiplier, scale * multiplier
            slope = form[pivot] // terms[pivot]
            add_terms(form, terms.items(), -slope)
        previous_knot, value = axis_lo, slope * axis_lo
        values = [value]
        for knot in sorted(hinges):
            value += slope * (knot - previous_knot)
            values.append(value)
            previous_knot, slope = knot, slope + scale * hinges[knot]
        values.append(value + slope * (axis_hi - previous_knot))
        lo, hi = lo + min(values), hi + max(values)
    if form:
        leaf_lo, leaf_hi, _ = compute_sum_interval(form.items(), 0, checker.intervals)
        lo, hi = lo + leaf_lo, hi + leaf_hi
    return -(-lo // scale), hi // scale, 1


# 11. Reading certificates, and the command line ===================================================


def parse_rational(text: JsonValue) -> Number:
    if "sqrt" in str(text):
        raise ProofRejectedError(f"a bound or a share must be rational, but is {text!r:.40}")
    return parse_number(text)


def parse_rule(
    node_count: int,
    rule: JsonValue,
    window: JsonValue,
    parts: JsonValue = (),
    splits: JsonValue = None,
) -> tuple[str, Nodes, Parts, Nodes]:
    """Validate a step's rule and hints. `parts` is ignored unless `splits` is present."""
    if splits is None:
        return rule, validate_nodes(window, node_count), (), ()
    if rule not in ("ramps", "curves"):
        raise ProofRejectedError(f"the rule {rule!r:.40} takes no parts or splits")
    if len(splits) > MAX_SPLITS:
        raise ProofRejectedError(f"the step has {len(splits)} splits; the limit is {MAX_SPLITS}")
    shares = [(node, None if share is None else parse_rational(share)) for node, share in parts]
    validate_nodes([node for node, _ in shares], node_count)
    return rule, validate_nodes(window, node_count), shares, validate_nodes(splits, node_count)


def apply_step(checker: Checker, step: JsonValue) -> None:
    """Validate one decoded line of a certificate, and apply it to `checker`."""
    node_count = len(checker.parent_refs)
    match step:
        case ["a" | "b" as side, count] if type(count) is int:
            for _ in checker.enter_nodes(1 if side == "b" else 0, max(count, 0)):
                pass
        case ["step" | "relu" | "linear" as op, list(fanins), list(weights), bias]:
            require(len(fanins) == len(weights), "the sources and weights differ in length")
            fanins, weights = validate_nodes(fanins, node_count), list(map(parse_number, weights))
            checker.define_node(OP_NAMES.index(op), fanins, weights, parse_number(bias))
        case ["assume", node]:
            validate_nodes([node], node_count)
            checker.assume_range(node)
        case ["bound", node, lo, hi, *rule_and_hints]:
            lo = -inf if lo is None else parse_rational(lo)
            hi = inf if hi is None else parse_rational(hi)
            validate_nodes([node], node_count)
            checker.check_bound(node, lo, hi, *parse_rule(node_count, *rule_and_hints))
        case ["equal", node, other, scale, offset, *rule_and_hints]:
            validate_nodes([node, other], node_count)
            scale, offset = parse_number(scale), parse_number(offset)
            checker.check_equality(
                node, other, scale, offset, *parse_rule(node_count, *rule_and_hints)
            )
        case _:
            raise ProofRejectedError("the line is not a valid step")


def check_header(header: JsonValue, a: CheckerCircuit, b: CheckerCircuit) -> int:
    """Check the format and the node counts in a certificate's header, and return its version."""
    require(header.get("format") == "circuitc-proof", "the format is not 'circuitc-proof'")
    version = _get_field(header, "version", int)
    require(
        1 <= version <= VERSION,
        f"the version is {format_number(version)}, but this checker reads versions 1 to {VERSION}",
    )
    require(
        header.get("nodes") == [a.node_count, b.node_count],
        f"the certificate is for other circuits: A has {a.node_count} nodes and B {b.node_count}",
    )
    return version


def check_certificate(
    a: CheckerCircuit, b: CheckerCircuit, lines: Iterable[bytes]
) -> ProofConclusion:
    """Check that the certificate `lines` proves `a` equal to `b`, and return its conditions.

    Otherwise raise ProofRejectedError with the number of the line, the cause and the line's text.
    """
    checker, line_number, line = Checker(a, b), 0, b""
    try:
        for line_number, line in enumerate(lines, 1):
            step = _decode_json(line.decode("utf-8-sig" if line_number == 1 else "utf-8"))
            if line_number == 1:
                checker.version = check_header(step, a, b)
            elif step == ["end"]:
                return checker.check_conclusion()
            else:
                apply_step(checker, step)
        cause = 'the certificate is truncated before ["end"]'
    except BudgetExceededError:
        cause = f"the step exceeds the budget of {checker.max_step_work} operations"
    except ProofRejectedError as error:
        cause = str(error)
    except MALFORMED_INPUT_ERRORS:
        cause = "the line is malformed or truncated"
    raise ProofRejectedError(f"line {line_number}: {cause}: {ascii(line.strip()[:100])[2:-1]}")


def read_lines(file: BinaryIO) -> Iterator[bytes]:
    """Iterate over the lines of `file`, splitting any that is longer than MAX_LINE_BYTES."""
    return iter(lambda: file.readline(MAX_LINE_BYTES), b"")


def format_conclusion(conclusion: ProofConclusion) -> str:
    """State in ASCII the inputs on which the circuits are proved equal."""
    claims, input_domain = conclusion
    text = "equal"
    if input_domain:
        bounds = [f"{name!a} in {format_bounds(lo, hi)}" for name, (lo, hi) in input_domain.items()]
        text += f" on the input domain of A (integers {', '.join(bounds)})"
    elif not claims:
        text += " on all inputs"
    if claims:
        text += f" if these claims hold: {claims!a}"
    return text


def main(arguments: list[str]) -> int:
    """Check the files named by `arguments`, print the result, and return the exit status."""
    if len(arguments) != 3:
        print("error: usage: checker.py A.json B.json PROOF", file=sys.stderr)
        return 2
    try:
        circuits = []
        for path in arguments[:2]:
            circuits.append(read_circuit(path))
        path = arguments[2]
        with open(path, "rb") as file:
            try:
                conclusion = check_certificate(circuits[0], circuits[1], read_lines(file))
            except ProofRejectedError as error:
                print("rejected:", str(error).encode("ascii", "backslashreplace").decode())
                return 1
    except (ProofRejectedError, OSError, *MALFORMED_INPUT_ERRORS) as error:
        print(f"error: {path}: {type(error).__name__}: {error}", file=sys.stderr)
        return 2
    print(format_conclusion(conclusion))
    return 3 if conclusion.claims else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
