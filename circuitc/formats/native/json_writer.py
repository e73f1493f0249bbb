"""Writes the lossless JSON format. Numbers are strings, and each node has one line."""

import json
from collections.abc import Buffer, Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from circuitc.arithmetic import Number, format_number
from circuitc.formats.native.json_lines import (
    INPUT_SHAPE,
    TRAINABLE_SHAPE,
    WEIGHTED_SHAPE,
    NodeLines,
    TextColumn,
    join_lines,
)
from circuitc.formats.native.json_schema import OP_NAMES, VERSION
from circuitc.ir.columns import pool_constants
from circuitc.ir.debug_nodes import DebugNodes
from circuitc.ir.graph import Graph, Op
from circuitc.ir.interned_column import InternedColumn, to_object_array
from circuitc.support.errors import SourceLocation
from circuitc.support.garbage_collection import pause_gc

_BATCH_SIZE = 1 << 14
_SEPARATOR = ",\n  "  # It precedes each item of a section. The first item omits the comma.


@pause_gc()
def write_document(graph: Graph, file: BinaryIO, ending: bytes = b"\n") -> None:
    encoder = _NodeEncoder()
    outputs = [{"name": name, "node": node, "bit": is_bit} for name, node, is_bit in graph.outputs]
    sections = {"nodes": encoder.encode_graph(graph), "outputs": _encode_values(outputs)}
    if graph.input_bounds:
        sections["input_bounds"] = _encode_values(
            [None if bound is None else format_number(bound) for bound in bounds]
            for bounds in graph.input_bounds
        )
    debug_nodes, optimized_away = graph.debug_info()
    if debug_nodes:
        sections["annex"] = encoder.encode_debug_nodes(DebugNodes.from_nodes(debug_nodes))
    if optimized_away:
        sections["lost"] = _encode_values(optimized_away)
    file.write(b'{"format": "circuitc", "version": %d' % VERSION)
    for key, chunks in sections.items():
        file.write(f',\n "{key}": ['.encode())
        for index, chunk in enumerate(chunks):
            file.write(chunk if index else memoryview(chunk)[1:])
        file.write(b"]")
    if graph.precondition is not None:
        file.write(b',\n "precondition": ')
        write_document(graph.precondition, file, b"")
    file_names = [Path(name).name for name in encoder.file_indices]
    file.write(f',\n "files": {json.dumps(file_names)}}}'.encode() + ending)


def _encode_values(values: Iterable[Any]) -> Iterator[Buffer]:
    return (f"{_SEPARATOR}{text}".encode() for text in map(json.JSONEncoder().encode, values))


class _NodeEncoder:
    """Encodes nodes in batches of lines. `file_indices` collects the files of their locations."""

    def __init__(self) -> None:
        self.file_indices: dict[str, int] = {}

    def encode_graph(self, graph: Graph) -> Iterator[Buffer]:
        shapes = np.where(graph.ops <= Op.REAL, np.uint8(INPUT_SHAPE), np.uint8(WEIGHTED_SHAPE))
        shapes[list(graph.trainable_nodes)] = TRAINABLE_SHAPE
        ranges = InternedColumn.from_items([None, *graph.declared_ranges.values()])
        range_ids = np.zeros(len(graph), np.int32)
        range_ids[list(graph.declared_ranges)] = ranges.ids[1:]
        numbers = graph.constants, graph.weight_ids, graph.bias_ids
        yield from self._encode_nodes(
            graph, shapes, numbers, InternedColumn(ranges.values, range_ids)
        )

    def encode_debug_nodes(self, nodes: DebugNodes) -> Iterator[Buffer]:
        shapes = np.full(len(nodes), WEIGHTED_SHAPE, np.uint8)
        numbers = pool_constants(nodes.weights, nodes.biases)
        yield from self._encode_nodes(nodes, shapes, numbers, _create_empty_column(len(nodes)))

    def _encode_nodes(
        self,
        nodes: Graph | DebugNodes,
        shapes: NDArray[np.uint8],
        numbers: tuple[Iterable[Number], NDArray, NDArray],
        ranges: InternedColumn[tuple[int, int] | None],
    ) -> Iterator[Buffer]:
        """Yield the lines of `nodes`. `numbers` has the constants, weight ids and bias ids."""
        constants, weight_ids, bias_ids = numbers
        texts = to_object_array(f'"{format_number(number)}"' for number in constants)
        weights: InternedColumn[str] = InternedColumn(texts, weight_ids)
        biases: InternedColumn[str] = InternedColumn(texts, bias_ids)
        heads = [f'{_SEPARATOR}{{"op": "{name}"' for name in OP_NAMES]
        locations = nodes.locations or _create_empty_column(len(nodes))
        self._number_files(locations)
        tails = _format_values(locations, self._format_tail)
        range_texts = _format_values(ranges, _format_range)
        for first in range(0, len(nodes), _BATCH_SIZE):
            rows = slice(first, first + _BATCH_SIZE)
            offsets = nodes.row_offsets[first : first + _BATCH_SIZE + 1]
            terms = slice(offsets[0], offsets[-1])
            lines = NodeLines(
                shapes=shapes[rows],
                heads=TextColumn.from_texts(heads, nodes.ops[rows]),
                row_offsets=offsets - offsets[0],
                fanins=nodes.fanins[terms],
                weights=_select_texts(weights, terms),
                biases=_select_texts(biases, rows),
                is_labeled=nodes.labels.is_labeled[rows],
                stems=_select_texts(nodes.labels.stems, rows, _escape_texts),
                suffixes=_select_texts(nodes.labels.suffixes, rows, _escape_texts),
                ranges=_select_texts(range_texts, rows),
                tails=_select_texts(tails, rows),
            )
            yield join_lines(lines)

    def _number_files(self, locations: InternedColumn[SourceLocation | None]) -> None:
        """Give an index to each new file of `locations`, in the order of the nodes."""
        run_ids = locations.ids[np.flatnonzero(np.diff(locations.ids, prepend=-1))]
        for location in filter(None, locations.values[list(dict.fromkeys(run_ids.tolist()))]):
            self.file_indices.setdefault(location.file, len(self.file_indices))

    def _format_tail(self, location: SourceLocation | None) -> str:
        if location is None:
            return "}"
        return f', "at": [{self.file_indices[location.file]}, {location.line}, {location.column}]}}'


def _create_empty_column(length: int) -> InternedColumn[Any]:
    return InternedColumn(to_object_array([None]), np.zeros(length, np.int32))


def _format_values[T](
    column: InternedColumn[T], format_value: Callable[[T], str]
) -> InternedColumn[str]:
    column = column.drop_unused_values()
    return InternedColumn(to_object_array(map(format_value, column.values)), column.ids)


def _format_range(bounds: tuple[int, int] | None) -> str:
    """Format `bounds`, with a string for an integer beyond 2^53, which many JSON readers round."""
    if bounds is None:
        return ""
    lo, hi = (bound if abs(bound) <= 2**53 else f'"{format_number(bound)}"' for bound in bounds)
    return f', "range": [{lo}, {hi}]'


def _select_texts(
    column: InternedColumn[Any], rows: slice, to_texts: Callable[[list[Any]], list[str]] = list
) -> TextColumn:
    """Return the `rows` of `column`. `to_texts` converts the values that they use."""
    batch = column.select_rows(rows).drop_unused_values()
    return TextColumn.from_texts(to_texts(batch.values.tolist()), batch.ids)


def _escape_texts(texts: list[str]) -> list[str]:
    """Return the ASCII contents of a JSON string for each of `texts`."""
    joined = "".join(texts)
    if len(json.dumps(joined)) == len(joined) + 2:
        return texts
    return [json.dumps(text)[1:-1] for text in texts]
