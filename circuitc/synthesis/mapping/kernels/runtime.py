"""The JIT decorators of these kernels, which allocate nothing and need no reference counting.

Their machine code calls no part of numba. So it is cached as object files, which LLVM's linker
loads, and numba is imported only to compile. Unlike those of `support.kernel`, these kernels work
in place on NumPy arrays, and are compiled for the host processor.
"""

import ctypes
import inspect
import operator
import pickle
import struct
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, cast

import llvmlite.binding as llvm
import numpy as np

from circuitc.support.kernel_cache import CacheEntry, hash_package_sources
from circuitc.support.kernel_runtime import ENTRY_POINT, link_object_files
from circuitc.support.progress import announce_compilation

# The item type and the dimension count of an array, or None for an integer.
type _ArgumentType = tuple[np.dtype, int] | None

_CACHE_LINE_BYTES = 64


def allocate_aligned(shape: int | tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return a zeroed array that starts at a cache line, so that no vector access spans two."""
    memory = np.zeros(np.prod(shape) * dtype.itemsize + _CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE_BYTES)


class _LazyConstant(NamedTuple):
    build: Callable[[], Any]


def define_lazy_constant[T](build: Callable[[], T]) -> T:
    """Return a global for kernels only, which `build` computes if they have to be compiled."""
    return cast(T, _LazyConstant(build))


class _Subroutine:
    """A function that kernels call. numba treats it as the dispatcher that it creates on demand."""

    def __init__(self, function: Any, **options: Any) -> None:
        self._function, self.targetoptions = function, options

    @cached_property
    def py_func(self) -> Any:
        """The function, with the values of its lazy constants as globals."""
        code, namespace = self._function.__code__, dict(self._function.__globals__)
        for name in code.co_names:
            if isinstance(namespace.get(name), _LazyConstant):
                namespace[name] = namespace[name].build()
        return FunctionType(code, namespace, closure=self._function.__closure__)

    @cached_property
    def _dispatcher(self) -> Any:
        from circuitc.synthesis.mapping.kernels.compiler import create_subroutine

        return create_subroutine(self.py_func, **self.targetoptions)

    @property
    def _numba_type_(self) -> Any:
        return self._dispatcher._numba_type_


class _ArrayKernel(_Subroutine):
    """A subroutine that Python can call too, with integers and C-contiguous arrays.

    It may return None, a number or a tuple of numbers.
    """

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._entry_points: dict[tuple[_ArgumentType, ...], tuple[Any, struct.Struct]] = {}

    def __call__(self, *arguments: Any) -> Any:
        return self.bind_arguments(*arguments)()

    def bind_arguments(self, *arguments: Any) -> Callable[[], Any]:
        """Return a fast function that runs the kernel on `arguments`, which must not be resized."""
        argument_types, words = _flatten_arguments(arguments)
        if argument_types not in self._entry_points:
            self._entry_points[argument_types] = self._load_entry_point(argument_types, len(words))
        entry_point, result_struct = self._entry_points[argument_types]
        result = (ctypes.c_int64 * (1 + result_struct.size // 8))()
        word_array = (ctypes.c_int64 * len(words))(*words)

        def run_kernel(_keep_alive: object = arguments) -> Any:
            if entry_point(result, word_array) > 0:
                raise RuntimeError(f"the kernel {self._function.__name__} raised an exception")
            values = result_struct.unpack_from(result)
            return values[0] if len(values) == 1 else values or None

        return run_kernel

    def _load_entry_point(
        self, argument_types: Sequence[_ArgumentType], word_count: int
    ) -> tuple[Any, struct.Struct]:
        """Link the kernel's object file, compiling it if it is not cached."""
        variant = argument_types, llvm.get_process_triple(), llvm.get_host_cpu_features().flatten()
        entry = CacheEntry(
            self._function,
            f"{zlib.crc32(repr(variant).encode()):08x}",
            hash_package_sources(Path(inspect.getfile(self._function)).parent)
            + hash_package_sources(Path(__file__).parent),
        )
        if (data := entry.read_code()) is None:
            with announce_compilation():
                from circuitc.synthesis.mapping.kernels.compiler import compile_array_kernel

                data = pickle.dumps(compile_array_kernel(self.py_func, argument_types, word_count))
            entry.write_code(data)
        object_files, result_format = pickle.loads(data)
        engine = link_object_files(*object_files)
        # Without argument types, ctypes passes its own objects unconverted, which is faster.
        entry_point = ctypes.CFUNCTYPE(ctypes.c_int32)(engine.get_function_address(ENTRY_POINT))
        entry_point.engine = engine  # type: ignore[attr-defined]  # It owns the code.
        return entry_point, struct.Struct(result_format)


def _flatten_arguments(arguments: Sequence[Any]) -> tuple[tuple[_ArgumentType, ...], list[int]]:
    """Return the types of `arguments`, and the words that numba's calling convention passes."""
    argument_types: list[_ArgumentType] = []
    words: list[int] = []
    for argument in arguments:
        if not isinstance(argument, np.ndarray):
            argument_types.append(None)
            words.append(operator.index(argument))
        elif argument.flags.c_contiguous:
            argument_types.append((argument.dtype, argument.ndim))
            # The two null pointers are the array's owners, which only reference counting uses.
            words += 0, 0, argument.size, argument.itemsize, argument.ctypes.data
            words += *argument.shape, *argument.strides
        else:
            raise TypeError(f"an array with the strides {argument.strides} is not C-contiguous")
    return tuple(argument_types), words


jit_kernel: Callable[..., Any] = _ArrayKernel
jit_helper: Callable[..., Any] = _Subroutine
# Inlining a thin wrapper with one caller avoids compiling its callees once more for it.
jit_inlined = partial(jit_helper, inline="always")
