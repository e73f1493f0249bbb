"""Equivalence checking of two circuits: match their ports, build the miter and choose a method."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from circuitc.arithmetic import Number
from circuitc.ir.graph import Graph
from circuitc.ir.port_binding import group_outputs_by_port
from circuitc.proof.prover import EquivalenceProver
from circuitc.queries.boolean import is_trivially_enumerable
from circuitc.queries.conditions import FALSE_CONDITION, Condition, make_conjunction
from circuitc.queries.equivalence import decide_equivalence, rename_ports
from circuitc.queries.miter import build_miter, match_ports
from circuitc.queries.preconditions import build_precondition, check_satisfiable
from circuitc.queries.range_assertions import check_range_assertions, find_unproved_assertions
from circuitc.queries.search import QueryResult, find_satisfying_input
from circuitc.simulation.exact import evaluate_outputs
from circuitc.support.deadline import Deadline, DeadlineExceededError

# Networks that differ usually do so almost everywhere. From this size, trying a few inputs is much
# faster than a failed proof or a complete search.
_MIN_SAMPLED_WEIGHTS = 500


class CircuitPair:
    """Two circuits whose ports are matched by name, or with `by_position` by order."""

    def __init__(self, first: Graph, second: Graph, by_position: bool) -> None:
        self.first, self.second = first, second
        self._by_position = by_position
        self._input_indices = match_ports(
            "input", self.first.input_names, self.second.input_names, by_position
        )
        self._output_indices = match_ports(
            "output", self.first.output_names, self.second.output_names, by_position
        )

    @property
    def has_equal_port_names(self) -> bool:
        """Whether both circuits list the same port names in the same order."""
        first, second = self.first, self.second
        return first.input_names == second.input_names and first.output_names == second.output_names

    def find_difference(
        self,
        get_input_domain: Callable[[Graph], Condition],
        deadline: Deadline,
        *,
        boolean_outputs: bool,
        method: str,
        executor: Any,
        record_proof: bool,
    ) -> tuple[QueryResult, EquivalenceProver | None]:
        """Search for an input on which the circuits differ.

        `get_input_domain` maps the miter to a condition that restricts its inputs. The second
        result is the prover, if the checker accepted a certificate.
        """
        try:
            miter, outputs_differ, condition_nodes = build_miter(
                self.first,
                self.second,
                self._input_indices,
                self._output_indices,
                boolean_outputs,
                deadline,
            )
        except DeadlineExceededError:
            return QueryResult(None, "structural"), None
        if not check_satisfiable(miter, condition_nodes, deadline):
            return QueryResult(None, "sat"), None
        domain = make_conjunction([get_input_domain(miter), build_precondition(condition_nodes)])
        condition = make_conjunction([domain, outputs_differ])
        result, prover = self._search_miter(
            miter, condition, deadline, method, executor, record_proof
        )
        # A certificate that decides the query has proved every range of both circuits.
        needs_assertion_check = (
            result.found is False
            and result.method != "certificate"
            and any(find_unproved_assertions(g, deadline) for g in (self.first, self.second))
        )
        if needs_assertion_check and not check_range_assertions(miter, domain, deadline, executor):
            return QueryResult(None, result.method), prover
        return result, prover

    def _search_miter(
        self,
        miter: Graph,
        condition: Condition,
        deadline: Deadline,
        method: str,
        executor: Any,
        record_proof: bool,
    ) -> tuple[QueryResult, EquivalenceProver | None]:
        """Decide `condition` on `miter` by sampling, by a certificate or by a complete search."""
        if miter.real_inputs and len(miter.fanins) >= _MIN_SAMPLED_WEIGHTS:
            from circuitc.queries.real.domain import sample_domain

            if condition != FALSE_CONDITION and (row := sample_domain(miter, condition)):
                return QueryResult(True, "sampling", row), None
        search_miter = partial(
            find_satisfying_input,
            miter,
            condition,
            executor=executor,
            method=method,
            use_sweeping=True,
        )
        prefers_certificate = (
            method == "auto" and condition != FALSE_CONDITION and not is_trivially_enumerable(miter)
        )
        if not (record_proof or prefers_certificate):
            return search_miter(deadline), None
        first, second = self.first, self.second
        if self._by_position:
            second = rename_ports(second, first.input_names, first.output_names)
        return decide_equivalence(first, second, search_miter, deadline, record_proof=record_proof)

    def evaluate_outputs(self, inputs: Sequence[Number]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return each circuit's outputs by port. `inputs` is in the first circuit's order."""
        indexed_inputs = sorted(zip(self._input_indices, inputs, strict=True))
        second_inputs = [value for _, value in indexed_inputs]
        return (
            group_outputs_by_port(self.first, evaluate_outputs(self.first, inputs)),
            group_outputs_by_port(self.second, evaluate_outputs(self.second, second_inputs)),
        )
