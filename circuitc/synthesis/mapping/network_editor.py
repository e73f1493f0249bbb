"""An in-place network editor with incremental cost tracking and rollback."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from circuitc.synthesis.mapping.network import (
    EMPTY_FUNCTION,
    MappingObjective,
    NetworkEdit,
    NetworkProvenance,
    NodeFunction,
    ThresholdNetwork,
    WeightedLiterals,
)


class NetworkEditor:
    """A mutable network whose nodes keep their indices and so lose their topological order.

    A dead node has EMPTY_FUNCTION, like an input.
    """

    def __init__(self, network: ThresholdNetwork, objective: MappingObjective) -> None:
        self.objective = objective
        self.output_nodes = {literal >> 1 for literal in network.outputs}
        self.functions = [EMPTY_FUNCTION] * len(network)
        self.fanouts: list[dict[int, None]] = [{} for _ in self.functions]
        self.cost = 0
        self.lemmas: list[Callable[[Any], None]] = []
        self.edits: list[NetworkEdit] = []
        self._network = network
        self._undo_log: list[tuple[int, NodeFunction]] = []
        for node in network.find_live_nodes():
            self._set_function(node, network.functions[node])

    def is_live(self, node: int) -> bool:
        return bool(self.fanouts[node]) or node in self.output_nodes

    def has_node(self, node: int) -> bool:
        """Return whether `node` is an input or a live node of the original network."""
        return node <= self._network.input_count or (
            node < len(self._network) and self.is_live(node)
        )

    def is_unchanged(self, node: int) -> bool:
        """Return whether the original internal node `node` still has its original function."""
        return (
            node > self._network.input_count
            and self.functions[node] is self._network.functions[node]
        )

    def has_single_fanout(self, node: int) -> bool:
        """Return whether `node` is unchanged, has one fanout and is not an output."""
        return (
            len(self.fanouts[node]) == 1
            and node not in self.output_nodes
            and self.is_unchanged(node)
        )

    def add_node(self, is_gate: bool, terms: WeightedLiterals, bias: int) -> int:
        """Add a node and return its literal. The caller must reference it or remove it as dead."""
        self.functions.append(EMPTY_FUNCTION)
        self.fanouts.append({})
        self.replace_functions(
            {len(self.functions) - 1: NodeFunction.from_literals(is_gate, terms, bias)}
        )
        return 2 * len(self.functions) - 2

    def replace_functions(self, functions: dict[int, NodeFunction]) -> None:
        """Assign `functions` to their nodes, and remove the nodes that become dead."""
        old_fanins = [leaf for node in functions for leaf in self.functions[node].terms]
        for node, function in functions.items():
            self._undo_log.append((node, self.functions[node]))
            self._set_function(node, function)
        self.remove_dead_nodes(old_fanins)

    def remove_dead_nodes(self, nodes: Iterable[int]) -> None:
        """Remove each dead node in `nodes` together with its MFFC."""
        pending = list(nodes)
        for node in pending:
            if self.functions[node].terms and not self.is_live(node):
                pending += self.functions[node].terms
                self._undo_log.append((node, self.functions[node]))
                self._set_function(node, EMPTY_FUNCTION)

    def commit_changes(self) -> None:
        self._undo_log.clear()

    def roll_back(self) -> None:
        """Undo all changes since the last `commit_changes`."""
        while self._undo_log:
            self._set_function(*self._undo_log.pop())

    def has_cycle(self, nodes: list[int]) -> bool:
        """Return whether a cycle is reachable from `nodes` through fanins."""
        finished: dict[int, bool] = {}
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if node < 0:
                finished[~node] = True
            elif node not in finished:
                finished[node] = False
                pending += [~node, *self.functions[node].terms]
            elif not finished[node]:
                return True
        return False

    def _set_function(self, node: int, function: NodeFunction) -> None:
        old, is_output = self.functions[node], node in self.output_nodes
        for leaf in old.terms:
            del self.fanouts[leaf][node]
        for leaf in function.terms:
            self.fanouts[leaf][node] = None
        self.functions[node] = function
        if function.terms:
            self.cost += self.objective.compute_node_cost(function, is_output)
        if old.terms:
            self.cost -= self.objective.compute_node_cost(old, is_output)

    def build_network(self) -> ThresholdNetwork:
        """Return the edited network in topological order, with its provenance."""
        network, literals = self._network.create_empty_copy()
        for node in self._iter_topological(literals):
            literals[node] = network.copy_node(self.functions[node], literals)
        network.connect_outputs(self._network, literals)
        original_count = len(self._network)
        odc_nodes = {edit.node for edit in self.edits if edit.odc_fanouts}
        preserved_literals = {
            n: x for n, x in literals.items() if n < original_count and n not in odc_nodes
        }
        changed_literals = {node: literals[node] for node in odc_nodes if node in literals}
        network.provenance = NetworkProvenance(
            self._network,
            preserved_literals,
            not self.lemmas,
            self.lemmas,
            self.edits,
            changed_literals,
        )
        return network

    def _iter_topological(self, emitted: dict[int, int]) -> Iterator[int]:
        """Yield the live nodes in topological order. The caller must add each to `emitted`.

        The original order is kept where possible, since it decides which nodes can be sums of
        which.
        """
        pending = list(filter(self.is_live, reversed(self._network.get_internal_nodes())))
        while pending:
            missing = [leaf for leaf in self.functions[pending[-1]].terms if leaf not in emitted]
            pending += missing
            if not missing and (node := pending.pop()) not in emitted:
                yield node
