"""Search a window for a pattern that refutes a candidate function, without enumeration.

The search backtracks over the values of the window's members. Bounds on the weighted sum of each
member show whether an assumption is satisfied, is in conflict, or implies another one. The bounds
are updated incrementally, along the fanouts of each member whose value changes.
"""

import numpy as np

from circuitc.synthesis.mapping.kernels.records import MAX_LEAVES, Records
from circuitc.synthesis.mapping.kernels.runtime import jit_helper
from circuitc.synthesis.mapping.kernels.windows import MAX_ODC_FANOUTS, MAX_WINDOW_NODES

SEARCH_UNSATISFIABLE, SEARCH_SATISFIABLE, SEARCH_UNDECIDED = range(3)
_UNKNOWN = 2
_CONFLICT, _SATISFIED = -1, -2  # returned instead of a position to branch on
_MAX_SEARCH_STEPS = 500
_NO_DECISION = 1e30  # the slack of a position that suggests no decision
# The positions are those of the members, then the root, the candidate and the root's fanouts.
_MAX_POSITIONS = MAX_WINDOW_NODES + 2 + MAX_ODC_FANOUTS
_MAX_EDGES = _MAX_POSITIONS * MAX_LEAVES

SEARCH_DTYPE = np.dtype(
    [
        # The bounds of each position's sum, which are less 1 for a cell that is not a gate.
        ("lows", "i8", (_MAX_POSITIONS,)),
        ("highs", "i8", (_MAX_POSITIONS,)),
        # The decision that the assumption on each position suggests: 2·position + value.
        ("decisions", "i8", (_MAX_POSITIONS,)),
        ("slacks", "f8", (_MAX_POSITIONS,)),
        ("trail", "i8", (_MAX_POSITIONS,)),
        ("assumed", "u4", (_MAX_POSITIONS,)),
        ("implied", "u4", (_MAX_POSITIONS,)),  # the values that the bounds of fanouts include
        ("is_stale", "u4", (_MAX_POSITIONS,)),  # whether `implied` and the decision are outdated
        ("is_gate", "u4", (_MAX_POSITIONS,)),
        # The edges between positions, in CSR form by target and in linked lists by source. Edge 0
        # ends a list.
        ("fanin_offsets", "u4", (_MAX_POSITIONS + 1,)),
        ("first_fanouts", "u4", (_MAX_POSITIONS,)),
        ("next_fanouts", "u4", (_MAX_EDGES,)),
        ("sources", "u4", (_MAX_EDGES,)),
        ("targets", "u4", (_MAX_EDGES,)),
        ("weights", "i4", (_MAX_EDGES,)),
    ]
)


@jit_helper
def _load_window(request: Records, cells: Records, window: Records, search: Records) -> None:
    """Initialize `search` from `window` and the candidate in the last cell, with no assumption."""
    candidate_position, edge = window.member_count + 1, 1
    window.members[candidate_position] = len(cells) - 1
    for position in range(candidate_position + 1):
        search.assumed[position] = search.implied[position] = _UNKNOWN
        search.first_fanouts[position] = search.is_stale[position] = 0
        search.slacks[position] = _NO_DECISION
    for position in range(window.leaf_count, candidate_position + 1 + request.odc_fanout_count):
        if position <= candidate_position:
            cell = cells[window.members[position]]
        else:
            cell = cells[request.odc_fanouts[position - candidate_position - 1]]
        low = high = cell.bias + cell.is_gate - 1
        search.fanin_offsets[position] = edge
        for slot in range(cell.size):
            leaf, weight = cells[cell.leaves[slot]], cell.weights[slot]
            low, high = low + min(weight, 0), high + max(weight, 0)
            if leaf.traversal_id == window.traversal_id:
                search.sources[edge], search.targets[edge] = leaf.position, position
                search.weights[edge] = weight
                search.next_fanouts[edge] = search.first_fanouts[leaf.position]
                search.first_fanouts[leaf.position] = edge
                edge += 1
        search.lows[position], search.highs[position] = low, high
        search.is_gate[position], search.is_stale[position] = cell.is_gate, 1
        search.fanin_offsets[position + 1] = edge


@jit_helper
def _set_assumption(position: int, value: int, search: Records) -> None:
    search.assumed[position], search.is_stale[position] = value, 1


@jit_helper
def _set_implied_value(position: int, value: int, search: Records) -> None:
    """Change the value of `position` in the bounds of its fanouts."""
    previous = search.implied[position]
    search.implied[position] = value
    # The changes in the lower and the upper bound of the position itself.
    low_change = np.int64(value == 1) - np.int64(previous == 1)
    high_change = np.int64(value != 0) - np.int64(previous != 0)
    edge = search.first_fanouts[position]
    while edge:
        target, weight = search.targets[edge], search.weights[edge]
        search.lows[target] += max(weight, 0) * low_change + min(weight, 0) * high_change
        search.highs[target] += max(weight, 0) * high_change + min(weight, 0) * low_change
        search.is_stale[target] = 1
        edge = search.next_fanouts[edge]


@jit_helper
def _suggest_decision(position: int, value: int, search: Records) -> None:
    """Choose the heaviest unassigned fanin of `position`, with the value that favors `value`."""
    heaviest_edge = max_magnitude = 0
    for edge in range(search.fanin_offsets[position], search.fanin_offsets[position + 1]):
        is_unassigned = search.implied[search.sources[edge]] == _UNKNOWN
        magnitude = abs(search.weights[edge]) * is_unassigned
        heaviest_edge = int(np.int64(edge)) if magnitude > max_magnitude else heaviest_edge
        max_magnitude = max(max_magnitude, magnitude)
    margin = search.highs[position] if value else -1 - search.lows[position]
    search.slacks[position] = margin / max_magnitude
    search.decisions[position] = 2 * np.int64(search.sources[heaviest_edge]) + (
        value ^ (search.weights[heaviest_edge] < 0)
    )


@jit_helper
def _update_position(position: int, is_leaf: bool, search: Records) -> bool:
    """Recompute the implied value and the decision of `position`. Return False on a conflict."""
    value = np.int64(search.assumed[position])
    if not is_leaf:
        low, high = search.lows[position], search.highs[position]
        if not search.is_gate[position] and (low > 0 or high < -1):
            return False
        search.slacks[position] = _NO_DECISION
        if low >= 0 or high < 0:
            if value == (high < 0):
                return False
            value = np.int64(low >= 0)
        elif value != _UNKNOWN:
            _suggest_decision(position, value, search)
    search.is_stale[position] = 0
    if value != search.implied[position]:
        _set_implied_value(position, value, search)
    return True


@jit_helper
def _select_decision(request: Records, window: Records, search: Records) -> tuple[int, int, float]:
    """Propagate the assumptions and return the next decision's position, value and slack.

    A slack below 1 means that the value is implied. The position is _CONFLICT if the assumptions
    conflict and _SATISFIED if they form a complete pattern.
    """
    end, leaf_count = window.member_count + 2, window.leaf_count
    decision, min_slack = -1, _NO_DECISION
    for position in range(end):
        if search.is_stale[position] and not _update_position(
            position, position < leaf_count, search
        ):
            return _CONFLICT, 0, 0.0
        if search.slacks[position] < min_slack:
            decision, min_slack = search.decisions[position], search.slacks[position]
    is_observable = not (request.odc_fanout_count and request.is_gate)
    for position in range(end, end + request.odc_fanout_count):
        is_observable |= search.lows[position] < 0 <= search.highs[position]
    if not is_observable:
        return _CONFLICT, 0, 0.0
    if decision >= 0:
        return decision >> 1, decision & 1, min_slack
    for position in range(leaf_count - 1, -1, -1):
        if search.assumed[position] == _UNKNOWN:
            return position, (request.work + position) * 40503 >> 7 & 1, min_slack
    return _SATISFIED, 0, min_slack


@jit_helper
def _search_assignment(request: Records, window: Records, search: Records) -> int:
    """Try to extend `search.assumed` to a complete pattern, and return a SEARCH_* status."""
    trail, depth = search.trail, 0
    for _ in range(_MAX_SEARCH_STEPS):
        request.work += 1
        position, value, slack = _select_decision(request, window, search)
        if position == _SATISFIED:
            return SEARCH_SATISFIABLE
        if position >= 0:
            _set_assumption(position, value, search)
            # The trail stores ~position if the other value need not be tried.
            trail[depth] = ~position if slack < 1 else position
            depth += 1
            continue
        while depth and trail[depth - 1] < 0:
            depth -= 1
            _set_assumption(~trail[depth], np.int64(_UNKNOWN), search)
        if not depth:
            return SEARCH_UNSATISFIABLE
        _set_assumption(trail[depth - 1], np.int64(search.assumed[trail[depth - 1]] ^ 1), search)
        trail[depth - 1] = ~trail[depth - 1]
    return SEARCH_UNDECIDED


@jit_helper
def find_counterexample(request: Records, cells: Records, window: Records, search: Records) -> int:
    """Search for a pattern on which the last cell differs from the root; return a SEARCH_* status.

    The pattern is stored in `window.counterexample`. The last cell is always a gate, so a candidate
    sum is compared with each of its required bounds by adjusting the bias.
    """
    _load_window(request, cells, window, search)
    root, candidate = window.member_count, window.member_count + 1
    status, bias_shift = SEARCH_UNSATISFIABLE, 0
    for case in range(2 if request.is_gate else 4):
        value, candidate_value = case & 1, 1 - (case & 1 ^ case >> 1)
        _set_assumption(root, value, search)
        _set_assumption(candidate, candidate_value, search)
        if not request.is_gate:
            search.lows[candidate] -= value + candidate_value + bias_shift
            search.highs[candidate] -= value + candidate_value + bias_shift
            bias_shift = -value - candidate_value
        status = _search_assignment(request, window, search)
        if status != SEARCH_UNSATISFIABLE:
            break
    window.counterexample = 0
    for position in range(window.leaf_count):
        window.counterexample |= np.int64(search.assumed[position] & 1) << position
    return status
