"""The tracer's array paths give the graph that its scalar path gives."""

import numpy as np
from gmpy2 import mpq

from circuitc.export.metadata import PortMetadata
from circuitc.formats.tracing import TensorTracer
from circuitc.simulation.exact import evaluate_outputs


def trace_product(select_row, matrix):
    """Return the graph of row @ `matrix`, where `select_row` builds the row from three inputs."""
    tracer = TensorTracer(None)
    x = tracer.add_inputs([PortMetadata(f"x{index}", False) for index in range(3)])
    product = tracer.multiply_matrices(np.array(select_row(x), dtype=object), matrix)
    ports = [PortMetadata(f"y{index}", False) for index in range(len(product))]
    return tracer.build_graph(product.tolist(), ports)


def test_products_of_permuted_padded_and_repeated_inputs_are_exact():
    matrix = np.array([[0.5, 0, 0, 3], [0.25, 0, 2, -1], [1, 0, 0, 0.5], [-1, 0, 0, 0.5]])
    inputs = [mpq(1, 3), 5, -7]
    for select_row in (
        lambda x: [x[2], x[0], 0, x[1]],
        lambda x: [x[2], x[0], 1, x[1]],
        lambda x: [x[2], x[0], x[0], x[1]],
        lambda x: [x[2] * 2, x[0] + 1, 0, x[1]],
    ):
        graph = trace_product(select_row, matrix)
        expected = [sum(map(lambda x, w: x * mpq(w), select_row(inputs), c)) for c in matrix.T]
        assert evaluate_outputs(graph, inputs) == expected
        assert all(list(node.fanins) == sorted(set(node.fanins)) for node in graph)
        assert all(all(node.weights) for node in graph)


def test_constants_that_round_to_the_same_float_stay_distinct():
    third, huge = mpq(1, 3), 10**400
    weights = [third, third + mpq(1, 10**30), mpq(2, 6), huge, huge + 1, -huge]
    graph = trace_product(list, np.array(weights, dtype=object).reshape(3, 2))
    assert sorted(graph.constants) == sorted({0, *weights})
    assert [node.weights for node in graph][3:] == [tuple(weights[::2]), tuple(weights[1::2])]
