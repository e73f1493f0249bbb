"""And-inverter graphs (AIGs), the representation shared by netlist export, mapping and SAT."""

from collections.abc import Iterable, Sequence

FALSE, TRUE = 0, 1


class Aig:
    """A structurally hashed AIG in AIGER's numbering: a literal is 2·variable, plus 1 if negated.

    Variable 0 is the constant false, and the inputs follow. `and_gates[k]` holds the two fan-in
    literals of variable `input_count + 1 + k`, the smaller first. Duplicate and trivial ANDs are
    never created.
    """

    def __init__(self, input_count: int) -> None:
        self.input_count = input_count
        self.and_gates: list[tuple[int, int]] = []
        self.outputs: list[int] = []
        self._strash_table: dict[tuple[int, int], int] = {}

    def get_input_literal(self, input_index: int) -> int:
        return 2 * (input_index + 1)

    def get_fanins(self, variable: int) -> tuple[int, int] | None:
        """Return the two fan-in literals of `variable`, or None if it is not an AND."""
        return (
            self.and_gates[variable - self.input_count - 1] if variable > self.input_count else None
        )

    def create_and(self, a: int, b: int) -> int:
        if a > b:
            a, b = b, a
        if a <= TRUE:
            return b if a else FALSE
        if a ^ b <= 1:
            return a if a == b else FALSE
        return self._intern_gate((a, b))

    def _intern_gate(self, pair: tuple[int, int]) -> int:
        """Return the AND of `pair`, whose variables must be ascending and not constant."""
        next_literal = 2 * (self.input_count + 1 + len(self.and_gates))
        literal = self._strash_table.setdefault(pair, next_literal)
        if literal == next_literal:
            self.and_gates.append(pair)
        return literal

    def create_or(self, a: int, b: int) -> int:
        return self.create_and(a ^ 1, b ^ 1) ^ 1

    def create_xor(self, a: int, b: int) -> int:
        if a > b:
            a, b = b, a
        if a <= TRUE or a ^ b <= 1:
            return a ^ b
        phase, a, b = (a ^ b) & 1, a & ~1, b & ~1
        both, neither = self._intern_gate((a, b)) + 1, self._intern_gate((a + 1, b + 1)) + 1
        return self._intern_gate((both, neither) if both < neither else (neither, both)) ^ phase

    def create_majority(self, a: int, b: int, c: int) -> int:
        return self.create_or(self.create_and(a, b), self.create_and(c, self.create_or(a, b)))

    def create_mux(self, select: int, if0: int, if1: int) -> int:
        if if0 == if1:
            return if0
        if if0 ^ if1 == 1:
            return self.create_xor(select, if0)
        if if0 == TRUE:
            return self.create_or(select ^ 1, if1)
        if if1 == TRUE:
            return self.create_or(select, if0)
        return self.create_or(self.create_and(select ^ 1, if0), self.create_and(select, if1))

    def create_nary_and(self, literals: Iterable[int]) -> int:
        """Return the AND of `literals`, built as a balanced tree."""
        queue = list(literals) or [TRUE]
        for first in range(0, 2 * len(queue) - 2, 2):
            queue.append(self.create_and(queue[first], queue[first + 1]))
        return queue[-1]

    def create_nary_or(self, literals: Iterable[int]) -> int:
        return self.create_nary_and(literal ^ 1 for literal in literals) ^ 1

    def reduce_column(self, columns: list[list[int]], position: int) -> Sequence[int]:
        """Reduce `columns[position]` with full adders, and return the at most two remaining bits.

        The carries are appended to the next column, if there is one.
        """
        queue = sorted(columns[position])
        create_and, create_xor = self.create_and, self.create_xor
        first = 0
        while len(queue) - first > 2:
            a, b, c = queue[first : first + 3]
            first += 3
            partial_sum = create_xor(a, b)
            queue.append(create_xor(partial_sum, c))
            if position + 1 < len(columns):
                no_carry = create_and(create_and(a, b) ^ 1, create_and(partial_sum, c) ^ 1)
                columns[position + 1].append(no_carry ^ 1)
        return queue[first:]

    def simulate_words(self, words: list[int], sample_count: int) -> list[int]:
        """Extend `words`, the values of the first variables, to all variables and return it.

        Each word holds one bit per sample.
        """
        masks = 0, (1 << sample_count) - 1
        for a, b in self.and_gates[len(words) - self.input_count - 1 :]:
            words.append((words[a >> 1] ^ masks[a & 1]) & (words[b >> 1] ^ masks[b & 1]))
        return words

    def mark_live_variables(self, literals: Iterable[int]) -> bytearray:
        """Return a mask of the variables in the transitive fan-in of `literals`."""
        marks = bytearray(1 + self.input_count + len(self.and_gates))
        for literal in literals:
            marks[literal >> 1] = 1
        variables = range(len(marks) - 1, self.input_count, -1)
        for variable, (a, b) in zip(variables, reversed(self.and_gates), strict=True):
            if marks[variable]:
                marks[a >> 1] = marks[b >> 1] = 1
        return marks

    def eliminate_dead_gates(self) -> Aig:
        """Return a copy without the ANDs that no output depends on."""
        result = Aig(self.input_count)
        self.copy_live_gates(result)
        return result

    def copy_live_gates(self, result: Aig) -> dict[int, int]:
        """Copy the live gates to the empty AIG `result`, and return their literals by variable."""
        is_live = self.mark_live_variables(self.outputs)
        old_to_new = {variable: 2 * variable for variable in range(self.input_count + 1)}
        for variable, (a, b) in enumerate(self.and_gates, self.input_count + 1):
            if is_live[variable]:
                old_to_new[variable] = result.create_and(
                    old_to_new[a >> 1] ^ a & 1, old_to_new[b >> 1] ^ b & 1
                )
        result.outputs = [old_to_new[literal >> 1] ^ literal & 1 for literal in self.outputs]
        return old_to_new
