"""The JSON metadata of an exported network: its ports, and the origin of each neuron.

The metadata never determines what a network computes. Ranges are read as range assertions. Ranges
and labels are read only if the digest shows that the network is unchanged since they were written.
"""

import hashlib
import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from circuitc.arithmetic import format_number, parse_number
from circuitc.ir.graph import Graph
from circuitc.support.errors import CircuitWarning, SourceError, SourceLocation

METADATA_KEY = "circuitc"
_VERSION = 1

LabelMap = dict[str, list[dict[str, Any]]]


class PortMetadata(NamedTuple):
    """One column of the network's input or output."""

    name: str
    is_bit: bool


class NeuronMetadata(NamedTuple):
    label: str | None
    location: SourceLocation | None
    integer_bounds: tuple[int, int] | None


class NetworkMetadata(NamedTuple):
    """Parsed metadata. `neurons` is keyed by layer name, and `signals` has the read-outs."""

    inputs: list[PortMetadata]
    outputs: list[PortMetadata]
    neurons: dict[str, list[NeuronMetadata]]
    digest_matches: bool
    signals: Mapping[str, Any] = {}


@cache
def get_dtype_name(dtype: np.dtype) -> str:
    """Return `dtype.name`, which numpy takes microseconds to derive on each access."""
    return dtype.name


def compute_digest(arrays: Mapping[str, NDArray], structure: Iterable[bytes] = ()) -> str:
    """Return the SHA-256 digest of the named `arrays` and of `structure`."""
    hasher = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        hasher.update(json.dumps([name, get_dtype_name(array.dtype), array.shape]).encode())
        hasher.update(array.tobytes())
    for part in structure:
        hasher.update(part)
    return hasher.hexdigest()


def list_neuron_entries(graph: Graph) -> list[dict[str, Any]]:
    """Return the label, the source location and the range of each node of `graph`, as JSON data."""
    origins = {
        location: {"file": Path(location.file).name, "line": location.line} if location else {}
        for location in set(graph.locations)
    }
    entries: list[dict[str, Any]] = [
        {"name": label, **origins[location]}
        for label, location in zip(graph.labels, graph.locations, strict=True)
    ]
    format_bound = cache(format_number)
    for index, (lo, hi) in graph.declared_ranges.items():
        entries[index]["range"] = [format_bound(lo), format_bound(hi)]
    return entries


def serialize_metadata(
    inputs: Sequence[PortMetadata],
    outputs: Sequence[PortMetadata],
    layout: str,
    labels: dict[str, Any],
    checksum: str,
) -> str:
    document = {
        "version": _VERSION,
        "layout": layout,
        "digest": checksum,
        "inputs": [{"name": name, "bit": is_bit} for name, is_bit in inputs],
        "outputs": [{"name": name, "bit": is_bit} for name, is_bit in outputs],
        **labels,
    }
    return json.dumps(document, separators=(",", ":"))


def parse_metadata(text: str | bytes, checksum: str) -> NetworkMetadata:
    """Parse the metadata `text` of the network whose digest is `checksum`."""
    try:
        document = json.loads(text)
    except ValueError, RecursionError:
        raise _create_damage_error("it is not JSON") from None
    return parse_document(document, checksum)


def parse_document(document: Any, checksum: str) -> NetworkMetadata:
    """Validate the decoded JSON metadata of the network whose digest is `checksum`."""
    match document:
        case {"version": int(version)} if version != _VERSION:
            raise SourceError(
                f"its metadata has version {version}, and this circuitc reads {_VERSION}"
            )
        case {
            "version": int(),
            "digest": str(stored_checksum),
            "inputs": list(inputs),
            "outputs": list(outputs),
            "label_map": dict(layers),
        } if all(isinstance(entries, list) for entries in layers.values()):
            digest_matches = stored_checksum == checksum
        case _:
            raise _create_damage_error("a key is missing or has the wrong type")
    if not digest_matches:
        warnings.warn(
            "the network was changed after circuitc wrote it, so its labels and ranges are dropped",
            CircuitWarning,
            stacklevel=2,
        )
    neurons = {name: list(map(_parse_neuron, layers[name])) for name in layers if digest_matches}
    return NetworkMetadata(
        _parse_ports(inputs),
        _parse_ports(outputs),
        neurons,
        digest_matches,
        document if digest_matches else {},
    )


def _parse_ports(entries: Sequence[Any]) -> list[PortMetadata]:
    ports: dict[str, PortMetadata] = {}
    for entry in entries:
        match entry:
            case {"name": str(name), "bit": bool(is_bit)} if name not in ports:
                ports[name] = PortMetadata(name, is_bit)
            case _:
                raise _create_damage_error("a port is malformed or listed twice")
    return list(ports.values())


def _parse_neuron(entry: Any) -> NeuronMetadata:
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str | None):
        raise _create_damage_error("a neuron is malformed")
    match entry.get("file"), entry.get("line"):
        case None, None:
            location = None
        case str(file), int(line) if 0 <= line < 2**63:
            location = SourceLocation(file, line)
        case _:
            raise _create_damage_error("a neuron's file or line is malformed")
    return NeuronMetadata(entry.get("name"), location, parse_range(entry.get("range")))


def parse_range(entry: Any) -> tuple[int, int] | None:
    match entry:
        case None:
            return None
        case [str(), str()]:
            lo, hi = map(parse_number, entry)
            if type(lo) is type(hi) is int and lo <= hi:
                return lo, hi
    raise _create_damage_error("a neuron's range is malformed")


def _create_damage_error(cause: str) -> SourceError:
    return SourceError(f"its '{METADATA_KEY}' metadata is damaged: {cause}")
