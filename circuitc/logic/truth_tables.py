"""Truth tables of small functions, as integers whose bit k is the value on input k."""

from collections.abc import Sequence
from functools import cache, lru_cache

from circuitc.logic.aig import FALSE, TRUE, Aig

_MAX_WINDOW_LEAVES = 12
_MAX_WINDOW_ANDS = 48


@cache
def get_projection_table(variable_index: int, variable_count: int) -> int:
    """Return the truth table of variable `variable_index` among `variable_count` variables."""
    run_length = 1 << variable_index
    return ((1 << (1 << variable_count)) - 1) // ((1 << run_length) + 1) << run_length


def is_locally_false(aig: Aig, literal: int) -> bool:
    """Return whether a small window of ANDs proves `literal` false for all leaf values."""
    if literal >> 1 == 0:
        return literal == FALSE
    window, window_gates = [literal >> 1], dict[int, tuple[int, int]]()
    for variable in window:
        fanins = aig.get_fanins(variable)
        if fanins and len(window_gates) < _MAX_WINDOW_ANDS:
            new_leaves = [fanin >> 1 for fanin in fanins if fanin >> 1 not in window]
            if len(window) + len(new_leaves) - len(window_gates) - 1 <= _MAX_WINDOW_LEAVES:
                window_gates[variable] = fanins
                window += new_leaves
    leaves = [variable for variable in window if variable not in window_gates]
    tables = {
        leaf: get_projection_table(variable_index, len(leaves))
        for variable_index, leaf in enumerate(leaves)
    }
    masks = 0, (1 << (1 << len(leaves))) - 1
    for variable, (a, b) in sorted(window_gates.items()):
        tables[variable] = (tables[a >> 1] ^ masks[a & 1]) & (tables[b >> 1] ^ masks[b & 1])
    return tables[literal >> 1] == masks[literal & 1]


def synthesize_truth_table(aig: Aig, table: int, literals: Sequence[int]) -> int:
    """Return a literal for the function `table` of `literals`, by Shannon expansion."""
    if not table:
        return FALSE
    all_ones = (1 << (1 << len(literals))) - 1
    if table == all_ones:
        return TRUE
    variable_index, low, high = _select_split_variable(table, len(literals))
    select = literals[variable_index]
    if low ^ high == all_ones and low in (0, all_ones):
        return select ^ low & 1
    if0 = synthesize_truth_table(aig, low, literals)
    if low ^ high == all_ones:
        return aig.create_xor(select, if0)
    if1 = synthesize_truth_table(aig, high, literals)
    if not low & ~high:
        return aig.create_or(if0, aig.create_and(select, if1))
    if not high & ~low:
        return aig.create_or(if1, aig.create_and(select ^ 1, if0))
    return aig.create_mux(select, if0, if1)


@lru_cache(maxsize=1 << 14)
def _select_split_variable(table: int, variable_count: int) -> tuple[int, int, int]:
    """Return the most influential variable and its cofactors. Smaller supports break ties."""

    def score_split(variable_index: int) -> tuple[int, int, int]:
        low, high = compute_cofactors(table, variable_index, variable_count)
        support_score = sum(
            len(set(compute_cofactors(f, i, variable_count)))
            for f in (low, high)
            for i in range(variable_count)
        )
        return (low ^ high).bit_count(), -support_score, variable_index

    best = max(range(variable_count), key=score_split)
    return best, *compute_cofactors(table, best, variable_count)


def compute_cofactors(table: int, variable_index: int, variable_count: int) -> tuple[int, int]:
    """Return the negative and positive cofactors of `table` with respect to one variable."""
    mask, run_length = get_projection_table(variable_index, variable_count), 1 << variable_index
    low, high = table & ~mask, table & mask
    return low | low << run_length, high | high >> run_length
