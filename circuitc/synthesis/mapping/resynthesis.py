"""A network editor that resubstitutes nodes with the resynthesis kernel."""

from array import array
from typing import Any, NamedTuple

import numpy as np

from circuitc.support.budget import Budget
from circuitc.synthesis.mapping.kernels import windows
from circuitc.synthesis.mapping.kernels.counterexample_search import SEARCH_DTYPE
from circuitc.synthesis.mapping.kernels.records import MAX_KERNEL_WEIGHT, MAX_LEAVES
from circuitc.synthesis.mapping.kernels.resynthesis import REQUEST_DTYPE, find_resubstitution
from circuitc.synthesis.mapping.kernels.runtime import allocate_aligned
from circuitc.synthesis.mapping.kernels.simplex import LINEAR_PROGRAM_DTYPE
from circuitc.synthesis.mapping.kernels.simulation import VALUES_SHAPE
from circuitc.synthesis.mapping.network import (
    MappingObjective,
    NetworkEdit,
    NodeFunction,
    ThresholdNetwork,
)
from circuitc.synthesis.mapping.network_editor import NetworkEditor

_MAX_WEIGHT_SUM = MAX_LEAVES * MAX_KERNEL_WEIGHT  # per cell, so that its sum fits 32 bits
_SCALAR_CELL_FIELDS = "size", "bias", "is_gate", "reference_count", "weight_scale"
# The size of a cell and the offsets of its terms, in 32-bit words.
_CELL_WORDS = windows.CELL_DTYPE.itemsize // 4
_CELL_FIELDS: Any = windows.CELL_DTYPE.fields
_LEAVES_OFFSET, _WEIGHTS_OFFSET = _CELL_FIELDS["leaves"][1] // 4, _CELL_FIELDS["weights"][1] // 4


class WindowLimits(NamedTuple):
    """The maximum number of leaves and of all nodes in a window."""

    max_leaves: int
    max_nodes: int


class ResynthesisEditor(NetworkEditor):
    """An editor that mirrors node functions in cell records for the kernel.

    The kernel treats a node that is too large for a cell as an input. The caller sets `levels` and
    `is_excluded_divisor`, which restrict the divisors.
    """

    def __init__(
        self,
        network: ThresholdNetwork,
        objective: MappingObjective,
        window_limits: WindowLimits,
        budget: Budget,
    ) -> None:
        # the last cell receives the kernel's result
        cells = np.zeros(len(network) + 1, windows.CELL_DTYPE)
        cells["weight_scale"] = 1
        cells["reference_count"][[literal >> 1 for literal in network.outputs]] = 1
        self.levels, self.is_excluded_divisor = cells["level"], cells["is_excluded"]
        # A memoryview accesses one item twice as fast as an array.
        self._columns = {name: cells[name].data for name in _SCALAR_CELL_FIELDS}
        self._cell_words = cells.view(np.int32).data
        super().__init__(network, objective)
        self._effort = budget
        self._pending_edits: list[NetworkEdit] = []
        requests = np.zeros(1, REQUEST_DTYPE)
        requests["max_leaves"], requests["max_nodes"] = window_limits
        self._request = {
            name: requests[name].reshape(-1).data for name in REQUEST_DTYPE.names or ()
        }
        fanout_offsets = np.cumsum([0, *map(len, self.fanouts)])
        fanouts = np.array(
            [node for node_fanouts in self.fanouts for node in node_fanouts], np.int32
        )
        scratch = (
            allocate_aligned(1, windows.WINDOW_DTYPE),
            allocate_aligned(VALUES_SHAPE, np.dtype(np.int8)),
            allocate_aligned(1, LINEAR_PROGRAM_DTYPE),
            np.zeros(1, SEARCH_DTYPE),
        )
        self._find_resubstitution = find_resubstitution.bind_arguments(
            requests, cells, fanout_offsets, fanouts, *scratch
        )
        self._window = {
            name: scratch[0][name].reshape(-1).data
            for name in ("members", "member_count", "leaf_count")
        }

    def _set_function(self, node: int, function: NodeFunction) -> None:
        old, columns = self.functions[node], self._columns
        super()._set_function(node, function)
        is_gate, terms, bias = function
        reference_counts, weight_scales = columns["reference_count"], columns["weight_scale"]
        for leaf in old.terms:
            reference_counts[leaf] -= 1
        for leaf in terms:
            reference_counts[leaf] += 1
        fits_cell = len(terms) <= MAX_LEAVES and sum(map(abs, terms.values())) <= _MAX_WEIGHT_SUM
        size = len(terms) if fits_cell else 0
        columns["size"][node], columns["is_gate"][node] = size, is_gate
        if size:
            columns["bias"][node] = bias
            start = node * _CELL_WORDS + _LEAVES_OFFSET
            self._cell_words[start : start + size] = array("i", [*terms])
            start = node * _CELL_WORDS + _WEIGHTS_OFFSET
            self._cell_words[start : start + size] = array("i", [*terms.values()])
        if is_gate or not terms:
            weight_scales[node] = 1
        else:
            max_scale = max([abs(weight) * weight_scales[leaf] for leaf, weight in terms.items()])
            weight_scales[node] = min(max_scale, MAX_KERNEL_WEIGHT)

    def commit_changes(self) -> None:
        super().commit_changes()
        self.edits += self._pending_edits
        self._pending_edits.clear()

    def roll_back(self) -> None:
        super().roll_back()
        self._pending_edits.clear()

    def resynthesize_node(self, node: int, is_gate: bool, max_level: int) -> bool:
        """Try to resubstitute `node` as a gate or sum at `max_level` or below, and return success.

        The value of a gate may change on its observability don't-cares (ODCs).
        """
        columns, fanouts, request = self._columns, self.fanouts[node], self._request
        if not columns["size"][node]:
            return False
        max_weight = self.objective.get_weight_limit()
        if fanouts and not is_gate:
            max_weight //= max([abs(self.functions[fanout].terms[node]) for fanout in fanouts])
        odc_fanouts = self._get_odc_fanouts(node)
        request["odc_fanout_count"][0] = len(odc_fanouts)
        for index, fanout in enumerate(odc_fanouts):
            request["odc_fanouts"][index] = fanout
        request["root"][0] = node
        request["is_gate"][0] = is_gate
        request["max_weight"][0] = max_weight
        request["max_level"][0] = max_level - is_gate
        request["work"][0] = spent_work = self._effort.spent
        is_feasible = self._find_resubstitution()
        self._effort.spend_work(request["work"][0] - spent_work)
        if is_feasible:
            self._apply_candidate(node, is_gate, odc_fanouts if request["uses_odc"][0] else [])
        return is_feasible

    def _apply_candidate(self, node: int, is_gate: bool, odc_fanouts: list[int]) -> None:
        """Give `node` the function in the last cell, and record the edit if that changes it."""
        words, size = self._cell_words[-_CELL_WORDS:], self._columns["size"][-1]
        leaves = words[_LEAVES_OFFSET : _LEAVES_OFFSET + size]
        terms = dict(sorted(zip(leaves, words[_WEIGHTS_OFFSET:], strict=False)))
        function = NodeFunction(is_gate, terms, self._columns["bias"][-1])
        if function != self.functions[node]:
            window = self._window
            members = array("i", window["members"][: window["member_count"][0]].tolist())
            self._pending_edits.append(
                NetworkEdit(node, function, members, window["leaf_count"][0], odc_fanouts)
            )
        self.replace_functions({node: function})

    def _get_odc_fanouts(self, node: int) -> list[int]:
        """Return the fanouts of `node` if they are a few gates and it is no output, or else []."""
        fanouts, sizes = self.fanouts[node], self._columns["size"]
        if node in self.output_nodes or len(fanouts) > windows.MAX_ODC_FANOUTS:
            return []
        for fanout in fanouts:
            if not (self.functions[fanout].is_gate and sizes[fanout]):
                return []
        return list(fanouts)
