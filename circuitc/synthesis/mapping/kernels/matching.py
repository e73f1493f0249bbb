"""Enumerate the matches that compute each node of an AIG from earlier nodes.

There are four kinds: cuts whose function is one gate or a sum of parallel gates; linear sums of a
cut's leaves and an existing node; linear sums of disjoint terms; and gates with a fanin gate
collapsed into them. The candidates of a node are appended to the pool, and the best few under
several rankings are kept (priority cuts: Mishchenko, Cho, Chatterjee and Brayton, ICCAD 2007).
"""

import numpy as np
from numpy.typing import NDArray

from circuitc.synthesis.mapping.kernels.collapsing import collapse_fanins
from circuitc.synthesis.mapping.kernels.match_pool import (
    MAX_CANDIDATES,
    allocate_match,
    commit_match,
    copy_match,
    select_priority_matches,
)
from circuitc.synthesis.mapping.kernels.records import (
    MATCH_CUT,
    MATCH_DECOMPOSED,
    MATCH_GATE,
    MATCH_KEPT,
    MATCH_SUM,
    MATCH_USABLE,
    MAX_LEAVES,
    Records,
    select_best_match,
)
from circuitc.synthesis.mapping.kernels.runtime import jit_helper, jit_inlined, jit_kernel
from circuitc.synthesis.mapping.kernels.truth_tables import (
    INFEASIBLE_COST,
    MAX_CUT_SIZE,
    POLYNOMIAL_CLASSES,
    POLYNOMIALS,
    PROJECTION_TABLES,
    count_ones,
    decompose_function,
    has_variable,
    identify_threshold_function,
    is_parity,
    swap_variables,
)

MATCH_OPTIONS_DTYPE = np.dtype(
    [
        ("max_weight", "i8"),  # applies with sums inlined
        ("general_gate_cost", "i8"),  # the cost of a gate that is no AND or OR
        ("max_leaves", "i8"),  # per cut
        ("max_decomposition_cost", "i8"),  # of a MATCH_DECOMPOSED match
        ("can_collapse", "i8"),
        ("keep_all_matches", "i8"),
    ]
)
# Scratch memory that persists between calls of `match_nodes`.
SCRATCH_DTYPE = np.dtype(
    [
        ("match_count", "i8"),  # matches in the pool
        ("gate", "i8", (MAX_CUT_SIZE + 1,)),
        ("parts", "i8", (2, 3)),
        ("leaves", "i8", (MAX_CUT_SIZE,)),
        ("masks", "i8", (64,)),
        ("ranks", "f8", (64,)),  # of the best matches under one rule, in ascending order
        ("ranked_matches", "i8", (64,)),
        ("cached_tables", "i8", (1 << 16,)),
        ("cached_costs", "i8", (1 << 16,)),
        # recent (node, cut) pairs, hashed by leaves and polynomial class
        ("peers", "i4", (1 << 16, 4, 2)),
    ]
)


@jit_helper
def _compute_leaf_mask(cut: Records, terms: Records) -> int:
    """Return a 64-bit Bloom filter of the leaves of `cut`."""
    mask = 0
    for term in range(cut.start, cut.start + cut.size):
        mask |= 1 << (terms[term].leaf & 63)
    return mask


@jit_helper
def _merge_leaves(a: Records, b: Records, terms: Records, leaves: NDArray, max_leaves: int) -> int:
    """Write the union of cuts `a` and `b` to `leaves`; return its size, or -1 if too large."""
    i, j, size = a.start, b.start, 0
    while i < a.start + a.size or j < b.start + b.size:
        if size == max_leaves:
            return -1
        x = terms[i].leaf if i < a.start + a.size else 1 << 31
        y = terms[j].leaf if j < b.start + b.size else 1 << 31
        leaves[size] = min(x, y)
        i, j, size = i + (x <= y), j + (y <= x), size + 1
    return size


@jit_helper
def _expand_table(cut: Records, terms: Records, leaves: NDArray, size: int) -> int:
    """Return the truth table of `cut` over `leaves`, a superset of its leaves."""
    table, variable = cut.table, cut.size - 1
    for position in range(size - 1, -1, -1):
        if variable >= 0 and terms[cut.start + variable].leaf == leaves[position]:
            table = swap_variables(table, variable, position)
            variable -= 1
    return table


@jit_helper
def _compute_decomposition_cost(table: int, size: int, options: Records, scratch: Records) -> int:
    """Return the cost of `table` as a sum of parallel gates, using a direct-mapped cache."""
    if options.max_weight > 1 and is_parity(table, size):
        return size // 2 * options.general_gate_cost - (
            options.general_gate_cost > 1 and size % 2 == 0
        )
    slot = int((np.uint64(table) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(48))
    if scratch.cached_tables[slot] != table:
        scratch.cached_tables[slot] = table
        scratch.cached_costs[slot] = decompose_function(
            table, size, options.max_weight, options.general_gate_cost, scratch.parts
        )
    return scratch.cached_costs[slot]


@jit_helper
def _add_cut(
    table: int,
    size: int,
    node: Records,
    nodes: Records,
    matches: Records,
    terms: Records,
    options: Records,
    scratch: Records,
) -> None:
    """Add the cut on `scratch.leaves`, reduced to the support of `table`, unless a duplicate."""
    cut = allocate_match(matches, scratch)
    for position in range(size):
        if has_variable(table, position):
            table = swap_variables(table, np.int64(cut.size), position)
            terms[cut.start + cut.size].leaf = scratch.leaves[position]
            cut.signature = (cut.signature ^ scratch.leaves[position]) * 1000003 & (1 << 42) - 1
            cut.size += 1
    for other in range(node.match_start, scratch.match_count):
        if matches[other].signature == cut.signature and matches[other].table == table:
            return
    cut.table, cut.flags = table, MATCH_CUT
    if cut.size <= 1:
        cut.flags, cut.bias = MATCH_CUT | MATCH_SUM, table & 1
        terms[cut.start].weight = 1 - 2 * (table & 1)
    elif identify_threshold_function(table, scratch.gate):
        cut.flags, cut.bias = MATCH_CUT | MATCH_GATE, scratch.gate[MAX_CUT_SIZE]
        for position in range(cut.size):
            terms[cut.start + position].weight = scratch.gate[position]
    else:
        cost = (
            _compute_decomposition_cost(table, np.int64(cut.size), options, scratch)
            if options.max_decomposition_cost
            else INFEASIBLE_COST
        )
        cut.cost = min(cost, options.max_decomposition_cost + 1)
        cut.flags |= MATCH_DECOMPOSED if cost <= options.max_decomposition_cost else 0
    commit_match(cut, node, nodes, terms, options, scratch)


@jit_helper
def _merge_cuts(
    node: Records,
    nodes: Records,
    matches: Records,
    terms: Records,
    options: Records,
    scratch: Records,
) -> bool:
    """Add the unions of the fanins' cuts; return whether one shows that the fanins' OR is true."""
    left, right = nodes[node.left >> 1], nodes[node.right >> 1]
    for j in range(right.match_start, right.match_end):
        scratch.masks[j - right.match_start] = _compute_leaf_mask(matches[j], terms)
    is_disjoint = False
    for i in range(left.match_start, left.match_end):
        left_cut = matches[i]
        if not left_cut.flags & MATCH_CUT:
            continue
        mask = _compute_leaf_mask(left_cut, terms)
        for j in range(right.match_start, right.match_end):
            right_cut = matches[j]
            if (
                not right_cut.flags & MATCH_CUT
                or count_ones(mask | scratch.masks[j - right.match_start]) > options.max_leaves
            ):
                continue
            size = _merge_leaves(left_cut, right_cut, terms, scratch.leaves, options.max_leaves)
            if size >= 0:
                left_table = _expand_table(left_cut, terms, scratch.leaves, size) ^ -(node.left & 1)
                right_table = _expand_table(right_cut, terms, scratch.leaves, size) ^ -(
                    node.right & 1
                )
                is_disjoint |= left_table | right_table == -1
                _add_cut(
                    left_table & right_table ^ -node.negated,
                    size,
                    node,
                    nodes,
                    matches,
                    terms,
                    options,
                    scratch,
                )
    return is_disjoint


@jit_helper
def _add_disjoint_sum(
    node: Records,
    nodes: Records,
    matches: Records,
    terms: Records,
    options: Records,
    scratch: Records,
) -> None:
    """Add the match x + y - 1 for `node` = x AND y, which is valid if x OR y is always true."""
    match = allocate_match(matches, scratch)
    sign = 1 - 2 * node.negated
    match.flags, match.bias = MATCH_SUM, node.negated - sign
    for literal in (node.left, node.right):
        term = terms[match.start + match.size]
        term.leaf, term.weight = literal >> 1, sign * (1 - 2 * (literal & 1))
        match.bias += sign * (literal & 1)
        match.size += 1
    commit_match(match, node, nodes, terms, options, scratch)


@jit_helper
def _hash_cut(cut: Records) -> int:
    return (cut.signature * 31 + POLYNOMIAL_CLASSES[cut.table & 255] * 977) % 65521


@jit_helper
def _add_peer_sums(
    cut: Records,
    node: Records,
    nodes: Records,
    matches: Records,
    terms: Records,
    options: Records,
    scratch: Records,
) -> None:
    """Add the linear sums of the leaves of `cut` and an earlier node on the same leaves (a peer).

    An XOR thus reuses an AND, an adder's sum bit its carry, and a multiplexer the one with swapped
    data inputs.
    """
    peers = scratch.peers[_hash_cut(cut)]
    for slot in range(len(peers)):
        peer, peer_cut = peers[slot, 0], matches[peers[slot, 1]]
        is_compatible = peer and peer_cut.size == cut.size
        is_compatible = (
            is_compatible
            and POLYNOMIAL_CLASSES[peer_cut.table & 255] == POLYNOMIAL_CLASSES[cut.table & 255]
        )
        for position in range(cut.size if is_compatible else 0):
            is_compatible = (
                is_compatible
                and terms[peer_cut.start + position].leaf == terms[cut.start + position].leaf
            )
        polynomial = POLYNOMIALS[cut.table & 255]
        peer_polynomial = POLYNOMIALS[peer_cut.table & 255]
        if not is_compatible or polynomial[4] % peer_polynomial[4]:
            continue
        factor, match = polynomial[4] // peer_polynomial[4], allocate_match(matches, scratch)
        match.flags, match.bias = MATCH_SUM, polynomial[3] - factor * peer_polynomial[3]
        for position in range(cut.size + 1):
            term = terms[match.start + match.size]
            term.leaf, term.weight = peer, factor
            if position < cut.size:
                term.leaf = terms[cut.start + position].leaf
                term.weight = polynomial[position] - factor * peer_polynomial[position]
            match.size += term.weight != 0
        commit_match(match, node, nodes, terms, options, scratch)


@jit_inlined
def _add_cuts_and_sums(
    node: Records,
    nodes: Records,
    matches: Records,
    terms: Records,
    options: Records,
    scratch: Records,
) -> None:
    is_disjoint = _merge_cuts(node, nodes, matches, terms, options, scratch)
    for candidate in range(node.match_start, scratch.match_count):
        if 2 <= matches[candidate].size <= 3:
            _add_peer_sums(matches[candidate], node, nodes, matches, terms, options, scratch)
    if is_disjoint:
        _add_disjoint_sum(node, nodes, matches, terms, options, scratch)


@jit_helper
def _finalize_node(
    index: int, nodes: Records, matches: Records, terms: Records, scratch: Records
) -> None:
    """Register node `index` as a peer, set its weight scale, and add its trivial cut."""
    node = nodes[index]
    node.weight_scale = 1
    for match_index in range(node.match_start, scratch.match_count):
        match = matches[match_index]
        if match.flags & MATCH_CUT and 2 <= match.size <= 3:
            peers = scratch.peers[_hash_cut(match)]
            for slot in range(len(peers) - 1, 0, -1):
                peers[slot, 0], peers[slot, 1] = peers[slot - 1, 0], peers[slot - 1, 1]
            peers[0, 0], peers[0, 1] = index, match_index
        if match.flags & MATCH_SUM:
            for term in range(match.start, match.start + match.size):
                node.weight_scale = max(node.weight_scale, abs(terms[term].weight))
    trivial_cut = allocate_match(matches, scratch)
    trivial_cut.flags, trivial_cut.table, trivial_cut.size = MATCH_CUT, PROJECTION_TABLES[0], 1
    terms[trivial_cut.start].leaf = index
    scratch.match_count += 1
    node.match_end = scratch.match_count


@jit_helper
def _add_previous_matches(
    first: int,
    end: int,
    previous_matches: Records,
    previous_terms: Records,
    node: Records,
    nodes: Records,
    matches: Records,
    terms: Records,
    options: Records,
    scratch: Records,
) -> None:
    """Copy `previous_matches[first:end]` into the pool and exempt them from pruning."""
    for index in range(first, end):
        match = allocate_match(matches, scratch)
        copy_match(previous_matches[index], previous_terms, match, terms)
        match.flags = match.flags & MATCH_USABLE | MATCH_KEPT
        commit_match(match, node, nodes, terms, options, scratch)


@jit_kernel
def match_nodes(
    first: int,
    last: int,
    nodes: Records,
    matches: Records,
    terms: Records,
    previous_matches: Records,
    previous_terms: Records,
    rules: NDArray,
    options_array: Records,
    scratch_array: Records,
) -> int:
    """Enumerate the matches of nodes in range(first, last); return the first node not processed.

    The result is below `last` if the pool is full. A node retains all its `previous_matches`,
    except that an AND retains only the selected one unless `keep_all_matches` is set.
    """
    options, scratch = options_array[0], scratch_array[0]
    for index in range(first, last):
        node, term_count = nodes[index], allocate_match(matches, scratch).start
        # Half of the term capacity is reserved for the few matches with more than MAX_LEAVES
        # leaves.
        free_capacity = min(
            len(matches) - scratch.match_count, (len(terms) - term_count) // (2 * MAX_LEAVES)
        )
        if free_capacity < MAX_CANDIDATES:
            return index
        kept_range = np.int64(node.match_start), np.int64(node.match_end)
        node.match_start = scratch.match_count
        if node.right:
            if not options.keep_all_matches:
                kept_range = np.int64(max(node.best_match, 0)), np.int64(node.best_match + 1)
            _add_cuts_and_sums(node, nodes, matches, terms, options, scratch)
        if node.right or node.best_match >= 0:
            _add_previous_matches(
                *kept_range,
                previous_matches,
                previous_terms,
                node,
                nodes,
                matches,
                terms,
                options,
                scratch,
            )
            if options.can_collapse:
                collapse_fanins(node, nodes, matches, terms, options, scratch)
            select_priority_matches(node, matches, terms, rules, scratch)
            node.match_end = scratch.match_count
            select_best_match(node, matches)
        _finalize_node(index, nodes, matches, terms, scratch)
    return last
