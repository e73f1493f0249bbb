"""Map a circuit at several depths. A sweep derives each network from an earlier one."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from circuitc.logic.aig import Aig
from circuitc.support.budget import Budget
from circuitc.synthesis.mapping.adder_recovery import recover_adders
from circuitc.synthesis.mapping.arithmetic_resynthesis import (
    resynthesize_arithmetic,
    resynthesize_counters,
)
from circuitc.synthesis.mapping.collapsing import collapse_gates
from circuitc.synthesis.mapping.equivalence_classes import merge_equivalent_nodes
from circuitc.synthesis.mapping.flow import (
    WINDOW_LIMITS,
    OptimizationRun,
    compute_work_budget,
    synthesize_network,
)
from circuitc.synthesis.mapping.high_effort import improve_network
from circuitc.synthesis.mapping.kernels.records import MAX_KERNEL_WEIGHT
from circuitc.synthesis.mapping.lookahead import apply_lookahead
from circuitc.synthesis.mapping.mapper import map_aig, remap_network
from circuitc.synthesis.mapping.network import MappingObjective, ThresholdNetwork
from circuitc.synthesis.mapping.resubstitution import reduce_levels, resubstitute_nodes
from circuitc.synthesis.mapping.symmetric_functions import map_symmetric_functions
from circuitc.synthesis.mapping.transduction.search import transduce_network
from circuitc.synthesis.mapping.weight_limit import count_limited_gates

type NetworkSweep = Callable[[Aig, MappingObjective], Iterator[ThresholdNetwork]]

_MAX_TIGHTENING_STEPS, _MAX_RELAXING_STEPS = 4, 2
_DEPTH_RATIO = 1.2  # between consecutive required depths
_STEP_WORK_FRACTION = 1 / 8  # of the work budget of one mapping
_TRANSDUCTION_WORK_FRACTION, _HIGH_EFFORT_FACTOR = 1 / 32, 8  # for each network of a sweep
# Collapsing wide counters to save a level can give larger weights, which the prover cannot follow.
_MAX_RECOVERY_WEIGHT = 255
_COUNTER_WIDTHS = (1, 2, 4, 8)


def iter_optimized_networks(
    aig: Aig, network: ThresholdNetwork, objective: MappingObjective
) -> Iterator[ThresholdNetwork]:
    """Yield `network` without its free levels and, at high effort, a further search's result.

    Only the caller can compare the two, since the weight limit and the lowering may add gates.
    """
    network = recover_levels(aig, network, objective)
    yield network
    start = _undo_final_collapse(network) if objective.high_effort else None
    if start and (improved := improve_network(aig, start, objective)) is not start:
        yield recover_levels(aig, _apply_final_collapse(improved, objective), objective)


def recover_levels(
    aig: Aig, network: ThresholdNetwork, objective: MappingObjective
) -> ThresholdNetwork:
    """Return `network`, a mapping of `aig` for size, without the levels that save no gate."""
    start = _undo_final_collapse(network)
    if objective.minimizes_depth or start is None:
        return network
    # The cost does not show the gates that the weight limit adds once sums are inlined. If there
    # are any, a second attempt leaves a margin below the limit.
    weight_limit = min(objective.get_weight_limit(), _MAX_RECOVERY_WEIGHT)
    for max_weight in weight_limit, max(weight_limit // 2, 1):
        result = _remove_free_levels(aig, start, objective, max_weight)
        if objective.compute_sort_key(result) >= objective.compute_sort_key(network):
            break
        gate_count = count_limited_gates(result, objective.max_weight)
        if gate_count <= count_limited_gates(network, objective.max_weight):
            return result
    return network


def _remove_free_levels(
    aig: Aig, network: ThresholdNetwork, objective: MappingObjective, max_weight: int
) -> ThresholdNetwork:
    """Remove levels at no cost under `objective`, with new weights of at most `max_weight`."""
    depth_objective = objective._replace(minimizes_depth=True, max_weight=max_weight)
    best, best_key, budget = network, objective.compute_sort_key(network), _create_step_budget(aig)

    def try_step(step: Callable[..., ThresholdNetwork], *arguments: object) -> None:
        nonlocal best, best_key
        result = step(best, depth_objective, *arguments)
        key = objective.compute_sort_key(result)
        if key <= best_key and objective.is_within_weight_limit(result):
            best, best_key = result, key

    for window in WINDOW_LIMITS:
        previous_key = best_key
        try_step(collapse_gates)
        try_step(partial(reduce_levels, converts_sums=False), window, budget)
        if best_key == previous_key or not budget.remaining_fraction:
            break
    return _apply_final_collapse(best, objective)


def iter_neighboring_networks(aig: Aig, objective: MappingObjective) -> Iterator[ThresholdNetwork]:
    """Yield the mapping for `objective`, then its shallower and its cheaper variants."""
    for network in iter_optimized_networks(aig, synthesize_network(aig, objective), objective):
        yield network
        if (start := _undo_final_collapse(network)) is None:
            continue
        if (transduced := _transduce_within_depth(start, objective)) is not start:
            yield _apply_final_collapse(transduced, objective)
        if objective.required_depth or not objective.minimizes_depth:
            yield from _iter_tightened_networks(aig, transduced, objective)
        if objective.minimizes_depth:
            yield from _iter_relaxed_networks(aig, transduced, objective)


def iter_best_network(aig: Aig, objective: MappingObjective) -> Iterator[ThresholdNetwork]:
    """Yield only the mapping for `objective`."""
    yield synthesize_network(aig, objective)


def iter_counter_networks(aig: Aig, objective: MappingObjective) -> Iterator[ThresholdNetwork]:
    """Yield networks whose additions and parities are rebuilt, in blocks of each size.

    The first has no counters, so each parity is one level of gates on one sum.
    """
    for _ in range(2):
        aig = recover_adders(merge_equivalent_nodes(aig))
    # A mapping for size keeps the XORs as linear sums, in which a parity is recognized.
    mapped = map_aig(aig, objective._replace(minimizes_depth=False, targets_relu=False), 1)
    flattened = resynthesize_counters(mapped, objective)
    if flattened is not mapped and objective.is_within_weight_limit(flattened):
        yield flattened
    previous_functions = None
    for counter_width in _COUNTER_WIDTHS:
        objective = objective._replace(counter_width=counter_width)
        network = resynthesize_arithmetic(aig, objective)
        if network is None or network.functions == previous_functions:
            return
        previous_functions = network.functions
        network = remap_network(network, objective)
        if objective.is_within_weight_limit(network):
            yield _apply_final_collapse(_recover_area(aig, network, objective), objective)


def iter_symmetric_networks(aig: Aig, objective: MappingObjective) -> Iterator[ThresholdNetwork]:
    """Yield the network with one gate per toggle, if the outputs are functions of one sum."""
    network = map_symmetric_functions(aig, max_toggles=math.inf)
    if network and objective.is_within_weight_limit(network):
        yield network


def _iter_relaxed_networks(
    aig: Aig, network: ThresholdNetwork, objective: MappingObjective
) -> Iterator[ThresholdNetwork]:
    required_depth = objective.compute_cost_and_depth(network)[1]
    for _ in range(_MAX_RELAXING_STEPS):
        required_depth = max(round(required_depth * _DEPTH_RATIO), required_depth + 1)
        objective = objective._replace(required_depth=required_depth)
        network = _transduce_within_depth(_recover_area(aig, network, objective), objective)
        yield _apply_final_collapse(network, objective)


def _iter_tightened_networks(
    aig: Aig, network: ThresholdNetwork, objective: MappingObjective
) -> Iterator[ThresholdNetwork]:
    for _ in range(_MAX_TIGHTENING_STEPS):
        depth = objective.compute_cost_and_depth(network)[1]
        required_depth = min(round(depth / _DEPTH_RATIO), depth - 1)
        objective = objective._replace(minimizes_depth=True, required_depth=required_depth)
        network = _meet_required_depth(aig, network, objective)
        if objective.compute_sort_key(network)[0] >= depth:
            return
        network = _transduce_within_depth(_recover_area(aig, network, objective), objective)
        yield _apply_final_collapse(network, objective)


def _meet_required_depth(
    aig: Aig, network: ThresholdNetwork, objective: MappingObjective
) -> ThresholdNetwork:
    """Remove levels until the required depth is met. Lookahead adds gates, so it comes last."""
    budget = _create_step_budget(aig)
    run = OptimizationRun(network, objective, budget)
    steps: list[tuple[Callable[..., ThresholdNetwork], tuple[object, ...]]] = [
        (collapse_gates, ()),
        *((reduce_levels, (window, budget)) for window in WINDOW_LIMITS[:3]),
        (remap_network, ()),
        (apply_lookahead, ()),
    ]
    for step, arguments in steps:
        if run.sort_key[0] > objective.required_depth:
            run.apply_step(step, *arguments)
    return run.network


def _recover_area(
    aig: Aig, network: ThresholdNetwork, objective: MappingObjective
) -> ThresholdNetwork:
    """Remove gates within the required depth, with wider windows while the budget lasts."""
    budget = _create_step_budget(aig)
    run = OptimizationRun(network, objective, budget)
    for window in WINDOW_LIMITS:
        if budget.remaining_fraction:
            run.apply_step(resubstitute_nodes, window, budget, False)
            run.apply_step(remap_network)
    return run.network


def _transduce_within_depth(
    network: ThresholdNetwork, objective: MappingObjective
) -> ThresholdNetwork:
    """Run a short transduction that keeps the depth of `network`, or else the required depth."""
    work_fraction = _TRANSDUCTION_WORK_FRACTION * (
        _HIGH_EFFORT_FACTOR if objective.high_effort else 1
    )
    return transduce_network(
        network, objective._replace(minimizes_depth=True, work_fraction=work_fraction)
    )


def _create_step_budget(aig: Aig) -> Budget:
    return Budget(compute_work_budget(aig) * _STEP_WORK_FRACTION)


def _apply_final_collapse(
    network: ThresholdNetwork, objective: MappingObjective
) -> ThresholdNetwork:
    """Collapse gates beyond the kernels' limit on weights, if that improves `network`."""
    collapsed = collapse_gates(network, objective, ignore_kernel_limits=True)
    if not objective.is_within_weight_limit(collapsed):
        return network
    return min(network, collapsed, key=objective.compute_sort_key)


def _undo_final_collapse(network: ThresholdNetwork) -> ThresholdNetwork | None:
    """Return `network` or its predecessor, whichever the kernels can process, or else None."""
    kernel_limits = MappingObjective(False, False, MAX_KERNEL_WEIGHT)
    for candidate in (network, network.provenance and network.provenance.source):
        if isinstance(candidate, ThresholdNetwork) and kernel_limits.is_within_weight_limit(
            candidate
        ):
            return candidate
    return None
