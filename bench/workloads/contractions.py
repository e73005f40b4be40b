"""Matrix products, and what is built from them."""

import numpy as np

from .catalogue import workload
from .rows import softmax


def factors(data, rows, depth, columns):
    return data(rows, depth), data(depth, columns)


def product_operations(rows, depth, columns):
    return 2 * rows * depth * columns


@workload(
    factors,
    product_operations,
    name="matmul_skinny",
    tiny=(37, 5, 3),
    cache=(4001, 61, 13),
    large=(350_003, 61, 13),
    gpu=(2_000_003, 61, 13),
)
@workload(
    factors,
    product_operations,
    name="matmul_square",
    tiny=(11, 11, 11),
    cache=(251, 251, 251),
    large=(1201, 1201, 1201),
    gpu=(4096, 4096, 4096),
)
def matmul(a, b):
    return a @ b


@workload(
    lambda data, count, n: (data(count, n, n), data(count, n, n)),
    lambda count, n: 2 * count * n**3,
    tiny=(7, 5),
    cache=(3001, 5),
    large=(340_007, 5),
    gpu=(1_700_003, 5),
)
def matmul_batched(a, b):
    return a @ b


@workload(
    lambda data, rows, columns: (data(rows, columns), data(columns), data(rows)),
    lambda rows, columns: 6 * rows * columns,
    tiny=(11, 13),
    cache=(401, 503),
    large=(5003, 5101),
    gpu=(11_003, 12_007),
)
def matvec_chain(a, x, y):
    return a.T @ (a @ x), y @ a


def layers(data, batch, inputs, hidden, outputs):
    shapes = (inputs, hidden), (hidden,), (hidden, hidden), (hidden,), (hidden, outputs), (outputs,)
    return data(batch, inputs), *(data(*shape, low=-0.1, high=0.1) for shape in shapes)


@workload(
    layers,
    lambda batch, inputs, hidden, outputs: 2 * batch * hidden * (inputs + hidden + outputs),
    tiny=(3, 13, 17, 5),
    cache=(67, 203, 131, 10),
    large=(2003, 785, 501, 10),
    gpu=(16_411, 785, 1021, 10),
)
def mlp(x, w1, b1, w2, b2, w3, b3):
    hidden = np.maximum(x @ w1 + b1, 0)
    hidden = np.maximum(hidden @ w2 + b2, 0)
    return hidden @ w3 + b3


@workload(
    lambda data, heads, length, width: [data(heads, length, width) for _ in range(3)],
    lambda heads, length, width: heads * length * length * (4 * width + 15),
    tiny=(2, 7, 8),
    cache=(4, 101, 32),
    large=(8, 1021, 64),
    gpu=(32, 2039, 64),
)
def attention(query, key, value):
    scores = query @ key.swapaxes(-1, -2) / query.shape[-1] ** 0.5
    return softmax(scores) @ value


@workload(
    lambda data, batch, side, inputs, outputs: (data(batch, side, side, inputs), data(3, 3, inputs, outputs)),
    lambda batch, side, inputs, outputs: 18 * batch * (side - 2) ** 2 * inputs * outputs,
    tiny=(1, 7, 3, 5),
    cache=(2, 31, 16, 24),
    large=(11, 59, 48, 72),
    gpu=(67, 59, 96, 136),
)
def convolution(images, weights):
    size = weights.shape[0]
    height, width = images.shape[1] - size + 1, images.shape[2] - size + 1
    result = np.zeros((images.shape[0], height, width, weights.shape[3]), images.dtype)
    for i in range(size):
        for j in range(size):
            result += images[:, i : i + height, j : j + width] @ weights[i, j]
    return result


@workload(
    lambda data, a, b, c, d: (data(a, c, b, d), data(d, b, c)),
    lambda a, b, c, d: 2 * a * b * b * c * d,
    tiny=(3, 5, 3, 4),
    cache=(19, 23, 11, 13),
    large=(71, 131, 29, 31),
    gpu=(211, 257, 37, 41),
)
def einsum(x, y):
    return np.einsum("acbd,dec->abe", x, y, optimize=True)
