"""Append candidate matches to the pool, and prune those of a node to its priority matches."""

import numpy as np
from numpy.typing import NDArray

from circuitc.synthesis.mapping.kernels.records import (
    MATCH_AND_OR,
    MATCH_CUT,
    MATCH_GATE,
    MATCH_KEPT,
    MATCH_SUM,
    Records,
    compute_lateness,
    update_arrival_and_flow,
)
from circuitc.synthesis.mapping.kernels.runtime import jit_helper

MAX_CANDIDATES = 1024  # per node

# The rankings that a selection rule can use. Each breaks ties by area flow.
RANK_BY_LATENESS, RANK_BY_ARRIVAL, RANK_BY_AREA_FLOW, RANK_BY_LEAF_COUNT = range(4)


@jit_helper
def allocate_match(matches: Records, scratch: Records) -> Records:
    """Return an empty match at the end of the pool. `commit_match` makes it part of the pool."""
    last, match = matches[scratch.match_count - 1], matches[scratch.match_count]
    match.start = last.start + last.size
    match.table = match.signature = match.bias = match.size = match.cost = match.flags = 0
    return match


@jit_helper
def copy_match(source: Records, source_terms: Records, target: Records, terms: Records) -> None:
    for position in range(source.size):
        old, new = source_terms[source.start + position], terms[target.start + position]
        new.leaf, new.weight = old.leaf, old.weight
    target.table, target.signature, target.bias = source.table, source.signature, source.bias
    target.size, target.cost, target.flags = source.size, source.cost, source.flags
    target.arrival, target.area_flow = source.arrival, source.area_flow


@jit_helper
def compute_match_bounds(match: Records, terms: Records) -> tuple[int, int]:
    """Return the lower and upper bound of the weighted sum of `match`."""
    low = high = match.bias
    for term in range(match.start, match.start + match.size):
        low += min(terms[term].weight, 0)
        high += max(terms[term].weight, 0)
    return low, high


@jit_helper
def commit_match(
    match: Records,
    node: Records,
    nodes: Records,
    terms: Records,
    options: Records,
    scratch: Records,
) -> None:
    """Compute the signature, cost, arrival time and area flow of `match`, and add it to the pool.

    A match that exceeds `options.max_weight` is kept only as a cut.
    """
    is_within_limit, signature = True, 0
    for index in range(match.start, match.start + match.size):
        term = terms[index]
        signature = (signature ^ term.leaf) * 1000003 & (1 << 42) - 1
        weight = abs(term.weight)
        is_within_limit &= (
            weight <= 1 or weight * nodes[term.leaf].weight_scale <= options.max_weight
        )
    match.signature = signature
    if match.flags & MATCH_GATE:
        low, high = compute_match_bounds(match, terms)
        match.flags |= MATCH_AND_OR if high == 0 or low == -1 else 0
        match.cost = 1 if match.flags & MATCH_AND_OR else options.general_gate_cost
    if (
        match.flags & (MATCH_GATE | MATCH_SUM)
        and not is_within_limit
        and not match.flags & MATCH_KEPT
    ):
        match.flags &= MATCH_CUT
    if match.flags & MATCH_CUT and match.size == 2 and terms[match.start].leaf == node.left >> 1:
        # The AND of the two fanins is always feasible, so it is never pruned.
        match.flags |= MATCH_KEPT if terms[match.start + 1].leaf == node.right >> 1 else 0
    update_arrival_and_flow(match, node, nodes, terms)
    if match.flags and (
        match.flags & MATCH_KEPT or scratch.match_count - node.match_start < MAX_CANDIDATES - 32
    ):
        scratch.match_count += 1


@jit_helper
def _get_priority(match: Records, node: Records, ranking: int) -> int:
    if ranking == RANK_BY_LATENESS:
        return compute_lateness(match, node)
    if ranking == RANK_BY_ARRIVAL:
        return match.arrival
    return match.size if ranking == RANK_BY_LEAF_COUNT else 0


@jit_helper
def _insert_ranked(
    rank: float, index: int, ranks: NDArray, indices: NDArray, count: int, max_count: int
) -> int:
    """Insert match `index` among the `count` best by `rank`, and return the new count.

    At most `max_count` matches remain, and of equal ranks only the first.
    """
    position = count
    while position and ranks[position - 1] > rank:
        position -= 1
    if position == max_count or (position and ranks[position - 1] == rank):
        return count
    for later in range(min(count, max_count - 1), position, -1):
        ranks[later], indices[later] = ranks[later - 1], indices[later - 1]
    ranks[position], indices[position] = rank, index
    return min(count + 1, max_count)


@jit_helper
def select_priority_matches(
    node: Records, matches: Records, terms: Records, rules: NDArray, scratch: Records
) -> None:
    """Prune the candidates of `node` to those that some rule selects.

    Each row of `rules` holds the flags that qualify a match, a ranking and the number to keep.
    """
    for rule in range(len(rules)):
        flags, ranking = rules[rule, 0], rules[rule, 1]
        base_priority = _get_priority(matches[node.match_start], node, ranking)
        ranks, indices, count = scratch.ranks, scratch.ranked_matches, np.int64(0)
        for index in range(node.match_start, scratch.match_count):
            match = matches[index]
            if match.flags & flags:
                rank = (_get_priority(match, node, ranking) - base_priority) * 1e5 + match.area_flow
                # The signature makes ranks distinct, except for matches on the same leaves.
                rank += match.size * 1e-3 + (match.signature % 1021) * 1e-7
                count = _insert_ranked(rank, index, ranks, indices, count, rules[rule, 2])
        for position in range(count):
            matches[indices[position]].flags |= MATCH_KEPT
    end, scratch.match_count = scratch.match_count, node.match_start
    for index in range(node.match_start, end):
        match = matches[index]
        if match.flags & MATCH_KEPT:
            if index != scratch.match_count:
                copy_match(match, terms, allocate_match(matches, scratch), terms)
            scratch.match_count += 1
