"""Refutation of a bit by a SAT solver, whose learned clauses become steps of the certificate.

The solver works on the checker's own inequalities, so gates need no encoding. Each clause is a step
node, which the rule `search` proves to be 1 from the gates and clauses that are its antecedents.
"""

from collections.abc import Iterator
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from circuitc.checker import LINEAR, RELU, STEP, Checker, WeightMap, WorkBudget, derive_inequalities
from circuitc.proof.proof_log import ProofLog
from circuitc.solvers.kernels.cdcl import (
    ITEMS_PER_CONFLICT,
    PSEUDO_BOOLEAN_SOLVER,
    RESULT_SATISFIABLE,
    RESULT_UNKNOWN,
    SolverState,
)

# Most searches end within this many conflicts, which are not worth loading a compiled solver for.
_PROBE_CONFLICTS = 20
# With a deadline, a search of up to this many conflicts is interpreted.
_MAX_INTERPRETED_CONFLICTS = 1000
# Windows with at least this many constraints share their learned clauses.
_MIN_CONSTRAINTS_TO_SHARE = 400
# The cost of 1000 units of the solver's work, in the checker's units.
_INTERPRETED_COST = 1500
_COMPILED_COST = 40
_BIT_INTERVAL = 0, 1, 1

# For each sum that is not a bit: its terms, its constant, and the nodes from which they follow.
type _InlinedSums = dict[int, tuple[WeightMap, int, list[int]]]


class _BitConstraint(NamedTuple):
    """Σ weight·literal ≥ Σ weight - slack, which follows from the definitions of `nodes`.

    The terms are in order of decreasing weight. A literal is 2·root + is_negated.
    """

    literals: list[int]
    weights: list[int]
    roots: frozenset[int]
    slack: int
    nodes: list[int]


def _create_constraint(
    literals: list[int], weights: list[int], slack: int, nodes: list[int]
) -> _BitConstraint:
    return _BitConstraint(literals, weights, frozenset([x >> 1 for x in literals]), slack, nodes)


class SatRefuter:
    """Spends from `budget`, and keeps the learned clauses of large windows for later windows.

    Compiling the solver cannot be interrupted, so with `has_deadline` only a long search does that.
    """

    def __init__(self, log: ProofLog, budget: WorkBudget, has_deadline: bool = False) -> None:
        self._log, self._budget, self._has_deadline = log, budget, has_deadline
        self._learned_clauses: dict[int, list[_BitConstraint]] = {}  # By their greatest root.
        # For each node, its constraints and the roots that they had when they were derived.
        self._constraint_cache: dict[int, tuple[set[int], list[_BitConstraint]]] = {}

    def refute_bit(self, window: list[int], bit: int, max_conflicts: int) -> bool | None:
        """Return whether the definitions in `window` imply that `bit` is 0, and if so prove it.

        Return None if the solver reaches `max_conflicts` or the end of the budget.
        """
        checker = self._log.checker
        root, scale, offset = checker.find_root(bit)
        if not root:
            return not offset
        if not (constraints := self._collect_constraints(window)):
            return False
        self._budget.spend_work(sum([20 + 5 * len(row.literals) for row in constraints]))
        roots = set[int]().union(*[row.roots for row in constraints])
        shares_clauses = len(constraints) >= _MIN_CONSTRAINTS_TO_SHARE
        if shares_clauses:
            constraints += self._find_learned_clauses(roots)
        # The solver's variable 0 is the bit, and it branches on the latest nodes first.
        variable_literals = [2 * root + int(scale < 0)]
        variable_literals += [2 * other for other in sorted(roots - {root}, reverse=True)]
        trace = self._run_solver(constraints, variable_literals, max_conflicts)
        if trace.result < 0:
            return False if trace.result == RESULT_SATISFIABLE else None
        is_certified = self._certify_clauses(constraints, variable_literals, trace, shares_clauses)
        return is_certified and checker.find_root(bit) == (0, 0, 0)

    def _find_learned_clauses(self, roots: set[int]) -> list[_BitConstraint]:
        """Return the clauses of earlier windows that have only variables in `roots`."""
        learned = self._learned_clauses
        candidates = [row for root in sorted(roots & learned.keys()) for row in learned[root]]
        self._budget.spend_work(10 * len(candidates))
        return [row for row in candidates if row.roots <= roots]

    def _run_solver(
        self, constraints: list[_BitConstraint], variable_literals: list[int], max_conflicts: int
    ) -> SolverState:
        """Solve `constraints`, with the solver's variable k standing for `variable_literals[k]`."""
        to_solver_literal = {
            literal ^ sign: 2 * variable + sign
            for variable, literal in enumerate(variable_literals)
            for sign in (0, 1)
        }
        literal_rows, weight_rows, _, slacks, _ = zip(*constraints, strict=True)
        literals = [*map(to_solver_literal.__getitem__, chain.from_iterable(literal_rows))]
        weights = [*chain.from_iterable(weight_rows)]
        problem = SolverState(
            row_offsets=[0, *accumulate(map(len, literal_rows))],
            literals=np.array(literals, np.int64),
            weights=weights,
            initial_slacks=list(slacks),
            variable_count=len(variable_literals),
        )
        can_compile = sum(weights) + max(map(abs, slacks)) < 1 << 62 and (
            max_conflicts > _MAX_INTERPRETED_CONFLICTS or not self._has_deadline
        )
        cost = _COMPILED_COST if can_compile else _INTERPRETED_COST
        problem.max_work = min(self._budget.remaining, 1 << 40) * 1000 // cost + 1000
        conflict_limits = [max_conflicts]
        if can_compile and len(literals) < _PROBE_CONFLICTS * ITEMS_PER_CONFLICT:
            conflict_limits.insert(0, min(_PROBE_CONFLICTS, max_conflicts))
        for conflict_limit in conflict_limits:
            problem.max_conflicts = conflict_limit
            item_count = len(literals) + ITEMS_PER_CONFLICT * conflict_limit
            trace = PSEUDO_BOOLEAN_SOLVER.run(problem, item_count if can_compile else 0)
            if trace.result != RESULT_UNKNOWN:
                break
        self._budget.spend_work(trace.work * cost // 1000)
        return trace

    def _certify_clauses(
        self,
        constraints: list[_BitConstraint],
        variable_literals: list[int],
        trace: SolverState,
        shares_clauses: bool,
    ) -> bool:
        """Prove the learned clauses that the final one depends on. Return whether all succeed."""
        log = self._log
        antecedents = _trim_trace(trace, len(constraints))
        self._budget.spend_work(120 * sum(map(len, antecedents.values())))
        row_nodes = dict(enumerate([constraint.nodes for constraint in constraints]))
        for row in sorted(antecedents):
            solver_literals = _get_row(trace.row_offsets, trace.literals, row)
            literals = [variable_literals[x >> 1] ^ (x & 1) for x in solver_literals]
            signs = [-1 if literal & 1 else 1 for literal in literals]
            clause = log.define_node(STEP, [x >> 1 for x in literals], signs, signs.count(-1) - 1)
            window = {
                node: None for other in reversed(antecedents[row]) for node in row_nodes[other]
            }
            log.try_bound(clause, ("search", [clause, *window]), 1, 1)
            if log.checker.find_root(clause) != (0, 0, 1):
                return False
            if len(literals) == 1:
                row_nodes[row] = []  # The checker has made the variable a constant.
                continue
            row_nodes[row] = [clause]
            if shares_clauses:
                constraint = _create_constraint(
                    literals, [1] * len(literals), len(literals) - 1, [clause]
                )
                self._learned_clauses.setdefault(max(literals) >> 1, []).append(constraint)
        return True

    def _collect_constraints(self, window: list[int]) -> list[_BitConstraint]:
        """Return the constraints of the nodes in `window`, from the cache if it is still valid."""
        checker = self._log.checker
        constraints: list[_BitConstraint] = []
        inlined_sums: _InlinedSums = {}
        for node in window:
            roots, rows = self._constraint_cache.get(node, (set(), []))
            if not rows or any(map(checker.parent_refs.__getitem__, roots)):
                rows = list(_derive_constraints(checker, node, inlined_sums))
                self._budget.spend_work(sum([40 + 15 * len(row.literals) for row in rows]))
                if _are_cacheable(checker, node, rows):
                    roots = set[int]().union(*[row.roots for row in rows])
                    self._constraint_cache[node] = roots, rows
            constraints += rows
        return constraints


def _are_cacheable(checker: Checker, node: int, rows: list[_BitConstraint]) -> bool:
    """Return whether `rows` are all the inequalities of `node`, and inline no sum of a window."""
    is_constant_gate = checker.definitions[node].op == STEP and not checker.find_root(node)[0]
    row_count = 1 if is_constant_gate else 2
    return len(rows) == row_count and all(len(row.nodes) == 1 for row in rows)


def _get_row(offsets: list[int], items: list[int], row: int) -> list[int]:
    """Return `row` of a compressed sparse row matrix, whose lists may be a kernel's arrays."""
    return np.asarray(items[offsets[row] : offsets[row + 1]]).tolist()


def _trim_trace(trace: SolverState, constraint_count: int) -> dict[int, list[int]]:
    """Return the antecedents, by row, of the final clause and the clauses that it depends on."""
    antecedents: dict[int, list[int]] = {}
    stack = [trace.result]
    while stack:
        row = stack.pop()
        if row >= constraint_count and row not in antecedents:
            antecedents[row] = _get_row(
                trace.antecedent_offsets, trace.antecedents, row - constraint_count
            )
            stack += antecedents[row]
    return antecedents


def _derive_constraints(
    checker: Checker, node: int, inlined_sums: _InlinedSums
) -> Iterator[_BitConstraint]:
    """Yield those of the checker's inequalities for `node` that have only bits as variables.

    A sum that is not a bit is added to `inlined_sums` instead, and is inlined into its fan-outs.
    """
    root = checker.find_root(node)[0]
    op, _, _, lo, hi = checker.definitions[node]
    if op == RELU or type(lo) is not int or type(hi) is not int:
        return
    for weights, constant in derive_inequalities(checker, node):
        nodes = [node]
        for fanin in [x for x in weights if x in inlined_sums and x != root]:
            factor = weights.pop(fanin)
            sum_weights, sum_constant, sum_nodes = inlined_sums[fanin]
            constant, nodes = constant + factor * sum_constant, [*sum_nodes, *nodes]
            weights |= {x: weights.get(x, 0) + factor * w for x, w in sum_weights.items()}
        if root and op == LINEAR and checker.intervals[root] != _BIT_INTERVAL:
            if weights.pop(root, 0) == -1:
                inlined_sums[root] = weights, constant, nodes  # type: ignore[assignment]
        elif all(
            checker.intervals[x] == _BIT_INTERVAL and type(w) is int for x, w in weights.items()
        ):
            terms = [(abs(w), 2 * x + (w < 0)) for x, w in weights.items() if w]  # type: ignore[arg-type]
            slack = constant + sum(w for w in weights.values() if w > 0)
            terms.sort(reverse=True)
            literals, magnitudes = [x for _, x in terms], [w for w, _ in terms]
            yield _create_constraint(literals, magnitudes, slack, nodes)  # type: ignore[arg-type]
