"""A circuit-based SAT solver, which decides whether a cell can be true.

It is a CDCL solver that works on the cells themselves. It loads a cell only once the cell has a
value, and stops when the fanins of every assigned cell justify that value. Its cost therefore
depends on the cells that matter to the query, and not on the size of the cone. A learned clause is
one more cell: an OR gate that is true. A literal is 2·cell, plus 1 if it is negated.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from circuitc.synthesis.mapping.kernels.records import Records
from circuitc.synthesis.mapping.kernels.runtime import jit_helper, jit_inlined
from circuitc.synthesis.mapping.transduction.kernels.cells import (
    CellNetwork,
    draw_random,
    get_fanin_edges,
    get_threshold_bias,
    reset_cell,
)
from circuitc.synthesis.mapping.transduction.kernels.simulation import (
    PATTERNS_PER_PLANE,
    add_counterexample,
)

UNSATISFIABLE, SATISFIABLE, UNDECIDED = range(3)
MAX_CLAUSES = 2048
_UNASSIGNED = 2
_ACTIVITY_GROWTH = 1.06

VARIABLE_DTYPE = np.dtype(
    [
        ("query_id", "i4"),  # The other fields are valid only in this query.
        ("value", "i1"),
        ("phase", "i1"),  # the last value, at first that on a simulated pattern
        ("is_loaded", "i1"),
        ("is_in_core", "i1"),
        # Once loaded: the bounds of the cell's sum, shifted so that the value is [sum ≥ 0].
        ("low", "i4"),
        ("high", "i4"),
        ("first_loaded", "i4"),  # the first edge from a loaded fanout, or 0
        ("level", "i4"),
        ("position", "i4"),  # in the trail
        # ±cell, whose `high` (+) or `low` (-) bound implied the value, or 0 for a decision
        ("reason", "i4"),
        ("mark", "i4"),  # the last clause whose analysis visited it
        ("activity", "f8"),
    ],
    align=True,
)
SEARCH_DTYPE = np.dtype(
    [
        ("query_id", "i8"),
        ("pattern", "i8"),  # whose simulated values are the initial phases
        ("first_clause", "i8"),  # a cell
        ("level", "i8"),
        ("trail_size", "i8"),
        ("propagated_count", "i8"),
        ("justified_count", "i8"),  # These two are prefixes of the trail.
        ("active_count", "i8"),
        ("core_size", "i8"),
        ("conflict_count", "i8"),
        ("increment", "f8"),
    ],
    align=True,
)


class SolverArrays(NamedTuple):
    """`searches` has one record, and the other arrays have one entry per cell."""

    searches: Records
    variables: Records
    core: NDArray[np.int64]  # the cells whose definitions the refutation used
    trail: NDArray[np.int64]
    justified_counts: NDArray[np.int64]  # at the decision that ended each level
    active_cells: NDArray[np.int64]  # those that took part in a conflict


@jit_helper
def _reset_variable(node: int, solver: SolverArrays, network: CellNetwork) -> None:
    """Initialize the variable of `node`, unless this query has done so."""
    variable, search = solver.variables[node], solver.searches[0]
    if variable.query_id != search.query_id:
        variable.query_id, variable.value = search.query_id, _UNASSIGNED
        variable.is_loaded = variable.is_in_core = variable.first_loaded = variable.mark = 0
        variable.phase, variable.activity = network.values[node, search.pattern] & 1, 0.0


@jit_helper
def _load_cell(node: int, solver: SolverArrays, network: CellNetwork) -> None:
    """Compute the bounds of `node`, and let its fanins update them from now on."""
    cell, variable = network.cells[node], solver.variables[node]
    low = high = get_threshold_bias(cell)
    for index in get_fanin_edges(cell):
        edge = network.edges[index]
        _reset_variable(np.int64(edge.leaf), solver, network)
        leaf = solver.variables[edge.leaf]
        edge.owner, edge.next_loaded, leaf.first_loaded = node, leaf.first_loaded, index
        if leaf.value == _UNASSIGNED:
            low, high = low + min(edge.weight, 0), high + max(edge.weight, 0)
        else:
            low, high = low + edge.weight * leaf.value, high + edge.weight * leaf.value
    variable.low, variable.high, variable.is_loaded = low, high, 1
    network.states[0].work += cell.size


@jit_helper
def _shift_bounds(variable: Records, sign: int, variables: Records, edges: Records) -> int:
    """Apply (`sign` 1) or undo (-1) a value in the bounds of its fanouts. Return their number."""
    index, count = variable.first_loaded, 0
    while index:
        edge = edges[index]
        if (edge.weight > 0) == (variable.value > 0):
            variables[edge.owner].low += sign * abs(edge.weight)
        else:
            variables[edge.owner].high -= sign * abs(edge.weight)
        index, count = edge.next_loaded, count + 1
    return count


@jit_helper
def _assign_value(
    node: int, value: bool, reason: int, solver: SolverArrays, network: CellNetwork
) -> None:
    variable, search = solver.variables[node], solver.searches[0]
    variable.value = variable.phase = value
    variable.level, variable.position, variable.reason = search.level, search.trail_size, reason
    solver.trail[search.trail_size] = node
    search.trail_size += 1
    network.states[0].work += (
        2 + _shift_bounds(variable, np.int64(1), solver.variables, network.edges) // 2
    )


@jit_helper
def _get_required_bound(cell: Records, value: int, sign: int) -> int:
    """Return the least sign·sum that is consistent with the `value` of `cell`."""
    if not cell.is_gate:
        return sign * (value - 1)
    if (value > 0) == (sign > 0):
        return 1 - value
    return -(1 << 40)


@jit_helper
def _propagate_cell(node: int, solver: SolverArrays, network: CellNetwork) -> int:
    """Assign the values that the loaded cell `node` implies. Return a violated reason, or 0."""
    cell, variable = network.cells[node], solver.variables[node]
    if variable.value == _UNASSIGNED:
        if variable.low >= 0 or variable.high < 0:
            _assign_value(
                node, variable.low >= 0, -node if variable.low >= 0 else node, solver, network
            )
        return 0
    for sign in (1, -1):
        bound = variable.high if sign > 0 else -variable.low
        slack = bound - _get_required_bound(cell, np.int64(variable.value), sign)
        if slack < 0:
            return sign * node
        if slack >= variable.high - variable.low:
            continue
        for index in get_fanin_edges(cell):
            edge = network.edges[index]
            if abs(edge.weight) <= slack:
                break
            if solver.variables[edge.leaf].value == _UNASSIGNED:
                _assign_value(
                    np.int64(edge.leaf), sign * edge.weight > 0, sign * node, solver, network
                )
    return 0


@jit_helper
def _propagate_trail(solver: SolverArrays, network: CellNetwork) -> int:
    """Propagate the new values of the trail. Return a violated reason, or 0."""
    search, edges, conflict = solver.searches[0], network.edges, 0
    while search.propagated_count < search.trail_size and not conflict:
        node = solver.trail[search.propagated_count]
        search.propagated_count += 1
        if node > network.states[0].input_count:
            if not solver.variables[node].is_loaded:
                _load_cell(node, solver, network)
            conflict = _propagate_cell(node, solver, network)
        index = solver.variables[node].first_loaded
        while index and not conflict:
            owner = np.int64(edges[index].owner)
            # A clause is unit or violated only if its upper bound is at most 0.
            if owner < search.first_clause or solver.variables[owner].high <= 0:
                conflict = _propagate_cell(owner, solver, network)
            index = edges[index].next_loaded
    return conflict


@jit_helper
def _add_to_core(node: int, solver: SolverArrays) -> None:
    search = solver.searches[0]
    if 0 < node < search.first_clause and not solver.variables[node].is_in_core:
        solver.variables[node].is_in_core, solver.core[search.core_size] = 1, node
        search.core_size += 1


@jit_helper
def _explain_value(reason: int, implied: int, solver: SolverArrays, network: CellNetwork) -> int:
    """Write to the stack the earlier cells whose values make `reason` imply that of `implied`.

    If `implied` is 0, they violate `reason` instead. Return their number.
    """
    node, sign, variables = abs(reason), 1 if reason > 0 else -1, solver.variables
    cell, count = network.cells[node], 0
    limit = variables[implied].position if implied else solver.searches[0].trail_size
    value = np.int64(variables[node].value) ^ (implied == node)
    slack = sign * get_threshold_bias(cell) - _get_required_bound(cell, value, sign)
    if implied != node:
        network.stack[0], count = node, 1
    for index in get_fanin_edges(cell):
        edge = network.edges[index]
        slack += max(sign * edge.weight, 0) - (abs(edge.weight) if edge.leaf == implied else 0)
    for index in get_fanin_edges(cell):
        edge, leaf = network.edges[index], variables[network.edges[index].leaf]
        if slack >= 0 and leaf.value == (sign * edge.weight < 0) and leaf.position < limit:
            slack -= abs(edge.weight)
            network.stack[count] = edge.leaf
            count += 1
    _add_to_core(node, solver)
    network.states[0].work += cell.size
    return count


@jit_helper
def _append_literal(clause: Records, node: int, solver: SolverArrays, network: CellNetwork) -> None:
    """Add to `clause` the literal that the value of `node` makes false."""
    edge, value = network.edges[clause.start + clause.size], solver.variables[node].value
    edge.leaf, edge.weight = node, 1 - 2 * value
    clause.size, clause.bias = clause.size + 1, clause.bias + value


@jit_helper
def _learn_clause(conflict: int, node: int, solver: SolverArrays, network: CellNetwork) -> int:
    """Make cell `node` the first-UIP clause of `conflict`, and return the level to backjump to."""
    search, variables, clause = solver.searches[0], solver.variables, network.cells[node]
    reset_cell(clause, np.int64(1), np.int64(-1))
    reason, pivot, position = conflict, np.int64(0), search.trail_size
    unresolved_count = backjump_level = 0
    while not pivot or unresolved_count:
        for index in range(_explain_value(reason, pivot, solver, network)):
            other = network.stack[index]
            variable = variables[other]
            if variable.mark == node or not variable.level:
                continue
            if not variable.activity:
                solver.active_cells[search.active_count] = other
                search.active_count += 1
            variable.mark, variable.activity = node, variable.activity + search.increment
            if variable.level == search.level:
                unresolved_count += 1
            else:
                _append_literal(clause, other, solver, network)
                backjump_level = max(backjump_level, variable.level)
        position -= 1
        while variables[solver.trail[position]].mark != node:
            position -= 1
        pivot, unresolved_count = solver.trail[position], unresolved_count - 1
        reason = variables[pivot].reason
    _append_literal(clause, pivot, solver, network)
    search.increment *= _ACTIVITY_GROWTH
    return backjump_level


@jit_helper
def _backtrack_to_level(level: int, solver: SolverArrays, network: CellNetwork) -> None:
    search = solver.searches[0]
    while solver.variables[solver.trail[search.trail_size - 1]].level > level:
        search.trail_size -= 1
        variable = solver.variables[solver.trail[search.trail_size]]
        _shift_bounds(variable, np.int64(-1), solver.variables, network.edges)
        variable.value = _UNASSIGNED
    search.level, search.justified_count = level, solver.justified_counts[level]
    search.propagated_count = search.trail_size


@jit_helper
def _select_decision(solver: SolverArrays, network: CellNetwork) -> int:
    """Return the literal to assign next, or 0 if all values are justified.

    The most active cell comes first. Otherwise a fanin helps to justify the oldest unjustified
    cell, preferably in its phase.
    """
    search, variables, literal, max_activity = solver.searches[0], solver.variables, 0, 0.0
    for index in range(search.active_count):
        variable = variables[solver.active_cells[index]]
        if variable.activity > max_activity and variable.value == _UNASSIGNED:
            literal = 2 * solver.active_cells[index] + 1 - variable.phase
            max_activity = variable.activity
    network.states[0].work += search.active_count // 8
    while not literal and search.justified_count < search.trail_size:
        node = solver.trail[search.justified_count]
        variable = variables[node]
        if not variable.is_loaded or variable.low >= 0 or variable.high < 0:
            search.justified_count += 1
            continue
        for index in get_fanin_edges(network.cells[node]):
            edge = network.edges[index]
            leaf, value = variables[edge.leaf], (edge.weight > 0) == (variable.value > 0)
            if leaf.value == _UNASSIGNED and (not literal or leaf.phase == value):
                literal = 2 * edge.leaf + 1 - value
                if leaf.phase == value:
                    break
    return literal


@jit_helper
def _store_model(solver: SolverArrays, network: CellNetwork) -> None:
    count = 0
    for node in solver.trail[: solver.searches[0].trail_size]:
        if node <= network.states[0].input_count:
            network.stack[count] = 2 * node + 1 - solver.variables[node].value
            count += 1
    add_counterexample(network.stack[:count], network)


@jit_inlined
def solve_cell(top: int, max_conflicts: int, solver: SolverArrays, network: CellNetwork) -> int:
    """Return whether cell `top` can be true, as SATISFIABLE, UNSATISFIABLE or UNDECIDED.

    A model is added to the simulation patterns. A refutation leaves its cells in `solver.core`.
    """
    search, cells = solver.searches[0], network.cells
    search.query_id, search.first_clause = search.query_id + 1, network.states[0].candidate_cell + 1
    search.pattern = draw_random(network.states[0], np.int64(PATTERNS_PER_PLANE))
    search.increment = 1.0
    search.level = search.trail_size = search.propagated_count = search.justified_count = 0
    search.active_count = search.core_size = search.conflict_count = 0
    _reset_variable(top, solver, network)
    _assign_value(top, top > 0, np.int64(0), solver, network)
    next_edge, conflict = np.int64(cells[search.first_clause].start), 0
    while True:
        conflict = conflict or _propagate_trail(solver, network)
        if not conflict:
            literal = _select_decision(solver, network)
            if not literal:
                _store_model(solver, network)
                return SATISFIABLE
            solver.justified_counts[search.level] = search.justified_count
            search.level += 1
            _assign_value(literal >> 1, not literal & 1, np.int64(0), solver, network)
            continue
        if not search.level:
            _add_to_core(abs(conflict), solver)
            for node in solver.trail[: search.trail_size]:
                _add_to_core(np.int64(abs(solver.variables[node].reason)), solver)
            return UNSATISFIABLE
        is_full = next_edge + search.trail_size >= len(network.edges)
        if is_full or search.conflict_count >= min(max_conflicts, MAX_CLAUSES):
            return UNDECIDED
        clause = search.first_clause + search.conflict_count
        search.conflict_count += 1
        cells[clause].start = next_edge
        _backtrack_to_level(_learn_clause(conflict, clause, solver, network), solver, network)
        next_edge += cells[clause].size
        solver.variables[clause].value, solver.variables[clause].level = 1, 0
        _load_cell(clause, solver, network)
        conflict = _propagate_cell(clause, solver, network)
