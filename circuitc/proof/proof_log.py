"""The log that submits proof steps to the checker, and serializes the accepted ones."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, pairwise, starmap
from math import inf
from typing import Any

import numpy as np
from gmpy2 import mpq

from circuitc import checker
from circuitc.arithmetic import Number, format_number
from circuitc.checker import BudgetExceededError, Checker, ProofRejectedError, RadicalSum
from circuitc.ir.graph import Graph

# The name of a rule, its window and, for `ramps` and `curves`, optional parts and splits.
RuleApplication = tuple[Any, ...]
_BATCH_SIZE = 4096
_BASE_STEP_WORK = 1 << 18
_STEP_WORK_PER_TERM = 128


def to_checker_number(number: Number) -> checker.Number:
    """Convert `number` to the checker's independent number types."""
    return number if type(number) is int else _parse_checker_number(format_number(number))


_parse_checker_number = lru_cache(maxsize=1 << 16)(checker.parse_number)


def to_checker_circuit(graph: Graph, label_ranges: bool = True) -> checker.CheckerCircuit:
    """Convert `graph` to the checker's representation.

    Inputs have labels. With `label_ranges` so do the nodes with a range, which claims are named by.
    """
    graph.require_weights("a proof")
    constants = np.array([*map(to_checker_number, graph.constants)], dtype=object)
    labeled_nodes = [*graph.inputs, *graph.declared_ranges] if label_ranges else graph.inputs
    labels = {index: graph.labels[index] for index in labeled_nodes}

    def iter_batch(first: int) -> Iterator[checker.CheckerNode]:
        """Iterate over a batch of nodes from index `first`, by columns so the loops run in C."""
        rows = slice(first, first + _BATCH_SIZE)
        offsets = graph.row_offsets[first : first + _BATCH_SIZE + 1]
        terms = slice(offsets[0], offsets[-1])
        slices = list(starmap(slice, pairwise((offsets - offsets[0]).tolist())))
        indices = range(first, first + len(slices))
        return zip(
            graph.ops[rows].tolist(),
            map(graph.fanins[terms].tolist().__getitem__, slices),
            map(constants[graph.weight_ids[terms]].tolist().__getitem__, slices),
            constants[graph.bias_ids[rows]].tolist(),
            map(graph.declared_ranges.get, indices),
            map(labels.get, indices),
            strict=True,
        )

    nodes = chain.from_iterable(map(iter_batch, range(0, len(graph), _BATCH_SIZE)))
    return checker.CheckerCircuit(
        len(graph), nodes, [(output.name, output.node) for output in graph.outputs]
    )


class ProofLog:
    """A proof in progress that `source` equals `result`. Nodes and numbers are the checker's.

    Callers may query `checker`, but must add steps through this class so that they are recorded.
    """

    def __init__(self, source: Graph, result: Graph, record_steps: bool) -> None:
        self.checker = Checker(to_checker_circuit(source, False), to_checker_circuit(result, False))
        self.exceeded_budget = False  # Whether the last rejected step exceeded its work limit.
        self._record_steps = record_steps
        self._steps: list[list[Any]] = []

    def iter_entered_nodes(self, side: int) -> Iterator[int]:
        """Lazily add all nodes of the source (`side` 0) or the result (1), and yield their ids."""
        nodes = self.checker.enter_nodes(side, self.checker.circuits[side].node_count)
        return self._record_entries("ab"[side], nodes) if self._record_steps else nodes

    def _record_entries(self, step_name: str, nodes: Iterator[int]) -> Iterator[int]:
        for node in nodes:
            if not self._steps or self._steps[-1][0] != step_name:
                self._steps.append([step_name, 0])
            self._steps[-1][1] += 1
            yield node

    def define_node(
        self,
        op: int,
        fanins: Sequence[int],
        weights: Sequence[Any],
        bias: Any,
        numbering: Sequence[int] | None = None,
    ) -> int:
        """Add the auxiliary node op(bias + Σ weight·fanin), and return its id.

        `fanins` are ids, or indices into `numbering`.
        """
        node = self.checker.define_node(int(op), fanins, weights, bias, numbering)
        if self._record_steps:
            if numbering is not None:
                fanins = [numbering[fanin] for fanin in fanins]
            self._record_step(checker.OP_NAMES[op], fanins, weights, bias)
        return node

    def define_sum(self, terms: Sequence[tuple[int, Any]], bias: Any) -> int:
        """Add a linear node for `terms`, which are pairs (fanin, weight), and return its id."""
        fanins, weights = [fanin for fanin, _ in terms], [weight for _, weight in terms]
        return self.define_node(checker.LINEAR, fanins, weights, bias)

    def assume_range(self, node: int) -> None:
        """Assume the declared range of `node` without a proof."""
        self.checker.assume_range(node)
        self._record_step("assume", node)

    def try_bound(self, node: int, proof: RuleApplication, lo: Any = -inf, hi: Any = inf) -> bool:
        """Return whether `proof` shows that `node` is in [lo, hi], and narrows its interval."""
        previous_interval = self.checker.get_interval(node)
        try:
            self.checker.check_bound(node, lo, hi, *proof)
        except ProofRejectedError as error:
            self.exceeded_budget = isinstance(error, BudgetExceededError)
            return False
        if self._record_steps:
            bounds = None if lo == -inf else lo, None if hi == inf else hi
            self._record_step("bound", node, *bounds, *proof)
        return self.checker.get_interval(node) != previous_interval

    def try_equality(
        self, node: int, other: int, scale: Any, offset: Any, proof: RuleApplication
    ) -> bool:
        """Return whether `proof` shows that node = scale·other + offset."""
        try:
            self.checker.check_equality(node, other, scale, offset, *proof)
        except ProofRejectedError as error:
            self.exceeded_budget = isinstance(error, BudgetExceededError)
            return False
        if self._record_steps:
            self._record_step("equal", node, other, scale, offset, *proof)
        return True

    @contextmanager
    def limit_work_to_window(self, proof: RuleApplication) -> Iterator[None]:
        """Limit the work of a step in this block in proportion to the window of `proof`.

        This stops the rules that can take exponential time: a search, or nested ramps of one sum.
        """
        rule, window, *_ = proof
        previous_max_work = self.checker.max_step_work
        if rule in ("ramps", "curves", "search"):
            size = sum([4 + len(self.checker.definitions[node].terms) for node in window])
            self.checker.max_step_work = min(
                previous_max_work, _BASE_STEP_WORK + _STEP_WORK_PER_TERM * size
            )
        yield
        self.checker.max_step_work = previous_max_work

    def _record_step(self, *step: Any) -> None:
        if self._record_steps:
            self._steps.append(list(step))

    def iter_certificate_lines(self) -> Iterator[str]:
        """Yield the certificate as JSON Lines."""
        sizes = [circuit.node_count for circuit in self.checker.circuits]
        header = {"format": "circuitc-proof", "version": checker.VERSION, "nodes": sizes}
        for step in (header, *map(_to_json_value, self._steps), ["end"]):
            yield json.dumps(step, separators=(",", ":")) + "\n"


def _to_json_value(item: Any) -> Any:
    """Convert a step or a part of one. A number that JSON may round becomes a string."""
    if item is None or type(item) is str or (type(item) is int and abs(item) < 1 << 53):
        return item
    if isinstance(item, Iterable):
        return list(map(_to_json_value, item))
    if isinstance(item, RadicalSum):
        return " + ".join(
            f"{_format_rational(c)}*sqrt({_format_rational(r)})" for r, c in item.terms
        )
    return _format_rational(item)


def _format_rational(rational: Any) -> str:
    return str(mpq(rational.numerator, rational.denominator))
