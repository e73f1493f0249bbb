"""The lossless JSON format, as circuitc writes it."""

import msgspec

from circuitc.ir.graph import Op

VERSION = 1
OP_NAMES = tuple(op.name.lower() for op in Op)


class NodeEntry(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    op: str
    name: str | None = None
    sources: list[int] | None = None
    trainable: bool | None = None
    weights: tuple[str, ...] | None = None
    bias: str | None = None
    label: str | None = None
    range: tuple[int | str, int | str] | None = None
    at: tuple[int, int, int] | None = None


class Document(msgspec.Struct, forbid_unknown_fields=True):
    """The top level of a file. `nodes` and `annex` are lists of `NodeEntry`, not yet decoded."""

    format: str
    version: int
    outputs: list[dict[str, str | int | bool]]
    nodes: msgspec.Raw = msgspec.Raw()
    input_bounds: list[list[str | None]] = []
    annex: msgspec.Raw = msgspec.Raw(b"[]")
    lost: list[str] = []
    precondition: msgspec.Raw = msgspec.Raw(b"null")
    files: list[str] = []
