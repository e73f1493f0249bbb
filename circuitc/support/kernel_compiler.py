"""Compiles the kernels of `support.kernel` to object files, with numba.

Compiled code passes only addresses into the state that `support.kernel_runtime` lays out, so it
counts no references and needs no part of numba to run. With a short pass pipeline, that also keeps
compilation fast.
"""

import operator
from types import FunctionType
from typing import Any, get_args, get_origin

import llvmlite.binding as llvm
from numba.core import codegen, compiler, ir, registry, typed_passes, types, untyped_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass

from circuitc.support import kernel_types
from circuitc.support.kernel_cache import iter_callees
from circuitc.support.kernel_runtime import ENTRY_POINT, create_target_machine
from circuitc.support.kernel_state import Struct, append_slice
from circuitc.support.kernel_types import BYTE_BITS, ColumnPointer, StructPointer

_CHECKED_OPERATORS = {
    operator.add: kernel_types.add_checked,
    operator.iadd: kernel_types.add_checked,
    operator.sub: kernel_types.subtract_checked,
    operator.isub: kernel_types.subtract_checked,
    operator.mul: kernel_types.multiply_checked,
    operator.imul: kernel_types.multiply_checked,
}


@global_compiler_lock
def compile_kernel(function: FunctionType, item_bits: int) -> bytes:
    """Return an object file that exports `function` as `ENTRY_POINT`, with `item_bits` an item."""
    module_compiler = _ModuleCompiler(item_bits)
    entry_name = module_compiler.compile_function(function, function).llvm_func_name
    module, machine = llvm.parse_assembly(module_compiler.get_llvm_text()), create_target_machine()
    module.get_function(entry_name).name = ENTRY_POINT
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != ENTRY_POINT:
            value.linkage = "internal"  # This lets LLVM drop what it has inlined.
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    for value in module.functions:
        if value.is_declaration and "numba" in value.name.lower():
            raise TypeError(f"the kernel {function.__name__} needs numba's {value.name} to run")
    return machine.emit_object(module)


class _UnoptimizedLibrary(codegen.JITCodeLibrary):
    """Collects functions without optimizing each, since the whole module is optimized later."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout


class _ModuleCompiler:
    """Compiles a kernel and all that it calls into one module, which LLVM optimizes once.

    With a library for each function, as numba's dispatchers have, LLVM takes four times as long.
    """

    def __init__(self, item_bits: int) -> None:
        self._item_bits = item_bits
        self._contexts = registry.cpu_target.typing_context, registry.cpu_target.target_context
        self._library = _UnoptimizedLibrary(self._contexts[1].codegen(), "kernel")
        self._subroutines: dict[Any, Any] = {append_slice: append_slice}

    def get_llvm_text(self) -> str:
        return self._library.get_llvm_str()

    def compile_function(self, function: FunctionType, declaration: FunctionType) -> Any:
        """Compile `function`, with the annotations of `declaration`, and return its descriptor."""
        namespace = kernel_types.BUILTINS | function.__globals__
        for name, callee in iter_callees(function):
            if callee not in self._subroutines:
                self._subroutines[callee] = self._compile_subroutine(callee)
            namespace[name] = self._subroutines[callee]
        flags, signature = compiler.Flags(), self._get_signature(declaration)
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.error_model = "numpy"
        return compiler.compile_extra(
            *self._contexts,
            FunctionType(function.__code__, namespace),
            signature.args,
            signature.return_type,
            flags,
            {},
            library=self._library,
            pipeline_class=_KernelPipeline,
        ).fndesc

    def _compile_subroutine(self, function: FunctionType) -> Any:
        signature = self._get_signature(function)
        if (version := getattr(function, "int64_version", function)) is None:
            return kernel_types.define_overflow_stub(signature)
        return kernel_types.define_subroutine(signature, self.compile_function(version, function))

    def _get_signature(self, function: FunctionType) -> Any:
        hints = dict(function.__annotations__)
        return self._to_numba_type(hints.pop("return"))(*map(self._to_numba_type, hints.values()))

    def _to_numba_type(self, annotation: Any) -> Any:
        if annotation is None:
            return types.none
        if annotation is bool:
            return types.boolean
        if annotation is bytearray:
            return ColumnPointer(BYTE_BITS)
        if get_origin(annotation) is list:
            return ColumnPointer(self._item_bits)
        if get_origin(annotation) is tuple:
            return types.UniTuple(types.int64, len(get_args(annotation)))
        if isinstance(annotation, type) and issubclass(annotation, Struct):
            return StructPointer(annotation, self._item_bits)
        return types.int64


@register_pass(mutates_CFG=False, analysis_only=False)
class _CheckArithmetic(FunctionPass):
    """Replaces each addition, subtraction and multiplication by one that detects overflow.

    It also turns integer globals into constants, since a variable that is assigned a global could
    otherwise have no other value.
    """

    _name = "circuitc_check_arithmetic"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                expression = assignment.value
                is_binary = getattr(expression, "op", None) in ("binop", "inplace_binop")
                if is_binary and (checked := _CHECKED_OPERATORS.get(expression.fn)):
                    expression.op, expression.fn = "binop", checked
                elif isinstance(expression, ir.Global) and type(expression.value) is int:
                    assignment.value = ir.Const(expression.value, expression.loc)
        return True


class _KernelPipeline(compiler.CompilerBase):
    """The few passes of numba that the subset of Python in kernels needs."""

    def define_pipelines(self) -> list[PassManager]:
        pipeline = PassManager("kernel")
        for compiler_pass in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            _CheckArithmetic,
            typed_passes.NopythonTypeInference,
            typed_passes.IRLegalization,
            typed_passes.AnnotateTypes,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            pipeline.add_pass(compiler_pass)
        pipeline.finalize()
        return [pipeline]
