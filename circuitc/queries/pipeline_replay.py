"""Equivalence proofs between a circuit and its optimized form, by running the optimizer again.

The two circuits share few signals, so a search on them finds no proof. However, the pipeline is
deterministic, and the optimized circuit suggests the options that it was compiled with.
"""

from contextlib import suppress

from circuitc.analysis.dtype_exactness import DTYPES
from circuitc.analysis.measures import compute_max_weight, count_gates
from circuitc.arithmetic import is_rational, to_rational
from circuitc.checker import ProofRejectedError
from circuitc.driver.pipeline import run_pipeline
from circuitc.ir.graph import Graph, Op
from circuitc.passes.pass_manager import CompileOptions
from circuitc.proof.prover import EquivalenceProver
from circuitc.proof.signature_matching import infer_witness
from circuitc.support.deadline import Deadline, DeadlineExceededError
from circuitc.support.errors import LimitError, UnsupportedError

# Mapping cannot be interrupted, so it starts only if several times its usual duration remains.
_MIN_BASE_SECONDS = 40
_MIN_SECONDS_PER_NODE = 3e-3
_MIN_SPLITTING_SECONDS_PER_NODE = 5e-4
# Weights up to this bound probably come from `max_weight`, so that option is tried first.
_MAX_TYPICAL_WEIGHT_LIMIT = 255


def prove_by_recompiling(
    source: Graph, optimized: Graph, deadline: Deadline, record_proof: bool = False
) -> EquivalenceProver | None:
    """Return a prover that has proved `source` equal to `optimized`, or None.

    This applies only if `optimized` has fewer gates, and compiling `source` with one of the likely
    options reproduces it.
    """
    gate_count = count_gates(optimized)
    if source.real_inputs or gate_count >= count_gates(source):
        return None
    if not all(map(is_rational, optimized.constants)):
        return None
    for options in _list_likely_options(optimized):
        if deadline.remaining_seconds < _MIN_BASE_SECONDS + _MIN_SECONDS_PER_NODE * len(source):
            break
        with suppress(LimitError, UnsupportedError, ProofRejectedError, DeadlineExceededError):
            state = run_pipeline(source, options).final_state
            if count_gates(state.graph) == gate_count:
                prover = EquivalenceProver(source, optimized, deadline, record_proof)
                final_witness = infer_witness(state.graph, optimized, deadline)
                prover.prove_equivalence([*state.witnesses, final_witness])
                return prover
    return None


def prove_by_splitting_sums(
    source: Graph, scheduled: Graph, deadline: Deadline, record_proof: bool = False
) -> EquivalenceProver | None:
    """Return a prover that has proved `source` equal to the residual network `scheduled`, or None.

    Scheduling keeps the signals of a network, so they are matched with those of `source` after it
    is compiled for the same number type.
    """
    layout = scheduled.metadata.residual_layout
    if layout is None or source.real_inputs or source.trainable_nodes:
        return None
    if deadline.remaining_seconds < _MIN_SPLITTING_SECONDS_PER_NODE * len(source):
        return None
    with suppress(LimitError, UnsupportedError, ProofRejectedError, DeadlineExceededError):
        state = run_pipeline(source, CompileOptions(dtype=DTYPES[layout.dtype])).final_state
        prover = EquivalenceProver(source, scheduled, deadline, record_proof)
        prover.prove_equivalence(
            [*state.witnesses, infer_witness(state.graph, scheduled, deadline)]
        )
        return prover
    return None


def _list_likely_options(optimized: Graph) -> list[CompileOptions]:
    """Return the options that may have produced `optimized`, the most likely first."""
    weight_bits = int(to_rational(compute_max_weight(optimized))).bit_length()
    weight_limit = max(1, (1 << weight_bits) - 1)
    max_weights = [weight_limit, None]
    if weight_limit > _MAX_TYPICAL_WEIGHT_LIMIT:
        max_weights.reverse()
    to_threshold = Op.RELU not in optimized.ops
    return [
        CompileOptions(to_threshold=to_threshold, max_weight=max_weight, objective=objective)
        for objective in ("size", "depth")
        for max_weight in max_weights
    ]
