"""Collect the divisors of a node: its transitive fanin, and the nodes that read mostly those."""

import numpy as np

from circuitc.synthesis.mapping.kernels.records import Records
from circuitc.synthesis.mapping.kernels.runtime import jit_helper
from circuitc.synthesis.mapping.transduction.kernels.cells import (
    CellNetwork,
    draw_random,
    get_fanin_edges,
)
from circuitc.synthesis.mapping.transduction.kernels.timing import (
    compute_required_level,
    update_level,
)

_MAX_VISITED_FANOUTS = 48  # of each divisor
_FANINS_PER_UNVISITED_FANIN = 4  # at least, in a divisor outside the transitive fanin


@jit_helper
def _visit_fanins(node: int, distance: int, count: int, network: CellNetwork) -> int:
    """Append the unmarked fanins of `node` to the `count` cells in the queue; return the count."""
    traversal_id = network.states[0].traversal_id
    for index in get_fanin_edges(network.cells[node]):
        leaf = network.cells[network.edges[index].leaf]
        if leaf.traversal_id < traversal_id - 1:
            leaf.traversal_id, leaf.position = traversal_id, distance
            network.queue[count] = network.edges[index].leaf
            count += 1
    return count


@jit_helper
def _visit_fanouts(node: int, count: int, network: CellNetwork) -> int:
    """Append the unmarked fanouts of `node` whose fanins are mostly visited; return the count."""
    state, cells, edges = network.states[0], network.cells, network.edges
    edge = edges[cells[node].first_fanout]
    for _ in range(min(cells[node].fanout_count, _MAX_VISITED_FANOUTS)):
        fanout = cells[edge.owner]
        if fanout.traversal_id < state.traversal_id - 1:
            unvisited_count = 0
            for index in get_fanin_edges(fanout):
                unvisited_count += cells[edges[index].leaf].traversal_id != state.traversal_id
            state.work += 1
            if unvisited_count * _FANINS_PER_UNVISITED_FANIN <= fanout.size:
                fanout.traversal_id, fanout.position = state.traversal_id, cells[node].position + 1
                network.queue[count] = edge.owner
                count += 1
        edge = edges[edge.next]
    return count


@jit_helper
def _visit_neighborhood(max_count: int, miter: Records, network: CellNetwork) -> int:
    """Fill the queue with about `max_count` cells near the root of `miter`; return their number.

    The previous traversal must have marked the root's transitive fanout. The `position` of each
    visited cell becomes its distance from the root.
    """
    network.states[0].traversal_id += 1
    count = index = int(np.int64(0))  # numba would specialize the callees on a literal
    while index < miter.node_count and count < max_count // 4:
        count = _visit_fanins(miter.nodes[index], min(index, 1), count, network)
        index += 1
    index = 0
    while index < count:
        cell = network.cells[network.queue[index]]
        if cell.is_excluded or count < max_count // 2:
            distance = cell.position + 1 - cell.is_excluded
            count = _visit_fanins(network.queue[index], distance, count, network)
        index += 1
    index = 0
    while index < count < max_count:
        count = _visit_fanouts(network.queue[index], count, network)
        index += 1
    return count


@jit_helper
def collect_divisors(
    request: Records, miter: Records, program: Records, network: CellNetwork
) -> None:
    """Set the divisors of `program` and their costs. No divisor depends on the root.

    A distant divisor costs more, since a fit with it is less likely to hold beyond the simulated
    patterns. So does one with few fanouts, since it is the most likely to be removed next.
    """
    state = network.states[0]
    max_level = compute_required_level(request.root, request.is_gate, network) - request.is_gate
    program.divisors[0], program.costs[0], program.divisor_count = 0, 1e-3, 1
    for node in network.queue[: _visit_neighborhood(request.max_divisors, miter, network)]:
        cell = network.cells[node]
        if cell.is_excluded or program.divisor_count == len(program.divisors):
            continue
        if state.max_depth and update_level(node, network) > max_level:
            continue
        is_removable = cell.size and not cell.is_output
        program.divisors[program.divisor_count] = node
        program.costs[program.divisor_count] = (
            1.0
            + (request.fanout_cost / max(cell.fanout_count, 1) if is_removable else 0.0)
            + 0.1 * (min(cell.position, 4) + cell.weight_scale - 1)
            + request.cost_noise * draw_random(state, np.int64(1000)) / 1000
        )
        program.divisor_count += 1
