"""Replaces shared sums by their terms.

`SumInliner` does this for a whole graph, `inline_sums` for one expression, and `substitute_sums`
for one node of a graph under construction.

Inlined sums can be far larger than the circuit. `SumInliner` therefore stores a sum only until its
last fan-out, and accumulates in place a chain of sums in which each extends the previous one.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from heapq import heapify, heappop, heappush
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from circuitc.analysis.row_accumulation import (
    AccumulationPlan,
    accumulate_rows,
    select_extended_sums,
)
from circuitc.arithmetic import Number, normalize_number
from circuitc.ir.affine import AffineExpression, make_affine_expression
from circuitc.ir.columns import narrow_integers, to_index_array, to_number_array, widen_integers
from circuitc.ir.graph import Graph, Node, Op
from circuitc.ir.propagation import get_term_owners, propagate_marks, propagate_maximum
from circuitc.support.columns import SparseRows

type Mask = NDArray[np.bool_]

_MAX_INT64_WEIGHT = 1 << 62
_BATCH_TERM_COUNT = 1 << 23


def substitute_sums(
    terms: Iterable[tuple[int, Number]], inlined_sums: Mapping[int, Mapping[int, Number]]
) -> dict[int, Number]:
    """Return the weights of `terms` after each node in `inlined_sums` is replaced by its weights.

    This is one step of inlining in topological order, for a caller that computes the sums as it
    goes. A weight that cancels stays in the result as 0.
    """
    weights: dict[int, Number] = {}
    for fanin, weight in terms:
        if fanin in inlined_sums:
            for leaf, factor in inlined_sums[fanin].items():
                weights[leaf] = weights.get(leaf, 0) + weight * factor
        else:
            weights[fanin] = weights.get(fanin, 0) + weight
    return weights


def inline_sums(
    expression: AffineExpression,
    get_sum: Callable[[int], AffineExpression | Node | None],
    max_terms: float = inf,
) -> tuple[AffineExpression, dict[int, Number]] | None:
    """Inline shared sums into one `expression`, in reverse topological order.

    `get_sum` returns the definition of a node to inline, and None for a leaf. The result is the
    expression over leaves, and the total weight of each inlined sum by ascending node index. It is
    None if the number of terms, plus a quarter of the number of sums, exceeds `max_terms`.
    """
    weights, bias = dict(expression.iter_terms()), expression.bias
    sum_weights: dict[int, Number] = {}
    pending = [-fanin for fanin in expression.fanins]
    heapify(pending)
    while pending:
        if len(weights) + len(sum_weights) // 4 > max_terms:
            return None
        index = -heappop(pending)
        definition = get_sum(index)
        if definition is None:
            continue
        sum_weights[index] = factor = weights.pop(index)
        if not factor:
            continue
        bias += factor * definition.bias
        for fanin, weight in definition.iter_terms():
            if fanin not in weights:
                heappush(pending, -fanin)
            weights[fanin] = weights.get(fanin, 0) + factor * weight
    return make_affine_expression(weights, bias), dict(reversed(sum_weights.items()))


class InlinedRows(NamedTuple):
    """Inlined terms in CSR form. The terms of a row are in no particular order.

    `weights` has the dtype int64 if all weights fit, and otherwise holds exact numbers.
    """

    row_offsets: NDArray[np.int64]
    fanins: NDArray[np.int32]
    weights: NDArray


class SumInliner:
    """A view of `graph` with the nodes in the mask `sums` inlined, by default all linear nodes.

    A trainable node is never inlined, and nothing is inlined into it. Each array is indexed by
    node. `has_inlined_fanin` marks the nodes that read an inlined sum. `roots` holds that sum if it
    is the node's only fan-in, and otherwise the node itself. `term_counts` and
    `compute_max_weights` do not materialize all terms at once.
    """

    def __init__(self, graph: Graph, sums: Mask | None = None) -> None:
        self._graph = graph
        is_fixed = np.ones(len(graph), dtype=bool)
        is_fixed[list(graph.trainable_nodes)] = False
        self.is_inlined: Mask = (graph.ops == Op.LINEAR if sums is None else sums) & is_fixed
        self._fanin_counts = np.diff(graph.row_offsets).astype(np.int32)
        self._term_owners = get_term_owners(graph)
        self._is_sum_term = self.is_inlined[graph.fanins] & is_fixed[self._term_owners]
        self.has_inlined_fanin = self._mark_term_owners(self._is_sum_term)
        single_sum_nodes = np.flatnonzero(self.has_inlined_fanin & (self._fanin_counts == 1))
        self.roots = np.arange(len(graph), dtype=np.int32)
        self.roots[single_sum_nodes] = graph.fanins[graph.row_offsets[single_sum_nodes]]

    @cached_property
    def has_integer_weights(self) -> Mask:
        """For each node, whether only integer weights contribute to its inlined terms."""
        graph = self._graph
        is_non_integer = np.array(
            [type(number) is not int for number in graph.constants], dtype=bool
        )
        has_non_integer = self._mark_term_owners(is_non_integer[graph.weight_ids])
        if has_non_integer.any():
            terms = self._is_sum_term
            return ~propagate_marks(has_non_integer, graph.fanins[terms], self._term_owners[terms])
        return ~has_non_integer

    @cached_property
    def biases(self) -> list[Number]:
        """For each node, its bias with shared sums inlined."""
        graph = self._graph
        get_constant = graph.constants.__getitem__
        biases = list(map(get_constant, graph.bias_ids.tolist()))
        weights = map(get_constant, graph.weight_ids[self._is_sum_term].tolist())
        for (fanout, fanin), weight in zip(
            self._iter_edges(self._is_sum_term), weights, strict=True
        ):
            biases[fanout] = normalize_number(biases[fanout] + weight * biases[fanin])
        return biases

    @property
    def term_counts(self) -> NDArray[np.int64]:
        return self._row_statistics[0]

    def compute_max_weights(self, nodes: ArrayLike) -> NDArray:
        """Return the largest weight magnitude of each of `nodes`, as int64 if all fit."""
        graph, indices = self._graph, np.asarray(nodes, dtype=np.int64)
        roots, max_weights = self.roots[indices], self._row_statistics[1]
        if len(fractional_roots := np.unique(roots[~self.has_integer_weights[roots]])):
            max_weights = max_weights.astype(object)
            max_weights[fractional_roots] = [
                max(map(abs, node.weights), default=0)
                for node in self.iter_inlined_nodes(fractional_roots)
            ]
        is_scaled_sum, result = roots != indices, widen_integers(max_weights[roots])
        scales = np.abs(
            self._get_constants(graph.weight_ids[graph.row_offsets[indices[is_scaled_sum]]])
        )
        if (
            object in (scales.dtype, result.dtype)
            or (scales * 1.0 * result[is_scaled_sum] > _MAX_INT64_WEIGHT).any()
        ):
            result = result.astype(object)
        result[is_scaled_sum] *= scales
        return _narrow_dtype(result)

    def mark_unit_weights(self, nodes: NDArray) -> Mask:
        """Return which of `nodes` are known to have an inlined weight of ±1.

        Only the first `MAX_UNIT_SEARCH_TERMS` terms of an inlined row are examined.
        """
        is_unit = np.array([number in (1, -1) for number in self._graph.constants], dtype=bool)
        has_own_unit = self._mark_term_owners(is_unit[self._graph.weight_ids])
        has_unit = np.where(self.has_inlined_fanin, self._row_statistics[2] > 0, has_own_unit)
        roots = self.roots[nodes]
        return has_unit[roots] & ((roots == nodes) | has_own_unit[nodes])

    def compute_inlined_rows(self, nodes: ArrayLike) -> InlinedRows:
        """Return the terms of distinct `nodes`. The caller checks `term_counts` against limits."""
        indices = np.asarray(nodes, dtype=np.int64)
        row_offsets = np.append(0, np.cumsum(self.term_counts[indices]))
        output_offsets = np.full(len(self._graph), -1)
        output_offsets[indices] = row_offsets[:-1]
        *_, fanins, weights = self._run_accumulation(
            output_offsets >= 0, output_offsets, int(row_offsets[-1])
        )
        return InlinedRows(row_offsets, fanins.astype(np.int32), weights)

    def iter_inlined_nodes(self, nodes: ArrayLike) -> Iterator[Node]:
        """Yield distinct `nodes` with sums inlined and fan-ins ascending, in bounded memory."""
        indices = np.asarray(nodes, dtype=np.int64)
        batches = np.cumsum(self.term_counts[indices]) // _BATCH_TERM_COUNT
        for batch in np.split(indices, np.flatnonzero(np.diff(batches)) + 1):
            row_offsets, fanins, weights = self.compute_inlined_rows(batch)
            for index, start, stop in zip(
                batch.tolist(), row_offsets, row_offsets[1:], strict=False
            ):
                order = start + np.argsort(fanins[start:stop])
                yield self._graph[index]._replace(
                    fanins=tuple(fanins[order].tolist()),
                    weights=tuple(weights[order].tolist()),
                    bias=self.biases[index],
                )

    @cached_property
    def _row_statistics(self) -> tuple[NDArray[np.int64], NDArray, NDArray]:
        """The term count of each node, and each integer root's largest weight and unit flag."""
        graph, is_requested = self._graph, np.zeros(len(self._graph), dtype=bool)
        is_requested[self.roots[self.has_inlined_fanin]] = True
        term_counts, max_weights, unit_flags, *_ = self._run_accumulation(
            is_requested, np.zeros(0, np.int64), 0
        )
        term_counts = np.where(self.has_inlined_fanin, term_counts[self.roots], self._fanin_counts)
        is_direct = (~self.has_inlined_fanin & self.has_integer_weights)[self._term_owners]
        magnitudes = np.abs(self._get_constants(graph.weight_ids[is_direct]))
        max_weights = max_weights.astype(np.result_type(max_weights, magnitudes))
        np.maximum.at(max_weights, self._term_owners[is_direct], magnitudes)
        return term_counts, narrow_integers(max_weights), unit_flags

    def _run_accumulation(
        self, is_requested: Mask, output_offsets: NDArray, output_size: int
    ) -> list[NDArray]:
        """Return term counts, maximum weights, unit flags, and the output fan-ins and weights.

        `output_offsets` may be empty if `output_size` is 0.
        """
        graph, node_count = self._graph, len(self._graph)
        if not is_requested.any():
            return list(np.zeros((3, node_count), np.int64)) + list(np.zeros((2, 0), np.int64))
        order, extends_previous, terms = self._plan_accumulation(is_requested)
        result = accumulate_rows(
            AccumulationPlan(
                order=order,
                extends_previous=extends_previous,
                terms=SparseRows(
                    offsets=np.append(0, np.cumsum(terms))[graph.row_offsets],
                    keys=graph.fanins[terms],
                    values=self._get_constants(graph.weight_ids[terms]),
                ),
                is_sum_term=self._is_sum_term[terms],
                is_integer=self.has_integer_weights,
                output_offsets=output_offsets,
                output_size=output_size,
            )
        )
        return [
            to_index_array(result.term_counts),
            _narrow_dtype(result.max_weights),
            to_index_array(result.unit_flags).astype(bool),
            to_index_array(result.output.keys),
            _narrow_dtype(result.output.values),
        ]

    def _plan_accumulation(self, is_requested: Mask) -> tuple[NDArray, Mask, Mask]:
        """Return the node order, which nodes extend their predecessor, and the terms to add.

        A node extends the longest sum of which it is the only fan-out, if it reads it with weight
        1.
        """
        graph, node_count = self._graph, len(self._graph)
        edges = np.flatnonzero(self._is_sum_term & ~is_requested[graph.fanins])[::-1]
        is_needed = propagate_marks(is_requested, self._term_owners[edges], graph.fanins[edges])
        terms = is_needed[self._term_owners]
        use_counts = np.bincount(graph.fanins[terms], minlength=node_count)
        is_one = np.array([number == 1 for number in graph.constants], dtype=bool)
        is_extensible = (
            terms & self._is_sum_term & (use_counts == 1)[graph.fanins] & is_one[graph.weight_ids]
        )
        extended, order = np.full(node_count, -1), np.flatnonzero(is_needed)
        if is_extensible.any():
            extended = select_extended_sums(
                self._term_owners[is_extensible], graph.fanins[is_extensible], self._fanin_counts
            )
            fanouts = np.flatnonzero(extended >= 0)
            fanins = extended[fanouts]
            chain_ends = propagate_maximum(np.arange(node_count), fanouts[::-1], fanins[::-1])
            order = order[np.argsort(chain_ends[order], kind="stable")]
        return order, extended >= 0, terms & (graph.fanins != extended[self._term_owners])

    def _mark_term_owners(self, terms: Mask) -> Mask:
        """Return for each node whether it has a term in the mask `terms`."""
        is_marked = np.zeros(len(self._graph), bool)
        is_marked[self._term_owners[terms]] = True
        return is_marked

    def _iter_edges(self, terms: Mask) -> Iterator[tuple[int, int]]:
        """Yield (fanout, fanin) for each term in the mask `terms`."""
        fanouts, fanins = self._term_owners[terms], self._graph.fanins[terms]
        return zip(fanouts.tolist(), fanins.tolist(), strict=True)

    def _get_constants(self, ids: NDArray) -> NDArray:
        """Return the graph's constants with the given `ids`, as int64 if all fit."""
        constants = np.array(self._graph.constants, dtype=object)
        fits_int64 = np.array(
            [type(n) is int and abs(n) <= _MAX_INT64_WEIGHT for n in constants], dtype=bool
        )
        if fits_int64[ids].all():
            constants = np.where(fits_int64, constants, 0).astype(np.int64)
        return constants[ids]


def _narrow_dtype(numbers: NDArray | list[Number]) -> NDArray:
    """Return `numbers` as int64 if all fit, and otherwise as normalized exact numbers."""
    array = to_number_array(numbers)
    if array.dtype != object and np.abs(array).max(initial=0) > _MAX_INT64_WEIGHT:
        return array.astype(object)
    return array
