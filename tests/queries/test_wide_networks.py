"""The float shortcuts for wide networks agree with exact evaluation."""

import random

import numpy as np
from gmpy2 import mpq

from circuitc.ir.graph import Graph, GraphOutput, Node, Op
from circuitc.queries.conditions import make_conjunction, make_inequality, make_interval_condition
from circuitc.queries.real import crown
from circuitc.queries.real.float_network import FloatNetwork, round_coefficients
from circuitc.queries.real.prediction import try_predict_class
from circuitc.queries.real.query import RealQuery
from circuitc.queries.robustness import predict_class
from circuitc.simulation.exact import evaluate_outputs
from circuitc.support.deadline import Deadline


def generate_banded_layers(rng, width, fanin_count, layer_count):
    """Return real inputs and layers of ReLU units, each of which reads adjacent nodes."""
    nodes = [Node(Op.REAL, label=f"x{index}") for index in range(width)]
    for layer in range(layer_count):
        for _ in range(width):
            start = layer * width + rng.randrange(width - fanin_count + 1)
            bias, *weights = (mpq(rng.randrange(-99, 100, 2), 70) for _ in range(fanin_count + 1))
            nodes.append(Node(Op.RELU, tuple(range(start, start + fanin_count)), weights, bias))
    return nodes


def create_classifier(rng, biases):
    """Return a network whose outputs have the same weights and differ only in their `biases`."""
    nodes = generate_banded_layers(rng, 64, 60, 2)
    first_output = len(nodes)
    nodes += [nodes[-1]._replace(op=Op.LINEAR, bias=bias) for bias in biases]
    outputs = [GraphOutput(f"y{k}", first_output + k, False) for k in range(len(biases))]
    return Graph(nodes, outputs)


def test_floats_predict_the_exact_class():
    rng = random.Random(0)
    nodes = generate_banded_layers(rng, 64, 60, 2)
    graph = Graph(nodes, [GraphOutput(f"y{node}", node, False) for node in range(160, 192)])
    for _ in range(10):
        inputs = [mpq(rng.randint(-50, 50), 30) for _ in graph.inputs]
        outputs = evaluate_outputs(graph, inputs)
        assert try_predict_class(graph, inputs) == outputs.index(max(outputs))


def test_floats_leave_a_near_tie_and_an_overflow_to_exact_arithmetic():
    graph = create_classifier(random.Random(1), [0, mpq(1, 10**30), 0])
    for inputs in ([mpq(1, 3)] * 64, [10**400] * 64):
        assert try_predict_class(graph, inputs) is None
        assert predict_class(graph, inputs) == 1
    assert try_predict_class(create_classifier(random.Random(1), [0, 0, 1]), [1] * 64) == 2


def test_skipping_zero_coefficients_keeps_the_crown_bounds(monkeypatch):
    width = 300
    nodes = generate_banded_layers(random.Random(2), width, 3, 3)
    box = [make_interval_condition(index, -1, 1) for index in range(width)]
    goal = make_inequality([(index, 1) for index in range(3 * width, 4 * width)], 0)
    query = RealQuery(Graph(nodes, []), make_conjunction([*box, goal]), 1)
    network = FloatNetwork(query, round_coefficients(query))
    select_columns, sparse_results = crown._select_nonzero_columns, []

    def select_and_record(coefficients):
        columns = select_columns(coefficients)
        sparse_results.append(not isinstance(columns, slice))
        return columns

    results = []
    for function in (select_and_record, lambda coefficients: slice(None)):
        monkeypatch.setattr(crown, "_select_nonzero_columns", function)
        monkeypatch.setattr(crown, "_MIN_SPARSE_WIDTH", 16)
        lo, hi = network.create_initial_bounds(query.disjuncts[0])
        with np.errstate(all="ignore"):
            crown.CrownBounds(network, lo, hi, Deadline(None))
        results.append((lo, hi))
    assert any(sparse_results)
    np.testing.assert_allclose(results[0], results[1], rtol=1e-9, atol=1e-9)
