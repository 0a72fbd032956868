"""Whether rewards or their delays change with the date, which the weights 1/G cannot allow for."""

import warnings
from typing import NamedTuple

import numpy as np

from .delays import CensoredDelays, cumulative

CLEAR = 4.0  # standard errors
_ENOUGH_ROWS = 100
_LEAST_VISIBLE = 0.1  # so that no reward of a very young row stands for more than ten
_HARMLESS = 0.02  # of the median age: a change of delays that is small beside this moves no value


class Drift(NamedTuple):
    missed: float = 0.0  # what the weights miss in each row, if the young rows earn otherwise
    level: float = 0.0  # that, in standard errors
    pace: float = 0.0  # how much sooner the young rows' rewards come, in standard errors


def drift(
    ages: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray,
    users: np.ndarray | None,
    rows: np.ndarray,
    delays: np.ndarray,
    counted: np.ndarray,
    window: float,
) -> Drift:
    """Test for a change by date within `groups`. A reward has a row, a delay and an amount."""
    rows, delays, counted = (column[counted != 0] for column in (rows, delays, counted))
    if np.count_nonzero(weights) < _ENOUGH_ROWS or ages.min() >= window or not delays.any():
        return Drift()
    scores, variance = np.zeros((2, len(rows))), 0.0
    for group in np.unique(groups[rows]):
        own, peers = groups[rows] == group, (groups == group) & (weights > 0)
        age, weight, delay = ages[rows[own]], weights[rows[own]], delays[own]
        scores[0, own], spread = _level(ages[peers], weights[peers], age, delay, counted[own])
        scores[1, own] = _pace(age, weight, delay, window)
        variance += spread
    owners = rows if users is None else users[rows]
    errors = np.array([np.linalg.norm(np.bincount(owners, score)) for score in scores])
    # Young rows with few rewards understate their own variance.
    least = np.sqrt(variance), _HARMLESS * np.median(ages) * np.linalg.norm(weights[rows])
    level, pace = scores.sum(axis=1) / np.maximum(errors, least).clip(1e-9 * np.abs(counted).max())
    return Drift(scores[0].sum() / len(ages), level, pace)


def weights_for_law(
    times: CensoredDelays, groups: np.ndarray, rows: np.ndarray, delays: np.ndarray, window: float
) -> np.ndarray:
    """Weight each delay by 1/G within its group; or, after a change, keep only the old rows'."""
    weights, ages = np.zeros(len(rows)), times.ages
    for group in np.unique(groups[rows]):
        own = groups[rows] == group
        weights[own] = 1 / times.take(groups == group).share_as_old_as(delays[own])
    found = drift(ages, np.ones(len(ages)), groups, None, rows, delays, weights, window)
    moved = abs(found.level) > CLEAR and abs(found.missed) > _HARMLESS * weights.sum() / len(ages)
    if abs(found.pace) <= CLEAR and not moved:
        return weights
    old = ages >= window
    warnings.warn(
        f"rewards or their delays have changed with the date, so the law is that of the "
        f"{old.sum():,} rows that are at least {times.in_words(window)} old",
        stacklevel=3,
    )
    return old[rows] / old.mean()


def _level(
    all_ages: np.ndarray,
    weights: np.ndarray,
    ages: np.ndarray,
    delays: np.ndarray,
    counted: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Score each reward for a change of rate, and return the variance of their sum under none.

    A reward is scaled up by how little a row of its age shows, as in the chain ladder. If nothing
    changes, it is as likely to lie in any row that is old enough to show it.
    """
    both, sizes = np.append(all_ages, ages), np.abs(counted)
    visible = cumulative(delays, sizes, both)
    usual = np.average(visible[: len(all_ages)], weights=weights)
    # Rows too young to show anything are taken to carry on the trend of the others.
    trend = 4 * (1 - usual / sizes.sum()) * (both < np.median(all_ages))
    peers, own = np.split(trend + 1 / np.maximum(visible / usual, _LEAST_VISIBLE), [len(all_ages)])
    mass, first, second = (cumulative(-all_ages, weights * peers**n, -delays) for n in range(3))
    mean = first / mass
    return counted * (own - mean), counted**2 @ np.maximum(second / mass - mean**2, 0)


def _pace(ages: np.ndarray, weights: np.ndarray, delays: np.ndarray, window: float) -> np.ndarray:
    """Score each reward for a change of delays, by a log-rank test in reverse time.

    A reward is compared with those that took no longer, in rows old enough to have shown it.
    """

    def at_risk(values: np.ndarray) -> np.ndarray:
        too_young = values.sum() - cumulative(-ages, values, -delays)
        return cumulative(delays, values, delays) - too_young

    def while_at_risk(values: np.ndarray) -> np.ndarray:
        sooner = values.sum() - cumulative(-delays, values, -delays)
        return cumulative(delays, values, ages) - sooner

    maturity = np.minimum(ages / window, 1) ** 2
    mass = at_risk(weights)
    mean, hazard = at_risk(weights * maturity) / mass, weights * delays / mass
    expected = maturity * while_at_risk(hazard) - while_at_risk(hazard * mean)
    return weights * (delays * (maturity - mean) - expected)
