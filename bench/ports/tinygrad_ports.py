"""Where tinygrad's methods differ from NumPy's functions. Its time loops are unrolled, a kernel to a step."""

import math

from tinygrad import Tensor, dtypes

from . import interiors

UNSUITED = {
    **dict.fromkeys(
        ("cholesky", "tridiagonal", "edit_distance", "crc32"), "it would unroll thousands of steps"
    ),
    **dict.fromkeys(
        ("csr_matvec", "histogram", "scatter_add"), "its scatter compares every index with every slot"
    ),
    "masked_select": "TinyJit cannot replay a shape that depends on the data",
    "sort": "its sorting network takes minutes to schedule at the large size",
}


def probe_update(x, y):
    return x + y


def haversine(latitude1, longitude1, latitude2, longitude2):
    degree = math.pi / 180
    phi1, phi2 = latitude1 * degree, latitude2 * degree
    across = ((longitude2 - longitude1) * (degree / 2)).sin()
    a = ((phi2 - phi1) / 2).sin().square() + phi1.cos() * phi2.cos() * across.square()
    return 2 * 6371.0 * a.sqrt().asin()


def rgb_to_ycbcr(image):
    red, green, blue = (image[..., channel].float() for channel in range(3))
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    planes = Tensor.stack(luma, 128 + 0.564 * (blue - luma), 128 + 0.713 * (red - luma), dim=-1)
    return (planes + 0.5).clip(0, 255).cast(dtypes.uint8)


def softmax(x):
    return x.softmax()


def layer_norm(x, gain, bias):
    return x.layernorm() * gain + bias


def column_variance(x):
    return x.var(0, correction=0)


def sweep(u, steps, interior):
    margins = ((1, 1),) * u.ndim
    inside = interior(u).ones_like().cast(dtypes.bool).pad(margins)
    for _ in range(steps):
        u = inside.where(interior(u).pad(margins), u).contiguous()
    return u


def heat_1d(u, steps):
    return sweep(u, steps, interiors.heat_1d)


def jacobi_2d(u, steps):
    return sweep(u, steps, interiors.jacobi_2d)


def heat_3d(u, steps):
    return sweep(u, steps, interiors.heat_3d)


def fdtd_2d(ex, ey, hz, steps):
    for _ in range(steps):
        ey = (ey - (0.5 * (hz[1:, :] - hz[:-1, :])).pad(((1, 0), (0, 0)))).contiguous()
        ex = (ex - (0.5 * (hz[:, 1:] - hz[:, :-1])).pad(((0, 0), (1, 0)))).contiguous()
        curl = ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1]
        hz = (hz - (0.7 * curl).pad(((0, 1), (0, 1)))).contiguous()
    return ex, ey, hz


def attention(query, key, value):
    return query.scaled_dot_product_attention(key, value)


def convolution(images, weights):
    return images.permute(0, 3, 1, 2).conv2d(weights.permute(3, 2, 0, 1)).permute(0, 2, 3, 1)


def einsum(x, y):
    return Tensor.einsum("acbd,dec->abe", x, y)


def mandelbrot(x, y, limit):
    re = im = (x[None, :] * y[:, None]).zeros_like()
    counts = re.cast(dtypes.int32)
    for _ in range(limit):
        inside = re * re + im * im <= 4
        re, im = inside.where(re * re - im * im + x, re), inside.where(2 * re * im + y[:, None], im)
        counts = counts + inside
    return counts
