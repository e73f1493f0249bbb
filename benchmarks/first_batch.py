"""The time of a new Simulator's first batches on SHA-256, which includes its preparation.

Each row runs in a new process, so it includes importing numba and loading the cached kernels. A
time is in CPU seconds on one thread, and is the minimum over several processes. The network is
either compiled in that process, or loaded from JSON, in which case the simulator must also check
its declared ranges. Neither step is timed.

    python benchmarks/first_batch.py
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from timing import EXAMPLES, measure_cpu_time, print_table

import circuitc

BATCH_COUNT = 3
PROCESS_COUNT = 3


def compile_sha256():
    return circuitc.compile(circuitc.load(EXAMPLES / "sha256.circ"), check=False)


def measure_batches(path, row_count):
    """Return the time of each batch, on the network at `path`, or a new one if `path` is None."""
    network = compile_sha256() if path is None else circuitc.load(path)
    rows = np.random.default_rng(0).integers(0, 2, (row_count, len(network.inputs)), np.uint8)
    simulator, creation_seconds = measure_cpu_time(circuitc.Simulator, network, threads=1)
    times = [measure_cpu_time(simulator.run, rows)[1] for _ in range(BATCH_COUNT)]
    times[0] += creation_seconds
    return times


def iter_table_rows(path):
    cases = ("Compiled", None, 4096), ("Compiled", None, 32768), ("From JSON", path, 32768)
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name, source, row_count in cases:
            times = [
                pool.submit(measure_batches, source, row_count).result()
                for _ in range(PROCESS_COUNT)
            ]
            yield name, f"{row_count:,}", *(f"{seconds:.3f}" for seconds in np.min(times, axis=0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        json_path = Path(directory, "sha256.json")
        circuitc.save(compile_sha256(), json_path)
        header = ["Network", "Rows", "First batch", "Second", "Third"]
        print_table(header, iter_table_rows(json_path))
