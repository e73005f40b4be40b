"""Dynamic programming and bit-level checksums."""

import numpy as np

from .catalogue import program

CRC_POLYNOMIAL = 0xEDB88320
UNREACHABLE = 10**8


def alignment_arguments(large):
    rng = np.random.default_rng(301)
    m, n = (230, 270) if large else (17, 23)
    a, b = rng.integers(0, 4, m, dtype=np.uint8), rng.integers(0, 4, n, dtype=np.uint8)
    b[3 : 3 + m // 2] = a[5 : 5 + m // 2]
    return a, b


@program(alignment_arguments)
def smith_waterman(a, b, match=3, mismatch=-3, gap=2):
    """Best local alignment score, where it ends, and the score table."""
    H = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int32)
    best, end = 0, (0, 0)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            diagonal = H[i - 1, j - 1] + (match if a[i - 1] == b[j - 1] else mismatch)
            H[i, j] = max(0, diagonal, H[i - 1, j] - gap, H[i, j - 1] - gap)
            if H[i, j] > best:
                best, end = int(H[i, j]), (i, j)
    return best, end, H


def knapsack_arguments(large):
    rng = np.random.default_rng(302)
    n, heaviest, capacity = (600, 250, 30_000) if large else (11, 15, 41)
    return rng.integers(1, heaviest, n), rng.integers(1, 500, n), capacity


@program(knapsack_arguments)
def knapsack(weights, values, capacity):
    """Best total value and the items that reach it."""
    best = np.zeros(capacity + 1, dtype=int)
    taken = np.zeros((len(weights), capacity + 1), dtype=bool)
    for i, (weight, value) in enumerate(zip(weights, values, strict=True)):
        if weight > capacity:
            continue
        candidate = best[:-weight] + value
        taken[i, weight:] = candidate > best[weight:]
        best[weight:] = np.maximum(best[weight:], candidate)
    chosen = []
    room = capacity
    for i in reversed(range(len(weights))):
        if taken[i, room]:
            chosen.append(i)
            room -= weights[i]
    return best[-1], np.array(chosen[::-1])


def shortest_path_arguments(large):
    rng = np.random.default_rng(303)
    n = 420 if large else 13
    lengths = rng.integers(1, 100, (n, n), dtype=np.int32)
    return (lengths * (rng.random((n, n)) < 4 / n),)


@program(shortest_path_arguments)
def floyd_warshall(lengths):
    """All shortest distances (-1 without a path) and the diameter; zero means no edge."""
    distance = np.where(lengths > 0, lengths, UNREACHABLE)
    np.fill_diagonal(distance, 0)
    for k in range(len(distance)):
        np.minimum(distance, distance[:, k, np.newaxis] + distance[k], out=distance)
    distance[distance >= UNREACHABLE] = -1
    return distance, distance.max()


def viterbi_arguments(large):
    rng = np.random.default_rng(304)
    states, features, length = (48, 30, 4000) if large else (5, 7, 19)
    transition = rng.dirichlet(np.ones(states), states)
    # Continuous emissions keep two orderings of the same states from tying exactly.
    means = rng.standard_normal((states, features))
    observations = means[rng.integers(0, states, length)] + 2 * rng.standard_normal((length, features))
    return rng.dirichlet(np.ones(states)), transition, means, observations


@program(viterbi_arguments)
def viterbi(initial, transition, means, observations):
    """Most likely state path of a hidden Markov model with Gaussian emissions."""
    T = len(observations)
    log_transition = np.log(transition)
    score = np.log(initial) - 0.5 * ((observations[0] - means) ** 2).sum(axis=1)
    back = np.zeros((T, len(initial)), dtype=np.intp)
    for t in range(1, T):
        candidates = score[:, None] + log_transition
        back[t] = candidates.argmax(axis=0)
        score = candidates.max(axis=0) - 0.5 * ((observations[t] - means) ** 2).sum(axis=1)
    path = np.empty(T, dtype=np.intp)
    path[-1] = score.argmax()
    for t in range(T - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return path, score.max()


def crc_arguments(large):
    return (np.random.default_rng(305).integers(0, 256, 200_000 if large else 101, dtype=np.uint8),)


def crc_table():
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = np.where(table & 1, (table >> 1) ^ CRC_POLYNOMIAL, table >> 1)
    return table


@program(crc_arguments)
def crc32(data, start=0):
    """Table-driven CRC-32 of a byte array."""
    table = crc_table()
    crc = np.uint32(start ^ 0xFFFFFFFF)
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    return int(~crc)


def record_arguments(large):
    shape = (150_000, 48) if large else (37, 5)
    return np.random.default_rng(306).integers(0, 2**32, shape, dtype=np.uint32), 0x9747B28C


def rotate_left(x, bits):
    return (x << bits) | (x >> (32 - bits))


@program(record_arguments)
def murmur_records(words, seed, buckets=61):
    """Murmur3 hash of every row, the bucket loads, and a checksum of the whole table."""
    rows, width = words.shape
    h = np.full(rows, seed, dtype=np.uint32)
    for column in words.T:
        k = rotate_left(column * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)
        h = rotate_left(h ^ k, 13) * 5 + 0xE6546B64
    h ^= 4 * width
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        h ^= h >> shift
        h *= multiplier
    h ^= h >> 16
    return h, np.bincount(h % buckets, minlength=buckets), np.bitwise_xor.reduce(h)
