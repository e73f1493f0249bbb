"""The netlist writers' shared input: an AIG with port names that are valid in the format.

A renamed port's original name goes into a comment, from which the readers restore it.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from circuitc.ir.graph import INPUT_OPS, Graph, Node
from circuitc.ir.ports import Port, iter_port_indices
from circuitc.support.errors import format_name_list

# A file that holds only this module ignores `top`, so that one `top` value works for both files
# when a source is compared with its export.
EXPORTED_MODULE_NAME = "circuit"

_STRING = r'"(?:[ !#-\[\]-~]|\\["\\bfnrt]|\\u[0-9a-f]{4})*+"'
_RENAME_COMMENT = re.compile(rf"circuitc: (input|output) ({_STRING}) is ({_STRING})")


class NetlistExport:
    """A circuit as an AIG with valid port names. `sanitize_name` must leave valid names unchanged.

    With `separate_ports`, an output never shares its name or its bus's name with an input.
    Otherwise it may share the name of the input that it equals, which is all that ABC allows.
    """

    def __init__(
        self, graph: Graph, sanitize_name: Callable[[str], str], separate_ports: bool = False
    ) -> None:
        from circuitc.logic.bit_blaster import to_aig

        graph.require_weights("a netlist")
        graph.require_bit_inputs("a netlist")
        # A range that is proved needs no logic that checks it.
        self.aig = to_aig(_discharge_assertions(graph))
        self._graph, self._sanitize_name = graph, sanitize_name
        self._used_names = {*graph.input_names, *graph.input_ports}
        self._used_names |= {*graph.output_names, *graph.output_ports}
        self._duplicate_counts: dict[str, int] = {}
        self._rename_descriptions: list[str] = []
        self.input_names = self._rename_ports("input", graph.input_names, graph.input_ports, set())
        conflicts = self._find_conflicting_outputs(separate_ports)
        self.output_names = self._rename_ports(
            "output", graph.output_names, graph.output_ports, conflicts
        )

    def _find_conflicting_outputs(self, separate_ports: bool) -> set[str]:
        """Return the output ports that must be renamed because an input has their name."""
        graph = self._graph
        inputs = {name: self.aig.get_input_literal(k) for k, name in enumerate(graph.input_names)}

        def has_conflict(position: int) -> bool:
            input_literal = inputs.get(graph.output_names[position])
            return input_literal is not None and (
                separate_ports or input_literal != self.aig.outputs[position]
            )

        return {
            name
            for name, port in graph.output_ports.items()
            if any(map(has_conflict, iter_port_indices(port)))
            or (separate_ports and name in graph.input_ports)
        }

    def _rename_ports(
        self, direction: str, names: Sequence[str], ports: Mapping[str, Port], conflicts: set[str]
    ) -> list[str]:
        """Return the exported name of each signal. All members of a bus get the same new stem."""
        new_names = list(names)
        for name, port in ports.items():
            preferred_name = self._sanitize_name(name) + ("_out" if name in conflicts else "")
            if preferred_name == name:
                continue
            indices = {
                position: names[position][len(name) :] for position in iter_port_indices(port)
            }
            new_name = self._reserve_name(preferred_name, ["", *indices.values()])
            self._rename_descriptions.append(f"{direction} {name!r} as {new_name!r}")
            for position, index in indices.items():
                new_names[position] = new_name + index
        return new_names

    def _reserve_name(self, preferred_name: str, indices: Sequence[str]) -> str:
        """Reserve and return a variant of `preferred_name` that is unused with all of `indices`."""
        name = preferred_name
        while any(name + index in self._used_names for index in indices):
            self._duplicate_counts[preferred_name] = (
                self._duplicate_counts.get(preferred_name, 1) + 1
            )
            name = f"{preferred_name}_{self._duplicate_counts[preferred_name]}"
        self._used_names.update(name + index for index in indices)
        return name

    def generate_wire_names(self) -> list[str]:
        """Return a name for each AND that differs from all port names."""
        stems = {name.partition("[")[0].rstrip("0123456789") for name in self._used_names}
        prefix = "n"
        while prefix in stems:
            prefix += "_"
        return [f"{prefix}{k}" for k in range(len(self.aig.and_gates))]

    def format_rename_comments(self) -> list[str]:
        return [
            f"circuitc: {direction} {json.dumps(written)} is {json.dumps(name)}"
            for direction, new, old in (
                ("input", self.input_names, self._graph.input_names),
                ("output", self.output_names, self._graph.output_names),
            )
            for written, name in zip(new, old, strict=True)
            if written != name
        ]

    def get_notes(self) -> list[str]:
        notes = []
        if self._rename_descriptions:
            renamed = format_name_list(self._rename_descriptions, max_count=50)
            notes.append(f"renamed for other tools (circuitc reads the old names back): {renamed}")
        if self._graph.asserted_nodes:
            notes.append("the netlist assumes that the declared ranges hold, and checks none")
        return notes


def _discharge_assertions(graph: Graph) -> Graph:
    if not graph.asserted_nodes:
        return graph
    from circuitc.proof.validation import discharge_range_assertions

    return discharge_range_assertions(graph)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)


def restore_port_names(graph: Graph, text: str) -> Graph:
    """Undo the renames that the comments in `text` record, unless the names would conflict."""
    original_names = {
        (direction, json.loads(a)): json.loads(b)
        for direction, a, b in _RENAME_COMMENT.findall(text)
    }
    if not original_names:
        return graph
    inputs = {name: original_names.get(("input", name), name) for name in graph.input_names}
    outputs = [
        output._replace(name=original_names.get(("output", output.name), output.name))
        for output in graph.outputs
    ]
    input_names = set(inputs.values())
    if len(input_names) < len(inputs) or len({output.name for output in outputs}) < len(outputs):
        return graph

    def relabel_node(node: Node) -> Node:
        if node.op in INPUT_OPS:
            return node._replace(label=inputs[node.label or ""])
        return node._replace(label=None) if node.label in input_names else node

    return Graph(map(relabel_node, graph), outputs)
