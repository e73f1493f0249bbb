"""Number types, and a static proof that one evaluates a circuit on bits without rounding.

A runtime may add a node's terms and bias in any order, and may fuse products with sums. Every
intermediate value is the sum of a subset of those terms. It therefore lies between the total of the
negative terms and the total of the positive terms, and is a multiple of the largest power of two
that divides them all. The exponent of that power is the 2-adic valuation. The accumulator type must
represent all such multiples. The storage type must represent each weight and bias, and the sum with
and without its bias.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import bit_scan1, mpq
from numpy.typing import NDArray

from circuitc.arithmetic import Number, abbreviate_number, get_denominator, is_rational, to_rational
from circuitc.ir.graph import Graph, Op
from circuitc.ir.intervals import Interval, compute_sum_interval

# The analysis takes about this many terms at a time, so that it can stop at an early violation.
_BATCH_TERM_COUNT = 1 << 15


class DType(NamedTuple):
    """A number type that represents n·2^e for every integer |n| ≤ `max_significand`.

    This requires e ≥ `min_exponent` and a magnitude of at most `max_value`. A runtime accumulates
    sums in the type named `accumulator_name`.
    """

    name: str
    max_significand: int
    min_exponent: int
    max_value: int
    accumulator_name: str

    @property
    def is_integer(self) -> bool:
        return self.min_exponent == 0

    @property
    def accumulator(self) -> DType:
        return DTYPES.get(self.accumulator_name, _INT32)

    def can_represent(self, number: Number) -> bool:
        is_dyadic = (get_denominator(number) or 0).bit_count() == 1
        return is_dyadic and not (
            number and self.explain_inexactness(abs(number), compute_two_adic_valuation(number))
        )

    def explain_inexactness(self, max_magnitude: Number, valuation: int) -> str | None:
        """Return why a multiple of 2^`valuation` up to `max_magnitude` may round, or None."""
        if valuation < self.min_exponent:
            return f"multiples of 2^{valuation}, which are too fine for {self.name}"
        if max_magnitude > self.max_value:
            return f"numbers of up to {format_magnitude(max_magnitude)}, which overflow {self.name}"
        if max_magnitude > (exact_limit := self.max_significand * _compute_power_of_two(valuation)):
            step_text = f" in steps of 2^{valuation}" if valuation else ""
            return (
                f"sums of up to {format_magnitude(max_magnitude)}{step_text}, "
                f"and {self.name} is exact only up to {format_magnitude(exact_limit)}"
            )
        return None


# Subnormal floats do not count, since runtimes may flush them to zero.
DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("float32", 2**24, -126, 2**127, "float32"),
        DType("float64", 2**53, -1022, 2**1023, "float64"),
        DType("int64", 2**63 - 1, 0, 2**63 - 1, "int64"),
        DType("float16", 2**11, -14, 65504, "float32"),
        DType("bfloat16", 2**8, -126, 2**127, "float32"),
        DType("int8", 127, 0, 127, "int32"),
    )
}
_INT32 = DType("int32", 2**31 - 1, 0, 2**31 - 1, "int32")


class ExactnessViolation(NamedTuple):
    """The reason why a type may round at `node`. `cause` completes "the node has ..."."""

    node: int
    cause: str


class ExactnessReport(NamedTuple):
    """The result of `analyze_exactness`. The circuit is exact in each type without a violation.

    For such a type, `max_partial_sum` bounds every partial sum and `max_sum` every complete sum.
    """

    violations: dict[str, ExactnessViolation]
    max_partial_sum: Number
    max_sum: Number
    has_fractions: bool


class _RowTerms(NamedTuple):
    """The terms of some nodes of a graph, in CSR form, and their biases."""

    offsets: NDArray[np.int64]
    fanins: NDArray[np.int32]
    weight_ids: NDArray[np.int32]
    bias_ids: NDArray[np.int32]

    @staticmethod
    def from_graph(graph: Graph, nodes: NDArray[np.int64]) -> _RowTerms:
        counts = graph.row_offsets[nodes + 1] - graph.row_offsets[nodes]
        offsets = np.append(0, np.cumsum(counts))
        terms = np.arange(offsets[-1]) + (graph.row_offsets[nodes] - offsets[:-1]).repeat(counts)
        return _RowTerms(
            offsets, graph.fanins[terms], graph.weight_ids[terms], graph.bias_ids[nodes]
        )

    def sum_rows(self, term_values: NDArray) -> NDArray:
        """Return the sum of `term_values` over each row."""
        return np.diff(np.append(0, np.cumsum(term_values))[self.offsets])

    def mark_rows(self, predicate: Callable[[Number], bool], graph: Graph) -> NDArray[np.bool_]:
        """Return a mask of the rows that have a weight or a bias that satisfies `predicate`."""
        is_match = self.map_constants(predicate, graph).astype(bool)
        return (self.sum_rows(is_match[self.weight_ids]) > 0) | is_match[self.bias_ids]

    def map_constants(self, function: Callable[[Number], Any], graph: Graph) -> NDArray:
        """Return, by id, `function` of each constant of `graph` that the rows use."""
        is_used = np.zeros(len(graph.constants), dtype=bool)
        is_used[self.weight_ids] = is_used[self.bias_ids] = True
        values = np.zeros(len(graph.constants), dtype=object)
        values[is_used] = [function(graph.constants[i]) for i in np.flatnonzero(is_used).tolist()]
        return values


class _Requirements(NamedTuple):
    """For each of some nodes, the range and resolution that a type needs to evaluate it exactly.

    The terms and the bias are multiples of 2^valuation. `max_sums` bounds each sum with and without
    its bias. The arrays hold exact numbers.
    """

    valuations: NDArray[np.int64]
    max_partial_sums: NDArray
    max_sums: NDArray


def analyze_exactness(
    graph: Graph,
    intervals: Sequence[Interval],
    stored: Graph,
    computed_nodes: Sequence[int],
    dtype_names: Iterable[str],
) -> ExactnessReport:
    """Check each type in `dtype_names` on a graph whose inputs are bits. `intervals` is trusted.

    `stored` has the nodes of `graph` as they are stored, which may be with shared sums inlined.
    `computed_nodes` lists those that a runtime computes, in topological order.
    """
    dtypes, violations = [DTYPES[name] for name in dtype_names], dict[str, ExactnessViolation]()
    analysis = _RequirementAnalysis(graph, intervals, stored)
    max_partial_sum: Any = 0
    max_sum: Any = 0
    has_fractions = False
    for batch in _split_into_batches(stored, np.array(computed_nodes, dtype=np.int64)):
        is_non_dyadic = _RowTerms.from_graph(stored, batch).mark_rows(_is_non_dyadic, stored)
        nodes = batch[: is_non_dyadic.argmax()] if is_non_dyadic.any() else batch
        rows = _RowTerms.from_graph(stored, nodes)
        requirements = analysis.compute_requirements(nodes, rows)
        max_partial_sum = requirements.max_partial_sums.max(initial=max_partial_sum)
        max_sum = requirements.max_sums.max(initial=max_sum)
        stop = 0  # Nodes after the last type's first violation do not count.
        for dtype in dtypes:
            position, cause = _find_first_violation(dtype, stored, nodes, rows, requirements)
            stop = max(stop, position + 1)
            if cause:
                violations[dtype.name] = ExactnessViolation(int(nodes[position]), cause)
        is_fractional = rows.mark_rows(lambda number: get_denominator(number) != 1, stored)
        has_fractions |= bool((is_fractional | (requirements.valuations < 0))[:stop].any())
        dtypes = [dtype for dtype in dtypes if dtype.name not in violations]
        if len(nodes) < len(batch):
            node = stored[index := int(batch[len(nodes)])]
            number = next(filter(_is_non_dyadic, (*node.weights, node.bias)))
            cause = f"the coefficient {abbreviate_number(number)}, which no binary number equals"
            violations |= {dtype.name: ExactnessViolation(index, cause) for dtype in dtypes}
            break
        if not dtypes:
            break
    return ExactnessReport(violations, max_partial_sum, max_sum, has_fractions)


def _split_into_batches(graph: Graph, nodes: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    batch_numbers = np.cumsum(np.diff(graph.row_offsets)[nodes]) // _BATCH_TERM_COUNT
    return np.split(nodes, np.flatnonzero(np.diff(batch_numbers)) + 1)


def _is_non_dyadic(number: Number) -> bool:
    return type(number) is not int and (get_denominator(number) or 0).bit_count() != 1


@lru_cache(maxsize=4096)
def compute_two_adic_valuation(number: Number) -> int:
    """Return the exponent of the largest power of two that divides a nonzero dyadic `number`."""
    dyadic = to_rational(number)
    return bit_scan1(dyadic.numerator) - bit_scan1(dyadic.denominator)


def _compute_power_of_two(exponent: int) -> Number:
    return 1 << exponent if exponent >= 0 else mpq(1, 1 << -exponent)


class _RequirementAnalysis:
    """Computes the requirements of batches of nodes, which must come in topological order."""

    def __init__(self, graph: Graph, intervals: Sequence[Interval], stored: Graph) -> None:
        self._graph, self._intervals, self._stored = graph, intervals, stored
        self._los = np.fromiter(map(itemgetter(0), intervals), object, len(intervals))
        self._his = np.fromiter(map(itemgetter(1), intervals), object, len(intervals))
        self._valuations = [0] * len(graph)  # Of the value of each node.

    def compute_requirements(self, nodes: NDArray[np.int64], rows: _RowTerms) -> _Requirements:
        """Return the requirements of `nodes`, whose stored `rows` have dyadic coefficients."""
        lows, highs, biases = self._bound_terms(self._stored, rows)
        negative_totals = rows.sum_rows(np.minimum(lows, 0)) + np.minimum(biases, 0)
        positive_totals = rows.sum_rows(np.maximum(highs, 0)) + np.maximum(biases, 0)
        los, his = self._bound_sums(nodes)
        los, his = np.maximum(los, negative_totals), np.minimum(his, positive_totals)
        return _Requirements(
            self._propagate_valuations(nodes, rows),
            np.maximum(positive_totals, -negative_totals),
            np.maximum(his - np.minimum(biases, 0), np.maximum(biases, 0) - los),
        )

    def _bound_terms(self, graph: Graph, rows: _RowTerms) -> tuple[NDArray, NDArray, NDArray]:
        """Return the bounds of each term of `rows`, and the biases. An irrational number is 0."""
        constants = rows.map_constants(lambda x: x if is_rational(x) else 0, graph)
        weights = constants[rows.weight_ids]
        at_lo, at_hi = weights * self._los[rows.fanins], weights * self._his[rows.fanins]
        is_positive = weights > 0
        lows, highs = np.where(is_positive, at_lo, at_hi), np.where(is_positive, at_hi, at_lo)
        return lows, highs, constants[rows.bias_ids]

    def _bound_sums(self, nodes: NDArray[np.int64]) -> tuple[NDArray, NDArray]:
        """Return the bounds of the weighted sum of each of `nodes`, before any inlining."""
        graph, los, his = self._graph, self._los[nodes], self._his[nodes]
        gates = np.flatnonzero(graph.ops[nodes] != Op.LINEAR)
        rows = _RowTerms.from_graph(graph, nodes[gates])
        lows, highs, biases = self._bound_terms(graph, rows)
        los[gates], his[gates] = rows.sum_rows(lows) + biases, rows.sum_rows(highs) + biases
        for position in gates[rows.mark_rows(lambda x: not is_rational(x), graph)].tolist():
            node = graph[int(nodes[position])]
            los[position], his[position], _ = compute_sum_interval(
                node.iter_terms(), node.bias, self._intervals
            )
        return los, his

    def _propagate_valuations(self, nodes: NDArray[np.int64], rows: _RowTerms) -> NDArray[np.int64]:
        """Return the valuation of the sum of each of `nodes`, and record that of its value."""
        by_id = rows.map_constants(
            lambda x: compute_two_adic_valuation(x) if x else None, self._stored
        )
        terms = list(zip(rows.fanins.tolist(), by_id[rows.weight_ids].tolist(), strict=True))
        valuations, intervals, result = self._valuations, self._intervals, []
        for index, is_step, (start, stop), valuation in zip(
            nodes.tolist(),
            (self._stored.ops[nodes] == Op.STEP).tolist(),
            pairwise(rows.offsets.tolist()),
            by_id[rows.bias_ids].tolist(),
            strict=True,
        ):
            for fanin, weight_valuation in terms[start:stop]:
                if valuation is None or weight_valuation + valuations[fanin] < valuation:
                    valuation = weight_valuation + valuations[fanin]
            result.append(valuation := valuation or 0)
            if not is_step and (valuation >= 0 or not intervals[index].is_integer):
                valuations[index] = valuation
        return np.array(result, dtype=np.int64)


def _find_first_violation(
    dtype: DType,
    stored: Graph,
    nodes: NDArray[np.int64],
    rows: _RowTerms,
    requirements: _Requirements,
) -> tuple[int, str | None]:
    """Return the position of the first of `nodes` that `dtype` may round, and the cause.

    The result is (len(nodes), None) if there is none.
    """
    valuations, max_partial_sums, max_sums = requirements
    # Integers up to the largest significand are exact, so only the other nodes are examined.
    is_candidate = (
        (valuations < 0)
        | (max_sums > dtype.max_significand)
        | (max_partial_sums > dtype.accumulator.max_significand)
        | rows.mark_rows(lambda number: not dtype.can_represent(number), stored)
    )
    for position in np.flatnonzero(is_candidate).tolist():
        valuation = int(valuations[position])
        cause = dtype.accumulator.explain_inexactness(max_partial_sums[position], valuation)
        if cause := cause or dtype.explain_inexactness(max_sums[position], valuation):
            return position, cause
        node = stored[int(nodes[position])]
        for number in (*node.weights, node.bias):
            if not dtype.can_represent(number):
                text = abbreviate_number(number)
                return position, f"the coefficient {text}, which {dtype.name} does not hold"
    return len(nodes), None


def format_magnitude(magnitude: Number) -> str:
    """Format `magnitude` for a message, rounded up if that makes it shorter."""
    ceiling = -int(-to_rational(magnitude) // 1)
    if ceiling.bit_length() > 64 or (magnitude == ceiling > 2**16 and ceiling.bit_count() == 1):
        return f"2^{(ceiling - 1).bit_length()}"
    return abbreviate_number(magnitude) if magnitude < 1 else f"{ceiling:,}"
