"""Resubstitute a node: simulation proposes a function, and a counterexample refines it.

The method is that of Lee et al., "A simulation-guided paradigm for logic synthesis and
verification" (IEEE TCAD, 2022), with a linear program in place of its search for AND gates.
"""

import numpy as np
from numpy.typing import NDArray

from circuitc.synthesis.mapping.kernels.records import Records
from circuitc.synthesis.mapping.kernels.runtime import jit_helper, jit_inlined, jit_kernel
from circuitc.synthesis.mapping.transduction.kernels.cells import CellNetwork, get_fanin_edges
from circuitc.synthesis.mapping.transduction.kernels.circuit_solver import (
    SATISFIABLE,
    UNSATISFIABLE,
    SolverArrays,
    solve_cell,
)
from circuitc.synthesis.mapping.transduction.kernels.divisors import collect_divisors
from circuitc.synthesis.mapping.transduction.kernels.fitting import (
    reset_program,
    round_weights,
    solve_program,
)
from circuitc.synthesis.mapping.transduction.kernels.miter import build_miter
from circuitc.synthesis.mapping.transduction.kernels.simulation import (
    are_values_equal,
    update_values,
)

NOT_FOUND, FOUND_SAME, FOUND_NEW = range(3)

REQUEST_DTYPE = np.dtype(
    [
        ("root", "i8"),
        ("is_gate", "i8"),
        ("max_weight", "i8"),
        ("max_terms", "i8"),
        ("max_pivots", "i8"),
        ("max_cost", "f8"),  # Σ cost·|weight|
        ("max_conflicts", "i8"),
        ("max_counterexamples", "i8"),
        ("max_window_nodes", "i8"),  # in the root's transitive fanout
        ("max_divisors", "i8"),
        ("fanout_cost", "f8"),  # the extra cost of a divisor that has one fanout
        ("cost_noise", "f8"),
    ]
)


@jit_helper
def _has_same_function(cell: Records, other: Records, edges: Records) -> bool:
    if (cell.size, cell.bias, cell.is_gate) != (other.size, other.bias, other.is_gate):
        return False
    shared_count = 0
    for index in get_fanin_edges(cell):
        for other_index in get_fanin_edges(other):
            edge, other_edge = edges[index], edges[other_index]
            shared_count += edge.leaf == other_edge.leaf and edge.weight == other_edge.weight
    return shared_count == cell.size


@jit_inlined
def _propose_function(request: Records, program: Records, network: CellNetwork) -> bool:
    """Try to fit the candidate cell to the root on all current patterns, and return success."""
    update_values(program.care_cell, network)
    for divisor in program.divisors[: program.divisor_count]:
        update_values(divisor, network)
    return solve_program(request, program, network) and round_weights(request, program, network)


@jit_kernel
def find_resubstitution(
    requests: Records,
    miters: Records,
    programs: Records,
    searches: Records,
    variables: Records,
    lists: NDArray[np.int64],
    states: Records,
    cells: Records,
    edges: Records,
    values: NDArray[np.int32],
) -> int:
    """Look for a function that can replace that of the root, and store it in the candidate cell.

    For FOUND_NEW, the output of `miters[1]` is constant false. Unless the simulation is exhaustive,
    `lists[0]` then holds the cells of the refutation.
    """
    solver = SolverArrays(searches, variables, lists[0], lists[1], lists[2], lists[3])
    network = CellNetwork(states, cells, edges, values, lists[4], lists[5])
    request, program, state, miter = requests[0], programs[0], states[0], miters[1]
    root, candidate = request.root, state.candidate_cell
    build_miter(root, np.int64(0), request.max_window_nodes, miters[0], network)
    collect_divisors(request, miters[0], program, network)
    reset_program(program, miters[0].output_cell)
    for _ in range(request.max_counterexamples):
        if not _propose_function(request, program, network):
            break
        if _has_same_function(cells[root], cells[candidate], edges):
            return FOUND_SAME
        is_unchanged = are_values_equal(root, candidate, np.int64(0), network)
        build_miter(
            root, candidate, 1 if is_unchanged else request.max_window_nodes, miter, network
        )
        if state.is_exhaustive:
            is_valid = are_values_equal(miter.output_cell, np.int64(0), np.int64(1), network)
            return FOUND_NEW if is_valid else NOT_FOUND
        result = solve_cell(miter.output_cell, request.max_conflicts, solver, network)
        if result != SATISFIABLE:
            return FOUND_NEW if result == UNSATISFIABLE else NOT_FOUND
    return NOT_FOUND
