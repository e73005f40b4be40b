"""Functions of one complex element, as arithmetic on its parts, with C99's branch cuts."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from jitcore.ir import scalar
from jitcore.ir.dtypes import COMPLEX64, COMPLEX128, FLOAT32
from jitcore.ir.expr import Const, Expr
from jitcore.ir.scalar import apply, equal, is_finite, is_nan, parts, select

# NumPy raises to whole powers below this by multiplication, which keeps Gaussian integers exact.
_MULTIPLIED_POWERS = 100


def of(real: Expr, imaginary: Expr) -> Expr:
    return scalar.assemble(COMPLEX64 if real.dtype is FLOAT32 else COMPLEX128, (real, imaginary))


def partwise(function: Callable[..., Expr]) -> Callable[..., Expr]:
    """`function` on the real parts of its operands, and on the imaginary ones. Reals have just one part."""
    return lambda *items: scalar.assemble(items[0].dtype, list(map(function, *map(parts, items))))


def has_nan(z: Expr) -> Expr:
    return ~scalar.all_of(~is_nan(part) for part in parts(z))


def has_infinity(z: Expr) -> Expr:
    return ~scalar.all_of(~equal(abs(part), math.inf) for part in parts(z))


def is_equal(z: Expr, w: Expr) -> Expr:
    return scalar.all_of(map(equal, parts(z), parts(w)))


def precedes(z: Expr, w: Expr, or_equal: bool = False) -> Expr:
    """NumPy's lexicographic order, in which a NaN in any part is unordered."""
    (a, b), (c, d) = parts(z), parts(w)
    return ((a < c) & ~is_nan(b) & ~is_nan(d)) | (equal(a, c) & (b <= d if or_equal else b < d))


# Arithmetic


def conjugate(z: Expr) -> Expr:
    a, b = parts(z)
    return of(a, -b)


def multiply(z: Expr, w: Expr) -> Expr:
    (a, b), (c, d) = parts(z), parts(w)
    return of(a * c - b * d, a * d + b * c)


def divide(z: Expr, w: Expr) -> Expr:
    """Smith's method, which divides by the larger part first so that no square overflows."""
    (a, b), (c, d) = parts(z), parts(w)
    wide, zero = abs(c) >= abs(d), equal(c, 0) & equal(d, 0)
    large, small = select(wide, c, d), select(wide, d, c)
    ratio = small / large
    scale = select(zero, math.inf, 1 / (large + small * ratio))
    real, imaginary = select(wide, a + b * ratio, a * ratio + b), select(wide, b - a * ratio, b * ratio - a)
    return of(select(zero, a, real) * scale, select(zero, b, imaginary) * scale)


def reciprocal(z: Expr) -> Expr:
    a, b = parts(z)
    wide = abs(b) <= abs(a)
    large, small = select(wide, a, b), select(wide, b, a)
    ratio = small / large
    size = large + small * ratio
    return of(select(wide, 1, ratio) / size, -select(wide, ratio, 1) / size)


def magnitude(z: Expr) -> Expr:
    return apply("hypot", *parts(z))


def phase(z: Expr) -> Expr:
    return apply("atan2", *parts(z)[::-1])


def sign(z: Expr) -> Expr:
    (a, b), size = parts(z), magnitude(z)
    # An infinite part decides the direction alone, and two of them leave it undefined.
    infinite = [equal(abs(part), math.inf) for part in (a, b)]
    axis = [select(flag, apply("copysign", 1, part), 0) for flag, part in zip(infinite, (a, b), strict=True)]
    unit = select(infinite[0] ^ infinite[1], of(*axis), of(a / size, b / size))
    return select(equal(size, 0), 0, unit)


def power(z: Expr, w: Expr) -> Expr:
    c, d = parts(w)
    whole = equal(d, 0) & equal(c, apply("trunc", c)) & (abs(c) < _MULTIPLIED_POWERS)
    result = select(whole, _whole_power(z, c), exp(multiply(w, log(z))))
    if isinstance(whole, Const) and whole.value and isinstance(c, Const) and c.value > 0:
        return result
    zero = scalar.constant(z.dtype, 0)
    of_zero = select(c > 0, zero, complex(math.nan, math.nan))
    return select(is_equal(w, zero), 1, select(is_equal(z, zero), of_zero, result))


def _whole_power(z: Expr, exponent: Expr) -> Expr:
    result, started, rest = z, scalar.truth(False), abs(exponent)
    for _ in range(_MULTIPLIED_POWERS.bit_length()):
        half = apply("floor", rest * 0.5)
        odd = rest > half + half
        result = select(odd, select(started, multiply(result, z), z), result)
        z, started, rest = multiply(z, z), started | odd, half
    return select(exponent < 0, divide(scalar.constant(z.dtype, 1), result), result)


# Roots, exponentials and logarithms


def _rescaled(z: Expr) -> tuple[Expr, Expr]:
    """`(z * root**2, root)`, where the product has a magnitude that is neither subnormal nor overflows."""
    a, b = parts(z)
    limits, size = np.finfo(a.dtype.numpy), abs(a) + abs(b)
    shrunk = select(size > float(limits.max) / 4, scalar.constant(a.dtype, 0.5), 1)
    root = select(size < float(limits.tiny) * 4, 2.0 ** int(limits.nmant), shrunk)
    return of(a * (root * root), b * (root * root)), root


def sqrt(z: Expr) -> Expr:
    (a, b), (scaled, root) = parts(z), _rescaled(z)
    large = apply("sqrt", (abs(parts(scaled)[0]) + magnitude(scaled)) * 0.5) / root
    small = select(equal(large, 0), 0, abs(b) / (large + large))
    small = select(equal(abs(b), math.inf), math.inf, small)
    large = select(equal(abs(b), math.inf), math.inf, large)
    return of(select(a < 0, small, large), apply("copysign", select(a < 0, large, small), b))


def _scaled(size: Expr, factor: Expr) -> Expr:
    """`size * factor`, where an exact zero of `factor` wins over an infinite or undefined size."""
    return select(equal(factor, 0) & ~is_finite(size), factor * apply("copysign", 1, size), size * factor)


def from_polar(size: Expr, angle: Expr) -> Expr:
    return of(size * apply("cos", angle), _scaled(size, apply("sin", angle)))


def _split_exponent(a: Expr) -> tuple[Expr, Expr]:
    """`(rest, factor)` with `exp(|a|) == exp(|rest|) * factor`: a sine may undo an overflow."""
    limit = math.floor(math.log(np.finfo(a.dtype.numpy).max))
    large = abs(a) > limit
    step = limit // 2
    return select(large, a - apply("copysign", step, a), a), select(
        large, scalar.constant(a.dtype, math.exp(step)), 1
    )


def exp(z: Expr) -> Expr:
    a, b = parts(z)
    rest, factor = _split_exponent(a)
    size, factor = apply("exp", select(a > 0, rest, a)), select(a > 0, factor, 1)
    result = partwise(lambda part: part * factor)(from_polar(size, b))
    return select(equal(abs(a), math.inf) & ~is_finite(b), of(size, size * 0), result)


def exp2(z: Expr) -> Expr:
    return exp(partwise(lambda part: part * math.log(2))(z))


def expm1(z: Expr) -> Expr:
    a, b = parts(z)
    half = apply("sin", b * 0.5)
    return of(apply("expm1", a) * apply("cos", b) - 2 * half * half, apply("exp", a) * apply("sin", b))


def log(z: Expr) -> Expr:
    scaled, root = _rescaled(z)
    size = apply("log", magnitude(scaled)) - 2 * apply("log", root)
    # Near the unit circle the magnitude has rounded away most of what its logarithm is made of.
    a, b = map(abs, parts(z))
    large, small = select(a > b, a, b), select(a > b, b, a)
    near = 0.5 * apply("log1p", (large - 1) * (large + 1) + small * small)
    return of(select(abs(size) < 0.3, near, size), phase(z))


def logarithm(base: float) -> Callable[[Expr], Expr]:
    return lambda z: partwise(lambda part: part * (1 / math.log(base)))(log(z))


def log1p(z: Expr) -> Expr:
    a, b = parts(z)
    return of(apply("log", magnitude(of(a + 1, b))), phase(of(a + 1, b)))


# Hyperbolic functions, and through them the circular ones


def _hyperbolic(z: Expr, odd: bool) -> Expr:
    a, b = parts(z)
    rest, factor = _split_exponent(a)
    sinh, cosh, sine, cosine = apply("sinh", rest), apply("cosh", rest), apply("sin", b), apply("cos", b)
    # A zero from either side wins, and an infinite size survives an undefined direction in the real part.
    vanishing = equal(a, 0) & ~is_finite(b)
    real = select(vanishing, a, sinh * cosine) if odd else cosh * cosine
    imaginary = _scaled(cosh, sine) if odd else select(vanishing, a, _scaled(sinh, sine))
    return of(select(equal(abs(a), math.inf) & ~is_finite(b), math.inf, real * factor), imaginary * factor)


def sinh(z: Expr) -> Expr:
    return _hyperbolic(z, odd=True)


def cosh(z: Expr) -> Expr:
    return _hyperbolic(z, odd=False)


def tanh(z: Expr) -> Expr:
    a, b = parts(z)
    sine, cosine, sinh = apply("sin", b), apply("cos", b), apply("sinh", a)
    size = sinh * sinh + cosine * cosine
    real = select(equal(a, 0), a, sinh * apply("cosh", a) / size)
    near = of(real, select(equal(b, 0), b, sine * cosine / size))
    fading = select(equal(abs(a), math.inf) & ~is_finite(b), 0, 4 * sine * cosine * apply("exp", -2 * abs(a)))
    far = of(select(is_nan(fading), fading, apply("copysign", 1, a)), fading)
    return select(abs(a) > 22, far, near)


def times_i(z: Expr) -> Expr:
    a, b = parts(z)
    return of(-b, a)


def rotated(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """`function(i z) / i`, which makes a circular function of an odd hyperbolic one."""

    def circular(z: Expr) -> Expr:
        a, b = parts(function(times_i(z)))
        return of(b, -a)

    return circular


# Inverses, by Kahan's products of square roots, which keep the sign of a zero on the branch cuts


def _is_huge(z: Expr) -> Expr:
    """Whether one is nothing beside `z`, while its square may overflow."""
    return magnitude(z) > 2.0 ** int(np.finfo(z.dtype.numpy).nmant)


def _log_of_double(z: Expr) -> Expr:
    return parts(log(z))[0] + math.log(2)


def asinh(z: Expr) -> Expr:
    a, b = parts(z)
    (p, q), (r, s) = parts(sqrt(of(1 + b, -a))), parts(sqrt(of(1 - b, a)))
    near = of(apply("asinh", p * s - r * q), select(equal(b, 0), b, apply("atan2", b, p * r - q * s)))
    return select(_is_huge(z), of(apply("copysign", _log_of_double(z), a), phase(of(abs(a), b))), near)


def acos(z: Expr) -> Expr:
    a, b = parts(z)
    (p, q), (r, s) = parts(sqrt(of(1 - a, -b))), parts(sqrt(of(1 + a, b)))
    near = of(select(equal(a, 0), math.pi / 2, 2 * apply("atan2", p, r)), apply("asinh", r * q - s * p))
    return select(_is_huge(z), of(phase(of(a, abs(b))), apply("copysign", _log_of_double(z), -b)), near)


def acosh(z: Expr) -> Expr:
    real, imaginary = parts(acos(z))
    return of(abs(imaginary), apply("copysign", real, parts(z)[1]))


def atanh(z: Expr) -> Expr:
    a, b = parts(z)
    x, size = abs(a), magnitude(z)
    gap = magnitude(of(1 - x, b))
    # Beside the pole, the square of the distance to it would underflow.
    ratio = 0.5 * (apply("log", magnitude(of(1 + x, b))) - apply("log", gap))
    real = select(equal(x, 0), 0, select(gap < 0.5, ratio, 0.25 * apply("log1p", 4 * x / (gap * gap))))
    imaginary = 0.5 * apply("atan2", 2 * b, (1 - x) * (1 + x) - b * b)
    far_real = select(equal(size, math.inf), 0, x / size / size)
    far_imaginary = select(is_nan(b), b, apply("copysign", math.pi / 2, b))
    huge = _is_huge(z)
    return of(apply("copysign", select(huge, far_real, real), a), select(huge, far_imaginary, imaginary))
