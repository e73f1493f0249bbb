"""Build the miter that tells where replacing a node's function changes the rest of the network.

The miter copies a window of the node's transitive fanout. A window node is internal if all its
fanouts are in the window, and may then change its value. The others must keep theirs, and every sum
must remain a bit. The miter's output is the OR of the violations of these conditions.
"""

import numpy as np

from circuitc.synthesis.mapping.kernels.records import MAX_LEAVES, Records
from circuitc.synthesis.mapping.kernels.runtime import jit_helper
from circuitc.synthesis.mapping.transduction.kernels.cells import (
    CellNetwork,
    append_term,
    get_fanin_edges,
    get_threshold_bias,
    reset_cell,
)

MAX_WINDOW_NODES = 64
MAX_MITER_CELLS = 6 * MAX_WINDOW_NODES

# Cell first_cell + k is the copy of window node k, as a gate. The violations follow, node by node:
# a pair if it is a sum, then a pair unless it is internal. A chain of ORs ends at `output_cell`.
MITER_DTYPE = np.dtype(
    [
        ("first_cell", "i8"),
        ("output_cell", "i8"),
        ("node_count", "i8"),
        ("nodes", "i8", (MAX_WINDOW_NODES,)),  # the root comes first
        ("is_internal", "i8", (MAX_WINDOW_NODES,)),
    ]
)


@jit_helper
def _select_window(root: int, max_nodes: int, miter: Records, network: CellNetwork) -> None:
    """Grow the window breadth first, and mark its nodes with a new traversal id."""
    state, cells, edges = network.states[0], network.cells, network.edges
    state.traversal_id += 1
    miter.nodes[0], miter.node_count, index = root, 1, 0
    cells[root].traversal_id, cells[root].position = state.traversal_id, 0
    while index < miter.node_count:
        cell = cells[miter.nodes[index]]
        is_internal = not cell.is_output and miter.node_count + cell.fanout_count <= max_nodes
        edge = cell.first_fanout
        while is_internal and edge:
            is_internal, edge = cells[edges[edge].owner].size <= MAX_LEAVES, edges[edge].next
        miter.is_internal[index], edge = is_internal, cell.first_fanout
        while is_internal and edge:
            fanout = cells[edges[edge].owner]
            if fanout.traversal_id != state.traversal_id:
                fanout.traversal_id, fanout.position = state.traversal_id, miter.node_count
                miter.nodes[miter.node_count] = edges[edge].owner
                miter.node_count += 1
            edge = edges[edge].next
        index += 1


@jit_helper
def _copy_gate(
    target: int, source: Records, sign: int, bias: int, miter: Records, network: CellNetwork
) -> None:
    """Make `target` the gate [bias + sign·(the terms of `source`) ≥ 0], reading the copies."""
    cell, edges = network.cells[target], network.edges
    reset_cell(cell, np.int64(1), bias)
    for index in get_fanin_edges(source):
        node = np.int64(edges[index].leaf)
        leaf = network.cells[node]
        if leaf.traversal_id == network.states[0].traversal_id and miter.is_internal[leaf.position]:
            node = miter.first_cell + leaf.position
        append_term(cell, node, sign * edges[index].weight, edges)


@jit_helper
def build_miter(
    root: int, replacement: int, max_nodes: int, miter: Records, network: CellNetwork
) -> None:
    """Build the miter for `root` with the function of cell `replacement`.

    If `replacement` is 0, the root is complemented, so the output is the root's care set.
    """
    _select_window(root, max_nodes, miter, network)
    cells, edges, one = network.cells, network.edges, np.int64(1)  # numba specializes on literals
    first_violation = end = miter.first_cell + miter.node_count
    for index in range(miter.node_count):
        node, copy = miter.nodes[index], miter.first_cell + index
        if index or replacement:
            source = cells[node if index else replacement]
            _copy_gate(copy, source, one, get_threshold_bias(source), miter, network)
            if not source.is_gate:
                _copy_gate(end, source, one, source.bias - 2, miter, network)
                _copy_gate(end + 1, source, -one, -1 - source.bias, miter, network)
                end += 2
        else:
            reset_cell(cells[copy], one, np.int64(0))
            append_term(cells[copy], root, -one, edges)
        if not miter.is_internal[index]:
            for sign in (one, -one):
                reset_cell(cells[end], one, -one)
                append_term(cells[end], node, sign, edges)
                append_term(cells[end], copy, -sign, edges)
                end += 1
    miter.output_cell = end
    reset_cell(cells[end], one, -one)
    for violation in range(first_violation, end):
        if cells[miter.output_cell].size == MAX_LEAVES:
            miter.output_cell += 1
            reset_cell(cells[miter.output_cell], one, -one)
            append_term(cells[miter.output_cell], miter.output_cell - 1, one, edges)
        append_term(cells[miter.output_cell], violation, one, edges)
