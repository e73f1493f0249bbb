"""Multi-limb addition of a wide integer sum in base B, with small numbers and few levels.

1. Each weight is split into digits, so that the sum is Σ B^j·S_j with short columns S_j.
2. A step function of a column computes its quotient by B, which moves to the next column. The
   remainder T_j of each column is then at most 2B - 2, so that it carries at most 1.
3. Two gates compute whether T_j generates a carry, and whether it propagates one.
4. The carry out of a column is one gate on those, with the weights 1, 2, 4, …. If there are too
   many for one gate, they are themselves a sum to be added in the same way.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from circuitc.arithmetic import Number, to_integer
from circuitc.ir.signal import SymbolicSignal, sum_binary_digits, sum_signals, to_signal
from circuitc.passes.legalization import lemmas
from circuitc.passes.legalization.builder import LegalizationBuilder
from circuitc.passes.legalization.lemmas import BinaryEncoding, make_weighted_sum
from circuitc.passes.legalization.magnitude_limits import MagnitudeLimits

# With more operands, a table on a short digit takes fewer gates than one step function per bit.
# Path balancing also copies that digit with one unit, where its bits would take four.
_MAX_PREFIX_OPERANDS, _TABLE_BITS = 2, 4
# The limb width is chosen so that one step function can add this many operands.
_MAX_COLUMN_OPERANDS = 7
_ZERO = to_signal(0)

LimbColumns = dict[int, list[tuple[int, int]]]  # the terms of each column


@lru_cache(maxsize=4096)
def _compute_signed_digits(weight: int, limb_width: int) -> list[tuple[int, int]]:
    """Return (column, digit) for the nonzero balanced digits of `weight` in base 2^limb_width."""
    digits, column, sign, remainder = [], 0, 1 if weight > 0 else -1, abs(weight)
    while remainder:
        zeros = ((remainder & -remainder).bit_length() - 1) // limb_width
        column, remainder = column + zeros, remainder >> zeros * limb_width
        digit = remainder & (1 << limb_width) - 1
        if digit > 1 << (limb_width - 1):
            digit -= 1 << limb_width
        digits.append((column, sign * digit))
        remainder -= digit
    return digits


def _get_integer_terms(z: SymbolicSignal) -> list[tuple[int, int]]:
    return [(node, to_integer(weight)) for node, weight in z.get_terms()]


def _split_into_columns(terms: Sequence[tuple[int, int]], limb_width: int) -> LimbColumns:
    columns: LimbColumns = defaultdict(list)
    for node, weight in terms:
        for position, digit in _compute_signed_digits(weight, limb_width):
            columns[position].append((node, digit))
    return columns


class _CarryStage:
    """A column that carries at most 1: `value` + the previous carry = `digit` + `base`·`carry`.

    `lookahead` adds up the generate and propagate bits of this stage and of those just below it,
    and is a stage itself.
    """

    carry: SymbolicSignal
    digit: SymbolicSignal

    def __init__(
        self, adder: LimbAdder, value: SymbolicSignal, base: int, previous: _CarryStage | None
    ) -> None:
        builder, carry_in = adder.builder, previous.carry if previous else _ZERO
        self.value, self.base, self.previous = builder.add_shared_sum(value), base, previous
        self.lookahead: _CarryStage | None = None
        if carry_in.base is None or builder.get_interval(self.value + carry_in).hi < base:
            self.carry, self.digit = adder.build_divmod(self.value + carry_in, base)
            return
        gates = [builder.add_step(self.value - base), builder.add_step(self.value - base + 1)]
        status, previous_lookahead = sum_signals(gates), previous and previous.lookahead
        if previous_lookahead is None:
            self.lookahead = _CarryStage(adder, status + carry_in, 2, None)
        elif previous_lookahead.base < 1 << adder.limits.max_lookahead_columns:
            self.lookahead = _CarryStage(
                adder,
                previous_lookahead.value + status * previous_lookahead.base,
                previous_lookahead.base * 2,
                previous_lookahead.previous,
            )
        else:
            self.lookahead = _CarryStage(adder, status, 2, previous_lookahead)
        self.carry, carry_residual = self.lookahead.carry, self.lookahead.digit
        if previous_lookahead and self.lookahead.base > 2:
            pair = carry_residual, previous_lookahead.digit
            sums = builder.collect_cone_sums(pair, ())
            carry_residual = status + carry_in - self.carry * 2
            carry_residual = builder.add_bounded_sum(
                carry_residual,
                0,
                1,
                lemmas.prove_difference_is_bit,
                pair,
                previous_lookahead.base,
                sums,
            )
        remainder = self.value + carry_in - self.carry * base
        reasons = [*gates, carry_residual]
        if self.lookahead.base == 2:
            reasons.append(self.lookahead.value)
        self.digit = builder.add_bounded_sum(
            remainder, 0, base - 1, lemmas.prove_digit_range, reasons
        )


class _LimbColumn(NamedTuple):
    """One column. `local_sum` is its terms and its part of the bias. The rest moves to the next."""

    stage: _CarryStage
    local_sum: SymbolicSignal
    quotient: SymbolicSignal
    bias: int


class LimbAdder:
    """Builds sign bits and binary digits of wide integer sums of narrow nodes."""

    def __init__(self, builder: LegalizationBuilder, limits: MagnitudeLimits) -> None:
        self.builder, self.limits = builder, limits

    def compute_magnitude_bound(self, z: SymbolicSignal) -> int:
        """Return a bound on the sum of the terms of `z` that holds if their nodes are shifted."""
        intervals = self.builder.intervals
        return sum(
            abs(w) * (max(intervals[s].hi, 0) - min(intervals[s].lo, 0)) for s, w in z.get_terms()
        )

    def is_within_limits(
        self, z: SymbolicSignal, limits: MagnitudeLimits, bias: Number = 0
    ) -> bool:
        max_weight = max((abs(weight) for _, weight in z.get_terms()), default=0)
        return (
            max_weight <= limits.max_weight
            and self.compute_magnitude_bound(z) + abs(bias) <= limits.max_sum
        )

    def build_quotient(self, z: SymbolicSignal, base: int) -> SymbolicSignal:
        """Return ⌊z / base⌋ as a step function of `z`, which has one term."""
        gate_sum = self.builder.to_gate_sum(z)
        min_quotient = gate_sum.lo // base
        thresholds = range((min_quotient + 1) * base, gate_sum.hi + 1, base)
        gates = [self.builder.add_threshold_gate(gate_sum, threshold) for threshold in thresholds]
        return sum_signals([*gates, min_quotient])

    def build_divmod(self, z: SymbolicSignal, base: int) -> tuple[SymbolicSignal, SymbolicSignal]:
        z = self.builder.add_shared_sum(z)
        quotient = self.build_quotient(z, base)
        return quotient, self.builder.add_bounded_sum(
            z - quotient * base, 0, base - 1, lemmas.prove_remainder_range, quotient
        )

    def _iter_columns(
        self, limb_columns: LimbColumns, bias: int, limb_width: int
    ) -> Iterator[_LimbColumn]:
        """Build and yield the columns from the lowest, without end."""
        stage, base = None, 1 << limb_width
        incoming: list[list[SymbolicSignal]] = []
        for position in count():
            terms = [SymbolicSignal(*term) for term in limb_columns.get(position, ())]
            lows = [self.builder.get_interval(term).lo for term in terms]
            bias, bias_digit = divmod(bias + sum(lows), base)
            parts = [
                *(term - lo for term, lo in zip(terms, lows, strict=True)),
                to_signal(bias_digit),
            ]
            max_value = 2 * base - 2 if stage else 2 * base - 1
            value, incoming = self._reduce_column(parts, incoming, base, max_value)
            stage = _CarryStage(self, value, base, stage)
            yield _LimbColumn(
                stage, sum_signals(parts), sum_signals(map(sum_signals, incoming)), bias
            )

    def _reduce_column(
        self,
        parts: list[SymbolicSignal],
        incoming: list[list[SymbolicSignal]],
        base: int,
        max_value: int,
    ) -> tuple[SymbolicSignal, list[list[SymbolicSignal]]]:
        """Divide `parts` by `base` until their sum is at most `max_value`.

        Return the remaining sum and the quotients, which are grouped by level, as `incoming` is.
        """
        quotients: list[list[SymbolicSignal]] = []
        while True:
            value = sum_signals([*parts, *map(sum_signals, incoming)])
            if self.builder.get_interval(value).hi <= max_value:
                return value, quotients
            groups, size = [list[SymbolicSignal]()], 0
            for z in parts:
                high = self.builder.get_interval(z).hi
                size += high
                if size > self.limits.max_sum:
                    groups.append([])
                    size = high
                groups[-1].append(z)
            divided = [self.build_divmod(sum_signals(group), base) for group in groups]
            quotients.append([quotient for quotient, _ in divided])
            parts = [remainder for _, remainder in divided] + (incoming[0] if incoming else [])
            incoming = incoming[1:]

    def build_sign_bit(self, gate: int, z: SymbolicSignal, sum_node: int) -> SymbolicSignal:
        """Return the value of `gate`, which is [z ≥ 0] and reads the terms of `z` as `sum_node`."""
        builder, limb_width = self.builder, self.limits.get_limb_width(_MAX_COLUMN_OPERANDS)
        limb_columns = _split_into_columns(_get_integer_terms(z), limb_width)
        digits = list[SymbolicSignal]()
        for column_count, column in enumerate(
            self._iter_columns(limb_columns, to_integer(z.offset), limb_width), 1
        ):
            digits.append(column.stage.digit * (1 << (column_count - 1) * limb_width))
            if column_count + 1 >= max(limb_columns):
                remainder = make_weighted_sum(limb_columns.get(column_count, ()))
                remainder += make_weighted_sum(limb_columns.get(column_count + 1, ())) * (
                    1 << limb_width
                )
                top = remainder + column.quotient + column.bias
                if self.is_within_limits(top, self.limits, 1):
                    break
        # Offset by a large enough base, the top is one more stage, which carries if z ≥ 0.
        lo, hi, _ = builder.get_interval(top)
        base, scale = max(-lo, hi + 2), 1 << column_count * limb_width
        last_stage = _CarryStage(self, top + base, base, column.stage)
        encoded = sum_signals(digits) + (last_stage.digit + (last_stage.carry - 1) * base) * scale
        sums = builder.collect_cone_sums([encoded], dict(z.get_terms()))
        builder.add_lemma(lemmas.prove_sign_bit, gate, sum_node, last_stage.carry, encoded, sums)
        return last_stage.carry

    def build_low_bits(self, z: SymbolicSignal, width: int) -> BinaryEncoding:
        """Return the lowest `width` bits of `z`."""
        half, mask = 1 << width - 1, (1 << width) - 1
        terms = [(node, half - (half - weight & mask)) for node, weight in _get_integer_terms(z)]
        bit_columns = _split_into_columns(terms, 1)
        operand_count = max(
            (
                self.compute_magnitude_bound(make_weighted_sum(column))
                for column in bit_columns.values()
            ),
            default=0,
        )
        limb_width = min(self.limits.get_limb_width(operand_count + 2), width + 1)
        if limb_width > 1 and (operand_count <= _MAX_PREFIX_OPERANDS or 2 * limb_width >= width):
            bits = self._build_bits_by_prefixes(
                bit_columns, to_integer(z.offset), limb_width, width
            )
            return BinaryEncoding(bits, sum_binary_digits(bits), [])
        limb_width = min(self.limits.get_limb_width(_MAX_COLUMN_OPERANDS), _TABLE_BITS)
        columns = self._iter_columns(
            _split_into_columns(terms, limb_width), to_integer(z.offset), limb_width
        )
        bits, parts, tables = list[SymbolicSignal](), [], []
        for start, column in zip(range(0, width, limb_width), columns, strict=False):
            digit, size = column.stage.digit, min(limb_width, width - start)
            bits += self._build_bits_by_table(digit, size)
            tables.append(sum_binary_digits(bits[start:]))
            _, remainder = self.build_divmod(digit, 1 << size)
            sums = self.builder.collect_cone_sums([remainder, tables[-1]], dict(digit.get_terms()))
            self.builder.add_lemma(lemmas.prove_table_digits, remainder, tables[-1], digit, sums)
            parts.append(remainder * (1 << start))
        return BinaryEncoding(bits, sum_signals(parts), tables)

    def _build_bits_by_table(self, digit: SymbolicSignal, width: int) -> Iterator[SymbolicSignal]:
        gate_sum = self.builder.to_gate_sum(digit)
        values = range(gate_sum.lo + 1, gate_sum.hi + 1)
        gates = [self.builder.add_threshold_gate(gate_sum, value) for value in values]
        for i in range(width):
            # Bit i changes at the multiples of 2^i.
            jumps = [
                gate if value >> i & 1 else -gate
                for value, gate in zip(values, gates, strict=True)
                if not value % (1 << i)
            ]
            yield self.builder.add_bounded_sum(
                sum_signals([*jumps, gate_sum.lo >> i & 1]), 0, 1, lemmas.prove_table_bit
            )

    def _build_bits_by_prefixes(
        self, bit_columns: LimbColumns, bias: int, limb_width: int, width: int
    ) -> list[SymbolicSignal]:
        """Build the bits of each limb as `bits` would, starting from the carry into the limb."""
        builder, bits, carry = self.builder, list[SymbolicSignal](), _ZERO
        limb_columns: LimbColumns = defaultdict(list)
        for position, terms in bit_columns.items():
            limb_columns[position // limb_width] += [
                (node, w << position % limb_width) for node, w in terms
            ]
        columns = self._iter_columns(limb_columns, bias, limb_width)
        for start, column in zip(range(0, width, limb_width), columns, strict=False):
            prefix, remainder, constant = carry, _ZERO, to_integer(column.local_sum.offset)
            for i in range(min(limb_width, width - start)):
                terms = bit_columns.get(start + i, [])
                previous_remainder = remainder
                carry_in = carry
                if i + 1 < limb_width:
                    local_sum = make_weighted_sum(terms, constant >> i & 1)
                    leaves = dict(terms + prefix.get_terms() if i else terms)
                    prefix = builder.add_shared_sum(prefix + local_sum * (1 << i))
                    carry, remainder = self.build_divmod(prefix, 2 << i)
                else:  # The top bit of a limb uses the carry of the column itself.
                    local_sum = make_weighted_sum(terms, constant >> i)
                    leaves = dict(limb_columns[start // limb_width])
                    carry = builder.add_shared_sum(column.quotient + column.stage.carry)
                    remainder = column.stage.digit
                bit, pair = local_sum + carry_in - carry * 2, (remainder, previous_remainder)
                sums = builder.collect_cone_sums([*pair, bit], leaves)
                bits.append(
                    builder.add_bounded_sum(
                        bit, 0, 1, lemmas.prove_difference_is_bit, pair, 1 << i, sums
                    )
                )
        return bits

    def build_binary_encoding(
        self, node: int, z: SymbolicSignal, lo: int, width: int
    ) -> list[SymbolicSignal]:
        """Return the bits of z - lo, where `z` is the sum of `node` and `width` bits suffice."""
        bits = self.build_low_bits(z - lo, width)
        sums = self.builder.collect_cone_sums(
            [bits.value, SymbolicSignal(node)], dict(z.get_terms())
        )
        self.builder.add_lemma(lemmas.prove_binary_encoding, node, lo, bits, sums)
        return bits.bits
