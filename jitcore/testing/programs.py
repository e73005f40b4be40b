"""Small NumPy programs that between them use every statement and scalar operation of the loop IR."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

TABLE = np.array([3.0, -1.5, 0.25, 8.0, 2.0])


def arithmetic(x: Any, y: Any) -> Any:
    return x + y, x - y, x * y, -x, abs(x), x / y, x == y, x != y, np.where(x == y, x, y)


def ordering(x: Any, y: Any) -> Any:
    return x < y, x <= y, np.minimum(x, y), np.maximum(x, y), x // y, x % y, np.fmod(x, y)


def real_arithmetic(x: Any, y: Any) -> Any:
    return arithmetic(x, y), ordering(x, y)


def logic(x: Any, y: Any) -> Any:
    return x & y, x | y, x ^ y, ~x, x == y


def integer_arithmetic(x: Any, y: Any) -> Any:
    return real_arithmetic(x, y), logic(x, y), x << y, x >> y


def rounding(x: Any, y: Any) -> Any:
    rounded = np.floor(x), np.ceil(x), np.trunc(x), np.rint(x)
    return rounded, np.sqrt(x), np.copysign(x, y), np.nextafter(x, y), np.signbit(y), np.isnan(x)


def transcendental(x: Any, y: Any) -> Any:
    return (
        (np.exp(x), np.exp2(x), np.expm1(x), np.log(x), np.log2(x), np.log10(x), np.log1p(x), np.cbrt(x)),
        (np.sin(x), np.cos(x), np.tan(x), np.arcsin(x), np.arccos(x), np.arctan(x)),
        (np.sinh(x), np.cosh(x), np.tanh(x), np.arcsinh(x), np.arccosh(x), np.arctanh(x)),
        (x**y, np.arctan2(x, y), np.hypot(x, y)),
    )


def special_functions(x: Any) -> Any:
    result = np.empty((len(x), 4))
    for i in range(len(x)):
        result[i] = math.erf(x[i]), math.erfc(x[i]), math.lgamma(x[i]), math.gamma(x[i])
    return result


def casts(x: Any, n: Any) -> Any:
    types = ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8")
    return [x.astype(name) for name in types], [n.astype(name) for name in types], x.view(np.int32)


def scalar_arguments(x: Any, count: Any, scale: Any, half: Any, phase: Any) -> Any:
    return x * scale + count, x[count] * half, x * phase, count // 2


def views(x: Any) -> Any:
    return x.T * 2, x[::-1, 1::2] + x[0, 1::2], x.reshape(-1)[3:-2] + 1, np.roll(x, 2, 1), np.pad(x, 1)


def constants(x: Any) -> Any:
    return x * TABLE + np.array([1.0, 4.0, 9.0, 16.0, 25.0])


def reductions(x: Any) -> Any:
    return x.sum(), x.sum(0), x.max(1), x.argmin(1), x.argmax(), (x > 0).any(0), x.var(1)


def long_reduction(x: Any) -> Any:
    return x.sum()


def scans(x: Any) -> Any:
    return np.cumsum(x), np.maximum.accumulate(x, 0), np.cumsum(x, 1)


def softmax(x: Any) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def products(a: Any, b: Any) -> Any:
    return np.maximum(a @ b, 0), a @ b[:, 0]


def indexing(x: Any, positions: Any) -> Any:
    totals = np.zeros_like(x)
    np.add.at(totals, positions, 1)
    return x[positions], totals


def data_dependent_sizes(x: Any) -> Any:
    return x[x > 0], np.nonzero(x < 1), np.sort(x)


def writes(x: Any, y: Any) -> Any:
    x[1:] += x[:-1]
    y[::2] = x[0]
    x[x > 1] = 0


def branches(x: Any) -> Any:
    if x.sum() > 0:
        return np.sqrt(abs(x))
    return x - x.min()


def time_steps(x: Any, steps: Any) -> Any:
    for _ in range(steps):
        x[1:-1] = (x[:-2] + x[2:]) / 2
    while abs(x).max() > 0.1:
        x = x / 2
    return x


def scalar_loops(numbers: Any) -> Any:
    steps = np.zeros_like(numbers)
    for i in range(len(numbers)):
        n = numbers[i]
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps[i] += 1
            if steps[i] == 50:
                break
    return steps


def growing(x: Any, steps: Any) -> Any:
    for _ in range(steps):
        x = np.concatenate([x, x[::2] + 1])
    return x


def element(x: Any, position: Any) -> Any:
    return x[position] * 2


def callbacks(a: Any, b: Any) -> Any:
    return np.linalg.solve(a + 9 * np.eye(len(a)), b * 2) + 1
