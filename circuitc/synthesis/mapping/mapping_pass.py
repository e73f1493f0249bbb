"""The mapping pass: map a circuit's logic in several ways and keep the best or the original."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from circuitc.analysis.measures import compute_levels, count_gates
from circuitc.arithmetic import get_bit_size
from circuitc.ir.graph import Graph, Op
from circuitc.logic.bit_blaster import blast_with_outputs
from circuitc.passes.pass_manager import AnalysisCache, CompileOptions, PassResult
from circuitc.passes.relu_lowering import to_relu_network
from circuitc.passes.weight_integerization import to_integer_weight_graph
from circuitc.proof.witness import RewriteWitness
from circuitc.support.errors import UnsupportedError
from circuitc.synthesis.mapping.depth_sweep import iter_optimized_networks
from circuitc.synthesis.mapping.flow import synthesize_network
from circuitc.synthesis.mapping.kernels.truth_tables import MAX_CUT_SIZE
from circuitc.synthesis.mapping.logic_region import LogicRegion
from circuitc.synthesis.mapping.network import DerivedAig, MappingObjective, ThresholdNetwork
from circuitc.synthesis.mapping.region_proof import prove_region
from circuitc.synthesis.mapping.weight_limit import MAX_SUM_TERMS, enforce_max_weight
from circuitc.synthesis.rewriting.cut_rewriting import rewrite_cuts

# Wide gates with more weight bits in total are bit-blasted only if max_weight requires it.
_MAX_BLASTED_WEIGHT_BITS = 10_000


class _MappingScore(NamedTuple):
    """`gates` and `depth` as in `stats`, and `sums`, the number of outputs that are sums."""

    gates: int
    depth: int
    sums: int


def map_logic(
    graph: Graph, analyses: AnalysisCache, options: CompileOptions, work_fraction: float = 1
) -> PassResult:
    """Return an equivalent circuit whose Boolean logic consists of threshold gates and linear sums.

    Only logic from bits to bits with rational weights changes. With shared sums inlined, no gate or
    output of the result exceeds `options.max_weight`; UnsupportedError is raised if that is
    impossible. Unless the weight limit forces it, the result is no worse than `graph` under
    `options.objective`, measured after lowering for a ReLU target. `work_fraction` scales the
    mapper's work budget.
    """
    return map_logic_by_effort(graph, analyses, options, work_fraction)[1]


def map_logic_by_effort(
    graph: Graph, analyses: AnalysisCache, options: CompileOptions, work_fraction: float = 1
) -> tuple[PassResult, PassResult]:
    """Return the results of `map_logic` at normal effort and at the effort of `options`."""
    objective = create_objective(options)._replace(work_fraction=work_fraction)
    groups = [
        [(_compute_score(witness.graph, objective.targets_relu), witness) for witness in group]
        for group in _build_candidates(graph, objective, options)
    ]
    measure = "depth" if objective.minimizes_depth else "gates"
    baseline = getattr(groups[0][0][0], measure)

    def compute_sort_key(candidate: tuple[_MappingScore, RewriteWitness]) -> tuple[int, ...]:
        gates, depth, sums = candidate[0]
        order = (depth, gates + sums) if objective.minimizes_depth else (gates + sums, depth)
        return getattr(candidate[0], measure) > baseline, *order

    def select_best(candidates: Iterable[tuple[_MappingScore, RewriteWitness]]) -> PassResult:
        witness = min(candidates, key=compute_sort_key)[1]
        return witness.graph, [replace(witness, required_intervals=analyses.tightened_intervals)]

    return select_best(group[0] for group in groups), select_best(chain(*groups))


def create_objective(options: CompileOptions) -> MappingObjective:
    # The literal lowering takes three units for any gate, so it needs the fewest gates.
    targets_relu = not (options.literal or options.to_threshold)
    return MappingObjective(
        options.objective == "depth",
        targets_relu,
        options.max_weight,
        high_effort=options.high_effort,
    )


def _compute_score(graph: Graph, targets_relu: bool) -> _MappingScore:
    if targets_relu:
        graph = to_relu_network(to_integer_weight_graph(graph))
    levels, output_nodes = compute_levels(graph).tolist(), {output.node for output in graph.outputs}
    depth = max(
        (levels[node] + int(graph.ops[node] == Op.LINEAR) for node in output_nodes), default=0
    )
    sums = sum(
        graph.ops[node] == Op.LINEAR and len(graph[node].fanins) > 1 for node in output_nodes
    )
    return _MappingScore(count_gates(graph), depth, 0 if targets_relu else int(sums))


def _build_candidates(
    graph: Graph, objective: MappingObjective, options: CompileOptions
) -> list[list[RewriteWitness]]:
    """Return the candidates within the weight limit, each followed by its high-effort variant.

    They are `graph` itself, its mapping with wide gates preserved, and its full mapping. Range
    assertions are preserved, so that they are still checked, unless the limit then cannot be met.
    """
    candidates: list[list[RewriteWitness]] = []
    with suppress(UnsupportedError):
        limited_graph = (
            enforce_max_weight(graph, graph.outputs, objective.max_weight)
            if objective.max_weight
            else graph
        )
        candidates.append([RewriteWitness(limited_graph, ())])
    for preserved_nodes in list_preserved_node_sets(graph, objective.max_weight):
        if candidates or preserved_nodes:
            with suppress(UnsupportedError):
                candidates.append(_map_region(graph, objective, options, preserved_nodes))
    return candidates or [_map_region(graph, objective, options, frozenset())]


def list_preserved_node_sets(graph: Graph, max_weight: int | None) -> list[frozenset[int]]:
    """Return the nodes to leave unmapped in each attempt: with the wide gates, then without."""
    wide_nodes = _find_wide_nodes(graph, max_weight)
    node_sets = [graph.asserted_nodes.union(wide_nodes)] if wide_nodes else []
    if sum(wide_nodes.values()) <= _MAX_BLASTED_WEIGHT_BITS:
        node_sets.append(graph.asserted_nodes)
    return node_sets


def _map_region(
    graph: Graph,
    objective: MappingObjective,
    options: CompileOptions,
    preserved_nodes: frozenset[int],
) -> list[RewriteWitness]:
    """Return the mappings of all Boolean logic of `graph` except `preserved_nodes`."""
    region = LogicRegion(graph, preserved_nodes)
    aig = blast_region(region)
    mapped = synthesize_network(aig, objective)
    networks = list(iter_optimized_networks(aig, mapped, objective))
    witnesses = [splice_mapping(region, network, objective) for network in networks]
    if networks[0] is not mapped and options.rewrites_cuts:
        # Removing levels widens gates, which may hide them from the cut rewriting that follows.
        witness = splice_mapping(region, mapped, objective)
        old_count, gate_count = _count_rewritten_gates(witness.graph, options)
        if (
            gate_count < old_count
            and gate_count < _count_rewritten_gates(witnesses[0].graph, options)[1]
        ):
            witnesses[0] = witness
    return witnesses


def _count_rewritten_gates(graph: Graph, options: CompileOptions) -> tuple[int, int]:
    """Return the gate count of the lowered `graph`, before and after cut rewriting."""
    if not options.to_threshold:
        graph = to_relu_network(to_integer_weight_graph(graph))
    return count_gates(graph), count_gates(rewrite_cuts(graph, AnalysisCache(graph), options)[0])


def blast_region(region: LogicRegion) -> DerivedAig:
    """Return the logic of `region` as an AIG."""
    blasted = blast_with_outputs(region.extract_logic())
    literals = {
        n: x for n in range(len(blasted.graph)) if (x := blasted.get_literal(n)) is not None
    }
    literals |= zip((out.node for out in blasted.graph.outputs), blasted.aig.outputs, strict=True)
    return DerivedAig(blasted.aig, None, literals, is_local=False)


def splice_mapping(
    region: LogicRegion, network: ThresholdNetwork, objective: MappingObjective
) -> RewriteWitness:
    """Return the witness of the circuit in which `network` replaces `region`."""
    nodes, outputs = region.splice_network(
        network, duplicate_output_gates=objective.minimizes_depth
    )
    result = enforce_max_weight(nodes, outputs, objective.max_weight, MAX_SUM_TERMS)
    return RewriteWitness(result, (), lemma=partial(prove_region, region, network))


def _find_wide_nodes(graph: Graph, max_weight: int | None) -> dict[int, int]:
    """Map each gate or sum that is too wide for cut matching to the bit size of its weights."""
    weight_bits = {}
    for index in np.flatnonzero(np.diff(graph.row_offsets) > MAX_CUT_SIZE).tolist():
        node = graph[index]
        magnitudes = set(map(abs, node.weights))
        low = node.bias + sum(weight for weight in node.weights if weight < 0)
        is_and_or = node.op == Op.STEP and magnitudes == {1} and low in (-1, -len(node.weights))
        if not is_and_or and (max_weight is None or max(magnitudes) <= max_weight):
            weight_bits[index] = sum(map(get_bit_size, node.weights))
    return weight_bits
