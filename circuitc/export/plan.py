"""Selects the layout and the dtype of an export, and explains why the export is exact."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate, pairwise
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from circuitc.analysis.dtype_exactness import (
    DTYPES,
    ExactnessReport,
    analyze_exactness,
    format_magnitude,
)
from circuitc.analysis.measures import compute_levels
from circuitc.arithmetic import divide_exactly
from circuitc.export import factored_form, metadata, residual
from circuitc.export.arrays import OUTPUT_NAME, NetworkArrays, to_arrays
from circuitc.export.channel_metadata import locate_channel_signals, serialize_annotations
from circuitc.export.range_assertions import verify_range_assertions
from circuitc.export.readouts import SignalReadouts
from circuitc.export.rounding_error import ReferenceSamples
from circuitc.export.signal_location import locate_signals
from circuitc.ir.graph import FactoredForm, Graph, Op
from circuitc.passes import tensor_layout
from circuitc.passes.constant_folding import fold_constants
from circuitc.passes.pass_manager import CompileOptions, PipelineState
from circuitc.passes.path_balancing import balance_paths
from circuitc.passes.tensor_layout import TensorLayout
from circuitc.proof.validation import validate_assuming_ranges
from circuitc.proof.witness import RewriteWitness
from circuitc.support.errors import (
    InputError,
    LimitError,
    SourceLocation,
    UnsupportedError,
    format_option,
    select_wording,
)
from circuitc.support.limits import check_limit, get_limit, limits

_LAYOUTS = ("dense", "sparse")
# The dtypes that are tried if none is requested, narrowest first.
_DEFAULT_DTYPES = ("float32", "float64", "int64")
# Unless it is requested, the dense layout is tried up to 64 MiB of float32.
_MAX_DENSE_ENTRIES, _MAX_DENSE_NODES = 1 << 24, 1 << 18
# A rounded network stays in float32, which more tools read, if the error in its outputs and in its
# hidden units is at most this fraction of its largest output.
_MAX_FLOAT32_ERROR = divide_exactly(1, 100_000)


@dataclass(frozen=True)
class ExportPlan:
    """Everything that an exporter writes.

    `graph` has its inputs, then the nodes of its `layers`, then any read-out nodes. `witnesses`
    lead to it from the network that is being exported.
    """

    graph: Graph
    witnesses: Sequence[RewriteWitness]
    layers: dict[str, range]
    arrays: NetworkArrays
    is_exact: bool
    notes: list[str]
    readouts: SignalReadouts
    factored: FactoredForm | None = field(default=None, kw_only=True)
    stream_metadata: Mapping[str, Any] = field(default_factory=dict)  # of a residual network

    @cached_property
    def label_map(self) -> metadata.LabelMap:
        """The label, source location and range of each neuron, by layer name."""
        graph = self.graph
        entries = metadata.list_neuron_entries(graph)
        rows = {name: entries[units.start : units.stop] for name, units in self.layers.items()}
        if self.arrays.output_indices is None:
            rows[OUTPUT_NAME] = [
                _to_readout_entry(entries[index], name, graph.ops[index] == Op.LINEAR)
                for name, index, _ in graph.outputs
            ]
        return rows

    @property
    def has_exact_weights(self) -> bool:
        """Whether the dtype represents every weight of `graph` exactly. Sums may still round."""
        return all(map(DTYPES[self.arrays.dtype].can_represent, self.graph.constants))

    def build_metadata(self, checksum: str) -> str:
        """Return the metadata as JSON. No output of a rounded network is declared a bit."""
        graph = self.graph
        inputs = [
            metadata.PortMetadata(graph.get_node_name(i), graph[i].op == Op.BIT)
            for i in graph.inputs
        ]
        outputs = [
            metadata.PortMetadata(out.name, out.is_bit and self.is_exact) for out in graph.outputs
        ]
        labels = {
            "label_map": self.label_map,
            **self.readouts.to_metadata(),
            **self.stream_metadata,
        }
        if self.factored:
            labels[factored_form.METADATA_FIELD] = factored_form.serialize_factored_form(
                self.factored
            )
        return metadata.serialize_metadata(inputs, outputs, self.arrays.layout, labels, checksum)


def _to_readout_entry(entry: dict[str, Any], name: str, is_sum: bool) -> dict[str, Any]:
    """Return the entry of the read-out row `name`. Only a sum keeps the range of its `entry`."""
    return {key: value for key, value in entry.items() if is_sum or key != "range"} | {"name": name}


class _LaidOutNetwork(NamedTuple):
    """A network, with balanced paths if the layout needs them, and its tensor layout."""

    state: PipelineState
    layout: TensorLayout

    def create_plan(self, dtype: str, is_exact: bool, notes: list[str]) -> ExportPlan:
        """Apply the layout and build the arrays. A rounded network declares no ranges."""
        apply_layout = partial(tensor_layout.apply_layout, layout=self.layout, with_ranges=is_exact)
        state, groups = self.state.run_passes([apply_layout], CompileOptions()), self.layout.layers
        offsets = accumulate(map(len, groups.values()), initial=len(state.graph.inputs))
        layers = dict(zip(groups, (range(*bounds) for bounds in pairwise(offsets)), strict=True))
        arrays = to_arrays(state.graph, self.layout.name, layers, dtype)
        readouts = locate_signals(
            self.state, state.witnesses[-1], layers, self.layout.name == "dense"
        )
        factored = None
        if self.layout.name == "dense":
            factored = factored_form.find_factored_form(self.state.graph, state.witnesses[-1])
        return ExportPlan(
            state.graph,
            state.witnesses,
            layers,
            arrays,
            is_exact,
            notes,
            readouts,
            factored=factored,
        )


class _LayoutCandidate:
    """A layout that is built on first use: "dense", "sparse" or "unmerged" (also sparse)."""

    def __init__(
        self,
        state: PipelineState,
        layout: str,
        dtype: str | None,
        is_optional: bool,
        use_offsets: bool = True,
    ) -> None:
        self._state, self._layout, self._is_optional = state, layout, is_optional
        self._use_offsets = use_offsets
        self._dtypes = dict.fromkeys((dtype or "float32", *_DEFAULT_DTYPES))

    @cached_property
    def network(self) -> _LaidOutNetwork | None:
        """The network in this layout, or None for an optional dense layout that is too large."""
        state = self._state
        if self._layout != "dense":
            merge = self._layout == "sparse"
            return _LaidOutNetwork(
                state,
                tensor_layout.plan_sparse_layout(
                    state.graph, state.analyses.graph_intervals, merge
                ),
            )
        if not self._is_optional:
            return _plan_dense_network(state, self._use_offsets)
        dense_limits = {"nodes": _MAX_DENSE_NODES, "weights": _MAX_DENSE_ENTRIES}
        try:
            with limits(
                **{name: min(maximum, get_limit(name)) for name, maximum in dense_limits.items()}
            ):
                return _plan_dense_network(state, self._use_offsets)
        except LimitError:
            return None

    @cached_property
    def exactness(self) -> ExactnessReport:
        assert self.network
        state, layout = self.network
        return analyze_exactness(
            state.graph,
            state.analyses.intervals,
            layout.graph,
            layout.list_computed_nodes(),
            self._dtypes,
        )


class _InexactnessDiagnosis(NamedTuple):
    cause: str
    remedy: str
    location: SourceLocation | None


def create_validated_plan(
    graph: Graph, layout: str | None, dtype: str | None, allow_rounding: bool
) -> ExportPlan:
    """Select a plan, and have the checker prove that its graph is equivalent to `graph`."""
    if graph.metadata.residual_layout and layout is None:
        return _create_residual_plan(graph, dtype, allow_rounding)
    plan = select_export_plan(graph, layout, dtype, allow_rounding)
    if graph.metadata.export_planner is None:
        validate_assuming_ranges(graph, plan.graph, plan.witnesses)
    return plan


def _create_residual_plan(graph: Graph, dtype: str | None, allow_rounding: bool) -> ExportPlan:
    """Return the plan for the weights that `graph` was decoded from, which needs no proof."""
    if graph.metadata.residual_layout.architecture == "llama":
        raise InputError(
            "a Llama is written as a directory",
            hint=f"name a directory, or compile with {format_option('architecture', 'residual')}",
        )
    layout = residual.select_exact_layout(graph, dtype, allow_rounding)
    is_exact, notes = not layout.inexactness_cause, [residual.format_exactness_note(layout)]
    arrays = residual.to_residual_arrays(layout.network, layout.dtype)
    if is_exact and (note := verify_range_assertions(graph)):
        notes.append(note)
    readouts = locate_channel_signals(graph, residual.list_stream_names(layout.network))
    stream_metadata = {"patches": readouts.to_patch_metadata()}
    if is_exact:
        stream_metadata |= serialize_annotations(layout.network)
    return ExportPlan(graph, (), {}, arrays, is_exact, notes, readouts, stream_metadata)


def select_export_plan(
    graph: Graph, layout: str | None, dtype: str | None, allow_rounding: bool
) -> ExportPlan:
    """Return the plan with the narrowest exact dtype, preferring the dense layout.

    `layout` and `dtype` restrict the choice. If no plan is exact, return a rounded one if
    `allow_rounding` is set, and otherwise raise UnsupportedError.
    """
    if graph.metadata.export_planner is not None:
        return graph.metadata.export_planner(layout, dtype, allow_rounding)
    dtype = dtype or graph.metadata.exact_dtype
    _require_choice("layout", layout, _LAYOUTS)
    _require_choice("number type", dtype, DTYPES)
    _require_relu_network(graph)
    names = [layout] if layout else [*_LAYOUTS]
    if dtype and "sparse" in names:
        names.append("unmerged")
    state = PipelineState.from_source(graph)
    candidates = [_LayoutCandidate(state, name, dtype, not layout) for name in names]
    if exact := _find_exact_candidate(graph, candidates, [dtype] if dtype else _DEFAULT_DTYPES):
        return _create_exact_plan(graph, *exact)
    diagnosis = _diagnose_inexactness(graph, candidates[-1], dtype)
    if allow_rounding and not (dtype and DTYPES[dtype].is_integer):
        rounded = (
            _LayoutCandidate(state, name, dtype, not layout, use_offsets=False) for name in names
        )
        network = next(filter(None, (candidate.network for candidate in rounded)))
        return _create_rounded_plan(
            graph, network, [dtype] if dtype else ["float32", "float64"], diagnosis
        )
    remedies = filter(None, (_suggest_exact_options(graph, candidates, dtype), diagnosis.remedy))
    raise UnsupportedError(
        f"the export would not be exact: {diagnosis.cause}",
        diagnosis.location,
        hint=f"{', or '.join(remedies)}, or export it in floats "
        f"anyway with {format_option('allow_rounding', True)}",
    )


def _require_choice(kind: str, choice: str | None, choices: Iterable[str]) -> None:
    if choice is not None and choice not in choices:
        raise InputError(f"there is no {kind} '{choice}'", hint=f"use {' or '.join(choices)}")


def _require_relu_network(graph: Graph) -> None:
    graph.require_weights("exporting")
    if Op.STEP in graph.ops:
        index = int(np.argmax(graph.ops == Op.STEP))
        raise UnsupportedError(
            f"only ReLU networks are exported, "
            f"and '{graph.get_node_name(index)}' is a threshold gate",
            graph.locations[index],
            hint="compile it first, with "
            + select_wording(
                python="circuitc.compile", command_line="circuitc compile FILE -o OUT"
            ),
        )


def _plan_dense_network(state: PipelineState, use_offsets: bool) -> _LaidOutNetwork:
    # Copies only widen layers, so a network that is too large without them is not layered at all.
    _check_dense_size(state.graph)
    if not tensor_layout.is_layered(state.graph):
        state = state.run_passes(
            [fold_constants, partial(balance_paths, use_offsets=use_offsets)], CompileOptions()
        )
        _check_dense_size(state.graph)
    return _LaidOutNetwork(state, tensor_layout.plan_dense_layout(state.graph))


def _check_dense_size(graph: Graph) -> None:
    """Raise LimitError if the matrices between the layers of `graph` exceed the limits."""
    check_limit("nodes", len(graph), "the dense layout")
    units = np.bincount(compute_levels(graph)[graph.ops == Op.RELU])
    widths = [len(graph.inputs), *units[1:].tolist(), len(graph.outputs)]
    check_limit("weights", sum(map(mul, widths, widths[1:])), "the dense layout")


def _find_exact_candidate(
    graph: Graph, candidates: Sequence[_LayoutCandidate], dtypes: Iterable[str]
) -> tuple[_LayoutCandidate, str] | None:
    """Return the first of `dtypes` in which a candidate is exact, with that candidate."""
    if graph.real_inputs:
        return None
    for dtype in dtypes:
        for candidate in candidates:
            if candidate.network and dtype not in candidate.exactness.violations:
                return candidate, dtype
    return None


def _diagnose_inexactness(
    graph: Graph, candidate: _LayoutCandidate, dtype: str | None
) -> _InexactnessDiagnosis:
    if graph.real_inputs:
        index = graph.real_inputs[0]
        cause = f"the input '{graph.get_node_name(index)}' is real, so sums of it are rounded"
        return _InexactnessDiagnosis(
            cause,
            f"read inputs as bits with {format_option('boolean_inputs', True)}",
            graph.locations[index],
        )
    assert candidate.network
    graph, layout = candidate.network.state.graph, candidate.network.layout
    # The widest dtype gives the most useful cause, but int64 cannot represent fractions.
    has_fractions = candidate.exactness.has_fractions
    widest_dtype = "float64" if has_fractions else "int64"
    index, cause = candidate.exactness.violations[dtype or widest_dtype]
    suggested_dtype = dtype if dtype not in (None, "int64") else "float32"
    remedy = f"compile it with {format_option('exact_in', suggested_dtype)}"
    if layout.name == "dense":
        remedy += f" and {format_option('layered', True)}"
    if has_fractions:
        remedy = f"give its weights fewer significant bits, or {remedy}"
    return _InexactnessDiagnosis(
        f"{_describe_node(graph, layout, index)} has {cause}", remedy, graph.locations[index]
    )


def _describe_node(graph: Graph, layout: TensorLayout, index: int) -> str:
    for name, node_index, _ in graph.outputs:
        if node_index == index and graph.ops[index] == Op.LINEAR:
            return f"the output '{name}'"
    if graph.labels[index] is not None:
        return f"the unit '{graph.labels[index]}'"
    name, units = next(item for item in layout.layers.items() if index in item[1])
    return f"unit {units.index(index)} of the layer {name}"


def _suggest_exact_options(
    graph: Graph, tried: Sequence[_LayoutCandidate], dtype: str | None
) -> str | None:
    """Return the options that make the export exact, if the caller's options excluded them."""
    if exact := _find_exact_candidate(graph, tried, _DEFAULT_DTYPES):
        return f"use {format_option('dtype', exact[1])}"
    sparse = [_LayoutCandidate(PipelineState.from_source(graph), "sparse", None, False)]
    if len(tried) == 1 and (exact := _find_exact_candidate(graph, sparse, _DEFAULT_DTYPES)):
        remedy = f"use {format_option('layout', 'sparse')}"
        return remedy if dtype is None else f"{remedy} and {format_option('dtype', exact[1])}"
    return None


def _create_exact_plan(graph: Graph, candidate: _LayoutCandidate, dtype: str) -> ExportPlan:
    network, exactness = candidate.network, candidate.exactness
    accumulator = DTYPES[dtype].accumulator_name
    assert network
    max_partial_sum = format_magnitude(exactness.max_partial_sum)
    reason = f"no partial sum exceeds {max_partial_sum} and {accumulator} holds them all"
    if accumulator != dtype:
        reason += f", and no unit's sum exceeds {format_magnitude(exactness.max_sum)}"
    summary = _format_summary(graph, network, dtype)
    notes = [f"{summary}; exact on all Boolean inputs, since {reason}"]
    if note := verify_range_assertions(graph):
        notes.append(note)
    return network.create_plan(dtype, True, notes)


def _create_rounded_plan(
    graph: Graph, network: _LaidOutNetwork, dtypes: Sequence[str], diagnosis: _InexactnessDiagnosis
) -> ExportPlan:
    """Return the plan in the first of `dtypes` with a small measured error, or in the last."""
    samples = ReferenceSamples(graph)
    for dtype in dtypes:
        plan = network.create_plan(dtype, False, [])
        is_finite = all(np.isfinite(array).all() for array in plan.arrays.state_dict().values())
        error = samples.measure_error(plan.arrays, plan.witnesses)
        if is_finite and error.is_within(_MAX_FLOAT32_ERROR):
            break
    if not is_finite:
        raise UnsupportedError(
            f"a weight is too large for {dtype}, even with rounding", hint=diagnosis.remedy
        )
    summary = _format_summary(graph, network, dtype)
    plan.notes.extend([f"{summary}; not exact: {diagnosis.cause}", str(error)])
    return plan


def _format_summary(graph: Graph, network: _LaidOutNetwork, dtype: str) -> str:
    layout = network.layout
    units = sum(len(units) for name, units in layout.layers.items() if name.startswith("relu"))
    noun = "unit" if units == 1 else "units"
    text = f"{layout.name} layout in {dtype}, with {units:,} ReLU {noun}"
    copies = units - np.count_nonzero(graph.ops == Op.RELU)
    return f"{text} ({copies:,} added to carry values past layers)" if copies > 0 else text
