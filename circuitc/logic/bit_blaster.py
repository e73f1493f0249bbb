"""The bit-blaster, which converts a circuit with bit inputs and rational weights to an AIG."""

import math
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from typing import Any

from circuitc.arithmetic import Number, is_rational, to_rational
from circuitc.ir.graph import Graph, Node, Op
from circuitc.logic.aig import FALSE, TRUE, Aig
from circuitc.logic.arithmetic_encoder import ArithmeticEncoder, compute_integer_threshold
from circuitc.logic.symbolic_expressions import LiteralSum, PiecewiseExpression
from circuitc.logic.truth_tables import is_locally_false
from circuitc.logic.words import BinaryWord, encode_remainder, encode_weighted_sum
from circuitc.support.deadline import Deadline
from circuitc.support.errors import UnsupportedError, format_option
from circuitc.support.garbage_collection import pause_gc
from circuitc.support.progress import track_progress

# The value relu(sum - knot), as (sum, knot).
type _Hinge = tuple[LiteralSum, int]


@pause_gc()
def blast_graph(
    graph: Graph, aig: Aig, inputs: Sequence[int], proved: Container[int] = ()
) -> BitBlaster:
    """Add `graph` to `aig`, with the literals `inputs` as its inputs in port order."""
    blaster = BitBlaster(graph, aig, proved)
    for _ in track_progress(blaster.add_nodes(inputs), "Bit-blasting", len(graph)):
        pass
    return blaster


@pause_gc()
def to_aig(graph: Graph) -> Aig:
    """Return an AIG with the ports of `graph`. Its outputs are undefined where a range fails."""
    return blast_with_outputs(graph).aig.eliminate_dead_gates()


def blast_with_outputs(graph: Graph) -> BitBlaster:
    """Blast `graph` into a new AIG with the same ports. Every output must be a bit."""
    aig = Aig(len(graph.inputs))
    inputs = [aig.get_input_literal(index) for index in range(aig.input_count)]
    blaster = blast_graph(graph, aig, inputs, graph.declared_ranges.keys() - graph.asserted_nodes)
    for output in graph.outputs:
        literal = blaster.get_literal(output.node)
        if literal is None:
            is_non_bit = aig.create_and(
                blaster.encode_out_of_range(output.node, 0, 1), blaster.range_violation ^ 1
            )
            if not output.is_bit and _is_satisfiable(aig, is_non_bit):
                raise UnsupportedError(
                    f"the output '{output.name}' is not always 0 or 1",
                    graph.locations[output.node],
                    hint="output its binary digits, with bits(...)",
                )
            literal = blaster.encode_greater_than(output.node, 0)
        aig.outputs.append(literal)
    return blaster


def _is_satisfiable(aig: Aig, literal: int) -> bool:
    if is_locally_false(aig, literal):
        return False
    from circuitc.logic.aig_solver import AigSolver

    return bool(AigSolver(aig, Deadline(None), "cadical195").check_satisfiable([literal]))


class BitBlaster:
    """Encodes `graph` in `aig`. The logic for a node's value is added on first request.

    `range_violation` is true exactly where some declared range fails, and there all other literals
    are undefined. The ranges of the nodes in `proved` are assumed instead of checked. The AIG may
    contain dead ANDs.
    """

    def __init__(self, graph: Graph, aig: Aig, proved: Container[int] = ()) -> None:
        graph.require_weights("bit-blasting")
        graph.require_bit_inputs("bit-blasting")
        _require_rational(graph)
        self.graph = graph
        self.aig = aig
        self.range_violation = FALSE
        self._proved = proved
        self.encoder = ArithmeticEncoder(aig)
        self._has_integer_weights = all(type(number) is int for number in graph.constants)
        # Most gates of a netlist map directly to a literal. A ReLU also keeps its Node in
        # `_expressions`, so that it can be converted to a hinge if a later sum needs one. Most
        # units of a compiled network are a single hinge, which is stored without an expression.
        self._literals: list[int | None] = []
        self._expressions: list[PiecewiseExpression | Node | _Hinge | None] = []

    def get_literal(self, node: int) -> int | None:
        """Return the literal of `node`, or None unless its bounds show that it is a bit."""
        if self._literals[node] is None:
            expression = self._get_expression(node)
            lo, hi = expression.compute_bounds()
            if self.graph.declared_ranges.get(node) in ((0, 1), (0, 0), (1, 1)) or (
                expression.denominator == 1 and lo >= 0 and hi <= 1
            ):
                self._literals[node] = self.encode_greater_than(node, 0)
        return self._literals[node]

    def get_word(self, node: int) -> BinaryWord:
        """Return the exact value of `node`. A bit is one literal, with no offset or scaling."""
        literal = self.get_literal(node)
        return (
            self.encoder.encode_word(self._get_expression(node))
            if literal is None
            else BinaryWord((literal,))
        )

    def encode_greater_than(self, node: int, threshold: Number) -> int:
        """Return the literal [value of `node` > threshold], for a rational `threshold`."""
        expression = self.encoder.collapse_expression(self._get_expression(node))
        return self.encoder.encode_at_least(
            expression, int(threshold * expression.denominator // 1) + 1
        )

    def encode_out_of_range(self, node: int, lo: int, hi: int) -> int:
        """Return a literal that is true where `node` is not an integer in [lo, hi]."""
        return self._encode_range_violation(
            self.encoder.collapse_expression(self._get_expression(node)), lo, hi
        )

    def add_nodes(self, inputs: Sequence[int]) -> Iterator[int]:
        """Add the nodes in order, and yield each index so that the caller can stop early."""
        input_literals, literals, expressions = iter(inputs), self._literals, self._expressions
        create_and = self.aig.create_and
        bit_op, relu_op = Op.BIT, Op.RELU
        for index, node in enumerate(self.graph):
            op, fanins, weights, bias, declared = node[:5]
            literal: int | None = None
            expression: PiecewiseExpression | Node | _Hinge | None = None
            if op == bit_op:
                literal = next(input_literals)
            elif 0 < len(fanins) <= 2:
                a, b = literals[fanins[0]], literals[fanins[-1]]
                if a is None or b is None:
                    if op == relu_op and weights == (1,) and not declared:
                        expression = _match_hinge(expressions[fanins[0]], bias)
                elif phases := _match_and_gate(op, weights, bias):
                    literal = create_and(a ^ phases[0], b ^ phases[1]) ^ phases[2]
                    if len(fanins) == 1:
                        expression = expressions[fanins[0]] if literal == a else None
                    elif op == relu_op:
                        expression = node
            is_unresolved = literal is None and expression is None
            if is_unresolved or (declared and not declared[0] <= 0 < declared[1]):
                expression = self._build_node_expression(node, literal, index in self._proved)
                literal = self._find_trivial_literal(expression)
                if literal is not None and not expression.hinges:
                    expression = None
            literals.append(literal)
            expressions.append(expression)
            yield index

    def _build_node_expression(
        self, node: Node, literal: int | None, is_proved: bool
    ) -> PiecewiseExpression:
        """Return the value of `node`, from its `literal` if it has one, with its range applied."""
        if literal is not None:
            expression = PiecewiseExpression()
            expression.add_literal(literal, 1)
        else:
            expression = self._build_preactivation(node, prefer_hinges=True)
            if node.op != Op.LINEAR:
                expression = self._apply_activation(node.op, expression)
        if node.declared_range:
            return self._apply_declared_range(expression, *node.declared_range, is_proved)
        return (
            expression
            if expression.is_single_gate
            else self.encoder.collapse_expression(expression)
        )

    def _get_expression(self, index: int) -> PiecewiseExpression:
        expression = self._expressions[index]
        if isinstance(expression, Node):
            expression = self._expressions[index] = self._apply_activation(
                Op.RELU, self._build_preactivation(expression, prefer_hinges=False)
            )
        elif expression is None:
            expression = PiecewiseExpression()
            expression.add_literal(self._literals[index] or FALSE, 1)
        elif isinstance(expression, tuple):
            hinge, expression = expression, PiecewiseExpression()
            expression.add_hinge(*hinge, 1)
        return expression

    def _build_preactivation(self, node: Node, prefer_hinges: bool) -> PiecewiseExpression:
        """Return the weighted sum of `node`.

        A fan-in that has both a literal and an expression contributes the expression if
        `prefer_hinges`.
        """
        weights: Sequence[Any] = node.weights
        bias: Any = node.bias
        scale = 1
        if not self._has_integer_weights:
            weights, bias, scale = self._clear_denominators(node, prefer_hinges)
        expression = PiecewiseExpression(bias, scale)
        literals, expressions = self._literals, self._expressions
        for fanin, weight in zip(node.fanins, weights, strict=True):
            part: Any = expressions[fanin]
            if (literal := literals[fanin]) is not None and (part is None or not prefer_hinges):
                expression.add_literal(literal, weight)
            elif type(part) is tuple:
                expression.add_hinge(part[0], part[1], weight)
            else:
                expression.add_expression(self._get_expression(fanin), weight)
        return expression if scale == 1 else _reduce_to_lowest_terms(expression)

    def _clear_denominators(self, node: Node, prefer_hinges: bool) -> tuple[list[int], int, int]:
        """Return integer weights for the numerators of the fan-ins, a bias and a denominator."""
        denominators = [
            self._get_expression(fanin).denominator
            if prefer_hinges or self._literals[fanin] is None
            else 1
            for fanin in node.fanins
        ]
        scale = math.lcm(*denominators) * math.lcm(
            *(to_rational(number).denominator for number in (node.bias, *node.weights))
        )
        weights = [int(w * scale // d) for w, d in zip(node.weights, denominators, strict=True)]
        return weights, int(node.bias * scale), scale

    def _apply_activation(self, op: Op, z: PiecewiseExpression) -> PiecewiseExpression:
        """Return the step or the ReLU of `z`, as symbolic hinges if `z` depends on a sum."""
        if op == Op.RELU and z.is_single_gate and z.compute_bounds()[0] >= 0:
            return z
        z = self.encoder.collapse_expression(z)
        lo, hi = z.compute_bounds()
        if lo >= 0:
            return z if op == Op.RELU else PiecewiseExpression(1)
        if hi < 0 or (hi == 0 and op == Op.RELU):
            return PiecewiseExpression()
        ((atom, slope),) = z.terms.items()
        result = PiecewiseExpression(0, z.denominator if op == Op.RELU else 1)
        if not isinstance(atom, LiteralSum):
            result.add_literal(atom ^ (slope < 0), hi if op == Op.RELU else 1)
        elif op == Op.STEP:
            point = compute_integer_threshold(slope, z.constant)
            result.constant = int(slope < 0)
            sign = 1 if slope > 0 else -1
            result.hinges[atom] = {point - 1: sign, point: -sign}
        else:
            constant = z.constant
            if slope < 0:  # relu(z) = z + relu(-z)
                result.add_expression(z, 1)
                slope, constant = -slope, -constant
            point = compute_integer_threshold(slope, constant)
            first_value = slope * point + constant
            result.add_hinge(atom, point - 1, first_value)
            result.add_hinge(atom, point, slope - first_value)
        return result

    def _apply_declared_range(
        self, expression: PiecewiseExpression, lo: int, hi: int, is_proved: bool
    ) -> PiecewiseExpression:
        """Narrow `expression` to [lo, hi], after checking that range unless `is_proved`."""
        scale, encoder = expression.denominator, self.encoder
        if scale == 1 and expression.is_single_gate:
            inferred_lo, inferred_hi = expression.compute_bounds()
            if lo <= inferred_lo and inferred_hi <= hi:
                return expression
        if not is_proved:
            expression = encoder.collapse_expression(expression)
            violation = self._encode_range_violation(expression, lo, hi)
            if not is_locally_false(self.aig, violation):
                self.range_violation = self.aig.create_or(self.range_violation, violation)
        if scale == 1 or hi != lo + 1:
            return encoder.collapse_expression(expression, (lo * scale, hi * scale))
        result = PiecewiseExpression(lo)
        result.add_literal(
            encoder.encode_at_least(encoder.collapse_expression(expression), hi * scale), 1
        )
        return result

    def _encode_range_violation(self, expression: PiecewiseExpression, lo: int, hi: int) -> int:
        """Return the literal [a collapsed `expression` is not an integer in [lo, hi]]."""
        scale, aig, at_least = expression.denominator, self.aig, self.encoder.encode_at_least
        violations = [at_least(expression, lo * scale) ^ 1, at_least(expression, hi * scale + 1)]
        if scale != 1:
            digits, offset, _ = self.encoder.encode_word(expression)
            terms = [(digit, 1 << index) for index, digit in enumerate(digits)]
            width = ((1 << len(digits)) + scale).bit_length()
            violations += encode_remainder(
                aig, encode_weighted_sum(aig, terms, offset % scale, width), scale
            )
        return aig.create_nary_or(violations)

    def _find_trivial_literal(self, expression: PiecewiseExpression) -> int | None:
        """Return the literal of an `expression` that is a literal or a gate on two, or None."""
        if expression.denominator != 1:
            return None
        if expression.hinges:
            literal_weights = next(iter(expression.hinges)).literal_weights
            if (
                literal_weights is None
                or len(literal_weights) > 2
                or expression.compute_bounds() != (0, 1)
            ):
                return None
            expression = self.encoder.collapse_expression(expression)
        if not expression.terms:
            return expression.constant if expression.constant in (FALSE, TRUE) else None
        ((atom, weight),) = expression.terms.items()
        if isinstance(atom, LiteralSum) or (expression.constant, weight) not in ((0, 1), (1, -1)):
            return None
        return atom ^ expression.constant


def _match_hinge(fanin: object, bias: Number) -> _Hinge | None:
    """Return relu(fanin + bias) if it is one hinge, on a sum with too many inputs to be a gate."""
    if type(fanin) is not PiecewiseExpression or type(bias) is not int:
        return None
    if fanin.hinges or fanin.denominator != 1 or len(fanin.terms) != 1:
        return None
    ((atom, slope),) = fanin.terms.items()
    knot = -fanin.constant - bias
    if slope != 1 or not isinstance(atom, LiteralSum) or not atom.lo < knot < atom.hi:
        return None
    return (atom, knot) if atom.literal_weights is None or len(atom.literal_weights) > 2 else None


@lru_cache(maxsize=1 << 10)
def _match_and_gate(
    op: Op, weights: tuple[Number, ...], bias: Number
) -> tuple[int, int, int] | None:
    """Return the two input phases and the output phase that make a node an AND, or None.

    The node has one or two fan-ins, which are bits.
    """
    rows = [(0, 0), (1, 1)] if len(weights) == 1 else [(0, 0), (1, 0), (0, 1), (1, 1)]
    sums = [sum(w * x for w, x in zip(weights, row, strict=False)) + bias for row in rows]
    values: Sequence[Number] = sums
    if op == Op.STEP:
        values = [int(z >= 0) for z in sums]
    elif op == Op.RELU:
        values = [max(z, 0) for z in sums]
    if values.count(0) + values.count(1) == len(rows):
        for minority_value in 1, 0:
            if values.count(minority_value) == 1:
                a, b = rows[values.index(minority_value)]
                return 1 - a, 1 - b, 1 - minority_value
    return None


def _reduce_to_lowest_terms(expression: PiecewiseExpression) -> PiecewiseExpression:
    weights = [
        weight for hinge_weights in expression.hinges.values() for weight in hinge_weights.values()
    ]
    common = math.gcd(
        expression.denominator, expression.constant, *expression.terms.values(), *weights
    )
    if common == 1:
        return expression
    result = PiecewiseExpression(expression.constant // common, expression.denominator // common)
    result.terms = {atom: weight // common for atom, weight in expression.terms.items()}
    for literal_sum, hinge_weights in expression.hinges.items():
        result.hinges[literal_sum] = {
            knot: weight // common for knot, weight in hinge_weights.items()
        }
    return result


def _require_rational(graph: Graph) -> None:
    if all(map(is_rational, graph.constants)):
        return
    for index, node in enumerate(graph):
        if not all(map(is_rational, (node.bias, *node.weights))):
            raise UnsupportedError(
                f"'{graph.get_node_name(index)}' has an irrational weight, "
                "so it has no form in logic",
                node.location,
                hint="give its gates integer weights: "
                f"compile it with {format_option('to', 'threshold')}",
            )
