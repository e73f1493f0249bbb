"""Branch and bound over neuron signs and activation patterns, in time-limited jobs.

A node is pruned if an exact bound reaches the cutoff, if its region is proved to have no interior,
or if it is symmetric to a node that is kept. The cutoff is the incumbent's loss minus the allowed
gap.
"""

import heapq
import itertools
import time
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from circuitc.arithmetic import Number, divide_exactly
from circuitc.support.blas_threads import use_one_blas_thread
from circuitc.support.deadline import Deadline
from circuitc.training.model import (
    ACTIVE,
    INACTIVE,
    UNDECIDED,
    BranchDecision,
    CandidateNetwork,
    ConvexRelaxation,
    NeuronSigns,
    ParameterRegion,
    RelaxationEstimate,
    TrainingProblem,
    TrainingSolver,
    compute_cutoff,
)

_INEXACT_JOB_COUNT = 4
_LOCAL_SEARCH_JOB_COUNT = 40  # for problems without a relaxation

RegionTuple = tuple[ParameterRegion, ...]


class OpenNode(NamedTuple):
    """A subproblem with a proved bound, as sent between processes. Sign 0 is undecided."""

    lower_bound: Number
    signs: NeuronSigns
    decisions: tuple[BranchDecision, ...] = ()


class SearchJob(NamedTuple):
    """A batch of nodes to search. `sequence_number` seeds the local search.

    Without `use_best_first`, the job adds few open nodes. Job 0 runs only the local search, so that
    an incumbent exists however long the exact steps take.
    """

    problem: TrainingProblem
    incumbent: CandidateNetwork
    gap: Number
    nodes: list[OpenNode]
    sequence_number: int
    use_best_first: bool


class SearchJobResult(NamedTuple):
    """Every network in the job's nodes but outside `open_nodes` has a loss ≥ `pruned_bound`."""

    incumbent: CandidateNetwork
    open_nodes: list[OpenNode]
    pruned_bound: Number
    visited_count: int
    cpu_seconds: float = 0


class _LiveNode(NamedTuple):
    """A node with its regions and relaxed solution, ordered by estimate and then newest first."""

    estimate: float
    tie_breaker: int
    bound: Number
    signs: NeuronSigns
    regions: RegionTuple
    solution: RelaxationEstimate | None


@lru_cache(maxsize=4)
def _get_solver(problem: TrainingProblem) -> TrainingSolver:
    return problem.create_solver()


def run_job(job: SearchJob, timeout: float) -> SearchJobResult:
    """Search the nodes of `job` for at most about `timeout` seconds."""
    deadline, local_search_deadline = Deadline(timeout), Deadline(0.3 * timeout)
    start_cpu_time, solver = time.thread_time(), _get_solver(job.problem)
    # The matrices are small, and every core has a job of its own.
    with use_one_blas_thread():
        incumbent = solver.run_local_search(
            job.incumbent, job.sequence_number, local_search_deadline
        )
        if job.sequence_number and solver.relaxation:
            result = _JobSearch(
                solver, solver.relaxation, job._replace(incumbent=incumbent), deadline, timeout
            ).search_nodes()
        else:
            result = SearchJobResult(incumbent, job.nodes, incumbent.loss, 0)
            if job.sequence_number == _LOCAL_SEARCH_JOB_COUNT:
                result = SearchJobResult(incumbent, [], 0, 0)
    return result._replace(cpu_seconds=time.thread_time() - start_cpu_time)


class _JobSearch:
    """The search state of one job."""

    def __init__(
        self,
        solver: TrainingSolver,
        relaxation: ConvexRelaxation,
        job: SearchJob,
        deadline: Deadline,
        timeout: float,
    ) -> None:
        self.job, self.deadline, self.timeout = job, deadline, timeout
        self.solver, self.tree, self.relaxation = solver, solver.tree, relaxation
        self.visited_count, self._pruned_bound = 0, job.incumbent.loss
        self._unopened_nodes = job.nodes[::-1]
        self._deferred_nodes: list[OpenNode] = []
        self._tie_breakers = itertools.count(0, -1)
        # Inexact estimates finish a short search sooner. A long search needs accurate ones to raise
        # its bound.
        self._allow_inexact = job.sequence_number <= _INEXACT_JOB_COUNT
        self._set_incumbent(job.incumbent)

    def _set_incumbent(self, incumbent: CandidateNetwork) -> None:
        self.incumbent = incumbent
        self._cutoff = compute_cutoff(self.job.problem, incumbent, self.job.gap)
        loss = self._to_float_loss(self._cutoff)
        self._proof_threshold = loss - min(1e-7 * loss + 1e-11, 1e-3 * loss)

    def _is_within_time(self, fraction: float) -> bool:
        """Return whether less than `fraction` of the timeout has elapsed."""
        return self.deadline.remaining_seconds > (1 - fraction) * self.timeout

    def search_nodes(self) -> SearchJobResult:
        live_nodes = self._search_depth_first(
            self._search_best_first() if self.job.use_best_first else []
        )
        open_nodes = (
            [self._export_node(node) for node in sorted(live_nodes)]
            + self._deferred_nodes
            + self._unopened_nodes
        )
        return SearchJobResult(self.incumbent, open_nodes, self._pruned_bound, self.visited_count)

    def _search_best_first(self) -> list[_LiveNode]:
        """Expand the nodes with the lowest estimates, to raise the bound. Return the live nodes."""
        heap: list[_LiveNode] = []
        unopened = self._unopened_nodes
        max_visited = self.relaxation.nodes_per_job * (0.25 if self._allow_inexact else 0.6)
        while (heap or unopened) and self.visited_count < max_visited and self._is_within_time(0.5):
            should_open = unopened and (
                not heap or self._to_float_loss(unopened[-1].lower_bound) < heap[0].estimate
            )
            nodes = (
                self._restore_node(unopened.pop())
                if should_open
                else self._branch_node(heapq.heappop(heap))
            )
            for node in nodes:
                heapq.heappush(heap, node)
        return heap

    def _search_depth_first(self, nodes: list[_LiveNode]) -> list[_LiveNode]:
        """Look for incumbents in little memory. Branch at least once, even after the timeout."""
        stack, self._allow_inexact = sorted(nodes, reverse=True), True
        while (
            stack or self._unopened_nodes
        ) and self.visited_count < self.relaxation.nodes_per_job:
            should_branch = bool(stack)
            nodes = (
                self._branch_node(stack.pop())
                if should_branch
                else self._restore_node(self._unopened_nodes.pop())
            )
            stack += sorted(nodes, reverse=True)
            if (should_branch or self._deferred_nodes) and not self._is_within_time(0.75):
                break
        return stack

    def _to_float_loss(self, loss: Number) -> float:
        return self.solver.to_float_loss(loss)

    def _restore_node(self, node: OpenNode) -> list[_LiveNode]:
        """Rebuild the regions of `node` from its decisions, and evaluate it."""
        if 0 in node.signs:
            return [_LiveNode(0, next(self._tie_breakers), 0, node.signs, (), None)]
        regions = [
            self.relaxation.create_root_region(top, node.signs) for top in self.tree.top_relus
        ]
        for decision in node.decisions:
            top_index = self.tree.top_indices[decision.neuron]
            regions[top_index] = regions[top_index].apply_decision(decision)
        return self._evaluate_node(node.lower_bound, node.signs, tuple(regions), None)

    def _export_node(self, node: _LiveNode) -> OpenNode:
        """Convert `node` to an `OpenNode`, proving a better bound if it is worthwhile and time
        remains.
        """
        bound = node.bound
        threshold = self._to_float_loss(bound + divide_exactly(self._cutoff - bound, 8))
        if node.solution and node.estimate > threshold and self._is_within_time(1):
            bound = max(bound, self._prove_bound(node.signs, node.regions, node.solution))
        return _to_open_node(bound, node.signs, node.regions)

    def _prove_bound(
        self, signs: NeuronSigns, regions: RegionTuple, solution: RelaxationEstimate
    ) -> Number:
        """Return an exact bound, and update the incumbent if the proof yields a network."""
        bound, theta = self.relaxation.prove_bound(regions, solution, self._cutoff)
        if theta is not None:
            self._set_incumbent(self.solver.update_incumbent(signs, theta, self.incumbent))
        return bound

    def _evaluate_node(
        self,
        bound: Number,
        signs: NeuronSigns,
        regions: RegionTuple,
        parent: RelaxationEstimate | None,
    ) -> list[_LiveNode]:
        """Return the node, or nothing if it is pruned or deferred. Floats only trigger proofs."""
        if self.visited_count and not self._is_within_time(1):
            self._deferred_nodes.append(_to_open_node(bound, signs, regions))
            return []
        self.visited_count += 1
        solution = self.relaxation.estimate_bound(
            regions, parent, self._proof_threshold, self._allow_inexact
        )
        estimate = solution.loss
        if solution.is_realizable or not estimate < self._proof_threshold:
            bound = max(bound, self._prove_bound(signs, regions, solution))
            estimate = self._to_float_loss(bound)
        if bound >= self._cutoff:
            return self._prune_node(bound)
        if not all(region.needs_search for region in regions):
            return []
        return [
            _LiveNode(round(estimate, 6), next(self._tie_breakers), bound, signs, regions, solution)
        ]

    def _branch_node(self, node: _LiveNode) -> list[_LiveNode]:
        """Return the children of `node` that survive evaluation."""
        if node.solution is None:
            # By negating a reversible leaf if necessary, its preactivation is at most 0 on sample
            # 0.
            initial_decisions = tuple(
                BranchDecision(v, 0, INACTIVE) for v in self.tree.reversible_leaves
            )
            return [
                child
                for signs in self._enumerate_signs(node)
                for child in self._restore_node(OpenNode(0, signs, initial_decisions))
            ]
        bound = node.bound
        if node.estimate >= self._proof_threshold > self._to_float_loss(bound):
            bound = max(bound, self._prove_bound(node.signs, node.regions, node.solution))
        if bound >= self._cutoff:
            return self._prune_node(bound)
        if not (choice := self.relaxation.select_branch(node.regions, node.solution)):
            return self._prune_node(
                max(bound, self._prove_bound(node.signs, node.regions, node.solution))
            )
        branches = self._enumerate_branches(node.regions, *choice)
        return [
            child
            for subregions in branches
            for child in self._evaluate_node(bound, node.signs, subregions, node.solution)
        ]

    def _prune_node(self, bound: Number) -> list[_LiveNode]:
        self._pruned_bound = min(self._pruned_bound, bound)
        return []

    def _enumerate_signs(self, node: _LiveNode) -> Iterator[NeuronSigns]:
        """Assign the first undecided sign and its symmetric ones, once per multiset of signs."""
        symmetric_neurons = self.tree.find_symmetric_neurons(node.signs.index(0), node.signs)
        for choice in itertools.combinations_with_replacement((-1, 1), len(symmetric_neurons)):
            assigned = dict(zip(symmetric_neurons, choice, strict=True))
            yield tuple(assigned.get(v, sign) for v, sign in enumerate(node.signs))

    def _enumerate_branches(
        self, regions: RegionTuple, v: int, sample: int
    ) -> Iterator[RegionTuple]:
        """Decide v and its symmetric neurons on `sample`, once per count of active neurons."""
        symmetric_neurons = self.tree.find_symmetric_neurons(
            v, [key for region in regions for key in region.symmetry_keys]
        )
        for states in itertools.combinations_with_replacement(
            (INACTIVE, ACTIVE), len(symmetric_neurons)
        ):
            subregions = list(regions)
            for neuron, state in zip(symmetric_neurons, states, strict=True):
                top_index = self.tree.top_indices[neuron]
                current_state = subregions[top_index].get_state(neuron, sample)
                if current_state == UNDECIDED:
                    subregions[top_index] = subregions[top_index].apply_decision(
                        BranchDecision(neuron, sample, state)
                    )
                elif current_state != state:
                    break
            else:
                yield tuple(subregions)


def _to_open_node(bound: Number, signs: NeuronSigns, regions: RegionTuple) -> OpenNode:
    return OpenNode(bound, signs, sum((region.decisions for region in regions), ()))
