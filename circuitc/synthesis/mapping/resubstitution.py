"""Resubstitution: remove gates or levels by expressing nodes in terms of nearby divisors."""

import random

from circuitc.support.budget import Budget
from circuitc.synthesis.mapping.gate_removal import GateRemover
from circuitc.synthesis.mapping.kernels.records import INFINITE_LEVEL
from circuitc.synthesis.mapping.network import MappingObjective, ThresholdNetwork
from circuitc.synthesis.mapping.resynthesis import ResynthesisEditor, WindowLimits


def resubstitute_nodes(
    network: ThresholdNetwork,
    objective: MappingObjective,
    window_limits: WindowLimits,
    budget: Budget,
    in_reverse: bool,
    rng: random.Random | None = None,
) -> ThresholdNetwork:
    """Return an equivalent network of no higher cost and, for depth, no higher depth.

    For size, the nodes are visited in topological order, `in_reverse`, or as `rng` shuffles them.
    """
    editor = _Resubstituter(network, objective, window_limits, budget)
    nodes = network.find_live_nodes()
    if objective.minimizes_depth:
        editor.set_required_times(nodes, objective.compute_sort_key(network)[0])
    elif rng:
        rng.shuffle(nodes)
    elif in_reverse:
        nodes.reverse()
    for node in nodes:
        if editor.functions[node].is_gate and budget.remaining_fraction:
            editor.remove_gate(node)
        editor.update_arrival_time(node)
    return editor.build_network()


def reduce_levels(
    network: ThresholdNetwork,
    objective: MappingObjective,
    window_limits: WindowLimits,
    budget: Budget,
    converts_sums: bool = True,
) -> ThresholdNetwork:
    """Return an equivalent network of no higher cost, with critical nodes at lower levels.

    With `converts_sums`, an output that is a sum may become a gate, which saves its read-out.
    """
    editor = _Resubstituter(network, objective, window_limits, budget)
    nodes = network.find_live_nodes()
    editor.set_required_times(nodes, objective.compute_cost_and_depth(network)[1])
    for node in nodes:
        required_time = editor.levels.item(node)
        editor.update_arrival_time(node)
        is_eligible = converts_sums or editor.functions[node].is_gate
        if (
            is_eligible
            and editor.levels.item(node) >= required_time - 1
            and budget.remaining_fraction
        ):
            editor.reduce_level(node)
    return editor.build_network()


class _Resubstituter(ResynthesisEditor, GateRemover):
    """A resynthesis editor that keeps each node within its required time when minimizing depth.

    Nodes are processed in topological order. `levels` holds the arrival time of a processed node
    and the required time of any other.
    """

    _depth = INFINITE_LEVEL

    def set_required_times(self, nodes: list[int], depth: int) -> None:
        """Set the level of each of `nodes` to its required time for the given `depth`."""
        self._depth = depth
        for node in reversed(nodes):
            self.levels[node] = self._compute_required_time(node, self.functions[node].is_gate)

    def _compute_required_time(self, node: int, is_gate: bool) -> int:
        """Return the highest level that `node` may have, given the levels of its fanouts."""
        required_time = self._depth - self.objective.has_readout_cost(
            is_gate, node in self.output_nodes
        )
        fanouts = self.fanouts[node]
        return min(
            [
                required_time,
                *(self.levels.item(fanout) - self.functions[fanout].is_gate for fanout in fanouts),
            ]
        )

    def update_arrival_time(self, node: int) -> None:
        """Set the level of `node` to the lowest that its fanins allow."""
        if self._depth != INFINITE_LEVEL:
            is_gate, terms, _ = self.functions[node]
            self.levels[node] = max(map(self.levels.item, terms), default=0) + is_gate

    def try_resubstitute(self, node: int, is_gate: bool) -> bool:
        """Try to resubstitute `node` as a gate or sum within its required time."""
        if self._depth == INFINITE_LEVEL:
            return self.resynthesize_node(node, is_gate, INFINITE_LEVEL)
        return self.resynthesize_node(
            node, is_gate, min(self.levels.item(node), self._compute_required_time(node, is_gate))
        )

    def reduce_level(self, node: int) -> None:
        """Try to lower a gate, or an output with a read-out, by one level."""
        is_gate = self.functions[node].is_gate
        level = self.levels.item(node)
        previous_cost = self.cost
        has_readout = self.objective.has_readout_cost(is_gate, node in self.output_nodes)
        if (is_gate and level > 1) or has_readout:
            self.resynthesize_node(node, True, level - is_gate)
            self.commit_if_within(previous_cost)
            self.update_arrival_time(node)
