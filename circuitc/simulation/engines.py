"""The bit-slice and numeric engines, which switch from interpreters to JIT-compiled kernels.

Loading numba and building a kernel's bytecode take a second or more. As in the ski rental problem,
an engine pays that cost once its interpreter has used about as much time.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from circuitc.arithmetic import is_rational
from circuitc.ir.graph import Graph
from circuitc.logic.bit_blaster import BitBlaster
from circuitc.simulation import bit_planes
from circuitc.simulation.array_interpreter import RangeViolationError, ValueColumns, simulate_arrays
from circuitc.simulation.bit_planes import BitPlanes
from circuitc.simulation.bit_slice_interpreter import BitSliceInterpreter
from circuitc.simulation.counter_aig import decode_word_values, extract_simulation_logic
from circuitc.simulation.threads import compute_parallel_max
from circuitc.support.job_pool import count_local_cores

if TYPE_CHECKING:
    from circuitc.simulation.kernels.bit_slice_compiler import BitSliceBytecode
    from circuitc.simulation.kernels.lane_compiler import IntegerLaneSimulator

_MIN_LARGE_BATCH = 1024
# A smaller circuit is bit-blasted in about the time that it takes to load numba.
_MIN_DIRECT_NODES = 40_000
_DIRECT_SECONDS_PER_NODE = 1.2e-5  # about half of the time to prepare the bit-slice engine


class JitPolicy(NamedTuple):
    """When an engine switches to kernels. Times are estimates for the interpreter.

    Kernels are loaded after `jit_after_seconds` of total work, or for one large batch that would
    take `max_interpreted_batch_seconds`.
    """

    threads: int | None = None
    jit_after_seconds: float = 0.4
    max_interpreted_batch_seconds: float = math.inf


class _Engine:
    def __init__(self, policy: JitPolicy, lock: threading.Lock) -> None:
        self._policy = policy
        self._seconds_until_jit = policy.jit_after_seconds
        self._lock = lock

    @cached_property
    def _threads(self) -> int:
        return self._policy.threads or count_local_cores()

    def _should_use_kernel(
        self, sample_count: int, seconds_per_sample: float, overhead_samples: int
    ) -> bool:
        """Charge a batch to the interpreter's time budget, and return whether it is exhausted.

        The cost of a small batch affects only later batches.
        """
        previous_budget = self._seconds_until_jit
        self._seconds_until_jit -= seconds_per_sample * (sample_count + overhead_samples)
        if sample_count < _MIN_LARGE_BATCH:
            return previous_budget <= 0
        if seconds_per_sample * sample_count >= self._policy.max_interpreted_batch_seconds:
            self._seconds_until_jit = 0
        return self._seconds_until_jit <= 0


class DirectEngine:
    """An engine for the first batches of a large circuit on bits, which needs no preparation.

    It is over a hundred times slower than bit-slicing, so it runs only for a fraction of the time
    that bit-blasting the circuit takes.
    """

    def __init__(self, graph: Graph, policy: JitPolicy) -> None:
        self._graph, self._policy = graph, policy
        is_worthwhile = len(graph) >= _MIN_DIRECT_NODES and 0 < policy.jit_after_seconds < math.inf
        self._remaining_seconds = _DIRECT_SECONDS_PER_NODE * len(graph) if is_worthwhile else 0

    def try_run_rows(self, rows: NDArray[np.uint8], nodes: Sequence[int]) -> ValueColumns | None:
        """Return the exact values of `nodes` for `rows`, or None if another engine should."""
        graph, policy = self._graph, self._policy
        size = len(graph.fanins) + 4 * len(graph)
        seconds = 1e-10 * size * (len(rows) + 512)
        self._remaining_seconds -= seconds
        if self._remaining_seconds <= 0:
            return None
        if len(rows) >= _MIN_LARGE_BATCH and seconds >= policy.max_interpreted_batch_seconds:
            self._remaining_seconds = 0  # A second large batch shows that the simulator is reused.
        from circuitc.simulation.kernels.direct_evaluation import simulate_directly

        try:
            threads = policy.threads or count_local_cores()
            return simulate_directly(graph, rows, nodes, seconds, threads)
        except OverflowError:
            self._remaining_seconds = 0
            return None


class BitSliceEngine(_Engine):
    """A bit-slicing engine for a circuit that has been blasted into a `CounterAig`."""

    def __init__(self, blaster: BitBlaster, nodes: Sequence[int], policy: JitPolicy) -> None:
        self._logic = logic = extract_simulation_logic(blaster, nodes)
        super().__init__(policy, logic.aig.lock)
        self._port_count = logic.aig.input_count + len(logic.literals)
        self._gate_count = len(logic.aig.and_gates) + 4 * sum(map(len, logic.aig.counters.values()))
        self._program: BitSliceInterpreter | BitSliceBytecode | None = None
        self.is_boolean = logic.is_boolean

    def run_packed(self, planes: BitPlanes) -> BitPlanes:
        sample_count = 64 * planes.shape[1]
        return self._run_program(self._select_program(sample_count, 1), planes, sample_count)

    def run_rows(
        self, rows: NDArray[np.uint8], extra_columns: Sequence[NDArray[np.uint8]] = ()
    ) -> ValueColumns:
        """Return each node's exact values for `rows` extended by `extra_columns`.

        Raise NonBinaryInputError or RangeViolationError if an input is invalid.
        """
        sample_count, words = len(rows), self._logic.words
        program = self._select_program(sample_count, 10)
        if isinstance(program, BitSliceInterpreter):
            pack, unpack, to_bytes = (
                bit_planes.pack_planes,
                bit_planes.unpack_planes,
                bit_planes.planes_to_bytes,
            )
        else:
            from circuitc.simulation.kernels import packing

            pack = partial(packing.pack_planes, threads=self._threads)
            unpack = partial(packing.unpack_planes, threads=self._threads)
            to_bytes = packing.planes_to_bytes
        digits = self._run_program(
            program, bit_planes.append_planes(pack(rows), extra_columns), sample_count
        )
        if self.is_boolean:
            return unpack(digits, sample_count).view(np.int8).T
        digit_ranges = pairwise(accumulate((len(word.literals) for word in words), initial=0))
        return [
            decode_word_values(word, digits[start:end], sample_count, to_bytes)
            for word, (start, end) in zip(words, digit_ranges, strict=True)
        ]

    def _select_program(
        self, sample_count: int, port_cost: int
    ) -> BitSliceInterpreter | BitSliceBytecode:
        """Return the interpreter or the bytecode. `port_cost` is relative to one AND."""
        seconds_per_sample = 1e-10 * (self._gate_count + port_cost * self._port_count)
        with self._lock:
            is_compiled = not isinstance(self._program, BitSliceInterpreter | None)
            if not is_compiled and self._should_use_kernel(
                sample_count, seconds_per_sample, overhead_samples=1500
            ):
                from circuitc.simulation.kernels.bit_slice_compiler import BitSliceBytecode

                self._program = BitSliceBytecode(self._logic)
            elif self._program is None:
                self._program = BitSliceInterpreter(self._logic)
            return self._program

    def _run_program(
        self, program: BitSliceInterpreter | BitSliceBytecode, planes: BitPlanes, sample_count: int
    ) -> BitPlanes:
        """Run `program` on `planes`, then check and remove the range violation plane."""
        if isinstance(program, BitSliceInterpreter):
            result = program.run_planes(planes)
        else:
            result = program.run_planes(planes, self._threads)
        if not self._logic.has_assertions:
            return result
        if (sample := bit_planes.find_first_set_sample(result[-1], sample_count)) is not None:
            raise RangeViolationError(sample)
        return result[:-1]


class NumericEngine(_Engine):
    """An engine that stores one number per node and sample, for any circuit on any inputs."""

    def __init__(self, graph: Graph, nodes: Sequence[int], policy: JitPolicy) -> None:
        super().__init__(policy, threading.Lock())
        self._graph, self._nodes = graph, nodes
        self._is_rational = all(map(is_rational, graph.constants))
        self._lane_simulators: dict[tuple[int, int], IntegerLaneSimulator | None] = {}

    def run_rows(self, rows: NDArray) -> ValueColumns:
        """Return each node's exact values for `rows`."""
        if self._is_rational and rows.dtype.kind in "iu" and self._should_use_lanes(len(rows)):
            from circuitc.simulation.kernels.lane_compiler import (
                IntegerLaneSimulator,
                LaneOverflowError,
            )

            bounds = (
                _compute_rounded_bounds(rows, self._threads) if self._graph.real_inputs else (0, 1)
            )
            if simulator := self._lane_simulators.setdefault(
                bounds, IntegerLaneSimulator(self._graph, self._nodes, *bounds)
            ):
                try:
                    return simulator.run_rows(rows, self._threads)
                except LaneOverflowError:
                    self._lane_simulators[bounds] = None
        return simulate_arrays(self._graph, rows, self._nodes)

    def _should_use_lanes(self, sample_count: int) -> bool:
        size = len(self._graph.fanins) + 4 * len(self._graph)
        with self._lock:
            return self._should_use_kernel(sample_count, 4e-10 * size, overhead_samples=5000)


def _compute_rounded_bounds(rows: NDArray, threads: int) -> tuple[int, int]:
    """Return bounds on `rows`, rounded outward to powers of two so that batches share them."""
    max_negated = 0 if rows.dtype.kind == "u" else -int(rows.min(initial=0))
    max_value = max(1, compute_parallel_max(rows, threads))
    lo = -(1 << (max_negated - 1).bit_length()) if max_negated else 0
    return lo, (1 << max_value.bit_length()) - 1
