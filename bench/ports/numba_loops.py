"""The contractions, Python loops and irregular workloads. Products of any size go to BLAS, as `@` does."""

import numpy as np
from numba import prange

from .numba_arrays import PARTS, helper, softmax_row


def matmul(a, b):
    return a @ b


probe_arithmetic = matmul


def matmul_batched(a, b):
    out, n = np.empty_like(a), a.shape[1]
    for item in prange(len(a)):
        for i in range(n):
            for j in range(n):
                total = a.dtype.type(0)
                for k in range(n):
                    total += a[item, i, k] * b[item, k, j]
                out[item, i, j] = total
    return out


def matvec_chain(a, x, y):
    """One pass over the matrix."""
    rows, columns = a.shape
    first, second = np.zeros((PARTS, columns), a.dtype), np.zeros((PARTS, columns), a.dtype)
    for part in prange(PARTS):
        p, q = first[part], second[part]
        for i in range(np.int64(part) * rows // PARTS, (np.int64(part) + 1) * rows // PARTS):
            row, total, weight = a[i], a.dtype.type(0), y[i]
            for j in range(columns):
                total += row[j] * x[j]
            for j in range(columns):
                p[j] += total * row[j]
                q[j] += weight * row[j]
    return first.sum(axis=0), second.sum(axis=0)


@helper
def dense(x, weights, bias, lowest):
    out = x @ weights
    for i in range(len(out)):
        for j in range(len(bias)):
            out[i, j] = max(out[i, j] + bias[j], x.dtype.type(lowest))
    return out


def mlp(x, w1, b1, w2, b2, w3, b3):
    return dense(dense(dense(x, w1, b1, 0.0), w2, b2, 0.0), w3, b3, -np.inf)


def attention(query, key, value):
    out, scale = np.empty_like(query), query.dtype.type(query.shape[2] ** -0.5)
    for head in range(len(query)):
        scores = (query[head] * scale) @ key[head].T
        for i in prange(len(scores)):
            softmax_row(scores[i], scores[i])
        np.dot(scores, value[head], out[head])
    return out


def convolution(images, weights):
    """Each image's patches are laid out as a matrix, for one product."""
    size, _, channels, outputs = weights.shape
    height, width, run = images.shape[1] - size + 1, images.shape[2] - size + 1, size * channels
    out = np.empty((len(images), height * width, outputs), images.dtype)
    patches = np.empty((height * width, size * run), images.dtype)
    for image in range(len(images)):
        for y in range(height):
            for i in range(size):
                row = images[image, y + i].reshape(-1)
                for x in range(width):
                    source, target = row[x * channels :], patches[y * width + x, i * run :]
                    for k in range(run):
                        target[k] = source[k]
        np.dot(patches, weights.reshape(-1, outputs), out[image])
    return out.reshape(len(images), height, width, outputs)


def einsum(x, y):
    a, c, b, d = x.shape
    left, right = x.transpose(0, 2, 1, 3).copy(), y.transpose(2, 0, 1).copy()
    return (left.reshape(a * b, c * d) @ right.reshape(c * d, -1)).reshape(a, b, -1)


@helper
def inner(x, y, length):
    total = x.dtype.type(0)
    for k in range(length):
        total += x[k] * y[k]
    return total


def cholesky(a):
    lower = np.zeros_like(a)
    for j in range(len(a)):
        row = lower[j]
        pivot = np.sqrt(a[j, j] - inner(row, row, j))
        row[j] = pivot
        for i in prange(j + 1, len(a)):
            lower[i, j] = (a[i, j] - inner(lower[i], row, j)) / pivot
    return lower


def tridiagonal(below, diagonal, above, right):
    factor, x = np.empty_like(above), np.empty_like(right)
    n, count = x.shape
    for part in prange(PARTS):
        start, stop = np.int64(part) * count // PARTS, (np.int64(part) + 1) * count // PARTS
        for j in range(start, stop):
            factor[0, j], x[0, j] = above[0, j] / diagonal[0, j], right[0, j] / diagonal[0, j]
        # Unsigned indices spare Numba the test for negative ones, which would keep these loops scalar.
        for i in range(1, n):
            for j in range(np.uint64(start), np.uint64(stop)):
                pivot = diagonal[i, j] - below[i, j] * factor[i - 1, j]
                factor[i, j] = above[i, j] / pivot
                x[i, j] = (right[i, j] - below[i, j] * x[i - 1, j]) / pivot
        for i in range(n - 2, -1, -1):
            for j in range(np.uint64(start), np.uint64(stop)):
                x[i, j] -= factor[i, j] * x[i + 1, j]
    return x


def edit_distance(a, b):
    table = np.empty((len(a) + 1, len(b) + 1), np.int32)
    table[:, 0], table[0, :] = np.arange(len(a) + 1), np.arange(len(b) + 1)
    for i in range(len(a)):
        left = i + 1
        for j in range(len(b)):
            left = min(min(table[i, j + 1] + 1, table[i, j] + (a[i] != b[j])), left + 1)
            table[i + 1, j + 1] = left
    return table


def crc32(message):
    crc = 0xFFFFFFFF
    for byte in message:
        crc ^= np.int64(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ 0xEDB88320 if crc & 1 else crc >> 1
    return crc ^ 0xFFFFFFFF


def mandelbrot(x, y, limit):
    counts = np.empty((len(y), len(x)), np.int32)
    # Rows are dealt out in turn, since those in the middle take the longest.
    for part in prange(PARTS):
        for i in range(np.int64(part), len(y), PARTS):
            for j in range(len(x)):
                re, im, count = x.dtype.type(0), x.dtype.type(0), 0
                while count < limit and re * re + im * im <= 4:
                    re, im, count = re * re - im * im + x[j], (re + re) * im + y[i], count + 1
                counts[i, j] = count
    return counts


def csr_matvec(starts, columns, values, x):
    y = np.empty(len(starts) - 1, x.dtype)
    for i in prange(len(y)):
        total = x.dtype.type(0)
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            total += values[k] * x[np.uint32(columns[k])]
        y[i] = total
    return y


def histogram(x, bins):
    counts, one, scale = np.zeros((PARTS, bins), np.int64), x.dtype.type(1), x.dtype.type(bins / 2)
    for part in prange(PARTS):
        own = counts[part]
        for value in x[part * len(x) // PARTS : (part + 1) * len(x) // PARTS]:
            if -one <= value <= one:
                own[min(int((value + one) * scale), bins - 1)] += 1
    return counts.sum(axis=0)


def scatter_add(indices, values, slots):
    totals = np.zeros((PARTS, slots), values.dtype)
    for part in prange(PARTS):
        own = totals[part]
        for i in range(np.uint64(part * len(values) // PARTS), np.uint64((part + 1) * len(values) // PARTS)):
            own[indices[i]] += values[i]
    for part in range(1, PARTS):
        for slot in range(slots):
            totals[0, slot] += totals[part, slot]
    return totals[0]


def masked_select(x, y):
    """Without a branch: every element is stored, and only a chosen one moves the position on."""
    out, count = np.empty(len(x) + 1, x.dtype), 0
    for i in range(len(x)):
        out[count] = x[i] + x[i]
        count += y[i] > 0
    return out[:count]


def gather(table, indices, weights):
    out = np.empty_like(weights)
    for i in prange(len(out)):
        out[i] = table[indices[i]] * weights[i]
    return out


def sort(x):
    return np.sort(x)
