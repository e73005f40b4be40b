"""Small programs that between them reach every GPU schedule, on a device with few compute units."""

import contextlib
import dataclasses
from collections.abc import Callable
from unittest import mock

import numpy as np

import jitcore
from jitcore.schedule.gpu.products import tiling

from .. import kernels
from ..support import check, noise


@dataclasses.dataclass(frozen=True)
class Case:
    """`marks` are words that its kernels' sources have to contain, which shows that it took the intended
    path."""

    function: Callable
    arguments: Callable
    marks: str
    exact: bool = True
    features: tuple = ()
    units: int = 2

    @contextlib.contextmanager
    def settings(self):
        """Makes what only pays on large arrays worth using on any."""
        cycles = tiling._cycles

        def biased(product, option, target):
            return cycles(product, option, target) * (1000 if option.method is tiling.Method.SCALAR else 1)

        with (
            mock.patch.multiple(tiling, _TENSOR_TERMS=0, _cycles=biased),
            mock.patch("jitcore.schedule.gpu.pivots._LEAST_WORK", 1 << 14),
            mock.patch("jitcore.schedule.gpu.products.large._LEAST_SIDE", 40),
            mock.patch("jitcore.schedule.gpu.sorts._FEW_PAIRS", 0),
            mock.patch("jitcore.schedule.gpu.stencils.program._PIPELINE_POINTS", 0),
        ):
            yield

    def check(self, backend):
        """Returns the marks that are missing."""
        original = backend.target
        features = {name: name in self.features for name in (*ORDERED, *TENSOR)}
        room = min(original.local_bytes, 48 << 10)
        backend.target = dataclasses.replace(original, compute_units=self.units, local_bytes=room, **features)
        try:
            listings = (
                jitcore.jit(self.function, backend="opencl", strict=True).explain(*self.arguments()).listings
            )
            source = "".join(listing.source + " ".join(listing.options) for listing in listings)
            missing = [mark for mark in self.marks.split() if mark not in source]
            check(self.function, *self.arguments(), backend="opencl", exact=self.exact)
            return missing
        finally:
            backend.target = original


def whole(*shape, dtype="f4", seed=0, low=-3, high=4):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def slots(count, size, dtype="i4"):
    return whole(count, dtype=dtype, seed=5, low=-size, high=size)


def factors(rows, depth, columns, dtype="f4", orders="CC"):
    return lambda: (
        whole(rows, depth, dtype=dtype).copy(orders[0]),
        whole(depth, columns, dtype=dtype, seed=1).copy(orders[1]),
    )


def product(a, b):
    return a @ b


def distances(a, b):
    return np.abs(a[:, None] - b[None]).sum(axis=-1)


def nearest(points, centres):
    return ((points[:, None] - centres[None]) ** 2).sum(axis=-1).argmin(axis=1)


def at(ufunc):
    def update(table, indices, values):
        ufunc.at(table, indices, values)

    return update


def put(table, indices, values):
    table[indices] = values


def special_sums():
    values = noise(300, dtype="f4") * np.float32(1e-42)
    indices = np.arange(300) % 150
    values[:6], values[150:156] = (
        [np.inf, np.inf, -np.inf, np.nan, -0.0, 3e38],
        [1, -np.inf, 2, 1, -0.0, -1e38],
    )
    return np.full(160, -0.0, "f4"), indices, values


def many_sums():
    """Each element's terms are alike in size, from the least float32 to the greatest, so its sum is exact."""
    table, indices, values = np.full(2100, -0.0, "f4"), slots(21_001, 2090) % 2090, whole(21_001, high=99)
    values = np.ldexp(values, indices % 265 - 149)
    indices[:9] = 2090, 2091, 2091, 2092, 2093, 2094, 2095, 2096, 2096
    values[:9] = np.inf, np.inf, -np.inf, np.nan, -0.0, 0.0, -np.inf, 2, -2
    return table, indices, values


def positive_prefix(x):
    total, out = x.dtype.type(0.5), np.empty_like(x)
    for i in range(len(x)):
        total += x[i]
        out[i] = total
    return out, total


def centred(x):
    shifted = x - x.max(axis=1, keepdims=True)
    return shifted * shifted.sum(axis=1, keepdims=True)


def causal_attention(query, key, value):
    scores = query @ key.swapaxes(-1, -2) / 3
    is_seen = np.arange(scores.shape[-1]) >= np.arange(scores.shape[-2])[:, None]
    return kernels.softmax(np.where(is_seen, scores, -np.inf)) @ value + 1


def heads():
    query, key, value = (noise(*shape, dtype="f4", seed=shape[1]) for shape in ((67, 13), (70, 14), (70, 20)))
    query[3, 2], query[9, 0], query[20] = np.inf, np.nan, query[20] * 2.0**110
    return query, key[:, 1:], value


def escape(x, limit):
    z, counts = np.zeros_like(x), np.zeros(x.shape, "i4")
    for _ in range(limit):
        inside = z * z <= 4
        z[inside] = z[inside] ** 2 + x[inside]
        counts[inside] += 1
    return counts


def not_finite_factors(rows=64, depth=32, columns=128):
    a, b = factors(rows, depth, columns)()
    a[3, 5], a[7, 0], b[2, 9] = np.inf, 2.0**120, np.nan
    a[7, 1:] = 0
    return a, b


def heat(u, source, steps):
    for step in range(steps):
        u[1:-1] += 0.25 * (u[:-2] - 2 * u[1:-1] + u[2:]) + source[step]


def relax(u, weights, steps):
    for _ in range(steps):
        u[1:-1, 2:] = 0.25 * (u[:-2, 2:] + u[2:, 1:-1] + u[1:-1, :-2]) * weights[:, None]
        u[:, 0], u[-1] = u[:, 1], 1


def waves(across, down, height):
    for _ in range(5):
        down[1:-1] -= 0.5 * (height[1:] - height[:-1])
        across[:, 1:-1] -= 0.5 * (height[:, 1:] - height[:, :-1])
        height -= 0.7 * (across[:, 1:] - across[:, :-1] + down[1:] - down[:-1])


def diffuse(u):
    for _ in range(4):
        inner = u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1] + u[1:-1, 1:-1, 2:]
        u = u.copy()
        u[1:-1, 1:-1, 1:-1] = inner - u[1:-1, 1:-1, 1:-1]
    return u


def corners(image):
    slope = np.sqrt(np.abs(image[:, 2:] - image[:, :-2]))
    rows = slope[:-2] * slope[1:-1] / (1 + slope[2:])
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:], rows


def sweep(x, factors):
    for i in range(len(x) - 2, -1, -1):
        x[i] -= factors[i] * x[i + 1]


def there_and_back(x):
    ahead, back = np.empty_like(x), np.empty_like(x)
    ahead[0], back[-1] = x[0], x[-1]
    for i in range(1, len(x)):
        ahead[i] = np.sin(np.sin(np.sin(np.sin(np.sin(np.sin(x[i] / 4 - ahead[i - 1] / 2))))))
    for i in range(len(x) - 2, -1, -1):
        back[i] = ahead[i] * back[i + 1] / 9 + 1
    return back


def first_columns(a):
    lower = a / 99
    for j in range(len(a) - 130, len(a) - 127):
        lower[j, j] = np.sqrt(a[j, j] + lower[j, :j] @ lower[j, :j])
        lower[j + 1 :, j] = (a[j + 1 :, j] - lower[j + 1 :, :j] @ lower[j, :j]) / lower[j, j]
    return lower


def seidel(u):
    for i in range(1, len(u) - 1):
        for j in range(1, u.shape[1] - 1):
            u[i, j] = (u[i - 1, j + 1] + u[i, j - 1] + u[i + 1, j - 1] + u[i, j + 1]) / 4


def shifted_products(images, weights):
    total = np.ones((len(images) - 2, weights.shape[2]), images.dtype)
    for i in range(3):
        total += images[i : i + len(total)] @ weights[i]
    return total


def unruly(*shape, dtype="f4"):
    values = (noise(*shape) ** 9).astype(dtype)
    values.flat[:600:100] = np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0
    return values


def stable_sort(x):
    return np.sort(x, axis=0, stable=True)


def offset_columns():
    values = noise(2100, 33, dtype="f4") + np.float32(30)
    values[0, 0], values[5, 1], values[0, 2], values[:, 3] = np.inf, np.nan, 1e3, 2
    return (values,)


ORDERED, TENSOR = ("orders_groups",), ("tensor_cores",)
CASES = {
    "steps_1d": Case(heat, lambda: (noise(20_001, dtype="f4"), noise(7, dtype="f4"), 7), "stencil"),
    "steps_2d": Case(relax, lambda: (noise(150, 170), noise(148, seed=1), 5), "stencil"),
    "coupled_fields": Case(waves, lambda: (whole(70, 91), whole(71, 90), whole(70, 90, seed=1)), "stencil"),
    "steps_3d": Case(diffuse, lambda: (whole(20, 21, 40, dtype="i4"),), "stencil"),
    "pipeline": Case(corners, lambda: (noise(101, 203, dtype="f4"),), "stencil"),
    "sweep": Case(sweep, lambda: (noise(11, 3001), noise(11, 3001, seed=1)), "pointwise ahead_"),
    "scratch": Case(there_and_back, lambda: (noise(140, 300),), "pointwise GROUPS", exact=False),
    "settling": Case(escape, lambda: (noise(901), 19), "while"),
    "fronts": Case(seidel, lambda: (noise(30, 47),), "front_"),
    "shifted_products": Case(shifted_products, lambda: (whole(40, 20), whole(3, 20, 24)), "SIZE_K=60"),
    "variance": Case(lambda x: x.var(axis=0), offset_columns, "squares", exact=False),
    "whole_variance": Case(np.std, lambda: (noise(70_001, dtype="f4") + 9,), "squares", exact=False),
    "packed_rows": Case(centred, lambda: (whole(301, 60),), "TEAM_SIZE"),
    "ranks": Case(stable_sort, lambda: (unruly(170, 9, dtype="f2"),), "rank_"),
    "radix": Case(stable_sort, lambda: (unruly(2001),), "sort("),
    "positions": Case(
        lambda x: x.argsort(0, stable=True), lambda: (whole(2001, 2, dtype="i2") * 99,), "sort("
    ),
    "wide_radix": Case(stable_sort, lambda: (unruly(801, dtype="f8"),), "sort("),
    "vectors": Case(lambda x, y: x * y + 1, lambda: (whole(9003), whole(9003)), "VEC_SIZE=4"),
    "batches": Case(lambda x: x[1:, 1:] - x[:-1, :-1], lambda: (whole(100, 131),), "loaded_"),
    "records": Case(lambda x: x[:, ::-1] * x.sum(1, keepdims=True), lambda: (whole(2001, 3),), "x_lanes"),
    "long_records": Case(lambda x: x / x.sum(1, keepdims=True), lambda: (whole(4099, 6, low=1),), "records"),
    "all_pairs": Case(lambda x: np.abs(x[:, None] - x[:70]).sum(1), lambda: (whole(1031),), "pointwise"),
    "complex": Case(lambda x: x * x, lambda: (whole(4001, dtype="c8") * 1j,), "x_lanes"),
    "gather": Case(lambda x, i: x[i], lambda: (whole(50), slots(7001, 50)), "pointwise status"),
    "shared_loads": Case(nearest, lambda: (whole(3101, 3), whole(9, 3, seed=1)), "pointwise"),
    "transpose": Case(lambda x, y: x.T + y, lambda: (whole(250, 270), whole(270, 250)), "transpose"),
    "rows": Case(kernels.softmax, lambda: (noise(9, 600, dtype="f4"),), "rows", exact=False),
    "odd_rows": Case(centred, lambda: (whole(9, 1003),), "rows loaded_"),
    "argmax": Case(lambda x: x.argmax(axis=1), lambda: (whole(9, 2101),), "rows"),
    "long_sum": Case(lambda x: x.sum(), lambda: (whole(70_001),), "rows serial"),
    "columns": Case(lambda x: x.sum(axis=0), lambda: (whole(3000, 33),), "partials"),
    "sparse": Case(kernels.csr_product, lambda: kernels.sparse_arguments(200, "f8"), "status", exact=False),
    "serial": Case(kernels.cholesky, lambda: kernels.positive_definite(12, "f8"), "serial", exact=False),
    "pivots": Case(first_columns, lambda: kernels.positive_definite(230, "f8"), "pivot_", exact=False),
    "product": Case(product, factors(64, 48, 72), "contraction"),
    "after_a_check": Case(
        lambda x, i, w: x[i] @ w.T, lambda: (whole(50, 12), slots(10, 50), whole(56, 12, seed=1)), "status"
    ),
    "odd_product": Case(product, factors(37, 45, 51, orders="FF"), "contraction"),
    "deep_product": Case(product, factors(5, 2100, 9, "f8"), "contraction"),
    "byte_product": Case(
        lambda a, b: a.astype("i4") @ b.astype("i4"), factors(40, 32, 24, "i1"), "contraction"
    ),
    "distances": Case(distances, lambda: (whole(41, 19), whole(53, 19, seed=1)), "contraction"),
    "short_scan": Case(np.cumsum, lambda: (whole(700),), "serial"),
    "scan": Case(positive_prefix, lambda: (whole(10_001, dtype="f8"),), "scan carries"),
    "row_scans": Case(lambda x: np.maximum.accumulate(x, axis=1), lambda: (whole(9, 301, high=99),), "scan"),
    "column_scans": Case(lambda x: np.cumsum(x, axis=0), lambda: (whole(500, 40),), "carries"),
    "compaction": Case(lambda x: x[x > 0], lambda: (whole(20_003),), "scan"),
    "histogram": Case(lambda x: np.histogram(x, 7, (-2, 2))[0], lambda: (noise(9001),), "tally"),
    "integer_sums": Case(
        at(np.add), lambda: (whole(90, dtype="i8"), slots(500, 90), whole(500, dtype="i8")), "atom_add"
    ),
    "byte_minima": Case(
        at(np.minimum), lambda: (whole(90, dtype="u1"), slots(99, 90), whole(99, dtype="u1")), "atomic_min"
    ),
    "float_maxima": Case(at(np.maximum), lambda: (noise(90), slots(99, 90), noise(99, seed=1)), "atom_max"),
    "float_sums": Case(
        at(np.add), lambda: (whole(90, dtype="f8"), slots(5000, 90), whole(5000, dtype="f8")), "tally limbs"
    ),
    "special_sums": Case(at(np.add), special_sums, "limbs"),
    "exact_sums": Case(at(np.add), many_sums, "marks"),
    "overwrites": Case(put, lambda: (whole(90), slots(500, 90), noise(500, dtype="f4")), "owners"),
    "few_overwrites": Case(
        put, lambda: (whole(900, dtype="c8"), slots(99, 20), noise(99).astype("c8")), "owners atomic_and"
    ),
}
# These rest on more than OpenCL promises.
NVIDIA_CASES = {
    "chained_scan": Case(positive_prefix, lambda: (whole(10_001, dtype="f8"),), "mailbox", features=ORDERED),
    "chained_rows": Case(
        lambda x: np.cumsum(x, axis=1), lambda: (whole(2, 17_001),), "mailbox", features=ORDERED
    ),
    "long_rows": Case(centred, lambda: (whole(10, 8300, dtype="f8"),), "mailbox", features=ORDERED, units=10),
    "split": Case(product, factors(64, 32, 128), "MULTIPLY_BF16", features=TENSOR),
    "odd_split": Case(product, factors(61, 37, 67, orders="FF"), "MULTIPLY_BF16", features=TENSOR),
    "not_finite": Case(product, not_finite_factors, "MULTIPLY_BF16", features=TENSOR),
    "half": Case(product, factors(64, 64, 128, "f2", "FC"), "MULTIPLY_F16", features=TENSOR),
    "attention": Case(causal_attention, heads, "SWAP_LANES", exact=False, features=TENSOR),
    "packed": Case(
        product, lambda: not_finite_factors(41, 41, 43), "MULTIPLY_BF16 packed", features=TENSOR, units=1
    ),
    "double": Case(product, factors(61, 36, 67, "f8"), "MULTIPLY_F64", features=TENSOR),
}
