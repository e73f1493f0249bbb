"""Propagates a value along the edges of a graph, as for levels and liveness."""

import numpy as np
from numpy.typing import NDArray

from circuitc.ir.columns import to_index_array
from circuitc.ir.graph import Graph
from circuitc.support.kernel import Kernel
from circuitc.support.kernel_state import Struct


class _Propagation(Struct):
    """Edges in the order in which they are relaxed, and the path length at each node."""

    tails: list[int]
    heads: list[int]
    increments: list[int]
    lengths: list[int]


def _relax_edges(state: _Propagation) -> None:
    tails, heads, increments, lengths = state.tails, state.heads, state.increments, state.lengths
    for edge in range(len(tails)):
        length = lengths[tails[edge]] + increments[edge]
        if length > lengths[heads[edge]]:
            lengths[heads[edge]] = length


_PROPAGATION_KERNEL = Kernel(
    _relax_edges, item_seconds=1.5e-7, compile_seconds=0.2, result_fields=["lengths"]
)


def get_term_owners(graph: Graph) -> NDArray[np.int32]:
    """Return for each entry of `graph.fanins` the node that reads it."""
    return np.repeat(np.arange(len(graph), dtype=np.int32), np.diff(graph.row_offsets))


def propagate_maximum(
    values: NDArray, tails: NDArray, heads: NDArray, increments: NDArray | None = None
) -> NDArray[np.int64]:
    """Raise each head's value to its tail's plus the edge's increment, for one edge after another.

    Return the new values. With edges in topological order, they are the lengths of longest paths.
    """
    if increments is None:
        increments = np.zeros(len(tails), dtype=np.int8)
    state = _Propagation(
        tails=tails, heads=heads, increments=increments, lengths=values.astype(np.int64)
    )
    return to_index_array(_PROPAGATION_KERNEL.run(state, len(tails)).lengths)


def propagate_marks(
    is_marked: NDArray[np.bool_], tails: NDArray, heads: NDArray
) -> NDArray[np.bool_]:
    """Mark the head of each edge whose tail is marked, in order, and return the new mask."""
    return propagate_maximum(is_marked, tails, heads) > 0
