"""Search over real inputs. Sound float bounds prune regions, and exact arithmetic decides."""

import heapq
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import groupby, islice
from operator import ne

import numpy as np

from circuitc.arithmetic import Number, compute_enclosure, divide_exactly
from circuitc.ir.graph import GATE_OPS, Graph
from circuitc.queries.conditions import Condition
from circuitc.queries.real.crown import CrownBounds
from circuitc.queries.real.float_network import (
    FloatNetwork,
    is_within_float_range,
    round_coefficients,
)
from circuitc.queries.real.input_splitting import search_by_input_splitting
from circuitc.queries.real.pgd import search_by_pgd
from circuitc.queries.real.query import QueryDisjunct, RealQuery, SearchCoroutine
from circuitc.queries.real.region_enumeration import search_linear_regions
from circuitc.queries.real.relu_splitting import search_by_relu_splitting
from circuitc.support.blas_threads import use_one_blas_thread
from circuitc.support.deadline import Deadline
from circuitc.support.progress import start_task

_MAX_DISJUNCTS = 4096
_MAX_CONCURRENT_DISJUNCTS = 16
_MAX_INPUTS_WITHOUT_PGD, _MAX_INPUT_SPLITTING_INPUTS = 6, 32
_MAX_ENUMERATED_GATES = 100
_MAX_NODES_WITHOUT_BLAS_LIMIT = 100  # Setting the limit takes as long as solving such a query.
_START_DELAY_SECONDS = (
    0.2  # between searches, so that an easy query has the same witness in every run
)


def search_real_inputs(
    graph: Graph, condition: Condition, deadline: Deadline
) -> list[Number] | None:
    """Return an input that satisfies `condition`, or None. Some inputs may be bits."""
    query = RealQuery(graph, condition, _MAX_DISJUNCTS)
    # BLAS gets one cache-sized chunk at a time, so further threads would mostly spin.
    blas_limit = (
        use_one_blas_thread() if len(graph) > _MAX_NODES_WITHOUT_BLAS_LIMIT else nullcontext()
    )
    with blas_limit, np.errstate(all="ignore"), start_task("Splitting the inputs' space") as task:
        # Each search is complete, so the first to end decides. They get equal shares of time.
        searches = _create_portfolio(query, graph, condition, deadline)
        run_queue = [
            (rank * _START_DELAY_SECONDS, rank, search) for rank, search in enumerate(searches)
        ]
        while True:
            deadline.check_timeout()
            (cpu_seconds, rank, search), start_time = run_queue[0], time.thread_time()
            try:
                next(search)
            except StopIteration as stop:
                return stop.value
            heapq.heapreplace(
                run_queue, (cpu_seconds + time.thread_time() - start_time, rank, search)
            )
            task.completed += 1


def _create_portfolio(
    query: RealQuery, graph: Graph, condition: Condition, deadline: Deadline
) -> Iterator[SearchCoroutine]:
    """Yield the complete searches that are applicable to `query`."""
    coefficients = round_coefficients(query) if any(map(_can_use_floats, query.disjuncts)) else None
    if coefficients:
        network = FloatNetwork(query, coefficients)
        free_input_count = max(
            sum(map(ne, disjunct.lo, disjunct.hi)) for disjunct in query.disjuncts
        )

        def split_inputs(disjunct: QueryDisjunct) -> SearchCoroutine:
            if not _can_use_floats(disjunct):
                return search_linear_regions(query, disjunct, deadline)
            return search_by_input_splitting(network, disjunct, deadline)

        def split_relus(disjunct: QueryDisjunct) -> SearchCoroutine:
            if not _can_use_floats(disjunct):
                return search_linear_regions(query, disjunct, deadline)
            return search_by_relu_splitting(
                network, disjunct, deadline, *network.create_initial_bounds(disjunct)
            )

        def run_pgd_then_split_relus() -> SearchCoroutine:
            disjuncts = yield from _drop_refuted_disjuncts(network, deadline)
            pgd_disjuncts = (
                filter(_can_use_floats, disjuncts)
                if free_input_count > _MAX_INPUTS_WITHOUT_PGD
                else ()
            )
            witness = yield from _search_round_robin(
                query, pgd_disjuncts, partial(search_by_pgd, network)
            )
            return witness or (yield from _search_round_robin(query, disjuncts, split_relus))

        if free_input_count <= _MAX_INPUT_SPLITTING_INPUTS:
            yield _search_round_robin(query, query.disjuncts, split_inputs)
        if free_input_count > _MAX_INPUTS_WITHOUT_PGD or network.is_step.any():
            yield run_pgd_then_split_relus()
    gate_count = sum(node.op in GATE_OPS for node in query.nodes)
    if not coefficients or (
        gate_count <= _MAX_ENUMERATED_GATES and free_input_count <= _MAX_INPUT_SPLITTING_INPUTS
    ):
        # With the ORs as gates, one enumeration covers all disjuncts.
        merged_query = query if len(query.disjuncts) <= 1 else RealQuery(graph, condition, 1)
        yield _search_round_robin(
            merged_query,
            merged_query.disjuncts,
            lambda disjunct: search_linear_regions(merged_query, disjunct, deadline),
        )


def _drop_refuted_disjuncts(
    network: FloatNetwork, deadline: Deadline
) -> Generator[None, None, list[QueryDisjunct]]:
    """Return the disjuncts that CROWN does not refute without splitting.

    Consecutive disjuncts with the same box, such as one for each wrong class, share their bounds.
    """
    remaining = []
    for _, group in groupby(network.query.disjuncts, lambda disjunct: (disjunct.lo, disjunct.hi)):
        bounds = None
        for disjunct in group:
            if _can_use_floats(disjunct):
                yield
                bounds = bounds or CrownBounds(
                    network, *network.create_initial_bounds(disjunct), deadline
                )
                if bounds.has_negative_node(disjunct.constraints):
                    continue
            remaining.append(disjunct)
    return remaining


def _can_use_floats(disjunct: QueryDisjunct) -> bool:
    return bool(disjunct.constraints) and is_within_float_range((*disjunct.lo, *disjunct.hi))


def _search_round_robin(
    query: RealQuery,
    disjuncts: Iterable[QueryDisjunct],
    start_search: Callable[[QueryDisjunct], SearchCoroutine],
) -> SearchCoroutine:
    """Interleave the searches of `disjuncts`, so that a hard one cannot starve an easy one."""
    pending = ((disjunct, start_search(disjunct)) for disjunct in disjuncts)
    running = deque(islice(pending, _MAX_CONCURRENT_DISJUNCTS))
    while running:
        yield
        try:
            next(running[0][1])
            running.rotate(-1)
        except StopIteration as stop:
            disjunct, _ = running.popleft()
            if stop.value is not None:
                return query.to_circuit_input(_round_witness(query, disjunct, stop.value))
            running.extend(islice(pending, 1))
    return None


def _round_witness(query: RealQuery, disjunct: QueryDisjunct, point: list[Number]) -> list[Number]:
    """Return a witness near `point` with few decimal digits, or else `point`."""
    for digits in 0, 1, 2, 3, 4, 6, 9:
        scale = 10**digits
        rounded = disjunct.clamp_point(
            [divide_exactly(round(compute_enclosure(x, 64)[0] * scale), scale) for x in point]
        )
        if query.is_witness(disjunct, rounded):
            return rounded
    return point
