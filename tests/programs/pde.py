"""Finite-difference, finite-volume and lattice solvers."""

from dataclasses import dataclass

import numpy as np

from .catalogue import program

GAMMA = 1.4
LATTICE_VELOCITIES = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1], [1, 1], [-1, 1], [-1, -1], [1, -1]])
LATTICE_WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)


def heat_arguments(large):
    shape, steps = ((64, 72, 80), 30) if large else ((7, 9, 11), 5)
    return np.random.default_rng(201).random(shape, dtype=np.float32), steps


@program(heat_arguments)
def heat_3d(u, steps, alpha=0.1):
    """Explicit diffusion with fixed walls and two swapped buffers."""
    u_next = u.copy()
    for _ in range(steps):
        centre = u[1:-1, 1:-1, 1:-1]
        u_next[1:-1, 1:-1, 1:-1] = centre + alpha * (
            u[2:, 1:-1, 1:-1]
            + u[:-2, 1:-1, 1:-1]
            + u[1:-1, 2:, 1:-1]
            + u[1:-1, :-2, 1:-1]
            + u[1:-1, 1:-1, 2:]
            + u[1:-1, 1:-1, :-2]
            - 6 * centre
        )
        u, u_next = u_next, u
    return u


def wave_arguments(large):
    nz, nx, steps = (250, 320, 180) if large else (13, 19, 17)
    speed = np.random.default_rng(202).uniform(1500, 1600, (nz, nx)).astype(np.float32)
    speed[nz // 3 :] += 900
    return speed, (nz // 4, nx // 2), steps


def ricker(t, frequency):
    a = (np.pi * frequency * (t - 1 / frequency)) ** 2
    return (1 - 2 * a) * np.exp(-a)


@program(wave_arguments)
def acoustic_wave(speed, source, steps, dx=10.0, dt=0.002):
    """Leapfrog a point source through a layered medium and record a seismogram."""
    courant = (speed[1:-1, 1:-1] * dt / dx) ** 2
    previous, current, following = (np.zeros_like(speed) for _ in range(3))
    traces = np.zeros((steps, speed.shape[1]), dtype=np.float32)
    for n in range(steps):
        p = current
        curvature = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * p[1:-1, 1:-1]
        following[1:-1, 1:-1] = 2 * p[1:-1, 1:-1] - previous[1:-1, 1:-1] + courant * curvature
        following[source] += ricker(n * dt, frequency=25.0)
        traces[n] = following[2]
        previous, current, following = current, following, previous
    return current, traces


@dataclass
class Cavity:
    spacing: float
    dt: float
    viscosity: float = 0.05
    lid_speed: float = 1.0


def cavity_arguments(large):
    shape, steps = ((97, 113), 60) if large else ((9, 11), 4)
    h = 1 / (shape[0] - 1)
    return np.zeros(shape), np.zeros(shape), Cavity(spacing=h, dt=2 * h * h), steps


def neighbour_sum(f):
    return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]


def central_differences(f, h):
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h), (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)


@program(cavity_arguments)
def lid_driven_cavity(psi, omega, cavity, steps, poisson_sweeps=15):
    """Advance stream function and vorticity in place; return the kinetic energy."""
    h = cavity.spacing
    for _ in range(steps):
        for _ in range(poisson_sweeps):
            psi[1:-1, 1:-1] = 0.25 * (neighbour_sum(psi) + h**2 * omega[1:-1, 1:-1])
        omega[:, 0] = -2 * psi[:, 1] / h**2
        omega[:, -1] = -2 * psi[:, -2] / h**2
        omega[0, :] = -2 * psi[1, :] / h**2
        omega[-1, :] = -2 * psi[-2, :] / h**2 - 2 * cavity.lid_speed / h
        psi_x, psi_y = central_differences(psi, h)
        omega_x, omega_y = central_differences(omega, h)
        diffusion = cavity.viscosity * (neighbour_sum(omega) - 4 * omega[1:-1, 1:-1]) / h**2
        omega[1:-1, 1:-1] += cavity.dt * (diffusion - psi_y * omega_x + psi_x * omega_y)
    return 0.5 * h**2 * np.sum(psi_x**2 + psi_y**2)


def shock_tube_arguments(large):
    n = 1500 if large else 23
    left = np.arange(n) < n // 2
    state = np.stack([np.where(left, 1.0, 0.125), np.zeros(n), np.where(left, 1.0, 0.1) / (GAMMA - 1)])
    return state, 1 / n, 0.15


@program(shock_tube_arguments)
def shock_tube(U, dx, end_time, cfl=0.8):
    """The Euler equations with Rusanov fluxes and an adaptive time step."""
    t = 0.0
    while True:
        density, momentum, energy = U
        velocity = momentum / density
        pressure = (GAMMA - 1) * (energy - 0.5 * momentum * velocity)
        if t >= end_time - 1e-12:
            break
        wave_speed = abs(velocity) + np.sqrt(GAMMA * pressure / density)
        dt = min(cfl * dx / wave_speed.max(), end_time - t)
        F = np.array([momentum, momentum * velocity + pressure, (energy + pressure) * velocity])
        fastest = np.maximum(wave_speed[:-1], wave_speed[1:])
        flux = 0.5 * (F[:, :-1] + F[:, 1:]) - 0.5 * fastest * np.diff(U, axis=1)
        U[:, 1:-1] -= dt / dx * (flux[:, 1:] - flux[:, :-1])
        U[:, 0], U[:, -1] = U[:, 1], U[:, -2]
        t += dt
    return velocity, pressure


def lattice_arguments(large):
    nx, ny, steps = (160, 64, 50) if large else (13, 7, 4)
    x, y = np.ogrid[:nx, :ny]
    obstacle = (x - nx // 4) ** 2 + (y - ny // 2) ** 2 < (ny / 6) ** 2
    f = equilibrium(np.ones((nx, ny)), np.full((nx, ny), 0.06), np.zeros((nx, ny)))
    return f, obstacle, steps


def equilibrium(density, ux, uy):
    f = np.empty((9, *density.shape))
    kinetic = 1.5 * (ux**2 + uy**2)
    for i, (cx, cy) in enumerate(LATTICE_VELOCITIES):
        cu = 3 * (cx * ux + cy * uy)
        f[i] = LATTICE_WEIGHTS[i] * density * (1 + cu + 0.5 * cu**2 - kinetic)
    return f


@program(lattice_arguments)
def lattice_boltzmann(f, obstacle, steps, tau=0.8):
    """Periodic D2Q9 flow past a bounce-back obstacle."""
    opposite = [0, 3, 4, 1, 2, 7, 8, 5, 6]
    for _ in range(steps):
        density = f.sum(axis=0)
        ux = np.sum(f * LATTICE_VELOCITIES[:, 0, None, None], axis=0) / density
        uy = np.sum(f * LATTICE_VELOCITIES[:, 1, None, None], axis=0) / density
        collided = f - (f - equilibrium(density, ux, uy)) / tau
        for i in range(9):
            collided[i, obstacle] = f[opposite[i], obstacle]
            cx, cy = LATTICE_VELOCITIES[i]
            f[i] = np.roll(np.roll(collided[i], cx, axis=0), cy, axis=1)
    return density, np.hypot(ux, uy)


def multigrid_arguments(large):
    shape = (385, 513) if large else (13, 21)
    return np.zeros(shape), np.random.default_rng(206).standard_normal(shape), 1 / (shape[0] - 1)


def smooth(u, f, h, sweeps=2):
    for _ in range(sweeps):
        u[1:-1, 1:-1] = 0.2 * u[1:-1, 1:-1] + 0.2 * (neighbour_sum(u) + h * h * f[1:-1, 1:-1])


def v_cycle(u, f, h):
    if min(u.shape) <= 4:
        smooth(u, f, h, sweeps=20)
        return u
    smooth(u, f, h)
    residual = np.pad(f[1:-1, 1:-1] + (neighbour_sum(u) - 4 * u[1:-1, 1:-1]) / (h * h), 1)
    residual[1:-1, 1:-1] = 0.5 * residual[1:-1, 1:-1] + 0.125 * neighbour_sum(residual)
    coarse = residual[::2, ::2]
    e = v_cycle(np.zeros(coarse.shape), coarse, 2 * h)
    u[::2, ::2] += e
    u[1::2, ::2] += 0.5 * (e[:-1] + e[1:])
    u[::2, 1::2] += 0.5 * (e[:, :-1] + e[:, 1:])
    u[1::2, 1::2] += 0.25 * (e[:-1, :-1] + e[1:, :-1] + e[:-1, 1:] + e[1:, 1:])
    smooth(u, f, h)
    return u


@program(multigrid_arguments)
def multigrid_poisson(u, f, h, cycles=4):
    """Recursive V-cycles on u; return the size of each correction."""
    history = []
    for _ in range(cycles):
        before = u.copy()
        v_cycle(u, f, h)
        history.append(np.sqrt(np.mean((u - before) ** 2)))
    return np.array(history)
