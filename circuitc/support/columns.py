"""Data structures for kernels: sparse vectors, rows of them, and a hash table of such vectors.

A primitive that Python does in C has a loop of the same effect for compiled kernels.
"""

from bisect import bisect_left
from typing import Any

from circuitc.support.kernel import compile_as
from circuitc.support.kernel_state import Struct, append_slice


class SparseVector(Struct):
    """Pairs of an integer key and a number. It is normalized if keys ascend and no value is 0."""

    keys: list[int]
    values: list[Any]


class SparseRows(Struct):
    """Sparse vectors in compressed sparse row form. Row i spans `offsets[i]:offsets[i + 1]`."""

    offsets: list[int] = [0]  # noqa: RUF012 (each instance gets a copy)
    keys: list[int]
    values: list[Any]


class VectorTable(Struct):
    """Assigns consecutive ids to distinct pairs of a header and a sparse vector.

    Interpreted kernels use `ids`. Compiled ones use open addressing. A slot is a pair in `slots`: a
    hash, and the offset of a record in `records` plus 1, or 0 if the slot is free. A record has an
    id, a shape, the nonzero words of the header and the pairs. The shape has the number of pairs
    and one bit for each word of the header, which tells whether that word is stored.
    """

    ids: dict[tuple[Any, ...], int]
    slots: list[int]
    old_slots: list[int]
    records: list[int]
    size: int


def _append_repeated_by_loop(column: list[int], value: int, count: int) -> None:
    for _ in range(count):
        column.append(value)


@compile_as(_append_repeated_by_loop)
def append_repeated(column: list[Any], value: Any, count: int) -> None:
    column += [value] * count


def _truncate_by_loop(column: list[int], length: int) -> None:
    for _ in range(len(column) - length):
        column.pop()


@compile_as(_truncate_by_loop)
def truncate_column(column: list[Any], length: int) -> None:
    del column[length:]


def _search_sorted_by_loop(column: list[int], value: int, start: int, stop: int) -> int:
    while start < stop:
        middle = (start + stop) >> 1
        if column[middle] < value:
            start = middle + 1
        else:
            stop = middle
    return start


@compile_as(_search_sorted_by_loop)
def search_sorted(column: list[Any], value: Any, start: int, stop: int) -> int:
    """Return the first index from `start` whose item is at least `value`, or else `stop`."""
    return bisect_left(column, value, start, stop)


def clear_vector(vector: SparseVector) -> None:
    vector.keys.clear()
    vector.values.clear()


def append_pair(vector: SparseVector, key: int, value: Any) -> None:
    vector.keys.append(key)
    vector.values.append(value)


def _copy_vector_by_slices(target: SparseVector, source: SparseVector) -> None:
    clear_vector(target)
    append_slice(target.keys, source.keys, 0, len(source.keys))
    append_slice(target.values, source.values, 0, len(source.keys))


@compile_as(_copy_vector_by_slices)
def copy_vector(target: SparseVector, source: SparseVector) -> None:
    target.keys[:], target.values[:] = source.keys, source.values


def _append_row_by_slices(rows: SparseRows, vector: SparseVector) -> None:
    append_slice(rows.keys, vector.keys, 0, len(vector.keys))
    append_slice(rows.values, vector.values, 0, len(vector.keys))
    rows.offsets.append(len(rows.keys))


@compile_as(_append_row_by_slices)
def append_row(rows: SparseRows, vector: SparseVector) -> None:
    rows.keys += vector.keys
    rows.values += vector.values
    rows.offsets.append(len(rows.keys))


def _load_row_by_slices(vector: SparseVector, rows: SparseRows, row: int) -> None:
    clear_vector(vector)
    append_slice(vector.keys, rows.keys, rows.offsets[row], rows.offsets[row + 1])
    append_slice(vector.values, rows.values, rows.offsets[row], rows.offsets[row + 1])


@compile_as(_load_row_by_slices)
def load_row(vector: SparseVector, rows: SparseRows, row: int) -> None:
    """Replace the contents of `vector` by row `row` of `rows`."""
    span = slice(rows.offsets[row], rows.offsets[row + 1])
    vector.keys[:], vector.values[:] = rows.keys[span], rows.values[span]


def _sort_by_shell_sort(vector: SparseVector) -> None:
    """Sort by Shell's method with Knuth's gaps, which is fast on short and nearly sorted input."""
    keys, values, gap = vector.keys, vector.values, 1
    while 9 * gap < len(keys):
        gap = 3 * gap + 1
    while gap:
        for start in range(gap, len(keys)):
            key, value, index = keys[start], values[start], start
            while index >= gap and keys[index - gap] > key:
                keys[index], values[index] = keys[index - gap], values[index - gap]
                index -= gap
            keys[index], values[index] = key, value
        gap //= 3


@compile_as(_sort_by_shell_sort)
def sort_vector(vector: SparseVector) -> None:
    """Sort the pairs of `vector` by key. Pairs with equal keys end in any order."""
    order = sorted(range(len(vector.keys)), key=vector.keys.__getitem__)
    vector.values[:] = [vector.values[index] for index in order]
    vector.keys.sort()


def normalize_vector(vector: SparseVector) -> None:
    """Sort `vector` by key, add up the values of equal keys, and remove values of 0."""
    keys, values = vector.keys, vector.values
    is_normalized = True
    for index in range(len(keys)):
        if not values[index] or (index and keys[index - 1] >= keys[index]):
            is_normalized = False
            break
    if is_normalized:
        return
    sort_vector(vector)
    length = 0
    for index in range(len(keys)):
        if index + 1 < len(keys) and keys[index] == keys[index + 1]:
            values[index + 1] += values[index]
        elif values[index]:
            keys[length], values[length] = keys[index], values[index]
            length += 1
    truncate_column(keys, length)
    truncate_column(values, length)


def _intern_by_open_addressing(
    table: VectorTable, header: tuple[int, int, int, int], vector: SparseVector
) -> int:
    slots, records, start = table.slots, table.records, len(table.records)
    if 3 * table.size >= len(slots):
        _grow_table(table)
    shape = len(vector.keys)
    append_repeated(records, table.size, 2)
    for word in header:
        shape *= 2
        if word:
            shape += 1
            records.append(word)
    append_slice(records, vector.keys, 0, len(vector.keys))
    append_slice(records, vector.values, 0, len(vector.keys))
    records[start + 1], length, code = shape, len(records) - start, 0
    for index in range(start + 1, len(records)):  # The product stays below 2^63.
        code = ((code ^ records[index] ^ records[index] >> 31) & 0x7FFFFFFF) * 0x9E3779B1
        code = (code ^ code >> 32) & 0x7FFFFFFF
    slot = 2 * code & len(slots) - 1
    while slots[slot + 1]:
        other, index = slots[slot + 1] - 1, 1
        if slots[slot] == code:
            while index < length and records[other + index] == records[start + index]:
                index += 1
            if index == length:
                truncate_column(records, start)
                return records[other]
        slot = slot + 2 & len(slots) - 1
    slots[slot], slots[slot + 1] = code, start + 1
    table.size += 1
    return table.size - 1


def _grow_table(table: VectorTable) -> None:
    """Double the number of slots. The hashes give their new indices without reading a record."""
    slots, old_slots = table.slots, table.old_slots
    append_slice(old_slots, slots, 0, len(slots))
    for slot in range(len(slots)):
        slots[slot] = 0
    append_repeated(slots, 0, max(len(slots), 64))
    for old_slot in range(0, len(old_slots), 2):
        if old_slots[old_slot + 1]:
            slot = 2 * old_slots[old_slot] & len(slots) - 1
            while slots[slot + 1]:
                slot = slot + 2 & len(slots) - 1
            slots[slot], slots[slot + 1] = old_slots[old_slot], old_slots[old_slot + 1]
    old_slots.clear()


@compile_as(_intern_by_open_addressing)
def intern_vector(
    table: VectorTable, header: tuple[Any, Any, Any, Any], vector: SparseVector
) -> int:
    """Return the id of (`header`, `vector`). A new pair gets the number of earlier ids."""
    return table.ids.setdefault((*header, *vector.keys, *vector.values), len(table.ids))


def _clear_open_addressing(table: VectorTable) -> None:
    table.slots.clear()
    table.records.clear()
    table.size = 0


@compile_as(_clear_open_addressing)
def clear_table(table: VectorTable) -> None:
    table.ids.clear()
