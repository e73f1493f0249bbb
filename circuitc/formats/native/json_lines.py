"""The kernel that writes nodes as lines of JSON, from texts that are encoded already.

See `support.kernel`. A key is omitted where its text is empty.
"""

from collections.abc import Sequence

import numpy as np

from circuitc.support.kernel import Kernel, compile_as
from circuitc.support.kernel_state import Struct, append_slice

# An input has neither terms nor a bias, and a trainable node has only fan-ins.
INPUT_SHAPE, WEIGHTED_SHAPE, TRAINABLE_SHAPE = range(3)
_PUNCTUATION = (
    ", ",
    ', "sources": [',
    '], "weights": [',
    '], "bias": ',
    '], "trainable": true',
    ', "name": "',
    ', "label": "',
    '"',
)
_COMMA, _SOURCES, _WEIGHTS, _BIAS, _TRAINABLE, _NAME, _LABEL, _QUOTE = range(len(_PUNCTUATION))
_DIGIT_ZERO = ord("0")


class TextColumn(Struct):
    """ASCII texts, of which text i spans `offsets[i]:offsets[i + 1]`, and the text of each item."""

    characters: bytearray
    offsets: list[int]
    ids: list[int]

    @staticmethod
    def from_texts(texts: Sequence[str], ids: Sequence[int] | np.ndarray) -> TextColumn:
        offsets = np.append(0, np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts))))
        return TextColumn(characters="".join(texts).encode("ascii"), offsets=offsets, ids=ids)


class NodeLines(Struct):
    """The parts of some nodes. `heads` begin a line, and `tails` end one.

    `weights` has an item for each of `fanins`, and the other columns one for each node. The stem
    and the suffix of a label are escaped, but have no quotation marks.
    """

    shapes: list[int]
    heads: TextColumn
    row_offsets: list[int]
    fanins: list[int]
    weights: TextColumn
    biases: TextColumn
    is_labeled: list[int]
    stems: TextColumn
    suffixes: TextColumn
    ranges: TextColumn
    tails: TextColumn

    punctuation: TextColumn
    output: bytearray


def join_lines(lines: NodeLines) -> memoryview:
    """Return the text of `lines`."""
    lines.punctuation = TextColumn.from_texts(_PUNCTUATION, range(len(_PUNCTUATION)))
    return memoryview(_LINE_KERNEL.run(lines, len(lines.shapes) + len(lines.fanins)).output)


def _append_text(output: bytearray, texts: TextColumn, index: int) -> None:
    text = texts.ids[index]
    append_slice(output, texts.characters, texts.offsets[text], texts.offsets[text + 1])


def _append_digits_by_loop(output: bytearray, number: int) -> None:
    first, remainder = len(output), number
    while remainder or len(output) == first:
        output.append(_DIGIT_ZERO)
        remainder //= 10
    for index in range(len(output) - 1, first - 1, -1):
        output[index] = _DIGIT_ZERO + number % 10
        number //= 10


@compile_as(_append_digits_by_loop)
def _append_digits(output: bytearray, number: int) -> None:
    """Append `number`, which is not negative, in decimal."""
    output += b"%d" % number


def _write_lines(lines: NodeLines) -> None:
    output, punctuation = lines.output, lines.punctuation
    for node in range(len(lines.shapes)):
        _append_text(output, lines.heads, node)
        if lines.shapes[node] != INPUT_SHAPE:
            _write_terms(lines, node)
        if lines.is_labeled[node]:
            is_input = lines.shapes[node] == INPUT_SHAPE
            _append_text(output, punctuation, _NAME if is_input else _LABEL)
            _append_text(output, lines.stems, node)
            _append_text(output, lines.suffixes, node)
            _append_text(output, punctuation, _QUOTE)
        _append_text(output, lines.ranges, node)
        _append_text(output, lines.tails, node)


def _write_terms(lines: NodeLines, node: int) -> None:
    output, punctuation = lines.output, lines.punctuation
    start, stop = lines.row_offsets[node], lines.row_offsets[node + 1]
    _append_text(output, punctuation, _SOURCES)
    for term in range(start, stop):
        if term > start:
            _append_text(output, punctuation, _COMMA)
        _append_digits(output, lines.fanins[term])
    if lines.shapes[node] == TRAINABLE_SHAPE:
        _append_text(output, punctuation, _TRAINABLE)
        return
    _append_text(output, punctuation, _WEIGHTS)
    for term in range(start, stop):
        if term > start:
            _append_text(output, punctuation, _COMMA)
        _append_text(output, lines.weights, term)
    _append_text(output, punctuation, _BIAS)
    _append_text(output, lines.biases, node)


_LINE_KERNEL = Kernel(
    _write_lines, item_seconds=1.2e-6, compile_seconds=0.8, result_fields=["output"]
)
