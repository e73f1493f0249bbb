"""The public circuit type."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from circuitc.analysis.measures import Measures, measure_graph
from circuitc.api.arguments import merge_inputs, to_values_by_port
from circuitc.arithmetic import Number
from circuitc.ir.graph import Graph, Node
from circuitc.ir.port_binding import InputBinder, group_outputs_by_port
from circuitc.simulation.exact import evaluate_nodes
from circuitc.simulation.preconditions import check_input
from circuitc.simulation.signal_trace import collect_labeled_values
from circuitc.support.errors import CircuitWarning, InputError, check_argument_type

if TYPE_CHECKING:
    import networkx

    from circuitc.formats.dimacs_directives import CountDirective

_CONSTRUCTION_HINT = "get a Circuit from circuitc.load, circuitc.parse or a Builder's build()"
# With this many nodes and weights in total, unpacked nodes would take too much memory to cache.
_MAX_UNPACKED_SIZE = 1_000_000


class Circuit:
    """An immutable circuit of threshold gates and ReLU units with exact weights.

    Get one from `load`, `parse`, `compile` or a `Builder`.
    """

    def __init__(self, graph: Graph, count_directives: Sequence[CountDirective] = ()) -> None:
        check_argument_type(graph, Graph, "a graph", _CONSTRUCTION_HINT)
        self._graph = graph
        self._count_directives = tuple(count_directives)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The name of each input signal, such as `a[3]`, in the order of a simulator's columns."""
        return self._graph.input_names

    @property
    def outputs(self) -> tuple[str, ...]:
        """The name of each output signal, in the order of a simulator's columns."""
        return self._graph.output_names

    def run(self, values: Mapping[str, Any] | None = None, /, **inputs: Any) -> dict[str, Any]:
        """Simulate one input, and return the exact outputs by port.

        Pass the inputs by port, as a mapping or as keywords. A bus takes a list, index 0 first, and
        a bus of bits also takes one unsigned integer. Outputs have the same form, and each number
        is an `int`, a `gmpy2.mpq` or a `Radical`. An array or tensor may stand for a list, and for
        a circuit with one port it may be passed alone.
        """
        return self._group_outputs(evaluate_nodes(self._nodes, self._bind_inputs(values, inputs)))

    def trace(self, values: Mapping[str, Any] | None = None, /, **inputs: Any) -> dict[str, Any]:
        """Simulate one input, and return the exact value of each gate and named signal by label."""
        node_values = evaluate_nodes(self._nodes, self._bind_inputs(values, inputs))
        return collect_labeled_values(self._graph, node_values)

    @property
    def optimized_away(self) -> tuple[str, ...]:
        """The named signals of the source that cannot be recovered from this circuit's nodes."""
        return tuple(self._graph.debug_info().optimized_away)

    def stats(self) -> Measures:
        """Return the depth, the number of gates and the other measures."""
        return self._measures

    def to_networkx(self) -> networkx.DiGraph:
        """Return the circuit as a directed graph on the nodes 0, 1, ….

        Nodes have the attributes `op`, `label`, `bias` and `outputs`, and edges have `weight`. The
        bias and the weights of a trainable node are None.
        """
        from circuitc.visualization.networkx_graph import to_networkx_graph

        return to_networkx_graph(self._graph)

    def __repr__(self) -> str:
        port_counts = f"{len(self.inputs)} inputs, {len(self.outputs)} outputs"
        return f"<Circuit: {port_counts}, {len(self._graph)} nodes>"

    def _repr_html_(self) -> str:
        from circuitc.visualization.notebook import render_circuit_html

        return render_circuit_html(self._graph)

    @cached_property
    def _measures(self) -> Measures:
        return measure_graph(self._graph)

    @cached_property
    def _nodes(self) -> Graph | list[Node]:
        """The nodes to simulate. Those of a small circuit stay unpacked between runs."""
        graph = self._graph
        return list(graph) if len(graph) + len(graph.fanins) < _MAX_UNPACKED_SIZE else graph

    @cached_property
    def _binder(self) -> InputBinder:
        return InputBinder(self._graph)

    def _bind_inputs(
        self, values: Mapping[str, Any] | None, keyword_inputs: Mapping[str, Any] | None = None
    ) -> list[Number]:
        """Convert a caller's values by port to one exact number for each input node."""
        self._graph.require_weights("simulation")
        values = to_values_by_port(self._graph, values)
        if not isinstance(values, Mapping | None):
            raise InputError("give the inputs by name, as in run(a=5) or run({'a': 5})")
        inputs = self._binder.bind_inputs(merge_inputs(values, keyword_inputs or {}))
        check_input(self._graph, inputs)
        return inputs

    def _group_outputs(self, node_values: list[Number]) -> dict[str, Any]:
        output_values = [node_values[output.node] for output in self._graph.outputs]
        return group_outputs_by_port(self._graph, output_values)


def derive_circuit(source: Circuit, graph: Graph) -> Circuit:
    """Return `graph`, which was made from `source`, with its precondition and count directives."""
    precondition = source._graph.precondition
    if precondition is not None and len(graph.real_inputs) > len(precondition.real_inputs):
        message = "the precondition is dropped, because it reads bits and these inputs are real"
        warnings.warn(message, CircuitWarning, stacklevel=3)
    elif precondition is not None:
        graph = graph.with_metadata(precondition=precondition)
    return Circuit(graph, source._count_directives)


def evaluate_all_nodes(
    circuit: Circuit, values: Mapping[str, Any]
) -> tuple[list[Number], dict[str, Any]]:
    """Simulate one input, and return the value of each node and the outputs by port."""
    node_values = evaluate_nodes(circuit._nodes, circuit._bind_inputs(values))
    return node_values, circuit._group_outputs(node_values)


def get_count_directives(circuit: Circuit) -> tuple[CountDirective, ...]:
    """Return the projection and weight lines of the DIMACS file that `circuit` was loaded from."""
    return circuit._count_directives


def get_graph(circuit: Circuit) -> Graph:
    """Check that a caller's argument is a `Circuit`, and return its graph."""
    check_argument_type(circuit, Circuit, "a Circuit", _CONSTRUCTION_HINT)
    return circuit._graph
