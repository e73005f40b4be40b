"""Addresses and result sizes that depend on the data."""

import numpy as np

from .catalogue import workload


def sparse_system(data, rows, mean):
    starts = np.cumsum([0, *data.integers(rows, high=2 * mean + 1)], dtype=np.int32)
    return starts, data.integers(starts[-1], high=rows), data(starts[-1]), data(rows)


@workload(
    sparse_system,
    lambda rows, mean: 2 * rows * mean,
    tiny=(13, 5),
    cache=(3001, 23),
    large=(200_003, 63),
    gpu=(1_000_003, 63),
)
def csr_matvec(starts, columns, values, x):
    y = np.empty(len(starts) - 1, x.dtype)
    for i in range(len(y)):
        row = slice(starts[i], starts[i + 1])
        y[i] = values[row] @ x[columns[row]]
    return y


@workload(
    lambda data, n, bins: (data(n), bins),
    lambda n, bins: 4 * n,
    tiny=(101, 8),
    cache=(100_003, 256),
    large=(25_000_009, 256),
    gpu=(125_000_003, 256),
)
def histogram(x, bins):
    return np.histogram(x, bins, range=(-1.0, 1.0))[0]


@workload(
    lambda data, n, slots: (data.integers(n, high=slots), data(n), slots),
    lambda n, slots: n,
    tiny=(101, 13),
    cache=(100_003, 1009),
    large=(12_600_007, 100_003),
    gpu=(67_108_879, 1_000_003),
)
def scatter_add(indices, values, slots):
    totals = np.zeros(slots, values.dtype)
    np.add.at(totals, indices, values)
    return totals


@workload(
    lambda data, n: (data(n), data(n)),
    lambda n: 2 * n,
    tiny=(101,),
    cache=(100_003,),
    large=(10_000_019,),
    gpu=(50_000_017,),
)
def masked_select(x, y):
    return 2 * x[y > 0]


@workload(
    lambda data, n, entries: (data(entries), data.integers(n, high=entries), data(n)),
    lambda n, entries: n,
    tiny=(101, 37),
    cache=(100_003, 10_007),
    large=(8_400_017, 1_000_003),
    gpu=(42_000_017, 4_000_037),
)
def gather(table, indices, weights):
    return table[indices] * weights


@workload(
    lambda data, n: (data(n),),
    lambda n: n * n.bit_length(),
    tiny=(101,),
    cache=(100_003,),
    large=(12_600_007,),
    gpu=(67_108_879,),
)
def sort(x):
    return np.sort(x)
