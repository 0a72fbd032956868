"""Reading each row's age and delay, and checking that the rewards cover the whole log.

If rewards are missing from either end, rows that earned one count as failures. One rule guards
against that: a silence at either end is refused if it is far longer than any inside the log.
Silences are measured in the rewards that were due, so a campaign that has ended has none, and
nights, weekends and monthly bills excuse their like. Between regular batches, they are measured
in time too.
"""

import datetime
import warnings
from typing import Any

import numpy as np
import pandas as pd

from .._tables.table import FEW_ROWS, Column, Table
from .._tables.times import PLACEHOLDER, Time, read_times
from .delays import CensoredDelays

_LEAST_DUE = 8  # fewer rewards may be missing by chance
_FAR_LONGER = 2  # times the longest silence inside the log
_OVERDUE = 1.25  # times the usual pause between batches; months differ by less
_BATCH = 50  # rewards due in a pause that is no chance
_TRICKLE = 0.3  # of the rewards due: so few do not end a silence
_CUT_SHORT = 0.6  # the same at the log's last time, which may be a part of a day
_DAY = pd.Timedelta("1D")
_MAY_BE_MISSING = 0.01  # of the rewards, from a last day that is known to be cut short
_DELAYS = 64  # the quantiles that stand for all the delays


def read_delays(
    table: Table,
    time: Column,
    reward_time: Column | None,
    until: Time | None,
    timezone: str | None,
    time_format: str | None,
    rewarded: np.ndarray | None = None,
) -> CensoredDelays:
    """Read and check a table's times. `rewarded` marks its amounts other than 0, if it has any."""
    positions = [table.find(column) for column in (time, reward_time) if column is not None]
    columns, end, zone = read_times(table, positions, until, timezone, time_format)
    shown, came = columns[0], columns[-1]
    dated = shown.dtype.kind == "M"
    unit = np.timedelta64(1, "s") if dated else 1.0
    if (undated := pd.isna(shown)).any():
        raise table.error(positions[0], undated, "is a missing time; every row needs one")

    def as_until(value: Any) -> pd.Timestamp | float:
        if zone is not None:
            return pd.Timestamp(value, tz="UTC").tz_convert(zone)
        return pd.Timestamp(value) if dated else float(value)

    last = np.fmax(shown, came).max() if end is None else end[()]
    for at, values in zip(positions, columns, strict=True):
        if (late := values > last).any():
            problem = f"is after the log's end, {as_until(last)}; move until= later, or take out "
            raise table.error(at, late, f"{problem}what was not known by then; {PLACEHOLDER}")
    if (came < shown).any() and (days := _in_days(table, positions[1], shown, came, last, zone)):
        (shown, came, last), zone = days, None
    if (early := came < shown).any():
        own = table.text(positions[0]).iloc[early.argmax()]
        constant = len(np.unique(came[early])) == 1 and came[early][0] <= shown.min()
        remedy = PLACEHOLDER if constant else "check the columns" + " and time zones" * dated
        problem = f"is a reward before its row's time, {own!r}; {remedy}"
        raise table.error(positions[1], early, problem)
    delays = np.full(len(shown), np.nan) if reward_time is None else (came - shown) / unit
    read = CensoredDelays((last - shown) / unit, delays, as_until(last))
    arrived = ~np.isnan(delays)
    if rewarded is not None and arrived.any():  # a 0 at the latest time may mean none yet
        arrived &= rewarded | (came < came[arrived].max())
    if not arrived.any():
        return read

    times, counts = np.unique(came[arrived], return_counts=True)
    latest = arrived & (came == times[-1])
    if not np.isnan(delays).any() and _is_placeholder(counts):
        problem = f"is the latest time, and far commoner than any other; {PLACEHOLDER}"
        raise table.error(positions[1], latest, problem)
    before_end = (last - times) / unit
    earlier, due = _count_due(read, delays[arrived], before_end)
    silences, left = _measure_silences(earlier, due, counts, before_end)
    began, excuses = _find_last_silence(read, silences, left, before_end, end is not None)
    if _stands_out(silences[began + 1 :].max(), excuses) or _is_overdue(silences, before_end):
        stop = as_until(times[began])
        problem = (
            f"is the latest reward, and the log's end is unclear: about "
            f"{counts.sum() - due[began]:,.0f} were due between {stop} and {read.until}, where "
            f"{counts[began + 1 :].sum():,} came. If the rewards are complete only until then, "
            f"give until={str(stop) if dated else stop!r} and take out what is later; correct a "
            f"time that is wrong; {PLACEHOLDER}"
        )
        raise table.error(positions[1], latest, problem)
    if len(times) > 1 and _stands_out(silences[0], silences[1:-1]):
        problem = f"is the first reward, though about {silences[0]:,.0f} were due before it"
        remedy = "add the earlier rewards, or take out the rows before this time"
        raise table.error(positions[1], arrived & (came == times[0]), f"{problem}; {remedy}")
    return read


def _in_days(
    table: Table,
    at: int,
    shown: np.ndarray,
    came: np.ndarray,
    last: Any,
    zone: datetime.tzinfo | None,
) -> tuple[np.ndarray, np.ndarray, np.datetime64] | None:
    """Cut all times to local dates, if the rewards in column `at` have only those."""
    if shown.dtype.kind != "M":
        return None
    starts, ends, (end,) = (
        pd.DatetimeIndex(x, tz="UTC").tz_convert(zone).tz_localize(None)
        for x in (shown, came, [last])
    )
    if (ends > ends.normalize()).any() or (ends < starts.normalize()).any():
        return None
    day = max(ends.max(), end.ceil("D") - _DAY)
    passed, latest = (end - day) / _DAY, ends == day
    if passed and (1 / passed - 1) * latest.sum() > _MAY_BE_MISSING * ends.notna().sum():
        problem = (
            f"has no time of day, and the log ends at {end:%H:%M} on it. Give until='{day.date()}' "
            f"and take out that day, or until='{(day + _DAY).date()}' if its rewards are all in"
        )
        raise table.error(at, latest, problem)
    warnings.warn(
        f"column {table.name(at)!r} has dates only, so all times are cut to their dates, and a "
        "window counts calendar days",
        stacklevel=4,
    )
    return starts.normalize().to_numpy(), ends.to_numpy(), day.to_datetime64()


def _is_placeholder(counts: np.ndarray) -> bool:
    """Tell whether the latest reward time is so common that it must stand for an empty cell."""
    return len(counts) > 1 and counts[-1] >= max(FEW_ROWS, 5 * counts[:-1].max(), counts.sum() / 10)


def _count_due(read: CensoredDelays, delays: np.ndarray, before_end: np.ndarray) -> np.ndarray:
    """Return `[2, times]`: the rewards expected before each time, and up to and including it.

    A reward that took d is as likely to have come from any row at least d old.
    """
    typical = np.quantile(delays, (np.arange(_DELAYS) + 0.5) / _DELAYS, method="inverted_cdf")
    sides = (before_end + 1e-9 * read.ages.max() * np.array([[1], [-1]])).clip(0)
    shares = sum(read.share_as_old_as(sides + d) / read.share_as_old_as(d) for d in typical)
    return np.asarray(shares) * len(delays) / _DELAYS


def _measure_silences(
    earlier: np.ndarray, due: np.ndarray, counts: np.ndarray, before_end: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the silence before each reward time and before the end, and what each time leaves.

    This is Page's CUSUM: it rises by the rewards due, and each reward takes several off it, down to
    0. The first reward resets it.
    """
    falls = counts / np.where(before_end > 0, _TRICKLE, _CUT_SHORT)
    walk = np.cumsum(np.append(0, np.diff(due) - falls[1:]))
    left = walk - np.minimum.accumulate(walk)
    return np.append(0, left - due) + np.append(earlier, counts.sum()), left


def _find_last_silence(
    read: CensoredDelays,
    silences: np.ndarray,
    left: np.ndarray,
    before_end: np.ndarray,
    end_given: bool,
) -> tuple[int, np.ndarray]:
    """Return the reward time after which the last silence began, and those that may excuse it."""
    # A reward that itself sets the log's end cannot show that the rewards go on until then.
    witnesses = len(left) - (not end_given and before_end[-1] == 0)
    began = int(np.flatnonzero(left[: max(witnesses, 1)] == 0)[-1])
    # No earlier silence is like one that is most of the log, or that follows the only batch so far.
    stray_end = not end_given and before_end[began] > read.ages.max() / 2
    lone_batch = len(left) == 1 and read.ages.min() < before_end[0]
    return began, silences[: 0 if stray_end or lone_batch else began + 1]


def _is_overdue(silences: np.ndarray, before_end: np.ndarray) -> bool:
    """Tell whether batches come evenly, and the next is late. That never doubles a silence."""
    pauses, longest = -np.diff(before_end), silences[1:-1].max(initial=0)
    if not _BATCH <= longest < silences[-1]:
        return False
    return bool(pauses.max() < _OVERDUE * np.median(pauses) < before_end[-1])


def _stands_out(silence: float, others: np.ndarray) -> bool:
    return bool(silence >= max(_LEAST_DUE, _FAR_LONGER * others.max(initial=0)))
