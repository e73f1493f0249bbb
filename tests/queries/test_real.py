"""Queries on real inputs, compared with brute force over linear regions in Python fractions."""

import csv
import itertools
import random
from fractions import Fraction

import numpy as np
import pytest
from gmpy2 import mpq
from helpers import get_shared_path, run_cli

import circuitc
from circuitc import Circuit, parse, robust, solve, verify
from circuitc.ir.graph import INPUT_OPS, Graph, GraphOutput, Node, Op
from circuitc.queries import equivalence, real
from circuitc.queries.conditions import make_conjunction, make_inequality, make_interval_condition
from circuitc.queries.real import pgd
from circuitc.queries.real.crown import CrownBounds
from circuitc.queries.real.float_network import FloatNetwork, round_coefficients
from circuitc.queries.real.query import RealQuery
from circuitc.simulation.exact import evaluate_nodes
from circuitc.support.deadline import Deadline

EPSILON = Fraction(1, 10**12)
BOX = "(assert (<= -1 X_0 1))\n(assert (<= -1 X_1 1))\n"


@pytest.fixture(params=["input_splitting", "relu_splitting", "region_enumeration"])
def engine(request, monkeypatch):
    """Disable all but one search of the portfolio."""
    monkeypatch.setattr(pgd, "_STEP_COUNT", 0)
    if request.param == "region_enumeration":
        monkeypatch.setattr(real, "is_within_float_range", lambda numbers: False)
    else:
        monkeypatch.setattr(real, "_MAX_ENUMERATED_GATES", -1)
        max_inputs = 99 if request.param == "input_splitting" else -1
        monkeypatch.setattr(real, "_MAX_INPUT_SPLITTING_INPUTS", max_inputs)
        monkeypatch.setattr(real, "_MAX_INPUTS_WITHOUT_PGD", max_inputs)


@pytest.fixture
def write_property(tmp_path):
    def write_vnnlib(assertions, inputs=2, outputs=2):
        names = [f"X_{k}" for k in range(inputs)] + [f"Y_{k}" for k in range(outputs)]
        path = tmp_path / "p.vnnlib"
        path.write_text("".join(f"(declare-const {name} Real)\n" for name in names) + assertions)
        return path

    return write_vnnlib


def generate_network(rng, ops=(Op.RELU,), inputs=2, gates=5, scale=1):
    """Return a random network with skip connections and weights that floats cannot represent."""
    nodes = [Node(Op.REAL, label=f"x[{k}]") for k in range(inputs)]
    for op in [rng.choice(ops) for _ in range(gates)] + [Op.LINEAR] * 2:
        fanins = sorted({len(nodes) - 1, *rng.sample(range(len(nodes)), min(3, len(nodes)))})
        weights = [mpq(rng.choice([-7, -2, -1, 1, 3, 5]), rng.choice([1, 3, 7])) for _ in fanins]
        bias = mpq(rng.randint(-3, 3), 3) * scale
        nodes.append(Node(op, tuple(fanins), tuple(weights), bias))
    return Graph(nodes, [GraphOutput(f"y[{k}]", len(nodes) - 2 + k, False) for k in range(2)])


def to_fraction(number):
    return Fraction(int(number.numerator), int(number.denominator))


def enumerate_regions(graph):
    """Yield each activation pattern's inequalities (form, is_strict) and output forms."""
    gates = [k for k, node in enumerate(graph) if node.op in (Op.RELU, Op.STEP)]
    unit = np.array([[Fraction(int(i == j)) for i in range(3)] for j in range(3)])
    for pattern in itertools.product((False, True), repeat=len(gates)):
        is_active, forms, inequalities = dict(zip(gates, pattern, strict=True)), [], []
        for k, node in enumerate(graph):
            z = sum(
                (forms[s] * to_fraction(w) for s, w in node.iter_terms()),
                unit[2] * to_fraction(node.bias),
            )
            if k in is_active:
                inequalities.append((z, False) if is_active[k] else (-z, True))
                z = (unit[2] if node.op == Op.STEP else z) * is_active[k]
            forms.append(unit[k] if node.op in INPUT_OPS else z)
        yield inequalities, [forms[output.node] for output in graph.outputs]


BOX_INEQUALITIES = [
    (np.array([a, b, Fraction(1)]), False) for a, b in ((1, 0), (-1, 0), (0, 1), (0, -1))
]


def is_feasible(inequalities):
    """Decide feasibility by Fourier-Motzkin elimination."""
    for k in range(2):
        lower_bounds, upper_bounds = (
            [t for t in inequalities if sign * t[0][k] > 0] for sign in (1, -1)
        )
        inequalities = [t for t in inequalities if not t[0][k]]
        inequalities += [
            (a * -b[k] + b * a[k], s or t) for a, s in lower_bounds for b, t in upper_bounds
        ]
    return all(form[2] > 0 if strict else form[2] >= 0 for form, strict in inequalities)


def compute_max_output(graph):
    """Return the maximum of the first output in the box, which is at a vertex of some region."""
    values = []
    for inequalities, (output, _) in enumerate_regions(graph):
        forms = [form for form, _ in inequalities + BOX_INEQUALITIES]
        if not is_feasible(inequalities + BOX_INEQUALITIES):
            continue
        for a, b in itertools.combinations(forms, 2):
            if det := Fraction(a[0] * b[1] - a[1] * b[0]):
                point = np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], det]) / det
                if all(form @ point >= 0 for form in forms):
                    values.append(output @ point)
    return max(values)


def format_smt_number(number):
    return f"(/ {number.numerator} {number.denominator})"


def test_thresholds_at_and_near_the_exact_maximum(engine, write_property):
    for seed in range(5):
        graph = generate_network(random.Random(seed))
        maximum = compute_max_output(graph)
        for sign, shift in itertools.product((">=", ">"), (-EPSILON, 0, EPSILON)):
            result = solve(
                Circuit(graph),
                write_property(BOX + f"(assert ({sign} Y_0 {format_smt_number(maximum + shift)}))"),
            )
            assert result.found is (shift < 0 or (shift == 0 and sign == ">="))
            if result:
                assert maximum + shift <= to_fraction(result.outputs["y"][0]) <= maximum
                assert max(map(abs, result.input["x"])) <= 1


@pytest.mark.parametrize("bounded", [True, False])
def test_steps_and_disjunctions_match_region_enumeration(engine, bounded, write_property):
    answers = []
    for seed in range(15):
        rng = random.Random(seed)
        graph, clauses = generate_network(rng, (Op.RELU, Op.STEP)), []
        text, box = (BOX, BOX_INEQUALITIES) if bounded else ("", [])
        for _ in range(3):
            clauses.append(
                [
                    [*rng.choices(range(-2, 3), k=2), rng.randint(0, 4), rng.random() < 0.5]
                    for _ in "ab"
                ]
            )
            operands = [
                f"({'>' if strict else '>='} (+ (* {a} Y_0) (* Y_1 {b})) {c})"
                for a, b, c, strict in clauses[-1]
            ]
            text += f"(assert (or {' '.join(operands)}))\n"
        one = np.array([0, 0, 1])
        expected = any(
            is_feasible(inequalities + box + [(y * a + z * b - one * c, s) for a, b, c, s in case])
            for inequalities, (y, z) in enumerate_regions(graph)
            if is_feasible(inequalities)
            for case in itertools.product(*clauses)
        )
        assert solve(Circuit(graph), write_property(text)).found is expected
        answers.append(expected)
    assert set(answers) == {True, False}


def test_bounds_hold_exactly_where_floats_cancel():
    """The boxes are so small, and the sums so large, that rounding dominates each bound."""
    for seed in range(30):
        rng = random.Random(seed)
        graph = generate_network(rng, (Op.RELU, Op.RELU, Op.LINEAR, Op.STEP), 3, 12, 10**9)
        point = [mpq(rng.randrange(-(10**9), 10**9)) for _ in range(3)]
        radius = rng.choice([0, 0, 10**9])
        box = [make_interval_condition(k, x - radius, x + radius) for k, x in enumerate(point)]
        query = RealQuery(
            graph, make_conjunction([*box, make_inequality([(len(graph) - 1, 1)])]), 1
        )
        net = FloatNetwork(query, round_coefficients(query))
        with np.errstate(all="ignore"):
            bounds = CrownBounds(
                net, *net.create_initial_bounds(query.disjuncts[0]), Deadline(None)
            )
            output_bounds = [
                bounds.compute_upper_bound([net.node_count - 1], np.array([[sign]])).max_value[0]
                for sign in (1, -1)
            ]
        for signs in itertools.product((-1, 1), repeat=3):
            row = query.disjuncts[0].clamp_point(
                [x + s * radius for x, s in zip(point, signs, strict=True)]
            )
            values = evaluate_nodes(query.nodes, row)
            assert -mpq(output_bounds[1]) <= values[-1] <= mpq(output_bounds[0])
            for k, node in enumerate(query.nodes[3:], 3):
                z = sum(values[source] * weight for source, weight in node.iter_terms()) + node.bias
                assert mpq(bounds.lo[0, k]) <= z <= mpq(bounds.hi[0, k])
        with np.errstate(all="ignore"):
            for _ in range(20):
                assert not bounds.is_infeasibility_certificate(
                    np.r_[0, 0, 0, [rng.gauss(0, 1) for _ in values[3:]]]
                )


def test_weights_that_floats_cannot_represent(write_property):
    for factor in "10**400", "10**-400", "sqrt(2)":
        net = parse(f"input real a, b\noutput y = [relu({factor} * a) - {factor} * abs(b), a]")
        assert (
            solve(net, write_property(BOX + "(assert (> Y_0 0))(assert (>= X_1 X_0))")).found
            is False
        )
        assert solve(net, write_property(BOX + "(assert (> Y_0 0))(assert (>= X_1 0.999))"))


def test_mixed_bit_and_real_inputs(engine, write_property):
    net = parse("input s\ninput real a\noutput y = [relu(a + 2 * s - 2), s]")
    result = solve(net, write_property(BOX + "(assert (>= Y_0 1))"))
    assert result.input == {"s": 1, "a": 1}
    assert solve(net, write_property(BOX + "(assert (> Y_0 0))(assert (< X_0 1))")).found is False


def test_a_disjunction_of_boxes_and_many_disjunctions(write_property, monkeypatch):
    monkeypatch.setattr(real, "_MAX_DISJUNCTS", 8)
    net = parse("input real x[5]\noutput y = sum(x)")
    corners = "".join(
        f"(assert (<= 0 X_{k} 1))(assert (or (= X_{k} 0) (= X_{k} 1)))" for k in range(5)
    )
    assert solve(net, write_property(corners + "(assert (= Y_0 5))", 5, 1)).input == {"x": [1] * 5}
    net = parse("input real a\noutput y = abs(a)")
    boxes = "(assert (or (and (>= X_0 1) (<= X_0 2)) (and (>= X_0 -5) (<= X_0 -4))))"
    assert solve(net, write_property(boxes + "(assert (< 2 Y_0 4))", 1, 1)).found is False
    assert solve(net, write_property(boxes + "(assert (< 2 Y_0 4.5))", 1, 1)).input["a"] <= -4


def build_sorting_network(pairs):
    lines = [
        f"t = [min(v[{i}], v[{j}]), max(v[{i}], v[{j}])]\nv[{i}] = t[0]\nv[{j}] = t[1]"
        for i, j in pairs
    ]
    return parse("input real x[4]\nv = x\n" + "\n".join(lines) + "\noutput y = v")


def test_verify_on_all_reals_and_in_a_box(write_property, monkeypatch):
    monkeypatch.setattr(equivalence, "_try_prove", lambda *arguments: None)
    a, b = (
        parse(f"input real a, b\noutput y = {y}") for y in ("max(a, b)", "(a + b + abs(a - b))/2")
    )
    assert (verify(a, b).equivalent, verify(a, b).method) == (True, "splitting")
    far = parse("input real a, b\noutput y = max(a, b) + relu(a - 10**30) / 10**30")
    assert verify(far, b).counterexample["a"] > 10**30
    assert verify(far, b, box=write_property(BOX + "(assert (>= Y_0 5))", 2, 1))
    best = build_sorting_network([(0, 1), (2, 3), (0, 2), (1, 3), (1, 2)])
    bubble = [(0, 1), (1, 2), (2, 3), (0, 1), (1, 2), (0, 1)]
    cube = write_property("".join(f"(assert (<= 0 X_{k} 1))" for k in range(4)), 4, 0)
    for box in None, cube:
        assert verify(best, build_sorting_network(bubble), box=box)
        verdict = verify(best, build_sorting_network(bubble[:-1]), box=box)
        assert verdict.outputs[0]["y"] == sorted(verdict.counterexample["x"])
        assert verdict.outputs[1]["y"] != verdict.outputs[0]["y"]


def test_verify_with_threshold_gates_on_reals():
    def parse_gate(text):
        return parse(f"input real a, b\noutput y = {text}")

    assert verify(parse_gate("max(a, b) >= 0"), parse_gate("a >= 0 or b >= 0"))
    verdict = verify(parse_gate("max(a, b) >= 0"), parse_gate("a > 0 or b >= 0"))
    assert verdict.counterexample["a"] == 0
    assert verify(parse_gate("a"), parse_gate("2 * a - 1/2"), boolean_outputs=True)


def test_robust_within_a_distance_of_real_inputs(write_property):
    net = parse("input real a, b\noutput y = [a - relu(b), 1/3, b - 5]")
    point = {"a": 1, "b": 0}
    # The first output is the class at a tie, which is reached at a distance of exactly 1/3.
    assert robust(net, point, within="1/3").robust is True
    result = robust(net, point, within=Fraction(1, 3) + EPSILON)
    assert (result.class_, result.robust, result.other_class) == (0, False, 1)
    assert max(abs(result.input[name] - point[name]) for name in point) <= Fraction(1, 3) + EPSILON
    assert (
        robust(net, point, within="1/2", box=write_property("(assert (<= X_1 0))")).robust is True
    )
    # The second loses that tie.
    assert robust(net, {"a": 0, "b": 0}, within="1/3").robust is False
    assert robust(net, {"a": 0, "b": 0}, within=Fraction(1, 3) - EPSILON).robust is True


def test_many_inputs_against_a_mixed_integer_program(write_property):
    from scipy.optimize import LinearConstraint, milp

    rng, n, width = np.random.default_rng(0), 40, 10
    first, second = rng.integers(-3, 4, (width, n)), rng.integers(-3, 4, width)
    builder = circuitc.Builder()
    x = builder.input("x", n, real=True)
    sums = [sum(int(w) * v for w, v in zip(row, x, strict=True)) for row in first]
    builder.output("y", sum(int(w) * builder.relu(z) for w, z in zip(second, sums, strict=True)))
    eye, big_m = np.eye(width), 3 * n
    rows = np.block(
        [[first, -eye, 0 * eye], [-first, eye, big_m * eye], [0 * first, eye, -big_m * eye]]
    )
    best = -milp(
        np.r_[np.zeros(n), -second, np.zeros(width)],
        constraints=LinearConstraint(rows, ub=np.repeat([0, big_m, 0], width)),
        integrality=np.repeat([0, 1], [n + width, width]),
        bounds=(np.repeat([-1, 0], [n, 2 * width]), np.repeat([1, big_m, 1], [n, width, width])),
        options={"mip_rel_gap": 0},
    ).fun
    box = "".join(f"(assert (<= -1 X_{k} 1))" for k in range(n))
    for shift in -0.01, 0.01:
        property_path = write_property(box + f"(assert (>= Y_0 {best + shift}))", n, 1)
        assert solve(builder.build(), property_path).found is (shift < 0)


def test_pgd_finds_a_witness_that_random_sampling_misses(monkeypatch):
    monkeypatch.setattr(real, "search_by_relu_splitting", lambda *arguments: iter(()))
    monkeypatch.setattr(real, "_MAX_ENUMERATED_GATES", -1)
    net = parse("input real x[60]\noutput y = [50, relu(sum(x[:30])) - min(0, sum(x[30:]) - 9)]")
    result = robust(net, {"x": [0] * 60}, within=1)
    assert result.other_class == 1 and max(map(abs, result.input["x"])) <= 1


def test_acas_xu_matches_vnn_comp_verdicts():
    directory = get_shared_path("corpus/networks/acasxu")
    with (directory / "verdicts.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 18
    for name, network_rows in itertools.groupby(rows, lambda row: row["network"]):
        net = circuitc.load(directory / f"{name}.onnx")
        for row in network_rows:
            result = solve(net, directory / f"property_{row['property']}.vnnlib")
            assert result.found is (row["verdict"] == "violated"), row


def test_commands_on_real_inputs(tmp_path, write_property):
    net, other = tmp_path / "net.circ", tmp_path / "other.circ"
    net.write_text("input real x[2]\noutput y = [relu(x[0] + x[1]), 1/3]")
    other.write_text("input real x[2]\noutput y = [min(2, relu(x[0] + x[1])), 1/3]")
    result = run_cli("solve", net, write_property(BOX + "(assert (>= Y_0 2))"), "--json")
    assert (result.exit_status, result.json["input"]) == (0, {"x": ["1", "1"]})
    result = run_cli("solve", net, path := write_property(BOX + "(assert (> Y_0 2))"), "--json")
    assert (result.exit_status, result.json["found"], result.json["input"]) == (1, False, None)
    assert run_cli("solve", net, path, "--time-limit", 0, "--json").json["found"] is None
    assert run_cli("verify", net, other).exit_status == 1
    assert f"equal within {path}" in run_cli("verify", net, other, "--box", path).stdout
    assert "equal on Boolean inputs" in run_cli("verify", net, other, "--boolean-inputs").stdout
    assert run_cli("verify", net, other, "--method", "sat").exit_status == 2
    assert run_cli("robust", net, "x=1,1", "--within", "0.5").exit_status == 0
    result = run_cli("robust", net, "x=1,1", "--within", "0.9", "--json")
    assert (result.exit_status, result.json["class"], result.json["robust"]) == (1, 0, False)
    assert "--within" in run_cli("robust", net, "x=1,1").stderr
    assert run_cli("robust", net, "x=1,1", "--within", 1, "--count").exit_status == 2
    assert run_cli("count", net).exit_status == 2
