"""Converts a residual network to dense arrays and back.

The layers are `embedding`, then `reluK` and `updateK` for each block K from 1, and `output`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from circuitc.analysis.dtype_exactness import format_magnitude
from circuitc.arithmetic import Number, to_nearest_float
from circuitc.export.arrays import (
    EMBEDDING_NAME,
    OUTPUT_NAME,
    LayerArrays,
    NetworkArrays,
    to_exact_numbers,
    to_numpy_dtype,
)
from circuitc.export.channel_metadata import decode_stored_network, parse_annotations
from circuitc.export.metadata import NetworkMetadata
from circuitc.ir.affine import AffineExpression
from circuitc.ir.graph import Graph, Node, Op
from circuitc.passes.residual import FLOAT_DTYPES, ResidualLayout, attach_layout
from circuitc.passes.residual.decoding import NetworkDecoder
from circuitc.passes.residual.network import ResidualBlock, ResidualNetwork
from circuitc.support.errors import InputError, SourceError, UnsupportedError, format_option
from circuitc.support.limits import check_limit

type Rows = Mapping[int, AffineExpression]


class NetworkSize(NamedTuple):
    """The dimensions of a network of equal blocks, and the number of entries in its tensors."""

    layers: int
    d_model: int
    d_mlp: int
    parameters: int
    mlp_parameters: int

    def __str__(self) -> str:
        return (
            f"layers {self.layers:,}, d_model {self.d_model:,}, d_mlp {self.d_mlp:,}; "
            f"{self.parameters:,} parameters, {self.mlp_parameters:,} in MLPs"
        )


def measure_residual_network(network: ResidualNetwork) -> NetworkSize:
    channel_count, width, block_count = network.channel_count, network.width, len(network.blocks)
    mlp_parameters = block_count * (2 * channel_count * width + width + channel_count)
    parameters = mlp_parameters + channel_count * (len(network.inputs) + 1)
    parameters += len(network.outputs) * (channel_count + 1)
    return NetworkSize(block_count, channel_count, width, parameters, mlp_parameters)


def list_stream_names(network: ResidualNetwork) -> list[str]:
    """Return the name of the residual stream after each number of blocks."""
    return [EMBEDDING_NAME, *(f"block{layer + 1}" for layer in range(len(network.blocks)))]


def select_exact_layout(graph: Graph, dtype: str | None, allow_rounding: bool) -> ResidualLayout:
    """Return the layout of `graph` in `dtype`. It must be exact unless `allow_rounding` is set."""
    layout: ResidualLayout = graph.metadata.residual_layout
    if dtype not in (None, *FLOAT_DTYPES):
        hint = f"use {' or '.join(FLOAT_DTYPES)}"
        raise InputError(f"residual blocks cannot be stored in '{dtype}'", hint=hint)
    if dtype and dtype != layout.dtype:
        decoder = NetworkDecoder(layout.network, assert_ranges=False)
        layout = attach_layout(
            decoder, layout.architecture, dtype, layout.patchable_labels
        ).metadata.residual_layout
    if layout.inexactness_cause and not allow_rounding:
        remedy = f"compile it with {format_option('exact_in', layout.dtype)}"
        if graph.real_inputs:
            remedy = f"read inputs as bits with {format_option('boolean_inputs', True)}"
        if layout.architecture == "residual":
            remedy += f", or export it anyway with {format_option('allow_rounding', True)}"
        cause = layout.inexactness_cause
        raise UnsupportedError(f"the export would not be exact: {cause}", hint=remedy)
    return layout


def format_exactness_note(layout: ResidualLayout) -> str:
    summary = f"{layout.architecture} architecture in {layout.dtype}"
    if layout.inexactness_cause or not layout.exactness:
        return f"{summary}; not exact: {layout.inexactness_cause}"
    return (
        f"{summary}; exact on all Boolean inputs, since no partial sum exceeds "
        f"{format_magnitude(layout.exactness.max_partial_sum)}, and no unit's sum or channel "
        f"exceeds {format_magnitude(layout.exactness.max_sum)}"
    )


def to_dense_matrix(rows: Rows, shape: tuple[int, int], dtype: str) -> tuple[NDArray, NDArray]:
    """Return the weight matrix of `shape` and the bias vector that have the nonzero `rows`."""
    numpy_dtype = to_numpy_dtype(dtype)
    weight, bias = np.zeros(shape, numpy_dtype), np.zeros(shape[0], numpy_dtype)
    row_indices = [index for index, row in rows.items() for _ in row.fanins]
    columns = [column for row in rows.values() for column in row.fanins]
    with np.errstate(over="ignore"):
        weight[row_indices, columns] = [
            to_nearest_float(w) for row in rows.values() for w in row.weights
        ]
        bias[list(rows)] = [to_nearest_float(row.bias) for row in rows.values()]
    return weight, bias


def to_sparse_rows(weight: NDArray, bias: NDArray) -> dict[int, AffineExpression]:
    """Return the nonzero rows of `weight` and `bias`, with exact numbers."""
    indices = np.flatnonzero(weight.view(f"u{weight.itemsize}") << 1)  # The shift drops the sign.
    check_limit("weights", len(indices), "the network")
    row_indices, columns = np.divmod(indices, max(weight.shape[1], 1))
    numbers = weight[row_indices, columns].astype(np.float64)
    biases = bias.astype(np.float64)
    if not (np.isfinite(numbers).all() and np.isfinite(biases).all()):
        raise SourceError("a weight is infinite or NaN")
    offsets = np.searchsorted(row_indices, np.arange(len(bias) + 1))
    nonzero_rows = np.flatnonzero((np.diff(offsets) > 0) | (biases != 0))
    exact_biases: list[Number] = to_exact_numbers(biases[nonzero_rows])
    fanins, weights, bounds = columns.tolist(), to_exact_numbers(numbers), offsets.tolist()
    rows = {}
    for index, row_bias in zip(nonzero_rows.tolist(), exact_biases, strict=True):
        terms = slice(bounds[index], bounds[index + 1])
        rows[index] = AffineExpression(tuple(fanins[terms]), tuple(weights[terms]), row_bias)
    return rows


def to_row_list(rows: Rows, row_count: int) -> list[AffineExpression]:
    return [rows.get(index, AffineExpression()) for index in range(row_count)]


def create_block(units: Rows, updates: Rows) -> ResidualBlock:
    """Return the block with these nonzero rows, without its trailing unused units."""
    last_units = [*units, *(row.fanins[-1] for row in updates.values() if row.fanins)]
    return ResidualBlock(to_row_list(units, max(last_units, default=-1) + 1), updates)


def _list_layer_shapes(
    input_count: int, output_count: int, block_count: int, channel_count: int, width: int
) -> list[tuple[str, tuple[int, int]]]:
    shapes = [(EMBEDDING_NAME, (channel_count, input_count))]
    for layer in range(1, block_count + 1):
        shapes.append((f"relu{layer}", (width, channel_count)))
        shapes.append((f"update{layer}", (channel_count, width)))
    return [*shapes, (OUTPUT_NAME, (output_count, channel_count))]


def to_residual_arrays(network: ResidualNetwork, dtype: str) -> NetworkArrays:
    size = measure_residual_network(network)
    check_limit("parameters", size.parameters, "the residual network")
    matrices: list[Rows] = [network.embedding]
    for block in network.blocks:
        matrices += [dict(enumerate(block.units)), block.updates]
    matrices.append(dict(enumerate(network.readout)))
    shapes = _list_layer_shapes(len(network.inputs), len(network.outputs), *size[:3])
    layers = [
        LayerArrays(name, *to_dense_matrix(rows, shape, dtype), None)
        for (name, shape), rows in zip(shapes, matrices, strict=True)
    ]
    if not all(np.isfinite(array).all() for layer in layers for array in layer[1:3]):
        raise UnsupportedError(f"a weight is too large for {dtype}, even with rounding")
    return NetworkArrays(dtype, len(network.inputs), layers, None)


def reconstruct_residual_graph(arrays: NetworkArrays, metadata: NetworkMetadata) -> Graph:
    """Return the graph that `arrays` compute. They are validated, since they may be edited."""
    layers: Sequence[LayerArrays] = arrays.layers
    channel_count, width = layers[0].bias.size, layers[1].bias.size
    shapes = _list_layer_shapes(
        len(metadata.inputs), len(metadata.outputs), len(layers) // 2 - 1, channel_count, width
    )
    if arrays.dtype not in FLOAT_DTYPES or [
        (layer.name, layer.weight.shape, layer.bias.shape, layer.weight.dtype.name)
        for layer in layers
    ] != [(name, shape, shape[:1], arrays.dtype) for name, shape in shapes]:
        raise SourceError("its tensors do not fit together as residual blocks of floats")
    embedding, *matrices, readout = (to_sparse_rows(layer.weight, layer.bias) for layer in layers)
    network = ResidualNetwork(
        inputs=[Node(Op.BIT if is_bit else Op.REAL, label=n) for n, is_bit in metadata.inputs],
        outputs=[(name, is_bit and metadata.digest_matches) for name, is_bit in metadata.outputs],
        channel_count=channel_count,
        width=width,
        embedding=embedding,
        blocks=list(map(create_block, matrices[::2], matrices[1::2])),
        readout=to_row_list(readout, len(metadata.outputs)),
        annotations=parse_annotations(metadata.signals),
    )
    stream_names = list_stream_names(network)
    return decode_stored_network(network, "residual", arrays.dtype, metadata.signals, stream_names)
