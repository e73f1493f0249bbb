"""Checks the range assertions that the answer to a query rests on.

A front end simplifies the logic after an assertion: `bit(a + b) // 2` becomes the constant 0. An
output may therefore rely on an assertion that is not in its fan-in cone, where a search of the
query's own condition never visits it.
"""

from typing import Any

from circuitc.ir.graph import Graph, Node, Op
from circuitc.ir.intervals import (
    compute_activation_interval,
    compute_intervals,
    compute_sum_interval,
)
from circuitc.proof.validation import discharge_range_assertions
from circuitc.queries.boolean import search_boolean_inputs
from circuitc.queries.boolean.query import HammingBall, build_boolean_query
from circuitc.queries.boolean.sat import solve_with_cdcl
from circuitc.queries.conditions import (
    Condition,
    make_conjunction,
    make_disjunction,
    make_inequality,
)
from circuitc.queries.search import find_satisfying_input, validate_witness
from circuitc.support.deadline import Deadline, DeadlineExceededError


def check_range_assertions(
    graph: Graph,
    domain: Condition,
    deadline: Deadline,
    executor: Any = None,
    ball: HammingBall | None = None,
) -> bool:
    """Raise ClaimError if an assertion of `graph` fails on an input in `domain` and `ball`.

    Return whether all assertions were proved on those inputs before `deadline`.
    """
    assertions = find_unproved_assertions(graph, deadline)
    if not assertions:
        return True
    graph, violation = _append_violation_condition(graph, assertions)
    condition = make_conjunction([domain, violation])
    # The exact simulator validates each witness, and raises the error.
    if ball is None:
        return find_satisfying_input(graph, condition, deadline, executor).found is False
    try:
        query = build_boolean_query(graph, condition, deadline, ball)
        row = search_boolean_inputs(query, "auto", solve_with_cdcl, deadline, executor, [])
    except DeadlineExceededError:
        return False
    return validate_witness(graph, condition, row) is None


def find_unproved_assertions(graph: Graph, deadline: Deadline) -> frozenset[int]:
    """Return the asserted nodes that need a search. The range of a real input is its domain."""
    assertions = graph.asserted_nodes.difference(graph.real_inputs)
    if not assertions:
        return assertions
    try:
        return assertions & discharge_range_assertions(graph, deadline).asserted_nodes
    except DeadlineExceededError:
        return assertions


def _append_violation_condition(
    graph: Graph, assertions: frozenset[int]
) -> tuple[Graph, Condition]:
    """Return `graph` with extra nodes, and the condition that one of `assertions` fails."""
    nodes, intervals = list(graph), compute_intervals(graph)
    violations = []
    for index in sorted(assertions):
        node, (lo, hi) = nodes[index], graph.declared_ranges[index]
        violations.append(make_inequality([(index, -1)], lo, strict=True))
        violations.append(make_inequality([(index, 1)], -hi, strict=True))
        preactivation = compute_sum_interval(node.iter_terms(), node.bias, intervals)
        if not compute_activation_interval(node.op, preactivation).is_integer:
            fraction = _append_fractional_part(nodes, index, lo, hi)
            violations.append(make_inequality([(fraction, 1)], strict=True))
    return Graph(nodes, graph.outputs, graph.input_bounds), make_disjunction(violations)


def _append_fractional_part(nodes: list[Node], index: int, lo: int, hi: int) -> int:
    """Append a binary long division of node `index`, and return the node of the remainder.

    If the value is in [lo, hi], the remainder is its fractional part.
    """
    nodes.append(Node(Op.LINEAR, (index,), (1,), -lo))
    for position in reversed(range((hi - lo).bit_length())):
        remainder = len(nodes) - 1
        nodes.append(Node(Op.STEP, (remainder,), (1,), -(1 << position)))
        nodes.append(Node(Op.LINEAR, (remainder, remainder + 1), (1, -(1 << position))))
    return len(nodes) - 1
