"""Where PyTorch spells a thing otherwise than NumPy, or has an operation of its own."""

import torch
from torch.nn import functional

from ..workloads import stencils

UNSUITED = {
    "cholesky": "it would unroll thousands of steps of different shapes",
    "crc32": "it would make a call, or unroll a step, for every byte",
}


def rgb_to_ycbcr(image):
    red, green, blue = image.float().unbind(-1)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    planes = torch.stack([luma, 128 + 0.564 * (blue - luma), 128 + 0.713 * (red - luma)], -1)
    return (planes + 0.5).clamp(0, 255).to(torch.uint8)


def softmax(x):
    return torch.softmax(x, -1)


def layer_norm(x, gain, bias):
    return functional.layer_norm(x, gain.shape, gain, bias)


def column_variance(x):
    return x.var(0, correction=0)


def _in_pairs(stencil):
    """Inductor takes minutes over a whole time loop, so it gets two steps at a time. The counts are even."""
    pair = torch.compile(lambda *fields: stencil(*fields, 2), dynamic=False, fullgraph=True)

    def run(*arguments):
        *fields, steps = arguments
        for _ in range(steps // 2):
            result = pair(*fields)
        return result

    return run


heat_1d, jacobi_2d, heat_3d, fdtd_2d = _TIME_LOOPS = [
    _in_pairs(stencil)
    for stencil in (stencils.heat_1d, stencils.jacobi_2d, stencils.heat_3d, stencils.fdtd_2d)
]


@torch.compile(dynamic=False)
def _wave_step(now, before, speed):
    around = now.roll(1, 0) + now.roll(-1, 0) + now.roll(1, 1) + now.roll(-1, 1)
    return 1.99 * now - 0.99 * before + speed * (around - 4 * now)


def acoustic_wave(now, before, speed, steps):
    for _ in range(steps):
        now, before = _wave_step(now, before, speed), now
    return now


@torch.compile(dynamic=False)
def _four_days(healthy, sick, peak, contact, recovery):
    for _ in range(4):
        caught = contact * healthy * sick
        healthy, sick = healthy - 0.5 * caught, sick + 0.5 * (caught - recovery * sick)
        peak = torch.maximum(peak, sick)
    return healthy, sick, peak


def epidemics(contact, recovery, steps):
    state = [torch.full_like(contact, value) for value in (0.99, 0.01, 0.01)]
    for _ in range(steps // 4):
        state = _four_days(*state, contact, recovery)
    return state[0], state[2]


def push_particles(position, velocity, field):
    cell, share = position.int(), position - position.floor()
    faster = velocity + 0.1 * ((1 - share) * field[cell] + share * field[cell + 1])
    return position + 0.1 * faster, faster


def mlp(x, w1, b1, w2, b2, w3, b3):
    return torch.relu(torch.relu(x @ w1 + b1) @ w2 + b2) @ w3 + b3


def attention(query, key, value):
    # The fused kernels take only four axes.
    return functional.scaled_dot_product_attention(query[None], key[None], value[None])[0]


def convolution(images, weights):
    return functional.conv2d(images.permute(0, 3, 1, 2), weights.permute(3, 2, 0, 1)).permute(0, 2, 3, 1)


def einsum(x, y):
    return torch.einsum("acbd,dec->abe", x, y)


@torch.compile(dynamic=False)
def _eliminate(below, diagonal, above, right, factor, x):
    pivot = diagonal - below * factor
    return above / pivot, (right - below * x) / pivot


def tridiagonal(below, diagonal, above, right):
    rows = [(above[0] / diagonal[0], right[0] / diagonal[0])]
    for row in zip(below[1:], diagonal[1:], above[1:], right[1:], strict=True):
        rows.append(_eliminate(*row, *rows[-1]))
    solved = [rows.pop()[1]]
    for factor, x in reversed(rows):
        solved.append(torch.addcmul(x, factor, solved[-1], value=-1))
    return torch.stack(solved[::-1])


@torch.compile(dynamic=False)
def _next_row(above, letter, b, first):
    row = torch.cat([above[:1] + 1, torch.minimum(above[1:] + 1, above[:-1] + (letter != b))])
    return torch.cummin(row - first, 0).values + first


def edit_distance(a, b):
    rows = [torch.arange(len(b) + 1, dtype=torch.int32, device=b.device)]
    for letter in a:
        rows.append(_next_row(rows[-1], letter, b, rows[0]))
    return torch.stack(rows)


@torch.compile(dynamic=False)
def _two_steps(re, im, counts, x, y):
    # Inductor's time grows exponentially with the steps: ten take it more than a minute.
    for _ in range(2):
        inside = re * re + im * im <= 4
        re, im = torch.where(inside, re * re - im * im + x, re), torch.where(inside, 2 * re * im + y, im)
        counts = counts + inside
    return re, im, counts


def mandelbrot(x, y, limit):
    """In real numbers, since Inductor generates no code for complex ones. The limits are even."""
    shape = len(y), len(x)
    state = x.new_zeros(shape), x.new_zeros(shape), x.new_zeros(shape, dtype=torch.int32)
    for _ in range(limit // 2):
        state = _two_steps(*state, x, y[:, None])
    return state[2]


def csr_matvec(starts, columns, values, x):
    return (
        torch.sparse_csr_tensor(starts, columns, values, (len(starts) - 1, len(x)), check_invariants=False)
        @ x
    )


def histogram(x, bins):
    return torch.histc(x, bins, -1, 1)


def scatter_add(indices, values, slots):
    return values.new_zeros(slots).index_add_(0, indices, values)


def masked_select(x, y):
    return 2 * x[y > 0]


def sort(x):
    return torch.sort(x).values


# These are one call of a library, have a shape that depends on the data, or compile the step of their loop.
CALLED_DIRECTLY = {
    *_TIME_LOOPS,
    acoustic_wave,
    epidemics,
    tridiagonal,
    edit_distance,
    mandelbrot,
    csr_matvec,
    histogram,
    masked_select,
    sort,
}
