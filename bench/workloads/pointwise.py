"""Each result element depends on one element of each operand."""

import numpy as np

from .catalogue import workload


@workload(
    lambda data, n: (data(n, low=-4, high=4),),
    lambda n: 19 * n,
    tiny=(101,),
    cache=(100_003,),
    large=(12_600_007,),
    gpu=(67_108_879,),
)
def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x**3)))


def normal_cdf(d):
    k = 1 / (1 + 0.2316419 * np.abs(d))
    series = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    tail = 0.3989422804014327 * np.exp(-0.5 * d * d) * series
    return np.where(d > 0, 1 - tail, tail)


@workload(
    lambda data, n: (
        data(n, low=5, high=30),
        data(n, low=1, high=100),
        data(n, low=0.25, high=10),
        0.02,
        0.3,
    ),
    lambda n: 95 * n,
    tiny=(101,),
    cache=(50_021,),
    large=(5_000_011,),
    gpu=(26_000_003,),
)
def black_scholes(price, strike, years, rate, volatility):
    spread = volatility * np.sqrt(years)
    d1 = (np.log(price / strike) + (rate + 0.5 * volatility * volatility) * years) / spread
    discounted = strike * np.exp(-rate * years)
    call = price * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    return call, call - price + discounted


@workload(
    lambda data, n: [data(n, low=-70, high=70) for _ in range(4)],
    lambda n: 65 * n,
    tiny=(101,),
    cache=(50_021,),
    large=(5_000_011,),
    gpu=(26_000_003,),
)
def haversine(latitude1, longitude1, latitude2, longitude2):
    phi1, phi2 = np.deg2rad(latitude1), np.deg2rad(latitude2)
    across = np.sin(np.deg2rad(longitude2 - longitude1) / 2)
    a = np.sin((phi2 - phi1) / 2) ** 2 + np.cos(phi1) * np.cos(phi2) * across**2
    return 2 * 6371.0 * np.arcsin(np.sqrt(a))


@workload(
    lambda data, height, width: (data.integers(height, width, 3, high=256, dtype="uint8"),),
    lambda height, width: 24 * height * width,
    tiny=(7, 11),
    cache=(301, 403),
    large=(3601, 4703),
    gpu=(8191, 10_243),
    dtypes=("uint8",),
    outliers=0.002,
)
def rgb_to_ycbcr(image):
    pixels = image.astype(np.float32)
    red, green, blue = pixels[..., 0], pixels[..., 1], pixels[..., 2]
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    planes = np.stack([luma, 128 + 0.564 * (blue - luma), 128 + 0.713 * (red - luma)], axis=-1)
    return np.clip(planes + 0.5, 0, 255).astype(np.uint8)


@workload(
    lambda data, rows, columns: (data(rows, columns), data(columns, rows), data(rows, 2 * columns)),
    lambda rows, columns: 4 * rows * columns,
    tiny=(9, 13),
    cache=(251, 307),
    large=(2203, 2309),
    gpu=(5003, 5101),
)
def mixed_strides(a, b, c):
    return a * b.T + c[:, ::2] - 0.5 * c[:, 1::2]
