"""Construct a window around one node."""

import numpy as np
from numpy.typing import NDArray

from circuitc.synthesis.mapping.kernels.records import MAX_LEAVES, Records
from circuitc.synthesis.mapping.kernels.runtime import jit_helper

MAX_ODC_FANOUTS = 6
MAX_WINDOW_NODES = 127
MAX_WINDOW_LEAVES = 60
MAX_ENUMERATED_LEAVES = 13  # a window with more leaves is sampled and searched
PATTERNS_PER_BLOCK = 512  # patterns that are simulated together
_MAX_EXPANSIONS = 64
_LEAVES_PER_TERM = 3  # a narrow gate seldom gains from a wide window

CELL_DTYPE = np.dtype(
    [
        ("size", "i4"),  # 0 for an input
        ("bias", "i4"),
        ("is_gate", "i4"),
        ("reference_count", "i4"),
        ("is_excluded", "i4"),
        ("level", "i4"),
        ("weight_scale", "i8"),  # the factor by which inlining the node multiplies a weight
        ("traversal_id", "i8"),
        ("position", "i8"),  # the index in the window with this traversal_id
        ("leaves", "i4", (MAX_LEAVES,)),
        ("weights", "i4", (MAX_LEAVES,)),
    ],
    align=True,
)
WINDOW_DTYPE = np.dtype(
    [
        # The rows of `simulation` come first, so that they are aligned.
        ("sums", "i1", (PATTERNS_PER_BLOCK,)),
        ("wide_sums", "i4", (PATTERNS_PER_BLOCK,)),
        ("flags", "i1", (2, PATTERNS_PER_BLOCK)),
        ("patterns", "u2", (PATTERNS_PER_BLOCK,)),
        # the sum that `simulation` evaluates next
        ("term_count", "i8"),
        ("term_positions", "u8", (MAX_WINDOW_NODES + 2,)),
        ("term_weights", "i8", (MAX_WINDOW_NODES + 2,)),
        ("traversal_id", "i8"),
        ("leaf_count", "i8"),  # `members` holds the leaves, then internal nodes, then the root
        ("member_count", "i8"),
        ("members", "i8", (MAX_WINDOW_NODES + 2,)),
        ("counterexample", "i8"),
        ("visited", "i8", (4 * MAX_LEAVES,)),
    ]
)


@jit_helper
def _has_unvisited_fanin(cell: Records, cells: Records, traversal_id: int) -> bool:
    for slot in range(cell.size):  # noqa: SIM110  (numba has no any() of a generator.)
        if cells[cell.leaves[slot]].traversal_id != traversal_id:
            return True
    return False


@jit_helper
def _count_unvisited_fanins(cell: Records, cells: Records, traversal_id: int) -> int:
    count = 0
    for slot in range(cell.size):
        count += cells[cell.leaves[slot]].traversal_id != traversal_id
    return count


@jit_helper
def _visit_fanins(cell: Records, visited_count: int, cells: Records, window: Records) -> int:
    """Append the unvisited fanins of `cell` to `window.visited`, and return its new length."""
    for slot in range(cell.size):
        leaf = cells[cell.leaves[slot]]
        if leaf.traversal_id != window.traversal_id:
            leaf.traversal_id, leaf.position = window.traversal_id, _MAX_EXPANSIONS
            window.visited[visited_count] = cell.leaves[slot]
            visited_count += 1
    return visited_count


@jit_helper
def _find_reconvergence_cut(request: Records, cells: Records, window: Records) -> tuple[int, int]:
    """Grow a reconvergence-driven cut by expanding the leaf that adds the fewest leaves.

    A cut often shrinks again after growing, so the search continues past `max_leaves`. Return the
    numbers of visited and expanded nodes at the last cut within the limit. The `position` of an
    expanded node is its expansion order. If the root's only fanout is a gate, the cut covers it
    too.
    """
    window.traversal_id += 1
    root, fanout = request.root, cells[request.odc_fanouts[0]]
    max_leaves = min(
        request.max_leaves, max(MAX_ENUMERATED_LEAVES, _LEAVES_PER_TERM * cells[root].size)
    )
    window.visited[0], visited_count, next_node, best_counts = root, np.int64(1), root, (0, 0)
    cells[root].traversal_id = window.traversal_id
    if request.odc_fanout_count == 1 and cells[root].size + fanout.size <= max_leaves:
        visited_count = _visit_fanins(fanout, visited_count, cells, window)
    for expanded_count in range(1, _MAX_EXPANSIONS):
        cell = cells[next_node]
        cell.position = expanded_count
        visited_count = _visit_fanins(cell, visited_count, cells, window)
        if visited_count - expanded_count <= max_leaves:
            best_counts = visited_count, expanded_count
        next_node, min_cost = -1, 2 * max_leaves + 4 - (visited_count - expanded_count)
        for index in range(1, visited_count):
            leaf = cells[window.visited[index]]
            if leaf.size and leaf.position == _MAX_EXPANSIONS:
                cost = (
                    _count_unvisited_fanins(leaf, cells, window.traversal_id) - 8 * leaf.is_excluded
                )
                if cost < min_cost:
                    next_node, min_cost = window.visited[index], cost
        if next_node < 0:
            break
    return best_counts


@jit_helper
def _add_member(node: int, cells: Records, window: Records) -> None:
    cells[node].traversal_id, cells[node].position = window.traversal_id, window.member_count
    window.members[window.member_count] = node
    window.member_count += 1


@jit_helper
def construct_window(
    request: Records, cells: Records, fanout_offsets: NDArray, fanouts: NDArray, window: Records
) -> bool:
    """Fill `window` with a cut, its cone, and side divisors; return whether the root has a cut.

    No member depends on the root. `fanout_offsets` and `fanouts` are a CSR adjacency list that only
    guides the search, so it may be stale.
    """
    root, max_nodes = request.root, request.max_nodes
    visited_count, expanded_count = _find_reconvergence_cut(request, cells, window)
    window.traversal_id += 1
    window.member_count = 0
    for index in range(1, visited_count):
        if cells[window.visited[index]].position > expanded_count:
            _add_member(window.visited[index], cells, window)
    window.leaf_count = window.member_count
    while window.member_count < visited_count - 1:
        for index in range(visited_count - 1, 0, -1):
            cell = cells[window.visited[index]]
            if cell.traversal_id != window.traversal_id and not _has_unvisited_fanin(
                cell, cells, window.traversal_id
            ):
                _add_member(window.visited[index], cells, window)
    position = 0
    while position < window.member_count < max_nodes:
        member = window.members[position]
        for edge in range(
            fanout_offsets[member],
            min(fanout_offsets[member + 1], fanout_offsets[member] + max_nodes),
        ):
            node = np.int64(fanouts[edge])
            cell = cells[node]
            can_add = (
                window.member_count < max_nodes
                and cell.traversal_id != window.traversal_id
                and node != root
            )
            if (
                can_add
                and cell.reference_count
                and cell.size
                and not _has_unvisited_fanin(cell, cells, window.traversal_id)
            ):
                _add_member(node, cells, window)
        position += 1
    window.members[window.member_count] = root
    return visited_count > 0
