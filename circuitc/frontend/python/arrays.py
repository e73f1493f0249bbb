"""numpy arrays of signals.

Functions that only move elements, such as `roll`, are numpy's own, on arrays of objects. Those that
compute are replaced here. The elements behave as integers that never overflow, or as booleans.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from circuitc.frontend.python.signal import Signal, has_numpy_type, is_boolean_value
from circuitc.ir import gadgets
from circuitc.ir.extrema import build_extremum
from circuitc.ir.integers import selection
from circuitc.ir.port_binding import is_sequence_value
from circuitc.ir.signal import SymbolicSignal, sum_signals
from circuitc.support.errors import InputError

_UNSUPPORTED_FUNCTION_HINT = "express it with arithmetic, comparisons, np.where and circuitc.lookup"


class SignalArray(np.ndarray):
    """An array of objects, each a `Signal` or a number. A signal can be an index into it.

    The stored signals have an unknown type, since `np.array` may copy them into a plain array.
    Indexing and the functions of this module give them numpy's type.
    """

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return apply_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return apply_array_function(function, arguments, options)

    def __bool__(self) -> bool:
        signal = _find_signal(self)
        return super().__bool__() if signal is None else bool(signal)  # The latter raises an error.

    def __getitem__(self, key: Any) -> Any:
        keys = key if type(key) is tuple else (key,)
        if not any(isinstance(item, Signal | SignalArray) for item in keys):
            return _to_numpy_scalar(super().__getitem__(key))
        axis = next(i for i, item in enumerate(keys) if isinstance(item, Signal | SignalArray))
        if axis or any(item is None or item is Ellipsis for item in keys):
            return self._get_inner_item(keys, axis)
        if keys[1:] and isinstance(keys[0], SignalArray):
            return lookup(self, *keys)
        row = lookup(self, keys[0])
        return row[keys[1:]] if keys[1:] else row

    def _get_inner_item(self, keys: tuple[Any, ...], axis: int) -> Any:
        """Index with `keys`, whose first signal is at `axis`."""
        if isinstance(keys[0], int | np.integer):
            return self[keys[0]][keys[1:]]
        rest = keys[:axis] + keys[axis + 1 :]
        if isinstance(keys[axis], SignalArray) or not all(isinstance(k, slice | int) for k in rest):
            raise InputError(
                "this combination of signals and other indices is not supported",
                hint="apply one index at a time, as in xs[i][j]",
            )
        return lookup(np.moveaxis(self, axis, 0), keys[axis])[rest]

    def __setitem__(self, key: Any, value: Any) -> None:
        keys = key if type(key) is tuple else (key,)
        if any(isinstance(item, Signal | SignalArray) for item in keys):
            mask = self._build_mask(keys, np.ndim(_to_object_array(value)))
            mask = mask.reshape(mask.shape + (1,) * (self.ndim - mask.ndim))
            key, value = ..., _apply_where(mask, value, self)
        if self.size:
            value = _convert_elements(value, is_boolean_value(self.flat[0]))
        super().__setitem__(key, value)

    def _build_mask(self, keys: tuple[Any, ...], value_dimensions: int) -> np.ndarray:
        """Return, over the leading axes, the bits of the elements that `keys` select."""
        if len(keys) == 1 and isinstance(keys[0], SignalArray):
            is_mask = all(map(is_boolean_value, keys[0].flat))
            if is_mask and value_dimensions <= self.ndim - keys[0].ndim:
                return keys[0]
        if not all(isinstance(item, Signal | int | np.integer) for item in keys):
            raise InputError(
                "an assignment can select by integer signals, or set one value under a mask",
                hint="compute the whole array instead, as in xs = np.where(mask, new, xs)",
            )
        masks = []
        for index, length in zip(keys, self.shape[: len(keys)], strict=True):
            bits = np.full(length, False, object)
            if isinstance(index, Signal):
                graph = index._builder._prepare_graph()
                decoder = selection.build_index_decoder(graph, index._expression, length)
                for position, bit in decoder.items():
                    bits[position] = _wrap_result(index._builder, bit, True)
            else:
                bits[index] = True
            masks.append(bits.view(SignalArray))
        return reduce(lambda outer, inner: outer[..., None] & inner, masks)

    def astype(self, dtype: Any, *arguments: Any, **options: Any) -> Any:
        """Convert to booleans, or wrap to the range of an integer type, as numpy does."""
        dtype = np.dtype(dtype)
        if dtype.kind == "O":
            return self.copy()
        if dtype.kind == "b":
            return self != 0
        if dtype.kind not in "iu":
            return self + 0
        limits = np.iinfo(dtype)
        return (self - limits.min) % (1 << limits.bits) + limits.min


def _to_object_array(value: Any) -> np.ndarray:
    return np.asarray(value, dtype=object)


def _find_signal(*values: Any) -> Signal | None:
    elements = (element for value in values for element in _to_object_array(value).flat)
    return next((element for element in elements if isinstance(element, Signal)), None)


def _wrap_arrays(result: Any) -> Any:
    """View the arrays in `result` as `SignalArray`s, and unwrap one without dimensions."""
    if type(result) in (list, tuple):
        return type(result)(map(_wrap_arrays, result))
    if not isinstance(result, np.ndarray) or result.dtype != object:
        return result
    if not result.ndim:
        return _to_numpy_scalar(result.item())
    elements = result.view(np.ndarray).flat
    for index, element in enumerate(result.flat):
        if isinstance(element, Signal) and element._is_numpy is not None:
            elements[index] = _copy_signal(element, element._is_boolean, None)
    return result.view(SignalArray)


def _copy_signal(signal: Signal, is_boolean: bool, is_numpy: bool | None) -> Signal:
    return Signal(signal._builder, signal._expression, is_boolean=is_boolean, is_numpy=is_numpy)


def _to_numpy_scalar(item: Any) -> Any:
    """Return an element of a `SignalArray` with numpy's type. Any other `item` is unchanged."""
    if isinstance(item, Signal):
        return _copy_signal(item, item._is_boolean, True)
    return np.bool_(item) if isinstance(item, bool) else item


def _wrap_result(builder: Any, expression: SymbolicSignal, is_boolean: bool = False) -> Signal:
    return Signal(builder, expression, is_boolean=is_boolean, is_numpy=True)


def _to_signal_array(builder: Any, value: Any) -> np.ndarray:
    """Return `value` as a plain array of objects that are all signals with numpy's semantics."""
    array = _to_object_array(value)
    is_boolean = all(map(is_boolean_value, array.flat))

    def convert_element(element: Any) -> Signal:
        return _wrap_result(builder, builder._to_expression(element), is_boolean)

    return _to_object_array(np.frompyfunc(convert_element, 1, 1)(array))


def _convert_elements(value: Any, is_boolean: bool) -> Any:
    """Return `value` with the type of its elements changed to boolean, or else from boolean."""

    def convert_element(element: Any) -> Any:
        if not isinstance(element, Signal):
            return np.not_equal(element, 0) if is_boolean else element + 0
        if is_boolean and not element._is_boolean:
            element = element != 0
        return _copy_signal(element, is_boolean, None)

    return np.frompyfunc(convert_element, 1, 1)(_to_object_array(value))


def _to_numeric_array(value: Any) -> np.ndarray:
    """Return an array that holds no signal with a numeric type."""
    return np.array(_to_object_array(value).tolist())


def _combine_extremum(select: Callable[..., Any], elements: Sequence[Signal]) -> Signal:
    builder, expressions = elements[0]._builder, [element._expression for element in elements]
    if all(map(is_boolean_value, elements)):
        return _combine_bits(gadgets.build_or if select is max else gadgets.build_and, elements)
    return _wrap_result(builder, build_extremum(builder._prepare_graph(), expressions, select))


def _combine_bits(gadget: Callable[..., SymbolicSignal], elements: Sequence[Signal]) -> Signal:
    builder = elements[0]._builder
    graph = builder._prepare_graph()
    bits = [selection.build_truth_value(graph, element._expression) for element in elements]
    return _wrap_result(builder, gadget(graph, bits).with_bit_flag(), True)


def _add_elements(elements: Sequence[Signal]) -> Signal:
    return _wrap_result(elements[0]._builder, sum_signals(e._expression for e in elements))


# The ufuncs whose reductions take all elements at once, which keeps them shallow.
_COMBINING_UFUNCS: dict[str, Callable[[Sequence[Signal]], Signal]] = {
    "maximum": partial(_combine_extremum, max),
    "minimum": partial(_combine_extremum, min),
    "logical_and": partial(_combine_bits, gadgets.build_and),
    "logical_or": partial(_combine_bits, gadgets.build_or),
    "logical_xor": partial(_combine_bits, gadgets.build_xor),
}
_ELEMENT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "divmod": divmod,
    "power": operator.pow,
    "square": lambda x: x * x,
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": abs,
    "sign": lambda x: 1 * (x > 0) - (x < 0),
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "logical_not": lambda x: ~_combine_bits(gadgets.build_or, [x]),
    "clip": lambda x, lo, hi: _combine_extremum(min, [_combine_extremum(max, [x, lo]), hi]),
    **{name: lambda *pair, f=combine: f(pair) for name, combine in _COMBINING_UFUNCS.items()},
}


def apply_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]
) -> Any:
    """Implement `__array_ufunc__` for signals and arrays of them."""
    (destination, *_), name = options.pop("out", (None,)), ufunc.__name__
    if destination is not None and destination.dtype != object:
        raise InputError(
            f"an array of {destination.dtype} cannot store signals",
            hint="write a = a + b instead of a += b, or create it with np.zeros_like(signals)",
        )
    is_supported = method in ("__call__", "reduce", "accumulate", "outer") and (
        name in _ELEMENT_FUNCTIONS or name == "matmul"
    )
    if (signal := _find_signal(*inputs)) is None:
        result = getattr(ufunc, method)(*map(_to_numeric_array, inputs), **options)
        result = result.astype(object) if isinstance(result, np.ndarray) else result
    elif not is_supported or options.pop("where", True) is not True:
        called = name if method == "__call__" else f"{name}.{method}"
        raise InputError(
            f"np.{called} cannot be applied to signals" + (" with where=" if is_supported else ""),
            hint=_UNSUPPORTED_FUNCTION_HINT,
        )
    else:
        operands = [_to_signal_array(signal._builder, value) for value in inputs]
        dtype = options.pop("dtype", None)
        result = _compute_ufunc(ufunc, method, operands, options)
        if dtype is not None:
            result = _to_object_array(result).view(SignalArray)[None].astype(dtype)[0]
    if destination is None:
        return _wrap_arrays(result)
    destination[...] = result
    return destination


def _compute_ufunc(
    ufunc: np.ufunc, method: str, operands: list[np.ndarray], options: dict[str, Any]
) -> Any:
    name = ufunc.__name__
    if name == "matmul":
        return np.matmul(*operands, **options)
    if name == "add" and method in ("reduce", "accumulate"):
        operands = [_to_object_array(operands[0] + 0)]  # A sum counts booleans.
    combine = _add_elements if name == "add" else _COMBINING_UFUNCS.get(name)
    if method == "reduce" and combine:
        return _reduce_axes(combine, operands[0], **options)
    function: Any = np.frompyfunc(_ELEMENT_FUNCTIONS[name], ufunc.nin, ufunc.nout, identity=None)
    return getattr(function, method)(*operands, **options)


def _reduce_axes(
    combine: Callable[[Sequence[Signal]], Signal],
    array: np.ndarray,
    axis: Any = 0,
    keepdims: bool = False,
    initial: Any = None,
) -> np.ndarray:
    """Apply `combine` to the elements along `axis`, which is an integer, a tuple or None."""
    all_axes = range(array.ndim)
    axes = np.lib.array_utils.normalize_axis_tuple(all_axes if axis is None else axis, array.ndim)
    extra = [] if initial is None else [_to_signal_array(array.flat[0]._builder, initial).item()]
    moved = np.moveaxis(array, axes, range(-len(axes), 0))
    result = np.empty(moved.shape[: array.ndim - len(axes)], object)
    for index in np.ndindex(result.shape):
        result[index] = combine([*moved[(*index, ...)].flat, *extra])
    return np.expand_dims(result, axes) if keepdims else result


def _select_element(condition: Signal, a: Signal, b: Signal) -> Signal:
    builder = condition._builder
    graph = builder._prepare_graph()
    bit = selection.build_truth_value(graph, condition._expression)
    result = selection.build_selection(graph, bit, a._expression, b._expression)
    return _wrap_result(builder, result, a._is_boolean and b._is_boolean)


def _apply_where(condition: Any, *choices: Any) -> Any:
    if (signal := _find_signal(condition, *choices)) is None:
        result = np.where(_to_numeric_array(condition), *map(_to_object_array, choices))
        return _wrap_arrays(result)
    if len(choices) != 2:
        raise InputError(
            "the number of true elements is not known until the circuit runs",
            hint="give both alternatives, as in np.where(c, a, b)",
        )
    operands = [_to_signal_array(signal._builder, value) for value in (condition, *choices)]
    return _wrap_arrays(np.frompyfunc(_select_element, 3, 1)(*operands))


def _apply_take(a: Any, indices: Any, axis: int | None = None) -> Any:
    if not axis:
        return lookup(a.ravel() if axis is None else a, indices)
    return a[(*[slice(None)] * (axis % a.ndim), indices)]


def _apply_take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr, indices = _to_object_array(arr), _to_object_array(indices)
    if axis is None:
        arr, axis = arr.ravel(), 0
    if arr.ndim != indices.ndim:
        raise InputError(f"the array has {arr.ndim} dimensions, but its indices {indices.ndim}")
    # The other axes are selected first, so that each signal selects among numbers and not rows.
    rows, indices = np.moveaxis(arr, axis, -1), np.moveaxis(indices, axis, -1)
    grid = np.indices((*rows.shape[:-1], 1), sparse=True)[:-1]
    return np.moveaxis(lookup(rows, *grid, indices), -1, axis)


def _apply_select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _apply_where(condition, choice, default)
    return default


def _apply_diff(a: Any, n: int = 1, axis: int = -1, **ends: Any) -> Any:
    """Implement `np.diff`, which on booleans is an XOR. `ends` has `prepend` and `append`."""
    integer_ends = {key: _to_object_array(_convert_elements(ends[key], False)) for key in ends}
    result = _wrap_arrays(np.diff(_convert_elements(a, False), n, axis, **integer_ends))
    arrays = map(_to_object_array, (a, *ends.values()))
    is_boolean = all(is_boolean_value(element) for array in arrays for element in array.flat)
    return result % 2 != 0 if is_boolean else result


_ARRAY_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.diff: _apply_diff,
    np.where: _apply_where,
    np.select: _apply_select,
    np.take: _apply_take,
    np.take_along_axis: _apply_take_along_axis,
    np.count_nonzero: lambda a, **options: np.sum(a != 0, **options),
    np.array_equal: lambda a1, a2: np.shape(a1) == np.shape(a2) and np.all(np.equal(a1, a2)),
}


def apply_array_function(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """Implement `__array_function__` for signals and arrays of them."""
    if function in _ARRAY_FUNCTIONS:
        return _ARRAY_FUNCTIONS[function](*arguments, **options)
    if function in (np.zeros_like, np.ones_like, np.empty_like):
        # The elements have the requested type, but the array must be able to store signals.
        is_boolean = all(map(is_boolean_value, _to_object_array(arguments[0]).flat))
        prototype = np.zeros(np.shape(arguments[0]), bool if is_boolean else int)
        return _wrap_arrays(function(prototype, *arguments[1:], **options).astype(object))
    if arguments and (isinstance(arguments[0], Signal) or function in (np.sum, np.any, np.all)):
        arguments = [_to_object_array(arguments[0]).view(SignalArray), *arguments[1:]]
    try:
        result = function._implementation(*arguments, **options)
    except (AttributeError, IndexError, TypeError) as error:
        raise InputError(
            f"np.{function.__name__} cannot be applied to these signals: {error}",
            hint=_UNSUPPORTED_FUNCTION_HINT,
        ) from error
    if isinstance(result, np.ndarray) and len(set(map(is_boolean_value, result.flat))) > 1:
        # Joining booleans and integers gives integers, but padding keeps the type.
        is_boolean = function is np.pad and is_boolean_value(arguments[0].flat[0])
        result = _convert_elements(result, is_boolean)
    return _wrap_arrays(result)


def lookup(values: Any, *indices: Any) -> Any:
    """Return `values[i][j]…` for `indices` i, j, …, which may be integer signals.

    Python cannot index a list or a plain numpy array with a signal. This function can, and also
    works on numbers. An array of indices gives an array of results.
    """
    if any(map(is_sequence_value, indices)):
        index_arrays = np.broadcast_arrays(*map(_to_object_array, indices))
        rows = zip(*(array.flat for array in index_arrays), strict=True)
        if any(map(is_boolean_value, index_arrays[0].flat)):
            raise InputError(
                "a mask selects a number of elements that is not known until the circuit runs",
                hint="use np.where(mask, xs, 0), or convert the mask with astype(int)",
            )
        result = _to_object_array([lookup(values, *row) for row in rows])
        result = result.reshape(index_arrays[0].shape + result.shape[1:])
        return _to_numeric_array(result) if _find_signal(result) is None else _wrap_arrays(result)
    for index in indices:
        values = _select_item(values, index) if isinstance(index, Signal) else values[index]
    return values


def _select_item(values: Any, index: Signal) -> Any:
    """Return values[index] for a sequence of numbers, of signals, or of sequences of one shape."""
    builder, table = index._builder, _to_object_array(list(values))
    graph = builder._prepare_graph()
    positions = selection.require_index_range(graph, index._expression, len(table))
    result = np.empty(table.shape[1:], object)
    for key in np.ndindex(result.shape):
        items = [table[position, *key] for position in positions]
        expressions = list(map(builder._to_expression, items))
        item = selection.build_indexed_selection(graph, index._expression, expressions)
        is_boolean = all(map(is_boolean_value, items))
        result[key] = Signal(builder, item, is_boolean=is_boolean, is_numpy=has_numpy_type(*items))
    return _wrap_arrays(result) if isinstance(values, np.ndarray) else result.tolist()
