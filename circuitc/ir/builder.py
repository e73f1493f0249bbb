"""Builds a graph from signals, with structural hashing of gates and sharing of reused sums."""

from array import array
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any

from circuitc.arithmetic import (
    Number,
    abbreviate_number,
    divide_exactly,
    get_bit_size,
    normalize_number,
)
from circuitc.ir.dead_code import inline_single_use_sums, mark_live_nodes
from circuitc.ir.graph import INPUT_OPS, Graph, Node, Op, Role
from circuitc.ir.input_bounds import InputBounds
from circuitc.ir.integers.facts import IntegerFacts
from circuitc.ir.intervals import (
    BIT_INTERVAL,
    UNBOUNDED_INTERVAL,
    Interval,
    compute_node_interval,
    compute_sum_interval,
)
from circuitc.ir.local_range_check import is_range_locally_valid
from circuitc.ir.node_buffer import NodeBuffer, NodeKind
from circuitc.ir.output_nodes import materialize_outputs
from circuitc.ir.ports import PRECONDITION_OUTPUT
from circuitc.ir.preconditions import separate_precondition
from circuitc.ir.recorded_debug_info import RecordedDebugInfo
from circuitc.ir.signal import LazySum, SymbolicSignal, to_signal
from circuitc.ir.signal_names import NameRecorder
from circuitc.ir.strash_table import (
    MAX_TEMPLATE_OPERANDS,
    GadgetTemplate,
    StrashTable,
    SumKey,
    TermColumns,
)
from circuitc.support.errors import InputError, SourceLocation
from circuitc.support.limits import check_limit, get_limit

# These run for every node, where a named tuple's constructor or an enum lookup is measurably slow.
_create_interval = partial(tuple.__new__, Interval)
_STEP, _LINEAR, _USER = Op.STEP, Op.LINEAR, Role.USER
_MAX_SHORT_BOUND = 1 << 64
_MAX_TOTAL_INTERVAL_BITS = 1 << 30
# An empty cache entry. An entry is a base, the interval of base + offset, and that offset.
_NO_INTERVAL: tuple[object, Interval, int] = None, BIT_INTERVAL, 0

# Called with a builder, a sum and one more argument, it adds the gates for a function of the sum.
type SumGadget = Callable[[GraphBuilder, SymbolicSignal, Any], SymbolicSignal]


class GraphBuilder:
    """Appends nodes in topological order, and tracks the interval of each.

    Gates keep the weights that they are given, and are folded only if their argument is constant. A
    new node takes its source location from `location`, a unique label derived from `label_context`,
    and its role from `label_role`.
    """

    def __init__(self, name_recorder: NameRecorder | None = None) -> None:
        self.name_recorder = name_recorder or NameRecorder()
        self.bypassed_sums: set[object] = set()  # Sums whose terms a fan-out read directly.
        self.nodes = NodeBuffer()
        self.intervals: list[Interval] = []
        self.stored_weight_count = 0
        self.scanned_term_count = 0  # Terms of the sums that were read, stored or not.
        self.strash_hit_count = 0  # Requests that an existing node satisfied.
        self.location: SourceLocation | None = None
        self.label_context: str | None = None
        self.label_role = Role.USER
        self.preconditions: list[SymbolicSignal] = []
        self.integer_facts = IntegerFacts()
        self.debug_info: RecordedDebugInfo | None = None  # From the last call of `build_graph`.
        self._outputs: dict[str, tuple[SymbolicSignal, SourceLocation | None]] = {}
        self._inputs: dict[str, int] = {}  # The node of each name.
        self._input_bounds: dict[int, InputBounds] = {}  # by node
        self._strash_table = StrashTable()
        self._templates: dict[tuple[object, ...], GadgetTemplate | None] = {}
        self._provisional_sums: dict[int, TermColumns] = {}  # By the node of each stored sum.
        self._interval_bit_count = 0
        self._last_interval = _NO_INTERVAL
        self._preserved_nodes: list[int] = []
        self._max_nodes, self._max_weights = get_limit("nodes"), get_limit("weights")

    def check_capacity(self, node_count: int, weight_count: int, description: str) -> None:
        """Raise LimitError, naming `description`, if this many more would exceed a limit."""
        node_count, weight_count = (
            len(self.intervals) + node_count,
            self.stored_weight_count + weight_count,
        )
        if node_count > self._max_nodes or weight_count > self._max_weights:
            check_limit("nodes", node_count, description, self.location)
            check_limit("weights", weight_count, description, self.location)

    def append_node(self, node: Node) -> int:
        """Append `node` unchanged, except that its label is made unique. Return its index."""
        op, fanins, weights, bias, bounds, is_asserted, is_trainable, label, location, role = node
        if op in INPUT_OPS:
            if (label or "") in self._inputs:
                raise InputError(f"the input '{label or ''}' is declared twice", location)
            self._inputs[label or ""] = len(self.intervals)
        if is_trainable:
            weights = (0,) * len(fanins)
        kind = op, weights, bias, bounds, is_asserted, is_trainable, False, ()
        interval = BIT_INTERVAL if op is _STEP else self._compute_interval(node)
        self.nodes.append_row(self.nodes.intern_kind(kind), fanins, label, role, location)
        return self._finish_node(len(fanins), interval)

    def append_step_nodes(
        self,
        fanins: Sequence[tuple[int, ...]],
        coefficient_ids: Iterable[int],
        coefficients: Sequence[tuple[tuple[int, ...], int]],
    ) -> None:
        """Append an unlabeled step node for each of `fanins`, without structural hashing.

        `coefficient_ids` gives each node's index into `coefficients`, a list of (weights, bias).
        """
        weight_count = sum(map(len, fanins))
        self.check_capacity(len(fanins), weight_count, "the circuit")
        kind_ids = [self.nodes.intern_kind(NodeKind(_STEP, *pair)) for pair in coefficients]
        node_kind_ids = array("i", map(kind_ids.__getitem__, coefficient_ids))
        self.nodes.append_rows(node_kind_ids, fanins, None, _USER, self.location)
        self.intervals += [BIT_INTERVAL] * len(fanins)
        self.stored_weight_count += weight_count

    def _finish_node(self, weight_count: int, interval: Interval) -> int:
        """Record the `interval` of the node just appended, check the limits, return its index."""
        index = len(self.intervals)
        self.intervals.append(interval)
        self.stored_weight_count += weight_count
        if index >= self._max_nodes or self.stored_weight_count > self._max_weights:
            self.check_capacity(0, 0, "the circuit")
        return index

    def apply_gadget(
        self,
        gadget: SumGadget,
        fanins: tuple[int, ...],
        weights: tuple[Number, ...],
        offset: Number,
        argument: Hashable = None,
    ) -> SymbolicSignal:
        """Return gadget(self, z, argument) for z = offset + Σ weight·fanin. `fanins` ascend.

        If the fan-ins are a few bits that no gate reads yet, structural hashing can find nothing,
        so the gadget's nodes depend only on the other arguments. The gadget then runs once, and
        later calls append a copy of its nodes in bulk. Its gates may read only z and each other.
        """
        intervals, table, template = self.intervals, self._strash_table, None
        if len(fanins) <= MAX_TEMPLATE_OPERANDS and fanins not in table.instances:
            for fanin in fanins:
                if intervals[fanin] != BIT_INTERVAL:
                    break
            else:
                key = gadget, weights, offset, argument
                try:
                    template = self._templates[key]
                except KeyError:
                    template = self._templates[key] = self._create_template(*key)
        if template is None:
            terms = list(zip(fanins, weights, strict=True))
            return gadget(self, SymbolicSignal(LazySum.from_flat_terms(terms), 1, offset), argument)
        kind_ids, new_intervals, weight_count, is_bit, _ = template
        self.nodes.append_rows(
            kind_ids, (fanins,) * len(kind_ids), self.label_context, self.label_role, self.location
        )
        intervals += new_intervals
        self.stored_weight_count += weight_count
        if len(intervals) > self._max_nodes or self.stored_weight_count > self._max_weights:
            self.check_capacity(0, 0, "the circuit")
        table.instances[fanins] = result_node = len(intervals) - 1
        table.copy_ends.append(result_node)
        table.copy_templates.append(template)
        return SymbolicSignal(result_node, 1, 0, is_bit)

    def _create_template(
        self, gadget: SumGadget, weights: tuple[Number, ...], offset: Number, argument: Hashable
    ) -> GadgetTemplate | None:
        """Run `gadget` on new inputs. Return None if its nodes do not have a template's form."""
        prototype, operands = GraphBuilder(), tuple(range(len(weights)))
        prototype.location = self.location
        for operand in operands:
            prototype.add_input(str(operand))
        terms = list(zip(operands, weights, strict=True))
        z = SymbolicSignal(LazySum.from_flat_terms(terms), 1, offset)
        result, nodes = gadget(prototype, z, argument), prototype.nodes
        if len(nodes) == len(operands) or _get_single_node(result) != len(nodes) - 1:
            return None
        kind_ids = array("i")
        for index in range(len(operands), len(nodes)):
            kind, fanins = nodes.get_kind(index), nodes.get_fanins(index)
            if fanins != operands:
                if min(fanins, default=0) < len(operands):
                    return None
                kind = kind._replace(fanin_distances=tuple(index - fanin for fanin in fanins))
            kind_ids.append(self.nodes.intern_kind(kind))
        intervals = prototype.intervals[len(operands) :]
        return GadgetTemplate(
            kind_ids,
            intervals,
            prototype.stored_weight_count,
            result.is_bit,
            prototype._strash_table,
        )

    def _compute_interval(self, node: Node) -> Interval:
        """Return the interval of `node`.

        Bounds can double at each ReLU of a chain, so once their total size exceeds a budget, very
        long ones are widened to the unbounded interval.
        """
        if node.op is _LINEAR and node.weights and not node.declared_range:
            interval = compute_sum_interval(
                zip(node.fanins, node.weights, strict=True), node.bias, self.intervals
            )
        else:
            interval = compute_node_interval(node, self.intervals)
        lo, hi, denominator = interval
        if node.declared_range or (
            denominator == 1 and -_MAX_SHORT_BOUND < lo <= hi < _MAX_SHORT_BOUND
        ):
            return interval
        bit_size = max(get_bit_size(part or 0) for part in interval)
        self._interval_bit_count += bit_size
        return (
            UNBOUNDED_INTERVAL
            if bit_size > 1024 and self._interval_bit_count > _MAX_TOTAL_INTERVAL_BITS
            else interval
        )

    def relabel_node(self, index: int, label: str, role: Role = Role.USER) -> None:
        """Give node `index` this label, made unique, and this role. An input keeps its name."""
        nodes = self.nodes
        if nodes.get_kind(index).op not in INPUT_OPS and nodes.get_label_stem(index) != label:
            nodes.set_label(index, label, role)

    def name_value(self, name: str, value: Any, indices: range | None = None) -> Any:
        """Record `name` for a signal or nested lists of signals. Use the result, not `value`."""
        return self.name_recorder.record_name(self, name, value, indices)

    def add_labeled_buffer(self, z: SymbolicSignal, label: str) -> SymbolicSignal:
        """Return `z` as a linear node with this label, which is kept even without fan-outs."""
        index = _get_single_node(z)
        if index is not None and self.nodes.get_label_stem(index) == label:
            return z
        bounds = (0, 1) if z.is_bit else None
        node = Node(
            _LINEAR,
            *z.to_affine_expression(),
            declared_range=bounds,
            label=label,
            location=self.location,
        )
        self._preserved_nodes.append(self.append_node(node))
        return SymbolicSignal(self._preserved_nodes[-1], is_bit=z.is_bit)

    def add_input(self, name: str, is_real: bool = False) -> SymbolicSignal:
        index = self.append_node(
            Node(Op.REAL if is_real else Op.BIT, label=name, location=self.location)
        )
        return SymbolicSignal(index, is_bit=not is_real)

    def add_output(self, name: str, value: SymbolicSignal | Number) -> None:
        """Declare an output, or with the name `PRECONDITION_OUTPUT` one more precondition."""
        if name == PRECONDITION_OUTPUT:
            name += str(len(self.preconditions))
            self.preconditions.append(to_signal(value))
        if name in self._outputs:
            raise InputError(f"the output '{name}' is declared twice", self.location)
        self._outputs[name] = to_signal(value), self.location

    def get_interval(self, value: SymbolicSignal | Number) -> Interval:
        """Return the bounds and the denominator of `value`, by interval arithmetic."""
        z = to_signal(value)
        base, offset = z.base, z.offset
        if type(base) is LazySum and base.node is not None:
            return compute_sum_interval([(base.node, z.scale)], offset, self.intervals)
        terms = z.get_terms()
        self.scanned_term_count += len(terms)
        interval = compute_sum_interval(terms, offset, self.intervals)
        if z.scale == 1 and interval.denominator == 1 and type(offset) is int:
            self._last_interval = base, interval, offset
        return interval

    def add_step(self, value: SymbolicSignal | Number) -> SymbolicSignal:
        """Return the bit [value ≥ 0]."""
        z = to_signal(value)
        if _is_constant(z):
            return to_signal(int(z.offset >= 0))
        return SymbolicSignal(self._get_or_add_nodes(_STEP, z, (z.offset,))[0], 1, 0, True)

    def add_threshold_steps(
        self, z: SymbolicSignal, thresholds: Iterable[Number]
    ) -> list[SymbolicSignal]:
        """Return the bit [z ≥ t] for each t in `thresholds`."""
        if _is_constant(z):
            return [to_signal(int(z.offset >= t)) for t in thresholds]
        return [
            SymbolicSignal(node, 1, 0, True)
            for node in self.add_threshold_step_nodes(z, thresholds)
        ]

    def add_threshold_step_nodes(
        self, z: SymbolicSignal, thresholds: Iterable[Number]
    ) -> list[int]:
        """Return the node indices of `add_threshold_steps`, for a `z` that is not constant."""
        return self._get_or_add_nodes(_STEP, z, [z.offset - t for t in thresholds])

    def add_strict_step(self, value: SymbolicSignal | Number) -> SymbolicSignal:
        """Return the bit [value > 0]."""
        denominator = self.get_interval(value).denominator
        if not denominator:
            return self.add_step(-value).to_complement()
        return self.add_step(value - (1 if denominator == 1 else divide_exactly(1, denominator)))

    def add_relu(
        self, value: SymbolicSignal | Number, bounds: tuple[int, int] | None = None
    ) -> SymbolicSignal:
        """Return max(value, 0). With `bounds`, the caller guarantees an integer within them."""
        z = to_signal(value)
        if _is_constant(z):
            return SymbolicSignal(None, 0, max(z.offset, 0))
        return SymbolicSignal(self._get_or_add_node(Op.RELU, z, bounds))

    def add_shared_sum(self, value: SymbolicSignal | Number) -> SymbolicSignal:
        """Return `value` as a linear node, which later sums read as one term."""
        z = to_signal(value)
        return SymbolicSignal(self._get_or_add_node(Op.LINEAR, z), is_bit=z.is_bit)

    def add_single_use_sum(
        self, z: SymbolicSignal, bounds: tuple[int, int] | None = None
    ) -> SymbolicSignal:
        """Return `z` as a linear node, for a sum that nothing else will read.

        This equals `add_shared_sum`, or `add_bounded_sum` if `bounds` is given, but is faster
        because it stores no provisional node for the sum.
        """
        base, is_bit = z.base, bounds is not None and bounds[0] >= 0 and bounds[1] <= 1
        if (
            type(base) is not LazySum
            or z.scale != 1
            or base.node is not None
            or len(base.get_terms()) <= 2
        ):
            return self.add_bounded_sum(z, *bounds) if bounds else self.add_shared_sum(z)
        columns = self._intern_terms(base, base.get_terms())
        interval = None if bounds else self._get_cached_interval(base, z.offset)
        (index,) = self._hash_nodes(
            _LINEAR, (id(columns), (1,)), columns, (z.offset,), bounds, False, interval
        )
        return SymbolicSignal(index, 1, 0, is_bit)

    def add_bounded_sum(
        self, value: SymbolicSignal | Number, lo: int, hi: int, is_asserted: bool = False
    ) -> SymbolicSignal:
        """Return `value` as one term that is known to be an integer in [lo, hi].

        Without `is_asserted` the caller guarantees the range. With it, simulators check the range,
        unless it is easy to prove here. The result is marked as a bit if the range is within [0,
        1].
        """
        z, is_bit = to_signal(value), lo >= 0 and hi <= 1
        if not is_asserted and len(z.get_terms()) > 1:
            return SymbolicSignal(self._get_or_add_node(_LINEAR, z, (lo, hi)), 1, 0, is_bit)
        is_proved = self.get_interval(z).is_integer_within(lo, hi)
        if not is_proved and _is_constant(z):
            bounds_text = f"[{abbreviate_number(lo)}, {abbreviate_number(hi)}]"
            raise InputError(
                f"{abbreviate_number(z.offset)} is not an integer in {bounds_text}", self.location
            )
        if is_proved:
            if len(z.get_terms()) <= 1:
                return z.with_bit_flag(is_bit)
            is_asserted = False
        elif is_asserted:
            node = Node(Op.LINEAR, *z.to_affine_expression())
            self.scanned_term_count += len(node.fanins)
            is_asserted = not is_range_locally_valid(node, lo, hi, self.nodes, self.intervals)
        return SymbolicSignal(
            self._get_or_add_node(_LINEAR, z, (lo, hi), is_asserted), 1, 0, is_bit
        )

    def assert_range(self, z: SymbolicSignal, lo: int, hi: int) -> SymbolicSignal:
        """Assert that `z` is an integer in [lo, hi], on its own node if it is a single node."""
        index = _get_single_node(z)
        if index is None or self.nodes[index].op == Op.BIT or self.nodes[index].is_trainable:
            return self.add_bounded_sum(z, lo, hi, is_asserted=True)
        node = self.nodes[index]
        is_proved = self.intervals[index].is_integer_within(lo, hi)
        if node.declared_range and not is_proved:
            lo, hi = max(lo, node.declared_range[0]), min(hi, node.declared_range[1])
            if lo > hi:
                raise InputError("this range contradicts the one that the value has", self.location)
        if not (node.declared_range and is_proved):
            kind = self.nodes.get_kind(index)
            kind = kind._replace(declared_range=(lo, hi), is_asserted=not is_proved)
            self.nodes.set_kind(index, kind, node.fanins)
            node = self.nodes[index]
        if not is_proved:
            self.intervals[index] = compute_node_interval(node, self.intervals)
            self._last_interval = _NO_INTERVAL
        return SymbolicSignal(index, is_bit=z.is_bit or (lo >= 0 and hi <= 1))

    def require_bounds(self, z: SymbolicSignal, bounds: InputBounds) -> None:
        """Require `z` to be within `bounds`.

        A real input inherits `bounds`. Any other signal gets a range assertion that its distance
        from `bounds` is 0, unless its interval proves that.
        """
        index = _get_single_node(z)
        if index is not None and self.nodes[index].op == Op.REAL:
            bounds = bounds.intersect(self._input_bounds.get(index, InputBounds()))
            if bounds.is_empty():
                message = f"input '{self.nodes[index].label}' has the empty bounds {bounds}"
                raise InputError(message, self.location)
            self._input_bounds[index] = bounds
            return
        if _is_constant(z):
            bounds.check_value(z.offset)
            return
        lo, hi, _ = self.get_interval(z)
        distance = to_signal(0)
        if bounds.lower is not None and (lo is None or lo < bounds.lower):
            distance += self.add_relu(bounds.lower - z)
        if bounds.upper is not None and (hi is None or hi > bounds.upper):
            distance += self.add_relu(z - bounds.upper)
        if distance.get_terms():
            self.add_bounded_sum(distance, 0, 0, is_asserted=True)

    def add_verbatim_node(self, op: Op, value: SymbolicSignal | Number) -> SymbolicSignal:
        """Apply `op` to `value` in a new node that is never merged, folded or removed."""
        node = Node(
            op,
            *to_signal(value).to_affine_expression(),
            label=self.label_context,
            location=self.location,
            role=self.label_role,
        )
        result = SymbolicSignal(self.append_node(node), is_bit=op == Op.STEP)
        self.preserve_signal(result)
        return result

    def preserve_signal(self, z: SymbolicSignal) -> None:
        """Keep the node of `z` unchanged, whether or not an output depends on it."""
        self._preserved_nodes.append(self.materialize_node(z))

    def add_trainable_sum(self, values: Iterable[SymbolicSignal]) -> SymbolicSignal:
        """Return an affine function of `values` whose weights are left to training."""
        fanins = dict.fromkeys(self.materialize_node(z) for z in values if not _is_constant(z))
        node = Node(
            Op.LINEAR,
            tuple(fanins),
            is_trainable=True,
            label=self.label_context,
            location=self.location,
            role=self.label_role,
        )
        return SymbolicSignal(self.append_node(node))

    def materialize_node(self, z: SymbolicSignal) -> int:
        """Return the index of a node with the value of `z`, adding one if necessary."""
        index = _get_single_node(z)
        return self._get_or_add_node(Op.LINEAR, z) if index is None else index

    def _get_or_add_node(
        self,
        op: Op,
        z: SymbolicSignal,
        bounds: tuple[int, int] | None = None,
        is_asserted: bool = False,
    ) -> int:
        """Return the node that applies `op` to `z`, adding it unless an identical one exists."""
        return self._get_or_add_nodes(op, z, (z.offset,), bounds, is_asserted)[0]

    def _get_or_add_nodes(
        self,
        op: Op,
        z: SymbolicSignal,
        biases: Sequence[Number],
        bounds: tuple[int, int] | None = None,
        is_asserted: bool = False,
    ) -> list[int]:
        """Apply `_get_or_add_node` with each of `biases` in place of the offset of `z`.

        A sum of more than two terms gets a provisional linear node, which `build_graph` inlines
        again unless it has several fan-outs.
        """
        base = z.base
        if type(base) is not LazySum or len(terms := base.get_terms()) <= 2:
            columns = _unzip_terms(z.get_terms())
            self._strash_table.prepare_lookup(columns[0])
            return self._hash_nodes(op, columns, columns, biases, bounds, is_asserted)
        columns, weights = self._intern_terms(base, terms), (normalize_number(z.scale),)
        sum_key = id(columns), weights
        if base.node is None:
            for bias in biases:
                if (op, sum_key, bias, bounds) not in self._strash_table.nodes:
                    self._store_sum(base, columns)
                    break
        return self._hash_nodes(
            op, sum_key, ((base.node or 0,), weights), biases, bounds, is_asserted
        )

    def _hash_nodes(
        self,
        op: Op,
        sum_key: SumKey,
        columns: TermColumns,
        biases: Iterable[Number],
        bounds: tuple[int, int] | None = None,
        is_asserted: bool = False,
        interval: Interval | None = None,
    ) -> list[int]:
        """Look up or add the node on `columns` for each bias, by structural hashing.

        Equal values of `sum_key` denote equal sums.
        """
        strash_table, nodes, intervals = self._strash_table.nodes, self.nodes, self.intervals
        fanins, weights = columns
        if op is _STEP:
            interval = BIT_INTERVAL
        elif bounds:
            interval = _create_interval((*bounds, 1))
        node_count = len(intervals)
        indices, kind_ids = [], array("i")
        for bias in biases:
            if type(bias) is not int:
                bias = normalize_number(bias)
            index = strash_table.setdefault((op, sum_key, bias, bounds), node_count)
            indices.append(index)
            if index == node_count:
                kind = op, weights, bias, bounds, is_asserted, False, False, ()
                kind_ids.append(nodes.intern_kind(kind))
                intervals.append(interval or self._compute_interval(Node(op, *columns, bias)))
                node_count += 1
        nodes.append_rows(
            kind_ids, (fanins,) * len(kind_ids), self.label_context, self.label_role, self.location
        )
        self.strash_hit_count += len(indices) - len(kind_ids)
        self.stored_weight_count += len(fanins) * len(kind_ids)
        if node_count > self._max_nodes or self.stored_weight_count > self._max_weights:
            self.check_capacity(0, 0, "the circuit")
        return indices

    def _intern_terms(self, base: LazySum, terms: list[tuple[int, Number]]) -> TermColumns:
        """Return the one object that represents every sum with these `terms`."""
        if base.node is not None:
            return self._provisional_sums[base.node]
        columns = _unzip_terms(terms)
        self.scanned_term_count += len(terms)
        return self._strash_table.intern_sum(columns)

    def _store_sum(self, base: Any, columns: TermColumns) -> None:
        """Append a provisional linear node for the lazy sum `base`."""
        interval = self._get_cached_interval(base, 0) or self._compute_interval(
            Node(_LINEAR, *columns)
        )
        kind_id = self.nodes.intern_kind((_LINEAR, columns[1], 0, None, False, False, True, ()))
        self.nodes.append_row(kind_id, columns[0], None, _USER, self.location)
        base.node = index = self._finish_node(len(columns[0]), interval)
        self._provisional_sums[index] = columns

    def _get_cached_interval(self, base: object, offset: Number) -> Interval | None:
        """Return the interval of base + offset, if that of `base` was the last one computed."""
        last_base, (lo, hi, _), last_offset = self._last_interval
        if (
            last_base is base
            and type(offset) is int
            and -_MAX_SHORT_BOUND < lo <= hi < _MAX_SHORT_BOUND
        ):
            return _create_interval((lo + offset - last_offset, hi + offset - last_offset, 1))
        return None

    def build_graph(self, is_final: bool = False) -> Graph:
        """Return the circuit built so far, without dead nodes and with its precondition apart.

        `is_final` states that no node will be added later, so the hash table can be freed first.
        """
        outputs = materialize_outputs(self, self._outputs)
        self.name_recorder.finalize_names(self)
        if is_final:
            self._strash_table = StrashTable()
        labels = self.nodes.render_labels(self._inputs.values())
        input_bounds, preserved = self._get_input_bounds(), self._preserved_nodes
        full_graph = self.nodes.to_graph(outputs, input_bounds, labels)
        # Folding trusts a range assertion, so an output may rely on one outside its fan-in cone.
        preserved = [*preserved, *full_graph.asserted_nodes]
        is_live = mark_live_nodes(full_graph, preserved)
        if inlined := inline_single_use_sums(self.nodes, full_graph, is_live, preserved):
            full_graph = inlined.to_graph(outputs, input_bounds, labels)
            is_live = mark_live_nodes(full_graph, preserved)
        graph = full_graph.extract_subgraph(is_live)
        if self.name_recorder.entries.names:
            output_signals = [signal for signal, _ in self._outputs.values()]
            self.debug_info = RecordedDebugInfo(
                self.name_recorder, full_graph, is_live, output_signals
            )
            graph = graph.with_metadata(debug_info=self.debug_info)
        return separate_precondition(graph)

    def _get_input_bounds(self) -> list[InputBounds]:
        """Return the bounds of each input in order, or an empty list if none is bounded."""
        if not self._input_bounds:
            return []
        return [self._input_bounds.get(index, InputBounds()) for index in self._inputs.values()]


def _is_constant(z: SymbolicSignal) -> bool:
    return z.base is None or (type(z.base) is LazySum and not z.base.get_terms())


def _get_single_node(z: SymbolicSignal) -> int | None:
    """Return the index of the node whose value is `z`, or None."""
    terms = () if z.offset else z.get_terms()
    return terms[0][0] if len(terms) == 1 and terms[0][1] == 1 else None


def _unzip_terms(terms: Sequence[tuple[int, Number]]) -> TermColumns:
    fanins, weights = zip(*terms, strict=True) if terms else ((), ())
    return fanins, weights
