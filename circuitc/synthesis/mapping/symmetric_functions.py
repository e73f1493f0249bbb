"""Recognize a circuit whose outputs are functions of one weighted sum of its inputs.

Such a circuit adds its inputs and then decodes a few digits. The adders are detected by simulation,
since another tool may have restructured them: three bits are added if the circuit has both their
XOR and their majority. The adders determine the weights, and samples show how each output depends
on the sum. SAT then proves each adder, and each output from the digits.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from itertools import pairwise, starmap

import numpy as np
from numpy.typing import NDArray

from circuitc.logic.aig import FALSE, TRUE, Aig
from circuitc.logic.words import encode_toggle_function, encode_weighted_sum
from circuitc.synthesis.mapping.equivalence_classes import (
    EquivalenceClasses,
    merge_equivalent_nodes,
)
from circuitc.synthesis.mapping.lemmas import ToggleFunction, prove_symmetric_function
from circuitc.synthesis.mapping.network import (
    AdderCell,
    NetworkProvenance,
    NodeFunction,
    NodeWeights,
    ThresholdNetwork,
)

_MIN_INPUTS, _MAX_INPUTS = 7, 2048  # fewer inputs fit one cut
_MAX_DIGITS, _MAX_WEIGHT_SUM = 32, 1 << 13
_MAX_TOGGLES = 8  # per output; with more, counters need fewer gates
_MAX_ANDS = 100_000
_SAMPLE_COUNT, _KEY_MASK = 4096, (1 << 64) - 1


def map_symmetric_functions(aig: Aig, max_toggles: float = _MAX_TOGGLES) -> ThresholdNetwork | None:
    """Return a network with one gate per toggle of each output, or None if not applicable."""
    if not _MIN_INPUTS <= aig.input_count <= _MAX_INPUTS or len(aig.outputs) > _MAX_DIGITS:
        return None
    if len(aig.and_gates) > _MAX_ANDS:
        return None
    if not (hypothesis := _infer_structure(aig, max_toggles)):
        return None
    # An adder is fast to prove only if its fanins are exactly the detected operands.
    aig = merge_equivalent_nodes(aig, hypothesis[0].words, _SAMPLE_COUNT)
    if not (hypothesis := _infer_structure(aig, max_toggles)):
        return None
    tree, weights, toggle_functions = hypothesis
    terms = {node: weights[node] for node in range(1, aig.input_count + 1)}
    # Each adder is operands = digit + 2·carry on literals, so its negations shift the sum.
    shift = 0
    for adder in tree.adders:
        bias = adder.to_sum_function().bias
        shift += weights[adder.digit >> 1] * (bias - 1 if adder.digit & 1 else -bias)
    digits = NodeFunction(False, {node: weights[node] for node in tree.digits}, shift)
    equivalences = EquivalenceClasses(aig.eliminate_dead_gates())
    if not (
        all(_prove_adder(equivalences, adder) for adder in tree.adders)
        and _prove_outputs(equivalences, terms, digits, toggle_functions)
    ):
        return None
    network, literals = ThresholdNetwork(aig.input_count).create_empty_copy()
    fanins = [(2 * node, weight) for node, weight in terms.items()]
    for output, (initial_value, thresholds) in zip(aig.outputs, toggle_functions, strict=True):
        gates = [
            (network.add_node(True, fanins, -threshold), (-1) ** (k + initial_value))
            for k, threshold in enumerate(thresholds)
        ]
        literals[output >> 1] = network.add_node(False, gates, initial_value) ^ output & 1
    network.connect_outputs(aig, literals)
    lemma = partial(
        prove_symmetric_function,
        tree.adders,
        terms,
        digits,
        [*zip(aig.outputs, toggle_functions, strict=True)],
    )
    network.provenance = NetworkProvenance(aig, literals, False, [lemma])
    return network


def _infer_structure(
    aig: Aig, max_toggles: float
) -> tuple[_AdderTree, NodeWeights, list[ToggleFunction]] | None:
    """Return the adder tree, weights and toggle functions that simulation suggests, or None."""
    tree = _AdderTree(aig)
    if len(tree.digits) > _MAX_DIGITS or not (
        weights := _infer_weights(tree.adders, aig.input_count)
    ):
        return None
    toggle_functions = _sample_toggle_functions(
        aig, {node: weights[node] for node in range(1, aig.input_count + 1)}, max_toggles
    )
    return (tree, weights, toggle_functions) if toggle_functions else None


class _AdderTree:
    """The adders of an AIG, detected from the lowest column up. `digits` are the final bits."""

    def __init__(self, aig: Aig) -> None:
        draw = np.random.RandomState(0).random_sample  # stable across NumPy versions
        # Each sample has its own density, so that the high digits take all their values.
        rows = np.packbits(draw((aig.input_count, _SAMPLE_COUNT)) < draw(_SAMPLE_COUNT), axis=1)
        self.words = aig.simulate_words(
            [0, *(int.from_bytes(row.tobytes()) for row in rows)], _SAMPLE_COUNT
        )
        values = [word ^ mask for word in self.words for mask in (0, (1 << _SAMPLE_COUNT) - 1)]
        self._get_signature, self._input_count = values.__getitem__, aig.input_count
        self._fanout_counts = Counter(
            x >> 1 for fanins in [*aig.and_gates, aig.outputs] for x in fanins
        )
        self._literals = {word: x for x, word in reversed([*enumerate(values)])}
        self._keys = np.sort(np.array([word & _KEY_MASK for word in self._literals], np.uint64))
        self.adders: list[AdderCell] = []
        self._used_operands, self._tree_nodes = set[int](), set(range(1, aig.input_count + 1))
        column, self._carries = list(range(2, 2 * aig.input_count + 2, 2)), list[int]()
        self.digits: list[int] = []
        while column:
            if (rest := self._reduce_column(column)) is not None:
                column = rest
                continue
            # If several bits remain, they may belong to higher columns.
            if self._carries and len(column) > 1:
                column = column + self._carries
            else:
                self.digits += [literal >> 1 for literal in column]
                column = self._carries
            self._carries = []
        # The top column has no carry because of the sum's range, which SAT cannot derive.
        while self.adders and self.adders[-1].carry <= TRUE:
            operands, digit, _ = self.adders.pop()
            self.digits.remove(digit >> 1)
            self.digits += [literal >> 1 for literal in operands]

    def _has_keys(self, keys: NDArray[np.uint64]) -> NDArray[np.bool_]:
        """Return which `keys` equal the low 64 signature bits of some literal."""
        return self._keys[np.searchsorted(self._keys, keys).clip(0, len(self._keys) - 1)] == keys

    def _reduce_column(self, column: list[int]) -> list[int] | None:
        """Return `column` after a round of full adders, or else half adders, or None if neither."""
        keys = np.array([self._get_signature(x) & _KEY_MASK for x in column], np.uint64)
        first, second = np.triu_indices(len(column), 1)
        a, b = keys[first], keys[second]
        is_related = self._has_keys(a ^ b) | self._has_keys(a & b) | self._has_keys(a | b)
        pairs = list(zip(first[is_related].tolist(), second[is_related].tolist(), strict=True))
        triples = (
            (i, j, k)
            for i, j in pairs[: 4 * len(column)]
            for k in np.flatnonzero(self._has_keys(keys[i] ^ keys[j] ^ keys)).tolist()
            if k not in (i, j)
        )
        for groups in triples, pairs[: 4 * len(column)]:
            digits = [*self._accept_adders([column[k] for k in group] for group in groups)]
            if digits:
                return [x for x in column if x not in self._used_operands] + digits
        return None

    def _accept_adders(self, groups: Iterator[list[int]]) -> Iterator[int]:
        """Record the non-overlapping adders on `groups`, and yield their sum bits."""
        for group in groups:
            if self._used_operands.isdisjoint(group) and (adder := self._find_adder(group)):
                new_nodes = {adder.digit >> 1, adder.carry >> 1} - {0}
                if new_nodes.isdisjoint(self._tree_nodes) and adder.digit >> 1 != adder.carry >> 1:
                    self._used_operands.update(group)
                    self._tree_nodes |= new_nodes
                    self.adders.append(adder)
                    if adder.carry > TRUE:
                        self._carries.append(adder.carry)
                    yield adder.digit

    def _find_adder(self, group: list[int]) -> AdderCell | None:
        """Return an adder on the literals of `group`, some of which may be negated, or None.

        A carry with several fanouts is preferred, since other ANDs may be internal to the XOR.
        """
        candidates = []
        for negation_mask in range(4):
            operands = [x ^ negation_mask >> k & 1 for k, x in enumerate(group)]
            a, b, c = map(self._get_signature, [*operands, FALSE][:3])
            digit, carry = map(self._literals.get, (a ^ b ^ c, a & b | c & (a | b)))
            if digit is not None and digit > 1 and carry is not None:
                candidates.append(AdderCell(operands, digit, carry))
        if min(group) >> 1 <= self._input_count:
            candidates.sort(key=lambda adder: self._fanout_counts[adder.carry >> 1] < 2)
        return candidates[0] if candidates else None


def _infer_weights(adders: list[AdderCell], input_count: int) -> NodeWeights | None:
    """Return node weights under which each adder preserves the sum, or None if inconsistent.

    The first input of each connected component has a positive weight.
    """
    neighbors = defaultdict(list)
    for adder in adders:
        signed = [*((x, 1) for x in adder.operands), (adder.digit, 1), (adder.carry, 2)]
        coefficients = NodeFunction.from_literals(False, signed, 0).terms
        for a, b in pairwise(coefficients):
            neighbors[a].append((b, Fraction(coefficients[b], coefficients[a])))
            neighbors[b].append((a, Fraction(coefficients[a], coefficients[b])))
    weights: NodeWeights = {}
    for start in range(1, input_count + 1):
        if start in weights:
            continue
        ratios, pending = {start: Fraction(1)}, [start]
        for node in pending:
            for other, ratio in neighbors[node]:
                if other not in ratios:
                    pending.append(other)
                if ratios.setdefault(other, ratios[node] * ratio) != ratios[node] * ratio:
                    return None
        scale = math.lcm(*(ratio.denominator for ratio in ratios.values()))
        weights |= {node: int(ratios[node] * scale) for node in pending}
    return weights


def _sample_toggle_functions(
    aig: Aig, terms: NodeWeights, max_toggles: float
) -> list[ToggleFunction] | None:
    """Sample each output on monotone walks from the minimum to the maximum sum of `terms`.

    Return None if an output is not a function of the sum or toggles too often.
    """
    if sum(map(abs, terms.values())) > _MAX_WEIGHT_SUM:
        return None
    rng, words, sums = random.Random(0), [0] * (aig.input_count + 1), list[int]()
    low, walk_length = NodeFunction(False, terms, 0).compute_bounds()[0], aig.input_count + 1
    walk_count = 4 + 4 * sum(map(abs, terms.values())) // walk_length + 256 // walk_length
    for _ in range(walk_count):
        offset = len(sums)
        sums.append(low)
        for position, node in enumerate(rng.sample(list(terms), len(terms)), 1):
            before = (1 << position) - 1
            words[node] |= (
                before if terms[node] < 0 else (1 << walk_length) - 1 - before
            ) << offset
            sums.append(sums[-1] + abs(terms[node]))
    words, toggle_functions = aig.simulate_words(words, len(sums)), []
    for output in aig.outputs:
        bits = f"{words[output >> 1]:0{len(sums)}b}"[::-1]
        samples = sorted(
            {(total, int(bit) ^ output & 1) for total, bit in zip(sums, bits, strict=True)}
        )
        thresholds = [total for (_, before), (total, value) in pairwise(samples) if value != before]
        if len(samples) > len(dict(samples)) or len(thresholds) > max_toggles:
            return None
        toggle_functions.append(ToggleFunction(samples[0][1], thresholds))
    return toggle_functions


def _prove_adder(equivalences: EquivalenceClasses, adder: AdderCell) -> bool:
    """Return whether SAT proves the sum bit and the carry of `adder`."""
    aig, (a, b, c) = equivalences.aig, [*adder.operands, FALSE][:3]
    digit, carry = aig.create_xor(aig.create_xor(a, b), c), aig.create_majority(a, b, c)
    return equivalences.prove_equivalent(adder.digit, digit) and equivalences.prove_equivalent(
        adder.carry, carry
    )


def _prove_outputs(
    equivalences: EquivalenceClasses,
    terms: NodeWeights,
    digits: NodeFunction,
    toggle_functions: list[ToggleFunction],
) -> bool:
    """Return whether SAT proves each output equal to its toggle function on all reachable sums."""
    aig, (low, high) = equivalences.aig, digits.compute_bounds()
    min_sum, max_sum = NodeFunction(False, terms, 0).compute_bounds()
    if not low <= min_sum <= max_sum <= high:
        return False
    fanins = [(2 * node, weight) for node, weight in digits.terms.items()]
    word = encode_weighted_sum(aig, fanins, digits.bias - low, (high - low).bit_length())

    def encode_toggles(initial_value: int, thresholds: list[int]) -> int:
        offsets = [threshold - low for threshold in thresholds if low < threshold <= high]
        return encode_toggle_function(aig, word, offsets, 0, high - low) ^ initial_value

    is_reachable = encode_toggles(min_sum == low, [min_sum, max_sum + 1])
    pairs = zip(aig.outputs, starmap(encode_toggles, toggle_functions), strict=True)
    return all(
        equivalences.prove_equivalent(aig.create_and(is_reachable, aig.create_xor(*pair)), FALSE)
        for pair in pairs
    )
