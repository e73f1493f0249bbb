"""Sum inlining, compared with a plain expansion with dicts."""

import random

import pytest
from gmpy2 import mpq

import circuitc
from circuitc.analysis import row_accumulation, sum_inlining
from circuitc.analysis.measures import compute_max_weight, find_overweight_nodes, measure_graph
from circuitc.analysis.sum_inlining import SumInliner
from circuitc.api.circuit import get_graph
from circuitc.arithmetic import get_bit_size, get_denominator, sqrt
from circuitc.ir.graph import Graph, GraphOutput, Node, Op
from circuitc.support.kernel import force_execution_mode

WEIGHTS = {
    "small": [1, 1, 1, -1, -1, 2],
    "overflowing": [1, 1, -1, 2**31, -(2**40)],
    "long": [1, 1, -1, 2**70],
    "rational": [1, 1, 1, -1, 2, mpq(1, 2), mpq(-7, 3)],
    "radical": [1, 1, -1, sqrt(2), -sqrt(2)],
}


def generate_random_sums(rng, weights):
    nodes = [Node(Op.BIT, label=f"x{i}") for i in range(4)]
    for index in range(4, 30):
        pool = range(max(0, index - rng.choice([4, 30])), index)
        fanins = tuple(sorted(rng.sample(pool, rng.choice([0, 1, 1, 2, 2, 3, 4]))))
        op = rng.choice([Op.LINEAR, Op.LINEAR, Op.RELU, Op.STEP])
        factors = tuple(rng.choice(weights) for _ in fanins)
        nodes.append(Node(op, fanins, factors, rng.choice(weights)))
    return Graph(nodes, [GraphOutput(f"y{i}", i, False) for i in rng.sample(range(30), 5)])


def expand_sums(graph, sums):
    expressions = []
    for node in graph:
        terms, bias = {}, node.bias
        for fanin, weight in node.iter_terms():
            inner, offset = expressions[fanin] if sums[fanin] else ({fanin: 1}, 0)
            bias += weight * offset
            for signal, factor in inner.items():
                terms[signal] = terms.get(signal, 0) + weight * factor
        expressions.append(({s: w for s, w in sorted(terms.items()) if w}, bias))
    return expressions


@pytest.fixture(params=["interpreted", "compiled"])
def select_execution_mode(request, monkeypatch):
    monkeypatch.setattr(sum_inlining, "_BATCH_TERM_COUNT", 40)
    with force_execution_mode(request.param):
        yield


@pytest.mark.parametrize("weight_kind", WEIGHTS)
def test_inlined_nodes_match_plain_expansion(weight_kind, select_execution_mode):
    for seed in range(40):
        rng = random.Random(seed)
        graph = generate_random_sums(rng, WEIGHTS[weight_kind])
        sums = (graph.ops == Op.LINEAR) & [rng.random() < 0.9 for _ in range(30)]
        expressions, inliner = expand_sums(graph, sums), SumInliner(graph, sums)
        assert inliner.term_counts.tolist() == [len(terms) for terms, _ in expressions]
        max_weights = [max(map(abs, terms.values()), default=0) for terms, _ in expressions]
        assert inliner.compute_max_weights(range(30)).tolist() == max_weights
        indices = rng.sample(range(30), 10)
        for index, node in zip(indices, inliner.iter_inlined_nodes(indices), strict=True):
            terms, bias = expressions[index]
            assert (list(node.iter_terms()), node.bias) == (list(terms.items()), bias)
            assert all(type(w) is int for w in node.weights if get_denominator(w) == 1)


@pytest.mark.parametrize("weight_kind", WEIGHTS)
def test_measures_match_a_plain_expansion(weight_kind, select_execution_mode):
    for seed in range(40):
        graph = generate_random_sums(random.Random(seed), WEIGHTS[weight_kind])
        expressions = expand_sums(graph, graph.ops == Op.LINEAR)
        output_nodes = {o.node for o in graph.outputs}
        rows = {
            i: expressions[i][0]
            for i in range(4, 30)
            if graph.ops[i] != Op.LINEAR or i in output_nodes
        }
        weights = [abs(weight) for row in rows.values() for weight in row.values()]
        measures = measure_graph(graph)
        assert (measures.wires, measures.fan_in) == (len(weights), max(map(len, rows.values())))
        assert measures.weight_bits == max(map(get_bit_size, weights))
        assert compute_max_weight(graph) == max(weights)
        overweight_nodes = [i for i, row in rows.items() if any(abs(w) > 2 for w in row.values())]
        assert find_overweight_nodes(graph, 2) == overweight_nodes


def test_prefix_sums_take_linear_work(monkeypatch):
    text = """
    param n = 1500
    input x[n], y[n]
    s, t, out = 0, 0, []
    for i in range(n) {
        s, t = shared(s + x[i*7 % n]), shared(t - y[i])
        out += [2*s > i, -2*t > i]
    }
    output out = out
    """
    graph = get_graph(circuitc.parse(text))
    is_complete, run_kernel = [], row_accumulation._ACCUMULATION_KERNEL.run

    def run_and_record(state, item_count):
        result = run_kernel(state, item_count)
        is_complete.append(result.remaining_steps >= 0)
        return result

    monkeypatch.setattr(row_accumulation._ACCUMULATION_KERNEL, "run", run_and_record)
    with force_execution_mode("interpreted"):
        assert measure_graph(graph).wires == 1500 * 1501
    assert is_complete == [True]  # Quadratic work would exceed the first step budget.
