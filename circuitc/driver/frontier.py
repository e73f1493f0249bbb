"""The search for the trade-off between depth and size, which serves budgets and `--pareto`.

The search is a list of independent jobs, each of which compiles the source in several ways. The
jobs do not depend on `options.max_depth`, which only selects among their candidates. Hence a looser
budget never gives more gates, and a budget reproduces each point of the Pareto frontier.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Literal, NamedTuple

from circuitc.analysis.measures import measure_graph
from circuitc.driver import pipeline
from circuitc.driver.pipeline import PipelineResult
from circuitc.ir.graph import Graph
from circuitc.passes.pass_manager import CompileOptions, Pass, PipelineState
from circuitc.products.reblocking import iter_reblocked_states
from circuitc.proof.validation import ValidationResult, validate_translation
from circuitc.support.errors import LimitError, UnsupportedError
from circuitc.support.garbage_collection import pause_gc
from circuitc.support.progress import track_progress
from circuitc.synthesis.rewriting import (
    expand_lexicographic_gates,
    flatten_symmetric_outputs,
    fold_within_slack,
    iter_folding_passes,
)

if TYPE_CHECKING:
    from circuitc.synthesis.mapping.sweep_pass import SweepName

# The required depths between the two ends, as fractions of the way on a logarithmic scale.
_INTERMEDIATE_FRACTIONS = (0.25, 0.5, 0.75)
# A required depth gets no job if the gates found for it exceed the fewest by less than this
# fraction, or by less than this fraction of the difference between the two ends.
_MIN_EXCESS_GATES, _MIN_EXCESS_OF_RANGE = 0.03, 0.35


class FrontierJob(NamedTuple):
    """The candidates of one mapper `sweep`, or without one, of the unmapped source.

    With `is_uncapped`, the mapper ignores `max_weight`, and a construction then enforces it. With
    `has_free_outputs`, it does not count an output sum of threshold gates as a gate.
    """

    sweep: SweepName | None
    objective: Literal["size", "depth"] | None = None
    required_depth: int = 0
    is_uncapped: bool = False
    has_free_outputs: bool = False
    high_effort: bool = False


_COUNTER_JOB = FrontierJob("counters", "depth")


@dataclass(frozen=True, eq=False)
class Candidate:
    """A legal compile of the source that is not proved yet, and its measures."""

    result: PipelineResult
    depth: int
    gates: int
    width: int

    @staticmethod
    def from_result(result: PipelineResult, network: Graph | None = None) -> Candidate:
        """Measure `network`, which defaults to the final graph of `result`."""
        measures = measure_graph(result.final_state.graph if network is None else network)
        return Candidate(result, measures.depth, measures.gates, measures.width)


def search_candidates(source: Graph, options: CompileOptions, should_map: bool) -> list[Candidate]:
    """Run all jobs in this process, and return their candidates in a deterministic order."""

    results: dict[FrontierJob, list[Candidate]] = {}

    def run_jobs(jobs: list[FrontierJob], title: str) -> None:
        for job in track_progress(jobs, title, len(jobs)):
            results[job] = run_search_job(source, options, job)

    run_jobs(list_initial_jobs(source, options) if should_map else [FrontierJob(None)], "Searching")
    if should_map:
        run_jobs(list_intermediate_jobs(results, options), "Refining")
    return list(chain(*results.values())) or [compile_fallback(source, options)]


def compile_fallback(source: Graph, options: CompileOptions) -> Candidate:
    """Compile by the ordinary pipeline, which raises the cause if no job had a candidate."""
    return Candidate.from_result(pipeline.run_pipeline(source, options))


def list_initial_jobs(source: Graph, options: CompileOptions) -> list[FrontierJob]:
    """Return the jobs for the constructions, and for the two ends of the frontier."""
    jobs = [
        FrontierJob(None),
        FrontierJob("neighbors", "depth"),
        FrontierJob("neighbors", "size"),
        _COUNTER_JOB,
        FrontierJob("symmetric", "depth"),
    ]
    if options.max_weight:
        jobs.append(FrontierJob("best", "depth", is_uncapped=True))
    allows_sum_outputs = options.to_threshold and not options.threshold_only
    if allows_sum_outputs and len(source) <= pipeline.MAX_NODES_FOR_EXTRA_MAPPING:
        jobs.append(FrontierJob("best", "depth", has_free_outputs=True))
    return _add_high_effort_jobs(jobs, options)


def _add_high_effort_jobs(jobs: list[FrontierJob], options: CompileOptions) -> list[FrontierJob]:
    """Add a high-effort copy of each mapping job. Keeping the originals makes it never worse."""
    if not options.high_effort:
        return jobs
    return [*jobs, *(job._replace(high_effort=True) for job in jobs if job.sweep == "neighbors")]


def list_intermediate_jobs(
    results: Mapping[FrontierJob, list[Candidate]], options: CompileOptions
) -> list[FrontierJob]:
    """Return a mapping job for each required depth at which `results` leave much to gain.

    There is none if block sizes of counters shape the frontier, since mapping does not match them.
    """
    candidates = [point for job in results if not job.high_effort for point in results[job]]
    frontier = select_nondominated(filter_by_width(candidates, options))
    if not frontier or len({*frontier[1:-1]}.intersection(results[_COUNTER_JOB])) > 1:
        return []
    shallowest, smallest = frontier[0], frontier[-1]
    max_gates = smallest.gates + max(
        _MIN_EXCESS_GATES * smallest.gates,
        _MIN_EXCESS_OF_RANGE * (shallowest.gates - smallest.gates),
    )
    depths = {
        round(shallowest.depth ** (1 - fraction) * smallest.depth**fraction)
        for fraction in _INTERMEDIATE_FRACTIONS
    }
    jobs = [
        FrontierJob("neighbors", "depth", _to_gate_levels(depth, options))
        for depth in sorted(depths - {shallowest.depth})
        if min(point.gates for point in frontier if point.depth <= depth) > max_gates
    ]
    return _add_high_effort_jobs(jobs, options)


def _to_gate_levels(depth: int, options: CompileOptions) -> int:
    """Return the levels of threshold gates that are lowered to about `depth`."""
    if options.literal:
        return depth // 2
    return depth if options.to_threshold else depth - 1


def select_nondominated(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Return the Pareto frontier of `candidates` by rising depth. The earlier one wins a tie."""
    frontier: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda candidate: (candidate.depth, candidate.gates)):
        if not frontier or candidate.gates < frontier[-1].gates:
            frontier.append(candidate)
    return frontier


def filter_by_width(candidates: list[Candidate], options: CompileOptions) -> list[Candidate]:
    max_width = options.max_width
    return [point for point in candidates if max_width is None or point.width <= max_width]


def filter_by_depth(candidates: list[Candidate], options: CompileOptions) -> list[Candidate]:
    max_depth = options.max_depth
    return [point for point in candidates if max_depth is None or point.depth <= max_depth]


def validate_candidate(candidate: Candidate, options: CompileOptions) -> ValidationResult:
    state = candidate.result.final_state
    return validate_translation(state.source, state.graph, state.witnesses, options.check)


def is_acceptable(validation: ValidationResult, options: CompileOptions) -> bool:
    """Return whether a candidate is proved, at least where the source's range assertions hold."""
    return validation.verified or validation.is_certified or not options.check


@pause_gc()
def run_search_job(source: Graph, options: CompileOptions, job: FrontierJob) -> list[Candidate]:
    """Return the legal candidates of `job`. They may exceed the depth and width budgets."""
    options = replace(options, objective=job.objective, high_effort=job.high_effort)
    candidates: list[Candidate] = []
    with suppress(LimitError, UnsupportedError):
        for state, is_derived in _iter_restructured_states(source, options, job):
            candidates += _iter_lowered_candidates(state, options, job, is_derived)
    if candidates and job.objective == "size":
        smallest = select_nondominated(candidates)[-1].result
        candidates.append(Candidate.from_result(pipeline.run_size_passes(smallest, options)))
    return candidates


def _iter_restructured_states(
    source: Graph, options: CompileOptions, job: FrontierJob
) -> Iterator[tuple[PipelineState, bool]]:
    """Yield each threshold circuit of `job`, and whether it is derived from an earlier one."""
    state = pipeline.run_front_passes(source, options)
    if job.sweep is None or job.objective == "size":
        yield state, False
    if job.sweep is None and not options.threshold_only:
        yield from ((reblocked, True) for reblocked in iter_reblocked_states(source))
    if job.sweep is None:
        flat_state = state.run_passes([flatten_symmetric_outputs], options)
        if flat_state.graph is not state.graph:
            yield flat_state.run_passes(pipeline.INTEGERIZATION_PASSES, options), False
        return
    from circuitc.synthesis.mapping.sweep_pass import iter_mapped_states  # It loads LLVM.

    mapping_options = replace(options, max_weight=None) if job.is_uncapped else options
    if job.has_free_outputs:
        mapping_options = replace(options, to_threshold=False)
    for index, mapped in iter_mapped_states(state, mapping_options, job.sweep, job.required_depth):
        yield mapped.run_passes(pipeline.INTEGERIZATION_PASSES, options), index > 0


def _iter_lowered_candidates(
    state: PipelineState, options: CompileOptions, job: FrontierJob, is_derived: bool
) -> Iterator[Candidate]:
    """Lower `state` as it is, and with each construction that changes it.

    If `state` `is_derived`, its step functions are folded only within their slack, to save time.
    """
    variants = [] if job.is_uncapped else [state]
    constructions: list[Pass] = [expand_lexicographic_gates]
    if is_derived:
        constructions.append(fold_within_slack)
    elif not job.is_uncapped:
        constructions += iter_folding_passes(state.graph, state.analyses, options)
    for construction in constructions:
        variant = state.run_passes([construction], options)
        if variant.graph is not state.graph:
            variants.append(variant)
    for variant in variants:
        with suppress(LimitError, UnsupportedError):
            outcome = pipeline.legalize_and_lower(variant, options)
            if isinstance(outcome, PipelineResult):
                yield Candidate.from_result(outcome)
