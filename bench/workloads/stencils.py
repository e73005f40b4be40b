"""Neighbourhoods on grids, mostly in time loops that update their fields in place."""

from .catalogue import workload


@workload(
    lambda data, n, steps: (data(n, low=0), steps),
    lambda n, steps: 5 * n * steps,
    tiny=(101, 4),
    cache=(50_021, 20),
    large=(12_600_007, 10),
    gpu=(67_108_879, 10),
    in_place=1,
)
def heat_1d(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.25 * (u[:-2] - 2 * u[1:-1] + u[2:])
    return u


@workload(
    lambda data, rows, columns, steps: (data(rows, columns, low=0), steps),
    lambda rows, columns, steps: 4 * rows * columns * steps,
    tiny=(11, 13, 4),
    cache=(251, 307, 20),
    large=(3511, 3607, 10),
    gpu=(8191, 8209, 10),
    in_place=1,
)
def jacobi_2d(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


@workload(
    lambda data, depth, rows, columns, steps: (data(depth, rows, columns, low=0), steps),
    lambda depth, rows, columns, steps: 9 * depth * rows * columns * steps,
    tiny=(5, 6, 7, 4),
    cache=(41, 43, 47, 10),
    large=(229, 233, 239, 6),
    gpu=(401, 409, 419, 6),
    in_place=1,
)
def heat_3d(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1, 1:-1] += 0.125 * (
            u[:-2, 1:-1, 1:-1]
            + u[2:, 1:-1, 1:-1]
            + u[1:-1, :-2, 1:-1]
            + u[1:-1, 2:, 1:-1]
            + u[1:-1, 1:-1, :-2]
            + u[1:-1, 1:-1, 2:]
            - 6 * u[1:-1, 1:-1, 1:-1]
        )
    return u


def box_sum(x):
    rows = x[:-2] + x[1:-1] + x[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]


@workload(
    lambda data, rows, columns: (data(rows, columns, low=0),),
    lambda rows, columns: 34 * rows * columns,
    tiny=(11, 13),
    cache=(251, 307),
    large=(3511, 3607),
    gpu=(8191, 8209),
)
def harris_corners(image):
    across, down = image[:, 2:] - image[:, :-2], image[2:] - image[:-2]
    dx = across[:-2] + 2 * across[1:-1] + across[2:]
    dy = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    xx, yy, xy = box_sum(dx * dx), box_sum(dy * dy), box_sum(dx * dy)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


@workload(
    lambda data, rows, columns, steps: (*(data(rows, columns) for _ in range(3)), steps),
    lambda rows, columns, steps: 11 * rows * columns * steps,
    tiny=(11, 13, 4),
    cache=(151, 211, 20),
    large=(2039, 2063, 10),
    gpu=(4603, 4621, 10),
    in_place=3,
)
def fdtd_2d(ex, ey, hz, steps):
    for _ in range(steps):
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return ex, ey, hz
