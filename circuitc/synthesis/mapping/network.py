"""The mapper's intermediate representation: integer threshold gates and 0/1-valued sums."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from circuitc.logic.aig import Aig
from circuitc.synthesis.mapping.kernels.records import MAX_KERNEL_WEIGHT

NodeWeights = dict[int, int]  # node -> nonzero weight
WeightedLiterals = list[tuple[int, int]]  # literals and their weights


class NodeFunction(NamedTuple):
    """A node on z = bias + Σ weight·node. A gate has the value [z ≥ 0]; a sum has z, 0 or 1."""

    is_gate: bool
    terms: NodeWeights
    bias: int

    @staticmethod
    def from_literals(
        is_gate: bool, literals: Iterable[tuple[int, int]], bias: int
    ) -> NodeFunction:
        """Return the function on `bias` + Σ weight·literal, with its terms sorted by node."""
        terms: NodeWeights = {}
        last_node, is_canonical = 0, True
        for literal, weight in literals:
            node = literal >> 1
            if literal & 1:
                bias, weight = bias + weight, -weight
            if node > last_node and weight:
                terms[node], last_node = weight, node
            elif node:
                terms[node], is_canonical = terms.get(node, 0) + weight, False
        if not is_canonical:
            terms = {node: terms[node] for node in sorted(terms) if terms[node]}
        # `tuple.__new__` is twice as fast as the constructor of the class.
        return tuple.__new__(NodeFunction, (is_gate, terms, bias))

    def compute_bounds(self) -> tuple[int, int]:
        """Return the lower and upper bound of z, treating the terms as independent."""
        low = high = self.bias
        for weight in self.terms.values():
            if weight < 0:
                low += weight
            else:
                high += weight
        return low, high

    def is_and_or(self) -> bool:
        """Return whether this gate is an AND or an OR of literals."""
        low, high = self.compute_bounds()
        return low == -1 or high == 0

    def to_and_operands(self) -> tuple[int, int, int] | None:
        """Return (a, b, negated) if this is the AND of two literals or its complement."""
        if not self.is_gate or len(self.terms) != 2:
            return None
        smallest, (low, high) = min(map(abs, self.terms.values())), self.compute_bounds()
        if not (0 <= high < smallest or 0 < -low <= smallest):
            return None
        negated = int(high >= smallest)
        a, b = (2 * node + (weight < 0) ^ negated for node, weight in self.terms.items())
        return a, b, negated

    def to_complement(self) -> NodeFunction:
        terms = {node: -weight for node, weight in self.terms.items()}
        return NodeFunction(self.is_gate, terms, (-1 if self.is_gate else 1) - self.bias)

    def to_gate(self) -> NodeFunction:
        return self if self.is_gate else NodeFunction(True, self.terms, self.bias - 1)


EMPTY_FUNCTION = NodeFunction(False, {}, 0)  # the function of an input


class AdderCell(NamedTuple):
    """A half or full adder on literals: Σ operands = digit + 2·carry."""

    operands: list[int]
    digit: int
    carry: int

    def to_sum_function(self) -> NodeFunction:
        """Return `digit` as the linear sum Σ operands - 2·carry."""
        return NodeFunction.from_literals(
            False, [*((x, 1) for x in self.operands), (self.carry, -2)], 0
        )


class NetworkEdit(NamedTuple):
    """A new `function` for `node`, equal to the old one given the functions in `window`.

    If `odc_fanouts` is not empty, it holds all fanouts of `node`, and the functions may differ
    where none of them observes it.
    """

    node: int
    function: NodeFunction
    window: Sequence[int]  # its leaves come first
    leaf_count: int
    odc_fanouts: list[int]


class NetworkProvenance(NamedTuple):
    """The `source` of a circuit, and the new literal of each source node whose value it keeps.

    An `is_local` step changes only small windows, so it can be proved together with the next.
    `lemmas` are called with the MappingProver once it has reached `source`, and prove what search
    would not find. `edits`, if recorded, allow a proof node by node.
    """

    source: ThresholdNetwork | Aig | None  # None if the circuit came from bit-blasting
    literals: Mapping[int, int]
    is_local: bool = True
    lemmas: Sequence[Callable[[Any], None]] = ()
    edits: Sequence[NetworkEdit] = ()
    changed_literals: Mapping[int, int] = {}  # of the nodes whose value the edits changed


class DerivedAig(Aig):
    """The live ANDs of `draft`, with provenance. `literals` maps `source` nodes into `draft`."""

    def __init__(
        self, draft: Aig, source: Aig | None, literals: Mapping[int, int], is_local: bool = True
    ) -> None:
        super().__init__(draft.input_count)
        if source:
            draft.outputs = [literals[output >> 1] ^ output & 1 for output in source.outputs]
        self.provenance = NetworkProvenance(
            source, compose_literal_maps(literals, draft.copy_live_gates(self)), is_local
        )


def compose_literal_maps(first: Mapping[int, int], second: Mapping[int, int]) -> dict[int, int]:
    """Return the node-to-literal map `first` followed by `second`, where both are defined."""
    return {node: second[x >> 1] ^ x & 1 for node, x in first.items() if x >> 1 in second}


class ThresholdNetwork:
    """A network numbered like an AIG: node 0 is false, inputs follow, and outputs are literals.

    Nodes are in topological order. Structural hashing merges identical and complementary nodes.
    """

    def __init__(self, input_count: int) -> None:
        self.input_count = input_count
        self.functions: list[NodeFunction] = [EMPTY_FUNCTION] * (input_count + 1)
        self.outputs: list[int] = []
        self.provenance: NetworkProvenance | None = None
        self._strash_table: dict[tuple[object, ...], int] = {}

    @staticmethod
    def from_aig(aig: Aig) -> ThresholdNetwork:
        network = ThresholdNetwork(aig.input_count)
        network.functions += (
            NodeFunction.from_literals(True, ((a, 1), (b, 1)), -2) for a, b in aig.and_gates
        )
        network.outputs = aig.outputs
        network.provenance = aig.provenance if isinstance(aig, DerivedAig) else None
        return network

    def __len__(self) -> int:
        return len(self.functions)

    def get_internal_nodes(self) -> range:
        return range(self.input_count + 1, len(self.functions))

    def is_sum(self, node: int) -> bool:
        return node > self.input_count and not self.functions[node].is_gate

    def add_node(self, is_gate: bool, literals: Iterable[tuple[int, int]], bias: int) -> int:
        """Return the literal of a gate or sum on `bias` + Σ weight·literal, adding it if new."""
        function = NodeFunction.from_literals(is_gate, literals, bias)
        (low, high), threshold = function.compute_bounds(), 0 if is_gate else 1
        if low >= threshold or high < threshold:
            return int(low >= threshold)
        if len(function.terms) == 1:
            ((node, weight),) = function.terms.items()
            return 2 * node + (weight < 0)
        is_complemented = next(iter(function.terms.values())) < 0
        function = function.to_complement() if is_complemented else function
        key = (is_gate, function.bias, *function.terms, *function.terms.values())
        node = self._strash_table.setdefault(key, len(self.functions))
        if node == len(self.functions):
            self.functions.append(function)
        return 2 * node + is_complemented

    def copy_node(self, function: NodeFunction, literals: list[int] | dict[int, int]) -> int:
        """Add `function` from another network, whose nodes `literals` maps into this one."""
        terms = [(literals[node], weight) for node, weight in function.terms.items()]
        return self.add_node(function.is_gate, terms, function.bias)

    def find_live_nodes(self) -> list[int]:
        """Return the gates and sums in the transitive fan-in of the outputs."""
        live_nodes = {literal >> 1 for literal in self.outputs}
        for node in reversed(self.get_internal_nodes()):
            if node in live_nodes:
                live_nodes.update(self.functions[node].terms)
        return [node for node in self.get_internal_nodes() if node in live_nodes]

    def compute_levels(self) -> list[int]:
        levels = [0] * (self.input_count + 1)
        for function in self.functions[self.input_count + 1 :]:
            levels.append(max(map(levels.__getitem__, function.terms)) + function.is_gate)
        return levels

    def create_empty_copy(self) -> tuple[ThresholdNetwork, dict[int, int]]:
        """Return an empty network with the same inputs, and the literals of those inputs."""
        return ThresholdNetwork(self.input_count), {
            node: 2 * node for node in range(self.input_count + 1)
        }

    def connect_outputs(
        self, source: ThresholdNetwork | Aig, literals: dict[int, int]
    ) -> ThresholdNetwork:
        """Map the outputs of `source` through `literals`, set the provenance, and return self."""
        self.outputs = [literals[output >> 1] ^ output & 1 for output in source.outputs]
        self.provenance = NetworkProvenance(source, literals)
        return self


class MappingObjective(NamedTuple):
    """What to minimize. With `targets_relu`, a gate other than an AND or OR costs two units.

    With `minimizes_depth`, all depths up to `required_depth` are equally good, so the slack goes to
    area recovery. A positive `counter_width` then compresses the operands of an addition with
    counters of that many columns. `high_effort` adds a restart and transduction. `work_fraction`
    scales the budget for improving the initial mappings.
    """

    minimizes_depth: bool
    targets_relu: bool
    max_weight: int | None
    required_depth: int = 0
    counter_width: int = 0
    high_effort: bool = False
    work_fraction: float = 1

    def get_weight_limit(self) -> int:
        """Return the largest weight that both `max_weight` and the kernels allow."""
        return min(self.max_weight or MAX_KERNEL_WEIGHT, MAX_KERNEL_WEIGHT)

    def get_weight_bit_width(self) -> int:
        """Return the number of powers of two within the weight limit."""
        return self.get_weight_limit().bit_length()

    def is_within_weight_limit(self, network: ThresholdNetwork) -> bool:
        """Return whether stored weights respect `max_weight`, which merging nodes can break."""
        if self.max_weight is None:
            return True
        functions = network.functions
        weights = {w for node in network.find_live_nodes() for w in functions[node].terms.values()}
        return max(map(abs, weights), default=0) <= self.max_weight

    def has_readout_cost(self, is_gate: bool, is_output: bool) -> bool:
        """Return whether the node is a sum output, which costs a threshold gate and a level."""
        return is_output and not is_gate and not self.targets_relu

    def compute_node_cost(self, function: NodeFunction, is_output: bool) -> int:
        if len(function.terms) < 2:
            return 0
        if function.is_gate:
            return 2 if self.targets_relu and not function.is_and_or() else 1
        return int(self.has_readout_cost(False, is_output))

    def compute_cost_and_depth(self, network: ThresholdNetwork) -> tuple[int, int]:
        """Return the cost and depth of `network`, including read-outs."""
        output_nodes = {literal >> 1 for literal in network.outputs}
        levels = network.compute_levels()
        cost = sum(
            self.compute_node_cost(network.functions[node], node in output_nodes)
            for node in network.find_live_nodes()
        )
        output_levels = (
            levels[output] + self.has_readout_cost(not network.is_sum(output), True)
            for output in output_nodes
        )
        return cost, max(output_levels, default=0)

    def compute_sort_key(self, network: ThresholdNetwork) -> tuple[int, int]:
        """Return the cost and depth of `network`, with the minimized one first."""
        cost, depth = self.compute_cost_and_depth(network)
        return self.to_sort_key(cost, depth)

    def to_sort_key(self, cost: int, depth: int) -> tuple[int, int]:
        return (max(depth, self.required_depth), cost) if self.minimizes_depth else (cost, depth)
