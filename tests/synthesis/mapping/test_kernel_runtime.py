"""The mapper's kernels run from cached object files, on arrays in place."""

import subprocess
import sys

import numpy as np
import pytest
from helpers import EXAMPLES

from circuitc.synthesis.mapping.kernels.runtime import define_lazy_constant, jit_helper, jit_kernel

SQUARES = define_lazy_constant(lambda: np.arange(10) ** 2)


@jit_helper
def look_up_square(index):
    return SQUARES[index]


@jit_kernel
def add_square(matrix, index):
    matrix[-1, 1] += look_up_square(index)
    return index < 0, matrix[-1, 1], matrix.shape[0] / 2


def test_kernel_updates_arrays_and_returns_mixed_tuple():
    matrix = np.ones((3, 2), np.int32)
    assert add_square(matrix, -1) == (True, 82, 1.5)
    run_kernel = add_square.bind_arguments(matrix, 2)
    assert [run_kernel(), run_kernel()] == [(False, 86, 1.5), (False, 90, 1.5)]
    assert matrix.tolist() == [[1, 1], [1, 1], [1, 90]]
    assert add_square(np.full((1, 2), 1 << 40), 3) == (False, (1 << 40) + 9, 0.5)


def test_kernel_rejects_strided_array():
    with pytest.raises(TypeError, match="not C-contiguous"):
        add_square(np.ones((3, 2), np.int32).T, 0)


def test_mapping_with_cached_kernels_does_not_import_numba():
    code = "import circuitc, sys; circuitc.compile(circuitc.load(sys.argv[1], params={'n': 4}), "
    code += "optimize='size'); print('numba' in sys.modules)"
    command = [sys.executable, "-c", code, EXAMPLES / "ripple_adder.circ"]
    subprocess.run(command, check=True, capture_output=True)
    assert subprocess.run(command, check=True, capture_output=True).stdout.strip() == b"False"
