"""`op`, `elementwise` and `compute`."""

import enum
import math
from typing import Literal

import numpy as np
import pytest

import jitcore
from jitcore import compute
from jitcore.testing import check_op
from tests.support import assert_same, check, noise


def families(function, *arguments):
    kernels = jitcore.jit(function, backend="llvm", strict=True).explain(*arguments).kernels
    return [name.split("_")[0] for name in kernels]


class Side(enum.Enum):
    LOW = "lower"
    HIGH = "upper"


@jitcore.op(custom="Clamp")
def clamp(
    x,
    *,
    limit: float,
    side: Side = Side.HIGH,
    axes: tuple[int, ...] | None = None,
    mode: Literal["sum", "max"] = "sum",
    repeats: int = 1,
    negate: bool = False,
):
    if (type(limit), type(repeats), type(side)) != (float, int, Side):
        raise AssertionError("an option was not converted")
    for _ in range(repeats):
        x = np.minimum(x * 2, limit) if side is Side.HIGH else np.maximum(x * 2, limit)
    if axes is not None:
        x = x.sum(axes) if mode == "sum" else x.max(axes)
    return -x if negate else x


def test_options_are_converted(quick_backend):
    x = noise(3, 4, 5)
    check_op(
        clamp, x, backends=[quick_backend], limit=1, side="low", axes=[0, np.int8(2)], repeats=np.int64(2)
    )
    assert_same(clamp(x, limit=np.float32(0.5), side="upper", negate=True), -np.minimum(x * 2, 0.5))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, TypeError, "clamp needs the option limit"),
        ({"limit": 1, "limits": 2}, TypeError, "clamp has no option limits; it has limit, side"),
        ({"limit": "1"}, TypeError, "the option limit of clamp must be a float, not '1'"),
        ({"limit": True}, TypeError, "must be a float, not True"),
        ({"limit": np.ones(2)}, TypeError, "the option limit of clamp cannot be an array"),
        ({"limit": 1, "repeats": 1.5}, TypeError, "repeats of clamp must be an int, not 1.5"),
        ({"limit": 1, "negate": 2}, TypeError, "must be a bool, not 2"),
        ({"limit": 1, "side": "left"}, ValueError, "must be one of LOW, HIGH, not 'left'"),
        ({"limit": 1, "mode": "min"}, ValueError, "must be one of 'sum', 'max', not 'min'"),
        ({"limit": 1, "axes": (0.5,)}, TypeError, r"a tuple\[int, ...\] or None, not \(0.5,\)"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        clamp(noise(3), **options)
    with pytest.raises(error, match=message):
        jitcore.jit(lambda x: clamp(x, **options))(noise(3))


def test_options_from_arguments_are_compiled_in():
    jitted, x = jitcore.jit(lambda x, top, scale: clamp(x, limit=top) * scale, strict=True), noise(9)
    for top, scale in [(0.5, 1.0), (0.5, 2.0), (1.5, 3.0), (0.25, 3.0), (0.75, 3.0), (0.5, 4.0)]:
        assert_same(jitted(x, top, scale), np.minimum(x * 2, top) * scale)
    assert jitted.cache_info().compiles == 4
    with pytest.raises(jitcore.UnsupportedError, match="run time is needed as the option limit of clamp"):
        jitcore.jit(lambda x: clamp(x, limit=x[0]), strict=True)(x)


def test_options_survive_a_file(tmp_path):
    x, options = noise(3, 4, dtype="f4"), {"limit": 0.5, "side": Side.LOW, "axes": (1,)}
    jitcore.save(jitcore.jit(lambda x: clamp(x, **options)).trace(x), tmp_path / "clamp.circle")
    assert_same(jitcore.load(tmp_path / "clamp.circle", custom={"Clamp": clamp})(x), clamp(x, **options))


def test_an_op_is_guarded_and_may_branch():
    offset = 1.0

    @jitcore.op
    def shrink(x):
        while np.abs(x).max() > offset:
            x = x / 2
        return x + offset

    jitted, x = jitcore.jit(lambda x: shrink(x) * 3, strict=True), noise(7) * 9
    for offset in (1.0, 0.125):  # noqa: B007
        assert_same((jitted(x), shrink(x)), (shrink.definition(x) * 3, shrink.definition(x)))


def test_alone_it_runs_on_the_backend_of_the_environment():
    with jitcore.Environment(backend="missing"), pytest.raises(jitcore.BackendError, match="missing"):
        clamp(noise(3), limit=1)


@jitcore.op
def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@jitcore.op
def softmax_by_index(x):
    powers = compute(x.shape, lambda i, j: np.exp(x[i, j] - x[i].max()))
    return compute(x.shape, lambda i, j: powers[i, j] / powers[i].sum())


@pytest.mark.parametrize("authored", [softmax, softmax_by_index])
def test_an_authored_softmax_is_the_built_in_kernel(authored):
    x = noise(64, 200, dtype="f4")
    assert families(authored, x) == families(jitcore.ops.softmax, x)
    assert len(families(lambda x: authored(x * 2) + 1, x)) == 1
    assert_same(authored(x), jitcore.ops.softmax(x), exact=True)


@jitcore.elementwise
def huber(x, y, *, delta: float = 1.0):
    error = abs(x - y)
    if error <= delta:
        return error * error / 2
    elif error > 3:
        return 0
    return delta * (error - delta / 2)


@jitcore.elementwise
def collatz(n):
    steps, peak = 0, n
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps, peak = steps + 1, max(peak, n)
    return steps, peak


@jitcore.elementwise
def entropy(p):
    if p > 1.5:
        raise ValueError("not a probability")
    return -p * math.log(p) if p > 0 else 0.0


@jitcore.elementwise
def series(x, terms):
    total = x * 0
    for k in range(terms):
        total += x**k / (k + 1)
    return total


@jitcore.elementwise
def share(total, parts):
    return int(total) // int(parts) if parts else -1


def test_elementwise(quick_backend):
    on = {"backends": [quick_backend]}
    check_op(huber, noise(5, 1, dtype="f4"), noise(14, dtype="f4", seed=1)[::-2], delta=0.5, **on)
    check_op(collatz, np.arange(1, 25).reshape(4, 6).T, **on)
    check_op(entropy, noise(40) / 2, **on)
    check_op(series, noise(6), np.arange(4)[:, None], **on)
    check_op(share, np.arange(-3, 4)[:, None], np.arange(-2, 3), **on)


def test_elementwise_broadcasts_like_a_ufunc():
    check_op(huber, noise(5, dtype="f4"), 0.25, backends=["llvm"])
    check_op(huber, np.array(1.0), np.float32(0.5), backends=["llvm"])
    check_op(collatz, np.int32(27), backends=["llvm"])
    assert_same(huber(np.ones((0, 3), "f4"), 1), np.ones((0, 3), "f4"))
    for size in (2, 3, 4, 5, 1):
        x = noise(size, 3)
        assert_same(huber(x, x[:, :1]), huber.eagerly((x, x[:, :1]), {}))
    with pytest.raises(ValueError, match="could not be broadcast"):
        huber(noise(2), noise(3))
    with pytest.raises(ValueError, match="not a probability"):
        entropy(np.array([0.5, 2]))
    with pytest.raises(ZeroDivisionError):
        jitcore.elementwise(lambda a, b: int(a) // int(b))(7, np.arange(-20, 30))
    with pytest.raises(TypeError, match="must return a number"):
        jitcore.elementwise(lambda x: np.ones(2) * x)(noise(2))


def test_elementwise_fuses():
    x = noise(300, 70)
    assert len(families(lambda x: huber(np.sin(x), x[0]).sum(1), x)) == 1
    assert len(families(lambda n: collatz(n + 1)[0], np.arange(9000).reshape(90, 100))) == 1


def product(a, b):
    return compute((len(a), b.shape[1]), lambda i, j: compute(len(b), lambda k: a[i, k] * b[k, j]).sum())


def test_a_product_reaches_the_contraction_schedule():
    a, b = noise(96, 80, dtype="f4"), noise(80, 64, dtype="f4")
    expected = families(lambda a, b: np.maximum(a @ b, 0), a, b)
    assert any("contraction" in family for family in expected)
    assert families(lambda a, b: np.maximum(product(a, b), 0), a, b) == expected
    assert_same(jitcore.jit(product, strict=True)(a, b), a @ b)


def by_index(x, order):
    n, m = x.shape
    return (
        product(x, x.T),
        compute((n, m), lambda i, j: x[i - 1, j] + (x[i, j + 1] if j + 1 < m else 0) + i * j),
        compute(n, lambda i: (x[i].argmax(), np.cumsum(x[i])[-1], (x[i] * i).max())),
        compute(m, lambda j: x[order[j], j]),
        compute(n, lambda i: x[:i, 0].sum()),
        compute(n, lambda i: sum(x[i, k] * k for k in range(m))),
        compute([n, 2], lambda i, j: x[0, 0] if x[i, j] > 0 else x[i].min()),
        compute((), lambda: x[0, 1]),
        compute(3, lambda i: 7),
    )


def test_compute(quick_backend):
    check(by_index, noise(4, 5), np.array([3, -1, 0, 2, 2]), backend=quick_backend)


def test_compute_with_symbolic_sizes():
    jitted = jitcore.jit(by_index, strict=True)
    for n in (2, 3, 4, 6):
        arguments = noise(n, n + 3), np.arange(n + 3) % n
        assert_same(jitted(*arguments), by_index(*arguments))
    assert jitted.cache_info().compiles == 3


def test_subscripts_are_checked(quick_backend):
    def shifted(x, count):
        return compute(count, lambda i: x[i + 2] + x[count + 1])

    jitted = check(shifted, noise(6), 4, backend=quick_backend)
    assert jitted(noise(1), 0).shape == (0,)
    with pytest.raises(IndexError, match="out of bounds"):
        jitted(noise(6), 5)
    with pytest.raises(ValueError, match="negative dimensions"):
        jitted(noise(6), -1)


def test_compute_sees_and_makes_writes_in_order():
    def relax(x, steps):
        state, calls = np.zeros(4), np.zeros(1)

        def counted(i):
            calls[0] += 1
            return calls[0] + i

        for _ in range(steps):
            state[:] = compute(4, lambda i: state[i - 1] + x[i])
        return state, compute(4, counted), calls

    check(relax, noise(4), 3)
