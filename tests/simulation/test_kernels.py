"""Each kernel agrees with plain Python and numpy at its boundary values."""

import itertools
import random

import numpy as np
import pytest

import circuitc
from circuitc.ir.graph import Graph, GraphOutput, Node, Op
from circuitc.logic.truth_tables import synthesize_truth_table
from circuitc.logic.words import encode_weighted_sum
from circuitc.simulation import bit_planes, threads
from circuitc.simulation.array_interpreter import RangeViolationError
from circuitc.simulation.batch import BatchSimulator
from circuitc.simulation.bit_slice_interpreter import BitSliceInterpreter
from circuitc.simulation.counter_aig import (
    MAX_COUNTER_INPUTS,
    MIN_COUNTER_INPUTS,
    CounterAig,
    SimulationLogic,
)
from circuitc.simulation.kernels import packing
from circuitc.simulation.kernels.bit_slice_compiler import BitSliceBytecode
from circuitc.simulation.kernels.lane_compiler import (
    IntegerLaneSimulator,
    LaneOverflowError,
    select_lane_bytes,
)
from circuitc.support.kernel import force_execution_mode

LIMITS = [1 << bits for bits in (7, 15, 31, 63)]


def make_graph(inputs, *nodes, kind=Op.REAL):
    """Return a graph of `inputs` input nodes followed by `nodes`, which are all outputs."""
    input_nodes = [Node(kind, label=f"x{i}") for i in range(inputs)]
    outputs = [GraphOutput(f"y{k}", inputs + k, False) for k in range(len(nodes))]
    return Graph([*input_nodes, *nodes], outputs)


def simulate_in_lanes(graph, rows, threads=1):
    rows = np.asarray(rows)
    nodes = [output.node for output in graph.outputs]
    lanes = IntegerLaneSimulator(graph, nodes, int(rows.min(initial=0)), int(rows.max(initial=0)))
    return np.transpose(lanes.run_rows(rows, threads)).tolist()


@pytest.fixture
def force_multithreading(monkeypatch):
    """Split even the shortest job into chunks for several threads."""
    monkeypatch.setattr(threads, "_MIN_JOB_SECONDS", 1e-12)
    monkeypatch.setattr(threads, "_MAX_JOB_SECONDS", 1e-7)


@pytest.mark.parametrize("signals", [0, 1, 2, 15, 16, 17, 33, 100])
def test_packing_matches_numpy(force_multithreading, signals):
    rng = np.random.default_rng(signals)
    for samples in 1, 63, 64, 511, 512, 513, 527, 528, 1024, 5001:
        rows = rng.integers(0, 2, (samples, signals), dtype=np.uint8)
        padded = np.pad(rows.T, ((0, 0), (0, -samples % 64)))
        expected = np.packbits(padded, axis=1, bitorder="little").copy().view("<u8")
        assert np.array_equal(bit_planes.pack_planes(rows), expected)
        assert np.array_equal(packing.pack_planes(rows, 3), expected)
        assert np.array_equal(bit_planes.unpack_planes(expected, samples), rows)
        assert np.array_equal(packing.unpack_planes(expected, samples, 3), rows)


def test_exhaustive_planes_enumerate_consecutive_integers():
    for first in 0, 5, 2**62 - 1:
        rows = bit_planes.unpack_planes(
            bit_planes.generate_exhaustive_planes(70, first, 2), 128
        ).tolist()
        counts = [sum(bit << i for i, bit in enumerate(row)) for row in rows]
        assert counts == list(range(64 * first, 64 * first + 128))


def test_bytecode_computes_every_three_input_function():
    planes = np.random.default_rng(0).integers(0, 1 << 64, (4, 65), dtype=np.uint64)
    rows = bit_planes.unpack_planes(planes, 64 * 65)
    for table in range(256):
        aig = CounterAig(4)
        # One leaf is a gate, which the bytecode may store complemented.
        leaves = [aig.create_or(2, 8), 4, 6]
        literals = [
            synthesize_truth_table(aig, table, leaves),
            aig.create_xor(aig.create_xor(*leaves[:2]), 6),
        ]
        actual = bit_planes.unpack_planes(
            BitSliceBytecode(SimulationLogic(aig, [], literals, False)).run_planes(planes, 1),
            len(rows),
        )
        a, b, c = rows[:, 0] | rows[:, 3], rows[:, 1], rows[:, 2]
        assert np.array_equal(actual[:, 0], table >> (a + 2 * b + 4 * c) & 1)
        assert np.array_equal(actual[:, 1], a ^ b ^ c)


@pytest.mark.parametrize("mode", ["interpreted", "compiled"])
@pytest.mark.parametrize("has_assertions", [False, True])
def test_assembled_bytecode_matches_interpreter(mode, has_assertions):
    rng = random.Random(0)
    planes = np.random.default_rng(0).integers(0, 1 << 64, (30, 3), dtype=np.uint64)
    for _ in range(10):
        aig, literals = CounterAig(30), list(range(62))
        for _ in range(12):  # Short sums become adders, and long ones become counters.
            operands = rng.sample(literals, rng.choice([3, 7, 40]))
            terms = [(operand, rng.choice([1, 1, -1, 2])) for operand in operands]
            literals += encode_weighted_sum(aig, terms, rng.randrange(9), 5)
        outputs = [0, 1, 3, 3, *(literal ^ rng.getrandbits(1) for literal in literals[-60::7])]
        logic = SimulationLogic(aig, [], outputs, has_assertions)
        with force_execution_mode(mode):
            actual = BitSliceBytecode(logic).run_planes(planes, 1)
        assert np.array_equal(actual, BitSliceInterpreter(logic).run_planes(planes))


@pytest.mark.parametrize(
    "fan_in",
    [
        MIN_COUNTER_INPUTS - 1,
        MIN_COUNTER_INPUTS,
        16,
        17,
        127,
        128,
        MAX_COUNTER_INPUTS,
        MAX_COUNTER_INPUTS + 1,
        4000,
    ],
)
def test_counters_reach_every_count(make_simulator, fan_in):
    rng = np.random.default_rng(fan_in)
    counts = np.unique(
        np.r_[np.arange(300).clip(max=fan_in), rng.integers(fan_in, size=99), fan_in]
    )
    rows = rng.permuted(np.arange(fan_in) < counts[:, None], axis=1)
    for negated in 0, 1, fan_in // 2, fan_in:
        weights = (-1,) * negated + (1,) * (fan_in - negated)
        node = Node(Op.LINEAR, tuple(range(fan_in)), weights, negated)
        actual = make_simulator(make_graph(fan_in, node, kind=Op.BIT)).run(
            rows ^ (np.array(weights) < 0)
        )
        assert np.array_equal(actual[:, 0], counts)


@pytest.mark.parametrize("bits", [1, 3, 20, 64, 130])
def test_wide_gates_at_their_thresholds(make_simulator, simulate_exactly, bits):
    rng = random.Random(bits)
    rows = [rng.choices((0, 1), k=60) for _ in range(40)]
    weights = tuple(rng.choice([-1, 1]) * rng.randint(1, 1 << bits) for _ in range(60))
    first_row_sum = sum(weight * bit for weight, bit in zip(weights, rows[0], strict=True))
    gates = [
        Node(Op.STEP, tuple(range(60)), weights, margin - first_row_sum) for margin in (-1, 0, 1)
    ]
    graph = make_graph(60, *gates, kind=Op.BIT)
    assert make_simulator(graph).run(rows).tolist() == simulate_exactly(graph, rows)


def test_lanes_are_the_narrowest_that_hold_a_range():
    assert [select_lane_bytes(-limit, limit - 1) for limit in LIMITS] == [1, 2, 4, 8]
    assert [select_lane_bytes(0, limit) for limit in LIMITS[:3]] == [2, 4, 8]
    assert [select_lane_bytes(-limit - 1, 0) for limit in LIMITS[:3]] == [2, 4, 8]


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("op", [Op.STEP, Op.RELU, Op.LINEAR], ids=lambda op: op.name)
def test_sums_at_the_limits_of_each_lane(simulate_exactly, op, limit):
    rows = list(itertools.product((0, 1), repeat=2))
    for lo, hi in itertools.product((-limit - 1, -limit, 0), (0, limit - 1, limit)):
        weights = hi - lo - 1 or 1, 1
        unit = Node(op, (0, 1), weights, lo)
        mirrored = Node(op, (0, 1), (-weights[0], -1), hi)
        graph = make_graph(2, unit, mirrored, Node(Op.STEP, (2,), (1,), -1), kind=Op.BIT)
        try:
            assert simulate_in_lanes(graph, rows) == simulate_exactly(graph, rows)
        except LaneOverflowError:
            assert limit == LIMITS[-1] and (lo <= -limit or hi == limit)
        repeated_rows = np.repeat(rows, 2, axis=0)
        assert BatchSimulator(graph, 1, jit_after_seconds=0).run(
            repeated_rows
        ).tolist() == simulate_exactly(graph, repeated_rows)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", ">i2", "i4", "u4", "i8", "u8"])
def test_inputs_at_the_limits_of_their_type(make_simulator, simulate_exactly, dtype):
    min_value, max_value = np.iinfo(dtype).min, np.iinfo(dtype).max
    sums = [Node(Op.RELU, (0, 1), (1, -1)), Node(Op.LINEAR, (0,), (-1,)), Node(Op.RELU, (1,), (1,))]
    graph = make_graph(2, *sums)
    for values in (
        (min_value, 0, max_value),
        (min_value // 2, 1, max_value // 2),
        (min_value // 4, 2, max_value // 4 + 1),
    ):
        rows = np.array(list(itertools.product(values, repeat=2)), dtype=dtype)
        assert make_simulator(graph).run(rows).tolist() == simulate_exactly(graph, rows)


@pytest.mark.parametrize("limit", LIMITS[:3])
def test_relus_at_the_limits_of_unsigned_lanes(simulate_exactly, limit):
    rows = list(itertools.product((0, 1), repeat=3))
    edges = 1, limit - 1, limit, 2 * limit - 2, 2 * limit - 1, 2 * limit
    for gain, loss, bias in itertools.product(edges, edges, (-limit, -1, 0, 1)):
        subtrahend = Node(Op.LINEAR, (1,), (loss,))
        unit = Node(Op.RELU, (0, 2, 3), (gain, -1, -1), bias)
        # An assertion on the value allows lanes that are too narrow for its sum.
        asserted_node = unit._replace(declared_range=(0, limit - 1), is_asserted=True)
        values = simulate_exactly(make_graph(3, subtrahend, unit, kind=Op.BIT), rows)
        graph = make_graph(3, subtrahend, asserted_node, Node(Op.STEP, (4,), (1,), -1), kind=Op.BIT)
        valid_rows = [row for row, (_, value) in zip(rows, values, strict=True) if value < limit]
        assert simulate_in_lanes(graph, valid_rows) == simulate_exactly(graph, valid_rows)
        if len(valid_rows) < len(rows):
            with pytest.raises(RangeViolationError):
                simulate_in_lanes(graph, rows)


def test_partial_sums_may_wrap(simulate_exactly):
    large = Node(Op.LINEAR, (0, 1), (1 << 40, 3), -7)
    small = Node(Op.LINEAR, (2, 0), (1, -(1 << 40)), declared_range=(-7, -4))
    graph = make_graph(2, large, small, Node(Op.RELU, (3,), (-18,)), kind=Op.BIT)
    rows = list(itertools.product((0, 1), repeat=2))
    assert simulate_in_lanes(graph, rows) == simulate_exactly(graph, rows)


@pytest.mark.parametrize("limit", LIMITS)
def test_inputs_of_any_shape_are_transposed_into_lanes(force_multithreading, limit):
    rng = np.random.default_rng(0)
    for inputs, samples in itertools.product((0, 1, 3, 16, 21), (1, 255, 256, 271, 272, 1100)):
        rows = rng.integers(-limit // 2, limit // 2, (2 * samples, inputs))[::2]
        graph = make_graph(inputs, *(Node(Op.LINEAR, (i,), (1,), 1) for i in range(inputs)))
        assert np.array_equal(np.reshape(simulate_in_lanes(graph, rows, 3), rows.shape), rows + 1)


def test_speculative_bounds_keep_deep_network_in_lanes(force_multithreading):
    rng, builder = np.random.default_rng(0), circuitc.Builder()
    values = builder.input("x", 8, real=True)
    for layer in range(80):
        for i in range(layer % 2, 7, 2):
            excess = builder.relu(values[i] - values[i + 1])
            values[i : i + 2] = values[i] - excess, values[i + 1] + excess
        values = [builder.relu(value) for value in values]
    builder.output("y", values)
    graph = builder.build()._graph
    rows = rng.integers(0, 10, (3000, 8))
    # Each of these rows exceeds the speculative bounds of the preceding rows.
    rows[[700, 1500, 2999], 0] = 100, 40_000, 1 << 40
    assert simulate_in_lanes(graph, rows, 2) == np.sort(rows).tolist()


@pytest.mark.parametrize("limit", LIMITS)
def test_assertions_at_the_limits_of_each_lane(force_multithreading, limit):
    asserted_node = Node(
        Op.LINEAR, (0,), (1,), declared_range=(1 - limit, limit - 2), is_asserted=True
    )
    rows = np.zeros((1000, 1), dtype=np.int64)
    rows[[300, 600], 0] = asserted_node.declared_range
    assert simulate_in_lanes(make_graph(1, asserted_node), rows) == rows.tolist()
    for sample, value in (0, -limit), (513, limit - 1), (999, -limit):
        invalid_rows = rows.copy()
        invalid_rows[sample] = value
        with pytest.raises(RangeViolationError) as caught:
            simulate_in_lanes(make_graph(1, asserted_node), invalid_rows, 2)
        assert caught.value.sample == sample


def test_threads_share_the_bytecode(force_multithreading):
    graph = circuitc.parse("input a[20], b[20]\noutput s = bits(uint(a) + uint(b))")._graph
    rows = np.random.default_rng(0).integers(0, 2, (30_001, 40), dtype=np.uint8)
    powers = 1 << np.arange(21)
    expected = rows[:, :20] @ powers[:20] + rows[:, 20:] @ powers[:20]
    assert np.array_equal(
        BatchSimulator(graph, 3, jit_after_seconds=0).run(rows) @ powers, expected
    )


@pytest.mark.parametrize("row", [1, 49, 50, 99])
def test_threads_detect_single_non_binary_input(force_multithreading, row):
    rows = np.ones((100, 2), dtype=np.uint8)
    rows[row, 1] = 2
    with pytest.raises(circuitc.InputError, match=f"row {row} gives it 2"):
        BatchSimulator(make_graph(2, Node(Op.STEP, (0, 1), (1, 1), -2), kind=Op.BIT), 3).run(rows)


def test_an_error_in_a_thread_reaches_the_caller(force_multithreading):
    def fail_on_item_seven(first, last):
        if first <= 7 < last:
            raise MemoryError

    with pytest.raises(MemoryError):
        threads.run_in_threads(fail_on_item_seven, 10, 1.0, 3)


@pytest.mark.parametrize("digits", [1, 6, 7, 8, 15, 16, 31, 32, 62, 63, 64, 65, 200])
def test_binary_words_decode_to_exact_values(make_simulator, simulate_exactly, digits):
    rows = np.random.default_rng(digits).integers(0, 2, (70, digits))
    rows[:2] = [[0], [1]]
    powers, top = tuple(1 << i for i in range(digits)), 1 << digits
    sums = [Node(Op.LINEAR, tuple(range(digits)), powers, low) for low in (0, 1, -top, top)]
    graph = make_graph(digits, *sums, kind=Op.BIT)
    assert make_simulator(graph).run(rows).tolist() == simulate_exactly(graph, rows)
