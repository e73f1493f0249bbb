"""Depth budgets on the product network, which rebuild it in its blocks form."""

from fractions import Fraction
from math import prod

import pytest
from helpers import EXAMPLES, run_cli

import circuitc
from circuitc import sqrt
from circuitc.driver.frontier import FrontierJob, run_search_job
from circuitc.ir.graph import Op
from circuitc.passes.pass_manager import CompileOptions

CONSTANTS = {
    "prime roots": [(1, sqrt(p)) for p in (2, 3, 5, 7, 11)],
    "integers": [(1, 2), (3, 1), (2, 5), (1, 1), (2, 2)],
    "mixed": [(1, 2), (1, 3), (1, sqrt(2)), (Fraction(1, 3), 1), (sqrt(8), 1 + sqrt(3))],
    "zeros": [(1, 2), (0, sqrt(3)), (sqrt(2), 0), (1, 5), (0, 1)],
    "unit equal to an input": [(Fraction(1, 2),) * 2, (sqrt(8), 2), (3, 0), (1, 1), (1, 2)],
    "equal pairs": [(Fraction(1, 2), Fraction(1, 2))] * 3 + [(1, sqrt(2))] * 2,
}


@pytest.mark.parametrize("name", CONSTANTS)
@pytest.mark.parametrize(("source_depth", "max_depth"), [(6, 3), (3, 4)])
def test_depth_budget_rebuilds_a_product_with_a_proof(name, source_depth, max_depth):
    constants = CONSTANTS[name]
    source = circuitc.product(constants=constants, depth=source_depth)
    report = circuitc.compile_report(source, max_depth=max_depth)
    assert report.proved
    stats = report.circuit.stats()
    assert stats.depth <= max_depth
    assert stats.gates <= circuitc.product(constants=constants, depth=max_depth).stats().gates
    for x in range(32):
        expected = prod(pair[x >> i & 1] for i, pair in enumerate(constants))
        assert report.circuit.run(x=x)["p"] == expected


def test_frontier_of_a_product_written_in_the_language():
    source = circuitc.load(EXAMPLES / "prime_product.circ", params={"n": 6})
    [comparison] = circuitc.compare([source], pareto=True)
    points = [(point.depth, point.gates) for point in comparison.frontier]
    assert points == [(2, 65), (3, 17), (4, 13), (7, 12)]
    assert all(point.proved for point in comparison.frontier)


@pytest.mark.parametrize(("n", "depth", "flags"), [(48, 17, ()), (16, 9, ("--layered",))])
def test_certificate_of_a_rebuilt_product_checks(n, depth, flags, tmp_path, monkeypatch):
    """With 48 factors, big-M exceeds the 2^128 to which the checker resolves square roots."""
    monkeypatch.chdir(tmp_path)
    run_cli("product", "-n", n, "-o", "chain.json")
    options = ("--max-depth", depth, *flags, "--proof", "blocks.proof")
    assert run_cli("compile", "chain.json", *options, "-o", "blocks.json").exit_status == 0
    assert circuitc.load("blocks.json").stats().depth <= depth
    assert run_cli("check", "chain.json", "blocks.json", "blocks.proof").exit_status == 0


def test_pure_candidates_of_a_product_have_no_relu():
    source = circuitc.product(constants=[(1, 2), (3, 1), (2, 3)])
    options = CompileOptions(to_threshold=True, threshold_only=True)
    candidates = run_search_job(source._graph, options, FrontierJob(None))
    assert candidates
    assert not any(Op.RELU in point.result.final_state.graph.ops for point in candidates)


def test_rebuilt_product_keeps_its_ports_and_precondition():
    source = circuitc.parse("""input u, x[4]
        assume(not all(x))
        a = 1
        for i in [2, 0, 3, 1] { a = relu(a - 99*x[i]) + relu(sqrt(prime(i + 1))*a - 99*(1 - x[i])) }
        output value = a""")
    network = circuitc.compile(source, max_depth=3)
    assert (network.inputs, network.outputs) == (source.inputs, source.outputs)
    assert all(network.run(u=1, x=x) == source.run(u=1, x=x) for x in range(15))
    with pytest.raises(circuitc.InputError, match="precondition"):
        network.run(u=0, x=15)


@pytest.mark.parametrize(
    "step",
    [
        "relu(a - 3*x[i]) + relu(sqrt(prime(i + 1))*a - 3*(1 - x[i]))",
        "relu(a - 99*x[i]) + relu(sqrt(prime(i + 1))*a - 99*(1 - x[i]) + 1)",
        "relu(a - 99*x[i % 2]) + relu(sqrt(prime(i + 1))*a - 99*(1 - x[i % 2]))",
    ],
    ids=["small big-M", "bias", "repeated input"],
)
def test_network_that_only_resembles_a_product_is_not_rebuilt(step):
    text = f"input x[4]\na = 1\nfor i in range(4) {{ a = {step} }}\noutput p = a"
    with pytest.raises(circuitc.BudgetError):
        circuitc.compile(circuitc.parse(text), max_depth=3, check=False)
