"""`effort="high"`."""

import pytest
from helpers import get_shared_path, run_cli

import circuitc
from circuitc.synthesis.mapping.transduction import search

# At high effort, the mapping with the fewest gates is not the best start for the later passes.
CIRCUIT_THAT_SHRINKS_AFTER_MAPPING = """
input x[8]
s0 = bit((x[7] and x[6]) + (not x[7] and x[6]))
s1 = (x[4] and x[0]) or (x[5] and (not x[3]))
s2 = (x[5] and s1) or (not x[5] and x[3])
s3 = s2 and (not x[0])
s4 = (s2 and x[3]) or (x[7] and s2)
s5 = (not s4) xor s3
s6 = 2*(not s1) - (not s0) + 3*x[2] + (not s5) >= 3
s7 = s6 or s4
s8 = 2*x[4] - s0 + 3*x[5] + x[1] >= 3
s9 = s2 or x[3]
s10 = (s4 and (not s8)) or (not s4 and (not s7))
s11 = ((not x[7]) and (not s2)) or (not (not x[7]) and (not x[5]))
s13 = s3 or x[2]
s14 = s5 + (not s13) + (not s4) >= 2
s16 = 2*s13 - (not s9) + 3*s14 + s13 >= 3
s17 = ((not s13) and s7) or (not (not s13) and s14)
s18 = bit((s17 and s13) + (not s17 and x[6]))
s19 = (s17 and s9) or (s13 and (not s10))
s20 = s8 and (not s5)
s25 = s18 or s5
s26 = 2*s25 - s16 + 3*(not s14) + s6 >= 3
s27 = 2*s19 - s16 + 3*s26 + (not s11) >= 3
output y0 = not s20
output y1 = s19
output y2 = s27
"""
# Only the sweep of normal effort reaches its best network of depth 4.
CIRCUIT_WITH_DIVERGING_SWEEPS = """
input x[18]
s1 = x[15] and x[0]
s2 = (not x[14]) or x[8]
s4 = (not x[15]) or x[5]
s6 = x[16] + x[12] + (not s2) >= 2
s7 = s4 or (not x[5])
s8 = 2*s1 - s7 + 3*s2 + x[4] >= 3
s11 = (not s1) xor x[14]
output y1 = not s11
output y2 = (not s8) xor s6
"""


def test_high_effort_is_smaller_proved_and_repeatable(tmp_path):
    path = get_shared_path("corpus/epfl/int2float.aig")
    source, options = circuitc.load(path), {"to": "threshold", "max_weight": 255}
    normal = circuitc.compile(source, optimize="size", **options)
    report = circuitc.compile_report(source, effort="high", **options)
    assert report.proved and report.exhaustive
    assert report.circuit.stats().gates < normal.stats().gates
    circuitc.save(report.circuit, tmp_path / "first.json")
    flags = ["--to", "threshold", "--max-weight", "255", "--effort", "high", "-o"]
    assert run_cli("compile", path, *flags, tmp_path / "second.json").exit_status == 0
    assert (tmp_path / "first.json").read_bytes() == (tmp_path / "second.json").read_bytes()


@pytest.mark.parametrize("options", [{"optimize": "depth"}, {"max_depth": 3}])
def test_high_effort_keeps_the_depth(options):
    source = circuitc.parse(
        "input x[6]\noutput y = (x[0] and x[1] or x[2]) xor (x[3] or x[4] and x[5])"
    )
    normal = circuitc.compile(source, **options).stats()
    high = circuitc.compile(source, effort="high", **options).stats()
    assert high.depth <= options.get("max_depth", normal.depth)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CIRCUIT_THAT_SHRINKS_AFTER_MAPPING, {"optimize": "size", "max_weight": 2}),
        (CIRCUIT_WITH_DIVERGING_SWEEPS, {"max_depth": 4}),
    ],
    ids=["size", "max_depth"],
)
def test_high_effort_has_no_more_gates_than_normal_effort(text, options, monkeypatch):
    monkeypatch.setattr(search, "_BASE_WORK", 2_000_000)
    monkeypatch.setattr(search, "_WORK_PER_GATE", 100_000)
    source = circuitc.parse(text)
    report = circuitc.compile_report(source, effort="high", **options)
    assert report.proved
    assert report.circuit.stats().gates <= circuitc.compile(source, **options).stats().gates


def test_unknown_effort_is_rejected():
    with pytest.raises(circuitc.InputError, match="normal or high"):
        circuitc.compile(circuitc.parse("input a\noutput y = a"), effort="max")
