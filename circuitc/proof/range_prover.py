"""Tactics that prove the range of a node, for the sums that arithmetic circuits consist of."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from heapq import heappop, heappush

from circuitc.checker import (
    LINEAR,
    REAL,
    RELU,
    STEP,
    IntervalTuple,
    Number,
    WeightMap,
    compute_sum_interval,
    divide_exactly,
)
from circuitc.proof.direct_proofs import propose_digit_proof
from circuitc.proof.proof_log import ProofLog, RuleApplication
from circuitc.proof.windows import WindowSelector

_MAX_TABLE_ROWS = 1 << 10
_MAX_CARRY_TABLE_ROWS = 1 << 12
_MAX_SLOW_TABLE_ROWS = 1 << 18
_MAX_WINDOW_NODES = 24
_MAX_SLOW_WINDOW_NODES = 2000
_MAX_SPLITS = 4

# A tactic proposes proofs of the range of a root. It may first add auxiliary steps to the log.
type _Tactic = Callable[[int], Iterable[RuleApplication]]
type _TermTuple = tuple[tuple[int, Number], ...]


class RangeProver:
    """Tries tactics in order, starting with the one that last succeeded on a similar node."""

    def __init__(self, log: ProofLog, windows: WindowSelector) -> None:
        self._log, self._checker, self._windows = log, log.checker, windows
        self._tactic_by_shape: dict[Hashable, str] = {}  # Names, since methods would form a cycle.
        # The sums whose range follows from the ranges of their step functions alone.
        self._separable_sums: set[int] = set()

    def is_range_known(self, node: int, interval: IntervalTuple) -> bool:
        """Return whether the checker's interval for `node` implies `interval`."""
        lo, hi, denominator = self._checker.get_interval(node)
        if interval[2] and (not denominator or interval[2] % denominator):
            return False
        return interval[0] <= lo and hi <= interval[1]

    def prove_range(self, node: int, interval: IntervalTuple, use_slow_tactics: bool) -> bool:
        """Try to prove that `node` lies in `interval`, and return whether that is now known."""
        root = self._checker.find_root(node)[0]
        representative = self._windows.get_representative(root)
        op, terms, *_ = self._checker.definitions[representative]
        if op <= REAL:
            return False
        if (
            op == LINEAR
            and terms
            and (direct := propose_digit_proof(self._windows, representative))
        ):
            proof, has_only_gates = direct
            if self._log.try_bound(representative, proof) and self.is_range_known(node, interval):
                if has_only_gates:
                    self._separable_sums.add(root)
                return True
        fanin_ops = frozenset(self._windows.get_definition(fanin).op for fanin, _ in terms[:32])
        shape = op, interval == (0, 1, 1), min(len(terms), 32), fanin_ops
        for tactic in self._list_tactics(op, shape, use_slow_tactics):
            for proof in tactic(root):
                with self._log.limit_work_to_window(proof):
                    is_narrowed = self._log.try_bound(representative, proof)
                if is_narrowed and self.is_range_known(node, interval):
                    # Large windows stay last, since failing with them takes seconds.
                    if tactic != self._bound_in_large_windows:
                        self._tactic_by_shape[shape] = tactic.__name__
                    is_step_function = tactic == self._bound_digit and not proof[2]
                    if is_step_function or tactic == self._bound_step_function_sum:
                        self._separable_sums.add(root)
                    return True
        return self.is_range_known(node, interval)

    def _list_tactics(self, op: int, shape: Hashable, use_slow_tactics: bool) -> list[_Tactic]:
        tactics: list[_Tactic]
        if op == LINEAR:
            tactics = [
                self._bound_digit,
                self._bound_step_function_sum,
                self._bound_prefix_sum,
                self._bound_in_small_windows,
                self._bound_top_digit,
                self._bound_by_case_split,
                self._bound_in_each_small_table,
                self._bound_selection,
            ]
        else:
            tactics = [self._bound_in_small_windows, self._bound_gate_by_its_sum]
        if name := self._tactic_by_shape.get(shape):
            preferred = getattr(self, name)
            tactics = [preferred, *[tactic for tactic in tactics if tactic != preferred]]
        if use_slow_tactics:
            tactics.append(self._bound_in_large_windows)
        return tactics

    def _group_gates_by_sum(self, roots: Iterable[int]) -> list[list[int]]:
        """Group the gates among `roots` by the sum that they read, the latest first."""
        groups: dict[_TermTuple, list[int]] = {}
        for root in sorted(roots, key=self._windows.get_representative, reverse=True):
            op, terms, *_ = self._windows.get_definition(root)
            if op in (STEP, RELU):
                groups.setdefault(_normalize_sign(terms), []).append(root)
        return list(groups.values())

    def _bound_digit(self, root: int) -> Iterator[RuleApplication]:
        """Bound a step function, or a binary digit: a column plus carry in, minus carry out.

        The gates that `root` reads are expanded, and then sums, until the remainder of `root` and
        the sums of those gates have the same leaves.
        """
        windows = self._windows
        expanded = [root]
        gates: list[int] = []  # One for each distinct sum.
        gate_sums: set[_TermTuple] = set()
        leaf_sets: list[set[int]] = [set()]  # Of the remainder of `root`, then of each gate's sum.
        owners: dict[int, int | None] = {}  # The index of a leaf's set, if it is in only one.
        heap: list[tuple[int, int]] = []

        def add_fanins(node: int, owner: int) -> None:
            for fanin in windows.get_fanin_weights(node):
                leaf_sets[owner].add(fanin)
                if fanin not in owners:
                    heappush(heap, (-windows.get_representative(fanin), fanin))
                owners[fanin] = owner if owners.get(fanin, owner) == owner else None

        add_fanins(root, 0)
        while heap and leaf_sets[0]:
            negated_representative, node = heappop(heap)
            if (owner := owners[node]) is None:
                continue
            op, terms, *_ = self._checker.definitions[-negated_representative]
            if op in (STEP, RELU) and owner == 0:
                expanded.append(node)
                leaf_sets[0].remove(node)
                if (gate_sum := _normalize_sign(terms)) not in gate_sums:
                    gate_sums.add(gate_sum)
                    gates.append(-negated_representative)
                    leaf_sets.append(set())
                    add_fanins(node, len(gates))
            elif op == LINEAR:
                is_lossless = len(leaf_sets[owner]) == 1 if owner else node in self._separable_sums
                if is_lossless or self._is_unrefined_sum(node):
                    expanded.append(node)
                    leaf_sets[owner].remove(node)
                    add_fanins(node, owner)
        if gates:
            parts = [(gate, None) for gate in gates] if leaf_sets[0] else []
            yield "curves", windows.make_window(expanded), parts, []

    def _is_unrefined_sum(self, root: int) -> bool:
        """Return whether `root` is a sum whose interval is just that of interval arithmetic."""
        op, terms, bias, lo, hi = self._windows.get_definition(root)
        interval = self._checker.get_interval(self._windows.get_representative(root))
        if op != LINEAR or interval[:2] == (lo, hi):
            return op == LINEAR
        return compute_sum_interval(terms, bias, self._checker.intervals) == interval

    def _expand_lossless_sums(self, *roots: int) -> tuple[set[int], WeightMap]:
        """Expand `roots` and the sums below them whose expansion loses no proved bound.

        Return the expanded classes, and a map whose keys are the leaves.
        """
        expanded, queue = set(roots), list(roots)
        leaves: WeightMap = {}
        for root in queue:
            for fanin in self._windows.get_fanin_weights(root):
                if fanin in expanded or fanin in leaves:
                    continue
                if fanin in self._separable_sums or self._is_unrefined_sum(fanin):
                    expanded.add(fanin)
                    queue.append(fanin)
                else:
                    leaves[fanin] = 1
        return expanded, leaves

    def _bound_step_function_sum(self, root: int) -> Iterator[RuleApplication]:
        """Bound nested sums of step functions, such as the low columns of an addition."""
        expanded, leaves = self._expand_lossless_sums(root)
        groups = self._group_gates_by_sum(leaves)
        gates = [gate for group in groups if len(group) > 1 for gate in group]
        yield "curves", self._windows.make_window(expanded.union(gates))

    def _bound_prefix_sum(self, root: int) -> Iterator[RuleApplication]:
        """Bound the low columns of an addition by its operands, whatever the columns' own bounds.

        With signed residues, a column cancels part of the lower ones, so all must be expanded.
        """
        windows, expanded = self._windows, [root]
        leaves = set(windows.get_fanin_weights(root))
        while leaves and len(expanded) < _MAX_SLOW_WINDOW_NODES:
            latest = max(leaves, key=windows.get_representative)
            is_bit = self._checker.is_integer_within(windows.get_representative(latest), 0, 1)
            if is_bit or windows.get_definition(latest).op != LINEAR:
                break
            expanded.append(latest)
            leaves.remove(latest)
            leaves.update(windows.get_fanin_weights(latest))
        if len(expanded) > 1:
            groups = self._group_gates_by_sum(leaves)
            gates = [gate for group in groups if len(group) > 1 for gate in group]
            yield "curves", windows.make_window(expanded + gates)

    def _bound_top_digit(self, root: int) -> Iterator[RuleApplication]:
        """Bound a digit with no carry out, whose carry in is ⌊S/2^j⌋ up to a constant.

        2^j times the digit is then S with the digit's column added, minus S mod 2^j.
        """
        windows = self._windows
        weights = windows.get_fanin_weights(root)
        for carry_gates in self._group_gates_by_sum(weights)[:2]:
            sum_weights = windows.get_fanin_weights(carry_gates[0])
            bias = windows.get_definition(carry_gates[0]).bias
            lo, hi, denominator = compute_sum_interval(
                sum_weights.items(), 0, self._checker.intervals
            )
            numbers = bias, *sum_weights.values(), *weights.values()
            if denominator != 1 or any(type(number) is not int for number in numbers):
                continue
            sign = 1 if weights[carry_gates[0]] > 0 else -1
            threshold = bias if sign > 0 else bias + 1
            # 2^j divides the threshold, so j is at most the index of its lowest set bit.
            shift_limit = (threshold & -threshold).bit_length() or int(hi - lo).bit_length() + 1  # type: ignore[arg-type, operator]
            for shift in range(shift_limit - 1, max(shift_limit - 8, -1), -1):
                terms = [(fanin, sign * weight) for fanin, weight in sum_weights.items()]
                terms += [(gate, -weights[gate] << shift) for gate in carry_gates]  # type: ignore[operator]
                remainder = self._define_bounded_sum(terms, self._bound_digit)
                remainder_lo, remainder_hi, _ = self._checker.get_interval(remainder)
                if remainder_hi - remainder_lo < 1 << shift:
                    terms += [(fanin, weight << shift) for fanin, weight in weights.items()]  # type: ignore[operator]
                    total = self._define_bounded_sum(terms, self._bound_step_function_sum)
                    factor = divide_exactly(1, 1 << shift)
                    parts = [(total, factor), (remainder, -factor)]
                    yield "ramps", [windows.get_representative(root)], parts, []

    def _define_bounded_sum(
        self, terms: Sequence[tuple[int, Number]], *tactics: _Tactic, bias: Number = 0
    ) -> int:
        """Return a new node for a sum, after narrowing its range with every proof of `tactics`."""
        node = self._log.define_sum(terms, bias)
        root = self._checker.find_root(node)[0]
        if root and self._windows.get_definition(root).op == LINEAR:
            for tactic in tactics:
                for proof in tactic(root):
                    self._log.try_bound(self._windows.get_representative(root), proof)
        return node

    def _bound_by_case_split(self, root: int) -> Iterator[RuleApplication]:
        """Bound a maximum or minimum, which equals one operand in each case of its ReLU units."""
        windows = self._windows
        groups = self._group_gates_by_sum(windows.get_fanin_weights(root))
        gates = [gate for group in groups for gate in group]
        units = [gate for gate in gates if windows.get_definition(gate).op == RELU]
        split_choices = [gates] if 0 < len(gates) <= _MAX_SPLITS else []
        split_choices += [[unit] for unit in units[:2] if [unit] != gates]
        for split_roots in split_choices:
            splits = windows.make_window(split_roots)
            expanded, _ = self._expand_lossless_sums(root, *split_roots)
            for window in map(windows.make_window, ([root, *split_roots], expanded)):
                yield "ramps", window, [], splits
                if len(split_roots) == 1:  # b + relu(a - b) is also a + relu(b - a).
                    weight = windows.get_fanin_weights(root)[split_roots[0]]
                    yield "curves", window, [(splits[0], -weight)], []

    def _bound_selection(self, root: int) -> Iterator[RuleApplication]:
        """Bound a sum of two units that exclude each other, of which the checker made one a step.

        A case split loses the argument of a step, so it is redefined as a unit of twice its value.
        """
        log, windows = self._log, self._windows
        gates = windows.make_window(windows.get_fanin_weights(root))
        definitions = [self._checker.definitions[gate] for gate in gates]
        if sorted(definition.op for definition in definitions) not in ([STEP, RELU], [STEP, STEP]):
            return
        units = []
        for gate, (op, terms, bias, _, hi) in zip(gates, definitions, strict=True):
            units.append(gate)
            if op == STEP and hi == 0:
                fanins, weights = [fanin for fanin, _ in terms], [2 * w for _, w in terms]
                units[-1] = log.define_node(RELU, fanins, weights, 2 * bias + 2)
                log.try_equality(units[-1], gate, 2, 0, ("ramps", [gate, units[-1]]))
        yield "ramps", [*units, windows.get_representative(root)], [], units

    def _bound_gate_by_its_sum(self, root: int) -> Iterable[RuleApplication]:
        """Redefine a gate on a new, bounded node for its sum, which narrows the gate's range.

        That merge is the whole proof, so nothing is proposed.
        """
        log, gate = self._log, self._windows.get_representative(root)
        op, terms, bias, _, _ = self._checker.definitions[gate]
        tactics = self._bound_digit, self._bound_step_function_sum, self._bound_by_case_split
        sum_node = self._define_bounded_sum(terms, *tactics, bias=bias)
        redefined = log.define_node(op, [sum_node], [1], 0)
        log.try_equality(redefined, gate, 1, 0, ("ramps", [sum_node, gate, redefined]))
        return ()

    def _bound_in_small_windows(self, root: int) -> Iterator[RuleApplication]:
        return self._iter_window_proofs(root, _MAX_TABLE_ROWS, _MAX_WINDOW_NODES)

    def _bound_in_each_small_table(self, root: int) -> Iterator[RuleApplication]:
        return (("table", window) for window in self._windows.iter_small_tables(root))

    def _bound_in_large_windows(self, root: int) -> Iterator[RuleApplication]:
        # A carry whose weights were minimized shares only its bits with the next digit's carry.
        for window in self._windows.iter_each_table(
            [root], _MAX_WINDOW_NODES, _MAX_CARRY_TABLE_ROWS
        ):
            yield "table", window
        sizes = range(_MAX_WINDOW_NODES, _MAX_SLOW_WINDOW_NODES)
        for window in self._windows.iter_narrow_windows([root], _MAX_TABLE_ROWS, sizes):
            yield "table", window
        yield from self._iter_window_proofs(root, _MAX_SLOW_TABLE_ROWS, _MAX_SLOW_WINDOW_NODES)

    def _iter_window_proofs(
        self, root: int, max_rows: int, max_nodes: int
    ) -> Iterator[RuleApplication]:
        """Yield a proof for each window below `root`: a table if it has at most `max_rows` rows."""
        definitions = self._checker.definitions
        for window, leaves in self._windows.iter_expansions(root):
            if len(window) == 1 and len(leaves) > 1 and definitions[window[0]].op == LINEAR:
                continue  # Interval arithmetic is already exact for one sum of independent leaves.
            if self._windows.count_table_rows(leaves) <= max_rows:
                yield "table", window
            else:
                yield "curves", window
            if len(window) > max_nodes:
                return


def _normalize_sign(terms: _TermTuple) -> _TermTuple:
    """Return `terms` or their negation, whichever has a positive first weight."""
    return terms if terms[0][1] > 0 else tuple([(fanin, -weight) for fanin, weight in terms])
