"""Every named signal can be traced, and is a fan-in in the graph with preserved signals."""

import itertools
import pickle

import pytest
from gmpy2 import mpq

import circuitc
from circuitc.ir import recorded_debug_info
from circuitc.ir.affine import AffineRef
from circuitc.ir.debug_info import propagate_debug_info
from circuitc.ir.graph import Graph, GraphOutput, Node, Op
from circuitc.simulation.exact import evaluate_nodes, update_node_values

PROGRAM = """
input a, b, x[2]
def swap(u) {
    v = [u[1], not u[0]]
    return v
}
either = a or b
again = a or b
neither = not either
s = 2*a - b + 1/2
s = s + x[0] >= 2
unused = relu(uint(x) - 1)
w = swap(x)
w += [a]
w[0:2] ^= [b, b]
count = sum(w)
output y = neither or s, z = again and w[1], digits = bits(count), same = a
"""
ROWS = list(itertools.product((0, 1), (0, 1), range(4)))


def compute_expected_trace(a, b, x, **forced):
    """Run PROGRAM in Python. Duplicate labels are numbered with the gates first."""
    values = {}

    def record_signal(label, value):
        values[label] = forced.get(label, int(value) if isinstance(value, bool) else value)
        return values[label]

    either, again = record_signal("either", a | b), record_signal("again", a | b)
    neither = record_signal("neither", 1 - either)
    s = record_signal("s", record_signal("s#2", 2 * a - b + 0.5) + x % 2 >= 2)
    record_signal("unused", max(x - 1, 0))
    v = record_signal("swap/v[0]", x >> 1), record_signal("swap/v[1]", 1 - x % 2)
    w = record_signal("w[0]#2", v[0]), record_signal("w[1]", v[1])
    w = record_signal("w[0]", w[0] ^ b), record_signal("w[1]#2", w[1] ^ b), record_signal("w[2]", a)
    count = record_signal("count", sum(w))
    record_signal("y", neither | s), record_signal("z", again & w[1]), record_signal("same", a)
    record_signal("digits[0]", count % 2), record_signal("digits[1]", count // 2)
    return values


def select_named_signals(trace):
    return {k: v for k, v in trace.items() if "(" not in k and k not in ("a", "b", "x[0]", "x[1]")}


@pytest.mark.parametrize("route", ["source", "preserved", "pickle", "json", "subcircuit"])
def test_every_name_is_traced(route, tmp_path):
    circuit, prefix = circuitc.parse(PROGRAM), ""
    if route == "preserved":
        circuit = circuitc.Circuit(circuit._graph.with_preserved_signals)
    elif route == "pickle":
        circuit = circuitc.Circuit(
            pickle.loads(pickle.dumps(circuit))._graph.with_preserved_signals
        )
    elif route == "json":
        circuitc.save(circuit, tmp_path / "c.json")
        circuit = circuitc.load(tmp_path / "c.json")
    elif route == "subcircuit":
        builder, prefix = circuitc.Builder(), "call1/"
        ports = {"a": builder.input("a"), "b": builder.input("b"), "x": builder.input("x", 2)}
        builder.output("(out)", builder.call(circuit, ports)["y"])
        circuit = builder.build()
    for a, b, x in ROWS:
        trace = circuit.trace(a=a, b=b, x=x)
        trace = {label.removeprefix(prefix): value for label, value in trace.items()}
        assert select_named_signals(trace) == compute_expected_trace(a, b, x)


@pytest.mark.parametrize("as_subcircuit", [False, True])
def test_forcing_a_preserved_signal_matches_the_patched_source(as_subcircuit, tmp_path):
    (tmp_path / "p.circ").write_text(PROGRAM)
    (tmp_path / "main.circ").write_text(
        'p = circuit("p.circ")\ninput a, b, x[2]\noutput out = p(a, b, x)'
    )
    circuit = circuitc.load(tmp_path / ("main.circ" if as_subcircuit else "p.circ"))
    (tmp_path / "p.circ").unlink()
    graph = circuit._graph.with_preserved_signals
    prefix = "p/" if as_subcircuit else ""
    nodes = list(enumerate(graph))
    for label in compute_expected_trace(0, 0, 0).keys() - {"count"}:
        index = graph.labels.index(prefix + label)
        for (a, b, x), value in itertools.product(ROWS, (0, 1)):
            values = evaluate_nodes(graph, [a, b, x % 2, x // 2])
            values[index] = value
            update_node_values(values, nodes[index + 1 :])
            expected = compute_expected_trace(a, b, x, **{label: value})
            names = "y", "z", "digits[0]", "digits[1]", "same"
            assert [values[out.node] for out in graph.outputs] == [expected[n] for n in names]
    assert prefix + "count" not in graph.labels  # `bits` reads its terms


def test_names_do_not_change_the_circuit():
    named = circuitc.parse("input a, b\nn = not a\ns = n + b\nt = s\noutput y = t >= 2")
    plain = circuitc.parse("input a, b\noutput y = (not a) + b >= 2")
    assert [node._replace(location=None) for node in named._graph] == [
        node._replace(location=None) for node in plain._graph
    ]


def test_debug_info_of_a_running_total_has_linear_size():
    graph = circuitc.parse(
        "input x[2000]\ns = 0\nfor i in range(2000) { s = s + x[i] + x[-i] }\noutput y = s > 5"
    )._graph
    assert sum(len(node.fanins) for node in graph.debug_info().nodes) < 12 * 2000


def test_recorded_name_count_is_bounded():
    text = "input x[999]\nfor i in range(9999) { ys = x }\nlast = not x[1]\noutput y = x[0]"
    labels = [node.label for node in circuitc.parse(text)._graph.debug_info().nodes]
    assert 90_000 < len(labels) < 120_000
    assert "last" in labels


def test_a_builder_keeps_every_label():
    builder = circuitc.Builder()
    a, b = builder.input("a"), builder.input("b")
    builder.label(a, "first")
    builder.output("y", builder.label(builder.label(a + b >= 2, "both"), "and"))
    assert builder.build().trace(a=1, b=0) == {"a": 1, "b": 0, "first": 1, "both": 0, "and": 0}


def test_names_are_propagated_or_reported_lost():
    source = circuitc.parse("""
        input a, b
        either = a or b
        gone = a and b
        s, t = 2*either + a, gone + a
        output y = either
    """)._graph
    unit = Node(Op.RELU, (0, 1), (-1, -1), 1)
    network = Graph([source[0], source[1], unit], [GraphOutput("y", 2, True)])
    network = propagate_debug_info(source, network, [None, None, AffineRef(2, -1, 1)])
    circuit = circuitc.Circuit(network)
    assert circuit.trace(a=1, b=0) == {"a": 1, "b": 0, "either": 1, "s": 3, "y": 1}
    assert circuit.optimized_away == ("gone", "t")


@pytest.mark.parametrize(
    "options", [{}, {"layered": True}, {"literal": True}, {"to": "threshold"}, {"optimize": "size"}]
)
def test_a_compile_keeps_each_name_or_reports_it(options, tmp_path):
    circuitc.save(circuitc.compile(circuitc.parse(PROGRAM), **options), tmp_path / "c.json")
    network = circuitc.load(tmp_path / "c.json")
    assert "unused" in network.optimized_away
    assert "optimize" in options or "either" not in network.optimized_away
    for a, b, x in ROWS:
        expected = compute_expected_trace(a, b, x)
        trace = network.trace(a=a, b=b, x=x)
        assert expected.keys() - trace.keys() == set(network.optimized_away)
        assert all(trace[label] == expected[label] for label in expected.keys() & trace.keys())


def test_a_name_for_an_output_or_its_complement_is_not_optimized_away():
    source = circuitc.parse("input a, b\nboth = a and b\nnot_both = not both\noutput y = not_both")
    assert circuitc.compile(source).optimized_away == ()


@pytest.mark.parametrize("weight", [2**31, 2**62, 2**63 - 1, 2**63, mpq(2**62, 3)])
def test_propagated_names_are_exact_at_the_edge_of_int64(weight):
    source = circuitc.parse("param w = 1\ninput a, b\ns = w*a + w*b\noutput y = a", {"w": weight})
    nodes, half = [source._graph[0], source._graph[1]], 2**31 + 1
    refs = [AffineRef(0, half, half), AffineRef(0, half, half)]
    network = propagate_debug_info(source._graph, Graph(nodes, source._graph.outputs), refs)
    node = next(node for node in network.debug_info().nodes if node.label == "s")
    expected = 2 * weight * half
    assert (node.fanins, node.weights, node.bias) == ((0,), (expected,), expected)


def test_signals_are_preserved_under_a_precondition():
    text = "input a[3]\nassume(sum(a) <= 2)\ns = a[0] + 2*a[1]\noutput y = s + a[2] >= 2"
    graph = circuitc.parse(text)._graph.with_preserved_signals
    assert graph.labels.index("s") in graph.fanins
    assert graph.precondition is not None


def test_names_get_the_same_nodes_in_bulk(monkeypatch):
    loop = "g = a\nfor i in range(5) { g = not (g and x[i % 2]) }\nh = x ^ [a, b]\noutput last = g"
    results = []
    for min_bulk_signals in 1, 10**9:
        monkeypatch.setattr(recorded_debug_info, "_MIN_BULK_SIGNALS", min_bulk_signals)
        graph = circuitc.parse(PROGRAM + loop)._graph
        results.append([list(graph.with_debug_nodes), list(graph.with_preserved_signals)])
    assert results[0] == results[1]
