"""JIT compilation with numba, and a disk cache of the machine code.

The cache class and the options that omit wrappers are private to numba, so pyproject.toml has an
upper bound on numba's version.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from circuitc.support.kernel_cache import create_private_directory, hash_package_sources
from circuitc.support.progress import announce_compilation


class _KernelCache(FunctionCache):
    """A disk cache that recompiles a corrupt entry, and ignores a failure to save one."""

    skip_numba_libraries = False

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            if not self.skip_numba_libraries:
                return super().load_overload(signature, context)
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:  # Unpickling may raise any exception.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)


def jit_internal(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that only kernels call. Omitting its wrappers halves the compile time."""
    return _create_dispatcher(function, no_cpython_wrapper=True, **options)


def jit_cached(
    function: Callable[..., Any], *, skip_numba_libraries: bool = False, **options: Any
) -> Any:
    """Return a kernel that Python can call, which is compiled on first use and cached on disk.

    `skip_numba_libraries` speeds up loading a kernel that uses only numbers, lists and arrays.
    """
    function.__qualname__ += f"_{hash_package_sources(Path(inspect.getfile(function)).parent):08x}"
    kernel = _create_dispatcher(function, **options)
    # numba calls this method only after a cache miss.
    kernel._compiler.compile = announce_compilation()(kernel._compiler.compile)
    try:
        kernel._cache = _KernelCache(kernel.py_func)
        kernel._cache.skip_numba_libraries = skip_numba_libraries
    except RuntimeError:  # Neither the package directory nor the home directory is writable.
        with suppress(OSError, RuntimeError):
            _use_temporary_cache_directory(kernel)
    return kernel


def jit_standalone(function: Callable[..., Any]) -> Any:
    """Apply `jit_cached` to a kernel that loads without numba's libraries, which import SciPy."""
    return jit_cached(function, skip_numba_libraries=True)


def _create_dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    with _enable_jit():
        kernel = numba.njit(function, no_cfunc_wrapper=True, error_model="numpy", **options)
    # Compilation is lazy, and numba's overloads of NumPy functions read the setting again.
    kernel.compile = _enable_jit()(kernel.compile)
    return kernel


@contextmanager
def _enable_jit() -> Iterator[None]:
    """Override NUMBA_DISABLE_JIT for our kernels only, so it still applies to the user's.

    Kernels use LLVM intrinsics and wrapping integer arithmetic, so Python cannot interpret them.
    """
    with global_compiler_lock:
        was_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = was_disabled


def _use_temporary_cache_directory(kernel: Any) -> None:
    """Cache `kernel` in a temporary directory, provided that only this user can access it."""
    directory = create_private_directory()
    previous_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(directory)
    try:
        kernel._cache = _KernelCache(kernel.py_func)
    finally:
        numba.config.CACHE_DIR = previous_directory
