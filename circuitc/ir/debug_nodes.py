"""Debug nodes in arrays, and their translation to a derived graph."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from circuitc.ir.columns import list_row_terms, to_number_array
from circuitc.ir.graph import DebugInfo, Graph, Node, Op
from circuitc.ir.interned_column import InternedColumn, LabelColumn, to_object_array
from circuitc.support.errors import SourceLocation

_OPS = tuple(Op)
_EMPTY_STEM = to_object_array([""])  # A column needs a stem even if no node has a label.


@dataclass(frozen=True, eq=False)
class DebugNodes(Sequence[Node]):
    """A list of debug nodes in compressed sparse row form, like that of `Graph`.

    `weights` and `biases` are int64 or hold exact numbers. `locations` is None if no node has one.
    """

    ops: NDArray[np.uint8]
    row_offsets: NDArray[np.int64]
    fanins: NDArray[np.int32]
    weights: NDArray[Any]
    biases: NDArray[Any]
    labels: LabelColumn
    locations: InternedColumn[SourceLocation | None] | None = None

    @staticmethod
    def from_nodes(nodes: Sequence[Node]) -> DebugNodes:
        if isinstance(nodes, DebugNodes):
            return nodes
        return DebugNodes(
            np.array([node.op for node in nodes], np.uint8),
            np.cumsum([0, *(len(node.fanins) for node in nodes)]),
            np.fromiter(chain.from_iterable(node.fanins for node in nodes), np.int32),
            to_number_array([weight for node in nodes for weight in node.weights]),
            to_number_array([node.bias for node in nodes]),
            LabelColumn.from_items(node.label for node in nodes),
            InternedColumn.from_items(node.location for node in nodes),
        )

    def __len__(self) -> int:
        return len(self.ops)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return [self[i] for i in index]
        terms = slice(*self.row_offsets[index : index + 2])
        return self._make_node(index, self.fanins[terms].tolist(), self.weights[terms].tolist())

    def __iter__(self) -> Iterator[Node]:
        fanins, weights = self.fanins.tolist(), self.weights.tolist()
        for index, (first, last) in enumerate(pairwise(self.row_offsets.tolist())):
            yield self._make_node(index, fanins[first:last], weights[first:last])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def _make_node(self, index: int, fanins: Iterable[int], weights: Iterable[Any]) -> Node:
        return Node(
            _OPS[self.ops.item(index)],
            tuple(fanins),
            tuple(weights),
            self.biases.item(index),
            label=self.labels[index],
            location=self.locations[index] if self.locations else None,
        )


class NodeValues(NamedTuple):
    """For each node of one graph, its value scale·node + offset in another graph.

    A constant has the scale 0. An unknown value has the node -1 and another scale.
    """

    nodes: NDArray[np.int64]
    scales: NDArray[Any]
    offsets: NDArray[Any]

    def select_unknown(self) -> NDArray[np.bool_]:
        return (self.nodes < 0) & (self.scales != 0)


def rebuild_debug_nodes(
    old: Graph,
    debug_nodes: DebugNodes,
    is_named: NDArray[np.bool_],
    old_to_new: NodeValues,
    first_index: int,
    copyable_ops: Sequence[Op],
) -> DebugInfo:
    """Return debug nodes, numbered from `first_index`, for the nodes that `is_named` selects.

    `is_named` covers the nodes of `old` followed by its `debug_nodes`. A node without a value in
    `old_to_new` is copied if its operation is in `copyable_ops`. Otherwise the names that depend on
    it are optimized away.
    """
    ops = np.append(old.ops, debug_nodes.ops)
    row_offsets = np.append(old.row_offsets, debug_nodes.row_offsets[1:] + len(old.fanins))
    fanins = np.append(old.fanins, debug_nodes.fanins)
    is_unknown = np.append(old_to_new.select_unknown(), np.ones(len(debug_nodes), bool))
    is_copyable = is_unknown & np.isin(ops, copyable_ops)
    is_copyable[list(old.trainable_nodes)] = False

    fanouts = np.repeat(np.arange(len(ops), dtype=np.int32), np.diff(row_offsets))
    is_edge = is_copyable[fanouts] & is_unknown[fanins]
    is_needed = _mark_reachable(is_named, fanouts[is_edge][::-1], fanins[is_edge][::-1])
    is_lost = _mark_reachable(is_unknown & ~is_copyable, fanins[is_edge], fanouts[is_edge])
    del fanouts, is_edge
    rows = np.flatnonzero(is_needed & ~is_lost)

    # A node with a value becomes a sum with one term, itself. Such terms follow all others.
    is_alias = ~is_unknown[rows]
    aliases = rows[is_alias]
    starts, sizes = row_offsets[rows], np.diff(row_offsets)[rows]
    starts[is_alias], sizes[is_alias] = np.arange(len(aliases)) + len(fanins), 1
    terms = list_row_terms(starts, sizes)
    constants = to_number_array(old.constants)
    weights = np.concatenate(
        [constants[old.weight_ids], debug_nodes.weights, np.ones(len(aliases), np.int64)]
    )[terms]
    biases = np.append(constants[old.bias_ids], debug_nodes.biases)[rows]
    biases[is_alias] = 0
    fanins, term_rows = np.append(fanins, aliases)[terms], np.repeat(np.arange(len(rows)), sizes)

    is_known = ~is_unknown[fanins]
    known_fanins, new_fanins = fanins[is_known], first_index + rows.searchsorted(fanins)
    new_fanins[is_known] = old_to_new.nodes[known_fanins]
    scales, offsets = old_to_new.scales[known_fanins], old_to_new.offsets[known_fanins]
    if not _is_int64_safe(weights, biases, scales, offsets):
        weights, biases, scales, offsets = (
            numbers.astype(object) for numbers in (weights, biases, scales, offsets)
        )
    np.add.at(biases, term_rows[is_known], weights[is_known] * offsets)
    weights[is_known] *= scales
    term_rows, new_fanins, weights = _merge_terms(term_rows, new_fanins, weights)

    stem_ids = np.maximum(np.cumsum(is_named[rows], dtype=np.int32) - 1, 0)
    stems = np.append(render_labels(old, debug_nodes, is_named & ~is_lost), _EMPTY_STEM)
    nodes = DebugNodes(
        np.where(is_alias, np.uint8(Op.LINEAR), ops[rows]),
        term_rows.searchsorted(np.arange(len(rows) + 1)),
        new_fanins.astype(np.int32),
        to_number_array(weights),
        to_number_array(biases),
        LabelColumn(is_named[rows], InternedColumn(stems, stem_ids)),
    )
    return DebugInfo(nodes, render_labels(old, debug_nodes, is_named & is_lost).tolist())


def mark_labeled_nodes(graph: Graph, debug_nodes: DebugNodes) -> NDArray[np.bool_]:
    """Return which have a label, among the nodes of `graph` followed by its `debug_nodes`."""
    return np.append(graph.labels.is_labeled, debug_nodes.labels.is_labeled)


def render_labels(
    graph: Graph, debug_nodes: DebugNodes, mask: NDArray[np.bool_]
) -> NDArray[np.object_]:
    """Return the labels that `mask` selects among the nodes of `graph` and its `debug_nodes`."""
    return np.append(
        graph.labels.to_array(mask[: len(graph)]), debug_nodes.labels.to_array(mask[len(graph) :])
    )


def _mark_reachable(
    is_root: NDArray[np.bool_], sources: NDArray[np.int32], targets: NDArray[np.int32]
) -> NDArray[np.bool_]:
    """Return `is_root` with the nodes that it reaches by edges that are in topological order."""
    is_marked = bytearray(is_root.data)
    for source, target in zip(sources.data, targets.data, strict=True):
        if is_marked[source]:
            is_marked[target] = True
    return np.frombuffer(is_marked, bool)


def _merge_terms(rows: NDArray, fanins: NDArray, weights: NDArray) -> tuple[NDArray, ...]:
    """Sort the terms of each row, add those with equal fan-ins, and drop the zero weights."""
    keys = rows << 32 | fanins + 1
    if (np.diff(keys) <= 0).any():
        order = keys.argsort(kind="stable")
        firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        weights = np.add.reduceat(weights[order], firsts)
        rows, fanins = rows[order[firsts]], fanins[order[firsts]]
    is_nonzero = weights.astype(bool)
    return rows[is_nonzero], fanins[is_nonzero], weights[is_nonzero]


def _is_int64_safe(weights: NDArray, *others: NDArray) -> bool:
    """Return whether int64 holds any sum of `weights` times `others`, plus one of `others`."""
    if any(numbers.dtype == object for numbers in (weights, *others)):
        return False
    max_weight, *max_others = (int(abs(numbers).max(initial=1)) for numbers in (weights, *others))
    return (len(weights) + 1) * max_weight * max(max_others) < 1 << 63
