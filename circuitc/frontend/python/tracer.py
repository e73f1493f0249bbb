"""The state that the signals of one circuit share, and the Python source lines of their gates."""

import linecache
import sys
from types import FrameType
from typing import Any

from circuitc.frontend.python import arrays
from circuitc.frontend.python.signal import Signal
from circuitc.ir.builder import GraphBuilder
from circuitc.ir.port_binding import to_input_number
from circuitc.ir.signal import SymbolicSignal, to_signal
from circuitc.support.errors import CircuitError, InputError, SourceLocation

_LIBRARY_PACKAGES = ("circuitc", "numpy")


class Tracer:
    """The base of the public `Builder`, which is why its members look private."""

    _apply_ufunc = staticmethod(arrays.apply_ufunc)
    _apply_array_function = staticmethod(arrays.apply_array_function)

    def __init__(self) -> None:
        self._graph = GraphBuilder()
        self._records_locations = False
        self._conversion_error: InputError | None = None

    def _prepare_graph(self) -> GraphBuilder:
        """Return the graph builder, whose next nodes belong to the current line of user code."""
        if self._records_locations:
            self._graph.location = find_user_location(sys._getframe(1))
        return self._graph

    def _is_called_by_traced_function(self) -> bool:
        """Return whether user code, directly or through numpy, called the caller of this method."""
        frame = sys._getframe(2)
        while frame.f_back and _get_package_name(frame) == "numpy":
            frame = frame.f_back
        return self._records_locations and is_user_frame(frame)

    def _to_expression(self, value: Any) -> SymbolicSignal:
        if not isinstance(value, Signal):
            return to_signal(to_input_number(value))
        if value._builder is not self:
            raise InputError("this signal belongs to another builder")
        return value._expression

    def _make_conversion_error(self, message: str, hint: str) -> InputError:
        """Return an error, and remember it in case numpy replaces it with one of its own."""
        location = find_user_location(sys._getframe(1))
        self._conversion_error = attach_python_line(InputError(message, hint=hint), location)
        return self._conversion_error


def is_user_frame(frame: FrameType) -> bool:
    return _get_package_name(frame) not in _LIBRARY_PACKAGES


def _get_package_name(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "").partition(".")[0]


def find_user_location(frame: FrameType) -> SourceLocation:
    """Return the current line of the innermost caller of `frame` outside circuitc and numpy."""
    while frame.f_back and not is_user_frame(frame):
        frame = frame.f_back
    return SourceLocation(frame.f_code.co_filename, frame.f_lineno)


def attach_python_line[E: CircuitError](error: E, location: SourceLocation) -> E:
    """Locate `error` at a line of Python source, and return it."""
    error.place = location
    error.excerpt = linecache.getline(location.file, location.line).strip() or None
    return error
