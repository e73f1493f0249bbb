"""Tests of `minimize` against known minima, planted circuits and exhaustive enumeration."""

import itertools
import random
import re
from dataclasses import replace

import numpy as np
import pytest
from helpers import EXAMPLES, ROOT, compute_truth_table, run_cli
from scipy.optimize import linprog

import circuitc
from circuitc.driver import initial_circuits
from circuitc.ir.graph import Op
from circuitc.logic.npn import enumerate_npn_class
from circuitc.solvers.linear_feasibility import solve_inequalities
from circuitc.support.deadline import Deadline
from circuitc.synthesis.exact import minimizer
from circuitc.synthesis.exact.problems import ReluSynthesisProblem
from circuitc.synthesis.exact.symmetry_breaking import enumerate_input_patterns


def make_parity_source(n):
    return f"input x[{n}]\noutput y = parity(x)"


def make_multiplexer_source(select_count):
    return f"input s[{select_count}], d[{2**select_count}]\noutput y = multiplex(s, d)"


ADDER = "input a[2], b[2]\noutput y = add(a, b)"


def minimize_and_check(text, to="threshold", depth=None):
    """Return the proved minimum gate count, after checking function, ports, depth and gate type."""
    source = circuitc.parse(f"import std\n{text}")
    result = circuitc.minimize(source, to=to, depth=depth, time_limit=None)
    result_graph = result.circuit._graph
    assert result.optimal and result.lower_bound == result.gates == result.circuit.stats().gates
    assert (result_graph.input_names, result_graph.output_names) == (source.inputs, source.outputs)
    assert compute_truth_table(result_graph) == compute_truth_table(source._graph)
    assert result.circuit.stats().depth <= (depth or 99)
    assert set(result_graph.ops) <= (
        {Op.BIT, Op.RELU, Op.LINEAR} if to == "relu" else {Op.BIT, Op.STEP}
    )
    return result.gates


@pytest.mark.parametrize(
    ("text", "any_depth", "two_levels"),
    [
        *(
            (make_parity_source(n), *sizes)
            for n, sizes in enumerate([(2, 2), (3, 3), (3, 3), (3, 4), (3, 4)], 3)
        ),
        (ADDER, 3, 4),
        (make_multiplexer_source(2), 4, 4),
    ],
)
def test_known_threshold_minima(text, any_depth, two_levels):
    assert (minimize_and_check(text), minimize_and_check(text, depth=2)) == (any_depth, two_levels)


@pytest.mark.parametrize(
    ("text", "units"),
    [
        (make_parity_source(3), 2),
        (make_parity_source(4), 3),
        (make_parity_source(5), 4),
        (ADDER, 3),
        (make_multiplexer_source(1), 1),
        (make_multiplexer_source(2), 3),
    ],
)
def test_known_minima_of_one_hidden_layer(text, units):
    assert minimize_and_check(text, "relu", 2) == units


def test_gates_that_compute_a_constant_are_removed():
    text = "input a, b\noutput y = a, z = (b - (a and b) + (a xor b) == 1) + b >= 3*a + 3"
    hidden = "input a\ng = 40*a - 2*(a == 1) - 3 == 1\noutput y = 1 - (g + 1 >= 0)"
    for source in text, hidden:
        report = circuitc.compile_report(circuitc.parse(source), optimize="size", pure=True)
        assert report.proved and report.circuit.stats().gates == minimize_and_check(source) == 1


def test_affine_output_needs_no_units():
    bits = enumerate_input_patterns(3).astype(np.int64)
    source = circuitc.parse("input x[3]\noutput y = x[0] + 2*x[1] - x[2]")._graph
    problem = ReluSynthesisProblem(
        source, range(3), bits, (bits @ [1, 2, -1])[None].astype(object), 2
    )
    result_graph = next(
        filter(
            None,
            minimizer._iter_search_steps(
                minimizer._race_searches(problem.iter_searches(2, Deadline(None)))
            ),
        )
    )
    assert Op.RELU not in result_graph.ops and compute_truth_table(
        result_graph
    ) == compute_truth_table(source)


def test_depth_saves_relu_units():
    assert minimize_and_check(make_parity_source(4), "relu") == 2


@pytest.mark.parametrize(
    ("outputs", "gates", "units"),
    [
        ("y = a, z = a", 0, 0),
        ("y = not a", 1, 0),
        ("y = 1, z = 0", 2, 0),
        ("y = a and b, z = b and a", 1, 1),
        ("y = a and b, z = not (a and b)", 2, 1),
        ("y = not (a xor b), z = not (a and b), w = not c", 3, 1),
        ("y = a + b - 2*(a and b)", 2, 1),
    ],
)
def test_minima_of_trivial_or_related_outputs(outputs, gates, units):
    text = f"input a, b, c\noutput {outputs}"
    assert (minimize_and_check(text), minimize_and_check(text, "relu")) == (gates, units)


def test_rational_outputs_and_units_as_outputs():
    assert (
        minimize_and_check(
            "input a, b, c, d\noutput y = (a and b)/3 + 10**30*(c or d) - c", "relu", 2
        )
        == 2
    )
    assert (
        minimize_and_check(
            "input a, b, c\noutput y = a and b, z = 2*(a and b), w = a - c", "relu", 1
        )
        == 2
    )


@pytest.mark.parametrize("to", ["threshold", "relu"])
def test_bounds_do_not_exceed_planted_circuit_size(to):
    """Few distinct weights create symmetries, which exercises symmetry breaking."""
    rng, sizes = random.Random(2), set()
    for _ in range(60 if to == "threshold" else 15):
        gate_count, lines = rng.choice([2, 3] if to == "threshold" else [1, 2]), ["input x[4]"]
        for k in range(gate_count):
            weight_choices = rng.choice([[1], [1, -1], [1, 2, -1, 0]])
            z = " + ".join(f"{rng.choice(weight_choices)}*x[{i}]" for i in range(4))
            z += "".join(f" + {rng.choice([-3, -2, 2, 3])}*g{j}" for j in range(k) if to != "relu")
            lines.append(f"g{k} = {'relu' if to == 'relu' else 'step'}({z} - {rng.randint(0, 2)})")
        if to == "relu":
            lines.append(
                "output y = " + " + ".join(f"{rng.choice([1, -2])}*g{k}" for k in range(gate_count))
            )
        else:
            second_output = f", z = g{rng.randrange(gate_count)}"
            lines.append(f"output y = g{gate_count - 1}{second_output if rng.randrange(2) else ''}")
        circuit = circuitc.parse("\n".join(lines))
        search = minimizer.GateCountMinimizer(
            circuit._graph,
            to != "relu",
            2 if to == "relu" else None,
            Deadline(None),
        )
        search.tighten_bounds([])
        assert search.lower_bound == search.upper_bound <= gate_count
        sizes.add(search.upper_bound)
    assert {1, 2} <= sizes


def test_the_published_table_agrees_with_enumeration():
    """Weights up to 5 give every threshold function of five bits, and so every pair of gates."""
    page = (ROOT / "docs/reference/minima-table.md").read_text(encoding="utf-8")
    rows = re.findall(r"(?m)^\| `(\w{4})` \| (\d+) \| (\d+) \|", page)
    assert len(rows) == 222 and sum(int(size) for _, size, _ in rows) == 65536
    chains = []
    for weights in itertools.combinations_with_replacement(range(6), 4):
        sums = enumerate_input_patterns(4) @ weights
        chains.append(np.unique((sums >= np.arange(22)[:, None]) @ (1 << np.arange(16))))
    one_gate_tables = np.array(
        sorted(
            set().union(*(enumerate_npn_class(int(t)) for t in np.unique(np.concatenate(chains))))
        )
    )
    assert len(one_gate_tables) == 1882
    is_two_gate_table = np.zeros(65536, dtype=bool)
    for chain in chains:
        is_two_gate_table[
            chain[:, None, None] & one_gate_tables | chain[:, None] & ~one_gate_tables
        ] = True
    for table, _, gates in rows:
        has_two_gate_circuit = is_two_gate_table[list(enumerate_npn_class(int(table, 16)))].any()
        assert min(int(gates), 3) == (
            1 if int(table, 16) in one_gate_tables else 2 if has_two_gate_circuit else 3
        )


def test_inequalities_against_scipy():
    rng, answers = np.random.default_rng(0), set()
    for scale in [1, 1000, 10**9] * 15:
        rows = rng.integers(-3, 4, (rng.integers(4, 16), 6)) * rng.integers(1, scale + 1, 6)
        point, denominator, conflict = solve_inequalities(rows)
        answers.add(bool(conflict))
        if conflict:
            conflict_rows = rows[conflict] / np.abs(rows).max(axis=0).clip(1)
            assert (
                linprog(
                    np.zeros(5), -conflict_rows[:, :-1], conflict_rows[:, -1], bounds=(None, None)
                ).status
                == 2
            )
        else:
            assert (
                denominator > 0
                and (rows.astype(object) @ np.array([*point, denominator], dtype=object)).min() >= 0
            )
    assert answers == {True, False}


def test_minimize_command_writes_circuit_or_reports_infeasibility(tmp_path):
    arguments = ("minimize", EXAMPLES / "parity.circ", "-Dn=5")
    result = run_cli(*arguments, "-o", tmp_path / "least.circ", "--json")
    assert result.exit_status == 0
    assert result.json | {"depth": 0} == {"gates": 3, "lower_bound": 3, "optimal": True, "depth": 0}
    assert (
        run_cli("verify", EXAMPLES / "parity.circ", tmp_path / "least.circ", "-Dn=5").exit_status
        == 0
    )
    for to in ("threshold", "relu"):
        depth_one_result = run_cli(
            *arguments, "--to", to, "--depth", "1", "-o", tmp_path / "none.circ"
        )
        assert (
            depth_one_result.exit_status == 1 and "no circuit of depth 1" in depth_one_result.stdout
        )
    assert not (tmp_path / "none.circ").exists()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("input a, b\noutput y = a + b", {}, "can be 2"),
        ("input a\noutput y = sqrt(2)*a", {"to": "relu"}, "rational values"),
        ("input real a\noutput y = a >= 1", {}, "Boolean inputs"),
        ("input a\noutput y = a", {"depth": 0}, "at least 1"),
        ("input a\noutput y = a", {"to": "nand"}, "cannot minimize"),
    ],
)
def test_unsupported_arguments_raise_errors(text, options, message):
    with pytest.raises(circuitc.CircuitError, match=message):
        circuitc.minimize(circuitc.parse(text), **options)


@pytest.mark.parametrize("to", ["threshold", "relu"])
def test_timeout_reports_both_bounds(to, tmp_path):
    source, output_path = (EXAMPLES / "parity.circ", "-Dn=24"), tmp_path / "found.json"
    result = run_cli(
        "minimize", *source, "--to", to, "--time-limit", "2", "-o", output_path, "--json"
    )
    assert result.exit_status == 3 and not result.json["optimal"]
    assert 1 <= result.json["lower_bound"] < result.json["gates"] == 5
    assert circuitc.load(output_path).stats().gates == 5


@pytest.mark.parametrize("to", ["threshold", "relu"])
def test_minimize_starts_from_the_high_effort_compile(to, monkeypatch):
    """The exact search and the mapping at normal effort are disabled, so only that one can win."""
    run_pipeline = initial_circuits.run_pipeline

    def map_only_at_high_effort(source, options, restructure):
        return run_pipeline(
            source, options if options.high_effort else replace(options, objective=None)
        )

    monkeypatch.setattr(initial_circuits, "run_pipeline", map_only_at_high_effort)
    monkeypatch.setattr(minimizer.GateCountMinimizer, "_interleave_searches", lambda *_: ())
    source = circuitc.parse("""input x[8]
        def vote(a, b, c) { return (a and b) or (b and c) or (a and c) }
        output y = vote(vote(x[0], x[1], x[2]), vote(x[3], x[4], x[5]), x[6] xor x[7])""")
    options = {"pure": True} if to == "threshold" else {}
    plain = circuitc.compile(source, **options).stats().gates
    high = circuitc.compile(source, effort="high", **options).stats().gates
    result = circuitc.minimize(source, to=to, time_limit=None)
    assert result.gates == result.circuit.stats().gates <= high < plain
    assert circuitc.verify(source, result.circuit)
