"""The growing list of nodes behind a graph builder, stored by column."""

from array import array
from bisect import bisect_right
from collections.abc import Collection, Iterable
from copy import copy
from functools import partial
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from circuitc.arithmetic import Number
from circuitc.ir.columns import list_row_terms, to_int32_array
from circuitc.ir.graph import Graph, GraphOutput, Node, Op, Role
from circuitc.ir.input_bounds import InputBounds
from circuitc.ir.interned_column import InternedColumn, LabelColumn, to_object_array
from circuitc.ir.labels import make_labels_unique
from circuitc.support.errors import SourceLocation

_ROLES = tuple(Role)
_ROLE_BYTES = [bytes([role]) for role in Role]
_create_node = partial(tuple.__new__, Node)  # twice as fast as the constructor of a named tuple


class NodeKind(NamedTuple):
    """The fields that many nodes have in common. A trainable node has a weight 0 for each fan-in.

    A provisional node is an unlabeled sum, which is inlined again unless it has several fan-outs.
    If `fanin_distances` is not empty, node i has the fan-ins i - d for each distance d.
    """

    op: Op
    weights: tuple[Number, ...]
    bias: Number
    declared_range: tuple[int, int] | None = None
    is_asserted: bool = False
    is_trainable: bool = False
    is_provisional: bool = False
    fanin_distances: tuple[int, ...] = ()


class NodeBuffer:
    """Nodes in topological order. Appending one allocates no object except its fan-in tuple.

    Node i has the kind `kinds[kind_ids[i]]`. Its label is a stem, such as `f/(and)`, which many
    nodes may share. `render_labels` adds the serial numbers that make the labels unique, and
    indexing gives a `Node` with the stem alone. A run of consecutive nodes with the same initial
    stem and location stores those once.
    """

    def __init__(self) -> None:
        self.kinds: list[NodeKind] = []
        self.kind_ids = array("i")
        self.fanins: list[tuple[int, ...]] = []  # Ignored where the kind has `fanin_distances`.
        self.roles = bytearray()
        self._run_starts = array("i", [0])
        self._run_stems: list[str | None] = [None]
        self._run_locations: list[SourceLocation | None] = [None]
        self._kind_ids_by_value: dict[tuple[object, ...], int] = {}
        # For each call of `set_label`: the node count at that time, and the stem.
        self._relabel_times = array("i")
        self._relabel_stems: list[str] = []
        self._last_relabels: dict[int, int] = {}  # By node, an index into those two.

    def __len__(self) -> int:
        return len(self.kind_ids)

    def __getitem__(self, index: int) -> Node:
        op, weights, bias, bounds, is_asserted, is_trainable, _, _ = self.get_kind(index)
        return _create_node(
            (
                op,
                self.get_fanins(index),
                () if is_trainable else weights,
                bias,
                bounds,
                is_asserted,
                is_trainable,
                self.get_label_stem(index),
                self._run_locations[self._find_run(index)],
                _ROLES[self.roles[index]],
            )
        )

    def get_kind(self, index: int) -> NodeKind:
        return self.kinds[self.kind_ids[index]]

    def get_fanins(self, index: int) -> tuple[int, ...]:
        distances = self.kinds[self.kind_ids[index]].fanin_distances
        return tuple([index - d for d in distances]) if distances else self.fanins[index]

    def get_label_stem(self, index: int) -> str | None:
        relabel = self._last_relabels.get(index)
        if relabel is None:
            return self._run_stems[self._find_run(index)]
        return self._relabel_stems[relabel]

    def _find_run(self, index: int) -> int:
        return bisect_right(self._run_starts, index) - 1

    def _start_run(self, stem: str | None, location: SourceLocation | None) -> None:
        self._run_starts.append(len(self.kind_ids))
        self._run_stems.append(stem)
        self._run_locations.append(location)

    def _compute_run_ids(self) -> NDArray[np.int32]:
        lengths = np.diff(self._run_starts, append=len(self))
        return np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)

    def intern_kind(self, fields: tuple[object, ...]) -> int:
        """Return the index in `kinds` of the kind with `fields`, which lists all of its fields."""
        kind_id = self._kind_ids_by_value.setdefault(fields, len(self.kinds))
        if kind_id == len(self.kinds):
            self.kinds.append(tuple.__new__(NodeKind, fields))
        return kind_id

    def append_row(
        self,
        kind_id: int,
        fanins: tuple[int, ...],
        stem: str | None,
        role: Role,
        location: SourceLocation | None,
    ) -> None:
        if stem is not self._run_stems[-1] or location is not self._run_locations[-1]:
            self._start_run(stem, location)
        self.kind_ids.append(kind_id)
        self.fanins.append(fanins)
        self.roles.append(role)

    def append_rows(
        self,
        kind_ids: array[int],
        fanins: Iterable[tuple[int, ...]],
        stem: str | None,
        role: Role,
        location: SourceLocation | None,
    ) -> None:
        """Append a node for each of `kind_ids` and `fanins`. They share the other arguments."""
        if stem is not self._run_stems[-1] or location is not self._run_locations[-1]:
            self._start_run(stem, location)
        self.kind_ids += kind_ids
        self.fanins += fanins
        self.roles += _ROLE_BYTES[role] * len(kind_ids)

    def set_label(self, index: int, stem: str, role: Role) -> None:
        self._last_relabels[index] = len(self._relabel_stems)
        self._relabel_stems.append(stem)
        self._relabel_times.append(len(self.kind_ids))
        self.roles[index] = role

    def set_kind(self, index: int, kind: NodeKind, fanins: tuple[int, ...]) -> None:
        """Give node `index` this `kind` and these `fanins`."""
        self.kind_ids[index] = self.intern_kind(kind._replace(fanin_distances=()))
        self.fanins[index] = fanins

    def copy_structure(self) -> NodeBuffer:
        """Return a view in which `set_kind` does not affect these columns."""
        columns = copy(self)
        columns.kind_ids, columns.fanins = copy(self.kind_ids), copy(self.fanins)
        return columns

    def find_read_nodes(self, candidates: Collection[int]) -> set[int]:
        """Return those of `candidates` that are a fan-in of some node."""
        first = min(candidates, default=len(self))
        read_nodes = set(candidates).intersection(chain.from_iterable(self.fanins[first:]))
        # A fan-in that is given by distance is close to its fan-out.
        reach = max((max(kind.fanin_distances, default=0) for kind in self.kinds), default=0)
        for index in candidates:
            fanouts = range(index + 1, min(index + reach + 1, len(self)))
            if any(index in self.get_fanins(fanout) for fanout in fanouts):
                read_nodes.add(index)
        return read_nodes

    def select_nodes(self, kind_flags: Iterable[object]) -> NDArray[np.bool_]:
        """Return a mask of the nodes whose kind is true in `kind_flags`, which follows `kinds`."""
        return np.fromiter(map(bool, kind_flags), bool)[np.array(self.kind_ids)]

    def _select_provisional_nodes(self) -> NDArray[np.bool_]:
        return self.select_nodes(kind.is_provisional for kind in self.kinds)

    def render_labels(self, inputs: Collection[int]) -> LabelColumn:
        """Return unique labels. Stems are numbered in the order in which they were assigned.

        Each node of `inputs` gets its stem unchanged, since that is the name of a port.
        """
        times = np.array(self._relabel_times)
        relabel_positions = times + np.arange(len(times))
        is_initial = np.ones(len(self) + len(times), bool)
        is_initial[relabel_positions] = False
        stem_ids = np.empty(len(is_initial), np.int32)
        # The first run has the stem None.
        stem_ids[is_initial] = np.where(
            self._select_provisional_nodes(), 0, self._compute_run_ids()
        )
        stem_ids[relabel_positions] = np.arange(len(times)) + len(self._run_stems)
        stems = self._run_stems + self._relabel_stems
        positions = np.flatnonzero(is_initial)
        positions[list(self._last_relabels)] = relabel_positions[list(self._last_relabels.values())]
        labels = make_labels_unique(stems, stem_ids).select_rows(positions)
        input_labels = zip(inputs, labels.to_array(to_int32_array(inputs)), strict=True)
        names = {i: name for i, label in input_labels if label != (name := self.get_label_stem(i))}
        if not names:
            return labels
        # An earlier node has the name of an input, and takes the input's serial instead.
        exchanged = {name: labels[index] for index, name in names.items()}
        return LabelColumn.from_items(
            names.get(index) or exchanged.get(label, label) for index, label in enumerate(labels)
        )

    def to_graph(
        self,
        outputs: Iterable[GraphOutput],
        input_bounds: Iterable[InputBounds],
        labels: LabelColumn,
    ) -> Graph:
        """Return the graph of all nodes, with `labels`."""
        is_used = np.bincount(np.array(self.kind_ids), minlength=len(self.kinds)) > 0
        kind_ids = (np.cumsum(is_used, dtype=np.int32) - 1)[np.array(self.kind_ids)]
        kinds = list(compress(self.kinds, is_used.tolist()))
        weights = [weight for kind in kinds for weight in kind.weights]
        biases = [kind.bias for kind in kinds]
        constant_ids = {number: i for i, number in enumerate(dict.fromkeys(weights + biases))}
        kind_sizes = np.array([len(kind.weights) for kind in kinds], np.int32)
        sizes = kind_sizes[kind_ids]
        row_offsets = np.append(0, np.cumsum(sizes))
        # For each term of each node, the index of that term among those of all kinds.
        terms = list_row_terms(np.cumsum(kind_sizes, dtype=np.int32)[kind_ids] - sizes, sizes)

        distances = to_int32_array(
            chain.from_iterable(kind.fanin_distances or bytes(len(kind.weights)) for kind in kinds)
        )[terms]
        fanins = np.repeat(np.arange(len(self), dtype=np.int32), sizes) - distances
        has_fanins = self.select_nodes(not kind.fanin_distances for kind in self.kinds).data
        fanins[distances == 0] = to_int32_array(
            chain.from_iterable(compress(self.fanins, has_fanins))
        )

        def list_nodes(kind_flags: Iterable[object]) -> list[int]:
            return np.flatnonzero(np.fromiter(map(bool, kind_flags), bool)[kind_ids]).tolist()

        ranges = [kind.declared_range for kind in kinds]
        ranged_nodes = list_nodes(ranges)
        node_ranges = to_object_array(ranges)[kind_ids[ranged_nodes]].tolist()
        return Graph.from_columns(
            ops=np.array([kind.op for kind in kinds], np.uint8)[kind_ids],
            row_offsets=row_offsets,
            fanins=fanins,
            weight_ids=to_int32_array(map(constant_ids.__getitem__, weights))[terms],
            bias_ids=to_int32_array(map(constant_ids.__getitem__, biases))[kind_ids],
            constants=constant_ids,
            labels=labels,
            roles=np.where(self._select_provisional_nodes(), np.uint8(Role.USER), self.roles),
            locations=InternedColumn.from_items(self._run_locations).select_rows(
                self._compute_run_ids()
            ),
            declared_ranges=zip(ranged_nodes, node_ranges, strict=True),
            asserted_nodes=list_nodes(kind.is_asserted and kind.declared_range for kind in kinds),
            trainable_nodes=list_nodes(kind.is_trainable for kind in kinds),
            outputs=outputs,
            input_bounds=input_bounds,
        )
