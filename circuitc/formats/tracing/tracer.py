"""Symbolic execution of tensor operations.

A tensor is a numpy array. An array with a numeric dtype is a constant. In an object array, each
element is an exact number, a signal, or a placeholder for a sample that is not traced.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from circuitc.arithmetic import Number, to_exact_number
from circuitc.export.metadata import NetworkMetadata, NeuronMetadata, PortMetadata
from circuitc.formats.tracing.batch_independence import SamplePlaceholder, ValueNumbering
from circuitc.formats.tracing.scalar_builder import ScalarBuilder, TracedValue, check_number_size
from circuitc.ir.graph import Graph, GraphOutput, Node, Op
from circuitc.ir.interned_column import to_object_array
from circuitc.ir.intervals import compute_intervals
from circuitc.ir.signal import LazySum, SymbolicSignal
from circuitc.ir.stored_labels import parse_stored_role
from circuitc.support.errors import SourceError, UnsupportedError
from circuitc.support.limits import check_limit


def depends_on_input(tensor: NDArray) -> bool:
    """Return whether some element of `tensor` is a signal or a placeholder."""
    return tensor.dtype == object and any(
        isinstance(z, SymbolicSignal | SamplePlaceholder) for z in tensor.flat
    )


def to_symbolic_array(tensor: NDArray, allow_infinity: bool = False) -> NDArray:
    """Return `tensor` as an object array in which each float is its exact rational value.

    With `allow_infinity`, an infinite element stays a `float`. No other element has that type.
    """
    if tensor.dtype != object:
        return _map_objects(_convert_if_finite if allow_infinity else to_exact_number, tensor)
    if not allow_infinity and float in map(type, tensor.flat):
        raise UnsupportedError(
            "it contains an infinite value",
            hint="an infinity is supported only where a maximum or a minimum discards it",
        )
    return tensor


def _convert_if_finite(number: float) -> Number | float:
    return float(number) if math.isinf(number) else to_exact_number(number)


def _map_objects(function: Callable[..., Any], *tensors: NDArray) -> NDArray:
    """Apply `function` elementwise with broadcasting, and return an object array."""
    result = np.empty(np.broadcast_shapes(*(tensor.shape for tensor in tensors)), dtype=object)
    return np.frompyfunc(function, len(tensors), 1)(*tensors, out=result)


class TensorTracer:
    """The state of one symbolic execution of a network.

    The placeholders of two tracers are comparable if they share `value_numbering`.
    """

    def __init__(
        self, metadata: NetworkMetadata | None, value_numbering: ValueNumbering | None = None
    ) -> None:
        self.builder = ScalarBuilder()
        self._metadata = metadata
        self._value_numbering = ValueNumbering() if value_numbering is None else value_numbering
        self._labels: set[str | None] = set()
        self._first_unlabeled_node = self._operation_count = self._element_count = (
            self._weight_count
        ) = 0

    @property
    def is_own_export(self) -> bool:
        """Whether the network is an unmodified circuitc export."""
        return self._metadata is not None and self._metadata.digest_matches

    def reserve_tensor(self, shape: Sequence[int]) -> None:
        """Check a tensor of `shape` against the limits before it is allocated.

        A few bytes in a file can request a tensor of any size.
        """
        size = math.prod(max(1, int(length)) for length in shape)
        check_limit("nodes", size, "a tensor")
        self._element_count += size
        check_limit("steps", self._element_count, "the network")

    def check_weight_limit(self, count: int) -> None:
        """Raise a LimitError if `count` more weights would exceed the `weights` limit."""
        check_limit("weights", self._weight_count + count, "the network")

    def add_inputs(self, ports: Sequence[PortMetadata], boolean_inputs: bool = False) -> NDArray:
        """Create the input nodes, and return their signals. See `_select_ports` for the names."""
        signals = np.empty(len(ports), dtype=object)
        for position, port in enumerate(self._select_ports(ports, "inputs")):
            self._labels.add(port.name)
            op = Op.BIT if boolean_inputs or port.is_bit else Op.REAL
            signals[position] = self.builder.add_node(Node(op, label=port.name))
        self._first_unlabeled_node = len(self.builder.nodes)
        return signals

    def map_elements(
        self, function: Callable[..., TracedValue], *tensors: NDArray, allow_infinity: bool = False
    ) -> NDArray:
        """Apply the scalar `function` to `tensors`, with numpy's broadcasting."""
        self.reserve_tensor(np.broadcast_shapes(*(tensor.shape for tensor in tensors)))
        apply_function = self._wrap_for_placeholders(lambda operands: function(*operands))
        converted = (to_symbolic_array(tensor, allow_infinity) for tensor in tensors)
        return _map_objects(lambda *operands: apply_function(operands), *converted)

    def reduce_last_axis(
        self,
        function: Callable[[Sequence[TracedValue]], TracedValue],
        tensor: NDArray,
        allow_infinity: bool = False,
    ) -> NDArray:
        """Apply `function` to each vector along the last axis of `tensor`."""
        self.reserve_tensor(tensor.shape)
        tensor = to_symbolic_array(tensor, allow_infinity)
        rows = tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1]).tolist()
        results = np.fromiter(map(self._wrap_for_placeholders(function), rows), object, len(rows))
        return results.reshape(tensor.shape[:-1])

    def _wrap_for_placeholders(
        self, function: Callable[[Sequence[TracedValue]], TracedValue]
    ) -> Callable[..., Any]:
        """Wrap `function` so that it returns a placeholder if any operand is a placeholder."""
        operation = self._operation_count = self._operation_count + 1

        def apply_function(operands: Sequence[Any]) -> Any:
            if SamplePlaceholder in map(type, operands):
                return self._value_numbering.apply_operation(operation, operands)
            return function(operands)

        return apply_function

    def add_tensors(self, left: NDArray, right: NDArray) -> NDArray:
        return self.map_elements(self.builder.add_values, left, right)

    def subtract_tensors(self, left: NDArray, right: NDArray) -> NDArray:
        return self.map_elements(self.builder.subtract_values, left, right)

    def multiply_tensors(self, left: NDArray, right: NDArray) -> NDArray:
        return self.map_elements(self.builder.multiply_values, left, right)

    def apply_relu(self, tensor: NDArray) -> NDArray:
        return self.map_elements(self.builder.build_relu, tensor)

    def multiply_matrices(self, left: NDArray, right: NDArray) -> NDArray:
        """Return `left @ right`, by numpy's rules for vectors and stacks. One is constant."""
        if depends_on_input(left) and depends_on_input(right):
            raise UnsupportedError("it multiplies two values that depend on the input")
        if not (left.ndim and right.ndim):
            raise SourceError(
                f"its factors have shapes {left.shape} and {right.shape}: one is a scalar"
            )
        a, b = np.atleast_2d(left), right[:, None] if right.ndim == 1 else right
        if a.shape[-1] != b.shape[-2]:
            raise SourceError(f"the shapes {left.shape} and {right.shape} do not fit together")
        if depends_on_input(b):
            product = self._multiply_by_weights(b.mT, a.mT).mT
        else:
            product = self._multiply_by_weights(a, b)
        vector_axes = [axis for axis, factor in ((-2, left), (-1, right)) if factor.ndim == 1]
        return product.squeeze(tuple(vector_axes))

    def _reserve_product(self, rows: NDArray, weights: NDArray) -> tuple[int, ...]:
        """Count the tensors of `rows @ weights`, and return the shape of the product."""
        stack_shape = np.broadcast_shapes(rows.shape[:-2], weights.shape[:-2])
        shape = (*stack_shape, rows.shape[-2], weights.shape[-1])
        self.reserve_tensor(shape)
        self.reserve_tensor((*stack_shape, *rows.shape[-2:]))
        return shape

    def _multiply_by_weights(self, rows: NDArray, weights: NDArray) -> NDArray:
        """Return `rows @ weights` for constant `weights`, skipping the weights that are zero."""
        shape = self._reserve_product(rows, weights)
        stack_shape = shape[:-2]
        rows = np.broadcast_to(
            _map_objects(self.builder.share_sum, to_symbolic_array(rows)),
            (*stack_shape, *rows.shape[-2:]),
        )
        weights = np.broadcast_to(weights, (*stack_shape, *weights.shape[-2:]))
        result = np.empty(shape, dtype=object)
        for index in np.ndindex(stack_shape):
            traced_rows, matrix, matrix_key = [], weights[index], None
            for position, row in enumerate(rows[index].tolist()):
                if SamplePlaceholder not in map(type, row):
                    traced_rows.append((position, row))
                    continue
                matrix_key = matrix_key or (self._value_numbering[tuple(matrix.ravel().tolist())],)
                row_product = self._value_numbering.apply_operation(matrix_key, row)
                for column in range(shape[-1]):
                    result[(*index, position, column)] = self._value_numbering.apply_operation(
                        "at", (row_product, column)
                    )
            self._weight_count += len(traced_rows) * int(np.count_nonzero(matrix))
            self.check_weight_limit(0)
            if traced_rows:
                product = _WeightMatrix(matrix)
                for position, row in traced_rows:
                    result[(*index, position)] = product.multiply_row(row)
        return result

    def attach_metadata(self, name: str, tensor: NDArray) -> NDArray:
        """Return `tensor` with the labels and ranges that the metadata records for `name`."""
        neurons = self._metadata.neurons.get(name) if self._metadata else None
        if not neurons or len(neurons) != tensor.size or not depends_on_input(tensor):
            return tensor
        result = tensor.copy()
        for position, neuron in enumerate(neurons):
            if isinstance(z := result.flat[position], SymbolicSignal):
                result.flat[position] = SymbolicSignal(
                    self._annotate_node(self.builder.materialize_node(z), neuron)
                )
        self._first_unlabeled_node = len(self.builder.nodes)
        return result

    def _annotate_node(self, index: int, neuron: NeuronMetadata) -> int:
        """Apply `neuron` to node `index`, unless it belongs to an earlier layer. Return `index`."""
        if index >= self._first_unlabeled_node:
            self.builder.nodes[index] = self.builder.nodes[index]._replace(
                label=None if neuron.label in self._labels else neuron.label,
                role=parse_stored_role(neuron.label),
                location=neuron.location,
                declared_range=neuron.integer_bounds,
                is_asserted=neuron.integer_bounds is not None,
            )
            self._labels.add(neuron.label)
        return index

    def build_graph(self, values: Sequence[TracedValue], ports: Sequence[PortMetadata]) -> Graph:
        """Return the graph whose outputs are `values`. See `_select_ports` for the names."""
        builder = self.builder
        output_nodes = list(map(builder.materialize_node, values))
        ports = self._select_ports(ports, "outputs")
        intervals = compute_intervals(builder.nodes) if any(port.is_bit for port in ports) else []
        outputs = []
        for node, (name, is_bit) in zip(output_nodes, ports, strict=True):
            if is_bit and not intervals[node].is_integer_within(0, 1):
                is_bit = self.is_own_export
                if is_bit:
                    builder.add_node(Node(Op.LINEAR, (node,), (1,), 0, (0, 1), is_asserted=True))
                    node = len(builder.nodes) - 1
            outputs.append(GraphOutput(name, node, is_bit))
        return builder.build_graph(outputs)

    def _select_ports(
        self, default_ports: Sequence[PortMetadata], side: str
    ) -> Sequence[PortMetadata]:
        """Return the recorded ports of `side` ("inputs" or "outputs"), or else `default_ports`.

        The metadata applies only if it has as many ports as `default_ports`.
        """
        recorded = getattr(self._metadata, side, None)
        if recorded is not None and len(recorded) == len(default_ports):
            return recorded
        if len({port.name for port in default_ports}) < len(default_ports):
            raise SourceError(f"two {side} have the same name")
        return default_ports


class _WeightMatrix:
    """A constant matrix, whose nonzero entries are converted to exact numbers once."""

    def __init__(self, matrix: NDArray) -> None:
        self._is_nonzero = matrix.T != 0
        self._weights = np.zeros(matrix.T.shape, dtype=object)
        nonzero_entries = matrix.T[self._is_nonzero].tolist()
        self._weights[self._is_nonzero] = to_object_array(map(to_exact_number, nonzero_entries))
        self._has_zeros = not self._is_nonzero.all()

    @cached_property
    def _columns(self) -> list[list[tuple[int, Number]]]:
        """The (row index, weight) pairs of the nonzero entries in each column."""
        return [
            list(zip(np.flatnonzero(is_nonzero).tolist(), weights[is_nonzero], strict=True))
            for weights, is_nonzero in zip(self._weights, self._is_nonzero, strict=True)
        ]

    def multiply_row(self, row: Sequence[TracedValue]) -> NDArray:
        """Return `row @ matrix`. For a row of distinct nodes, no sum needs to be flattened."""
        positions = _locate_plain_nodes(row)
        if positions is None:
            return to_object_array(_compute_dot_product(row, terms) for terms in self._columns)
        nodes = list(positions)
        products: list[TracedValue] = []
        for weights in self._weights[:, list(positions.values())].tolist():
            terms = list(zip(nodes, weights, strict=True))
            if self._has_zeros:
                terms = list(compress(terms, weights))
            if len(terms) > 1:
                products.append(SymbolicSignal(LazySum.from_flat_terms(terms)))
            else:
                products.append(check_number_size(SymbolicSignal(*terms[0])) if terms else 0)
        return to_object_array(products)


def _locate_plain_nodes(row: Sequence[TracedValue]) -> dict[int, int] | None:
    """Map each node in `row`, ascending, to its position. Return None unless the rest are zeros."""
    positions: dict[int, int] = {}
    for position, z in enumerate(row):
        if type(z) is not SymbolicSignal:
            if z:
                return None
        elif type(z.base) is not int or z.scale != 1 or z.offset or z.base in positions:
            return None
        else:
            positions[z.base] = position
    return dict(sorted(positions.items()))


def _compute_dot_product(
    row: Sequence[TracedValue], terms: Sequence[tuple[int, Number]]
) -> TracedValue:
    """Return the sum of `row[index] * weight` over the (index, weight) pairs `terms`."""
    parts: list[tuple[int | LazySum, Number]] = []
    offset: Number = 0
    for position, weight in terms:
        z = row[position]
        if not isinstance(z, SymbolicSignal):
            offset += z * weight
            continue
        if z.offset:
            offset += z.offset * weight
        if z.base is not None:
            parts.append((z.base, weight if z.scale == 1 else z.scale * weight))
    if len(parts) == 1:
        return check_number_size(SymbolicSignal(*parts[0], offset))
    return check_number_size(SymbolicSignal(LazySum(parts), 1, offset) if parts else offset)
