"""Trains a small NumPy network to tell three spirals apart, saves it as Circle, and runs the file."""

import sys

import numpy as np

import jitcore


def predict(layers, x):
    for weights, bias in layers[:-1]:
        x = np.tanh(x @ weights + bias)
    weights, bias = layers[-1]
    return x @ weights + bias


def loss(layers, x, labels):
    logits = predict(layers, x)
    logits -= logits.max(1, keepdims=True)
    return np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(x)), labels])


@jitcore.jit
def train(layers, x, labels, steps):
    for _ in range(steps):
        for layer, gradients in zip(layers, jitcore.grad(loss)(layers, x, labels), strict=True):
            for parameter, gradient in zip(layer, gradients, strict=True):
                parameter -= 0.3 * gradient
    return loss(layers, x, labels)


def spirals(generator, count):
    labels, radius = generator.integers(0, 3, count), generator.uniform(0.1, 1, count)
    angle = 2 * np.pi / 3 * labels + 4 * radius + generator.normal(0, 0.1, count)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).astype(np.float32), labels


def main(path="spirals.circle"):
    generator = np.random.default_rng(0)
    layers = [
        (generator.normal(0, rows**-0.5, (rows, columns)).astype(np.float32), np.zeros(columns, np.float32))
        for rows, columns in [(2, 32), (32, 32), (32, 3)]
    ]
    x, labels = spirals(generator, 300)
    for epoch in range(1, 5):
        print(f"loss after {500 * epoch} steps: {train(layers, x, labels, 500):.4f}")

    x, labels = spirals(generator, 200)
    jitcore.save(jitcore.jit(lambda x: predict(layers, x)).trace(x), path)
    accuracy = np.mean(jitcore.load(path)(x).argmax(1) == labels)
    print(f"{path} classifies {accuracy:.1%} of new points correctly")
    return accuracy


if __name__ == "__main__":
    main(*sys.argv[1:])
