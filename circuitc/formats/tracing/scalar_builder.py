"""Builds the graph nodes for scalar operations on traced values."""

import copy
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import cast

import numpy as np
from numpy.typing import NDArray

from circuitc.arithmetic import (
    Number,
    divide_exactly,
    get_bit_size,
    is_rational,
    normalize_number,
    to_nearest_floats,
)
from circuitc.ir.dead_code import mark_live_nodes
from circuitc.ir.graph import Graph, GraphOutput, Node, Op
from circuitc.ir.intervals import Interval, compute_node_interval, compute_sum_interval
from circuitc.ir.signal import LazySum, SymbolicSignal, sum_signals, to_signal
from circuitc.support.errors import UnsupportedError, format_option
from circuitc.support.limits import check_limit

type TracedValue = SymbolicSignal | Number
# Builds the bit [round(value) ≥ level] for one rounding mode.
type RoundingComparison = Callable[[ScalarBuilder, TracedValue, int], TracedValue]


class ScalarBuilder:
    """A node list in which each ReLU is one gate, so the graph has the measures of the network.

    Unlike `GraphBuilder`, it does no structural hashing and computes intervals on demand. Most
    networks need no intervals, which are slow to compute with long fractions.
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.asserted_nodes: list[int] = []
        self._intervals: list[Interval] = []
        self._shared_sums: dict[LazySum, int] = {}
        self._weight_count = 0

    def add_node(self, node: Node) -> SymbolicSignal:
        self._weight_count += len(node.fanins)
        check_limit("nodes", len(self.nodes) + 1, "the network")
        check_limit("weights", self._weight_count, "the network")
        self.nodes.append(node)
        return SymbolicSignal(len(self.nodes) - 1)

    def build_graph(self, outputs: Sequence[GraphOutput]) -> Graph:
        """Return the graph of the inputs, `outputs`, the assertions and all that they read."""
        structure = Graph(
            (node._replace(weights=(0,) * len(node.weights), bias=0) for node in self.nodes),
            outputs,
        )
        numbers = [node.bias for node in self.nodes]
        numbers += chain.from_iterable(node.weights for node in self.nodes)
        constants, ids = _pool_numbers(numbers)
        graph = copy.replace(
            structure,
            constants=tuple(constants),
            bias_ids=ids[: len(structure)],
            weight_ids=ids[len(structure) :],
        )
        return graph.extract_subgraph(mark_live_nodes(graph, self.asserted_nodes))

    def restrict_inputs(self, inputs: Iterable[SymbolicSignal], lower: int, upper: int) -> None:
        """Restrict the real inputs among `inputs` to the integers in [lower, upper].

        Call this before `get_interval`, which caches the interval of every node.
        """
        for index in map(self.materialize_node, inputs):
            if self.nodes[index].op == Op.REAL:
                self.nodes[index] = self.nodes[index]._replace(
                    declared_range=(lower, upper), is_asserted=True
                )

    def _add_unit(self, op: Op, z: SymbolicSignal) -> SymbolicSignal:
        """Append a node that applies `op` to the affine expression `z`."""
        return self.add_node(Node(op, *z.to_affine_expression()))

    def materialize_node(self, value: TracedValue) -> int:
        """Return the index of a node that computes `value`, appending one if necessary."""
        z = to_signal(value)
        terms = z.get_terms()
        if len(terms) == 1 and terms[0][1] == 1 and not z.offset:
            return terms[0][0]
        self._add_unit(Op.LINEAR, z)
        return len(self.nodes) - 1

    def share_sum(self, z: TracedValue) -> TracedValue:
        """Store the sum in `z` as a node, so that its fanouts do not copy its terms.

        This keeps consecutive affine layers from being multiplied into one matrix.
        """
        if (
            isinstance(z, SymbolicSignal)
            and isinstance(z.base, LazySum)
            and z.base not in self._shared_sums
        ):
            self._shared_sums[z.base] = self.materialize_node(SymbolicSignal(z.base))
        return self._substitute_shared_sum(z)

    def _substitute_shared_sum(self, z: TracedValue) -> TracedValue:
        """Return `z` in terms of the node that `share_sum` stored for its sum, if there is one."""
        if (
            isinstance(z, SymbolicSignal)
            and isinstance(z.base, LazySum)
            and z.base in self._shared_sums
        ):
            return SymbolicSignal(self._shared_sums[z.base], z.scale, z.offset)
        return z

    def get_interval(self, value: TracedValue) -> Interval:
        """Return the interval of `value`, after computing those of any new nodes."""
        for node in self.nodes[len(self._intervals) :]:
            self._intervals.append(compute_node_interval(node, self._intervals))
        z = to_signal(self._substitute_shared_sum(value))
        return compute_sum_interval(z.get_terms(), z.offset, self._intervals)

    def is_bounded(self, z: TracedValue) -> bool:
        lo, hi, _ = self.get_interval(z)
        return lo is not None and hi is not None

    def refine_interval(self, z: TracedValue, lo: Number, hi: Number) -> TracedValue:
        """Record that `z` is in [lo, hi] by construction, which intervals cannot derive."""
        if not isinstance(z, SymbolicSignal) or not (is_rational(lo) and is_rational(hi)):
            return z
        index = self.materialize_node(self._substitute_shared_sum(z))
        lower_bound, upper_bound, denominator = self.get_interval(SymbolicSignal(index))
        if lower_bound is not None:
            lo = max(lo, lower_bound)
        if upper_bound is not None:
            hi = min(hi, upper_bound)
        self._intervals[index] = Interval(normalize_number(lo), normalize_number(hi), denominator)
        return SymbolicSignal(index)

    def assert_range(self, z: TracedValue, lo: int, hi: int) -> TracedValue:
        """Return `z` with an assertion that it is an integer in [lo, hi], unless proved."""
        if self.get_interval(z).is_integer_within(lo, hi):
            return z
        result = self._add_unit(Op.LINEAR, to_signal(self._substitute_shared_sum(z)))
        self.nodes[-1] = self.nodes[-1]._replace(declared_range=(lo, hi), is_asserted=True)
        self.asserted_nodes.append(len(self.nodes) - 1)
        return result

    def add_values(self, a: TracedValue, b: TracedValue) -> TracedValue:
        return self._substitute_shared_sum(a) + self._substitute_shared_sum(b)

    def subtract_values(self, a: TracedValue, b: TracedValue) -> TracedValue:
        return self._substitute_shared_sum(a) - self._substitute_shared_sum(b)

    def sum_values(self, values: Sequence[TracedValue]) -> TracedValue:
        return check_number_size(sum_signals(map(self._substitute_shared_sum, values)))

    def multiply_values(self, a: TracedValue, b: TracedValue) -> TracedValue:
        """Return `a * b`. One factor must be a constant or an affine function of one bit."""
        if not isinstance(b, SymbolicSignal):
            return check_number_size(a * b)
        if not isinstance(a, SymbolicSignal):
            return check_number_size(b * a)
        for two_valued, z in (a, b), (b, a):
            match two_valued.get_terms():
                case [(node, weight)] if self._is_bit_node(node):
                    shared = cast(SymbolicSignal, self.share_sum(z))
                    return check_number_size(
                        self._multiply_by_bit(node, shared) * weight + shared * two_valued.offset
                    )
        raise UnsupportedError("it multiplies two values that depend on the input")

    def _is_bit_node(self, index: int) -> bool:
        return self.get_interval(SymbolicSignal(index)).is_integer_within(0, 1)

    def _multiply_by_bit(self, bit: int, z: SymbolicSignal) -> TracedValue:
        """Return the product of node `bit` and `z`.

        If `bit` is a threshold on `z` itself, the product is a ReLU of its preactivation. Otherwise
        it is the big-M encoding, for which `z` must be bounded.
        """
        gate = self.nodes[bit]
        if gate.op == Op.STEP:
            preactivation = SymbolicSignal(LazySum(list(gate.iter_terms())), 1, gate.bias)
            for candidate in z, self._expand_shared_sums(z):
                ratio = divide_exactly(
                    dict(candidate.get_terms()).get(gate.fanins[0], 0), gate.weights[0]
                )
                remainder = candidate - preactivation * ratio
                if not remainder.get_terms():
                    scaled_relu = self.build_relu(preactivation) * ratio
                    return scaled_relu + SymbolicSignal(bit, remainder.offset)
        lo, hi, _ = self.get_interval(z)
        if lo is None or hi is None:
            raise UnsupportedError(
                "it multiplies a value that has no bounds by a bit that is not a threshold on it",
                hint="clip the value first, "
                f"or read real inputs as bits with {format_option('boolean_inputs', True)}",
            )
        product = self.build_relu(z - hi + SymbolicSignal(bit, hi - lo)) + SymbolicSignal(bit, lo)
        return self.refine_interval(product, min(lo, 0), max(hi, 0))

    def _expand_shared_sums(self, z: SymbolicSignal) -> SymbolicSignal:
        """Return `z` with each linear node among its terms replaced by that node's sum."""
        components = [
            SymbolicSignal(LazySum(list(node.iter_terms())), weight, weight * node.bias)
            if (node := self.nodes[fanin]).op == Op.LINEAR
            else SymbolicSignal(fanin, weight)
            for fanin, weight in z.get_terms()
        ]
        return sum_signals(components) + z.offset

    def build_relu(self, value: TracedValue) -> TracedValue:
        z = to_signal(self._substitute_shared_sum(value))
        if not is_rational(z.scale):
            z = to_signal(self.share_sum(z))
        return self._add_unit(Op.RELU, z) if z.get_terms() else max(z.offset, 0)

    def build_binary_max(self, a: TracedValue, b: TracedValue) -> TracedValue:
        """Return max(a, b) as b + relu(a - b). A float operand is an infinity.

        A constant operand is used as `b`, so max(x, 0) is a single ReLU.
        """
        for infinity, other in (a, b), (b, a):
            if type(infinity) is float:
                return infinity if infinity > 0 else other
        if not isinstance(a, SymbolicSignal):
            a, b = b, a
        return self.add_values(self.build_relu(self.subtract_values(a, b)), b)

    def build_max(self, values: Sequence[TracedValue]) -> TracedValue:
        """Return the maximum of `values` as a balanced tree, which has the minimum depth."""
        if len(values) <= 1:
            return values[0]
        half = (len(values) + 1) // 2
        return self.build_binary_max(self.build_max(values[:half]), self.build_max(values[half:]))

    def build_min(self, values: Sequence[TracedValue]) -> TracedValue:
        return -self.build_max([-z for z in values])

    def build_step(self, value: TracedValue) -> TracedValue:
        """Return the bit [value ≥ 0], with an integer threshold if the sum is an integer.

        This removes the square roots of batch normalization from a binarized network.
        """
        z = self._substitute_shared_sum(value)
        if not isinstance(z, SymbolicSignal):
            return int(z >= 0)
        if not z.get_terms():
            return int(z.offset >= 0)
        sign = 1 if z.scale > 0 else -1
        unscaled, bias = SymbolicSignal(z.base, sign), divide_exactly(z.offset, z.scale * sign)
        lo, hi, denominator = self.get_interval(unscaled)
        if lo is not None and lo + bias >= 0:
            return 1
        if hi is not None and hi + bias < 0:
            return 0
        match unscaled.get_terms():
            case [(node, weight)] if self._intervals[node].is_integer_within(0, 1):
                return SymbolicSignal(node) if weight > 0 else 1 - SymbolicSignal(node)
        if denominator:
            bias = divide_exactly(floor_to_int(bias * denominator), denominator)
        return self._add_unit(Op.STEP, unscaled + bias)

    def build_positive_test(self, z: TracedValue) -> TracedValue:
        """Return the bit [z > 0]."""
        return 1 - self.build_step(-z)

    def build_nonzero_test(self, z: TracedValue) -> TracedValue:
        """Return the bit [z ≠ 0]."""
        z = self.share_sum(z)
        return self.build_step(self.build_positive_test(z) + self.build_positive_test(-z) - 1)

    def round_and_clip(
        self, z: TracedValue, lo: int, hi: int, build_comparison: RoundingComparison
    ) -> TracedValue:
        """Round `z` to an integer and clip it to [lo, hi], with one gate for each binary digit.

        This is successive approximation: each digit is subtracted from `z` before the next
        comparison. Every digit but the last has an even weight, so ties still round to even.
        """
        z = self.share_sum(z)
        lower_bound, upper_bound, denominator = self.get_interval(z)
        if denominator == 1 and lo <= lower_bound and upper_bound <= hi:
            return z
        if lower_bound is not None:
            lo = min(max(lo, floor_to_int(lower_bound)), hi)
        if upper_bound is not None:
            hi = max(min(hi, ceil_to_int(upper_bound)), lo)
        top_bit: TracedValue = 0
        if lo < hi and (hi - lo) % 2 == 0:
            top_bit, hi = build_comparison(self, z, hi), hi - 1
        partial_sum: TracedValue = 0
        remaining_range = hi - lo
        while remaining_range:
            half = 1 << remaining_range.bit_length() - 1
            digit = build_comparison(self, z - partial_sum, lo + half)
            partial_sum += digit * (remaining_range - half + 1)
            remaining_range = half - 1
        return partial_sum + top_bit + lo


def _pool_numbers(numbers: list[Number]) -> tuple[list[Number], NDArray[np.int32]]:
    """Return the distinct values among the normalized `numbers`, and the index of each number.

    Hashing a fraction takes a microsecond, so only those that round to the same float are hashed.
    """
    addresses = np.fromiter(map(id, numbers), np.uint64, len(numbers))
    _, positions, object_ids = np.unique(addresses, return_index=True, return_inverse=True)
    objects = list(map(numbers.__getitem__, positions.tolist()))
    floats = to_nearest_floats(objects)
    _, float_ids, counts = np.unique(floats, return_inverse=True, return_counts=True)
    first_positions: dict[Number, int] = {}
    colliding = np.flatnonzero(counts[float_ids] > 1)
    for index in colliding[np.argsort(positions[colliding])].tolist():
        positions[index] = first_positions.setdefault(objects[index], positions[index])
    positions, constant_ids = np.unique(positions, return_inverse=True)
    constants = list(map(numbers.__getitem__, positions.tolist()))
    return constants, constant_ids.astype(np.int32)[object_ids]


def floor_to_int(number: Number) -> int:
    """Return the floor of `number` as an `int`, where `math.floor` may return an `mpz`."""
    return operator.index(math.floor(number))


def ceil_to_int(number: Number) -> int:
    return -floor_to_int(-number)


def check_number_size(z: TracedValue) -> TracedValue:
    """Check `z` against the `number_bits` limit, and return it as a number if it is constant.

    The bit size can grow exponentially along a chain of products.
    """
    components = (z.scale, z.offset) if isinstance(z, SymbolicSignal) else (z,)
    check_limit("number_bits", max(map(get_bit_size, components)), "a product")
    return z.offset if isinstance(z, SymbolicSignal) and z.base is None else z
