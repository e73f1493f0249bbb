"""`compare --pareto`, and the options that `compare` shares with `compile`."""

import csv
from itertools import pairwise
from types import SimpleNamespace

import pytest
from helpers import EXAMPLES, run_cli

import circuitc
from circuitc.driver import frontier as frontier_search
from circuitc.support import deadline

PARITY = EXAMPLES / "parity.circ"


def test_depth_budgets_reproduce_the_frontier():
    source = circuitc.load(PARITY, params={"n": 32})
    [comparison] = circuitc.compare([source], pareto=True, pure=True)
    frontier = comparison.frontier
    assert len(frontier) >= 3
    assert all(point.proved for point in frontier)
    assert all(a.depth < b.depth and a.gates > b.gates for a, b in pairwise(frontier))
    for max_depth in range(frontier[0].depth, frontier[-1].depth + 2):
        expected = [point for point in frontier if point.depth <= max_depth][-1]
        network = circuitc.compile(source, pure=True, max_depth=max_depth)
        assert network.stats() == expected.circuit.stats()


def test_worker_processes_find_the_same_frontier():
    source = circuitc.load(PARITY, params={"n": 12})
    [serial] = circuitc.compare([source], pareto=True)
    [parallel] = circuitc.compare([source], pareto=True, time_limit=3600)
    assert len(serial.frontier) > 1
    assert [point.circuit.stats() for point in parallel.frontier] == [
        point.circuit.stats() for point in serial.frontier
    ]
    assert all(point.proved for point in parallel.frontier)


def test_frontier_is_written_as_json_table_and_plot(tmp_path):
    table, plot = tmp_path / "frontier.csv", tmp_path / "frontier.svg"
    arguments = ("compare", PARITY, "--sweep", "n=8,16", "--pure", "--pareto")
    rows = run_cli(*arguments, "--json", "-o", table, "--plot", plot).json["rows"]
    points = [point for row in rows for point in row["frontier"]]
    assert points[0] == {"depth": 2, "gates": 5, "wires": 44, "weight_bits": 2}
    with table.open() as file:
        assert [int(row["gates"]) for row in csv.DictReader(file)] == [p["gates"] for p in points]
    assert "parity.circ, n=16" in plot.read_text()
    run_cli(*arguments, "-o", tmp_path / "frontier.tex")
    assert (tmp_path / "frontier.tex").read_text().count(r"\\") == len(points) + 1


def test_expired_time_limit_is_undecided():
    result = run_cli("compare", PARITY, "--pareto", "--time-limit", 0, "--json")
    [row] = result.json["rows"]
    assert (result.exit_status, row["frontier"], row["timed_out"]) == (3, [], True)


def test_time_limit_that_expires_during_the_search_keeps_the_proved_points(monkeypatch):
    """A fake clock stands still until the first proof has ended, and then passes the limit."""
    clock, is_acceptable = SimpleNamespace(seconds=0), frontier_search.is_acceptable

    def expire_after_proof(*arguments):
        clock.seconds = 61
        return is_acceptable(*arguments)

    monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    monkeypatch.setattr(frontier_search, "is_acceptable", expire_after_proof)
    source = circuitc.load(PARITY, params={"n": 12})
    [comparison] = circuitc.compare([source], pareto=True, time_limit=60)
    assert comparison.timed_out and comparison.frontier
    for point in comparison.frontier:
        assert point.proved and circuitc.verify(source, point.circuit)


def test_compare_takes_compile_options_and_a_grid_of_ranges():
    sweeps = ("--sweep", "n=4..6", "--sweep", "depth=1,2")
    rows = run_cli("compare", PARITY, *sweeps, "--pure", "--max-depth", 2, "--json").json["rows"]
    assert [tuple(row["params"].values()) for row in rows] == [
        (n, depth) for n in "456" for depth in "12"
    ]
    assert [row["result"]["gates"] for row in rows] == [3, 3, 3, 3, 4, 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--sweep", "n=8..2"), "rising range"),
        (("--sweep", "n=1/2..3"), "rising range"),
        (("--sweep", "n=1..1000000000"), "more than"),
        (("--time-limit", 5), "add --pareto"),
        (("--pareto", "--keep-labels"), "cannot keep labels"),
    ],
)
def test_invalid_comparison_is_rejected(arguments, message):
    result = run_cli("compare", PARITY, *arguments)
    assert result.exit_status == 2
    assert message in result.stderr
