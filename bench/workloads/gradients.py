"""Derivatives. NumPy has none, so the reference is jitcore's own answer, which JAX's has to agree with."""

import numpy as np

import jitcore

from .catalogue import workload

CLASSES, RATE = 10, 0.01


def network(data, batch, inputs, hidden):
    """Three layers of weights and biases, then a batch of inputs and one-hot labels."""
    sizes = [(inputs, hidden), (hidden, hidden), (hidden, CLASSES)]
    layers = [
        item for rows, columns in sizes for item in (data(rows, columns) / rows**0.5, data(columns) / 10)
    ]
    return *layers, data(batch, inputs), np.eye(CLASSES, dtype=data.dtype)[data.integers(batch, high=CLASSES)]


def weights(inputs, hidden):
    return hidden * (inputs + hidden + CLASSES)


def cross_entropy(parameters, x, labels):
    w1, b1, w2, b2, w3, b3 = parameters
    logits = np.tanh(np.tanh(x @ w1 + b1) @ w2 + b2) @ w3 + b3
    shifted = logits - logits.max(-1, keepdims=True)
    return np.mean(np.log(np.exp(shifted).sum(-1)) - (shifted * labels).sum(-1))


@workload(
    network,
    lambda batch, inputs, hidden: batch * (6 * weights(inputs, hidden) - 2 * inputs * hidden),
    tiny=(8, 12, 16),
    cache=(64, 100, 128),
    large=(512, 784, 768),
    gpu=(4096, 784, 2048),
    in_place=6,
    peers=("jax",),
)
def training_step(w1, b1, w2, b2, w3, b3, x, labels):
    parameters = w1, b1, w2, b2, w3, b3
    for parameter, gradient in zip(
        parameters, jitcore.grad(cross_entropy)(parameters, x, labels), strict=True
    ):
        parameter -= RATE * gradient
    return parameters


@workload(
    network,
    lambda batch, inputs, hidden: batch * (5 * weights(inputs, hidden) - 2 * inputs * hidden),
    tiny=(8, 12, 16),
    cache=(32, 50, 64),
    large=(256, 256, 224),
    gpu=(1024, 256, 256),
    peers=("jax",),
)
def per_sample_gradients(w1, b1, w2, b2, w3, b3, x, labels):
    return jitcore.vmap(jitcore.grad(cross_entropy), (None, 0, 0))((w1, b1, w2, b2, w3, b3), x, labels)


def reaction_and_diffusion(u, conductivity):
    """The change of the interior in one step."""
    middle = u[1:-1, 1:-1]
    laplacian = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * middle
    return conductivity[1:-1, 1:-1] * laplacian + 0.05 * middle * (1 - middle)


def misfit(u, conductivity, observed, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += reaction_and_diffusion(u, conductivity)
    return ((u - observed) ** 2).sum()


@workload(
    lambda data, rows, columns, steps: (
        data(rows, columns, low=0),
        data(rows, columns, low=0.1, high=0.2),
        data(rows, columns, low=0),
        steps,
    ),
    lambda rows, columns, steps: 35 * rows * columns * steps,
    tiny=(11, 13, 8),
    cache=(101, 127, 40),
    large=(503, 521, 100),
    gpu=(2039, 2053, 100),
    peers=("jax",),
)
def pde_gradient(u, conductivity, observed, steps):
    return jitcore.grad(misfit, (0, 1))(u, conductivity, observed, steps)
