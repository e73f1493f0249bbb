"""Adds bounds checks to selects of arrays and parameters, which Yosys does not check.

A simulator reads x from an out-of-range select and ignores an out-of-range write. Yosys accesses
another word of an array, and gives a parameter's missing bits a constant without a warning.
"""

import re
from collections.abc import Iterable, Iterator

from circuitc.formats.verilog.constant_expressions import ConstantExpressions
from circuitc.formats.verilog.declarations import (
    VARIABLE_KEYWORDS,
    RangeBounds,
    Scope,
    find_parameter_scopes,
    find_range_colon,
    find_scopes,
    find_selects,
    get_visible_names,
)
from circuitc.formats.verilog.tokens import CASE_KEYWORDS, TokenSpan, VerilogTokens, is_identifier
from circuitc.support.errors import SourceError

# Starts the name of the undriven wire that an out-of-range read selects.
OUT_OF_RANGE_PREFIX = "circuitc:out_of_range:"

_SIZE_QUERIES = ("$bits", "$size", "$left", "$right", "$low", "$high", "$dimensions", "$increment")
_ASSIGNMENT_OPERATOR = re.compile(r"([-+*/%&|^]|<{1,3}|>{2,3})?=")


def guard_reads(
    tokens: VerilogTokens,
    start: int,
    end: int,
    input_connections: Iterable[TokenSpan],
    real_names: set[str],
) -> int | None:
    """Make each out-of-range read of an array or a parameter in a module read an undriven wire.

    `input_connections` has the expressions on the input ports of the module's instances and task
    calls. `real_names` has the real parameters, for which the check for x is invalid. Return the
    token index of a read that cannot be guarded, and may thus put a constant x into the logic.
    """
    scopes = find_scopes(tokens, start, end)
    parameter_scopes = find_parameter_scopes(tokens, start, end)
    parameter_names = {name for _, parameters in parameter_scopes for name in parameters}
    array_names = {name for _, signals in scopes for name in signals if signals[name]}
    if not parameter_names and not array_names and "::" not in tokens.lexemes[start:end]:
        return None
    constants = ConstantExpressions(tokens, start, end, parameter_names)
    constants.guard_unknown_values()
    constant_indices, maybe_unknown = constants.indices, constants.derived_parameters - real_names
    for index in sorted(_find_operands(tokens, start, end, input_connections)):
        name, selects = tokens[index], find_selects(tokens, index)
        if tokens[index + 1] in ("'", ".", "::") or not is_identifier(name):
            continue
        signals = get_visible_names(scopes, index)
        parameters = get_visible_names(parameter_scopes, index)
        first, last, checks = index, selects[-1][1] + 1 if selects else index, []
        has_variable_index = any(lexeme in signals for lexeme in tokens.lexemes[index + 1 : last])
        if tokens[index - 1] == ".":
            declarations = [arrays[name] for _, arrays in scopes if arrays.get(name)]
            if declarations and selects:
                if has_variable_index or any(other != declarations[0] for other in declarations):
                    raise SourceError(
                        f"this index of the array '{name}' cannot be checked outside its block",
                        tokens.get_location(index),
                        hint="declare the array in the module",
                    )
                first = _find_path_start(tokens, index)
                checks = _format_array_checks(tokens, selects, declarations[0])
        elif tokens[index - 1] == "::":
            if selects and not has_variable_index and index not in constant_indices:
                first = index - 2
                checks = [f"(^{tokens.join_tokens(first, last)}) !== 1'bx"]
        elif name in signals:
            checks = _format_array_checks(tokens, selects, signals[name])
        elif name in parameters and index not in constant_indices:
            if len(parameters[name]) == len(selects) == 1:
                checks = _format_vector_checks(tokens, selects[0], parameters[name][0])
            if name in maybe_unknown:
                checks.append(f"(^{name} ) !== 1'bx")
        if checks:
            wire = f"\\{OUT_OF_RANGE_PREFIX}{index} "
            # With the operand's width, and signed, so that the conditional has the operand's type.
            unknown = f"$signed({{$bits({{{tokens.join_tokens(first, last)}}}){{{wire}}}}})"
            tokens.wrap_tokens(first, last, f"({' && '.join(checks)} ?", f": {unknown})")
            tokens.wrap_tokens(end, end, f"wire {wire};", "")
    return constants.find_unguarded_read()


def _find_path_start(tokens: VerilogTokens, index: int) -> int:
    """Return the first token of the hierarchical name, such as `g[1].t`, that ends at `index`."""
    while tokens[index - 1] == ".":
        index -= 2
        if tokens[index] == "]":
            closing = index
            while tokens[index] != "[" or tokens.find_closing_token(index) != closing:
                index -= 1
            index -= 1
    return index


def _find_operands(
    tokens: VerilogTokens, start: int, end: int, input_connections: Iterable[TokenSpan]
) -> set[int]:
    """Return the indices of the tokens in a module that belong to an evaluated expression."""
    operands = {index for first, last in input_connections for index in range(first, last + 1)}
    unevaluated: set[int] = set()
    for index in range(start, end):
        lexeme = tokens.lexemes[index]
        if lexeme in _SIZE_QUERIES:
            unevaluated.update(range(index, tokens.find_closing_token(index + 1)))
        elif _ASSIGNMENT_OPERATOR.fullmatch(lexeme):
            terminators = (
                k for k in tokens.iterate_top_level(index, end) if tokens[k] in (";", ",", ")")
            )
            operands.update(range(index, next(terminators, index)))
        elif lexeme in ("if", "#", *CASE_KEYWORDS):
            operands.update(range(index, tokens.find_closing_token(index + 1)))
        elif lexeme == "[":
            operands.update(range(index, tokens.find_closing_token(index)))
    return operands - unevaluated


def _format_array_checks(
    tokens: VerilogTokens, selects: list[TokenSpan], dimensions: list[RangeBounds]
) -> list[str]:
    """Return a bounds check for each dimension, or none unless `selects` address one word."""
    word_selects = selects[: len(dimensions)]
    if len(word_selects) < len(dimensions):
        return []
    if any(find_range_colon(tokens, first, last) <= last for first, last in word_selects):
        return []
    return [
        _format_bounds_check(_format_signed_index(tokens.join_tokens(*select)), bounds)
        for select, bounds in zip(word_selects, dimensions, strict=True)
    ]


def _format_vector_checks(
    tokens: VerilogTokens, select: TokenSpan, bounds: RangeBounds
) -> list[str]:
    """Return the bounds checks for a bit-select, or for both ends of a part-select."""
    first, last = select
    colon = find_range_colon(tokens, first, last)
    base = _format_signed_index(tokens.join_tokens(first, colon - 1))
    ends = [base]
    if colon <= last:
        right = _format_signed_index(tokens.join_tokens(colon + 1, last))
        other_ends = {":": right, "+:": f"({base} + {right} - 1)", "-:": f"({base} - {right} + 1)"}
        ends.append(other_ends[tokens[colon]])
    return [_format_bounds_check(index, bounds) for index in ends]


def guard_writes(tokens: VerilogTokens, first: int, last: int, scopes: list[Scope]) -> list[str]:
    """Rewrite the variable indices of the assignment targets between `first` and `last`.

    Each index becomes a signed number of its own width, and is checked against its array's bounds.
    Otherwise Yosys widens `~s` before it inverts, loses bit 0 of `y[0 -: 2]`, and redirects an
    out-of-range write to another word. Returns the vectors with an indexed part-select as a target.
    """
    sliced_vectors = []
    for name_index, semicolon in _iterate_assignments(tokens, first, last):
        name, checks = tokens[name_index], []
        dimensions = get_visible_names(scopes, name_index).get(name, [])
        for dimension, (select_first, select_last) in enumerate(find_selects(tokens, name_index)):
            colon = find_range_colon(tokens, select_first, select_last)
            is_variable = any(map(is_identifier, tokens.lexemes[select_first:colon]))
            if tokens[colon] == ":" or not is_variable:
                continue
            index_text = _format_signed_index(tokens.pop_wrapped_text(select_first, colon - 1))
            tokens.replace_tokens(select_first, colon - 1, index_text)
            if colon <= select_last and dimension == 0:
                sliced_vectors.append(name)
            if dimension < len(dimensions):
                checks.append(_format_bounds_check(index_text, dimensions[dimension]))
        if checks:
            tokens.wrap_tokens(name_index, semicolon, f"begin if ({' && '.join(checks)})", "end")
    return sliced_vectors


def _iterate_assignments(tokens: VerilogTokens, first: int, last: int) -> Iterator[TokenSpan]:
    """Yield the index of the target's name, and of the semicolon, for each assignment statement."""
    semicolon = first
    for index in tokens.iterate_top_level(first, last):
        selects = find_selects(tokens, index) if is_identifier(tokens[index]) else []
        operator_index = selects[-1][1] + 2 if selects else index + 1
        if index < semicolon or not _ASSIGNMENT_OPERATOR.fullmatch(tokens[operator_index]):
            continue
        semicolon = tokens.find_token(";", operator_index)
        is_declaration_or_field = tokens[index - 1] in ("]", ",", ".", *VARIABLE_KEYWORDS)
        if not is_declaration_or_field:
            yield index, semicolon


def _format_signed_index(expression: str) -> str:
    """Return a signed Verilog expression with the self-determined value of `expression`."""
    return f"$signed({{({expression}) < 1'sb0, {expression} }})"


def _format_bounds_check(index: str, bounds: RangeBounds) -> str:
    """Return the Verilog condition that `index` is in the ascending or descending range."""
    left, right = bounds
    return " && ".join(
        f"({index} {operator} ({left}) || {index} {operator} ({right}))"
        for operator in (">=", "<=")
    )
