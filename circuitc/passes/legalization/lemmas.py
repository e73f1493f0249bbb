"""The proof steps of legalization.

Arguments refer to nodes of the new circuit, and ~i refers to node i of the old circuit. A step that
the checker rejects adds no fact, so the proof then fails at an output.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import batched
from typing import TYPE_CHECKING, NamedTuple

from circuitc.arithmetic import Number
from circuitc.ir.graph import Node, Op
from circuitc.ir.signal import LazySum, SymbolicSignal, sum_binary_digits
from circuitc.proof.equality_tactics import is_known_equal
from circuitc.proof.proof_log import to_checker_number

if TYPE_CHECKING:
    from circuitc.proof.witness import LemmaProver

_GROUP_BITS = 4  # Two words are compared by tables on this many bits of each.

SumDefinitions = dict[int, Node]  # shared sums in topological order


class BinaryEncoding(NamedTuple):
    """A number as `bits`, as a `value` built from sums alone, and as the value of each table."""

    bits: list[SymbolicSignal]
    value: SymbolicSignal
    table_values: list[SymbolicSignal]


def make_weighted_sum(terms: Iterable[tuple[int, Number]], bias: Number = 0) -> SymbolicSignal:
    parts = list(terms)
    return SymbolicSignal(LazySum(parts) if parts else None, 1, bias)


def _get_checker_ids(prover: LemmaProver, nodes: Iterable[int]) -> list[int]:
    return [prover.new_nodes[node] if node >= 0 else prover.old_nodes[~node] for node in nodes]


def _define_node(prover: LemmaProver, z: SymbolicSignal, op: Op = Op.LINEAR) -> int:
    fanins = _get_checker_ids(prover, (s for s, _ in z.get_terms()))
    weights = [w for _, w in z.get_terms()]
    return prover.log.define_node(
        op, fanins, list(map(to_checker_number, weights)), to_checker_number(z.offset)
    )


def _prove_nodes_equal(prover: LemmaProver, node: int, other: int, *proof: object) -> None:
    """Prove two checker nodes equal by `proof`, or by a search if that is rejected."""
    if not prover.log.try_equality(node, other, 1, 0, proof):
        prover.prove_equal(node, other)


def prove_range_by_search(prover: LemmaProver, node: int, lo: int, hi: int) -> None:
    """Prove by search that `node` lies in [lo, hi], so that later lemmas can use it."""
    prover.prove_range(prover.new_nodes[node], (lo, hi, 1))


def prove_same_value(
    prover: LemmaProver, old: int, value: SymbolicSignal, window: Sequence[int] = ()
) -> None:
    """Prove node `old` equal to `value`, which has at most one term, by expanding `window`."""
    [(new, scale)] = value.get_terms() or [(~old, 0)]
    if new >= 0 and scale == 1 and not value.offset:  # Structural hashing has merged most copies.
        find_root = prover.log.checker.find_root
        if find_root(prover.old_nodes[old]) == find_root(prover.new_nodes[new]):
            return
    old_id, new_id = _get_checker_ids(prover, (~old, new))
    scale, offset = to_checker_number(scale), to_checker_number(value.offset)  # type: ignore[assignment]
    first, second = (new_id, old_id) if (scale, offset) == (1, 0) else (old_id, new_id)
    proof = "ramps", _get_checker_ids(prover, window or (~old, new))
    is_known = is_known_equal(prover.log, old_id, new_id, scale, offset)  # type: ignore[arg-type]
    if not (is_known or prover.log.try_equality(first, second, scale, offset, proof)):
        prover.prove_equal(old_id, new_id, scale, offset)  # type: ignore[arg-type]


def prove_table_bit(prover: LemmaProver, node: int, definition: Node) -> None:
    """Prove that a sum of gates on one short digit is a bit, by enumerating the digit's values."""
    prover.log.try_bound(
        prover.new_nodes[node],
        ("table", _get_checker_ids(prover, (*definition.fanins, node))),
        0,
        1,
    )


def prove_table_digits(
    prover: LemmaProver,
    remainder: SymbolicSignal,
    encoded: SymbolicSignal,
    digit: SymbolicSignal,
    sums: SumDefinitions,
) -> None:
    """Prove that a table's bits encode `digit`, or its `remainder` if there are fewer bits."""
    used_nodes = {
        *dict(encoded.get_terms()),
        *(fanin for definition in sums.values() for fanin in definition.fanins),
    }
    window = _get_checker_ids(
        prover, sorted(used_nodes.union(sums).difference(dict(digit.get_terms())))
    )
    total_node = _define_node(prover, encoded)
    _prove_nodes_equal(
        prover, total_node, _define_node(prover, remainder), "table", [*window, total_node]
    )


def prove_remainder_range(
    prover: LemmaProver, node: int, definition: Node, quotient: SymbolicSignal
) -> None:
    """Prove the range of a sum minus a step function of it, by checking each breakpoint."""
    window = _get_checker_ids(prover, (*dict(quotient.get_terms()), node))
    prover.log.try_bound(window[-1], ("hinges", window))


def _iter_expansions(
    prover: LemmaProver, z: SymbolicSignal, sums: SumDefinitions
) -> Iterator[tuple[int, list[int]]]:
    """Yield a checker node for `z`, with windows that express it over the fan-ins of `sums`.

    A window cannot expand a sum that the checker has found to be constant or equal to another. The
    second window therefore inlines each sum here, and has every substitution checked.
    """
    log, node = prover.log, _define_node(prover, z)
    yield node, [*_get_checker_ids(prover, sums), node]
    weights, bias, parts = defaultdict(int, z.get_terms()), z.offset, []
    for index, definition in reversed(sums.items()):
        if not (factor := weights.pop(index, 0)):
            continue
        terms = [
            (fanin if index >= 0 else ~fanin, weight) for fanin, weight in definition.iter_terms()
        ]
        [sum_id] = _get_checker_ids(prover, [index])
        residual = _define_node(
            prover, make_weighted_sum(terms, definition.bias) - SymbolicSignal(index)
        )
        log.try_bound(residual, ("ramps", [residual], [(sum_id, 1)], []))
        log.try_bound(residual, ("ramps", [sum_id, residual]))
        parts.append((residual, to_checker_number(factor)))
        bias += factor * definition.bias
        for fanin, weight in terms:
            weights[fanin] += factor * weight
    inlined_node = _define_node(prover, make_weighted_sum(weights.items(), bias))
    log.try_equality(inlined_node, node, 1, 0, ("ramps", [node, inlined_node], parts, []))
    yield node, [inlined_node]


def _prove_zero(
    prover: LemmaProver,
    difference: SymbolicSignal,
    modulus: int,
    sums: SumDefinitions,
    window_prefix: Sequence[int] = (),
) -> int:
    """Return a checker node for `difference`, after proving it to be 0.

    With `sums` inlined, it is either 0 or a multiple of a `modulus` that exceeds its range.
    """
    log = prover.log
    for node, window in _iter_expansions(prover, difference, sums):
        multiple = log.define_node(Op.LINEAR, [node], [Fraction(1, modulus)], 0)
        log.try_bound(
            multiple, ("ramps", [*_get_checker_ids(prover, window_prefix), *window, multiple]), 0, 0
        )
        log.try_bound(node, ("ramps", [], [(multiple, modulus)], []), 0, 0)
        if log.checker.is_integer_within(node, 0, 0):
            break
    return node


def prove_difference_is_bit(
    prover: LemmaProver,
    node: int,
    definition: Node,
    pair: Sequence[SymbolicSignal],
    unit: int,
    sums: SumDefinitions,
) -> None:
    """Prove that `node`, the difference of `pair` divided by `unit`, is a bit, by rounding."""
    log, factor, sums = prover.log, Fraction(1, unit), sums | {node: definition}
    parts = [(_define_node(prover, pair[0]), factor), (_define_node(prover, pair[1]), -factor)]
    log.try_bound(
        prover.new_nodes[node], ("ramps", _get_checker_ids(prover, sums), parts, []), 0, 1
    )
    if not log.checker.is_integer_within(prover.new_nodes[node], 0, 1):
        difference = _prove_zero(prover, SymbolicSignal(node, unit) - pair[0] + pair[1], 1, sums)
        log.try_bound(prover.new_nodes[node], ("ramps", [], [(difference, factor)], []), 0, 1)


def prove_digit_range(
    prover: LemmaProver, node: int, definition: Node, reasons: Sequence[SymbolicSignal]
) -> None:
    """Prove the range of a column's digit from the carry gates and equations in `reasons`."""
    order = _get_checker_ids(
        prover, [*(fanin for z in reasons for fanin, _ in z.get_terms()), node]
    )
    prover.log.try_bound(
        prover.new_nodes[node], ("search", order), *definition.declared_range or ()
    )


def prove_sign_bit(
    prover: LemmaProver,
    gate: int,
    sum_node: int,
    result: SymbolicSignal,
    encoded: SymbolicSignal,
    sums: SumDefinitions,
) -> None:
    """Prove `result` equal to `gate`, whose sum is `encoded` = M·(result - 1) + r, 0 ≤ r < M."""
    log, (gate_id, sum_id) = prover.log, _get_checker_ids(prover, (gate, sum_node))
    for total_node, window in _iter_expansions(prover, encoded, sums):
        encoded_gate = log.define_node(Op.STEP, [total_node], [1], 0)
        if log.try_equality(
            encoded_gate, gate_id, 1, 0, ("ramps", [sum_id, *window, gate_id, encoded_gate])
        ):
            break
    _prove_nodes_equal(
        prover, _define_node(prover, result), gate_id, "search", [total_node, encoded_gate]
    )


def _prove_encoding(
    prover: LemmaProver,
    z: SymbolicSignal,
    bits: BinaryEncoding,
    sums: SumDefinitions,
    window_prefix: Sequence[int] = (),
) -> int:
    """Return a checker node for `z` minus the number that `bits` encodes, after proving it 0."""
    difference = _prove_zero(prover, z - bits.value, 1 << len(bits.bits), sums, window_prefix)
    if bits.table_values:
        window = [_define_node(prover, table) for table in bits.table_values]
        previous, difference = difference, _define_node(prover, z - sum_binary_digits(bits.bits))
        prover.log.try_bound(
            difference, ("ramps", [*window, difference], [(previous, 1)], []), 0, 0
        )
    return difference


def prove_binary_encoding(
    prover: LemmaProver, node: int, lo: int, bits: BinaryEncoding, sums: SumDefinitions
) -> None:
    """Prove that `node` equals `lo` plus the number that `bits` encodes."""
    difference = _prove_encoding(prover, SymbolicSignal(node) - lo, bits, sums)
    total_node = _define_node(prover, sum_binary_digits(bits.bits) + lo)
    _prove_nodes_equal(
        prover, total_node, prover.new_nodes[node], "ramps", [total_node], [(difference, -1)], []
    )


def prove_words_equal(
    prover: LemmaProver,
    old: list[int],
    new: BinaryEncoding,
    sums: SumDefinitions,
    window_prefix: list[int],
) -> None:
    """Prove that two words encode the same number, and so agree bit by bit.

    The difference is split into groups of bits, which are proved to be 0 from the top. A table
    then compares the bits of each group, so no step for a single bit reads the whole word.
    """
    difference = _prove_encoding(
        prover, sum_binary_digits(SymbolicSignal(~node) for node in old), new, sums, window_prefix
    )
    log = prover.log
    pairs = [
        (_define_node(prover, bit), prover.old_nodes[node])
        for node, bit in zip(old, new.bits, strict=True)
    ]
    groups = list(batched(pairs, _GROUP_BITS, strict=False))
    group_sums = [_define_bit_difference(prover, group) for group in groups]
    total = log.define_sum([(node, 1 << _GROUP_BITS * i) for i, node in enumerate(group_sums)], 0)
    log.try_bound(total, ("ramps", [*group_sums, total], [(difference, 1)], []), 0, 0)
    for group, group_sum in zip(reversed(groups), reversed(group_sums), strict=True):
        log.try_bound(group_sum, ("search", [total]), 0, 0)
        for bit, old_bit in reversed(group):
            if not log.try_equality(bit, old_bit, 1, 0, ("table", [group_sum])):
                _prove_nodes_equal(prover, bit, old_bit, "search", [difference])


def _define_bit_difference(prover: LemmaProver, pairs: Sequence[tuple[int, int]]) -> int:
    """Return a checker node for Σ 2^i·(old_i - new_i), given the `pairs` (new_i, old_i)."""
    terms = [(old, 1 << i) for i, (_, old) in enumerate(pairs)]
    return prover.log.define_sum(terms + [(new, -1 << i) for i, (new, _) in enumerate(pairs)], 0)


def prove_masked_relu(
    prover: LemmaProver,
    unit: int,
    value: int,
    is_nonnegative: SymbolicSignal,
    encoded: SymbolicSignal,
    gates: list[int],
) -> None:
    """Prove `unit` equal to the bits of its sum ANDed with `is_nonnegative`, by a case split."""
    bit = _define_node(prover, is_nonnegative)
    case = _define_node(prover, is_nonnegative * 2 - 1, Op.STEP)
    _prove_nodes_equal(prover, case, bit, "table", [case])
    total_node = _define_node(prover, encoded)
    unit_id, value_id = _get_checker_ids(prover, (unit, value))
    _prove_nodes_equal(
        prover,
        value_id,
        unit_id,
        "ramps",
        [case, total_node, *_get_checker_ids(prover, gates), unit_id, value_id],
        [],
        [case],
    )


def prove_scaled_gates_equal(prover: LemmaProver, gate: int, other: int) -> None:
    """Prove two gates equal that read one sum at different scales."""
    pair = _get_checker_ids(prover, (gate, other))
    _prove_nodes_equal(prover, *pair, "ramps", pair)


def prove_unary_encoding(prover: LemmaProver, node: int, value: int, gates: list[int]) -> None:
    """Prove that an integer equals its minimum plus one gate for each larger value."""
    node_id, value_id = _get_checker_ids(prover, (node, value))
    _prove_nodes_equal(
        prover, value_id, node_id, "ramps", [*_get_checker_ids(prover, gates), value_id]
    )
