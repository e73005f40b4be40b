"""Python loops that carry a dependence. The interpreter's speed limits the sizes of the scalar ones."""

import numpy as np

from .catalogue import workload


def positive_definite(data, n):
    a = data(n, n)
    return (a + a.T + 4 * n**0.5 * np.eye(n, dtype=a.dtype),)


@workload(
    positive_definite, lambda n: n**3 // 3, tiny=(9,), cache=(203,), large=(1823,), gpu=(3109,), grows=None
)
def cholesky(a):
    lower = np.zeros_like(a)
    for j in range(a.shape[0]):
        lower[j, j] = np.sqrt(a[j, j] - lower[j, :j] @ lower[j, :j])
        lower[j + 1 :, j] = (a[j + 1 :, j] - lower[j + 1 :, :j] @ lower[j, :j]) / lower[j, j]
    return lower


@workload(
    lambda data, n, count: (data(n, count), data(n, count, low=3, high=4), data(n, count), data(n, count)),
    lambda n, count: 8 * n * count,
    tiny=(11, 7),
    cache=(211, 203),
    large=(1009, 5003),
    gpu=(257, 100_003),
)
def tridiagonal(below, diagonal, above, right):
    """Thomas's algorithm, on one system in each column."""
    factor, x = np.empty_like(above), np.empty_like(right)
    factor[0], x[0] = above[0] / diagonal[0], right[0] / diagonal[0]
    for i in range(1, len(x)):
        pivot = diagonal[i] - below[i] * factor[i - 1]
        factor[i] = above[i] / pivot
        x[i] = (right[i] - below[i] * x[i - 1]) / pivot
    for i in range(len(x) - 2, -1, -1):
        x[i] -= factor[i] * x[i + 1]
    return x


@workload(
    lambda data, rows, columns: (data.integers(rows, high=4), data.integers(columns, high=4)),
    lambda rows, columns: 6 * rows * columns,
    tiny=(9, 11),
    cache=(211, 199),
    large=(1009, 1103),
    gpu=(1009, 1103),
    dtypes=("int32",),
)
def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    table[:, 0], table[0, :] = np.arange(len(a) + 1), np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table


@workload(
    lambda data, n: (data.integers(n, high=256, dtype="uint8"),),
    lambda n: 33 * n,
    tiny=(101,),
    cache=(20_011,),
    large=(1_000_003,),
    gpu=(100_003,),
    dtypes=("uint8",),
)
def crc32(message):
    crc = 0xFFFFFFFF
    for byte in message:
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ 0xEDB88320 if crc & 1 else crc >> 1
    return crc ^ 0xFFFFFFFF


@workload(
    lambda data, rows, columns, limit: (np.sort(data(columns, low=-2, high=0.6)), np.sort(data(rows)), limit),
    # About a third of the point-steps come before the point's escape.
    lambda rows, columns, limit: 3 * rows * columns * limit,
    tiny=(9, 11, 10),
    cache=(151, 211, 40),
    large=(1009, 1201, 60),
    gpu=(4001, 4099, 60),
    outliers=0.011,
)
def mandelbrot(x, y, limit):
    c = x[None, :] + 1j * y[:, None]
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, np.int32)
    for _ in range(limit):
        inside = z.real**2 + z.imag**2 <= 4
        z[inside] = z[inside] ** 2 + c[inside]
        counts[inside] += 1
    return counts
