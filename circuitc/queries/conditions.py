"""Conditions on a circuit's nodes: linear inequalities, joined by AND and OR."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from circuitc.arithmetic import Number
from circuitc.ir.affine import sum_terms
from circuitc.ir.graph import Node, Op


@dataclass(frozen=True)
class LinearInequality:
    """bias + Σ weight·node ≥ 0, or > 0 if `is_strict`. Create one with `make_inequality`."""

    fanins: tuple[int, ...]
    weights: tuple[Number, ...]
    bias: Number
    is_strict: bool

    def to_node(self, op: Op) -> Node:
        return Node(op, self.fanins, self.weights, self.bias)


@dataclass(frozen=True)
class Conjunction:
    operands: tuple[Condition, ...]


@dataclass(frozen=True)
class Disjunction:
    operands: tuple[Condition, ...]


type Condition = LinearInequality | Conjunction | Disjunction
TRUE_CONDITION, FALSE_CONDITION = Conjunction(()), Disjunction(())


def make_inequality(
    terms: Iterable[tuple[int, Number]], bias: Number = 0, strict: bool = False
) -> Condition:
    """Return the condition bias + Σ weight·node ≥ 0, or > 0. A node may repeat in `terms`."""
    expression = sum_terms(terms, bias)
    if not expression.fanins:
        is_true = bias > 0 if strict else bias >= 0
        return TRUE_CONDITION if is_true else FALSE_CONDITION
    return LinearInequality(*expression, strict)


def make_interval_condition(node: int, lo: Number, hi: Number) -> Condition:
    return make_conjunction([make_inequality([(node, 1)], -lo), make_inequality([(node, -1)], hi)])


def make_conjunction(operands: Iterable[Condition]) -> Condition:
    return _join_conditions(Conjunction, operands, FALSE_CONDITION)


def make_disjunction(operands: Iterable[Condition]) -> Condition:
    return _join_conditions(Disjunction, operands, TRUE_CONDITION)


def _join_conditions(
    connective: type[Conjunction | Disjunction],
    operands: Iterable[Condition],
    absorbing_element: Condition,
) -> Condition:
    flattened = [inner for operand in operands for inner in get_operands(operand, connective)]
    if absorbing_element in flattened:
        return absorbing_element
    return flattened[0] if len(flattened) == 1 else connective(tuple(flattened))


def get_operands(
    condition: Condition, connective: type[Conjunction | Disjunction]
) -> tuple[Condition, ...]:
    """Return the operands of `condition` if it is a `connective`, and otherwise `condition`."""
    return condition.operands if isinstance(condition, connective) else (condition,)


def negate_condition(condition: Condition) -> Condition:
    if isinstance(condition, LinearInequality):
        weights = tuple(-weight for weight in condition.weights)
        return LinearInequality(condition.fanins, weights, -condition.bias, not condition.is_strict)
    negated = map(negate_condition, condition.operands)
    if isinstance(condition, Conjunction):
        return make_disjunction(negated)
    return make_conjunction(negated)


def relax_condition(condition: Condition, nodes: Container[int]) -> Condition:
    """Return `condition` with true in place of each inequality that reads other than `nodes`."""
    if isinstance(condition, LinearInequality):
        return condition if all(fanin in nodes for fanin in condition.fanins) else TRUE_CONDITION
    operands = (relax_condition(operand, nodes) for operand in condition.operands)
    if isinstance(condition, Conjunction):
        return make_conjunction(operands)
    return make_disjunction(operands)


def is_satisfied(condition: Condition, values: Sequence[Number] | Mapping[int, Number]) -> bool:
    """Return whether `condition` holds for the node `values`."""
    if isinstance(condition, LinearInequality):
        terms = condition.to_node(Op.LINEAR).iter_terms()
        total = sum((weight * values[fanin] for fanin, weight in terms), condition.bias)
        return total > 0 if condition.is_strict else total >= 0
    results = (is_satisfied(operand, values) for operand in condition.operands)
    return all(results) if isinstance(condition, Conjunction) else any(results)


def lower_to_inequality(condition: Condition, nodes: list[Node]) -> LinearInequality:
    """Return one inequality equivalent to `condition`, appending threshold gates to `nodes`."""
    if isinstance(condition, LinearInequality):
        return condition
    fanins, weights = [], []
    bias = -len(condition.operands) if isinstance(condition, Conjunction) else -1
    for operand in condition.operands:
        inequality = lower_to_inequality(operand, nodes)
        if inequality.is_strict:  # [z > 0] is 1 - [-z ≥ 0]
            nodes.append(lower_to_inequality(negate_condition(inequality), nodes).to_node(Op.STEP))
            weights.append(-1)
            bias += 1
        else:
            nodes.append(inequality.to_node(Op.STEP))
            weights.append(1)
        fanins.append(len(nodes) - 1)
    return LinearInequality(tuple(fanins), tuple(weights), bias, False)


def to_dnf(
    condition: Condition, nodes: list[Node], max_disjuncts: int
) -> list[list[LinearInequality]]:
    """Return `condition` in disjunctive normal form.

    A disjunction that would exceed `max_disjuncts` is lowered to gates, which are appended to
    `nodes`.
    """
    if isinstance(condition, LinearInequality):
        return [[condition]]
    if isinstance(condition, Disjunction):
        if len(condition.operands) > max_disjuncts:
            return [[lower_to_inequality(condition, nodes)]]
        operand_budget = max_disjuncts // max(1, len(condition.operands))
        return [
            conjunct_list
            for operand in condition.operands
            for conjunct_list in to_dnf(operand, nodes, operand_budget)
        ]
    product: list[list[LinearInequality]] = [[]]
    for operand in condition.operands:
        if not isinstance(operand, LinearInequality):
            choices = to_dnf(operand, nodes, max_disjuncts // len(product))
            product = [conjunct_list + choice for conjunct_list in product for choice in choices]
    inequalities = [
        operand for operand in condition.operands if isinstance(operand, LinearInequality)
    ]
    return [inequalities + conjunct_list for conjunct_list in product]
