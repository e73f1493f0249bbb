"""The kernels of `SumInliner`, which adds rows in a sparse accumulator. See `support.kernel`."""

from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from circuitc.ir.columns import to_index_array
from circuitc.support.columns import SparseRows, SparseVector, append_repeated, truncate_column
from circuitc.support.kernel import Kernel, compile_as
from circuitc.support.kernel_state import Struct, append_slice, compute_item_bits

MAX_UNIT_SEARCH_TERMS = 64
# A step adds one inlined term. These give the first estimate of the steps, and its growth factor.
_STEPS_PER_NODE, _STEPS_PER_TERM, _STEP_GROWTH = 2, 8, 16
_UNLIMITED_STEPS = 1 << 62
_MIN_COMPACTED_TERMS = 1 << 12


class AccumulationPlan(Struct):
    """The nodes to inline in `order`, and for every node of the graph the `terms` to add.

    A node that `extends_previous` starts from the inlined terms of its predecessor in `order`. The
    largest weight is computed for a node that `is_integer`. A node whose entry in `output_offsets`
    is not negative is copied to that offset of an output of `output_size` terms.
    """

    order: list[int]
    extends_previous: list[int]
    terms: SparseRows
    is_sum_term: list[int]
    is_integer: list[int]
    output_offsets: list[int]
    output_size: int


class InlinedSums(Struct):
    """The number of terms of each node, their largest magnitude, and whether one of them is ±1."""

    term_counts: list[int]
    max_weights: list[Any]
    unit_flags: list[int]
    output: SparseVector


class _Accumulation(Struct):
    plan: AccumulationPlan
    result: InlinedSums
    remaining_steps: int  # It is negative if the interpreter has given up.

    row: SparseVector  # The terms of the current node, in no particular order.
    slots: list[int]  # The index of each node in `row`, or -1.
    # `pool` has the terms of `pooled_sums`, in that order. A sum is dropped after its last use.
    pool: SparseVector
    pooled_sums: list[int]
    pool_offsets: list[int]
    use_counts: list[int]


class _ExtensionForest(Struct):
    fanouts: list[int]
    fanins: list[int]
    sizes: list[int]
    extended_sums: list[int]


def select_extended_sums(
    fanouts: NDArray, fanins: NDArray, fanin_counts: NDArray
) -> NDArray[np.int64]:
    """Return for each node its fan-in with the most terms along the given edges, or -1.

    The edges are in topological order, and form a forest.
    """
    state = _ExtensionForest(fanouts=fanouts, fanins=fanins, sizes=fanin_counts)
    return to_index_array(_SELECTION_KERNEL.run(state, len(fanouts)).extended_sums)


def _select_longest_sums(state: _ExtensionForest) -> None:
    sizes, extended_sums = state.sizes, state.extended_sums
    append_repeated(extended_sums, -1, len(sizes))
    for edge in range(len(state.fanouts)):
        fanout, fanin = state.fanouts[edge], state.fanins[edge]
        sizes[fanout] += sizes[fanin]
        if extended_sums[fanout] < 0 or sizes[fanin] >= sizes[extended_sums[fanout]]:
            extended_sums[fanout] = fanin


def accumulate_rows(plan: AccumulationPlan) -> InlinedSums:
    """Inline the nodes of `plan`.

    The work is not known in advance. If it exceeds an estimate, the interpreter gives up, and the
    kernel runs again with a larger estimate, which may justify compiling it.
    """
    if (compute_item_bits(plan.terms) or 65) > 64:
        state = _Accumulation(plan=plan, remaining_steps=_UNLIMITED_STEPS)
        return _ACCUMULATION_KERNEL.run(state, 0).result
    estimate = _STEPS_PER_NODE * len(plan.is_integer) + _STEPS_PER_TERM * len(plan.is_sum_term)
    for attempt in count():
        step_count = estimate * _STEP_GROWTH**attempt
        state = _Accumulation(plan=plan, remaining_steps=step_count)
        state = _ACCUMULATION_KERNEL.run(state, step_count)
        if state.remaining_steps >= 0:
            break
    return state.result


@compile_as(lambda state, step_count: True)
def _spend_steps(state: _Accumulation, step_count: int) -> bool:
    """Return whether the budget allows `step_count` more steps. Compiled code has no budget."""
    state.remaining_steps -= step_count
    return state.remaining_steps >= 0


def _accumulate_nodes(state: _Accumulation) -> None:
    plan, result, row, slots = state.plan, state.result, state.row, state.slots
    _allocate_columns(state)
    max_weight, max_pool_size = 0, _MIN_COMPACTED_TERMS
    for position in range(len(plan.order)):
        node = plan.order[position]
        if not plan.extends_previous[node]:
            for slot in range(len(row.keys)):
                slots[row.keys[slot]] = -1
            row.keys.clear()
            row.values.clear()
            max_weight = 0
        is_integer = plan.is_integer[node]
        if not is_integer:
            max_weight = -1
        for term in range(plan.terms.offsets[node], plan.terms.offsets[node + 1]):
            fanin = plan.terms.keys[term]
            if plan.is_sum_term[term]:
                start, factor = state.pool_offsets[fanin], plan.terms.values[term]
                stop = start + result.term_counts[fanin]
                state.use_counts[fanin] -= 1
                if not _spend_steps(state, stop - start):
                    return
                max_weight = _add_terms(
                    state, state.pool.keys, state.pool.values, (start, stop), factor, max_weight
                )
            else:
                max_weight = _add_terms(
                    state, plan.terms.keys, plan.terms.values, (term, term + 1), 1, max_weight
                )
        if max_weight < 0 and is_integer:
            if not _spend_steps(state, len(row.keys)):
                return
            max_weight = 0
            for slot in range(len(row.keys)):
                max_weight = max(max_weight, abs(row.values[slot]))
        result.max_weights[node] = max(max_weight, 0)
        if len(state.pool.keys) > max_pool_size:
            _compact_pool(state)
            max_pool_size = 2 * len(state.pool.keys) + _MIN_COMPACTED_TERMS
        _store_row(state, node)


def _allocate_columns(state: _Accumulation) -> None:
    plan, result, node_count = state.plan, state.result, len(state.plan.is_integer)
    append_repeated(result.term_counts, 0, node_count)
    append_repeated(result.max_weights, 0, node_count)
    append_repeated(result.unit_flags, 0, node_count)
    append_repeated(result.output.keys, 0, plan.output_size)
    append_repeated(result.output.values, 0, plan.output_size)
    append_repeated(state.slots, -1, node_count)
    append_repeated(state.pool_offsets, 0, node_count)
    append_repeated(state.use_counts, 0, node_count)
    for term in range(len(plan.is_sum_term)):
        if plan.is_sum_term[term]:
            state.use_counts[plan.terms.keys[term]] += 1


def _add_terms(
    state: _Accumulation,
    leaves: list[int],
    weights: list[Any],
    span: tuple[int, int],
    factor: Any,
    max_weight: Any,
) -> Any:
    """Add `factor` times the terms in `span` to the row, and return its largest magnitude.

    `max_weight` is that magnitude so far. Both are -1 if the magnitude is unknown.
    """
    keys, values, slots = state.row.keys, state.row.values, state.slots
    start, stop = span
    for term in range(start, stop):
        leaf, value = leaves[term], factor * weights[term]
        slot = slots[leaf]
        if slot < 0:
            slots[leaf] = len(keys)
            keys.append(leaf)
            values.append(value)
        else:
            old_value = values[slot]
            values[slot] = value = old_value + value
            if max_weight >= 0 and abs(old_value) == max_weight and abs(value) < max_weight:
                max_weight = -1
            if not value:
                last_leaf, last_value = keys.pop(), values.pop()
                if slot < len(keys):
                    keys[slot], values[slot], slots[last_leaf] = last_leaf, last_value, slot
                slots[leaf] = -1
        if max_weight >= 0 and abs(value) > max_weight:
            max_weight = abs(value)
    return max_weight


def _store_row(state: _Accumulation, node: int) -> None:
    """Record the row as the inlined terms of `node`."""
    result, keys, values = state.result, state.row.keys, state.row.values
    result.term_counts[node] = len(keys)
    for slot in range(min(len(keys), MAX_UNIT_SEARCH_TERMS)):
        if abs(values[slot]) == 1:
            result.unit_flags[node] = 1
            break
    if state.use_counts[node]:
        state.pooled_sums.append(node)
        state.pool_offsets[node] = len(state.pool.keys)
        append_slice(state.pool.keys, keys, 0, len(keys))
        append_slice(state.pool.values, values, 0, len(keys))
    if state.plan.output_size and state.plan.output_offsets[node] >= 0:
        offset = state.plan.output_offsets[node]
        for slot in range(len(keys)):
            result.output.keys[offset + slot] = keys[slot]
            result.output.values[offset + slot] = values[slot]


def _compact_pool(state: _Accumulation) -> None:
    """Move the sums that still have a use to the start of the pool, and drop the others."""
    keys, values, pooled_sums = state.pool.keys, state.pool.values, state.pooled_sums
    sum_count = size = 0
    for index in range(len(pooled_sums)):
        node = pooled_sums[index]
        if state.use_counts[node]:
            start = state.pool_offsets[node]
            pooled_sums[sum_count], state.pool_offsets[node] = node, size
            sum_count += 1
            for term in range(start, start + state.result.term_counts[node]):
                keys[size], values[size] = keys[term], values[term]
                size += 1
    truncate_column(pooled_sums, sum_count)
    truncate_column(keys, size)
    truncate_column(values, size)


_SELECTION_KERNEL = Kernel(
    _select_longest_sums, item_seconds=1.2e-6, compile_seconds=0.2, result_fields=["extended_sums"]
)
_ACCUMULATION_KERNEL = Kernel(
    _accumulate_nodes,
    item_seconds=2.5e-7,
    compile_seconds=0.8,
    result_fields=["result", "remaining_steps"],
)
