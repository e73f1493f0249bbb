"""The `compile` command."""

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

import typer

from circuitc import BudgetError, CompileReport, GateWeights, InputError, compile_report, save
from circuitc.arithmetic import format_decimal
from circuitc.cli import interpretability
from circuitc.cli.compile_options import CompileFlags
from circuitc.cli.options import (
    AllowRoundingOption,
    DtypeOption,
    FileArgument,
    JsonOption,
    LayoutOption,
    LimitsOption,
    OutputOption,
)
from circuitc.cli.output import (
    EXIT_UNDECIDED,
    exact_to_json,
    measures_to_json,
    print_json,
    print_measures,
    print_note,
    print_table,
)
from circuitc.cli.shared_options import CircuitLoader, exit_unverified
from circuitc.formats import WRITERS, check_writable
from circuitc.support.errors import format_name_list
from circuitc.support.garbage_collection import pause_gc
from circuitc.support.output_files import check_directory_writable

_MAX_WEIGHT_ROWS = 4
_TENSOR_SUFFIXES = (".onnx", ".safetensors")


def run_command(
    file: FileArgument,
    output: OutputOption = None,
    *,
    flags: CompileFlags,
    vnnlib: interpretability.VnnlibOption = None,
    time_limit: interpretability.BenchmarkTimeLimitOption = None,
    layout: LayoutOption = None,
    dtype: DtypeOption = None,
    allow_rounding: AllowRoundingOption = False,
    loader: CircuitLoader,
    as_json: JsonOption = False,
    limits: LimitsOption = None,
) -> None:
    """Compile a circuit to an exact ReLU network, and prove the two equal."""
    export: dict[str, Any] = {"layout": layout, "dtype": dtype, "allow_rounding": allow_rounding}
    _check_output_options(output, export, flags)
    keywords = flags.to_keywords()
    if output and output.suffix.lower() in _TENSOR_SUFFIXES:
        keywords["export"] = export
    source = loader.load_circuit(file)
    benchmark = interpretability.create_benchmark_request(vnnlib, output, export, time_limit)
    # A collection between two stages would rescan the whole proof. Only a search among many
    # candidates, or for properties, can leave enough garbage to need one.
    is_search = benchmark or flags.max_depth is not None or flags.max_width is not None
    with nullcontext() if is_search else pause_gc():
        try:
            if benchmark:
                report = benchmark.compile_and_write(source, **keywords)
            else:
                report = compile_report(source, **keywords)
        except BudgetError as error:
            _exit_over_budget(error, as_json)
        # Measuring is costly and can fail, so it precedes writing the network.
        measures = {"source": source.stats(), "result": report.circuit.stats()}
        notes = list(report.notes)
        if output and not benchmark:
            notes += save(report.circuit, output, **export)
    checked_patches = flags.keep_labels and flags.check
    json_fields, lines = interpretability.summarize_results(report, checked_patches, benchmark)
    if as_json:
        result: dict[str, Any] = {name: measures_to_json(value) for name, value in measures.items()}
        if report.architecture:
            result["architecture"] = asdict(report.architecture)
        print_json(result | json_fields | _report_to_json(report) | {"notes": notes})
    else:
        print_measures(measures)
        _print_report(report)
        for line in lines:
            print(line)
    for text in (*_format_claim_warnings(report), *notes):
        print_note(text)
    _exit_unless_proved(report, flags)


def _check_output_options(output: Path | None, export: dict[str, Any], flags: CompileFlags) -> None:
    """Reject an `output` that cannot be written or certified, and `export` options without one."""
    if output is None:
        if any(export.values()):
            raise InputError(
                "--layout, --dtype and --allow-rounding say how to write a file, "
                "but none is written",
                hint="add -o network.onnx",
            )
        return
    if flags.architecture and export["layout"]:
        raise InputError("an architecture has its own layout", hint="drop --layout")
    if flags.architecture == "llama":
        if output.suffix.lower() in WRITERS:
            hint = "name a directory with -o, or use --architecture residual"
            raise InputError(f"a Llama is a directory, not a {output.suffix} file", hint=hint)
        check_directory_writable(output)
        return
    check_writable(output)
    if flags.proof and output.suffix.lower() not in (".circ", ".json", *_TENSOR_SUFFIXES):
        raise InputError(
            f"a {output.suffix} file has other gates than those that the certificate is about",
            hint="write .json, or drop --proof and then run: circuitc verify FILE OUT --proof P",
        )


def _exit_over_budget(error: BudgetError, as_json: bool) -> NoReturn:
    if as_json:
        reached = {"least_depth": error.least_depth, "least_width": error.least_width}
        print_json({"result": None, "refusal": error.message} | reached)
    print_note(f"undecided: {error}")
    raise typer.Exit(EXIT_UNDECIDED)


def _exit_unless_proved(report: CompileReport, flags: CompileFlags) -> None:
    """Exit as undecided if `report` lacks the certificate or the check that `flags` request."""
    if flags.proof and not report.certified:
        print_note(f"no certificate was found, so {flags.proof} was not written")
        raise typer.Exit(EXIT_UNDECIDED)
    if flags.check and not report.verified:
        exit_unverified()


def _report_to_json(report: CompileReport) -> dict[str, Any]:
    weights = [
        {"fan_in": row.fan_in, "gates": row.gates, "above_muroga": row.above_muroga}
        | exact_to_json({"largest_weight": row.largest_weight, "muroga_bound": row.muroga_bound})
        for row in _select_weight_rows(report)
    ]
    return {
        "proved": report.proved,
        "verified": report.verified,
        "check": report.check,
        "exhaustive": report.exhaustive,
        "gates_above_muroga": report.gates_above_muroga,
        "largest_weights": weights,
        "unproved_claims": list(report.unproved_claims),
    }


def _select_weight_rows(report: CompileReport) -> list[GateWeights]:
    """Return the rows with the largest weights, and those with the most gates above the bound."""
    largest = sorted(report.weights, key=lambda row: (row.largest_weight, row.fan_in))
    above = sorted(
        (row for row in report.weights if row.above_muroga), key=lambda row: row.above_muroga
    )
    return sorted(
        {*largest[-_MAX_WEIGHT_ROWS:], *above[-_MAX_WEIGHT_ROWS:]}, key=lambda row: row.fan_in
    )


def _print_report(report: CompileReport) -> None:
    if report.weights and (report.weights_changed or report.gates_above_muroga):
        print()
        print_table(
            ["fan-in", "threshold gates", "largest weight", "Muroga's bound"],
            (
                [
                    row.fan_in,
                    row.gates,
                    _abbreviate_weight(row.largest_weight),
                    _abbreviate_weight(row.muroga_bound),
                ]
                for row in _select_weight_rows(report)
            ),
        )
    print()
    if report.gates_above_muroga:
        count = report.gates_above_muroga
        print(f"gates above Muroga's bound: {count:,} (they share a sum, or are too wide)")
    if size := report.architecture:
        counts = (f"{name} {count:,}" for name, count in asdict(size).items())
        print(f"architecture: {', '.join(counts)}")
    print(f"check: {report.check}")


def _abbreviate_weight(number: int) -> int | str:
    return number if number < 10**15 else f"≈{format_decimal(number, 3)}"


def _format_claim_warnings(report: CompileReport) -> list[str]:
    claims = report.unproved_claims
    if not claims:
        return []
    noun = "claim" if len(claims) == 1 else "claims"
    count_text = f"{len(claims):,} unproved {noun}"
    return [f"warning: the result rests on {count_text}: {format_name_list(claims, 4)}"]
