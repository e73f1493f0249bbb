"""The kernel that turns a LUT cover into bit-slice bytecode, and allocates its slots.

`bit_slice_vm` describes the instructions. Their constants are defined here because the cache of a
kernel is keyed on the files of its functions.
"""

from circuitc.support.kernel import Kernel
from circuitc.support.kernel_state import Struct

SLOT_BYTES = 512
OP_LOAD, OP_STORE, OP_POPCOUNT, OP_END = range(256, 260)
POPCOUNT_GROUP_SIZE, POPCOUNT_DIGITS = 16, 8

_ZERO_SLOT, _DISCARD_SLOT = 0, SLOT_BYTES


class LutCover(Struct):
    """A cover of an AIG by instructions, each identified by the first variable that it defines."""

    input_count: int
    has_assertions: bool
    output_literals: list[int]
    # The operands of variable v are the literals operands[operand_offsets[v]:operand_offsets[v+1]].
    operand_offsets: list[int]
    operands: list[int]
    # By variable: the instruction that defines it, a LUT's truth table, and a counter's width.
    producers: list[int]
    tables: list[int]
    digit_counts: list[int]
    # Each sum that has the same leaves as a carry, and that carry.
    adder_sums: list[int]
    adder_carries: list[int]
    # The results of `select_opcode` by 8·table + input phases. An order takes three items.
    opcodes: list[int]
    leaf_orders: list[int]


class AssemblerState(Struct):
    """The cover and its bytecode. A value has a slot from its definition to its last use."""

    cover: LutCover
    bytecode: list[int]
    operand_pool: list[int]
    scratch_bytes: int = 2 * SLOT_BYTES
    free_slots: list[int]
    # By variable. A location is a slot's offset, plus 1 if the slot holds the complement.
    is_live: bytearray
    is_visited: bytearray
    use_counts: list[int]
    locations: list[int]
    sum_by_carry: list[int]
    # The output rows of each variable, as linked lists that end in -1.
    first_rows: list[int]
    next_rows: list[int]
    # The stack of the depth-first search: instructions, and the next operand of each.
    path_variables: list[int]
    path_operands: list[int]


def _assemble_bytecode(state: AssemblerState) -> None:
    """Emit the instructions that the outputs depend on, followed by OP_END."""
    cover = state.cover
    for _ in range(len(cover.producers)):
        state.is_live.append(0)
        state.is_visited.append(0)
        state.use_counts.append(0)
        state.locations.append(_ZERO_SLOT)
        state.sum_by_carry.append(0)
        state.first_rows.append(-1)
    _link_output_rows(state)
    _count_uses(state)
    _pair_adders(state)
    state.is_visited[0] = 1
    _emit_stores(state, 0)
    # A traversal from the outputs keeps few values live. Assertions read nodes throughout the
    # circuit, so with them the gates are emitted in topological order.
    if cover.has_assertions:
        for variable in range(cover.input_count + 1, len(cover.producers)):
            if state.is_live[variable] and cover.producers[variable] == variable:
                _emit_cone(state, variable)
    for row in range(len(cover.output_literals)):
        _emit_cone(state, cover.output_literals[row] >> 1)
    _append_instruction(state, OP_END, 0, 0, 0, 0, 0)


def _link_output_rows(state: AssemblerState) -> None:
    literals = state.cover.output_literals
    for _ in range(len(literals)):
        state.next_rows.append(-1)
    for row in range(len(literals) - 1, -1, -1):
        variable = literals[row] >> 1
        state.next_rows[row] = state.first_rows[variable]
        state.first_rows[variable] = row


def _count_uses(state: AssemblerState) -> None:
    """Mark the instructions that the outputs depend on, and count the uses of their operands."""
    cover = state.cover
    for variable in range(len(cover.producers) - 1, cover.input_count, -1):
        if state.use_counts[variable] or state.first_rows[variable] >= 0:
            state.is_live[cover.producers[variable]] = 1
        if state.is_live[variable]:
            _add_operand_uses(state, variable, 1)


def _add_operand_uses(state: AssemblerState, variable: int, change: int) -> None:
    cover = state.cover
    for index in range(cover.operand_offsets[variable], cover.operand_offsets[variable + 1]):
        state.use_counts[cover.operands[index] >> 1] += change


def _pair_adders(state: AssemblerState) -> None:
    """Merge each live sum and carry over the same leaves into one adder instruction."""
    cover = state.cover
    for index in range(len(cover.adder_sums)):
        sum_variable, carry = cover.adder_sums[index], cover.adder_carries[index]
        if state.is_live[sum_variable] and state.is_live[carry]:
            state.sum_by_carry[carry] = sum_variable
            cover.producers[sum_variable] = carry
            _add_operand_uses(state, sum_variable, -1)


def _emit_cone(state: AssemblerState, root: int) -> None:
    """Emit the remaining instructions that `root` depends on, in depth-first postorder."""
    cover, variables, next_operands = state.cover, state.path_variables, state.path_operands
    _push_if_unvisited(state, root)
    while len(variables):
        top = len(variables) - 1
        variable, index = variables[top], next_operands[top]
        if index < cover.operand_offsets[variable + 1]:
            next_operands[top] = index + 1
            _push_if_unvisited(state, cover.operands[index] >> 1)
            continue
        variables.pop()
        next_operands.pop()
        if variable <= cover.input_count:
            target = _allocate_slot(state, variable, 0)
            _append_instruction(state, OP_LOAD, target, variable - 1, 0, 0, 0)
            _finish_definition(state, variable)
        elif cover.digit_counts[variable]:
            _emit_popcount(state, variable)
        else:
            _emit_lut(state, variable)


def _push_if_unvisited(state: AssemblerState, variable: int) -> None:
    producer = state.cover.producers[variable]
    if not state.is_visited[producer]:
        state.is_visited[producer] = 1
        state.path_variables.append(producer)
        state.path_operands.append(state.cover.operand_offsets[producer])


def _emit_lut(state: AssemblerState, variable: int) -> None:
    cover = state.cover
    first, table = cover.operand_offsets[variable], cover.tables[variable]
    input_phases = 0
    for leaf in range(3):
        input_phases |= (_get_operand(state, first + leaf) & 1) << leaf
    variant = 8 * table + input_phases
    a = _get_operand(state, first + cover.leaf_orders[3 * variant]) & ~1
    b = _get_operand(state, first + cover.leaf_orders[3 * variant + 1]) & ~1
    c = _get_operand(state, first + cover.leaf_orders[3 * variant + 2]) & ~1
    _release_operands(state, variable)
    opcode, sum_variable = cover.opcodes[variant], state.sum_by_carry[variable]
    target, other = _allocate_slot(state, variable, table >> input_phases & 1), _DISCARD_SLOT
    if sum_variable:
        opcode += 1
        other = _allocate_slot(state, sum_variable, cover.tables[sum_variable] >> input_phases & 1)
    _append_instruction(state, opcode, target, other, a, b, c)
    _finish_definition(state, variable)
    if sum_variable:
        _finish_definition(state, sum_variable)


def _emit_popcount(state: AssemblerState, first_digit: int) -> None:
    pool, digit_count = state.operand_pool, state.cover.digit_counts[first_digit]
    start = len(pool)
    negated_count = _append_operand_run(state, first_digit, 1)
    middle = len(pool)
    _append_operand_run(state, first_digit, 0)
    _append_instruction(state, OP_POPCOUNT, 0, negated_count, start, middle, len(pool))
    _release_operands(state, first_digit)
    for digit in range(first_digit, first_digit + digit_count):
        pool.append(_allocate_slot(state, digit, 1))
    for _ in range(digit_count, POPCOUNT_DIGITS):
        pool.append(_DISCARD_SLOT)
    for digit in range(first_digit, first_digit + digit_count):
        _finish_definition(state, digit)


def _append_operand_run(state: AssemblerState, counter: int, phase: int) -> int:
    """Add the operands of `counter` that have `phase` to the pool, and return their count.

    The run is padded to a multiple of POPCOUNT_GROUP_SIZE.
    """
    offsets, operand_count = state.cover.operand_offsets, 0
    for index in range(offsets[counter], offsets[counter + 1]):
        operand = _get_operand(state, index)
        if operand & 1 == phase:
            state.operand_pool.append(operand & ~1)
            operand_count += 1
    for _ in range(-operand_count % POPCOUNT_GROUP_SIZE):
        state.operand_pool.append(_ZERO_SLOT)
    return operand_count


def _get_operand(state: AssemblerState, index: int) -> int:
    """Return the slot of the literal `operands[index]`, plus 1 if it holds the complement."""
    literal = state.cover.operands[index]
    return state.locations[literal >> 1] ^ literal & 1


def _release_operands(state: AssemblerState, variable: int) -> None:
    """Free the slots whose last use is the instruction `variable`, so its results reuse them."""
    cover = state.cover
    for index in range(cover.operand_offsets[variable], cover.operand_offsets[variable + 1]):
        operand = cover.operands[index] >> 1
        state.use_counts[operand] -= 1
        if operand and not state.use_counts[operand]:
            state.free_slots.append(state.locations[operand] & ~1)


def _allocate_slot(state: AssemblerState, variable: int, phase: int) -> int:
    if not len(state.free_slots):
        state.free_slots.append(state.scratch_bytes)
        state.scratch_bytes += SLOT_BYTES
    slot = state.free_slots.pop()
    state.locations[variable] = slot + phase
    return slot


def _finish_definition(state: AssemblerState, variable: int) -> None:
    """Store `variable` if it is an output, and free its slot if it has no uses."""
    _emit_stores(state, variable)
    if not state.use_counts[variable]:
        state.free_slots.append(state.locations[variable] & ~1)


def _emit_stores(state: AssemblerState, variable: int) -> None:
    row = state.first_rows[variable]
    while row >= 0:
        operand = state.locations[variable] ^ state.cover.output_literals[row] & 1
        _append_instruction(state, OP_STORE, 0, row, operand, 0, 0)
        row = state.next_rows[row]


def _append_instruction(
    state: AssemblerState, opcode: int, target: int, other: int, a: int, b: int, c: int
) -> None:
    bytecode = state.bytecode
    bytecode.append(opcode)
    bytecode.append(target)
    bytecode.append(other)
    bytecode.append(a)
    bytecode.append(b)
    bytecode.append(c)


ASSEMBLER_KERNEL = Kernel(
    _assemble_bytecode,
    item_seconds=2e-6,
    compile_seconds=1.5,
    result_fields=("bytecode", "operand_pool", "scratch_bytes"),
)
