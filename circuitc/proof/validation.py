"""Translation validation, by a certificate, exhaustive simulation or sampling."""

import copy
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from circuitc.checker import ProofRejectedError
from circuitc.ir.affine import AffineRef
from circuitc.ir.graph import Graph, Op
from circuitc.proof.differential_testing import compare_by_simulation
from circuitc.proof.inlining_lemma import InliningLemma
from circuitc.proof.prover import EquivalenceProver
from circuitc.proof.witness import RewriteWitness
from circuitc.support.deadline import Deadline
from circuitc.support.errors import LimitError
from circuitc.support.garbage_collection import pause_gc
from circuitc.support.limits import check_limit

# The key in `Graph.analysis_cache` of the nodes whose ranges the checker did not accept.
_ASSUMED_NODES = "assumed_nodes"
# The key of the `_RetainedProof` that ends at the graph, which the graph's export removes.
_RETAINED_PROOF = "retained_proof"


@dataclass
class _RetainedProof:
    """A finished proof that can be extended. A pickle or a deep copy of it is empty."""

    prover: EquivalenceProver | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _RetainedProof, ()


class ValidationResult(NamedTuple):
    """The evidence that a rewritten graph equals its source.

    `assumed_nodes` are the source's nodes whose ranges are still assumed. `is_certified` means that
    the checker accepted a certificate, and `is_proved` that this assumes no range assertion.
    `verified` means that the graphs are equal on all inputs, by any method.
    """

    summary: str
    assumed_nodes: tuple[int, ...]
    is_exhaustive: bool = False
    is_certified: bool = False
    is_proved: bool = False
    verified: bool = False


@pause_gc()
def validate_translation(
    source: Graph,
    result: Graph,
    witnesses: Sequence[RewriteWitness],
    check: bool = True,
    proof: Path | None = None,
    retain_proof: bool = False,
) -> ValidationResult:
    """Prove the graphs equal, and also simulate them if they are small or the proof is incomplete.

    Write the certificate to `proof`, if there is one. Without `check`, test only the assertions.
    With `retain_proof`, the next `validate_assuming_ranges` of `result` extends this proof.
    Raise ClaimError if a range of `source` fails, and CheckError if `result` is wrong.
    """
    domain_ranges = _get_domain_ranges(source)
    unproved_nodes = tuple(sorted(source.asserted_nodes - domain_ranges))
    if not check:
        return ValidationResult("none", () if check_assertions(source) else unproved_nodes)
    plan = compare_by_simulation(source, result, allow_sampling=False)
    prover, cause = None, ""
    try:
        _check_proof_size(source, witnesses)
        prover = EquivalenceProver(source, result, record_steps=proof is not None)
        prover.prove_equivalence(witnesses)
        unproved_nodes = tuple(
            index for index in prover.assumed_nodes if index not in domain_ranges
        )
    except (ProofRejectedError, LimitError) as error:
        prover, cause = None, error.message if isinstance(error, LimitError) else str(error)
    except MemoryError:
        prover, cause = None, "it needs more memory"
    is_proved = prover is not None and not unproved_nodes
    if not (plan or is_proved):
        plan = compare_by_simulation(source, result)
    is_exhaustive = plan is not None and plan.is_exhaustive
    if is_exhaustive or search_assertions(source, unproved_nodes):
        unproved_nodes = ()
    if prover and proof:
        prover.write_certificate(proof)
    if is_proved and not domain_ranges:
        source.analysis_cache[_ASSUMED_NODES] = frozenset()
        result.analysis_cache[_ASSUMED_NODES] = frozenset()
        if retain_proof:
            result.analysis_cache[_RETAINED_PROOF] = _RetainedProof(prover)
    is_verified = is_exhaustive or (prover is not None and not unproved_nodes)
    if is_exhaustive:
        summary = str(plan)
    elif is_proved:
        summary = "proved: the checker accepted the certificate"
    elif is_verified:
        summary = (
            "verified: the certificate assumes claims, and a search proved them for all inputs"
        )
    else:
        summary = f"{plan}; " + ("proved where the claims hold" if prover else f"no proof: {cause}")
    return ValidationResult(
        summary, unproved_nodes, is_exhaustive, prover is not None, is_proved, is_verified
    )


def check_assertions(graph: Graph) -> bool:
    """Raise ClaimError if a range assertion is found false. Return whether all are proved.

    Call this before making anything that relies on the assertions or drops them.
    """
    domain_ranges = _get_domain_ranges(graph)
    if graph.asserted_nodes <= domain_ranges:
        return True
    return not graph.trainable_nodes and search_assertions(
        graph, discharge_range_assertions(graph).asserted_nodes - domain_ranges
    )


def search_assertions(graph: Graph, assertions: Collection[int]) -> bool:
    """Call `search_counterexample`, without importing it if `assertions` is empty."""
    if not assertions:
        return True
    from circuitc.proof.counterexample import search_counterexample  # It imports the SAT solver.

    return search_counterexample(graph, assertions)


def _check_proof_size(source: Graph, witnesses: Sequence[RewriteWitness]) -> None:
    node_count = len(source) + sum(len(witness.graph) for witness in witnesses)
    check_limit("proof_nodes", node_count, "the proof")


def _get_domain_ranges(graph: Graph) -> frozenset[int]:
    """Return the real inputs with a range. That defines the input domain, so it needs no proof."""
    return frozenset(graph.real_inputs).intersection(graph.declared_ranges)


def validate_assuming_ranges(
    source: Graph, result: Graph, witnesses: Sequence[RewriteWitness]
) -> None:
    """Prove the graphs equal where the ranges of `source` hold, or else simulate them."""
    try:
        _check_proof_size(source, witnesses)
        if prover := source.analysis_cache.pop(_RETAINED_PROOF, _RetainedProof()).prover:
            with suppress(ProofRejectedError):
                prover.extend_proof(result, witnesses)
                return
        EquivalenceProver(source, result).prove_equivalence(witnesses, assume_ranges=True)
    except ProofRejectedError, LimitError:
        compare_by_simulation(source, result)


def discharge_range_assertions(graph: Graph, deadline: Deadline | None = None) -> Graph:
    """Return `graph` with only the ranges that the checker did not accept as `asserted_nodes`.

    Each other range holds wherever the earlier assertions do. Raise DeadlineExceededError at the
    `deadline`.
    """
    if _ASSUMED_NODES not in graph.analysis_cache:
        assumed = set(graph.declared_ranges)
        if assumed and _try_prove_from_factored_form(graph, deadline):
            assumed = set()
        if assumed and not graph.trainable_nodes:
            prover = EquivalenceProver(graph, graph, deadline)
            with suppress(ProofRejectedError):
                prover.prove_source_ranges()
                assumed = set(prover.assumed_nodes)
        graph.analysis_cache[_ASSUMED_NODES] = frozenset(assumed)
    if graph.analysis_cache[_ASSUMED_NODES] == graph.asserted_nodes:
        return graph
    result = copy.replace(graph, asserted_nodes=graph.analysis_cache[_ASSUMED_NODES])
    result.analysis_cache[_ASSUMED_NODES] = result.asserted_nodes
    return result


def _try_prove_from_factored_form(graph: Graph, deadline: Deadline | None) -> bool:
    """Return whether the factored form of `graph`, if it has one, proves all its ranges.

    The form is the checker's first circuit, so none of its own ranges may be assumed.
    """
    form = graph.metadata.factored_form
    if form is None or form.node_map.max(initial=-1) >= len(graph):
        return False
    source, result = copy.replace(form.graph, outputs=()), copy.replace(graph, outputs=())
    new_to_old = np.full(len(graph) + 1, -1)
    new_to_old[form.node_map] = np.arange(len(source))
    refs = [None if index < 0 else AffineRef(index) for index in form.node_map.tolist()]
    lemma = InliningLemma(source, source.ops == Op.LINEAR, new_to_old.tolist())
    prover = EquivalenceProver(source, result, deadline)
    try:
        prover.prove_equivalence([RewriteWitness(result, refs, lemma=lemma)])
    except ProofRejectedError:
        return False
    return not prover.assumed_nodes
