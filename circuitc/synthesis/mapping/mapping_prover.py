"""Define the nodes of mapped networks in a proof log, and prove equalities between them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from math import gcd

from circuitc.checker import LINEAR, STEP, ProofRejectedError
from circuitc.proof.bit_prover import BitProver
from circuitc.proof.proof_log import RuleApplication
from circuitc.proof.witness import LemmaProver
from circuitc.synthesis.mapping.network import NodeFunction

_MIN_WIDE_FANINS = 16
_MAX_NARROW_FANINS = 7
TRIAL_CONFLICTS, MAX_CONFLICTS = 150, 20_000


class MappingProver:
    """Defines mapped nodes in a proof log and proves equalities between them.

    A literal is 2·node for a checker node, plus 1 if negated; 0 and 1 are the constants. `literals`
    maps each node of the current circuit, the last one proved, to its literal.
    """

    def __init__(
        self, prover: LemmaProver, input_nodes: list[int], internal_nodes: list[int]
    ) -> None:
        """Start at the circuit with the checker nodes `input_nodes`, then `internal_nodes`."""
        self.log, self._input_nodes = prover.log, input_nodes
        self.literals = {index: 2 * node for index, node in enumerate(input_nodes + internal_nodes)}
        self._defining_nodes: dict[int, int] = {}
        self._ranks: dict[int, int] = {}
        self.bit_prover = BitProver(self.log, self._defining_nodes, self._ranks, prover.deadline)
        self._strash_table: dict[tuple[int, ...], int] = {}
        self._conflict_limit = MAX_CONFLICTS
        self.set_current_nodes(internal_nodes)

    def set_current_nodes(self, nodes: list[int]) -> None:
        """Make `nodes` the circuit through whose definitions the bit prover expands cuts."""
        self.nodes = nodes
        self.bit_prover.shared_classes = self._ranks
        self._defining_nodes.clear()
        self._ranks.clear()
        for node in self._input_nodes:
            self._register_node(node)
        # The fanins of region inputs are outside the region, so they are never expanded.
        self._defining_nodes.update(dict.fromkeys(self._defining_nodes, 0))
        for node in nodes:
            self._register_node(node)

    def _register_node(self, node: int) -> None:
        """Give the class of `node` a rank and a defining node, unless it has them."""
        root = self.log.checker.find_root(node)[0] if self.log.checker.parent_refs[node] else node
        if root not in self._ranks:
            self._defining_nodes[root], self._ranks[root] = node, len(self._ranks)

    def add_node(self, is_gate: bool, terms: Iterable[tuple[int, int]], bias: int) -> int:
        """Return the literal of a gate or any integer sum on `bias` + Σ weight·literal."""
        _, weights, bias = NodeFunction.from_literals(is_gate, terms, bias)
        key = is_gate, bias, *weights, *weights.values()
        if (node := self._strash_table.get(key)) is None:
            node = self.log.define_node(
                STEP if is_gate else LINEAR, [*weights], [*weights.values()], bias
            )
            self._strash_table[key] = node
        self._register_node(node)
        return 2 * node

    def map_literal(self, literal: int) -> int:
        return self.literals[literal >> 1] ^ literal & 1

    def copy_node(self, function: NodeFunction, literals: Mapping[int, int]) -> int:
        return self.add_node(
            function.is_gate, [(literals[x], w) for x, w in function.terms.items()], function.bias
        )

    def prove_equal(
        self, a: int, b: int, rule: RuleApplication | None = None, hint: Sequence[int] = ()
    ) -> None:
        """Prove the literals `a` and `b` equal, where `b` is a bit, or raise ProofRejectedError.

        `rule` is tried first, and `hint` holds the literals of a window to try.
        """
        if a < 2 or b < 2:
            a, b = (x if x > 1 else self.add_node(False, [], x) for x in (a, b))
        find_root, ranks = self.log.checker.find_root, self._ranks
        relation, (earlier, scale, offset) = find_root(a >> 1), find_root(b >> 1)
        if relation == ((earlier, -scale, 1 - offset) if (a ^ b) & 1 else (earlier, scale, offset)):
            return
        later = relation[0]
        # The class of `a` joins that of `b`, so a constant must be `b`.
        if earlier and (not later or ranks[later] < ranks[earlier]):
            a, b, later, earlier = b, a, earlier, later
        if rule and later != earlier:
            self.log.try_equality(a >> 1, b >> 1, 1 - 2 * ((a ^ b) & 1), (a ^ b) & 1, rule)
        window = [literal >> 1 for literal in hint]
        try_prove = partial(
            self.bit_prover.prove_equal, a >> 1, b >> 1, bool((a ^ b) & 1), hint=window
        )
        is_wide = len(self.log.checker.definitions[a >> 1].terms) >= _MIN_WIDE_FANINS
        if is_wide:
            with suppress(ProofRejectedError):
                if try_prove(TRIAL_CONFLICTS) or _prove_by_gate_chain(a, b, self):
                    return
        is_limit_exhausted = is_wide and self._conflict_limit == TRIAL_CONFLICTS
        if is_limit_exhausted or not try_prove(self._conflict_limit):
            raise ProofRejectedError(f"mapped node {a >> 1} is not proved equal to node {b >> 1}")

    def prove_is_bit(self, literal: int) -> None:
        if not self.bit_prover.prove_bounds(literal >> 1, 0, 1, self._conflict_limit):
            raise ProofRejectedError(f"mapped sum {literal >> 1} is not proved to be 0 or 1")

    def rehash_node(self, node: int) -> None:
        """Define `node` again after its fanins were merged, so that structural hashing finds it."""
        log = self.log
        op, terms, bias, _, _ = log.checker.definitions[node]
        if any(log.checker.parent_refs[fanin] for fanin, _ in terms):
            copy = log.define_node(op, [x for x, _ in terms], [weight for _, weight in terms], bias)
            if log.checker.find_root(copy) != log.checker.find_root(node):
                # A new class is merged into that of `node`. An existing one may be that of a bit.
                pair = (node, copy) if log.checker.parent_refs[copy] else (copy, node)
                log.try_equality(*pair, 1, 0, ("ramps", [node, copy]))


def _prove_by_gate_chain(gate: int, other: int, prover: MappingProver) -> bool:
    """Try to prove the wide `gate` equal to `other` through a chain of narrow gates.

    Clauses cannot follow a long comparison in one gate, but they can follow it digit by digit.
    Return whether the proof succeeded.
    """
    log = prover.log
    op, terms, bias, _, _ = log.checker.definitions[gate >> 1]
    if op != STEP or not all(log.checker.is_integer_within(node, 0, 1) for node, _ in terms):
        return False
    tail, splits = NodeFunction(True, dict(terms), bias), []  # type: ignore[arg-type]
    while len(tail.terms) > _MAX_NARROW_FANINS and (split := _split_gate(tail)):
        splits.append((tail.bias, *split))
        tail = split[-1]
    if not splits:
        return False
    partial_sums = [log.define_node(LINEAR, [*tail.terms], [*tail.terms.values()], 0)]
    chain_gate = prover.add_node(True, [(2 * node, w) for node, w in tail.terms.items()], tail.bias)
    wide_gate = log.define_node(STEP, partial_sums, [1], tail.bias)
    log.try_equality(
        wide_gate, chain_gate >> 1, 1, 0, ("ramps", [*partial_sums, wide_gate, chain_gate >> 1])
    )
    for bias, unit, head, _ in reversed(splits):
        weights = [unit * weight for weight in head.terms.values()]
        partial_sums.append(
            log.define_node(LINEAR, [*head.terms, partial_sums[-1]], [*weights, 1], 0)
        )
        fanins = [(chain_gate, 1), *((2 * node, weight) for node, weight in head.terms.items())]
        chain_gate, inner_gate = prover.add_node(True, fanins, head.bias), wide_gate
        wide_gate = log.define_node(STEP, partial_sums[-1:], [1], bias)
        log.try_equality(
            wide_gate,
            chain_gate >> 1,
            1,
            0,
            ("search", [inner_gate, partial_sums[-1], wide_gate, chain_gate >> 1]),
        )
    prover.prove_equal(chain_gate ^ gate & 1, other)
    return log.try_equality(
        gate >> 1, wide_gate, 1, 0, ("ramps", [*partial_sums, wide_gate, gate >> 1])
    )


def _split_gate(gate: NodeFunction) -> tuple[int, NodeFunction, NodeFunction] | None:
    """Rewrite [unit·D + S ≥ 0] as [D' + [S' ≥ 0] ≥ 0] if S matters at only one value of D.

    Return the unit, D' and S', which differ from D and S in their biases, or None.
    """
    sorted_terms = sorted(gate.terms.items(), key=lambda term: -abs(term[1]))
    for count in range(1, _MAX_NARROW_FANINS):
        unit = gcd(*(weight for _, weight in sorted_terms[:count]))
        head = NodeFunction(
            True, {node: weight // unit for node, weight in sorted_terms[:count]}, 0
        )
        tail = NodeFunction(True, dict(sorted_terms[count:]), gate.bias)
        (low, high), (tail_low, tail_high) = head.compute_bounds(), tail.compute_bounds()
        tie = max(low, -(tail_high // unit))
        if tie == min(high, (-tail_low - 1) // unit):
            return unit, head._replace(bias=-tie - 1), tail._replace(bias=gate.bias + unit * tie)
    return None
