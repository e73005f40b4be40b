"""The worst error of each vectorized function, against a wider type, over all magnitudes."""

import math

import numpy as np
import pytest

import jitcore
from jitcore.ir import scalar
from jitcore.schedule import vecmath

EXPAND = vecmath.expand
COUNT = 30_000
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, np.inf, -np.inf, np.nan]
UNARY = [
    "exp",
    "exp2",
    "expm1",
    "sinh",
    "cosh",
    "tanh",
    "log",
    "log2",
    "log10",
    "log1p",
    "sin",
    "cos",
    "tan",
    "arctan",
]


@pytest.fixture(params=["fused", "unfused"], autouse=True)
def multiply_add(request, monkeypatch):
    """Processors without fused multiply-add round twice, and the bounds have to hold there too."""
    if request.param == "unfused":

        def split(node):
            is_fused = getattr(node, "operation", None) == "multiply_add"
            return node.operands[0] * node.operands[1] + node.operands[2] if is_fused else node

        monkeypatch.setattr(vecmath, "expand", lambda node: scalar.Rewriter(split)(EXPAND(node)))


@pytest.fixture(params=["f4", "f8"])
def dtype(request):
    if request.param == "f8" and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("no float here is wider than float64")
    return np.dtype(request.param)


def edges(dtype):
    limits = np.finfo(dtype)
    sizes = np.array([limits.max, limits.tiny, limits.smallest_subnormal, np.log(limits.max)], dtype)
    sizes = np.concatenate([sizes, np.nextafter(sizes, 0)])
    return np.concatenate([np.array(SPECIAL, dtype), sizes, -sizes])


def arguments(dtype, seed=0):
    """Random bit patterns, the ranges where the functions change most, and near right angles."""
    random, reach = np.random.default_rng(seed), 1.1 * np.finfo(dtype).maxexp
    patterns = np.frombuffer(random.bytes(COUNT * dtype.itemsize), dtype)
    ranges = [random.uniform(-size, size, COUNT) for size in (1, 2, 7, reach, 1e5, 8e6)]
    right_angles = np.rint(2 ** random.uniform(0, 22, COUNT)) * (np.pi / 2)
    near_one = 1 + random.normal(size=COUNT) * 2 ** random.uniform(-50, 0, COUNT)
    return np.concatenate([patterns[~np.isnan(patterns)], *ranges, right_angles, near_one], dtype=dtype)[
        : 8 * COUNT + COUNT // 2
    ]


def compiled(function, *given):
    # The tag makes the graphs with and without fusing differ, so that no cache takes one for the other.
    tag = np.zeros(1 if vecmath.expand is EXPAND else 2)
    return jitcore.jit(lambda tag, *items: (function(*items), -tag), backend="llvm", strict=True)(
        tag, *given
    )[0]


def worst_error(function, *given, reference=None):
    """In units of the last place. NaN, infinities and the signs of zeros have to match exactly."""
    got = compiled(function, *given)
    wider = np.float64 if got.dtype == np.float32 else np.longdouble
    with np.errstate(all="ignore"):
        exact = (reference or function)(*(item.astype(wider) for item in given))
        rounded = exact.astype(got.dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(got[~finite], rounded[~finite])
        np.testing.assert_array_equal(np.signbit(got[finite]), np.signbit(rounded[finite]))
        unit = np.spacing(np.nextafter(abs(rounded[finite]), 0))
        return float((abs(got[finite] - exact[finite]) / unit).max())


def pairs(dtype):
    grids = np.meshgrid(edges(dtype), edges(dtype))
    first, second = arguments(dtype), arguments(dtype, seed=1)
    return np.concatenate([grids[0].ravel(), first, first]), np.concatenate(
        [grids[1].ravel(), second, np.roll(second, -COUNT)]
    )


@pytest.mark.parametrize("name", UNARY)
def test_one_argument(name, dtype):
    assert worst_error(getattr(np, name), np.append(edges(dtype), arguments(dtype))) <= 4


@pytest.mark.parametrize(("name", "allowed"), [("power", 1), ("hypot", 2), ("arctan2", 3), ("fmod", 0)])
def test_two_arguments(name, allowed, dtype):
    assert worst_error(getattr(np, name), *pairs(dtype)) <= allowed


def test_erf(dtype):
    special = pytest.importorskip("scipy.special")
    # In float64 the reference is C's function, which has up to one unit of error itself.
    x = np.append(edges(dtype), arguments(dtype)[: 4 * COUNT])
    assert worst_error(special.erf, x, reference=np.vectorize(math.erf)) <= 3


def test_exact_cases(dtype):
    whole = np.arange(11, dtype=dtype)
    tens = np.array([10**n for n in range(11 if dtype == np.float32 else 23)], dtype)
    twos = np.arange(np.finfo(dtype).minexp - 20, np.finfo(dtype).maxexp)

    def run(whole, tens, twos):
        powers = whole[:, None] ** whole[:7]
        return powers, np.log10(tens), np.log2(np.exp2(twos)), np.cos(whole[0]), np.sin(whole[1] * np.pi / 2)

    expected = np.arange(11)[:, None] ** np.arange(7), np.arange(len(tens)), twos, 1, 1
    for got, want in zip(compiled(run, whole, tens, twos.astype(dtype)), expected, strict=True):
        np.testing.assert_array_equal(got, want)
