"""Kernels: functions over flat lists of numbers, which run interpreted or compiled by numba.

A kernel is a plain function of one `Struct`. Interpreted, it computes on any exact numbers.
Compiled, it computes in int64, and each index and each `+`, `-` and `*` is checked. Each list is a
growable column, whose items have 32 bits at first to save memory. A number that does not fit makes
the kernel run again with 64-bit items, or else interpreted, so all modes give the same result.

A kernel and the functions that it calls must have type annotations, and may use only `if`, `while`,
`for` over `range`, integer operators, `min`, `max`, `abs`, `int`, tuples of numbers, the fields of
structs, and on lists `len`, `append`, `pop`, `clear` and indices that are not negative. A
bytearray is like a list of bytes. `append_slice` copies between two lists or two bytearrays.
"""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from circuitc.support.kernel_state import (
    ItemOverflowError,
    Struct,
    compute_item_bits,
    to_list_struct,
)
from circuitc.support.progress import announce_compilation, start_task

if TYPE_CHECKING:
    from circuitc.support.kernel_cache import CacheEntry
    from circuitc.support.kernel_runtime import LoadedKernel

type ExecutionMode = Literal["interpreted", "compiled"]

_ITEM_BITS = 32, 64
# The estimated CPU seconds that it takes to import LLVM, to import numba, and to load one kernel.
_LLVM_IMPORT_SECONDS = 0.06
_NUMBA_IMPORT_SECONDS = 0.3
_KERNEL_LOAD_SECONDS = 0.005
# Less work than this does not pay for copying the state to a compiled kernel and back.
_MIN_COMPILED_SECONDS = 0.002
# A process requests a kernel for later ones if interpreting it took this share of its compile time.
_MIN_REQUEST_SHARE = 0.1

_forced_mode: ContextVar[ExecutionMode | None] = ContextVar("forced_mode", default=None)


def compile_as[F: Callable[..., Any]](int64_version: Callable[..., Any]) -> Callable[[F], F]:
    """Make compiled kernels call `int64_version` in place of the decorated function.

    This is for primitives that Python does faster in C, or that are trivial on integers.
    """

    def decorate(function: F) -> F:
        function.__dict__["int64_version"] = int64_version
        return function

    return decorate


def interpreted_only[F: Callable[..., Any]](function: F) -> F:
    """Mark a function that needs exact numbers. A compiled call of it counts as an overflow."""
    function.__dict__["int64_version"] = None
    return function


@contextmanager
def force_execution_mode(mode: ExecutionMode) -> Iterator[None]:
    """Run kernels in `mode` whatever their size, so that tests can compare the modes."""
    token = _forced_mode.set(mode)
    try:
        yield
    finally:
        _forced_mode.reset(token)


class Kernel[S: Struct]:
    """Runs `function` in the mode that is estimated to be faster.

    `item_seconds` is the time to interpret it for each item of its input, and `compile_seconds` the
    time to compile it. The estimates affect only the choice of mode, and never a result. If the
    caller reads only the `result_fields` of the final state, the others are freed early.
    """

    # The estimated time for which this process has interpreted kernels instead of importing LLVM.
    _interpreted_seconds: ClassVar[float] = 0

    def __init__(
        self,
        function: Callable[[S], None],
        item_seconds: float,
        compile_seconds: float,
        result_fields: Collection[str] = (),
    ) -> None:
        self._function, self._result_fields = function, result_fields
        self._item_seconds, self._compile_seconds = item_seconds, compile_seconds
        self._loaded: dict[int, LoadedKernel] = {}  # By the bits of an item.
        self._declined_seconds = 0.0

    def run(self, state: S, item_count: int) -> S:
        """Return the result of the function on a copy of `state`, which has `item_count` items."""
        seconds = item_count * self._item_seconds
        if self._is_worth_compiling(seconds) and (compiled := self._run_compiled(state, seconds)):
            return compiled
        result = to_list_struct(state)
        self._function(result)
        return result

    def _is_worth_compiling(self, seconds: float) -> bool:
        """Return whether cached machine code is cheaper than interpreting for `seconds`."""
        if mode := _forced_mode.get():
            return mode == "compiled"
        if seconds < (_MIN_COMPILED_SECONDS if self._loaded else _KERNEL_LOAD_SECONDS):
            return False
        if "llvmlite.binding" in sys.modules:
            return True
        Kernel._interpreted_seconds += seconds
        return Kernel._interpreted_seconds >= _LLVM_IMPORT_SECONDS

    def _run_compiled(self, state: S, seconds: float) -> S | None:
        """Return the result with the narrowest items that suffice, or None to interpret instead."""
        min_bits = compute_item_bits(state)
        for item_bits in _ITEM_BITS:
            if min_bits is None or item_bits < min_bits:
                continue
            if not (loaded := self._loaded.get(item_bits) or self._load_code(item_bits, seconds)):
                break
            try:
                return loaded.run(state, self._result_fields or state.field_types)
            except ItemOverflowError:
                continue
            except OverflowError:
                break
        return None

    def _load_code(self, item_bits: int, seconds: float) -> LoadedKernel | None:
        """Return the machine code, or None if interpreting for `seconds` beats compiling it."""
        from circuitc.support.kernel_cache import CacheEntry, hash_kernel_sources

        assert isinstance(self._function, FunctionType)
        entry = CacheEntry(self._function, f"int{item_bits}", hash_kernel_sources(self._function))
        if (code := entry.read_code()) is None:
            if not self._should_compile(entry, seconds):
                return None
            with announce_compilation(), start_task("Compiling a pass, for this and later runs"):
                from circuitc.support.kernel_compiler import compile_kernel

                code = compile_kernel(self._function, item_bits)
            entry.write_code(code)
        from circuitc.support.kernel_runtime import LoadedKernel

        self._loaded[item_bits] = LoadedKernel(code, item_bits)
        return self._loaded[item_bits]

    def _should_compile(self, entry: CacheEntry, seconds: float) -> bool:
        """Return whether to fill the cache `entry` instead of interpreting for `seconds` more.

        The kernel is compiled once this process would have saved the time that takes. Otherwise
        the second process that has substantial work for the kernel compiles it.
        """
        cost = self._compile_seconds + (0 if "numba" in sys.modules else _NUMBA_IMPORT_SECONDS)
        min_request_seconds = _MIN_REQUEST_SHARE * (self._compile_seconds + _NUMBA_IMPORT_SECONDS)
        previous_seconds = self._declined_seconds
        self._declined_seconds += seconds
        if _forced_mode.get() or self._declined_seconds >= cost:
            return True
        is_request = previous_seconds < min_request_seconds <= self._declined_seconds
        return is_request and not entry.record_first_request()
