"""Gates and levels of `compile --to threshold --optimize`, beside threABC's.

threABC's figures are read from corpus/baseline.csv. An output of ours that is a sum of several
signals counts as a gate and a level; as for threABC, an inverted output is free. Each result is
proved by `compile`, or else sampled. It is then written as AIGER for ABC's `cec`, with limited CPU
time. The table says what confirmed it. Seconds are the CPU time of the compile, with its proof and
with the kernels already cached.

The four circuits that threABC has no figures for are run only with the cap.
"""

import argparse
import csv
import resource
import signal
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from timing import get_shared_path, print_table

import circuitc
from circuitc.analysis.measures import compute_levels, compute_max_weight
from circuitc.ir.graph import Op

OBJECTIVES = ("size", "depth")
MAX_WEIGHT = 255


class MappingMeasurement(NamedTuple):
    gates: int
    levels: int
    seconds: float
    check: str


def count_gates_and_levels(circuit):
    """Count an output that sums several signals as one more gate and level."""
    graph, levels = circuit._graph, compute_levels(circuit._graph).tolist()
    output_nodes = {output.node for output in graph.outputs}
    sum_outputs = {
        node
        for node in output_nodes
        if graph.ops[node] == Op.LINEAR and len(graph[node].fanins) > 1
    }
    return circuit.stats().gates + len(sum_outputs), max(
        levels[node] + (node in sum_outputs) for node in output_nodes
    )


def is_confirmed_by_abc(path, circuit, seconds):
    """Return whether ABC's `cec` proves equivalence within `seconds`. Exit if it refutes it."""
    with tempfile.TemporaryDirectory() as directory:
        result_path = Path(directory, "result.aig")
        circuitc.save(circuit, result_path)
        abc = subprocess.run(
            ["berkeley-abc", "-c", f'cec -n "{path}" "{result_path}"'],
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds)),
        )
    is_confirmed = "Networks are equivalent" in abc.stdout
    if not (is_confirmed or abc.returncode == -signal.SIGKILL or "undecided" in abc.stdout.lower()):
        raise SystemExit(f"{path}: ABC said\n{abc.stdout}{abc.stderr}")
    return is_confirmed


def measure_mapping(row, objective, max_weight, cec_seconds, effort="normal"):
    path = get_shared_path("corpus") / row["file"]
    source = circuitc.load(path)
    start = time.process_time()
    report = circuitc.compile_report(
        source, to="threshold", optimize=objective, max_weight=max_weight, effort=effort
    )
    seconds = time.process_time() - start
    if max_weight and compute_max_weight(report.circuit._graph) > max_weight:
        raise SystemExit(f"{path}: a weight exceeds max_weight={max_weight}")
    check = "proved" if report.proved else "sampled"
    if (
        cec_seconds
        and row["threabc_gates"]
        and is_confirmed_by_abc(path, report.circuit, cec_seconds)
    ):
        check += ", cec"
    return MappingMeasurement(*count_gates_and_levels(report.circuit), seconds, check)


def iter_table_rows(rows, jobs):
    """Yield a row per circuit, then the geometric means of the ratios to threABC."""
    ratios = []
    for row, circuit_jobs in zip(rows, jobs, strict=True):
        results = [job.result() for job in circuit_jobs]
        baseline = row["threabc_gates"], row["threabc_levels"]
        if baseline[0]:
            ratios.append([result[k] / int(baseline[k]) for result in results for k in (0, 1)])
        yield [
            Path(row["file"]).stem,
            " / ".join(baseline) if baseline[0] else "",
            *(
                cell
                for result in results
                for cell in (f"{result.gates} / {result.levels}", result.check)
            ),
            " / ".join(f"{result.seconds:.1f}" for result in results),
        ]
    if ratios:
        means = [f"{statistics.geometric_mean(column):.3f}" for column in zip(*ratios, strict=True)]
        cells = [cell for pair in batched(means, 2, strict=True) for cell in (" / ".join(pair), "")]
        yield [f"Ratio to threABC, {len(ratios)} circuits", "", *cells, ""]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="circuits to run, such as c432 (default: all)")
    parser.add_argument("--part", choices=["capped", "uncapped", "large"], action="append")
    parser.add_argument("--cec-seconds", type=int, default=30, help="0 leaves ABC out")
    parser.add_argument("--effort", choices=["normal", "high"], default="normal")
    parser.add_argument("--objective", choices=OBJECTIVES, help="default: both")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    with get_shared_path("corpus/baseline.csv").open() as file:
        rows = list(csv.DictReader(file))
    measure_mapping(rows[0], "size", MAX_WEIGHT, 0)  # compiles the kernels
    rows = [row for row in rows if not options.names or Path(row["file"]).stem in options.names]
    compared = [row for row in rows if row["threabc_gates"]]
    parts = {
        "capped": (compared, MAX_WEIGHT),
        "uncapped": (compared, None),
        "large": ([row for row in rows if row not in compared], MAX_WEIGHT),
    }
    objectives = [options.objective] if options.objective else OBJECTIVES
    result_columns = [title for objective in objectives for title in (f"`{objective}`", "Check")]
    header = ["Circuit", "threABC", *result_columns, "Seconds"]
    with ProcessPoolExecutor(options.jobs) as pool:
        for selected_rows, max_weight in map(parts.get, options.part or parts):
            jobs = [
                [
                    pool.submit(
                        measure_mapping,
                        row,
                        objective,
                        max_weight,
                        options.cec_seconds,
                        options.effort,
                    )
                    for objective in objectives
                ]
                for row in selected_rows
            ]
            if selected_rows:
                print(
                    "\nGates / levels, with",
                    f"weights up to {max_weight}:" if max_weight else "no cap:",
                )
                print_table(header, iter_table_rows(selected_rows, jobs))


if __name__ == "__main__":
    main()
