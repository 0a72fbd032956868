"""Lengths of time, as seconds."""

import contextlib
import datetime
import re
from typing import Any

import numpy as np
import pandas as pd

from .table import Table

# pandas would also read "1,5 h" as 15 hours, and a bare number as nanoseconds.
_CELL = re.compile(r"-?\d+ days?|(-?\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?")
_WITH_UNIT = re.compile(rf"(\d+(\.\d+)? ?[a-zA-Z]+ ?)+|{_CELL.pattern}")
_DEPRECATED_UNIT = re.compile(r"(?<![a-zA-Z])([dwHS]|MIN|[MUN]S)(?![a-zA-Z])")
_SECOND = pd.Timedelta(seconds=1)


def is_duration(value: Any) -> bool:
    return isinstance(value, datetime.timedelta | np.timedelta64 | str)


def in_seconds(duration: Any) -> float:
    if isinstance(duration, str):
        duration = _DEPRECATED_UNIT.sub(lambda unit: unit[0].swapcase(), duration)
    with contextlib.suppress(ValueError):
        if not isinstance(duration, str) or _WITH_UNIT.fullmatch(duration):
            return pd.Timedelta(duration) / _SECOND
    raise ValueError(
        f"{duration!r} is not a duration; give a number and a unit, as in '15min', '2h' or '7D'"
    )


def all_in_seconds(values: Any) -> np.ndarray | None:
    """Convert a sequence of durations, with NaN for NaT. Return None for anything else."""
    if isinstance(values, list | tuple):
        if not any(isinstance(value, datetime.timedelta | np.timedelta64) for value in values):
            return None
        # pandas 2.2 overflows on NumPy's NaT in a list.
        values = [None if pd.isna(value) else value for value in values]
    elif getattr(getattr(values, "dtype", None), "kind", "") != "m":
        return None
    return np.asarray(pd.to_timedelta(values) / _SECOND, float)


def column_in_seconds(table: Table, position: int) -> np.ndarray:
    """Parse durations, with NaN wherever a cell is not written like 00:01:30 or 2 days 00:01:30."""
    text = table.text(position)
    return np.asarray(pd.to_timedelta(text.where(text.str.fullmatch(_CELL))) / _SECOND, float)
