"""Every kernel of the passes, compiled against interpreted, with values at the edge of int64."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest
from helpers import generate_random_graph
from irregular_graphs import generate_irregular_graph

from circuitc.analysis.dtype_exactness import DTYPES
from circuitc.analysis.measures import measure_graph
from circuitc.driver.pipeline import run_pipeline
from circuitc.ir.graph import Graph, GraphOutput, Node, Op
from circuitc.passes.pass_manager import AnalysisCache, CompileOptions
from circuitc.passes.tensor_layout import apply_layout, plan_sparse_layout
from circuitc.simulation.exact import evaluate_nodes
from circuitc.support.errors import UnsupportedError
from circuitc.support.kernel import Kernel, force_execution_mode
from circuitc.support.kernel_state import Struct

OPTIONS = [
    CompileOptions(),
    CompileOptions(layered=True),
    CompileOptions(layered=True, to_threshold=True),
]
EDGE_MAGNITUDES = [1, 1, 1, 2, 3, 2**31, 3037000500, 2**62 - 1, 2**62, 2**63 - 1, 2**63]


def generate_edge_graph(rng):
    """Generate a graph whose sums and products may just fit int64, or just exceed it."""
    magnitudes = [1, 1, 2, rng.choice(EDGE_MAGNITUDES), rng.choice(EDGE_MAGNITUDES)]
    nodes = [Node(Op.BIT, label=f"x{index}") for index in range(3)]
    for index in range(3, 9):
        fanins = sorted(rng.sample(range(index), rng.choice([0, 1, 2, 2, 3])))
        bias, *weights = (
            rng.choice([-1, 1]) * rng.choice(magnitudes) for _ in range(len(fanins) + 1)
        )
        op = rng.choice([Op.STEP, Op.STEP, Op.RELU, Op.LINEAR])
        nodes.append(Node(op, tuple(fanins), tuple(weights), bias, label=f"n{index}"))
    return Graph(nodes, [GraphOutput(f"y{node}", node, False) for node in (5, 7, 8)])


def generate_gadget_graph(rng):
    kinds = ("step", "relu", "xor", "bits", "table")
    return generate_random_graph(rng, inputs=4, kinds=kinds, weights="small")


def compile_in_mode(graph, options, mode):
    """Return the compiled graph, and everything else that the kernels have produced."""
    with force_execution_mode(mode):
        state = run_pipeline(graph, options).final_state
        witnesses = [(list(w.old_to_new), w.required_intervals) for w in state.witnesses]
        measures = measure_graph(state.graph)
        return state.graph, [list(state.graph), witnesses, state.analyses.intervals, measures]


def has_array(struct):
    return any(
        has_array(value) if isinstance(value, Struct) else isinstance(value, np.ndarray)
        for value in vars(struct).values()
    )


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_compiled_legalization_matches_interpreted_legalization(dtype):
    options, legal_count = CompileOptions(dtype=DTYPES[dtype]), 0
    for seed in range(12):
        source, outcomes = generate_edge_graph(random.Random(seed)), []
        for mode in ("compiled", "interpreted"):
            try:
                outcomes.append(compile_in_mode(source, options, mode)[1])
                legal_count += 1
            except UnsupportedError as error:
                outcomes.append(str(error))
        assert outcomes[0] == outcomes[1]
    assert legal_count >= 2


@pytest.mark.parametrize("generate_graph", [generate_edge_graph, generate_gadget_graph])
def test_compiled_sparse_layout_matches_interpreted_layout(generate_graph):
    options, range_count = CompileOptions(), 0
    for seed in range(25):
        graph = run_pipeline(generate_graph(random.Random(seed)), options).final_state.graph
        outcomes = []
        for mode in ("compiled", "interpreted"):
            with force_execution_mode(mode):
                analyses = AnalysisCache(graph)
                layout = plan_sparse_layout(graph, analyses.graph_intervals, merge_sums=True)
                result, _ = apply_layout(graph, analyses, options, layout=layout, with_ranges=True)
            outcomes.append((layout.layers, list(result)))
        assert outcomes[0] == outcomes[1]
        range_count += len(result.declared_ranges)
    assert range_count > 0


@pytest.mark.parametrize(
    "generate_graph", [generate_edge_graph, generate_gadget_graph, generate_irregular_graph]
)
def test_compiled_kernels_match_interpreted_ones(generate_graph, monkeypatch):
    compiled_run_counts, run_kernel = Counter(), Kernel.run

    def run_and_count(kernel, state, item_count):
        result = run_kernel(kernel, state, item_count)
        compiled_run_counts[kernel] += has_array(result)
        return result

    monkeypatch.setattr(Kernel, "run", run_and_count)
    for seed in range(25):
        source = generate_graph(random.Random(seed))
        for options in OPTIONS:
            result, actual = compile_in_mode(source, options, "compiled")
            assert actual == compile_in_mode(source, options, "interpreted")[1]
            for row in itertools.product((0, 1), repeat=len(source.inputs)):
                old, new = evaluate_nodes(list(source), row), evaluate_nodes(list(result), row)
                assert [old[o.node] for o in source.outputs] == [
                    new[o.node] for o in result.outputs
                ]
    assert len(compiled_run_counts) >= 8 and min(compiled_run_counts.values()) > 0
