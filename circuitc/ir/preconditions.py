"""The precondition of a circuit: the conditions that its inputs must satisfy.

A builder holds each condition as an output with a reserved name, until `separate_precondition`
moves those outputs into `GraphMetadata.precondition`, a graph with the same inputs whose outputs
must all be 1. Passes therefore compile the circuit alone, and it stays correct on every input.
"""

import copy
from collections.abc import Sequence

import numpy as np

from circuitc.ir.affine import AffineRef
from circuitc.ir.dead_code import mark_live_nodes
from circuitc.ir.debug_info import propagate_debug_info
from circuitc.ir.graph import INPUT_OPS, Graph, GraphOutput, Node
from circuitc.ir.ports import PRECONDITION_OUTPUT
from circuitc.support.errors import SourceError


def separate_precondition(graph: Graph) -> Graph:
    """Return `graph` with its precondition outputs and their cone moved to its metadata."""
    conditions = [out for out in graph.outputs if out.name.startswith(PRECONDITION_OUTPUT)]
    if not conditions:
        return graph
    cone = copy.replace(graph, outputs=tuple(conditions))
    is_in_cone = mark_live_nodes(cone)
    cone = cone.extract_subgraph(is_in_cone)
    nodes = (node if node.op in INPUT_OPS else node._replace(label=None) for node in cone)
    precondition = Graph(nodes, cone.outputs, graph.input_bounds)

    outputs = tuple(out for out in graph.outputs if not out.name.startswith(PRECONDITION_OUTPUT))
    body = copy.replace(graph, outputs=outputs)
    is_in_body = mark_live_nodes(body, np.flatnonzero(~is_in_cone).tolist())
    if not is_in_body.all():
        new_indices = zip(is_in_body.tolist(), (np.cumsum(is_in_body) - 1).tolist(), strict=True)
        old_to_new = [AffineRef(index) if is_kept else None for is_kept, index in new_indices]
        body = propagate_debug_info(graph, body.extract_subgraph(is_in_body), old_to_new)
    return body.with_metadata(precondition=precondition)


def with_stored_precondition(graph: Graph, precondition: Graph) -> Graph:
    """Return `graph` with a `precondition` that was read from the same file."""
    if precondition.input_names != graph.input_names or precondition.trainable_nodes:
        raise SourceError("its precondition must have the circuit's inputs and no trainable node")
    if not all(output.is_bit for output in precondition.outputs):
        raise SourceError("each output of its precondition must be a bit")
    if precondition.real_inputs and not graph.real_inputs:
        precondition = precondition.with_bit_inputs()
    return graph.with_metadata(precondition=precondition)


def append_precondition(graph: Graph) -> tuple[Graph, list[int]]:
    """Return `graph` extended by the nodes of its precondition, and the nodes that must be 1.

    The nodes of `graph` keep their indices, and the result has no precondition of its own.
    """
    if graph.precondition is None:
        return graph, []
    nodes = list(graph)
    condition_nodes = _append_nodes(nodes, graph.inputs, graph.precondition)
    return Graph(nodes, graph.outputs, graph.input_bounds), condition_nodes


def with_precondition_outputs(graph: Graph) -> Graph:
    """Return `graph` with each condition as one more output. `separate_precondition` undoes it."""
    extended, condition_nodes = append_precondition(graph)
    if not condition_nodes:
        return graph
    conditions = (
        GraphOutput(f"{PRECONDITION_OUTPUT}{index}", node, True)
        for index, node in enumerate(condition_nodes)
    )
    return copy.replace(extended, outputs=(*graph.outputs, *conditions))


def _append_nodes(nodes: list[Node], inputs: Sequence[int], source: Graph) -> list[int]:
    """Append the gates of `source`, reading the nodes `inputs`, and return its output nodes."""
    old_to_new, remaining_inputs = list[int](), iter(inputs)
    for node in source:
        if node.op in INPUT_OPS:
            old_to_new.append(next(remaining_inputs))
        else:
            old_to_new.append(len(nodes))
            nodes.append(node._replace(fanins=tuple(old_to_new[fanin] for fanin in node.fanins)))
    return [old_to_new[output.node] for output in source.outputs]
