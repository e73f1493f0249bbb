"""Turns the names that a `NameRecorder` has collected into the debug info of a graph."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, compress, islice, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from circuitc.arithmetic import Number
from circuitc.ir.columns import to_number_array
from circuitc.ir.debug_info import LazyDebugInfo
from circuitc.ir.debug_nodes import DebugNodes, NodeValues, mark_labeled_nodes, rebuild_debug_nodes
from circuitc.ir.graph import GATE_OPS, DebugInfo, Graph, Op, Role
from circuitc.ir.interned_column import LabelColumn, pack_strings
from circuitc.ir.labels import index_labels, mark_unique_hashes
from circuitc.ir.signal import LazySum, SymbolicSignal
from circuitc.ir.signal_names import LabelAssignment, NameEntries, NameRecorder

_MIN_BULK_SIGNALS = 8


class _NamedSignals:
    """The signals in `entries`, each with its own name, such as a[2], stored in arrays.

    A signal that is node i has the literal 2·i, and one that is 1 minus that node 2·i + 1. Any
    other has the literal -1, and is in `other_signals` by its index.
    """

    def __init__(self, entries: NameEntries) -> None:
        names, signals = entries.names, entries.values
        self.member_counts = array("i", [1]) * len(names)  # The number of signals of each entry.
        self.entry_names = self.names = pack_strings(names)
        if set(map(type, signals)) != {SymbolicSignal}:
            names, signals = [], []
            for entry, (name, value) in enumerate(zip(entries.names, entries.values, strict=True)):
                previous_count = len(names)
                _collect_members(name, value, entries.indices.get(entry), names, signals)
                self.member_counts[entry] = len(names) - previous_count
            self.names = pack_strings(names)
        self.literals = np.fromiter(map(_to_literal, signals), np.int64, len(signals))
        self.other_signals: dict[int, SymbolicSignal] = dict(
            compress(enumerate(signals), (self.literals < 0).data)
        )

    def get_signal(self, index: int) -> SymbolicSignal:
        if (literal := self.literals.item(index)) < 0:
            return self.other_signals[index]
        node, negation = divmod(literal, 2)
        return SymbolicSignal(node, 1 - 2 * negation, negation)


def _collect_members(
    name: str, value: Any, indices: range | None, names: list[str], signals: list[SymbolicSignal]
) -> None:
    """Append each signal in `value` to `signals`, and its name to `names`."""
    if type(value) is SymbolicSignal:
        names.append(name)
        signals.append(value)
    elif type(value) is list:
        for index, item in zip(indices or range(len(value)), value, strict=True):
            if type(item) is SymbolicSignal:
                names.append(f"{name}[{index}]")
                signals.append(item)
            elif type(item) is list:
                _collect_members(f"{name}[{index}]", item, None, names, signals)


def _to_literal(z: SymbolicSignal) -> int:
    if type(z.base) is int:
        if z.scale == 1 and z.offset == 0:
            return 2 * z.base
        if z.scale == -1 and z.offset == 1:
            return 2 * z.base + 1
    return -1


class RecordedDebugInfo(LazyDebugInfo):
    """The debug info for the nodes of a builder's `full_graph` that `is_live` selects."""

    def __init__(
        self,
        recorder: NameRecorder,
        full_graph: Graph,
        is_live: NDArray[np.bool_],
        output_signals: Sequence[SymbolicSignal],
    ) -> None:
        signals = _NamedSignals(recorder.entries)
        self._arguments = signals, full_graph.with_declared_ranges({}), is_live, output_signals
        self._names = signals.entry_names, signals.member_counts, signals.names
        self._other_labels: dict[int, str] = {}  # By signal, a label that differs from its name.

    def __getstate__(self) -> dict[str, Any]:
        return {
            **super().__getstate__(),
            "_names": self._names,
            "_other_labels": self._other_labels,
        }

    def get_label_assignment(self) -> LabelAssignment:
        """Return the labels that each name received, for a `PreservingNameRecorder`."""
        self()
        entry_names, member_counts, names = self._names
        pairs = ((name, self._other_labels.get(i, name)) for i, name in enumerate(names.tolist()))
        assignment = defaultdict(list)
        for name, member_count in zip(entry_names.tolist(), member_counts, strict=True):
            assignment[name].append(dict(islice(pairs, member_count)))
        return assignment

    def _compute_debug_info(self) -> DebugInfo:
        signals, full_graph, is_live, output_signals = self._arguments
        builder = _DebugNodeBuilder(full_graph, output_signals, signals)
        self._other_labels = builder.assign_labels()
        debug_nodes = builder.to_debug_nodes()
        del builder
        is_named = mark_labeled_nodes(full_graph, debug_nodes)
        is_named[: len(full_graph)] &= ~is_live & (full_graph.roles == Role.USER)
        nodes, scales, offsets = old_to_new = NodeValues(
            np.where(is_live, np.cumsum(is_live) - 1, -1),
            np.ones(len(full_graph), np.int64),
            np.zeros(len(full_graph), np.int64),
        )
        for output, z in zip(full_graph.outputs, output_signals, strict=True):
            # The builder replaced this complemented step by the opposite step.
            if type(z.base) is int and (z.scale, z.offset) == (-1, 1) and not is_live[z.base]:
                nodes[z.base], scales[z.base], offsets[z.base] = nodes[output.node], -1, 1
        copyable_ops = *GATE_OPS, Op.LINEAR
        debug_info = rebuild_debug_nodes(
            full_graph, debug_nodes, is_named, old_to_new, int(is_live.sum()), copyable_ops
        )
        del self._arguments
        return debug_info


class _DebugNodeBuilder:
    """Builds the debug nodes of a graph. Sums read their nested sums, which keeps them short."""

    def __init__(
        self, graph: Graph, output_signals: Sequence[SymbolicSignal], signals: _NamedSignals
    ) -> None:
        self._graph, self._first_index, self._signals = graph, len(graph), signals
        self._names: list[str] = signals.names.tolist()
        self._fanin_counts, self._fanins = array("q", [0]), array("i")
        self._weights: list[Number] = []
        self._biases: list[Number] = []
        self._labels: list[str | None] = []
        self._sum_nodes: dict[LazySum, int] = {}
        # Each label that a later name may equal, with its signal if it labels a debug node.
        self._labeled_signals: dict[str | None, SymbolicSignal | None] = dict.fromkeys(
            index_labels(graph, self._names)
        )
        self._serials: dict[str, int] = {}
        self._numbered_labels: dict[tuple[object, ...], str] = {}
        pairs = zip(graph.outputs, output_signals, strict=True)
        self._outputs = {output.name: (z, output.node) for output, z in pairs}

    def to_debug_nodes(self) -> DebugNodes:
        return DebugNodes(
            np.full(len(self._labels), Op.LINEAR, np.uint8),
            np.cumsum(self._fanin_counts),
            np.array(self._fanins),
            to_number_array(self._weights),
            to_number_array(self._biases),
            LabelColumn.from_items(self._labels),
        )

    def assign_labels(self) -> dict[int, str]:
        """Give each signal the label of a node with its value, which is its unique name.

        Return the labels that differ from the names, by the index of the signal.
        """
        is_plain, names, other_labels = self._mark_plain_signals(), self._names, {}
        bounds = [0, *(np.flatnonzero(np.diff(is_plain)) + 1).tolist(), len(names)]
        for start, stop in pairwise(bounds):
            if stop - start >= _MIN_BULK_SIGNALS and is_plain[start]:
                self._append_literals(self._signals.literals[start:stop], names[start:stop])
                continue
            for index in range(start, stop):
                label = self._assign_label(names[index], self._signals.get_signal(index))
                if label != names[index]:
                    other_labels[index] = label
        return other_labels

    def _mark_plain_signals(self) -> NDArray[np.bool_]:
        """Return a mask of literals that need a new node, and whose name no other label equals."""
        graph, literals, names = self._graph, self._signals.literals, self._names
        characters = "".join(names)
        if "(" in characters or "#" in characters:  # A name may equal a generated label.
            return np.zeros(len(names), bool)
        is_unique = mark_unique_hashes(chain(names, self._labeled_signals, self._outputs))
        is_plain = is_unique[: len(names)] & (literals >= 0)
        is_node = is_plain & (literals % 2 == 0)
        is_plain[is_node] = graph.roles[literals[is_node] // 2] == Role.GENERATED
        return is_plain

    def _append_literals(self, literals: NDArray[np.int64], labels: list[str]) -> None:
        nodes, negations = np.divmod(literals, 2)
        self._fanin_counts += array("q", [1]) * len(labels)
        self._fanins.frombytes(nodes.astype(np.intc).tobytes())
        self._weights += (1 - 2 * negations).tolist()
        self._biases += negations.tolist()
        self._labels += labels

    def _assign_label(self, name: str, z: SymbolicSignal) -> str:
        """Return the label for `z` under `name`. Add a node unless `z` has one of that name."""
        output = self._outputs.get(name)
        if output and _get_value_key(z) == _get_value_key(output[0]):
            z = SymbolicSignal(output[1])
        if z.scale == 1 and not z.offset and type(z.base) is int:
            label = self._graph.labels[z.base]
            if label and name in label and name in (label, label.rpartition("#")[0]):
                return label
        if name in self._labeled_signals:
            return self._assign_repeated_name(name, z)
        self._labeled_signals[name] = z
        self._append_signal(z, name)
        return name

    def _assign_repeated_name(self, name: str, z: SymbolicSignal) -> str:
        """Return the label for `z` under `name`, which is in use. Add a node unless `z` has one."""
        first_signal, key = self._labeled_signals[name], _get_value_key(z)
        if first_signal and _get_value_key(first_signal) == key:
            return name
        if (name, key) not in self._numbered_labels:
            label = name
            while label in self._labeled_signals:
                self._serials[name] = serial = self._serials.get(name, 1) + 1
                label = f"{name}#{serial}"
            self._labeled_signals[label], self._numbered_labels[name, key] = None, label
            self._append_signal(z, label)
        return self._numbered_labels[name, key]

    def _append_signal(self, z: SymbolicSignal, label: str) -> None:
        base = z.base
        if type(base) is int:
            self._fanin_counts.append(1)
            self._fanins.append(base)
            self._weights.append(z.scale)
            self._biases.append(z.offset)
            self._labels.append(label)
            return
        if type(base) is not LazySum or base in self._sum_nodes:
            self._append_sum([] if base is None else [(base, z.scale)], z.offset, label)
            return
        *inner_sums, _ = base.collect_unvisited_sums(self._sum_nodes)
        for operand in inner_sums:
            self._sum_nodes[operand] = self._append_sum(operand.operands, 0, None)
        if (z.scale, z.offset) == (1, 0):
            self._sum_nodes[base] = self._append_sum(base.operands, 0, label)
        else:
            self._sum_nodes[base] = self._append_sum(base.operands, 0, None)
            self._append_signal(z, label)

    def _append_sum(
        self, operands: Sequence[tuple[Any, Number]], offset: Number, label: str | None
    ) -> int:
        """Append a sum whose terms may be unsorted and repeated, and return its index."""
        self._fanin_counts.append(len(operands))
        self._fanins.extend([self._sum_nodes.get(operand, operand) for operand, _ in operands])
        self._weights += [weight for _, weight in operands]
        self._biases.append(offset)
        self._labels.append(label)
        return self._first_index + len(self._labels) - 1


def _get_value_key(z: SymbolicSignal) -> tuple[object, ...]:
    return z.base, z.scale, z.offset
