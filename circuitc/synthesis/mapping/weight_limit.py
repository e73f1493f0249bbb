"""Enforce a weight limit with shared sums inlined, by converting 0/1-valued sums to gates."""

import math
from collections.abc import Iterable, Sequence

from circuitc.analysis.sum_inlining import substitute_sums
from circuitc.arithmetic import Number, abbreviate_number, is_rational, to_rational
from circuitc.ir.dead_code import eliminate_dead_nodes
from circuitc.ir.graph import GATE_OPS, Graph, GraphOutput, Node, Op
from circuitc.support.errors import UnsupportedError, format_option
from circuitc.synthesis.mapping.network import ThresholdNetwork

InlinedWeights = dict[int, Number]
MAX_SUM_TERMS = 256  # `max_terms` for a mapped network


def enforce_max_weight(
    nodes: Iterable[Node],
    outputs: Sequence[GraphOutput],
    max_weight: int | None,
    max_terms: float = math.inf,
) -> Graph:
    """Return a graph whose gates and outputs respect `max_weight`, or raise UnsupportedError.

    A 0/1-valued sum with more than `max_terms` terms also becomes a gate, since a chain of linear
    sums would otherwise need a quadratic number of wires.
    """
    limiter = _WeightLimiter(math.inf if max_weight is None else max_weight, max_terms)
    old_to_new: list[int] = []
    for node in nodes:
        old_to_new.append(
            limiter.add_node(
                node._replace(fanins=tuple(old_to_new[fanin] for fanin in node.fanins))
            )
        )
    for output in outputs:
        expansion = limiter.expansions.get(old_to_new[output.node], {})
        limiter.check_weights(
            limiter.nodes[old_to_new[output.node]], expansion, f"the output '{output.name}'"
        )
    asserted_nodes = [index for index, node in enumerate(limiter.nodes) if node.is_asserted]
    return eliminate_dead_nodes(
        limiter.nodes, [out._replace(node=old_to_new[out.node]) for out in outputs], asserted_nodes
    )


def count_limited_gates(network: ThresholdNetwork, max_weight: int | None) -> int:
    """Return the gate count of `network` after `enforce_max_weight` has converted sums to gates."""
    limiter = _WeightLimiter(max_weight or math.inf, MAX_SUM_TERMS)
    indices = {node: limiter.add_node(Node(Op.BIT)) for node in range(1, network.input_count + 1)}
    for node in network.find_live_nodes():
        is_gate, terms, bias = network.functions[node]
        op, bounds = (Op.STEP, None) if is_gate else (Op.LINEAR, (0, 1))
        fanins = tuple(map(indices.__getitem__, terms))
        indices[node] = limiter.add_node(
            Node(op, fanins, tuple(terms.values()), bias, declared_range=bounds)
        )
    return sum(node.op == Op.STEP for node in limiter.nodes)


def compute_scaled_max_weight(op: Op, weights: Iterable[Number]) -> Number:
    """Return the largest weight magnitude, after scaling a step's rational weights to integers."""
    weights = list(weights)
    largest = max(map(abs, weights), default=0)
    if (
        op == Op.STEP
        and not all(type(w) is int for w in weights)
        and all(map(is_rational, weights))
    ):
        return largest * math.lcm(*(to_rational(weight).denominator for weight in weights))
    return largest


class _WeightLimiter:
    """Builds a graph node by node. `expansions` holds the inlined weights of each sum."""

    def __init__(self, max_weight: float, max_terms: float) -> None:
        self.nodes: list[Node] = []
        self.expansions: dict[int, InlinedWeights] = {}
        self._max_weight, self._max_terms = max_weight, max_terms
        self._gates: dict[int, int] = {}  # sum -> the equivalent gate

    def add_node(self, node: Node) -> int:
        """Append `node`, converting fanin sums to gates as the limits require; return its index."""
        node = self._replace_sums_with_gates(
            node, [fanin for fanin in node.fanins if self._is_long(fanin)]
        )
        expansion = self._inline_fanins(node)
        while self._is_over_limit(node, expansion) and (
            sums := list(filter(self._is_bit, node.fanins))
        ):
            weights = dict(node.iter_terms())
            heaviest_sum = max(
                sums, key=lambda fanin: abs(weights[fanin]) * self._compute_max_weight(fanin)
            )
            node = self._replace_sums_with_gates(node, [heaviest_sum])
            expansion = self._inline_fanins(node)
        if node.op in GATE_OPS:
            self.check_weights(
                node, expansion, "a gate" if node.label is None else f"'{node.label}'"
            )
        elif node.op == Op.LINEAR:
            self.expansions[len(self.nodes)] = expansion
        self.nodes.append(node)
        return len(self.nodes) - 1

    def check_weights(self, node: Node, expansion: InlinedWeights, description: str) -> None:
        """Raise UnsupportedError, naming `description`, if `expansion` exceeds the limit."""
        if self._is_over_limit(node, expansion):
            weight = abbreviate_number(compute_scaled_max_weight(node.op, expansion.values()))
            raise UnsupportedError(
                f"{description} has a weight of {weight}, above the limit of {self._max_weight}, "
                "and only logic from bits to bits with rational weights can be restructured",
                node.location,
                hint=f"raise {format_option('max_weight')}, or output binary digits with bits(...)",
            )

    def _is_over_limit(self, node: Node, expansion: InlinedWeights) -> bool:
        return (
            self._max_weight != math.inf
            and compute_scaled_max_weight(node.op, expansion.values()) > self._max_weight
        )

    def _is_bit(self, index: int) -> bool:
        """Return whether node `index` is a 0/1-valued sum, which a gate can replace."""
        if index not in self.expansions:
            return False
        node = self.nodes[index]
        negation = (node.weights, node.bias) == ((-1,), 1) and self._is_bit(node.fanins[0])
        return node.declared_range == (0, 1) or negation

    def _is_long(self, index: int) -> bool:
        return len(self.expansions.get(index, ())) > self._max_terms and self._is_bit(index)

    def _compute_max_weight(self, index: int) -> Number:
        return compute_scaled_max_weight(Op.LINEAR, self.expansions[index].values())

    def _inline_fanins(self, node: Node) -> InlinedWeights:
        expansion = substitute_sums(node.iter_terms(), self.expansions)
        return (
            expansion
            if all(expansion.values())
            else {fanin: w for fanin, w in expansion.items() if w}
        )

    def _replace_sums_with_gates(self, node: Node, sums: list[int]) -> Node:
        """Return `node` with each fanin in `sums` replaced by an equivalent gate."""
        if not sums:
            return node
        for index in sums:
            if index not in self._gates:
                gate = Node(Op.STEP, (index,), (1,), -1, location=self.nodes[index].location)
                self.check_weights(gate, self.expansions[index], "a sum")
                self._gates[index] = len(self.nodes)
                self.nodes.append(gate)
        terms = sorted(
            (self._gates[fanin] if fanin in sums else fanin, w) for fanin, w in node.iter_terms()
        )
        fanins, weights = zip(*terms, strict=True)
        return node._replace(fanins=fanins, weights=weights)
