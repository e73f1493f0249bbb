"""Columns of objects that are stored as arrays of indices: source locations and labels."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, repeat
from operator import eq, is_not_none
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

_BATCH_SIZE = 1 << 14
_MIN_PACKED_STRINGS = 1 << 14


def to_object_array(values: Iterable[object]) -> NDArray[np.object_]:
    return np.fromiter(values, object)


def mark_present(values: Iterable[object]) -> NDArray[np.bool_]:
    """Return a mask of the `values` that are not None."""
    return np.frombuffer(bytearray(map(is_not_none, values)), bool)


def pack_strings(texts: Sequence[str]) -> NDArray[Any]:
    """Return `texts` as an array, which stores a long list as UTF-8 rather than as objects.

    That takes a third of the memory, and lets Python release the arenas that held the objects.
    """
    if len(texts) >= _MIN_PACKED_STRINGS:
        with suppress(UnicodeEncodeError):  # UTF-8 has no lone surrogates.
            return np.array(texts, np.dtypes.StringDType())
    return to_object_array(texts)


class IdTable[T: Hashable](dict[T, int]):
    """Assigns an index to each distinct key, in order of first use."""

    def __missing__(self, key: T) -> int:
        index = self[key] = len(self)
        return index


class _ArrayColumn[T](Sequence[T]):
    """A read-only sequence that creates its items in batches. A slice of it is a list."""

    def to_array(self, rows: slice | NDArray) -> NDArray[np.object_]:
        """Return the items that `rows` selects, which is a slice, a mask or an array of indices."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[T]:
        starts = range(0, len(self), _BATCH_SIZE)
        return chain.from_iterable(self[start : start + _BATCH_SIZE] for start in starts)

    def __contains__(self, item: object) -> bool:
        return any(map(eq, self, repeat(item)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and all(map(eq, self, other))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self)})"


class InternedColumn[T](_ArrayColumn[T]):
    """A column whose item i is `values[ids[i]]`. `values` may have repeated and unused entries."""

    def __init__(self, values: NDArray[Any], ids: ArrayLike) -> None:
        self.values, self.ids = values, np.asarray(ids, np.int32)

    @staticmethod
    def from_items[V](items: Iterable[V]) -> InternedColumn[V]:
        """Return `items` as a column that stores each distinct one once."""
        if isinstance(items, InternedColumn):
            return items
        table = IdTable[V]()
        ids = np.fromiter(map(table.__getitem__, items), np.int32)
        return InternedColumn(to_object_array(table), ids)

    def __len__(self) -> int:
        return len(self.ids)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: Any) -> Any:
        if type(index) is slice:
            return self.to_array(index).tolist()
        return self.values[self.ids.item(index)]

    def to_array(self, rows: slice | NDArray) -> NDArray[np.object_]:
        return self.values[self.ids[rows]].astype(object, copy=False)

    def select_rows(self, rows: slice | NDArray) -> InternedColumn[T]:
        """Return the column of the items that `rows` selects. A short one drops unused values."""
        column: InternedColumn[T] = InternedColumn(self.values, self.ids[rows])
        return column.drop_unused_values() if 2 * len(column) < len(self.values) else column

    def drop_unused_values(self) -> InternedColumn[T]:
        if not len(self):
            return InternedColumn(self.values[:0].copy(), self.ids)
        first_id = self.ids.min()
        ids = self.ids - first_id
        is_used = np.zeros(ids.max() + 1, bool)
        is_used[ids] = True
        new_ids = np.cumsum(is_used, dtype=np.int32) - 1
        return InternedColumn(self.values[np.flatnonzero(is_used) + first_id], new_ids[ids])


class LabelColumn(_ArrayColumn[str | None]):
    """Node labels, which are rendered on demand. Each is a stem and a suffix, or None.

    A stem such as `f/(and)` names a scope and an operation. A suffix such as `#2:ramp` has a serial
    number and the roles that passes have added. The suffix with the id 0 is empty. A node that is
    not `is_labeled` has that suffix, and its stem is ignored.
    """

    def __init__(
        self,
        is_labeled: NDArray[np.bool_],
        stems: InternedColumn[str],
        suffixes: InternedColumn[str] | None = None,
    ) -> None:
        is_labeled.flags.writeable = False
        self.is_labeled, self.stems = is_labeled, stems
        self.suffixes = suffixes or InternedColumn(_NO_SUFFIXES, np.zeros(len(stems), np.int32))

    @staticmethod
    def from_items(labels: Iterable[str | None]) -> LabelColumn:
        if isinstance(labels, LabelColumn):
            return labels
        items = labels if isinstance(labels, list) else list(labels)
        stems, is_labeled = np.fromiter(items, object, len(items)), mark_present(items)
        stems[~is_labeled] = ""
        return LabelColumn(is_labeled, InternedColumn(stems, np.arange(len(stems), dtype=np.int32)))

    def __len__(self) -> int:
        return len(self.stems.ids)

    @overload
    def __getitem__(self, index: int) -> str | None: ...
    @overload
    def __getitem__(self, index: slice) -> list[str | None]: ...
    def __getitem__(self, index: Any) -> Any:
        if type(index) is slice:
            return self.to_array(index).tolist()
        if not self.is_labeled.item(index):
            return None
        stems, suffixes = self.stems, self.suffixes
        stem, suffix_id = stems.values[stems.ids.item(index)], suffixes.ids.item(index)
        return stem + suffixes.values[suffix_id] if suffix_id else stem

    def to_array(self, rows: slice | NDArray) -> NDArray[np.object_]:
        labels = self.stems.to_array(rows)
        if len(self.suffixes.values) > 1:
            ids = self.suffixes.ids[rows]
            np.add(labels, self.suffixes.values[ids], out=labels, where=ids != 0)
        labels[~self.is_labeled[rows]] = None
        return labels

    def select_rows(self, rows: slice | NDArray) -> LabelColumn:
        """Return the column of the labels that `rows` selects."""
        suffixes: InternedColumn[str] = InternedColumn(
            self.suffixes.values, self.suffixes.ids[rows]
        )
        return LabelColumn(self.is_labeled[rows], self.stems.select_rows(rows), suffixes)

    def append_suffixes(self, rows: NDArray, endings: InternedColumn[str]) -> LabelColumn:
        """Return these labels with `endings` added to the labeled nodes at the indices `rows`."""
        old_values, ids = self.suffixes.values, self.suffixes.ids.copy()
        codes = ids[rows].astype(np.int64) * len(endings.values) + endings.ids
        pairs, pair_ids = np.unique(codes, return_inverse=True)
        old_ids, ending_ids = np.divmod(pairs, len(endings.values))
        ids[rows] = pair_ids + len(old_values)
        values = np.append(old_values, old_values[old_ids] + endings.values[ending_ids])
        return LabelColumn(self.is_labeled, self.stems, InternedColumn(values, ids))

    def may_contain(self, character: str) -> bool:
        """Return False only if no label contains `character`."""
        return any(
            character in "".join(values[start : start + _BATCH_SIZE].tolist())
            for values in (self.stems.values, self.suffixes.values)
            for start in range(0, len(values), _BATCH_SIZE)
        )


_NO_SUFFIXES = to_object_array([""])
