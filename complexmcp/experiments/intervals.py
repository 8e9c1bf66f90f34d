"""95% confidence intervals for the means of episodes."""

import math

import numpy as np
from numpy.typing import NDArray

_Z = 1.959963984540054
_RESAMPLES = 2000


def wilson(successes: float, count: int) -> tuple[float, float]:
    centre = (successes + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(successes * (count - successes) / count + _Z**2 / 4) / (count + _Z**2)
    # Exact at the ends, where rounding could leave the rate outside its own interval.
    return (centre - half if successes else 0.0), (centre + half if successes < count else 1.0)


def bootstrap(values: NDArray[np.float64], seeds: NDArray[np.int64]) -> tuple[float, float]:
    """Percentiles of the mean, resampling whole seeds, since rows that share one move together."""
    _, cluster = np.unique(seeds, return_inverse=True)
    sums, sizes = np.bincount(cluster, values), np.bincount(cluster)
    if len(sums) < 2:
        return math.nan, math.nan
    random = np.random.default_rng(0)
    means = []
    for _ in range(_RESAMPLES):
        drawn = random.integers(len(sums), size=len(sums))
        means.append(sums[drawn].sum() / sizes[drawn].sum())
    low, high = np.quantile(means, [0.025, 0.975])
    return float(low), float(high)
