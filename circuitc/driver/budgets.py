"""Selects the compile that meets `max_depth` and `max_width`, or reports how close one came."""

from collections.abc import Iterable

from circuitc.driver.frontier import Candidate, filter_by_depth, filter_by_width, search_candidates
from circuitc.ir.graph import Graph
from circuitc.passes.pass_manager import CompileOptions
from circuitc.support.errors import BudgetError, format_option

# A width budget alone maps the logic only up to this many nodes, since mapping takes far longer.
_MAX_NODES_MAPPED_FOR_WIDTH = 1000


def list_budget_candidates(source: Graph, options: CompileOptions) -> list[Candidate]:
    """Return the compiles of `source` that may meet the budgets of `options`."""
    should_map = (
        options.max_depth is not None
        or bool(options.objective or options.max_weight)
        or len(source) <= _MAX_NODES_MAPPED_FOR_WIDTH
    )
    return search_candidates(source, options, should_map)


def rank_within_budgets(
    candidates: Iterable[Candidate], options: CompileOptions
) -> list[Candidate]:
    """Return the `candidates` that meet the budgets, best first. Raise BudgetError if none does.

    Without an objective, a depth budget asks for the fewest gates, and a width budget alone for
    the least depth.
    """
    candidates = list(candidates)
    narrow_candidates = filter_by_width(candidates, options)
    if not narrow_candidates:
        width = min(candidate.width for candidate in candidates)
        error = BudgetError(
            f"none found with a width of at most {options.max_width:,}; "
            f"the least width reached is {width:,}",
            hint=f"raise {format_option('max_width')}",
        )
        error.least_width = width
        raise error
    depth = min(candidate.depth for candidate in narrow_candidates)
    if options.max_depth is not None and depth > options.max_depth:
        error = BudgetError(
            f"none found with a depth of at most {options.max_depth:,}; "
            f"the least depth reached is {depth:,}",
            hint=f"raise {format_option('max_depth')}",
        )
        error.least_depth = depth
        raise error
    feasible = filter_by_depth(narrow_candidates, options)
    if options.objective == "depth" or (options.max_depth is None and not options.objective):
        return sorted(feasible, key=lambda candidate: (candidate.depth, candidate.gates))
    return sorted(feasible, key=lambda candidate: (candidate.gates, candidate.depth))
