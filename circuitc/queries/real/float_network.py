"""The graph of a `RealQuery` as float matrices."""

from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from circuitc.arithmetic import Number, to_exact_number, to_nearest_float, to_nearest_floats
from circuitc.ir.graph import Graph, Op
from circuitc.queries.real.query import QueryDisjunct, RealQuery
from circuitc.support.limits import check_limit

MAX_MAGNITUDE = 1e100  # Below this, all that underflow loses is far less than the margin.
UNDERFLOW_MARGIN = 1e-200


class LevelWeights(NamedTuple):
    """The nodes of one level. `blocks` maps each fan-in level to a weight matrix."""

    node_slice: slice
    blocks: dict[int, NDArray]


class FloatCoefficients(NamedTuple):
    """The bias of each node of a query, and the weight of each term."""

    biases: NDArray
    weights: NDArray


def round_coefficients(query: RealQuery) -> FloatCoefficients | None:
    """Return the coefficients of `query` as floats, or None if one reaches MAX_MAGNITUDE."""
    source, offsets = query.source, query.source.row_offsets.data
    source_weights = get_float_constants(source)[source.weight_ids]
    rows = [np.zeros(0)]
    for index, node in enumerate(query.nodes):
        if (origin := query.origins.get(index)) is not None:
            rows.append(source_weights[offsets[origin] : offsets[origin + 1]])
        elif node.weights:
            rows.append(np.array(to_nearest_floats(node.weights)))
    biases = np.array(to_nearest_floats([node.bias for node in query.nodes]))
    coefficients = FloatCoefficients(biases, np.concatenate(rows))
    is_within_range = all((np.abs(array) < MAX_MAGNITUDE).all() for array in coefficients)
    return coefficients if is_within_range else None


def get_float_constants(graph: Graph) -> NDArray:
    """Return the constants of `graph` as floats, which are computed once."""
    if "float_constants" not in graph.analysis_cache:
        graph.analysis_cache["float_constants"] = np.array(to_nearest_floats(graph.constants))
    return graph.analysis_cache["float_constants"]


def compute_relative_error(node_count: int) -> float:
    """Return several times the relative error that rounding can cause in one node of a graph.

    No sum has more terms than there are nodes, and no term passes through more sums in a row than
    a few.
    """
    return (node_count + 16) * 2.0**-49


class FloatNetwork:
    """A levelized network whose weights are within one ulp of exact. Level 0 is the inputs."""

    def __init__(self, query: RealQuery, coefficients: FloatCoefficients) -> None:
        nodes, node_levels = query.nodes, np.array(query.node_levels, dtype=np.int64)
        self.query, self.node_count = query, len(nodes)
        ops = np.array([node.op for node in nodes], dtype=np.uint8)
        self.is_relu, self.is_step = ops == Op.RELU, ops == Op.STEP
        self.is_gate = self.is_relu | self.is_step
        self.biases, self.weights = coefficients
        fanin_counts = np.array([len(node.fanins) for node in nodes], dtype=np.int64)
        row_offsets = np.append(0, np.cumsum(fanin_counts))
        self.edge_sources = np.fromiter(chain.from_iterable(n.fanins for n in nodes), np.int32)
        self.edge_targets = np.repeat(np.arange(self.node_count), fanin_counts)
        self.first_fanins = np.array([node.fanins[0] if node.fanins else 0 for node in nodes])
        self.relative_error = compute_relative_error(self.node_count)
        level_offsets = np.searchsorted(
            node_levels, np.arange(node_levels.max(initial=0) + 2)
        ).tolist()
        self.levels = [
            LevelWeights(slice(*level_slice), {}) for level_slice in pairwise(level_offsets)
        ]
        weight_count = 0
        for level_slice, blocks in self.levels:
            edges = np.arange(row_offsets[level_slice.start], row_offsets[level_slice.stop])
            source_level = node_levels[self.edge_sources[edges]]
            for level in np.flatnonzero(np.bincount(source_level)).tolist():
                block_edges = edges[source_level == level]
                shape = (
                    level_slice.stop - level_slice.start,
                    level_offsets[level + 1] - level_offsets[level],
                )
                weight_count += shape[0] * shape[1]
                check_limit("weights", weight_count, "bounding this network")
                blocks[level] = np.zeros(shape)
                indices = (
                    self.edge_targets[block_edges] - level_slice.start,
                    self.edge_sources[block_edges] - level_offsets[level],
                )
                blocks[level][indices] = self.weights[block_edges]
        self.input_slice = self.levels[0].node_slice
        self.max_width = max(1, *np.diff(level_offsets).tolist())

    def apply_activations(self, z: NDArray, level_slice: slice = slice(None)) -> NDArray:
        """Return the values of the nodes in `level_slice`, given their pre-activations `z`."""
        values = np.where(self.is_relu[level_slice], np.maximum(z, 0), z)
        return (
            np.where(self.is_step[level_slice], z >= 0, values)
            if self.is_step[level_slice].any()
            else values
        )

    def evaluate_nodes(self, points: NDArray) -> NDArray:
        """Return the approximate value of every node at each of `points`."""
        values = np.empty((len(points), self.node_count))
        values[:, self.input_slice] = points
        for level_slice, blocks in self.levels[1:]:
            z = sum(values[:, self.levels[k].node_slice] @ block.T for k, block in blocks.items())
            values[:, level_slice] = self.apply_activations(
                z + self.biases[level_slice], level_slice
            )
        return values

    def find_witness(
        self, disjunct: QueryDisjunct, points: NDArray
    ) -> tuple[list[Number] | None, NDArray]:
        """Return a point that satisfies `disjunct` exactly, or None, and each point's slack.

        The slack is the approximate value of the smallest constraint.
        """
        slack = self.evaluate_nodes(points)[:, list(disjunct.constraints)].min(
            axis=1, initial=MAX_MAGNITUDE
        )
        best = int(np.argmax(np.nan_to_num(slack, nan=-MAX_MAGNITUDE)))
        if slack[best] > 0 or (slack[best] == 0 and not all(disjunct.constraints.values())):
            point = disjunct.clamp_point([to_exact_number(x) for x in points[best].tolist()])
            if self.query.is_witness(disjunct, point):
                return point, slack
        return None, slack

    def create_initial_bounds(self, disjunct: QueryDisjunct) -> tuple[NDArray, NDArray]:
        """Return pre-activation bounds for a single box that encloses that of `disjunct`."""
        lo, hi = np.full((1, self.node_count), -np.inf), np.full((1, self.node_count), np.inf)
        lo[0, self.input_slice] = [_round_directed(bound, -1) for bound in disjunct.lo]
        hi[0, self.input_slice] = [_round_directed(bound, 1) for bound in disjunct.hi]
        return lo, hi


def is_within_float_range(numbers: tuple[Number, ...]) -> bool:
    max_magnitude = int(MAX_MAGNITUDE)
    return all(number is not None and -max_magnitude < number < max_magnitude for number in numbers)


def _round_directed(number: Number, direction: int) -> float:
    """Convert `number` to a float, rounding up if `direction` is 1 and down if it is -1."""
    result = to_nearest_float(number)
    while (to_exact_number(result) - number) * direction < 0:
        result = float(np.nextafter(result, direction * np.inf))
    return result
