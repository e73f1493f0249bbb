"""Collects the nodes of a legalized circuit, with the lemmas that prove them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from typing import TYPE_CHECKING, NamedTuple

from circuitc.arithmetic import Number
from circuitc.ir.graph import Node, Op
from circuitc.ir.intervals import (
    BIT_INTERVAL,
    Interval,
    compute_node_interval,
    compute_sum_interval,
)
from circuitc.ir.signal import SymbolicSignal, to_signal
from circuitc.passes.legalization import lemmas
from circuitc.support.limits import check_limit, get_limit

if TYPE_CHECKING:
    from circuitc.proof.witness import LemmaProver


_STEP = Op.STEP


class GateSum(NamedTuple):
    """A sum in [lo, hi] that is prepared once for all the threshold gates on it."""

    fanins: tuple[int, ...]
    weights: tuple[Number, ...]
    bias: Number
    lo: int
    hi: int


class LegalizationBuilder:
    """Builds nodes with structural hashing. Some nodes serve only the proof, and no output."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.intervals: list[Interval] = []
        self.origins: list[int] = []
        self.current_origin = 0  # the old node that is being legalized
        self._strash_table: dict[Node, int] = {}
        self._lemmas: dict[int, list[tuple[Callable[..., object], tuple[object, ...]]]]
        self._lemmas = defaultdict(list)
        self._weight_count = 0
        self._max_nodes, self._max_weights = get_limit("nodes"), get_limit("weights")

    def add_lemma(self, lemma: Callable[..., object], *arguments: object) -> None:
        """Schedule `lemma` to run as soon as the nodes added so far have entered the proof."""
        self._lemmas[max(len(self.nodes) - 1, 0)].append((lemma, arguments))

    def run_lemmas(self, prover: LemmaProver, index: int) -> None:
        for lemma, arguments in self._lemmas.get(index, ()):
            lemma(prover, *arguments)

    def append_node(self, node: Node) -> int:
        index = self._strash_table.setdefault(node, len(self.nodes))
        if index == len(self.nodes):
            self._weight_count += len(node.fanins)
            if len(self.nodes) >= self._max_nodes or self._weight_count > self._max_weights:
                check_limit("nodes", len(self.nodes) + 1, "the split circuit")
                check_limit("weights", self._weight_count, "the split circuit")
            is_step = node.op == _STEP
            self.intervals.append(
                BIT_INTERVAL if is_step else compute_node_interval(node, self.intervals)
            )
            self.nodes.append(node)
            self.origins.append(self.current_origin)
        return index

    def add_node(
        self,
        op: Op,
        z: SymbolicSignal,
        declared_range: tuple[int, int] | None = None,
        is_asserted: bool = False,
    ) -> int:
        return self.append_node(Node(op, *z.to_affine_expression(), declared_range, is_asserted))

    def get_interval(self, z: SymbolicSignal) -> Interval:
        return compute_sum_interval(z.get_terms(), z.offset, self.intervals)

    def add_step(self, z: SymbolicSignal) -> SymbolicSignal:
        """Return [z ≥ 0], as a constant if the interval of `z` decides it."""
        return self.add_threshold_gate(self.to_gate_sum(z), 0)

    def to_gate_sum(self, z: SymbolicSignal) -> GateSum:
        lo, hi, _ = self.get_interval(z)
        return GateSum(*z.to_affine_expression(), lo, hi)

    def add_threshold_gate(self, z: GateSum, threshold: int) -> SymbolicSignal:
        """Return [z ≥ `threshold`], as a constant if the bounds of `z` decide it."""
        fanins, weights, bias, lo, hi = z
        if lo < threshold <= hi:
            return SymbolicSignal(self.append_node(Node(_STEP, fanins, weights, bias - threshold)))
        return to_signal(int(lo >= threshold))

    def add_shared_sum(self, z: SymbolicSignal) -> SymbolicSignal:
        """Return `z` as one term. Its offset stays outside the node, for its fan-outs' biases."""
        if len(z.get_terms()) < 2:
            return z
        return SymbolicSignal(self.add_node(Op.LINEAR, z - z.offset), 1, z.offset)

    def add_bounded_sum(
        self,
        z: SymbolicSignal,
        lo: int,
        hi: int,
        lemma: Callable[..., object] | None = None,
        *arguments: object,
    ) -> SymbolicSignal:
        """Return `z` as one term with the range [lo, hi], proved by `lemma` or by a search."""
        if self.get_interval(z).is_integer_within(lo, hi):
            return self.add_shared_sum(z)
        node_count, node = len(self.nodes), self.add_node(Op.LINEAR, z, (lo, hi))
        if node == node_count:
            if lemma:
                self.add_lemma(lemma, node, self.nodes[node], *arguments)
            self.add_lemma(lemmas.prove_range_by_search, node, lo, hi)
        return SymbolicSignal(node)

    def collect_cone_sums(
        self, roots: Iterable[SymbolicSignal], leaves: Container[int]
    ) -> dict[int, Node]:
        """Return the shared sums between `roots` and `leaves`, in topological order."""
        sums, pending = set(), [node for z in roots for node, _ in z.get_terms()]
        for node in pending:
            if self.nodes[node].op == Op.LINEAR and node not in leaves and node not in sums:
                sums.add(node)
                pending += self.nodes[node].fanins
        return {node: self.nodes[node] for node in sorted(sums)}
