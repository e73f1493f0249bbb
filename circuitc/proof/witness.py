"""The untrusted hints that a pass gives the prover about its rewrite."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from circuitc.ir.affine import AffineRef
from circuitc.ir.graph import Graph
from circuitc.ir.intervals import Interval

if TYPE_CHECKING:
    from circuitc import checker
    from circuitc.proof.proof_log import ProofLog
    from circuitc.proof.windows import WindowSelector
    from circuitc.support.deadline import Deadline


class LemmaProver(Protocol):
    """The part of the prover that a lemma may use. Nodes and numbers are the checker's.

    `old_nodes` and `new_nodes` map node indices of the graphs before and after the rewrite to
    checker nodes. `new_nodes` ends at the node for which the lemma is called.
    """

    log: ProofLog
    windows: WindowSelector
    deadline: Deadline
    old_nodes: list[int]
    new_nodes: list[int]

    def prove_range(self, node: int, interval: checker.IntervalTuple) -> bool:
        """Search for a proof that `node` lies in `interval`, and return whether one was found."""

    def prove_equal(
        self,
        old: int,
        new: int,
        scale: checker.Number = 1,
        offset: checker.Number = 0,
        use_slow_tactics: bool = True,
    ) -> bool:
        """Search for a proof of old = scale·new + offset, and return whether one was found."""


type Lemma = Callable[[LemmaProver, int], object]


@dataclass(frozen=True)
class RewriteWitness:
    """A rewritten graph and its relation to the previous one. The prover verifies all of it.

    `old_to_new` gives the value of each old node in terms of a new node, or None.
    `required_intervals` has the ranges of old nodes that the pass relied on and that interval
    arithmetic does not give. `lemma` is called with the prover and the index of each new node
    after that node enters the proof, and may add proof steps.
    """

    graph: Graph
    old_to_new: Sequence[AffineRef | None]
    required_intervals: Mapping[int, Interval] = field(default_factory=dict)
    lemma: Lemma | None = None
