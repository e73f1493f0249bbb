"""Finds the nodes that a pass left unchanged, so that a certificate need not restate them."""

import numpy as np
from numpy.typing import NDArray

from circuitc.ir.columns import RefArray
from circuitc.ir.graph import Graph


def find_unchanged_nodes(old: Graph, new: Graph, refs: RefArray) -> NDArray[np.int64]:
    """Return for each node of `new` the index of the same node in `old`, or -1.

    Two nodes are the same if `refs` maps one to the other, and they have the same operation, bias,
    range, and weights on corresponding fan-ins. Only nodes that keep their order are returned. This
    is a hint: the checker relates the first graph to the last, whatever stands between them.
    """
    old_to_new = np.full(len(old), -1)
    old_to_new[: len(refs)] = np.where((refs.scales == 1) & (refs.offsets == 0), refs.nodes, -1)
    constant_ids = {constant: index for index, constant in enumerate(new.constants)}
    to_new_id = np.array([constant_ids.get(constant, -1) for constant in old.constants])
    sources = np.flatnonzero(old_to_new >= 0)
    targets = old_to_new[sources]
    counts = np.diff(old.row_offsets)[sources]
    is_same = (
        (old.ops[sources] == new.ops[targets])
        & (to_new_id[old.bias_ids[sources]] == new.bias_ids[targets])
        & (counts == np.diff(new.row_offsets)[targets])
    )
    sources, targets, counts = sources[is_same], targets[is_same], counts[is_same]
    rows = np.arange(len(sources)).repeat(counts)
    columns = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    old_terms = old.row_offsets[sources][rows] + columns
    new_terms = new.row_offsets[targets][rows] + columns
    is_different = (old_to_new[old.fanins[old_terms]] != new.fanins[new_terms]) | (
        to_new_id[old.weight_ids[old_terms]] != new.weight_ids[new_terms]
    )
    is_same = np.bincount(rows[is_different], minlength=len(sources)) == 0
    new_to_old = np.full(len(new), -1)
    new_to_old[targets[is_same]] = sources[is_same]
    old_indices = new_to_old.tolist()
    for index, bounds in new.declared_ranges.items():
        if old.declared_ranges.get(old_indices[index]) != bounds:
            new_to_old[index] = -1
    return np.where(new_to_old == np.maximum.accumulate(new_to_old), new_to_old, -1)
