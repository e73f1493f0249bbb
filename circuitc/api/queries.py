"""Queries on a circuit: satisfiability, model counting and robustness."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from circuitc.api.arguments import to_path, to_values_by_port
from circuitc.api.circuit import Circuit, get_count_directives, get_graph
from circuitc.api.result_repr import format_result
from circuitc.arithmetic import Number, abbreviate_number, to_integer
from circuitc.ir.graph import Graph
from circuitc.ir.port_binding import (
    InputBinder,
    group_inputs_by_port,
    group_outputs_by_port,
    to_input_number,
    to_nested_lists,
)
from circuitc.ir.preconditions import append_precondition
from circuitc.queries.conditions import (
    TRUE_CONDITION,
    Condition,
    is_satisfied,
    make_conjunction,
    make_interval_condition,
    relax_condition,
)
from circuitc.queries.outputs import bind_output_port, select_output
from circuitc.simulation.exact import evaluate_outputs
from circuitc.simulation.preconditions import check_input
from circuitc.support.deadline import Deadline
from circuitc.support.errors import InputError, check_argument_type, format_option

# A VNN-LIB file, or the lower and upper bounds of the inputs.
type Box = str | PathLike[str] | tuple[Any, Any] | None


@dataclass(frozen=True)
class Solution:
    """The result of `solve`, which is truthy if an input was found.

    `found` is True if `input` satisfies the query, False if it is proved that no input does, and
    None if the query is undecided. `input` is by port, as `Circuit.run` takes it, and `outputs`
    holds the exact outputs on it. `method` names the last search that was tried.
    """

    found: bool | None
    method: str
    input: dict[str, Any] | None = None
    outputs: dict[str, Any] | None = None

    __repr__ = format_result

    def __bool__(self) -> bool:
        return self.found is True


@dataclass(frozen=True)
class Count:
    """The result of `count`: the exact `count`, or None if counting stopped early.

    `lower_bound` and `upper_bound` are proved in both cases. All three are integers, except that a
    weighted count may be a fraction.
    """

    count: Number | None
    lower_bound: Number
    upper_bound: Number

    __repr__ = format_result


@dataclass(frozen=True)
class Robustness:
    """The result of `robust`, which is truthy if the class is proved to hold.

    `class_` is the class of the given input: the index of its first largest output. `robust` tells
    whether that class holds within the given distance, or on all inputs if no distance was given.
    It is None if undecided.

    `input` is the nearest input found that has another class, `other_class`. Every such input is
    at least `lower_bound` bit flips away, and `least_flips` is the exact distance if it is known.
    Both are None for real inputs. `count`, if requested, is the number of inputs within the
    distance that have another class.
    """

    class_: int
    robust: bool | None
    least_flips: int | None = None
    lower_bound: int | None = None
    input: dict[str, Any] | None = None
    other_class: int | None = None
    count: int | None = None

    __repr__ = format_result

    def __bool__(self) -> bool:
        return self.robust is True


def solve(
    circuit: Circuit,
    vnnlib: str | PathLike[str] | None = None,
    *,
    port: str | None = None,
    given: Mapping[str, Any] | None = None,
    time_limit: float | None = None,
    executor: Any = None,
) -> Solution:
    """Find an input on which the one-bit output is 1, or prove that there is none.

    `port` selects one of several outputs. `given` fixes the values of some inputs. It may also fix
    outputs, which asks for a preimage. `vnnlib` is the path of a property that the input must
    satisfy. With a property or a fixed output, no other output has to be 1 unless `port` names it.

    An enumeration runs on all local cores, or on `executor`, which is a Dask client or a
    `concurrent.futures` executor.
    """
    from circuitc.queries.preconditions import check_precondition
    from circuitc.queries.range_assertions import check_range_assertions
    from circuitc.queries.search import find_satisfying_input

    deadline, graph = Deadline(time_limit), get_graph(circuit)
    graph.require_weights("solve")
    graph, condition, domain = _build_query(graph, vnnlib, port, given)
    answer = find_satisfying_input(graph, condition, deadline, executor)
    if answer.witness is None:
        is_decided = (
            answer.found is False
            and check_precondition(get_graph(circuit), deadline)
            and check_range_assertions(graph, domain, deadline, executor)
        )
        return Solution(False if is_decided else None, answer.method)
    outputs = group_outputs_by_port(graph, evaluate_outputs(graph, answer.witness))
    return Solution(True, answer.method, group_inputs_by_port(graph, answer.witness), outputs)


def count(
    circuit: Circuit,
    vnnlib: str | PathLike[str] | None = None,
    *,
    port: str | None = None,
    given: Mapping[str, Any] | None = None,
    time_limit: float | None = None,
    executor: Any = None,
) -> Count:
    """Count the Boolean inputs that `solve` would accept with the same arguments.

    The result has only bounds after `time_limit` seconds, on Ctrl-C, or if the circuit has both too
    many inputs to enumerate and too many solutions to list. For a circuit loaded from a DIMACS file
    with projection or weight lines, the count is projected or weighted.
    """
    from circuitc.formats.dimacs_directives import parse_literal_weights
    from circuitc.queries.boolean.weighted_counting import count_weighted_models
    from circuitc.queries.model_counting import count_models
    from circuitc.queries.preconditions import check_precondition

    deadline, graph = Deadline(time_limit), get_graph(circuit)
    graph.require_weights("count")
    graph.require_bit_inputs("count")
    check_precondition(graph, deadline)
    graph, condition, domain = _build_query(graph, vnnlib, port, given)
    if directives := get_count_directives(circuit):
        weights = parse_literal_weights(directives, len(graph.inputs))
        lower_bound, upper_bound = count_weighted_models(
            graph, condition, domain, weights, deadline
        )
    else:
        lower_bound, upper_bound = count_models(graph, condition, domain, deadline, executor)
    return Count(lower_bound if lower_bound == upper_bound else None, lower_bound, upper_bound)


def robust(
    circuit: Circuit,
    values: Mapping[str, Any],
    *,
    within: Any = None,
    count: bool = False,
    box: Box = None,
    logits: bool = False,
    time_limit: float | None = None,
    executor: Any = None,
) -> Robustness:
    """Find the fewest bit flips that change the class of the input `values`.

    With `within`, only decide whether the class holds within that many flips. With `count`, also
    count the inputs within that distance that have another class. After `time_limit` seconds, or on
    Ctrl-C, the result has the bounds proved so far.

    Real inputs require `within`, which is then the distance that each of them may move, while bit
    inputs keep their values. They also stay within `box`, which is a VNN-LIB file or a pair
    `(low, high)`. Each bound is one number, or an array with one number for each input.

    With `logits`, a single output is the logit of a binary classifier: the class is 1 if it is
    positive, and otherwise 0.
    """
    from circuitc.queries.preconditions import build_precondition
    from circuitc.queries.robustness import expand_binary_logit, predict_class
    from circuitc.queries.robustness_queries import decide_box_robustness, decide_flip_robustness

    deadline, graph = Deadline(time_limit), get_graph(circuit)
    graph.require_weights("robust")
    values = to_values_by_port(graph, values)
    check_argument_type(values, Mapping, "the inputs by name", "write robust(net, {'x': 5})")
    _check_classifier_outputs(graph, logits)
    radius = _to_radius(graph, within, count)
    center = InputBinder(graph).bind_inputs(values)
    check_input(graph, center)
    graph, condition_nodes = append_precondition(graph)
    precondition = build_precondition(condition_nodes)
    classifier = expand_binary_logit(graph) if len(graph.outputs) == 1 else graph
    predicted_class = predict_class(classifier, center)

    if graph.real_inputs and radius is not None:
        input_box = read_input_box(graph, box)
        if not is_satisfied(input_box, dict(zip(classifier.inputs, center, strict=True))):
            raise InputError("the given input is outside the box")
        answer = decide_box_robustness(
            classifier, center, predicted_class, radius, [input_box, precondition], deadline
        )
    elif box is not None:
        raise InputError("a box bounds real inputs, and this circuit has none")
    elif not isinstance(radius, int | None):
        raise InputError(f"the number of flips must be an integer, not {abbreviate_number(radius)}")
    else:
        bits = list(map(to_integer, center))
        answer = decide_flip_robustness(
            classifier, bits, predicted_class, radius, precondition, count, deadline, executor
        )

    counterexample = other_class = None
    if answer.counterexample is not None:
        counterexample = group_inputs_by_port(classifier, answer.counterexample)
        other_class = predict_class(classifier, answer.counterexample)
    return Robustness(
        class_=predicted_class,
        robust=answer.is_robust,
        least_flips=answer.min_flips,
        lower_bound=answer.flip_lower_bound,
        input=counterexample,
        other_class=other_class,
        count=answer.counterexample_count,
    )


def _check_classifier_outputs(graph: Graph, logits: bool) -> None:
    """Require at least two outputs, or with `logits` a single output that is not a bit."""
    is_single_score = len(graph.outputs) == 1 and not graph.outputs[0].is_bit
    if len(graph.outputs) >= 2 or (is_single_score and logits):
        return
    hint = "for a bit b, give the circuit the outputs [not b, b]"
    if is_single_score:
        hint = f"if the output is a logit, pass {format_option('logits', True)} to robust"
    raise InputError("a class is the first largest of at least two outputs", hint=hint)


def _to_radius(graph: Graph, within: Any, should_count: bool) -> Number | None:
    """Convert `within` to an exact distance, and check that the query suits the input types."""
    radius = None if within is None else to_input_number(within)
    if radius is not None and radius < 0:
        raise InputError(f"the distance cannot be negative, but is {abbreviate_number(radius)}")
    bits_hint = f"read real inputs as bits with {format_option('boolean_inputs', True)}"
    if should_count:
        if radius is None:
            hint = f"give one with {format_option('within')}"
            raise InputError("counting needs a distance", hint=hint)
        graph.require_bit_inputs("counting", bits_hint)
    elif radius is None:
        graph.require_bit_inputs("flipping bits", f"{bits_hint}, or give {format_option('within')}")
    return radius


def read_input_box(graph: Graph, box: Box) -> Condition:
    """Return the condition that the real inputs of `graph` are within `box`."""
    from circuitc.formats.vnnlib import read_property

    if box is None:
        return TRUE_CONDITION
    if not isinstance(box, tuple | list):
        return read_property(to_path(box), graph, inputs_only=True)
    if len(box) != 2:
        raise InputError(f"a box is a path or a pair (low, high), not {len(box)} values")
    conditions = []
    low_bounds, high_bounds = (_broadcast_bounds(bound, len(graph.inputs)) for bound in box)
    for node, low, high in zip(graph.inputs, low_bounds, high_bounds, strict=True):
        if low > high:
            bounds_text = f"[{abbreviate_number(low)}, {abbreviate_number(high)}]"
            raise InputError(f"the box gives '{graph.get_node_name(node)}' the empty {bounds_text}")
        conditions.append(make_interval_condition(node, low, high))
    return make_conjunction(conditions)


def _broadcast_bounds(bound: Any, input_count: int) -> list[Number]:
    """Return one exact bound for each input, from one number or an array of any shape."""
    values = np.array(to_nested_lists(bound), dtype=object).ravel().tolist()
    if len(values) not in (1, input_count):
        raise InputError(f"a bound of the box has {len(values)} numbers, for {input_count} inputs")
    return list(map(to_input_number, values)) * (input_count // len(values))


def _build_query(
    graph: Graph,
    vnnlib: str | PathLike[str] | None,
    port: str | None,
    given: Mapping[str, Any] | None,
) -> tuple[Graph, Condition, Condition]:
    """Convert the arguments of `solve` or `count` to a graph and two conditions on its nodes.

    The first condition is the query. The second holds on the inputs that the query covers.
    """
    from circuitc.formats.vnnlib import read_property
    from circuitc.queries.preconditions import build_precondition

    check_argument_type(given, Mapping | None, "values by name", "write given={'a': 5}")
    check_argument_type(port, str | None, "the name of an output")
    conditions = [] if vnnlib is None else [read_property(to_path(vnnlib), graph)]
    binder = InputBinder(graph)
    has_output_constraint = vnnlib is not None
    for name, value in (given or {}).items():
        if name in binder.ports:
            input_values = binder.expand_port_value(name, value)
            node_values = [(graph.inputs[index], number) for index, number in input_values]
        else:
            node_values = bind_output_port(graph, name, value)
            has_output_constraint = True
        conditions += [make_interval_condition(node, x, x) for node, x in node_values]
    if port is not None or not has_output_constraint:
        conditions.append(make_interval_condition(select_output(graph, port).node, 1, 1))
    graph, condition_nodes = append_precondition(graph)
    condition = make_conjunction([*conditions, build_precondition(condition_nodes)])
    domain = make_conjunction(
        [relax_condition(condition, set(graph.inputs)), build_precondition(condition_nodes)]
    )
    return graph, condition, domain
