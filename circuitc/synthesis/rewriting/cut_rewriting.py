"""Cut rewriting: replaces four-input cones by smaller circuits from an NPN class database."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from circuitc.arithmetic import Number
from circuitc.ir.affine import AffineExpression, AffineRef, combine_terms, make_constant_ref
from circuitc.ir.dead_code import count_live_fanouts
from circuitc.ir.graph import GATE_OPS, INPUT_OPS, Graph, Node, Op
from circuitc.logic.npn import (
    NPN_INPUT_COUNT,
    NpnTransform,
    enumerate_npn_class,
    find_canonical_table,
)
from circuitc.passes.pass_manager import AnalysisCache, CompileOptions, PassResult
from circuitc.passes.rewriter import GraphRewriter

_MAX_CUTS_PER_NODE = 8  # those with the lowest leaf indices have priority
_MAX_CONE_SIZE = 48  # between a cut and its root

_Cut = frozenset[int]
# Each gate's weights on 1, the inputs and the gates before it, and then the read-out's.
_WeightRows = list[list[int]]


class CutReplacement(NamedTuple):
    """A database circuit, and the NPN transform that connects it to the `leaves` of a cut."""

    leaves: tuple[int, ...]
    weight_rows: _WeightRows
    transform: NpnTransform


def rewrite_cuts(graph: Graph, analyses: AnalysisCache, options: CompileOptions) -> PassResult:
    """Replace cones by database circuits with fewer gates. Depth may increase.

    `graph` must contain only the gate type that `options` selects, and so does the result.
    """
    use_relu = not options.to_threshold
    replacements = _select_replacements(
        graph, [interval.is_integer_within(0, 1) for interval in analyses.intervals], use_relu
    )
    if not replacements:
        return graph, ()
    rewriter = GraphRewriter(graph)
    for index, node in enumerate(graph):
        if index in replacements:
            _instantiate_replacement(rewriter, index, replacements[index], use_relu)
        else:
            rewriter.copy_node(index, node)
    return rewriter.build_result(
        remove_dead_nodes=True, required_intervals=analyses.tightened_intervals
    )


def _instantiate_replacement(
    rewriter: GraphRewriter, root: int, replacement: CutReplacement, use_relu: bool
) -> None:
    """Add the nodes of `replacement` to `rewriter` as the implementation of `root`."""
    leaves, rows, (order, negated, is_output_negated) = replacement
    bits = [
        *(rewriter.old_to_new[leaf] for leaf in leaves),
        *[make_constant_ref(0)] * NPN_INPUT_COUNT,
    ]
    signals: list[AffineRef] = [
        bits[k].scale_and_shift(-1, 1) if is_negated else bits[k]
        for k, is_negated in zip(order, negated, strict=True)
    ]

    def to_expression(row: list[int]) -> AffineExpression:
        return combine_terms(zip(signals, row[1:], strict=False), row[0])

    *hidden, output_row = rows if use_relu else rows[:-1]
    for row in hidden:
        signals.append(
            rewriter.add_node(Op.RELU if use_relu else Op.STEP, to_expression(row), root, "part")
        )
    expression = to_expression(output_row)
    if is_output_negated:
        expression = expression.scale_and_shift(-1, 1 if use_relu else -1)
    rewriter.add_node(
        Op.LINEAR if use_relu else Op.STEP, expression, root, None, (0, 1) if use_relu else None
    )


@cache
def _load_npn_database(use_relu: bool) -> dict[int, tuple[int, _WeightRows]]:
    """Map each class's canonical table to a member and its circuit.

    `benchmarks/minima.py classes` writes the file.
    """
    entries = json.loads(files(__package__).joinpath("npn_database.json").read_bytes())
    return {
        find_canonical_table(table): (table, rows)
        for kind, table, rows in entries
        if (kind == "relu") == use_relu
    }


@cache
def _look_up_circuit(table: int, use_relu: bool) -> tuple[_WeightRows, NpnTransform] | None:
    """Return the circuit for the class of `table`, and the transform that gives it `table`."""
    if table < 0 or not (entry := _load_npn_database(use_relu).get(find_canonical_table(table))):
        return None
    member, rows = entry
    return rows, enumerate_npn_class(member)[table]


def _select_replacements(
    graph: Graph, is_bit: Sequence[bool], use_relu: bool
) -> dict[int, CutReplacement]:
    """Select the best replacement for each root greedily, in reverse topological order."""
    nodes = list(graph)
    fanout_counts = count_live_fanouts(nodes, graph.outputs, sorted(graph.asserted_nodes))
    cuts, replacements = _enumerate_cuts(nodes, is_bit), {}
    for root in reversed(range(len(nodes))):
        if not (is_bit[root] and fanout_counts[root]) or nodes[root].is_asserted:
            continue
        if best := max(
            _iter_replacement_gains(nodes, fanout_counts, root, cuts[root], use_relu), default=None
        ):
            replacements[root] = best[1]
            for leaf in best[1].leaves:
                fanout_counts[leaf] += 1
            for index, remaining_fanouts in _dereference_cone(
                nodes, fanout_counts, root, frozenset()
            ).items():
                fanout_counts[index] = remaining_fanouts
    return replacements


def _iter_replacement_gains(
    nodes: Sequence[Node], fanout_counts: list[int], root: int, cuts: list[_Cut], use_relu: bool
) -> Iterator[tuple[int, CutReplacement]]:
    """Yield (gates saved, replacement) for each of `cuts` that has a positive gain."""
    for cut in cuts:
        mffc = [
            i
            for i, remaining_fanouts in _dereference_cone(nodes, fanout_counts, root, cut).items()
            if not remaining_fanouts
        ]
        gate_count = sum(nodes[index].op in GATE_OPS for index in (root, *mffc))
        leaves = tuple(sorted(cut))
        entry = (
            _look_up_circuit(_compute_truth_table(nodes, root, leaves), use_relu)
            if gate_count > 1
            else None
        )
        if entry and (gain := gate_count - len(entry[0]) + 1) > 0:
            yield gain, CutReplacement(leaves, *entry)


def _enumerate_cuts(nodes: Sequence[Node], is_bit: Sequence[bool]) -> list[list[_Cut]]:
    """Return priority cuts for each node: sets of at most four bit nodes that determine it."""
    cuts: list[list[_Cut]] = []
    for node in nodes:
        if node.op in INPUT_OPS or len(node.fanins) > _MAX_CONE_SIZE:
            cuts.append([])
            continue
        node_cuts = [_Cut()]
        for fanin in node.fanins:
            fanin_cuts = [_Cut([fanin]), *cuts[fanin]] if is_bit[fanin] else cuts[fanin]
            merged = {
                cut: None
                for a in node_cuts
                for b in fanin_cuts
                if len(cut := a | b) <= NPN_INPUT_COUNT
            }
            node_cuts = sorted(merged, key=lambda cut: (len(cut), max(cut, default=0)))[
                : 2 * _MAX_CUTS_PER_NODE
            ]
        cuts.append(
            sorted(node_cuts, key=lambda cut: (max(cut, default=0), sum(cut)))[:_MAX_CUTS_PER_NODE]
        )
    return cuts


def _dereference_cone(
    nodes: Sequence[Node], fanout_counts: list[int], root: int, cut: _Cut
) -> dict[int, int]:
    """Return the fan-out counts that change if `root` is removed, stopping at `cut`.

    The nodes whose count reaches 0 form the maximum fanout-free cone (MFFC).
    """
    remaining_fanouts: dict[int, int] = {}
    pending = [root]
    for index in pending:
        for fanin in nodes[index].fanins:
            if fanin not in cut:
                remaining_fanouts[fanin] = remaining_fanouts.get(fanin, fanout_counts[fanin]) - 1
                if not remaining_fanouts[fanin]:
                    pending.append(fanin)
    return remaining_fanouts


def _compute_truth_table(nodes: Sequence[Node], root: int, leaves: tuple[int, ...]) -> int:
    """Return the truth table of `root` over `leaves`, or -1 if the cone is too large."""
    cone = [root]
    for index in cone:
        cone += [s for s in nodes[index].fanins if s not in leaves and s not in cone]
        if len(cone) > _MAX_CONE_SIZE:
            return -1
    points = range(1 << NPN_INPUT_COUNT)
    values: dict[int, list[Number]] = {
        leaf: [point >> k & 1 for point in points] for k, leaf in enumerate(leaves)
    }
    for index in sorted(cone):
        node = nodes[index]
        sums = [node.bias] * len(points)
        for fanin, weight in node.iter_terms():
            sums = [z + weight * value for z, value in zip(sums, values[fanin], strict=True)]
        if node.op != Op.LINEAR:
            sums = [int(z >= 0) if node.op == Op.STEP else max(z, 0) for z in sums]
        values[index] = sums
    return sum((value >= 1) << point for point, value in enumerate(values[root]))
