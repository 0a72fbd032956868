"""Columns of times: plain numbers, or dates with or without a time zone."""

import datetime
import numbers
import re
import warnings
import zoneinfo
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from .table import Table

Time = float | str | datetime.date | np.datetime64

_UNIT = "datetime64[us]"
_MAX_FORMATS = 12  # a spreadsheet leaves out midnight, and a database the fraction .000
_NUMBER_LIKE = re.compile(r"[-+]?(\d*([\s,.']\d{3})*[.,])?\d+([\s']\d{3})*([eE][-+]?\d+)?")
_NO_TIME = ("nat", "none")
# Each way to write a zone after a clock, in a text and in a format. Both are respelt for %z.
_ZONE = re.compile(
    r"(?i)(:\d\d(?:\.\d+)?(?: ?[ap]m)?)\s*(?:(?:utc|gmt)?([+-]\d\d):?(\d\d)?|z|utc|gmt)(?!\S)"
)
_FORMAT_ZONE = re.compile(
    r"^((?:(?!%[zZ]).)*?%[MSfp])\s*(?i:(?:utc|gmt)?(?:%z|[+-]\d[\d:]*)|z|utc|gmt|$)"
)
_ISO_OFFSET = re.compile(r"[T\s]\d[\d:.]*\s*[Z+-]")
_UNGUESSED = "%a %b %d %H:%M:%S %z %Y"  # as Twitter and Unix's date write a time
PLACEHOLDER = "if it stands for no reward yet, leave the cell empty"


class _Dates(NamedTuple):
    values: np.ndarray  # in UTC where zoned, and otherwise as written
    zoned: np.ndarray
    zones: set[datetime.tzinfo | None]  # None stands for several


def read_times(
    table: Table,
    positions: list[int],
    until: Time | None,
    timezone: str | None,
    time_format: str | None,
) -> tuple[list[np.ndarray], np.ndarray | None, datetime.tzinfo | None]:
    """Return some columns and `until` on one clock, and their zone. If there is one, that is UTC.

    The first column decides between numbers and `datetime64`. NaN or NaT marks an empty cell.
    """
    if time_format is None and _holds_numbers(table, positions[0]):
        if timezone is not None:
            raise ValueError(f"{table.source}: the times are plain numbers, so leave out timezone=")
        plain = [_numbers(table, at) for at in positions]
        if not (until is None or (isinstance(until, numbers.Real) and np.isfinite(until))):
            raise ValueError(
                f"{table.source}: column {table.name(positions[0])!r} holds plain numbers and not "
                f"dates, so until must be a number too, not {until!r}"
            )
        return plain, None if until is None else np.asarray(until, float), None

    columns = _dates(table, positions, time_format)
    zones = set().union(*(column.zones for column in columns))
    local = None if timezone is None else _named_zone(timezone)
    if zones and local is None:
        for at, column in zip(positions, columns, strict=True):
            if (bare := ~column.zoned & ~np.isnat(column.values)).any():
                problem = "has no time zone, though other times do; say where it is with timezone="
                raise table.error(at, bare, problem)
    shared = local or (next(iter(zones)) if len(zones) == 1 else None)
    zone = shared or (datetime.UTC if zones else None)
    values = [
        _in_utc(table, at, column, local) for at, column in zip(positions, columns, strict=True)
    ]
    return values, _read_until(until, zone, shared is not None), zone


def _holds_numbers(table: Table, at: int) -> bool:
    """Tell numbers from dates. Unreadable numbers count, so that the message is about a number."""
    first = table.cells[at].dropna().head(500).map(lambda cell: str(cell).strip())
    return 2 * sum(map(bool, map(_NUMBER_LIKE.fullmatch, first))) > len(first)


def _numbers(table: Table, at: int) -> np.ndarray:
    values = table.finite_numbers(at, "write it as the others are", table.missing(at, _NO_TIME))
    filled = values[np.isfinite(values)]
    for digits, pattern in ((8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")):
        years = filled / 10 ** (digits - 4)
        if filled.size and ((years > 1900) & (years < 2100) & (filled % 1 == 0)).all():
            texts = np.unique(filled).astype(np.int64).astype(str)
            if pd.to_datetime(texts, format=pattern, errors="coerce").notna().all():
                problem = f"could be a number or a date; for a date, set time_format={pattern!r}"
                raise table.error(at, np.isfinite(values), problem)
    return values


def _dates(table: Table, positions: list[int], time_format: str | None) -> list[_Dates]:
    """Parse dates in the order of day and month that fits every cell. If both do, refuse them."""

    def read(day_first: bool) -> list[_Dates]:
        return [_column(table, at, time_format, day_first) for at in positions]

    def unread(columns: list[_Dates]) -> list[np.ndarray]:
        return [np.isnat(x.values) & wanted for x, wanted in zip(columns, filled, strict=True)]

    filled = [~table.missing(at, _NO_TIME).to_numpy() for at in positions]
    readings = [read(day_first=False)]
    texts = (table.distinct(at) for at in positions if table.cells[at].dtype.kind != "M")
    if time_format is None and not all(x[:4].isdigit() for column in texts for x in column):
        readings.append(read(day_first=True))
    best, *others = sorted(readings, key=lambda columns: np.sum(unread(columns)))
    for at, bad in zip(positions, unread(best), strict=True):
        if bad.any():
            like = f"of the form {time_format!r}" if time_format else "like the others"
            remedy = "write it like 2026-01-15 09:30:00+01:00, or give its form in time_format="
            if at != positions[0] and table.text(at)[bad].nunique() == 1:
                remedy = f"{PLACEHOLDER}; or else {remedy}"
            raise table.error(at, bad, f"is not a date {like}; {remedy}")
    for other in others:
        for at, one, two, wanted in zip(positions, best, other, filled, strict=True):
            if not np.any(unread(other)) and (differ := (one.values != two.values) & wanted).any():
                remedy = "say which in time_format=, such as '%d/%m/%Y %H:%M'"
                raise table.error(at, differ, f"is ambiguous: day or month first? Please {remedy}")
    return best


def _column(table: Table, at: int, time_format: str | None, day_first: bool) -> _Dates:
    if table.cells[at].dtype.kind == "M":
        return _of_stamps(pd.DatetimeIndex(table.cells[at]))
    texts = table.text(at).mask(table.missing(at, _NO_TIME), "")
    if pd.api.types.is_float_dtype(table.cells[at]):  # 20260115 in a column with gaps
        texts = texts.str.removesuffix(".0")
    return _parse(texts.to_numpy(object), time_format, day_first)


def _of_stamps(stamps: pd.DatetimeIndex) -> _Dates:
    if stamps.tz is None or stamps.isna().all():
        return _Dates(stamps.to_numpy(_UNIT), np.zeros(len(stamps), bool), set())
    offset = stamps.tz.utcoffset(None)  # so that UTC, GMT and +00:00 are one zone
    zone = stamps.tz if offset is None else datetime.timezone(offset)
    return _Dates(stamps.tz_convert(None).to_numpy(_UNIT), stamps.notna(), {zone})


def _parse_as(texts: np.ndarray, pattern: str) -> _Dates:
    try:
        with warnings.catch_warnings(action="error", category=FutureWarning):  # pandas 2 only warns
            return _of_stamps(pd.to_datetime(texts, format=pattern, errors="coerce"))
    except (ValueError, FutureWarning):  # the offsets differ
        stamps = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True)
        return _of_stamps(stamps)._replace(zones={None})


def _parse(texts: np.ndarray, time_format: str | None, day_first: bool) -> _Dates:
    """Parse each text in the first format that fits it. NaT marks those that none does."""
    dates = _Dates(np.full(len(texts), "NaT", _UNIT), np.zeros(len(texts), bool), set())
    spelt = (_ZONE.sub(lambda x: f"{x[1]} {x[2] or '+00'}{x[3] or '00'}", one) for one in texts)
    texts, unread = np.fromiter(spelt, object), texts != ""

    def read(pattern: str, among: np.ndarray | bool = True) -> None:
        if (rows := unread & among).any():
            dates.values[rows], dates.zoned[rows], zones = _parse_as(texts[rows], pattern)
            dates.zones.update(zones)
            unread[rows] = np.isnat(dates.values[rows])

    if time_format not in (None, "ISO8601"):
        for zone in (" %z", "%z", " %Z", ""):
            read(_FORMAT_ZONE.sub(rf"\1{zone}", str(time_format)))
        return dates
    read("ISO8601", np.fromiter(map(_ISO_OFFSET.search, texts), bool, len(texts)))
    read("ISO8601")  # apart, or pandas would give these a zone too
    for _ in range(_MAX_FORMATS):
        if not unread.any() or not (guess := _format_of(texts[unread.argmax()], day_first)):
            break
        read(guess)
    read(_UNGUESSED)
    return dates


def _format_of(text: str, day_first: bool) -> str | None:
    """Guess a whole date's format, if its day and month may come in the order asked for."""
    text = re.sub(r"(?i)\b\d\d?(:[\d:]+ ?)[ap]m", r"01\1AM", text)  # pandas guesses only mornings
    with warnings.catch_warnings(action="ignore"):  # that it had to swap the day and the month
        pattern = guess_datetime_format(text, dayfirst=day_first and not text[:4].isdigit())
    if not pattern or "%Y" not in pattern or "%d" not in pattern:
        return None
    if "%m" not in pattern or pattern.startswith("%Y"):
        return None if re.match("%Y.?%d", pattern) else pattern
    return pattern if (pattern.index("%d") < pattern.index("%m")) == day_first else None


def _named_zone(name: str) -> datetime.tzinfo:
    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"unknown timezone {name!r}; try 'UTC' or 'Europe/Paris'") from None


def _in_utc(table: Table, at: int, column: _Dates, local: datetime.tzinfo | None) -> np.ndarray:
    if local is None:
        return column.values
    placed = pd.DatetimeIndex(column.values).tz_localize(local, ambiguous="NaT", nonexistent="NaT")
    values = np.where(column.zoned, column.values, placed.tz_convert(None).to_numpy(_UNIT))
    if (unclear := np.isnat(values) & ~np.isnat(column.values)).any():
        problem = f"is ambiguous or does not exist in {local}, whose clocks changed then"
        raise table.error(at, unclear, f"{problem}; give the times in UTC, or with their offsets")
    return values


def _read_until(
    until: Time | None, zone: datetime.tzinfo | None, shared: bool
) -> np.ndarray | None:
    """Parse `until`. Without a zone of its own, it is in the one that the times share."""
    if until is None:
        return None
    one, other = (_parse(np.array([str(until)], object), None, order) for order in (False, True))
    readings = {x.values[0] for x in (one, other) if not np.isnat(x.values[0])}
    if isinstance(until, int | float | np.number) or len(readings) != 1:
        raise ValueError(f"until must be a date such as '2026-01-15 09:30', not {until!r}")
    value, zoned = readings.pop(), one.zoned[0] or other.zoned[0]
    if zoned and zone is None:
        raise ValueError(f"until={until!r} has a time zone, and the times none; set timezone=")
    if zone is not None and not zoned:
        if not shared:
            raise ValueError(
                f"until={until!r} has no time zone, and the times have several; add its offset, as "
                "in '2026-01-15 00:00+01:00', or set timezone="
            )
        value = pd.Timestamp(value).tz_localize(zone).tz_convert(None).to_datetime64()
    return np.asarray(value, _UNIT)
