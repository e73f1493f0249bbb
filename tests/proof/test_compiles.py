"""Compiled circuits are proved, are no larger than in release 0.1.0, and expose a faulty pass."""

import json
import pickle
import random
import weakref
from dataclasses import replace

import pytest
from helpers import EXAMPLES, get_shared_path, run_cli

import circuitc
from circuitc import checker
from circuitc.analysis.dtype_exactness import DTYPES
from circuitc.driver.pipeline import run_pipeline
from circuitc.export.plan import create_validated_plan
from circuitc.ir.affine import AffineRef
from circuitc.ir.graph import Graph, Op
from circuitc.passes.pass_manager import CompileOptions, PipelineState
from circuitc.proof import range_prover, validation
from circuitc.proof.proof_log import to_checker_circuit
from circuitc.proof.prover import EquivalenceProver
from circuitc.proof.signature_matching import infer_witness
from circuitc.proof.validation import discharge_range_assertions
from circuitc.proof.witness import RewriteWitness
from circuitc.support.deadline import Deadline
from circuitc.support.garbage_collection import pause_gc

MODES = [{}, {"layered": True}, {"literal": True}, {"to": "threshold"}]
# Gates and depth in each mode, as release 0.1.0 gave them.
RELEASED_SIZES = {
    "adder": [(20, 2), (28, 2), (30, 3), (10, 2)],
    "andreev": [(14, 3), (25, 3), (54, 6), (18, 3)],
    "comparator": [(3, 2), (3, 2), (9, 3), (3, 2)],
    "inner_product": [(15, 3), (16, 3), (48, 5), (16, 3)],
    "irrational": [(2, 2), (2, 2), (3, 2), (1, 1)],
    "iterated_product": [(427, 5), (481, 5), (1017, 9), (339, 5)],
    "lookahead_adder": [(68, 5), (118, 5), (252, 9), (84, 5)],
    "majority": [(2, 2), (2, 2), (3, 2), (1, 1)],
    "maximum": [(7, 4), (22, 4), (7, 4), (7, 4)],
    "multiplexer": [(8, 2), (8, 2), (27, 4), (9, 2)],
    "multiplier": [(176, 3), (191, 3), (360, 5), (120, 3)],
    "parity": [(15, 2), (16, 2), (48, 3), (16, 2)],
    "prime_product": [(17, 9), (45, 9), (17, 9), (17, 9)],
    "ripple_adder": [(16, 9), (108, 9), (24, 17), (8, 9)],
    "sawtooth": [(9, 5), (9, 5), (9, 5), (9, 5)],
    "sipser": [(13, 3), (13, 3), (39, 6), (13, 3)],
    "sort": [(19, 7), (137, 7), (19, 7), (19, 7)],
    "sum32": [(63, 2), (95, 2), (96, 3), (32, 2)],
}


@pytest.mark.parametrize("name", RELEASED_SIZES)
def test_examples_are_proved_and_have_not_grown(name, tmp_path):
    source, proof = circuitc.load(EXAMPLES / f"{name}.circ"), tmp_path / "proof"
    for options, (gates, depth) in zip(MODES, RELEASED_SIZES[name], strict=True):
        report = circuitc.compile_report(source, proof=proof, **options)
        measures = report.circuit.stats()
        assert report.proved and circuitc.check(source, report.circuit, proof).proved
        assert measures.gates <= gates and measures.depth <= depth


def test_sha256_is_proved_and_has_not_grown():
    source = circuitc.load(EXAMPLES / "sha256.circ")
    report = circuitc.compile_report(source)
    assert report.proved and not report.unproved_claims
    for net, units in (
        (report.circuit, 75_187),
        (circuitc.compile(source, layered=True, check=False), 171_277),
    ):
        assert net.stats().gates <= units and net.stats().depth <= 128


@pytest.mark.parametrize("name", ["iscas85/c432.bench", "iscas85/c6288.bench", "epfl/i2c.aig"])
def test_netlists_are_proved(name):
    source = circuitc.load(get_shared_path(f"corpus/{name}"))
    assert all(circuitc.compile_report(source, **options).proved for options in MODES)


WIDE_CIRCUITS = {
    "digits of signed weights": "output y = bits(sum((37*i*i - 900)*x[i] for i in range(40)), 12)",
    "digits of tables": "output y = bits(table(sum(x[:20]), [7**i % 1000 for i in range(21)])"
    " + table(uint(x[20:24]), [5**i % 777 for i in range(16)]) + uint(x[30:]))",
    "a gate on a parity": "output y = 3*parity(x) + sum(x) >= 20",
    "a choice": "output y = multiplex(x[:3], x[3:11]), z = choose(x[20], x[21], x[22])",
    "an equality": "output y = uint(x[:20]) == uint(x[20:])",
    "a disguised AND": "output y = sum((i + 5)*x[i] for i in range(40)) >= 978",
    "huge weights": "output y = sum((3**(i + 60) % 10**25)*x[i] for i in range(18)) >= 4*10**25",
    "roots": "output y = sum(sqrt(i % 7 + 2)*x[i] for i in range(18)) >= 9*sqrt(5)",
    "a root of a unit": "output y = sqrt(2)*relu(sum(x[:5]) - 2) - sqrt(3)*x[7] >= 1",
    "extremes": "output y = bits(max(uint(x[:9]), uint(x[9:20])) + abs(sum(x[20:]) - 7))",
    "a true claim": "output y = bit(x[0] + x[1] - 2*(x[0] and x[1])) and all(x[2:])",
}


def parse_wide_circuit(name):
    return circuitc.parse(f"import std\ninput x[40]\n{WIDE_CIRCUITS[name]}")


@pytest.mark.parametrize("name", WIDE_CIRCUITS)
def test_circuits_too_wide_to_enumerate_are_proved(name, tmp_path):
    source, proof = parse_wide_circuit(name), tmp_path / "proof"
    for options in (*MODES, {"minimal_weights": True}):
        report = circuitc.compile_report(source, proof=proof, **options)
        assert report.proved and not report.exhaustive, (options, report.check)
        assert circuitc.check(source, report.circuit, proof).proved


@pytest.mark.parametrize("name", ["digits of signed weights", "digits of tables", "a choice"])
@pytest.mark.parametrize("layered", [False, True])
def test_a_network_is_proved_with_an_inferred_witness(name, layered):
    source = parse_wide_circuit(name)
    a, b = source._graph, circuitc.compile(source, layered=layered, check=False)._graph
    prover = EquivalenceProver(a, b)
    prover.prove_equivalence([infer_witness(a, b, Deadline(None))])
    assert not prover.assumed_nodes


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fold_constants", {}),
        ("integerize_weights", {}),
        ("lower_to_relu", {}),
        ("lower_to_relu_gadgets", {"literal": True}),
        ("balance_within_width", {"layered": True}),
        ("legalize_graph", {"exact_in": "int8"}),
        ("inline_shared_sums", {"pure": True}),
    ],
)
def test_a_bug_in_a_pass_is_never_proved(monkeypatch, name, options):
    """The injected bug moves one gate's threshold, and leaves the pass's witness unchanged."""
    run_passes, faulty_graphs = PipelineState.run_passes, []

    def inject_bug(graph_pass):
        def run_faulty_pass(graph, analyses, compile_options):
            result, witnesses = graph_pass(graph, analyses, compile_options)
            nodes = list(result)
            index = max(i for i, node in enumerate(nodes) if node.op in (Op.STEP, Op.RELU))
            nodes[index] = nodes[index]._replace(bias=nodes[index].bias + 2)
            faulty_graphs.append(faulty_graph := Graph(nodes, result.outputs))
            last = (
                witnesses[-1]
                if witnesses
                else RewriteWitness(result, list(map(AffineRef, range(len(graph)))))
            )
            return faulty_graph, [*witnesses[:-1], replace(last, graph=faulty_graph)]

        pass_name = getattr(graph_pass, "func", graph_pass).__name__
        return run_faulty_pass if pass_name == name else graph_pass

    monkeypatch.setattr(
        PipelineState,
        "run_passes",
        lambda state, passes, *args: run_passes(state, [*map(inject_bug, passes)], *args),
    )
    source = circuitc.parse("""
        input x[40]
        low = bits(uint(x[:12]) + uint(x[12:24]))
        output digits = low, most = 4*sum(x[24:]) + 2*low[3] >= 33
    """)
    with pytest.raises(circuitc.CheckError):
        circuitc.compile(source, **options)
    assert faulty_graphs


def test_a_bug_on_one_input_of_many_is_not_proved(monkeypatch):
    source = circuitc.parse(f"input x[70]\noutput y = uint(x) >= {3**43}")
    wrong = circuitc.compile(circuitc.parse(f"input x[70]\noutput y = uint(x) > {3**43}"))._graph
    monkeypatch.setattr(
        "circuitc.driver.pipeline.lower_to_relu", lambda *_: (wrong, [RewriteWitness(wrong, ())])
    )
    report = circuitc.compile_report(source)
    assert not report.proved and "no proof: the output 'y' could not be shown" in report.check


def test_only_unproved_ranges_remain_asserted():
    graph = circuitc.compile(parse_wide_circuit("digits of signed weights"), check=False)._graph
    assert graph.declared_ranges and not discharge_range_assertions(graph).asserted_nodes
    nodes, index = list(graph), max(graph.declared_ranges)
    nodes[index] = nodes[index]._replace(declared_range=(0, 0))
    assert discharge_range_assertions(Graph(nodes, graph.outputs)).asserted_nodes == {index}


def test_prefix_sums_take_linearly_many_weights():
    text = """
        param n = 1
        input x[n]
        s, ahead = 0, []
        for i in range(n) {
            s = shared(s + x[i])
            ahead += [2*s > i]
        }
        output y = ahead
    """
    reports = [circuitc.compile_report(circuitc.parse(text, {"n": n})) for n in (500, 1000, 2000)]
    small, medium, large = (report.circuit.stats().weights for report in reports)
    assert large - medium == 2 * (medium - small) and large < 8 * 2000
    assert all(report.proved for report in reports)


def test_compile_and_check_commands_agree_on_a_certificate(tmp_path):
    source, net, proof = EXAMPLES / "adder.circ", tmp_path / "net.json", tmp_path / "proof"
    result = run_cli("compile", source, "-D", "n=32", "-o", net, "--proof", proof, "--json")
    assert result.json["proved"] is True
    assert json.loads(proof.read_text().splitlines()[0])["version"] == checker.VERSION
    assert run_cli("check", source, net, proof, "-D", "n=32").exit_status == 0
    mismatch = run_cli("check", source, net, proof, "-D", "n=31", "--json")
    assert mismatch.exit_status == 1 and "is for other circuits" in mismatch.json["reason"]
    assert run_cli("check", source, net, tmp_path / "missing").exit_status == 2
    assert run_cli("compile", source, "--no-check", "--proof", proof).exit_status == 2
    limited = run_cli("compile", source, "--limit", "proof_nodes=5", "--proof", tmp_path / "none")
    assert limited.exit_status == 3 and not (tmp_path / "none").exists()


@pytest.mark.parametrize("suffix", [".circ", ".json", ".onnx"])
def test_the_certificate_matches_the_saved_file(tmp_path, suffix):
    source, net, proof = tmp_path / "late.circ", tmp_path / f"net{suffix}", tmp_path / "proof"
    source.write_text("input a, b\nt = a xor b\ninput c[2]\noutput y = t and c[0], z = t or c[1]")
    assert run_cli("compile", source, "-o", net, "--proof", proof).exit_status == 0
    assert run_cli("check", source, net, proof).exit_status == 0


def test_a_certificate_that_could_not_be_checked_is_rejected(tmp_path):
    for output, proof, cause in (("a.blif", "p", "other gates"), ("a.json", "a.json", "two")):
        paths = "-o", tmp_path / output, "--proof", tmp_path / proof
        result = run_cli("compile", EXAMPLES / "adder.circ", *paths)
        assert result.exit_status == 2 and cause in result.stderr and not any(tmp_path.iterdir())


def test_an_unproved_assertion_is_listed(tmp_path, monkeypatch):
    monkeypatch.setattr("circuitc.proof.counterexample._MAX_CONFLICTS", 0)
    source, net, proof = (tmp_path / name for name in ("claim.circ", "net.json", "proof"))
    source.write_text(f"input x[60]\nrare = bit(x[0] + (uint(x) == {3**37}))\noutput y = not rare")
    report = run_cli("compile", source, "-o", net, "--proof", proof, "--json").json
    assert (report["proved"], report["unproved_claims"]) == (False, ["rare"])
    checked = run_cli("check", source, net, proof)
    assert checked.exit_status == 3 and "if these claims hold: rare" in checked.stdout


def test_digits_that_read_earlier_digits_are_proved():
    """If all digits were expanded, the hinges of a window would double with each digit."""
    text = """
        input x[40]
        rest, digits = sum((3**i % 2**24)*x[i] for i in range(40)), []
        for place in reversed(range(30)) {
            digits += [rest >= 2**place]
            rest -= 2**place*digits[-1]
        }
        output y = digits
    """
    assert circuitc.compile_report(circuitc.parse(text)).proved


@pytest.mark.parametrize("seed", range(40))
def test_the_range_of_an_extreme_of_overlapping_sums_is_proved(seed):
    rng = random.Random(seed)
    signals = [f"x[{i}]" for i in range(30)] + [f"g[{i}]" for i in range(8)]
    a, b, c = (
        " + ".join(f"{rng.randint(-999, 999)}*{x}" for x in rng.sample(signals, size))
        for size in (25, 2, 25)
    )
    gates = "[uint(x[3*i:3*i + 5]) >= 11 for i in range(8)]"
    text = f"input x[30]\ng = {gates}\noutput y = min(max({a}, {b}), {c})"
    assert circuitc.compile_report(circuitc.parse(text)).proved


def test_the_digits_of_a_few_large_weights_need_no_large_table(monkeypatch):
    monkeypatch.setattr("circuitc.proof.range_prover._MAX_SLOW_TABLE_ROWS", 0)
    monkeypatch.setattr("circuitc.proof.equality_tactics._MAX_SLOW_TABLE_ROWS", 0)
    monkeypatch.setattr("circuitc.proof.prover.BitProver", None)
    source = circuitc.parse("""
        input x[4]
        a = bits(799910661636*x[0] + 209762565047*x[1] + 1028414005134*x[2] + 299053444635*x[3])
        output b = bits(705099419881*x[1] + 685549430034*a[-1] + 171207859433*x[2])
    """)
    assert circuitc.compile_report(source).proved


def test_kept_labels_on_thirds_are_proved():
    source = circuitc.parse("""
        input x[5]
        unit = relu(53600*x[0] - 17873*x[1] - 17077*x[2] + 17077)
        third = shared((10851*x[3] - 35638*x[4] + 3*unit)/3)
        output z = third
    """)
    assert circuitc.compile_report(source, keep_labels=True).proved


def test_a_layout_that_inlines_sums_needs_no_slow_tactic(monkeypatch, tmp_path):
    pytest.importorskip("onnx")
    monkeypatch.setattr("circuitc.proof.prover._MAX_SLOW_FAILURES", 0)
    source = circuitc.parse("""
        input a[12], b[12]
        x = bits(uint(a) + uint(b) + 1234, 12)
        y = [x[i] xor x[i - 1] xor b[i] for i in range(12)]
        output z = bits(uint(x) + uint(y) + uint(a), 12)
    """)
    proof = tmp_path / "proof"
    report = circuitc.compile_report(source, proof=proof, export={"layout": "dense"})
    circuitc.save(report.circuit, tmp_path / "net.onnx", layout="dense")
    assert circuitc.check(source, circuitc.load(tmp_path / "net.onnx"), proof).proved


def test_a_proof_that_runs_out_of_memory_falls_back_to_sampling(monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    monkeypatch.setattr(EquivalenceProver, "prove_equivalence", raise_memory_error)
    report = circuitc.compile_report(parse_wide_circuit("an equality"))
    assert not report.proved
    assert report.check.endswith("no proof: it needs more memory")


def record_steps(text, options=None):
    """Return the passes' witnesses for the program `text`, and its checked certificate's steps."""
    source = circuitc.parse(text)._graph
    state = run_pipeline(source, options or CompileOptions()).final_state
    prover = EquivalenceProver(source, state.graph, record_steps=True)
    prover.prove_equivalence(state.witnesses)
    lines = [line.encode() for line in prover.log.iter_certificate_lines()]
    circuits = to_checker_circuit(source), to_checker_circuit(state.graph)
    assert checker.check_certificate(*circuits, lines) == ([], {})
    return state.witnesses, [json.loads(line) for line in lines[1:]]


def test_unchanged_nodes_are_not_restated():
    witnesses, steps = record_steps(
        "input a[24], b[24]\ng = a[0]/2 + b[0]/3 + a[1]/5 >= 1/2\n"
        "output s = bits(uint(a) + uint(b) + g)"
    )
    assert len(witnesses) == 2 and len(witnesses[0].graph) > 100
    assert sum(step[0] in ("step", "relu", "linear") for step in steps) == 1


def test_additions_and_xors_need_no_search():
    _, steps = record_steps(
        "input a[12], b[12], c[12]\noutput s = bits(uint(a ^ b ^ c) + uint(b) + uint(c), 12)"
    )
    rules = [step[4 if step[0] == "bound" else 5] for step in steps if len(step) > 4]
    assert len(rules) > 50 and set(rules) <= {"hinges", "table"}


def test_digits_with_reweighted_carries_are_proved_without_their_source(monkeypatch):
    monkeypatch.setattr("circuitc.proof.range_prover._MAX_SLOW_WINDOW_NODES", 0)
    monkeypatch.setattr("circuitc.proof.prover.BitProver.prove_bounds", lambda *_: False)
    source = circuitc.parse(
        "input a[12], b[12], c[12]\nx = bits(uint(a) + uint(b) + uint(c), 12)\n"
        "output s = bits(uint(x) + 0x685, 12)"
    )
    network = circuitc.compile(source, check=False)._graph
    assumed_counts = []
    for max_rows in (range_prover._MAX_CARRY_TABLE_ROWS, 0):
        monkeypatch.setattr(range_prover, "_MAX_CARRY_TABLE_ROWS", max_rows)
        prover = EquivalenceProver(network, network)
        prover.prove_source_ranges()
        assumed_counts.append(len(prover.assumed_nodes))
    assert assumed_counts[0] == 0 < assumed_counts[1]


def test_a_lowered_carry_is_expanded_in_only_one_step():
    _, steps = record_steps(
        "input a[12], b[12], c[12], d[12]\n"
        "output s = bits(uint(a) + uint(b) + uint(c) + uint(d), 12)"
    )
    windows = [step[6] for step in steps if step[0] == "equal"]
    # A carry has 3 steps, 6 ReLU units and 2 sums, so the gates of two carries are 18 nodes.
    assert len(windows) > 20 and max(map(len, windows)) < 18


def test_legalized_words_are_compared_without_a_search_for_each_bit():
    _, steps = record_steps(
        "input a[32], b[32], c[32]\noutput s = bits(uint(a) + uint(b) + uint(c), 32)",
        CompileOptions(dtype=DTYPES["int8"]),
    )
    rules = [step[5] for step in steps if step[0] == "equal"]
    assert rules.count("table") >= 24 and "search" not in rules


@pause_gc()
def test_a_finished_proof_is_freed_without_the_cycle_collector():
    source = circuitc.parse("input a[4], b[4]\noutput m = max(uint(a), uint(b))")._graph
    prover = EquivalenceProver(source, source)
    prover.prove_equivalence(())
    assert prover._range_prover._tactic_by_shape
    checker_reference = weakref.ref(prover.log.checker)
    del prover
    assert checker_reference() is None


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_export_extends_the_proof_of_the_compile(layout, monkeypatch):
    source = circuitc.parse("input a[12], b[12]\noutput s = bits(uint(a ^ b) + uint(b), 12)")
    network = circuitc.compile_report(source, export={"layout": layout}).circuit._graph
    assert list(pickle.loads(pickle.dumps(network))) == list(network)
    for name in "EquivalenceProver", "compare_by_simulation":
        monkeypatch.delattr(validation, name)
    assert create_validated_plan(network, layout, None, False).is_exact
    assert validation._RETAINED_PROOF not in network.analysis_cache


def test_extended_proof_rejects_a_wrong_circuit():
    source = circuitc.parse("input a[3], b[3]\noutput s = bits(uint(a) + uint(b))")._graph
    state = run_pipeline(source, CompileOptions()).final_state
    prover = EquivalenceProver(source, state.graph)
    prover.prove_equivalence(state.witnesses)
    prover.extend_proof(state.graph, ())
    nodes = list(state.graph)
    index = state.graph.outputs[1].node
    nodes[index] = nodes[index]._replace(bias=nodes[index].bias + 1, declared_range=None)
    with pytest.raises(checker.ProofRejectedError):
        prover.extend_proof(Graph(nodes, state.graph.outputs), ())
