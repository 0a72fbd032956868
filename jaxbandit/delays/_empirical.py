"""Delays resampled from measurements."""

import os
from dataclasses import KW_ONLY, field
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from .._censoring.delays import Length, law_of
from .._censoring.drift import weights_for_law
from .._censoring.log_end import read_delays
from .._core import checks
from .._numerics import draws
from .._tables import durations
from .._tables.reading import read_table
from .._tables.table import Column
from .._tables.times import Time
from .._tables.totals import checked_frame
from ._parametric import Independent, round_fairly

_INVALID = ("refuse", "drop", "zero")
_REMEDY = "correct it, or set invalid='drop' or invalid='zero'"


class Empirical(Independent):
    """Draws from `values` with replacement.

    If some waits had not ended when they were measured, use `from_times`: without them the delays
    are too short.

    Args:
        values: measured delays, as numbers or durations; `inf` means never.
        weights: how often each occurred. By default, once.
        time_per_round: the length of a round, in the unit of `values`, or else a duration such as
            `timedelta(minutes=15)` or "15min". A fraction of a round is rounded up with that
            probability, which keeps the mean.
        invalid: "refuse", "drop" or "zero" the values that are negative or not numbers.
    """

    values: Any
    _: KW_ONLY
    weights: Any = None
    time_per_round: Any = 1.0
    invalid: str = "refuse"
    _thresholds: Any = field(default=None, init=False)  # cumulative weights, out of 2³⁰

    def __post_init__(self) -> None:
        if isinstance(self.values, pd.Series) and self.values.index.inferred_type != "integer":
            checked_frame(self.values.to_frame("values"), "Empirical")
        seconds = durations.all_in_seconds(self.values)
        if (seconds is not None) != durations.is_duration(self.time_per_round):
            raise TypeError(
                "Empirical: values and time_per_round must both be numbers, or both durations "
                "such as timedelta(minutes=15)"
            )
        if seconds is not None:
            self._set("values", seconds)
            self._set("time_per_round", durations.in_seconds(self.time_per_round))
        elif getattr(getattr(self.values, "dtype", None), "kind", "") == "M":
            raise TypeError("Empirical: values are dates; subtract each start from its end")
        super().__post_init__()

    def validate(self) -> None:
        checks.one_of("value of invalid", self.invalid, _INVALID)
        checks.number(self, "time_per_round", above=0)
        checks.array(self, "values", "count", finite=False)
        valid = self.values >= 0
        if self.invalid == "refuse":
            checks.every(self, "values", valid, f"be at least 0 ({_REMEDY})")
        kept = valid if self.invalid == "drop" else np.ones_like(valid)
        if self.weights is not None:
            checks.array(self, "weights", "count", finite=True, count=len(self.values))
            checks.every(self, "weights", self.weights >= 0, "be at least 0")
            kept = kept & (self.weights > 0)
        if not kept.any():
            raise checks.fail(self, "no valid value with a positive weight is left")
        self._set("values", np.where(valid, self.values, 0.0)[kept])
        if self.weights is not None:
            self._set("weights", self.weights[kept].astype(float))
            shares = np.cumsum(self.weights) / np.sum(self.weights)
            self._set("_thresholds", np.round(shares * 2**30).astype(np.int32))

    @classmethod
    def from_csv(
        cls,
        path: str | os.PathLike[str],
        column: Column,
        header: bool = True,
        *,
        weights: Column | None = None,
        time_per_round: Any = 1.0,
        invalid: str = "refuse",
        sep: str | None = None,
        decimal: str = ".",
        skip_rows: int = 0,
        encoding: str = "utf-8",
        sheet: str | None = None,
    ) -> Self:
        """Read delays from a column of a file, as `Classification.from_csv` reads one.

        Args:
            path: the file.
            column: the column of delays.
            weights: a column of counts, if each row stands for several.
            time_per_round: the length of a round, in the unit of the column. If it is a duration,
                the column holds durations, written like 00:01:30 or 2 days 00:01:30.
            invalid: "refuse", "drop" or "zero" the negative and missing values. Other text is
                always refused, since it more often means a wrong `decimal` or column.
            header, sep, decimal, skip_rows, encoding, sheet: as in `Classification.from_csv`.
        """
        table = read_table(path, header, sep, decimal, skip_rows, encoding, sheet)
        at = table.find(column)
        if durations.is_duration(time_per_round):
            values = durations.column_in_seconds(table, at)
            time_per_round = durations.in_seconds(time_per_round)
            problem = "is not a duration like 00:01:30; for numbers, make time_per_round a number"
        else:
            values = table.numbers(at)
            problem = (
                f"is not a number with decimal={decimal!r}; correct it, or for durations make "
                "time_per_round a duration"
            )
        if (unread := np.isnan(values) & ~table.missing(at)).any():
            raise table.error(at, unread, problem)
        if invalid == "refuse" and (bad := ~(values >= 0)).any():
            raise table.error(at, bad, f"is a negative or missing delay; {_REMEDY}")
        counts = None if weights is None else table.finite_numbers(table.find(weights))
        return cls(values, weights=counts, time_per_round=time_per_round, invalid=invalid)

    @classmethod
    def from_times(
        cls,
        path: pd.DataFrame | str | os.PathLike[str],
        time: Column,
        reward_time: Column,
        *,
        window: Length,
        time_per_round: Length,
        until: Time | None = None,
        timezone: str | None = None,
        time_format: str | None = None,
        header: bool = True,
        sep: str | None = None,
        decimal: str = ".",
        skip_rows: int = 0,
        encoding: str = "utf-8",
        sheet: str | None = None,
    ) -> Self:
        """Estimate the law from when waits began and ended, allowing for those still open.

        Leaving those out would keep the quick ones and lose the slow. Here each delay seen counts
        1/(the share of rows at least that old), as in `Log.delays`. If the waits have changed with
        the date, the law is that of the rows as old as `window`, and a warning says so.

        Args:
            path: a file, or a DataFrame.
            time, reward_time: the columns of starts and ends. An empty end means not yet.
            window: the longest delay that counts.
            time_per_round: the length of a round. Both are durations such as "7D" if the times are
                dates, and otherwise numbers in their unit.
            until, timezone, time_format: as in `Log.from_frame`.
            header, sep, decimal, skip_rows, encoding, sheet: as in `from_csv`.

        Returns:
            The law of the delays that are at most `window`. Its `weights` sum to the share of all
            waits that end within it.
        """
        if isinstance(path, pd.DataFrame):
            table = checked_frame(path)
        else:
            table = read_table(path, header, sep, decimal, skip_rows, encoding, sheet)
        waits = read_delays(table, time, reward_time, until, timezone, time_format)
        length, rows = waits.length("window", window), f"the rows of {table.source}"
        waits.require_support(length, rows)
        came = np.flatnonzero(waits.delays <= np.minimum(length, waits.ages))
        weights = weights_for_law(
            waits, np.zeros(len(waits.ages)), came, waits.delays[came], length
        )
        values, shares = law_of(waits.delays[came], weights / len(waits.ages), rows)
        return cls(values, weights=shares, time_per_round=waits.round_length(time_per_round))

    @property
    def mean(self) -> float:
        """The mean delay, in rounds."""
        return float(np.average(self.values, weights=self.weights)) / self.time_per_round

    @property
    def largest(self) -> float:
        return float(np.ceil(self.values.max() / self.time_per_round))

    def sample(self, key: Array) -> Array:
        if self._thresholds is None:
            row = draws.integer(key, len(self.values))
        else:
            row = jnp.searchsorted(
                self._thresholds, draws.integer(key, 2**30), "right", method="scan_unrolled"
            )
        return round_fairly(key, jnp.asarray(self.values)[row] / self.time_per_round)
