"""Detect comparators and priority logic on the primary inputs, whatever their structure.

Such a function is a decision list: each input in turn, or each pair, either decides the value or
defers to the rest. A long decision list is one threshold gate, or a few under a weight limit. Its
BDD (Bryant, IEEE Transactions on Computers, 1986) exposes it if the variables are ordered by
priority.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from circuitc.logic.aig import FALSE, TRUE, Aig
from circuitc.synthesis.mapping.kernels import decision_diagrams
from circuitc.synthesis.mapping.network import DerivedAig

_MIN_ALTERNATIONS = 4  # AND/OR changes or majorities; the mapper handles shorter lists


class _DecisionLists(NamedTuple):
    """The `nodes` and `chains` of a BDD, and the edge of each AIG node that is a long chain."""

    nodes: NDArray
    chains: NDArray
    edges: dict[int, int]
    max_alternations: int


def rebuild_decision_lists(aig: Aig) -> Aig | None:
    """Return an equivalent AIG with its decision lists as chains, or None if it has none."""
    order = _compute_variable_order(aig)
    lists = max(
        (_find_decision_lists(aig, variable_order) for variable_order in (order, order[::-1])),
        key=lambda candidate: candidate.max_alternations,
    )
    if not lists.edges:
        return None
    result = Aig(aig.input_count)
    chain_literals = _build_chains(lists, result)
    literals = list(range(0, 2 * aig.input_count + 2, 2))
    for node, (a, b) in enumerate(aig.and_gates, aig.input_count + 1):
        if node in lists.edges:
            literals.append(chain_literals[lists.edges[node]])
        else:
            literals.append(result.create_and(literals[a >> 1] ^ a & 1, literals[b >> 1] ^ b & 1))
    return DerivedAig(result, aig, dict(enumerate(literals)), is_local=False)


def _compute_variable_order(aig: Aig) -> list[int]:
    """Return the inputs in declaration order, each next to its most frequent AND partner."""
    partners: dict[int, Counter[int]] = defaultdict(Counter)
    for a, b in aig.and_gates:
        if b >> 1 <= aig.input_count:
            partners[b >> 1][a >> 1] += 1
    sort_keys = {x: counts.most_common(1)[0][0] for x, counts in partners.items()}
    return sorted(range(1, aig.input_count + 1), key=lambda x: sort_keys.get(x, x))


def _find_decision_lists(aig: Aig, order: list[int]) -> _DecisionLists:
    """Return the nodes of `aig` that are long decision lists under the variable `order`."""
    fanins, ranks = np.array(aig.and_gates, np.int64).reshape(-1, 2), np.argsort([*order, 0])
    edges = np.zeros(len(ranks) + len(fanins), np.int64)
    nodes = np.zeros(
        len(ranks) + decision_diagrams.MAX_TOTAL_STEPS, decision_diagrams.BDD_NODE_DTYPE
    )
    chains = np.zeros(2 * len(nodes), decision_diagrams.CHAIN_DTYPE)
    manager = np.zeros(1, decision_diagrams.BDD_MANAGER_DTYPE)
    decision_diagrams.find_decision_lists(fanins, ranks, edges, nodes, chains, manager)
    alternations = np.where(edges == decision_diagrams.NO_EDGE, 0, chains["alternations"][edges])
    roots = np.flatnonzero(alternations >= _MIN_ALTERNATIONS)
    root_edges = dict(zip(roots.tolist(), edges[roots].tolist(), strict=True))
    return _DecisionLists(nodes, chains, root_edges, int(alternations.max()))


def _build_chains(lists: _DecisionLists, aig: Aig) -> dict[int, int]:
    """Build the chains of `lists` in `aig`, and return the literal of each by its edge."""
    literals, chains = {FALSE: FALSE, TRUE: TRUE}, lists.chains
    for edge in np.flatnonzero(chains["alternations"] > 0).tolist():
        _, decided, rest, operands = chains.item(edge)
        if decided < 0:
            a, b = operands.tolist()
            literals[edge] = aig.create_majority(a, b, literals[rest])
        else:
            variable, low, high, _ = lists.nodes.item(edge >> 1)
            literals[edge] = aig.create_mux(
                2 * variable, literals[low ^ edge & 1], literals[high ^ edge & 1]
            )
    return literals
