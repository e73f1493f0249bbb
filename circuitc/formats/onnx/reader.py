"""Reads an ONNX model by tracing its operators on one sample."""

import math
import warnings
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from circuitc.export import metadata
from circuitc.export.metadata import NetworkMetadata, PortMetadata
from circuitc.formats.onnx import interpreter
from circuitc.formats.onnx.constant_rounding import insert_constant_rounding
from circuitc.formats.onnx.inlining import inline_functions
from circuitc.formats.onnx.interpreter import (
    OnnxGraph,
    OnnxNode,
    annotate_errors,
    define_name,
    look_up_tensor,
)
from circuitc.formats.onnx.logits import strip_final_activation
from circuitc.formats.onnx.operators.tensors import (
    BOOL,
    ElementType,
    TracedTensor,
    get_element_type,
)
from circuitc.formats.options import ReadOptions
from circuitc.formats.stored_precondition import restore_precondition
from circuitc.formats.tracing import TensorTracer, depends_on_input, to_symbolic_array
from circuitc.formats.tracing.batch_independence import (
    SamplePlaceholder,
    ValueNumbering,
    find_common_row,
)
from circuitc.formats.tracing.shape_tracer import ShapeTracer, create_placeholder
from circuitc.ir.graph import Graph
from circuitc.support.errors import (
    CircuitError,
    CircuitWarning,
    LimitError,
    SourceError,
    UnsupportedError,
)
from circuitc.support.limits import check_limit
from circuitc.support.progress import track_progress

EXPORTED_GRAPH_NAME = "circuit"  # of the models that circuitc writes
# A dynamic batch axis is traced with this size and with size 1, and the results are compared.
_TRIAL_BATCH_SIZE = 3


class _ModelInput(NamedTuple):
    """An input tensor. `sample_shape` excludes the first axis if `is_batched`."""

    name: str
    element_type: ElementType
    sample_shape: tuple[int, ...]
    is_batched: bool

    def get_shape(self, batch_size: int) -> tuple[int, ...]:
        return (batch_size, *self.sample_shape) if self.is_batched else self.sample_shape


def read_model(data: bytes, model_path: Path, options: ReadOptions) -> Graph:
    """Return the graph of the serialized model `data`, which was read from `model_path`."""
    model = _parse_model(data)
    onnx_graph = interpreter.parse_graph(model.graph, model_path)
    network_metadata = _read_metadata(model, onnx_graph)
    onnx_graph = strip_final_activation(onnx_graph, options.logits)
    onnx_graph = onnx_graph._replace(
        nodes=interpreter.select_live_nodes(onnx_graph.nodes, onnx_graph.outputs)
    )
    interpreter.require_supported_operators(onnx_graph)
    tracer = TensorTracer(network_metadata)
    declared = [
        model_input
        for model_input in model.graph.input
        if model_input.name not in onnx_graph.initializers
    ]
    inputs = [_parse_input(model_input, onnx_graph.nodes) for model_input in declared]
    onnx_graph = insert_constant_rounding(onnx_graph, (model_input.name for model_input in inputs))
    onnx_graph = _fold_constants(tracer, onnx_graph, inputs)
    inputs, batch_size = _detect_batch_axis(onnx_graph, inputs, tracer.is_own_export)
    graph = _trace_first_sample(tracer, onnx_graph, inputs, batch_size, options.boolean_inputs)
    return restore_precondition(graph, {entry.key: entry.value for entry in model.metadata_props})


def serialize_structure(graph: onnx.GraphProto) -> Iterator[bytes]:
    """Yield the bytes that determine what `graph` computes, apart from its initializers."""
    yield from (node.SerializeToString() for node in graph.node)
    yield from (repr(port.name).encode() for port in (*graph.input, *graph.output))


def _parse_model(data: bytes) -> onnx.ModelProto:
    """Deserialize `data`, and inline the model's local functions."""
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError, UnicodeError:
        raise SourceError("this is not an ONNX model, or it is damaged or cut short") from None
    parts = {"graph": model.HasField("graph"), "operator set": model.opset_import}
    for part, is_present in parts.items():
        if not is_present:
            raise SourceError(f"this is not an ONNX model, or it is cut short: it has no {part}")
    inline_functions(model)
    return model


def _read_metadata(model: onnx.ModelProto, onnx_graph: OnnxGraph) -> NetworkMetadata | None:
    """Return the metadata that circuitc stored in `model`, or None if there is none."""
    for entry in model.metadata_props:
        if entry.key == metadata.METADATA_KEY:
            arrays = {str(name): tensor.values for name, tensor in onnx_graph.initializers.items()}
            return metadata.parse_metadata(
                entry.value, metadata.compute_digest(arrays, serialize_structure(model.graph))
            )
    _warn_if_stripped(model)
    return None


def create_default_metadata(model: onnx.ModelProto) -> NetworkMetadata:
    """Return metadata with real ports for a model with one input and one output matrix."""
    _warn_if_stripped(model)
    inputs, outputs = (
        _create_ports(port.name, port.type.tensor_type.shape.dim[1].dim_value, is_bit=False)
        for (port,) in (model.graph.input, model.graph.output)
    )
    return NetworkMetadata(inputs, outputs, {}, digest_matches=False)


def _warn_if_stripped(model: onnx.ModelProto) -> None:
    if model.producer_name == "circuitc":
        warnings.warn(
            "circuitc wrote this network, but its metadata was removed or cut off, so its ports "
            "have lost their names and its inputs count as real",
            CircuitWarning,
            stacklevel=2,
        )


def _parse_input(declared: Any, nodes: Sequence[OnnxNode]) -> _ModelInput:
    """Parse the value info `declared`. A dynamic first axis is the batch axis.

    `_detect_batch_axis` decides later whether a static first axis is one.
    """
    name, tensor = declared.name, declared.type.tensor_type
    with annotate_errors(f"the input {name!r}"):
        element_type = get_element_type(tensor.elem_type)
        if not tensor.HasField("shape"):
            raise UnsupportedError("it has no shape")
        shape = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
        if min(shape[1:], default=0) < 0:
            raise UnsupportedError("only its first axis, the batch, may have an unknown length")
        if not shape or shape[0] > 0:
            return _ModelInput(name, element_type, tuple(shape), False)
        consumers = {node.operator for node in nodes if name in node.referenced_names}
        if len(shape) == 1 and consumers - {"Reshape", "Shape", "Unsqueeze"}:
            raise UnsupportedError(
                "it is a vector of unknown length", hint="export the network with a fixed length"
            )
        return _ModelInput(name, element_type, tuple(shape[1:]), True)


def _fold_constants(
    tracer: TensorTracer, onnx_graph: OnnxGraph, inputs: Sequence[_ModelInput]
) -> OnnxGraph:
    """Execute the nodes that depend on no input, and return the graph of the other nodes.

    The constants are thus computed once, although the graph is traced several times.
    """
    variable_names = interpreter.find_dependent_tensors(
        onnx_graph.nodes, (model_input.name for model_input in inputs)
    )
    tensors, nodes = dict(onnx_graph.initializers), []
    used_names = set(onnx_graph.iterate_referenced_names())
    for node in onnx_graph.nodes:
        if any(name in variable_names for name in node.referenced_names):
            nodes.append(node)
        else:
            interpreter.execute_nodes(tracer, [node], tensors, used_names)
    return OnnxGraph(tensors, nodes, onnx_graph.outputs)


def _detect_batch_axis(
    onnx_graph: OnnxGraph, inputs: list[_ModelInput], is_own_export: bool
) -> tuple[list[_ModelInput], int]:
    """Return `inputs` with their batch axis marked, and the batch size to trace.

    A static first axis is a batch axis if the network applies one function to each of its samples.
    """
    if any(model_input.is_batched for model_input in inputs):
        _check_limits(onnx_graph, inputs, 1, is_own_export)
        if not is_own_export:
            _require_independent_samples(onnx_graph, inputs)
        return inputs, 1
    first_dimensions = {
        model_input.sample_shape[0] if len(model_input.sample_shape) > 1 else 1
        for model_input in inputs
    }
    if len(first_dimensions) == 1 and (batch_size := first_dimensions.pop()) > 1:
        batched = [
            model_input._replace(sample_shape=model_input.sample_shape[1:], is_batched=True)
            for model_input in inputs
        ]
        _check_limits(onnx_graph, batched, batch_size, is_own_export)
        results = _trace_placeholders(onnx_graph, batched, batch_size, ValueNumbering())
        if all(_is_batched_output(values, batch_size) for values in results):
            return batched, batch_size
    _check_limits(onnx_graph, inputs, 1, is_own_export)
    return inputs, 1


def _check_limits(
    onnx_graph: OnnxGraph, inputs: Sequence[_ModelInput], batch_size: int, is_own_export: bool
) -> None:
    """Refuse a network that exceeds a limit from its shapes, before any element is traced."""
    tracer, scope = ShapeTracer(batch_size, is_own_export), dict(onnx_graph.initializers)
    try:
        for model_input in inputs:
            with annotate_errors(f"the input {model_input.name!r}"):
                tracer.reserve_tensor(model_input.get_shape(batch_size))
                scope[model_input.name] = TracedTensor(
                    create_placeholder(model_input.get_shape(batch_size)), model_input.element_type
                )
        interpreter.execute_nodes(tracer, onnx_graph.nodes, scope, ())
    except LimitError:
        raise
    except CircuitError:
        return  # the real trace decides: it may find that a placeholder operand is constant


def _is_batched_output(values: NDArray, batch_size: int) -> bool:
    """Return whether `values` is constant, or is the same function of each sample on axis 0."""
    if values.shape[:1] != (batch_size,):
        return not depends_on_input(values)
    return find_common_row(values, batch_size) is not None


def _require_independent_samples(onnx_graph: OnnxGraph, inputs: Sequence[_ModelInput]) -> None:
    """Refuse a network in which a sample's output depends on other samples or on the batch size."""
    value_numbering = ValueNumbering()
    single_outputs = _trace_placeholders(onnx_graph, inputs, 1, value_numbering)
    try:
        batch_outputs = _trace_placeholders(onnx_graph, inputs, _TRIAL_BATCH_SIZE, value_numbering)
    except SourceError:  # its shapes fit only one sample at a time
        return
    for name, single, batched in zip(
        onnx_graph.outputs, single_outputs, batch_outputs, strict=True
    ):
        if find_common_row(single, 1) not in _iterate_sample_candidates(batched):
            raise UnsupportedError(
                f"the output {name!r} depends on other samples of the batch, or on their number",
                hint="to read the whole batch as one input, export the network with a fixed size",
            )


def _iterate_sample_candidates(values: NDArray) -> Iterator[list[Hashable] | None]:
    """Yield the per-sample expressions of `values` as a constant, and for each batch axis."""
    yield None if depends_on_input(values) else find_common_row(values, 1)
    for axis in range(values.ndim):
        yield find_common_row(np.moveaxis(values, axis, 0), _TRIAL_BATCH_SIZE)


def _create_sample_placeholders(
    tracer: TensorTracer, model_input: _ModelInput, batch_size: int, value_numbering: ValueNumbering
) -> NDArray:
    """Return one row of placeholders for each sample, or a single row for an unbatched input."""
    tracer.reserve_tensor(model_input.get_shape(batch_size))
    sample_sets = (
        [frozenset([k]) for k in range(batch_size)] if model_input.is_batched else [frozenset()]
    )
    value_numbers = [
        value_numbering["input", model_input.name, k]
        for k in range(math.prod(model_input.sample_shape))
    ]
    return np.array(
        [[SamplePlaceholder(samples, k) for k in value_numbers] for samples in sample_sets],
        dtype=object,
    )


def _trace_placeholders(
    onnx_graph: OnnxGraph,
    inputs: Sequence[_ModelInput],
    batch_size: int,
    value_numbering: ValueNumbering,
) -> list[NDArray]:
    """Return the outputs of `onnx_graph` on `batch_size` samples of placeholders."""
    tracer = TensorTracer(None, value_numbering)
    bindings = [
        (model_input, _create_sample_placeholders(tracer, model_input, batch_size, value_numbering))
        for model_input in inputs
    ]
    return [tensor.values for tensor in _compute_outputs(tracer, onnx_graph, bindings, batch_size)]


def _compute_outputs(
    tracer: TensorTracer,
    onnx_graph: OnnxGraph,
    bindings: Iterable[tuple[_ModelInput, NDArray]],
    batch_size: int,
) -> list[TracedTensor]:
    """Execute `onnx_graph` with each input bound to its values, and return the output tensors."""
    scope = dict(onnx_graph.initializers)
    for model_input, values in bindings:
        define_name(
            scope,
            model_input.name,
            TracedTensor(
                values.reshape(model_input.get_shape(batch_size)), model_input.element_type
            ),
        )
    nodes = track_progress(onnx_graph.nodes, "Reading operators", len(onnx_graph.nodes))
    interpreter.execute_nodes(tracer, nodes, scope, set(onnx_graph.iterate_referenced_names()))
    results = []
    for name in onnx_graph.outputs:
        with annotate_errors(f"the output {name!r}"):
            tensor = look_up_tensor(scope, name)
            tracer.reserve_tensor(tensor.shape)
            results.append(tensor.with_values(to_symbolic_array(tensor.values)))
    return results


def _trace_first_sample(
    tracer: TensorTracer,
    onnx_graph: OnnxGraph,
    inputs: Sequence[_ModelInput],
    batch_size: int,
    boolean_inputs: bool,
) -> Graph:
    """Return the circuit that computes the first sample. The other samples stay placeholders."""
    bindings, ports = [], []
    for model_input in inputs:
        with annotate_errors(f"the input {model_input.name!r}"):
            bindings.append(
                (
                    model_input,
                    _create_sample_placeholders(tracer, model_input, batch_size, ValueNumbering()),
                )
            )
        ports += _create_ports(
            model_input.name, math.prod(model_input.sample_shape), model_input.element_type == BOOL
        )
    signals = tracer.add_inputs(ports, boolean_inputs)
    for model_input, values in bindings:
        values[0], signals = np.split(signals, [values.shape[1]])
        if not model_input.element_type.is_float:
            tracer.builder.restrict_inputs(
                values[0], model_input.element_type.lo, model_input.element_type.hi
            )
    output_values, ports = [], []
    for name, tensor in zip(
        onnx_graph.outputs, _compute_outputs(tracer, onnx_graph, bindings, batch_size), strict=True
    ):
        sample = tensor.values[:1] if tensor.shape[:1] == (batch_size,) else tensor.values
        output_values += sample.ravel().tolist()
        ports += _create_ports(name, sample.size, tensor.element_type == BOOL)
    return tracer.build_graph(output_values, ports)


def _create_ports(name: str | bytes, count: int, is_bit: bool) -> list[PortMetadata]:
    """Return the ports `name[0]` to `name[count - 1]`."""
    if not isinstance(name, str) or not name:
        raise SourceError(f"the input or output name {name!r} is empty or is not UTF-8 text")
    check_limit("nodes", count, "a port")
    return [PortMetadata(f"{name}[{index}]", is_bit) for index in range(count)]
