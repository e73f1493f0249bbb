"""Records the names that a program gives to signals while its circuit is being built."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from circuitc.ir.graph import Role
from circuitc.ir.intervals import Interval
from circuitc.ir.signal import SymbolicSignal

# For each name and each of its occurrences, the labels of its members.
type LabelAssignment = Mapping[str, Sequence[Mapping[str, str]]]

# A loop can name signals and whole lists without adding a gate, so recorded names need a budget.
_BASE_NAME_BUDGET, _NAMES_PER_NODE = 100_000, 8
_MAX_DIMENSIONS = 32


class NamingBuilder(Protocol):
    """The part of the graph builder that a name recorder uses."""

    intervals: list[Interval]
    bypassed_sums: set[object]

    def add_labeled_buffer(self, z: SymbolicSignal, label: str) -> SymbolicSignal: ...

    def relabel_node(self, index: int, label: str, role: Role = Role.USER) -> None: ...


class NameEntries(NamedTuple):
    """Names and their values. `indices` has, by entry, those of a list that does not start at 0."""

    names: list[str]
    values: list[Any]
    indices: dict[int, range]

    def append_entry(self, name: str, value: Any, indices: range | None) -> None:
        if indices:
            self.indices[len(self.names)] = indices
        self.names.append(name)
        self.values.append(value)


class NameRecorder:
    """Records each name for the debug info, without changing the circuit."""

    preserves_signals = False

    def __init__(self) -> None:
        self.entries = NameEntries([], [], {})
        self._recorded_counts = {"top_level": 0, "nested": 0}  # Nested in a loop or a call.
        self._remaining_budget = 0
        # Occurrences of a name are matched by count, so after one is dropped all later ones are.
        self._dropped_name_hashes: set[int] = set()

    def record_name(
        self, builder: NamingBuilder, name: str, value: Any, indices: range | None = None
    ) -> Any:
        """Record `name` for a signal or nested lists of signals. Use the result, not `value`."""
        scope = "nested" if "/" in name else "top_level"
        used_count = self._recorded_counts[scope]
        budget = _BASE_NAME_BUDGET + _NAMES_PER_NODE * len(builder.intervals) - used_count
        if budget <= 0 or (self._dropped_name_hashes and hash(name) in self._dropped_name_hashes):
            self._dropped_name_hashes.add(hash(name))
            return value
        snapshot = value
        if type(value) is list:
            self._remaining_budget = budget
            snapshot = self._snapshot_list(value, _MAX_DIMENSIONS)
            used_count += budget - self._remaining_budget
        self._recorded_counts[scope] = used_count + 1
        self.entries.append_entry(name, snapshot, indices)
        return value

    def _snapshot_list(self, items: list[Any], dimensions: int) -> list[Any] | None:
        """Copy nested lists, or return None if they have no signal or exceed the budget."""
        if len(items) > self._remaining_budget or not dimensions:
            return None
        item_types = set(map(type, items))
        if list not in item_types and SymbolicSignal not in item_types:
            self._remaining_budget -= len(items) // 16
            return None
        self._remaining_budget -= len(items)
        if list not in item_types:
            return items.copy()
        return [self._snapshot_list(v, dimensions - 1) if type(v) is list else v for v in items]

    def finalize_names(self, builder: NamingBuilder) -> None:
        """Update `builder` once, just before it builds the graph."""


class PreservingNameRecorder(NameRecorder):
    """Gives each named signal a linear node, with the label that an ordinary run assigned."""

    preserves_signals = True

    def __init__(self, assignment: LabelAssignment) -> None:
        super().__init__()
        self._occurrences = {name: iter(occurrences) for name, occurrences in assignment.items()}
        self._buffers: dict[str, SymbolicSignal] = {}

    def record_name(
        self, builder: NamingBuilder, name: str, value: Any, indices: range | None = None
    ) -> Any:
        labels = next(self._occurrences[name], None) if name in self._occurrences else None
        return self._insert_buffers(builder, labels, name, value, indices) if labels else value

    def _insert_buffers(
        self, builder: NamingBuilder, labels: Mapping[str, str], name: str, value: Any, indices: Any
    ) -> Any:
        """Return `value` with each signal that `labels` lists replaced by a labeled buffer."""
        if type(value) is list:
            members = zip(indices or range(len(value)), value, strict=True)
            return [
                self._insert_buffers(builder, labels, f"{name}[{i}]", v, None) for i, v in members
            ]
        if type(value) is not SymbolicSignal or name not in labels:
            return value
        if (label := labels[name]) not in self._buffers:
            self._buffers[label] = builder.add_labeled_buffer(value, label)
        return self._buffers[label]

    def finalize_names(self, builder: NamingBuilder) -> None:
        """Move the names of bypassed sums to the debug info.

        `bits` reads the terms of a sum directly, so patching the node of that sum would not affect
        all of its uses.
        """
        for label, z in self._buffers.items():
            if type(z.base) is int and z.base in builder.bypassed_sums:
                builder.relabel_node(z.base, "(sum)", Role.GENERATED)
                self.entries.append_entry(label, z, None)
