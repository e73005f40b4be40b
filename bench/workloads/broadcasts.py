"""All pairs, then a reduction. NumPy's temporaries, of 200 MB and more, limit the large CPU sizes."""

import numpy as np

from .catalogue import workload


@workload(
    lambda data, n: (data(n, 3), data(n, low=0.5)),
    lambda n: 20 * n * n,
    tiny=(11,),
    cache=(307,),
    large=(4099,),
    gpu=(22_369,),
    grows=None,
)
def nbody(position, mass):
    offset = position[None, :, :] - position[:, None, :]
    squared = (offset**2).sum(axis=-1) + 0.01
    strength = mass / (squared * np.sqrt(squared))
    return (offset * strength[:, :, None]).sum(axis=1)


@workload(
    lambda data, points, centres, features: (data(points, features), data(centres, features)),
    lambda points, centres, features: 3 * points * centres * features,
    tiny=(19, 3, 5),
    cache=(2003, 13, 17),
    large=(100_003, 37, 27),
    gpu=(1_000_003, 101, 33),
    outliers=0.001,
)
def kmeans_assign(points, centres):
    distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=-1)
    return np.argmin(distances, axis=1)


@workload(
    lambda data, rows, columns, features: (data(rows, features), data(columns, features)),
    lambda rows, columns, features: (3 * features + 1) * rows * columns,
    tiny=(9, 11, 3),
    cache=(211, 199, 19),
    large=(2003, 1511, 35),
    gpu=(10_007, 9511, 35),
)
def pairwise_distances(a, b):
    return np.sqrt(((a[:, None, :] - b[None, :, :]) ** 2).sum(axis=-1))
