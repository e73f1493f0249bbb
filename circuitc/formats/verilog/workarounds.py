"""Rewrites constructs that some versions of Yosys miscompile into equivalent Verilog."""

import re
from collections.abc import Iterable

from circuitc.formats.verilog.bounds_checks import guard_reads, guard_writes
from circuitc.formats.verilog.declarations import (
    DimensionTable,
    Scope,
    find_scopes,
    find_selects,
    get_visible_names,
    iterate_task_arguments,
)
from circuitc.formats.verilog.hazards import PROCESS_KEYWORDS
from circuitc.formats.verilog.real_operands import RealOperands
from circuitc.formats.verilog.tokens import CASE_KEYWORDS, TokenSpan, VerilogTokens, is_identifier
from circuitc.support.errors import SourceError

# For each kind of case statement, the digits of a label that match neither 0 nor 1.
_UNKNOWN_DIGITS = {"case": "xXzZ?", "casez": "xX"}


def apply_yosys_workarounds(
    tokens: VerilogTokens, start: int, end: int, input_connections: Iterable[TokenSpan]
) -> int | None:
    """Rewrite the module between the token indices `start` and `end`.

    `input_connections` has the expressions on the input ports of the module's instances. Return
    the result of `guard_reads`.
    """
    scopes = find_scopes(tokens, start, end)
    input_spans = list(input_connections)
    for span, is_input in iterate_task_arguments(tokens, start, end):
        if is_input:
            input_spans.append(span)
        else:
            _check_task_output(tokens, span, get_visible_names(scopes, span[0]))

    for index in range(start, end):
        lexeme = tokens.lexemes[index]
        if lexeme in _UNKNOWN_DIGITS:
            _remove_unmatchable_labels(tokens, index)
        elif lexeme == "$bits":
            _rewrite_bits_query(tokens, index, get_visible_names(scopes, index))
    real_operands = RealOperands(tokens, start, end)
    unguarded_read = guard_reads(tokens, start, end, input_spans, real_operands.real_names)
    for first, last in sorted(real_operands.integer_spans, key=lambda span: span[1] - span[0]):
        tokens.wrap_tokens(first, last, "$itor(", ")")
    for index in range(start, end):
        lexeme = tokens.lexemes[index]
        if lexeme == "notif0":
            _rewrite_notif0(tokens, index)
        elif lexeme.partition(" ")[0] in PROCESS_KEYWORDS and lexeme != "initial":
            _rewrite_process_targets(tokens, index, scopes)
        elif lexeme in ("function", "task"):
            guard_writes(tokens, index, tokens.find_closing_token(index), scopes)
    return unguarded_read


def _check_task_output(tokens: VerilogTokens, span: TokenSpan, arrays: DimensionTable) -> None:
    """Reject a task's output argument that is an array word with a variable index."""
    for index in range(span[0], span[1] + 1):
        selects = find_selects(tokens, index) if arrays.get(tokens[index]) else []
        if any(is_identifier(tokens[k]) for first, last in selects for k in range(first, last + 1)):
            raise SourceError(
                f"a task writes to the array '{tokens[index]}' at an index that cannot be checked",
                tokens.get_location(index),
                hint="pass a variable, and assign it to the array after the call",
            )


def _rewrite_process_targets(tokens: VerilogTokens, start: int, scopes: list[Scope]) -> None:
    """Guard the writes of the always block at `start`, and work around faulty slice writes."""
    last = tokens.find_statement_end(start + 1)
    sliced_vectors = guard_writes(tokens, start, last, scopes)
    if not sliced_vectors:
        return
    header_end = tokens.find_closing_token(start + 2) if tokens[start + 1] == "@" else start
    # Yosys writes a slice incorrectly unless the block also assigns the entire vector.
    dead_assignments = "".join(f"if (0) {name} = {name} ; " for name in sliced_vectors)
    tokens.wrap_tokens(header_end + 1, last, "begin", f"{dead_assignments} end")


def _rewrite_bits_query(tokens: VerilogTokens, query_index: int, arrays: DimensionTable) -> None:
    """Correct `$bits(array[i])`, for which Yosys returns the size of the entire array."""
    name_index, last = query_index + 2, tokens.find_closing_token(query_index + 1) - 1
    if tokens[last] != "]":
        return
    selects, dimensions = find_selects(tokens, name_index), arrays.get(tokens[name_index], [])
    if 0 < len(selects) < len(dimensions) and selects[-1][1] + 1 == last:
        divisions = "".join(
            f" / ((({left}) > ({right}) ? ({left}) - ({right}) : ({right}) - ({left})) + 1)"
            for left, right in dimensions[: len(selects)]
        )
        tokens.replace_tokens(name_index + 1, last)
        tokens.wrap_tokens(query_index, last + 1, "$signed(", f"{divisions})")
    else:  # the width of a concatenation is correct
        tokens.wrap_tokens(name_index, last, "{", "}")


def _remove_unmatchable_labels(tokens: VerilogTokens, case_index: int) -> None:
    """Remove case labels with an x, which match no bits in a simulator but some in Yosys."""
    unknown_literal = re.compile(rf"[\d_ ]*'.*[{_UNKNOWN_DIGITS[tokens[case_index]]}]")
    first = tokens.find_closing_token(case_index + 1) + 1
    case_end = tokens.find_closing_token(case_index)
    while first < case_end and tokens[first] not in ("inside", *CASE_KEYWORDS):
        has_colon = tokens[first] != "default" or tokens[first + 1] == ":"
        colon = tokens.find_token(":", first) if has_colon else first
        last = tokens.find_statement_end(colon + 1)
        labels = tokens.split_at_commas(first, colon - 1)
        live_labels = [
            (label_first, label_last)
            for label_first, label_last in labels
            if label_first != label_last or not unknown_literal.match(tokens[label_first])
        ]
        if not live_labels:
            tokens.replace_tokens(first, last)
        elif live_labels != labels:
            text = " , ".join(tokens.join_tokens(*label) for label in live_labels)
            tokens.replace_tokens(first, colon - 1, text)
        first = max(first, last) + 1


def _rewrite_notif0(tokens: VerilogTokens, gate_index: int) -> None:
    """Replace a notif0, which Yosys reads as a notif1, by a notif1 with an inverted control."""
    tokens.replace_tokens(gate_index, gate_index, "notif1")
    for terminals in tokens.find_connection_lists(gate_index):
        tokens.wrap_tokens(*terminals[-1], "~(", ")")
