"""One step of each stencil on the interior points, for the peers that cannot update in place."""


def heat_1d(u):
    return u[1:-1] + 0.25 * (u[:-2] - 2 * u[1:-1] + u[2:])


def jacobi_2d(u):
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def heat_3d(u):
    centre = u[1:-1, 1:-1, 1:-1]
    around = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
    return centre + 0.125 * (around + u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:] - 6 * centre)
