"""The worst error of each math function. `python -m tests.accuracy` prints the table in docs/accuracy.md."""

import argparse
import contextlib
import functools
from typing import NamedTuple
from unittest import mock

import mpmath
import numpy as np
import scipy.special

import jitcore
from jitcore.ir import scalar
from jitcore.ir.expr import is_apply
from jitcore.schedule import vecmath

UNARY = "exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan arcsin arccos arctan"
HYPERBOLIC = "sinh cosh tanh arcsinh arccosh arctanh"
BINARY = "power arctan2 hypot fmod"
# NumPy has no wider version of these.
SPECIAL = {"erf": mpmath.erf, "erfc": mpmath.erfc, "gamma": mpmath.gamma, "gammaln": mpmath.loggamma}
NAMES = [*UNARY.split(), *HYPERBOLIC.split(), *BINARY.split(), *SPECIAL]
# mpmath is this many times slower than the other references, and gets as many fewer arguments.
_SLOWNESS = 100


def allowed_error(name, backend):
    """Where a library computes a special function, it gets the bound that OpenCL gives it."""
    is_ours = backend in ("llvm", "unfused") and "gamma" not in name
    return 16 if name in SPECIAL and not is_ours else {"power": 8, "fmod": 0}.get(name, 4)


def edges(dtype):
    limits = np.finfo(dtype)
    ends = [limits.max, limits.tiny, limits.smallest_subnormal, np.sqrt(limits.max), np.sqrt(limits.tiny)]
    ends += [np.log(limits.max), np.log(limits.max) + np.log(2), np.log(limits.smallest_subnormal)]
    sizes = np.array([*ends, 0.5, 1, 1.5, 2, 2.5, 3, 8.5], dtype)
    sizes = np.concatenate([sizes, np.nextafter(sizes, 0), np.nextafter(sizes, limits.max)])
    sizes = np.append(sizes, np.array([0, np.inf, np.nan], dtype))
    return np.concatenate([sizes, -sizes])


def samples(dtype, count, seed=0):
    """Rows of random bits, of the ranges where functions change most, near right angles and near one."""
    random, reach = np.random.default_rng(seed), 1.1 * np.finfo(dtype).maxexp
    patterns = np.frombuffer(random.bytes(count * dtype.itemsize), dtype)
    ranges = [random.uniform(-size, size, count) for size in (1, 2, 7, 30, reach, 6e3, 1.2e7)]
    small = random.normal(size=count) * 2 ** random.uniform(-np.finfo(dtype).nmant - 5, 0, count)
    right_angles = np.rint(2 ** random.uniform(0, 25, count)) * (np.pi / 2)
    return np.array([np.nan_to_num(patterns), *ranges, small, right_angles, 1 + small], dtype)


def arguments(name, dtype, count):
    first = samples(dtype, count)
    if name not in BINARY.split():
        return (np.append(edges(dtype), first),)
    second = samples(dtype, count, seed=1)
    # A power magnifies the error of its logarithm most when it is about to overflow or underflow.
    extreme = (second[1] * np.log(np.finfo(dtype).max) / np.log(abs(first))).astype(dtype)
    pairs = [
        np.meshgrid(edges(dtype), edges(dtype)),
        (first, second),
        (first, np.roll(second, -1, axis=0)),
        (abs(first), extreme),
        (first, np.rint(extreme)),
    ]
    return tuple(np.concatenate([side.ravel() for side in sides]) for sides in zip(*pairs, strict=True))


def _function(name):
    return getattr(scipy.special if name in SPECIAL else np, name)


def _precise(name, x):
    """SciPy settles the poles and limits. Its gamma functions are wrong for tiny and huge arguments."""
    result = _function(name)(x).astype(np.longdouble)
    wanted = np.isfinite(x) & (x != 0) & ((x > 0) | (x % 1 != 0) if "gamma" in name else abs(x) < 200)
    with mpmath.workdps(25):
        values = [SPECIAL[name](item).real for item in x[wanted].tolist()]
        tails = [float(value - float(value)) if 0 < abs(float(value)) < np.inf else -0.0 for value in values]
    result[wanted] = np.array([*map(float, values)], np.longdouble) + tails
    return result


@functools.lru_cache(maxsize=1)
def _case(name, dtype, count):
    is_slow = name in SPECIAL and dtype == np.float64
    with np.errstate(all="ignore"):
        given = arguments(name, dtype, count // _SLOWNESS if is_slow else count)
        wider = np.float64 if dtype == np.float32 else np.longdouble
        return given, _precise(name, *given) if is_slow else _function(name)(
            *(x.astype(wider) for x in given)
        )


@contextlib.contextmanager
def _unfused():
    """Makes multiply-add round twice, as it does on processors that do not fuse it."""

    def split(node):
        return (
            node.operands[0] * node.operands[1] + node.operands[2] if is_apply(node, "multiply_add") else node
        )

    expand = vecmath.expand
    with mock.patch.object(vecmath, "expand", lambda node: scalar.Rewriter(split)(expand(node))):
        yield


def compiled(function, given, backend):
    """`backend` may also be "unfused", for `llvm` without fused multiply-add."""
    is_unfused = backend == "unfused"
    # The tag makes the graphs with and without fusing differ, so that no cache takes one for the other.
    tagged = jitcore.jit(
        lambda tag, *items: (function(*items), -tag), backend="llvm" if is_unfused else backend, strict=True
    )
    with _unfused() if is_unfused else contextlib.nullcontext():
        return tagged(np.zeros(1 + is_unfused, np.float32), *given)[0]


class Measured(NamedTuple):
    error: float  # the worst, in units of the last place
    at: list  # the arguments that give it
    wrong: list  # the arguments that give a wrong NaN, infinity or sign


def measure(name, dtype, backend, count):
    given, exact = _case(name, dtype, count)
    got = compiled(_function(name), given, backend)
    with np.errstate(all="ignore"):
        rounded = exact.astype(dtype)
        # Near its zeros, the error of gammaln is absolute.
        size = np.maximum(abs(rounded), 1) if name == "gammaln" else abs(rounded)
        errors = abs(got - exact) / np.spacing(np.nextafter(size, 0))
    errors[(got == rounded) & np.isinf(got)] = 0
    errors[np.signbit(got) != np.signbit(rounded)] = np.inf
    errors[np.isnan(got) & np.isnan(rounded)] = 0
    wrong, points = ~np.isfinite(errors), np.transpose(given)
    worst = np.where(wrong, 0, errors).argmax()
    return Measured(float(errors[worst]), points[worst].tolist(), points[wrong].tolist())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=["llvm", "unfused", "numba", "opencl"])
    parser.add_argument("--functions", nargs="+", default=NAMES, choices=NAMES)
    parser.add_argument("--count", type=int, default=100_000, help="arguments in each of the 11 ranges")
    options, notes = parser.parse_args(), []

    def cell(name, dtype, backend):
        error, _, wrong = measure(name, np.dtype(dtype), backend, options.count)
        if wrong:
            notes.append(f"! {name}, {dtype}, {backend}: {len(wrong)} wrong, such as at {wrong[:3]}")
        return f"{error:.1f}" + "!" * bool(wrong)

    print("| Function |", " | ".join(options.backends), "|\n|---|" + "---|" * len(options.backends))
    for name in options.functions:
        cells = ([cell(name, dtype, backend) for backend in options.backends] for dtype in ("f4", "f8"))
        print(f"| `{name}` |", " | ".join(map(" / ".join, zip(*cells, strict=True))), "|", flush=True)
    print(*notes, sep="\n")


if __name__ == "__main__":
    main()
