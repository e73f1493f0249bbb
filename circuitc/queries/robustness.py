"""The minimum number of bit flips that changes a classifier's prediction (its first argmax)."""

from collections.abc import Sequence
from operator import ne
from typing import Any

import numpy as np

from circuitc.arithmetic import Number
from circuitc.ir.graph import Graph, GraphOutput, Node, Op
from circuitc.queries.boolean import (
    can_enumerate_quickly,
    count_boolean_solutions,
    search_boolean_inputs,
)
from circuitc.queries.boolean.enumeration import EnumerationCounts
from circuitc.queries.boolean.query import HammingBall, build_boolean_query
from circuitc.queries.boolean.sat import solve_with_cdcl
from circuitc.queries.conditions import (
    Condition,
    is_satisfied,
    make_conjunction,
    make_disjunction,
    make_inequality,
)
from circuitc.queries.search import validate_witness
from circuitc.simulation.batch import BatchSimulator
from circuitc.simulation.exact import evaluate_nodes, evaluate_outputs
from circuitc.support.deadline import Deadline
from circuitc.support.progress import start_task

_MAX_GREEDY_BATCH_BITS = 1 << 24  # bits in the rows that one greedy step runs


def predict_class(graph: Graph, inputs: Sequence[Number]) -> int:
    """Return the index of the first largest output of `graph` for `inputs`."""
    if graph.real_inputs:
        from circuitc.queries.real.prediction import try_predict_class

        if (predicted_class := try_predict_class(graph, inputs)) is not None:
            return predicted_class
    outputs = evaluate_outputs(graph, inputs)
    return outputs.index(max(outputs))


def expand_binary_logit(graph: Graph) -> Graph:
    """Turn the single output z into the scores [0, z]: the class is 1 if sigmoid(z) > 1/2."""
    zero_score = GraphOutput("", len(graph), False)
    return Graph([*graph, Node(Op.LINEAR)], [zero_score, *graph.outputs], graph.input_bounds)


def build_misclassification_condition(graph: Graph, predicted_class: int) -> Condition:
    output_nodes = [output.node for output in graph.outputs]
    return make_disjunction(
        make_inequality(
            [(node, 1), (output_nodes[predicted_class], -1)], strict=other_class > predicted_class
        )
        for other_class, node in enumerate(output_nodes)
        if other_class != predicted_class
    )


class FlipDistanceSearch:
    """Bounds on the Hamming distance from `center` to an input outside `predicted_class`.

    No such input is nearer than `lower_bound`, and `counterexample` is the nearest one found. Both
    remain valid if a search is interrupted. Only inputs that satisfy `precondition` are considered.
    """

    def __init__(
        self, graph: Graph, center: list[int], predicted_class: int, precondition: Condition
    ) -> None:
        self._graph, self._center, self._predicted_class = graph, center, predicted_class
        self._condition = make_conjunction(
            [precondition, build_misclassification_condition(graph, predicted_class)]
        )
        self.lower_bound = 1
        self.counterexample: list[int] | None = None

    @property
    def upper_bound(self) -> int:
        """The distance of `counterexample`, or the input count plus one if there is none."""
        if self.counterexample is None:
            return len(self._center) + 1
        return sum(map(ne, self.counterexample, self._center))

    def tighten_bounds(self, max_flips: int | None, deadline: Deadline, executor: Any) -> None:
        """Search until the bounds meet, or decide whether the distance is at most `max_flips`."""
        condition, has_run_greedy = self._condition, False
        with start_task("Widening the ball") as task:
            while self.lower_bound < self.upper_bound and (
                max_flips is None or self.lower_bound <= max_flips < self.upper_bound
            ):
                task.status_text = f"at least {self.lower_bound} flips"
                radius = min(
                    self.lower_bound + self.lower_bound // 8,
                    (self.lower_bound + self.upper_bound - 1) // 2,
                )
                if max_flips is not None:
                    radius = max_flips if has_run_greedy else min(radius, max_flips)
                query = build_boolean_query(
                    self._graph,
                    condition,
                    deadline,
                    HammingBall(self._center, radius, self.lower_bound),
                )
                if query.graph.outputs and not (
                    can_enumerate_quickly(query, deadline) or has_run_greedy
                ):
                    self.counterexample = (
                        validate_witness(self._graph, condition, self._search_greedily(deadline))
                        or self.counterexample
                    )
                    has_run_greedy = True
                    continue
                attempted_methods: list[str] = []
                row = search_boolean_inputs(
                    query, "auto", solve_with_cdcl, deadline, executor, attempted_methods
                )
                self.counterexample = (
                    validate_witness(self._graph, condition, row) or self.counterexample
                )
                if row is None:
                    self.lower_bound = radius + 1
                elif attempted_methods[-1] == "exhaustive":  # enumeration is in order of distance
                    self.lower_bound = self.upper_bound

    def count_counterexamples(self, max_flips: int, deadline: Deadline, executor: Any) -> int:
        """Return the number of inputs within `max_flips` that have another class."""
        if max_flips < self.lower_bound:
            return 0
        counts, ball = EnumerationCounts(), HammingBall(self._center, max_flips, self.lower_bound)
        query = build_boolean_query(self._graph, self._condition, deadline, ball)
        if can_enumerate_quickly(query, deadline):
            row = count_boolean_solutions(query, deadline, executor, counts)
            self.counterexample = validate_witness(self._graph, self._condition, row)
            self.lower_bound = self.upper_bound if self.counterexample else max_flips + 1
        else:  # Counting may not end, so the bounds come first.
            self.tighten_bounds(max_flips, deadline, executor)
            if self.lower_bound <= max_flips:
                count_boolean_solutions(
                    query._replace(ball=ball._replace(min_distance=self.lower_bound)),
                    deadline,
                    executor,
                    counts,
                )
        return counts.solution_count

    def _search_greedily(self, deadline: Deadline) -> list[int] | None:
        """Repeatedly flip the bit that most reduces the class margin, until the class changes."""
        simulator, row = BatchSimulator(self._graph), np.array(self._center, dtype=np.uint8)
        rng, unflipped = np.random.default_rng(0), np.arange(len(row))
        for _ in range(self.upper_bound - 1):
            deadline.check_timeout()
            flip_indices = rng.permutation(unflipped)[: max(1, _MAX_GREEDY_BATCH_BITS // len(row))]
            rows = np.tile(row, (len(flip_indices), 1))
            rows[np.arange(len(flip_indices)), flip_indices] ^= 1
            scores = simulator.run(rows).astype(object)
            for candidate in rows[scores.argmax(axis=1) != self._predicted_class]:
                deadline.check_timeout()
                if is_satisfied(self._condition, evaluate_nodes(self._graph, candidate.tolist())):
                    return candidate.tolist()
            if (
                scores.argmax(axis=1) != self._predicted_class
            ).any():  # these all violate the precondition
                return None
            margins = scores[:, self._predicted_class] - np.delete(
                scores, self._predicted_class, axis=1
            ).max(axis=1)
            row, unflipped = (
                rows[margins.argmin()],
                unflipped[unflipped != flip_indices[margins.argmin()]],
            )
        return None
