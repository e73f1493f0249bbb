"""The counterpart of `GraphRewriter` for passes that are kernels, and the labels of both."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from circuitc.arithmetic import Number
from circuitc.ir.columns import (
    LINEAR,
    NO_RANGE,
    NodeColumns,
    RefArray,
    RefColumns,
    append_node,
    to_graph_fields,
    to_index_array,
)
from circuitc.ir.dead_code import mark_live_nodes
from circuitc.ir.graph import Graph, Role
from circuitc.ir.interned_column import InternedColumn, LabelColumn, to_object_array
from circuitc.ir.intervals import Interval
from circuitc.ir.labels import count_earlier_equals
from circuitc.passes.pass_manager import PassResult
from circuitc.proof.witness import RewriteWitness
from circuitc.support.columns import SparseVector, append_pair, append_repeated, clear_vector
from circuitc.support.kernel_state import Struct
from circuitc.support.limits import check_limit

# The role of a node that has the value of its origin. Other roles are indices of their names.
NO_ROLE = -1


class ColumnRewriter(Struct):
    """New nodes in topological order, each with the old node from which it derives and a role.

    `output_nodes` starts with the old node of each output, and the pass replaces it by the new one.
    """

    nodes: NodeColumns
    origins: list[int]
    roles: list[int]
    old_to_new: RefColumns
    output_nodes: list[int]

    materialized_nodes: list[int]
    terms: SparseVector

    @staticmethod
    def from_graph(graph: Graph) -> ColumnRewriter:
        return ColumnRewriter(output_nodes=[output.node for output in graph.outputs])


def emit_node(
    rewriter: ColumnRewriter,
    op: int,
    terms: SparseVector,
    bias: Number,
    origin: int,
    role: int,
    node_range: tuple[int, int, int],
) -> int:
    """Append a node whose `terms` are normalized and over new nodes, and return its index."""
    rewriter.origins.append(origin)
    rewriter.roles.append(role)
    return append_node(rewriter.nodes, op, terms, bias, node_range)


def materialize_outputs(rewriter: ColumnRewriter) -> None:
    """Follow `old_to_new` from each output, and add a sum unless that leads to a single node."""
    refs, outputs, new_nodes = (
        rewriter.old_to_new,
        rewriter.output_nodes,
        rewriter.materialized_nodes,
    )
    append_repeated(new_nodes, -1, len(refs.nodes))
    for output in range(len(outputs)):
        old = outputs[output]
        if refs.scales[old] == 1 and not refs.offsets[old]:
            new_nodes[old] = refs.nodes[old]
        elif new_nodes[old] < 0:
            clear_vector(rewriter.terms)
            if refs.scales[old]:
                append_pair(rewriter.terms, refs.nodes[old], refs.scales[old])
            new_nodes[old] = emit_node(
                rewriter, LINEAR, rewriter.terms, refs.offsets[old], old, NO_ROLE, (NO_RANGE, 0, 0)
            )
        outputs[output] = new_nodes[old]
    new_nodes.clear()


def build_column_result(
    graph: Graph,
    rewriter: ColumnRewriter,
    role_names: Sequence[str] = (),
    required_intervals: Mapping[int, Interval] | None = None,
    *,
    remove_dead_nodes: bool = False,
) -> PassResult:
    """Return the graph that `rewriter` has made of `graph`, and its witness.

    `remove_dead_nodes` drops the nodes that no output or range assertion depends on.
    """
    check_limit("nodes", len(rewriter.origins), "the network")
    check_limit("weights", len(rewriter.nodes.terms.keys), "the network")
    output_nodes = to_index_array(rewriter.output_nodes).tolist()
    result = Graph.from_columns(
        **to_graph_fields(rewriter.nodes),
        **derive_labels(graph, rewriter.origins, rewriter.roles, role_names),
        outputs=[
            output._replace(node=node)
            for output, node in zip(graph.outputs, output_nodes, strict=True)
        ],
        input_bounds=graph.input_bounds,
    )
    refs = RefArray(rewriter.old_to_new)
    if remove_dead_nodes:
        result = prune_dead_nodes(result, refs)
    return result, [RewriteWitness(result, refs, required_intervals or {})]


def prune_dead_nodes(graph: Graph, refs: RefArray) -> Graph:
    """Return `graph` without the nodes that no output or assertion needs, and renumber `refs`."""
    is_live = mark_live_nodes(graph, graph.asserted_nodes)
    new_indices = np.append(np.where(is_live, np.cumsum(is_live) - 1, -1), -1)
    refs.nodes = new_indices[refs.nodes]
    return graph.extract_subgraph(is_live)


def derive_labels(
    graph: Graph,
    origins: Sequence[int] | NDArray,
    role_ids: Sequence[int] | NDArray,
    role_names: Sequence[str],
) -> dict[str, Any]:
    """Return the fields `labels`, `roles` and `locations` for nodes that derive from `graph`.

    The first node of each origin with `NO_ROLE` inherits its label. Any other is labeled
    `label:role`, with a number if that is in use. The role of a repeated value is `again`.
    """
    origins, role_ids = to_index_array(origins), np.array(role_ids, dtype=np.int64)
    candidates = np.flatnonzero(role_ids == NO_ROLE)
    heirs = np.full(len(graph), len(origins))
    np.minimum.at(heirs, origins[candidates], candidates)
    role_ids[candidates[heirs[origins[candidates]] != candidates]] = len(role_names)

    labels, roles = graph.labels.select_rows(origins), graph.roles[origins]
    derived = np.flatnonzero((role_ids != NO_ROLE) & labels.is_labeled)
    if len(derived):
        suffixes = to_object_array(f":{name}" for name in (*role_names, "again"))
        labels = _append_suffixes(
            graph, labels, derived, origins[derived], InternedColumn(suffixes, role_ids[derived])
        )
        roles[derived[roles[derived] != Role.GENERATED]] = Role.AUXILIARY
    return {"labels": labels, "roles": roles, "locations": graph.locations.select_rows(origins)}


def _append_suffixes(
    graph: Graph,
    labels: LabelColumn,
    rows: NDArray,
    origins: NDArray,
    suffixes: InternedColumn[str],
) -> LabelColumn:
    """Add `suffixes` to the `rows` of `labels`, and the least number from 2 where that is in use.

    `origins` has the node of `graph` from which each of `rows` derives.
    """
    suffix_count = len(suffixes.values)
    ranks = count_earlier_equals(origins * suffix_count + suffixes.ids)
    codes, ending_ids = np.unique(ranks * suffix_count + suffixes.ids, return_inverse=True)
    endings = to_object_array(
        f"{suffixes.values[suffix_id]}{rank + 1 if rank else ''}"
        for rank, suffix_id in zip(*np.divmod(codes, suffix_count), strict=True)
    )
    result = labels.append_suffixes(rows, InternedColumn(endings, ending_ids))
    # Distinct endings of distinct labels can only collide with an old label that has a suffix.
    if len(set(endings)) == len(endings) and (
        not graph.labels.may_contain(":") or set(graph.labels).isdisjoint(result.to_array(rows))
    ):
        return result
    texts, used_labels, counts = list(labels), set(graph.labels), dict[str, int]()
    for row, suffix in zip(rows.tolist(), suffixes, strict=True):
        label = preferred = f"{texts[row]}{suffix}"
        while label in used_labels:
            counts[preferred] = count = counts.get(preferred, 1) + 1
            label = f"{preferred}{count}"
        used_labels.add(label)
        texts[row] = label
    return LabelColumn.from_items(texts)
