"""Builds a circuit by calling a Python function on signals."""

import inspect
import math
import re
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from circuitc.frontend.python.arrays import SignalArray
from circuitc.frontend.python.signal import Signal
from circuitc.frontend.python.tracer import Tracer, attach_python_line, is_user_frame
from circuitc.ir.builder import GraphBuilder
from circuitc.ir.graph import Graph
from circuitc.ir.integers.bounds import simplify_result
from circuitc.ir.integers.digits import build_bus
from circuitc.ir.port_binding import is_sequence_value
from circuitc.ir.signal import SymbolicSignal, sum_binary_digits
from circuitc.support.errors import CircuitError, InputError, SourceLocation, check_argument_type
from circuitc.support.garbage_collection import pause_gc
from circuitc.support.limits import check_limit

_ELEMENT_TYPE = re.compile(r"bit|real|uint([1-9][0-9]{0,17})")


def trace_function(
    tracer: Tracer, function: Callable[..., Any], port_types: Mapping[str, Any]
) -> Graph:
    """Call `function` with an input of `tracer` for each of `port_types`, and return the graph."""
    _check_parameters(function, port_types)
    code = getattr(function, "__code__", None)
    definition = code and SourceLocation(code.co_filename, code.co_firstlineno)
    graph, tracer._records_locations = tracer._graph, True
    graph.location = definition
    inputs = {name: _add_port(tracer, name, port_type) for name, port_type in port_types.items()}
    result = _call_function(tracer, function, inputs)
    graph.location = definition
    try:
        with pause_gc():
            for name, value in (result if isinstance(result, Mapping) else {"y": result}).items():
                check_argument_type(name, str, "a string as the name of an output")
                _add_outputs(tracer, name, value)
            return graph.build_graph()
    except CircuitError as error:
        error.place = error.place or definition
        raise


def _check_parameters(function: Callable[..., Any], port_types: Mapping[str, Any]) -> None:
    if not callable(function):
        raise InputError(f"expected a function, not a {type(function).__name__}")
    try:
        inspect.signature(function).bind(**port_types)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"the ports do not match the function's parameters: {error}",
            hint='give each parameter a type, as in from_function(f, x="uint8")',
        ) from None


def _call_function(tracer: Tracer, function: Callable[..., Any], inputs: dict[str, Any]) -> Any:
    """Return function(**inputs). An error about signals is located at the line that caused it."""
    try:
        return function(**inputs)
    except Exception as error:
        frames = [pair for pair in traceback.walk_tb(error.__traceback__) if is_user_frame(pair[0])]
        if not frames:
            raise
        location = SourceLocation(frames[-1][0].f_code.co_filename, frames[-1][1])
        if isinstance(error, CircuitError):
            if error.hint and "within(" in error.hint:  # Shared hints use the language's names.
                error.hint += "; here, max is np.maximum, and within is signal.builder.within"
            raise attach_python_line(error, location) if error.excerpt is None else error from None
        if tracer._conversion_error and tracer._conversion_error.place == location:
            raise tracer._conversion_error from error
        # numpy rejects an array of objects as an index without consulting its elements.
        if isinstance(error, IndexError) and "arrays used as indices" in str(error):
            remedy = InputError(
                f"numpy cannot index this array: {error}",
                hint="for values[i] with signals in i, write circuitc.lookup(values, i)",
            )
            raise attach_python_line(remedy, location) from error
        raise


def _add_port(tracer: Tracer, name: str, port_type: Any) -> Any:
    """Add the inputs of one port, and return its signal or its array of signals."""
    element_type, *shape = port_type if isinstance(port_type, tuple) and port_type else [port_type]
    if len(shape) == 1 and isinstance(shape[0], tuple):
        shape = list(shape[0])
    match = _ELEMENT_TYPE.fullmatch(element_type) if isinstance(element_type, str) else None
    if not match or not all(isinstance(size, int | np.integer) and size >= 0 for size in shape):
        raise InputError(
            f"the port '{name}' has the invalid type {port_type!r}",
            hint='a type is "bit", "real", "uintN", or a tuple such as ("uint8", 4, 4)',
        )
    graph, width = tracer._graph, int(match[1] or 0)
    check_limit("number_bits", width, f"the port '{name}'")
    graph.check_capacity(math.prod(map(int, shape)) * (width or 1), 0, f"the port '{name}'")
    signals = np.empty(shape, object)
    for index in np.ndindex(*shape):
        member = name + "".join(f"[{i}]" for i in index)
        if width:
            element = sum_binary_digits([graph.add_input(f"{member}[{i}]") for i in range(width)])
        else:
            element = graph.add_input(member, element_type == "real")
        signals[index] = Signal(tracer, element, is_numpy=None if shape else False)
    return signals.view(SignalArray) if shape else signals.item()


def _add_outputs(tracer: Tracer, name: str, value: Any) -> None:
    """Add `value` as the port `name`. The elements of one array or flat list get one type."""
    if value is None:
        raise InputError(f"the output '{name}' is None", hint="return a signal, an array or a dict")
    if isinstance(value, list | tuple) and any(map(is_sequence_value, value)):
        for row, item in enumerate(value):
            _add_outputs(tracer, f"{name}[{row}]", item)
        return
    graph, array = tracer._graph, np.asarray(value, dtype=object)
    elements = [simplify_result(graph, tracer._to_expression(element)) for element in array.flat]
    width = _get_bus_width(graph, elements)
    for index, element in zip(np.ndindex(array.shape), elements, strict=True):
        member = name + "".join(f"[{i}]" for i in index)
        if width is None:
            graph.add_output(member, element.with_bit_flag(False))
        elif width <= 1:
            graph.add_output(member, element)
        else:
            for position, digit in enumerate(build_bus(graph, element, width)):
                graph.add_output(f"{member}[{position}]", digit)


def _get_bus_width(graph: GraphBuilder, elements: list[SymbolicSignal]) -> int | None:
    """Return the digits that `elements` need, or None unless all are nonnegative integers."""
    intervals = list(map(graph.get_interval, elements))
    if not all(interval.is_integer and interval.lo >= 0 for interval in intervals):
        return None
    graph.integer_facts.has_wide_nodes = True
    return max((interval.hi.bit_length() for interval in intervals), default=0)
