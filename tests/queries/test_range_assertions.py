"""Queries on circuits whose outputs rely on a range assertion outside their fan-in cones."""

import pytest

import circuitc
from circuitc import ClaimError, count, parse, robust, solve, verify

# Each circuit folds to a constant output because of an assertion that is false on some input.
FALSE_ASSERTIONS = {
    "folded": ("input a, b", "output y = bit(a + b) // 2"),
    "rare": ("input x[40]", "output y = bit(relu(sum(x) - 38)) // 2"),
    "fraction": ("input a, b", "output y = 2 * within((a + b) / 2, 0, 1) % 2"),
    "clamped": ("input x[4]\nassume(uint(x) < 10)", "output y = within(uint(x), 0, 8) == 9"),
    "real": ("input real x", "output y = bit(2 * (x >= 7)) // 2"),
    "real fraction": ("input real x", "output y = 2 * within(min(relu(x), 5), 0, 5) % 2"),
}


@pytest.mark.parametrize("name", FALSE_ASSERTIONS)
def test_false_assertion_outside_the_output_cone_raises(name):
    inputs, output = FALSE_ASSERTIONS[name]
    circuit, constant = parse(f"{inputs}\n{output}"), parse(f"{inputs}\noutput y = 0")
    for pair in (circuit, constant), (constant, circuit), (circuit, circuit):
        with pytest.raises(ClaimError):
            verify(*pair)
    for query in [solve] if "real" in name else [solve, count]:
        with pytest.raises(ClaimError):
            query(circuit)


@pytest.mark.parametrize("text", ["bits(bit(a + b), 2)[1]", "within(a + b, 0, 0)", "f(a, b) // 2"])
def test_run_and_compile_check_an_assertion_that_was_folded_away(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f.circ").write_text("input a, b\noutput y = bit(a + b)")
    circuit = parse(f'input a, b\nf = circuit("f.circ")\noutput y = {text}')
    assert circuit.run(a=0, b=0) == {"y": 0}
    with pytest.raises(ClaimError):
        circuit.run(a=1, b=1)
    with pytest.raises(ClaimError):
        circuitc.compile(circuit)


def test_assertion_is_checked_after_a_json_round_trip(tmp_path):
    path = tmp_path / "folded.json"
    circuitc.save(parse("input a, b\ns = bit(a + b)\noutput s = s\noutput y = s // 2"), path)
    with pytest.raises(ClaimError):
        solve(circuitc.load(path), port="y")


def test_assertion_is_checked_only_on_the_covered_inputs():
    circuit = parse("input a, b\noutput y = bit(a + b) // 2")
    assert solve(circuit, given={"a": 0}).found is False
    assert count(circuit, given={"a": 0}).count == 0
    circuit = parse("input real x\noutput y = bit(2 * (x >= 7)) // 2")
    assert verify(circuit, parse("input real x\noutput y = 0"), box=(0, 6)).equivalent
    assert verify(circuit, parse("input real x\nassume(x < 7)\noutput y = 0")).equivalent


def test_robust_checks_assertions_within_the_distance():
    circuit = parse("input x[6]\noutput y = [1, 2 * (within(sum(x), 0, 2) // 3)]")
    assert robust(circuit, {"x": 0}, within=2).robust
    for within in 3, None:
        with pytest.raises(ClaimError):
            robust(circuit, {"x": 0}, within=within)
    circuit = parse("input real x\noutput y = [1, 2 * (bit(2 * (x >= 7)) // 2)]")
    assert robust(circuit, {"x": 0}, within=6).robust
    with pytest.raises(ClaimError):
        robust(circuit, {"x": 0}, within=7)


def test_unchecked_assertion_leaves_the_query_undecided():
    inputs, output = FALSE_ASSERTIONS["rare"]
    circuit = parse(f"{inputs}\n{output}")
    assert verify(circuit, circuit, time_limit=0).equivalent is None
    assert solve(circuit, time_limit=0).found is None
    result = count(circuit, time_limit=0)
    assert (result.count, result.lower_bound, result.upper_bound) == (None, 0, 2**40)
