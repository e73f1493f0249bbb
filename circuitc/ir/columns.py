"""The nodes of a graph as flat columns of numbers, which is the form that kernels work on."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from circuitc.arithmetic import Number, normalize_number
from circuitc.ir.affine import AffineRef
from circuitc.ir.graph import Graph, Op
from circuitc.ir.interned_column import IdTable
from circuitc.support.columns import SparseRows, SparseVector, append_row, normalize_vector
from circuitc.support.kernel import compile_as
from circuitc.support.kernel_state import Struct

# Kernels take operations as plain integers.
BIT, REAL, STEP, RELU, LINEAR = map(int, Op)
# The kinds of range that a node may have.
NO_RANGE, DECLARED_RANGE, ASSERTED_RANGE = range(3)
_MAX_INT64 = (1 << 63) - 1


class NodeColumns(Struct):
    """Nodes without labels. The keys of `terms` are fan-ins, and its values are weights."""

    ops: list[int]
    terms: SparseRows
    biases: list[Number]
    range_kinds: list[int]
    range_los: list[int]
    range_his: list[int]


class RefColumns(Struct):
    """A list of `AffineRef`s. A constant has the node -1 and the scale 0.

    A missing reference has the node -1 and the scale 1.
    """

    nodes: list[int]
    scales: list[Number]
    offsets: list[Number]


@compile_as(lambda number: True)
def is_integer(number: Number) -> bool:
    """Return whether `number` is an `int`, which an integer that is not normalized may not be."""
    return type(number) is int


def append_node(
    nodes: NodeColumns,
    op: int,
    terms: SparseVector,
    bias: Number,
    node_range: tuple[int, int, int],
) -> int:
    """Append a node, and return its index."""
    range_kind, lo, hi = node_range
    nodes.ops.append(op)
    append_row(nodes.terms, terms)
    nodes.biases.append(bias)
    nodes.range_kinds.append(range_kind)
    nodes.range_los.append(lo)
    nodes.range_his.append(hi)
    return len(nodes.ops) - 1


def clear_nodes(nodes: NodeColumns) -> None:
    """Release the memory of `nodes`, which must not be used again."""
    nodes.ops.clear()
    nodes.terms.offsets.clear()
    nodes.terms.keys.clear()
    nodes.terms.values.clear()
    nodes.biases.clear()
    nodes.range_kinds.clear()
    nodes.range_los.clear()
    nodes.range_his.clear()


def get_range(nodes: NodeColumns, index: int) -> tuple[int, int, int]:
    """Return the kind and the bounds of the range of node `index`."""
    return nodes.range_kinds[index], nodes.range_los[index], nodes.range_his[index]


def append_ref(refs: RefColumns, node: int, scale: Number, offset: Number) -> None:
    refs.nodes.append(node)
    refs.scales.append(scale)
    refs.offsets.append(offset)


def substitute_row(terms: SparseVector, rows: SparseRows, row: int, refs: RefColumns) -> Number:
    """Set `terms` to a row with `refs` in place of its keys, and return the constant part."""
    keys, values, constant = terms.keys, terms.values, 0
    keys.clear()
    values.clear()
    for term in range(rows.offsets[row], rows.offsets[row + 1]):
        fanin, weight = rows.keys[term], rows.values[term]
        constant += weight * refs.offsets[fanin]
        if refs.scales[fanin]:
            keys.append(refs.nodes[fanin])
            values.append(weight * refs.scales[fanin])
    normalize_vector(terms)
    return constant


def to_number_array(numbers: Sequence[Any] | NDArray) -> NDArray:
    """Return `numbers` as int64 if all are integers below 2^63 in magnitude, or else as objects.

    Exact numbers are normalized, and None is kept.
    """
    if isinstance(numbers, np.ndarray) and numbers.dtype != object:
        return numbers
    values = list(numbers)
    if not set(map(type, values)) <= {int}:
        values = [value if value is None else normalize_number(value) for value in values]
        if not set(map(type, values)) <= {int}:
            return np.array(values, dtype=object)
    fits_int64 = max(values, default=0) <= _MAX_INT64 and min(values, default=0) >= -_MAX_INT64
    return np.array(values, dtype=np.int64 if fits_int64 else object)


def to_index_array(indices: Sequence[int] | NDArray) -> NDArray[np.int64]:
    return np.asarray(indices, dtype=np.int64)


def to_int32_array(values: Iterable[int]) -> NDArray[np.int32]:
    return np.fromiter(values, np.int32)


def list_row_terms(starts: NDArray, sizes: NDArray) -> NDArray:
    """Return the concatenated ranges of `sizes[i]` indices from `starts[i]`, in their type."""
    shifts = (starts + sizes - np.cumsum(sizes)).astype(starts.dtype)
    return np.repeat(shifts, sizes) + np.arange(sizes.sum(), dtype=starts.dtype)


def count_kernel_items(graph: Graph) -> int:
    """Return the size of `graph` for `Kernel.run`. It is 0 if an interval is not a bounded integer.

    A compiled kernel would reject such a graph, so it is not worth loading.
    """
    has_real_values = not graph.declared_ranges.keys() >= set(graph.real_inputs)
    return 0 if has_real_values or graph.trainable_nodes else len(graph) + len(graph.fanins)


def to_node_columns(graph: Graph) -> NodeColumns:
    """Return the nodes of `graph` as columns of arrays, to be passed to `Kernel.run`.

    Their integer types may be too narrow for arithmetic.
    """
    constants, ranges = narrow_integers(to_number_array(graph.constants)), graph.declared_ranges
    ranged_nodes = np.fromiter(ranges, np.int64, len(ranges))
    range_kinds = np.zeros(len(graph), np.uint8)
    range_kinds[ranged_nodes] = DECLARED_RANGE
    range_kinds[list(graph.asserted_nodes)] = ASSERTED_RANGE
    bounds = narrow_integers(to_number_array(list(chain.from_iterable(ranges.values()))))
    range_los, range_his = np.zeros((2, len(graph)), bounds.dtype)
    range_los[ranged_nodes], range_his[ranged_nodes] = bounds[::2], bounds[1::2]
    return NodeColumns(
        ops=graph.ops,
        terms=SparseRows(
            offsets=graph.row_offsets, keys=graph.fanins, values=constants[graph.weight_ids]
        ),
        biases=constants[graph.bias_ids],
        range_kinds=range_kinds,
        range_los=range_los,
        range_his=range_his,
    )


def narrow_integers(numbers: NDArray) -> NDArray:
    """Return a result of `to_number_array` in the smallest signed type that holds it."""
    if numbers.dtype == object:
        return numbers
    return numbers.astype(np.min_scalar_type(-1 - int(abs(numbers).max(initial=0))))


def widen_integers(numbers: NDArray) -> NDArray:
    """Undo `narrow_integers`."""
    return numbers if numbers.dtype == object else numbers.astype(np.int64, copy=False)


def to_graph_fields(nodes: NodeColumns) -> dict[str, Any]:
    """Return the arguments of `Graph.from_columns` that `nodes` determine."""
    weights, biases = to_number_array(nodes.terms.values), to_number_array(nodes.biases)
    constants, weight_ids, bias_ids = pool_constants(weights, biases)
    range_kinds = to_index_array(nodes.range_kinds)
    ranged_nodes = np.flatnonzero(range_kinds)
    bounds = zip(
        to_number_array(nodes.range_los)[ranged_nodes].tolist(),
        to_number_array(nodes.range_his)[ranged_nodes].tolist(),
        strict=True,
    )
    return {
        "ops": nodes.ops,
        "row_offsets": nodes.terms.offsets,
        "fanins": nodes.terms.keys,
        "weight_ids": weight_ids,
        "bias_ids": bias_ids,
        "constants": constants,
        "declared_ranges": zip(
            ranged_nodes.tolist(), map(_RangePool().__getitem__, bounds), strict=True
        ),
        "asserted_nodes": np.flatnonzero(range_kinds == ASSERTED_RANGE).tolist(),
    }


def pool_constants(weights: NDArray, biases: NDArray) -> tuple[list[Number], NDArray, NDArray]:
    """Return the distinct numbers in two results of `to_number_array`, and the index of each."""
    if object in (weights.dtype, biases.dtype):
        ids = IdTable[Number]()
        weight_ids, bias_ids = (
            np.fromiter(map(ids.__getitem__, numbers.tolist()), np.int32)
            for numbers in (weights, biases)
        )
        return list(ids), weight_ids, bias_ids
    distinct = np.union1d(np.unique(weights), np.unique(biases))
    return distinct.tolist(), distinct.searchsorted(weights), distinct.searchsorted(biases)


class _RangePool(dict[tuple[int, int], tuple[int, int]]):
    """Maps each range to one shared tuple, since most nodes have one of a few ranges."""

    def __missing__(self, bounds: tuple[int, int]) -> tuple[int, int]:
        self[bounds] = bounds
        return bounds


class RefArray(Sequence[AffineRef | None]):
    """A read-only list of references that is stored in arrays. See `RefColumns`."""

    def __init__(self, refs: RefColumns) -> None:
        self.nodes = to_index_array(refs.nodes)
        self.scales, self.offsets = to_number_array(refs.scales), to_number_array(refs.offsets)

    @staticmethod
    def from_refs(refs: Sequence[AffineRef | None]) -> RefArray:
        fields = zip(*[ref or (-1, 1, 0) for ref in refs], strict=True)
        return RefArray(RefColumns(**dict(zip(RefColumns.field_types, fields, strict=False))))

    @staticmethod
    def from_nodes(nodes: NDArray) -> RefArray:
        """Return references to `nodes` themselves."""
        ones, zeros = np.ones(len(nodes), np.int64), np.zeros(len(nodes), np.int64)
        return RefArray(RefColumns(nodes=nodes, scales=ones, offsets=zeros))

    def __len__(self) -> int:
        return len(self.nodes)

    @overload
    def __getitem__(self, index: int) -> AffineRef | None: ...
    @overload
    def __getitem__(self, index: slice) -> list[AffineRef | None]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        ref = AffineRef(self.nodes.item(index), self.scales.item(index), self.offsets.item(index))
        return None if ref.node < 0 and ref.scale else ref

    def __iter__(self) -> Iterator[AffineRef | None]:
        fields = zip(self.nodes.tolist(), self.scales.tolist(), self.offsets.tolist(), strict=True)
        refs: list[AffineRef | None] = list(map(partial(tuple.__new__, AffineRef), fields))
        for index in np.flatnonzero((self.nodes < 0) & (self.scales != 0)).tolist():
            refs[index] = None
        return iter(refs)
