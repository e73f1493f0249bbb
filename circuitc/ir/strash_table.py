"""The structural hashing table of a graph builder, which enters copied gadgets on demand."""

from array import array
from bisect import bisect_left
from typing import Any, NamedTuple

from circuitc.arithmetic import Number
from circuitc.ir.graph import Op
from circuitc.ir.intervals import Interval

MAX_TEMPLATE_OPERANDS = 8

type TermColumns = tuple[tuple[int, ...], tuple[Number, ...]]  # The fan-ins and weights of a sum.
# The columns of a sum of at most two terms, or the id of a longer one's columns with its (scale,).
type SumKey = tuple[Any, tuple[Number, ...]]


class GadgetTemplate(NamedTuple):
    """The nodes that a gadget adds for a sum of bits that no gate reads yet.

    The last node is the result. `strash_table` is that of the builder in which the gadget ran,
    whose first nodes stand for the operands.
    """

    kind_ids: array[int]
    intervals: list[Interval]
    weight_count: int
    is_bit: bool
    strash_table: StrashTable


class StrashTable:
    """Finds the node with a given operation, sum, bias and declared range.

    Most copies of a template are never looked up, so a copy has just one entry in `instances`
    until another gate on its operands is requested. `nodes` is complete for a sum once that sum has
    been passed to `prepare_lookup` or `intern_sum`.
    """

    def __init__(self) -> None:
        self.nodes: dict[tuple[Op, SumKey, Number, tuple[int, int] | None], int] = {}
        # Each short list of fan-ins that a gate reads. The value is the last node of a template's
        # copy, or None if all gates on these fan-ins are in `nodes`.
        self.instances: dict[tuple[int, ...], int | None] = {}
        # The last node of each copy, in ascending order, and its template.
        self.copy_ends = array("i")
        self.copy_templates: list[GadgetTemplate] = []
        self._long_sums: dict[TermColumns, TermColumns] = {}

    def intern_sum(self, columns: TermColumns) -> TermColumns:
        """Return the one object that represents every long sum with these `columns`."""
        self.prepare_lookup(columns[0])
        return self._long_sums.setdefault(columns, columns)

    def prepare_lookup(self, fanins: tuple[int, ...]) -> None:
        """Enter the copy of a template on `fanins`, if there is one, into `nodes`."""
        if len(fanins) > MAX_TEMPLATE_OPERANDS:
            return
        last_node = self.instances.setdefault(fanins, None)
        if last_node is None:
            return
        template = self.copy_templates[bisect_left(self.copy_ends, last_node)]
        first_node = last_node + 1 - len(template.kind_ids)
        get_node = (*fanins, *range(first_node, last_node + 1)).__getitem__
        long_sums = {id(columns): columns for columns in template.strash_table._long_sums}
        for (op, sum_key, bias, bounds), node in template.strash_table.nodes.items():
            old_fanins, weights = long_sums.get(sum_key[0], sum_key)
            columns = tuple(map(get_node, old_fanins)), weights
            self.instances[columns[0]] = None
            new_key: SumKey = columns
            if sum_key[0] in long_sums:
                new_key = id(self.intern_sum(columns)), sum_key[1]
            self.nodes[op, new_key, bias, bounds] = get_node(node)
