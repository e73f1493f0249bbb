"""ONNX models of feed-forward ReLU networks."""

from pathlib import Path

from circuitc.formats.options import ReadOptions, WriteOptions
from circuitc.formats.stored_precondition import to_metadata_entries
from circuitc.ir.graph import Graph
from circuitc.support.errors import CircuitError, SourceLocation, UnsupportedError
from circuitc.support.input_files import read_bytes
from circuitc.support.optional_dependencies import require_package


def read(path: Path, options: ReadOptions) -> Graph:
    require_package("onnx", "onnx", "reading ONNX")
    from circuitc.formats.onnx.reader import EXPORTED_GRAPH_NAME, read_model

    try:
        data = read_bytes(path)
        if EXPORTED_GRAPH_NAME.encode() in data:  # Other models need not import the exporter.
            from circuitc.formats.onnx.exported_reader import read_exported_model

            if (graph := read_exported_model(data)) is not None:
                return graph
        return read_model(data, path, options)
    except CircuitError as error:
        error.place = SourceLocation(str(path))
        raise


def write(graph: Graph, path: Path, options: WriteOptions) -> list[str]:
    require_package("onnx", "onnx", "writing ONNX")
    from google.protobuf.message import EncodeError

    from circuitc.export.plan import create_validated_plan
    from circuitc.formats.onnx.writer import build_model

    plan = create_validated_plan(graph, options.layout, options.dtype, options.allow_rounding)
    try:
        model = build_model(plan)
        for key, value in to_metadata_entries(graph).items():
            model.metadata_props.add(key=key, value=value)
        path.write_bytes(model.SerializeToString())
    except EncodeError:
        raise UnsupportedError("the model passes the 2 GiB that an ONNX file can hold") from None
    return plan.notes
