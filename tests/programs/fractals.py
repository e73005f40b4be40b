"""Iterations over the complex plane, kept short enough that rounding cannot change a count."""

import math

import numpy as np

from .catalogue import program

CUBE_ROOTS = np.exp(2j * np.pi * np.arange(3) / 3)


def complex_grid(bounds, width, height):
    left, right, bottom, top = bounds
    return np.linspace(left, right, width) + 1j * np.linspace(bottom, top, height)[:, None]


def mandelbrot_arguments(large):
    width, height = (600, 450) if large else (23, 17)
    return (-2.03, 0.71, -1.19, 1.23), width, height


@program(mandelbrot_arguments)
def mandelbrot(bounds, width, height, max_iterations=40):
    """Escape times, updating only the points that are still inside."""
    c = complex_grid(bounds, width, height)
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=np.int32)
    inside = np.ones(c.shape, dtype=bool)
    for _ in range(max_iterations):
        z[inside] = z[inside] ** 2 + c[inside]
        inside &= np.abs(z) <= 2
        counts += inside
    return counts


def julia_arguments(large):
    width, height = (190, 150) if large else (13, 11)
    return complex_grid((-1.51, 1.47, -1.13, 1.09), width, height), complex(-0.62, 0.44)


def escape_time(z, c, limit):
    n = 0
    while n < limit:
        size = z.real * z.real + z.imag * z.imag
        if size > 256:
            return n + 1 - math.log2(0.5 * math.log(size))
        z = z * z + c
        n += 1
    return float(limit)


@program(julia_arguments)
def smooth_julia(plane, c, limit=24):
    """Fractional escape times, pixel by pixel."""
    image = np.empty(plane.shape)
    for row, column in np.ndindex(plane.shape):
        image[row, column] = escape_time(plane[row, column], c, limit)
    return image / limit


def newton_arguments(large):
    width, height = (380, 300) if large else (19, 13)
    return (complex_grid((-1.37, 1.41, -1.21, 1.33), width, height),)


@program(newton_arguments)
def newton_basins(z, tolerance=1e-6, max_iterations=25):
    """Which cube root of one each point reaches (-1 for none), and in how many steps."""
    steps = np.zeros(z.shape, dtype=np.uint8)
    for _ in range(max_iterations):
        residual = z**3 - 1
        moving = abs(residual) > tolerance
        if not np.any(moving):
            break
        z = np.where(moving, z - residual / (3 * z**2), z)
        steps[moving] += 1
    basin = np.argmin(np.abs(z[..., np.newaxis] - CUBE_ROOTS), axis=-1)
    basin[moving] = -1
    return basin, steps


def orbit_trap_arguments(large):
    width, height = (900, 700) if large else (21, 11)
    return complex_grid((-1.3, 1.2, -1.1, 1.15), width, height).astype(np.complex64), -0.21 + 0.33j


@program(orbit_trap_arguments)
def orbit_trap(z, c, trap=0.25 - 0.4j, iterations=4):
    """Colour a Tricorn Julia set by how near each orbit comes to a point and to the axes."""
    to_point = np.full(z.shape, np.inf, dtype=np.float32)
    to_axes = to_point.copy()
    for _ in range(iterations):
        z = z.conj() ** 2 + c
        z /= np.maximum(np.abs(z) / 2, 1)
        to_point = np.minimum(to_point, np.abs(z - trap))
        to_axes = np.minimum(to_axes, np.minimum(np.abs(z.real), np.abs(z.imag)))
    return np.dstack([np.exp(-to_point), 1 / (1 + to_axes), np.tanh(to_point * to_axes)])
