import csv
import itertools
import random

import pytest
from helpers import EXAMPLES, get_shared_path
from synthesis.mapping.netlists import AndNetlistBuilder, check_mapping

import circuitc
from circuitc import checker
from circuitc.analysis.measures import measure_graph
from circuitc.api.circuit import get_graph
from circuitc.checker import WorkBudget
from circuitc.ir.graph import Graph, Node, Op
from circuitc.ir.signal import sum_signals
from circuitc.logic.aig import FALSE, Aig
from circuitc.logic.bit_blaster import blast_graph
from circuitc.proof.differential_testing import CheckError
from circuitc.proof.proof_log import ProofLog
from circuitc.proof.sat_refutation import SatRefuter
from circuitc.queries.pipeline_replay import prove_by_recompiling
from circuitc.support.deadline import Deadline
from circuitc.synthesis.mapping import counters, flow, mapping_prover, region_proof
from circuitc.synthesis.mapping.mapping_prover import _split_gate
from circuitc.synthesis.mapping.network import NodeFunction

# (gates, depth) under the size and the depth objective, with max_weight=255.
BASELINE_RESULTS = {
    "c17": [(3, 2), (3, 2)],
    "c432": [(40, 11), (48, 6)],
    "cavlc": [(110, 5), (101, 4)],
    "ctrl": [(25, 10), (33, 2)],
    "router": [(10, 5), (9, 3)],
}


def generate_random_gates(rng, input_count, gate_count):
    """Return a proof log with random gates and sums, and each node's value on every input."""
    source = AndNetlistBuilder(input_count).build_graph([])
    log, rows = ProofLog(source, source, False), [*itertools.product((0, 1), repeat=input_count)]
    values = {node: [row[k] for row in rows] for k, node in enumerate(log.iter_entered_nodes(0))}
    for _ in range(gate_count):
        fanins = rng.sample(list(values), rng.randint(2, 4))
        weights = [rng.choice([-3, -2, -1, 1, 1, 2]) for _ in fanins]
        op, bias = rng.choice([checker.STEP] * 4 + [checker.LINEAR]), rng.randint(-2, 1)
        columns = zip(*map(values.get, fanins), strict=True)
        sums = [bias + sum(w * x for w, x in zip(weights, row, strict=True)) for row in columns]
        node = log.define_node(op, fanins, weights, bias)
        values[node] = [int(z >= 0) for z in sums] if op == checker.STEP else sums
    return log, values


@pytest.mark.parametrize("seed", range(60))
def test_search_rule_proves_exactly_the_valid_bounds(seed):
    rng = random.Random(seed)
    log, values = generate_random_gates(rng, 5, 9)
    window = list(values)[5:]
    for node in window:
        lo, hi = min(values[node]), max(values[node])
        for bounds, is_valid in ((lo + 1, hi), False), ((lo, hi - 1), False), ((lo, hi), True):
            subset = rng.sample(window, 6) if not is_valid and seed % 2 else window
            log.try_bound(node, ("search", subset), *bounds)
            assert log.checker.is_integer_within(node, *bounds) == is_valid


@pytest.mark.parametrize("seed", range(40))
def test_sat_refuter_refutes_exactly_the_constant_false_gates(seed):
    rng = random.Random(seed)
    log, values = generate_random_gates(rng, 6, 25)
    window = list(values)[6:]
    gates = [node for node in window if log.checker.definitions[node].op == checker.STEP]
    refuter = SatRefuter(log, WorkBudget(10**9))
    max_conflicts = 10_000 if seed % 2 else 1000
    for _ in range(8):
        operands = rng.sample(gates, min(len(gates), 3))
        conjunction = log.define_node(checker.STEP, operands, [1] * len(operands), -len(operands))
        is_constant_false = not any(map(all, zip(*map(values.get, operands), strict=True)))
        is_refuted = refuter.refute_bit([*window, conjunction], conjunction, max_conflicts)
        assert is_refuted == is_constant_false
        assert (log.checker.find_root(conjunction) == (0, 0, 0)) == is_constant_false


@pytest.mark.parametrize(("inputs", "negated"), [(7, 0), (31, 0), (45, 6)])
def test_popcount_threshold_maps_to_one_gate(inputs, negated):
    netlist = AndNetlistBuilder(inputs)
    operands = [x.to_complement() for x in netlist.inputs[:negated]] + netlist.inputs[negated:]
    digits = netlist.add_columns([operands, [], [], [], [], []])
    threshold, at_least = inputs // 2 + 2, None
    for position, digit in enumerate(digits):
        if threshold >> position & 1:
            at_least = digit if at_least is None else netlist.create_and(digit, at_least)
        elif at_least is not None:
            at_least = netlist.create_or(digit, at_least)
    mapped = check_mapping(netlist.build_graph([at_least]), "size", "threshold", None)
    assert measure_graph(mapped).gates == 1


def test_symmetric_function_maps_to_one_gate_per_toggle():
    netlist = AndNetlistBuilder(31)
    digits = netlist.add_columns([netlist.inputs, [], [], [], []])
    between = netlist.create_and(digits[3], digits[4].to_complement())
    mapped = check_mapping(netlist.build_graph([between]), "size", "threshold", None)
    assert measure_graph(mapped).gates <= 2


def test_function_symmetric_only_on_samples_is_not_mapped_as_symmetric():
    netlist = AndNetlistBuilder(31)
    rare_case = netlist.builder.add_step(
        sum_signals(netlist.inputs[:12]) - sum_signals(netlist.inputs[12:]) - 12
    )
    source = netlist.build_graph(
        [netlist.create_or(netlist.add_columns([netlist.inputs, [], [], [], []])[4], rare_case)]
    )
    assert measure_graph(check_mapping(source, "size", "threshold", None)).gates > 1


def test_mapping_certificate_is_checked_from_file(tmp_path):
    netlist = AndNetlistBuilder(24)
    source = circuitc.Circuit(
        netlist.build_graph(netlist.add_sklansky(netlist.inputs[:12], netlist.inputs[12:]))
    )
    report = circuitc.compile_report(source, optimize="size", proof=tmp_path / "proof")
    assert report.proved
    assert circuitc.check(source, report.circuit, tmp_path / "proof")


def test_faulty_counter_fails_compilation(monkeypatch):
    def build_faulty_counter(factory, terms, build_counter=counters._build_counter):
        return build_counter(factory, [*terms[:-1], (terms[-1][0] ^ 1, terms[-1][1])])

    monkeypatch.setattr(counters, "_build_counter", build_faulty_counter)
    monkeypatch.setattr(flow, "map_symmetric_functions", lambda aig: None)
    netlist = AndNetlistBuilder(15)
    source = circuitc.Circuit(
        netlist.build_graph(netlist.add_columns([netlist.inputs, [], [], []]))
    )
    with pytest.raises(CheckError):
        circuitc.compile(source, to="threshold", optimize="size")


def test_optimized_network_is_proved_by_recompiling():
    netlist = AndNetlistBuilder(8)
    source = netlist.build_graph(netlist.build_multiplier(netlist.inputs[:4], netlist.inputs[4:]))
    result = circuitc.compile(circuitc.Circuit(source), optimize="size", check=False)
    assert not prove_by_recompiling(source, get_graph(result), Deadline(None)).assumed_nodes
    assert prove_by_recompiling(source, get_graph(result), Deadline(1)) is None


def test_bit_blaster_checks_declared_range_without_assertion():
    bounded_sum = Node(Op.LINEAR, (0, 1), (1, 1), 0, declared_range=(0, 1))
    graph, aig = Graph([*AndNetlistBuilder(4).build_graph([]), bounded_sum], []), Aig(4)
    assert blast_graph(graph, aig, [2, 4, 6, 8]).range_violation != FALSE
    assert blast_graph(graph, aig, [2, 4, 6, 8], proved={4}).range_violation == FALSE


@pytest.mark.parametrize("name", BASELINE_RESULTS)
def test_corpus_results_are_proved_and_do_not_regress(name):
    with get_shared_path("corpus/baseline.csv").open() as file:
        path = next(row["file"] for row in csv.DictReader(file) if f"/{name}." in row["file"])
    source = circuitc.load(get_shared_path("corpus") / path)
    for objective, (gates, depth) in zip(("size", "depth"), BASELINE_RESULTS[name], strict=True):
        report = circuitc.compile_report(source, to="threshold", optimize=objective, max_weight=255)
        stats = report.circuit.stats()
        assert report.proved
        assert stats.gates <= gates
        assert stats.depth <= depth + 1  # an inverted output is read out


def test_mapping_that_is_hard_for_sat_is_proved_by_tables():
    multiplier = circuitc.load(EXAMPLES / "multiplier.circ", params={"n": 8})
    assert circuitc.compile_report(multiplier, optimize="size").proved


@pytest.mark.parametrize("seed", range(30))
def test_split_gate_preserves_function(seed):
    rng, terms = random.Random(seed), {}
    for node in range(1, 9):
        weight_sum = sum(map(abs, terms.values()))
        terms[node] = rng.choice([-1, 1]) * rng.randint(weight_sum // 2 + 1, weight_sum + 1)
    gates = [NodeFunction(True, terms, bias) for bias in range(-weight_sum, weight_sum)]
    gate = rng.choice([*filter(_split_gate, gates)])

    def evaluate_gate(function, row, carry=0):
        return function.bias + carry + sum(w * row[x - 1] for x, w in function.terms.items()) >= 0

    _, head, tail = _split_gate(gate)
    for row in itertools.product((0, 1), repeat=8):
        assert evaluate_gate(gate, row) == evaluate_gate(head, row, evaluate_gate(tail, row))


def test_long_comparison_is_proved_by_gate_chain(monkeypatch):
    monkeypatch.setattr("circuitc.proof.bit_prover._MAX_SEARCH_NODES", -1000)
    monkeypatch.setattr(mapping_prover, "MAX_CONFLICTS", mapping_prover.TRIAL_CONFLICTS + 1)
    netlist = AndNetlistBuilder(48)
    above = netlist.create_and(netlist.inputs[0], netlist.inputs[24].to_complement())
    for a, b in zip(netlist.inputs[1:24], netlist.inputs[25:], strict=True):
        above = netlist.create_or(
            netlist.create_and(a, b.to_complement()),
            netlist.create_and(netlist.create_or(a, b.to_complement()), above),
        )
    source = circuitc.Circuit(netlist.build_graph([above]))
    assert circuitc.compile_report(source, to="threshold", optimize="size").proved
    monkeypatch.setattr(mapping_prover, "_prove_by_gate_chain", lambda *_: False)
    assert not circuitc.compile_report(source, to="threshold", optimize="size").proved


def force_edit_replay(monkeypatch):
    """Force replay of every step that has edits, and return the list that collects them."""
    replayed = []

    def record_edits(functions, edits, prover, replay=region_proof.replay_edits):
        replayed.extend(edits)
        replay(functions, edits, prover)

    monkeypatch.setattr(region_proof, "_BATCH_BASE_WORK", -(10**12))
    monkeypatch.setattr(region_proof, "replay_edits", record_edits)
    return replayed


def generate_random_logic(seed):
    rng, netlist = random.Random(seed), AndNetlistBuilder(18)
    nodes = netlist.inputs[:]
    for _ in range(150):
        a, b = (x.to_complement() if rng.random() < 0.5 else x for x in rng.sample(nodes[-30:], 2))
        nodes.append(
            rng.choice(
                [netlist.create_and, netlist.create_or, netlist.create_or, netlist.create_xor]
            )(a, b)
        )
    return circuitc.Circuit(netlist.build_graph(nodes[-8:]))


@pytest.mark.parametrize("seed", range(3))
def test_each_edit_is_proved_in_its_own_window(monkeypatch, seed):
    replayed = force_edit_replay(monkeypatch)
    assert circuitc.compile_report(
        generate_random_logic(seed), to="threshold", optimize="size"
    ).proved
    assert any(edit.odc_fanouts for edit in replayed)


def test_corrupted_edits_are_not_proved(monkeypatch):
    def replay_corrupted_edits(functions, edits, prover, replay=region_proof.replay_edits):
        replay(
            functions,
            [edit._replace(function=edit.function.to_complement()) for edit in edits],
            prover,
        )

    force_edit_replay(monkeypatch)
    monkeypatch.setattr(region_proof, "replay_edits", replay_corrupted_edits)
    assert not circuitc.compile_report(
        generate_random_logic(0), to="threshold", optimize="size"
    ).proved


def test_proof_over_budget_falls_back_to_sampling(monkeypatch):
    monkeypatch.setattr(region_proof, "_BASE_WORK", 1000)
    monkeypatch.setattr(region_proof, "_WORK_PER_NODE", 0)
    netlist = AndNetlistBuilder(32)
    source = circuitc.Circuit(
        netlist.build_graph(netlist.add_sklansky(netlist.inputs[:16], netlist.inputs[16:]))
    )
    report = circuitc.compile_report(source, to="threshold", optimize="size")
    assert not report.proved
    assert "no proof: the proof of the mapping exceeded its work budget" in report.check
