"""Lowers each step function to its piecewise-linear interpolation by ReLU units.

For an integer S, [S ≥ t] = relu(S - t + 1) - relu(S - t). A step function therefore takes one unit,
a hinge, for each change of slope, and all step functions on one sum share those units.
"""

import numpy as np
from numpy.typing import NDArray

from circuitc.analysis.measures import find_overweight_nodes
from circuitc.arithmetic import Number
from circuitc.ir.columns import (
    ASSERTED_RANGE,
    DECLARED_RANGE,
    LINEAR,
    NO_RANGE,
    RELU,
    STEP,
    RefColumns,
    append_ref,
    count_kernel_items,
    get_range,
    substitute_row,
    to_index_array,
    to_node_columns,
)
from circuitc.ir.graph import Graph, Op
from circuitc.ir.intervals import bound_terms
from circuitc.passes.canonical_form import (
    COUNTS_LITERALS,
    IS_UNSHARED,
    CanonicalForm,
    canonicalize_graph,
    load_literals,
)
from circuitc.passes.column_rewriter import (
    NO_ROLE,
    ColumnRewriter,
    build_column_result,
    emit_node,
    materialize_outputs,
)
from circuitc.passes.integer_sums import floor_to_int
from circuitc.passes.pass_manager import AnalysisCache, CompileOptions, PassResult, PipelineState
from circuitc.support.columns import (
    SparseRows,
    SparseVector,
    VectorTable,
    append_pair,
    append_repeated,
    append_row,
    clear_vector,
    copy_vector,
    intern_vector,
    load_row,
    normalize_vector,
    search_sorted,
)
from circuitc.support.kernel import Kernel
from circuitc.support.kernel_state import Struct
from circuitc.support.progress import start_task

# A sum may skip this many consecutive levels of gates, as S does in S - 2·relu(S - 1). Then it goes
# through a unit, because otherwise the inlined fan-ins and weights of gates would keep growing.
_MAX_SKIPPED_LEVELS = 3
# The number of attempts to meet `max_weight` by unsharing some gates, before all are unshared.
_MAX_UNSHARING_ROUNDS = 6

_ROLE_NAMES = ("ramp", "sum", "part", "terms")
_RAMP_ROLE, _SUM_ROLE, _PART_ROLE, _TERMS_ROLE = range(len(_ROLE_NAMES))
# An atom is dead, is live only as an output, an input or an assertion, or has a live fan-out.
_DEAD, _ROOT, _READ = range(3)


class _LoweredSums(Struct):
    """Shared sums over the new nodes, with the hinges that their live step functions need.

    The keys of `hinges` are knots, and its values are units, or negative until they are emitted. A
    hinge is relu(knot - S) if its knot is below `first_rising_knots`, and else relu(S - knot).
    """

    terms: SparseRows
    biases: list[Number]
    hinges: SparseRows
    first_rising_knots: list[int]


class _Lowering(Struct):
    """The state of the kernel that emits the nodes for the live atoms of a canonical form."""

    form: CanonicalForm
    rewriter: ColumnRewriter
    max_skipped_levels: int
    usage: list[int]
    refs: RefColumns  # The value of each atom in terms of a new node.
    sums: _LoweredSums
    sum_indices: list[int]  # For each shared sum, its index in `sums`, or -1.
    # Two bits have one id in `and_table`. `and_units` has four entries for each id: the unit for
    # the AND of each pair of their literals, or -1.
    and_table: VectorTable
    and_units: list[int]
    levels: list[int]
    skip_counts: list[int]

    terms: SparseVector
    parts: SparseVector
    hinges: SparseVector
    knots: SparseVector


def to_relu_network(graph: Graph) -> Graph:
    """Return `graph` lowered to ReLU units, for a search that needs no proof of the lowering."""
    return PipelineState.from_source(graph).run_passes([lower_to_relu], CompileOptions()).graph


def lower_to_relu(
    graph: Graph, analyses: AnalysisCache, options: CompileOptions, *, for_layering: bool = False
) -> PassResult:
    """Lower `graph` to a ReLU network with the same outputs and at most as many levels.

    Steps must have integer weights. ReLU units are kept unless they are constant or duplicates, and
    so are range assertions. Every sum of hinges declares its exact range.

    Sharing hinges adds up their weights. Where those would exceed `options.max_weight`, gates get
    their own units, which are read with the weights that the gates were. A graph within the limit
    therefore stays within it. `for_layering` ignores the limit and lets sums skip any number of
    levels, since path balancing copies them more cheaply.
    """
    is_unshared = np.zeros(len(graph), dtype=bool)
    for _ in range(_MAX_UNSHARING_ROUNDS):
        result, origins = _run_lowering(graph, is_unshared, for_layering)
        if for_layering or not options.max_weight:
            return result
        overweight_nodes = find_overweight_nodes(result[0], options.max_weight)
        if not overweight_nodes:
            return result
        is_unshared[list(_include_fanins(graph, set(origins[overweight_nodes].tolist())))] = True
    return _run_lowering(graph, np.ones(len(graph), dtype=bool), for_layering)[0]


def _run_lowering(
    graph: Graph, is_unshared: NDArray[np.bool_], for_layering: bool
) -> tuple[PassResult, NDArray[np.int64]]:
    """Return the lowered graph with its witness, and the origin of each new node."""
    with start_task("Lowering"):
        rewriter = _LOWERING_KERNEL.run(
            _Lowering(
                form=CanonicalForm(source=to_node_columns(graph), is_unshared=is_unshared),
                rewriter=ColumnRewriter.from_graph(graph),
                max_skipped_levels=len(graph) if for_layering else _MAX_SKIPPED_LEVELS,
            ),
            count_kernel_items(graph),
        ).rewriter
        return build_column_result(graph, rewriter, _ROLE_NAMES), to_index_array(rewriter.origins)


def _include_fanins(graph: Graph, nodes: set[int]) -> set[int]:
    """Return `nodes` and every node that they read, directly or through sums."""
    result, pending = set(nodes), list(nodes)
    while pending:
        unvisited = set(graph[pending.pop()].fanins) - result
        result |= unvisited
        pending += [fanin for fanin in unvisited if graph.ops[fanin] == Op.LINEAR]
    return result


def _lower_graph(state: _Lowering) -> None:
    form, refs = state.form, state.refs
    canonicalize_graph(form)
    _classify_atom_usage(state)
    append_repeated(state.sum_indices, -1, len(form.sums.flags))
    for atom in range(len(form.origins)):
        if not state.usage[atom]:
            append_ref(refs, -1, 1, 0)
        elif form.arguments[atom] < 0:
            append_ref(refs, _lower_node(state, atom), 1, 0)
        else:
            node, scale, offset = _lower_step_function(state, atom)
            append_ref(refs, node, scale, offset)
    for index in range(len(form.refs.nodes)):
        node, scale, offset = -1, form.refs.scales[index], form.refs.offsets[index]
        if scale:
            atom = form.refs.nodes[index]
            node, offset = refs.nodes[atom], offset + scale * refs.offsets[atom]
            scale *= refs.scales[atom]
        append_ref(state.rewriter.old_to_new, node, scale, offset)
    materialize_outputs(state.rewriter)


def _classify_atom_usage(state: _Lowering) -> None:
    form, usage, outputs = state.form, state.usage, state.rewriter.output_nodes
    atoms, sums = form.atoms, form.sums
    for atom in range(len(atoms.ops)):
        is_root = atoms.ops[atom] < STEP or atoms.range_kinds[atom] == ASSERTED_RANGE
        usage.append(_ROOT if is_root else _DEAD)
    for output in range(len(outputs)):
        if form.refs.scales[outputs[output]]:
            usage[form.refs.nodes[outputs[output]]] = _ROOT
    for atom in range(len(usage) - 1, -1, -1):
        shared_sum = form.arguments[atom]
        if not usage[atom]:
            continue
        if shared_sum < 0:
            for term in range(atoms.terms.offsets[atom], atoms.terms.offsets[atom + 1]):
                usage[atoms.terms.keys[term]] = _READ
        elif sums.stored_atoms[shared_sum] >= 0:
            usage[sums.stored_atoms[shared_sum]] = _READ
        elif sums.last_readers[shared_sum] != -2:  # This marks the sum as visited.
            sums.last_readers[shared_sum] = -2
            for term in range(sums.terms.offsets[shared_sum], sums.terms.offsets[shared_sum + 1]):
                usage[sums.terms.keys[term]] = _READ


def _add_node(
    state: _Lowering,
    op: int,
    bias: Number,
    origin: int,
    role: int,
    node_range: tuple[int, int, int],
    skip_count: int,
) -> int:
    """Emit a node that reads `state.terms`, and record its level and its skip count."""
    fanins, level = state.terms.keys, 0
    for term in range(len(fanins)):
        level = max(level, state.levels[fanins[term]])
        skip_count = max(skip_count, state.skip_counts[fanins[term]])
    state.levels.append(level + 1 if op == RELU else level)
    state.skip_counts.append(skip_count if op == LINEAR else 0)
    return emit_node(state.rewriter, op, state.terms, bias, origin, role, node_range)


def _append_atom_term(state: _Lowering, atom: int, weight: Number) -> Number:
    """Append `weight` times the value of `atom` to `state.terms`, and return the constant part."""
    append_pair(state.terms, state.refs.nodes[atom], weight * state.refs.scales[atom])
    return weight * state.refs.offsets[atom]


def _lower_node(state: _Lowering, atom: int) -> int:
    """Emit an input, a unit or a sum of the source graph.

    A bit such as a binary digit is a sum of gates and of earlier terms, which skip those gates.
    """
    form, atoms, terms, earlier_terms = state.form, state.form.atoms, state.terms, state.parts
    origin, op, bias, skip_count = form.origins[atom], atoms.ops[atom], atoms.biases[atom], 0
    range_kind, lo, hi = get_range(atoms, atom)
    if op == LINEAR and state.usage[atom] == _READ and range_kind and lo == 0 and hi == 1:
        skip_count = _find_earlier_terms(state, atom)
    if skip_count > state.max_skipped_levels and not form.is_unshared[origin]:
        lower_bound, _, _ = bound_terms(form.intervals, earlier_terms, 0)
        if lower_bound is not None:
            lower_bound = floor_to_int(lower_bound)
            constant: Number = 0
            clear_vector(terms)
            for term in range(len(earlier_terms.keys)):
                constant += _append_atom_term(
                    state, earlier_terms.keys[term], earlier_terms.values[term]
                )
            normalize_vector(terms)
            unit = _add_node(
                state, RELU, constant - lower_bound, origin, _TERMS_ROLE, (NO_RANGE, 0, 0), 0
            )
            # Replace the earlier terms by the unit.
            bias += substitute_row(terms, atoms.terms, atom, state.refs) + lower_bound - constant
            for term in range(len(earlier_terms.keys)):
                _append_atom_term(state, earlier_terms.keys[term], -earlier_terms.values[term])
            append_pair(terms, unit, 1)
            normalize_vector(terms)
            return _add_node(state, op, bias, origin, NO_ROLE, (range_kind, lo, hi), 0)
    bias += substitute_row(terms, atoms.terms, atom, state.refs)
    return _add_node(state, op, bias, origin, NO_ROLE, (range_kind, lo, hi), skip_count)


def _find_earlier_terms(state: _Lowering, atom: int) -> int:
    """Set `state.parts` to the terms of a sum on lower levels than its deepest step function.

    Return the number of consecutive levels that they skip, which is 0 if there are none.
    """
    rows, nodes = state.form.atoms.terms, state.refs.nodes
    max_level = skip_count = 0
    clear_vector(state.parts)
    for term in range(rows.offsets[atom], rows.offsets[atom + 1]):
        if state.form.arguments[rows.keys[term]] >= 0:
            max_level = max(max_level, state.levels[nodes[rows.keys[term]]])
    for term in range(rows.offsets[atom], rows.offsets[atom + 1]):
        node = nodes[rows.keys[term]]
        if state.levels[node] < max_level:
            append_pair(state.parts, rows.keys[term], rows.values[term])
            skip_count = max(skip_count, state.skip_counts[node] + 1)
    return skip_count


def _interpolate_step_function(
    state: _Lowering, atom: int, first_rising_knot: int, hinges: SparseVector
) -> Number:
    """Set `hinges` to the weight at each knot for the step function `atom`, and return the bias.

    A hinge that is 0 on the whole range of the sum is omitted.
    """
    rows, sums, shared_sum = state.form.atoms.terms, state.form.sums, state.form.arguments[atom]
    lo, hi, bias = sums.los[shared_sum], sums.his[shared_sum], 0
    knots, weights = hinges.keys, hinges.values
    knots.clear()
    weights.clear()
    for term in range(rows.offsets[atom], rows.offsets[atom + 1]):
        threshold, jump = rows.keys[term], rows.values[term]
        is_falling = threshold < first_rising_knot
        if is_falling:
            bias += jump
        if threshold - 1 > lo or not is_falling:
            knots.append(threshold - 1)
            weights.append(jump)
        if threshold < hi:
            knots.append(threshold)
            weights.append(-jump)
    if rows.offsets[atom + 1] - rows.offsets[atom] > 1:
        normalize_vector(hinges)
    return bias


def _plan_hinges(state: _Lowering, shared_sum: int) -> int:
    """Append the knots that the live functions on `shared_sum` need, and return their number."""
    form, knots, hinges = state.form, state.knots, state.hinges
    first_rising_knot = _find_first_rising_knot(state, shared_sum)
    state.sums.first_rising_knots.append(first_rising_knot)
    atom = form.sums.last_functions[shared_sum]
    if form.previous_functions[atom] < 0:
        _interpolate_step_function(state, atom, first_rising_knot, knots)
        for term in range(len(knots.keys)):
            knots.values[term] = -1
    else:
        clear_vector(knots)
        while atom >= 0:
            if state.usage[atom]:
                _interpolate_step_function(state, atom, first_rising_knot, hinges)
                for term in range(len(hinges.keys)):
                    append_pair(knots, hinges.keys[term], -1)
            atom = form.previous_functions[atom]
        normalize_vector(knots)
    append_row(state.sums.hinges, knots)
    return len(knots.keys)


def _find_first_rising_knot(state: _Lowering, shared_sum: int) -> int:
    """Return the knot from which the hinges on `shared_sum`, which has a live function, rise.

    Thresholds that follow the lower bound lo without a gap use falling hinges, since relu(lo - S)
    is zero. The others use rising hinges, since relu(S - hi) is zero. S itself appears, as the
    rising hinge at lo, only if every threshold is in use.
    """
    form, rows = state.form, state.form.atoms.terms
    lo, hi = form.sums.los[shared_sum], form.sums.his[shared_sum]
    atom = form.sums.last_functions[shared_sum]
    thresholds, start, stop = rows.keys, rows.offsets[atom], rows.offsets[atom + 1]
    if form.previous_functions[atom] >= 0:
        clear_vector(state.knots)
        while atom >= 0:
            if state.usage[atom]:
                for term in range(rows.offsets[atom], rows.offsets[atom + 1]):
                    append_pair(state.knots, rows.keys[term], 1)
            atom = form.previous_functions[atom]
        normalize_vector(state.knots)
        thresholds, start, stop = state.knots.keys, 0, len(state.knots.keys)
    if stop - start >= hi - lo:
        return lo
    knot = lo + 1
    while start < stop and thresholds[start] == knot:
        start, knot = start + 1, knot + 1
    return knot if knot > lo + 1 else lo


def _lower_shared_sum(state: _Lowering, shared_sum: int, origin: int) -> None:
    """Plan the hinges on `shared_sum`, and store it as a node if that saves weights."""
    sums, terms = state.form.sums, state.terms
    hinge_count, stored_atom = _plan_hinges(state, shared_sum), sums.stored_atoms[shared_sum]
    if stored_atom >= 0:
        clear_vector(terms)
        sign = sums.stored_signs[shared_sum]
        bias = _append_atom_term(state, stored_atom, sign)
        bias -= sign * state.form.atoms.biases[stored_atom]
    else:
        bias = substitute_row(terms, sums.terms, shared_sum, state.refs) + sums.biases[shared_sum]
    if len(terms.keys) * hinge_count > len(terms.keys) + hinge_count + 1:
        node = _add_node(state, LINEAR, 0, origin, _SUM_ROLE, (NO_RANGE, 0, 0), 0)
        clear_vector(terms)
        append_pair(terms, node, 1)
    state.sum_indices[shared_sum] = len(state.sums.biases)
    append_row(state.sums.terms, terms)
    state.sums.biases.append(bias)


def _lower_step_function(state: _Lowering, atom: int) -> tuple[int, Number, Number]:
    """Emit the step function `atom` as a weighted sum of hinges, and return a reference to it."""
    form, sums, hinges, parts = state.form, state.sums, state.hinges, state.parts
    origin, shared_sum = form.origins[atom], form.arguments[atom]
    if state.sum_indices[shared_sum] < 0:
        _lower_shared_sum(state, shared_sum, origin)
    row, lo = state.sum_indices[shared_sum], form.sums.los[shared_sum]
    offset = _interpolate_step_function(state, atom, sums.first_rising_knots[row], hinges)
    # If the origin is ±function + shift, the new node gets the origin's value.
    role, scale, shift = NO_ROLE, form.refs.scales[origin], form.refs.offsets[origin]
    if form.refs.nodes[origin] != atom or abs(scale) != 1 or shift != floor_to_int(shift):
        role, scale, shift = _PART_ROLE, 1, 0
    bias, skip_count = scale * offset + shift, 0
    clear_vector(parts)
    if hinges.keys[0] == lo and not form.sums.flags[shared_sum] & IS_UNSHARED:
        skip_count = _append_skipping_sum(state, row, scale * hinges.values[0])
    if skip_count:
        bias += scale * hinges.values[0] * (sums.biases[row] - lo)
    for hinge in range(1 if skip_count else 0, len(hinges.keys)):
        knot, weight = hinges.keys[hinge], hinges.values[hinge]
        slot = search_sorted(
            sums.hinges.keys, knot, sums.hinges.offsets[row], sums.hinges.offsets[row + 1]
        )
        if sums.hinges.values[slot] < 0:
            is_origin = role == NO_ROLE and len(hinges.keys) == scale * weight == 1 and not bias
            unit = _add_hinge(state, atom, knot, NO_ROLE if is_origin else _RAMP_ROLE)
            sums.hinges.values[slot] = unit
        if len(hinges.keys) == 1:
            return sums.hinges.values[slot], weight, offset
        append_pair(parts, sums.hinges.values[slot], scale * weight)
    copy_vector(state.terms, parts)
    normalize_vector(state.terms)
    first = scale * form.intervals.los[atom] + shift
    second = scale * form.intervals.his[atom] + shift
    node_range = DECLARED_RANGE, min(first, second), max(first, second)
    return (
        _add_node(state, LINEAR, bias, origin, role, node_range, skip_count),
        scale,
        -scale * shift,
    )


def _append_skipping_sum(state: _Lowering, row: int, weight: Number) -> int:
    """Append `weight` times the terms of a lowered sum to `state.parts`, if they may skip a level.

    Return the number of consecutive levels that they then skip, or 0 if they need a unit.
    """
    rows, skip_count = state.sums.terms, 1
    for term in range(rows.offsets[row], rows.offsets[row + 1]):
        skip_count = max(skip_count, state.skip_counts[rows.keys[term]] + 1)
    if skip_count > state.max_skipped_levels:
        return 0
    for term in range(rows.offsets[row], rows.offsets[row + 1]):
        append_pair(state.parts, rows.keys[term], weight * rows.values[term])
    return skip_count


def _add_hinge(state: _Lowering, atom: int, knot: int, role: int) -> int:
    """Emit the hinge at `knot`, which the step function `atom` is the first to need."""
    form, terms = state.form, state.terms
    origin, shared_sum = form.origins[atom], form.arguments[atom]
    row, lo = state.sum_indices[shared_sum], form.sums.los[shared_sum]
    is_falling, and_slot = knot < state.sums.first_rising_knots[row], -1
    # The hinge in the middle of a sum of two literals is their AND, or that of their negations.
    width = form.sums.his[shared_sum] - lo
    if form.sums.flags[shared_sum] == COUNTS_LITERALS and width == 2 and knot == lo + 1:
        and_slot = _find_and_slot(state, shared_sum, 1 if is_falling else 0)
        # For an output, a sum in place of a unit could add a read-out to the depth.
        if state.usage[atom] == _READ:
            difference = _add_and_as_difference(state, and_slot, origin, role)
            if difference >= 0:
                return difference
    load_row(terms, state.sums.terms, row)
    bias = state.sums.biases[row] - knot
    if is_falling:
        bias = -bias
        for term in range(len(terms.keys)):
            terms.values[term] = -terms.values[term]
    # Interval analysis cannot derive that a sum of mutually exclusive bits is a bit.
    range_kind = DECLARED_RANGE if width == 1 else NO_RANGE
    unit = _add_node(state, RELU, bias, origin, role, (range_kind, 0, 1), 0)
    if and_slot >= 0:
        state.and_units[and_slot] = unit
    return unit


def _find_and_slot(state: _Lowering, shared_sum: int, negation: int) -> int:
    """Return the index in `and_units` for the two literals of `shared_sum`, or their negations.

    Bit 0 of the index is the negation of the first literal, and bit 1 that of the second.
    `state.form.literals` is left with the literals of the sum.
    """
    load_literals(state.form, shared_sum)
    first, second = state.form.literals[0] ^ negation, state.form.literals[1] ^ negation
    clear_vector(state.terms)
    pair = intern_vector(state.and_table, (first >> 1, second >> 1, 0, 0), state.terms)
    if 4 * pair == len(state.and_units):
        append_repeated(state.and_units, -1, 4)
    return 4 * pair + (first & 1) + 2 * (second & 1)


def _add_and_as_difference(state: _Lowering, and_slot: int, origin: int, role: int) -> int:
    """Emit (a and b) as a - (a and not b), if that AND has a unit and a may skip a level.

    Return the new node, or -1.
    """
    for operand in range(2):
        other_unit = state.and_units[and_slot ^ (2 >> operand)]
        atom = state.form.literals[operand] >> 1
        skip_count = state.skip_counts[state.refs.nodes[atom]] + 1
        if other_unit >= 0 and skip_count <= state.max_skipped_levels:
            negation = and_slot >> operand & 1
            clear_vector(state.terms)
            bias = _append_atom_term(state, atom, 1 - 2 * negation) + negation
            append_pair(state.terms, other_unit, -1)
            normalize_vector(state.terms)
            return _add_node(state, LINEAR, bias, origin, role, (DECLARED_RANGE, 0, 1), skip_count)
    return -1


_LOWERING_KERNEL = Kernel(
    _lower_graph, item_seconds=1e-5, compile_seconds=4.5, result_fields=["rewriter"]
)
