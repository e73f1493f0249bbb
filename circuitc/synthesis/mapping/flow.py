"""The mapping flow: the order of the optimization steps and the work budget of each."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from circuitc.logic.aig import Aig
from circuitc.support.budget import Budget
from circuitc.support.progress import start_task
from circuitc.synthesis.mapping.adder_recovery import recover_adders
from circuitc.synthesis.mapping.arithmetic_resynthesis import (
    resynthesize_arithmetic,
    resynthesize_counters,
)
from circuitc.synthesis.mapping.collapsing import collapse_gates
from circuitc.synthesis.mapping.decision_lists import rebuild_decision_lists
from circuitc.synthesis.mapping.equivalence_classes import merge_equivalent_nodes
from circuitc.synthesis.mapping.lookahead import apply_lookahead
from circuitc.synthesis.mapping.mapper import map_aig, remap_network
from circuitc.synthesis.mapping.network import MappingObjective, ThresholdNetwork
from circuitc.synthesis.mapping.resubstitution import reduce_levels, resubstitute_nodes
from circuitc.synthesis.mapping.resynthesis import WindowLimits
from circuitc.synthesis.mapping.symmetric_functions import map_symmetric_functions
from circuitc.synthesis.mapping.xor_balancing import balance_xor_trees

# Narrow windows are fast and suit arithmetic. Wide windows suit control logic.
WINDOW_LIMITS = [
    WindowLimits(10, 40),
    WindowLimits(13, 90),
    WindowLimits(24, 70),
    WindowLimits(40, 100),
]
_MAX_STALLED_ITERATIONS = 5  # consecutive iterations without a gain
_BASE_WORK, _WORK_PER_AND = 1_500_000, 90  # the ANDs of a small circuit count four times
_STEP_WORK_PER_NODE = 30  # in addition to the work that the resynthesis kernel counts
_DEEP_LEVEL_COUNT = 200  # Deeper chains gain more from removing gates than from scheduling.
# Up to this size, the budget allows more initial mappings, whose results vary.
_TINY_AND_COUNT = 1500
_SMALL_AND_COUNT = 20_000  # Up to this size, steps with small gains run too.


def synthesize_network(aig: Aig, objective: MappingObjective) -> ThresholdNetwork:
    """Return a network equivalent to `aig`. The result depends only on the arguments."""
    symmetric_networks = []
    symmetric = map_symmetric_functions(aig)
    if symmetric and objective.is_within_weight_limit(symmetric):
        if objective.compute_sort_key(symmetric) == (1, 1):  # a single gate
            return symmetric
        symmetric_networks.append(symmetric)
    with start_task("Mapping", int(compute_work_budget(aig) * objective.work_fraction)) as progress:
        budget = Budget(progress.total or 1, progress)
        initial_networks = [
            *filter(
                objective.is_within_weight_limit, _generate_initial_networks(aig, objective, budget)
            )
        ]
        runs = [
            OptimizationRun(network, objective, budget)
            for network in initial_networks or [ThresholdNetwork.from_aig(aig)]
        ]
        if objective.minimizes_depth:
            for run in reversed(runs):
                run.remove_levels()
        runs.sort(key=lambda run: run.sort_key)
        best_score = runs[0].sort_key[0]
        for run in runs:
            if run is runs[0] or (
                budget.remaining_fraction > 0.4 and run.sort_key[0] <= 1.2 * best_score
            ):
                run.remove_gates()
    run = min(runs, key=lambda run: run.sort_key)
    collapsed = collapse_gates(run.network, objective, ignore_kernel_limits=True)
    return min(
        filter(objective.is_within_weight_limit, [run.network, collapsed, *symmetric_networks]),
        key=objective.compute_sort_key,
    )


def compute_work_budget(aig: Aig) -> int:
    """Return the work that the optimization of `aig` may take."""
    and_count = len(aig.and_gates)
    return _BASE_WORK + _WORK_PER_AND * (and_count + 3 * min(and_count, _SMALL_AND_COUNT))


def _generate_initial_networks(
    aig: Aig, objective: MappingObjective, budget: Budget
) -> Iterator[ThresholdNetwork]:
    """Yield mappings of `aig` as is and with its decision lists rebuilt, each also with wide gates.

    For depth, it is also mapped with balanced XOR trees. A tiny or very deep circuit is mapped for
    the other objective as well.
    """
    is_small = len(aig.and_gates) <= _SMALL_AND_COUNT
    round_count = 2 if is_small else 1
    for _ in range(round_count):
        aig = recover_adders(merge_equivalent_nodes(aig))
    if objective.minimizes_depth and (balanced := balance_xor_trees(aig)):
        yield map_aig(balanced, objective, round_count)
    structures = [aig]
    if is_small and (chained := rebuild_decision_lists(aig)):
        structures.append(recover_adders(chained))
    for structure in structures:
        mapped = map_aig(structure, objective, round_count)
        yield mapped
        if arithmetic := resynthesize_arithmetic(structure, objective):
            yield remap_network(arithmetic, objective, round_count)
    other_objective = objective._replace(minimizes_depth=not objective.minimizes_depth)
    if not objective.minimizes_depth and len(aig.and_gates) <= _TINY_AND_COUNT:
        yield from (
            map_aig(aig, trial_objective, 1) for trial_objective in (objective, other_objective)
        )
    elif objective.minimizes_depth and objective.compute_sort_key(mapped)[0] > _DEEP_LEVEL_COUNT:
        yield resubstitute_nodes(
            map_aig(aig, other_objective, 1), other_objective, WINDOW_LIMITS[0], budget, False
        )


class OptimizationRun:
    """The optimization of one network. `sort_key` holds its cost and depth, the objective first."""

    def __init__(
        self, network: ThresholdNetwork, objective: MappingObjective, budget: Budget
    ) -> None:
        self.network, self.sort_key = network, objective.compute_sort_key(network)
        self._objective, self._budget = objective, budget

    @property
    def _cost(self) -> int:
        cost_index = 1 if self._objective.minimizes_depth else 0
        return self.sort_key[cost_index]

    def apply_step(self, step: Callable[..., ThresholdNetwork], *arguments: Any) -> None:
        """Run `step` and keep its result unless it is worse. Ties may enable later gains."""
        self._budget.spend_work(_STEP_WORK_PER_NODE * len(self.network))
        network = step(self.network, self._objective, *arguments)
        sort_key = self._objective.compute_sort_key(network)
        is_tie = sort_key[0] == self.sort_key[0] and not self._objective.minimizes_depth
        if (is_tie or sort_key <= self.sort_key) and self._objective.is_within_weight_limit(
            network
        ):
            self.network, self.sort_key = network, sort_key

    def _repeat_with_lookahead(
        self, step: Callable[..., ThresholdNetwork], *arguments: Any
    ) -> None:
        """Alternate `step` and lookahead while they remove more than 7% of the levels."""
        depth = math.inf
        while self.sort_key[0] < 0.93 * depth:
            depth = self.sort_key[0]
            self.apply_step(step, *arguments)
            self.apply_step(apply_lookahead)

    def remove_levels(self) -> None:
        """Reduce the depth by collapsing, then by resubstitution while the budget allows."""
        self._repeat_with_lookahead(collapse_gates)
        for window in WINDOW_LIMITS[:3]:
            if self._budget.remaining_fraction > 0.7:
                self._repeat_with_lookahead(reduce_levels, window, self._budget)

    def remove_gates(self) -> None:
        """Reduce the cost until it stalls or the budget ends, changing windows on small gains."""
        minimizes_depth = self._objective.minimizes_depth
        window_index = stalled_count = iteration = 0
        best = self.sort_key, self.network
        while self._budget.remaining_fraction and stalled_count < _MAX_STALLED_ITERATIONS:
            window, previous_cost = WINDOW_LIMITS[window_index % len(WINDOW_LIMITS)], self._cost
            if not minimizes_depth and (iteration < 2 or iteration % 4 == 0):
                self.apply_step(collapse_gates)
                self.apply_step(resynthesize_counters)
            self.apply_step(resubstitute_nodes, window, self._budget, iteration % 2 == 1)
            if minimizes_depth and iteration % 3 == 2:
                self._repeat_with_lookahead(reduce_levels, window, self._budget)
            elif minimizes_depth:
                self._repeat_with_lookahead(collapse_gates)
            elif iteration % 2:
                self.apply_step(remap_network)
            best = min(best, (self.sort_key, self.network), key=lambda pair: pair[0])
            if self._cost > 0.98 * previous_cost:
                window_index += 1
            stalled_count = 0 if self._cost < previous_cost else stalled_count + 1
            iteration += 1
        self.sort_key, self.network = best
