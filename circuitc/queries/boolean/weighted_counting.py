"""Projected and weighted model counting, in exact arithmetic."""

import math
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from circuitc.arithmetic import Number, divide_exactly, normalize_number, to_common_denominator
from circuitc.ir.graph import Graph
from circuitc.queries.boolean.query import BooleanQuery, build_boolean_query
from circuitc.queries.boolean.sat import iterate_solutions
from circuitc.queries.conditions import Condition
from circuitc.queries.range_assertions import check_range_assertions
from circuitc.simulation.batch import BatchSimulator
from circuitc.simulation.bit_planes import generate_exhaustive_planes, unpack_planes
from circuitc.support.deadline import Deadline, DeadlineExceededError

# For the index of each projected input, the nonnegative weights of its values 0 and 1.
type LiteralWeights = Mapping[int, tuple[Number, Number]]

_MAX_TRUTH_TABLE_INPUTS = 22
_MAX_ENUMERATED_MODELS = 20_000


def count_weighted_models(
    graph: Graph,
    condition: Condition,
    domain: Condition,
    weights: LiteralWeights,
    deadline: Deadline,
) -> tuple[Number, Number]:
    """Return a lower and an upper bound on the count, which are equal if counting finished.

    The count is the total weight of the assignments to the inputs in `weights` that extend to a
    model of `condition`. An assignment's weight is the product of its literals' weights. The range
    assertions must hold on `domain`.
    """
    lower_bound: Number = 0
    upper_bound: Number = math.prod(map(sum, weights.values()))
    with suppress(DeadlineExceededError, KeyboardInterrupt):
        if not check_range_assertions(graph, domain, deadline):
            raise DeadlineExceededError
        query = build_boolean_query(graph, condition, deadline)
        free_weights = {index: weights[index] for index in query.free_inputs if index in weights}
        scale = math.prod(
            pair[query.base_assignment[index]] if index in query.fixed else sum(pair)
            for index, pair in weights.items()
            if index not in free_weights
        )
        if not query.graph.outputs:
            upper_bound = 0
        elif len(query.free_inputs) <= _MAX_TRUTH_TABLE_INPUTS:
            lower_bound = upper_bound = scale * _sum_truth_table(query, free_weights, deadline)
        else:
            models = iterate_solutions(query, deadline, projection=list(free_weights))
            for model_count, model in enumerate(models, 1):
                lower_bound += scale * math.prod(
                    pair[model[index]] for index, pair in free_weights.items()
                )
                if model_count > _MAX_ENUMERATED_MODELS:
                    break
            else:
                upper_bound = lower_bound
    return normalize_number(lower_bound), normalize_number(upper_bound)


def _sum_truth_table(query: BooleanQuery, weights: LiteralWeights, deadline: Deadline) -> Number:
    """Simulate all assignments to `query.free_inputs`, and eliminate one input at a time."""
    planes = np.zeros(
        (len(query.base_assignment), -(-query.search_space_size // 64)), dtype=np.uint64
    )
    # Projected inputs are the low bits of a sample's index.
    input_order = sorted(query.free_inputs, key=lambda index: index not in weights)
    planes[input_order] = generate_exhaustive_planes(len(input_order), 0, planes.shape[1])
    is_model = unpack_planes(
        BatchSimulator(query.graph).run_packed(planes), query.search_space_size
    ).any(axis=1)
    table = is_model.reshape(-1, 1 << len(weights)).any(axis=0).astype(np.uint8).astype(object)
    common_denominator = 1
    for index in input_order[: len(weights)]:
        deadline.check_timeout()
        (zero_weight, one_weight), denominator = to_common_denominator(weights[index])
        table = table[::2] * zero_weight + table[1::2] * one_weight
        common_denominator *= denominator
    return divide_exactly(table[0], common_denominator)
