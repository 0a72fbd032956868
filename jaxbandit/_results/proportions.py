"""Intervals for variables that are 0 or 1 in every seed, where Student's can leave [0, 1]."""

import numpy as np
import xarray as xr

# One of these that is 0 in every seed, or 1, is a constant and not a rare event.
_AMOUNTS = (
    *("regret", "comparator_regret", "pending", "propensity", "reward_delay"),
    *("max_pending", "total_delay", "max_delay", "rounds", "simple_regret", "recommended_mean"),
)
_HALVINGS = 50


def is_binary(values: xr.DataArray) -> xr.DataArray:
    """Mark the entries whose value is 0 or 1 in every seed."""
    zeros, ones = (values == 0).sum("seed"), (values == 1).sum("seed")
    binary = (zeros + ones == values.count("seed")) & (zeros + ones > 0)
    return binary & (zeros > 0) & (ones > 0) if values.name in _AMOUNTS else binary


def clopper_pearson(ones: np.ndarray, count: np.ndarray, level: float) -> list[np.ndarray]:
    """Return the exact binomial interval, which covers at least `level` for any proportion."""
    from scipy import stats

    low = stats.beta.ppf((1 - level) / 2, ones, count - ones + 1)
    high = stats.beta.ppf((1 + level) / 2, ones + 1, count - ones)
    return [np.where(ones == 0, 0.0, low), np.where(ones == count, 1.0, high)]


def tango(more: np.ndarray, fewer: np.ndarray, count: np.ndarray, level: float) -> list[np.ndarray]:
    """Return Tango's score interval for a paired difference, and McNemar's p-value.

    Of `count` seeds, the difference is 1 in `more` and -1 in `fewer`. The interval leaves out zero
    just where the test rejects.
    """
    from scipy import stats

    def score(difference: np.ndarray) -> np.ndarray:
        b = (2 * count - more + fewer) * difference - more - fewer
        c = -fewer * difference * (1 - difference)
        share = (np.sqrt(np.maximum(b * b - 8 * count * c, 0)) - b) / (4 * count)  # of -1
        variance = count * (2 * share + difference * (1 - difference))
        return np.abs(more - fewer - count * difference) / np.sqrt(np.maximum(variance, 1e-300))

    limits, z = [], stats.norm.ppf((1 + level) / 2)
    for side in (-1.0, 1.0):
        inside, outside = (more - fewer) / count, np.full(np.shape(count), side)
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            accepted = score(middle) <= z
            inside, outside = (
                np.where(accepted, middle, inside),
                np.where(accepted, outside, middle),
            )
        limits.append(inside)
    return [*limits, 2 * stats.norm.sf(score(np.zeros(np.shape(count))))]
