"""The numba types of compiled kernels: struct pointers, growable columns and checked integers."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_builtin, lower_getattr_generic, lower_setattr_generic
from numba.core.typing import templates
from numba.extending import models, register_model

from circuitc.support.kernel_runtime import (
    REALLOCATE_FUNCTION,
    KernelStatus,
    compute_field_offsets,
)
from circuitc.support.kernel_state import Struct, append_slice

BYTE_BITS = 8
_WORD, _ADDRESS = ir.IntType(64), ir.IntType(8).as_pointer()
_DATA, _LENGTH, _CAPACITY = range(3)  # The words of a column.
_MIN_CAPACITY, _MAX_CLEARED_CAPACITY = 8, 1 << 16


class StructPointer(types.Type):
    """The address of a struct whose lists have items of `item_bits` bits."""

    def __init__(self, struct_type: type[Struct], item_bits: int) -> None:
        self.struct_type, self.item_bits = struct_type, item_bits
        super().__init__(f"{struct_type.__module__}.{struct_type.__qualname__}.{item_bits}")


class ColumnPointer(types.Type):
    """The address of a column within a struct. Its items are signed, unless they are bytes."""

    def __init__(self, item_bits: int) -> None:
        self.item_bits = item_bits
        super().__init__(f"column{item_bits}")


@register_model(StructPointer)
@register_model(ColumnPointer)
class _WordPointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _WORD.as_pointer())


@templates.infer_getattr
class _StructFields(templates.AttributeTemplate):
    key = StructPointer

    def generic_resolve(self, pointer: StructPointer, name: str) -> Any:
        field_type = pointer.struct_type.field_types[name]
        if issubclass(field_type, Struct):
            return StructPointer(field_type, pointer.item_bits)
        if field_type is int:
            return types.int64
        return ColumnPointer(BYTE_BITS if field_type is bytearray else pointer.item_bits)


def _tag_access(builder: Any, instruction: Any, memory_kind: str) -> Any:
    """Tell LLVM that the load or store `instruction` aliases only those of this `memory_kind`."""
    module = builder.module
    kind = module.add_metadata([memory_kind, module.add_metadata(["kernel"]), _WORD(0)])
    instruction.set_metadata("tbaa", module.add_metadata([kind, kind, _WORD(0)]))
    return instruction


def _load_word(builder: Any, pointer: Any, offset: int, memory_kind: str) -> Any:
    return _tag_access(builder, builder.load(builder.gep(pointer, [_WORD(offset)])), memory_kind)


def _store_word(builder: Any, pointer: Any, offset: int, memory_kind: str, value: Any) -> None:
    _tag_access(builder, builder.store(value, builder.gep(pointer, [_WORD(offset)])), memory_kind)


@lower_getattr_generic(StructPointer)
def _get_field(context: Any, builder: Any, numba_type: Any, pointer: Any, name: str) -> Any:
    offset = compute_field_offsets(numba_type.struct_type)[0][name]
    if numba_type.struct_type.field_types[name] is int:
        return _load_word(builder, pointer, offset, "field")
    return builder.gep(pointer, [_WORD(offset)])


@lower_setattr_generic(StructPointer)
def _set_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    offset = compute_field_offsets(signature.args[0].struct_type)[0][name]
    _store_word(builder, arguments[0], offset, "field", arguments[1])


def _fail_if(builder: Any, condition: Any, status: KernelStatus) -> None:
    """Return `status` if `condition` holds. Numba makes each caller return it in turn."""
    with builder.if_then(condition, likely=False):
        builder.ret(ir.IntType(32)(int(status)))


class _ColumnCode:
    """Generates the operations on the column at `pointer`, whose type is `numba_type`."""

    def __init__(self, builder: Any, numba_type: ColumnPointer, pointer: Any) -> None:
        self._builder, self._pointer, self._item_bits = builder, pointer, numba_type.item_bits
        self.item_size = _WORD(numba_type.item_bits // BYTE_BITS)

    def load_word(self, word: int) -> Any:
        return _load_word(self._builder, self._pointer, word, f"word{word}")

    def store_word(self, word: int, value: Any) -> None:
        _store_word(self._builder, self._pointer, word, f"word{word}", value)

    def check_index(self, index: Any) -> None:
        """Fail unless `index` is below the length. The test is unsigned, so -1 fails too."""
        is_outside = self._builder.icmp_unsigned(">=", index, self.load_word(_LENGTH))
        _fail_if(self._builder, is_outside, KernelStatus.INDEX_ERROR)

    def get_item_address(self, index: Any) -> Any:
        item_pointer = ir.IntType(self._item_bits).as_pointer()
        return self._builder.gep(
            self._builder.inttoptr(self.load_word(_DATA), item_pointer), [index]
        )

    def load_item(self, index: Any) -> Any:
        self.check_index(index)
        item = self._builder.load(self.get_item_address(index))
        return self._widen_item(_tag_access(self._builder, item, "item"))

    def store_item(self, index: Any, value: Any) -> None:
        """Store `value` at `index`, which the caller has checked, or fail if it does not fit."""
        builder = self._builder
        item = builder.trunc(value, ir.IntType(self._item_bits))
        if self._item_bits < _WORD.width:
            is_truncated = builder.icmp_signed("!=", self._widen_item(item), value)
            _fail_if(builder, is_truncated, KernelStatus.ITEM_OVERFLOW)
        _tag_access(builder, builder.store(item, self.get_item_address(index)), "item")

    def _widen_item(self, item: Any) -> Any:
        extend = self._builder.zext if self._item_bits == BYTE_BITS else self._builder.sext
        return extend(item, _WORD)

    def add_items(self, count: Any) -> Any:
        """Append `count` items that are not initialized, and return the index of the first."""
        builder, old_length = self._builder, self.load_word(_LENGTH)
        length = builder.add(old_length, count)
        is_full = builder.icmp_unsigned(">", length, self.load_word(_CAPACITY))
        with builder.if_then(is_full, likely=False):
            slack = builder.add(builder.lshr(length, _WORD(1)), _WORD(_MIN_CAPACITY))
            self.set_capacity(builder.add(length, slack))
        self.store_word(_LENGTH, length)
        return old_length

    def set_capacity(self, capacity: Any) -> None:
        builder = self._builder
        reallocate = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_ADDRESS, [_ADDRESS, _WORD]), REALLOCATE_FUNCTION
        )
        old_data = builder.inttoptr(self.load_word(_DATA), _ADDRESS)
        data = builder.call(reallocate, [old_data, builder.mul(capacity, self.item_size)])
        _fail_if(builder, cgutils.is_null(builder, data), KernelStatus.OUT_OF_MEMORY)
        self.store_word(_DATA, builder.ptrtoint(data, _WORD))
        self.store_word(_CAPACITY, capacity)


def _lower_column_operation(key: Any, *argument_types: Any) -> Callable[[Any], None]:
    """Return a decorator that registers `generate_code(builder, column, ...)` for `key`."""

    def register(generate_code: Callable[..., Any]) -> None:
        @lower_builtin(key, ColumnPointer, *argument_types)
        def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = [
                _ColumnCode(builder, numba_type, value)
                if isinstance(numba_type, ColumnPointer)
                else value
                for numba_type, value in zip(signature.args, arguments, strict=True)
            ]
            return generate_code(builder, *operands) or context.get_dummy_value()

    return register


def _define_column_function(function: Any, return_type: Any, *argument_types: Any) -> Any:
    """Declare `function` for a column and `argument_types`, and return its decorator.

    `ColumnPointer` among them stands for the type of the first argument.
    """

    @templates.infer_global(function)
    class ColumnTemplate(templates.AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            if not arguments or not isinstance(column := arguments[0], ColumnPointer):
                return None
            others = [column if other is ColumnPointer else other for other in argument_types]
            return return_type(column, *others)

    return _lower_column_operation(function, *argument_types)


@_define_column_function(len, types.int64)
def _get_length(builder: Any, column: _ColumnCode) -> Any:
    return column.load_word(_LENGTH)


@_define_column_function(operator.getitem, types.int64, types.int64)
def _get_item(builder: Any, column: _ColumnCode, index: Any) -> Any:
    return column.load_item(index)


@_define_column_function(operator.setitem, types.none, types.int64, types.int64)
def _set_item(builder: Any, column: _ColumnCode, index: Any, value: Any) -> None:
    column.check_index(index)
    column.store_item(index, value)


@_define_column_function(append_slice, types.none, ColumnPointer, types.int64, types.int64)
def _append_slice(
    builder: Any, column: _ColumnCode, source: _ColumnCode, start: Any, stop: Any
) -> None:
    is_outside = builder.or_(
        builder.icmp_unsigned(">", start, stop),
        builder.icmp_unsigned(">", stop, source.load_word(_LENGTH)),
    )
    _fail_if(builder, is_outside, KernelStatus.INDEX_ERROR)
    count = builder.sub(stop, start)
    target = column.get_item_address(column.add_items(count))
    cgutils.raw_memcpy(builder, target, source.get_item_address(start), count, column.item_size)


@templates.infer_getattr
class _ColumnMethods(templates.AttributeTemplate):
    key = ColumnPointer

    @templates.bound_function("column.append")
    def resolve_append(self, column: Any, arguments: Any, keywords: Any) -> Any:
        return types.none(types.int64)

    @templates.bound_function("column.pop")
    def resolve_pop(self, column: Any, arguments: Any, keywords: Any) -> Any:
        return types.int64()

    @templates.bound_function("column.clear")
    def resolve_clear(self, column: Any, arguments: Any, keywords: Any) -> Any:
        return types.none()


@_lower_column_operation("column.append", types.int64)
def _append_item(builder: Any, column: _ColumnCode, value: Any) -> None:
    column.store_item(column.add_items(_WORD(1)), value)


@_lower_column_operation("column.pop")
def _pop_item(builder: Any, column: _ColumnCode) -> Any:
    last_index = builder.sub(column.load_word(_LENGTH), _WORD(1))
    value = column.load_item(last_index)
    column.store_word(_LENGTH, last_index)
    return value


@_lower_column_operation("column.clear")
def _clear_column(builder: Any, column: _ColumnCode) -> None:
    """Empty a column. Like a list, a large one also releases its memory."""
    column.store_word(_LENGTH, _WORD(0))
    is_large = builder.icmp_unsigned(">", column.load_word(_CAPACITY), _WORD(_MAX_CLEARED_CAPACITY))
    with builder.if_then(is_large, likely=False):
        column.set_capacity(_WORD(_MIN_CAPACITY))


def _define_function(signature: Any, generate_code: Callable[..., Any]) -> Any:
    """Return a key for a function that exists only in compiled code."""

    def function(*arguments: Any) -> None:
        raise TypeError("only compiled kernels can call this function")

    template = templates.make_concrete_template(function.__name__, function, [signature])
    templates.infer_global(function, types.Function(template))
    lower_builtin(function, *signature.args)(generate_code)
    return function


def _define_checked_operator(instruction: str) -> Any:
    """Return an operator that raises OverflowError unless the magnitude of its result is < 2^63.

    Since -2^63 never occurs, negation, `abs` and division need no check.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result, has_overflowed = cgutils.unpack_tuple(
            builder, getattr(builder, instruction)(*arguments), 2
        )
        is_minimum = builder.icmp_signed("==", result, _WORD(-(1 << 63)))
        _fail_if(builder, builder.or_(has_overflowed, is_minimum), KernelStatus.OVERFLOW)
        return result

    return _define_function(types.int64(types.int64, types.int64), generate_code)


add_checked = _define_checked_operator("sadd_with_overflow")
subtract_checked = _define_checked_operator("ssub_with_overflow")
multiply_checked = _define_checked_operator("smul_with_overflow")


def _define_extremum(relation: str) -> Any:
    """Return a function of two or more integers that selects one by `relation`, "<" or ">"."""

    def select_extremum(*arguments: Any) -> None:
        raise TypeError("only compiled kernels can call this function")

    class ExtremumTemplate(templates.AbstractTemplate):
        key = select_extremum

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return types.int64(*[types.int64] * len(arguments))

    @lower_builtin(select_extremum, types.VarArg(types.int64))
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result, *others = arguments
        for other in others:
            result = builder.select(builder.icmp_signed(relation, other, result), other, result)
        return result

    templates.infer_global(select_extremum, types.Function(ExtremumTemplate))
    return select_extremum


# Numba's own versions of these are compiled separately, by its full and slow pipeline.
BUILTINS = {
    "min": _define_extremum("<"),
    "max": _define_extremum(">"),
    "int": _define_function(types.int64(types.int64), lambda *arguments: arguments[-1][0]),
}


def define_subroutine(signature: Any, descriptor: Any) -> Any:
    """Return a function that calls the compiled function with this numba `descriptor`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.call_internal(builder, descriptor, signature, arguments)

    return _define_function(signature, generate_code)


def define_overflow_stub(signature: Any) -> Any:
    """Return a function of `signature` that always raises OverflowError."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _fail_if(builder, cgutils.true_bit, KernelStatus.OVERFLOW)
        return context.get_constant_null(signature.return_type)

    return _define_function(signature, generate_code)
