"""The ways to remove a gate by resubstitution, whatever finds the new functions."""

from abc import ABC, abstractmethod

from numpy.typing import NDArray

from circuitc.synthesis.mapping.network_editor import NetworkEditor


class GateRemover(NetworkEditor, ABC):
    """An editor that removes gates. It rewrites up to `max_rewritten_fanouts` nodes for each."""

    is_excluded_divisor: NDArray

    @property
    def max_rewritten_fanouts(self) -> int:
        return 8

    @abstractmethod
    def try_resubstitute(self, node: int, is_gate: bool) -> bool:
        """Try to rewrite `node` as a gate or a sum without the excluded divisors."""

    def list_fanouts(self, node: int) -> list[int]:
        """Return the fanouts of `node` in the order in which to rewrite them."""
        return list(self.fanouts[node])

    def commit_if_within(self, max_cost: int) -> bool:
        """Commit and return True if the cost is at most `max_cost`; otherwise roll back."""
        if self.cost > max_cost:
            self.roll_back()
            return False
        self.commit_changes()
        return True

    def remove_gate(self, gate: int) -> None:
        """Try to make `gate` a linear sum, then to remove it from its fanouts, then to rewrite it.

        Zero-gain changes are kept too, since they enable others.
        """
        previous_cost = self.cost
        if self.try_resubstitute(gate, False) and self.commit_if_within(previous_cost):
            return
        if gate not in self.output_nodes:
            self._detach_fanouts(gate)
            self.commit_if_within(previous_cost)
        if self.try_resubstitute(gate, True):
            self.commit_if_within(previous_cost)

    def _detach_fanouts(self, gate: int) -> None:
        """Resubstitute the fanouts of `gate` without it. A sum that needs it is removed too."""
        removed_nodes, remaining_rewrites = [gate], self.max_rewritten_fanouts
        self.is_excluded_divisor[gate] = 1
        for node in removed_nodes:
            remaining_rewrites -= len(self.fanouts[node])
            fanouts = self.list_fanouts(node)
            if remaining_rewrites < 0 or not all(
                self._detach_fanout(fanout, node, removed_nodes) for fanout in fanouts
            ):
                break
        self.is_excluded_divisor[removed_nodes] = 0

    def _detach_fanout(self, fanout: int, node: int, removed_nodes: list[int]) -> bool:
        """Return whether `fanout` no longer depends on `node` or is now in `removed_nodes`."""
        is_gate, is_output = self.functions[fanout].is_gate, fanout in self.output_nodes
        if (
            fanout not in self.fanouts[node]
            or fanout in removed_nodes
            or self.try_resubstitute(fanout, is_gate)
        ):
            return True
        if is_gate:
            return False
        if (is_output or len(self.fanouts[node]) == 1) and self.try_resubstitute(fanout, True):
            return True
        if not is_output:
            removed_nodes.append(fanout)
            self.is_excluded_divisor[fanout] = 1
        return not is_output
