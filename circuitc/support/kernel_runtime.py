"""Loads the machine code of a kernel, and copies its state in and out.

This needs only LLVM's linker. Importing numba would take five times as long.

A struct is one block of 64-bit words: a word for each number, three for each column (its address,
length and capacity), and nested structs inline.
"""

import ctypes
import sys
import weakref
from collections.abc import Collection
from enum import IntEnum
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numpy.typing import NDArray

from circuitc.support.kernel_state import ItemOverflowError, Struct

ENTRY_POINT = "circuitc_kernel"
REALLOCATE_FUNCTION = "PyMem_RawRealloc"

_allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(
    ("PyMem_RawMalloc", ctypes.pythonapi)
)
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))
# An unbounded view of the memory at an address. Each array on it has its own length.
_to_buffer = (ctypes.c_char * sys.maxsize).from_address
# In numba's calling convention, the arguments follow pointers to the result and to an exception.
_EntryPoint = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3)


class KernelStatus(IntEnum):
    """The errors that compiled code returns. A status below these means success."""

    OVERFLOW = 1
    ITEM_OVERFLOW = 2
    INDEX_ERROR = 3
    OUT_OF_MEMORY = 4


_ERRORS: dict[int, type[Exception]] = {
    KernelStatus.OVERFLOW: OverflowError,
    KernelStatus.ITEM_OVERFLOW: ItemOverflowError,
    KernelStatus.INDEX_ERROR: IndexError,
    KernelStatus.OUT_OF_MEMORY: MemoryError,
}


def create_target_machine() -> Any:
    """Return a target without optional instructions, so that a cache is valid on any processor."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(codemodel="jitdefault", jit=True)


def compute_field_offsets(struct_type: type[Struct]) -> tuple[dict[str, int], int]:
    """Return the word offset of each field of `struct_type`, and its size. Dicts are omitted."""
    offsets, size = {}, 0
    for name, field_type in struct_type.field_types.items():
        if field_type is dict:
            continue
        offsets[name] = size
        if issubclass(field_type, Struct):
            size += compute_field_offsets(field_type)[1]
        else:
            size += 1 if field_type is int else 3
    return offsets, size


def link_object_files(*object_files: bytes) -> Any:
    """Link `object_files` into this process, and return the engine that owns their code."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), create_target_machine())
    for code in object_files:
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


class LoadedKernel:
    """The object file `code`, linked into this process. A list item has `item_bits` bits."""

    def __init__(self, code: bytes, item_bits: int) -> None:
        self._item_type = np.dtype(f"int{item_bits}")
        reallocate = ctypes.cast(ctypes.pythonapi[REALLOCATE_FUNCTION], ctypes.c_void_p)
        llvm.add_symbol(REALLOCATE_FUNCTION, reallocate.value)
        self._engine = link_object_files(code)
        self._entry_point = _EntryPoint(self._engine.get_function_address(ENTRY_POINT))

    def run[S: Struct](self, state: S, result_fields: Collection[str]) -> S:
        """Run the kernel on a copy of `state`, and return the final values of `result_fields`.

        A list is returned as an int64 array, and a bytearray as a uint8 array.
        """
        words = np.zeros(compute_field_offsets(type(state))[1], dtype=np.int64)
        unused_results = (ctypes.c_int64 * 2)()
        try:
            self._store_struct(state, words)
            status = self._entry_point(unused_results, unused_results, words.ctypes.data)
        finally:  # The arrays own the columns, so this also frees them after an error.
            fields = self._load_fields(type(state), words)
        if status in _ERRORS:
            raise _ERRORS[status]
        fields = {name: fields[name] for name in fields if name in result_fields}
        return _create_struct(type(state), fields)

    def _store_struct(self, struct: Struct, words: NDArray[np.int64]) -> None:
        """Copy `struct` into `words`. Raise OverflowError if a number does not fit a word."""
        for name, offset in compute_field_offsets(type(struct))[0].items():
            value, field_type = getattr(struct, name), struct.field_types[name]
            if isinstance(value, Struct):
                self._store_struct(value, words[offset:])
            elif field_type is int:
                words[offset] = value
            elif length := len(value):
                item_type = self._get_item_type(field_type)
                if not (address := _allocate(item_type.itemsize * length)):
                    raise MemoryError
                words[offset : offset + 3] = address, length, length
                source = memoryview(value) if field_type is bytearray else value
                np.frombuffer(_to_buffer(address), item_type, length)[:] = source

    def _load_fields(self, struct_type: type[Struct], words: NDArray[np.int64]) -> dict[str, Any]:
        """Return the fields in `words`. Each array frees its column when it is collected."""
        fields: dict[str, Any] = {}
        for name, offset in compute_field_offsets(struct_type)[0].items():
            field_type, word = struct_type.field_types[name], int(words[offset])
            item_type = self._get_item_type(field_type)
            if issubclass(field_type, Struct):
                fields[name] = self._load_fields(field_type, words[offset:])
            elif field_type is int:
                fields[name] = word
            elif word:
                buffer = _to_buffer(word)
                weakref.finalize(buffer, _free, word).atexit = False
                fields[name] = np.frombuffer(buffer, item_type, int(words[offset + 1]))
            else:
                fields[name] = np.zeros(0, item_type)
        return fields

    def _get_item_type(self, field_type: type) -> np.dtype:
        return np.dtype(np.uint8) if field_type is bytearray else self._item_type


def _create_struct[S: Struct](struct_type: type[S], fields: dict[str, Any]) -> S:
    """Return the struct with `fields`. Lists are widened to int64 in place, one at a time."""
    for name in fields:
        field_type = struct_type.field_types[name]
        if issubclass(field_type, Struct):
            fields[name] = _create_struct(field_type, fields[name])
        elif field_type is list:
            fields[name] = fields[name].astype(np.int64, copy=False)
    return struct_type(**fields)
