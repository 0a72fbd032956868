"""A target's weighted rewards, corrected for those that are still on their way."""

from typing import NamedTuple

import numpy as np

from .._censoring.delays import CensoredDelays, cumulative
from .._censoring.drift import Drift, drift
from .availability import NEGLIGIBLE
from .decisions import Orders
from .reading import Arm

_BANDS = 32
_KOLMOGOROV = 2.2  # a Brownian bridge strays this far with a chance of 1e-4


class NoEstimateError(Exception):
    """The log cannot tell a target's value. The message says why."""


class Corrected(NamedTuple):
    terms: np.ndarray  # [rows]: weight times reward, with the same mean at every age
    inflation: float = 1.0  # the most that one reward can count for
    drift: Drift = Drift()
    imputed: float = 0.0  # how much of the value stands for rewards not yet seen


def corrected(
    times: CensoredDelays,
    orders: Orders,
    window: float,
    actions: np.ndarray,
    weights: np.ndarray,
    probabilities: np.ndarray,
    arms: list[Arm],
    users: np.ndarray | None,
) -> Corrected:
    """Weight each reward by 1/G, the inverse of the share of rows as old as its delay.

    G is counted among all the rows. For an arm that the target plays more in some periods than in
    others, each row is weighted by the target's probability of it.
    """
    if problem := times.unsupported(window):
        raise NoEstimateError(f"its rows {problem}")
    rows, delays, amounts = orders.within(window)
    count, seen = len(weights), weights[rows] * amounts
    shares, least = times.share_as_old_as(delays), float(times.share_as_old_as(window))
    groups = np.full(count, -1)  # the row's arm, if it has a G of its own
    for arm in _timed_arms(times, probabilities, window):
        mass, own = probabilities[:, arm], actions[rows] == arm
        if problem := times.unsupported(window, mass):
            raise NoEstimateError(f"the rows in which it plays arm {arms[arm]!r} {problem}")
        as_old = cumulative(-times.ages, mass / mass.sum(), -np.append(delays[own], window))
        shares[own], least = as_old[:-1], min(least, as_old[-1])
        groups[actions == arm] = arm
    counted = seen / shares
    terms = np.bincount(rows, counted, count).astype(float)
    # An old row's term is larger on average than a young one's. That is not noise.
    pooled = groups[rows] < 0
    trend = cumulative(delays[pooled], (counted / shares)[pooled], times.ages) / count
    found = drift(times.ages, weights, groups, users, rows, delays, counted, window)
    imputed = np.abs(counted - seen).sum() / count
    return Corrected(terms - trend + trend.mean(), 1 / least, found, imputed)


def _timed_arms(times: CensoredDelays, probabilities: np.ndarray, window: float) -> list[int]:
    """Find the arms whose probability under the target clearly depends on the rows' ages."""
    if len(probabilities) == 1:
        return []
    edges = np.append(np.quantile(times.ages, np.arange(1, _BANDS) / _BANDS), window)
    bands, timed = np.searchsorted(np.sort(edges), times.ages, "right"), []
    for arm in np.flatnonzero(probabilities.mean(axis=0) > NEGLIGIBLE):
        centred = probabilities[:, arm] - probabilities[:, arm].mean()
        strayed = np.abs(np.cumsum(np.bincount(bands, centred))).max()
        if np.ptp(centred) and strayed > _KOLMOGOROV * np.sqrt(centred @ centred):
            timed.append(int(arm))
    return timed
