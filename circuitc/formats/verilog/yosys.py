"""Runs Yosys, which turns Verilog into modules of gates."""

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from circuitc.formats.netlist.netlist import emit_warning
from circuitc.formats.verilog.constant_expressions import UNKNOWN_CONSTANT_PREFIX
from circuitc.formats.verilog.source import VerilogSource
from circuitc.formats.verilog.tokens import COMMENT_PATTERN, VerilogTokens
from circuitc.support.errors import (
    InputError,
    LimitError,
    SourceError,
    SourceLocation,
    UnsupportedError,
)
from circuitc.support.input_files import get_format_suffix, read_text
from circuitc.support.limits import format_limit_hint, get_limit
from circuitc.support.output_files import record_source_read
from circuitc.support.progress import start_task
from circuitc.support.read_restriction import are_reads_restricted

# Optimization would resolve undriven wires and multiple drivers arbitrarily, so constants are
# folded only in the cell types whose mapping gains most from it.
# `insbuf` turns each assignment into a buffer, which keeps the wires on its two sides distinct.
_SYNTHESIS_SCRIPT = (
    "proc -noopt; opt_expr -keepdc t:$meminit*; memory_collect; insbuf; "
    'opt_expr -keepdc t:$pow; memory_map; techmap -map "{}" -map +/techmap.v'
)
# The top module's name is the only user text in a command. It must not end or quote one.
_SAFE_NAME = re.compile(r'(?:(?![;"])[!-~])+')
_LOG_MESSAGE = re.compile(r"^(?:(.*?):(\d+)[-.\d]*: )?(ERROR|Warning): (.*)$", re.MULTILINE)
_IGNORED_WARNING = re.compile(
    "Replacing memory|support for tri-state|[aA]sync reset|Removing init|in a continuous assignment"
)
_OUT_OF_RANGE = re.compile("Range .* out of bounds")
_UNKNOWN_CONSTANT = re.compile(rf"{UNKNOWN_CONSTANT_PREFIX}(\d+)")
_INVALID_CELL = re.compile(r"Found error in internal cell \S+?\.\\(\S+) \((\S+)\)")
_HIGH_BYTE = re.compile(rb"\\uFFFFFF([0-9A-F]{2})")
_PREPROCESSED = re.compile(r"(?s)after preprocessor --\n(.*)-- END OF DUMP --")
_FILE_DIRECTIVE = re.compile(r"`include|\$readmem[hb]")
_SIGNEDNESS_BUG = "sig.as_wire()->is_signed"

# Constructs that Yosys may reject, each with a pattern for its keywords.
_UNSUPPORTED_CONSTRUCTS = {
    "a switch-level primitive": "r?[ncp]mos|r?tran(if[01])?|pullup|pulldown",
    "a drive strength": "(strong|weak|pull|highz)[01]",
    "a net type that holds or pulls its value": "tri[01]|trireg",
    "a procedural continuous assignment": "force|release|deassign",
    "a statement that waits or runs in parallel": "wait|fork|forever|event",
    "a jump out of a block": "disable|break|continue|return",
    "a real number or a string as a variable": "real|realtime|shortreal|string",
    "a system function": r"\$(u?random|urandom_range|s?time|realtime|\w+plusargs|f[a-z]+)",
    "a test of membership in a set": "inside",
    "a loop with no fixed count": "while|do|foreach",
    "a part of SystemVerilog": "class|import|union|alias|bind|let|program|clocking|type",
}


class YosysRunner:
    """Runs Yosys on a copy of the source, so that the file's name never enters a command."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = read_text(path, COMMENT_PATTERN)
        self._is_system_verilog = get_format_suffix(path) == ".sv"
        self._scratch_path = Path()
        # The first constant select that is out of range. Yosys replaces it with the constant x.
        self.out_of_range_location: SourceLocation | None = None

    def synthesize_modules(self, top: str | None) -> tuple[VerilogSource, dict[str, Any]]:
        """Return the rewritten source, and `top` and its submodules in Yosys's JSON format."""
        file_location = SourceLocation(str(self.path))
        if control_character := re.search("[\0\x1b]", self.text):  # Yosys stops reading at a null
            location = self._make_location(
                "", self.text.count("\n", 0, control_character.start()) + 1
            )
            raise SourceError(
                f"the text holds the control character {control_character[0]!r}", location
            )
        if top is not None:
            _check_top_name(top, file_location)
        self._check_restricted_reads(self.text)
        with (
            tempfile.TemporaryDirectory(prefix="circuitc-") as scratch_directory,
            start_task("Running Yosys"),
        ):
            self._scratch_path = Path(scratch_directory, "source.v")
            output_path = Path(scratch_directory, "gates.json")
            source = VerilogSource(
                VerilogTokens(self._preprocess_text(), self._make_location),
                top,
                self._is_system_verilog,
                file_location,
            )
            _check_top_name(source.top, file_location)
            self._check_restricted_reads(" ".join(source.tokens.lexemes))
            techmap_path = shutil.copy(
                Path(__file__).with_name("cells.v"), Path(scratch_directory, "techmap.v")
            )
            script = (
                f"hierarchy -check -top \\{source.top}; {_SYNTHESIS_SCRIPT.format(techmap_path)}"
            )
            arguments = "-p", script, "-b", "json", "-o", str(output_path)
            frontend = "-nopp"
            if source.has_internal_cells():
                frontend += " -icells"
                source.tokens.restore_init_attributes()
            status, log = self._run_yosys(source.tokens.to_text(), frontend, *arguments)
            if _SIGNEDNESS_BUG in log:
                source.separate_connections()
                status, log = self._run_yosys(source.tokens.to_text(), frontend, *arguments)
            if status:
                raise self._make_rejection_error(log, status, source.tokens)
            # Some versions spell each byte above 127 as an escape of eight digits.
            data = _HIGH_BYTE.sub(lambda byte: bytes([int(byte[1], 16)]), output_path.read_bytes())
        for name, line, _, message in dict.fromkeys(_LOG_MESSAGE.findall(log)):
            if _OUT_OF_RANGE.match(message):
                self.out_of_range_location = self.out_of_range_location or self._make_location(
                    name, line
                )
            if not _IGNORED_WARNING.search(message):
                emit_warning(
                    f"Yosys: {self._clean_message(message)}", self._make_location(name, line)
                )
        self.out_of_range_location = self.out_of_range_location or source.unguarded_read_location
        for index, lexeme in enumerate(source.tokens.lexemes):
            if lexeme in ("$readmemh", "$readmemb"):
                record_source_read(self.path.parent / source.tokens[index + 2].strip('"'))
        return source, json.loads(data.decode(errors="replace"), strict=False)["modules"]

    def _check_restricted_reads(self, text: str) -> None:
        """Under `restrict_reads`, reject `text` if it makes Yosys open files of its choice."""
        if are_reads_restricted() and (directive := _FILE_DIRECTIVE.search(text)):
            raise SourceError(
                f"{directive[0]} is not allowed here, because Yosys could read any file",
                SourceLocation(str(self.path)),
                hint="convert the design to .json with `circuitc convert`, and call that file",
            )

    def _preprocess_text(self) -> str:
        """Return the text with macros and includes expanded, as a simulator would expand them."""
        if "`" not in self.text:
            return f'`file_push "{self._scratch_path}"\n{self.text}'
        dump_path = self._scratch_path.with_name("dump.log")
        # The bracket stops the parser at once: only the preprocessor needs to run.
        status, log = self._run_yosys(f"`undef YOSYS ){self.text}", "-ppdump", "-L", str(dump_path))
        match = dump_path.exists() and _PREPROCESSED.search(dump_path.read_text("utf-8", "replace"))
        if not match:
            raise self._make_rejection_error(log, status)
        for name in re.findall(r'(?m)`file_push "(.*)"$', match[1]):
            if (included_path := self.path.parent / name).is_file():
                read_text(included_path, COMMENT_PATTERN)  # rejects invalid UTF-8 in its code
        return re.sub(r"\n *\)", "\n", match[1], count=1)

    def get_location(self, item: dict[str, Any]) -> SourceLocation | None:
        """Return the source location of a module, cell or wire, ignoring the techmap files."""
        for span in item["attributes"].get("src", "").split("|"):
            file, _, position = span.rpartition(":")
            line = position.partition(".")[0]
            if line.isdigit() and int(line) and not file.endswith("/techmap.v"):
                return self._make_location(file, line)
        return None

    def _make_location(self, file: str, line: str | int) -> SourceLocation:
        """Convert a file name and a line number in Yosys's output to a location in the source."""
        path = self.path if file in ("", str(self._scratch_path)) else self.path.parent / file
        return SourceLocation(str(path), int(line or 0))

    def _clean_message(self, message: str) -> str:
        """Replace the scratch path and Yosys's quoting in `message`."""
        message = message.replace(str(self._scratch_path), str(self.path))
        return message.replace("`\\", "'").replace("`", "'")

    def _run_yosys(self, text: str, frontend: str, *arguments: str) -> tuple[int, str]:
        """Run Yosys on `text` with the `frontend` options. Return the exit status and the log."""
        program, file_location = shutil.which("yosys"), SourceLocation(str(self.path))
        if program is None:
            raise UnsupportedError(
                "reading Verilog needs Yosys, and there is no 'yosys' on the PATH",
                file_location,
                hint="install it, as with 'apt install yosys' or 'brew install yosys'",
            )
        self._scratch_path.write_text(text + "\n", encoding="utf-8")
        frontend_command = f"verilog -noblackbox -nosynthesis -defer {frontend}"
        if self._is_system_verilog:
            frontend_command += " -sv"
        try:
            process = subprocess.run(
                [
                    Path(program).absolute(),
                    "-q",
                    "-f",
                    frontend_command,
                    *arguments,
                    self._scratch_path,
                ],
                cwd=self.path.parent,  # where `include and $readmemh look
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=get_limit("yosys_seconds"),
            )
        except subprocess.TimeoutExpired:
            raise LimitError(
                f"Yosys did not finish within the limit of {get_limit('yosys_seconds')} s",
                file_location,
                hint=f"look for an endless loop, or {format_limit_hint('yosys_seconds')}",
            ) from None
        except OSError as error:
            raise UnsupportedError(
                f"cannot run {program}: {error.strerror}", file_location
            ) from None
        return process.returncode, (process.stdout + process.stderr).decode(errors="replace")

    def _make_rejection_error(
        self, log: str, status: int, tokens: VerilogTokens | None = None
    ) -> SourceError:
        """Return the error for a failed run, from the first error in `log`."""
        errors = [match for match in _LOG_MESSAGE.findall(log) if match[2] == "ERROR"]
        if not errors:
            return SourceError(
                f"Yosys stopped with status {status}",
                SourceLocation(str(self.path)),
                excerpt=log.strip().rpartition("\n")[2] or None,
                hint="look for a module that contains itself, or one too large for memory",
            )
        file, line, _, message = errors[0]
        if tokens and (unknown := _UNKNOWN_CONSTANT.search(message)):
            return SourceError(
                "a constant expression is x, as when a select of a parameter is out of range",
                tokens.get_location(int(unknown[1])),
                hint="keep the index within the parameter's range, or test the index first",
            )
        error = SourceError(
            f"Yosys rejects it: {self._clean_message(message)}", self._make_location(file, line)
        )
        lines = self.text.split("\n")
        if file == str(self._scratch_path) and 0 < int(line) <= len(lines):
            error.excerpt = lines[int(line) - 1].strip() or None
        if _SIGNEDNESS_BUG in message:
            error.message = "this Yosys fails on a signed wire in braces on an output port"
            error.hint = "connect the port to a wire of its own"
        elif "Multiple edge sensitive" in message:
            error.message = "an always block has several clocks, or a reset that Yosys cannot see"
            error.hint = "begin the block with an if on each asynchronous reset"
        elif "$itor' with non-constant" in message:
            error.message = "an expression combines a signal with a real number"
            error.hint = "convert the real number to an integer, as in $rtoi(1e6)"
        elif "generate" in message and "is not constant" in message:
            error.hint = "it may read a signal, or select outside the range of a parameter"
        elif cell := _INVALID_CELL.match(message):
            error.message = f"the instance '{cell[1]}' is not a valid Yosys cell of type {cell[2]}"
            error.hint = "connect every pin by name, with its exact width, or define the module"
        elif tokens:
            self._explain_error(error, tokens)
        return error

    def _explain_error(self, error: SourceError, tokens: VerilogTokens) -> None:
        """Add a cause to `error`: SystemVerilog in a .v file, or an unsupported construct."""
        is_syntax_error = "syntax error" in error.message
        if not self._is_system_verilog and (is_syntax_error or "SystemVerilog" in error.message):
            text = re.sub(r"\balways_(comb|latch)\b", "always @*", tokens.to_text())
            if not self._run_yosys(text, "-nopp -sv", "-p", "ls")[0]:
                error.hint = "this is SystemVerilog: give the file the extension .sv"
                return
        for lexeme, location in zip(tokens.lexemes, tokens.iterate_locations(), strict=True):
            if location != error.place:
                continue
            for construct, pattern in _UNSUPPORTED_CONSTRUCTS.items():
                if re.fullmatch(pattern, lexeme):
                    error.hint = f"Yosys says: {error.message.partition(': ')[2]}"
                    error.message = f"Yosys cannot read '{lexeme}' here, {construct}"
                    return


def _check_top_name(top: str, file_location: SourceLocation) -> None:
    if not _SAFE_NAME.fullmatch(top):
        raise InputError(f"{top!r} cannot be the name of the top module", file_location)
