"""Transduction, against truth tables computed with NumPy, and its proofs."""

import random

import numpy as np
import pytest

import circuitc
from circuitc.synthesis.mapping.network import MappingObjective, ThresholdNetwork
from circuitc.synthesis.mapping.transduction import editor, proof, search

SHORT_SEARCH = MappingObjective(False, False, 255, work_fraction=1 / 100)


def generate_network(rng, input_count):
    """Return random gates and full adders, whose deep reconvergence leaves many don't-cares."""
    network = ThresholdNetwork(input_count)
    literals = list(range(2, 2 * input_count + 2, 2))
    for _ in range(50):
        fanins = [literal ^ rng.getrandbits(1) for literal in rng.sample(literals[-18:], 5)]
        if rng.random() < 0.25:
            terms = [(literal, 1) for literal in fanins[:3]]
            literals.append(network.add_node(True, terms, -2))
            literals.append(network.add_node(False, [*terms, (literals[-1], -2)], 0))
        else:
            terms = [(literal, rng.randint(1, 3)) for literal in fanins[: rng.randint(2, 5)]]
            threshold = rng.randint(1, sum(weight for _, weight in terms))
            literals.append(network.add_node(True, terms, -threshold))
    network.outputs = rng.sample(literals[-15:], 6)
    return network


def tabulate_outputs(network):
    """Return the outputs on all inputs, and check that every live sum is a bit."""
    rows = np.arange(1 << network.input_count)
    values = {0: 0 * rows} | {1 + bit: rows >> bit & 1 for bit in range(network.input_count)}
    for node in network.find_live_nodes():
        is_gate, terms, bias = network.functions[node]
        total = bias + sum(weight * values[leaf] for leaf, weight in terms.items())
        values[node] = (total >= 0).astype(int) if is_gate else total
        assert not (values[node] >> 1).any()
    return np.array([values[literal >> 1] ^ literal & 1 for literal in network.outputs])


@pytest.mark.parametrize("minimizes_depth", [False, True])
@pytest.mark.parametrize("input_count", [6, 13, 15])
def test_random_networks_shrink_and_keep_their_outputs(input_count, minimizes_depth):
    costs = []
    for seed in range(6):
        network = generate_network(random.Random(seed), input_count)
        objective = SHORT_SEARCH._replace(
            minimizes_depth=minimizes_depth, targets_relu=seed % 2 == 1, max_weight=4 << seed
        )
        result = search.transduce_network(network, objective)
        assert np.array_equal(tabulate_outputs(result), tabulate_outputs(network))
        assert result is network or objective.is_within_weight_limit(result)
        (old_cost, old_depth), (cost, depth) = map(
            objective.compute_cost_and_depth, (network, result)
        )
        assert depth <= old_depth or not minimizes_depth
        costs.append((old_cost, cost))
    assert all(cost <= old_cost for old_cost, cost in costs)
    assert sum(cost < old_cost for old_cost, cost in costs) >= 5


def test_network_with_a_node_wider_than_a_cell():
    """The gate `redundant` matters only when all 70 inputs are true, which no sample finds."""
    network = ThresholdNetwork(72)
    redundant = network.add_node(True, [(2, 1), (4, 1)], -1)
    needed = network.add_node(True, [(142, 1), (144, 1)], -1)
    wide = network.add_node(True, [(2 * node, 1) for node in range(1, 71)], -70)
    network.outputs = [network.add_node(True, [(wide, 1), (redundant, 1), (needed, 1)], -3)]
    result = search.transduce_network(network, SHORT_SEARCH)
    assert [function.terms for function in result.functions[73:]] == [
        dict.fromkeys(range(1, 71), 1),
        {71: 1, 72: 1, 73: 2},
    ]


def test_sums_beyond_32_bits_are_left_alone():
    network = ThresholdNetwork(300)
    network.outputs = [network.add_node(True, [(2 * x, 1 << 23) for x in range(1, 301)], -1)]
    assert search.transduce_network(network, SHORT_SEARCH) is network


def parse_round_robin_arbiter(count):
    """Return an arbiter in which each grant has its own chain, although one could serve all."""
    lines = [f"input request[{count}], start[{count}]"]
    for index in range(count):
        is_passed = "0"
        for other in range(index + 1, index + count):
            position = other % count
            is_passed = f"(({is_passed} or start[{position}]) and not request[{position}])"
        lines.append(f"output grant{index} = request[{index}] and ({is_passed} or start[{index}])")
    return circuitc.parse("\n".join(lines))


@pytest.fixture
def short_search(monkeypatch):
    monkeypatch.setattr(search, "_BASE_WORK", 2_000_000)
    monkeypatch.setattr(search, "_WORK_PER_GATE", 100_000)


@pytest.mark.usefixtures("short_search")
@pytest.mark.parametrize("count", [6, 9])
def test_high_effort_result_has_a_certificate(count, tmp_path):
    source, options = parse_round_robin_arbiter(count), {"to": "threshold", "max_weight": 3}
    normal = circuitc.compile(source, optimize="size", **options)
    report = circuitc.compile_report(source, effort="high", proof=tmp_path / "proof", **options)
    assert report.proved
    assert report.circuit.stats().gates < normal.stats().gates


@pytest.mark.usefixtures("short_search")
def test_edit_is_not_proved_without_its_core(monkeypatch):
    def create_edit_without_core(*fields):
        return proof.MiterEdit(*fields)._replace(core=[])

    monkeypatch.setattr(editor, "MiterEdit", create_edit_without_core)
    source = parse_round_robin_arbiter(12)
    assert not circuitc.compile_report(source, effort="high", to="threshold", max_weight=3).proved
