"""Interacting particles and point clouds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .catalogue import program

G = 1.0


def gravity_arguments(large):
    rng = np.random.default_rng(501)
    n, steps = (350, 10) if large else (13, 3)
    return rng.standard_normal((n, 3)), 0.3 * rng.standard_normal((n, 3)), rng.uniform(0.5, 1.5, n) / n, steps


def accelerations(position, mass, softening):
    offset = position[np.newaxis, :, :] - position[:, np.newaxis, :]
    weight = np.sum(offset**2, axis=-1)
    apart = weight > 0
    weight[apart] = (weight[apart] + softening**2) ** -1.5
    return G * np.einsum("ij,ijk,j->ik", weight, offset, mass)


@program(gravity_arguments)
def n_body(position, velocity, mass, steps, dt=0.01, softening=0.1):
    """Kick-drift-kick in place; return the kinetic energy after each step."""
    energy = np.empty(steps)
    a = accelerations(position, mass, softening)
    for step in range(steps):
        velocity += 0.5 * dt * a
        position += dt * velocity
        a = accelerations(position, mass, softening)
        velocity += 0.5 * dt * a
        energy[step] = 0.5 * np.sum(mass[:, None] * velocity**2)
    return energy


def lennard_jones_arguments(large):
    side = 11 if large else 3
    lattice = 1.15 * np.indices((side, side, side)).reshape(3, -1).T
    return lattice + np.random.default_rng(502).uniform(-0.08, 0.08, lattice.shape), 1.15 * side


@program(lennard_jones_arguments)
def lennard_jones(position, box, cutoff=2.5):
    """Forces and potential energy in a periodic box, one particle against the rest."""
    cutoff = min(cutoff, box / 2)
    forces = np.zeros(position.shape)
    potential = 0.0
    for i in range(len(position) - 1):
        d = position[i] - position[i + 1 :]
        d -= box * np.rint(d / box)
        r2 = (d * d).sum(1)
        near = np.nonzero(r2 < cutoff**2)[0]
        inverse_6 = 1.0 / r2[near] ** 3
        pair = (24 * inverse_6 * (2 * inverse_6 - 1) / r2[near])[:, None] * d[near]
        forces[i] += pair.sum(0)
        forces[i + 1 + near] -= pair
        potential += np.sum(4 * inverse_6 * (inverse_6 - 1))
    return forces, potential


class Clustering(NamedTuple):
    centres: np.ndarray
    labels: np.ndarray
    inertia: float


def k_means_arguments(large):
    rng = np.random.default_rng(503)
    n, k, dimensions = (15_000, 8, 6) if large else (53, 3, 2)
    centres = rng.uniform(-6, 6, (k, dimensions))
    points = centres[rng.integers(0, k, n)] + rng.standard_normal((n, dimensions))
    return points, k


@program(k_means_arguments)
def k_means(points, k, max_iterations=15):
    """Lloyd's algorithm, started from the first k points."""
    centres = points[:k].copy()
    labels = np.full(len(points), -1)
    for _ in range(max_iterations):
        distances = np.linalg.norm(points[:, None] - centres, axis=2)
        nearest = distances.argmin(axis=1)
        if np.array_equal(nearest, labels):
            break
        labels = nearest
        for j in range(k):
            members = labels == j
            if members.any():
                centres[j] = points[members].mean(axis=0)
    return Clustering(centres, labels, float(((points - centres[labels]) ** 2).sum()))


@dataclass
class Plasma:
    position: np.ndarray
    velocity: np.ndarray
    length: float


def plasma_arguments(large):
    rng = np.random.default_rng(504)
    n, cells, steps = (100_000, 256, 15) if large else (101, 11, 4)
    velocity = rng.choice([-1.0, 1.0], n) + 0.1 * rng.standard_normal(n)
    return Plasma(rng.uniform(0, 20, n), velocity, 20.0), cells, steps


@program(plasma_arguments)
def particle_in_cell(plasma, cells, steps, dt=0.05):
    """Periodic electrostatic plasma with linear weighting; return the last field."""
    dx = plasma.length / cells
    for _ in range(steps):
        scaled = plasma.position / dx
        left = np.floor(scaled).astype(int)
        fraction = scaled - left
        right = (left + 1) % cells
        density = np.zeros(cells)
        np.add.at(density, left, 1 - fraction)
        np.add.at(density, right, fraction)
        charge = 1 - density / density.mean()
        field = (np.cumsum(charge) - charge / 2) * dx
        field -= field.mean()
        plasma.velocity -= dt * ((1 - fraction) * field[left] + fraction * field[right])
        plasma.position[:] = (plasma.position + dt * plasma.velocity) % plasma.length
    return field


def fluid_arguments(large):
    rng = np.random.default_rng(505)
    n = 1600 if large else 29
    return rng.random(n, dtype=np.float32), rng.random(n, dtype=np.float32), 1 / n, 1.3 / n**0.5


@program(fluid_arguments)
def smoothed_particle_forces(x, y, mass, h, stiffness=2.0):
    """Density and pressure acceleration under a cubic spline kernel."""
    dx, dy = np.subtract.outer(x, x), np.subtract.outer(y, y)
    q = np.sqrt(dx**2 + dy**2) / h
    norm = 10 / (7 * np.pi * h**2)
    tail = np.clip(2 - q, 0, None)
    kernel = np.where(q < 1, 1 - 1.5 * q**2 + 0.75 * q**3, 0.25 * tail**3)
    density = mass * norm * kernel.sum(axis=1)
    slope = np.where(q < 1, -3 + 2.25 * q, -0.75 * tail**2 / np.maximum(q, 1))
    ratio = stiffness / density
    pull = -mass * norm / h**2 * (ratio[:, None] + ratio[None, :]) * slope
    return density, np.column_stack(((pull * dx).sum(axis=1), (pull * dy).sum(axis=1)))
