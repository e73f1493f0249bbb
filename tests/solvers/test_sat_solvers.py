"""The PySAT wrapper and the pseudo-Boolean solver, against exhaustive enumeration."""

import itertools
import random

import pytest
from pysat.examples.genhard import PHP

from circuitc.solvers.kernels.cdcl import PSEUDO_BOOLEAN_SOLVER, RESULT_SATISFIABLE, SolverState
from circuitc.solvers.sat import SatSolver
from circuitc.support.deadline import Deadline, DeadlineExceededError
from circuitc.support.kernel import force_execution_mode

VARIABLE_COUNT = 8


@pytest.mark.parametrize("backend", ["cadical153", "cadical195", "glucose42", "minisat22"])
def test_wrapper_distinguishes_models_refutations_and_limits(backend):
    with SatSolver(Deadline(None), backend) as solver:
        solver.add_clauses([[1, 2], [-1, 3]])
        assert solver.check_satisfiable([-2]) is True
        assert solver.get_model() == [1, -2, 3]
        assert solver.check_satisfiable([-2, -3]) is False
    with SatSolver(Deadline(None), backend) as solver:
        solver.add_clauses(PHP(12).clauses)
        assert solver.check_satisfiable(max_conflicts=10) is None
    with SatSolver(Deadline(0), backend) as solver, pytest.raises(DeadlineExceededError):
        solver.check_satisfiable()


def generate_constraint(rng):
    """Return (literals, weights, slack), which the assignment of 0 to variable 0 satisfies."""
    literals = [2 * x + rng.randrange(2) for x in rng.sample(range(1, VARIABLE_COUNT), 3)]
    weights = sorted((rng.randint(1, 3) for _ in literals), reverse=True)
    degree = rng.randint(1, 2)
    return [1, *literals], [3, *weights], 3 + sum(weights) - degree


def is_satisfied(constraint, assignment):
    literals, weights, slack = constraint
    pairs = zip(literals, weights, strict=True)
    return sum(weight for x, weight in pairs if assignment[x >> 1] == x & 1) <= slack


def solve_constraints(rows, variable_count, mode):
    problem = SolverState(
        row_offsets=[0, *itertools.accumulate(len(row[0]) for row in rows)],
        literals=[literal for row in rows for literal in row[0]],
        weights=[weight for row in rows for weight in row[1]],
        initial_slacks=[row[2] for row in rows],
        variable_count=variable_count,
        max_conflicts=10_000,
        max_work=10**9,
    )
    with force_execution_mode(mode):
        trace = PSEUDO_BOOLEAN_SOLVER.run(problem, 0)
    columns = trace.row_offsets, trace.literals, trace.antecedent_offsets, trace.antecedents
    return trace.result, *(list(map(int, column)) for column in columns)


def test_pseudo_boolean_solver_modes_agree_across_restarts():
    formula = PHP(6)
    clauses = [[1, *(2 * abs(x) + (x < 0) for x in clause)] for clause in formula.clauses]
    rows = [(clause, [1] * len(clause), len(clause) - 1) for clause in clauses]
    trace = solve_constraints(rows, formula.nv + 1, "compiled")
    assert trace[0] > len(rows) + 200
    assert trace == solve_constraints(rows, formula.nv + 1, "interpreted")


@pytest.mark.parametrize("seed", range(30))
def test_pseudo_boolean_result_and_learned_clauses_are_sound(seed):
    rng = random.Random(seed)
    rows = [generate_constraint(rng) for _ in range(10 + seed)]
    trace = solve_constraints(rows, VARIABLE_COUNT, "compiled")
    assert trace == solve_constraints(rows, VARIABLE_COUNT, "interpreted")
    result, offsets, literals, antecedent_offsets, antecedents = trace
    assignments = list(itertools.product((0, 1), repeat=VARIABLE_COUNT))
    is_satisfiable = any(x[0] and all(is_satisfied(row, x) for row in rows) for x in assignments)
    if is_satisfiable:
        assert result == RESULT_SATISFIABLE
    else:
        assert result >= 0 and literals[offsets[result] : offsets[result + 1]] == [1]
    for start, end in itertools.pairwise(antecedent_offsets):
        clause = literals[offsets[len(rows)] : offsets[len(rows) + 1]]
        premises = [rows[index] for index in antecedents[start:end]]
        rows.append((clause, [1] * len(clause), len(clause) - 1))
        models = [x for x in assignments if all(is_satisfied(row, x) for row in premises)]
        assert all(is_satisfied(rows[-1], x) for x in models)
