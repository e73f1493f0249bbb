"""Equivalence checking."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

from circuitc.api.arguments import check_method, to_path
from circuitc.api.circuit import Circuit, get_graph
from circuitc.api.queries import Box, read_input_box
from circuitc.api.result_repr import format_result
from circuitc.ir.port_binding import group_inputs_by_port
from circuitc.support.deadline import Deadline
from circuitc.support.errors import InputError, format_option
from circuitc.support.output_files import check_output_directory, join_transaction

if TYPE_CHECKING:
    from circuitc.queries.circuit_pair import CircuitPair

METHODS = ("auto", "exhaustive", "sat")


@dataclass(frozen=True)
class Verdict:
    """The result of `verify`, which is truthy if the circuits are proved equal.

    `equivalent` is True after a proof, False if there is a counterexample, and None if undecided.
    `counterexample` holds the first circuit's inputs by port, and `outputs` holds each circuit's
    exact outputs on it. `certified` is true if the checker accepted a certificate, which may
    assume the range assertions of the first circuit.
    """

    equivalent: bool | None
    method: str
    counterexample: dict[str, Any] | None = None
    outputs: tuple[dict[str, Any], dict[str, Any]] | None = None
    certified: bool = False

    __repr__ = format_result

    def __bool__(self) -> bool:
        return self.equivalent is True


@join_transaction()
def verify(
    first: Circuit,
    second: Circuit,
    *,
    by_position: bool = False,
    boolean_inputs: bool = False,
    boolean_outputs: bool = False,
    time_limit: float | None = None,
    method: str = "auto",
    executor: Any = None,
    box: Box = None,
    proof: str | PathLike[str] | None = None,
) -> Verdict:
    """Prove that two circuits have the same outputs on all inputs, or find a counterexample.

    Ports are matched by name, or with `by_position` by order. `boolean_outputs` reads each output y
    as [y > 1/2]. Real inputs range over all reals, over `box` as `robust` takes it, or with
    `boolean_inputs` over 0 and 1. Inputs that violate a precondition of either circuit are skipped.

    For Boolean inputs, `method` is "auto", "exhaustive" or "sat". An exhaustive search runs on all
    local cores, or on `executor`, which is a Dask client or a `concurrent.futures` executor.

    If a certificate is found, it is written to the file `proof`, where `check` can read it.
    """
    from circuitc.queries.circuit_pair import CircuitPair

    check_method(method, METHODS)
    deadline = Deadline(time_limit)
    first_graph, second_graph = get_graph(first), get_graph(second)
    if boolean_inputs:
        first_graph, second_graph = first_graph.with_bit_inputs(), second_graph.with_bit_inputs()
    for graph, other_graph in (first_graph, second_graph), (second_graph, first_graph):
        graph.require_weights("verify")
        if not other_graph.real_inputs:
            graph.require_bit_inputs("comparing with a circuit on bits")
        if method != "auto":
            graph.require_bit_inputs(f"the method '{method}'")
    pair = CircuitPair(first_graph, second_graph, by_position)
    proof_path = None if proof is None else to_path(proof)
    if proof_path:
        check_output_directory(proof_path)
        _check_certifiable(pair, method, by_position)

    answer, prover = pair.find_difference(
        partial(read_input_box, box=box),
        deadline,
        boolean_outputs=boolean_outputs,
        method=method,
        executor=executor,
        record_proof=proof_path is not None,
    )
    if answer.witness is not None:
        counterexample = group_inputs_by_port(pair.first, answer.witness)
        return Verdict(False, answer.method, counterexample, pair.evaluate_outputs(answer.witness))
    if prover and proof_path:
        prover.write_certificate(proof_path)
    equivalent = None if answer.found is None else True
    return Verdict(equivalent, answer.method, certified=prover is not None)


def _check_certifiable(pair: CircuitPair, method: str, by_position: bool) -> None:
    """Raise if the arguments of `verify` rule out a certificate."""
    if method != "auto":
        message = f"the method '{method}' makes no certificate"
        raise InputError(message, hint=f"drop {format_option('method')}")
    if by_position and not pair.has_equal_port_names:
        hint = f"give the circuits the same ports, or drop {format_option('proof')}"
        raise InputError("a certificate matches ports by name, not by position", hint=hint)
