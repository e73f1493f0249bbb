"""Build the BDDs of an AIG's nodes within step limits, and find those that are decision lists.

Edges may be complemented, and are numbered like literals. No low edge is complemented, so each
function has a unique edge. Node 0 is the constant false, and node k is input k.
"""

import numpy as np
from numpy.typing import NDArray

from circuitc.logic.aig import FALSE, TRUE
from circuitc.synthesis.mapping.kernels.records import Records
from circuitc.synthesis.mapping.kernels.runtime import jit_helper, jit_kernel

NO_EDGE = -1
MAX_TOTAL_STEPS = 100_000  # A step creates at most one node.
_MAX_STEPS_PER_AND = 3000
_MAX_RECURSION_DEPTH = 400
_HASH_BITS = 17

BDD_NODE_DTYPE = np.dtype(
    [("variable", "i4"), ("low", "i4"), ("high", "i4"), ("next_in_bucket", "i4")]
)
# An edge is a chain if it is a decision list. Its first test is then a multiplexer on its variable,
# or the majority of two literals and the chain `rest`.
CHAIN_DTYPE = np.dtype(
    [
        ("alternations", "i4"),  # AND/OR changes and majorities, or -1 if the edge is no chain
        ("decided", "i4"),  # the constant that the first test decides, or -1 for a majority
        ("rest", "i4"),
        ("operands", "i4", (2,)),  # of a majority
    ]
)
BDD_MANAGER_DTYPE = np.dtype(
    [
        ("node_count", "i8"),
        ("step_count", "i8"),
        # Both hash tables chain their entries, and use the index 0 for none.
        ("unique_buckets", "i4", (1 << _HASH_BITS,)),
        ("computed_buckets", "i4", (1 << _HASH_BITS,)),
        # The AND that each step computed: its two operands, its result and the next step.
        ("computed", "i4", (MAX_TOTAL_STEPS + 1, 4)),
        # The unfinished steps: the step, its variable, its high operands and its low result.
        ("stack", "i8", (_MAX_RECURSION_DEPTH + 1, 5)),
    ]
)


@jit_helper
def _hash_pair(a: int, b: int) -> int:
    return (a * 0x2545F4914F6CDD1D + b * 0x1E3779B97F4A7C15) >> 40 & (1 << _HASH_BITS) - 1


@jit_helper
def _create_node(variable: int, low: int, high: int, nodes: Records, manager: Records) -> int:
    if low == high:
        return low
    is_complemented, low, high = low & 1, low & ~1, high ^ low & 1
    bucket = _hash_pair(low, high + (variable << 24))
    index = manager.unique_buckets[bucket] + 0
    while index:
        node = nodes[index]
        if node.variable == variable and node.low == low and node.high == high:
            return 2 * index + is_complemented
        index = node.next_in_bucket
    index, node = manager.node_count, nodes[manager.node_count]
    node.variable, node.low, node.high = variable, low, high
    node.next_in_bucket, manager.unique_buckets[bucket] = manager.unique_buckets[bucket], index
    manager.node_count += 1
    return 2 * index + is_complemented


@jit_helper
def _get_cofactors(edge: int, nodes: Records) -> tuple[int, int, int]:
    """Return the top variable of `edge` and its low and high cofactors."""
    node = nodes[edge >> 1]
    return node.variable + 0, node.low ^ edge & 1, node.high ^ edge & 1


@jit_helper
def _look_up_and(a: int, b: int, manager: Records) -> int:
    """Return the AND of the edges `a` ≤ `b` if it is trivial or computed, and else NO_EDGE."""
    if a == FALSE or a ^ b == 1:
        return FALSE
    if a == TRUE or a == b:  # noqa: SIM109  (A tuple is slower to compile.)
        return b
    computed, step = manager.computed, manager.computed_buckets[_hash_pair(a, b)]
    while step:
        if computed[step, 0] == a and computed[step, 1] == b:
            return computed[step, 2]
        step = computed[step, 3]
    return NO_EDGE


@jit_helper
def _try_and(a: int, b: int, ranks: NDArray, nodes: Records, manager: Records) -> int:
    """Return the AND of the edges `a` and `b`, or NO_EDGE if that exceeds a limit."""
    step_limit = min(manager.step_count + _MAX_STEPS_PER_AND, MAX_TOTAL_STEPS)
    stack, computed, depth = manager.stack, manager.computed, 0
    while True:
        a, b = min(a, b), max(a, b)
        result = _look_up_and(a, b, manager)
        if result == NO_EDGE:
            step = manager.step_count = manager.step_count + 1
            if step > step_limit or depth > _MAX_RECURSION_DEPTH:
                return NO_EDGE
            computed[step, 0], computed[step, 1] = a, b
            (x, a0, a1), (y, b0, b1) = _get_cofactors(a, nodes), _get_cofactors(b, nodes)
            if ranks[x] < ranks[y]:
                b0 = b1 = b
            elif x != y:
                x, a0, a1 = y, a, a
            stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3] = step, x, a1, b1
            stack[depth, 4] = NO_EDGE
            a, b, depth = a0, b0, depth + 1
            continue
        while depth and stack[depth - 1, 4] != NO_EDGE:
            depth -= 1
            result = _create_node(stack[depth, 1], stack[depth, 4], result, nodes, manager)
            step = stack[depth, 0]
            bucket = _hash_pair(np.int64(computed[step, 0]), np.int64(computed[step, 1]))
            computed[step, 2], computed[step, 3] = result, manager.computed_buckets[bucket]
            manager.computed_buckets[bucket] = step
        if not depth:
            return result
        a, b, stack[depth - 1, 4] = stack[depth - 1, 2], stack[depth - 1, 3], result


@jit_helper
def _match_majority(x: int, low: int, high: int, nodes: Records, chain: Records) -> bool:
    """Return whether the node (x, low, high) is a majority, and if so describe it in `chain`."""
    for negated in range(2):
        y, and_low, and_high = _get_cofactors(high if negated else low, nodes)
        z, or_low, or_high = _get_cofactors(low if negated else high, nodes)
        is_positive = and_low == FALSE and or_high == TRUE and and_high == or_low
        is_negative = and_high == FALSE and or_low == TRUE and and_low == or_high
        if y == z and (is_positive or is_negative):
            chain.operands[0], chain.operands[1] = 2 * x + negated, 2 * y + (not is_positive)
            chain.rest = or_low if is_positive else or_high
            return True
    return False


@jit_helper
def _classify_edge(edge: int, nodes: Records, chains: Records) -> None:
    """Fill `chains[edge]`, given the entries of the earlier edges."""
    chain, (x, low, high) = chains[edge], _get_cofactors(edge, nodes)
    chain.alternations = chain.decided = -1
    if edge <= TRUE:
        chain.alternations = 0
    elif chains[low].alternations < 0 or chains[high].alternations < 0:
        return
    elif min(low, high) <= TRUE:
        chain.decided, chain.rest = min(low, high), max(low, high)
        rest = chains[chain.rest]
        chain.alternations = rest.alternations + (rest.decided != chain.decided)
    elif _match_majority(x, low, high, nodes, chain):
        chain.alternations = chains[chain.rest].alternations + 1


@jit_kernel
def find_decision_lists(
    fanins: NDArray,
    ranks: NDArray,
    edges: NDArray,
    nodes: Records,
    chains: Records,
    managers: Records,
) -> None:
    """Set `edges` to the BDD of each node of an AIG or to NO_EDGE, and fill `nodes` and `chains`.

    `fanins` has the two literals of each AND. `ranks` has the position of each input in the
    variable order, and a greater one for the constant.
    """
    manager, first_and = managers[0], len(ranks)
    manager.node_count, edges[0] = 1, FALSE
    for variable in range(1, first_and):
        edges[variable] = _create_node(variable, np.int64(FALSE), np.int64(TRUE), nodes, manager)
    for index in range(len(fanins)):
        a, b = fanins[index, 0], fanins[index, 1]
        x, y = edges[a >> 1], edges[b >> 1]
        if x == NO_EDGE or y == NO_EDGE:
            edges[first_and + index] = NO_EDGE
        else:
            edges[first_and + index] = _try_and(x ^ a & 1, y ^ b & 1, ranks, nodes, manager)
    for edge in range(2 * manager.node_count):
        _classify_edge(edge, nodes, chains)
