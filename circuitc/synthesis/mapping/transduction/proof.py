"""Prove a transduction edit by edit from the miters, or by truth tables for few inputs."""

from collections.abc import Iterable, Sequence
from functools import partial
from graphlib import TopologicalSorter
from itertools import batched
from typing import NamedTuple

from circuitc.checker import require
from circuitc.synthesis.mapping.mapping_prover import MAX_CONFLICTS, MappingProver
from circuitc.synthesis.mapping.network import NetworkProvenance, NodeFunction, ThresholdNetwork

# What an edit adds to the proof's budget, in the checker's units.
_BUDGET_PER_EDIT, _BUDGET_PER_CONFLICT = 200_000, 40_000


class MiterEdit(NamedTuple):
    """A new `function` for `window[0]`, which changes the values of `internal_nodes` only.

    `miter` has the cells of `kernels.miter` in order. The definitions of the nodes in `core` imply
    that its output is false.
    """

    function: NodeFunction
    window: list[int]
    internal_nodes: list[int]
    miter: dict[int, NodeFunction]
    core: list[int]
    conflict_count: int


def create_provenance(
    provenance: NetworkProvenance, functions: list[NodeFunction], edits: list[MiterEdit] | None
) -> NetworkProvenance:
    """Return `provenance` with a lemma that changes the source's nodes to have `functions`.

    Without `edits`, the lemma tabulates the outputs.
    """
    source = provenance.source
    assert isinstance(source, ThresholdNetwork)
    lemma = partial(_prove_transduction, source, functions, edits)
    return NetworkProvenance(source, provenance.literals, is_local=False, lemmas=[lemma])


def _prove_transduction(
    source: ThresholdNetwork,
    functions: list[NodeFunction],
    edits: list[MiterEdit] | None,
    prover: MappingProver,
) -> None:
    if edits is None:
        _prove_by_tables(source, functions, prover)
    else:
        current_functions = source.functions[:]
        for edit in edits:
            _prove_edit(edit, current_functions, prover)
    nodes = _sort_cone(functions, (literal >> 1 for literal in source.outputs))
    prover.set_current_nodes(
        [
            prover.copy_node(functions[node], prover.literals) >> 1
            for node in nodes
            if node > source.input_count
        ]
    )


def _sort_cone(functions: Sequence[NodeFunction], roots: Iterable[int]) -> list[int]:
    """Return `roots` and their transitive fanin, in topological order."""
    fanins, pending = {}, list(roots)
    for node in pending:
        if node not in fanins:
            fanins[node] = functions[node].terms
            pending += fanins[node]
    return list(TopologicalSorter(fanins).static_order())


def _prove_by_tables(
    source: ThresholdNetwork, functions: list[NodeFunction], prover: MappingProver
) -> None:
    """Prove that each sum in `functions` is a bit, and that each output keeps its value."""
    old_literals, literals = dict(prover.literals), prover.literals

    def list_definitions(
        functions: list[NodeFunction], literals: dict[int, int], root: int
    ) -> list[int]:
        cone = (node for node in _sort_cone(functions, [root]) if node > source.input_count)
        return [prover.copy_node(functions[node], literals) >> 1 for node in cone]

    outputs = {literal >> 1 for literal in source.outputs}
    for node in _sort_cone(functions, sorted(outputs)):
        if node <= source.input_count:
            continue
        literals[node] = literal = prover.copy_node(functions[node], literals)
        if node in outputs:
            window = list_definitions(source.functions, old_literals, node)
            window += list_definitions(functions, literals, node)
            prover.prove_equal(literal, old_literals[node], ("table", window))
        elif not functions[node].is_gate:
            window = list_definitions(functions, literals, node)
            prover.log.try_bound(literal >> 1, ("table", window), 0, 1)


def _prove_edit(edit: MiterEdit, functions: list[NodeFunction], prover: MappingProver) -> None:
    """Refute the miter of `edit`, and apply the edit to `functions` and the prover's literals."""
    literals, miter = prover.literals, edit.miter
    prover.bit_prover.budget.remaining += (
        _BUDGET_PER_EDIT + _BUDGET_PER_CONFLICT * edit.conflict_count
    )
    dependencies = {cell: miter.keys() & gate.terms for cell, gate in miter.items()}
    for cell in TopologicalSorter(dependencies).static_order():
        literals[cell] = prover.copy_node(miter[cell], literals)
    core = [prover.copy_node(functions[node], literals) >> 1 for node in edit.core]
    gates = [literals.pop(cell) >> 1 for cell in miter]
    is_refuted = prover.bit_prover.refuter.refute_bit([*core, *gates], gates[-1], MAX_CONFLICTS)
    require(bool(is_refuted), f"the miter with the output {gates[-1]} is not refuted")
    functions[edit.window[0]] = edit.function
    copies = dict(zip(edit.window, gates, strict=False))
    old_literals = {node: literals[node] for node in edit.window}
    literals |= {node: 2 * copies[node] for node in edit.internal_nodes}
    sum_count = sum(not functions[node].is_gate for node in edit.window)
    first_or = len(copies) + 2 * (sum_count + len(copies) - len(edit.internal_nodes))
    violation_pairs, ors = batched(gates[len(copies) : first_or], 2, strict=True), gates[first_or:]
    for node, copy in copies.items():
        if not functions[node].is_gate:
            sum_literal = prover.copy_node(functions[node], literals)
            window = [*next(violation_pairs), *ors, copy, sum_literal >> 1]
            prover.prove_equal(sum_literal, 2 * copy, ("search", window))
        if node not in edit.internal_nodes:
            prover.prove_equal(
                2 * copy, old_literals[node], ("search", [*next(violation_pairs), *ors])
            )
