"""Explicit loops for the programs that nothing was tuned on."""

import numba
import numpy as np
from numba import prange

from .numba_arrays import OPTIONS, helper

_BLOCK = 2048


@helper
def _wave(now, before, speed, around):
    real = type(now)
    return real(1.99) * now - real(0.99) * before + speed * (around - real(4) * now)


def acoustic_wave(now, before, speed, steps):
    (rows, columns), spare = now.shape, np.empty((2, *now.shape), now.dtype)
    for step in range(steps):
        after = spare[step % 2]
        for i in prange(rows):
            up, own, down, old = now[i - 1], now[i], now[(i + 1) % rows], before[i]
            for j in range(columns - 2):
                around = up[j + 1] + down[j + 1] + own[j] + own[j + 2]
                after[i, j + 1] = _wave(own[j + 1], old[j + 1], speed[i, j + 1], around)
            for j in (0, columns - 1):
                around = up[j] + down[j] + own[j - 1] + own[(j + 1) % columns]
                after[i, j] = _wave(own[j], old[j], speed[i, j], around)
        now, before = after, now
    return now


def gated_norm(x, gain):
    out, real, width = np.empty((len(x), len(gain)), x.dtype), x.dtype.type, len(gain)
    for i in prange(len(x)):
        gate, value, squares = x[i, :width], x[i, width:], real(0)
        for j in range(width):
            hidden = gate[j] / (real(1) + np.exp(-gate[j])) * value[j]
            out[i, j] = hidden
            squares += hidden * hidden
        scale = real(1) / np.sqrt(squares / real(width) + real(1e-6))
        for j in range(width):
            out[i, j] *= scale * gain[j]
    return out


def responsibilities(x, means, deviations):
    out, real = np.empty((len(x), len(means)), x.dtype), x.dtype.type
    inverse, offsets = real(1) / deviations, np.zeros(len(means), x.dtype)
    for part in range(len(means)):
        for k in range(x.shape[1]):
            offsets[part] += np.log(deviations[part, k])
    for i in prange(len(x)):
        best, total = real(-np.inf), real(0)
        for part in range(len(means)):
            squares = real(0)
            for k in range(x.shape[1]):
                scaled = (x[i, k] - means[part, k]) * inverse[part, k]
                squares += scaled * scaled
            out[i, part] = real(-0.5) * squares - offsets[part]
            best = max(best, out[i, part])
        for part in range(len(means)):
            out[i, part] = np.exp(out[i, part] - best)
            total += out[i, part]
        for part in range(len(means)):
            out[i, part] /= total
    return out


@helper
def _binomial(a, b, c, d, e):
    real = type(a)
    return (a + real(4) * (b + d) + real(6) * c + e) * real(0.0625)


def unsharp_mask(image):
    (rows, columns), real = image.shape, image.dtype.type
    out = np.empty((rows - 4, columns - 4), image.dtype)
    for band in prange(-(-len(out) // 32)):
        down = np.empty(columns, image.dtype)
        for i in range(np.int64(band) * 32, min(np.int64(band) * 32 + 32, len(out))):
            a, b, c, d, e, row = image[i], image[i + 1], image[i + 2], image[i + 3], image[i + 4], out[i]
            for j in range(columns):
                down[j] = _binomial(a[j], b[j], c[j], d[j], e[j])
            for j in range(columns - 4):
                blurred = _binomial(down[j], down[j + 1], down[j + 2], down[j + 3], down[j + 4])
                row[j] = min(max(real(2.5) * c[j + 2] - real(1.5) * blurred, real(0)), real(1))
    return out


def epidemics(contact, recovery, steps):
    """A block at a time, so that the points are in vectors and stay in the cache."""
    real, size = contact.dtype.type, 512
    all_healthy, all_peaks = np.full_like(contact, 0.99), np.full_like(contact, 0.01)
    for block in prange(-(-len(contact) // size)):
        part = slice(block * size, (block + 1) * size)
        healthy, peak, spread, cure = all_healthy[part], all_peaks[part], contact[part], recovery[part]
        sick = peak.copy()
        for _ in range(steps):
            for j in range(len(sick)):
                caught = spread[j] * healthy[j] * sick[j]
                healthy[j] -= real(0.5) * caught
                sick[j] += real(0.5) * (caught - cure[j] * sick[j])
                peak[j] = max(peak[j], sick[j])
    return all_healthy, all_peaks


@helper
def _light(pixels, i):
    real = pixels.dtype.type
    return real(0.2126) * pixels[i, 0] + real(0.7152) * pixels[i, 1] + real(0.0722) * pixels[i, 2]


def tone_map(image):
    pixels, real, total = image.reshape(-1, 3), image.dtype.type, 0.0
    out = np.empty_like(pixels)
    for i in prange(len(pixels)):
        total += np.log(_light(pixels, i))
    exposure = real(0.18 / np.exp(total / len(pixels)))
    for i in prange(len(pixels)):
        scale = exposure / (real(1) + exposure * _light(pixels, i))
        for k in range(3):
            out[i, k] = (pixels[i, k] * scale) ** real(1 / 2.2)
    return out.reshape(image.shape)


def cosine_scores(documents, query):
    out, real = np.empty(len(documents), query.dtype), query.dtype.type
    length = real(0)
    for value in query:
        length += value * value
    for i in prange(len(documents)):
        product, squares = real(0), real(0)
        for j in range(len(query)):
            product += documents[i, j] * query[j]
            squares += documents[i, j] * documents[i, j]
        out[i] = product / np.sqrt(squares * length)
    return out


def autocovariance(x, lags):
    """All lags of a block while it is in the cache."""
    real, blocks = x.dtype.type, -(-len(x) // _BLOCK)
    sums, totals = np.zeros((blocks, lags)), np.empty(blocks)
    for block in prange(blocks):
        totals[block] = _dot(x[block * _BLOCK : (block + 1) * _BLOCK], None)
    mean = real(_dot(totals, None) / len(x))
    for block in prange(blocks):
        centred = x[block * _BLOCK : (block + 1) * _BLOCK + lags].copy()
        for j in range(len(centred)):
            centred[j] -= mean
        for lag in range(lags):
            sums[block, lag] = _dot(centred[lag : lag + _BLOCK], centred)
    out = np.empty(lags, x.dtype)
    for lag in range(lags):
        out[lag] = _dot(sums[:, lag], None) / (len(x) - lag)
    return out


@numba.njit(**OPTIONS)
def _dot(x, y):
    total = x.dtype.type(0)
    for j in range(len(x)):
        total += x[j] if y is None else x[j] * y[j]
    return total


def push_particles(position, velocity, field):
    moved, faster, real = np.empty_like(position), np.empty_like(velocity), position.dtype.type
    for i in prange(len(position)):
        cell, share = np.uint32(position[i]), position[i] - np.floor(position[i])
        faster[i] = velocity[i] + real(0.1) * ((real(1) - share) * field[cell] + share * field[cell + 1])
        moved[i] = position[i] + real(0.1) * faster[i]
    return moved, faster


def downside_risk(prices):
    risk, worst, real = (
        np.empty(len(prices), prices.dtype),
        np.empty(len(prices), prices.dtype),
        prices.dtype.type,
    )
    for i in prange(len(prices)):
        squares, largest = real(0), real(0)
        for j in range(prices.shape[1] - 1):
            change = np.log(prices[i, j + 1] / prices[i, j])
            squares += min(change, real(0)) ** 2
            largest = max(largest, abs(change))
        risk[i], worst[i] = np.sqrt(squares / real(prices.shape[1] - 1)), largest
    return risk, worst
