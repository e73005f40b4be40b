"""Fourier transforms and signal filters."""

import math

import numpy as np

from .catalogue import program


def fft_arguments(large):
    rng = np.random.default_rng(401)
    shape = (48, 8192) if large else (3, 32)
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape),)


@program(fft_arguments)
def radix_2_fft(x, inverse=False):
    """Transform the last axis: a bit reversal, then one butterfly pass for each stage."""
    n = x.shape[-1]
    if n & (n - 1):
        raise ValueError("the length must be a power of two")
    stages = int(math.log2(n))
    index = np.arange(n)
    reverse = np.zeros(n, dtype=int)
    for bit in range(stages):
        reverse |= ((index >> bit) & 1) << (stages - 1 - bit)
    y = x[..., reverse]
    sign = 1 if inverse else -1
    for stage in range(stages):
        half = 2**stage
        y = y.reshape(-1, 2 * half)
        even = y[:, :half]
        odd = y[:, half:] * np.exp(sign * 1j * np.pi * np.arange(half) / half)
        y = np.concatenate([even + odd, even - odd], axis=1)
    y = y.reshape(x.shape)
    return y / n if inverse else y


def biquad_arguments(large):
    signal = np.random.default_rng(402).standard_normal(25_000 if large else 131)
    sections = np.array(
        [
            [0.062, 0.124, 0.062, -1.049, 0.296],
            [0.078, 0.156, 0.078, -1.321, 0.633],
            [0.95, -1.9, 0.95, -1.89, 0.9],
        ]
    )
    return signal, sections, np.zeros((3, 2))


@program(biquad_arguments)
def biquad_cascade(signal, sections, state):
    """Second-order sections in transposed direct form; state carries over to the next block."""
    y = signal.copy()
    for s in range(len(sections)):
        b0, b1, b2, a1, a2 = sections[s]
        z1, z2 = state[s]
        for n, sample in enumerate(y):
            out = b0 * sample + z1
            z1 = b1 * sample - a1 * out + z2
            z2 = b2 * sample - a2 * out
            y[n] = out
        state[s] = z1, z2
    return y


def welch_arguments(large):
    n, segment = (600_000, 512) if large else (211, 30)
    t = np.arange(n) / 1000
    return np.sin(2 * np.pi * 123 * t) + np.random.default_rng(403).standard_normal(n), 1000.0, segment


@program(welch_arguments)
def welch_spectrum(x, rate, segment, overlap=0.5):
    """One-sided power spectral density and the frequency of its peak."""
    window = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(segment) / segment)
    starts = range(0, len(x) - segment + 1, int(segment * (1 - overlap)))
    power = np.zeros(segment // 2 + 1)
    for start in starts:
        piece = x[start : start + segment]
        power += np.abs(np.fft.rfft((piece - piece.mean()) * window)) ** 2
    power /= len(starts) * rate * (window**2).sum()
    power[1:-1] *= 2
    return power, np.argmax(power) * rate / segment


def decimation_arguments(large):
    shape = (8, 250_000) if large else (3, 149)
    return np.random.default_rng(404).standard_normal(shape, dtype=np.float32), 3


def low_pass(taps, cutoff):
    h = np.sinc(cutoff * (np.arange(taps) - (taps - 1) / 2)) * np.hamming(taps)
    return h / h.sum()


@program(decimation_arguments)
def decimate(channels, factor, taps=47):
    """Windowed-sinc filter, evaluated only at the samples that are kept."""
    h = low_pass(taps, cutoff=1 / factor).astype(channels.dtype)
    length = channels.shape[1]
    padded = np.pad(channels, ((0, 0), (taps // 2, taps // 2)), mode="reflect")
    out = np.zeros((len(channels), math.ceil(length / factor)), channels.dtype)
    for k in range(taps):
        out += h[k] * padded[:, k : k + length : factor]
    return out


def haar_arguments(large):
    n = 3 * 2**20 if large else 88
    noise = np.random.default_rng(405).standard_normal(n)
    return (np.sin(np.linspace(0, 20, n)) + 0.3 * noise).astype(np.float32), 0.4


@program(haar_arguments)
def haar_denoise(signal, threshold):
    """Soft-threshold the Haar details at every level and rebuild the signal."""
    scale = 1 / math.sqrt(2)
    details = []
    approximation = signal
    while approximation.size % 2 == 0:
        even, odd = approximation[0::2], approximation[1::2]
        detail = (even - odd) * scale
        details.append(np.sign(detail) * np.maximum(np.abs(detail) - threshold, 0))
        approximation = (even + odd) * scale
    for detail in reversed(details):
        finer = np.empty(2 * detail.size, dtype=signal.dtype)
        finer[0::2] = (approximation + detail) * scale
        finer[1::2] = (approximation - detail) * scale
        approximation = finer
    return approximation
