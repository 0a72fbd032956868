"""Delays that a table's end has censored, and the weights that correct for it.

A row of age A shows its reward only if the delay is at most A. If G(d) is the share of rows at
least d old, a reward with delay d is seen with probability G(d), so one that is seen counts 1/G(d).
"""

import dataclasses
import datetime
import functools
from typing import Self

import numpy as np
import pandas as pd

from .._tables import durations

Length = float | str | datetime.timedelta | np.timedelta64

_OLD_SHARE, _OLD_ROWS = 0.1, 30  # either supports a window
_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}


@dataclasses.dataclass(frozen=True)
class CensoredDelays:
    """Each row's age and delay: in seconds if `until` is a date, or else in the table's unit."""

    ages: np.ndarray  # [rows]: from each row's time to `until`
    delays: np.ndarray  # [rows]: NaN where nothing has come
    until: pd.Timestamp | float

    @property
    def dated(self) -> bool:
        return isinstance(self.until, pd.Timestamp)

    @property
    def time_per_row(self) -> float:
        """The mean time between rows, leaving out stray rows far from all the others."""
        low, high = np.quantile(self.ages, [0.01, 0.99])
        reach = (high - low) or np.inf
        ages = self.ages[(self.ages >= low - reach) & (self.ages <= high + reach)]
        return float(np.ptp(ages)) / max(len(ages) - 1, 1)

    def take(self, rows: np.ndarray) -> Self:
        return dataclasses.replace(self, ages=self.ages[rows], delays=self.delays[rows])

    def length(self, name: str, value: Length) -> float:
        """Convert a user's length of time to the unit of the ages."""
        if durations.is_duration(value) != self.dated:
            wanted = (
                "dates, so {} must be a duration such as '7D'"
                if self.dated
                else "plain numbers, so {} must be a number in the same unit"
            )
            raise TypeError(f"the times are {wanted.format(name)}, not {value!r}")
        length = durations.in_seconds(value) if self.dated else float(value)  # type: ignore[arg-type]
        if not 0 <= length < np.inf:
            raise ValueError(f"{name} must be finite and not negative, not {value!r}")
        return length

    def round_length(self, given: Length | None) -> float:
        """Convert a round's length likewise. By default it is the mean time between rows."""
        length = self.time_per_row if given is None else self.length("time_per_round", given)
        if not length:
            raise ValueError("time_per_round must be above 0")
        return length

    def before_end(self, lengths: np.ndarray) -> pd.DatetimeIndex | np.ndarray:
        if self.dated:
            return self.until - pd.to_timedelta(lengths, "s").round("us")
        return self.until - lengths

    def in_words(self, length: float) -> str:
        if not self.dated:
            return f"{length:,.6g}"
        unit = next((unit for unit, size in _UNITS.items() if length >= 2 * size), "seconds")
        return f"{length / _UNITS[unit]:,.4g} {unit}"

    @functools.cached_property
    def _ordered_ages(self) -> np.ndarray:
        return np.sort(self.ages)

    def share_as_old_as(self, length: np.ndarray | float) -> np.ndarray:
        """Return G, the share of rows whose age is at least `length`."""
        return 1 - np.searchsorted(self._ordered_ages, length, "left") / len(self.ages)

    def unsupported(self, window: float, mass: np.ndarray | None = None) -> str | None:
        """Say why too few rows are as old as the window, if so. `mass` weights the rows."""
        mass = np.ones(len(self.ages)) if mass is None else mass
        old = mass[self.ages >= window].sum()
        if old >= min(_OLD_SHARE * mass.sum(), _OLD_ROWS * mass.max()):
            return None
        if old:
            problem = f"only {old / mass.sum():.2%} of them are that old"
        else:
            problem = f"the oldest is {self.in_words(self.ages[mass > 0].max())} old"
        return (
            f"cannot support a window of {self.in_words(window)}: {problem}, so the slower "
            "rewards are unknown; shorten the window"
        )

    def require_support(self, window: float, rows: str) -> None:
        if problem := self.unsupported(window):
            raise ValueError(f"{rows} {problem}")


def cumulative(delays: np.ndarray, amounts: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Sum, for each age, the amounts whose delay is at most that."""
    order = np.argsort(delays)
    return np.cumsum(np.append(0, amounts[order]))[np.searchsorted(delays[order], ages, "right")]


def law_of(delays: np.ndarray, weights: np.ndarray, rows: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct delays that have weight, and the total weight of each."""
    if not weights.any():
        raise ValueError(f"none of {rows} has a reward within the window, so no delay is known")
    values, which = np.unique(delays[weights > 0], return_inverse=True)
    return values, np.bincount(which, weights[weights > 0])
