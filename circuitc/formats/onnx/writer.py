"""Builds the ONNX model of a network's arrays, with operators that most tools read."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from circuitc.analysis.dtype_exactness import DTYPES
from circuitc.export import metadata
from circuitc.export.arrays import OUTPUT_NAME, LayerArrays, NetworkArrays
from circuitc.export.plan import ExportPlan
from circuitc.formats.onnx.reader import EXPORTED_GRAPH_NAME, serialize_structure

_INPUT_NAME, TRANSPOSED_INPUT_NAME = "input", "columns"
# The newest versions that the verifiers Marabou and nnenum both read.
OPSET, _IR_VERSION = 13, 7
# An additional Gather node takes about as long to run as copying this many rows.
_GATHER_COST_IN_ROWS = 48
DTYPE_CODES = {
    "float32": TensorProto.FLOAT,
    "float64": TensorProto.DOUBLE,
    "float16": TensorProto.FLOAT16,
    "bfloat16": TensorProto.BFLOAT16,
    "int8": TensorProto.INT8,
    "int32": TensorProto.INT32,
    "int64": TensorProto.INT64,
}


def build_model(plan: ExportPlan) -> onnx.ModelProto:
    opset = helper.make_opsetid("", OPSET)
    model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="circuitc", opset_import=[opset])
    checksum = build_graph(model.graph, plan.arrays)
    model.metadata_props.add(key=metadata.METADATA_KEY, value=plan.build_metadata(checksum))
    return model


def build_graph(
    graph: onnx.GraphProto, arrays: NetworkArrays, *, use_int64_max: bool = False
) -> str:
    """Add the network `arrays` to the empty `graph`, and return its digest.

    `use_int64_max` reproduces the files of earlier releases, in which an int64 ReLU is a Max node.
    """
    return metadata.compute_digest(
        _OnnxGraphWriter(graph, arrays, use_int64_max).initializers, serialize_structure(graph)
    )


class _OnnxGraphWriter:
    """Adds the nodes and initializers of a network to an ONNX graph, on construction.

    ONNX Runtime neither computes in bfloat16 nor accepts it from numpy. Such a network runs in
    float32: its weights are cast to that type, and each layer's sums to bfloat16 and back.
    """

    def __init__(self, graph: onnx.GraphProto, arrays: NetworkArrays, use_int64_max: bool) -> None:
        self._graph = graph
        self._relu_uses_where = arrays.dtype == "int64" and not use_int64_max
        self._arrays = arrays
        self._dtype = DTYPES[arrays.dtype]
        self._activation_dtype = "float32" if arrays.dtype == "bfloat16" else arrays.dtype
        self._accumulator_dtype = "int32" if arrays.dtype == "int8" else self._activation_dtype
        self.initializers: dict[str, NDArray] = {}
        self._block_names = [TRANSPOSED_INPUT_NAME, *(layer.name for layer in arrays.layers)]
        self._block_offsets = np.cumsum(
            [0, arrays.input_count, *(len(layer.bias) for layer in arrays.layers)]
        )
        graph.name, code = EXPORTED_GRAPH_NAME, DTYPE_CODES[self._activation_dtype]
        output_count = len(
            arrays.layers[-1].bias if arrays.output_indices is None else arrays.output_indices
        )
        graph.input.append(
            helper.make_tensor_value_info(_INPUT_NAME, code, ["batch", arrays.input_count])
        )
        graph.output.append(
            helper.make_tensor_value_info(OUTPUT_NAME, code, ["batch", output_count])
        )
        if arrays.output_indices is None:
            self._add_dense_layers()
        else:
            self._add_sparse_layers(arrays.output_indices)

    def _add_initializer(self, name: str, array: NDArray, cast_dtype: str | None = None) -> str:
        """Store `array` once as `name`, and return the name of its value cast to `cast_dtype`."""
        dtype = metadata.get_dtype_name(array.dtype)
        if name not in self.initializers:
            self.initializers[name] = array
            code, data = DTYPE_CODES[dtype], array.tobytes()
            self._graph.initializer.add(name=name, dims=array.shape, data_type=code, raw_data=data)
        if cast_dtype in (None, dtype):
            return name
        return self._add_node("Cast", [name], f"{name}.{cast_dtype}", to=DTYPE_CODES[cast_dtype])

    def _add_node(self, op: str, inputs: list[str], name: str, **attributes: Any) -> str:
        node = self._graph.node.add(op_type=op, input=inputs, output=[name])
        for key, value in sorted(attributes.items()):
            node.attribute.append(helper.make_attribute(key, value))
        return name

    def _add_matrix_product(self, layer: LayerArrays, factors: list[str]) -> str:
        op = "MatMulInteger" if self._dtype.name == "int8" else "MatMul"
        if op == "MatMulInteger" and not layer.weight.size:
            # With an empty inner dimension, ONNX Runtime leaves MatMulInteger's result unwritten.
            op, code = "MatMul", DTYPE_CODES["int32"]
            factors = [
                self._add_node("Cast", [x], f"{layer.name}.{x}.int32", to=code) for x in factors
            ]
        return self._add_node(op, factors, f"{layer.name}.product")

    def _finish_layer(
        self, layer: LayerArrays, op: str, inputs: list[str], **attributes: Any
    ) -> str:
        """Add the node `op` that computes the sums of `layer`, then its ReLU and any casts.

        Opset 13 has no integer Relu, so int32 uses Max. int64 uses Greater and Where, because ONNX
        Runtime 1.28 to 1.31 miscompute Max and Clip on int64: max(3·2^30, 0) can give 0.
        """
        if layer.is_relu and self._relu_uses_where:
            zero = self._add_initializer("zero", np.array(0, self._accumulator_dtype))
            total = self._add_node(op, inputs, f"{layer.name}.sum", **attributes)
            is_positive = self._add_node("Greater", [total, zero], f"{layer.name}.is_positive")
            return self._add_node("Where", [is_positive, total, zero], layer.name)
        steps = [("sum", op, inputs, attributes)]
        if layer.is_relu and self._dtype.is_integer:
            steps.append(
                (
                    "relu",
                    "Max",
                    [self._add_initializer("zero", np.array(0, self._accumulator_dtype))],
                    {},
                )
            )
        elif layer.is_relu:
            steps.append(("relu", "Relu", [], {}))
        if self._accumulator_dtype != self._dtype.name:
            casts = dict.fromkeys((self._dtype.name, self._activation_dtype))
            steps += [(dtype, "Cast", [], {"to": DTYPE_CODES[dtype]}) for dtype in casts]
        previous: list[str] = []
        for number, (role, op, inputs, attributes) in enumerate(steps, 1):
            name = layer.name if number == len(steps) else f"{layer.name}.{role}"
            previous = [self._add_node(op, [*previous, *inputs], name, **attributes)]
        return layer.name

    def _add_dense_layers(self) -> None:
        """Add a dense or residual layout: Gemm for floats, and MatMul with Add for integers."""
        x = stream = _INPUT_NAME
        for layer in self._arrays.layers:
            bias = self._add_initializer(
                f"{layer.module_name}.bias", layer.bias, self._accumulator_dtype
            )
            if self._dtype.is_integer:
                weight = self._add_initializer(f"{layer.module_name}.weight", layer.weight.T)
                x = self._finish_layer(
                    layer, "Add", [self._add_matrix_product(layer, [x, weight]), bias]
                )
            else:
                weight = self._add_initializer(
                    f"{layer.module_name}.weight", layer.weight, self._activation_dtype
                )
                x = self._finish_layer(layer, "Gemm", [x, weight, bias], transB=1)
            if layer.block_name:
                x = self._finish_layer(layer._replace(name=layer.block_name), "Add", [stream, x])
            if not layer.is_relu:
                stream = x

    def _add_sparse_layers(self, output_indices: NDArray[np.int64]) -> None:
        """Add the sparse layout, with one row for each unit so that Gather copies whole batches."""
        self._add_node("Transpose", [_INPUT_NAME], TRANSPOSED_INPUT_NAME, perm=[1, 0])
        for layer in self._arrays.layers:
            assert layer.sources is not None
            terms = self._gather_sources(layer.name, layer.sources)
            weight = self._add_initializer(
                f"{layer.name}.weight", layer.weight[:, None, :], self._activation_dtype
            )
            product = self._add_matrix_product(layer, [weight, terms])
            rows = self._add_node("Flatten", [product], f"{layer.name}.rows", axis=2)
            bias = self._add_initializer(
                f"{layer.name}.bias", layer.bias[:, None], self._accumulator_dtype
            )
            self._finish_layer(layer, "Add", [rows, bias])
        self._add_node(
            "Transpose",
            [self._gather_sources(OUTPUT_NAME, output_indices)],
            OUTPUT_NAME,
            perm=[1, 0],
        )

    def _gather_sources(self, name: str, sources: NDArray[np.int64]) -> str:
        """Return a tensor with the rows of the nodes `sources`, gathered from earlier blocks.

        A block is the input or one layer. Several blocks are first concatenated into a pool.
        """
        unique_sources = np.sort(sources, axis=None)
        unique_sources = unique_sources[np.diff(unique_sources, prepend=-1) > 0]
        source_offsets = np.searchsorted(unique_sources, self._block_offsets)
        blocks = np.flatnonzero(np.diff(source_offsets)).tolist() or [0]
        if len(blocks) == 1:
            rows = sources - self._block_offsets[blocks[0]]
            return self._add_gather(self._block_names[blocks[0]], rows, f"{name}.terms")
        operands, pooled_indices = [], []
        for block in blocks:
            block_name = self._block_names[block]
            start, stop = self._block_offsets[block : block + 2].tolist()
            block_sources = unique_sources[source_offsets[block] : source_offsets[block + 1]]
            if stop - start > 2 * len(block_sources) + _GATHER_COST_IN_ROWS:
                operands.append(
                    self._add_gather(block_name, block_sources - start, f"{name}.{block_name}")
                )
                pooled_indices.append(block_sources)
            else:
                operands.append(block_name)
                pooled_indices.append(np.arange(start, stop))
        pool = self._add_node("Concat", operands, f"{name}.pool", axis=0)
        return self._add_gather(
            pool, np.searchsorted(np.concatenate(pooled_indices), sources), f"{name}.terms"
        )

    def _add_gather(self, tensor: str, rows: NDArray, name: str) -> str:
        indices = self._add_initializer(f"{name}.indices", rows.astype(np.int32))
        return self._add_node("Gather", [tensor, indices], name)
