"""One module for each file format, selected by extension and imported on first use.

A reader has `read(path, options) -> Graph`. A writer has `write(graph, path, options) ->
list[str]`, which returns notes for the user. It gets a temporary path with the final file name, so
a failure leaves the destination unchanged.
"""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType

from circuitc.formats.dimacs_directives import CountDirective
from circuitc.formats.options import ReadOptions, WriteOptions
from circuitc.ir.graph import Graph
from circuitc.support.errors import InputError, SourceError, SourceLocation
from circuitc.support.garbage_collection import pause_gc
from circuitc.support.input_files import get_format_suffix
from circuitc.support.output_files import check_output_directory, write_atomically

READERS = {
    ".circ": "native.circ",
    ".json": "native.json",
    ".aig": "netlist.aiger",
    ".aag": "netlist.aiger",
    ".bench": "netlist.bench",
    ".blif": "netlist.blif",
    ".pla": "netlist.pla",
    ".cnf": "dimacs",
    ".dimacs": "dimacs",
    ".v": "verilog",
    ".sv": "verilog",
    ".onnx": "onnx",
    ".nnet": "nnet",
    ".safetensors": "safetensors",
}
_SEQUENTIAL_READERS = {"netlist.aiger", "netlist.bench", "netlist.blif", "verilog"}
_ASSERTION_PRESERVING_WRITERS = {"native.circ", "native.json"}
WRITERS = {
    ".circ": "native.circ",
    ".json": "native.json",
    ".aig": "netlist.aiger",
    ".aag": "netlist.aiger",
    ".blif": "netlist.blif",
    ".v": "verilog",
    ".cnf": "dimacs",
    ".dimacs": "dimacs",
    ".opb": "opb",
    ".onnx": "onnx",
    ".safetensors": "safetensors",
}


@pause_gc()
def read_graph(path: Path, options: ReadOptions) -> Graph:
    if path.is_dir() and get_format_suffix(path) not in READERS:
        module = import_module(f"{__name__}.huggingface")
    else:
        module = _import_format_module(path, get_format_suffix(path), READERS, "read")
    if options.cycles is not None:
        _check_cycles(path, options.cycles)
    graph = module.read(path, options)
    return graph.with_bit_inputs() if options.boolean_inputs else graph


def read_with_directives(path: Path, options: ReadOptions) -> tuple[Graph, list[CountDirective]]:
    """Like `read_graph`, but also return the projection and weight lines of a DIMACS file."""
    if READERS.get(get_format_suffix(path)) != "dimacs" or options.cycles is not None:
        return read_graph(path, options), []
    from circuitc.formats import dimacs

    with pause_gc():
        return dimacs.read_with_directives(path)


def _check_cycles(path: Path, cycles: int) -> None:
    if cycles < 1:
        raise InputError(f"the number of cycles must be at least 1, not {cycles}")
    suffix = get_format_suffix(path)
    if READERS.get(suffix) not in _SEQUENTIAL_READERS:
        raise InputError(
            f"a '{suffix}' file has no clock, so it cannot be unrolled over cycles",
            SourceLocation(str(path)),
            hint="only AIGER, BLIF, bench and Verilog files can be sequential",
        )


def get_architecture(graph: Graph) -> str | None:
    """Return "residual" or "llama" if `graph` carries the weights of that architecture."""
    layout = graph.metadata.residual_layout
    return layout.architecture if layout else None


def check_writable(path: Path) -> None:
    """Raise if `path` has an unsupported extension or directory, before any expensive work."""
    _import_format_module(path, path.suffix, WRITERS, "write")
    check_output_directory(path)


def write_graph(graph: Graph, path: Path, options: WriteOptions) -> list[str]:
    """Write `graph` atomically in the format of `path`, and return notes for the user."""
    if get_architecture(graph) == "llama" and path.suffix.lower() not in WRITERS:
        return import_module(f"{__name__}.huggingface").write(graph, path, options)
    module = _import_format_module(path, path.suffix, WRITERS, "write")
    if options.port is not None and WRITERS[path.suffix.lower()] not in ("dimacs", "opb"):
        raise InputError(
            "only a DIMACS or OPB file is written for one output", SourceLocation(str(path))
        )
    if graph.asserted_nodes and WRITERS[path.suffix.lower()] not in _ASSERTION_PRESERVING_WRITERS:
        from circuitc.proof.validation import check_assertions

        check_assertions(graph)
    with write_atomically(path) as temporary_path:
        notes: list[str] = module.write(graph, temporary_path, options)
    if graph.input_bounds and path.suffix.lower() != ".json":
        notes = [*notes, "the input bounds are not stored: only a .json file keeps them"]
    if graph.precondition is not None and path.suffix.lower() in (".blif", ".v"):
        notes = [*notes, "the precondition is not stored: BLIF and Verilog cannot hold one"]
    if options.count_directives and WRITERS[path.suffix.lower()] != "dimacs":
        notes = [*notes, "the projection and weights are not stored: only a DIMACS file keeps them"]
    return notes


def _import_format_module(
    path: Path, suffix: str, module_names: Mapping[str, str], verb: str
) -> ModuleType:
    name = module_names.get(suffix.lower())
    if name is None:
        description = f"'{suffix}' files" if suffix else "a file without an extension"
        raise SourceError(
            f"cannot {verb} {description}",
            SourceLocation(str(path)),
            hint=f"use one of {' '.join(module_names)}",
        )
    return import_module(f"{__name__}.{name}")
