"""Proofs that two bits are equal or that a sum is bounded, in growing windows of gates and sums.

A window with few leaves is tabulated, a wider one goes to the checker's rule `search`, and the
remaining cases go to the SAT solver.
"""

import sys
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from functools import partial
from math import inf

from circuitc.arithmetic import Number
from circuitc.checker import LINEAR, STEP, WeightMap, WorkBudget
from circuitc.ir.affine import to_primitive_weights
from circuitc.proof.cuts import MAX_TABLE_LEAVES, FixedWindow, ReconvergenceCut
from circuitc.proof.proof_log import ProofLog, RuleApplication
from circuitc.proof.sat_refutation import SatRefuter
from circuitc.proof.table_sampling import has_nonzero_row, has_wide_leaf
from circuitc.support.deadline import Deadline

_MIN_GROUP_SIZE = 6
_MAX_SLOW_TABLE_LEAVES = 16
_MAX_WINDOW_NODES = 200
_MAX_SEARCH_NODES = 64
_FAST_STEP_WORK = 40_000
_SLOW_STEP_WORK = 600_000
_DEFAULT_MAX_CONFLICTS = 1000

type _ProofWindow = ReconvergenceCut | FixedWindow
# The coefficient of a group of leaves in each sum that reads it, as pairs (sum index, coefficient).
type _GroupColumn = tuple[tuple[int, int], ...]


class BitProver:
    """Expands each class by the definition of its entry in `representatives`, or else of its root.

    A class reads only classes of lower rank. `ranks` defaults to `representatives`, and a class
    without an entry has its root as its rank.
    """

    def __init__(
        self,
        log: ProofLog,
        representatives: Mapping[int, int],
        ranks: Mapping[int, int] | None = None,
        deadline: Deadline | None = None,
    ) -> None:
        self.representatives = representatives
        self.ranks = representatives if ranks is None else ranks
        # All proofs share this budget. Once it is spent, they raise BudgetExceededError.
        self.budget = WorkBudget(sys.maxsize)
        self.shared_classes: Container[int] = ()  # Classes that are known to be in both circuits.
        self.constant_nodes: list[int] = []  # Constant nodes that every window includes.
        self._log = log
        self._deadline = deadline or Deadline(None)
        self.refuter = SatRefuter(log, self.budget, self._deadline.remaining_seconds < inf)

    def prove_equal(
        self,
        node: int,
        other: int,
        is_negated: bool,
        max_conflicts: int = _DEFAULT_MAX_CONFLICTS,
        hint: Sequence[int] = (),
    ) -> bool:
        """Try to prove that `node` equals the bit `other`, or its complement if `is_negated`.

        On success, `node` joins the class of `other`. `hint` is a window to try first, in
        topological order.
        """
        log, pair = self._log, (node, other)
        scale, offset = (-1, 1) if is_negated else (1, 0)
        if log.checker.resolve_terms([(node, 1), (other, -scale)], -offset) == ({}, 0):
            return True

        def try_proof(proof: RuleApplication) -> bool:
            rule, nodes = proof
            if (
                rule == "table"
                and has_wide_leaf(log.checker, nodes)
                and has_nonzero_row(log.checker, nodes, [(node, 1), (other, -scale)], -offset)
            ):
                log.exceeded_budget = False
                return False
            return log.try_equality(node, other, scale, offset, proof)

        windows: list[_ProofWindow] = [FixedWindow(log.checker, hint)] if hint else []
        for window in (*windows, self._create_cut(pair)):
            if self._prove_without_sat(window, try_proof):
                return True
            violations = [
                log.define_node(STEP, pair, [sign, -sign * scale], -sign * offset - 1)
                for sign in (1, -1)
            ]
            if self._refute_with_sat(window, violations, max_conflicts):
                return try_proof(("search", violations))
        return False

    def prove_bounds(
        self, node: int, lo: int, hi: int, max_conflicts: int = _DEFAULT_MAX_CONFLICTS
    ) -> bool:
        """Try to prove that the integer sum `node` lies in [lo, hi]."""
        log = self._log
        if log.checker.is_integer_within(node, lo, hi):
            return True
        window = self._create_cut([node])
        if self._prove_without_sat(window, lambda proof: log.try_bound(node, proof, lo, hi)):
            return True
        violations = [
            log.define_node(STEP, [node], [1], -hi - 1),
            log.define_node(STEP, [node], [-1], lo - 1),
        ]
        is_refuted = self._refute_with_sat(window, violations, max_conflicts)
        return is_refuted and log.try_bound(node, ("search", violations), lo, hi)

    def _create_cut(self, tops: Sequence[int]) -> ReconvergenceCut:
        return ReconvergenceCut(
            self._log.checker,
            tops,
            representatives=self.representatives,
            ranks=self.ranks,
            shared_classes=self.shared_classes,
            constant_nodes=self.constant_nodes,
        )

    def _spend_work(self, work: int) -> None:
        self._deadline.check_timeout()
        self.budget.spend_work(work)

    def _prove_without_sat(
        self, window: _ProofWindow, try_proof: Callable[[RuleApplication], bool]
    ) -> bool:
        """Grow `window`, and try the rules `table` and `search` until `try_proof` succeeds.

        A slow search is deferred, since a larger window may have few enough leaves for a table.
        """
        try_rule = partial(self._try_rule, try_proof)
        deferred_search: list[int] | None = None
        narrowest_window: list[int] = []
        min_leaf_count = _MAX_SLOW_TABLE_LEAVES
        for nodes, leaves in window.iter_expansions():
            if len(nodes) > _MAX_WINDOW_NODES + 2 * window.width:
                break
            if len(leaves) <= MAX_TABLE_LEAVES:
                if try_rule("table", nodes, _SLOW_STEP_WORK):
                    return True
                deferred_search, narrowest_window = None, []
                continue
            if len(leaves) <= min_leaf_count:
                narrowest_window, min_leaf_count = nodes, len(leaves)
            if deferred_search is None and len(nodes) <= _MAX_SEARCH_NODES + 2 * window.width:
                grouped_nodes = self._group_proportional_leaves(nodes, leaves)
                if try_rule("search", grouped_nodes, _FAST_STEP_WORK):
                    return True
                if self._log.exceeded_budget:
                    deferred_search = grouped_nodes
        narrowest_window = window.get_full_cone(_MAX_SLOW_TABLE_LEAVES) or narrowest_window
        if narrowest_window and try_rule("table", narrowest_window, 32 * _SLOW_STEP_WORK):
            return True
        if deferred_search is None:
            return False
        return try_rule("search", deferred_search, _SLOW_STEP_WORK + 400 * window.width**2)

    def _try_rule(
        self,
        try_proof: Callable[[RuleApplication], bool],
        rule: str,
        nodes: list[int],
        max_work: int,
    ) -> bool:
        """Call `try_proof` with the checker limited to `max_work`, and charge the budget."""
        checker = self._log.checker
        self._spend_work(80 * sum([len(checker.definitions[node].terms) for node in nodes]))
        previous_max_work = checker.max_step_work
        checker.max_step_work = min(previous_max_work, max_work)
        is_proved = try_proof((rule, nodes))
        checker.max_step_work = previous_max_work
        self._spend_work(max_work if not is_proved and self._log.exceeded_budget else 0)
        return is_proved

    def _group_proportional_leaves(self, nodes: list[int], leaves: Collection[int]) -> list[int]:
        """Return `nodes`, redefined to read one integer sum for each group of proportional leaves.

        The rule `search` then branches on that sum instead of on each leaf.
        """
        if len(leaves) <= 2 * _MIN_GROUP_SIZE + len(nodes):
            return nodes
        log, checker = self._log, self._log.checker
        definitions = [checker.definitions[node] for node in nodes]
        sums = [checker.resolve_terms(each.terms, each.bias) for each in definitions]
        group_nodes: dict[int, list[int]] = {}  # By index in `nodes`.
        for column, group in _find_leaf_groups([terms for terms, _ in sums], leaves).items():
            if len(group) < _MIN_GROUP_SIZE or len(column) == 1:
                continue
            weights, factor = to_primitive_weights(list(group.values()))
            group_node = log.define_node(LINEAR, list(group), weights, 0)
            for index, coefficient in column:
                terms, bias = sums[index]
                terms = {fanin: weight for fanin, weight in terms.items() if fanin not in group}
                sums[index] = terms | {group_node: coefficient * factor}, bias  # type: ignore[assignment]
                group_nodes.setdefault(index, []).append(group_node)
        result = nodes[:]
        for index, window in group_nodes.items():
            (terms, bias), node = sums[index], nodes[index]
            redefined = log.define_node(
                checker.definitions[node].op, list(terms), list(terms.values()), bias
            )
            is_equal = checker.find_root(redefined) == checker.find_root(node)
            proof = "ramps", [*window, node, redefined]
            if is_equal or log.try_equality(redefined, node, 1, 0, proof):
                result[index] = redefined
        return result

    def _refute_with_sat(self, window: _ProofWindow, bits: list[int], max_conflicts: int) -> bool:
        """Try to prove that all `bits` are 0. `window` grows while the solver finds models."""
        for bit in bits:
            while True:
                nodes = [*window.get_nodes(), bit]
                self._deadline.check_timeout()
                is_refuted = self.refuter.refute_bit(nodes, bit, max_conflicts)
                if is_refuted:
                    break
                if is_refuted is None or not window.expand_leaves(2 * len(nodes)):
                    return False
        return True


def _find_leaf_groups(
    sums: list[WeightMap], leaves: Collection[int]
) -> dict[_GroupColumn, dict[int, Number]]:
    """Group the `leaves` whose integer weights in `sums` are multiples of one primitive column.

    Each group maps its leaves to their multiples.
    """
    columns: dict[int, dict[int, int]] = {leaf: {} for leaf in leaves}
    for index, terms in enumerate(sums):
        for leaf in columns.keys() & terms.keys():
            columns[leaf][index] = terms[leaf]  # type: ignore[assignment]
    groups: dict[_GroupColumn, dict[int, Number]] = {}
    for leaf, column in columns.items():
        if column and all(type(weight) is int for weight in column.values()):
            coefficients, multiple = to_primitive_weights(list(column.values()))
            groups.setdefault(tuple(zip(column, coefficients, strict=True)), {})[leaf] = multiple
    return groups
