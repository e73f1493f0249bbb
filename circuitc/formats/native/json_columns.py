"""Reads the nodes of a regular JSON file in bulk, straight into arrays.

A file is regular if it is valid and needs no normalization, like every file that circuitc writes.
Any other file raises `IrregularDocumentError`, and is left to the reader that explains errors.
"""

import re
from collections.abc import Buffer, Callable, Iterator
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from circuitc.arithmetic import Number, parse_number
from circuitc.formats.native.json_schema import OP_NAMES, Document, NodeEntry
from circuitc.ir.columns import list_row_terms, to_int32_array, to_number_array
from circuitc.ir.debug_nodes import DebugNodes
from circuitc.ir.graph import Graph, Op
from circuitc.ir.interned_column import (
    IdTable,
    InternedColumn,
    LabelColumn,
    mark_present,
    to_object_array,
)
from circuitc.ir.labels import mark_unique_hashes
from circuitc.ir.stored_labels import parse_stored_role
from circuitc.support.errors import CircuitError, SourceLocation

# Entries are decoded in batches, so that their objects stay in the processor's cache.
_BATCH_BYTES = 1 << 17
_END_OF_ENTRY = re.compile(rb"\},\n")
# The text around the list of nodes, in a file that circuitc wrote.
_BEFORE_NODES = re.compile(rb'(\{"format": "circuitc", "version": \d+,)\n "nodes": ')
_AFTER_NODES = b',\n "outputs": '
_OP_CODES = {name: code for code, name in enumerate(OP_NAMES)}
# These include msgspec's errors, an unknown operation, and an index beyond int32.
_DECODING_ERRORS = CircuitError, ValueError, KeyError, OverflowError, RecursionError
# Many entries agree in these fields, so each combination in a batch is converted once.
_get_kind = attrgetter("op", "weights", "bias", "range", "at", "trainable")
_decode_document = msgspec.json.Decoder(Document).decode
_decode_entries = msgspec.json.Decoder(list[NodeEntry]).decode


class _MemoTable(dict[Any, Any]):
    """Converts each distinct value of a field once. A missing field, None, becomes `default`."""

    def __init__(self, convert: Callable[[Any], Any], default: Any = None) -> None:
        self[None], self._convert = default, convert

    def __missing__(self, key: Any) -> Any:
        value = self[key] = self._convert(key)
        return value


class IrregularDocumentError(Exception):
    """The file is invalid, or is valid in a way that the bulk reader does not handle."""


class RegularDocument(NamedTuple):
    """A file's nodes as a graph without outputs, its debug nodes, and its other keys.

    The value of the key `precondition` is JSON text.
    """

    graph: Graph
    debug_nodes: DebugNodes
    fields: dict[str, Any]


def read_regular_document(data: bytes) -> RegularDocument:
    try:
        document, nodes_text = _split_document(data)
        nodes = _NodeSection(nodes_text, document.files, 0)
        annex = _NodeSection(document.annex, document.files, len(nodes.labels))
        _require(mark_unique_hashes(filter(None, chain(nodes.labels, annex.labels))).all())
        graph, debug_nodes = nodes.to_graph(), annex.to_debug_nodes()
        precondition = str(document.precondition, "utf-8")
    except _DECODING_ERRORS as error:
        raise IrregularDocumentError from error
    fields = msgspec.structs.asdict(document) | {
        "nodes": [],
        "annex": [],
        "precondition": precondition,
    }
    return RegularDocument(graph, debug_nodes, fields)


def _split_document(data: bytes) -> tuple[Document, Buffer]:
    """Return the top level of a file, and the text of its nodes, which the caller validates.

    Where that text can be cut out, the decoder need not scan it twice.
    """
    if (start := _BEFORE_NODES.match(data)) and (end := data.rfind(_AFTER_NODES)) > start.end():
        with suppress(msgspec.DecodeError):  # The last outputs may be those of a precondition.
            document = _decode_document(start[1] + data[end + 1 :])
            if not len(document.nodes):
                return document, memoryview(data)[start.end() : end]
    document = _decode_document(data)
    return document, document.nodes


def _require(condition: object) -> None:
    if not condition:
        raise IrregularDocumentError


def _iter_entry_batches(section: Buffer) -> Iterator[list[NodeEntry]]:
    """Decode the JSON list `section` in parts. An entry has no nested object to be cut."""
    data, start = memoryview(section), 1
    _require(data[:1] == b"[")
    while separator := _END_OF_ENTRY.search(data, start + _BATCH_BYTES):
        yield _decode_entries(b"".join((b"[", data[start : separator.start()], b"}]")))
        start = separator.end()
    last_batch = _decode_entries(b"[" + data[start:])
    _require(last_batch or start == 1)  # Otherwise the list ends with a comma.
    yield last_batch


class _NodeSection:
    """The columns of a list of entries, whose first node has the index `first_index`."""

    def __init__(self, section: Buffer, files: list[str], first_index: int) -> None:
        self._files = files
        self._constant_ids: dict[Number, int] = {0: 0}
        self._get_constant_id = _MemoTable(self._add_constant, 0).__getitem__
        self._location_ids = IdTable[tuple[int, int, int] | None]()
        self._get_range = _MemoTable(_to_range).__getitem__
        self.labels: list[str | None] = []
        self._ranges: dict[int, tuple[int, int]] = {}
        batches = zip(*map(self._read_batch, _iter_entry_batches(section)), strict=True)
        self._ops, sizes, fanins, self._weight_ids, self._bias_ids, location_ids = map(
            np.concatenate, batches
        )
        locations = to_object_array(map(self._to_location, self._location_ids))
        self._locations: InternedColumn[SourceLocation | None] = InternedColumn(
            locations, location_ids
        )
        self._row_offsets, self._fanins = np.append(0, np.cumsum(sizes)), fanins

        fanouts = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        _require(((fanins >= 0) & (fanins < fanouts + first_index)).all())
        if not ((fanins[1:] > fanins[:-1]) | (fanouts[1:] != fanouts[:-1])).all():
            _require(np.diff(np.sort(fanouts.astype(np.int64) << 32 | fanins)).all())
        _require(self._weight_ids.all())
        is_input = self._ops <= Op.REAL
        _require(not sizes[is_input].any() and not self._bias_ids[is_input].any())

    def _read_batch(self, entries: list[NodeEntry]) -> tuple[NDArray, ...]:
        """Return the operations, fan-in counts, fan-ins, and weight, bias and location ids."""
        kinds = IdTable[tuple[Any, ...]]()
        kind_ids = to_int32_array(map(kinds.__getitem__, map(_get_kind, entries)))
        op_names, weights, biases, ranges, locations, trainable_flags = (
            zip(*kinds, strict=True) if kinds else [()] * 6
        )
        _require(not any(trainable_flags))
        ops = np.array([_OP_CODES[name] for name in op_names], np.uint8)[kind_ids]
        sources = [entry.sources or () for entry in entries]
        kind_sizes = to_int32_array(len(row or ()) for row in weights)
        sizes = kind_sizes[kind_ids]
        _require(sizes.tolist() == list(map(len, sources)))
        weight_ids = to_int32_array(map(self._get_constant_id, chain(*filter(None, weights))))
        terms = list_row_terms(np.cumsum(kind_sizes)[kind_ids] - sizes, sizes)

        first_index, labels = len(self.labels), [entry.label for entry in entries]
        for index in np.flatnonzero(ops <= Op.REAL).tolist():
            labels[index] = entries[index].name
            _require(labels[index])
        _require("" not in labels)
        self.labels += labels
        kind_ranges = to_object_array(map(self._get_range, ranges))
        ranged_nodes = np.flatnonzero(mark_present(kind_ranges)[kind_ids])
        node_ranges = kind_ranges[kind_ids[ranged_nodes]].tolist()
        self._ranges.update(zip((ranged_nodes + first_index).tolist(), node_ranges, strict=True))
        return (
            ops,
            sizes,
            to_int32_array(chain.from_iterable(sources)),
            weight_ids[terms],
            to_int32_array(map(self._get_constant_id, biases))[kind_ids],
            to_int32_array(map(self._location_ids.__getitem__, locations))[kind_ids],
        )

    def _add_constant(self, text: str) -> int:
        return self._constant_ids.setdefault(parse_number(text), len(self._constant_ids))

    def _to_location(self, entry: tuple[int, int, int] | None) -> SourceLocation | None:
        if entry is None:
            return None
        file, line, column = entry
        _require(min(entry) >= 0 and max(entry) < 2**63 and file < len(self._files))
        return SourceLocation(self._files[file], line, column)

    def to_graph(self) -> Graph:
        return Graph.from_columns(
            ops=self._ops,
            row_offsets=self._row_offsets,
            fanins=self._fanins,
            weight_ids=self._weight_ids,
            bias_ids=self._bias_ids,
            constants=self._constant_ids,
            labels=self.labels,
            roles=bytearray(map(parse_stored_role, self.labels)),
            locations=self._locations,
            declared_ranges=self._ranges,
            asserted_nodes=self._ranges,
            outputs=(),
        )

    def to_debug_nodes(self) -> DebugNodes:
        _require((self._ops > Op.REAL).all() and not self._ranges)
        constants = to_number_array(list(self._constant_ids))
        weights, biases = constants[self._weight_ids], constants[self._bias_ids]
        return DebugNodes(
            self._ops,
            self._row_offsets,
            self._fanins,
            weights,
            biases,
            LabelColumn.from_items(self.labels),
            self._locations,
        )


def _to_range(entry: tuple[int | str, int | str]) -> tuple[int, int]:
    lo, hi = (parse_number(bound) if isinstance(bound, str) else bound for bound in entry)
    if type(lo) is not int or type(hi) is not int or lo > hi:
        raise IrregularDocumentError
    return lo, hi
