"""Operations on whole columns of node labels."""

from collections.abc import Iterable, Iterator
from itertools import compress, count, repeat
from operator import contains

import numpy as np
from numpy.typing import NDArray

from circuitc.ir.graph import Graph, Role
from circuitc.ir.interned_column import (
    InternedColumn,
    LabelColumn,
    mark_present,
    pack_strings,
    to_object_array,
)


def mark_unique_hashes(labels: Iterable[object]) -> NDArray[np.bool_]:
    """Return a mask of the `labels` whose hash no other has. Such a label occurs only once."""
    hashes = np.fromiter(map(hash, labels), np.int64)
    ordered = np.sort(hashes)
    return ~np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]])


def count_earlier_equals(keys: NDArray) -> NDArray[np.int64]:
    """Return for each of `keys` the number of earlier keys that equal it."""
    order = keys.argsort(kind="stable")
    sorted_keys, positions = keys[order], np.arange(len(keys))
    is_first = np.append(True, sorted_keys[1:] != sorted_keys[:-1])[: len(keys)]
    ranks = np.empty(len(keys), np.int64)
    ranks[order] = positions - np.maximum.accumulate(np.where(is_first, positions, 0))
    return ranks


def make_labels_unique(stems: list[str | None], stem_ids: NDArray[np.int32]) -> LabelColumn:
    """Return the labels `stems[stem_ids]`, with `#2`, `#3` and so on after one that is in use."""
    is_present = mark_present(stems)
    if not mark_unique_hashes(compress(stems, is_present.data)).all():
        first_ids = np.fromiter(map(dict[str | None, int]().setdefault, stems, count()), np.int32)
        stem_ids = first_ids[stem_ids]
    is_labeled = is_present[stem_ids]
    column: InternedColumn[str] = InternedColumn(
        pack_strings([stem or "" for stem in stems]), stem_ids
    )
    labels = LabelColumn(is_labeled, column)
    if np.bincount(stem_ids[is_labeled]).max(initial=0) <= 1:
        return labels
    if labels.may_contain("#"):
        return LabelColumn.from_items(_number_stems_in_order(labels))
    # No stem looks like a numbered label, so a serial is just the count of equal stems so far.
    ranks = np.where(is_labeled, count_earlier_equals(stem_ids), 0)
    suffixes = to_object_array(["", *(f"#{rank + 2}" for rank in range(ranks.max()))])
    return LabelColumn(is_labeled, column, InternedColumn(suffixes, ranks))


def _number_stems_in_order(stems: Iterable[str | None]) -> Iterator[str | None]:
    serials: dict[str, int] = {}
    for stem in stems:
        if stem is None:
            yield None
            continue
        label = stem
        while label in serials:
            serials[stem] = serial = serials[stem] + 1
            label = f"{stem}#{serial}"
        serials[label] = 1
        yield label


def index_labels(graph: Graph, queries: list[str]) -> dict[str | None, int]:
    """Return the nodes of `graph` by label. It may omit labels that no name in `queries` equals."""
    # Most labels are generated, and each of those contains an operation in parentheses.
    if any(map(contains, queries, repeat("("))):
        return dict(zip(graph.labels, count()))
    if not queries:
        return {}
    nodes = np.flatnonzero((graph.roles != Role.GENERATED) & graph.labels.is_labeled)
    return dict(zip(graph.labels.to_array(nodes).tolist(), nodes.tolist(), strict=True))
