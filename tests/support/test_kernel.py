"""The two modes of a kernel, its data structures, and the choice between the modes."""

import importlib
import os
import platform
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import circuitc
from circuitc.support.columns import (
    SparseRows,
    SparseVector,
    VectorTable,
    append_row,
    intern_vector,
    load_row,
    normalize_vector,
)
from circuitc.support.kernel import Kernel, force_execution_mode
from circuitc.support.kernel_cache import hash_kernel_sources
from circuitc.support.kernel_state import Struct, append_slice

MAX_INT64 = 2**63 - 1


class Arithmetic(Struct):
    operation: int
    operands: list[int]
    results: list[int]


def apply_operation(state: Arithmetic) -> None:
    left, right = state.operands[0], state.operands[1]
    if state.operation == 0:
        left += right
    elif state.operation == 1:
        left -= right
    elif state.operation == 2:
        left *= right
    else:
        left = state.operands[right]
    state.results.append(-left)


class Interning(Struct):
    rows: SparseRows
    normalized_rows: SparseRows
    ids: list[int]
    vector: SparseVector
    table: VectorTable


def intern_rows(state: Interning) -> None:
    for row in range(len(state.rows.offsets) - 1):
        load_row(state.vector, state.rows, row)
        normalize_vector(state.vector)
        append_row(state.normalized_rows, state.vector)
        state.ids.append(intern_vector(state.table, (row % 2, 0, 0, 0), state.vector))


ARITHMETIC_KERNEL, INTERNING_KERNEL = Kernel(apply_operation, 0, 0), Kernel(intern_rows, 0, 0)


def test_compiled_arithmetic_is_exact_at_the_edge_of_int64():
    magnitudes = [
        0,
        1,
        2,
        2**31 - 1,
        2**31,
        3037000499,
        3037000500,
        2**62,
        MAX_INT64 - 1,
        MAX_INT64,
        2**63,
        2**64,
    ]
    values = [*magnitudes, *(-magnitude for magnitude in magnitudes)]
    with force_execution_mode("compiled"):
        for left in values:
            for right in values:
                for operation, expected in enumerate([left + right, left - right, left * right]):
                    state = Arithmetic(operation=operation, operands=[left, right])
                    results = ARITHMETIC_KERNEL.run(state, 1).results
                    assert [int(result) for result in results] == [-expected]
                    fits_int64 = max(abs(left), abs(right), abs(expected)) <= MAX_INT64
                    assert isinstance(results, np.ndarray) == fits_int64


@pytest.mark.parametrize("index", [2, -1, 2**40])
def test_compiled_kernel_checks_indices(index):
    with force_execution_mode("compiled"), pytest.raises(IndexError):
        ARITHMETIC_KERNEL.run(Arithmetic(operation=3, operands=[0, index]), 1)


class Slicing(Struct):
    source: bytearray
    target: bytearray
    start: int
    stop: int


def copy_bytes(state: Slicing) -> None:
    append_slice(state.target, state.source, state.start, state.stop)
    state.target.append(state.source[0])


def test_compiled_kernel_copies_only_slices_within_the_source():
    kernel = Kernel(copy_bytes, 0, 0)
    with force_execution_mode("compiled"):
        result = kernel.run(Slicing(source=b"\xffabc", target=b"x", start=1, stop=4), 1)
        assert result.target.tobytes() == b"xabc\xff"
        for start, stop in (0, 5), (-1, 2), (3, 2):
            with pytest.raises(IndexError):
                kernel.run(Slicing(source=b"abcd", start=start, stop=stop), 1)


@pytest.mark.parametrize("mode", ["interpreted", "compiled"])
def test_vectors_are_normalized_and_interned(mode):
    rng, rows = random.Random(0), SparseRows()
    expected_pairs, expected_ids, ids = [], [], {}
    for row in range(3000):
        length = rng.choice([0, 1, 2, 3, 100])
        keys = [rng.randint(-length, length) << 55 for _ in range(length)]
        values = [rng.choice([-1, 0, 1, 2**50]) for _ in range(length)]
        append_row(rows, SparseVector(keys=keys, values=values))
        totals = Counter()
        for key, value in zip(keys, values, strict=True):
            totals[key] += value
        pairs = sorted(pair for pair in totals.items() if pair[1])
        expected_pairs += pairs
        expected_ids.append(ids.setdefault((row % 2, *pairs), len(ids)))
    with force_execution_mode(mode):
        result = INTERNING_KERNEL.run(Interning(rows=rows), 1)
    assert isinstance(result.ids, np.ndarray) == (mode == "compiled")
    assert list(result.ids) == expected_ids
    normalized = result.normalized_rows
    assert list(zip(normalized.keys, normalized.values, strict=True)) == expected_pairs


def test_second_large_run_fills_the_cache_and_later_runs_need_no_numba(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "doubling.py").write_text(
        "import sys\n"
        "from circuitc.support.kernel import Kernel, Struct\n"
        "class State(Struct):\n"
        "    values: list[int]\n"
        "def double_value(state: State) -> None:\n"
        "    state.values[0] *= 2\n"
        "def run_kernel(item_count):\n"
        "    values = Kernel(double_value, 1e-6, 10).run(State(values=[21]), item_count).values\n"
        "    print(values[0], type(values).__name__, 'numba' in sys.modules)\n"
    )

    def run_process(item_count):
        command = [sys.executable, "-c", f"import doubling; doubling.run_kernel({item_count})"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert run_process(10**4) == ["42", "list", "False"]
    assert run_process(2 * 10**6) == ["42", "list", "False"]
    assert run_process(2 * 10**6) == ["42", "ndarray", "True"]
    assert run_process(2 * 10**6) == ["42", "ndarray", "False"]
    (cache_file,) = tmp_path.rglob("*.kernel")
    os.truncate(cache_file, 100)
    assert run_process(10**8) == ["42", "ndarray", "True"]
    assert run_process(2 * 10**6) == ["42", "ndarray", "False"]


def add_constant(state: Arithmetic) -> None:
    state.results.append(MAX_INT64)


def test_cache_key_depends_on_global_constants_and_on_the_processor(monkeypatch):
    compute_key = hash_kernel_sources.__wrapped__
    keys = [compute_key(add_constant), compute_key(add_constant)]
    monkeypatch.setitem(globals(), "MAX_INT64", 0)
    keys.append(compute_key(add_constant))
    monkeypatch.setattr(platform, "machine", lambda: "other")
    keys.append(compute_key(add_constant))
    assert keys[0] == keys[1] and len(set(keys)) == 3


@pytest.mark.parametrize("item_bits", [32, 64])
def test_every_kernel_of_the_package_compiles_and_links(item_bits):
    """Most inputs never reach the 64-bit variants. A cold cache compiles each of them here."""
    package, kernels = Path(circuitc.__file__).parent, set()
    for path in package.rglob("*.py"):
        if " = Kernel(" in path.read_text("utf-8"):
            name = ".".join(path.relative_to(package.parent).with_suffix("").parts)
            values = vars(importlib.import_module(name)).values()
            kernels.update(value for value in values if isinstance(value, Kernel))
    assert len(kernels) >= 17
    with force_execution_mode("compiled"):
        assert all(kernel._load_code(item_bits, 0) for kernel in kernels)
