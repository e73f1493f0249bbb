"""The checker accepts nothing that enumeration refutes, and rejects malformed certificates."""

import itertools
import json
import math
import os
import random
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from fractions import Fraction
from functools import cache

import pytest
from helpers import ROOT, generate_mutations, run_cli
from irregular_graphs import generate_irregular_graph

import circuitc
from circuitc import checker
from circuitc.arithmetic import divide_exactly
from circuitc.checker import ProofRejectedError
from circuitc.driver import pipeline
from circuitc.ir.graph import Graph, GraphOutput, Node, Op
from circuitc.passes.pass_manager import CompileOptions
from circuitc.proof.proof_log import to_checker_circuit, to_checker_number
from circuitc.proof.prover import EquivalenceProver
from circuitc.simulation.exact import evaluate_nodes

CASE_COUNT = int(os.environ.get("CIRCUITC_FUZZ", 1500))
REAL_SAMPLES = [-3, divide_exactly(-1, 2), 0, divide_exactly(1, 3), 1, 2, 7]
SOURCES = [
    ("input a[2], b[2], c\noutput s = bits(uint(a) + uint(b) + c)", CompileOptions(layered=True)),
    (
        "input x[5]\noutput y = bits(9*x[0] - 5*x[1] + 23*x[2] + 14*x[3] - 3*x[4], 5)",
        CompileOptions(),
    ),
    ("input x[5]\noutput y = table(sum(x), [3, 1, 4, 1, 5, 9]) >= 4", CompileOptions(literal=True)),
    (
        "input x[4]\noutput y = sum(sqrt(i + 2)*x[i] for i in range(4)) >= sqrt(14)",
        CompileOptions(),
    ),
    (
        "input x[5]\noutput y = 90*x[0] + 61*x[1] + 33*x[2] + 29*x[3] >= 99",
        CompileOptions(minimal_weights=True),
    ),
    (
        "input s, a, b\noutput y = (s and a) or (not s and b), z = a xor b",
        CompileOptions(layered=True),
    ),
    ("input real u, v\noutput y = max(u, v) - relu(relu(u) - 1)/2", CompileOptions(layered=True)),
]


@cache
def compile_with_certificate(case):
    text, options = SOURCES[case]
    source = circuitc.parse(text)._graph
    result = pipeline.run_pipeline(source, options).final_state
    prover = EquivalenceProver(source, result.graph, record_steps=True)
    prover.prove_equivalence(result.witnesses)
    return source, result.graph, [line.encode() for line in prover.log.iter_certificate_lines()]


def get_verdict(a, b, lines):
    """Return the assumed claims, or the message of the rejection."""
    try:
        return checker.check_certificate(to_checker_circuit(a), to_checker_circuit(b), lines).claims
    except ProofRejectedError as error:
        return str(error)


def enumerate_inputs(graph):
    return itertools.product(
        *[REAL_SAMPLES if graph.ops[i] == Op.REAL else (0, 1) for i in graph.inputs]
    )


def assert_equivalent(a, b):
    """Compare the outputs. The simulator also raises if a range of either circuit fails."""
    for row in enumerate_inputs(a):
        values_a, values_b = evaluate_nodes(a, row), evaluate_nodes(b, row)
        assert [values_a[o.node] for o in a.outputs] == [values_b[o.node] for o in b.outputs]


def mutate_graph(graph, rng):
    """Return `graph` with one weight, bias, fan-in, operation or declared range changed."""
    nodes = list(graph)
    node_index = rng.choice([index for index, node in enumerate(nodes) if node.fanins])
    node, delta = nodes[node_index], rng.choice([-2, -1, 1, divide_exactly(1, 2)])
    k, others = rng.randrange(len(node.fanins)), sorted(set(range(node_index)) - set(node.fanins))
    lo = rng.randint(-1, 1)
    field, value = rng.choice(
        [
            ("weights", (*node.weights[:k], node.weights[k] + delta or 5, *node.weights[k + 1 :])),
            ("bias", node.bias + delta),
            (
                "fanins",
                (
                    *node.fanins[:k],
                    rng.choice(others or node.fanins[k : k + 1]),
                    *node.fanins[k + 1 :],
                ),
            ),
            ("op", rng.choice([Op.STEP, Op.RELU, Op.LINEAR])),
            ("declared_range", (lo, lo + rng.randint(0, 3))),
        ]
    )
    nodes[node_index] = node._replace(**{field: value})
    return Graph(nodes, graph.outputs)


def test_a_changed_circuit_is_accepted_only_if_it_is_still_equal():
    rng, outcomes = random.Random(0), Counter()
    for _ in range(2 * CASE_COUNT):
        a, b, lines = compile_with_certificate(rng.randrange(len(SOURCES)))
        a, b = (mutate_graph(a, rng), b) if rng.random() < 0.25 else (a, mutate_graph(b, rng))
        outcomes[accepted := get_verdict(a, b, lines) == []] += 1
        if accepted:
            assert_equivalent(a, b)
    assert outcomes[False] > outcomes[True] > CASE_COUNT // 20


def test_a_damaged_certificate_proves_no_wrong_circuit():
    rng = random.Random(1)
    for case in range(len(SOURCES)):
        a, b, lines = compile_with_certificate(case)
        for data in generate_mutations([b"".join(lines)], case, CASE_COUNT // 5):
            other = mutate_graph(b, rng)
            if get_verdict(a, other, data.splitlines()) == []:
                assert_equivalent(a, other)


def test_wrong_witness_proves_no_wrong_circuit():
    rng = random.Random(2)
    for _ in range(CASE_COUNT // 5):
        text, options = rng.choice(SOURCES)
        source = circuitc.parse(text)._graph
        *witnesses, last = pipeline.run_pipeline(source, options).final_state.witnesses
        wrong = mutate_graph(last.graph, rng)
        with suppress(ProofRejectedError):
            EquivalenceProver(source, wrong).prove_equivalence(
                [*witnesses, type(last)(wrong, last.old_to_new, last.required_intervals)]
            )
            assert_equivalent(source, wrong)


def generate_rule_application(rng, state):
    gates = [i for i, d in enumerate(state.definitions) if d.op > checker.REAL]
    window = [node for node in gates if rng.random() < 0.8]
    if rng.random() < 0.1:
        rng.shuffle(window)
    rule = rng.choice(["ramps", "curves", "table", "search", "hinges", "halves", "halves"])
    if rule == "halves":
        window = [node for node in window if state.definitions[node].op == checker.LINEAR]
    if rule not in ("ramps", "curves"):
        return rule, window
    parts = [
        (node, rng.choice([None, 1, -1, Fraction(1, 2)])) for node in gates if rng.random() < 0.15
    ]
    parts = [(n, s) for n, s in parts if s or state.definitions[n].op != checker.LINEAR]
    return rule, window, parts, rng.sample(gates, min(len(gates), rng.choice([0, 0, 1, 2])))


def test_every_fact_from_a_random_step_is_true():
    """With any hints, a rule derives only true intervals and true affine relations."""
    accepted_counts = Counter()
    for seed in range(CASE_COUNT // 3):
        rng = random.Random(seed)
        graph = generate_irregular_graph(rng)
        real = Op.REAL if seed % 4 == 0 and len(graph.inputs) < 4 else Op.BIT
        nodes = [node._replace(declared_range=None, is_asserted=False) for node in graph]
        graph = Graph([nodes[0]._replace(op=real), *nodes[1:]], graph.outputs)
        state = checker.Checker(to_checker_circuit(graph), to_checker_circuit(graph))
        ids = list(state.enter_nodes(0, len(nodes)))
        table = [
            [1, *map(to_checker_number, evaluate_nodes(graph, row))]
            for row in enumerate_inputs(graph)
        ]
        for _ in range(12):
            proof, node, other = (
                generate_rule_application(rng, state),
                rng.choice(ids),
                rng.choice(ids),
            )
            lo = rng.choice([min(row[node] for row in table), 0, 1])
            lo = checker.compute_enclosure(lo)[0] // 1
            with suppress(ProofRejectedError):
                if rng.random() < 0.5:
                    state.check_equality(
                        node, other, *rng.choice([(1, 0), (-1, 1), (0, 0), (0, 1)]), *proof
                    )
                elif proof[0] == "search":
                    state.check_bound(node, lo, lo + rng.randint(0, 2), *proof)
                else:
                    state.check_bound(node, -math.inf, math.inf, *proof)
                accepted_counts[proof[0]] += 1
        for node, row in itertools.product(ids, table):
            (lo, hi, denominator), (root, scale, offset) = (
                state.get_interval(node),
                state.find_root(node),
            )
            assert row[node] == scale * row[root] + offset, seed
            assert not (row[node] < lo or row[node] > hi), seed
            assert not denominator or (row[node] * denominator).denominator == 1, seed
    assert len(accepted_counts) == 6 and min(accepted_counts.values()) > CASE_COUNT // 100


def generate_hinge_circuit(rng):
    """Return a circuit of gates on a few shared integer sums, and of sums of those gates."""
    nodes = [Node(Op.BIT, label=f"x{i}") for i in range(4)]

    def add_node(op, weights, bias):
        fanins = tuple(sorted(weights))
        nodes.append(Node(op, fanins, tuple(map(weights.get, fanins)), bias))
        return len(nodes) - 1

    def choose_weights(candidates, count):
        return {x: rng.choice([-4, -2, -1, 1, 1, 2, 3]) for x in rng.sample(candidates, count)}

    for _ in range(3):
        axis = choose_weights(range(len(nodes)), rng.randint(1, 3))
        variants, operands = [axis], list(axis)
        if rng.random() < 0.7:
            variants.append({add_node(Op.LINEAR, axis, rng.randint(-2, 2)): 1})
        for _ in range(rng.randint(1, 4)):
            factor = rng.choice([-3, -1, 1, 1, 2])
            weights = {x: factor * weight for x, weight in rng.choice(variants).items()}
            operands.append(add_node(rng.choice([Op.STEP, Op.RELU]), weights, rng.randint(-5, 5)))
        add_node(Op.LINEAR, choose_weights(operands, rng.randint(2, len(operands))), 1)
    return Graph(nodes, [GraphOutput("y", len(nodes) - 1, False)])


def test_hinges_derives_only_true_facts_about_gates_on_shared_sums():
    outcomes = Counter()
    for seed in range(CASE_COUNT // 5):
        rng = random.Random(seed)
        graph = generate_hinge_circuit(rng)
        state = checker.Checker(to_checker_circuit(graph), to_checker_circuit(graph))
        ids = list(state.enter_nodes(0, len(graph)))[4:]
        table = [[1, *evaluate_nodes(graph, row)] for row in enumerate_inputs(graph)]
        for node in rng.choices(ids, k=30):
            window = [x for x in ids if rng.random() < 0.85]
            if rng.random() < 0.1:
                rng.shuffle(window)
            other, scale = rng.choice(ids), rng.choice([-2, -1, 1, 1])
            offset = table[0][node] - scale * table[0][other]
            with suppress(ProofRejectedError):
                state.check_equality(node, other, scale, offset, "hinges", window)
                assert all(row[node] == scale * row[other] + offset for row in table), seed
                outcomes["equal"] += node != other
            with suppress(ProofRejectedError):
                previous = state.get_interval(node)
                state.check_bound(node, -math.inf, math.inf, "hinges", window)
                lo, hi, _ = interval = state.get_interval(node)
                assert all(lo <= row[node] <= hi for row in table), seed
                outcomes["narrowed"] += interval != previous
    assert min(outcomes["equal"], outcomes["narrowed"]) > CASE_COUNT // 20


def test_version_1_lacks_the_rule_hinges():
    a, b = (
        circuitc.parse(f"input a, b\noutput y = {text}")._graph
        for text in ("2*a + 3*b >= 1", "relu(2*a + 3*b) - relu(2*a + 3*b - 1)")
    )
    last = len(a) + len(b)
    step = ["equal", last, 3, 1, 0, "hinges", [3, *range(6, last + 1)]]
    assert get_verdict(a, b, make_certificate(a, b, step)) == []
    assert "no rule 'hinges'" in get_verdict(a, b, make_certificate(a, b, step, version=1))


def test_mutation_tests_cover_both_uses_of_hinges():
    steps = [
        json.loads(line)
        for case in range(len(SOURCES))
        for line in compile_with_certificate(case)[2][1:]
    ]
    assert {step[0] for step in steps if "hinges" in step} == {"bound", "equal"}


def make_gate(weights, bias):
    inputs = [Node(Op.BIT, label=f"x{i}") for i in range(len(weights))]
    step = Node(Op.STEP, tuple(range(len(weights))), tuple(weights), bias)
    return Graph([*inputs, step], [GraphOutput("y", len(weights), True)])


def make_certificate(a, b, *steps, version=checker.VERSION):
    header = {"format": "circuitc-proof", "version": version, "nodes": [len(a), len(b)]}
    return [
        json.dumps(step).encode()
        for step in (header, ["a", len(a)], ["b", len(b)], *steps, ["end"])
    ]


def are_gates_proved_equal(a, b, rule):
    window = [] if rule == "halves" else [len(a), 2 * len(a)]
    steps = [
        ["equal", *pair, 1, 0, rule, window]
        for pair in itertools.permutations([len(a), 2 * len(a)])
    ]
    return get_verdict(a, b, make_certificate(a, b, *steps)) == []


@pytest.mark.parametrize("rule", ["ramps", "curves", "table", "halves", "search", "hinges"])
def test_no_rule_misses_one_input_in_2_to_the_70(rule):
    a, b = (make_gate([1 << i for i in range(70)], -bound) for bound in (3**43, 3**43 + 1))
    assert not are_gates_proved_equal(a, b, rule)


def test_halves_decides_gates_with_roots_exactly():
    rng, roots = random.Random(3), [circuitc.sqrt(n) for n in (1, 2, 3, 8)]
    outcomes = Counter()
    for _ in range(CASE_COUNT // 10):
        weights = [rng.choice(roots) * rng.choice([-2, -1, 1, 2]) for _ in range(5)]
        bias = -sum(weight for weight in weights if rng.random() < 0.5)  # a tie
        approximations = [
            checker.compute_enclosure(to_checker_number(x * 64))[0] // 1 for x in (*weights, bias)
        ]
        a, b = (
            make_gate(weights, bias),
            make_gate(approximations[:-1], approximations[-1] + rng.choice([0, 6])),
        )
        is_equivalent = all(
            evaluate_nodes(a, row)[-1] == evaluate_nodes(b, row)[-1] for row in enumerate_inputs(a)
        )
        assert are_gates_proved_equal(a, b, "halves") == is_equivalent
        outcomes[is_equivalent] += 1
    assert len(outcomes) == 2


def test_port_and_range_errors_name_their_cause():
    x, y = Node(Op.BIT, label="x"), [GraphOutput("y", 1, False)]
    a = Graph([x, Node(Op.RELU, (0,), (2,), -1)], y)

    def check_against(nodes, outputs=y, *steps, first=a):
        b = Graph(nodes, outputs)
        return get_verdict(first, b, make_certificate(first, b, *steps))

    assert check_against(a) == []
    assert "range of node 1 of B is unproved" in check_against(
        [x, a[1]._replace(declared_range=(0, 0))]
    )
    assert "no range of A" in check_against(
        [x, a[1]._replace(declared_range=(0, 0))], y, ["assume", 4]
    )
    assert "two outputs with the name 'y'" in check_against(a, y * 2)
    assert "outputs differ" in check_against(a, [])
    assert "inputs differ" in check_against(a, y, first=Graph([*a, Node(Op.BIT, label="z")], y))
    assert "A lacks the real input 'x'" in check_against([x._replace(op=Op.REAL), a[1]])
    assert "5 is not the index of one of the 5 preceding nodes" in check_against(
        a, y, ["linear", [5], [1], 0]
    )
    assert "nodes 2 and 1 by [0, 1], which is not within [0, 0]" in check_against(
        a, y, ["equal", 2, 1, 0, 0, "table", [2]]
    )
    real = Graph([x._replace(op=Op.REAL), a[1]], y)
    assert "too many values" in check_against(real, y, ["bound", 2, 0, 1, "table", [2]], first=real)


def test_truncated_certificate_is_rejected():
    a, b, lines = compile_with_certificate(0)
    data = b"".join(lines).rstrip()
    assert get_verdict(a, b, data.splitlines()) == []
    for end in range(0, len(data), 7):
        assert "truncated" in get_verdict(a, b, data[:end].splitlines())


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([["a", 10**18]], "no more nodes"),
        ([["bound", 71, 0, 0, "table", [71]]], "too many rows"),
        ([["bound", 71, 0, 0, "ramps", [71], [], [71] * 17]], "17 splits; the limit is 16"),
        ([["bound", 71, 0, 0, "unknown", []]], "no rule 'unknown'"),
        ([["linear", [1], ["1/0"], 0]], "not a number"),
        ([["linear", [1], [1.5], 0]], "must be an integer"),
        ([["linear", [True], [1], 0]], "True is not the index"),
        ([["linear", [1, 2], [1], 0]], "differ in length"),
        ([["bound", 71]], "not a valid step"),
        ([["bound", 71, 0, 0, "hinges"]], "malformed"),
        ([["bound", 1, 0, 0, "hinges", [1]]], "node 1 in the window is an input"),
        ([["relu", [1, 2], [1, 1], "-1/2"], ["bound", 143, 0, 2, "hinges", [143]]], "an integer"),
        ([{"a": 1}], "not a valid step"),
    ],
)
def test_invalid_step_is_rejected(steps, cause):
    a = make_gate([1] * 70, -35)
    assert cause in get_verdict(a, a, make_certificate(a, a, *steps))


@pytest.mark.parametrize("share", [0.0, -0.0, False, ""])
def test_no_float_gets_into_a_sum(share):
    """Adding 0.0 would round the weight to 0, and so make x0 a constant."""
    a = make_gate([1], -1)
    tiny = ["linear", [1], [f"1/{10**400}"], 0]
    bound = ["bound", 5, 0, 0, "ramps", [5], [[5, share]], []]
    assert "number" in get_verdict(a, a, make_certificate(a, a, tiny, bound))


def is_budget_exceeded(nodes, window_size, rule, *hints):
    """Add `nodes` from number 5 on, and return whether the last ones exceed a small budget."""
    a = to_checker_circuit(make_gate([1] * 3, -2))
    state = checker.Checker(a, a)
    list(state.enter_nodes(0, a.node_count))
    window = [state.define_node(op, *zip(*terms, strict=True), bias) for op, terms, bias in nodes]
    window = window[-window_size:]
    state.max_step_work = 1 << 15
    with pytest.raises(ProofRejectedError) as error:
        state.check_bound(window[-1], 2**999, 2**999, rule, window, *hints)
    return isinstance(error.value, checker.BudgetExceededError)


def test_long_numbers_and_wide_leaves_count_as_work():
    roots = [checker.parse_number(f"1 + sqrt({p})") for p in (2, 3, 5, 7, 11, 13, 17, 19)]
    chain = [(checker.LINEAR, [(4 + k, weight), (1, 1)], 0) for k, weight in enumerate(roots)]
    assert is_budget_exceeded(chain, 8, "ramps", [], [1, 2, 3, 4]) and not is_budget_exceeded(
        chain, 8, "ramps"
    )
    wide = checker.STEP, [(1, roots[0]), (2, roots[0] * 2**900)], -(2**900)
    assert is_budget_exceeded([wide], 1, "ramps")
    leaves = [(checker.RELU, [(1, 4000), (2, -k)], 0) for k in (1, 2, 3)]
    assert is_budget_exceeded([*leaves, (checker.LINEAR, [(5, 1), (6, 1), (7, 1)], 0)], 1, "table")


def test_the_checker_names_the_file_that_it_cannot_read(tmp_path, capsys):
    good, binary, missing = (str(tmp_path / name) for name in ("a.json", "b.onnx", "p"))
    circuitc.save(circuitc.parse("input x\noutput y = x"), good)
    (tmp_path / "b.onnx").write_bytes(b"\x08\xff" * 1000)
    for files, named in (([good, binary, good], binary), ([good, good, missing], missing)):
        assert checker.main(files) == 2
        message = capsys.readouterr().err
        assert message.startswith(f"error: {named}: ") and len(message) < 1000


def test_checker_runs_without_the_package(tmp_path, monkeypatch):
    # The last claim is false on one input. Disable the search for it, so that it stays assumed.
    monkeypatch.setattr("circuitc.proof.counterexample.search_counterexample", lambda *_: False)
    script = shutil.copy(checker.__file__, tmp_path)

    def get_exit_status(text, damage=lambda text: text):
        source = circuitc.parse(f"input x[60]\n{text}")
        circuitc.save(source, tmp_path / "a.json")
        circuitc.save(circuitc.compile(source, proof=tmp_path / "p"), tmp_path / "b.json")
        (tmp_path / "b.json").write_text(damage((tmp_path / "b.json").read_text()))
        command = [sys.executable, "-I", "-S", script, "a.json", "b.json", "p"]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert "Traceback" not in process.stderr
        return process.returncode

    text = "output y = bits(uint(x[:30]) + uint(x[30:])), z = sqrt(2)*x[0] + x[1]/3 >= 1"
    assert get_exit_status(text) == 0
    assert get_exit_status(text, lambda text: text.replace('"relu"', '"linear"', 1)) == 1
    assert get_exit_status(text, lambda text: text[:-20]) == 2
    assert get_exit_status(f"output y = bit(x[0] + (uint(x) == {3**37}))") == 3


def test_the_manuals_certificate_is_accepted():
    page = (ROOT / "docs" / "reference" / "certificates.md").read_text(encoding="utf-8")
    lines = page.split("```text\n")[1].split("```")[0].encode().splitlines()
    texts = "a + b >= 1", "1 - relu(1 - a - b)"
    a, b = (circuitc.parse(f"input a, b\noutput y = {text}")._graph for text in texts)
    assert get_verdict(a, b, lines) == []


def test_error_message_abbreviates_a_bound_too_long_to_print():
    a = make_gate([1, 1], -1)
    step = ["bound", 3, "9" * 5000, None, "table", [3]]
    message = get_verdict(a, a, make_certificate(a, a, step))
    assert "node 3 by [0, 1], which is not within [a number of 16610 bits, inf]" in message


def test_real_input_range_is_the_input_domain_and_not_a_claim(tmp_path, capsys):
    source = circuitc.parse("input real x\noutput y = within(x, 0, 9) >= 4")
    paths = [str(tmp_path / name) for name in ("a.json", "b.json", "proof")]
    report = circuitc.compile_report(source, proof=paths[2])
    circuitc.save(source, paths[0])
    circuitc.save(report.circuit, paths[1])
    assert report.proved
    result = run_cli("check", *paths, "--json")
    assert (result.exit_status, result.json["proved"], result.json["claims"]) == (0, True, [])
    assert result.json["input_domain"] == {"x": ["0", "9"]}
    assert "equal within the input domain of A" in run_cli("check", *paths).stdout
    assert checker.main(paths) == 0
    assert "on the input domain of A (integers 'x' in [0, 9])" in capsys.readouterr().out


def make_identity(op, declared_range):
    node = Node(op, label="x")._replace(declared_range=declared_range)
    return Graph([node], [GraphOutput("y", 0, False)])


@pytest.mark.parametrize(
    ("range_a", "range_b", "is_accepted"),
    [
        ((0, 9), (0, 9), True),
        ((0, 9), (-1, 10), True),
        ((0, 9), None, True),
        ((0, 9), (0, 8), False),
        ((0, 9), (1, 9), False),
        (None, (0, 9), False),
    ],
)
def test_input_range_of_b_must_contain_the_domain_of_a(range_a, range_b, is_accepted):
    a, b = make_identity(Op.REAL, range_a), make_identity(Op.REAL, range_b)
    steps = [["assume", 1]] if range_a else []
    verdict = get_verdict(a, b, make_certificate(a, b, *steps))
    if is_accepted:
        assert verdict == []
    else:
        assert "range of node 0 of B is unproved" in verdict
    assert "no range of A" in get_verdict(a, b, make_certificate(a, b, *steps, ["assume", 2]))


def test_bit_input_range_is_a_claim():
    a = make_identity(Op.BIT, (1, 1))
    assert get_verdict(a, a, make_certificate(a, a, ["assume", 1])) == ["x"]
