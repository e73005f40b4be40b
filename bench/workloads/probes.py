"""The machine's limits. The best rate of any contender on these is what the floors are made from."""

from .catalogue import workload

SIZES = {"cache": (100_003,), "large": (32_000_003,), "gpu": (134_217_728,)}


@workload(lambda data, n: (data(n), data(n)), lambda n: n, **SIZES, dtypes=("float32",), in_place=1)
def probe_update(x, y):
    x += y
    return x


@workload(lambda data, n: (data(n, low=0),), lambda n: n, **SIZES, dtypes=("float32",), slack=50)
def probe_read(x):
    return x.sum()


@workload(
    lambda data, n: (data(n, n), data(n, n)),
    lambda n: 2 * n**3,
    cache=(256,),
    large=(1536,),
    gpu=(4096,),
    grows=None,
)
def probe_arithmetic(a, b):
    return a @ b
