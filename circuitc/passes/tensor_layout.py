"""Arranges a ReLU network as a tensor file stores it: in layers, with one node per weight row.

The dense layout is a chain of matrices, so shared sums are inlined. The sparse layout keeps shared
sums and skip connections. Its layers list the fan-ins of each unit, so that a sum which is known to
be small is computed before it is scaled.
"""

import copy
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from circuitc.analysis.measures import compute_levels
from circuitc.analysis.sum_inlining import SumInliner
from circuitc.arithmetic import normalize_number
from circuitc.ir.columns import (
    LINEAR,
    NO_RANGE,
    RELU,
    NodeColumns,
    RefArray,
    count_kernel_items,
    to_index_array,
    to_node_columns,
)
from circuitc.ir.dead_code import mark_live_nodes
from circuitc.ir.graph import GATE_OPS, Graph, GraphOutput, Op, Role
from circuitc.ir.intervals import GraphIntervals, IntervalColumns, append_interval, bound_terms
from circuitc.passes.pass_manager import AnalysisCache, CompileOptions, PassResult
from circuitc.proof.inlining_lemma import InliningLemma
from circuitc.proof.witness import RewriteWitness
from circuitc.support.columns import SparseVector, load_row
from circuitc.support.kernel import Kernel
from circuitc.support.kernel_state import Struct
from circuitc.support.limits import check_limit

# Each sum in a chain takes one layer, so sums are merged up to this fan-in.
_MAX_MERGED_FANIN = 64

type _Mask = NDArray[np.bool_]


class TensorLayout(NamedTuple):
    """A `graph` whose nodes are as they are stored, and the node indices of each layer by name.

    The mask `inlined_sums` has been inlined into the mask `changed_nodes`. A dense layout also has
    a read-out, whose rows are the outputs.
    """

    graph: Graph
    inlined_sums: _Mask
    changed_nodes: _Mask
    name: str
    layers: dict[str, list[int]]
    readout_nodes: list[int]

    def list_computed_nodes(self) -> list[int]:
        """Return the indices of the nodes that a runtime computes, in order."""
        sums = [index for index in self.readout_nodes if self.graph.ops[index] == Op.LINEAR]
        return [*chain.from_iterable(self.layers.values()), *sums]


def is_layered(graph: Graph) -> bool:
    """Return whether each layer reads only the previous one, and the outputs only the last."""
    levels, fan_ins = compute_levels(graph), np.diff(graph.row_offsets)
    required_levels = np.repeat(levels - np.isin(graph.ops, GATE_OPS), fan_ins)
    output_nodes = np.array([output.node for output in graph.outputs], dtype=np.intp)
    used_nodes = np.append(graph.fanins, output_nodes).astype(np.intp)
    required_levels = np.append(required_levels, [levels.max(initial=0)] * len(output_nodes))
    is_constant = (graph.ops == Op.LINEAR) & (fan_ins == 0)
    return bool(((levels[used_nodes] == required_levels) | is_constant[used_nodes]).all())


def plan_dense_layout(layered: Graph) -> TensorLayout:
    """Return the chain of matrices of a graph that satisfies `is_layered`."""
    output_nodes = [output.node for output in layered.outputs]
    is_computed = np.isin(layered.ops, GATE_OPS)
    is_computed[output_nodes] = True
    sums = layered.ops == Op.LINEAR
    stored, changed_nodes = _inline_into_nodes(layered, sums, is_computed, "the dense layout")
    units = np.flatnonzero(mark_live_nodes(stored) & np.isin(stored.ops, GATE_OPS))
    levels = compute_levels(layered)
    layers = {f"relu{levels[group[0]]}": group for group in _group_nodes(units, levels)}
    return TensorLayout(stored, sums, changed_nodes, "dense", layers, output_nodes)


def plan_sparse_layout(graph: Graph, intervals: GraphIntervals, merge_sums: bool) -> TensorLayout:
    """Return layers whose units have similar fan-ins, so that little padding is needed.

    `merge_sums` inlines short sums into later sums. That saves layers, but may increase magnitudes.
    """
    stored = graph
    is_merged, changed_nodes = np.zeros((2, len(graph)), dtype=bool)
    if merge_sums:
        is_merged, is_short = _select_sums_to_merge(graph, intervals)
        stored, changed_nodes = _inline_into_nodes(graph, is_merged, is_short, "the sparse layout")
    stages = _STAGE_KERNEL.run(
        _Stages(ops=stored.ops, row_offsets=stored.row_offsets, fanins=stored.fanins),
        len(stored) + len(stored.fanins),
    )
    levels, chain_lengths = to_index_array(stages.levels), to_index_array(stages.chain_lengths)
    units = np.flatnonzero(mark_live_nodes(stored) & (levels + chain_lengths > 0))
    _, width_classes = np.frexp(np.diff(stored.row_offsets) - 1)  # This is the bit length.
    layers = {
        f"{'sum' if chain_lengths[group[0]] else 'relu'}{number}": group
        for number, group in enumerate(_group_nodes(units, levels, chain_lengths, width_classes), 1)
    }
    return TensorLayout(stored, is_merged, changed_nodes, "sparse", layers, [])


def _group_nodes(nodes: NDArray, *keys: NDArray) -> list[list[int]]:
    """Group the ascending `nodes` by `keys`, which are indexed by node, in order of those keys."""
    nodes = nodes[np.lexsort([key[nodes] for key in reversed(keys)])]
    starts = np.flatnonzero(np.any([np.diff(key[nodes]) for key in keys], axis=0)) + 1
    return [group.tolist() for group in np.split(nodes, starts) if len(group)]


class _Stages(Struct):
    """A node's stage is its level of ReLU units, and the length of the chain of sums after that."""

    ops: list[int]
    row_offsets: list[int]
    fanins: list[int]
    levels: list[int]
    chain_lengths: list[int]


def _compute_stages(state: _Stages) -> None:
    """Give each node a stage that is later than those of its fan-ins."""
    levels, chain_lengths = state.levels, state.chain_lengths
    for index in range(len(state.ops)):
        level, length = 0, 0
        for term in range(state.row_offsets[index], state.row_offsets[index + 1]):
            fanin = state.fanins[term]
            if levels[fanin] > level or (levels[fanin] == level and chain_lengths[fanin] > length):
                level, length = levels[fanin], chain_lengths[fanin]
        if state.ops[index] == RELU:
            level, length = level + 1, 0
        elif state.ops[index] == LINEAR:
            length += 1
        levels.append(level)
        chain_lengths.append(length)


_STAGE_KERNEL = Kernel(_compute_stages, item_seconds=2e-7, compile_seconds=0.3)


class _SumSelection(Struct):
    nodes: NodeColumns
    intervals: IntervalColumns
    terms: SparseVector
    term_counts: list[int]  # The number of terms that a node contributes to a sum that reads it.
    merged_sums: list[int]
    short_sums: list[int]


def _select_sums_to_merge(graph: Graph, intervals: GraphIntervals) -> tuple[_Mask, _Mask]:
    """Return masks of the sums to inline, and of the sums that stay short after inlining.

    A sum is not inlined if its interval is tighter than its terms imply.
    """
    state = _SumSelection(nodes=to_node_columns(graph), intervals=intervals.columns)
    state = _SUM_SELECTION_KERNEL.run(state, count_kernel_items(graph))
    is_merged, is_short = np.zeros((2, len(graph)), dtype=bool)
    is_merged[to_index_array(state.merged_sums)] = True
    is_short[to_index_array(state.short_sums)] = True
    return is_merged, is_short


def _classify_sums(state: _SumSelection) -> None:
    nodes, intervals = state.nodes, state.intervals
    for index in range(len(nodes.ops)):
        state.term_counts.append(1)
        if nodes.ops[index] != LINEAR:
            continue
        load_row(state.terms, nodes.terms, index)
        term_count = 0
        for term in range(len(state.terms.keys)):
            term_count += state.term_counts[state.terms.keys[term]]
        if term_count > _MAX_MERGED_FANIN:
            continue
        state.short_sums.append(index)
        if nodes.range_kinds[index] == NO_RANGE:
            lo, hi, denominator = bound_terms(intervals, state.terms, nodes.biases[index])
            has_same_bounds = lo == intervals.los[index] and hi == intervals.his[index]
            if has_same_bounds and denominator == intervals.denominators[index]:
                state.merged_sums.append(index)
                state.term_counts[index] = term_count


_SUM_SELECTION_KERNEL = Kernel(_classify_sums, item_seconds=4e-7, compile_seconds=0.5)


def _inline_into_nodes(
    graph: Graph, sums: _Mask, targets: _Mask, description: str
) -> tuple[Graph, _Mask]:
    """Return `graph` with the mask `sums` inlined into `targets`, and a mask of changed nodes."""
    inliner = SumInliner(graph, sums)
    is_changed = targets & inliner.has_inlined_fanin
    changed = np.flatnonzero(is_changed)
    if not len(changed):
        return graph, is_changed
    check_limit("weights", int(inliner.term_counts[changed].sum()), description)
    rows = inliner.compute_inlined_rows(changed)
    weights, biases = rows.weights.tolist(), [inliner.biases[index] for index in changed.tolist()]
    constant_ids = dict(zip(dict.fromkeys([*graph.constants, *weights, *biases]), count()))
    weight_ids = np.array([*map(constant_ids.__getitem__, weights)], dtype=np.int32)
    to_constant_id = np.array([*map(constant_ids.__getitem__, graph.constants)], dtype=np.int32)
    bias_ids = to_constant_id[graph.bias_ids]
    bias_ids[changed] = [*map(constant_ids.__getitem__, biases)]
    owners = np.arange(len(graph)).repeat(np.diff(graph.row_offsets))
    is_kept = ~is_changed[owners]
    terms = _sort_terms(
        len(graph),
        np.append(owners[is_kept], changed.repeat(np.diff(rows.row_offsets))),
        np.append(graph.fanins[is_kept], rows.fanins),
        np.append(to_constant_id[graph.weight_ids[is_kept]], weight_ids),
    )
    constants = tuple(map(normalize_number, constant_ids))
    return copy.replace(graph, **terms, bias_ids=bias_ids, constants=constants), is_changed


def _sort_terms(
    node_count: int, owners: NDArray, fanins: NDArray, weight_ids: NDArray
) -> dict[str, Any]:
    """Return the CSR fields of a graph for the terms, each of which belongs to its owner."""
    order = np.argsort(owners * node_count + fanins, kind="stable")
    return {
        "row_offsets": np.append(0, np.cumsum(np.bincount(owners, minlength=node_count))),
        "fanins": fanins[order],
        "weight_ids": weight_ids[order],
    }


def apply_layout(
    graph: Graph,
    analyses: AnalysisCache,
    options: CompileOptions,
    *,
    layout: TensorLayout,
    with_ranges: bool,
) -> PassResult:
    """Rebuild `graph` from its inputs, the layers of `layout` and the nontrivial read-out rows.

    With `with_ranges`, a node declares its range if interval arithmetic on the weights cannot
    derive it.
    """
    stored, outputs = layout.graph, []
    new_to_old = [*graph.inputs, *chain.from_iterable(layout.layers.values())]
    old_to_new = dict(zip(new_to_old, count()))
    for output in graph.outputs:
        index, node = output.node, stored[output.node]
        if index not in old_to_new and (node.weights, node.bias) == ((1,), 0):
            index = node.fanins[0]
        outputs.append(output._replace(node=old_to_new.get(index, len(new_to_old))))
        if index not in old_to_new:
            new_to_old.append(index)
    result = _select_nodes(stored, new_to_old, outputs)
    if with_ranges:
        ranges = _find_underivable_ranges(result, analyses.graph_intervals.columns, new_to_old)
        result = result.with_declared_ranges(ranges)
    refs = RefArray.from_nodes(_invert_order(np.array(new_to_old, dtype=np.int64), len(graph)))
    changed = np.where(layout.changed_nodes[new_to_old], new_to_old, -1).tolist()
    lemma = InliningLemma(graph, layout.inlined_sums, changed)
    return result, [RewriteWitness(result, refs, analyses.tightened_intervals, lemma)]


def _invert_order(order: NDArray[np.int64], node_count: int) -> NDArray[np.int32]:
    """Return the first position of each node in `order`, or -1."""
    positions = np.full(node_count, -1, dtype=np.int32)
    distinct, first_positions = np.unique(order, return_index=True)
    positions[distinct] = first_positions
    return positions


def _select_nodes(graph: Graph, new_to_old: list[int], outputs: list[GraphOutput]) -> Graph:
    """Return the nodes `new_to_old` of `graph`, with no ranges. A repeated node has no label."""
    order = np.array(new_to_old, dtype=np.int64)
    old_to_new = _invert_order(order, len(graph))
    is_first = old_to_new[order] == np.arange(len(order))
    counts = np.diff(graph.row_offsets)[order]
    owners = np.arange(len(order)).repeat(counts)
    terms = np.arange(len(owners)) + (graph.row_offsets[order + 1] - np.cumsum(counts))[owners]
    used_ids, ids = np.unique(
        np.append(graph.bias_ids[order], graph.weight_ids[terms]), return_inverse=True
    )
    labels = np.array(tuple(graph.labels), dtype=object)[order]
    return Graph.from_columns(
        **_sort_terms(len(order), owners, old_to_new[graph.fanins[terms]], ids[len(order) :]),
        ops=graph.ops[order],
        bias_ids=ids[: len(order)],
        constants=[graph.constants[index] for index in used_ids.tolist()],
        labels=np.where(is_first, labels, np.array(None)).tolist(),
        roles=np.where(is_first, graph.roles[order], Role.USER),
        locations=map(graph.locations.__getitem__, new_to_old),
        declared_ranges={},
        outputs=outputs,
        input_bounds=graph.input_bounds,
    )


class _RangeSearch(Struct):
    nodes: NodeColumns
    new_to_old: list[int]
    old_intervals: IntervalColumns
    implied_intervals: IntervalColumns
    terms: SparseVector
    ranged_nodes: list[int]


def _find_underivable_ranges(
    graph: Graph, old_intervals: IntervalColumns, new_to_old: list[int]
) -> dict[int, tuple[int, int]]:
    """Return the integer `old_intervals` that interval arithmetic on `graph` does not imply."""
    order = to_index_array(new_to_old)
    state = _RangeSearch(
        nodes=to_node_columns(graph), new_to_old=order, old_intervals=old_intervals
    )
    nodes = to_index_array(_RANGE_KERNEL.run(state, count_kernel_items(graph)).ranged_nodes)
    columns: Any = old_intervals
    bounds = zip(
        columns.los[order[nodes]].tolist(), columns.his[order[nodes]].tolist(), strict=True
    )
    return dict(zip(nodes.tolist(), bounds, strict=True))


def _select_ranged_nodes(state: _RangeSearch) -> None:
    nodes, old, implied = state.nodes, state.old_intervals, state.implied_intervals
    for index in range(len(nodes.ops)):
        load_row(state.terms, nodes.terms, index)
        preactivation = bound_terms(implied, state.terms, nodes.biases[index])
        append_interval(implied, nodes.ops[index], (NO_RANGE, 0, 0), preactivation)
        old_index = state.new_to_old[index]
        if old.denominators[old_index] != 1:
            continue
        lo, hi = old.los[old_index], old.his[old_index]
        if implied.denominators[index] != 1 or implied.los[index] < lo or implied.his[index] > hi:
            implied.los[index], implied.his[index], implied.denominators[index] = lo, hi, 1
            state.ranged_nodes.append(index)


_RANGE_KERNEL = Kernel(_select_ranged_nodes, item_seconds=6e-7, compile_seconds=0.6)
