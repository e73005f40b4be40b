"""Where CuPy has something better than NumPy's spelling."""

import cupy
import cupyx.scipy.sparse

UNSUITED = dict.fromkeys(("edit_distance", "crc32"), "it would launch a kernel for every scalar operation")
FUSED = {"gelu", "black_scholes", "haversine"}

_escape = cupy.ElementwiseKernel(
    "T x, T y, int32 limit",
    "int32 count",
    """
    T re = 0, im = 0;
    int steps = 0;
    for (; steps < limit && re * re + im * im <= 4; steps++) {
        T next = re * re - im * im + x;
        im = 2 * re * im + y;
        re = next;
    }
    count = steps;
    """,
    "escape",
)


def mandelbrot(x, y, limit):
    return _escape(x[None, :], y[:, None], cupy.int32(limit))


def csr_matvec(starts, columns, values, x):
    matrix = cupyx.scipy.sparse.csr_matrix((values, columns, starts), (len(starts) - 1, len(x)))
    matrix.has_canonical_format = True  # or it would sort each row first, which the product does not need
    return matrix @ x
