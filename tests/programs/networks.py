"""Small neural networks: inference and training."""

import math

import numpy as np

from .catalogue import program

EPSILON = 1e-5


def weights(rng, *shape, dtype=np.float32):
    return (rng.standard_normal(shape) / math.sqrt(math.prod(shape[:-1]))).astype(dtype)


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def training_arguments(large):
    rng = np.random.default_rng(701)
    n, features, hidden, classes = (4000, 64, 96, 10) if large else (37, 5, 7, 3)
    X = rng.standard_normal((n, features))
    labels = (X @ rng.standard_normal((features, classes))).argmax(axis=1)
    parameters = {
        "W1": weights(rng, features, hidden, dtype=float),
        "b1": np.zeros(hidden),
        "W2": weights(rng, hidden, classes, dtype=float),
        "b2": np.zeros(classes),
    }
    return parameters, X, labels, 64 if large else 8


@program(training_arguments)
def train_perceptron(parameters, X, labels, batch_size, epochs=4, rate=0.1):
    """Minibatch gradient descent on two layers, in place; return each epoch's loss."""
    losses = np.zeros(epochs)
    for epoch in range(epochs):
        for start in range(0, len(X), batch_size):
            x, y = X[start : start + batch_size], labels[start : start + batch_size]
            hidden = np.maximum(0, x @ parameters["W1"] + parameters["b1"])
            delta = softmax(hidden @ parameters["W2"] + parameters["b2"])
            rows = np.arange(len(y))
            losses[epoch] -= np.log(delta[rows, y]).sum()
            delta[rows, y] -= 1
            delta /= len(y)
            back = (delta @ parameters["W2"].T) * (hidden > 0)
            gradients = {"W1": x.T @ back, "b1": back.sum(0), "W2": hidden.T @ delta, "b2": delta.sum(0)}
            for name, gradient in gradients.items():
                parameters[name] -= rate * gradient
    return losses / len(X)


def convolution_arguments(large):
    rng = np.random.default_rng(702)
    batch, height, width, filters = (24, 32, 32, 16) if large else (2, 9, 11, 5)
    images = rng.standard_normal((batch, height, width, 3), dtype=np.float32)
    pooled = (height - 2) // 2 * ((width - 2) // 2) * filters
    return images, weights(rng, 3, 3, 3, filters), weights(rng, filters), weights(rng, pooled, 7)


def convolve(images, kernel, stride=1):
    batch, height, width, _ = images.shape
    k = kernel.shape[0]
    rows, columns = (height - k) // stride + 1, (width - k) // stride + 1
    out = np.empty((batch, rows, columns, kernel.shape[3]), dtype=images.dtype)
    for i in range(rows):
        for j in range(columns):
            patch = images[:, i * stride : i * stride + k, j * stride : j * stride + k, :, np.newaxis]
            out[:, i, j, :] = np.sum(patch * kernel, axis=(1, 2, 3))
    return out


def max_pool(x):
    out = np.empty((x.shape[0], x.shape[1] // 2, x.shape[2] // 2, x.shape[3]), dtype=x.dtype)
    for i in range(out.shape[1]):
        for j in range(out.shape[2]):
            out[:, i, j] = np.max(x[:, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2], axis=(1, 2))
    return out


@program(convolution_arguments)
def convolutional_classifier(images, kernel, bias, readout):
    """Convolution, ReLU, pooling and a dense layer, looping over output pixels."""
    features = max_pool(np.maximum(convolve(images, kernel) + bias, 0))
    return softmax(features.reshape(len(images), -1) @ readout)


def transformer_arguments(large):
    rng = np.random.default_rng(703)
    batch, tokens, width, heads = (8, 192, 192, 6) if large else (2, 7, 15, 3)
    x = rng.standard_normal((batch, tokens, width), dtype=np.float32)
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    return x, tuple(weights(rng, *shape) for shape in shapes), heads


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPSILON)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@program(transformer_arguments)
def transformer_block(x, layer, heads, *, causal=True):
    """Multi-head self-attention and a feed-forward layer, each with a residual."""
    W_qkv, W_out, W_up, W_down = layer
    B, T, C = x.shape
    parts = np.split(layer_norm(x) @ W_qkv, 3, axis=-1)
    q, k, v = [part.reshape(B, T, heads, C // heads).transpose(0, 2, 1, 3) for part in parts]
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(C // heads)
    if causal:
        scores = np.where(np.tril(np.ones((T, T), dtype=bool)), scores, -np.inf)
    x = x + (softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(B, T, C) @ W_out
    return x + gelu(layer_norm(x) @ W_up) @ W_down


def lstm_arguments(large):
    rng = np.random.default_rng(704)
    steps, batch, features, hidden = (300, 32, 40, 96) if large else (9, 3, 5, 7)
    sequence = rng.standard_normal((steps, batch, features), dtype=np.float32)
    return sequence, weights(rng, features + hidden, 4 * hidden), 0.1 * weights(rng, 4 * hidden)


@program(lstm_arguments)
def lstm(sequence, W, bias):
    """Every hidden state, and the final hidden and cell states."""
    H = bias.size // 4
    h = np.zeros((sequence.shape[1], H), dtype=sequence.dtype)
    c = np.zeros_like(h)
    outputs = []
    for x in sequence:
        gates = np.hstack((x, h)) @ W + bias
        admit = sigmoid(gates[:, :H])
        forget = sigmoid(gates[:, H : 2 * H])
        emit = sigmoid(gates[:, 2 * H : 3 * H])
        c = forget * c + admit * np.tanh(gates[:, 3 * H :])
        h = emit * np.tanh(c)
        outputs.append(h)
    return np.stack(outputs), (h, c)


def batch_norm_arguments(large):
    rng = np.random.default_rng(705)
    shape = (32, 48, 36, 36) if large else (3, 5, 7, 3)
    x, upstream = 1 + 2 * rng.standard_normal(shape), rng.standard_normal(shape)
    channels = shape[1]
    return x, upstream, rng.uniform(0.5, 1.5, channels), np.zeros(channels), np.ones(channels)


@program(batch_norm_arguments)
def batch_norm_step(x, upstream, gain, running_mean, running_variance, momentum=0.9):
    """Forward and backward pass of batch normalisation; updates the running statistics."""
    axes = (0, 2, 3)
    mean = np.mean(x, axis=axes, keepdims=True)
    variance = np.var(x, axis=axes, keepdims=True)
    running_mean[:] = momentum * running_mean + (1 - momentum) * mean.ravel()
    running_variance[:] = momentum * running_variance + (1 - momentum) * variance.squeeze()
    scale = 1 / np.sqrt(variance + EPSILON)
    normal = (x - mean) * scale
    g = gain.reshape(1, -1, 1, 1)

    count = x.size // x.shape[1]
    d_bias = upstream.sum(axis=axes)
    d_gain = (upstream * normal).sum(axis=axes)
    d_x = g * scale * (upstream - (d_bias[:, None, None] + normal * d_gain[:, None, None]) / count)
    return g * normal, {"x": d_x, "gain": d_gain, "bias": d_bias}


def map_arguments(large):
    rng = np.random.default_rng(706)
    shape, samples = ((20, 24, 12), 1200) if large else ((3, 5, 3), 23)
    return rng.random(shape), rng.random((samples, shape[2]))


@program(map_arguments)
def self_organising_map(codebook, samples, rate=0.3):
    """Pull the best unit and its neighbours towards each sample; return the hit counts."""
    rows, columns, _ = codebook.shape
    yy, xx = np.meshgrid(np.arange(rows), np.arange(columns), indexing="ij")
    hits = np.zeros((rows, columns), dtype=int)
    for t, sample in enumerate(samples):
        decay = math.exp(-t / len(samples))
        radius = decay * max(rows, columns) / 4
        error = sample - codebook
        i, j = divmod(np.argmin(np.square(error).sum(axis=2)), columns)
        influence = np.exp(-((yy - i) ** 2 + (xx - j) ** 2) / (2 * radius**2))
        codebook += rate * decay * influence[:, :, None] * error
        hits[i, j] += 1
    return hits
