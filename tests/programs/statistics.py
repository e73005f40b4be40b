"""Estimation, resampling and filtering."""

import math
from dataclasses import dataclass

import numpy as np

from .catalogue import program

LOG_TWO_PI = math.log(2 * math.pi)


def correlation_arguments(large):
    rng = np.random.default_rng(901)
    n, variables = (12_000, 250) if large else (41, 7)
    data = rng.standard_normal((n, variables)) + rng.standard_normal((n, 1)) + np.arange(variables)
    data[rng.random(data.shape) < 0.05] = -999.0
    return (data,)


@program(correlation_arguments)
def imputed_correlation(data, missing=-999.0):
    """Correlation matrix after filling missing readings with their column's mean."""
    X = np.where(data == missing, np.nan, data)
    absent = np.isnan(X)
    X -= np.nanmean(X, axis=0)
    X[absent] = 0.0
    spread = X.std(axis=0, ddof=1)
    spread[spread < 1e-12] = 1.0
    X /= spread
    return X.T @ X / (len(X) - 1), np.count_nonzero(absent, axis=0)


@dataclass
class Mixture:
    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray


def mixture_arguments(large):
    rng = np.random.default_rng(902)
    n, k, dimensions = (8000, 5, 4) if large else (67, 3, 2)
    means = rng.uniform(-5, 5, (k, dimensions))
    X = means[rng.integers(0, k, n)] + rng.standard_normal((n, dimensions))
    return X, Mixture(np.full(k, 1 / k), means + rng.normal(0, 0.5, means.shape), np.full(means.shape, 2.0))


@program(mixture_arguments)
def gaussian_mixture(X, model, iterations=12):
    """Expectation-maximisation with diagonal covariances."""
    for _ in range(iterations):
        deviation = X[:, None, :] - model.means
        log_density = -0.5 * np.sum(deviation**2 / model.variances + np.log(model.variances) + LOG_TWO_PI, 2)
        joint = log_density + np.log(model.weights)
        peak = joint.max(axis=1, keepdims=True)
        evidence = peak + np.log(np.exp(joint - peak).sum(axis=1, keepdims=True))
        responsibility = np.exp(joint - evidence)
        counts = responsibility.sum(axis=0)
        means = responsibility.T @ X / counts[:, None]
        variances = responsibility.T @ X**2 / counts[:, None] - means**2 + 1e-6
        model = Mixture(weights=counts / len(X), means=means, variances=variances)
    return model, evidence.mean()


def bootstrap_arguments(large):
    rng = np.random.default_rng(903)
    n, resamples = (1500, 1200) if large else (29, 43)
    x = rng.uniform(0, 10, n)
    return x, 2 + 0.7 * x + rng.standard_normal(n), rng.integers(0, n, (resamples, n))


def slope(x, y):
    centred = x - np.mean(x)
    return np.sum(centred * (y - np.mean(y))) / np.sum(centred**2)


@program(bootstrap_arguments)
def bootstrap_slope(x, y, resamples, confidence=0.95):
    """A regression slope with its bootstrap error and percentile interval."""
    estimates = np.array([slope(x[chosen], y[chosen]) for chosen in resamples])
    tail = 100 * (1 - confidence) / 2
    low, high = np.percentile(estimates, [tail, 100 - tail])
    return {"slope": slope(x, y), "error": estimates.std(ddof=1), "interval": (low, high)}


def kalman_arguments(large):
    rng = np.random.default_rng(904)
    n = 2500 if large else 17
    track = np.cumsum(1 + np.cumsum(0.02 * rng.standard_normal((n, 2)), axis=0), axis=0)
    return track + 0.5 * rng.standard_normal((n, 2)), 1.0


@program(kalman_arguments)
def kalman_filter(measurements, dt, process_noise=0.01, sensor_noise=0.25):
    """Track position and velocity in the plane; also return the log-likelihood."""
    F = np.eye(4)
    F[0, 2] = F[1, 3] = dt
    H = np.eye(2, 4)
    Q, R = process_noise * np.eye(4), sensor_noise * np.eye(2)
    x, P = np.zeros(4), np.diag([10.0, 10.0, 1.0, 1.0])
    states = np.zeros((len(measurements), 4))
    likelihood = 0
    for t, z in enumerate(measurements):
        x = F @ x
        P = F @ P @ F.T + Q
        innovation = z - H @ x
        S = H @ P @ H.T + R
        precision = np.linalg.inv(S)
        K = P @ H.T @ precision
        x = x + K @ innovation
        P = (np.eye(4) - K @ H) @ P
        likelihood -= 0.5 * (innovation @ precision @ innovation + math.log(np.linalg.det(S))) + LOG_TWO_PI
        states[t] = x
    return states, P, likelihood


def clipping_arguments(large):
    rng = np.random.default_rng(905)
    n = 500_000 if large else 157
    values = rng.normal(100, 5, n)
    values[::17] += rng.exponential(80, len(values[::17]))
    return (values,)


@program(clipping_arguments)
def sigma_clipped_histogram(values, sigmas=3.0, bins=21):
    """Reject outliers until none is left, then summarise and bin the rest."""
    kept = values
    while True:
        centre, spread = np.median(kept), np.std(kept)
        good = (kept > centre - sigmas * spread) & (kept < centre + sigmas * spread)
        if good.all():
            break
        kept = kept[good]
    counts, edges = np.histogram(kept, bins=bins, range=(centre - 4 * spread, centre + 4 * spread))
    return centre, spread, values.size - kept.size, counts, edges
