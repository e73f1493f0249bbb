"""A query on real inputs in disjunctive normal form: input boxes with linear constraints."""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from circuitc.arithmetic import Number, divide_exactly
from circuitc.ir.graph import INPUT_OPS, Graph, Node, Op
from circuitc.ir.intervals import compute_intervals, compute_sum_interval
from circuitc.queries.conditions import Condition, LinearInequality, to_dnf
from circuitc.simulation.exact import evaluate_nodes

# A search yields often, so that several can be interleaved. It returns a witness or None.
type SearchCoroutine = Generator[None, None, list[Number] | None]


class QueryDisjunct(NamedTuple):
    """Bounds on the inputs (None if unbounded), and the nodes that must be nonnegative.

    `constraints` maps each such node to whether it must be strictly positive.
    """

    lo: list[Number]
    hi: list[Number]
    constraints: dict[int, bool]

    def clamp_point(self, point: Sequence[Number]) -> list[Number]:
        """Return the point within the bounds that is nearest to `point`."""
        clamped = list(point)
        for index, (value, lo, hi) in enumerate(zip(point, self.lo, self.hi, strict=True)):
            if _is_empty(lo, value):
                clamped[index] = lo
            elif _is_empty(value, hi):
                clamped[index] = hi
        return clamped


class RealQuery:
    """A condition that is satisfiable exactly if one of its `disjuncts` is.

    `nodes` holds only the transitive fan-in of the constraints, and declares no range. The inputs
    come first and are real: a bit is a threshold gate on an input in [-1, 1]. The other nodes
    follow in order of `node_levels`. `origins` maps each node that has the weights of a node of
    `source` to that node.
    """

    def __init__(self, graph: Graph, condition: Condition, max_disjuncts: int) -> None:
        self.source, nodes = graph, list(graph)
        self._is_bit = [nodes[index].op == Op.BIT for index in graph.inputs]
        self._real_input_indices = {
            index: k for k, index in enumerate(graph.inputs) if not self._is_bit[k]
        }
        self._constraint_nodes: dict[LinearInequality, int] = {}
        disjuncts = [
            self._build_disjunct(inequalities, nodes)
            for inequalities in to_dnf(condition, nodes, max_disjuncts)
        ]
        disjuncts = [
            disjunct for disjunct in disjuncts if not any(map(_is_empty, disjunct.lo, disjunct.hi))
        ]
        old_to_new = self._select_nodes(
            nodes,
            {
                node_index: is_strict
                for disjunct in disjuncts
                for node_index, is_strict in disjunct.constraints.items()
            },
        )
        self.disjuncts = [
            disjunct._replace(
                constraints={
                    old_to_new[constraint]: is_strict
                    for constraint, is_strict in disjunct.constraints.items()
                }
            )
            for disjunct in disjuncts
        ]
        used_nodes = set[int]().union(*(node.fanins for node in self.nodes))
        for disjunct in self.disjuncts:
            for position, value in enumerate(disjunct.clamp_point([0] * len(disjunct.lo))):
                if position not in used_nodes:
                    disjunct.lo[position] = disjunct.hi[position] = value

    def _build_disjunct(
        self, inequalities: list[LinearInequality], nodes: list[Node]
    ) -> QueryDisjunct:
        lo: list[Any] = [-1 if is_bit else None for is_bit in self._is_bit]
        hi: list[Any] = [1 if is_bit else None for is_bit in self._is_bit]
        constraints: dict[int, bool] = {}
        for inequality in inequalities:
            if len(inequality.fanins) == 1 and inequality.fanins[0] in self._real_input_indices:
                input_index = self._real_input_indices[inequality.fanins[0]]
                bound = divide_exactly(-inequality.bias, inequality.weights[0])
                side, tighter = (lo, max) if inequality.weights[0] > 0 else (hi, min)
                side[input_index] = (
                    bound if side[input_index] is None else tighter(side[input_index], bound)
                )
                if not inequality.is_strict:
                    continue
            if (constraint := self._constraint_nodes.setdefault(inequality, len(nodes))) == len(
                nodes
            ):
                nodes.append(inequality.to_node(Op.LINEAR))
            constraints[constraint] = inequality.is_strict
        return QueryDisjunct(lo, hi, constraints)

    def _select_nodes(self, nodes: list[Node], constraints: dict[int, bool]) -> dict[int, int]:
        """Set `nodes`, `origins` and `node_levels`, and return each kept node's new index."""
        live_nodes = set(constraints)
        for index in reversed(range(len(nodes))):
            if index in live_nodes:
                live_nodes.update(nodes[index].fanins)
        inputs = [index for index, node in enumerate(nodes) if node.op in INPUT_OPS]
        levels = {index: int(is_bit) for index, is_bit in zip(inputs, self._is_bit, strict=True)}
        for index in sorted(live_nodes - levels.keys()):
            levels[index] = 1 + max(map(levels.__getitem__, nodes[index].fanins), default=0)
        old_to_new = {index: position for position, index in enumerate(inputs)}
        self.nodes, self.node_levels = [Node(Op.REAL)] * len(inputs), [0] * len(inputs)
        self.origins: dict[int, int] = {}
        for index in sorted(
            live_nodes - self._real_input_indices.keys(), key=lambda i: (levels[i], i)
        ):
            node = nodes[index]
            if node.op == Op.BIT:
                node = Node(Op.STEP, (old_to_new[index],), (1,))
            else:
                fanins = tuple(map(old_to_new.__getitem__, node.fanins))
                node = Node(node.op, fanins, node.weights, node.bias)
                if index < len(self.source):
                    self.origins[len(self.nodes)] = index
            old_to_new[index] = len(self.nodes)
            self.nodes.append(node)
            self.node_levels.append(levels[index])
        self._shift_thresholds(
            {old_to_new[constraint]: is_strict for constraint, is_strict in constraints.items()}
        )
        return old_to_new

    def _shift_thresholds(self, constraints: dict[int, bool]) -> None:
        """Shift each comparison of a discrete sum by half a step, as floats cannot decide ties."""
        if not any(node.op == Op.STEP for node in self.nodes):
            return
        intervals = compute_intervals(self.nodes)
        for index, node in enumerate(self.nodes):
            is_comparison = node.op == Op.STEP or index in constraints
            if is_comparison and (
                denominator := compute_sum_interval(
                    node.iter_terms(), node.bias, intervals
                ).denominator
            ):
                shift = divide_exactly(-1 if constraints.get(index) else 1, 2 * denominator)
                self.nodes[index] = node._replace(bias=node.bias + shift)

    def is_witness(self, disjunct: QueryDisjunct, point: Sequence[Number]) -> bool:
        """Return whether the constraints of `disjunct` hold at `point`, in exact arithmetic."""
        values = evaluate_nodes(self.nodes, point)
        return all(
            values[node_index] > 0 if is_strict else values[node_index] >= 0
            for node_index, is_strict in disjunct.constraints.items()
        )

    def to_circuit_input(self, point: Sequence[Number]) -> list[Number]:
        """Return the circuit input that `point` encodes."""
        return [int(x >= 0) if is_bit else x for x, is_bit in zip(point, self._is_bit, strict=True)]


def _is_empty(lo: Number, hi: Number) -> bool:
    return lo is not None and hi is not None and lo > hi
