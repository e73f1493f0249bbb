"""`assume` and `one_hot`, and range assertions under a precondition, for both front ends.

Every declared range must hold on all inputs, because passes and certificates rely on it. A value
that is in range only under the precondition is therefore clamped.
"""

from collections.abc import Sequence

from circuitc.ir import gadgets
from circuitc.ir.builder import GraphBuilder
from circuitc.ir.graph import Node, Op
from circuitc.ir.local_range_check import is_range_locally_valid
from circuitc.ir.ports import PRECONDITION_OUTPUT
from circuitc.ir.signal import SymbolicSignal, sum_signals
from circuitc.support.errors import InputError


def add_precondition(builder: GraphBuilder, condition: SymbolicSignal) -> None:
    """Restrict the circuit to the inputs on which the bit `condition` is 1."""
    lo, hi, _ = builder.get_interval(condition)
    if hi is not None and hi < 1:
        raise InputError("this precondition is false on every input", builder.location)
    if lo is None or lo < 1:
        builder.add_output(PRECONDITION_OUTPUT, condition)


def build_one_hot(
    builder: GraphBuilder, bits: Sequence[SymbolicSignal]
) -> tuple[SymbolicSignal, SymbolicSignal]:
    """Return the condition that exactly one of `bits` is 1, and the index of that bit."""
    condition = gadgets.build_comparison(builder, sum_signals(bits), "==", 1)
    index = sum_signals(bit * position for position, bit in enumerate(bits))
    return condition, _build_clamp(builder, index, 0, max(len(bits) - 1, 0))


def assert_range(builder: GraphBuilder, z: SymbolicSignal, lo: int, hi: int) -> SymbolicSignal:
    """Assert that `z` is an integer in [lo, hi] wherever the preconditions so far hold."""
    interval = builder.get_interval(z)
    if not builder.preconditions or not interval.is_integer or is_range_evident(builder, z, lo, hi):
        return builder.assert_range(z, lo, hi)
    clamped = _build_clamp(builder, z, lo, hi)
    is_outside = gadgets.build_comparison(builder, z, "!=", clamped)
    is_violated = gadgets.build_and(builder, [is_outside, *builder.preconditions])
    saved_context, builder.label_context = builder.label_context, f"(outside [{lo}, {hi}])"
    builder.add_bounded_sum(is_violated, 0, 0, is_asserted=True)
    builder.label_context = saved_context
    return clamped


def is_range_evident(builder: GraphBuilder, z: SymbolicSignal, lo: int, hi: int) -> bool:
    """Return whether intervals or a small window show that `z` is in [lo, hi] on all inputs."""
    if builder.get_interval(z).is_integer_within(lo, hi) or not z.get_terms():
        return True
    node = Node(Op.LINEAR, *z.to_affine_expression())
    return is_range_locally_valid(node, lo, hi, builder.nodes, builder.intervals)


def _build_clamp(builder: GraphBuilder, z: SymbolicSignal, lo: int, hi: int) -> SymbolicSignal:
    """Return the integer `z` clamped to [lo, hi], with one ReLU for each bound that it may pass."""
    interval = builder.get_interval(z)
    if interval.is_integer_within(lo, hi):
        return z
    clamped = z = builder.add_shared_sum(z)
    if interval.lo is None or interval.lo < lo:
        clamped += builder.add_relu(lo - z)
    if interval.hi is None or interval.hi > hi:
        clamped -= builder.add_relu(z - hi)
    return builder.add_bounded_sum(clamped, lo, hi)
