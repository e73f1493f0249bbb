"""The public `Signal`, whose operators build gates."""

import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from circuitc.arithmetic import abbreviate_number, divide_exactly
from circuitc.ir.extrema import build_absolute_value
from circuitc.ir.integers import operators
from circuitc.ir.signal import SymbolicSignal
from circuitc.support.errors import InputError

_NUMPY_BOOLEAN_OPERATORS = {"+": "|", "*": "&"}
# The modules of numpy's `sum`, `cumsum`, `mean` and `trace`, which count booleans.
_NUMPY_SUMMING_MODULES = ("numpy._core._methods", "numpy._core.fromnumeric")


def _define_operator(symbol: str, is_reflected: bool = False) -> Callable[[Signal, Any], Signal]:
    def apply(self: Signal, other: Any) -> Signal:
        if isinstance(other, np.ndarray) and other.ndim:
            return NotImplemented  # The array applies the operator to each element.
        left, right = (other, self) if is_reflected else (self, other)
        if symbol in ("+", "-") and _is_ambiguous_boolean_pair(left, right):
            if sys._getframe(1).f_globals.get("__name__") not in _NUMPY_SUMMING_MODULES:
                raise _make_ambiguity_error(symbol)
            left = left + 0
        return apply_operator(self._builder, symbol, left, right)

    return apply


class Signal:
    """A value in a circuit that is being built.

    `+`, `-`, and `*` or `/` by a number cost nothing. `>=`, `>`, `<=`, `<`, `==` and `!=` make
    threshold gates. On integer signals, `*`, `//`, `%`, `**`, `<<`, `>>`, `&`, `|`, `^` and `~`
    mean what they do on Python's integers. numpy's functions accept signals too.
    """

    def __init__(
        self,
        builder: Any,
        expression: SymbolicSignal,
        *,
        is_boolean: bool = False,
        is_numpy: bool | None = False,
    ) -> None:
        self._builder = builder
        self._expression = expression
        # The type that the value has when the same code runs on numbers. It matters because `~`,
        # `+` and `*` are logical operators on numpy's booleans, and arithmetic on Python's.
        # `is_numpy` is None for an element of an array, and for what is computed from one. A plain
        # array of objects applies the operators of its elements, and hides its own type from them.
        self._is_boolean = is_boolean
        self._is_numpy = is_numpy

    @property
    def builder(self) -> Any:
        """The `Builder` that this signal belongs to, also in a function that is being traced."""
        return self._builder

    @property
    def __array_interface__(self) -> NoReturn:
        """Record that `np.array` or the like, which looks up this name, stores the signal."""
        if self._builder._is_called_by_traced_function():
            self._is_numpy = None
        raise AttributeError("a signal has no array interface")

    def __repr__(self) -> str:
        # A sum is not listed term by term, since flattening it would change the builder's state.
        expression = self._expression
        if expression.base is None:
            return f"<Signal: {abbreviate_number(expression.offset)}>"
        text = "(sum)"
        if isinstance(expression.base, int):
            text = self._builder._graph.nodes[expression.base].label or f"node {expression.base}"
        if expression.scale != 1:
            text = f"({abbreviate_number(expression.scale)}) * {text}"
        if expression.offset:
            text += f" + ({abbreviate_number(expression.offset)})"
        return f"<Signal: {text}, a bit>" if expression.is_bit else f"<Signal: {text}>"

    __add__, __radd__ = _define_operator("+"), _define_operator("+", True)
    __sub__, __rsub__ = _define_operator("-"), _define_operator("-", True)
    __mul__, __rmul__ = _define_operator("*"), _define_operator("*", True)
    __truediv__, __rtruediv__ = _define_operator("/"), _define_operator("/", True)
    __floordiv__, __rfloordiv__ = _define_operator("//"), _define_operator("//", True)
    __mod__, __rmod__ = _define_operator("%"), _define_operator("%", True)
    __pow__, __rpow__ = _define_operator("**"), _define_operator("**", True)
    __lshift__, __rlshift__ = _define_operator("<<"), _define_operator("<<", True)
    __rshift__, __rrshift__ = _define_operator(">>"), _define_operator(">>", True)
    __and__, __rand__ = _define_operator("&"), _define_operator("&", True)
    __or__, __ror__ = _define_operator("|"), _define_operator("|", True)
    __xor__, __rxor__ = _define_operator("^"), _define_operator("^", True)
    __lt__, __le__ = _define_operator("<"), _define_operator("<=")
    __gt__, __ge__ = _define_operator(">"), _define_operator(">=")
    __eq__, __ne__ = _define_operator("=="), _define_operator("!=")  # type: ignore[assignment]

    def __divmod__(self, divisor: Any) -> tuple[Signal, Signal]:
        return self // divisor, self % divisor

    def __rdivmod__(self, dividend: Any) -> tuple[Signal, Signal]:
        return dividend // self, dividend % self

    def __pos__(self) -> Signal:
        return self

    def __neg__(self) -> Signal:
        return Signal(self._builder, -self._expression, is_numpy=self._is_numpy)

    def __abs__(self) -> Signal:
        if self._expression.is_bit:
            return self
        result = build_absolute_value(self._builder._prepare_graph(), self._expression)
        return Signal(self._builder, result, is_numpy=self._is_numpy)

    def __invert__(self) -> Signal:
        if self._is_numpy is None and self._is_boolean:
            raise _make_ambiguity_error("~")
        if self._is_numpy and self._is_boolean:
            return self ^ True
        result = operators.build_inversion(self._builder._prepare_graph(), self._expression)
        return Signal(self._builder, result, is_numpy=self._is_numpy)

    def __bool__(self) -> NoReturn:
        raise self._builder._make_conversion_error(
            "a signal has no value until the circuit runs, so it cannot be a Python condition",
            "write np.where(c, a, b) for if, & for and, | for or, c == 0 for not, np.maximum for"
            " max and np.minimum for min; a Builder also has all, any, not_, min and max",
        )

    def __index__(self) -> NoReturn:
        raise self._builder._make_conversion_error(
            "a signal has no value until the circuit runs, so it cannot be a Python number",
            "for values[i], write circuitc.lookup(values, i); to store signals in an array, create"
            " it with np.zeros_like(signals) or np.stack; int() is not needed",
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return self._builder._apply_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return self._builder._apply_array_function(function, arguments, options)


def is_boolean_value(value: Any) -> bool:
    return value._is_boolean if isinstance(value, Signal) else isinstance(value, bool | np.bool_)


def has_numpy_type(*values: Any) -> bool | None:
    """Return whether one of `values` has a numpy type, or None if the type of one is unknown."""
    flags = [x._is_numpy if isinstance(x, Signal) else isinstance(x, np.generic) for x in values]
    return None if None in flags else any(flags)


def _is_ambiguous_boolean_pair(left: Any, right: Any) -> bool:
    is_boolean = is_boolean_value(left) and is_boolean_value(right)
    return is_boolean and has_numpy_type(left, right) is None


def _make_ambiguity_error(symbol: str) -> InputError:
    return InputError(
        f"'{symbol}' is logical on numpy's booleans and arithmetic on Python's, and the type of"
        " this comparison is unknown because it went through a plain numpy array",
        hint="collect signals with np.stack instead of np.array, and keep them in that array;"
        " or write c == 0 for not, c | d for or, and 1 * c for an integer",
    )


def apply_operator(builder: Any, symbol: str, left: Any, right: Any) -> Signal:
    """Return `left symbol right`, where each operand is a number or a signal of `builder`."""
    a, b = builder._to_expression(left), builder._to_expression(right)
    is_numpy = has_numpy_type(left, right)
    is_boolean = is_boolean_value(left) and is_boolean_value(right)
    if is_boolean and is_numpy is not False:
        symbol = _NUMPY_BOOLEAN_OPERATORS.get(symbol, symbol)
    is_boolean = is_boolean and symbol in ("&", "|", "^")
    if symbol in ("+", "-"):
        result = a + b if symbol == "+" else a - b
    elif symbol == "*" and (a.base is None or b.base is None):
        result = a * b.offset if b.base is None else b * a.offset
    elif symbol == "/":
        if b.base is not None:
            raise InputError("'/' cannot divide by a signal", hint="for integers, write '//'")
        result = a * divide_exactly(1, b.offset)
    elif symbol in operators.COMPARISON_OPERATORS:
        result, is_boolean = operators.build_relation(builder._prepare_graph(), a, symbol, b), True
    else:
        result = operators.build_integer_operation(builder._prepare_graph(), symbol, a, b)
    return Signal(builder, result, is_boolean=is_boolean, is_numpy=is_numpy)
