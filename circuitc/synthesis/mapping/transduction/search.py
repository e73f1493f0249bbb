"""The passes of transduction over a network, and when they stop."""

import math
from collections.abc import Iterator

from circuitc.support.progress import start_task
from circuitc.synthesis.mapping.network import MappingObjective, ThresholdNetwork
from circuitc.synthesis.mapping.transduction.editor import SearchLimits, TransductionEditor

# Narrow limits remove redundant logic quickly. Wide limits also find gates of dozens of terms.
_NARROW_LIMITS = SearchLimits(
    max_rewritten_fanouts=8,
    max_added_terms=12,
    max_added_cost=100,
    pivots_per_term=6,
    max_conflicts=200,
    max_counterexamples=12,
    max_window_nodes=8,
    max_divisors=100,
    fanout_cost=4,
    cost_noise=1,
)
_WIDE_LIMITS = SearchLimits(
    max_rewritten_fanouts=40,
    max_added_terms=50,
    max_added_cost=5000,
    pivots_per_term=40,
    max_conflicts=500,
    max_counterexamples=40,
    max_window_nodes=24,
    max_divisors=400,
    fanout_cost=20,
    cost_noise=4,
)
_MIN_NARROW_GAIN = 0.02  # the fraction of the cost that a narrow pass must save to be repeated
_BASE_WORK, _WORK_PER_GATE = 100_000_000, 500_000
_STALLED_PASSES_PER_GATE = 10  # Small networks leave a plateau by rewrites that gain nothing.
_MIN_PROGRESS = 0.002  # a fraction of the cost
_MAX_STALLED_WORK_FRACTION = 0.1  # of the work for the gates, in addition to the base work
_MAX_SUM = 1 << 30  # The kernels compute the sum of a node in 32 bits.


def transduce_network(network: ThresholdNetwork, objective: MappingObjective) -> ThresholdNetwork:
    """Return a cheaper network that is equivalent to `network`, or else `network` itself.

    If `objective` minimizes the depth, the result is no deeper than the required or the present
    depth. Its `work_fraction` scales the work budget, which includes an estimate for the proof.
    """
    bounds = (function.compute_bounds() for function in network.functions)
    if any(max(-low, high, high - low) >= _MAX_SUM for low, high in bounds):
        return network
    max_depth = objective.compute_sort_key(network)[0] if objective.minimizes_depth else 0
    editor = TransductionEditor(network, objective, max_depth)
    best = network
    for _ in _iter_improving_passes(editor, network.get_internal_nodes(), objective.work_fraction):
        # Building merges equal nodes, which adds up their weights.
        if objective.is_within_weight_limit(result := editor.build_network()):
            best = result
    return best


def _iter_improving_passes(
    editor: TransductionEditor, nodes: range, work_fraction: float
) -> Iterator[None]:
    """Try to remove each gate among `nodes` in turn, and yield after each pass that gains."""
    gate_work = _WORK_PER_GATE * sum(function.is_gate for function in editor.functions)
    # A short search may go on for longer while it gains.
    max_work = math.sqrt(work_fraction) * (_BASE_WORK + gate_work)
    max_stalled_work = work_fraction * (_BASE_WORK / 2 + _MAX_STALLED_WORK_FRACTION * gate_work)
    work_limit, progress_cost, stalled_count = max_stalled_work, editor.cost, 0
    editor.limits, order = _NARROW_LIMITS, list(nodes)
    with start_task("Restructuring", int(max_work)) as progress:
        while editor.work < work_limit and stalled_count < _STALLED_PASSES_PER_GATE * editor.cost:
            previous_cost = editor.cost
            for node in order:
                if editor.functions[node].is_gate and editor.work < work_limit:
                    editor.remove_gate(node)
                    progress.completed = editor.work
                if editor.cost < (1 - _MIN_PROGRESS) * progress_cost:
                    progress_cost = editor.cost
                    work_limit = min(editor.work + max_stalled_work, max_work)
            stalled_count = 0 if editor.cost < previous_cost else stalled_count + 1
            if not stalled_count:
                yield
            if editor.cost > (1 - _MIN_NARROW_GAIN) * previous_cost:
                editor.limits = _WIDE_LIMITS
            if editor.limits is _WIDE_LIMITS:
                editor.rng.shuffle(order)
