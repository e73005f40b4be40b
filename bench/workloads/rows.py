"""Reductions and scans, alone and feeding pointwise work on the same rows."""

import numpy as np

from .catalogue import workload

# Rows of 10, 1,000 and 100,000 elements. The tiny cases are shorter, or they would not be tiny.
ROWS = {
    "short": {"tiny": (11, 10), "cache": (10_007, 10), "large": (1_260_001, 10), "gpu": (6_700_001, 10)},
    "medium": {"tiny": (3, 100), "cache": (101, 1000), "large": (12_601, 1000), "gpu": (67_003, 1000)},
    "long": {"tiny": (1, 1000), "cache": (3, 100_000), "large": (127, 100_000), "gpu": (671, 100_000)},
}


def softmax(x):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x, gain, bias):
    mean = x.mean(axis=-1, keepdims=True)
    variance = x.var(axis=-1, keepdims=True)
    return (x - mean) / np.sqrt(variance + 1e-5) * gain + bias


for length, sizes in ROWS.items():
    workload(
        lambda data, rows, columns: (data(rows, columns, low=-4, high=4),),
        lambda rows, columns: 14 * rows * columns,
        name=f"softmax_{length}",
        **sizes,
    )(softmax)
    workload(
        lambda data, rows, columns: (data(rows, columns), data(columns), data(columns)),
        lambda rows, columns: 7 * rows * columns,
        name=f"layer_norm_{length}",
        **sizes,
    )(layer_norm)


@workload(
    lambda data, rows, columns: (data(rows, columns),),
    lambda rows, columns: 4 * rows * columns,
    tiny=(13, 9),
    cache=(1009, 127),
    large=(200_003, 127),
    gpu=(1_048_573, 127),
    slack=50,
)
def column_variance(x):
    return x.var(axis=0)


@workload(
    lambda data, rows, columns: (data(rows, columns),),
    lambda rows, columns: rows * columns,
    tiny=(7, 19),
    cache=(211, 1003),
    large=(25_013, 1003),
    gpu=(131_071, 1003),
)
def row_argmax(x):
    return np.argmax(x, axis=1)


@workload(
    lambda data, n: (data(n, low=0), data(n, low=0)),
    lambda n: 2 * n,
    tiny=(101,),
    cache=(100_003,),
    large=(12_600_007,),
    gpu=(67_108_879,),
    slack=50,
)
def dot(x, y):
    return np.dot(x, y)


@workload(
    lambda data, n: (data(n),),
    lambda n: n,
    tiny=(101,),
    cache=(100_003,),
    large=(12_600_007,),
    gpu=(67_108_879,),
    slack=50,
)
def cumsum(x):
    return np.cumsum(x, axis=0)
