"""Gives each output of a graph builder a node, just before the graph is built."""

from collections import Counter
from collections.abc import Mapping
from typing import Protocol

from circuitc.ir.graph import GraphOutput, Op, Role
from circuitc.ir.intervals import Interval
from circuitc.ir.node_buffer import NodeBuffer
from circuitc.ir.signal import LazySum, SymbolicSignal
from circuitc.support.errors import SourceLocation

type DeclaredOutputs = Mapping[str, tuple[SymbolicSignal, SourceLocation | None]]


class OutputBuilder(Protocol):
    """The part of the graph builder that `materialize_outputs` uses."""

    nodes: NodeBuffer
    location: SourceLocation | None
    label_context: str | None
    label_role: Role

    def get_interval(self, value: SymbolicSignal) -> Interval: ...

    def add_strict_step(self, value: SymbolicSignal) -> SymbolicSignal: ...

    def materialize_node(self, z: SymbolicSignal) -> int: ...


def materialize_outputs(builder: OutputBuilder, declared: DeclaredOutputs) -> list[GraphOutput]:
    """Give each output a node. A node that is added for it is labeled with its name."""
    invertible_steps = set[int]()
    if any(z.scale == -1 for z, _ in declared.values()):
        invertible_steps = _find_output_only_steps(builder.nodes, declared)
    saved_state = builder.label_context, builder.label_role, builder.location
    outputs = []
    for name, (z, location) in declared.items():
        builder.label_context, builder.label_role, builder.location = name, Role.USER, location
        is_complement = z.is_bit and (z.scale, z.offset) == (-1, 1)
        signal = _invert_step(builder, z) if is_complement and z.base in invertible_steps else z
        outputs.append(GraphOutput(name, builder.materialize_node(signal), z.is_bit))
    builder.label_context, builder.label_role, builder.location = saved_state
    return outputs


def _find_output_only_steps(nodes: NodeBuffer, declared: DeclaredOutputs) -> set[int]:
    """Return the step nodes that one output reads and no node does."""
    output_counts = Counter(fanin for z, _ in declared.values() for fanin, _ in z.get_terms())
    steps = [i for i, n in output_counts.items() if n == 1 and nodes.get_kind(i).op is Op.STEP]
    return set(steps).difference(nodes.find_read_nodes(steps))


def _invert_step(builder: OutputBuilder, negated: SymbolicSignal) -> SymbolicSignal:
    """Return the complement of a step as one opposite step, which saves a read-out layer."""
    gate = builder.nodes[negated.get_terms()[0][0]]
    z = SymbolicSignal(LazySum(list(gate.iter_terms())), 1, gate.bias)
    if gate.is_trainable or not builder.get_interval(z).denominator:
        return negated
    return builder.add_strict_step(-z)
