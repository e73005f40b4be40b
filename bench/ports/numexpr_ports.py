"""The elementwise parts as numexpr's strings, with NumPy for the reductions."""

import functools
import re

import numexpr


@functools.cache
def _typed(expression, real):
    """A literal with a point would make float32 arithmetic float64, so each becomes an operand."""
    constants = {}

    def name(match):
        constants[key := f"constant{len(constants)}"] = real(match[0])
        return key

    return re.sub(r"\d+\.\d+", name, expression), constants


def evaluate(expression, out=None, **operands):
    text, constants = _typed(expression, next(iter(operands.values())).dtype.type)
    return numexpr.evaluate(text, operands | constants, {}, out=out, sanitize=False)


def call_on_100(x, y):
    return evaluate("2 * x * y + 1", x=x, y=y)


def gelu(x):
    return evaluate("0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x**3)))", x=x)


def normal_cdf(d):
    k = evaluate("1.0 / (1 + 0.2316419 * abs(d))", d=d)
    series = (
        "k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))"
    )
    tail = evaluate(f"0.3989422804014327 * exp(-0.5 * d * d) * {series}", out=k, d=d, k=k)
    return evaluate("where(d > 0, 1 - tail, tail)", out=tail, d=d, tail=tail)


def black_scholes(price, strike, years, rate, volatility):
    drift, spread = rate + 0.5 * volatility * volatility, f"({volatility} * sqrt(t))"
    d1 = evaluate(f"(log(p / k) + {drift} * t) / {spread}", p=price, k=strike, t=years)
    first, second = normal_cdf(d1), normal_cdf(evaluate(f"d1 - {spread}", d1=d1, t=years))
    discounted = evaluate(f"k * exp(-{rate} * t)", k=strike, t=years)
    call = evaluate("p * first - d * second", p=price, first=first, d=discounted, second=second)
    return call, evaluate("call - p + d", call=call, p=price, d=discounted)


def haversine(latitude1, longitude1, latitude2, longitude2):
    degree, half = "0.017453292519943295", "0.008726646259971648"
    a = f"sin((q - p) * {half})**2 + cos(p * {degree}) * cos(q * {degree}) * sin((m - l) * {half})**2"
    return evaluate(f"12742.0 * arcsin(sqrt({a}))", p=latitude1, l=longitude1, q=latitude2, m=longitude2)


def mixed_strides(a, b, c):
    return evaluate("a * b + even - 0.5 * odd", a=a, b=b.T, even=c[:, ::2], odd=c[:, 1::2])


def softmax(x):
    e = evaluate("exp(x - top)", x=x, top=x.max(axis=-1, keepdims=True))
    return evaluate("e / total", out=e, e=e, total=e.sum(axis=-1, keepdims=True))


def layer_norm(x, gain, bias):
    mean = x.mean(axis=-1, keepdims=True)
    out = evaluate("(x - mean)**2", x=x, mean=mean)
    scale = (out.mean(axis=-1, keepdims=True) + 1e-5) ** -0.5
    return evaluate(
        "(x - mean) * scale * gain + bias", out, x=x, mean=mean, scale=scale, gain=gain, bias=bias
    )


def sweep(u, steps, expression):
    """`c` is the centre, and `n0`, `n1`... its neighbours. The step counts are even, so this ends in `u`."""
    source, target, inside = u, u.copy(), (slice(1, -1),) * u.ndim
    shifts = slice(None, -2), slice(2, None)
    around = [(*inside[:axis], shift, *inside[axis + 1 :]) for axis in range(u.ndim) for shift in shifts]
    for _ in range(steps):
        neighbours = {f"n{number}": source[key] for number, key in enumerate(around)}
        evaluate(expression, target[inside], c=source[inside], **neighbours)
        source, target = target, source
    return source


def heat_1d(u, steps):
    return sweep(u, steps, "c + 0.25 * (n0 - 2 * c + n1)")


def jacobi_2d(u, steps):
    return sweep(u, steps, "0.25 * (n0 + n1 + n2 + n3)")


def heat_3d(u, steps):
    return sweep(u, steps, "c + 0.125 * (n0 + n1 + n2 + n3 + n4 + n5 - 6 * c)")


def fdtd_2d(ex, ey, hz, steps):
    h = hz[:-1, :-1]
    for _ in range(steps):
        evaluate("e - 0.5 * (a - b)", ey[1:], e=ey[1:], a=hz[1:], b=hz[:-1])
        evaluate("e - 0.5 * (a - b)", ex[:, 1:], e=ex[:, 1:], a=hz[:, 1:], b=hz[:, :-1])
        evaluate(
            "h - 0.7 * (a - b + c - d)", h, h=h, a=ex[:-1, 1:], b=ex[:-1, :-1], c=ey[1:, :-1], d=ey[:-1, :-1]
        )
    return ex, ey, hz
