"""A network editor whose resubstitution is guided by simulation and validated by SAT."""

import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from circuitc.synthesis.mapping.gate_removal import GateRemover
from circuitc.synthesis.mapping.kernels.records import MAX_LEAVES
from circuitc.synthesis.mapping.kernels.runtime import allocate_aligned
from circuitc.synthesis.mapping.network import MappingObjective, NodeFunction, ThresholdNetwork
from circuitc.synthesis.mapping.transduction.kernels.cells import (
    CELL_DTYPE,
    EDGE_DTYPE,
    STALE,
    STATE_DTYPE,
    set_cell_function,
)
from circuitc.synthesis.mapping.transduction.kernels.circuit_solver import (
    MAX_CLAUSES,
    SEARCH_DTYPE,
    VARIABLE_DTYPE,
)
from circuitc.synthesis.mapping.transduction.kernels.fitting import PROGRAM_DTYPE
from circuitc.synthesis.mapping.transduction.kernels.miter import (
    MAX_MITER_CELLS,
    MAX_WINDOW_NODES,
    MITER_DTYPE,
)
from circuitc.synthesis.mapping.transduction.kernels.resubstitution import (
    FOUND_NEW,
    NOT_FOUND,
    REQUEST_DTYPE,
    find_resubstitution,
)
from circuitc.synthesis.mapping.transduction.kernels.simulation import (
    PATTERNS_PER_PLANE,
    PLANE_COUNT,
)
from circuitc.synthesis.mapping.transduction.proof import MiterEdit, create_provenance

_MAX_EXHAUSTIVE_INPUTS = (PLANE_COUNT * PATTERNS_PER_PLANE).bit_length() - 1
_RANDOM_PLANE_COUNT = 4
_INPUT_DENSITIES = (0.5, 0.5, 0.5, 0.5, 0.25, 0.75, 0.1, 0.9)  # Biased ones reach rare values.
_MAX_SUM_TERMS, _MAX_SUM_COST = 12, 40
# The work of Python for each request, and of the proof for each edit and each of its conflicts.
_REQUEST_WORK, _EDIT_PROOF_WORK, _CONFLICT_PROOF_WORK = 300, 20_000, 2000


class SearchLimits(NamedTuple):
    """The limits of one resubstitution. The last six are fields of REQUEST_DTYPE."""

    max_rewritten_fanouts: int
    max_added_terms: int
    max_added_cost: int
    pivots_per_term: int
    max_conflicts: int
    max_counterexamples: int
    max_window_nodes: int
    max_divisors: int
    fanout_cost: float
    cost_noise: float


class TransductionEditor(GateRemover):
    """An editor that mirrors the network in cells, and keeps its depth within `max_depth`.

    A `max_depth` of 0 is no limit. The caller sets `limits`.
    """

    limits: SearchLimits

    def __init__(
        self, network: ThresholdNetwork, objective: MappingObjective, max_depth: int
    ) -> None:
        input_count, candidate_cell = network.input_count, len(network) + 2 * MAX_MITER_CELLS
        self._is_exhaustive = input_count <= _MAX_EXHAUSTIVE_INPUTS
        capacities = np.full(candidate_cell + 1 + MAX_CLAUSES, MAX_LEAVES)
        capacities[: len(network)] = [max(MAX_LEAVES, len(f.terms)) for f in network.functions]
        self._cells = cells = np.zeros(len(capacities), CELL_DTYPE)
        cells["start"], cells["weight_scale"] = np.cumsum(capacities) - capacities, 1
        cells["is_output"][[literal >> 1 for literal in network.outputs]] = 1
        self.is_excluded_divisor = cells["is_excluded"]
        self._edges = edges = np.zeros(capacities.sum(), EDGE_DTYPE)
        values = allocate_aligned((candidate_cell + 2, PATTERNS_PER_PLANE), np.dtype(np.int32))
        values[0], values[1 : input_count + 1] = -1, self._generate_patterns(input_count)
        self._states = states = np.zeros(1, STATE_DTYPE)
        states["input_count"], states["candidate_cell"] = input_count, candidate_cell
        states["max_depth"], states["counts_readouts"] = max_depth, not objective.targets_relu
        states["is_exhaustive"] = self._is_exhaustive
        states["fixed_plane_count"] = _RANDOM_PLANE_COUNT
        if self._is_exhaustive:
            states["fixed_plane_count"] = max((1 << input_count) // PATTERNS_PER_PLANE, 1)
        self._requests, self._searches = np.zeros(1, REQUEST_DTYPE), np.zeros(1, SEARCH_DTYPE)
        miters, lists = np.zeros(2, MITER_DTYPE), np.zeros((6, len(cells)), np.int64)
        miters["first_cell"] = len(network), len(network) + MAX_MITER_CELLS
        self._miter, self._core = miters[1], lists[0]
        self._find_resubstitution = find_resubstitution.bind_arguments(
            *(self._requests, miters, allocate_aligned(1, PROGRAM_DTYPE)),
            *(self._searches, np.zeros(len(cells), VARIABLE_DTYPE), lists),
            *(states, cells, edges, values),
        )
        self._arguments = np.zeros(4 + 2 * capacities.max(), np.int64)
        self._set_cell_function = set_cell_function.bind_arguments(
            self._arguments, states, cells, edges
        )
        self.rng = random.Random(0)
        self._python_work, self._changed_nodes = 0, list[int]()
        self._miter_edits: list[MiterEdit] = []
        self._pending_edits: list[MiterEdit] = []
        super().__init__(network, objective)

    def _generate_patterns(self, input_count: int) -> NDArray[np.int32]:
        """Return the values of the inputs: all assignments in a random order, or a sample."""
        rng = np.random.RandomState(0)  # It yields the same stream in every NumPy version.
        shape = PATTERNS_PER_PLANE, PLANE_COUNT
        rows: Iterator[NDArray]
        if self._is_exhaustive:
            assignments = np.resize(rng.permutation(1 << input_count), shape[::-1]).T
            rows = (assignments >> index & 1 for index in range(input_count))
        else:
            densities = np.resize(_INPUT_DENSITIES, (PATTERNS_PER_PLANE, 1))
            rows = (rng.random_sample(shape) < densities for _ in range(input_count))
        words = [row @ (1 << np.arange(PLANE_COUNT)) for row in rows]
        return np.reshape(words, (input_count, PATTERNS_PER_PLANE)).astype(np.int32)

    @property
    def max_rewritten_fanouts(self) -> int:
        return self.limits.max_rewritten_fanouts

    @property
    def work(self) -> int:
        """The work so far, including an estimate for proving the committed edits."""
        return self._states["work"].item() + self._python_work

    def _set_function(self, node: int, function: NodeFunction) -> None:
        super()._set_function(node, function)
        is_gate, terms, bias = function
        arguments = node, is_gate, bias, len(terms), *terms, *terms.values()
        self._arguments[: len(arguments)] = arguments
        self._set_cell_function()

    def _read_function(self, cell: int) -> NodeFunction:
        start, size, bias, is_gate, *_ = self._cells.item(cell)
        terms = sorted(edge[:2] for edge in self._edges[start : start + size].tolist())
        return NodeFunction(bool(is_gate), dict(terms), bias)

    def commit_changes(self) -> None:
        super().commit_changes()
        for edit in self._pending_edits:
            self._python_work += _EDIT_PROOF_WORK + _CONFLICT_PROOF_WORK * edit.conflict_count
        self._miter_edits += self._pending_edits
        self._pending_edits.clear()
        self._changed_nodes.clear()

    def roll_back(self) -> None:
        super().roll_back()
        self._cells["version"][self._changed_nodes] = STALE
        self._pending_edits.clear()
        self._changed_nodes.clear()

    def list_fanouts(self, node: int) -> list[int]:
        return self.rng.sample(list(self.fanouts[node]), len(self.fanouts[node]))

    def try_resubstitute(self, node: int, is_gate: bool) -> bool:
        self._python_work += _REQUEST_WORK
        self._write_request(node, is_gate)
        result = self._find_resubstitution()
        if result == FOUND_NEW:
            function = self._read_function(self._states["candidate_cell"].item())
            miter = self._miter
            window = miter["nodes"][: miter["node_count"]]
            internal_nodes = window[miter["is_internal"][: len(window)] > 0].tolist()
            if not self._is_exhaustive:
                self._record_edit(function, window.tolist(), internal_nodes)
            self._cells["version"][internal_nodes] = STALE
            self._changed_nodes += internal_nodes
            self.replace_functions({node: function})
        return result != NOT_FOUND

    def _write_request(self, node: int, is_gate: bool) -> None:
        limits, max_weight = self.limits, self.objective.get_weight_limit()
        terms = self.functions[node].terms
        if is_gate:
            inlined_count = sum(
                len(self.functions[leaf].terms) for leaf in terms if self.is_excluded_divisor[leaf]
            )
            max_terms = min(len(terms) + inlined_count + limits.max_added_terms, MAX_LEAVES - 1)
            max_cost = 3 * sum(map(abs, terms.values())) + limits.max_added_cost
        else:
            max_terms, max_cost = _MAX_SUM_TERMS, _MAX_SUM_COST
            weights = (abs(self.functions[fanout].terms[node]) for fanout in self.fanouts[node])
            max_weight //= max(weights, default=1)
        if self._is_exhaustive:
            limits = limits._replace(max_window_nodes=MAX_WINDOW_NODES)
        max_pivots = limits.pivots_per_term * max_terms
        self._requests[0] = node, is_gate, max_weight, max_terms, max_pivots, max_cost, *limits[4:]

    def _record_edit(
        self, function: NodeFunction, window: list[int], internal_nodes: list[int]
    ) -> None:
        cells = range(self._miter["first_cell"], self._miter["output_cell"] + 1)
        core_size, conflict_count = self._searches[["core_size", "conflict_count"]].item()
        miter = {cell: self._read_function(cell) for cell in cells}
        core = [node for node in self._core[:core_size].tolist() if node not in miter]
        self._pending_edits.append(
            MiterEdit(function, window, internal_nodes, miter, core, conflict_count)
        )

    def build_network(self) -> ThresholdNetwork:
        """Return the edited network, whose provenance has a lemma that proves the edits so far."""
        network = super().build_network()
        assert network.provenance
        edits = None if self._is_exhaustive else self._miter_edits[:]
        network.provenance = create_provenance(network.provenance, self.functions[:], edits)
        return network
