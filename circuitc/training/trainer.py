"""The entry point of training: choose the algorithm, run it and confirm the loss."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from circuitc.arithmetic import Number, divide_exactly, normalize_number
from circuitc.ir.graph import Graph, Op
from circuitc.simulation.exact import evaluate_nodes
from circuitc.support.deadline import Deadline
from circuitc.support.optional_dependencies import require_package

type _Rows = list[list[Number]]


class TrainingOutcome(NamedTuple):
    """A trained `graph` with its `loss`, and a `lower_bound` on the loss of any weights.

    `graph` is None if a linear network has no untangling, and `loss` is then meaningless. `blocks`
    is the untangling that was used.
    """

    graph: Graph | None
    loss: Number
    lower_bound: Number
    was_stopped: bool
    blocks: dict[str, str] | None = None


def train_graph(
    graph: Graph,
    inputs: _Rows,
    targets: _Rows,
    deadline: Deadline,
    *,
    allow_shared: bool,
    max_gap: Number | None,
    untangling: Mapping[str, str] | None,
    executor: Any,
) -> TrainingOutcome:
    """Minimize the summed squared error of the architecture `graph` on the samples.

    A linear network is solved by least squares through an untangling. A ReLU network is solved by
    branch and bound, and with `allow_shared` so is a linear network that has no untangling.
    """
    outcome = None
    if Op.RELU not in graph.ops:
        from circuitc.training.untangling.linear_training import fit_linear_network

        fit = fit_linear_network(graph, inputs, targets, untangling, deadline)
        bound = fit.lower_bound
        outcome = TrainingOutcome(fit.graph, bound, bound, fit.timed_out, fit.blocks)
    if outcome is None or (allow_shared and outcome.graph is None):
        outcome = _run_branch_and_bound(graph, inputs, targets, deadline, executor, max_gap)
    if outcome.graph is not None:
        loss = _compute_loss(outcome.graph, inputs, targets)
        if loss != normalize_number(outcome.loss):
            raise AssertionError("the exact simulator does not confirm the loss")
    return outcome


def assign_placeholder_weights(graph: Graph) -> Graph:
    """Set every weight to 1/3, which no float holds exactly, as is typical of trained weights."""
    third = divide_exactly(1, 3)
    nodes = (
        node._replace(weights=(third,) * len(node.fanins), is_trainable=False) for node in graph
    )
    return Graph(nodes, graph.outputs)


def _run_branch_and_bound(
    graph: Graph,
    inputs: _Rows,
    targets: _Rows,
    deadline: Deadline,
    executor: Any,
    max_gap: Number | None,
) -> TrainingOutcome:
    """Decompose the architecture into independent components, and search them together."""
    require_package("daqp", "train", "training")
    from circuitc.training.scheduler import run_search_tasks
    from circuitc.training.search_tasks import SearchTaskGroup
    from circuitc.training.shared.decomposition import decompose_architecture
    from circuitc.training.tree_reduction import assign_weights

    components = list(decompose_architecture(graph, inputs, targets, max_gap))
    tasks = SearchTaskGroup([task for component in components for task in component.tasks])
    run_search_tasks(tasks, deadline, executor)
    weights = {
        edge: weight
        for component in components
        for edge, weight in component.extract_weights().items()
    }
    trained_graph = assign_weights(graph, weights)
    return TrainingOutcome(trained_graph, tasks.loss, tasks.lower_bound, not tasks.is_finished)


def _compute_loss(graph: Graph, inputs: _Rows, targets: _Rows) -> Number:
    """Return the summed squared error according to the exact simulator."""
    nodes = list(graph)
    loss: Number = 0
    for input_row, target_row in zip(inputs, targets, strict=True):
        values = evaluate_nodes(nodes, input_row)
        for output, target in zip(graph.outputs, target_row, strict=True):
            loss += (values[output.node] - target) ** 2
    return loss
