"""Interval analysis: bounds on the value of each node, narrowed by declared ranges.

Plain interval arithmetic gives relu(s + 1) - relu(s) the range of s, which grows exponentially with
depth, so the analysis of a graph bounds the hinges on one sum jointly. It is a kernel (see
`support.kernel`), which can also be run one node at a time.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from circuitc.arithmetic import (
    Number,
    Rational,
    compute_enclosure,
    divide_exactly,
    get_denominator,
    is_rational,
    normalize_number,
)
from circuitc.ir.columns import (
    BIT,
    LINEAR,
    NO_RANGE,
    REAL,
    RELU,
    STEP,
    NodeColumns,
    count_kernel_items,
    get_range,
    is_integer,
    narrow_integers,
    to_index_array,
    to_node_columns,
    to_number_array,
    widen_integers,
)
from circuitc.ir.graph import Graph, Node, Op
from circuitc.ir.step_function import find_breakpoints
from circuitc.support.columns import (
    SparseRows,
    SparseVector,
    VectorTable,
    append_pair,
    append_row,
    clear_vector,
    copy_vector,
    intern_vector,
    load_row,
    normalize_vector,
)
from circuitc.support.kernel import Kernel, compile_as, interpreted_only
from circuitc.support.kernel_state import Struct


class Interval(NamedTuple):
    """Rational bounds on a value. A bound is None where the value is unbounded.

    The value is a multiple of 1/`denominator`. `denominator` is None if the value may be irrational
    or depends on a real input.
    """

    lo: Any  # int, mpq or None, depending on `denominator`, which a union cannot express
    hi: Any
    denominator: int | None

    @property
    def is_integer(self) -> bool:
        """Whether the value is a bounded integer."""
        return self.denominator == 1

    def is_integer_within(self, lo: int, hi: int) -> bool:
        """Return whether the value is always an integer in [lo, hi]."""
        return self.denominator == 1 and lo <= self.lo and self.hi <= hi


BIT_INTERVAL = Interval(0, 1, 1)
UNBOUNDED_INTERVAL = Interval(None, None, None)


def compute_sum_interval(
    terms: Iterable[tuple[int, Number]], bias: Number, intervals: Sequence[Interval]
) -> Interval:
    """Return the interval of bias + Σ weight·fanin, where `intervals` is indexed by fan-in."""
    lo: Any
    hi: Any
    lo, hi, denominator = (
        (bias, bias, 1)
        if type(bias) is int
        else (*compute_enclosure(bias, 64), get_denominator(bias))
    )
    for fanin, weight in terms:
        fanin_lo, fanin_hi, fanin_denominator = intervals[fanin]
        if fanin_denominator == 1 == denominator and type(weight) is int:
            lo += weight * (fanin_lo if weight > 0 else fanin_hi)
            hi += weight * (fanin_hi if weight > 0 else fanin_lo)
            continue
        if fanin_denominator == 1 and type(weight) is int:
            low, high = weight * fanin_lo, weight * fanin_hi
            if weight < 0:
                low, high = high, low
        else:
            if weight < 0:
                fanin_lo, fanin_hi = fanin_hi, fanin_lo
            factors = compute_enclosure(weight, 64)
            low = None if fanin_lo is None else min(factor * fanin_lo for factor in factors)
            high = None if fanin_hi is None else max(factor * fanin_hi for factor in factors)
            term_denominator = fanin_denominator and get_denominator(
                divide_exactly(weight, fanin_denominator)
            )
            denominator = (
                math.lcm(denominator, term_denominator)
                if denominator and term_denominator
                else None
            )
        lo = None if lo is None or low is None else lo + low
        hi = None if hi is None or high is None else hi + high
    if denominator == 1:
        return Interval(int(lo), int(hi), 1)
    if denominator is None:
        return Interval(_round_outward(lo, -1), _round_outward(hi, 1), None)
    return Interval(normalize_number(lo), normalize_number(hi), denominator)


def _round_outward(bound: Rational | None, direction: int) -> Rational | None:
    """Round `bound` to 64 fraction bits, so that bounds stay short along a deep path.

    `direction` is 1 for an upper bound and -1 for a lower bound.
    """
    if bound is None or bound.denominator.bit_length() <= 64:
        return bound
    return divide_exactly(direction * math.ceil(direction * bound * 2**64), 2**64)


def compute_node_interval(node: Node, intervals: Sequence[Interval]) -> Interval:
    """Return the interval of `node` from those of earlier nodes. Range assertions are trusted."""
    return _get_intrinsic_interval(node) or compute_activation_interval(
        node.op, compute_sum_interval(node.iter_terms(), node.bias, intervals)
    )


def _get_intrinsic_interval(node: Node) -> Interval | None:
    """Return the interval of `node` if it does not depend on the fan-ins, and otherwise None."""
    if node.op in (Op.BIT, Op.STEP):
        return BIT_INTERVAL
    if node.declared_range:
        return Interval(*node.declared_range, 1)
    if node.op == Op.REAL or node.is_trainable:
        return compute_activation_interval(node.op, UNBOUNDED_INTERVAL)
    return None


def compute_activation_interval(op: Op, preactivation: Interval) -> Interval:
    """Return the interval of the activation `op` applied to a value in `preactivation`."""
    if op != Op.RELU:
        return BIT_INTERVAL if op == Op.STEP else preactivation
    return Interval(
        max(preactivation.lo or 0, 0),
        None if preactivation.hi is None else max(preactivation.hi, 0),
        preactivation.denominator,
    )


class IntervalColumns(Struct):
    """The fields of a list of `Interval`s, for kernels. A denominator is 0 in place of None."""

    los: list[Any]
    his: list[Any]
    denominators: list[int]

    def __getitem__(self, index: int) -> Interval:
        return Interval(self.los[index], self.his[index], self.denominators[index] or None)


def bound_terms(
    intervals: IntervalColumns, terms: SparseVector, bias: Number
) -> tuple[Any, Any, int]:
    """Return the fields of the interval of `terms` + `bias`, in a kernel."""
    if not is_integer(bias):
        return _bound_fractional_terms(intervals, terms, bias)
    lo: Any = bias
    hi: Any = bias
    for term in range(len(terms.keys)):
        fanin, weight = terms.keys[term], terms.values[term]
        if intervals.denominators[fanin] != 1 or not is_integer(weight):
            return _bound_fractional_terms(intervals, terms, bias)
        if weight > 0:
            lo, hi = lo + weight * intervals.los[fanin], hi + weight * intervals.his[fanin]
        else:
            lo, hi = lo + weight * intervals.his[fanin], hi + weight * intervals.los[fanin]
    return lo, hi, 1


@interpreted_only
def _bound_fractional_terms(
    intervals: IntervalColumns, terms: SparseVector, bias: Number
) -> tuple[Any, Any, int]:
    pairs = zip(terms.keys, terms.values, strict=True)
    lo, hi, denominator = compute_sum_interval(pairs, bias, cast("Sequence[Interval]", intervals))
    return lo, hi, denominator or 0


def append_interval(
    intervals: IntervalColumns,
    op: int,
    node_range: tuple[int, int, int],
    preactivation: tuple[Any, Any, int],
) -> None:
    """Append the interval of a node, from its range and the fields of its sum's interval."""
    range_kind, range_lo, range_hi = node_range
    lo, hi, denominator = preactivation
    if op == BIT or op == STEP:  # noqa: SIM109 (a kernel has no `in`)
        lo, hi, denominator = 0, 1, 1
    elif range_kind:
        lo, hi, denominator = range_lo, range_hi, 1
    elif op == REAL or (op == RELU and denominator != 1):
        lo, hi, denominator = _bound_fractional_activation(op, preactivation)
    elif op == RELU:
        lo, hi = max(lo, 0), max(hi, 0)
    intervals.los.append(lo)
    intervals.his.append(hi)
    intervals.denominators.append(denominator)


@interpreted_only
def _bound_fractional_activation(
    op: int, preactivation: tuple[Any, Any, int]
) -> tuple[Any, Any, int]:
    if op == REAL:
        return None, None, 0
    lo, hi, _ = compute_activation_interval(Op(op), Interval(*preactivation))
    return lo, hi, preactivation[2]


class _IntervalState(Struct):
    """The state of the analysis. A hinge is a unit relu(sign·(S - knot)) on one of `sums`."""

    nodes: NodeColumns
    is_trainable: list[int]
    intervals: IntervalColumns
    tightened_nodes: list[int]

    hinge_sums: list[int]  # For each node, the sum of which it is a hinge, or -1.
    hinge_signs: list[int]
    hinge_knots: list[Any]
    sum_table: VectorTable
    sums: SparseRows
    sum_intervals: IntervalColumns  # A denominator is -1 until the interval is needed.

    terms: SparseVector  # The terms of the current node.
    # Each node's weight in `terms`, unless a joint bound covers it. It is 0 between nodes.
    weights: list[Number]
    # The hinges on each sum form a linked list of indices into `terms`, which ends with -1.
    first_terms: list[int]
    next_terms: list[int]
    scratch: SparseVector
    breakpoints: SparseVector


class GraphIntervals:
    """The intervals of all nodes of `graph`. Range assertions are trusted.

    `tightened_nodes` lists the nodes for which a joint bound beats interval arithmetic.
    """

    def __init__(self, graph: Graph) -> None:
        is_trainable = np.zeros(len(graph), dtype=bool)
        is_trainable[list(graph.trainable_nodes)] = True
        analysis = _ANALYSIS_KERNEL.run(
            _IntervalState(nodes=to_node_columns(graph), is_trainable=is_trainable),
            count_kernel_items(graph),
        )
        fields = analysis.intervals.los, analysis.intervals.his, analysis.intervals.denominators
        self._fields = [narrow_integers(to_number_array(field)) for field in fields]
        self.tightened_nodes: list[int] = to_index_array(analysis.tightened_nodes).tolist()

    @cached_property
    def columns(self) -> IntervalColumns:
        los, his, denominators = map(widen_integers, self._fields)
        return IntervalColumns(los=los, his=his, denominators=denominators)

    @cached_property
    def intervals(self) -> list[Interval]:
        make_interval = cache(lambda lo, hi, denominator: Interval(lo, hi, denominator or None))
        return list(map(make_interval, *(field.tolist() for field in self._fields)))

    def mark_bits(self) -> NDArray[np.bool_]:
        """Return a mask of the nodes whose value is always 0 or 1."""
        los, his, denominators = self._fields
        is_bit = denominators == 1
        is_bit[is_bit] = (los[is_bit] >= 0) & (his[is_bit] <= 1)
        return is_bit


def compute_intervals(nodes: Iterable[Node]) -> list[Interval]:
    """Return the interval of every node."""
    if isinstance(nodes, Graph):
        return GraphIntervals(nodes).intervals
    analysis = IntervalAnalysis()
    for node in nodes:
        interval = _get_intrinsic_interval(node) or compute_activation_interval(
            node.op, analysis.compute_preactivation_interval(node)
        )
        analysis.append_node(node, interval)
    return analysis.intervals


class IntervalAnalysis:
    """The analysis of nodes appended one at a time, with intervals that the caller sets."""

    def __init__(self) -> None:
        self.intervals: list[Interval] = []
        self._state = _IntervalState()

    def append_node(self, node: Node, interval: Interval) -> None:
        """Record `node` as the next node, with the given `interval`."""
        state = self._state
        self.intervals.append(interval)
        state.intervals.los.append(interval.lo)
        state.intervals.his.append(interval.hi)
        state.intervals.denominators.append(interval.denominator or 0)
        is_unit = node.op == Op.RELU and bool(node.weights)
        if is_unit:
            state.terms.keys[:], state.terms.values[:] = node.fanins, node.weights
        _record_hinge(state, is_unit, node.bias)

    def compute_preactivation_interval(self, node: Node) -> Interval:
        """Return the interval of the weighted sum of `node`, which is the next to be appended."""
        self._state.terms.keys[:], self._state.terms.values[:] = node.fanins, node.weights
        lo, hi, denominator = _bound_preactivation(self._state, node.bias)
        return Interval(lo, hi, denominator or None)


def _analyze_graph(state: _IntervalState) -> None:
    nodes = state.nodes
    for index in range(len(nodes.ops)):
        op, bias, node_range = nodes.ops[index], nodes.biases[index], get_range(nodes, index)
        lo, hi, denominator = 0, 0, 0
        if state.is_trainable[index]:
            lo, hi, denominator = _get_unbounded_interval()
        elif op == RELU or (op == LINEAR and nodes.range_kinds[index] == NO_RANGE):
            load_row(state.terms, nodes.terms, index)
            if nodes.range_kinds[index] == NO_RANGE:
                lo, hi, denominator = _bound_preactivation(state, bias)
        append_interval(state.intervals, op, node_range, (lo, hi, denominator))
        is_unit = op == RELU and not state.is_trainable[index] and len(state.terms.keys) > 0
        _record_hinge(state, is_unit, bias)


@interpreted_only
def _get_unbounded_interval() -> tuple[Any, Any, int]:
    return None, None, 0


@compile_as(lambda number: True)
def _is_rational(number: Number) -> bool:
    return is_rational(number)


def _record_hinge(state: _IntervalState, is_unit: bool, bias: Number) -> None:
    """Finish the node with the last interval. If it `is_unit`, it reads `state.terms`."""
    shared_sum, sign, terms = -1, 1, state.scratch
    if is_unit and state.intervals.denominators[len(state.weights)] and _is_rational(bias):
        copy_vector(terms, state.terms)
        if terms.values[0] < 0:
            sign = -1
            for term in range(len(terms.keys)):
                terms.values[term] = -terms.values[term]
        shared_sum = intern_vector(state.sum_table, (0, 0, 0, 0), terms)
        if shared_sum == len(state.first_terms):
            append_row(state.sums, terms)
            append_interval(state.sum_intervals, LINEAR, (NO_RANGE, 0, 0), (0, 0, -1))
            state.first_terms.append(-1)
    state.hinge_sums.append(shared_sum)
    state.hinge_signs.append(sign)
    state.hinge_knots.append(-sign * bias if shared_sum >= 0 else 0)
    state.weights.append(0)


def _bound_preactivation(state: _IntervalState, bias: Number) -> tuple[Any, Any, int]:
    """Return the fields of the interval of `state.terms` + `bias`."""
    terms, keys, weights = state.terms, state.terms.keys, state.weights
    naive_lo, naive_hi, denominator = bound_terms(state.intervals, terms, bias)
    if len(keys) < 2 or not denominator or not len(state.first_terms):
        return naive_lo, naive_hi, denominator
    state.next_terms.clear()
    for term in range(len(keys)):
        weights[keys[term]] = terms.values[term]
        state.next_terms.append(-1)
    for term in range(len(keys) - 1, -1, -1):
        shared_sum = state.hinge_sums[keys[term]]
        if shared_sum >= 0:
            state.next_terms[term] = state.first_terms[shared_sum]
            state.first_terms[shared_sum] = term
    lo, hi, has_joint_bound = 0, 0, False
    for term in range(len(keys)):
        shared_sum = state.hinge_sums[keys[term]]
        if shared_sum >= 0 and state.first_terms[shared_sum] == term:
            state.first_terms[shared_sum] = -1
            if _can_bound_jointly(state, shared_sum, term):
                group_lo, group_hi = _extract_hinges(state, shared_sum, term)
                lo, hi, has_joint_bound = lo + group_lo, hi + group_hi, True
    rest = state.scratch
    clear_vector(rest)
    for term in range(len(keys)):
        if has_joint_bound and weights[keys[term]]:
            append_pair(rest, keys[term], terms.values[term])
        weights[keys[term]] = 0
    if not has_joint_bound:
        return naive_lo, naive_hi, denominator
    rest_lo, rest_hi, _ = bound_terms(state.intervals, rest, bias)
    lo, hi = max(naive_lo, lo + rest_lo), min(naive_hi, hi + rest_hi)
    if lo != naive_lo or hi != naive_hi:
        state.tightened_nodes.append(len(weights))
    return -_round_down(-lo, denominator), _round_down(hi, denominator), denominator


@compile_as(lambda number, denominator: number)
def _round_down(number: Any, denominator: int) -> Any:
    """Return the largest multiple of 1/`denominator` that is at most `number`."""
    if type(number) is int:
        return number
    return divide_exactly(number * denominator // 1, denominator)


def _can_bound_jointly(state: _IntervalState, shared_sum: int, term: int) -> bool:
    """Return whether a joint bound applies to the hinges on `shared_sum`, which start at `term`."""
    intervals, first_fanin = state.sum_intervals, state.sums.keys[state.sums.offsets[shared_sum]]
    if state.next_terms[term] < 0 and not state.weights[first_fanin]:
        return False
    if intervals.denominators[shared_sum] < 0:
        load_row(state.scratch, state.sums, shared_sum)
        lo, hi, denominator = bound_terms(state.intervals, state.scratch, 0)
        intervals.los[shared_sum], intervals.his[shared_sum] = lo, hi
        intervals.denominators[shared_sum] = denominator
    while term >= 0:
        if not state.weights[state.terms.keys[term]]:
            return False
        term = state.next_terms[term]
    return intervals.denominators[shared_sum] > 0


def _divide_integers(dividend: int, divisor: int) -> int:
    return _divide_fractions(dividend, divisor) if dividend % divisor else dividend // divisor


@interpreted_only
def _divide_fractions(dividend: Any, divisor: Any) -> Any:
    return divide_exactly(dividend, divisor)


@compile_as(_divide_integers)
def _divide(dividend: Number, divisor: Number) -> Number:
    return divide_exactly(dividend, divisor)


def _extract_hinges(state: _IntervalState, shared_sum: int, term: int) -> tuple[Any, Any]:
    """Return the joint bounds of the hinges from `term` and of any multiple of their sum.

    Their entries in `state.weights` become 0.
    """
    sums, weights, knots, points = state.sums, state.weights, state.scratch, state.breakpoints
    start, stop = sums.offsets[shared_sum], sums.offsets[shared_sum + 1]
    slope = weights[sums.keys[start]]
    for index in range(start + 1, stop):
        if (
            not slope
            or weights[sums.keys[index]] * sums.values[start] != slope * sums.values[index]
        ):
            slope = 0
            break
    if slope:
        slope = _divide(slope, sums.values[start])
        for index in range(start, stop):
            weights[sums.keys[index]] = 0
    clear_vector(knots)
    offset: Any = 0
    while term >= 0:
        hinge, weight = state.terms.keys[term], state.terms.values[term]
        append_pair(knots, state.hinge_knots[hinge], weight)
        if state.hinge_signs[hinge] < 0:  # relu(t - s) = relu(s - t) - s + t
            slope, offset = slope - weight, offset + weight * state.hinge_knots[hinge]
        weights[hinge], term = 0, state.next_terms[term]
    normalize_vector(knots)
    sum_lo, sum_hi = state.sum_intervals.los[shared_sum], state.sum_intervals.his[shared_sum]
    find_breakpoints(points, knots, slope, sum_lo, sum_hi)
    lo = hi = points.values[0]
    for index in range(1, len(points.keys)):
        lo, hi = min(lo, points.values[index]), max(hi, points.values[index])
    return lo + offset, hi + offset


_ANALYSIS_KERNEL = Kernel(
    _analyze_graph,
    item_seconds=1.5e-6,
    compile_seconds=1.5,
    result_fields=["intervals", "tightened_nodes"],
)
