"""Compile the kernels of `runtime` to object files, with numba."""

from collections.abc import Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba import from_dtype, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.np.numpy_support import as_dtype

from circuitc.support.jit import jit_internal
from circuitc.support.kernel_runtime import ENTRY_POINT, create_target_machine


class _SubroutineLibrary(JITCodeLibrary):
    """LLVM code that is only linked into kernels, so that it is optimized and assembled there."""

    @property
    def codegen(self) -> Any:
        """Ignore numba's Python environment, for which only assembled code has an address."""
        return SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _SubroutineCompiler(Compiler):
    def __init__(self, typing_context: Any, context: Any, library: Any, *arguments: Any) -> None:
        library = _SubroutineLibrary(context.codegen(), "subroutine")
        super().__init__(typing_context, context, library, *arguments)


def create_subroutine(function: FunctionType, **options: Any) -> Any:
    """Return a numba dispatcher for `function`, which only kernels can call."""
    return jit_internal(function, _nrt=False, pipeline_class=_SubroutineCompiler, **options)


def compile_array_kernel(
    function: FunctionType, argument_types: Sequence[Any], word_count: int
) -> tuple[list[bytes], str]:
    """Return object files that export ENTRY_POINT, and the `struct` format of the result.

    Each of `argument_types` is an array's item type and dimension count, or None for an integer.
    The arguments take `word_count` words in all.
    """
    signature = tuple(
        types.Array(from_dtype(array[0]), array[1], "C") if array else types.int64
        for array in argument_types
    )
    dispatcher = jit_internal(function, _nrt=False)
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature]
    result_type = compiled.signature.return_type
    result_types = result_type if isinstance(result_type, types.BaseTuple) else [result_type]
    trampoline = _compile_trampoline(compiled.fndesc.llvm_func_name, word_count)
    return (
        [compiled.library._get_compiled_object(), trampoline],
        "".join(as_dtype(item).char for item in result_types if item != types.none),
    )


def _compile_trampoline(symbol: str, word_count: int) -> bytes:
    """Return an object file whose ENTRY_POINT(result, words) calls `symbol` with `words`.

    ctypes takes several microseconds to pass that many arguments itself. In numba's calling
    convention, they follow pointers to the result and to an exception.
    """
    loads = "".join(
        f"%address{k} = getelementptr i64, ptr %words, i64 {k}\n"
        f"%word{k} = load i64, ptr %address{k}\n"
        for k in range(word_count)
    )
    words = "".join(f", i64 %word{k}" for k in range(word_count))
    module = llvm.parse_assembly(f"""
        declare i32 @"{symbol}"(ptr, ptr{", i64" * word_count})
        define i32 @{ENTRY_POINT}(ptr %result, ptr %words) {{
            %exception = alloca ptr
            {loads}
            %status = call i32 @"{symbol}"(ptr %result, ptr %exception{words})
            ret i32 %status
        }}""")
    return create_target_machine().emit_object(module)
