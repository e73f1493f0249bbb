import functools
import itertools
import random

import pytest
from helpers import generate_random_graph
from synthesis.mapping.netlists import (
    AndNetlistBuilder,
    assert_equivalent,
    check_mapping,
    compute_cost,
    generate_random_netlist,
    map_and_prove,
)

import circuitc
from circuitc import parse
from circuitc.analysis.measures import measure_graph
from circuitc.api.circuit import get_graph
from circuitc.arithmetic import sqrt
from circuitc.ir import gadgets
from circuitc.ir.graph import Graph
from circuitc.ir.signal import sum_binary_digits, sum_signals
from circuitc.simulation.exact import evaluate_outputs
from circuitc.support.errors import ClaimError, UnsupportedError
from circuitc.synthesis.mapping import depth_sweep
from circuitc.synthesis.mapping.logic_region import LogicRegion
from circuitc.synthesis.mapping.network import ThresholdNetwork

GOALS = ["size", "depth"]
TARGETS = ["threshold", "relu"]


@pytest.mark.parametrize("seed", range(40))
def test_mapping_preserves_random_netlists(seed):
    rng = random.Random(seed)
    source = generate_random_netlist(rng, rng.choice([3, 5, 7]), rng.choice([5, 20, 50]))
    check_mapping(source, GOALS[seed % 2], TARGETS[seed // 2 % 2], [None, 1, 2, 3, 255][seed % 5])


@pytest.mark.parametrize("seed", range(24))
def test_threshold_gates_are_mapped_within_max_weight(seed):
    rng = random.Random(seed)
    weights = rng.choice(["small", "large"])
    source = generate_random_graph(rng, 6, 8, ("step", "step", "xor", "bits"), weights)
    check_mapping(source, GOALS[seed % 2], TARGETS[seed // 2 % 2], [None, 1, 4][seed % 3])


@pytest.mark.parametrize("seed", range(16))
def test_numeric_outputs_and_irrational_weights_are_kept(seed):
    rng = random.Random(seed)
    weights = ["small", "rational", "radical", "large"][seed % 4]
    source = generate_random_graph(rng, 5, 10, ("step", "relu", "xor", "table"), weights)
    check_mapping(source, GOALS[seed // 4 % 2], "threshold", None)


def test_full_adder_maps_to_two_relu_units():
    netlist = AndNetlistBuilder(17)
    source = netlist.build_graph(
        netlist.add_ripple_carry(netlist.inputs[:8], netlist.inputs[8:16], netlist.inputs[16])
    )
    assert compute_cost(check_mapping(source, "size", "relu", None), "size", "relu") <= 2 * 8 + 1


def test_lookahead_adder_maps_to_one_gate_per_digit():
    netlist = AndNetlistBuilder(32)
    source = netlist.build_graph(netlist.add_sklansky(netlist.inputs[:16], netlist.inputs[16:]))
    result = measure_graph(check_mapping(source, "size", "threshold", 255))
    assert result.gates <= 17


def test_ripple_carry_adder_depth_is_reduced():
    netlist = AndNetlistBuilder(49)
    source = netlist.build_graph(
        netlist.add_ripple_carry(netlist.inputs[:24], netlist.inputs[24:48], netlist.inputs[48])
    )
    assert measure_graph(check_mapping(source, "depth", "threshold", 15)).depth <= 5


def test_popcount_maps_to_one_gate_per_digit():
    netlist = AndNetlistBuilder(15)
    source = netlist.build_graph(netlist.add_columns([netlist.inputs, [], [], []]))
    assert measure_graph(check_mapping(source, "size", "threshold", None)).gates <= 4


@pytest.mark.parametrize(
    ("objective", "max_weight", "max_cost"), [("size", 255, 36), ("depth", None, 3)]
)
def test_multiplier_meets_cost_bound(objective, max_weight, max_cost):
    netlist = AndNetlistBuilder(10)
    source = netlist.build_graph(netlist.build_multiplier(netlist.inputs[:5], netlist.inputs[5:]))
    assert (
        compute_cost(
            check_mapping(source, objective, "threshold", max_weight), objective, "threshold"
        )
        <= max_cost
    )


@pytest.mark.parametrize("seed", range(10))
def test_mapping_preserves_additions_with_shared_intermediate_digits(seed):
    rng = random.Random(seed)
    netlist = AndNetlistBuilder(8)
    bits = netlist.inputs + [
        netlist.create_and(*rng.sample(netlist.inputs, 2)).to_complement() for _ in range(6)
    ]
    digits = netlist.add_columns([rng.sample(bits, rng.randint(2, 5)) for _ in range(4)])
    second_sum = netlist.add_columns([[digit, rng.choice(bits + digits)] for digit in digits])
    source = netlist.build_graph(second_sum + digits[: seed % 3])
    check_mapping(source, GOALS[seed % 2], TARGETS[seed // 2 % 2], [None, 2, 3, 7, 255][seed % 5])


@pytest.mark.parametrize("seed", range(6))
def test_mapping_preserves_wide_control_logic(seed):
    """The gates are too wide for their windows to be enumerated."""
    rng = random.Random(seed)
    netlist = AndNetlistBuilder(20)
    signals = list(netlist.inputs)
    for _ in range(14):
        operands = [z.to_complement() if rng.random() < 0.3 else z for z in rng.sample(signals, 7)]
        signals.append(
            functools.reduce(rng.choice([netlist.create_and, netlist.create_or]), operands)
        )
    check_mapping(
        netlist.build_graph(signals[-4:]), GOALS[seed % 2], "threshold", [None, 255, 3][seed % 3]
    )


def test_tree_comparator_maps_to_one_gate():
    netlist = AndNetlistBuilder(80)
    greater = netlist.add_sklansky(
        netlist.inputs[:40], [y.to_complement() for y in netlist.inputs[40:]]
    )[-1]
    assert (
        measure_graph(
            check_mapping(netlist.build_graph([greater]), "size", "threshold", None)
        ).gates
        == 1
    )


def test_equality_comparator_maps_to_one_gate_per_seven_bits():
    netlist = AndNetlistBuilder(42)
    differs = functools.reduce(
        netlist.create_or, map(netlist.create_xor, netlist.inputs[:21], netlist.inputs[21:])
    )
    assert (
        measure_graph(check_mapping(netlist.build_graph([differs]), "size", "threshold", 255)).gates
        <= 4
    )


def test_long_xor_chain_maps_to_few_gates():
    netlist = AndNetlistBuilder(400)
    source = netlist.build_graph([functools.reduce(netlist.create_xor, netlist.inputs)])
    result = map_and_prove(source, objective="size", target="threshold", max_weight=255)
    row = [index * index % 7 % 2 for index in range(400)]
    assert list(evaluate_outputs(result, row)) == [sum(row) % 2]
    assert measure_graph(result).gates <= 24


@pytest.mark.parametrize("seed", range(4))
def test_xor_chain_depth_is_reduced(seed):
    rng = random.Random(seed)
    netlist = AndNetlistBuilder(12)
    operands = [
        netlist.create_and(*pair)
        for pair in rng.sample([*itertools.combinations(netlist.inputs, 2)], 60)
    ]
    chain = [netlist.inputs[0]]
    for operand in operands:
        chain.append(
            netlist.create_xor(
                chain[-1].to_complement() if rng.random() < 0.5 else chain[-1], operand
            )
        )
    source = netlist.build_graph(
        [chain[-1], netlist.create_and(rng.choice(chain), netlist.inputs[1])]
    )
    target = TARGETS[seed % 2]
    assert compute_cost(check_mapping(source, "depth", target, None), "depth", target) <= 6


@pytest.mark.parametrize("max_weight", [2, 4, 9])
def test_operand_shared_by_columns_respects_max_weight(max_weight):
    netlist = AndNetlistBuilder(6)
    columns = [[netlist.inputs[0], netlist.inputs[1], netlist.inputs[2 + j % 4]] for j in range(5)]
    check_mapping(
        netlist.build_graph(netlist.add_columns([*columns, [], []])),
        "size",
        "threshold",
        max_weight,
    )


def test_mapping_is_deterministic():
    source = generate_random_netlist(random.Random(1), 12, 40)
    first, second = (
        map_and_prove(source, objective="size", target="relu", max_weight=9) for _ in "12"
    )
    assert list(first) == list(second)


def test_logic_between_real_inputs_and_a_numeric_output_is_mapped():
    netlist = AndNetlistBuilder(4)
    above = netlist.builder.add_step(netlist.builder.add_input("t", is_real=True) * sqrt(2) - 1)
    conjunction = netlist.create_and(
        netlist.create_and(netlist.inputs[0], netlist.inputs[1]),
        netlist.create_and(netlist.create_and(netlist.inputs[2], above), netlist.inputs[3]),
    )
    source = netlist.build_graph([conjunction * 7 + netlist.inputs[0]])
    assert measure_graph(check_mapping(source, "size", "threshold", None)).gates == 2


def test_splice_handles_output_mapped_onto_its_own_transitive_fanout():
    source = get_graph(parse("input a, b\nu = sqrt(2)*(a or b) + a >= 2\noutput y = u and b"))
    network = ThresholdNetwork(3)
    a, b, u = 2, 4, 6
    halves = [network.add_node(True, [(a, 1), (b, 1), (x, 2)], -3) for x in (u, u ^ 1)]
    either = network.add_node(False, [(half, 1) for half in halves], 0)
    network.outputs = [either, network.add_node(True, [(halves[0], 1), (b, 1)], -2)]
    assert_equivalent(
        source,
        Graph(
            *LogicRegion(source, frozenset()).splice_network(network, duplicate_output_gates=False)
        ),
    )


def test_wide_gate_is_preserved_while_its_fanins_are_mapped():
    netlist = AndNetlistBuilder(60)
    triples = [
        netlist.create_and(netlist.create_and(*netlist.inputs[i : i + 2]), netlist.inputs[i + 2])
        for i in range(0, 60, 3)
    ]
    source = netlist.build_graph([netlist.builder.add_step(sum_signals(triples) - 3)])
    assert measure_graph(check_mapping(source, "size", "threshold", None)).gates == 21


@pytest.mark.parametrize("max_weight", [None, 1])
def test_range_assertion_without_fanouts_is_preserved(max_weight):
    source = parse("input a, b, c\ns = bit(a + b)\noutput y = (s and c) or (c and not s)")
    result = map_and_prove(
        get_graph(source), objective="size", target="threshold", max_weight=max_weight
    )
    assert measure_graph(result).gates == 0
    with pytest.raises(ClaimError):
        evaluate_outputs(result, [1, 1, 0])


def test_numeric_output_above_max_weight_is_rejected():
    netlist = AndNetlistBuilder(5)
    with pytest.raises(
        UnsupportedError, match=r"'y\[0\]' has a weight of 16, above the limit of 8"
    ):
        map_and_prove(
            netlist.build_graph([sum_binary_digits(netlist.inputs)]),
            objective="size",
            target="threshold",
            max_weight=8,
        )


@pytest.mark.parametrize("max_weight", [1, 7])
def test_word_level_adder_is_mapped_within_max_weight(max_weight):
    netlist = AndNetlistBuilder(24)
    source = netlist.build_graph(
        gadgets.build_binary_digits(
            netlist.builder,
            sum_binary_digits(netlist.inputs[:12]) + sum_binary_digits(netlist.inputs[12:]),
        )
    )
    check_mapping(source, "depth", "threshold", max_weight)


@pytest.mark.parametrize("objective", GOALS)
def test_constant_and_literal_outputs_map_to_no_gates(objective):
    netlist = AndNetlistBuilder(3)
    a, b, _ = netlist.inputs
    contradiction = netlist.create_and(netlist.create_and(a, b), a.to_complement())
    source = netlist.build_graph(
        [
            contradiction,
            contradiction.to_complement(),
            a,
            netlist.create_or(a, netlist.create_and(a, b)).to_complement(),
            1,
        ]
    )
    assert measure_graph(check_mapping(source, objective, "threshold", 1)).gates == 0
    assert not map_and_prove(
        AndNetlistBuilder(0).build_graph([]), objective=objective, target="relu", max_weight=2
    ).outputs


def test_level_recovery_does_not_cost_the_gain_of_cut_rewriting(monkeypatch):
    divider = circuitc.parse("input a[8], b[8]\noutput q = bits(uint(a) // (uint(b) + 1), 8)")
    options = {"to": "threshold", "optimize": "size", "max_weight": 255, "check": False}
    gate_count = circuitc.compile(divider, **options).stats().gates
    monkeypatch.setattr(depth_sweep, "recover_levels", lambda aig, network, objective: network)
    assert gate_count <= circuitc.compile(divider, **options).stats().gates
