"""A copy of a template equals the result of its gadget, and labels stay unique."""

import random

import numpy as np
import pytest

import circuitc
from circuitc.ir import builder as builder_module
from circuitc.ir.builder import GraphBuilder
from circuitc.ir.graph import Node, Op
from circuitc.ir.labels import make_labels_unique
from circuitc.ir.signal import SymbolicSignal

EXPRESSIONS = [
    "{} and {}",
    "not {} or {}",
    "{} xor {}",
    "{} xor {} xor not {}",
    "{} + {} >= 1",
    "{} + {} + {} >= 2",
    "2*{} + {} + {} >= 2",
    "bits({} + {} + {}, 2)[0]",
    "([{}] ^ ([{}] & ~[{}]))[0]",
    "([{}] ^ ([{}] | [{}]))[0]",
    "(([{}] ^ [{}]) ^ [{}])[0]",
    "bit(({} + {} >= 1) - ({} + {} >= 2))",
]


def generate_program(generator):
    """Return a program on so few signals that many gates read the same ones."""
    names, lines = ["a", "b", "c"], ["input a, b, c"]
    for index in range(40):
        operands = generator.sample(names[:5], 3)
        expression = generator.choice(EXPRESSIONS).format(*operands[:2], *operands[::-1])
        if expression.startswith("bit("):
            expression = EXPRESSIONS[-1].format(*operands[:2] * 2)
        lines.append(f"output y{index} = {expression}")
        names.insert(generator.randrange(len(names)), f"y{index}")
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(30))
def test_templates_do_not_change_the_graph(seed, monkeypatch):
    program = generate_program(random.Random(seed))
    with_templates = circuitc.parse(program)._graph
    monkeypatch.setattr(builder_module, "MAX_TEMPLATE_OPERANDS", 0)
    expected = circuitc.parse(program)._graph
    assert (list(with_templates), with_templates.outputs) == (list(expected), expected.outputs)


@pytest.mark.parametrize(
    ("stems", "expected"),
    [
        (["a", None, "b", None], ["a", None, "b", None]),
        (["a", "b", "a", None, "a"], ["a", "b", "a#2", None, "a#3"]),
        (["a#2", "a", "a"], ["a#2", "a", "a#3"]),
        (["a", "a", "a#2"], ["a", "a#2", "a#2#2"]),
    ],
)
def test_repeated_stems_are_numbered(stems, expected):
    assert list(make_labels_unique(stems, np.arange(len(stems)))) == expected


def test_an_input_takes_its_name_from_an_earlier_gate():
    builder = GraphBuilder()
    builder.add_input("a")
    builder.append_node(Node(Op.RELU, (0,), (1,), label="b"))
    builder.add_input("b")
    builder.add_output("y", builder.add_step(builder.add_input("c") - 1))
    builder.preserve_signal(SymbolicSignal(1))
    assert list(builder.build_graph().labels)[:3] == ["a", "b#2", "b"]
