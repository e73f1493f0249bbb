"""The layers of a network as arrays of one dtype, and a reference evaluation of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from circuitc.analysis.dtype_exactness import DTYPES
from circuitc.arithmetic import Number, to_exact_number, to_nearest_floats
from circuitc.ir.graph import Graph, Op
from circuitc.support.optional_dependencies import require_package

OUTPUT_NAME, EMBEDDING_NAME = "output", "embedding"


class LayerArrays(NamedTuple):
    """The arrays of one layer, in which row i of `weight` belongs to unit i.

    In a dense layer, `sources` is None and the columns are the units of the previous layer. In a
    sparse layer, `sources` has the shape of `weight`, and indexes the inputs followed by all
    earlier units.
    """

    name: str
    weight: NDArray
    bias: NDArray
    sources: NDArray[np.int64] | None

    @property
    def is_relu(self) -> bool:
        return self.name.startswith("relu")

    @property
    def block_name(self) -> str | None:
        """If the layer is added to a residual stream, the name of the resulting sum."""
        return self.name.replace("update", "block") if self.name.startswith("update") else None

    @property
    def module_name(self) -> str:
        """The PyTorch module that owns the arrays: in a dense layout, the Linear before a ReLU."""
        return self.name.replace("relu", "linear") if self.sources is None else self.name


@dataclass(frozen=True)
class NetworkArrays:
    """A network as arrays.

    `output_indices` selects the outputs of a sparse network. It is None for a dense network, whose
    outputs are its last layer. A residual network is stored like a dense one.
    """

    dtype: str
    input_count: int
    layers: list[LayerArrays]
    output_indices: NDArray[np.int64] | None

    @property
    def layout(self) -> str:
        if self.layers and self.layers[0].name == EMBEDDING_NAME:
            return "residual"
        return "dense" if self.output_indices is None else "sparse"

    def state_dict(self) -> dict[str, NDArray]:
        """Return every array under its key in the PyTorch state dict."""
        state = {} if self.output_indices is None else {OUTPUT_NAME: self.output_indices}
        for layer in self.layers:
            state |= {
                f"{layer.module_name}.weight": layer.weight,
                f"{layer.module_name}.bias": layer.bias,
            }
            if layer.sources is not None:
                state[f"{layer.module_name}.sources"] = layer.sources
        return state

    def select_outputs(self, values: NDArray) -> NDArray:
        """Return the (batch, outputs) array that is contained in the result of `compute_values`."""
        if self.output_indices is not None:
            return values[self.output_indices].T
        return values[len(values) - len(self.layers[-1].bias) :].T

    def compute_values(self, rows: NDArray) -> NDArray:
        """Return the inputs and each layer's units as (values, batch), rounded to `dtype`."""
        storage_dtype, accumulator = to_numpy_dtype(self.dtype), DTYPES[self.dtype].accumulator_name
        value_count = self.input_count + sum(len(layer.bias) for layer in self.layers)
        values = np.zeros((value_count, len(rows)), accumulator)
        values[: self.input_count] = rows.T.astype(storage_dtype)
        last_layer = slice(0, self.input_count)
        for layer in self.layers:
            weight = layer.weight.astype(accumulator, copy=False)
            if layer.sources is None:
                z = weight @ values[last_layer]
            else:
                z = np.einsum("uk,ukb->ub", weight, values[layer.sources])
            z += layer.bias[:, None].astype(accumulator)
            last_layer = slice(last_layer.stop, last_layer.stop + len(z))
            values[last_layer] = (np.maximum(z, 0) if layer.is_relu else z).astype(storage_dtype)
        return values


def to_numpy_dtype(name: str) -> np.dtype:
    if name == "bfloat16":
        require_package("ml_dtypes", "onnx", "bfloat16")
        from ml_dtypes import bfloat16

        return np.dtype(bfloat16)
    return np.dtype(name)


def to_arrays(graph: Graph, layout: str, layers: Mapping[str, range], dtype: str) -> NetworkArrays:
    """Return the arrays of `graph`, whose nodes are its inputs followed by `layers`.

    Each coefficient is rounded to `dtype`, and to infinity if it is too large.
    """
    constants = graph.constants if DTYPES[dtype].is_integer else to_nearest_floats(graph.constants)
    with np.errstate(over="ignore"):
        builder = _LayerArrayBuilder(graph, np.array(constants, dtype=to_numpy_dtype(dtype)))
    output_nodes = np.array([output.node for output in graph.outputs], dtype=np.int64)
    previous_layer = range(len(graph.inputs))
    if layout == "sparse":
        return NetworkArrays(
            dtype,
            len(previous_layer),
            [builder.build_sparse_layer(*item) for item in layers.items()],
            output_nodes,
        )
    dense_layers = []
    for name, units in layers.items():
        dense_layers.append(builder.build_dense_layer(name, np.array(units), previous_layer))
        previous_layer = units
    return NetworkArrays(
        dtype,
        len(graph.inputs),
        [*dense_layers, builder.build_readout_layer(output_nodes, previous_layer)],
        None,
    )


class _LayerArrayBuilder:
    def __init__(self, graph: Graph, constants: NDArray) -> None:
        self._graph = graph
        self._weights, self._biases = constants[graph.weight_ids], constants[graph.bias_ids]

    def _index_terms(self, nodes: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Return the row, the column and the index in `fanins` of each term of `nodes`."""
        offsets = self._graph.row_offsets[nodes]
        lengths = self._graph.row_offsets[nodes + 1] - offsets
        rows = np.repeat(np.arange(len(nodes)), lengths)
        columns = np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
        return rows, columns, offsets[rows] + columns

    def build_dense_layer(self, name: str, nodes: NDArray, previous_layer: range) -> LayerArrays:
        rows, _, terms = self._index_terms(nodes)
        columns = self._graph.fanins[terms] - previous_layer.start
        if ((columns < 0) | (columns >= len(previous_layer))).any():
            raise ValueError(f"layer {name} has a fan-in outside the previous layer")
        weight = np.zeros((len(nodes), len(previous_layer)), self._weights.dtype)
        weight[rows, columns] = self._weights[terms]
        return LayerArrays(name, weight, self._biases[nodes], None)

    def build_readout_layer(self, output_nodes: NDArray, last_layer: range) -> LayerArrays:
        """Return the output layer. An output that is a unit of `last_layer` has a one-hot row."""
        is_sum = self._graph.ops[output_nodes] == Op.LINEAR
        weight = np.zeros((len(output_nodes), len(last_layer)), self._weights.dtype)
        bias = np.zeros(len(output_nodes), weight.dtype)
        _, weight[is_sum], bias[is_sum], _ = self.build_dense_layer(
            OUTPUT_NAME, output_nodes[is_sum], last_layer
        )
        weight[~is_sum, output_nodes[~is_sum] - last_layer.start] = 1
        return LayerArrays(OUTPUT_NAME, weight, bias, None)

    def build_sparse_layer(self, name: str, units: range) -> LayerArrays:
        """Return a sparse layer. Short rows are padded at weight 0 with a fan-in of the layer."""
        rows, columns, terms = self._index_terms(np.array(units))
        fanins = self._graph.fanins[terms]
        weight = np.zeros((len(units), columns.max(initial=-1) + 1), self._weights.dtype)
        padding = np.full(len(units), fanins.max(initial=0), np.int64)
        padding[rows] = fanins
        sources = np.repeat(padding[:, None], weight.shape[1], axis=1)
        weight[rows, columns], sources[rows, columns] = self._weights[terms], fanins
        return LayerArrays(name, weight, self._biases[units.start : units.stop], sources)


def to_exact_numbers(numbers: NDArray) -> list[Number]:
    distinct, positions = np.unique(numbers, return_inverse=True)
    values = list(map(to_exact_number, distinct.tolist()))
    return [values[position] for position in positions.tolist()]
