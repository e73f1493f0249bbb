"""Depth, size and the other measures of a circuit."""

from __future__ import annotations

from dataclasses import InitVar, asdict, dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from circuitc.analysis.sum_inlining import SumInliner
from circuitc.arithmetic import Number, get_bit_size
from circuitc.ir.graph import GATE_OPS, Graph, Op
from circuitc.ir.propagation import get_term_owners, propagate_maximum
from circuitc.support.garbage_collection import pause_gc

_LAZY_MEASURES = ("wires", "fan_in", "weight_bits")


@dataclass(frozen=True)
class Measures:
    """The size of a circuit. `wires`, `fan_in` and `weight_bits` count with shared sums inlined.

    Inlining can cost far more than the other measures, so those three are computed on first access.
    """

    inputs: int
    outputs: int
    gates: int
    depth: int
    width: int
    weights: int
    wires: int = field(init=False)
    fan_in: int = field(init=False)
    weight_bits: int = field(init=False)
    _source_graph: InitVar[Graph]

    def __post_init__(self, _source_graph: Graph) -> None:
        vars(self)["_graph"] = _source_graph

    def _repr_html_(self) -> str:
        rows = (f"<tr><th>{name}</th><td>{size:,}</td></tr>" for name, size in asdict(self).items())
        return f"<table>{''.join(rows)}</table>"

    if not TYPE_CHECKING:  # a type checker would then let any attribute pass

        def __getattr__(self, name):
            if name not in _LAZY_MEASURES:
                raise AttributeError(name)
            vars(self).update(
                zip(_LAZY_MEASURES, _compute_inlined_measures(self._graph), strict=True)
            )
            return vars(self)[name]


def count_gates(graph: Graph) -> int:
    """Return the number of gates in `graph`, without computing the other measures."""
    return int(np.isin(graph.ops, GATE_OPS).sum())


def compute_levels(graph: Graph) -> NDArray[np.int64]:
    """Return for each node the maximum number of gates on a path to it, including itself."""
    is_gate, owners = np.isin(graph.ops, GATE_OPS), get_term_owners(graph)
    return propagate_maximum(is_gate, graph.fanins, owners, is_gate[owners].view(np.int8))


def measure_graph(graph: Graph) -> Measures:
    level = compute_levels(graph)
    widths = np.bincount(level[np.isin(graph.ops, GATE_OPS)])
    output_nodes = [output.node for output in graph.outputs]
    depth = int((level[output_nodes] + (graph.ops[output_nodes] == Op.LINEAR)).max(initial=0))
    gates, width = int(widths.sum()), int(widths.max(initial=0))
    return Measures(
        len(graph.inputs), len(output_nodes), gates, depth, width, len(graph.fanins), graph
    )


def compute_max_weight(graph: Graph) -> Number:
    """Return the largest magnitude of a gate's or output's weight, with shared sums inlined."""
    inliner = SumInliner(graph)
    return max(
        inliner.compute_max_weights(_find_gates_and_outputs(graph, inliner)).tolist(), default=0
    )


def find_overweight_nodes(graph: Graph, max_weight: int) -> list[int]:
    """Return the gates and outputs that have an inlined weight above `max_weight` in magnitude."""
    inliner = SumInliner(graph)
    nodes = _find_gates_and_outputs(graph, inliner)
    return nodes[inliner.compute_max_weights(nodes) > max_weight].tolist()


def _find_gates_and_outputs(graph: Graph, inliner: SumInliner) -> NDArray[np.intp]:
    """Return the indices of the gates and the outputs. A trainable node counts as a gate."""
    is_selected = (graph.ops > Op.REAL) & ~inliner.is_inlined
    is_selected[[output.node for output in graph.outputs]] = True
    return np.flatnonzero(is_selected)


@pause_gc()
def _compute_inlined_measures(graph: Graph) -> tuple[int, int, int]:
    """Return the measures `wires`, `fan_in` and `weight_bits`."""
    inliner = SumInliner(graph)
    nodes = _find_gates_and_outputs(graph, inliner)
    term_counts = inliner.term_counts[nodes]
    has_integer_terms = inliner.has_integer_weights[nodes] & (term_counts > 0)
    weights = (
        {max(inliner.compute_max_weights(nodes[has_integer_terms]).tolist())}
        if has_integer_terms.any()
        else set()
    )
    # The fraction with the most bits need not be the largest, so every fraction is examined.
    fractional_nodes = nodes[~inliner.has_integer_weights[nodes]]
    is_direct = np.zeros(len(graph), bool)
    is_direct[fractional_nodes] = ~inliner.has_inlined_fanin[fractional_nodes]
    weight_ids = np.unique(graph.weight_ids[np.repeat(is_direct, np.diff(graph.row_offsets))])
    weights.update(graph.constants[index] for index in weight_ids.tolist())
    fractional_nodes = fractional_nodes[inliner.has_inlined_fanin[fractional_nodes]]
    # Nodes that read one sum with one weight have the same inlined weights, and so the same key.
    keys = (
        inliner.roots[fractional_nodes].astype(np.int64) * len(graph.constants)
        + graph.weight_ids[graph.row_offsets[fractional_nodes]]
    )
    keys = 2 * keys + (inliner.roots[fractional_nodes] == fractional_nodes)
    weight_bits = max(map(get_bit_size, weights), default=0)
    if len(fractional_nodes):
        for node in inliner.iter_inlined_nodes(
            fractional_nodes[np.unique(keys, return_index=True)[1]]
        ):
            weight_bits = max((weight_bits, *map(get_bit_size, set(node.weights))))
    return int(term_counts.sum()), int(term_counts.max(initial=0)), weight_bits
