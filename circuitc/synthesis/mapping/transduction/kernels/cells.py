"""The network as mutable records with fanout lists, which the other kernels share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from circuitc.synthesis.mapping.kernels.records import MAX_KERNEL_WEIGHT, Records
from circuitc.synthesis.mapping.kernels.runtime import jit_helper, jit_kernel

STALE = -1  # the `version` of a cell that has no valid values

CELL_DTYPE = np.dtype(
    [
        ("start", "i4"),  # its fanins are edges[start : start + size], by decreasing magnitude
        ("size", "i4"),  # 0 for an input, a constant or a dead node
        ("bias", "i4"),
        ("is_gate", "i4"),
        ("is_output", "i4"),
        ("is_excluded", "i4"),  # from the divisors
        ("level", "i4"),
        ("level_version", "i4"),  # the `edit_count` at which the level was computed
        ("fanout_count", "i4"),
        ("first_fanout", "i4"),  # an edge, or 0
        ("weight_scale", "i4"),  # the factor by which inlining the node multiplies a weight
        ("version", "i4"),  # the number of counterexamples that its values include
        ("position", "i4"),  # belongs to the traversal with `traversal_id`
        ("next_edge", "i4"),  # the first one that a depth-first search has not visited
        ("traversal_id", "i8"),
    ],
    align=True,
)
EDGE_DTYPE = np.dtype(
    [
        ("leaf", "i4"),
        ("weight", "i4"),
        ("owner", "i4"),  # the cell that reads the leaf
        ("next", "i4"),  # in the leaf's doubly linked list of fanouts, which ends with 0
        ("previous", "i4"),
        ("next_loaded", "i4"),  # in the SAT solver's list of the leaf's fanouts
    ],
    align=True,
)
STATE_DTYPE = np.dtype(
    [
        ("input_count", "i8"),
        ("candidate_cell", "i8"),  # for a proposed function; the solver's clauses follow it
        ("max_depth", "i8"),  # 0 for no limit
        ("counts_readouts", "i8"),  # whether an output that is a sum takes a level
        ("edit_count", "i8"),
        ("is_exhaustive", "i8"),  # whether the patterns are all assignments of the inputs
        ("fixed_plane_count", "i8"),  # Counterexamples overwrite the other planes in turn.
        ("version", "i8"),  # the number of counterexamples so far
        ("traversal_id", "i8"),
        ("random_state", "i8"),
        ("work", "i8"),  # a deterministic proxy for running time
    ],
    align=True,
)


class CellNetwork(NamedTuple):
    """Cell 0 is the constant 1, and the inputs follow. The last cells are scratch space.

    `states` has one record. `values` holds the simulation, and the lists have one entry per cell.
    """

    states: Records
    cells: Records
    edges: Records
    values: NDArray[np.int32]
    stack: NDArray[np.int64]
    queue: NDArray[np.int64]


@jit_helper
def draw_random(state: Records, limit: int) -> int:
    """Return a pseudorandom integer in range(`limit`), from a linear congruential generator."""
    state.random_state = state.random_state * 6364136223846793005 + 1442695040888963407
    return (state.random_state >> 33 & 0x7FFFFFFF) % limit


@jit_helper
def get_fanin_edges(cell: Records) -> range:
    return range(cell.start, cell.start + cell.size)


@jit_helper
def get_threshold_bias(cell: Records) -> int:
    """Return the bias with which a gate on the terms of `cell` has the value of `cell`."""
    return cell.bias - 1 + cell.is_gate


@jit_helper
def reset_cell(cell: Records, is_gate: int, bias: int) -> None:
    cell.size, cell.is_gate, cell.bias, cell.version = 0, is_gate, bias, STALE


@jit_helper
def append_term(cell: Records, leaf: int, weight: int, edges: Records) -> None:
    """Add a fanin to `cell`, keeping the order by weight. The fanout lists do not change."""
    index = cell.start + cell.size
    while index > cell.start and abs(edges[index - 1].weight) < abs(weight):
        edges[index].leaf, edges[index].weight = edges[index - 1].leaf, edges[index - 1].weight
        index -= 1
    edges[index].leaf, edges[index].weight = leaf, weight
    cell.size += 1


@jit_kernel
def set_cell_function(
    arguments: NDArray[np.int64], states: Records, cells: Records, edges: Records
) -> None:
    """Assign a function to a cell, and update the fanout lists.

    `arguments` holds the node, is_gate, the bias, the term count, the leaves and the weights.
    """
    node, size, terms = arguments[0], arguments[3], arguments[4:]
    cell = cells[node]
    states[0].edit_count += 1
    for index in get_fanin_edges(cell):
        edge, leaf = edges[index], cells[edges[index].leaf]
        edges[edge.previous].next, edges[edge.next].previous = edge.next, edge.previous
        if not edge.previous:
            leaf.first_fanout = edge.next
        leaf.fanout_count -= 1
    reset_cell(cell, arguments[1], arguments[2])
    cell.weight_scale = 1
    for index in range(size):
        append_term(cell, terms[index], terms[size + index], edges)
    for index in get_fanin_edges(cell):
        edge, leaf = edges[index], cells[edges[index].leaf]
        edge.owner, edge.previous, edge.next = node, 0, leaf.first_fanout
        edges[edge.next].previous = leaf.first_fanout = index
        leaf.fanout_count += 1
        if not cell.is_gate:
            scale = min(abs(edge.weight) * leaf.weight_scale, MAX_KERNEL_WEIGHT)
            cell.weight_scale = max(cell.weight_scale, scale)
