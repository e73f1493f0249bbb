"""Decides which nodes of a circuit are copied, and from which sums the others are rebuilt."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import filterfalse
from typing import Any, NamedTuple, cast

import numpy as np

from circuitc.analysis.sum_inlining import inline_sums
from circuitc.arithmetic import (
    Number,
    Rational,
    abbreviate_number,
    divide_exactly,
    is_rational,
    to_rational,
)
from circuitc.ir.affine import AffineExpression, sum_terms
from circuitc.ir.columns import (
    LINEAR,
    NO_RANGE,
    STEP,
    NodeColumns,
    count_kernel_items,
    to_node_columns,
    to_number_array,
)
from circuitc.ir.graph import INPUT_OPS, Graph, Node, Op
from circuitc.ir.intervals import GraphIntervals, IntervalColumns
from circuitc.passes.legalization.magnitude_limits import MagnitudeLimits
from circuitc.passes.legalization.word_detection import WordDigit, find_words
from circuitc.support.errors import UnsupportedError
from circuitc.support.kernel import Kernel, compile_as
from circuitc.support.kernel_state import Struct
from circuitc.support.limits import check_limit


class InlinedSum(NamedTuple):
    """An expression over narrow nodes and ReLU units, and the sums that were inlined into it."""

    expression: AffineExpression
    inlined_nodes: list[int]


class LegalityAnalysis:
    """Classifies nodes against `limits`. A value is an integer multiple of its node's quantum.

    Magnitudes are measured in quanta. A node that `is_legal` is copied. A narrow node that is not
    legal is rebuilt from its entry in `inlined_sums`. So is each unit in `binary_encoded_units`,
    whose bits a wide sum needs. `words` is keyed by the first digit of each word.
    """

    def __init__(self, graph: Graph, intervals: GraphIntervals, limits: MagnitudeLimits) -> None:
        self.nodes, self.intervals, self.limits = list(graph), intervals.intervals, limits
        if not all(map(is_rational, graph.constants)):
            _reject_irrational_coefficients(graph)
        state = _Classification(nodes=to_node_columns(graph), intervals=intervals.columns)
        for name in ("max_operand", "max_sum", "max_partial_sum", "max_weight"):
            limit = getattr(limits, name)
            setattr(state, name, _NO_LIMIT if limit == math.inf else int(limit))
        state = _CLASSIFICATION_KERNEL.run(state, count_kernel_items(graph))
        self.quanta: list[Rational] = to_number_array(state.quanta).tolist()
        self.magnitudes: list[int] = to_number_array(state.magnitudes).tolist()
        self.is_legal: list[bool] = np.asarray(state.is_legal, dtype=bool).tolist()
        self.is_live = [node.op in INPUT_OPS or node.is_asserted for node in self.nodes]
        self.binary_encoded_units: set[int] = set()
        self.inlined_sums: dict[int, InlinedSum] = {}
        self.words: dict[int, tuple[list[WordDigit], InlinedSum]] = {}
        self.digit_nodes: set[int] = set()
        self.wide_gate_counts: Counter[tuple[object, ...]] = Counter()  # the wide gates on each sum
        self._inlining_cache: dict[tuple[object, ...], InlinedSum] = {}
        self._inlined_weight_count, self._max_operand = 0, limits.max_operand

    def get_scaled_bounds(self, index: int) -> tuple[int, int]:
        """Return the bounds of node `index` in quanta."""
        (lo, hi, _), quantum = self.intervals[index], self.quanta[index]
        return int(-(-lo // quantum)), int(hi // quantum)

    def is_narrow(self, index: int) -> bool:
        return self.magnitudes[index] <= self._max_operand

    def plan_legalization(
        self, copied_outputs: Iterable[int], inlined_outputs: Iterable[int]
    ) -> dict[int, InlinedSum]:
        """Mark the live nodes backwards from the outputs, and return the inlined outputs' sums."""
        for index in copied_outputs:
            self.is_live[index] = True
        output_sums = {index: self._inline_wide_sums([(index, 1)], 0) for index in inlined_outputs}
        words = [
            word
            for word in find_words(self.nodes, self.intervals)
            if not all(self.is_legal[gate] for digit in word for gate in digit.carry_gates)
        ]
        words_by_start = {word[0].node: word for word in words}
        self.digit_nodes = {
            digit.node for word in words for digit in word if digit.node >= word[0].node
        }
        for index, node in reversed(list(enumerate(self.nodes))):
            if index in words_by_start:
                self._plan_word(words_by_start[index])
            if not self.is_live[index] or index in self.digit_nodes:
                continue
            if self.is_legal[index]:
                for fanin in node.fanins:
                    self.is_live[fanin] = True
            if index in self.binary_encoded_units or (
                self.is_narrow(index) and not self.is_legal[index]
            ):
                key = node.fanins, node.weights
                inlined_sum = self._inlining_cache[key] = self._inlining_cache.get(
                    key
                ) or self._inline_wide_sums(node.iter_terms(), 0)
                expression, inlined_nodes = inlined_sum
                self.inlined_sums[index] = InlinedSum(
                    expression.scale_and_shift(1, node.bias), inlined_nodes
                )
                self.wide_gate_counts[expression.fanins, expression.weights] += node.op == Op.STEP
        return output_sums

    def _plan_word(self, word: list[WordDigit]) -> None:
        """Drop the dead top digits of `word`, and inline the sum that the others encode."""
        start = word[0].node
        while word and not (self.is_live[word[-1].node] and word[-1].node >= start):
            word.pop()
        if word:
            terms = [(s, w << j) for j, digit in enumerate(word) for s, w in digit.column.items()]
            bias = sum(digit.bias << j for j, digit in enumerate(word))
            self.words[start] = word, self._inline_wide_sums(terms, bias, start)

    def _inline_wide_sums(
        self, terms: Iterable[tuple[int, Number]], bias: Number, first_inlined: float = math.inf
    ) -> InlinedSum:
        """Inline every sum that is wide or at `first_inlined` or later. Mark the leaves as live."""

        def get_sum(index: int) -> Node | None:
            node = self.nodes[index]
            is_leaf = node.op != Op.LINEAR or (self.is_narrow(index) and index < first_inlined)
            return None if is_leaf else node

        result = inline_sums(sum_terms(terms, bias), get_sum)
        assert result, "no limit on the number of terms was set"
        expression, sum_weights = result
        for leaf in expression.fanins:
            self.is_live[leaf] = True
            if not self.is_narrow(leaf):
                self.binary_encoded_units.add(leaf)
        inlined_nodes = [index for index, weight in sum_weights.items() if weight]
        self._inlined_weight_count += sum(len(self.nodes[index].fanins) for index in inlined_nodes)
        check_limit("weights", self._inlined_weight_count, "splitting the wide sums")
        return InlinedSum(expression, inlined_nodes)


def _reject_irrational_coefficients(graph: Graph) -> None:
    for index, node in enumerate(graph):
        for number in filterfalse(is_rational, (*node.weights, node.bias)):
            raise UnsupportedError(
                f"'{graph.get_node_name(index)}' has the irrational coefficient "
                f"{abbreviate_number(number)}, so its sum cannot be split",
                node.location,
                hint="only a threshold gate on bits may have irrational weights",
            )


_NO_LIMIT = -1


class _Classification(Struct):
    """The state of the kernel that finds the quantum, the magnitude and the legality of nodes."""

    nodes: NodeColumns
    intervals: IntervalColumns
    max_operand: int
    max_sum: int
    max_partial_sum: int
    max_weight: int
    quanta: list[Number]
    magnitudes: list[int]  # the width of the interval extended to include 0
    is_legal: list[int]
    is_readable: list[int]  # whether a copied node may read it
    max_weights: list[int]  # an estimate of the largest inlined weight


def _is_within_limit(value: int, limit: int) -> bool:
    return limit == _NO_LIMIT or value <= limit


def _compute_integer_gcd(first: int, second: int) -> int:
    while second:
        first, second = second, first % second
    return abs(first)


@compile_as(_compute_integer_gcd)
def _compute_gcd(first: Number, second: Number) -> Number:
    if type(first) is int and type(second) is int:
        return math.gcd(first, second)
    return compute_rational_gcd([first, second]) if first or second else 0


@compile_as(lambda value, quantum: value // quantum)
def _count_quanta(value: Any, quantum: Any) -> int:
    return int(value // quantum)


def _classify_nodes(state: _Classification) -> None:
    nodes, rows = state.nodes, state.nodes.terms
    for index in range(len(nodes.ops)):
        start, stop, op = rows.offsets[index], rows.offsets[index + 1], nodes.ops[index]
        bias = 0 if op == STEP else nodes.biases[index]
        quantum = _compute_gcd(bias, 0)
        for term in range(start, stop):
            quantum = _compute_gcd(rows.values[term] * state.quanta[rows.keys[term]], quantum)
        if not quantum:
            quantum = 1
        sum_magnitude, max_weight, is_legal = 0, 1, True
        for term in range(start, stop):
            fanin = rows.keys[term]
            weight = abs(_count_quanta(rows.values[term] * state.quanta[fanin], quantum))
            sum_magnitude += weight * state.magnitudes[fanin]
            max_weight = max(max_weight, weight * state.max_weights[fanin])
            if not state.is_readable[fanin]:
                is_legal = False
        state.quanta.append(1 if op == STEP else quantum)
        magnitude = max(_count_quanta(state.intervals.his[index], state.quanta[index]), 0)
        magnitude += max(_count_quanta(-state.intervals.los[index], state.quanta[index]), 0)
        if op == LINEAR and _is_within_limit(sum_magnitude, state.max_partial_sum):
            sum_magnitude = min(magnitude, sum_magnitude)
        sum_magnitude += abs(_count_quanta(bias, quantum))
        is_legal = is_legal and _is_within_limit(sum_magnitude, state.max_sum)
        is_legal = is_legal and _is_within_limit(max_weight, state.max_weight)
        is_narrow = _is_within_limit(magnitude, state.max_operand)
        is_atom = is_narrow and (nodes.range_kinds[index] != NO_RANGE or not is_legal)
        state.magnitudes.append(magnitude)
        state.is_legal.append(1 if is_legal else 0)
        state.is_readable.append(1 if is_legal or is_narrow else 0)
        state.max_weights.append(max_weight if op == LINEAR and not is_atom else 1)


_CLASSIFICATION_KERNEL = Kernel(_classify_nodes, item_seconds=2e-6, compile_seconds=0.6)


def compute_rational_gcd(values: Sequence[Number]) -> Rational:
    """Return the largest rational that divides all `values`, or 1 if all are 0."""
    if all(type(number) is int for number in values):
        return math.gcd(*cast(list[int], values)) or 1
    numbers = list(map(to_rational, values))
    numerator = math.gcd(*(number.numerator for number in numbers))
    return divide_exactly(numerator, math.lcm(*(number.denominator for number in numbers))) or 1
