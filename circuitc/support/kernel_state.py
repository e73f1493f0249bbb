"""The state of a kernel: numbers and lists of numbers. See `support.kernel`."""

from typing import Any, ClassVar, get_origin

import numpy as np


class ItemOverflowError(OverflowError):
    """A number fits int64, but not the narrower items of a compiled kernel's column."""


class Struct:
    """The state of a kernel. Annotations declare its fields: numbers, lists, bytearrays, structs.

    Keyword arguments and class attributes give initial values. Other fields start as 0 or empty.
    A numpy array may stand for a list or a bytearray in the input and result of `Kernel.run`.
    """

    field_types: ClassVar[dict[str, type]]

    def __init_subclass__(cls) -> None:
        own_types = {name: _get_field_type(hint) for name, hint in cls.__annotations__.items()}
        cls.field_types = getattr(cls, "field_types", {}) | own_types

    def __init__(self, **values: Any) -> None:
        for name, field_type in self.field_types.items():
            if name in values:
                setattr(self, name, values[name])
            elif hasattr(type(self), name):
                setattr(self, name, field_type(getattr(type(self), name)))
            else:
                setattr(self, name, field_type())


def _get_field_type(annotation: Any) -> type:
    """Return `list`, `dict`, `bytearray`, a subclass of `Struct`, or `int` for a number or flag."""
    if isinstance(annotation, type) and issubclass(annotation, Struct | bytearray):
        return annotation
    origin = get_origin(annotation)
    return origin if origin is list or origin is dict else int


def compute_item_bits(struct: Struct) -> int | None:
    """Return the width of a signed integer that holds every list item in `struct` and its negation.

    Return None if an item is not an integer.
    """
    max_bits = 1
    for value in vars(struct).values():
        bits = None
        if isinstance(value, Struct):
            bits = compute_item_bits(value)
        elif not isinstance(value, np.ndarray | list) or not len(value):
            continue
        elif isinstance(value, list):
            if set(map(type, value)) == {int}:
                bits = max(map(abs, value)).bit_length() + 1
        elif value.dtype != object:
            bits = max(int(value.max()), -int(value.min())).bit_length() + 1
        if bits is None:
            return None
        max_bits = max(max_bits, bits)
    return max_bits


def to_list_struct[S: Struct](struct: S) -> S:
    """Return a deep copy of `struct` that has lists in place of arrays."""
    values = {}
    for name, value in vars(struct).items():
        if isinstance(value, Struct):
            value = to_list_struct(value)
        elif struct.field_types[name] is bytearray:
            value = bytearray(value)
        elif isinstance(value, np.ndarray):
            value = value.tolist()
        elif isinstance(value, list | dict):
            value = value.copy()
        values[name] = value
    return type(struct)(**values)


def append_slice(column: Any, source: Any, start: int, stop: int) -> None:
    """Append `source[start:stop]` to `column`. The slice must be within `source`."""
    column += source[start:stop]
