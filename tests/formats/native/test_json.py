import contextlib
import json
import random
import re

import pytest
from helpers import compute_truth_table, generate_mutations, generate_random_graph

import circuitc
from circuitc import Circuit
from circuitc.formats.native import json as json_format
from circuitc.formats.native import json_columns, json_writer
from circuitc.support.kernel import force_execution_mode

AND = {
    "format": "circuitc",
    "version": 1,
    "nodes": [
        {"op": "bit", "name": "x[0]"},
        {"op": "bit", "name": "x[1]"},
        {"op": "step", "sources": [0, 1], "weights": ["1", "1"], "bias": "-2"},
    ],
    "outputs": [{"name": "y", "node": 2}],
}
KINDS = ("step", "relu", "xor", "bits", "table")


def load_modified_and_gate(tmp_path, **changes):
    """Load the AND circuit with `changes` applied to its gate."""
    path = tmp_path / "c.json"
    path.write_text(json.dumps(AND | {"nodes": [*AND["nodes"][:2], AND["nodes"][2] | changes]}))
    return circuitc.load(path)


@pytest.mark.parametrize("weights", ["small", "large", "rational", "radical"])
@pytest.mark.parametrize("seed", range(5))
def test_round_trip(tmp_path, seed, weights):
    graph = generate_random_graph(random.Random(seed), kinds=KINDS, weights=weights)
    circuitc.save(Circuit(graph), tmp_path / "a.json")
    reloaded = circuitc.load(tmp_path / "a.json")
    assert [node[:4] for node in reloaded._graph] == [node[:4] for node in graph]
    assert (reloaded._graph.outputs, reloaded._graph.labels) == (graph.outputs, graph.labels)
    assert graph.declared_ranges.items() <= reloaded._graph.declared_ranges.items()
    assert compute_truth_table(reloaded._graph) == compute_truth_table(graph)


def test_plain_json_numbers_are_read_exactly(tmp_path):
    circuit = load_modified_and_gate(tmp_path, op="linear", weights=[0.1, 0.2], bias=-0.3)
    assert circuit.run(x=3) == {"y": 0}


def test_repeated_fanin_weights_are_summed(tmp_path):
    assert load_modified_and_gate(tmp_path, sources=[0, 0]).run(x=1) == {"y": 1}


def test_a_range_in_a_file_is_checked(tmp_path):
    circuit = load_modified_and_gate(tmp_path, op="linear", bias="0", range=[0, 1])
    assert circuit.run(x=1) == {"y": 1}
    with pytest.raises(circuitc.ClaimError, match="it is 2"):
        circuit.run(x=3)


def test_keys_with_default_values_are_optional(tmp_path):
    trainable = load_modified_and_gate(
        tmp_path, op="relu", trainable=True, weights=None, bias="0", range=None
    )
    assert trainable._graph.trainable_nodes == {2}
    assert load_modified_and_gate(tmp_path, op="linear", sources=None, weights=None).run(x=0) == {
        "y": -2
    }


def test_input_range_survives_circ_round_trip(tmp_path):
    """Compiling a step on a real input is only possible because of that range."""
    nodes = [{"op": "real", "name": "x", "range": [0, 5]}, {"op": "bit", "name": "b"}]
    (tmp_path / "c.json").write_text(json.dumps(AND | {"nodes": [*nodes, AND["nodes"][2]]}))
    circuitc.save(circuitc.load(tmp_path / "c.json"), tmp_path / "c.circ")
    reloaded = circuitc.load(tmp_path / "c.circ")
    assert (reloaded._graph.declared_ranges, reloaded._graph.asserted_nodes) == ({0: (0, 5)}, {0})
    assert circuitc.compile(reloaded).run(x=4, b=0) == {"y": 1}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sources": [0, 5]}, "node 2: a source is 5, which is not an earlier node"),
        ({"sources": [0, -1]}, "not an earlier node"),
        ({"weights": ["1"]}, "2 sources but 1 weights"),
        ({"weights": ["1", "one"]}, "'one' is not a number"),
        ({"bias": float("nan")}, "finite"),
        ({"bias": "1e999999999"}, "limit"),
        ({"op": "tanh"}, "tanh"),
        ({"range": [1, 0]}, "range"),
        ({"op": "bit", "name": "x[0]"}, "also called"),
    ],
)
def test_errors_give_the_cause(tmp_path, changes, cause):
    with pytest.raises(circuitc.CircuitError, match=cause) as caught:
        load_modified_and_gate(tmp_path, **changes)
    assert "c.json" in str(caught.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(AND)[:-9], r"c.json:1:\d+: this is not valid JSON"),
        (json.dumps(AND | {"version": 2}), "version 2"),
        ("[" * 100_000, "nested too deeply"),
        ("{}", "not a circuit"),
    ],
    ids=["truncated", "newer", "nested", "other"],
)
def test_other_files_are_refused(tmp_path, text, cause):
    (tmp_path / "c.json").write_text(text)
    with pytest.raises(circuitc.SourceError, match=cause):
        circuitc.load(tmp_path / "c.json")


def test_fuzz(tmp_path):
    path, loaded = tmp_path / "c.json", 0
    circuitc.save(Circuit(generate_random_graph(random.Random(1), 2, 3, KINDS, "radical")), path)
    for data in generate_mutations(
        [json.dumps(AND).encode(), path.read_bytes()], seed=1, cases=1000
    ):
        path.write_bytes(data)
        with contextlib.suppress(circuitc.CircuitError):
            circuitc.load(path).stats()
            loaded += 1
    assert loaded


def describe_load(path):
    """Return everything that loading `path` gives, or its error message."""
    try:
        graph = circuitc.load(path)._graph
    except circuitc.CircuitError as error:
        return str(error)
    debug_nodes, optimized_away = graph.debug_info()
    return list(graph), graph.outputs, graph.input_bounds, list(debug_nodes), optimized_away


def test_fuzz_bulk_reader_against_entry_reader(tmp_path, monkeypatch):
    def reject_document(data):
        raise json_columns.IrregularDocumentError

    path, regular_count = tmp_path / "c.json", 0
    program = "input a, b\ns = a - b/2\nunused = a and b\noutput y = a xor b, z = not a"
    circuitc.save(circuitc.compile(circuitc.parse(program), check=False), path)
    original = path.read_bytes()
    monkeypatch.setattr(json_columns, "_BATCH_BYTES", 200)
    rng, variants = random.Random(0), list(generate_mutations([original], seed=2, cases=300))
    tokens = list(re.finditer(rb'"[^"]*"|\d+|true', original))
    for _ in range(700):
        (start, end), replacement = rng.choice(tokens).span(), rng.choice(tokens)[0]
        variants.append(original[:start] + replacement + original[end:])
    for data in original, *variants:
        path.write_bytes(data)
        with contextlib.suppress(json_columns.IrregularDocumentError):
            regular_count += bool(json_columns.read_regular_document(data))
        actual = describe_load(path)
        with monkeypatch.context() as patch:
            patch.setattr(json_format, "read_regular_document", reject_document)
            assert actual == describe_load(path), data
    assert regular_count > 100


@pytest.mark.parametrize("name", ["é", "\ud800", 'a\\"\n', 'é\\ {"op"', "x {"])
def test_any_text_is_a_valid_label(tmp_path, name):
    builder = circuitc.Builder()
    builder.output("y", builder.label(builder.input(name) >= 1, f"{name}2"))
    circuitc.save(circuit := builder.build(), tmp_path / "c.json")
    assert (tmp_path / "c.json").read_bytes().isascii()
    assert circuitc.load(tmp_path / "c.json")._graph.labels == circuit._graph.labels
    assert name in circuit._graph.labels


@pytest.mark.parametrize("weights", ["small", "large", "radical"])
def test_compiled_writer_matches_interpreted_writer(monkeypatch, weights):
    trainable = circuitc.parse("input real x[2]\ns = x[0] - x[1]\noutput y = relu(trainable(x))")
    random_graph = generate_random_graph(random.Random(0), inputs=4, kinds=KINDS, weights=weights)
    for graph in trainable._graph, random_graph:
        with force_execution_mode("interpreted"):
            expected = json_format.to_text(graph)
        with monkeypatch.context() as patch, force_execution_mode("compiled"):
            patch.setattr(json_writer, "_BATCH_SIZE", 3)
            assert json_format.to_text(graph) == expected
        assert len(json.loads(expected)["nodes"]) == len(graph)


def test_comma_after_the_last_batch_of_nodes_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(json_columns, "_BATCH_BYTES", 1)
    text = json_format.to_text(circuitc.parse("input a, b\noutput y = a and b")._graph)
    (tmp_path / "c.json").write_text(text.replace('}],\n "outputs"', '},\n],\n "outputs"'))
    with pytest.raises(circuitc.CircuitError, match="not valid JSON"):
        circuitc.load(tmp_path / "c.json")
