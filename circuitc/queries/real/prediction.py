"""The class of one input, in floats if a bound on their rounding error decides it."""

from collections.abc import Sequence

import numpy as np

from circuitc.arithmetic import Number, to_nearest_floats
from circuitc.ir.graph import Graph, Op
from circuitc.queries.real.float_network import (
    MAX_MAGNITUDE,
    UNDERFLOW_MARGIN,
    compute_relative_error,
    get_float_constants,
)

# Below this mean fan-in, exact arithmetic is as fast as calling numpy for each node.
_MIN_MEAN_FANIN = 32


@np.errstate(all="ignore")
def try_predict_class(graph: Graph, inputs: Sequence[Number]) -> int | None:
    """Return the index of the strictly largest output of `graph`, or None if that is undecided.

    Each value carries a bound on its error. That does not suffice to check a declared range or to
    evaluate a threshold gate, so a graph that has one is left to the exact simulator.
    """
    is_wide = len(graph.fanins) >= _MIN_MEAN_FANIN * len(graph)
    if not is_wide or graph.declared_ranges or Op.STEP in graph.ops:
        return None
    constants, relative_error = get_float_constants(graph), compute_relative_error(len(graph))
    weights, values = constants[graph.weight_ids], constants[graph.bias_ids]
    values[list(graph.inputs)] = np.array(to_nearest_floats(inputs))
    abs_weights, errors = np.abs(weights), relative_error * np.abs(values) + UNDERFLOW_MARGIN
    # The error that each node adds to a sum that reads it with the weight 1.
    term_errors = errors + relative_error * (np.abs(values) + errors)
    offsets, fanins = graph.row_offsets.tolist(), graph.fanins.astype(np.intp)
    for index, op in enumerate(graph.ops.tolist()):
        terms = slice(offsets[index], offsets[index + 1])
        value = values[index] + weights[terms] @ values[fanins[terms]]
        error = errors[index] + abs_weights[terms] @ term_errors[fanins[terms]]
        if not abs(value) + error < MAX_MAGNITUDE:
            return None
        values[index], errors[index] = max(value, 0) if op == Op.RELU else value, error
        term_errors[index] = error + relative_error * (abs(values[index]) + error)
    outputs = [output.node for output in graph.outputs]
    best = int(values[outputs].argmax())
    lower_bound = (values - term_errors)[outputs[best]]
    upper_bounds = np.delete((values + term_errors)[outputs], best)
    return best if (upper_bounds < lower_bound).all() else None
