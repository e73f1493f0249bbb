"""The further search of `effort="high"`: a restart from another mapping, and transduction."""

from circuitc.logic.aig import Aig
from circuitc.support.budget import Budget
from circuitc.synthesis.mapping.flow import OptimizationRun, compute_work_budget, synthesize_network
from circuitc.synthesis.mapping.network import MappingObjective, ThresholdNetwork
from circuitc.synthesis.mapping.transduction.search import transduce_network


def improve_network(
    aig: Aig, network: ThresholdNetwork, objective: MappingObjective
) -> ThresholdNetwork:
    """Return the best network found from `network`, a mapping of `aig`. It is never worse.

    The mapping for the other measure leads to an unrelated local minimum, which may be better.
    """
    other_objective = objective._replace(minimizes_depth=not objective.minimizes_depth)
    budget = Budget(compute_work_budget(aig))
    run = OptimizationRun(synthesize_network(aig, other_objective), objective, budget)
    if objective.minimizes_depth:
        run.remove_levels()
    run.remove_gates()
    return transduce_network(min(network, run.network, key=objective.compute_sort_key), objective)
