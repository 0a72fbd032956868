"""The rows in which an arm could not be played, as before it was added or after it was retired."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

_NEAR = 30  # the plays on each side of a gap that give the arm's rate there
_CHANCE = 1e-4  # of finding a gap in an arm that was always available
_MARGIN = 12  # in mean gaps between plays: how far an arm's last play may lie from its retirement
NEGLIGIBLE = 1e-3  # a probability


class Absence(NamedTuple):
    arm: int
    rows: np.ndarray
    core: np.ndarray  # those rows that are not close to a play of the arm


def given(available: np.ndarray) -> list[Absence]:
    absent = enumerate(map(np.flatnonzero, ~available.T))
    return [Absence(arm, rows, rows) for arm, rows in absent if rows.size]


def keep_their_arms(users: np.ndarray, actions: np.ndarray, propensities: np.ndarray) -> bool:
    """Tell whether users change arms, from row to row, far less than fresh draws would have it."""
    earlier = pd.Series(actions).groupby(users).shift().to_numpy()
    again = ~np.isnan(earlier)
    return bool(np.sum(earlier[again] != actions[again]) < np.sum(1 - propensities[again]) / 3)


def inferred(
    times: np.ndarray,
    actions: np.ndarray,
    propensities: np.ndarray,
    ranks: np.ndarray,
    draws: np.ndarray,
) -> list[Absence]:
    """Find each arm's absences: gaps far too long for its rate and propensities on each side.

    Rows with the same number in `draws` got their arm from one draw, and count once.
    """
    order, found = np.lexsort([ranks, times]), []
    times, actions, propensities, draws = (x[order] for x in (times, actions, propensities, draws))
    for arm in np.unique(actions):
        plays = np.flatnonzero(actions == arm)
        gaps = list(_gaps(plays, propensities[plays], times, draws))
        # Σ 1/propensity estimates how many rows had the arm. If that is far more than lie outside
        # the gaps, the table is merely sorted.
        had, lacked = np.sum(1 / propensities[plays]), sum(gap.stop - gap.start for gap, _ in gaps)
        if had < 1.5 * (len(order) - lacked) or had < len(order) / 2:
            found += [Absence(int(arm), order[gap], order[core]) for gap, core in gaps]
    return found


def _gaps(
    plays: np.ndarray, propensities: np.ndarray, times: np.ndarray, draws: np.ndarray
) -> Iterator[tuple[slice, slice]]:
    if len(plays) < 3:
        return
    edges = np.concatenate([[-1], plays, [len(times)]])
    lengths, needed = np.diff(edges) - 1, np.log(len(edges) / _CHANCE)
    for at in np.flatnonzero(lengths * np.append(propensities[0], propensities) > needed):
        sides = slice(max(at - _NEAR, 0), at), slice(at, at + _NEAR)
        near = [(plays[side], propensities[side]) for side in sides if len(plays[side]) > 1]
        # The mean gap is the longest that the plays or their propensities suggest.
        mean_gap = max(max(np.diff(rows).mean(), 1 / chances.min()) for rows, chances in near)
        count = max(len(rows) for rows, _ in near) - 1
        start, stop = edges[at] + 1, edges[at + 1]
        # Minus the log of the chance of so long a gap, with the rate estimated from `count` gaps.
        if count * np.log1p(len(np.unique(draws[start:stop])) / (count * mean_gap)) <= needed:
            continue
        margin = int(min(_MARGIN * mean_gap, lengths[at] / 3))
        core = slice(start + margin * (at > 0), stop - margin * (at < len(plays)))
        if at > 0 and (day := _partial_day(times, plays, propensities, start - 1)):
            start = day.start
        if at < len(plays) and (day := _partial_day(times, plays, propensities, stop)):
            stop = day.stop
        yield slice(start, stop), core


def _partial_day(
    times: np.ndarray, plays: np.ndarray, propensities: np.ndarray, play: int
) -> slice | None:
    """Return the rows that share a play's time, if only some of them had the arm."""
    start, stop = np.searchsorted(times, times[play]), np.searchsorted(times, times[play], "right")
    had = np.sum(1 / propensities[(plays >= start) & (plays < stop)])
    return slice(start, stop) if had < 0.9 * (stop - start) else None


def conflicts(absences: list[Absence], probabilities: np.ndarray) -> list[Absence]:
    """Return the absences in which a target's `[rows or 1, arms]` probabilities play the arm."""
    return [
        absence
        for absence in absences
        if probabilities[absence.core if len(probabilities) > 1 else 0, absence.arm].mean()
        > NEGLIGIBLE
    ]


def mask(absences: list[Absence], actions: np.ndarray, arms: int) -> np.ndarray:
    """Return a `[rows, arms]` mask of the arms that were available."""
    available = np.ones((len(actions), arms), bool)
    for absence in absences:
        available[absence.rows, absence.arm] = False
    bare = np.flatnonzero(~available.any(axis=1))
    available[bare, actions[bare]] = True
    return available
