"""The entry point of the front end: elaborates a program into a graph."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from circuitc.arithmetic import Number, to_exact_number
from circuitc.frontend.language.elaborator import BinaryGates, CallScope, Elaborator
from circuitc.frontend.language.expressions import STANDARD_LIBRARY_PATH
from circuitc.frontend.language.lexer import END_OF_STATEMENT, SourceText, SourceToken
from circuitc.frontend.language.module_cache import (
    NO_EXTERNAL_FORMATS,
    ExternalFormats,
    ModuleCache,
)
from circuitc.frontend.language.module_runner import ModuleRunner
from circuitc.frontend.language.parser import find_parameter_names
from circuitc.frontend.language.values import (
    Frame,
    Value,
)
from circuitc.ir.builder import GraphBuilder
from circuitc.ir.graph import Graph
from circuitc.ir.recorded_debug_info import RecordedDebugInfo
from circuitc.ir.signal_names import NameRecorder, PreservingNameRecorder
from circuitc.support.errors import (
    CircuitError,
    InputError,
    LimitError,
    SourceError,
    SourceLocation,
    format_name_list,
    suggest_name,
)
from circuitc.support.garbage_collection import pause_gc
from circuitc.support.limits import check_limit, get_limit

_PYTHON_FRAMES_PER_LEVEL = 100
# This memory is never written. It is released after a MemoryError, so the error can be reported.
_RESERVE_BYTES = 1 << 24


def elaborate_program(
    text: str,
    *,
    file: str,
    params: Mapping[str, Number],
    formats: ExternalFormats = NO_EXTERNAL_FORMATS,
) -> Graph:
    """Run the program `text` with the parameter values `params`, and return its graph.

    `file` names the program in errors, and paths in the program are relative to it. `formats` reads
    the subcircuits that are not .circ files.
    """
    source = SourceText.from_text(text, file)
    return _elaborate_source(
        source,
        _validate_params(source, params),
        ModuleCache(formats, Path(file), _elaborate_source),
    )


def _elaborate_source(
    source: SourceText,
    parameters: Frame,
    module_cache: ModuleCache,
    caller: Elaborator | None = None,
) -> Graph:
    """Elaborate `source`, and attach a function that can elaborate it again for debugging."""
    graph, debug_info = _run_program(source, parameters, module_cache, NameRecorder(), caller)
    if debug_info is None:
        return graph
    return graph.with_metadata(
        reelaborate=partial(_reelaborate_source, source, parameters, module_cache, debug_info)
    )


def _reelaborate_source(
    source: SourceText, parameters: Frame, module_cache: ModuleCache, debug_info: RecordedDebugInfo
) -> Graph:
    """Elaborate `source` again, with a node for every signal that `debug_info` names."""
    recorder = PreservingNameRecorder(debug_info.get_label_assignment())
    return _run_program(source, parameters, module_cache, recorder, None)[0]


def _run_program(
    source: SourceText,
    parameters: Frame,
    module_cache: ModuleCache,
    name_recorder: NameRecorder,
    caller: Elaborator | None,
) -> tuple[Graph, RecordedDebugInfo | None]:
    """Run `source`, and return its graph and its names, if it has any.

    A subcircuit shares the step budget of its `caller`.
    """
    file = source.file
    elaborator = Elaborator(
        SourceToken(END_OF_STATEMENT, "", source, 0, 1), module_cache, name_recorder
    )
    elaborator.remaining_steps = (caller or elaborator).remaining_steps
    with pause_gc(), guard_elaboration(elaborator):
        main = ModuleRunner(elaborator, source, parameters, {Path(file).resolve(): None})
        main.run_statements()
        if not main.has_outputs:
            raise SourceError(
                "the program has no output",
                SourceLocation(file),
                hint="add one, as in: output y = ...",
            )
        if caller:
            caller.remaining_steps = min(caller.remaining_steps, elaborator.remaining_steps)
        # Closures keep the elaborator in a reference cycle, so release its tables explicitly.
        elaborator.binary_gates = BinaryGates({}, {})
        graph = elaborator.builder.build_graph(is_final=True)
        debug_info = elaborator.builder.debug_info
        elaborator.builder = GraphBuilder()
        return graph, debug_info


def _validate_params(source: SourceText, params: Mapping[str, Number]) -> Frame:
    """Check that `source` declares each of `params`, and convert the values to exact numbers."""
    declared = sorted(find_parameter_names(source.text, file=source.file)) if params else []
    for name in params:
        if name not in declared:
            raise InputError(
                f"there is no parameter '{name}'",
                SourceLocation(source.file),
                hint=suggest_name(name, declared)
                or f"its parameters: {format_name_list(declared)}",
            )
    return {name: _to_exact_value(value, 1) for name, value in params.items()}


def _to_exact_value(value: Any, depth: int) -> Value:
    if not isinstance(value, list | tuple | range):
        return to_exact_number(value)
    check_limit("depth", depth, "a parameter")
    return [_to_exact_value(item, depth + 1) for item in value]


def _move_error_to_library_call(elaborator: Elaborator, error: CircuitError) -> list[str]:
    """If `error` is in the standard library, locate it at the innermost call from another file.

    Then leave the scope of that call, and return the backtrace entry that replaces it.
    """
    location, scope = error.place, elaborator.scope
    while location and location.file == STANDARD_LIBRARY_PATH.name and scope.parent:
        if isinstance(scope, CallScope) and scope.call_token.source.file != location.file:
            scope.call_token.attach_location(error)
            elaborator.scope = scope.parent
            return [f"in {scope.format_call()}, at {location}"]
        scope = scope.parent
    return []


@contextmanager
def guard_elaboration(elaborator: Elaborator) -> Iterator[None]:
    """Raise the recursion limit, and give each error a source location and a backtrace.

    Closures call one another without using the C stack, so a high recursion limit is safe.
    """
    old_recursion_limit = sys.getrecursionlimit()
    sys.setrecursionlimit(
        min(old_recursion_limit + _PYTHON_FRAMES_PER_LEVEL * get_limit("depth"), 1 << 30)
    )
    reserve = bytes(_RESERVE_BYTES)
    try:
        try:
            yield
        except MemoryError:
            del reserve
            raise LimitError(
                f"the machine's memory ran out at {len(elaborator.builder.nodes):,} nodes",
                hint="see if a loop or a recursion is longer than was meant",
            ) from None
        except RecursionError:
            hint = "split the expression over several assignments"
            raise LimitError("this is nested too deeply", hint=hint) from None
    except CircuitError as error:
        if error.excerpt is None and (error.place is None or error.place.line):
            elaborator.current_token.attach_location(error)
        library_calls = _move_error_to_library_call(elaborator, error)
        error.trail[:0] = library_calls + elaborator.format_backtrace()
        raise error from None
    finally:
        sys.setrecursionlimit(old_recursion_limit)
