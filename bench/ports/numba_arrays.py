"""Explicit loops for the pointwise, row, broadcast and stencil workloads.

Constants are cast to `real`, since Numba would otherwise widen float32 arithmetic to float64.
"""

import numba
import numpy as np
from numba import prange

# Reductions may be reordered, and so vectorised; NaN and infinities keep their meaning.
OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
helper = numba.njit(inline="always", **OPTIONS)
# Work with a private accumulator is cut into this many parts.
PARTS = numba.config.NUMBA_NUM_THREADS


def call_on_100(x, y):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = 2 * x[i] * y[i] + 1
    return out


def probe_update(x, y):
    for i in prange(len(x)):
        x[i] += y[i]
    return x


def probe_read(x):
    totals = np.zeros(-(-len(x) // 8192), x.dtype)
    for part in prange(len(totals)):
        block, total = x[part * 8192 : (part + 1) * 8192], x.dtype.type(0)
        for i in range(len(block)):
            total += block[i]
        totals[part] = total
    return np.asarray(totals.sum(), x.dtype)


def gelu(x):
    out, real = np.empty_like(x), x.dtype.type
    for i in prange(len(x)):
        v = x[i]
        inner = real(0.7978845608028654) * (v + real(0.044715) * v * v * v)
        out[i] = real(0.5) * v * (real(1) + np.tanh(inner))
    return out


@helper
def normal_cdf(d, real):
    k = real(1) / (real(1) + real(0.2316419) * abs(d))
    series = real(1.781477937) + k * (real(-1.821255978) + k * real(1.330274429))
    series = k * (real(0.31938153) + k * (real(-0.356563782) + k * series))
    tail = real(0.3989422804014327) * np.exp(real(-0.5) * d * d) * series
    return real(1) - tail if d > 0 else tail


def black_scholes(price, strike, years, rate, volatility):
    call, put, real = np.empty_like(price), np.empty_like(price), price.dtype.type
    drift = real(rate + 0.5 * volatility * volatility)
    for i in prange(len(price)):
        spread = real(volatility) * np.sqrt(years[i])
        d1 = (np.log(price[i] / strike[i]) + drift * years[i]) / spread
        discounted = strike[i] * np.exp(real(-rate) * years[i])
        call[i] = price[i] * normal_cdf(d1, real) - discounted * normal_cdf(d1 - spread, real)
        put[i] = call[i] - price[i] + discounted
    return call, put


def haversine(latitude1, longitude1, latitude2, longitude2):
    out, real = np.empty_like(latitude1), latitude1.dtype.type
    degree, half = real(np.pi / 180), real(0.5)
    for i in prange(len(out)):
        phi1, phi2 = latitude1[i] * degree, latitude2[i] * degree
        along, across = np.sin((phi2 - phi1) * half), np.sin((longitude2[i] - longitude1[i]) * degree * half)
        a = along * along + np.cos(phi1) * np.cos(phi2) * across * across
        out[i] = real(2 * 6371.0) * np.arcsin(np.sqrt(a))
    return out


@helper
def to_byte(value):
    return min(max(np.int32(value + np.float32(0.5)), np.int32(0)), np.int32(255))


def rgb_to_ycbcr(image):
    out, real = np.empty_like(image), np.float32
    for i in prange(len(image)):
        source, target = image[i].reshape(-1), out[i].reshape(-1)
        for j in range(image.shape[1]):
            red, green, blue = real(source[3 * j]), real(source[3 * j + 1]), real(source[3 * j + 2])
            luma = real(0.299) * red + real(0.587) * green + real(0.114) * blue
            target[3 * j] = to_byte(luma)
            target[3 * j + 1] = to_byte(real(128) + real(0.564) * (blue - luma))
            target[3 * j + 2] = to_byte(real(128) + real(0.713) * (red - luma))
    return out


def mixed_strides(a, b, c):
    out, half = np.empty_like(a), a.dtype.type(0.5)
    for i in prange(len(a)):
        for j in range(a.shape[1]):
            out[i, j] = a[i, j] * b[j, i] + c[i, 2 * j] - half * c[i, 2 * j + 1]
    return out


@helper
def softmax_row(row, out):
    top, total = row[0], row.dtype.type(0)
    for j in range(len(row)):
        top = max(top, row[j])
    for j in range(len(row)):
        out[j] = np.exp(row[j] - top)
        total += out[j]
    scale = row.dtype.type(1) / total
    for j in range(len(row)):
        out[j] *= scale


def softmax(x):
    out = np.empty_like(x)
    for i in prange(len(x)):
        softmax_row(x[i], out[i])
    return out


def layer_norm(x, gain, bias):
    out, real, n = np.empty_like(x), x.dtype.type, x.shape[1]
    for i in prange(len(x)):
        total, squares = real(0), real(0)
        for j in range(n):
            total += x[i, j]
        mean = total / real(n)
        for j in range(n):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        scale = real(1) / np.sqrt(squares / real(n) + real(1e-5))
        for j in range(n):
            out[i, j] = (x[i, j] - mean) * scale * gain[j] + bias[j]
    return out


def column_variance(x):
    rows, columns = x.shape
    parts = np.empty((PARTS, columns), x.dtype)
    for part in prange(PARTS):
        sums = np.zeros(columns, x.dtype)
        for row in x[part * rows // PARTS : (part + 1) * rows // PARTS]:
            for j in range(columns):
                sums[j] += row[j]
        parts[part] = sums
    mean = parts.sum(axis=0) / x.dtype.type(rows)
    for part in prange(PARTS):
        squares = np.zeros(columns, x.dtype)
        for row in x[part * rows // PARTS : (part + 1) * rows // PARTS]:
            for j in range(columns):
                squares[j] += (row[j] - mean[j]) * (row[j] - mean[j])
        parts[part] = squares
    return parts.sum(axis=0) / x.dtype.type(rows)


def row_argmax(x):
    out = np.empty(len(x), np.int64)
    for i in prange(len(x)):
        best, top = 0, x[i, 0]
        for j in range(x.shape[1]):
            if x[i, j] > top:
                best, top = j, x[i, j]
        out[i] = best
    return out


def dot(x, y):
    total = x.dtype.type(0)
    for i in prange(len(x)):
        total += x[i] * y[i]
    return np.asarray(total, x.dtype)


def cumsum(x):
    out, total = np.empty_like(x), x.dtype.type(0)
    for i in range(len(x)):
        total += x[i]
        out[i] = total
    return out


def nbody(position, mass):
    out, real = np.empty_like(position), mass.dtype.type
    x, y, z = position[:, 0].copy(), position[:, 1].copy(), position[:, 2].copy()
    for i in prange(len(mass)):
        fx, fy, fz = real(0), real(0), real(0)
        for j in range(len(mass)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            squared = dx * dx + dy * dy + dz * dz + real(0.01)
            strength = mass[j] / (squared * np.sqrt(squared))
            fx += dx * strength
            fy += dy * strength
            fz += dz * strength
        out[i, 0], out[i, 1], out[i, 2] = fx, fy, fz
    return out


def kmeans_assign(points, centres):
    out = np.empty(len(points), np.int64)
    for i in prange(len(points)):
        best, nearest = 0, points.dtype.type(np.inf)
        for j in range(len(centres)):
            total = points.dtype.type(0)
            for k in range(points.shape[1]):
                total += (points[i, k] - centres[j, k]) * (points[i, k] - centres[j, k])
            if total < nearest:
                best, nearest = j, total
        out[i] = best
    return out


def pairwise_distances(a, b):
    out, columns = np.empty((len(a), len(b)), a.dtype), b.T.copy()
    for i in prange(len(a)):
        row = out[i]
        row[:] = 0
        for k in range(a.shape[1]):
            value = a[i, k]
            for j in range(len(b)):
                row[j] += (value - columns[k, j]) * (value - columns[k, j])
        for j in range(len(b)):
            row[j] = np.sqrt(row[j])
    return out


# The time loops go back and forth between two arrays. Their step counts are even, so they end in the first.


def heat_1d(u, steps):
    source, target, real = u, np.empty_like(u), u.dtype.type
    target[0], target[-1] = u[0], u[-1]
    for _ in range(steps):
        left, centre, right = source[:-2], source[1:-1], source[2:]
        for i in prange(len(centre)):
            target[np.uint64(i + 1)] = centre[i] + real(0.25) * (left[i] - real(2) * centre[i] + right[i])
        source, target = target, source
    return source


def jacobi_2d(u, steps):
    source, target, quarter = u, np.empty_like(u), u.dtype.type(0.25)
    target[0], target[-1] = u[0], u[-1]
    for _ in range(steps):
        for i in prange(len(u) - 2):
            above, row, below, out = source[i], source[i + 1], source[i + 2], target[i + 1]
            out[0], out[-1] = row[0], row[-1]
            for j in range(len(row) - 2):
                out[j + 1] = quarter * (above[j + 1] + below[j + 1] + row[j] + row[j + 2])
        source, target = target, source
    return source


def heat_3d(u, steps):
    source, target, real = u, u.copy(), u.dtype.type
    for _ in range(steps):
        for i in prange(len(u) - 2):
            front, plane, back, out = source[i], source[i + 1], source[i + 2], target[i + 1]
            for j in range(u.shape[1] - 2):
                for k in range(u.shape[2] - 2):
                    centre = plane[j + 1, k + 1]
                    around = front[j + 1, k + 1] + back[j + 1, k + 1] + plane[j, k + 1] + plane[j + 2, k + 1]
                    around += plane[j + 1, k] + plane[j + 1, k + 2]
                    out[j + 1, k + 1] = centre + real(0.125) * (around - real(6) * centre)
        source, target = target, source
    return source


def harris_corners(image):
    """Each band of rows keeps its last three rows of gradient products, which stay in the cache."""
    rows, columns, real = len(image) - 4, image.shape[1] - 4, image.dtype.type
    out = np.empty((rows, columns), image.dtype)
    for part in prange(PARTS):
        first = np.int64(part) * rows // PARTS
        xx, yy = np.empty((3, columns + 2), image.dtype), np.empty((3, columns + 2), image.dtype)
        xy = np.empty((3, columns + 2), image.dtype)
        for i in range(first, (np.int64(part) + 1) * rows // PARTS + 2):
            a, b, c, slot = image[i], image[i + 1], image[i + 2], i % 3
            for j in range(columns + 2):
                dx = a[j + 2] - a[j] + real(2) * (b[j + 2] - b[j]) + c[j + 2] - c[j]
                dy = c[j] - a[j] + real(2) * (c[j + 1] - a[j + 1]) + c[j + 2] - a[j + 2]
                xx[slot, j], yy[slot, j], xy[slot, j] = dx * dx, dy * dy, dx * dy
            if i >= first + 2:
                row = out[i - 2]
                for j in range(columns):
                    p, q, r = box_at(xx, j), box_at(yy, j), box_at(xy, j)
                    row[j] = p * q - r * r - real(0.04) * (p + q) * (p + q)
    return out


@helper
def box_at(x, j):
    left, middle = x[0, j] + x[1, j] + x[2, j], x[0, j + 1] + x[1, j + 1] + x[2, j + 1]
    return left + middle + x[0, j + 2] + x[1, j + 2] + x[2, j + 2]


def fdtd_2d(ex, ey, hz, steps):
    rows, columns = hz.shape
    half, factor = hz.dtype.type(0.5), hz.dtype.type(0.7)
    for _ in range(steps):
        for i in prange(rows):
            if i > 0:
                above = hz[np.int64(i) - 1]
                for j in range(columns):
                    ey[i, j] -= half * (hz[i, j] - above[j])
            for j in range(columns - 1):
                ex[i, j + 1] -= half * (hz[i, j + 1] - hz[i, j])
        for i in prange(rows - 1):
            below = ey[i + 1]
            for j in range(columns - 1):
                hz[i, j] -= factor * (ex[i, j + 1] - ex[i, j] + below[j] - ey[i, j])
    return ex, ey, hz
