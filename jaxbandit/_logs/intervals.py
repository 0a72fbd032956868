"""Confidence intervals for a mean of skewed terms.

Each limit is a quantile of the Bayesian bootstrap of the terms, after one more term has been added
at that extreme. For rewards of 0 and 1 that is Clopper and Pearson's interval, and for rare
weighted ones it is close to Fay and Feuer's. The quantile is that of the gamma law with the same
three moments.
"""

from typing import NamedTuple

import numpy as np

_HEAVY_TAIL, _FARTHEST = 0.45, 4  # set by simulation, on log-normal and Pareto amounts


class Range(NamedTuple):
    low: float
    high: float


def interval(
    terms: np.ndarray, extra: Range, users: np.ndarray | None, level: float, freedom: float
) -> Range:
    """Return the interval of the terms' mean. One more term could lie `extra` from it."""
    from scipy import stats

    mean = terms.mean()
    deviations, scale = terms - mean, 1.0
    if users is not None:  # numbered from 0, with none left out
        deviations = np.bincount(users, deviations)
        scale = len(deviations) / len(terms)
    # Student's allowance for a variance that is itself estimated.
    tail = max(stats.norm.sf(stats.t.isf((1 - level) / 2, freedom)), 1e-12)
    below, above = _reach(-deviations, -extra.low, tail), _reach(deviations, extra.high, tail)
    return Range(mean - scale * below, mean + scale * above)


def large(values: np.ndarray) -> float:
    """Return the mean of the positive values weighted by their squares, or 0 if there are none."""
    positive = np.maximum(values, 0)
    squares = positive * positive
    return float(squares @ positive / squares.sum()) if squares.any() else 0.0


def extreme(values: np.ndarray) -> float:
    """Return a `large` value, raised by Hill's tail index if the largest are likely unseen."""
    positive = np.sort(values[values > 0])[::-1]
    top = positive[: max(int(np.sqrt(len(positive))), 3) + 1]
    if len(top) < 4:
        return large(values)
    hill = np.mean(np.log(top[:-1] / top[-1]))  # the variance is infinite from 0.5
    return large(values) * float(np.clip((hill / _HEAVY_TAIL) ** 2, 1, _FARTHEST))


def _reach(deviations: np.ndarray, extra: float, tail: float) -> float:
    from scipy import stats

    extra, count = max(extra, large(deviations)), len(deviations) + 1
    shift, squares = extra / count, deviations * deviations
    second = (squares.sum() + extra**2) / count - shift**2
    third = (squares @ deviations + extra**3) / count - 3 * shift * second - shift**3
    if second <= 0:
        return 0.0
    skew = 2 * third / second**1.5 * np.sqrt(count + 1) / (count + 2)
    return max(0.0, shift + np.sqrt(second / (count + 1)) * float(stats.pearson3.isf(tail, skew)))
