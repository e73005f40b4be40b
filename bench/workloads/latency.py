"""A call that is nearly all overhead."""

from .catalogue import workload


@workload(lambda data, n: (data(n), data(n)), lambda n: 3 * n, tiny=(100,), dtypes=("float64",))
def call_on_100(x, y):
    return 2 * x * y + 1
