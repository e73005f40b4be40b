"""Functions as a new user writes them."""

import collections
import dataclasses
import enum
import functools
import itertools
import math

import numpy as np
import pytest

import jitcore
from tests.support import agrees, assert_same, noise

CASES = []


def case(*calls):
    def add(function):
        CASES.append((function, calls))
        return function

    return add


def lengths(*rest, columns=()):
    return [(noise(n, *columns, seed=n), *rest) for n in (6, 9, 40, 47)]


class Welford:
    def __init__(self):
        self.count, self.mean, self.squares = 0, 0.0, 0.0

    def push(self, value):
        self.count += 1
        delta = value - self.mean
        self.mean += delta / self.count
        self.squares += delta * (value - self.mean)

    @property
    def variance(self):
        return self.squares / (self.count - 1) if self.count > 1 else float("nan")


@case(*lengths(), (noise(3000),))
def running_statistics(x):
    statistics = Welford()
    for value in x:
        statistics.push(value)
    return statistics.mean, statistics.variance


def batches(x, size):
    for start in range(0, len(x), size):
        yield x[start : start + size]


@case(*lengths(4, columns=[3]))
def batch_means(x, size):
    return np.stack([batch.mean(axis=0) for batch in batches(x, size)])


@case((np.eye(3) * 2, noise(3)), (np.zeros((3, 3)), noise(3)))
def solve_or_fit(a, b):
    try:
        return np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        return np.linalg.pinv(a) @ b


@case(*[(noise(5, 3), method) for method in ("zscore", "MinMax", "robust")])
def normalise(x, method="zscore"):
    match method.lower():
        case "zscore":
            centre, scale = x.mean(0), x.std(0, ddof=1)
        case "minmax":
            centre, scale = x.min(0), np.ptp(x, axis=0)
        case _:
            low, centre, high = np.percentile(x, [25, 50, 75], axis=0)
            scale = high - low
    return (x - centre) / np.where(scale == 0, 1, scale)


@case(*lengths(columns=[7]))
def crop_to_content(image):
    rows, columns = np.any(image > 1.5, axis=1), np.any(image > 1.5, axis=0)
    top, bottom = np.where(rows)[0][[0, -1]]
    left, right = np.flatnonzero(columns)[[0, -1]]
    return image[top : bottom + 1, left : right + 1]


@case((noise(8), noise(8, seed=1)), (shared := noise(8), shared))
def rotate_in_place(x, y, angle=0.3):
    c, s = math.cos(angle), math.sin(angle)
    x[:], y[:] = c * x + s * y, c * y - s * x
    return x


@case(*lengths())
def run_lengths(x):
    signs = x > 0
    edges = np.flatnonzero(np.r_[True, signs[1:] != signs[:-1], True])
    return dict(zip(("sign", "length"), (signs[edges[:-1]], np.diff(edges)), strict=True))


@case((noise(4, dtype="f4"), np.float32(0.5), 3, True), (noise(4, dtype="f4"), 2, np.int8(3), False))
def mixed_scalars(x, gain, order, invert):
    factor = gain**order / (order + 1) - invert
    return x * factor, factor, round(float(factor), 2), divmod(order, 2)


@case(*lengths(columns=[4]))
def suppress_overlaps(boxes):
    order, keep = boxes[:, 3].argsort()[::-1], []
    while order.size > 0:
        best = order[0]
        keep.append(best)
        distance = np.hypot(*(boxes[order[1:], :2] - boxes[best, :2]).T)
        order = order[1:][distance > 1]
    return boxes[keep]


@case((2.0,), (10.0,), (0.3,))
def bisect_root(target, tolerance=1e-10):
    def f(x):
        return x**3 + x - target

    low, high = 0, max(1, target)
    while (width := high - low) > tolerance:
        middle = low + width / 2
        low, high = (middle, high) if f(middle) < 0 else (low, middle)
    return (low + high) / 2


class Border(enum.Enum):
    WRAP = "wrap"
    EDGE = "edge"


@case(*[(noise(6, 7) > 0, border) for border in Border])
def life(grid, border):
    for _ in range(3):
        padded = np.pad(grid, 1, mode=border.value).astype(np.uint8)
        h, w = grid.shape
        count = sum(padded[i : i + h, j : j + w] for i, j in itertools.product(range(3), repeat=2)) - grid
        grid = (count == 3) | grid & (count == 2)
    return grid


@case(({"w": noise(3, 2), "b": noise(2)}, {"w": noise(3, 2, seed=1), "b": noise(2, seed=1)}, 2500))
def adam(parameters, gradients, steps, betas=(0.9, 0.999)):
    first = {name: np.zeros_like(value) for name, value in parameters.items()}
    second = {name: np.zeros_like(value) for name, value in parameters.items()}
    for t in range(1, steps + 1):
        for name, gradient in gradients.items():
            first[name] = betas[0] * first[name] + (1 - betas[0]) * gradient
            second[name] = betas[1] * second[name] + (1 - betas[1]) * gradient**2
            parameters[name] -= first[name] / (1 - betas[0] ** t) / (np.sqrt(second[name]) + 1e-8)
    return parameters


@case(*[(np.random.default_rng(n).integers(0, n, (n, 2)), n) for n in (5, 8, 12)])
def components(edges, count):
    parent = np.arange(count)

    def find(node):
        while parent[node] != node:
            parent[node] = parent[parent[node]]
            node = parent[node]
        return node

    for a, b in edges:
        parent[find(a)] = find(b)
    return len(np.unique([find(node) for node in range(count)]))


@case(*lengths())
def drawdown(returns):
    wealth = np.cumprod(1 + returns / 10)
    loss = 1 - wealth / np.maximum.accumulate(wealth)
    end = int(loss.argmax())
    start = int(wealth[: end + 1].argmax()) if end else None
    return loss[end].item(), start, end


Fit = collections.namedtuple("Fit", "slope intercept residuals")


@case(*lengths(None), (noise(6), abs(noise(6))))
def weighted_line(y, weights=None):
    y = np.atleast_1d(np.asarray(y, dtype=float))
    if y.ndim != 1:
        raise ValueError(f"expected a vector, got shape {y.shape}")
    x = np.arange(y.size)
    mean = functools.partial(np.average, weights=weights)
    slope = mean((x - mean(x)) * y) / mean((x - mean(x)) ** 2)
    return Fit(slope, mean(y) - slope * mean(x), y - np.polyval([slope, mean(y) - slope * mean(x)], x))


@case(((noise(4, 5, 3) * 60 + 128).astype("u1"),))
def equalise(image):
    grey = (image @ [0.299, 0.587, 0.114]).round().astype(np.uint8)
    cumulative = np.bincount(grey.flat, minlength=256).cumsum()
    table = (255 * cumulative / cumulative[-1]).astype("uint8")
    return table[grey], image[..., ::-1]


@dataclasses.dataclass
class Quaternion:
    w: float
    v: np.ndarray

    def __mul__(self, other):
        w = self.w * other.w - self.v @ other.v
        return Quaternion(w, self.w * other.v + other.w * self.v + np.cross(self.v, other.v))


@case(*lengths(columns=[3]))
def integrate_gyroscope(rates):
    attitude = Quaternion(1, np.zeros(3))
    for rate in rates:
        attitude *= Quaternion(np.cos(0.01), rate * 0.01)
    return attitude


@case(*lengths())
def fill_gaps(x):
    x = np.where(x > 1, np.nan, x)
    last = None
    for i, value in enumerate(x):
        if not math.isnan(value):
            last = value
        elif last is not None:
            x[i] = last
    return x


@case(*lengths(3))
def moving_maximum(x, width):
    out = np.empty(len(x) - width + 1, dtype=x.dtype)
    for i in range(out.size):
        out[i] = max(x[i : i + width])
    return out, all(a <= b for a, b in zip(out, x, strict=False)), any(v > 1.9 for v in x)


@case((30,), (100,), (57,))
def primes(limit):
    sieve = np.ones(limit + 1, bool)
    sieve[:2] = False
    for p in range(2, math.isqrt(limit) + 1):
        if sieve[p]:
            sieve[p * p :: p] = False
    return sieve.nonzero()[0].tolist()


@case((noise(3), 0.5), (noise(3), 1.5))
def adaptive_steps(y, end):
    t, h, times, states = 0, 0.1, [0], [y]
    while t < end:
        h = min(h, end - t)
        full, half = y - h * y, y * (1 - h / 2) ** 2
        error = np.abs(full - half).max()
        if error < 1e-3:
            t, y = t + h, half
            times.append(t)
            states.append(y)
        h *= min(2, max(0.2, 0.9 * (1e-3 / error) ** 0.5))
    return np.array(times), np.array(states)


@case(*lengths(columns=[3]))
def confusion(scores):
    truth, guess = np.arange(len(scores)) % 3, scores.argmax(1)
    table = np.zeros((3, 3), int)
    np.add.at(table, (truth, guess), 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        recall = np.nan_to_num(np.diag(table) / table.sum(1))
    return {"table": table, **{f"recall_{k}": float(r) for k, r in enumerate(recall)}}


@case((noise(4, 4),), (noise(5, 5),))
def spectral_filter(field):
    spectrum = np.fft.fft2(field)
    spectrum.imag *= 0.5
    spectrum.real[0, 0] = 0
    field.flat[:: len(field) + 1] += 1
    return np.fft.ifft2(spectrum).real


@case(*lengths())
def peaks(x):
    found = []
    for i in range(1, len(x) - 1):
        if x[i - 1] < x[i] > x[i + 1]:
            found.append((i, x[i]))
    return found


@case(*lengths(columns=[2]))
def polygon(points):
    if not points.flags.c_contiguous:
        points = np.ascontiguousarray(points)
    area = 0
    for (x0, y0), (x1, y1) in itertools.pairwise(points):
        area += x0 * y1 - x1 * y0
    return abs(area) / 2, np.apply_along_axis(np.linalg.norm, 1, points), np.vectorize(max)(*points.T)


@case(*lengths())
def insertion_sort(x):
    swaps = 0
    for i in range(1, len(x)):
        j = i
        while j and x[j - 1] > x[j]:
            x[[j - 1, j]] = x[[j, j - 1]]
            j, swaps = j - 1, swaps + 1
    return swaps, "sorted" if swaps == 0 else "shuffled"


@case(*lengths())
def tallies(x):
    held = []
    for label in ("low", "high"):
        held.append(counts := {"seen": 0, "label": label})
        for value in x:
            if (value > 0) == (label == "high"):
                counts["seen"] += 1
        if counts["seen"] > 4:
            held[0]["seen"] = -1
    return held


@case(*lengths())
def late_objects(x):
    last = Welford()
    for step in [0, 1, 2]:
        last.push(x[step])
        if step == 0:
            last = Welford()
        elif x[step] > 0:
            break
    return last.count, last.mean


# Each of these runs in NumPy, for the reason given.
FALLBACKS = {
    solve_or_fit: "inside `try`",
    drawdown: "NoneType on different paths",
    equalise: "`flat`",
    late_objects: "Welford",
    insertion_sort: "str on different paths",
}


@pytest.mark.parametrize(("function", "calls"), CASES, ids=[function.__name__ for function, _ in CASES])
def test_agrees_with_numpy(function, calls):
    messages = agrees(function, *calls, strict=function not in FALLBACKS)
    assert function not in FALLBACKS or (messages and all(FALLBACKS[function] in text for text in messages))


def test_any_stops_at_the_first_hit():
    agrees(lambda x, order: any(x[i] > 0 for i in order), (np.ones(3), np.arange(100)))


def test_misaligned_arrays_are_read_through_a_copy():
    x = np.frombuffer(bytearray(8 * 4 + 1), offset=1)
    double = jitcore.jit(lambda x: x * 2, strict=True)
    for value in (1.0, 2.0):
        x[:] = value
        assert_same(double(x), x * 2)
    for function in (lambda x: x[1:], lambda x: x.fill(0)):
        with pytest.raises(jitcore.UnsupportedError, match="aligned"):
            jitcore.jit(function, strict=True)(x)


def test_one_device_array_may_be_passed_twice():
    add, x = jitcore.jit(lambda a, b: np.add(a, b, out=a), strict=True), jitcore.to_device(np.ones(4))
    add(x, x)
    add(x, jitcore.to_device(np.ones(4)))
    assert_same(np.asarray(x), np.full(4, 3.0))
