"""Unweighted model counting that yields proved bounds when it is interrupted."""

from contextlib import suppress
from typing import Any

from circuitc.ir.graph import Graph
from circuitc.queries.boolean import count_boolean_solutions
from circuitc.queries.boolean.enumeration import EnumerationCounts
from circuitc.queries.boolean.query import build_boolean_query
from circuitc.queries.conditions import Condition
from circuitc.queries.range_assertions import check_range_assertions
from circuitc.support.deadline import Deadline, DeadlineExceededError


def count_models(
    graph: Graph, condition: Condition, domain: Condition, deadline: Deadline, executor: Any
) -> tuple[int, int]:
    """Return a lower and an upper bound on the number of Boolean inputs that satisfy `condition`.

    The bounds are equal if counting finishes. The range assertions must hold on `domain`.
    """
    counts = EnumerationCounts()
    search_space_size, unused_input_count = 1 << len(graph.inputs), 0
    with suppress(DeadlineExceededError, KeyboardInterrupt):
        if not check_range_assertions(graph, domain, deadline, executor):
            raise DeadlineExceededError
        query = build_boolean_query(graph, condition, deadline)
        search_space_size, unused_input_count = query.search_space_size, query.unused_input_count
        count_boolean_solutions(query, deadline, executor, counts)
    unvisited_count = search_space_size - counts.input_count
    lower_bound = counts.solution_count << unused_input_count
    return lower_bound, lower_bound + (unvisited_count << unused_input_count)
