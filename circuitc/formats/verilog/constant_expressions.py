"""Finds the expressions that Yosys evaluates at elaboration, and rejects those that are x.

An out-of-range select of a parameter is x there, and the operators propagate it as a simulator's
do. However, Yosys reads x as 0 wherever it needs a number or a decision. No wire exists yet that
could stand for the x, so each such value gets a check that makes the elaboration fail.
"""

from collections.abc import Iterable, Iterator

from circuitc.formats.verilog.declarations import (
    PARAMETER_KEYWORDS,
    SIGNAL_KEYWORDS,
    find_range_colon,
    iterate_subroutines,
)
from circuitc.formats.verilog.hazards import PROCESS_KEYWORDS
from circuitc.formats.verilog.tokens import TokenSpan, VerilogTokens

# Starts the name of the function or wire that a failed check evaluates. A token index follows.
UNKNOWN_CONSTANT_PREFIX = "circuitc:unknown_constant:"


class ConstantExpressions:
    """The constant expressions of the module between the token indices `start` and `end`.

    `indices` has the tokens of parameter values, ranges, generate conditions and the functions that
    they call. `derived_parameters` are those of `parameter_names` whose value depends on a select
    of a parameter, directly or through a function or another parameter, and so may be x.
    """

    def __init__(
        self, tokens: VerilogTokens, start: int, end: int, parameter_names: set[str]
    ) -> None:
        self._tokens, self._start, self._end = tokens, start, end
        self._parameter_names = parameter_names
        self._subroutines = dict(iterate_subroutines(tokens, start, end))
        self._generate_conditions = list(self._iterate_generate_conditions())
        self._root_indices = self._find_root_indices()
        self.indices = self._root_indices | self._find_callee_indices(self._root_indices)
        self._derived_names: set[str] = set()
        self._add_derived_names()
        self.derived_parameters = self._derived_names & parameter_names
        subroutine_indices = set[int]().union(*self._subroutines.values())
        # The tokens of the functions that the module's logic calls, with signals as arguments.
        self._run_time_indices = self._find_callee_indices(
            index
            for index in range(start, end)
            if index not in self._root_indices and index not in subroutine_indices
            if tokens[index - 1] != ":" or tokens[index - 2] != "endfunction"
        )

    def guard_unknown_values(self) -> None:
        """Make the elaboration fail at a generate condition, a bound or a count that is x."""
        for first, last in self._generate_conditions:
            self._guard_expression(first, last, "!")
        for index in sorted(self._root_indices | (self.indices - self._run_time_indices)):
            for first, last in self._iterate_number_operands(index):
                self._guard_expression(first, last, "")

    def find_unguarded_read(self) -> int | None:
        """Return a token that may be x in a function that both constants and the logic call."""
        return min(
            filter(self._can_be_unknown, self.indices & self._run_time_indices), default=None
        )

    def _guard_expression(self, first: int, last: int, operator: str) -> None:
        """Require that `operator` applied to the expression from `first` to `last` has no x bit."""
        tokens = self._tokens
        if not any(map(self._can_be_unknown, range(first, last + 1))):
            return
        value = f"({operator}({tokens.join_tokens(first, last)}))"
        is_known = f"({value} == {value}) === 1'b1"
        check, failure = f"\\circuitc:is_known:{first} ", f"\\{UNKNOWN_CONSTANT_PREFIX}{first} "
        if tokens[first - 1] == ";":
            # The condition of a `for` cannot pass its genvar to a function, but may name a wire.
            tokens.wrap_tokens(first, last, f"({is_known} ? (", f") : {failure})")
            definition = f"wire {failure};"
        else:  # The signed bit keeps the type of the expression.
            tokens.wrap_tokens(first, last, f"({check}({is_known}) ? (", ") : 1'sb0)")
            body = f"if (is_known) {check}= 1; else {check}= {failure}(0);"
            definition = f"function {check}; input is_known; {body} endfunction"
        tokens.wrap_tokens(self._end, self._end, definition, "")

    def _iterate_number_operands(self, index: int) -> Iterator[TokenSpan]:
        """Yield the index, bounds, replication count or `$clog2` argument that `index` opens."""
        tokens = self._tokens
        first, last = index + 1, tokens.find_closing_token(index) - 1
        if tokens[index] == "[":
            colon = find_range_colon(tokens, first, last)
            yield first, colon - 1
            yield colon + 1, last
        elif tokens[index] == "(" and tokens[index - 1] == "$clog2":
            yield first, last
        elif tokens[index] == "{" and tokens[last] == "}":
            *preceding, opening = tokens.iterate_top_level(first, last)
            operand_end = tokens[opening - 1][-1:]
            if preceding and (operand_end.isalnum() or operand_end in ("_", ")", "]")):
                yield first, opening - 1

    def _can_be_unknown(self, index: int) -> bool:
        """Return whether the token at `index` starts a select of a parameter or depends on one."""
        tokens = self._tokens
        is_select = tokens[index] in self._parameter_names and tokens[index + 1] == "["
        return is_select or tokens[index] in self._derived_names or tokens[index - 1] == "::"

    def _add_derived_names(self) -> None:
        """Collect the parameters and functions whose definition has a token that can be x."""
        tokens = self._tokens
        definitions = list(self._subroutines.items())
        definitions += [
            (tokens[index - 1], range(index, self._find_declaration_end(index, ",")))
            for index in range(self._start, self._end)
            if tokens.lexemes[index] == "=" and tokens[index - 1] in self._parameter_names
        ]
        previous_count = None
        while previous_count != len(self._derived_names):
            previous_count = len(self._derived_names)
            for name, indices in definitions:
                if name not in self._derived_names and any(map(self._can_be_unknown, indices)):
                    self._derived_names.add(name)

    def _find_root_indices(self) -> set[int]:
        """Return the token indices of generate conditions, declarations and part-selects."""
        tokens, indices = self._tokens, set[int]()
        for first, last in self._generate_conditions:
            indices.update(range(first, last + 1))
        for index in range(self._start, self._end):
            lexeme = tokens.lexemes[index]
            if lexeme in PARAMETER_KEYWORDS:
                indices.update(range(index, self._find_declaration_end(index)))
            elif lexeme in SIGNAL_KEYWORDS:
                indices.update(range(index, self._find_declaration_end(index, "=")))
            elif lexeme == "[":
                last = tokens.find_closing_token(index) - 1
                if tokens[find_range_colon(tokens, index + 1, last)] == ":":
                    indices.update(range(index, last + 1))
        return indices

    def _find_callee_indices(self, indices: Iterable[int]) -> set[int]:
        """Return the token indices of the subroutines that `indices` call, directly or not."""
        unvisited, callee_indices = self._subroutines.copy(), set[int]()
        while unvisited and (callees := unvisited.keys() & {self._tokens[k] for k in indices}):
            indices = [index for name in callees for index in unvisited.pop(name)]
            callee_indices.update(indices)
        return callee_indices

    def _find_declaration_end(self, keyword_index: int, *terminators: str) -> int:
        """Return the index of the next `;`, unmatched `)` or one of `terminators`."""
        tokens, last = self._tokens, len(self._tokens.lexemes) - 1
        indices = tokens.iterate_top_level(keyword_index, last)
        return next((index for index in indices if tokens[index] in (";", ")", *terminators)), last)

    def _iterate_generate_conditions(self) -> Iterator[TokenSpan]:
        """Yield the condition of each generate `if` and each generate `for`."""
        tokens, index = self._tokens, self._start
        while index < self._end:
            lexeme = tokens.lexemes[index]
            if lexeme.partition(" ")[0] in PROCESS_KEYWORDS:
                index = max(index, tokens.find_statement_end(index + 1))
            elif lexeme in ("function", "task"):
                index = tokens.find_closing_token(index)
            elif lexeme == "if":
                yield index + 2, tokens.find_closing_token(index + 1) - 1
            elif lexeme == "for":
                first = tokens.find_token(";", index + 2) + 1
                yield first, tokens.find_token(";", first) - 1
            index += 1
