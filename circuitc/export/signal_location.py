"""Expresses each named signal over the neurons of a laid-out network, in one layer if possible.

A sum of values from several layers is moved forward through the units that copy them.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from circuitc.arithmetic import Number, divide_exactly, is_rational
from circuitc.export.readouts import SignalReadouts
from circuitc.ir.affine import AffineExpression, make_affine_expression
from circuitc.ir.graph import Graph, Op, Role
from circuitc.ir.intervals import compute_sum_interval
from circuitc.passes.pass_manager import PipelineState
from circuitc.proof.witness import RewriteWitness
from circuitc.simulation.patching import LabelIndex
from circuitc.support.garbage_collection import pause_gc

# The read-outs of running sums have a total length that is quadratic. So sums are expanded
# up to this many terms in all, and this many more for each weight of the network.
_BASE_TERM_BUDGET, _TERMS_PER_WEIGHT = 1_000_000, 4

_TermMap = dict[int, Number]  # by node, with the bias under -1


@pause_gc()
def locate_signals(
    state: PipelineState, witness: RewriteWitness, layers: Mapping[str, range], is_dense: bool
) -> SignalReadouts:
    """Return the read-outs of all named signals.

    `witness` leads from the graph of `state` to the graph that is laid out in `layers`.
    """
    graph, copies = witness.graph, set(_iter_copy_units(state, witness) if is_dense else ())
    solver, labels, input_count = (
        _ReadoutSolver(graph, layers, copies),
        graph.labels,
        len(graph.inputs),
    )
    user_units = np.flatnonzero(graph.roles[input_count : solver.neuron_stop] == Role.USER)
    expressions = {
        label: AffineExpression((index,), (1,))
        for index in (user_units + input_count).tolist()
        if (label := labels[index])
    }
    patchable = {
        graph.get_node_name(index): AffineExpression((index,), (1,)) for index in range(input_count)
    } | expressions
    debug_info = graph.debug_info()
    optimized_away = list(debug_info.optimized_away)
    for node in (*map(graph.__getitem__, range(solver.neuron_stop, len(graph))), *debug_info.nodes):
        terms = solver.expand_node(node.iter_terms(), node.bias, node.op == Op.LINEAR)
        if not (node.label and node.has_user_label):
            continue
        if terms is None:
            optimized_away.append(node.label)
            continue
        terms = solver.move_to_one_layer(dict(terms)) or terms
        expressions[node.label] = make_affine_expression(_drop_bias(terms), terms.get(-1, 0))
    label_index = LabelIndex(graph)
    materialized = {
        label: expression
        for label in expressions
        if (expression := label_index.get_materialized_expression(label))
    }
    return SignalReadouts(
        layers, expressions | materialized, patchable | materialized, optimized_away
    )


def _iter_copy_units(state: PipelineState, witness: RewriteWitness) -> Iterator[int]:
    """Yield the ReLU units that act as the identity: one fan-in, and a nonnegative argument."""
    graph, intervals = state.graph, state.analyses.intervals
    for index in np.flatnonzero(
        (graph.ops == Op.RELU) & (np.diff(graph.row_offsets) == 1)
    ).tolist():
        node, ref = graph[index], witness.old_to_new[index]
        lower_bound = compute_sum_interval(node.iter_terms(), node.bias, intervals).lo
        if ref and lower_bound is not None and lower_bound >= 0:
            yield ref.node


def _drop_bias(terms: _TermMap) -> _TermMap:
    return {node: weight for node, weight in terms.items() if node >= 0}


def _add_scaled_terms(total: _TermMap, terms: Iterable[tuple[int, Number]], factor: Number) -> None:
    for node, weight in terms:
        if weight := total.pop(node, 0) + factor * weight:
            total[node] = weight


class _ReadoutSolver:
    """Rewrites sums over neurons by Gaussian elimination, within a budget of terms."""

    def __init__(self, graph: Graph, layers: Mapping[str, range], copies: set[int]) -> None:
        self._graph, self._copies = graph, copies
        self._layers = [range(len(graph.inputs)), *layers.values()]
        self._layer_offsets, self.neuron_stop = (
            [units.start for units in self._layers],
            self._layers[-1].stop,
        )
        self._remaining_budget = _BASE_TERM_BUDGET + _TERMS_PER_WEIGHT * len(graph.fanins)
        self._sums: list[_TermMap | None] = []  # for the nodes from `neuron_stop` on
        self._equations_by_layer: dict[int, dict[int, _TermMap]] = {}

    def expand_node(
        self, terms: Iterable[tuple[int, Number]], bias: Number, is_sum: bool
    ) -> _TermMap | None:
        """Expand the next node that is not a neuron into neurons, or return None if that fails."""
        total: _TermMap | None = {-1: bias} if is_sum else None
        for fanin, weight in terms:
            inner = {fanin: 1} if fanin < self.neuron_stop else self._sums[fanin - self.neuron_stop]
            self._remaining_budget -= len(inner or ())
            if total is None or inner is None or (self._remaining_budget < 0 and len(inner) > 16):
                total = None
                break
            _add_scaled_terms(total, inner.items(), weight)
        self._sums.append(total)
        return total

    def move_to_one_layer(self, terms: _TermMap) -> _TermMap | None:
        """Rewrite `terms` in place over the last layer that they read, or return None."""
        while nodes := _drop_bias(terms):
            first = bisect_right(self._layer_offsets, min(nodes)) - 1
            last = bisect_right(self._layer_offsets, max(nodes)) - 1
            if first == last:
                break
            equations, stop = self._get_copy_equations(first + 1), self._layers[first].stop
            for node in self._iter_pivots(terms, stop):
                if node not in equations or self._remaining_budget < 0:
                    return None
                self._remaining_budget -= len(equations[node]) + len(terms)
                _add_scaled_terms(terms, equations[node].items(), -terms[node])
        return terms

    @staticmethod
    def _iter_pivots(terms: _TermMap, stop: int) -> Iterable[int]:
        """Yield the largest node below `stop` in `terms`, which may change, while there is one."""
        return iter(lambda: max((node for node in terms if node < stop), default=-1), -1)

    def _get_copy_equations(self, layer: int) -> Mapping[int, _TermMap]:
        """Return the expressions that equal 0 because `layer` copies the previous layer.

        They are in echelon form: each is keyed by its largest node in the previous layer, which has
        weight 1.
        """
        if layer not in self._equations_by_layer:
            equations = self._equations_by_layer[layer] = {}
            units: Sequence[int] = self._layers[layer]
            for unit in filter(self._copies.__contains__, units):
                node = self._graph[unit]
                equation = dict(node.iter_terms()) | {-1: node.bias, unit: -1}
                for pivot in self._iter_pivots(equation, units[0]):
                    if pivot not in equations or self._remaining_budget < 0:
                        if is_rational(pivot_weight := equation[pivot]):
                            equations[pivot] = {
                                s: divide_exactly(weight, pivot_weight)
                                for s, weight in equation.items()
                            }
                        break
                    self._remaining_budget -= len(equations[pivot]) + len(equation)
                    _add_scaled_terms(equation, equations[pivot].items(), -equation[pivot])
        return self._equations_by_layer[layer]
