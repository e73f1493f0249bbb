"""Rebuilds a product network in its blocks form at other depths, for the depth and size search."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from circuitc.ir.graph import Graph, GraphOutput, Role
from circuitc.passes.pass_manager import PipelineState
from circuitc.products.block_lemma import MatchedNetwork, prove_block_networks
from circuitc.products.block_matching import BlockLayer, match_block_layers
from circuitc.products.constants import partition_evenly
from circuitc.products.relu_networks import build_block_network
from circuitc.proof.witness import RewriteWitness
from circuitc.support.errors import LimitError

# A network may have this many units, or `_MAX_UNITS_PER_FACTOR` for each factor if that is more.
_MAX_UNITS, _MAX_UNITS_PER_FACTOR = 4096, 4
# With more factors than this, only the least depth of each block length is built.
_MAX_FACTORS_FOR_EVERY_DEPTH = 64


def iter_reblocked_states(source: Graph) -> Iterator[PipelineState]:
    """Yield `source` with each useful number of blocks, if it is a product network."""
    with suppress(LimitError):
        if (layers := match_block_layers(source)) is None:
            return
        state, old = PipelineState.from_source(source), MatchedNetwork(source, layers)
        for block_count in _list_block_counts(sum(len(layer.inputs) for layer in layers)):
            graph = _build_network(source, layers, block_count)
            if new_layers := match_block_layers(graph):
                lemma = partial(prove_block_networks, old, MatchedNetwork(graph, new_layers))
                yield state.apply_witness(RewriteWitness(graph, [None] * len(source), lemma=lemma))


def _list_block_counts(factor_count: int) -> list[int]:
    """Return the block counts to build, from the most to the fewest.

    A block of two inputs has as many units as two blocks of one, so no more are needed.
    """
    max_units = max(_MAX_UNITS, _MAX_UNITS_PER_FACTOR * factor_count)
    counts = {-(-factor_count // length) for length in range(2, max_units.bit_length())}
    if factor_count <= _MAX_FACTORS_FOR_EVERY_DEPTH:
        counts.update(range(1, max(counts)))
    return [
        count
        for count in sorted(counts, reverse=True)
        if sum(1 << len(block) for block in partition_evenly(factor_count, count)) <= max_units
    ]


def _build_network(source: Graph, layers: list[BlockLayer], block_count: int) -> Graph:
    """Return the product of `layers` in `block_count` blocks, with the ports of `source`."""
    constants = [pair for layer in layers for pair in layer.constants]
    network = build_block_network(constants, block_count + 1)
    positions = {node: position for position, node in enumerate(source.inputs)}
    nodes = [source[node] for node in source.inputs]
    old_to_new = [positions[node] for layer in layers for node in layer.inputs]
    for node in list(network)[len(constants) :]:
        old_to_new.append(len(nodes))
        fanins = tuple(old_to_new[fanin] for fanin in node.fanins)
        # A label of `network` may name another value in `source`.
        label = f"(block)#{len(nodes) - len(positions)}"
        nodes.append(node._replace(fanins=fanins, label=label, role=Role.GENERATED))
    return Graph(nodes, [GraphOutput(source.outputs[0].name, len(nodes) - 1, False)])
