"""A CDCL solver for pseudo-Boolean constraints that records the antecedents of each learned clause.

Clause learning follows Marques-Silva and Sakallah (IEEE Transactions on Computers, 1999).
Constraints propagate by slack counters, and learned clauses by two watched literals. Branching uses
VSIDS with phase saving. The solver is a `Kernel`, so it takes weights of any size.

A literal is 2·variable, plus 1 if it is negated.
"""

from circuitc.support.kernel import Kernel
from circuitc.support.kernel_state import Struct

RESULT_UNKNOWN, RESULT_SATISFIABLE = -1, -2
_CONFLICTS_PER_RESTART = 64
# Activities decay by 23/25 at each conflict. They stay below 12.5 increments, and so fit 32 bits.
_DECAY_NUMERATOR, _DECAY_DENOMINATOR = 23, 25
_MIN_INCREMENT, _MAX_INCREMENT = 1 << 19, 1 << 27


class SolverState(Struct):
    """The problem of refuting literal 0 under some constraints, and the state of the search.

    Row r has the literals in range(row_offsets[r], row_offsets[r + 1]). The first rows are the
    constraints. Their literals are in order of decreasing weight, and the weights of the false ones
    may add up to initial_slacks[r]. Learned clauses become further rows. The `result` is the row of
    the unit clause with literal 1, RESULT_SATISFIABLE or RESULT_UNKNOWN.
    """

    row_offsets: list[int]
    literals: list[int]
    weights: list[int]
    initial_slacks: list[int]
    variable_count: int
    max_conflicts: int
    max_work: int
    result: int
    work: int
    # The rows from which each learned clause follows, in compressed sparse row form.
    antecedent_offsets: list[int]
    antecedents: list[int]
    unit_rows: list[int]  # For each variable, the unit clause that fixes it, or -1.
    # For each literal, its (row, weight) pairs in the constraints, in compressed sparse row form.
    occurrence_offsets: list[int]
    occurrences: list[int]
    slacks: list[int]  # For each constraint, the weight that may still become false.
    max_weights: list[int]
    pending_rows: list[int]  # The constraints that may force a literal or be violated.
    # For each literal, a linked list of watches, which ends with -1. Watch 2·k + i is literal i of
    # learned clause k.
    first_watches: list[int]
    next_watches: list[int]
    trail: list[int]  # The true literals, in order of assignment.
    positions: list[int]  # For each literal, its index in `trail`, or -1 if it is not true.
    reasons: list[int]  # For each variable, the row that forced it, or -1 for a decision.
    level_starts: list[int]  # The position of each decision.
    # A binary heap of variables by activity, and the index of each variable in it, or -1.
    heap: list[int]
    heap_indices: list[int]
    activities: list[int]
    activity_increment: int
    saved_literals: list[int]
    marks: list[int]  # For each variable, the last clause whose analysis visited it.
    explanation: list[int]
    lower_level_literals: list[int]


def _solve_pseudo_boolean(state: SolverState) -> None:
    _initialize_search(state)
    conflict_count = unit_count = propagated_count = 0
    next_restart = _CONFLICTS_PER_RESTART
    while conflict_count <= state.max_conflicts and state.work <= state.max_work:
        conflict_row = _propagate_units(state, propagated_count)
        if conflict_row >= 0:
            if len(state.level_starts) == 0:
                return
            conflict_count += 1
            _decay_activities(state)
            _learn_clause(state, conflict_row)
            _backtrack_to_level(state, _find_backjump_level(state))
            literal = state.literals[state.row_offsets[len(state.row_offsets) - 1]]
            reason = _finish_clause(state)
        else:
            if len(state.level_starts) == 0:
                _learn_unit_clauses(state, unit_count)
                unit_count = len(state.trail)
            if state.positions[1] >= 0:
                state.result = state.unit_rows[0]
                return
            if conflict_count >= next_restart:
                _backtrack_to_level(state, 1)
                next_restart = conflict_count + _CONFLICTS_PER_RESTART
            literal, reason = _pick_decision(state), -1
            if literal < 0:
                state.result = RESULT_SATISFIABLE
                return
            state.level_starts.append(len(state.trail))
        propagated_count = len(state.trail)
        _assign_literal(state, literal, reason)


def _initialize_search(state: SolverState) -> None:
    """Start with no assignment, to try the variables by increasing index, each as false."""
    state.result, state.work = RESULT_UNKNOWN, len(state.literals)
    state.activity_increment = _MIN_INCREMENT
    state.antecedent_offsets.append(0)
    for variable in range(state.variable_count):
        state.unit_rows.append(-1)
        state.reasons.append(-1)
        state.heap.append(variable)
        state.heap_indices.append(variable)
        state.activities.append(0)
        state.saved_literals.append(2 * variable + 1)
        state.marks.append(0)
    for _ in range(2 * state.variable_count):
        state.first_watches.append(-1)
        state.positions.append(-1)
    for row in range(len(state.initial_slacks)):
        start, end = state.row_offsets[row], state.row_offsets[row + 1]
        state.slacks.append(state.initial_slacks[row])
        state.max_weights.append(state.weights[start] if start < end else 0)
        state.pending_rows.append(row)
    _index_occurrences(state)


def _index_occurrences(state: SolverState) -> None:
    """List the occurrences of each literal by counting sort, the latest constraint first."""
    offsets, occurrences, literals = state.occurrence_offsets, state.occurrences, state.literals
    for _ in range(2 * state.variable_count + 1):
        offsets.append(0)
    for index in range(len(literals)):
        offsets[literals[index]] += 1
        occurrences.append(0)
        occurrences.append(0)
    for literal in range(2 * state.variable_count):
        offsets[literal + 1] += offsets[literal]
    for row in range(len(state.initial_slacks)):
        for index in range(state.row_offsets[row], state.row_offsets[row + 1]):
            slot = offsets[literals[index]] - 1
            offsets[literals[index]] = slot
            occurrences[2 * slot], occurrences[2 * slot + 1] = row, state.weights[index]


def _assign_literal(state: SolverState, literal: int, reason: int) -> None:
    """Make `literal` true, and reduce the slacks of the constraints with its negation."""
    state.positions[literal], state.reasons[literal >> 1] = len(state.trail), reason
    state.trail.append(literal)
    start, end = state.occurrence_offsets[literal ^ 1], state.occurrence_offsets[(literal ^ 1) + 1]
    for slot in range(start, end):
        row = state.occurrences[2 * slot]
        slack = state.slacks[row] - state.occurrences[2 * slot + 1]
        state.slacks[row] = slack
        if slack < state.max_weights[row]:
            state.pending_rows.append(row)
    state.work += 8 + 2 * (end - start)


def _propagate_units(state: SolverState, propagated_count: int) -> int:
    """Propagate the pending constraints, and the clauses from position `propagated_count` on.

    Constraints have priority. Return the violated row, or -1 at a fixed point.
    """
    slacks, positions = state.slacks, state.positions
    conflict_row, visited_count = -1, 0
    while conflict_row < 0:
        if visited_count < len(state.pending_rows):
            row = state.pending_rows[visited_count]
            visited_count += 1
            index, end = state.row_offsets[row], state.row_offsets[row + 1]
            while index < end and 0 <= slacks[row] < state.weights[index]:
                literal = state.literals[index]
                if positions[literal] < 0 and positions[literal ^ 1] < 0:
                    _assign_literal(state, literal, row)
                index += 1
            state.work += index - state.row_offsets[row]
            if slacks[row] < 0:
                conflict_row = row
        elif propagated_count < len(state.trail):
            false_literal = state.trail[propagated_count] ^ 1
            propagated_count += 1
            if state.first_watches[false_literal] >= 0:
                conflict_row = _move_watches(state, false_literal)
        else:
            break
    state.pending_rows.clear()
    return conflict_row


def _move_watches(state: SolverState, false_literal: int) -> int:
    """Visit the clauses that watch `false_literal`. Return a violated row or -1.

    Each clause watches another literal instead, forces its other watched literal, or is violated.
    """
    literals, positions = state.literals, state.positions
    first_watches, next_watches = state.first_watches, state.next_watches
    watch, conflict_row = first_watches[false_literal], -1
    first_watches[false_literal] = -1
    while watch >= 0:
        row, following = len(state.initial_slacks) + (watch >> 1), next_watches[watch]
        start = state.row_offsets[row]
        slot, other_literal = start + (watch & 1), literals[start + 1 - (watch & 1)]
        if conflict_row < 0 and positions[other_literal] < 0:
            index, end = start + 2, state.row_offsets[row + 1]
            while index < end and positions[literals[index] ^ 1] >= 0:
                index += 1
            state.work += index - start
            if index < end:
                literals[slot], literals[index] = literals[index], false_literal
            elif positions[other_literal ^ 1] >= 0:
                conflict_row = row
            else:
                _assign_literal(state, other_literal, row)
        next_watches[watch], first_watches[literals[slot]] = first_watches[literals[slot]], watch
        watch = following
        state.work += 3
    return conflict_row


def _explain_propagation(state: SolverState, row: int, forced_literal: int) -> None:
    """Fill `explanation` with earlier true literals under which `row` forces `forced_literal`.

    If `forced_literal` is -1, they violate the row instead.
    """
    literals, positions, explanation = state.literals, state.positions, state.explanation
    start, end = state.row_offsets[row], state.row_offsets[row + 1]
    position_limit = positions[forced_literal] if forced_literal >= 0 else len(state.trail)
    explanation.clear()
    state.work += end - start
    if row >= len(state.initial_slacks):
        for index in range(start, end):
            if 0 <= positions[literals[index] ^ 1] < position_limit:
                explanation.append(literals[index] ^ 1)
        return
    slack = state.initial_slacks[row]
    for index in range(start, end):
        if literals[index] == forced_literal:
            slack -= state.weights[index]
    for index in range(start, end):
        if slack < 0:
            break
        if 0 <= positions[literals[index] ^ 1] < position_limit:
            explanation.append(literals[index] ^ 1)
            slack -= state.weights[index]


def _learn_clause(state: SolverState, conflict_row: int) -> None:
    """Append the literals and antecedents of the first-UIP clause, the asserting literal first."""
    marks, mark = state.marks, len(state.row_offsets)
    level_start = state.level_starts[len(state.level_starts) - 1]
    row, pivot, position, unresolved_count = conflict_row, -1, len(state.trail), 0
    state.lower_level_literals.clear()
    while pivot < 0 or unresolved_count > 0:
        state.antecedents.append(row)
        _explain_propagation(state, row, pivot)
        for index in range(len(state.explanation)):
            literal = state.explanation[index]
            variable = literal >> 1
            if marks[variable] != mark:
                marks[variable] = mark
                state.activities[variable] += state.activity_increment
                if state.heap_indices[variable] >= 0:
                    _sift_up(state, variable, state.heap_indices[variable])
                if state.unit_rows[variable] >= 0:
                    state.antecedents.append(state.unit_rows[variable])
                elif state.positions[literal] < level_start:
                    state.lower_level_literals.append(literal)
                else:
                    unresolved_count += 1
        position -= 1
        while marks[state.trail[position] >> 1] != mark:
            position -= 1
        pivot = state.trail[position]
        row = state.reasons[pivot >> 1]
        unresolved_count -= 1
    state.literals.append(pivot ^ 1)
    _append_minimized_literals(state)


def _is_redundant(state: SolverState, literal: int) -> bool:
    """Return whether literals that the unfinished clause's analysis has marked force `literal`."""
    if state.reasons[literal >> 1] < 0:
        return False
    _explain_propagation(state, state.reasons[literal >> 1], literal)
    for index in range(len(state.explanation)):
        if state.marks[state.explanation[index] >> 1] != len(state.row_offsets):
            return False
    return True


def _append_minimized_literals(state: SolverState) -> None:
    """Append the negations of `lower_level_literals` to the unfinished clause, unless redundant.

    The latest one becomes the second watch.
    """
    literals = state.literals
    second_slot, latest_position = len(literals), -1
    for index in range(len(state.lower_level_literals)):
        literal = state.lower_level_literals[index]
        if _is_redundant(state, literal):
            state.antecedents.append(state.reasons[literal >> 1])
            continue
        literals.append(literal ^ 1)
        if state.positions[literal] > latest_position:
            latest_position = state.positions[literal]
            literals[len(literals) - 1] = literals[second_slot]
            literals[second_slot] = literal ^ 1


def _find_backjump_level(state: SolverState) -> int:
    """Return the lowest decision level at which the unfinished clause is unit."""
    second_slot = state.row_offsets[len(state.row_offsets) - 1] + 1
    if second_slot == len(state.literals):
        return 0
    position, level = state.positions[state.literals[second_slot] ^ 1], len(state.level_starts)
    while level > 0 and state.level_starts[level - 1] > position:
        level -= 1
    return level


def _finish_clause(state: SolverState) -> int:
    """Make a row of the appended literals and antecedents, which watches its first two literals."""
    row = len(state.row_offsets) - 1
    start = state.row_offsets[row]
    for slot in range(start, start + 2):
        watch = len(state.next_watches)
        state.next_watches.append(-1)
        if len(state.literals) - start > 1:
            state.next_watches[watch] = state.first_watches[state.literals[slot]]
            state.first_watches[state.literals[slot]] = watch
    state.row_offsets.append(len(state.literals))
    state.antecedent_offsets.append(len(state.antecedents))
    return row


def _learn_unit_clauses(state: SolverState, start: int) -> None:
    """Learn a unit clause for each level-0 literal from position `start` on."""
    for position in range(start, len(state.trail)):
        literal = state.trail[position]
        _explain_propagation(state, state.reasons[literal >> 1], literal)
        state.literals.append(literal)
        state.antecedents.append(state.reasons[literal >> 1])
        for index in range(len(state.explanation)):
            state.antecedents.append(state.unit_rows[state.explanation[index] >> 1])
        state.unit_rows[literal >> 1] = _finish_clause(state)


def _backtrack_to_level(state: SolverState, level: int) -> None:
    """Undo the assignments above decision level `level`, and save their phases."""
    offsets, occurrences, trail = state.occurrence_offsets, state.occurrences, state.trail
    while len(state.level_starts) > level:
        level_start = state.level_starts.pop()
        while len(trail) > level_start:
            literal = trail.pop()
            variable = literal >> 1
            state.positions[literal], state.saved_literals[variable] = -1, literal
            if state.heap_indices[variable] < 0:
                state.heap.append(variable)
                _sift_up(state, variable, len(state.heap) - 1)
            for slot in range(offsets[literal ^ 1], offsets[(literal ^ 1) + 1]):
                state.slacks[occurrences[2 * slot]] += occurrences[2 * slot + 1]


def _decay_activities(state: SolverState) -> None:
    """Raise the increment, which makes earlier activities count less, and rescale if needed."""
    state.activity_increment = state.activity_increment * _DECAY_DENOMINATOR // _DECAY_NUMERATOR
    if state.activity_increment > _MAX_INCREMENT:
        state.activity_increment //= _MAX_INCREMENT // _MIN_INCREMENT
        for variable in range(state.variable_count):
            # Rounding up keeps the variables of past conflicts before the others.
            state.activities[variable] = -(
                -state.activities[variable] // (_MAX_INCREMENT // _MIN_INCREMENT)
            )


def _has_priority(state: SolverState, variable: int, other: int) -> bool:
    """Return whether `variable` is more active than `other`, or as active with a lower index."""
    return state.activities[variable] + int(variable < other) > state.activities[other]


def _sift_up(state: SolverState, variable: int, index: int) -> None:
    """Store `variable` in the heap at `index`, or at an ancestor if its priority requires that."""
    while index > 0 and _has_priority(state, variable, state.heap[index - 1 >> 1]):
        parent = state.heap[index - 1 >> 1]
        state.heap[index], state.heap_indices[parent] = parent, index
        index = index - 1 >> 1
    state.heap[index], state.heap_indices[variable] = variable, index


def _pop_most_active(state: SolverState) -> int:
    heap, top = state.heap, state.heap[0]
    last, index = heap.pop(), 0
    while 2 * index + 1 < len(heap):
        child = 2 * index + 1
        if child + 1 < len(heap) and _has_priority(state, heap[child + 1], heap[child]):
            child += 1
        heap[index], state.heap_indices[heap[child]] = heap[child], index
        index = child
    if last != top:
        _sift_up(state, last, index)
    state.heap_indices[top] = -1
    return top


def _pick_decision(state: SolverState) -> int:
    """Return literal 0 if it is unassigned, or else the most active unassigned literal, or -1."""
    literal = 0
    while state.positions[literal] >= 0 or state.positions[literal ^ 1] >= 0:
        if len(state.heap) == 0:
            return -1
        literal = state.saved_literals[_pop_most_active(state)]
    return literal


# An item is a literal of a constraint. A conflict takes about as long as this many.
ITEMS_PER_CONFLICT = 100
PSEUDO_BOOLEAN_SOLVER = Kernel(
    _solve_pseudo_boolean,
    item_seconds=4e-6,
    compile_seconds=2.5,
    result_fields=(
        "result",
        "work",
        "row_offsets",
        "literals",
        "antecedent_offsets",
        "antecedents",
    ),
)
