"""The machine's limits. The best rate of any contender on these is what the floors are made from."""

from .catalogue import workload

SIZES = {"tiny": (2003,), "cache": (100_003,), "large": (32_000_003,), "gpu": (268_435_456,)}


@workload(lambda data, n: (data(n), data(n)), lambda n: n, **SIZES, dtypes=("float32",))
def probe_update(x, y):
    y += x
    return y


@workload(lambda data, n: (data(n, low=0),), lambda n: n, **SIZES, dtypes=("float32",), slack=50)
def probe_read(x):
    return x.sum()


@workload(
    lambda data, n: (data(n, n), data(n, n)),
    lambda n: 2 * n**3,
    tiny=(16,),
    cache=(256,),
    large=(1536,),
    gpu=(4096,),
    grows=None,
)
def probe_arithmetic(a, b):
    return a @ b
