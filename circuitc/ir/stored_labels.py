"""Recovers node roles for file readers, since circuitc's file formats store only label text."""

import re

from circuitc.ir.graph import Role

_AUXILIARY_SUFFIX = re.compile(r"[^:]:[a-z]+[0-9]*(?:@[0-9]+)?$")
_USER, _GENERATED = Role.USER, Role.GENERATED  # An enum lookup for each node is measurably slow.


def parse_stored_role(label: str | None) -> Role:
    """Return the role of a node whose `label` was read from a file that circuitc wrote."""
    if label is None:
        return _USER
    if label.rpartition("/")[2][:1] == "(":
        return _GENERATED
    if ":" in label and _AUXILIARY_SUFFIX.search(label):
        return Role.AUXILIARY
    return Role.USER
