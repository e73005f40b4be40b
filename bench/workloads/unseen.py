"""Programs written after the tuning, to show how far it carries. Do not tune on them."""

import numpy as np

from .catalogue import workload


@workload(
    lambda data, rows, columns, steps: (
        data(rows, columns),
        data(rows, columns),
        data(rows, columns, low=0, high=0.4),
        steps,
    ),
    lambda rows, columns, steps: 10 * rows * columns * steps,
    cache=(173, 229, 12),
    large=(2801, 3011, 8),
    gpu=(6007, 7001, 8),
)
def acoustic_wave(now, before, speed, steps):
    for _ in range(steps):
        around = np.roll(now, 1, 0) + np.roll(now, -1, 0) + np.roll(now, 1, 1) + np.roll(now, -1, 1)
        now, before = 1.99 * now - 0.99 * before + speed * (around - 4 * now), now
    return now


@workload(
    lambda data, rows, width: (data(rows, 2 * width, low=-3, high=3), data(width)),
    lambda rows, width: 20 * rows * width,
    cache=(67, 688),
    large=(6151, 1376),
    gpu=(32_771, 1376),
)
def gated_norm(x, gain):
    gate, value = x[:, : len(gain)], x[:, len(gain) :]
    hidden = gate / (1 + np.exp(-gate)) * value
    return hidden / np.sqrt((hidden * hidden).mean(axis=1, keepdims=True) + 1e-6) * gain


@workload(
    lambda data, n, parts, features: (
        data(n, features),
        data(parts, features),
        data(parts, features, low=0.5, high=2),
    ),
    lambda n, parts, features: n * parts * (4 * features + 14),
    cache=(3001, 7, 6),
    large=(900_001, 11, 6),
    gpu=(8_000_009, 11, 6),
)
def responsibilities(x, means, deviations):
    scaled = (x[:, None, :] - means[None]) / deviations[None]
    scores = -0.5 * (scaled**2).sum(axis=2) - np.log(deviations).sum(axis=1)
    weights = np.exp(scores - np.amax(scores, axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


@workload(
    lambda data, rows, columns: (data(rows, columns, low=0),),
    lambda rows, columns: 21 * rows * columns,
    cache=(241, 331),
    large=(3001, 4201),
    gpu=(7001, 9001),
)
def unsharp_mask(image):
    across = (
        image[:, :-4] + 4 * image[:, 1:-3] + 6 * image[:, 2:-2] + 4 * image[:, 3:-1] + image[:, 4:]
    ) / 16
    blurred = (across[:-4] + 4 * across[1:-3] + 6 * across[2:-2] + 4 * across[3:-1] + across[4:]) / 16
    return np.clip(2.5 * image[2:-2, 2:-2] - 1.5 * blurred, 0, 1)


@workload(
    lambda data, n, steps: (data(n, low=0.2, high=0.5), data(n, low=0.05, high=0.15), steps),
    lambda n, steps: 9 * n * steps,
    cache=(2003, 100),
    large=(1_200_007, 200),
    gpu=(6_000_011, 200),
)
def epidemics(contact, recovery, steps):
    sick = np.full_like(contact, 0.01)
    healthy, peak = 1 - sick, sick
    for _ in range(steps):
        caught = contact * healthy * sick
        healthy, sick = healthy - 0.5 * caught, sick + 0.5 * (caught - recovery * sick)
        peak = np.maximum(peak, sick)
    return healthy, peak


@workload(
    lambda data, rows, columns: (data(rows, columns, 3, low=0.01, high=8),),
    lambda rows, columns: 70 * rows * columns,
    cache=(127, 181),
    large=(1801, 2399),
    gpu=(4001, 5303),
)
def tone_map(image):
    light = 0.2126 * image[..., 0] + 0.7152 * image[..., 1] + 0.0722 * image[..., 2]
    exposure = 0.18 / np.exp(np.log(light).mean())
    return (image * (exposure / (1 + exposure * light))[..., None]) ** (1 / 2.2)


@workload(
    lambda data, n, features: (data(n, features), data(features)),
    lambda n, features: 4 * n * features,
    cache=(809, 96),
    large=(70_001, 384),
    gpu=(350_003, 384),
)
def cosine_scores(documents, query):
    return documents @ query / np.sqrt((documents * documents).sum(axis=1) * (query * query).sum())


@workload(
    lambda data, n, lags: (data(n), lags),
    lambda n, lags: 2 * n * lags,
    cache=(20_011, 24),
    large=(12_000_017, 24),
    gpu=(125_000_003, 24),
    slack=50,
)
def autocovariance(x, lags):
    centred = x - x.mean()
    return np.stack([(centred[lag:] * centred[: len(x) - lag]).mean() for lag in range(lags)])


@workload(
    lambda data, n, cells: (data(n, low=0, high=cells - 1.5), data(n), data(cells)),
    lambda n, cells: 12 * n,
    cache=(40_009, 513),
    large=(6_300_011, 4097),
    gpu=(32_000_011, 4097),
)
def push_particles(position, velocity, field):
    cell = position.astype(np.int32)
    share = position - np.floor(position)
    faster = velocity + 0.1 * ((1 - share) * field[cell] + share * field[cell + 1])
    return position + 0.1 * faster, faster


@workload(
    lambda data, assets, days: (data(assets, days, low=90, high=110),),
    lambda assets, days: 18 * assets * days,
    cache=(307, 253),
    large=(20_011, 1259),
    gpu=(100_003, 1259),
)
def downside_risk(prices):
    returns = np.log(prices[:, 1:] / prices[:, :-1])
    losses = np.where(returns < 0, returns, 0)
    return np.sqrt((losses * losses).mean(axis=1)), np.amax(np.abs(returns), axis=1)
