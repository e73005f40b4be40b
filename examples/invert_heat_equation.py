"""Recovers a plate's conductivity from how heat spread in it, by the gradient of an in-place time loop."""

import numpy as np

import jitcore

SIZE, STEPS = 24, 20


def simulate(u, conductivity):
    for _ in range(STEPS):
        laplacian = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += conductivity * laplacian
    return u


def misfit(conductivity, starts, observed):
    ends = jitcore.vmap(simulate, (0, None))(starts, conductivity)
    return np.mean((ends - observed) ** 2)


def main():
    y, x = np.mgrid[-1 : 1 : (SIZE - 2) * 1j, -1 : 1 : (SIZE - 2) * 1j]
    truth = 0.02 + 0.03 * np.exp(-6 * ((x - 0.3) ** 2 + y**2))
    starts = np.random.default_rng(0).normal(size=(8, SIZE, SIZE))
    observed = np.stack([simulate(start.copy(), truth) for start in starts])

    # Steps are scaled cell by cell, as in Adam, since the data says far more about some cells than others.
    conductivity, momentum, scale = np.full_like(truth, 0.02), 0, 0
    for step in range(301):
        value, gradient = jitcore.value_and_grad(misfit)(conductivity, starts, observed)
        momentum, scale = 0.9 * momentum + 0.1 * gradient, 0.99 * scale + 0.01 * gradient**2
        conductivity -= 0.002 * 0.99**step * momentum / np.sqrt(scale)
        if step % 50 == 0:
            print(f"step {step}: misfit {value:.2e}")
    error = np.abs(conductivity / truth - 1).max()
    print(f"the conductivity is within {error:.2%} of the truth everywhere")
    return error


if __name__ == "__main__":
    main()
