"""Translation validation of a chain of rewrites: each graph is proved equal to the previous one."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from math import inf, nextafter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from circuitc.checker import REAL, IntervalTuple, Number, ProofRejectedError
from circuitc.ir.columns import RefArray
from circuitc.ir.graph import INPUT_OPS, Graph
from circuitc.proof.bit_prover import BitProver
from circuitc.proof.direct_proofs import propose_direct_equality, try_match_carry
from circuitc.proof.equality_tactics import (
    is_known_equal,
    iter_equality_proofs,
    make_merge_function,
    propose_proof_via_sums,
)
from circuitc.proof.proof_log import ProofLog, to_checker_circuit, to_checker_number
from circuitc.proof.range_prover import RangeProver
from circuitc.proof.unchanged_nodes import find_unchanged_nodes
from circuitc.proof.windows import WindowSelector
from circuitc.proof.witness import RewriteWitness
from circuitc.support.deadline import Deadline
from circuitc.support.garbage_collection import pause_gc
from circuitc.support.output_files import write_atomically
from circuitc.support.progress import ProgressTask, start_task, track_progress

# After this many failed searches, the slow tactics are no longer tried.
_MAX_SLOW_FAILURES = 8
_MAX_FAILURES = 64
# If a pass changes at most this fraction of the nodes, the others are not restated.
_MAX_CHANGED_FRACTION = 0.25
# A proof step cannot be interrupted. This much work takes about a second.
_MAX_STEP_WORK_WITH_DEADLINE = 1 << 21


class EquivalenceProver:
    """Proves `result` equal to `source`. With `record_steps`, it can then write a certificate.

    It implements `LemmaProver`, which describes `old_nodes` and `new_nodes`.
    """

    def __init__(
        self,
        source: Graph,
        result: Graph,
        deadline: Deadline | None = None,
        record_steps: bool = False,
    ) -> None:
        self.log = ProofLog(source, result, record_steps)
        self.windows = WindowSelector(self.log.checker)
        self.deadline = deadline or Deadline(None)
        self.old_nodes: list[int] = []
        self.new_nodes: list[int] = []
        self.assumed_nodes: list[int] = []  # The nodes of `source` whose ranges are not proved.
        self._source, self._result = source, result
        self._latest_graph = source
        self._input_nodes: dict[str | None, int] = {}  # By input name.
        self._range_prover = RangeProver(self.log, self.windows)
        self._output_nodes: dict[str, int] = {}  # Of the latest graph, by output name.
        self._failure_count = 0
        if self.deadline.remaining_seconds < inf:
            self.log.checker.max_step_work = _MAX_STEP_WORK_WITH_DEADLINE

    @property
    def _can_use_slow_tactics(self) -> bool:
        return self._failure_count < _MAX_SLOW_FAILURES

    @pause_gc()
    def prove_equivalence(
        self, witnesses: Sequence[RewriteWitness], assume_ranges: bool = False
    ) -> None:
        """Prove the graphs equal wherever the ranges of `assumed_nodes` hold.

        `witnesses` lead from the source to the result. Raise ProofRejectedError on failure.
        """
        self.prove_source_ranges(assume_ranges)
        self._prove_rewrites(witnesses)

    @pause_gc()
    def extend_proof(self, result: Graph, witnesses: Sequence[RewriteWitness]) -> None:
        """After `prove_equivalence`, also prove `result`, to which `witnesses` lead from there.

        No earlier graph is entered again. The steps no longer form a certificate.
        """
        self._result = result
        self.log.checker.replace_b(to_checker_circuit(result, False))
        self._prove_rewrites(witnesses)

    def _prove_rewrites(self, witnesses: Sequence[RewriteWitness]) -> None:
        if not witnesses or witnesses[-1].graph is not self._result:
            witnesses = [*witnesses, RewriteWitness(self._result, ())]
        for witness in witnesses:
            self._prove_rewrite(witness, is_last=witness is witnesses[-1])
        self.log.checker.check_conclusion()

    @pause_gc()
    def prove_source_ranges(self, assume_ranges: bool = False) -> None:
        """Enter the source, and prove each declared range or else add it to `assumed_nodes`.

        With `assume_ranges`, no proof is attempted.
        """
        declared_ranges = self._source.declared_ranges
        nodes = track_progress(self.log.iter_entered_nodes(0), "Proving ranges", len(self._source))
        for index, node in enumerate(nodes):
            self.new_nodes.append(node)
            if not index % 1024:
                self.deadline.check_timeout()
            if index not in declared_ranges:
                continue
            if assume_ranges or not self.prove_range(node, (*declared_ranges[index], 1)):
                self.log.assume_range(node)
                self.assumed_nodes.append(index)
        labels = self._source.labels
        self._input_nodes = {labels[index]: self.new_nodes[index] for index in self._source.inputs}
        self._output_nodes = self._get_output_nodes(self._source)
        self._failure_count = 0

    def write_certificate(self, path: Path) -> None:
        """Write the certificate to `path`. The prover must have `record_steps` set."""
        with (
            write_atomically(path) as staging_path,
            staging_path.open("w", encoding="ascii", newline="") as file,
        ):
            file.writelines(self.log.iter_certificate_lines())

    def prove_range(self, node: int, interval: IntervalTuple) -> bool:
        """Try to prove that the checker node `node` lies in `interval`."""
        if self._range_prover.is_range_known(node, interval):
            return True
        self.deadline.check_timeout()
        if self._range_prover.prove_range(node, interval, self._can_use_slow_tactics):
            return True
        lo, hi, denominator = interval
        is_integer = denominator == 1 == self.log.checker.get_interval(node)[2]
        if self._can_use_slow_tactics and is_integer and -inf < lo <= hi < inf:
            with suppress(ProofRejectedError):  # The SAT solver takes only integer sums.
                if self._create_bit_prover().prove_bounds(node, lo, hi):  # type: ignore[arg-type]
                    return True
        self._failure_count += 1
        return False

    def prove_equal(
        self,
        old: int,
        new: int,
        scale: Number = 1,
        offset: Number = 0,
        use_slow_tactics: bool = True,
    ) -> bool:
        """Try to prove old = scale·new + offset for the checker nodes `old` and `new`."""
        log, windows = self.log, self.windows
        if is_known_equal(log, old, new, scale, offset):
            return True
        try_proof = make_merge_function(log, windows, old, new, scale, offset)
        direct_proof = propose_direct_equality(windows, old, new)
        if direct_proof and try_proof(direct_proof):
            return True
        is_constant_gate = use_slow_tactics and not scale and type(offset) is int
        if is_constant_gate and self._range_prover.prove_range(old, (offset, offset, 0), False):
            return is_known_equal(log, old, new, scale, offset)
        deferred_search = None  # The first search that exceeded the work limit for its window.
        proofs = iter_equality_proofs(log, windows, old, new, scale, offset, use_slow_tactics)
        for index, proof in enumerate(proofs):
            self.deadline.check_timeout()
            with log.limit_work_to_window(proof):
                is_proved = try_proof(proof)
            if is_proved:
                return True
            if deferred_search is None and proof[0] == "search" and log.exceeded_budget:
                deferred_search = proof
            if index == 0 and (scale, offset) == (1, 0):
                proof_via_sums = propose_proof_via_sums(log, windows, old, new)
                if proof_via_sums and try_proof(proof_via_sums):
                    return True
        if not use_slow_tactics:
            return False
        if deferred_search and try_proof(deferred_search):
            return True
        if (scale, offset) in ((1, 0), (-1, 1)) and log.checker.is_integer_within(old, 0, 1):
            with suppress(ProofRejectedError):
                return self._create_bit_prover().prove_equal(new, old, is_negated=scale < 0)
        return False

    def _create_bit_prover(self) -> BitProver:
        windows = self.windows
        ranks = ChainMap[int, Any](windows.class_ranks, windows.representatives)
        return BitProver(
            self.log, windows.representatives, ranks if windows.class_ranks else None, self.deadline
        )

    def _get_output_nodes(self, graph: Graph) -> dict[str, int]:
        """Return the checker node of each output of `graph`, the latest graph to be entered."""
        return {output.name: self.new_nodes[output.node] for output in graph.outputs}

    def _prove_rewrite(self, witness: RewriteWitness, is_last: bool) -> None:
        """Enter the graph of `witness`, and prove its outputs equal to the previous graph's."""
        self.old_nodes, self.new_nodes = self.new_nodes, []
        self.windows.set_old_circuit(self.old_nodes)
        for index, (lo, hi, denominator) in sorted(witness.required_intervals.items()):
            lower_bound = -inf if lo is None else to_checker_number(lo)
            upper_bound = inf if hi is None else to_checker_number(hi)
            self.prove_range(self.old_nodes[index], (lower_bound, upper_bound, denominator or 0))
        refs = witness.old_to_new
        if not isinstance(refs, RefArray):
            refs = RefArray.from_refs(refs)
        needs_proof = (refs.scales == 0) | ((refs.nodes >= 0) & (refs.nodes < len(witness.graph)))
        nodes: Iterator[tuple[int, int]] | None = None
        if is_last:
            nodes = enumerate(self.log.iter_entered_nodes(1))
        elif not witness.lemma:
            nodes = self._try_reuse_nodes(witness.graph, refs, needs_proof)
        nodes = nodes or enumerate(self._iter_auxiliary_nodes(witness.graph))
        with start_task("Proving", len(witness.graph)) as task:
            self._match_nodes(witness, _PendingEqualities(refs, needs_proof), nodes, task)
        self._latest_graph = witness.graph
        outputs = self._get_output_nodes(witness.graph)
        for name, old in self._output_nodes.items():
            if name not in outputs:
                continue
            if not self.prove_equal(
                old, outputs[name], use_slow_tactics=self._can_use_slow_tactics
            ):
                raise ProofRejectedError(f"the output {name!r} could not be shown to be equal")
        self._output_nodes = outputs

    def _match_nodes(
        self,
        witness: RewriteWitness,
        equalities: _PendingEqualities,
        nodes: Iterator[tuple[int, int]],
        task: ProgressTask,
    ) -> None:
        """As each of `nodes` enters, run the lemma, and prove its `equalities` and its range.

        `nodes` has pairs of an index in the graph of `witness` and a checker node.
        """
        checker, graph, lemma = self.log.checker, witness.graph, witness.lemma
        parent_refs, find_root = checker.parent_refs, checker.find_root
        representatives, matched = self.windows.representatives, self.windows.matched_classes
        old_nodes, new_nodes, constants = self.old_nodes, self.new_nodes, equalities.constants
        declared_ranges, first_new_node = graph.declared_ranges, len(parent_refs)
        pending = equalities.iter_by_new_index()
        next_index, old_index, scale, offset = next(pending)
        for index, node in nodes:
            new_nodes.append(node)
            if not index & 1023:
                task.completed = index
                self.deadline.check_timeout()
            root, relation = node, parent_refs[node]
            if relation:
                if parent_refs[relation[0]] or not relation[0]:
                    relation = find_root(node)
                root = relation[0]
                # Structural hashing may have merged the node with one from an earlier proof.
                if root not in representatives and 0 < root < first_new_node:
                    representatives[root] = node
            if lemma:
                lemma(self, index)
            while next_index == index:
                while constants and constants[-1][0] < old_index:
                    self._match_old_node(*constants.pop())
                old = old_nodes[old_index]
                if scale != 1 or offset or (parent_refs[old] or (old, 1, 0)) != relation:
                    self._match_old_node(old_index, node, scale, offset)
                next_index, old_index, scale, offset = next(pending)
            if index in declared_ranges and not checker.is_integer_within(
                node, *declared_ranges[index]
            ):
                if next_index > index:
                    try_match_carry(self.log, self.windows, node, old_nodes[old_index])
                self.prove_range(node, (*declared_ranges[index], 1))
            if parent_refs[root]:
                root = find_root(node)[0]
            if representatives.get(root, root) < first_new_node:
                matched.add(root)
        for constant in reversed(constants):
            self._match_old_node(*constant)

    def _try_reuse_nodes(
        self, graph: Graph, refs: RefArray, needs_proof: NDArray[np.bool_]
    ) -> Iterator[tuple[int, int]] | None:
        """If the pass changed few nodes, return `_iter_changed_nodes`, and otherwise None.

        The unchanged nodes are removed from `needs_proof`, which is a mask of `refs`.
        """
        max_changed_count = _MAX_CHANGED_FRACTION * len(graph)
        if not refs or len(graph) - len(self._latest_graph) > max_changed_count:
            return None
        new_to_old = find_unchanged_nodes(self._latest_graph, graph, refs)
        if (new_to_old < 0).sum() > max_changed_count:
            return None
        needs_proof[new_to_old[new_to_old >= 0]] = False
        find_root, parent_refs = self.log.checker.find_root, self.log.checker.parent_refs
        reused_nodes = np.array([*self.old_nodes, -1], dtype=object)[new_to_old].tolist()
        self.windows.matched_classes.update(
            [
                find_root(node)[0] if parent_refs[node] else node
                for node in reused_nodes
                if node >= 0
            ]
        )
        is_visited = new_to_old < 0
        is_visited[refs.nodes[needs_proof & (refs.scales != 0)]] = True
        return self._iter_changed_nodes(graph, reused_nodes, np.flatnonzero(is_visited).tolist())

    def _iter_changed_nodes(
        self, graph: Graph, reused_nodes: list[int], indices: list[int]
    ) -> Iterator[tuple[int, int]]:
        """Lazily add the changed nodes of `graph`, and yield each of `indices` with its node.

        `reused_nodes` has the checker node of each unchanged node, and -1 for the others. The nodes
        that are not yielded are appended to `new_nodes` here.
        """
        new_nodes, old_ranks = self.new_nodes, self.windows.ranks
        ranks: dict[int, float] = {}
        rank = 0.0
        for index in indices:
            new_nodes += reused_nodes[len(new_nodes) : index]
            if index and (previous := reused_nodes[index - 1]) >= 0:
                rank = old_ranks.get(previous, previous)
            node = reused_nodes[index]
            if node < 0 and graph.ops[index] in INPUT_OPS:
                node = self._input_nodes[graph.labels[index]]
            elif node < 0:
                op, fanins, weights, bias, *_ = graph[index]
                numbers = [*map(to_checker_number, weights)]
                node = self.log.define_node(op, fanins, numbers, to_checker_number(bias), new_nodes)
                rank = ranks[node] = nextafter(rank, inf)
            yield index, node
        new_nodes += reused_nodes[len(new_nodes) :]
        old_ranks |= ranks

    def _iter_auxiliary_nodes(self, graph: Graph) -> Iterator[int]:
        """Lazily add `graph`, which is between the source and the result, and yield its nodes."""
        define_node, new_nodes = self.log.define_node, self.new_nodes
        for op, fanins, weights, bias, _, label in to_checker_circuit(graph, False).nodes:
            if op > REAL:
                yield define_node(op, fanins, weights, bias, new_nodes)
            else:
                yield self._input_nodes[label]

    def _match_old_node(self, old_index: int, new: int, scale: Any, offset: Any) -> None:
        """Try to prove that the old node `old_index` is scale·new + offset, for a checker node."""
        old = self.old_nodes[old_index]
        scale, offset = to_checker_number(scale), to_checker_number(offset)
        if not self.prove_equal(old, new, scale, offset, self._can_use_slow_tactics):
            self._failure_count += 1
            if self._failure_count > _MAX_FAILURES + len(self.new_nodes) // 16:
                raise ProofRejectedError(
                    f"too many nodes could not be shown to be equal ({self._failure_count})"
                )


class _PendingEqualities:
    """The equations old = scale·new + offset in `refs` that the mask `needs_proof` selects.

    Each is a tuple of the old index, a new node, the scale and the offset. `constants` has those
    with the scale 0, by descending old index, and their new node is the checker's node 0.
    """

    def __init__(self, refs: RefArray, needs_proof: NDArray[np.bool_]) -> None:
        self._refs, is_constant = refs, refs.scales == 0
        indices = np.flatnonzero(needs_proof & is_constant)[::-1].tolist()
        self.constants = [(index, 0, 0, refs.offsets.item(index)) for index in indices]
        indices = np.flatnonzero(needs_proof & ~is_constant)
        self._old_indices = indices[np.argsort(refs.nodes[indices], kind="stable")]

    def iter_by_new_index(self) -> Iterator[tuple[int, int, Any, Any]]:
        """Iterate over (new index, old index, scale, offset), and end with the new index -1."""
        refs, indices = self._refs, self._old_indices
        scales, offsets = refs.scales[indices].tolist(), refs.offsets[indices].tolist()
        equalities = zip(refs.nodes[indices].data, indices.data, scales, offsets, strict=True)
        return chain(equalities, [(-1, -1, 0, 0)])
