"""Rewrites a few nodes of a graph, and copies the others with array operations."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from circuitc.ir.affine import AffineExpression
from circuitc.ir.columns import (
    NodeColumns,
    RefColumns,
    list_row_terms,
    to_node_columns,
    to_number_array,
)
from circuitc.ir.graph import Graph, Op
from circuitc.ir.intervals import Interval
from circuitc.passes.column_rewriter import NO_ROLE, ColumnRewriter, build_column_result
from circuitc.passes.pass_manager import PassResult
from circuitc.support.columns import SparseRows


def replace_expressions(
    graph: Graph,
    expressions: Mapping[int, AffineExpression],
    new_sums: Sequence[tuple[int, AffineExpression]],
    required_intervals: Mapping[int, Interval],
) -> PassResult:
    """Give each node in `expressions` that sum, which must keep its value, and remove dead nodes.

    Each of `new_sums` is an old node and a sum of old nodes, which is inserted before that node.
    They must be in ascending order. An expression reads new sum i as the node `len(graph)` + i.
    """
    old, old_count = to_node_columns(graph), len(graph)
    added = [expression for _, expression in new_sums] + list(expressions.values())
    # The rows of the old nodes are followed by those of `added`. `rows` selects the new nodes'.
    lengths = np.append(np.diff(graph.row_offsets), [len(row.fanins) for row in added])
    lengths = lengths.astype(np.int64)
    fanins = np.append(graph.fanins, np.fromiter(chain(*(row.fanins for row in added)), np.int32))
    weights = np.append(
        np.asarray(old.terms.values), to_number_array([w for row in added for w in row.weights])
    )
    biases = np.append(np.asarray(old.biases), to_number_array([row.bias for row in added]))

    sum_origins = np.array([origin for origin, _ in new_sums], dtype=np.int64)
    rows = np.insert(np.arange(old_count), sum_origins, old_count + np.arange(len(new_sums)))
    is_new_sum, new_indices = rows >= old_count, np.argsort(rows)
    rows[new_indices[list(expressions)]] = len(rows) + np.arange(len(expressions))
    offsets = np.append(0, np.cumsum(lengths[rows]))
    row_starts = (np.cumsum(lengths) - lengths)[rows]
    terms = list_row_terms(row_starts, lengths[rows])

    nodes = NodeColumns(
        ops=np.insert(graph.ops, sum_origins, Op.LINEAR),
        terms=SparseRows(offsets=offsets, keys=new_indices[fanins[terms]], values=weights[terms]),
        biases=biases[rows],
        range_kinds=np.insert(old.range_kinds, sum_origins, 0),
        range_los=np.insert(old.range_los, sum_origins, 0),
        range_his=np.insert(old.range_his, sum_origins, 0),
    )
    rewriter = ColumnRewriter(
        nodes=nodes,
        origins=np.insert(np.arange(old_count), sum_origins, sum_origins),
        roles=np.where(is_new_sum, 0, NO_ROLE),
        old_to_new=RefColumns(
            nodes=new_indices[:old_count],
            scales=np.ones(old_count, dtype=np.int64),
            offsets=np.zeros(old_count, dtype=np.int64),
        ),
        output_nodes=new_indices[[output.node for output in graph.outputs]],
    )
    return build_column_result(graph, rewriter, ["sum"], required_intervals, remove_dead_nodes=True)
