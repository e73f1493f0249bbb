"""Sound bounds over many boxes at once, by back-substitution of linear relaxations.

The method is CROWN (Zhang et al., NeurIPS 2018), with rounding errors included in the relaxations.
Let M be |bias| + Σ |weight|·|fan-in| for a node. Substituting the fan-ins for λ times the node adds
an error of at most a small multiple of |λ|·M, in any summation order. So each node's relaxation is
widened by `FloatNetwork.relative_error`·M, and the remaining arithmetic is plain floating point.
Overflow gives NaN, which proves nothing.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from circuitc.queries.real.float_network import MAX_MAGNITUDE, UNDERFLOW_MARGIN, FloatNetwork
from circuitc.support.deadline import Deadline

_MAX_BACKSUBSTITUTION_LEVELS = 24  # so that deep networks take linear time
_CHUNK_SIZE = 1 << 14  # numbers in one array of coefficients, to stay in the cache
_MIN_SPARSE_WIDTH = 256  # nodes in a level, from which its zero coefficients are skipped
_MIN_UNSTABLE_ERROR_RATIO = 1000  # a ReLU that crosses zero by less counts as stable


class LinearRelaxation(NamedTuple):
    """Upper and lower bounds slope·z + offset on each node's value, for its pre-activation z."""

    upper_slope: NDArray
    upper_offset: NDArray
    lower_slope: NDArray
    lower_offset: NDArray


class LinearUpperBound(NamedTuple):
    """The bound max_value - Σ |slope·(x - corner)| on a linear function at a point x of a box.

    `corner` is the corner that maximizes the bound. `relaxation_gaps` estimates each gate's
    contribution to `max_value`.
    """

    max_value: NDArray
    slopes: NDArray
    relaxation_gaps: NDArray


class CrownBounds:
    """Tightens `lo` and `hi`, the pre-activation bounds by box and node, in place.

    `is_unstable` marks the gates that may be either active or inactive. `input_sensitivities` lists
    triples of box indices, unstable gates in those boxes, and the absolute slope of each gate in
    each input.
    """

    def __init__(self, network: FloatNetwork, lo: NDArray, hi: NDArray, deadline: Deadline) -> None:
        self._network, self._deadline, self.lo, self.hi = network, deadline, lo, hi
        self.rounding_error = np.zeros_like(lo)
        self.is_unstable = np.zeros(lo.shape, dtype=bool)
        self.input_sensitivities: list[tuple[NDArray, NDArray, NDArray]] = []
        self.relaxations: list[LinearRelaxation] = []
        self._centers: list[NDArray] = []
        self._radii: list[NDArray] = []
        for level, (level_slice, _) in enumerate(network.levels):
            if level:
                self._tighten_level(level)
            min_values, max_values = (
                network.apply_activations(lo[:, level_slice], level_slice),
                network.apply_activations(hi[:, level_slice], level_slice),
            )
            self._centers.append((min_values + max_values) / 2)
            self._radii.append((max_values - min_values) / 2)
            self.relaxations.append(self._relax_level(level_slice, min_values, max_values))
        self.is_infeasible: NDArray = np.asarray((lo > hi).any(axis=1))

    def _tighten_level(self, level: int) -> None:
        """Tighten the bounds of `level` by interval arithmetic, then by back-substitution."""
        network, (level_slice, blocks) = self._network, self._network.levels[level]
        lo, hi = self.lo[:, level_slice], self.hi[:, level_slice]
        center, radius, magnitude = (
            network.biases[level_slice],
            0.0,
            np.abs(network.biases[level_slice]),
        )
        for source_level, block in blocks.items():
            abs_weights = np.abs(block).T
            center = center + self._centers[source_level] @ block.T
            radius = radius + self._radii[source_level] @ abs_weights
            magnitude = magnitude + np.abs(self._centers[source_level]) @ abs_weights
        magnitude = magnitude + radius
        error = self.rounding_error[:, level_slice] = np.where(
            magnitude < MAX_MAGNITUDE, network.relative_error * magnitude + UNDERFLOW_MARGIN, np.nan
        )
        np.fmax(lo, center - radius - error, out=lo)
        np.fmin(hi, center + radius + error, out=hi)
        boxes, gates = np.nonzero(network.is_gate[level_slice] & (lo < 0) & (hi >= 0))
        # The gates of a convolution that share a chunk then read few nodes between them.
        order = np.argsort(network.first_fanins[level_slice][gates], kind="stable")
        boxes, gates = boxes[order], gates[order]
        chunk_rows = max(32, _CHUNK_SIZE // network.max_width)
        for start in range(0, len(boxes), chunk_rows):
            self._tighten_gates(
                level, boxes[start : start + chunk_rows], gates[start : start + chunk_rows]
            )
        crosses_zero = np.minimum(-lo, hi) > _MIN_UNSTABLE_ERROR_RATIO * error
        self.is_unstable[:, level_slice] = np.where(
            network.is_step[level_slice],
            (lo < 0) & (hi >= 0),
            network.is_relu[level_slice] & crosses_zero,
        )

    def _relax_level(
        self, level_slice: slice, min_values: NDArray, max_values: NDArray
    ) -> LinearRelaxation:
        """Return the relaxation of a level, given the bounds on its values."""
        network, lo, hi, error = (
            self._network,
            self.lo[:, level_slice],
            self.hi[:, level_slice],
            self.rounding_error[:, level_slice],
        )
        is_step, is_nonlinear = (
            network.is_step[level_slice],
            network.is_relu[level_slice] & (lo < 0),
        )
        upper = np.where(is_nonlinear, max_values / (max_values - lo), ~is_step)
        lower = np.where(is_nonlinear, hi > -lo, ~is_step)
        error = np.where(is_step, network.relative_error, error * (upper != 0))
        upper_offset = np.where(is_step, max_values, np.where(is_nonlinear, -lo * upper, 0)) + error
        return LinearRelaxation(
            upper, upper_offset, lower.astype(float), np.where(is_step, min_values, 0) - error
        )

    def _tighten_gates(self, level: int, boxes: NDArray, gates: NDArray) -> None:
        """Tighten the bounds of each of `gates` in the corresponding entry of `boxes`."""
        (level_slice, blocks), count = self._network.levels[level], len(boxes)
        signs = np.repeat([1.0, -1.0], count)
        pending = {
            source_level: block[np.tile(gates, 2)] * signs[:, None]
            for source_level, block in blocks.items()
        }
        upper_bounds, slopes = self._backsubstitute_levels(
            np.tile(boxes, 2), pending, level - _MAX_BACKSUBSTITUTION_LEVELS
        )
        indices = boxes, level_slice.start + gates
        upper_bounds = upper_bounds.reshape(2, count) + self.rounding_error[indices]
        self.hi[indices] = np.fmin(
            self.hi[indices], self._network.biases[indices[1]] + upper_bounds[0]
        )
        self.lo[indices] = np.fmax(
            self.lo[indices], self._network.biases[indices[1]] - upper_bounds[1]
        )
        self.input_sensitivities.append((*indices, np.abs(slopes[:count]) + np.abs(slopes[count:])))

    def update_lower_slopes(self, points: NDArray, rate: float) -> None:
        """Move each unstable ReLU's lower slope by `rate` towards its slope at `points`.

        Any slope in [0, 1] is a sound lower bound.
        """
        is_active = self._network.evaluate_nodes(points) > 0
        for (level_slice, _), relaxation in zip(
            self._network.levels, self.relaxations, strict=True
        ):
            is_nonlinear = self.is_unstable[:, level_slice] & self._network.is_relu[level_slice]
            relaxation.lower_slope[:] += (
                (is_active[:, level_slice] - relaxation.lower_slope) * is_nonlinear * rate
            )

    def compute_upper_bound(self, nodes: Sequence[int], coefficients: NDArray) -> LinearUpperBound:
        """Bound Σ coefficient·node from above. `coefficients` has one row for each box."""
        network, pending = self._network, dict[int, NDArray]()
        for node, column in zip(nodes, coefficients.T, strict=True):
            level_slice = network.levels[level := network.query.node_levels[node]].node_slice
            row = pending.setdefault(level, np.zeros_like(self.lo[:, level_slice]))
            row[:, node - level_slice.start] = column
        gaps = np.zeros_like(self.lo)
        return LinearUpperBound(
            *self._backsubstitute_levels(np.arange(len(self.lo)), pending, 0, gaps), gaps
        )

    def has_negative_node(self, nodes: Iterable[int]) -> bool:
        """Return whether one of `nodes` is proved negative throughout the single box."""
        return any(
            self.compute_upper_bound([node], np.ones((1, 1))).max_value[0] < 0 for node in nodes
        )

    def _backsubstitute_levels(
        self,
        boxes: NDArray,
        pending: dict[int, NDArray],
        min_level: int,
        gaps: NDArray | None = None,
    ) -> tuple[NDArray, NDArray]:
        """Return upper bounds and input slopes for the coefficients in `pending`, keyed by level.

        Levels up to `min_level` are replaced by their intervals. `gaps` receives each gate's
        relaxation gap.
        """
        network = self._network
        upper_bound, slopes = np.zeros(len(boxes)), np.zeros((len(boxes), network.input_slice.stop))
        while pending:
            self._deadline.check_timeout()
            coefficients = pending.pop(level := max(pending))
            if level <= max(min_level, 0):
                upper_bound += _dot_rows(coefficients, self._centers[level][boxes])
                upper_bound += _dot_rows(np.abs(coefficients), self._radii[level][boxes])
                slopes = slopes if level else coefficients
                continue
            (level_slice, blocks), relaxation = network.levels[level], self.relaxations[level]
            if gaps is not None:
                gaps[:, level_slice] = np.abs(coefficients) * (
                    relaxation.upper_offset - relaxation.lower_offset
                )
            columns = _select_nonzero_columns(coefficients)
            upper_slope, upper_offset, lower_slope, lower_offset = (
                array[:, columns][boxes] for array in relaxation
            )
            coefficients = coefficients[:, columns]
            positive_part = np.maximum(coefficients, 0)
            negative_part = coefficients - positive_part
            upper_bound += _dot_rows(positive_part, upper_offset)
            upper_bound += _dot_rows(negative_part, lower_offset)
            coefficients = positive_part * upper_slope + negative_part * lower_slope
            upper_bound += coefficients @ network.biases[level_slice][columns]
            for source_level, block in blocks.items():
                pending[source_level] = coefficients @ block[columns] + pending.get(source_level, 0)
        return np.where(np.isfinite(upper_bound), upper_bound + UNDERFLOW_MARGIN, np.nan), slopes

    def is_infeasibility_certificate(self, multipliers: NDArray) -> bool:
        """Return whether `multipliers` of the node equations prove the single box infeasible.

        Σ multiplier·(bias + Σ weight·fan-in - z) is 0 at a solution. Regrouped by node, each term
        depends only on that node's z, and has its maximum at an endpoint or at the breakpoint.
        """
        network, lo, hi = self._network, self.lo[0], self.hi[0]
        coefficients = np.bincount(
            network.edge_sources,
            multipliers[network.edge_targets] * network.weights,
            network.node_count,
        )
        breakpoints = np.clip(0, lo, hi)
        z = np.array([lo, hi, breakpoints, breakpoints])
        values = network.apply_activations(z)
        values[3] = np.where(network.is_step, values[0], values[3])  # just below a step
        upper_bound = (coefficients * values - multipliers * z).max(
            axis=0
        ).sum() + multipliers @ network.biases
        return bool(
            -np.inf
            < upper_bound + np.abs(multipliers) @ self.rounding_error[0] + UNDERFLOW_MARGIN
            < 0
        )


def _select_nonzero_columns(coefficients: NDArray) -> NDArray | slice:
    """Return the nonzero columns of a wide, sparse matrix, and otherwise all columns."""
    if coefficients.shape[1] >= _MIN_SPARSE_WIDTH:
        columns = np.flatnonzero(coefficients.any(axis=0))
        if 2 * len(columns) < coefficients.shape[1]:
            return columns
    return slice(None)


def _dot_rows(a: NDArray, b: NDArray) -> NDArray:
    return np.einsum("ij,ij->i", a, b)
