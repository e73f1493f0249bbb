"""The proof that two product networks with the same constants, in different blocks, are equal.

The proof defines a reference chain that multiplies in one input at a time, and shows that each
layer of either network adds up to the chain's value at the end of its block. A case split on all b
inputs of a block would take 4^b operations. An induction over those inputs takes about 2^b.

Each equality merges an auxiliary node into a node of a network, so that the proofs of later passes
find the network's classes as they were.
"""

from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate, pairwise, starmap
from math import ceil
from typing import Any, NamedTuple

from circuitc.checker import BIT, RELU, STEP, ProofRejectedError, RadicalSum, divide_exactly
from circuitc.ir.graph import Graph
from circuitc.products.block_matching import BlockLayer, BlockUnit, list_sum_nodes
from circuitc.proof.equality_tactics import is_known_equal
from circuitc.proof.proof_log import ProofLog, to_checker_number
from circuitc.proof.witness import LemmaProver

type _Pattern = tuple[int, ...]
type _Terms = list[tuple[int, Any]]


class MatchedNetwork(NamedTuple):
    graph: Graph
    layers: list[BlockLayer]


def prove_block_networks(
    old: MatchedNetwork,
    new: MatchedNetwork,
    prover: LemmaProver,
    index: int,
) -> None:
    """Prove `new` equal to `old` once its last node, `index`, has entered the proof.

    This is the lemma of the rewrite. Both networks must read the inputs in the same order.
    """
    if index < len(new.graph) - 1:
        return
    chain = _ReferenceChain(prover.log, prover.old_nodes[old.layers[0].inputs[0]])
    for layer in old.layers:
        for node, pair in zip(layer.inputs, layer.constants, strict=True):
            chain.append_factor(prover.old_nodes[node], [*map(to_checker_number, pair)])
    old_sums, new_sums = (
        [chain.prove_selector_sum(block) for block in _list_blocks(network.layers)]
        for network in (old, new)
    )
    chain.prove_initial_product()
    chain.prove_network(old, prover.old_nodes, old_sums)
    chain.prove_network(new, prover.new_nodes, new_sums)


def _list_blocks(layers: list[BlockLayer]) -> list[range]:
    """Return the positions in the reference chain of each layer's factors."""
    offsets = accumulate((len(layer.inputs) for layer in layers), initial=0)
    return list(starmap(range, pairwise(offsets)))


class _SelectorSum(NamedTuple):
    """The product after `block`, as the node `total` that weights and adds the `selectors`.

    The selector of a pattern is the product before `block` if the inputs have that pattern, and
    otherwise 0.
    """

    block: range
    selectors: dict[_Pattern, int]
    total: int


class _ChainLink(NamedTuple):
    """One factor of the reference chain. All fields but `constants` are checker nodes.

    `split` is a gate equal to `bit`, so a case split on it makes `bit` a constant. `gates` has, for
    each value of `bit`, the previous product if `bit` has that value and otherwise 0.
    """

    bit: int
    constants: list[Any]
    split: int
    gates: list[int]


class _ReferenceChain:
    """The running products of the constants, as checker nodes with proved bounds.

    The first product is 1, but the checker knows only that it is in [1/2, 1] until
    `prove_initial_product`. A constant would put a sum of all the block's square roots into the
    bounds of the induction's gates, and exceed the work limit of a step.
    """

    def __init__(self, log: ProofLog, any_input: int) -> None:
        self._log = log
        self._links: list[_ChainLink] = []
        input_copy = log.define_node(STEP, [any_input], [3], -3)
        zero = log.define_node(STEP, [any_input, input_copy], [1, -1], -1)
        self._initial_window = [input_copy, zero]
        self._products = [log.define_sum([(zero, Fraction(-1, 2))], 1)]
        self._big_ms = [1]  # An upper bound on each of `_products`.

    def prove_initial_product(self) -> None:
        window = [*self._initial_window, self._products[0]]
        self._log.try_bound(self._products[0], ("table", window), 1, 1)

    def append_factor(self, bit: int, constants: list[Any]) -> None:
        """Multiply the last product by `constants`[`bit`]."""
        log, position = self._log, len(self._links)
        split = log.define_node(STEP, [bit], [2], -2)
        if not is_known_equal(log, split, bit, 1, 0):
            log.try_equality(split, bit, 1, 0, ("table", [split]))
        gates = [self._define_selector(position, *_get_distance([bit], (s,))) for s in (0, 1)]
        product = log.define_sum([*zip(gates, constants, strict=True)], 0)
        log.try_bound(product, ("ramps", [split, *gates, product], [], [split]))
        self._links.append(_ChainLink(bit, constants, split, gates))
        self._products.append(product)
        self._big_ms.append(max(1, ceil(log.checker.get_interval(product)[1])))  # type: ignore[arg-type]

    def prove_network(
        self, network: MatchedNetwork, nodes: Sequence[int], selector_sums: list[_SelectorSum]
    ) -> None:
        """Prove each layer equal to its entry in `selector_sums`. `nodes` maps to the checker."""
        log, layers = self._log, network.layers
        sums = [log.define_sum([(nodes[i], 1) for i in layer.summands], 0) for layer in layers]
        unit_nodes = [[nodes[unit.node] for unit in layer.units] for layer in layers]
        # Make each unit read one product first. A later merge may turn that into a constant, which
        # no window can expand.
        for index, (previous, layer) in enumerate(pairwise(layers), 1):
            if len(previous.summands) > 1:
                unit_nodes[index] = [
                    self._restate_unit(
                        unit, nodes[unit.node], sums[index - 1], selector_sums[index].block
                    )
                    for unit in layer.units
                ]
        for layer, units, layer_sum, (block, selectors, total) in zip(
            layers, unit_nodes, sums, selector_sums, strict=True
        ):
            multiples = [
                self._prove_multiple(unit, node, selectors[unit.pattern], block)
                for unit, node in zip(layer.units, units, strict=True)
            ]
            sum_nodes = [nodes[node] for node in list_sum_nodes(network.graph, layer.summands)[0]]
            unit_sum = log.define_sum([(node, 1) for node in units], 0)
            self._merge_nodes(unit_sum, layer_sum, [*sum_nodes, layer_sum, unit_sum])
            self._merge_nodes(total, layer_sum, [*multiples, unit_sum, total])

    def prove_selector_sum(self, block: range) -> _SelectorSum:
        """Prove by induction that the product after `block` is a weighted sum of selectors."""
        log, start = self._log, block.start
        weights: dict[_Pattern, Any] = {(): 1}
        selectors: dict[_Pattern, int] = {}
        window: list[int] = []
        for position in block:
            link, bits = self._links[position], self._get_bits(start, position + 1)
            weights = {
                (*pattern, value): weight * constant
                for pattern, weight in weights.items()
                for value, constant in enumerate(link.constants)
                if constant
            }
            selectors = {z: self._define_selector(start, *_get_distance(bits, z)) for z in weights}
            total = log.define_sum([(selectors[z], weights[z]) for z in weights], 0)
            product = self._products[position + 1]
            if window:
                window.append(self._define_bounding_gate(self._products[position]))
            window = [link.split, *window, *link.gates, product, *selectors.values(), total]
            self._merge_nodes(total, product, window, link.split)
            window = [*selectors.values(), total]
        return _SelectorSum(block, selectors, total)

    def _restate_unit(self, unit: BlockUnit, node: int, product: int, block: range) -> int:
        """Return a node equal to `node`, which is `unit`, that reads the sum `product`."""
        distance = _get_distance(self._get_bits(block.start, block.stop), unit.pattern)
        factor, big_m = to_checker_number(unit.factor), to_checker_number(unit.big_m)
        copy = self._define_gated_term(product, factor, big_m, *distance)
        self._merge_nodes(copy, node, [product, node, copy])
        return copy

    def _prove_multiple(self, unit: BlockUnit, node: int, selector: int, block: range) -> int:
        """Prove that `node`, which is `unit`, is a multiple of `selector`. Return that multiple."""
        log = self._log
        factor, big_m = to_checker_number(unit.factor), to_checker_number(unit.big_m)
        terms, bias = _get_distance(self._get_bits(block.start, block.stop), unit.pattern)
        if len(terms) == 1:
            split, definitions = self._links[block.start].split, []
            case_window = [split]
        else:
            # The checker divides a sum by its last weight if that is rational, and bounds square
            # roots with an absolute error. The scale makes that weight -1.
            scale = 1 if isinstance(big_m, RadicalSum) else big_m
            split, excess, gated_excess = self._split_distance(terms, bias, scale)
            terms, bias = [(split, 1), (excess, divide_exactly(1, scale))], 0
            definitions, case_window = [split, excess], [split, gated_excess]
        selector_copy = self._define_selector(block.start, terms, bias)
        self._merge_nodes(selector_copy, selector, [*definitions, selector, selector_copy])
        unit_copy = self._define_gated_term(self._products[block.start], factor, big_m, terms, bias)
        self._merge_nodes(unit_copy, node, [*definitions, node, unit_copy])
        multiple = log.define_sum([(selector, factor)], 0)
        self._merge_nodes(multiple, node, [*case_window, selector_copy, multiple, unit_copy], split)
        return multiple

    def _split_distance(self, terms: _Terms, bias: int, scale: Any) -> tuple[int, int, int]:
        """Write the distance `bias` + Σ `terms` as split + excess / `scale`, where split is a bit.

        Return those two nodes, and a gate equal to excess. In a window, that gate makes excess 0 if
        split is 0, and leaves it a leaf otherwise.
        """
        log, (fanins, weights) = self._log, zip(*terms, strict=True)
        split = log.define_node(STEP, fanins, weights, bias - 1)
        excess = log.define_node(RELU, fanins, [scale * w for w in weights], scale * (bias - 1))
        bound = scale * len(terms)
        gated_excess = log.define_node(RELU, [excess, split], [1, bound], -bound)
        self._merge_nodes(gated_excess, excess, [split, excess, gated_excess], split)
        return split, excess, gated_excess

    def _get_bits(self, start: int, stop: int) -> list[int]:
        return [link.bit for link in self._links[start:stop]]

    def _define_selector(self, position: int, terms: _Terms, bias: int) -> int:
        """Add the product at `position` where the distance bias + Σ `terms` is 0, and else 0."""
        product, big_m = self._products[position], self._big_ms[position]
        return self._define_gated_term(product, 1, big_m, terms, bias)

    def _define_gated_term(
        self, product: int, factor: Any, big_m: Any, terms: _Terms, bias: int
    ) -> int:
        """Add the node ReLU(`factor`·`product` − `big_m`·(`bias` + Σ `terms`))."""
        fanins = [product, *(node for node, _ in terms)]
        weights = [factor, *(-big_m * weight for _, weight in terms)]
        return self._log.define_node(RELU, fanins, weights, -big_m * bias)

    def _define_bounding_gate(self, node: int) -> int:
        """Add a gate on `node`, which gives its proved bounds to a window that expands `node`."""
        lo, hi, _ = self._log.checker.get_interval(node)
        return self._log.define_node(RELU, [node], [1], -Fraction(2 * lo + hi) / 3)  # type: ignore[arg-type]

    def _merge_nodes(self, node: int, other: int, window: list[int], *splits: int) -> None:
        """Prove `node` equal to `other`, or raise ProofRejectedError.

        The rule `table` is the fallback for a unit that is in the class of an input.
        """
        log = self._log
        if is_known_equal(log, node, other, 1, 0):
            return
        root = log.checker.find_root(node)[0]
        if not root or log.checker.definitions[root].op == BIT:  # These must remain roots.
            node, other = other, node
        # A window cannot expand a constant, but `parts` can.
        parts = [] if log.checker.find_root(other)[0] else [(other, 1)]
        proofs = ("ramps", window, parts, splits), ("table", window)
        if not any(log.try_equality(node, other, 1, 0, proof) for proof in proofs):
            raise ProofRejectedError("a layer could not be shown to multiply by its constants")


def _get_distance(bits: Sequence[int], pattern: _Pattern) -> tuple[_Terms, int]:
    """Return the terms and the bias of the Hamming distance from the nodes `bits` to `pattern`."""
    return [(bit, 1 - 2 * value) for bit, value in zip(bits, pattern, strict=True)], sum(pattern)
