"""Prove a mapped network equivalent to its region by following the steps that produced it.

Each step records which nodes keep their values. A node whose function changed is proved equal to
the node that it came from. Local steps are proved in batches, because most nodes change in many of
them. A batch that is too slow is split down to single steps, and finally to single edits.
"""

from collections.abc import Iterator, Mapping
from functools import reduce

from circuitc.checker import ProofRejectedError, require
from circuitc.logic.aig import Aig
from circuitc.proof.witness import LemmaProver
from circuitc.support.progress import start_task
from circuitc.synthesis.mapping.edit_replay import replay_edits
from circuitc.synthesis.mapping.logic_region import LogicRegion
from circuitc.synthesis.mapping.mapping_prover import MAX_CONFLICTS, TRIAL_CONFLICTS, MappingProver
from circuitc.synthesis.mapping.network import (
    DerivedAig,
    NetworkProvenance,
    ThresholdNetwork,
    compose_literal_maps,
)

_MAX_BATCH_STEPS = 4
# A batch of steps may use the base work, plus this much for each node.
_BATCH_BASE_WORK, _BATCH_WORK_PER_NODE = 2_000_000, 6000
# The budget of the entire proof in the checker's units, about 6 million per second.
_BASE_WORK, _WORK_PER_NODE = 40_000_000, 12_000
_SMALL_NODE_COUNT = 20_000  # this many nodes count four times, as in the mapping's budget


def prove_region(
    region: LogicRegion, network: ThresholdNetwork, prover: LemmaProver, index: int
) -> None:
    """Prove `network` equivalent to `region` when called for result node `index` 0."""
    if index:
        return
    old_nodes = prover.old_nodes
    mapping_prover = _HistoryProver(
        prover,
        [old_nodes[x] for x in region.input_nodes],
        [old_nodes[x] for x in region.internal_nodes],
    )
    try:
        mapping_prover.prove_history(network)
    except ProofRejectedError:
        require(
            mapping_prover.bit_prover.budget.remaining >= 0,
            "the proof of the mapping exceeded its work budget",
        )
        raise
    retained_nodes = [old_nodes[node] for node in reversed(region.retained_nodes)]
    for node in (*mapping_prover.nodes, *retained_nodes):
        mapping_prover.rehash_node(node)


class _HistoryProver(MappingProver):
    """A prover that follows the provenance of a network from the original circuit."""

    def prove_history(self, network: ThresholdNetwork) -> None:
        """Prove each step from the original circuit to `network`."""
        batches = _group_steps(network)
        node_count = max(
            (len(provenance.literals) for batch in batches for _, provenance in batch), default=0
        )
        budget = self.bit_prover.budget
        budget.remaining = _BASE_WORK + _WORK_PER_NODE * (
            node_count + 3 * min(node_count, _SMALL_NODE_COUNT)
        )
        with start_task("Proving the mapping", sum(map(len, batches))) as progress:
            while batches:
                batch = batches.pop()
                circuit, provenance = batch[-1]
                for lemma in batch[0][1].lemmas:
                    lemma(self)
                if isinstance(circuit, Aig):
                    circuit = ThresholdNetwork.from_aig(circuit)
                old_to_new = reduce(
                    compose_literal_maps, [provenance.literals for _, provenance in batch]
                )
                if self._try_advance(circuit, old_to_new, len(batch) > 1 or bool(provenance.edits)):
                    progress.completed += len(batch)
                elif len(batch) > 1:
                    batches += batch[len(batch) // 2 :], batch[: len(batch) // 2]
                else:
                    assert isinstance(provenance.source, ThresholdNetwork)
                    replay_edits(provenance.source.functions, provenance.edits, self)
                    self._try_advance(circuit, {**old_to_new, **provenance.changed_literals}, False)
                    progress.completed += 1

    def _try_advance(
        self, network: ThresholdNetwork, old_to_new: Mapping[int, int], can_split: bool
    ) -> bool:
        """Try to advance to `network`, and return success. If `can_split`, give up early."""
        self._conflict_limit = TRIAL_CONFLICTS if can_split else MAX_CONFLICTS
        budget = self.bit_prover.budget
        min_remaining = budget.remaining - _BATCH_BASE_WORK
        try:
            for _ in self._iter_node_proofs(network, old_to_new):
                min_remaining -= _BATCH_WORK_PER_NODE
                if can_split and budget.remaining < min_remaining:
                    return False
        except ProofRejectedError:
            if not can_split or budget.remaining < 0:
                raise
            return False
        finally:
            self._conflict_limit = MAX_CONFLICTS
        return True

    def _iter_node_proofs(
        self, network: ThresholdNetwork, old_to_new: Mapping[int, int]
    ) -> Iterator[None]:
        """Advance to `network`, yielding after each node of the current circuit.

        A new node is proved equal to the first old node that maps to it.
        """
        old_literals, functions = self.literals, network.functions
        pairs = [
            (old_to_new[node], old_literals[node]) for node in old_literals if node in old_to_new
        ]
        first_literals = {image >> 1: literal ^ image & 1 for image, literal in reversed(pairs)}
        new_literals = {0: 0} | {
            node: first_literals[node] for node in range(1, network.input_count + 1)
        }
        nodes, find_root = [], self.log.checker.find_root
        self.bit_prover.shared_classes = {
            find_root(literal >> 1)[0] for literal in first_literals.values()
        }
        for image, literal in pairs:
            pending = [image >> 1]
            while pending:
                if (node := pending.pop()) in new_literals:
                    continue
                if missing := [x for x in functions[node].terms if x not in new_literals]:
                    pending += node, *reversed(missing)
                    continue
                copy = self.copy_node(functions[node], new_literals)
                nodes.append(copy >> 1)
                new_literals[node] = first_literals.get(node, copy)
                if new_literals[node] != copy:
                    self.prove_equal(copy, new_literals[node])
                elif not functions[node].is_gate:
                    self.prove_is_bit(copy)
            if new_literals[image >> 1] ^ image & 1 != literal:
                self.prove_equal(literal, new_literals[image >> 1] ^ image & 1)
            yield
        self.literals = new_literals
        self.set_current_nodes(nodes)


def _group_steps(
    circuit: ThresholdNetwork | Aig | None,
) -> list[list[tuple[ThresholdNetwork | Aig, NetworkProvenance]]]:
    """Return the steps that led to `circuit` in batches to prove at once, last batch first."""
    batches: list[list[tuple[ThresholdNetwork | Aig, NetworkProvenance]]] = []
    while isinstance(circuit, ThresholdNetwork | DerivedAig) and (provenance := circuit.provenance):
        if not (
            batches
            and provenance.is_local
            and batches[-1][0][1].is_local
            and len(batches[-1]) < _MAX_BATCH_STEPS
        ):
            batches.append([])
        batches[-1].insert(0, (circuit, provenance))
        circuit = provenance.source
    return batches
