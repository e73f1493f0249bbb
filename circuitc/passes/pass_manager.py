"""The pass interface, `(graph, analyses, options) -> (graph, witnesses)`, and the pass runner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from circuitc.analysis.dtype_exactness import DType
from circuitc.arithmetic import Number
from circuitc.ir.debug_info import propagate_debug_info
from circuitc.ir.graph import Graph
from circuitc.ir.intervals import GraphIntervals, Interval
from circuitc.passes.threshold_weights import MinimalWeightSearch
from circuitc.proof.witness import RewriteWitness
from circuitc.support.garbage_collection import pause_gc


@dataclass(frozen=True)
class CompileOptions:
    """The validated options of one compile, which the driver and every pass receive."""

    # Stop at threshold gates with integer weights instead of lowering them to ReLU units.
    to_threshold: bool = False
    # Lower each gate to the textbook gadget of three ReLU units.
    literal: bool = False
    # Make each layer read only the previous layer.
    layered: bool = False
    # Give gates of small fan-in the integer weights of least total magnitude.
    minimal_weights: bool = False
    # The upper bound on the weights of gates and outputs, with shared sums inlined.
    max_weight: int | None = None
    # The measure for which the logic is restructured.
    objective: Literal["size", "depth"] | None = None
    # The upper bound on the depth, within which the gate count is minimized.
    max_depth: int | None = None
    # With `layered`: the upper bound on the number of gates in a layer, including copies.
    max_width: int | None = None
    # Restructure for up to ten times as long.
    high_effort: bool = False
    # With `to_threshold`: leave no ReLU unit, and make each bit output a gate.
    threshold_only: bool = False
    # The number type in which the result must be exact.
    dtype: DType | None = None
    # Preserve every named signal, so that it can be patched.
    keep_labels: bool = False
    # Accept real inputs, and read those within this distance of 0 or 1 as that bit.
    margin: Number | None = None
    # Schedule the network into residual blocks. `max_width` then bounds the units of a block.
    architecture: str | None = None
    # Prove the result equivalent to the source.
    check: bool = True
    # The file to which the certificate is written.
    proof_path: Path | None = None

    @property
    def rewrites_cuts(self) -> bool:
        """Whether cut rewriting and exact resynthesis follow the lowering."""
        return self.objective == "size" and not (self.layered or self.literal)


class AnalysisCache:
    """The analyses of one graph, each computed once, on first use.

    `weight_search` passes from each graph of a compile to the next, so the compile has one budget.
    """

    def __init__(self, graph: Graph, weight_search: MinimalWeightSearch | None = None) -> None:
        self._graph = graph
        self.weight_search = weight_search or MinimalWeightSearch()
        self.results: dict[str, object] = {}  # The analyses that a single pass defines, by name.

    @cached_property
    def graph_intervals(self) -> GraphIntervals:
        return GraphIntervals(self._graph)

    @property
    def intervals(self) -> list[Interval]:
        return self.graph_intervals.intervals

    @property
    def tightened_intervals(self) -> dict[int, Interval]:
        """The intervals that the checker does not derive itself, so a witness must list them."""
        return {index: self.intervals[index] for index in self.graph_intervals.tightened_nodes}


# The new graph and the witnesses that lead to it. A pass that changes nothing has no witness.
type PassResult = tuple[Graph, Sequence[RewriteWitness]]
type Pass = Callable[[Graph, AnalysisCache, CompileOptions], PassResult]


@dataclass(frozen=True)
class PipelineState:
    """The current `graph` of a compile, with the `witnesses` that lead to it from `source`.

    `effective_passes` lists the passes that have changed the graph.
    """

    source: Graph
    graph: Graph
    analyses: AnalysisCache
    witnesses: tuple[RewriteWitness, ...] = ()
    effective_passes: tuple[Pass, ...] = ()

    @staticmethod
    def from_source(source: Graph) -> PipelineState:
        return PipelineState(source, source, AnalysisCache(source))

    def with_graph(self, graph: Graph) -> PipelineState:
        """Return this state with `graph`, which may differ only in its labels and metadata."""
        witnesses = self.witnesses
        if witnesses and witnesses[-1].graph is self.graph:
            witnesses = (*witnesses[:-1], replace(witnesses[-1], graph=graph))
        return replace(self, graph=graph, witnesses=witnesses)

    def apply_witness(self, witness: RewriteWitness) -> PipelineState:
        """Return the state after the rewrite of this state's graph that `witness` describes."""
        return self.run_passes([lambda *_: (witness.graph, [witness])], CompileOptions())

    @pause_gc()
    def run_passes(self, passes: Sequence[Pass], options: CompileOptions) -> PipelineState:
        """Run `passes` in order, propagate debug information, and return the new state."""
        graph, analyses = self.graph, self.analyses
        witnesses, effective_passes = self.witnesses, self.effective_passes
        for run_pass in passes:
            new_graph, new_witnesses = run_pass(graph, analyses, options)
            if new_graph is graph:
                continue
            for witness in new_witnesses:
                graph = propagate_debug_info(graph, witness.graph, witness.old_to_new)
                witnesses += (replace(witness, graph=graph),)
                if witness.graph is new_graph:
                    new_graph = graph
            graph, analyses = new_graph, AnalysisCache(new_graph, analyses.weight_search)
            effective_passes += (run_pass,)
        return PipelineState(self.source, graph, analyses, witnesses, effective_passes)
