"""The binary evaluation of the rule `table`, against enumeration in plain Python."""

import itertools
import random

import pytest

from circuitc import checker
from circuitc.checker import BIT, BIT_VALUES, LINEAR, STEP, WorkBudget


def generate_program(rng):
    program = [(BIT, (), 0, BIT_VALUES)] * rng.randrange(7)
    max_weight = rng.choice([1, 3, 40, 1 << 70])

    def generate_sum():
        slots = rng.choices(range(len(program)), k=rng.randrange(5)) if program else []
        terms = tuple((slot, rng.randint(-max_weight, max_weight)) for slot in slots)
        return terms, rng.randint(-max_weight, max_weight)

    for _ in range(rng.randrange(6)):
        lo = rng.randint(-4 * max_weight, 0)
        interval = lo, lo + rng.randint(-1, 8 * max_weight), 1
        op = rng.choice([STEP, LINEAR])
        program.append((op, *generate_sum(), interval if op == LINEAR else None))
    return [*program, (LINEAR, *generate_sum(), None)]


def iter_goal_values(program):
    leaf_count = sum(instruction[0] == BIT for instruction in program)
    for row in itertools.product((0, 1), repeat=leaf_count):
        values = list(row)
        for op, terms, bias, interval in program[leaf_count:]:
            z = bias + sum(weight * values[slot] for slot, weight in terms)
            values.append(int(z >= 0) if op == STEP else z)
            if interval and not interval[0] <= z <= interval[1]:
                break
        else:
            yield values[-1]


@pytest.mark.parametrize("block_leaves", [2, 13])
def test_binary_table_gives_the_exact_interval(monkeypatch, block_leaves):
    monkeypatch.setattr(checker, "BINARY_BLOCK_LEAVES", block_leaves)
    rng = random.Random(block_leaves)
    for _ in range(1500):
        program = generate_program(rng)
        assert checker.is_binary_program(program)
        values = [*iter_goal_values(program)] or [0]
        interval = checker.evaluate_binary_table(program, WorkBudget(1 << 30))
        assert interval == (min(values), max(values), 1)


def test_binary_table_with_too_many_rows_is_rejected():
    program = [(BIT, (), 0, BIT_VALUES)] * 80 + [(LINEAR, ((0, 1),), 0, None)]
    with pytest.raises(checker.ProofRejectedError, match="too many rows"):
        checker.evaluate_table(tuple(program), checker.MAX_STEP_WORK)
