"""The flat, immutable form of a circuit that every pass, simulator and format shares."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, partial
from itertools import chain, compress, islice, pairwise, repeat, starmap
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from circuitc.arithmetic import Number, normalize_number
from circuitc.ir.input_bounds import InputBounds
from circuitc.ir.interned_column import IdTable, InternedColumn, LabelColumn
from circuitc.ir.ports import Port, group_ports
from circuitc.support.errors import SourceLocation, UnsupportedError, format_option


class Op(IntEnum):
    """The operation of a node: a bit or real input, or [z ≥ 0], max(z, 0) or z itself."""

    BIT = 0
    REAL = 1
    STEP = 2
    RELU = 3
    LINEAR = 4


class Role(IntEnum):
    """The origin of a node's label. Code tests the role, and never the text of the label."""

    USER = 0  # The source names the signal. This is also the role of a node without a label.
    GENERATED = 1  # A front end named the node after its operation, as in `f/(and)#2`.
    AUXILIARY = 2  # A pass added the node to help compute another one, as in `y:ramp`.
    CUT = 3  # The node is the input that stands for a signal at a cut point.


INPUT_OPS = (Op.BIT, Op.REAL)
GATE_OPS = (Op.STEP, Op.RELU)
_OPS = tuple(Op)
_ROLES = tuple(Role)
_BATCH_SIZE = 4096


class Node(NamedTuple):
    """An input, or an operation on z = bias + Σ weight·fanin.

    `fanins` are distinct earlier nodes, and `weights` are nonzero. `declared_range` states that the
    value is an integer within these bounds. That holds by construction unless `is_asserted` is set,
    in which case simulators check it. A trainable node has fan-ins but no weights. The label of an
    input is its name; the labels of other nodes are optional and unique.
    """

    op: Op
    fanins: tuple[int, ...] = ()
    weights: tuple[Number, ...] = ()
    bias: Number = 0
    declared_range: tuple[int, int] | None = None
    is_asserted: bool = False
    is_trainable: bool = False
    label: str | None = None
    location: SourceLocation | None = None
    role: Role = Role.USER

    @property
    def has_user_label(self) -> bool:
        return self.label is not None and self.role == Role.USER

    def iter_terms(self) -> Iterator[tuple[int, Number]]:
        return zip(self.fanins, self.weights, strict=True)


class GraphOutput(NamedTuple):
    """A named output. `is_bit` states that it is a bit by construction; no pass changes that."""

    name: str
    node: int
    is_bit: bool


class DebugInfo(NamedTuple):
    """The named signals of a graph's source that are not labels of its nodes.

    `nodes` continue the numbering of the graph, and compute sums, complements, aliases and dead
    gates. `optimized_away` lists the names whose values cannot be recovered.
    """

    nodes: Sequence[Node] = ()
    optimized_away: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class FactoredForm:
    """An untrusted hint that another graph is `graph` with its linear nodes inlined.

    `node_map` has the index in that other graph of each node of `graph`, or -1.
    """

    graph: Graph
    node_map: NDArray[np.int64]

    def remap_nodes(self, old_to_new: NDArray[np.int64]) -> FactoredForm:
        """Return the hint for the other graph after it is renumbered. -1 is a removed node."""
        return FactoredForm(self.graph, np.append(old_to_new, -1)[self.node_map])


@dataclass(frozen=True)
class GraphMetadata:
    """Everything that a graph carries besides its nodes and outputs.

    `input_bounds` is empty, or has the interval of each input in port order. With the declared
    ranges of real inputs it defines the input domain: simulators reject other values and queries
    skip them. No pass relies on it.
    """

    input_bounds: tuple[InputBounds, ...] = ()
    # A graph with the same inputs, whose outputs are bits that must all be 1. It restricts the
    # input domain further, and no pass relies on it either.
    precondition: Graph | None = None
    # Computes the debug info on demand. It does not affect the function of the circuit.
    debug_info: Callable[[], DebugInfo] = DebugInfo
    # For a graph that comes from a program, computes `Graph.with_preserved_signals`.
    reelaborate: Callable[[], Graph] | None = None
    # The dtype in which the compiler made the graph exact, which is the default for an export.
    exact_dtype: str | None = None
    # Maps (layout, dtype, allow_rounding) to an `ExportPlan`. A network with a margin or an
    # obfuscated one declares no ranges, so its producer supplies the argument for exactness.
    export_planner: Callable[[str | None, str | None, bool], Any] | None = None
    # The layout and the dtype of the file that the graph was read from.
    source_file_format: tuple[str, str] | None = None
    # For a graph that was read from a dense export, a form in which its ranges are easy to prove.
    factored_form: FactoredForm | None = None
    # The `ResidualLayout` of a graph that was decoded from the weights of residual blocks.
    residual_layout: Any = None


class Graph:
    """An immutable circuit: nodes in topological order, addressed by index, and named outputs.

    Iterate or index to get `Node` tuples. Vectorized code reads the arrays, which are in compressed
    sparse row form: node i has the fan-ins `fanins[row_offsets[i]:row_offsets[i + 1]]`.
    `weight_ids` and `bias_ids` index `constants`, which holds each distinct number once. The
    weights of a trainable node are stored as zeros.

    Derive a modified graph with `with_metadata`, `with_labels` or `copy.replace`. Copies and
    pickles keep `metadata`. `analysis_cache` memoizes expensive facts that follow from the nodes
    alone, so its contents never change what the graph means.
    """

    ops: NDArray[np.uint8]
    row_offsets: NDArray[np.int64]
    fanins: NDArray[np.int32]
    weight_ids: NDArray[np.int32]
    bias_ids: NDArray[np.int32]
    constants: tuple[Number, ...]
    labels: LabelColumn
    roles: NDArray[np.uint8]
    locations: InternedColumn[SourceLocation | None]
    declared_ranges: Mapping[int, tuple[int, int]]
    asserted_nodes: frozenset[int]
    trainable_nodes: frozenset[int]
    outputs: tuple[GraphOutput, ...]
    metadata: GraphMetadata
    analysis_cache: dict[str, Any]

    def __init__(
        self,
        nodes: Iterable[Node],
        outputs: Iterable[GraphOutput],
        input_bounds: Iterable[InputBounds] = (),
    ) -> None:
        ops, roles, fanin_counts = array("B"), array("B"), array("q", [0])
        fanins, weight_ids, bias_ids = array("i"), array("i"), array("i")
        labels, locations = list[str | None](), list[SourceLocation | None]()
        asserted_nodes, trainable_nodes = list[int](), list[int]()
        declared_ranges: dict[int, tuple[int, int]] = {}
        pool, remaining = IdTable[Number](), iter(nodes)
        # Each batch is transposed into columns, so that the loops run in C.
        while batch := list(islice(remaining, _BATCH_SIZE)):
            columns: Any = Node._make(zip(*batch, strict=True))
            indices = range(len(ops), len(ops) + len(batch))
            weights, ranges = columns.weights, columns.declared_range
            if any(columns.is_trainable):
                weights = [(0,) * len(n.fanins) if n.is_trainable else n.weights for n in batch]
            ops.frombytes(bytes(columns.op))
            roles.frombytes(bytes(columns.role))
            fanin_counts.fromlist(list(map(len, columns.fanins)))
            fanins.fromlist(list(chain.from_iterable(columns.fanins)))
            weight_ids.fromlist(list(map(pool.__getitem__, chain.from_iterable(weights))))
            bias_ids.fromlist(list(map(pool.__getitem__, columns.bias)))
            labels += columns.label
            locations += columns.location
            declared_ranges.update(compress(zip(indices, ranges, strict=True), ranges))
            asserted = compress(indices, columns.is_asserted)
            asserted_nodes += filter(declared_ranges.__contains__, asserted)
            trainable_nodes += compress(indices, columns.is_trainable)
        vars(self).update(
            ops=_to_read_only(ops),
            row_offsets=_to_read_only(np.cumsum(fanin_counts)),
            fanins=_to_read_only(fanins),
            weight_ids=_to_read_only(weight_ids),
            bias_ids=_to_read_only(bias_ids),
            constants=tuple(map(normalize_number, pool)),
            labels=LabelColumn.from_items(labels),
            roles=_to_read_only(roles),
            locations=InternedColumn.from_items(locations),
            declared_ranges=_ReadOnlyDict(declared_ranges),
            asserted_nodes=frozenset(asserted_nodes),
            trainable_nodes=frozenset(trainable_nodes),
            outputs=tuple(outputs),
            metadata=GraphMetadata(tuple(input_bounds)),
            analysis_cache={},
        )
        self._check_structure()

    @staticmethod
    def from_columns(
        *,
        ops: ArrayLike,
        row_offsets: ArrayLike,
        fanins: ArrayLike,
        weight_ids: ArrayLike,
        bias_ids: ArrayLike,
        constants: Iterable[Number],
        labels: Iterable[str | None],
        roles: ArrayLike,
        locations: Iterable[SourceLocation | None],
        declared_ranges: Mapping[int, tuple[int, int]] | Iterable[tuple[int, tuple[int, int]]],
        outputs: Iterable[GraphOutput],
        asserted_nodes: Iterable[int] = (),
        trainable_nodes: Iterable[int] = (),
        input_bounds: Iterable[InputBounds] = (),
    ) -> Graph:
        """Return the graph with copies of these fields, without creating a `Node`."""
        graph = Graph.__new__(Graph)
        graph.__setstate__(
            {
                "ops": np.array(ops, np.uint8),
                "row_offsets": np.array(row_offsets, np.int64),
                "fanins": np.array(fanins, np.int32),
                "weight_ids": np.array(weight_ids, np.int32),
                "bias_ids": np.array(bias_ids, np.int32),
                "constants": tuple(map(normalize_number, constants)),
                "labels": LabelColumn.from_items(labels),
                "roles": np.array(roles, np.uint8),
                "locations": InternedColumn.from_items(locations),
                "declared_ranges": _ReadOnlyDict(declared_ranges),
                "asserted_nodes": frozenset(asserted_nodes),
                "trainable_nodes": frozenset(trainable_nodes),
                "outputs": tuple(outputs),
                "metadata": GraphMetadata(tuple(input_bounds)),
                "analysis_cache": {},
            }
        )
        graph._check_structure()
        return graph

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"cannot assign '{name}': a Graph is immutable")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"cannot delete '{name}': a Graph is immutable")

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields, without the values of cached properties."""
        return {name: getattr(self, name) for name in Graph.__annotations__}

    def __setstate__(self, fields: Mapping[str, Any]) -> None:
        for value in fields.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        vars(self).update(fields)

    def __replace__(self, /, **changes: Any) -> Graph:
        """Implement `copy.replace`. Unchanged fields are shared, and `analysis_cache` is reset."""
        fields = self.__getstate__()
        if unknown := changes.keys() - fields.keys():
            raise TypeError(f"a Graph has no field '{min(unknown)}'")
        graph = Graph.__new__(Graph)
        graph.__setstate__(fields | {"analysis_cache": {}} | changes)
        return graph

    def with_metadata(self, **changes: Any) -> Graph:
        """Return the same circuit with `changes` applied to the fields of `metadata`."""
        metadata = replace(self.metadata, **changes)
        return self.__replace__(metadata=metadata, analysis_cache=self.analysis_cache)

    def with_declared_ranges(self, ranges: Mapping[int, tuple[int, int]]) -> Graph:
        """Return the same circuit with `ranges` in place of its own. None is an assertion."""
        return self.__replace__(declared_ranges=_ReadOnlyDict(ranges), asserted_nodes=frozenset())

    def with_labels(self, changes: Mapping[int, tuple[str | None, Role]]) -> Graph:
        """Return the same circuit with a new label and role for each node index in `changes`."""
        labels, roles = list(self.labels), self.roles.copy()
        for index, (label, role) in changes.items():
            labels[index], roles[index] = label, role
        return self.__replace__(labels=LabelColumn.from_items(labels), roles=roles)

    def with_range_assertions(self, ranges: Mapping[int, tuple[int, int]]) -> Graph:
        """Return the same circuit with an asserted range for each node index in `ranges`."""
        return self.__replace__(
            declared_ranges=_ReadOnlyDict({**self.declared_ranges, **ranges}),
            asserted_nodes=self.asserted_nodes.union(ranges),
        )

    @property
    def input_bounds(self) -> tuple[InputBounds, ...]:
        return self.metadata.input_bounds

    @property
    def precondition(self) -> Graph | None:
        return self.metadata.precondition

    @property
    def debug_info(self) -> Callable[[], DebugInfo]:
        return self.metadata.debug_info

    def has_user_label(self, index: int) -> bool:
        """Return whether node `index` has a label that the source chose."""
        return self.roles.data[index] == Role.USER and self.labels.is_labeled.item(index)

    def extract_subgraph(self, mask: NDArray[np.bool_]) -> Graph:
        """Return the subgraph of the nodes that `mask` selects.

        `mask` must include the outputs and be closed under fan-in. If it drops any node, only
        `input_bounds` remains of the metadata.
        """
        if mask.all():
            return self
        fanin_counts = np.diff(self.row_offsets)
        new_indices = np.where(mask, np.cumsum(mask, dtype=np.int32) - 1, -1)
        old_to_new, is_kept, term_mask = new_indices.data, mask.data, mask.repeat(fanin_counts)
        is_used = np.zeros(len(self.constants), dtype=bool)
        is_used[self.weight_ids[term_mask]] = is_used[self.bias_ids[mask]] = True
        constant_ids = np.cumsum(is_used, dtype=np.int32) - 1
        graph = self.__replace__(
            ops=self.ops[mask],
            row_offsets=np.append(0, np.cumsum(fanin_counts[mask])),
            fanins=new_indices[self.fanins[term_mask]],
            weight_ids=constant_ids[self.weight_ids[term_mask]],
            bias_ids=constant_ids[self.bias_ids[mask]],
            constants=tuple(compress(self.constants, is_used)),
            labels=self.labels.select_rows(mask),
            roles=self.roles[mask],
            locations=self.locations.select_rows(mask),
            declared_ranges=_ReadOnlyDict(
                {old_to_new[i]: bounds for i, bounds in self.declared_ranges.items() if is_kept[i]}
            ),
            asserted_nodes=frozenset(old_to_new[i] for i in self.asserted_nodes if is_kept[i]),
            trainable_nodes=frozenset(old_to_new[i] for i in self.trainable_nodes if is_kept[i]),
            outputs=tuple(out._replace(node=old_to_new[out.node]) for out in self.outputs),
            metadata=GraphMetadata(self.input_bounds),
        )
        graph._check_structure()
        return graph

    def _check_structure(self) -> None:
        """Raise ValueError on an invalid index, since kernels run without bounds checks."""
        if len(self.weight_ids) != len(self.fanins):
            raise ValueError(
                f"the nodes have {len(self.fanins)} fan-ins, but {len(self.weight_ids)} weights"
            )
        fanouts = np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.row_offsets))
        is_invalid = (self.fanins < 0) | (self.fanins >= fanouts)
        if is_invalid.any():
            term = is_invalid.argmax()
            raise ValueError(
                f"node {fanouts[term]} has fan-in {self.fanins[term]}, "
                "which violates topological order"
            )
        for name, node, _ in self.outputs:
            if not 0 <= node < len(self):
                raise ValueError(f"output '{name}' is node {node}, but there are {len(self)} nodes")

    def __len__(self) -> int:
        return len(self.ops)

    def __getitem__(self, index: int) -> Node:
        first, last = self.row_offsets.data[index : index + 2]
        get_constant, is_trainable = self.constants.__getitem__, index in self.trainable_nodes
        return Node(
            _OPS[self.ops.data[index]],
            tuple(self.fanins.data[first:last]),
            () if is_trainable else tuple(map(get_constant, self.weight_ids.data[first:last])),
            get_constant(self.bias_ids.data[index]),
            self.declared_ranges.get(index),
            index in self.asserted_nodes,
            is_trainable,
            self.labels[index],
            self.locations[index],
            _ROLES[self.roles.data[index]],
        )

    def __iter__(self) -> Iterator[Node]:
        if self.trainable_nodes:
            return map(self.__getitem__, range(len(self)))
        return chain.from_iterable(map(self._iter_batch, range(0, len(self), _BATCH_SIZE)))

    def _iter_batch(self, first: int) -> Iterator[Node]:
        """Iterate over a batch of nodes from index `first`, by columns so the loops run in C."""
        rows, offsets = (
            slice(first, first + _BATCH_SIZE),
            self.row_offsets[first : first + _BATCH_SIZE + 1],
        )
        terms, get_constant = slice(offsets[0], offsets[-1]), self.constants.__getitem__
        slices = list(starmap(slice, pairwise((offsets - offsets[0]).tolist())))
        indices = range(first, first + len(slices))
        fields = zip(
            map(_OPS.__getitem__, self.ops[rows].tolist()),
            map(tuple(self.fanins[terms].tolist()).__getitem__, slices),
            map(tuple(map(get_constant, self.weight_ids[terms].tolist())).__getitem__, slices),
            map(get_constant, self.bias_ids[rows].tolist()),
            map(self.declared_ranges.get, indices),
            map(self.asserted_nodes.__contains__, indices),
            repeat(False),
            self.labels[rows],
            self.locations[rows],
            map(_ROLES.__getitem__, self.roles[rows].tolist()),
        )
        return map(partial(tuple.__new__, Node), fields)

    @cached_property
    def with_debug_nodes(self) -> Graph:
        """This graph followed by its debug nodes, so that every named signal has a label."""
        nodes = self.debug_info().nodes
        return Graph(chain(self, nodes), self.outputs, self.input_bounds) if nodes else self

    @cached_property
    def with_preserved_signals(self) -> Graph:
        """An equivalent graph in which all uses of each named signal read one node.

        Patching such a node has the effect of changing the source. Names that remain in the debug
        info cannot be patched: those of sums whose binary digits are extracted, and all of them if
        the graph does not come from a program.
        """
        reelaborate = self.metadata.reelaborate
        return reelaborate() if reelaborate else self

    @cached_property
    def inputs(self) -> tuple[int, ...]:
        """The input nodes in port order. They need not be the first nodes."""
        return tuple(np.flatnonzero(self.ops <= Op.REAL).tolist())

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        return tuple(self.get_node_name(index) for index in self.inputs)

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        return tuple(output.name for output in self.outputs)

    @cached_property
    def input_ports(self) -> dict[str, Port]:
        return group_ports(self.input_names)

    @cached_property
    def output_ports(self) -> dict[str, Port]:
        return group_ports(self.output_names)

    @cached_property
    def real_inputs(self) -> tuple[int, ...]:
        return tuple(np.flatnonzero(self.ops == Op.REAL).tolist())

    @property
    def has_input_domain(self) -> bool:
        """Whether a precondition, `input_bounds` or the range of a real input restricts inputs."""
        has_input_range = any(index in self.declared_ranges for index in self.real_inputs)
        return bool(self.precondition or self.input_bounds or has_input_range)

    def get_node_name(self, index: int) -> str:
        """Return the label of node `index`, or a fallback name for messages."""
        label = self.labels[index]
        return f"node {index}" if label is None else label

    def require_weights(self, purpose: str) -> None:
        """Raise UnsupportedError, naming `purpose`, if any node is trainable."""
        if self.trainable_nodes:
            first = min(self.trainable_nodes)
            raise UnsupportedError(
                f"{purpose} needs weights, but '{self.get_node_name(first)}' is trainable",
                self.locations[first],
                hint="find its weights with: circuitc train",
            )

    def require_bit_inputs(self, purpose: str, hint: str | None = None) -> None:
        """Raise UnsupportedError, naming `purpose`, if any input is real."""
        if self.real_inputs:
            first = self.real_inputs[0]
            raise UnsupportedError(
                f"{purpose} needs Boolean inputs, but '{self.get_node_name(first)}' is real",
                self.locations[first],
                hint=hint
                or f"read real inputs as bits with {format_option('boolean_inputs', True)}",
            )

    def with_bit_inputs(self) -> Graph:
        """Return the same circuit with its real inputs restricted to 0 and 1."""
        if not self.real_inputs:
            return self
        for name, bounds in zip(self.input_names, self.input_bounds, strict=False):
            for value in 0, 1:
                bounds.check_value(value, f"input '{name}' cannot be read as a bit: ")
        nodes = (node._replace(op=Op.BIT) if node.op == Op.REAL else node for node in self)
        return Graph(nodes, self.outputs).with_metadata(
            precondition=self.precondition and self.precondition.with_bit_inputs(),
            debug_info=self.debug_info,
            reelaborate=self._reelaborate_with_bit_inputs if self.metadata.reelaborate else None,
        )

    def _reelaborate_with_bit_inputs(self) -> Graph:
        return self.with_preserved_signals.with_bit_inputs()


class _ReadOnlyDict(dict[int, tuple[int, int]]):
    """A dict that rejects mutation. Unlike `MappingProxyType`, it can be pickled."""

    def _reject_mutation(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("cannot modify `declared_ranges`: a Graph is immutable")

    __setitem__ = __delitem__ = __ior__ = _reject_mutation
    clear = pop = popitem = setdefault = update = _reject_mutation

    def __reduce__(self) -> tuple[Any, ...]:
        return _ReadOnlyDict, (dict(self),)


def _to_read_only(values: array[int] | NDArray) -> NDArray:
    result = np.array(values)
    result.flags.writeable = False
    return result
