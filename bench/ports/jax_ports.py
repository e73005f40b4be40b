"""Where JAX needs lax loops and functional updates, or has an operation of its own."""

import jax
import jax.numpy as jnp
from jax import lax

from ..contenders.base import with_namespace
from ..workloads import gradients, unseen
from . import interiors

UNSUITED = {}


def repeat(steps, step, state, unroll=1):
    return lax.fori_loop(0, steps, lambda _, state: step(state), state, unroll=unroll)


def sweep(u, steps, interior):
    """Two steps to a turn, so that XLA goes back and forth between two buffers instead of copying."""
    inside = jnp.pad(jnp.ones([extent - 2 for extent in u.shape], bool), 1)
    return repeat(steps, lambda u: jnp.where(inside, jnp.pad(interior(u), 1), u), u, unroll=2)


def heat_1d(u, steps):
    return sweep(u, steps, interiors.heat_1d)


def jacobi_2d(u, steps):
    return sweep(u, steps, interiors.jacobi_2d)


def heat_3d(u, steps):
    return sweep(u, steps, interiors.heat_3d)


def fdtd_2d(ex, ey, hz, steps):
    def step(fields):
        ex, ey, hz = fields
        ey -= jnp.pad(0.5 * (hz[1:, :] - hz[:-1, :]), ((1, 0), (0, 0)))
        ex -= jnp.pad(0.5 * (hz[:, 1:] - hz[:, :-1]), ((0, 0), (1, 0)))
        return ex, ey, hz - jnp.pad(0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1]), (0, 1))

    return repeat(steps, step, (ex, ey, hz))


def acoustic_wave(now, before, speed, steps):
    step = with_namespace(unseen.acoustic_wave, jnp)
    return repeat(steps, lambda fields: (step(*fields, speed, 1), fields[0]), (now, before), unroll=2)[0]


def epidemics(contact, recovery, steps):
    def step(state):
        healthy, sick, peak = state
        caught = contact * healthy * sick
        sick += 0.5 * (caught - recovery * sick)
        return healthy - 0.5 * caught, sick, jnp.maximum(peak, sick)

    sick = jnp.full_like(contact, 0.01)
    return repeat(steps, step, (1 - sick, sick, sick), unroll=4)[::2]


def convolution(images, weights):
    return lax.conv_general_dilated(
        images, weights, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def cholesky(a):
    """Shapes cannot change in a loop, so each step uses whole rows, of which the rest is still zero."""

    def step(j, lower):
        column = a[:, j] - lower @ lower[j]
        return lower.at[:, j].set(jnp.where(jnp.arange(len(a)) >= j, column / jnp.sqrt(column[j]), 0))

    return lax.fori_loop(0, len(a), step, jnp.zeros_like(a))


def tridiagonal(below, diagonal, above, right):
    def forward(last, row):
        pivot = row[1] - row[0] * last[0]
        return ((row[2] / pivot, (row[3] - row[0] * last[1]) / pivot),) * 2

    zero = jnp.zeros_like(right[0])
    _, rows = lax.scan(forward, (zero, zero), (below, diagonal, above, right))
    return lax.scan(lambda last, row: (row[1] - row[0] * last,) * 2, zero, rows, reverse=True)[1]


def edit_distance(a, b):
    """A row at a time: the dependence along it is a running minimum."""
    first = jnp.arange(len(b) + 1, dtype=jnp.int32)

    def step(above, letter):
        row = jnp.concatenate([above[:1] + 1, jnp.minimum(above[1:] + 1, above[:-1] + (letter != b))])
        return (lax.cummin(row - first) + first,) * 2

    return jnp.concatenate([first[None], lax.scan(step, first, a)[1]])


def crc32(message):
    def step(crc, byte):
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (crc & 1) * jnp.uint32(0xEDB88320)
        return crc, None

    return ~lax.scan(step, jnp.uint32(0xFFFFFFFF), message)[0]


def mandelbrot(x, y, limit):
    def step(state):
        z, counts = state
        inside = z.real**2 + z.imag**2 <= 4
        return jnp.where(inside, z * z + c, z), counts + inside

    c = x[None, :] + 1j * y[:, None]
    return repeat(limit, step, (jnp.zeros_like(c), jnp.zeros(c.shape, jnp.int32)), unroll=2)[1]


def csr_matvec(starts, columns, values, x):
    rows = jnp.cumsum(jnp.zeros_like(columns).at[starts[1:-1]].add(1, mode="drop"))
    return jax.ops.segment_sum(values * x[columns], rows, len(starts) - 1, indices_are_sorted=True)


def histogram(x, bins):
    slots = jnp.minimum(((x + 1) * (bins / 2)).astype(jnp.int32), bins - 1)
    return jnp.zeros(bins, jnp.int32).at[jnp.where(abs(x) <= 1, slots, bins)].add(1, mode="drop")


def scatter_add(indices, values, slots):
    return jnp.zeros(slots, values.dtype).at[indices].add(values)


def masked_select(x, y):
    ends = jnp.cumsum(y > 0)
    places = jnp.where(y > 0, ends - 1, len(x))
    return jnp.zeros_like(x).at[places].set(2 * x, mode="drop"), ends[-1]


def sort(x):
    return jnp.sort(x, stable=False)


# These give a result of a fixed size, and the length to cut it to.
PADDED = {masked_select}


def training_step(*arguments):
    *parameters, x, labels = arguments
    changes = jax.grad(with_namespace(gradients.cross_entropy, jnp))(parameters, x, labels)
    return [old - gradients.RATE * change for old, change in zip(parameters, changes, strict=True)]


def per_sample_gradients(*arguments):
    *parameters, x, labels = arguments
    return jax.vmap(jax.grad(with_namespace(gradients.cross_entropy, jnp)), (None, 0, 0))(
        parameters, x, labels
    )


def pde_gradient(u, conductivity, observed, steps):
    def misfit(u, conductivity):
        # With the checkpoint, a step stores its field and not each factor of its products.
        step = jax.checkpoint(
            lambda u: u + jnp.pad(gradients.reaction_and_diffusion(u, conductivity), 1), prevent_cse=False
        )
        return ((repeat(steps, step, u) - observed) ** 2).sum()

    return jax.grad(misfit, (0, 1))(u, conductivity)
