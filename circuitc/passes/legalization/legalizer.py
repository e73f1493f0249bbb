"""Rebuilds a circuit on Boolean inputs from narrow sums."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from circuitc.analysis.dtype_exactness import compute_two_adic_valuation
from circuitc.arithmetic import Number, Rational, divide_exactly, to_integer, to_rational
from circuitc.ir.columns import RefArray
from circuitc.ir.graph import INPUT_OPS, Graph, Node, Op
from circuitc.ir.intervals import Interval, compute_activation_interval
from circuitc.ir.signal import LazySum, SymbolicSignal, sum_binary_digits, sum_signals, to_signal
from circuitc.passes.column_rewriter import NO_ROLE, derive_labels, prune_dead_nodes
from circuitc.passes.legalization import lemmas
from circuitc.passes.legalization.analysis import InlinedSum, LegalityAnalysis, compute_rational_gcd
from circuitc.passes.legalization.builder import GateSum, LegalizationBuilder
from circuitc.passes.legalization.limb_addition import LimbAdder
from circuitc.passes.legalization.magnitude_limits import MagnitudeLimits, get_target_limits
from circuitc.passes.legalization.word_detection import WordDigit
from circuitc.passes.pass_manager import AnalysisCache, CompileOptions, PassResult
from circuitc.proof.witness import RewriteWitness
from circuitc.support.errors import UnsupportedError
from circuitc.support.progress import track_progress

# If more gates read one wide sum, its bits are computed once, and each gate compares those.
_MAX_GATES_PER_WIDE_SUM = 2


def legalize_graph(
    graph: Graph,
    analyses: AnalysisCache,
    options: CompileOptions,
    *,
    magnitude_limits: MagnitudeLimits,
) -> PassResult:
    """Return an equivalent graph whose sums are within `magnitude_limits`.

    Values become integers. A wide gate takes 3 levels and a wide word up to 4, or a few more with
    very many terms or digits. Raise UnsupportedError for an output that `options.dtype` cannot
    represent.
    """
    legalizer = _Legalizer(
        graph, LegalityAnalysis(graph, analyses.graph_intervals, magnitude_limits), options
    )
    unpruned, witnesses = legalizer.run_pass(analyses.tightened_intervals)
    # Some nodes serve only the proof.
    refs = RefArray.from_nodes(np.arange(len(unpruned)))
    pruned = prune_dead_nodes(unpruned, refs)
    return pruned, [
        *witnesses,
        RewriteWitness(pruned, refs),
    ] if pruned is not unpruned else witnesses


class _Legalizer:
    """The state of one run of `legalize_graph`.

    `_values` maps an old node to its value as one term. `_encoded_units` maps a wide ReLU unit to
    its value as a sum of narrow nodes.
    """

    def __init__(self, graph: Graph, analysis: LegalityAnalysis, options: CompileOptions) -> None:
        self._graph, self._analysis, self._limits = graph, analysis, analysis.limits
        self._target_limits = get_target_limits(options)
        self._dtype, self._to_threshold = options.dtype, options.to_threshold
        self._builder = LegalizationBuilder()
        self._adder = LimbAdder(self._builder, analysis.limits)
        self._values: dict[int, SymbolicSignal] = {}
        self._encoded_units: dict[int, tuple[SymbolicSignal, int]] = {}  # (encoding, its node)
        self._encoded_sums: dict[int, SymbolicSignal] = {}  # keyed by the node of the sum
        # The latest sum that a copied gate reads is divisor·sum + offset. Further gates reuse it.
        self._gate_sum: tuple[GateSum, Rational, Any]
        self._gate_sum_key: object = None

    def run_pass(self, required_intervals: Mapping[int, Interval]) -> PassResult:
        graph, analysis, builder = self._graph, self._analysis, self._builder
        output_nodes = {output.node: 0 for output in graph.outputs}
        if self._dtype:
            for name, output_node, _ in graph.outputs:
                self._require_representable(name, output_node)
        is_conservative = self._limits.is_conservative
        copied_outputs = {
            output_node
            for output_node in output_nodes
            if analysis.is_narrow(output_node)
            or (analysis.is_legal[output_node] and not is_conservative)
        }
        inlined = analysis.plan_legalization(
            copied_outputs,
            [output_node for output_node in output_nodes if output_node not in copied_outputs],
        )
        for index, node in enumerate(track_progress(analysis.nodes, "Splitting", len(graph))):
            builder.current_origin = index
            if index in analysis.words:
                self._legalize_word(*analysis.words[index])
            if not analysis.is_live[index] or index in analysis.digit_nodes:
                continue
            if analysis.is_legal[index]:
                self._set_value(index, self._copy_node(index, node))
            if index in analysis.inlined_sums:
                legalize_node = self._legalize_gate if node.op == Op.STEP else self._legalize_value
                legalize_node(index, analysis.inlined_sums[index])
        for output_node in output_nodes:
            builder.current_origin = output_node
            output_nodes[output_node] = self._legalize_output(output_node, inlined.get(output_node))
        return self._build_result(output_nodes, required_intervals)

    def _build_result(
        self, output_nodes: dict[int, int], required_intervals: Mapping[int, Interval]
    ) -> PassResult:
        """Emit the nodes. Each that has the value of an old node gets that node's label."""
        graph, builder = self._graph, self._builder
        origins, role_ids = builder.origins.copy(), [0] * len(builder.nodes)
        old_to_new = [(old, _get_single_node(value)) for old, value in self._values.items()]
        for old, node in (*output_nodes.items(), *reversed(old_to_new)):
            if node is not None:
                origins[node], role_ids[node] = old, NO_ROLE
        outputs = [output._replace(node=output_nodes[output.node]) for output in graph.outputs]
        result = copy.replace(
            Graph(builder.nodes, outputs, graph.input_bounds),
            **derive_labels(graph, origins, role_ids, ["part"]),
        )
        # The lemmas relate the nodes, in order, so the witness needs no references.
        return result, [RewriteWitness(result, [], required_intervals, builder.run_lemmas)]

    def _require_representable(self, name: str, output_node: int) -> None:
        """Raise UnsupportedError unless the dtype represents every value of the output `name`."""
        assert self._dtype
        lo, hi, denominator = self._analysis.intervals[output_node]
        quantum = self._analysis.quanta[output_node]
        quantum = 1 if denominator == 1 and quantum.denominator > 1 else quantum
        cause: str | None
        if quantum.denominator.bit_count() > 1:
            cause = f"multiples of {quantum}, which no binary number equals"
        else:
            cause = self._dtype.explain_inexactness(
                max(hi, -lo), compute_two_adic_valuation(quantum)
            )
        if cause is None:
            return
        scaled = f"{quantum.denominator}*{name}" if quantum.denominator > 1 else name
        raise UnsupportedError(
            f"{self._dtype.name} cannot hold the output '{name}', which has {cause}",
            self._graph.locations[output_node],
            hint=f"give its binary digits as outputs instead, with bits({scaled})",
        )

    def _set_value(self, index: int, value: SymbolicSignal) -> None:
        """Record `value` as the value of the old node `index`, with the lemma that proves it."""
        if self._limits.is_conservative:
            node = self._analysis.nodes[index]
            if node.op == Op.LINEAR and (node.declared_range or not self._analysis.is_legal[index]):
                value = self._buffer_bits(value)
        self._values[index] = value
        self._builder.add_lemma(lemmas.prove_same_value, index, value)

    def _buffer_bits(self, z: SymbolicSignal) -> SymbolicSignal:
        """Return `z` with each bit behind a buffer gate, which lowering keeps as one unit."""
        builder, parts = self._builder, [to_signal(z.offset)]
        for node, weight in z.get_terms():
            if builder.intervals[node].is_integer_within(0, 1) and builder.nodes[node].op not in (
                Op.BIT,
                Op.RELU,
            ):
                node = self._add_buffer_gate(SymbolicSignal(node))
            parts.append(SymbolicSignal(node, weight))
        return sum_signals(parts)

    def _add_buffer_gate(self, bit: SymbolicSignal) -> int:
        builder = self._builder
        return (
            builder.add_node(Op.STEP, bit - 1)
            if self._to_threshold
            else builder.add_node(Op.RELU, bit)
        )

    def _add_node_with_range(
        self, op: Op, z: SymbolicSignal, index: int, quantum: Rational, is_asserted: bool = False
    ) -> int:
        """Add a node for old node `index` in units of `quantum`. Declare its range if tighter."""
        builder, (lo, hi, denominator) = self._builder, self._analysis.intervals[index]
        bounds = int(-(-lo // quantum)), int(hi // quantum)
        implied_interval = compute_activation_interval(op, builder.get_interval(z))
        needs_range = self._analysis.nodes[
            index
        ].declared_range or not implied_interval.is_integer_within(*bounds)
        is_integer = implied_interval.is_integer or (denominator, quantum) == (1, 1)
        return builder.add_node(op, z, bounds if needs_range and is_integer else None, is_asserted)

    def _copy_node(self, index: int, node: Node) -> SymbolicSignal:
        if node.op in INPUT_OPS:
            return SymbolicSignal(self._builder.append_node(node))
        if node.op == Op.STEP:
            return self._copy_gate(node)
        z = self._remap_terms(node) + node.bias
        quantum = self._analysis.quanta[index]
        return SymbolicSignal(
            self._add_node_with_range(
                node.op, _divide_signal(z, quantum), index, quantum, node.is_asserted
            ),
            quantum,
        )

    def _copy_gate(self, node: Node) -> SymbolicSignal:
        """Return the threshold gate `node` over new nodes, with coprime integer weights."""
        key = node.fanins, node.weights
        if key != self._gate_sum_key:
            z = self._remap_terms(node)
            divisor = compute_rational_gcd([weight for _, weight in z.get_terms()])
            gate_sum = self._builder.to_gate_sum(_divide_signal(z - z.offset, divisor))
            self._gate_sum_key, self._gate_sum = key, (gate_sum, divisor, z.offset)
        gate_sum, divisor, offset = self._gate_sum
        return self._builder.add_threshold_gate(gate_sum, -int((node.bias + offset) // divisor))

    def _remap_terms(self, node: Node) -> SymbolicSignal:
        """Return the sum of `node` without its bias, over new nodes."""
        values = self._values
        return sum_signals([values[fanin] * weight for fanin, weight in node.iter_terms()])

    def _remap_inlined_sum(self, inlined: InlinedSum) -> tuple[SymbolicSignal, list[int]]:
        """Return `inlined` over new nodes, and the proof window that relates it to the old sum."""
        parts, window = [to_signal(inlined.expression.bias)], []
        for fanin, weight in inlined.expression.iter_terms():
            value, *node = self._encoded_units.get(fanin) or (self._values[fanin],)
            parts.append(value * weight)
            window += node
        return sum_signals(parts), [*window, *(~index for index in inlined.inlined_nodes)]

    def _legalize_word(self, word: list[WordDigit], inlined: InlinedSum) -> None:
        z, window = self._remap_inlined_sum(inlined)
        bits = self._adder.build_low_bits(_divide_signal(z, 1), len(word))
        old_digits = [digit.node for digit in word]
        nodes, new_window = self._analysis.nodes, [node for node in window if node >= 0]
        sums = {
            ~node: nodes[node]
            for node in (*inlined.inlined_nodes, *old_digits)
            if nodes[node].op == Op.LINEAR
        }
        sums |= self._builder.collect_cone_sums([bits.value], dict(z.get_terms()))
        self._builder.add_lemma(lemmas.prove_words_equal, old_digits, bits, sums, new_window)
        for node, bit in zip(old_digits, bits.bits, strict=True):
            self._set_value(node, bit)

    def _legalize_gate(self, index: int, inlined: InlinedSum) -> None:
        builder, adder = self._builder, self._adder
        z, window = self._remap_inlined_sum(inlined)
        z = _to_coprime_weights(z)
        if (
            adder.is_within_limits(z, self._limits)
            or not builder.get_interval(z).lo < 0 <= builder.get_interval(z).hi
        ):
            value = builder.add_step(z)
            builder.add_lemma(
                lemmas.prove_same_value, index, value, [*window, ~index, *dict(value.get_terms())]
            )
            return self._set_value(index, value)
        terms = z - z.offset
        sum_node = builder.add_node(Op.LINEAR, terms)
        gate = builder.add_node(Op.STEP, SymbolicSignal(sum_node) + z.offset)
        builder.add_lemma(
            lemmas.prove_same_value, index, SymbolicSignal(gate), [*window, sum_node, ~index, gate]
        )
        if (
            self._analysis.wide_gate_counts[inlined.expression.fanins, inlined.expression.weights]
            > _MAX_GATES_PER_WIDE_SUM
        ):
            if sum_node not in self._encoded_sums:
                self._encoded_sums[sum_node] = self._encode_binary(
                    sum_node, terms, *builder.get_interval(terms)[:2]
                )
            z = self._encoded_sums[sum_node] + z.offset
            sum_node = builder.add_node(Op.LINEAR, self._encoded_sums[sum_node])
        return self._set_value(index, adder.build_sign_bit(gate, z, sum_node))

    def _encode_binary(self, node: int, z: SymbolicSignal, lo: int, hi: int) -> SymbolicSignal:
        """Return `node`, whose sum `z` lies in [lo, hi], as `lo` plus weighted bits."""
        return (
            sum_binary_digits(
                self._adder.build_binary_encoding(node, z, lo, max(hi - lo, 1).bit_length())
            )
            + lo
        )

    def _legalize_value(self, index: int, inlined: InlinedSum) -> None:
        """Legalize the ReLU unit or narrow sum `index`."""
        builder, quantum = self._builder, self._analysis.quanta[index]
        z, window = self._remap_inlined_sum(inlined)
        z = _divide_signal(z, quantum)
        node = builder.add_node(Op.LINEAR, z)
        if self._analysis.nodes[index].op == Op.LINEAR:
            builder.add_lemma(
                lemmas.prove_same_value,
                index,
                SymbolicSignal(node, quantum),
                [*window, node, ~index],
            )
        else:
            relu = builder.add_node(Op.RELU, SymbolicSignal(node))
            builder.add_lemma(
                lemmas.prove_same_value,
                index,
                SymbolicSignal(relu, quantum),
                [*window, node, ~index, relu],
            )
            z, node = self._encode_relu(relu, node, z)
        if not self._analysis.is_narrow(index):
            self._encoded_units[index] = z * quantum, node
            return
        z = self._narrow_sum(index, node, z, self._limits)
        self._set_value(
            index, SymbolicSignal(self._add_node_with_range(Op.LINEAR, z, index, quantum), quantum)
        )

    def _encode_relu(self, relu: int, node: int, z: SymbolicSignal) -> tuple[SymbolicSignal, int]:
        """Return relu(z) as the bits of `z`, each ANDed with [z ≥ 0], and a node for that sum."""
        builder, (lo, hi, _) = self._builder, self._builder.get_interval(z)
        if lo >= 0:
            return z, node
        if hi <= 0:
            return to_signal(0), builder.add_node(Op.LINEAR, to_signal(0))
        width = max(hi, ~lo).bit_length()
        *bits, is_nonnegative = self._adder.build_binary_encoding(node, z, -1 << width, width + 1)
        gates = [builder.add_step(bit + is_nonnegative - 2) for bit in bits]
        value = builder.add_node(Op.LINEAR, sum_binary_digits(gates))
        encoded = sum_binary_digits([*bits, is_nonnegative - 1])
        builder.add_lemma(
            lemmas.prove_masked_relu,
            relu,
            value,
            is_nonnegative,
            encoded,
            [s for g in gates for s, _ in g.get_terms()],
        )
        return sum_binary_digits(gates), value

    def _narrow_sum(
        self, index: int, node: int, z: SymbolicSignal, limits: MagnitudeLimits, factor: int = 1
    ) -> SymbolicSignal:
        """Return the sum `z` of `node` within `limits`, using the range of old node `index`."""
        if self._adder.is_within_limits(z * factor, limits, z.offset * factor):
            return z
        lo, hi = self._analysis.get_scaled_bounds(index)
        self._builder.add_lemma(lemmas.prove_range_by_search, node, lo, hi)
        return self._encode_binary(node, z, lo, hi)

    def _legalize_output(self, index: int, inlined: InlinedSum | None) -> int:
        builder, quantum = self._builder, self._analysis.quanta[index]
        is_integer_of_fractions = (
            self._dtype and self._analysis.intervals[index].is_integer and quantum.denominator > 1
        )
        if inlined is None:
            z, window = self._values[index], list[int]()
            if (node := _get_single_node(z)) is not None:
                return node
        else:
            z, window = self._remap_inlined_sum(inlined)
        z = _divide_signal(z, quantum)
        node = builder.add_node(Op.LINEAR, z)
        builder.add_lemma(
            lemmas.prove_same_value,
            index,
            SymbolicSignal(node, quantum),
            [*window, node] if inlined else [],
        )
        if is_integer_of_fractions:
            z = self._encode_unary(index, node, z)
        elif inlined:
            z = (
                self._balance_offset(
                    self._narrow_sum(index, node, z, self._target_limits, quantum.numerator)
                )
                * quantum
            )
        else:
            z *= quantum
        return self._add_node_with_range(
            Op.LINEAR, self._buffer_bits(z) if self._limits.is_conservative else z, index, 1
        )

    def _balance_offset(self, z: SymbolicSignal) -> SymbolicSignal:
        """Fit a range such as [-127, 127] into a type that cannot represent its width.

        The top bit selects either the negative offset or its own weight, so they are never both
        added.
        """
        top_term = max(z.get_terms(), key=lambda term: term[1], default=None)
        if (
            not top_term
            or z.offset >= 0
            or self._adder.compute_magnitude_bound(z) <= self._target_limits.max_sum
        ):
            return z
        is_top_clear = self._add_buffer_gate(1 - SymbolicSignal(top_term[0]))
        return z + (SymbolicSignal(is_top_clear) + SymbolicSignal(top_term[0]) - 1) * z.offset

    def _encode_unary(self, index: int, node: int, z: SymbolicSignal) -> SymbolicSignal:
        """Return an integer whose weights are fractions as a sum of one gate for each value."""
        builder, quantum = self._builder, self._analysis.quanta[index]
        lo, hi, _ = self._analysis.intervals[index]
        value_node = builder.add_node(Op.LINEAR, SymbolicSignal(node, quantum), (lo, hi))
        gates = []
        values = []
        for threshold in range(lo + 1, hi + 1):
            gates.append(gate := builder.add_node(Op.STEP, SymbolicSignal(value_node) - threshold))
            scaled = z - int(-(-threshold // quantum))
            scaled_gate = builder.add_node(Op.STEP, SymbolicSignal(node) + scaled.offset - z.offset)
            builder.add_lemma(lemmas.prove_scaled_gates_equal, scaled_gate, gate)
            values.append(self._adder.build_sign_bit(scaled_gate, scaled, node))
        builder.add_lemma(
            lemmas.prove_unary_encoding,
            value_node,
            builder.add_node(Op.LINEAR, sum_signals(values) + lo),
            gates,
        )
        return sum_signals(values) + lo


def _divide_signal(z: SymbolicSignal, quantum: Rational) -> SymbolicSignal:
    """Return z / quantum, whose weights must be integers. The offset is rounded down."""
    terms = z.get_terms()
    if quantum == 1 and {type(z.offset), *[type(weight) for _, weight in terms]} == {int}:
        return z
    terms = [(node, to_integer(divide_exactly(weight, quantum))) for node, weight in terms]
    return _to_flat_signal(terms, int(to_rational(z.offset) // quantum))


def _to_flat_signal(terms: list[tuple[int, Number]], offset: Number) -> SymbolicSignal:
    """Return `terms` + `offset`. `terms` must be in the form of `SymbolicSignal.get_terms`."""
    if len(terms) == 1:
        return SymbolicSignal(*terms[0], offset)
    return SymbolicSignal(LazySum.from_flat_terms(terms) if terms else None, 1, offset)


def _to_coprime_weights(z: SymbolicSignal) -> SymbolicSignal:
    """Return a sum with coprime integer weights that is at least 0 exactly where `z` is."""
    return _divide_signal(z, compute_rational_gcd([weight for _, weight in z.get_terms()]))


def _get_single_node(z: SymbolicSignal) -> int | None:
    terms = z.get_terms()
    return terms[0][0] if len(terms) == 1 and (terms[0][1], z.offset) == (1, 0) else None
