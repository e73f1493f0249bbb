"""Proofs that are read off the structure of a gadget or of its lowering, with no search.

Each function proposes one step for a shape that the compiler emits in bulk. If the node has another
shape, or the checker rejects the step, the prover falls back on its search.
"""

from circuitc.checker import BIT_VALUES, LINEAR, REAL, STEP, Checker
from circuitc.proof.proof_log import ProofLog, RuleApplication
from circuitc.proof.windows import WindowSelector

# A window may have this many nodes, plus a few for each term of its tops.
_BASE_WINDOW_NODES = 64
_MAX_FORCED_GATES = 64
_MAX_TWO_INPUT_NODES = 8
_MIN_CARRY_TERMS = 3


def propose_digit_proof(windows: WindowSelector, node: int) -> tuple[RuleApplication, bool] | None:
    """Propose a bound for the sum `node`, if it is a step function of one sum or a binary digit.

    A digit is a column, plus the gates of the carry in, minus those of the carry out. The carry out
    is the latest term, and its sum contains the column. Return the proof and whether `node` has
    only gates as terms.
    """
    checker, representatives = windows.checker, windows.representatives
    definitions, terms = checker.definitions, checker.definitions[node].terms
    fanins = [representatives.get(fanin, fanin) for fanin, _ in terms]
    fanins.sort()
    op, last_sum, _, _, _ = definitions[fanins[-1]]
    if op == LINEAR or op <= REAL:
        return None
    window = [fanin for fanin in fanins if definitions[fanin].terms == last_sum]
    if len(window) == len(fanins):
        return ("hinges", [*window, node]), True
    sums = []
    if len(last_sum) == 1 and definitions[last_sum[0][0]].op == LINEAR:
        sums.append(last_sum[0][0])
        last_sum = definitions[sums[0]].terms
    column = dict(last_sum)
    fanins = [representatives.get(fanin, fanin) for fanin, _ in terms if fanin not in column]
    gates = [fanin for fanin in fanins if REAL < definitions[fanin].op < LINEAR]
    return ("hinges", [*sorted(sums + gates), node]), len(gates) == len(terms)


def try_match_carry(log: ProofLog, windows: WindowSelector, new: int, digit: int) -> None:
    """Try to prove the sum `new` equal to the sum of the steps of the old `digit` on its axis.

    Lowering gives the carry of a binary digit a node with a range. This proves that range, and the
    proofs for the two digits that read the carry then need not expand its gates again.
    """
    definitions = log.checker.definitions
    op, terms, _, _, _ = definitions[new]
    if op != LINEAR or len(terms) < _MIN_CARRY_TERMS or definitions[digit].op != LINEAR:
        return
    gates = [gate for gate, _ in terms]
    axis = definitions[gates[-1]].terms
    steps = [gate for gate, _ in definitions[digit].terms if definitions[gate].terms == axis]
    if steps and definitions[gates[0]].terms == axis:
        carry = log.define_node(LINEAR, steps, [1] * len(steps), 0)
        log.try_equality(new, carry, 1, 0, ("hinges", [*dict.fromkeys(steps + gates), carry, new]))


def propose_direct_equality(windows: WindowSelector, old: int, new: int) -> RuleApplication | None:
    """Propose a proof that relates `old` to `new`, which a pass has derived from it."""
    checker = windows.checker
    op, _, _, lo, hi = checker.definitions[old]
    if op == STEP and hi - lo == 2 and checker.definitions[new].op == LINEAR and new:
        window = _collect_two_input_cone(windows, old, new)
        if window == [old, new]:
            return _propose_exclusion_table(windows, old, new)
        if window:
            return "table", window
    window = _collect_unmatched_cone(windows, old, new)
    return ("hinges", window) if window else None


def _collect_two_input_cone(windows: WindowSelector, old: int, new: int) -> list[int] | None:
    """Return a small window in which `old` and `new` depend on only two bits, or None.

    Lowering merges such gates, as it does the three ANDs of an XOR in an and-inverter graph.
    """
    checker, representatives = windows.checker, windows.representatives
    definitions, parent_refs = checker.definitions, checker.parent_refs
    window, leaves, node = [new, old], set[int](), new
    while len(window) <= _MAX_TWO_INPUT_NODES:
        op, terms, _, _, _ = definitions[node]
        if op <= REAL or len(terms) > _MAX_TWO_INPUT_NODES:
            return None
        for root, _ in terms:
            if parent_refs[root]:
                root = checker.find_root(root)[0]
            leaves.add(representatives.get(root, root))
        if node == new:
            node = old
        elif len(leaves) > 2:
            leaves.remove(node := max(leaves))
            window.append(node)
        else:
            has_only_bits = all(checker.intervals[leaf] == BIT_VALUES for leaf in leaves)
            return windows.sort_nodes(window) if has_only_bits else None
    return None


def _collect_unmatched_cone(windows: WindowSelector, old: int, new: int) -> list[int] | None:
    """Return the sums below `old` and `new` that only one graph has, and the gates that they read.

    Return None if there are too many.
    """
    checker, matched = windows.checker, windows.matched_classes
    definitions, parent_refs = checker.definitions, checker.parent_refs
    representatives = windows.representatives
    max_size = _BASE_WINDOW_NODES + 4 * (len(definitions[old].terms) + len(definitions[new].terms))
    window: list[int] = []
    visited = {0}
    for top in (new, old) if new else (old,):
        cone, previous_terms = [top], None
        for node in cone:  # The list grows during the loop.
            op, terms, _, _, _ = definitions[node]
            if terms is previous_terms:
                continue
            if op <= REAL or len(cone) > max_size:
                return None
            if op != LINEAR:
                previous_terms = terms
                if len(terms) > 1:
                    continue
            for root, _ in terms:
                if parent_refs[root]:
                    root = checker.find_root(root)[0]
                if root in visited:
                    continue
                visited.add(root)
                fanin = representatives.get(root, root)
                fanin_op = definitions[fanin].op
                if fanin_op != LINEAR:
                    if op == LINEAR and fanin_op > REAL:
                        cone.append(fanin)
                # If only the sum `old` reads a matched sum, the pass has inlined it into `new`.
                elif root not in matched or (node == old and op == LINEAR and new):
                    cone.append(fanin)
        window += cone
    return windows.sort_nodes(window)


def _propose_exclusion_table(
    windows: WindowSelector, gate: int, new: int
) -> RuleApplication | None:
    """Propose a table for a `gate` that equals its own sum, since its operands exclude each other.

    Assume that the sum has the extreme value at which it differs from the gate, and follow the
    gates that force their operands until one bit gets both values. The window has the gates on the
    paths to that conflict.
    """
    checker, representatives = windows.checker, windows.representatives
    definitions, parent_refs = checker.definitions, checker.parent_refs
    # A pair of a value and the window that forces it, by root.
    assignment: dict[int, tuple[bool, tuple[int, ...]]] = {}
    queue: list[tuple[int, bool, tuple[int, ...]]] = [(gate, definitions[gate].hi > 0, ())]
    for node, is_high, path in queue:  # The sum of `node` has its greatest or its least value.
        for root, weight in definitions[node].terms:
            if parent_refs[root]:
                root, scale, _ = checker.find_root(root)
                weight *= scale
            value = (weight > 0) == is_high
            if root in assignment:
                if assignment[root][0] == value:
                    continue
                return "table", [*windows.sort_nodes({*path, *assignment[root][1]}), gate, new]
            assignment[root] = value, path
            fanin = representatives.get(root, root)
            if parent_refs[fanin] and checker.find_root(fanin)[1] < 0:
                value = not value
            if _forces_operands(checker, fanin, value) and len(queue) < _MAX_FORCED_GATES:
                queue.append((fanin, value, (*path, fanin)))
    return None


def _forces_operands(checker: Checker, node: int, value: bool) -> bool:
    """Return whether `node` is a step that has `value` only at one extreme of its sum."""
    op, _, _, lo, hi = checker.definitions[node]
    return op == STEP and (hi == 0 if value else lo == -1)
