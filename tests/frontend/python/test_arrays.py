"""Each function runs on numpy's own integers and on signals, and the results must be equal."""

import numpy as np
import pytest

import circuitc

WEIGHTS = np.array([[1, -2], [3, 0], [-1, 5]])
SBOX = np.array([12, 5, 6, 11, 9, 0, 10, 13, 3, 14, 15, 8, 4, 7, 1, 2])
EXPRESSIONS = """
    np.roll(a, 1, axis=1) - np.roll(a, (1, -1), (0, 1))
    np.where(a > b, a, -b)
    np.where(a & 1, 7, b)
    np.select([a < 3, a < 9], [b, -a], 4)
    np.maximum(a, b) - np.minimum(a, 5) + np.maximum(i, 1)
    abs(a - b) + np.abs(b - 9) + np.sign(a - 7)
    np.clip(a - b, -2, 3) + a.clip(2, None)
    a @ WEIGHTS + (a @ b) [:, None]
    WEIGHTS @ a
    np.dot(a, b)
    a.sum(axis=0) + np.sum(a) + (a > 4).sum() + np.count_nonzero(a)
    a.max(axis=1, keepdims=True) - np.min(a) + np.prod(b % 3)
    np.cumsum(a > 5, axis=1)
    np.bitwise_xor.reduce(a, axis=0)
    [(a > 12).any(), np.all(a), (b == i).any(axis=0), np.array_equal(a[0], b)]
    np.stack([a[0], b]).T.reshape(-1)[::2]
    np.stack([i, i + 1, b[0]])
    np.concatenate([a.ravel(), [1, 2], b])
    np.vstack([a, b]).transpose()[1:, ::-1]
    ~np.hstack([b > 3, b])
    ~np.pad(a > 7, 1)
    np.pad(a, ((1, 0), (0, 1)), mode="wrap")
    ~(a > 7)
    ~(a[0, 0] > 7)
    ~a ^ b << 1 | a >> 2
    (a > 7) + (b > 7)
    (a > 7).astype(int) + (b > 7)
    (a * 37).astype(np.int8)
    ~a.astype(bool)
    np.logical_and(a, np.logical_not(b)) | np.logical_xor(a > 3, i)
    a * b // (i + 1) % 5 + np.square(b) + b**2
    np.divmod(a - 8, 3)[1]
    np.add.outer(b, b)
    a[i & 1]
    a[i & 1, i % 3] + a[1][i - 3] + a[1, i % 3]
    a[:, i % 3]
    b[a % 3] + np.take(b, i % 3)
    circuitc.lookup(SBOX, a)
    circuitc.lookup(WEIGHTS.tolist(), i % 3, b[0] & 1)
    np.zeros_like(a) + np.ones_like(b) + np.full_like(a, 3) + np.int64(2) * i
    ~np.diff(a > 7)
    np.diff(a > 7, 2, prepend=False)
    np.diff(b > 7, append=i) + np.diff(a, axis=0)
    np.diff(b) + np.trace(a) + np.flip(np.tile(b, 2))[:2]
    np.take_along_axis(a, a[:, :2] % 3, 1) + np.take_along_axis(b, b[:2] % 3, None)
    ~np.take_along_axis(a > 7, b[None] & 1, axis=0)
    np.take_along_axis(WEIGHTS, a.T & 1, axis=1)
    np.array([b[0] > 3, b[1] > 3, i > 1]).sum() + np.sum([b[0] > 3, b[1] > 3])
    np.array([a[0] > 3, b > 3]).sum(axis=0)
    ~np.array([i, b[0]]) + np.array([i > 1, i > 2])
    np.array([b[0] > 3, i]) + (b[:2] > 7)
    ~np.stack([i > 1, i > 2]) + np.stack([i == 0, i == 3])
    [(i > 1) + (i > 2), (b[0] > 7) + (b[1] > 7), (np.int64(1) + i > 2) + (i > 0)]
    [~x for x in b > 7] + [~np.zeros_like(b > 7)[0], ~(b > 7).any(), ~(b > 7)[i % 3]]
    ~circuitc.lookup([b[0] > 7, b[1] > 7], i & 1)
"""
# On numbers, the operator is logical or arithmetic according to a type that a plain array hides.
AMBIGUOUS_EXPRESSIONS = """
    ~np.array([i > 1, i > 2])
    np.array([i > 1, i > 2]) + np.array([i == 0, i == 3])
    ~(np.array([i > 1, i > 2]) * np.array([i == 2, i == 3]))
    ~(np.array([i > 1, i > 2]) & True)
    ~(np.array([i, 2])[0] > 1)
    ~np.array([b[0] > 7, 2])
    ~np.array([b > 7, b])
    ~np.asarray(np.stack([i > 1, i > 2]))
    np.array([b[0] > 7, b[1] > 7]).cumsum()
    np.diff([i > 1, i > 2])
    np.dot([i > 1, i > 2], [i > 0, i > 0])
    (b > 7).tolist()[0] + (b > 7).tolist()[1]
"""


def assign_elements(a, b, i):
    a, total = a.copy(), np.zeros_like(b)
    a[a > 12] = 12
    a[i & 1] = b
    a[0, i % 3] += 1
    total[1:] = b[1:] > 7
    total += a[0]
    view = total[:2]
    view ^= 5
    return np.vstack([a, ~total])


def assert_matches_numpy(function):
    def compute_flat_result(a, b, i):
        return [*np.ravel(np.asarray(function(a, b, i), object)), -1]

    ports = {"a": ("uint4", 2, 3), "b": ("uint4", 3), "i": "uint2"}
    circuit, rng = circuitc.from_function(compute_flat_result, **ports), np.random.default_rng(0)
    for i in [0, 1, 2, 3] * 3:
        a, b = rng.integers(16, size=(2, 3)), rng.integers(16, size=3)
        expected = list(map(int, compute_flat_result(a, b, i)))
        assert circuit.run(a=a.tolist(), b=b.tolist(), i=i)["y"] == expected


@pytest.mark.parametrize("text", list(map(str.strip, EXPRESSIONS.strip().splitlines())))
def test_expression_matches_numpy(text):
    assert_matches_numpy(eval(f"lambda a, b, i: {text}"))


@pytest.mark.parametrize("text", list(map(str.strip, AMBIGUOUS_EXPRESSIONS.strip().splitlines())))
def test_boolean_operator_on_a_plain_array_raises(text):
    with pytest.raises(circuitc.InputError, match="plain numpy array") as error:
        assert_matches_numpy(eval(f"lambda a, b, i: {text}"))
    assert error.value.place.file == "<string>"


def test_assignments_match_numpy():
    assert_matches_numpy(assign_elements)


def test_real_network_matches_numpy():
    def apply_layer(x):
        return np.clip(np.maximum(x @ WEIGHTS / 4 + 0.5, 0), None, 2) - x.mean() * 3

    circuit = circuitc.from_function(apply_layer, x=("real", 3))
    for x in [0.5, -1.25, 3.75], [9.0, 1.5, -1.5]:
        assert circuit.run(x=x)["y"] == apply_layer(np.array(x)).tolist()


@pytest.mark.parametrize("text", ["packbits(a > 2)", "bincount(a)", "vdot(a, a)"])
def test_unsupported_function_is_named_in_error(text):
    with pytest.raises(circuitc.InputError, match=f"np.{text.partition('(')[0]} cannot be applied"):
        circuitc.from_function(eval(f"lambda a: np.{text}"), a=("uint2", 3))
