"""Recognizes the chain and blocks forms of the product network in a graph, exactly."""

from math import prod
from typing import NamedTuple

from circuitc.arithmetic import Number, divide_exactly, normalize_number
from circuitc.ir.graph import Graph, Op
from circuitc.products.constants import ConstantPair


class BlockUnit(NamedTuple):
    """The `node` ReLU(factor·a − big_m·(Hamming distance from `pattern` to its block's inputs))."""

    node: int
    pattern: tuple[int, ...]
    factor: Number
    big_m: Number


class BlockLayer(NamedTuple):
    """The `units` that multiply the running product a by the `constants` of the nodes `inputs`.

    The next a is the sum of the units, and also the sum of the nodes `summands`.
    """

    inputs: tuple[int, ...]
    constants: list[ConstantPair]
    units: list[BlockUnit]
    summands: tuple[int, ...]


def match_block_layers(graph: Graph) -> list[BlockLayer] | None:
    """Return the layers of `graph` from first to last, or None unless it is a product network."""
    if len(graph.outputs) != 1 or graph.real_inputs or graph.declared_ranges:
        return None
    layers: list[BlockLayer] = []
    summands: tuple[int, ...] = (graph.outputs[0].node,)
    while summands:
        if (match := _match_layer(graph, summands)) is None:
            return None
        layer, summands = match
        layers.append(layer)
    layers.reverse()
    inputs = [node for layer in layers for node in layer.inputs]
    return layers if len(set(inputs)) == len(inputs) and _has_valid_big_m(layers) else None


def list_sum_nodes(graph: Graph, summands: tuple[int, ...]) -> tuple[list[int], tuple[int, ...]]:
    """Expand `summands` while it is one node that only adds up others.

    Return the expanded nodes in topological order, and the remaining summands. Those are ReLU units
    in a product network, so a ReLU of their sum is that sum.
    """
    sum_nodes: list[int] = []
    while len(summands) == 1:
        node = graph[summands[0]]
        is_sum = node.op in (Op.RELU, Op.LINEAR) and set(node.weights) == {1} and not node.bias
        if not is_sum or any(graph.ops[fanin] == Op.BIT for fanin in node.fanins):
            break
        sum_nodes.insert(0, summands[0])
        summands = node.fanins
    return sum_nodes, summands


def _match_layer(
    graph: Graph, summands: tuple[int, ...]
) -> tuple[BlockLayer, tuple[int, ...]] | None:
    """Return the layer whose units add up to `summands`, and the summands of the previous one."""
    units, fanin_sets = [], set[tuple[tuple[int, ...], tuple[int, ...]]]()
    for index in list_sum_nodes(graph, summands)[1]:
        node = graph[index]
        terms = dict(sorted(node.iter_terms()))
        if node.op != Op.RELU or len(terms) < len(node.fanins):
            return None
        input_terms = {i: weight for i, weight in terms.items() if graph.ops[i] == Op.BIT}
        product_terms = {i: weight for i, weight in terms.items() if i not in input_terms}
        fanin_sets.add((tuple(input_terms), tuple(product_terms)))
        magnitudes = set(map(abs, input_terms.values()))
        if len(magnitudes) != 1 or len(fanin_sets) > 1:
            return None
        (big_m,), pattern = magnitudes, tuple(int(w > 0) for w in input_terms.values())
        offset = normalize_number(node.bias + big_m * sum(pattern))
        factor, *other_factors = set(product_terms.values()) or [offset]
        if other_factors or (product_terms and offset) or not factor > 0:
            return None
        units.append(BlockUnit(index, pattern, factor, big_m))
    if (constants := _factorize_units(units)) is None:
        return None
    ((inputs, previous_summands),) = fanin_sets
    return BlockLayer(inputs, constants, units, summands), previous_summands


def _factorize_units(units: list[BlockUnit]) -> list[ConstantPair] | None:
    """Return a pair for each input whose products are the factors of `units`, or None.

    A pattern without a unit has the factor 0.
    """
    factors = {unit.pattern: unit.factor for unit in units}
    base = min(factors)
    constants: list[ConstantPair] = []
    for index, bit in enumerate(base):
        pair = [factors.get((*base[:index], value, *base[index + 1 :]), 0) for value in (0, 1)]
        if index:  # The first pair has the factor of `base`.
            pair = [divide_exactly(factor, pair[bit]) for factor in pair]
        constants.append((pair[0], pair[1]))
    nonzero_count = prod(sum(map(bool, pair)) for pair in constants)
    is_product = nonzero_count == len(factors) == len(units) and all(
        prod(pair[bit] for pair, bit in zip(constants, pattern, strict=True)) == factor
        for pattern, factor in factors.items()
    )
    return constants if is_product else None


def _has_valid_big_m(layers: list[BlockLayer]) -> bool:
    """Return whether each unit is 0 whenever the inputs differ from its pattern."""
    max_product: Number = 1
    for layer in layers:
        if any(unit.factor * max_product > unit.big_m for unit in layer.units):
            return False
        max_product *= max(unit.factor for unit in layer.units)
    return True
