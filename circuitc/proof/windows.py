"""Window selection for the arithmetic proof rules, which expands leaves in topological order."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from heapq import heappop, heappush
from itertools import islice
from math import inf

from circuitc.checker import LINEAR, REAL, Checker, NodeDefinition, WeightMap
from circuitc.proof.frontier import WindowFrontier

type WindowAndLeaves = tuple[list[int], list[int]]
_MAX_SMALL_WINDOW_NODES, _MAX_SMALL_WINDOW_ROWS = 16, 1 << 8


class WindowSelector:
    """Expands each class by the definition of one of its members, the *representative*.

    That is its first member in the graph that is being rewritten, or else its root. So a class
    reads only classes with earlier representatives. Earlier means a lower number, except for the
    nodes in `ranks`: a pass changed those, and left their users as they were.
    """

    def __init__(self, checker: Checker) -> None:
        self.checker = checker
        self.representatives: dict[int, int] = {}
        self.matched_classes: set[int] = set()  # The classes with members in both graphs.
        self.ranks: dict[int, float] = {}  # The position among the nodes, if it is not the number.
        self.class_ranks: dict[int, float] = {}  # The same for the representatives, by root.

    def set_old_circuit(self, old_nodes: Sequence[int]) -> None:
        """Choose the representatives from `old_nodes`, the graph that is being rewritten."""
        parent_refs, find_root = self.checker.parent_refs, self.checker.find_root
        self.representatives = {
            find_root(node)[0] if parent_refs[node] else node: node for node in reversed(old_nodes)
        }
        self.representatives.pop(0, None)
        self.matched_classes = set()
        self.class_ranks = {
            root: rank
            for node, rank in self.ranks.items()
            if self.representatives.get(root := find_root(node)[0]) == node
        }

    def get_representative(self, root: int) -> int:
        return self.representatives.get(root, root)

    def get_rank(self, root: int) -> float:
        """Return the topological position of the representative of `root`."""
        node = self.representatives.get(root, root)
        return self.ranks.get(node, node)

    def get_definition(self, root: int) -> NodeDefinition:
        """Return the definition of the representative of `root`."""
        return self.checker.definitions[self.representatives.get(root, root)]

    def get_fanin_weights(self, root: int) -> WeightMap:
        """Return the weights, by root, of the sum in the definition of the class `root`."""
        return self.checker.resolve_terms(self.get_definition(root).terms, 0)[0]

    def make_window(self, roots: Iterable[int]) -> list[int]:
        """Return the representatives of `roots` in topological order."""
        return self.sort_nodes(map(self.get_representative, roots))

    def sort_nodes(self, nodes: Iterable[int]) -> list[int]:
        """Return `nodes` in topological order."""
        result, ranks = sorted(nodes), self.ranks
        if not ranks.keys().isdisjoint(result):
            result.sort(key=lambda node: ranks.get(node, node))
        return result

    def count_table_rows(self, leaves: Iterable[int]) -> float:
        """Return the number of assignments to `leaves`, or infinity if it exceeds 2^64."""
        row_count = 1
        for lo, hi, denominator in map(self.checker.intervals.__getitem__, leaves):
            if not denominator:
                return inf
            row_count *= (hi - lo) * denominator + 1  # type: ignore[assignment]
            if row_count > 1 << 64:
                return inf
        return row_count

    def find_cancelling_sums(self, weights: WeightMap, max_size: int) -> list[int] | None:
        """Return a window of linear nodes whose expansion reduces the sum `weights` to a constant.

        Return None if there is none with at most `max_size` nodes. `weights` is consumed.
        """
        window: list[int] = []
        heap = sorted((-self.get_representative(root), root) for root in weights)
        while heap:
            negated_node, root = heappop(heap)
            if not (weight := weights.pop(root, 0)):
                continue
            scale = self.checker.find_root(-negated_node)[1]
            is_expandable = self.get_definition(root).op == LINEAR and scale in (1, -1)
            if not is_expandable or len(window) == max_size:
                return None
            window.append(-negated_node)
            for fanin, fanin_weight in self.get_fanin_weights(root).items():
                if fanin not in weights:
                    heappush(heap, (-self.get_representative(fanin), fanin))
                weights[fanin] = weights.get(fanin, 0) + weight * scale * fanin_weight
        return window[::-1]

    def iter_narrow_windows(
        self, tops: Sequence[int], max_rows: int, sizes: range
    ) -> Iterator[list[int]]:
        """Yield the windows below `tops` with a size in `sizes` and at most `max_rows` table rows.

        They are faster to tabulate than small windows with many leaves.
        """
        for window, leaves in self.iter_expansions(*tops):
            if len(window) >= sizes.stop:
                return
            if len(window) in sizes and self.count_table_rows(leaves) <= max_rows:
                yield window

    def iter_small_tables(self, *tops: int) -> Iterator[list[int]]:
        """Yield small windows below `tops` that have few table rows.

        `iter_expansions` skips sizes, and so can miss the only window whose leaves are all bits.
        """
        yield from self.iter_each_table(tops, _MAX_SMALL_WINDOW_NODES, _MAX_SMALL_WINDOW_ROWS)
        yield from self._iter_reconvergent_tables(tops)

    def iter_each_table(
        self, tops: Sequence[int], max_nodes: int, max_rows: int
    ) -> Iterator[list[int]]:
        """Expand one leaf at a time, and yield each window with at most `max_rows` table rows."""
        cone = _TopologicalCone(self, tops)
        for _ in islice(cone.iter_expansion_steps(), max_nodes):
            window, leaves = cone.take_snapshot()
            if window and self.count_table_rows(leaves) <= max_rows:
                yield window

    def _iter_reconvergent_tables(self, tops: Sequence[int]) -> Iterator[list[int]]:
        """Yield windows that grow by the leaf whose expansion leaves the fewest table rows."""
        expanded, leaves = set[int](), set(tops) - {0}
        get_fanins = cache(lambda root: set(self.get_fanin_weights(root)))
        for _ in range(2 * _MAX_SMALL_WINDOW_NODES):
            candidates = [
                (self.count_table_rows((leaves | get_fanins(root)) - expanded - {root}), -root)
                for root in (leaves.intersection(tops) or leaves)
                if self.get_definition(root).op > REAL
            ]
            row_count, negated_root = min(candidates, default=(inf, 0))
            if row_count > _MAX_SMALL_WINDOW_ROWS**2:
                return
            expanded.add(-negated_root)
            leaves = (leaves | get_fanins(-negated_root)) - expanded
            if row_count <= _MAX_SMALL_WINDOW_ROWS:
                yield self.make_window(expanded)

    def iter_expansions(self, *tops: int) -> Iterator[WindowAndLeaves]:
        """Yield geometrically growing windows below one or two roots, each with its leaves.

        The latest leaf that only one top depends on is expanded first, until both tops depend on
        the same leaves. Then those shared leaves are expanded, the latest first.
        """
        cone = _TopologicalCone(self, tops)
        has_converged = len(tops) == 1
        matched_bit_count = next_size = yielded_size = 0
        deferred: list[WindowAndLeaves] = []
        for root, are_leaves_shared in cone.iter_expansion_steps():
            size = len(cone.expanded)
            if are_leaves_shared and not has_converged:
                should_yield = has_converged = True
            elif (
                root in self.matched_classes
                and root not in tops
                and self.count_table_rows([root]) <= 2
            ):
                # Either the two cones are about to converge, or one does not need this bit.
                if not (matched_bit_count or has_converged):
                    deferred.append(cone.take_snapshot())
                matched_bit_count += 1
                should_yield = size >= next_size and (
                    has_converged or matched_bit_count > 4 + size // 2
                )
            elif are_leaves_shared:
                should_yield = size >= next_size
            else:
                should_yield = size >= 2 * next_size + 64 + 4 * cone.max_fan_in
            if should_yield and size > yielded_size:
                snapshot = cone.take_snapshot()
                yield from [snapshot, *deferred] if are_leaves_shared else [*deferred, snapshot]
                deferred, yielded_size, next_size = [], size, size + (size + 1) // 2
        if len(cone.expanded) > yielded_size:
            yield cone.take_snapshot()
        yield from deferred


class _TopologicalCone(WindowFrontier):
    """A frontier that expands its latest leaf first. The rank of a class is its representative."""

    def __init__(self, windows: WindowSelector, tops: Sequence[int]) -> None:
        super().__init__(tops)
        self.max_fan_in = 0
        self._gate_fanin_sets: set[frozenset[int]] = set()  # Of the expanded gates.
        self._windows = windows
        self._all_tops_mask = (1 << len(tops)) - 1

    def take_snapshot(self) -> WindowAndLeaves:
        return self._windows.sort_nodes(self.expanded.values()), list(self.leaves)

    def iter_expansion_steps(self) -> Iterator[tuple[int, bool]]:
        """Expand all leaves. Before an expansion, yield the leaf and whether all leaves are shared.

        Nothing is yielded for a shared leaf that is expanded early, as `_is_duplicated` decides.
        """
        checker, representatives = self._windows.checker, self._windows.representatives
        leaves, parent_refs, tops = self.leaves, checker.parent_refs, set(self.leaves)
        unshared_heap = sorted((-representatives.get(top, top), top) for top in leaves)
        shared_heap: list[tuple[int, int]] = []
        while heap := unshared_heap or shared_heap:
            negated_node, root = heappop(heap)
            op, terms, *_ = checker.definitions[-negated_node]
            if op <= REAL:
                continue
            # A top is expanded even if the other top reads it, since that may read its sum too.
            if heap is shared_heap or leaves[root] != self._all_tops_mask or root in tops:
                yield root, heap is shared_heap
            elif not self._is_duplicated(root):
                heappush(shared_heap, (negated_node, root))
                continue
            self.max_fan_in = max(self.max_fan_in, len(terms))
            fanins = [checker.find_root(x)[0] if parent_refs[x] else x for x, _ in terms]
            if op != LINEAR:
                self._gate_fanin_sets.add(frozenset(fanins))
            for leaf in self.expand_leaf(root, -negated_node, fanins):
                heappush(unshared_heap, (-representatives.get(leaf, leaf), leaf))

    def _is_duplicated(self, root: int) -> bool:
        """Return whether the window also uses the fan-ins of the shared leaf `root` directly.

        For a gate, an expanded gate has the same fan-ins. For a sum, one top alone reads a fan-in.
        """
        checker = self._windows.checker
        op, terms, _, lo, hi = self._windows.get_definition(root)
        is_proved_bit = op == LINEAR and checker.intervals[root][:2] == (0, 1) != (lo, hi)
        if self._all_tops_mask == 1 or is_proved_bit:
            return False
        fanins = frozenset([checker.find_root(fanin)[0] for fanin, _ in terms])
        if op != LINEAR:
            return fanins in self._gate_fanin_sets
        return not {0b01, 0b10}.isdisjoint(map(self.leaves.get, fanins))
