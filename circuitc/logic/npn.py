"""NPN classes of 4-input functions: equivalence under input negation and permutation and output
negation.
"""

from functools import cache
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

NPN_INPUT_COUNT = 4
_ALL_ONES_TABLE = (1 << (1 << NPN_INPUT_COUNT)) - 1


class NpnTransform(NamedTuple):
    """Input k of a circuit reads bit `permutation[k]`, negated if `input_negations[k]`."""

    permutation: tuple[int, ...]
    input_negations: tuple[int, ...]
    is_output_negated: bool


@cache
def _enumerate_input_transforms() -> tuple[list[NpnTransform], NDArray]:
    """Return all transforms without output negation, and each one's map of truth table rows."""
    pairs = product(permutations(range(NPN_INPUT_COUNT)), product((0, 1), repeat=NPN_INPUT_COUNT))
    transforms = [NpnTransform(order, negated, False) for order, negated in pairs]
    input_rows = np.arange(1 << NPN_INPUT_COUNT)[:, None] >> np.arange(NPN_INPUT_COUNT) & 1
    permuted_rows = input_rows[:, [transform.permutation for transform in transforms]]
    negations = np.array([transform.input_negations for transform in transforms])
    return transforms, ((permuted_rows ^ negations) @ (1 << np.arange(NPN_INPUT_COUNT))).T


def _transform_inputs(table: int) -> NDArray:
    """Return `table` under each transform without output negation."""
    row_maps = _enumerate_input_transforms()[1]
    return (table >> row_maps & 1) @ (1 << np.arange(1 << NPN_INPUT_COUNT))


def find_canonical_table(table: int) -> int:
    """Return the least table in the NPN class of `table`."""
    tables = _transform_inputs(table)
    return int(min(tables.min(), _ALL_ONES_TABLE - tables.max()))


def enumerate_npn_class(table: int) -> dict[int, NpnTransform]:
    """Map each table in the NPN class of `table` to a transform that derives it from `table`."""
    transforms, tables = _enumerate_input_transforms()[0], _transform_inputs(table).tolist()
    positive_phase = dict(zip(tables[::-1], transforms[::-1], strict=True))
    return {
        member ^ _ALL_ONES_TABLE: transform._replace(is_output_negated=True)
        for member, transform in positive_phase.items()
    } | positive_phase
