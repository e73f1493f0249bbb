"""Instantiates a finished circuit as a subcircuit of one that is being built."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from circuitc.ir.assumptions import add_precondition
from circuitc.ir.builder import GraphBuilder
from circuitc.ir.graph import INPUT_OPS, Graph, Node, Op, Role
from circuitc.ir.port_binding import InputBinder
from circuitc.ir.ports import Port
from circuitc.ir.signal import SymbolicSignal, sum_signals, to_signal
from circuitc.support.errors import InputError


def instantiate_subcircuit(
    builder: GraphBuilder, binder: InputBinder, values: Mapping[str, Any], path: str
) -> dict[str, Any]:
    """Copy the circuit of `binder` into `builder`, and return its outputs by port.

    `path` is prefixed to its labels. Each of `values` is a signal, a number or a list of values; as
    in a simulation, a bus of bits accepts an integer. The circuit's precondition becomes one of
    `builder`.
    """
    binder.check_input_coverage(values)
    inputs_by_index = dict(
        pair for name, value in values.items() for pair in _bind_port(binder, name, value)
    )
    graph = binder.graph
    saved_state = builder.label_context, builder.label_role, builder.location
    try:
        for index, bounds in enumerate(graph.input_bounds):
            builder.label_context = f"{path}(distance of {graph.input_names[index]} from {bounds})"
            builder.require_bounds(inputs_by_index[index], bounds)
        inputs = [inputs_by_index[index] for index in range(len(inputs_by_index))]
        if graph.precondition is not None:
            for condition in _copy_graph(builder, graph.precondition, inputs, f"{path}(assume)/"):
                add_precondition(builder, condition)
        output_signals = _copy_graph(
            builder,
            graph.with_preserved_signals if builder.name_recorder.preserves_signals else graph,
            inputs,
            path,
        )
    finally:
        builder.label_context, builder.label_role, builder.location = saved_state

    def collect_port(port: Port) -> Any:
        return output_signals[port] if isinstance(port, int) else list(map(collect_port, port))

    return {name: collect_port(port) for name, port in graph.output_ports.items()}


def _bind_port(binder: InputBinder, name: str, value: Any) -> Iterator[tuple[int, SymbolicSignal]]:
    """Yield the index and the signal of each input in the port `name`."""
    port = binder.ports[name]
    if isinstance(value, list) and isinstance(port, list) and len(value) == len(port):
        for index, item in enumerate(value):
            yield from _bind_port(binder, f"{name}[{index}]", item)
    elif isinstance(value, list) and isinstance(port, int):
        raise InputError(f"input '{name}': it takes one signal, not a list of {len(value)}")
    elif not isinstance(value, SymbolicSignal):
        yield from ((index, to_signal(n)) for index, n in binder.expand_port_value(name, value))
    elif isinstance(port, list):
        raise InputError(
            f"input '{name}': it takes a list of {len(port)} values, not one signal",
            hint=f"for the digits of a number, write bits(e, {len(port)})",
        )
    elif binder.is_bit[port] and not value.is_bit:
        raise InputError(
            f"input '{name}': it takes a bit, but this signal is not one by construction",
            hint="compare it, as in e >= 1, or declare it with bit(e) if it is always 0 or 1",
        )
    else:
        yield port, value


def _copy_graph(
    builder: GraphBuilder, graph: Graph, inputs: Sequence[SymbolicSignal], path: str
) -> list[SymbolicSignal]:
    """Copy `graph` and its debug nodes into `builder`, and return the signals of its outputs."""
    call_location, remaining_inputs = builder.location, iter(inputs)
    signals: list[SymbolicSignal] = []
    for node in chain(graph, graph.debug_info().nodes):
        is_named, is_debug_node = node.has_user_label, len(signals) >= len(graph)
        gets_buffer = is_named and builder.name_recorder.preserves_signals
        if node.label and not is_debug_node and not gets_buffer:
            builder.label_context, builder.label_role = f"{path}{node.label}", node.role
        else:
            builder.label_context = f"{path}({node.op.name.lower()})"
            builder.label_role = Role.GENERATED
        if node.op in INPUT_OPS:
            builder.location, signal = call_location, next(remaining_inputs)
            if node.declared_range:
                signal = builder.add_bounded_sum(signal, *node.declared_range, is_asserted=True)
        else:
            builder.location = node.location or call_location
            signal = _copy_node(builder, node, list(map(signals.__getitem__, node.fanins)))
        signals.append(builder.name_value(f"{path}{node.label}", signal) if is_named else signal)
        if is_debug_node and is_named:
            builder.bypassed_sums.add(signals[-1].base)
    builder.label_context, builder.label_role = f"{path}(output)", Role.GENERATED
    builder.location = call_location
    return [
        builder.add_bounded_sum(signals[index], 0, 1)
        if is_bit
        else signals[index].with_bit_flag(False)
        for _, index, is_bit in graph.outputs
    ]


def _copy_node(builder: GraphBuilder, node: Node, fanins: list[SymbolicSignal]) -> SymbolicSignal:
    """Add a copy of the non-input `node` that reads the signals `fanins`."""
    if node.is_trainable:
        z = builder.add_trainable_sum(fanins)
    else:
        z = sum_signals([*map(SymbolicSignal.__mul__, fanins, node.weights), node.bias])
    asserted_range = node.declared_range if node.is_asserted else None
    if node.op == Op.STEP:
        z = builder.add_step(z)
        if asserted_range:
            return builder.add_bounded_sum(z, *asserted_range, is_asserted=True)
        return z
    if node.op == Op.RELU:
        z = builder.add_relu(z, None if node.is_asserted else node.declared_range)
        return builder.assert_range(z, *asserted_range) if asserted_range else z
    if node.declared_range:
        return builder.add_bounded_sum(z, *node.declared_range, is_asserted=node.is_asserted)
    return builder.add_shared_sum(z) if len(z.get_terms()) > 1 else z
