"""Rewrites Verilog so that Yosys gives it simulation semantics.

Yosys is a synthesis tool. It obeys pragmas that simulators ignore, and rejects many constructs that
have no effect on the function. Each rewrite keeps every token on its line.
"""

import re
from collections.abc import Iterator
from itertools import chain

from circuitc.formats.netlist.export import EXPORTED_MODULE_NAME
from circuitc.formats.verilog.hazards import PROCESS_KEYWORDS, SimulationHazard, find_hazards
from circuitc.formats.verilog.tokens import (
    ASSERTION_KEYWORDS,
    CASE_KEYWORDS,
    TokenSpan,
    VerilogTokens,
    is_identifier,
    unescape_identifier,
)
from circuitc.formats.verilog.workarounds import apply_yosys_workarounds
from circuitc.support.errors import (
    InputError,
    SourceError,
    SourceLocation,
    format_name_list,
    format_option,
    suggest_name,
)

_REPORTING_TASK = re.compile(
    r"\$(f?(display|write|strobe|monitor)[bho]?|monitor(on|off)|finish|stop|fatal|error|warning"
    r"|info|dump\w+|fclose|fflush|timeformat|printtimescale|writemem[bh])"
)
_SIDE_EFFECT = re.compile(r"([-+*/%&|^]|<{1,3}|>{2,3})?=|\+\+|--|\$.*")
_DIRECTIONS = ("input", "output", "inout")
_POLARITIES = {"0": "!", "1": ""}
_GATE_PRIMITIVE = re.compile(r"n?and|n?or|xn?or|(buf|not)(if[01])?")
_QUALIFIERS = ("unique", "unique0", "priority")


class VerilogSource:
    """The rewritten top module and its submodules. Others, such as test benches, are removed."""

    def __init__(
        self,
        tokens: VerilogTokens,
        top: str | None,
        is_system_verilog: bool,
        file_location: SourceLocation,
    ) -> None:
        self.tokens = tokens
        self._is_system_verilog = is_system_verilog
        self._file_location = file_location
        self._module_starts = self._find_modules()
        self._instance_indices = {
            name: list(self._iterate_instances(start))
            for name, start in self._module_starts.items()
        }
        self.top = self._select_top_module(top)
        self._port_directions = self._find_port_directions()
        self.assumes_full_case = "full_case" in "".join(tokens.comments_and_attributes)
        self.hazards: dict[str, list[SimulationHazard]] = {}
        used_modules = self._find_reachable_modules(self.top)
        for name, start in self._module_starts.items():
            end = tokens.find_closing_token(start)
            if name not in used_modules:
                has_end_label = tokens[end + 1] == ":"
                tokens.replace_tokens(start, end + 2 if has_end_label else end)
            elif tokens[start] == "primitive":
                self._convert_primitive(name, start)
            else:
                self._remove_reporting_statements(start, end)
                self.hazards[name] = list(find_hazards(tokens, start, end))
        self._remove_synthesis_directives()
        # The first select that may be out of range, and that no undriven wire stands for.
        self.unguarded_read_location: SourceLocation | None = None
        for name in self.hazards:
            start = self._module_starts[name]
            connections = list(self._iterate_input_connections(name))
            end = tokens.find_closing_token(start)
            index = apply_yosys_workarounds(tokens, start, end, connections)
            if index is not None and self.unguarded_read_location is None:
                self.unguarded_read_location = tokens.get_location(index)

    def _find_modules(self) -> dict[str, int]:
        """Return the index of the keyword that starts each module and user-defined primitive."""
        tokens = self.tokens
        starts: dict[str, int] = {}
        for index, lexeme in enumerate(tokens.lexemes):
            if lexeme not in ("module", "macromodule", "primitive"):
                continue
            name = unescape_identifier(tokens[self._find_name_index(index)])
            if starts.setdefault(name, index) != index:
                message = f"the module '{name}' is defined twice"
                raise SourceError(message, tokens.get_location(index))
            if tokens.find_closing_token(index) == index:
                message = f"the module '{name}' has no end{lexeme.removeprefix('macro')}"
                hint = "is the file cut short?"
                raise SourceError(message, tokens.get_location(index), hint=hint)
        return starts

    def has_internal_cells(self) -> bool:
        """Return whether a module instantiates an undefined Yosys cell, such as `$_AND_`."""
        tokens = self.tokens
        return any(
            lexeme.startswith("\\$")
            and unescape_identifier(lexeme) not in self._module_starts
            and (
                tokens[index + 1] == "#"
                or (is_identifier(tokens[index + 1]) and tokens[index + 2] == "(")
            )
            for index, lexeme in enumerate(tokens.lexemes)
        )

    def _find_name_index(self, start: int) -> int:
        """Return the index of the name of the module whose keyword is at `start`."""
        has_lifetime = self.tokens[start + 1] in ("automatic", "static")
        return start + 2 if has_lifetime else start + 1

    def _iterate_instances(self, start: int) -> Iterator[int]:
        """Yield the index of each module name that the module at `start` instantiates."""
        tokens = self.tokens
        for index in range(self._find_name_index(start) + 1, tokens.find_closing_token(start)):
            module_start = self._module_starts.get(unescape_identifier(tokens.lexemes[index]))
            if module_start is None or tokens[index - 1] in (".", ":"):
                continue
            next_lexeme = tokens[index + 1]
            is_named = is_identifier(next_lexeme) and tokens[index + 2] in ("(", "[")
            if (
                is_named
                or next_lexeme == "#"
                or (next_lexeme == "(" and tokens[module_start] == "primitive")
            ):
                yield index

    def _get_submodules(self, name: str) -> set[str]:
        return {
            unescape_identifier(self.tokens[index]) for index in self._instance_indices[name]
        } - {name}

    def _find_reachable_modules(self, top: str) -> set[str]:
        """Return `top` and every module that it instantiates, directly or indirectly."""
        reachable, pending = {top}, [top]
        while pending:
            unvisited = self._get_submodules(pending.pop()) - reachable
            reachable |= unvisited
            pending += unvisited
        return reachable

    def _select_top_module(self, requested: str | None) -> str:
        """Return the module `requested`, or else the only one with ports that none instantiates."""
        names = list(self._module_starts)
        if not names:
            raise SourceError("the file holds no module", self._file_location)
        if requested is not None and names != [EXPORTED_MODULE_NAME]:
            if unescape_identifier(requested) not in names:
                hint = suggest_name(requested, names) or f"its modules: {format_name_list(names)}"
                raise SourceError(
                    f"there is no module '{requested}'", self._file_location, hint=hint
                )
            return unescape_identifier(requested)
        designs = [name for name in names if self._parse_port_names(name)] or names
        submodules = set().union(*map(self._get_submodules, designs))
        roots = [name for name in designs if name not in submodules] or designs
        roots = [
            name for name in roots if self.tokens[self._module_starts[name]] != "primitive"
        ] or roots
        if len(roots) > 1:
            raise InputError(
                f"several modules could be the top one: {format_name_list(sorted(roots))}",
                self._file_location,
                hint=f"choose one with {format_option('top')}",
            )
        return roots[0]

    def _parse_port_names(self, name: str) -> list[str]:
        tokens, start = self.tokens, self._module_starts[name]
        for index in tokens.iterate_top_level(start, tokens.find_closing_token(start)):
            if tokens[index] == "(" and tokens[index - 1] != "#":
                items = tokens.split_at_commas(index + 1, tokens.find_closing_token(index) - 1)
                return [self._parse_declared_name(*item) for item in items if item[0] <= item[1]]
            if tokens[index] == ";" and "import" not in tokens.lexemes[start:index]:
                break
        return []

    def _parse_declared_name(self, first: int, last: int) -> str:
        """Return the name that an item such as `output reg [3:0] y = 0` declares."""
        lexemes = [self.tokens[index] for index in self.tokens.iterate_top_level(first, last)]
        lexemes = lexemes[: lexemes.index("=")] if "=" in lexemes else lexemes
        return next(filter(is_identifier, reversed(lexemes)), "")

    def _remove_reporting_statements(self, start: int, end: int) -> None:
        """Remove statements that only print, stop or assert, and processes that do nothing else."""
        tokens = self.tokens
        tasks = {tokens[i + k] for i in range(start, end) if tokens[i] == "task" for k in (1, 2)}

        def has_side_effect(first: int, last: int) -> bool:
            return any(
                _SIDE_EFFECT.fullmatch(text) or text in tasks
                for text in tokens.lexemes[first : last + 1]
            )

        for index in range(start, end):
            lexeme = tokens.lexemes[index]
            if lexeme in ("function", "task"):
                self._remove_reporting_calls(index, tokens.find_closing_token(index))
            elif lexeme in PROCESS_KEYWORDS or (lexeme == "final" and self._is_system_verilog):
                last = tokens.find_statement_end(index + 1)
                self._remove_reporting_calls(index, last)
                if lexeme == "final" or not has_side_effect(index, last):
                    tokens.replace_tokens(index, last, "initial begin end")
            elif lexeme in ASSERTION_KEYWORDS and self._is_system_verilog:
                opening, last = tokens.find_token("(", index), tokens.find_statement_end(index)
                self._remove_reporting_calls(tokens.find_closing_token(opening), last)
                if not has_side_effect(tokens.find_closing_token(opening), last):
                    qualifier = "property" if tokens[index + 1] == "property" else ""
                    tokens.replace_tokens(index, last - 1, f"assert {qualifier} (1)")
                    tokens.lexemes[last] = ";"

    def _remove_reporting_calls(self, first: int, last: int) -> None:
        tokens = self.tokens
        for index in range(first, last):
            if _REPORTING_TASK.fullmatch(tokens[index]):
                has_arguments = tokens[index + 1] == "("
                tokens.replace_tokens(
                    index, tokens.find_closing_token(index + 1) if has_arguments else index
                )

    def _remove_synthesis_directives(self) -> None:
        """Remove case qualifiers, specify blocks and properties, and use `always @*` for logic."""
        tokens = self.tokens
        for index, lexeme in enumerate(tokens.lexemes):
            if lexeme in _QUALIFIERS and tokens[index + 1] in ("if", *CASE_KEYWORDS):
                tokens.replace_tokens(index, index)
                self.assumes_full_case = True
            elif lexeme == "specify" or (
                self._is_system_verilog and lexeme in ("property", "sequence")
            ):
                tokens.replace_tokens(index, tokens.find_closing_token(index))
            elif lexeme == "specparam":
                tokens.replace_tokens(index, index, "localparam")
            elif self._is_system_verilog and lexeme in ("always_comb", "always_latch"):
                tokens.lexemes[index] = "always @* "

    def _convert_primitive(self, name: str, start: int) -> None:
        """Replace a user-defined primitive by a module. Inputs that match no row give x."""
        tokens, end = self.tokens, self.tokens.find_closing_token(start)
        table = tokens.find_token("table", start)
        output, *inputs = self._parse_port_names(name) or [""]
        expression = ""
        table_text = "".join(tokens.lexemes[table + 1 : tokens.find_closing_token(table)])
        for row in table_text.lower().split(";")[:-1]:
            if not re.fullmatch(rf"[01?bx]{{{len(inputs)}}}:[01x]", row):
                reason = "is sequential" if row.count(":") > 1 else f"has the faulty row '{row}'"
                hint = "only a combinational table is read; write state as an always block"
                raise SourceError(
                    f"the primitive '{name}' {reason}", tokens.get_location(table), hint=hint
                )
            if "x" not in row:
                symbols = zip(inputs, row, strict=False)
                cube = [
                    f"{_POLARITIES[symbol]}{wire} " for wire, symbol in symbols if symbol in "01"
                ]
                expression += f"{'&& '.join(cube) or 1} ? 1'b{row[-1]} : "
        ports = "".join(f", input {wire} " for wire in inputs)
        header = f"module {tokens[start + 1]} (output {output} {ports});"
        tokens.replace_tokens(
            start, end, f"{header} assign {output} = {expression} 1'bx; endmodule"
        )
        for index in chain.from_iterable(self._instance_indices.values()):
            if unescape_identifier(tokens[index]) == name:
                self._name_instances(index)

    def _name_instances(self, index: int) -> None:
        """Name a primitive's instances and remove their delay, as module instances require."""
        tokens, first = self.tokens, index + 1
        if tokens[first] == "#":
            first = tokens.find_closing_token(first + 1) + 1
            tokens.replace_tokens(index + 1, first - 1)
        for first_index, _ in tokens.split_at_commas(first, tokens.find_token(";", first)):
            if tokens[first_index] == "(":
                tokens.wrap_tokens(
                    first_index,
                    first_index,
                    f"\\{unescape_identifier(tokens[index])}#{first_index}",
                    "",
                )

    def _find_port_directions(self) -> dict[str, list[tuple[str, bool]]]:
        """Return each module's port names in order, and whether each port is an output."""
        ports, tokens = {}, self.tokens
        for name, start in self._module_starts.items():
            direction: dict[str, str] = {}
            current_direction = ""
            for lexeme in tokens.lexemes[start : tokens.find_closing_token(start)]:
                if lexeme in _DIRECTIONS:
                    current_direction = lexeme
                elif lexeme == ";":
                    current_direction = ""
                if current_direction:
                    direction.setdefault(lexeme, current_direction)
            ports[name] = [
                (port, direction.get(port) != "input") for port in self._parse_port_names(name)
            ]
        return ports

    def separate_connections(self) -> None:
        """Work around old Yosys, which fails on a port connected to a wire of other signedness.

        A double inversion gives an input a wire of its own, and an output loses its braces.
        """
        tokens = self.tokens
        for name in self._instance_indices:
            for first, last, is_output in list(self._iterate_connections(name)):
                if first < last and not is_output:
                    tokens.wrap_tokens(first, last, "~(~(", "))")
                elif last - first == 2 and tokens[first] == "{":
                    tokens.lexemes[first] = tokens.lexemes[last] = " "

    def _iterate_connections(self, module_name: str) -> Iterator[tuple[int, int, bool]]:
        """Yield `(first, last, is_output)` for each port expression on a module's instances."""
        tokens = self.tokens
        for index in self._instance_indices[module_name]:
            if not tokens[index]:  # the instance has been removed
                continue
            ports = self._port_directions[unescape_identifier(tokens[index])]
            for connections in tokens.find_connection_lists(index):
                for (first, last), (_, is_output) in zip(connections, ports, strict=False):
                    if tokens[first] == ".":
                        yield first + 3, last - 1, dict(ports).get(tokens[first + 1], True)
                    else:
                        yield first, last, is_output

    def _iterate_input_connections(self, module_name: str) -> Iterator[TokenSpan]:
        """Yield the expression on each input of the instances and gate primitives in a module."""
        for first, last, is_output in self._iterate_connections(module_name):
            if not is_output:
                yield first, last
        tokens, start = self.tokens, self._module_starts[module_name]
        for index in tokens.iterate_top_level(start, tokens.find_closing_token(start)):
            if _GATE_PRIMITIVE.fullmatch(tokens[index]):
                has_several_outputs = tokens[index] in ("buf", "not")
                for terminals in tokens.find_connection_lists(index):
                    yield from terminals[-1:] if has_several_outputs else terminals[1:]
