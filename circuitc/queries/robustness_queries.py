"""Robustness of a classification: within a box of real inputs, or a Hamming ball of bits."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from circuitc.arithmetic import Number
from circuitc.ir.graph import Graph, Op
from circuitc.queries.boolean.query import HammingBall
from circuitc.queries.conditions import Condition, make_conjunction, make_interval_condition
from circuitc.queries.range_assertions import check_range_assertions
from circuitc.queries.robustness import FlipDistanceSearch, build_misclassification_condition
from circuitc.queries.search import find_satisfying_input
from circuitc.support.deadline import Deadline, DeadlineExceededError


class RobustnessAnswer(NamedTuple):
    """`is_robust` is None if undecided. The last three fields apply only to a Hamming ball."""

    is_robust: bool | None
    counterexample: Sequence[Number] | None
    min_flips: int | None = None
    flip_lower_bound: int | None = None
    counterexample_count: int | None = None


def decide_box_robustness(
    graph: Graph,
    center: list[Number],
    predicted_class: int,
    radius: Number,
    domain: Sequence[Condition],
    deadline: Deadline,
) -> RobustnessAnswer:
    """Decide whether `predicted_class` holds while each real input moves by at most `radius`.

    Bit inputs keep their values in `center`, and every condition in `domain` must hold.
    """
    conditions = []
    for node, value in zip(graph.inputs, center, strict=True):
        distance = radius if graph.ops[node] == Op.REAL else 0
        conditions.append(make_interval_condition(node, value - distance, value + distance))
    box = make_conjunction([*conditions, *domain])
    misclassification = build_misclassification_condition(graph, predicted_class)
    answer = find_satisfying_input(graph, make_conjunction([box, misclassification]), deadline)
    if answer.found:
        return RobustnessAnswer(False, answer.witness)
    is_proved = answer.found is False and check_range_assertions(graph, box, deadline)
    return RobustnessAnswer(True if is_proved else None, None)


def decide_flip_robustness(
    graph: Graph,
    center: list[int],
    predicted_class: int,
    radius: int | None,
    precondition: Condition,
    should_count: bool,
    deadline: Deadline,
    executor: Any,
) -> RobustnessAnswer:
    """Decide whether `predicted_class` holds within `radius` bit flips of `center`.

    Without a `radius`, search for the minimum number of flips that changes the class. The deadline
    or Ctrl-C leaves the bounds that are proved so far.
    """
    search = FlipDistanceSearch(graph, center, predicted_class, precondition)
    max_flips = len(center) if radius is None else min(radius, len(center))
    counterexample_count = None
    with suppress(DeadlineExceededError, KeyboardInterrupt):
        ball = None if max_flips == len(center) else HammingBall(center, max_flips)
        if not check_range_assertions(graph, precondition, deadline, executor, ball):
            raise DeadlineExceededError
        if should_count:
            counterexample_count = search.count_counterexamples(max_flips, deadline, executor)
        else:
            search.tighten_bounds(None if radius is None else max_flips, deadline, executor)
    is_robust = None
    if search.lower_bound > max_flips:
        is_robust = True
    elif search.upper_bound <= max_flips:
        is_robust = False
    is_distance_exact = search.counterexample and search.lower_bound == search.upper_bound
    return RobustnessAnswer(
        is_robust=is_robust,
        counterexample=None if is_robust else search.counterexample,
        min_flips=search.lower_bound if is_distance_exact else None,
        flip_lower_bound=search.lower_bound,
        counterexample_count=counterexample_count,
    )
