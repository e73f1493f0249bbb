"""The pass pipeline: list the candidate pipelines for a `CompileOptions` and select the best.

Every pipeline has these stages, and all but the first offer a choice:

1. Integerization gives each threshold gate integer weights.
2. Restructuring keeps the logic or maps it anew. The candidate with the least cost wins.
3. Legalization splits wide sums. The coarsest split with a legal result wins.
4. Lowering produces the requested kind of gate and layering. The first legal route wins.

A result is legal if it satisfies `options.max_weight` and `options.dtype`. An illegal result is
passed around as a `LegalizationError` value, which is raised only if no candidate is legal.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from operator import le
from typing import NamedTuple

from circuitc.analysis.measures import find_overweight_nodes, measure_graph
from circuitc.analysis.sum_inlining import SumInliner
from circuitc.ir.graph import Graph, Op
from circuitc.passes.constant_folding import fold_constants
from circuitc.passes.legalization.legality import LegalizationError, check_legality
from circuitc.passes.legalization.legalizer import legalize_graph
from circuitc.passes.legalization.magnitude_limits import iter_candidate_limits
from circuitc.passes.literal_lowering import lower_to_relu_gadgets
from circuitc.passes.pass_manager import (
    AnalysisCache,
    CompileOptions,
    Pass,
    PassResult,
    PipelineState,
)
from circuitc.passes.relu_lowering import lower_to_relu
from circuitc.passes.threshold_only import (
    convert_hinges_to_steps,
    convert_outputs_to_gates,
    convert_relus_to_gates,
    extract_shared_sums,
    inline_shared_sums,
)
from circuitc.passes.weight_integerization import integerize_weights
from circuitc.passes.width_scheduling import balance_within_width
from circuitc.support.errors import CircuitError, LimitError, UnsupportedError, format_option
from circuitc.support.garbage_collection import pause_gc
from circuitc.synthesis.exact.resynthesis_pass import resynthesize_small_circuit
from circuitc.synthesis.rewriting import fold_step_functions, fold_within_slack, rewrite_cuts

INTEGERIZATION_PASSES: list[Pass] = [fold_constants, integerize_weights]
RELU_ELIMINATION_PASSES: list[Pass] = [
    extract_shared_sums,
    convert_hinges_to_steps,
    convert_relus_to_gates,
]
THRESHOLD_ONLY_PASSES: list[Pass] = [
    convert_outputs_to_gates,
    integerize_weights,
    inline_shared_sums,
]
# Mapping takes minutes if the gates above `max_weight` have more fan-in wires than this in total.
MAX_MAPPED_WIRES = 200_000
# Up to this size, the logic is also mapped for another measure or cost model than the given one.
MAX_NODES_FOR_EXTRA_MAPPING = 300
# A mapping for the other measure wins by its structure, which a long search does not change.
_OPPOSITE_WORK_FRACTION = 1 / 16


class PipelineResult(NamedTuple):
    """The state after all passes, and the last state in which the circuit had threshold gates."""

    final_state: PipelineState
    threshold_state: PipelineState


type _Outcome = PipelineResult | LegalizationError


class _CandidatePipeline(NamedTuple):
    """The restructuring passes that run between integerization and legalization.

    One of `tolerated_errors` from a pass means that the candidate does not apply to the circuit.
    A candidate with `is_fallback` runs only if no earlier candidate has a legal result.
    """

    passes: list[Pass]
    tolerated_errors: tuple[type[CircuitError], ...]
    is_fallback: bool = False


@pause_gc()
def run_pipeline(
    source: Graph, options: CompileOptions, restructure: bool = True
) -> PipelineResult:
    """Compile `source` with every candidate pipeline, and return the cheapest legal result.

    Lowering and layering change size and depth, so only final circuits can be compared. The
    earlier candidate wins a tie. Without `restructure`, logic mapping is only a fallback. If no
    candidate succeeds, the error of the last one is raised.
    """
    state = run_front_passes(source, options)
    if not (options.objective or options.max_weight):
        return _unwrap_outcome(legalize_and_lower(state, options))
    if options.high_effort:
        return _compare_efforts(state, options, restructure)
    return _select_best_pipeline(state, options, restructure, _map_logic)


def _compare_efforts(
    state: PipelineState, options: CompileOptions, restructure: bool
) -> PipelineResult:
    """Return the result at high effort, or that at normal effort if it is better.

    A smaller mapping may be the larger one after layering or rewriting. Both share one mapper run.
    """
    from circuitc.synthesis.mapping import map_logic_by_effort

    get_mappings = cache(partial(map_logic_by_effort, state.graph, state.analyses, options))
    normal_options = replace(options, high_effort=False)
    normal = _select_best_pipeline(state, normal_options, restructure, lambda *_: get_mappings()[0])
    high = _select_best_pipeline(state, options, restructure, lambda *_: get_mappings()[1])

    def compute_sort_key(result: PipelineResult) -> tuple[int, int]:
        depth, _, size = _compute_sizes(result, options)
        return (depth, size) if options.objective == "depth" else (size, depth)

    return min(high, normal, key=compute_sort_key)


def _select_best_pipeline(
    state: PipelineState, options: CompileOptions, restructure: bool, mapping_pass: Pass
) -> PipelineResult:
    """Do the work of `run_pipeline` after the front passes, mapping with `mapping_pass`."""
    results: list[PipelineResult] = []
    errors: list[CircuitError] = []
    for candidate in _list_candidate_pipelines(state.graph, options, restructure, mapping_pass):
        if candidate.is_fallback and results:
            continue
        for outcome in _run_candidate_pipeline(candidate, state, options):
            if isinstance(outcome, PipelineResult):
                results.append(outcome)
            else:
                errors.append(outcome)
    if not results:
        raise errors[-1]
    best = run_size_passes(min(results, key=partial(_compute_cost, options=options)), options)
    if restructure and options.objective and len(state.graph) <= MAX_NODES_FOR_EXTRA_MAPPING:
        return _try_opposite_objective(best, state, options)
    return best


def run_front_passes(source: Graph, options: CompileOptions) -> PipelineState:
    """Return `source` with integer weights, and without ReLU units if none may remain."""
    front_passes = INTEGERIZATION_PASSES
    if options.threshold_only:
        front_passes = [*RELU_ELIMINATION_PASSES, *front_passes]
    return PipelineState.from_source(source).run_passes(front_passes, options)


def run_lowering_passes(state: PipelineState, options: CompileOptions) -> PipelineResult:
    """Lower `state` by the first legal route, without legalization. Raise if there is none."""
    return _unwrap_outcome(_lower_state(state, options))


def _list_candidate_pipelines(
    graph: Graph, options: CompileOptions, restructure: bool, mapping_pass: Pass
) -> list[_CandidatePipeline]:
    should_map = restructure and (bool(options.objective) or not _is_too_wide(graph, options))
    return [
        _CandidatePipeline([], (LimitError, UnsupportedError)),
        _CandidatePipeline(
            [mapping_pass, *INTEGERIZATION_PASSES], (UnsupportedError,), is_fallback=not should_map
        ),
    ]


def _run_candidate_pipeline(
    candidate: _CandidatePipeline, state: PipelineState, options: CompileOptions
) -> Iterator[PipelineResult | CircuitError]:
    """Yield the candidate's result, or the error that rules it out.

    With an objective, a legal result is followed by a variant with folded step functions. For
    depth, the folds use only the slack of their paths.
    """
    try:
        state = state.run_passes(candidate.passes, options)
        outcome = legalize_and_lower(state, options)
        yield outcome
        if options.objective and isinstance(outcome, PipelineResult):
            fold = fold_step_functions if options.objective == "size" else fold_within_slack
            folded_state = state.run_passes([fold], options)
            if folded_state.graph is not state.graph:
                yield legalize_and_lower(folded_state, options)
    except candidate.tolerated_errors as error:
        yield error


def _compute_cost(result: PipelineResult, options: CompileOptions) -> tuple[int, int]:
    """Return the gate count and the depth of `result`, with the objective first."""
    measures = measure_graph(result.final_state.graph)
    if options.objective == "depth":
        return measures.depth, measures.gates
    return measures.gates, measures.depth


def _try_opposite_objective(
    best: PipelineResult, state: PipelineState, options: CompileOptions
) -> PipelineResult:
    """Return the mapping of `state` for the other measure if it dominates `best`, or else `best`.

    For example, a ripple adder needs no more gates when all its carries are on one level.
    """
    best_sizes = _compute_sizes(best, options)
    if best_sizes[0] <= 2 and options.objective == "size":
        return best
    opposite = replace(options, objective="depth" if options.objective == "size" else "size")
    mapping = partial(
        _map_logic,
        has_free_outputs=options.objective == "size",
        work_fraction=_OPPOSITE_WORK_FRACTION,
    )
    candidate = _CandidatePipeline([mapping, *INTEGERIZATION_PASSES], (UnsupportedError,))
    for outcome in _run_candidate_pipeline(candidate, state, opposite):
        if isinstance(outcome, PipelineResult):
            sizes = _compute_sizes(outcome, options)
            if sizes != best_sizes and all(map(le, sizes, best_sizes)):
                best, best_sizes = outcome, sizes
    return best


def _compute_sizes(result: PipelineResult, options: CompileOptions) -> tuple[int, int, int]:
    """Return the depth, the gate count, and that count plus the output sums of threshold gates."""
    graph = result.final_state.graph
    measures = measure_graph(graph)
    sums = {
        node
        for node in (output.node for output in graph.outputs)
        if options.to_threshold and graph.ops[node] == Op.LINEAR and len(graph[node].fanins) > 1
    }
    return measures.depth, measures.gates, measures.gates + len(sums)


def run_size_passes(result: PipelineResult, options: CompileOptions) -> PipelineResult:
    """Shrink a lowered circuit by rewriting and resynthesis, unless that makes it illegal."""
    if not options.rewrites_cuts:
        return result
    state = result.final_state.run_passes([rewrite_cuts, resynthesize_small_circuit], options)
    if check_legality(state, options):
        return result
    return PipelineResult(state, state if options.to_threshold else result.threshold_state)


def legalize_and_lower(state: PipelineState, options: CompileOptions) -> _Outcome:
    """Lower `state`. If the result is illegal, retry with ever narrower limbs."""
    if not (options.dtype or options.max_weight):
        return _lower_state(state, options)
    return _select_first_legal(_iter_split_outcomes(state, options))


def _iter_split_outcomes(state: PipelineState, options: CompileOptions) -> Iterator[_Outcome]:
    """Yield the outcome of lowering `state` unsplit, and then under each magnitude limit."""
    if _is_too_wide(state.graph, options):
        yield LegalizationError(
            f"the circuit cannot be split so that no weight exceeds {options.max_weight}",
            hint=f"raise {format_option('max_weight')}",
        )
    else:
        yield _lower_unsplit_state(state, options)
    if state.graph.real_inputs:
        return
    for limits in iter_candidate_limits(options):
        split_state = state.run_passes([partial(legalize_graph, magnitude_limits=limits)], options)
        yield _lower_state(split_state, options)


def _lower_unsplit_state(state: PipelineState, options: CompileOptions) -> _Outcome:
    if options.dtype and options.layered:
        # The unlayered network is cheaper to build, and reveals most violations of the dtype.
        outcome = _lower_state(state, replace(options, layered=False))
        if isinstance(outcome, LegalizationError):
            return outcome
    return _lower_state(state, options)


def _is_too_wide(graph: Graph, options: CompileOptions) -> bool:
    """Return whether the gates above `options.max_weight` exceed `MAX_MAPPED_WIRES`."""
    if not options.max_weight or graph.real_inputs:
        return False
    overweight_nodes = find_overweight_nodes(graph, options.max_weight)
    return int(SumInliner(graph).term_counts[overweight_nodes].sum()) > MAX_MAPPED_WIRES


def _lower_state(state: PipelineState, options: CompileOptions) -> _Outcome:
    """Return the result of the first legal lowering route, or the violation of the last route."""

    def run_route(route: list[Pass]) -> _Outcome:
        final_state = state.run_passes(route, options)
        threshold_state = final_state if options.threshold_only else state
        return check_legality(final_state, options) or PipelineResult(final_state, threshold_state)

    return _select_first_legal(map(run_route, _list_lowering_routes(options)))


def _list_lowering_routes(options: CompileOptions) -> list[list[Pass]]:
    """Return the alternative sequences of lowering passes, by rising size of the result.

    The last route satisfies `options.max_weight` whenever the threshold gates do.
    """
    balance_without_sum_copies: Pass = partial(balance_within_width, copy_sums=False)
    if options.threshold_only:
        route = [*THRESHOLD_ONLY_PASSES]
        if options.layered:
            # Layering removes constant gates, so the outputs must be converted again.
            route += [fold_constants, balance_without_sum_copies]
            route += [convert_outputs_to_gates, inline_shared_sums]
        return [route]

    lowering: list[Pass] = []
    routes: list[list[Pass]] = []
    if options.literal:
        lowering.append(lower_to_relu_gadgets)
    elif not options.to_threshold:
        lowering.append(lower_to_relu)
        routes.append(
            [partial(lower_to_relu, for_layering=True), fold_constants, balance_within_width]
        )
    if not options.layered:
        return [lowering]
    routes.append([*lowering, fold_constants, balance_within_width])
    routes.append([*lowering, fold_constants, balance_without_sum_copies])
    return routes


def _select_first_legal(outcomes: Iterable[_Outcome]) -> _Outcome:
    """Return the first result in the nonempty, lazy `outcomes`, or else the last violation."""
    for outcome in outcomes:
        if isinstance(outcome, PipelineResult):
            break
    return outcome


def _unwrap_outcome(outcome: _Outcome) -> PipelineResult:
    if isinstance(outcome, LegalizationError):
        raise outcome
    return outcome


def _map_logic(
    graph: Graph,
    analyses: AnalysisCache,
    options: CompileOptions,
    has_free_outputs: bool = False,
    work_fraction: float = 1,
) -> PassResult:
    """Run the mapping pass, which is imported on first use because it loads LLVM.

    With `has_free_outputs`, the mapper uses the costs of ReLU networks, in which an output that is
    a sum takes no gate.
    """
    from circuitc.synthesis.mapping import map_logic

    if has_free_outputs and not options.threshold_only:
        options = replace(options, to_threshold=False)
    return map_logic(graph, analyses, options, work_fraction)
