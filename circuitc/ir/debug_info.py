"""Keeps every named signal of a source traceable in the graphs that are derived from it."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from circuitc.ir.affine import AffineRef
from circuitc.ir.columns import RefArray, to_number_array
from circuitc.ir.debug_nodes import (
    DebugNodes,
    NodeValues,
    mark_labeled_nodes,
    rebuild_debug_nodes,
    render_labels,
)
from circuitc.ir.graph import DebugInfo, Graph, Op, Role
from circuitc.ir.interned_column import to_object_array
from circuitc.ir.labels import index_labels
from circuitc.support.garbage_collection import pause_gc

_UNKNOWN_VALUE = AffineRef(-1)


class LazyDebugInfo:
    """Debug info that is computed on first use, since most runs never need it."""

    def __call__(self) -> DebugInfo:
        return self._debug_info

    def __getstate__(self) -> dict[str, Any]:
        return {"_debug_info": self._debug_info}

    @cached_property
    def _debug_info(self) -> DebugInfo:
        with pause_gc():
            return self._compute_debug_info()

    def _compute_debug_info(self) -> DebugInfo:
        raise NotImplementedError


def propagate_debug_info(old: Graph, new: Graph, refs: Sequence[AffineRef | None] = ()) -> Graph:
    """Return `new` with debug info for the named signals of `old` that its nodes lack.

    `refs` gives the value of each node of `old` in terms of a node of `new`, or None if unknown.
    """
    if new is old:
        return new
    return new.with_metadata(debug_info=_PropagatedDebugInfo(old, new, refs))


class _PropagatedDebugInfo(LazyDebugInfo):
    """The debug info of the graph that a pass derived from `old`."""

    def __init__(self, old: Graph, new: Graph, refs: Sequence[AffineRef | None]) -> None:
        self._arguments = old, new, refs

    def _compute_debug_info(self) -> DebugInfo:
        old, new, refs = self._arguments
        debug_info = old.debug_info()
        debug_nodes = DebugNodes.from_nodes(debug_info.nodes)
        is_labeled = mark_labeled_nodes(old, debug_nodes)
        is_named = is_labeled.copy()
        is_named[: len(old)] &= old.roles == Role.USER
        # A node with the same label in the new graph has the same value, and keeps the name.
        is_named[is_named] = (
            _find_labels(new, render_labels(old, debug_nodes, is_named).tolist()) < 0
        )
        if not is_named.any():
            del self._arguments
            return DebugInfo((), debug_info.optimized_away)
        old_to_new = _to_node_values(refs, len(old))
        is_unknown = np.append(old_to_new.select_unknown(), np.zeros(len(debug_nodes), bool))
        if is_unknown[debug_nodes.fanins].any() or (is_unknown & is_named).any():
            is_queried = is_unknown & is_labeled
            queries = render_labels(old, debug_nodes, is_queried).tolist()
            old_to_new.nodes[is_queried[: len(old)]] = _find_labels(new, queries)
        nodes, newly_lost = rebuild_debug_nodes(
            old, debug_nodes, is_named, old_to_new, len(new), (Op.LINEAR,)
        )
        del self._arguments
        return DebugInfo(nodes, [*debug_info.optimized_away, *newly_lost])


def _to_node_values(refs: Sequence[AffineRef | None], node_count: int) -> NodeValues:
    """Return `refs` as arrays of length `node_count`. The array of nodes is a new one."""
    if isinstance(refs, RefArray):
        is_missing = (refs.nodes < 0) & (refs.scales != 0)
        return NodeValues(refs.nodes.copy(), refs.scales, np.where(is_missing, 0, refs.offsets))
    known_refs = [ref or _UNKNOWN_VALUE for ref in refs]
    known_refs += [_UNKNOWN_VALUE] * (node_count - len(refs))
    nodes, scales, offsets = to_object_array(chain.from_iterable(known_refs)).reshape(-1, 3).T
    return NodeValues(nodes.astype(np.int64), to_number_array(scales), to_number_array(offsets))


def _find_labels(graph: Graph, queries: list[str]) -> NDArray[np.int64]:
    """Return the node of `graph` with each label in `queries`, or -1 where there is none."""
    indices = index_labels(graph, queries)
    return np.fromiter(map(indices.get, queries, repeat(-1)), np.int64, len(queries))
