"""Conversion of a circuit to an AIG with population counters, for bit-slicing."""

import threading
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq
from numpy.typing import NDArray

from circuitc.arithmetic import normalize_number
from circuitc.ir.graph import Graph
from circuitc.logic.aig import FALSE, Aig
from circuitc.logic.bit_blaster import BitBlaster
from circuitc.logic.words import BinaryWord
from circuitc.simulation.bit_planes import BitPlanes
from circuitc.support.garbage_collection import pause_gc
from circuitc.support.progress import track_progress

MIN_COUNTER_INPUTS, MAX_COUNTER_INPUTS = 12, 240
_COUNTER_DIGIT = (FALSE, FALSE)


class CounterAig(Aig):
    """An AIG in which a long column of a sum is one counter instead of a tree of full adders.

    `counters[v]` lists the input literals of a counter. Its digits are the variables from v upward,
    whose entries in `and_gates` are pairs of FALSE.

    The AIG grows when further nodes are requested, so threads hold `lock` to extend or read it.
    """

    def __init__(self, input_count: int) -> None:
        super().__init__(input_count)
        self.counters: dict[int, list[int]] = {}
        self.lock = threading.Lock()

    def get_fanins(self, variable: int) -> tuple[int, int] | None:
        pair = super().get_fanins(variable)
        return None if pair == _COUNTER_DIGIT else pair

    def reduce_column(self, columns: list[list[int]], position: int) -> Sequence[int]:
        while len(column := columns[position]) >= MIN_COUNTER_INPUTS:
            columns[position] = []
            counter_count = -(-len(column) // MAX_COUNTER_INPUTS)
            for start, end in pairwise(
                len(column) * k // counter_count for k in range(counter_count + 1)
            ):
                first_variable = 1 + self.input_count + len(self.and_gates)
                width = (end - start).bit_length()
                self.counters[first_variable] = column[start:end]
                self.and_gates += [_COUNTER_DIGIT] * width
                for digit, target_column in enumerate(columns[position : position + width]):
                    target_column.append(2 * (first_variable + digit))
        return super().reduce_column(columns, position)


class SimulationLogic(NamedTuple):
    """The logic of the selected nodes.

    `literals` lists the digits of `words`, then the range violation literal if `has_assertions`.
    """

    aig: CounterAig
    words: list[BinaryWord]
    literals: list[int]
    has_assertions: bool

    @property
    def is_boolean(self) -> bool:
        return all((len(w.literals), w.offset, w.denominator) == (1, 0, 1) for w in self.words)


@pause_gc()
def blast_if_boolean(graph: Graph) -> BitBlaster | None:
    """Bit-blast `graph`, or return None as soon as it turns out to be mostly arithmetic."""
    if graph.input_bounds:  # they may exclude 0 or 1
        return None
    aig = CounterAig(len(graph.inputs))
    blaster = BitBlaster(
        graph.with_bit_inputs(), aig, graph.declared_ranges.keys() - graph.asserted_nodes
    )
    input_literals = [aig.get_input_literal(position) for position in range(aig.input_count)]
    non_step_sums = blaster.encoder.non_step_sums
    for index in track_progress(
        blaster.add_nodes(input_literals), "Preparing the simulator", len(graph)
    ):
        if len(non_step_sums) > 16 + index // 32:
            return None
    return blaster


def extract_simulation_logic(blaster: BitBlaster, nodes: Sequence[int]) -> SimulationLogic:
    assert isinstance(blaster.aig, CounterAig)
    with blaster.aig.lock:
        words = [blaster.get_word(node) for node in nodes]
    literals = [literal for word in words for literal in word.literals]
    violations = [] if blaster.range_violation == FALSE else [blaster.range_violation]
    return SimulationLogic(blaster.aig, words, literals + violations, bool(violations))


def decode_word_values(
    word: BinaryWord,
    digits: BitPlanes,
    sample_count: int,
    to_bytes: Callable[[BitPlanes, int], NDArray],
) -> NDArray:
    """Return the exact value of `word` on each sample, from the planes of its `digits`."""
    magnitude = max(~word.offset, word.offset + (1 << len(digits)) - 1, 0)
    itemsize = 1 << (magnitude.bit_length() // 8).bit_length()
    parts = [
        to_bytes(digits[start : start + 8], sample_count)
        for start in range(0, max(1, len(digits)), 8)
    ]
    if itemsize <= 8:
        values = parts[0].astype(f"i{itemsize}")
        for position, part in enumerate(parts[1:], 1):
            values |= part.astype(values.dtype) << 8 * position
        values += word.offset
    else:
        rows = np.column_stack(parts)
        numbers = [int.from_bytes(row.tobytes(), "little") + word.offset for row in rows]
        values = np.array(numbers, dtype=object)
    return divide_array(values, word.denominator)


def divide_array(values: NDArray, denominator: int) -> NDArray:
    """Return the integers `values` divided exactly by `denominator`."""
    if denominator == 1:
        return values
    return np.array(
        [normalize_number(mpq(value, denominator)) for value in values.tolist()], dtype=object
    )
