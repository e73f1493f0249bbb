"""Compute the levels of cells on demand, so that an edit keeps the network within `max_depth`."""

from circuitc.synthesis.mapping.kernels.runtime import jit_helper
from circuitc.synthesis.mapping.transduction.kernels.cells import CellNetwork, get_fanin_edges


@jit_helper
def update_level(node: int, network: CellNetwork) -> int:
    """Return the level of `node`, and store those of its transitive fanin until the next edit."""
    state, cells, edges, stack = network.states[0], network.cells, network.edges, network.stack
    stack[0], depth, cells[node].next_edge = node, 1, cells[node].start
    while depth and cells[node].level_version != state.edit_count:
        cell = cells[stack[depth - 1]]
        if cell.next_edge < cell.start + cell.size:
            leaf = cells[edges[cell.next_edge].leaf]
            if leaf.level_version != state.edit_count:
                stack[depth], leaf.next_edge = edges[cell.next_edge].leaf, leaf.start
                depth += 1
            cell.next_edge += 1
            continue
        cell.level, cell.level_version, depth = 0, state.edit_count, depth - 1
        for index in get_fanin_edges(cell):
            cell.level = max(cell.level, cells[edges[index].leaf].level + cell.is_gate)
        state.work += 1 + cell.size // 4
    return cells[node].level


@jit_helper
def compute_required_level(root: int, is_gate: int, network: CellNetwork) -> int:
    """Return the highest level that `root` may have as a gate or a sum, as `is_gate` says.

    This marks the transitive fanout with a new traversal id, and stores the highest level of each
    of its cells as the `position`.
    """
    state, cells, edges, stack = network.states[0], network.cells, network.edges, network.stack
    state.traversal_id += 1
    stack[0], depth = root, 1
    while depth:
        node = stack[depth - 1]
        cell = cells[node]
        if cell.traversal_id != state.traversal_id:
            cell.traversal_id, cell.next_edge = state.traversal_id, cell.first_fanout
            is_sum = not (is_gate if node == root else cell.is_gate)
            has_readout = is_sum and cell.is_output and state.counts_readouts
            cell.position = state.max_depth - 1 if has_readout else state.max_depth
            state.work += 1 + cell.fanout_count // 4
        if not cell.next_edge:
            depth -= 1
            continue
        edge = edges[cell.next_edge]
        fanout = cells[edge.owner]
        if fanout.traversal_id == state.traversal_id:
            cell.position = min(cell.position, fanout.position - fanout.is_gate)
            cell.next_edge = edge.next
        else:
            stack[depth] = edge.owner
            depth += 1
    return cells[root].position
