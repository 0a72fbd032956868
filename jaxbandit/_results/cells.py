"""Any DataFrame as rows of one-line texts, for the formats that tables are printed in."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .table import TableEntry

Cell = str | TableEntry
_MATH = re.compile(r"(\$[^$]+\$)")


class Cells(NamedTuple):
    rows: list[list[Cell]]  # the header first
    right: list[bool]  # which columns hold numbers
    columns: pd.Index  # the names of those that are not from the index


def _number(value: Any) -> str:
    if value is pd.NA:
        return "nan"
    if isinstance(value, bool | np.bool_):
        return str(value)
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def label(value: Any) -> Cell:
    """Put a label on one line, joining the levels of a column's name."""
    if isinstance(value, tuple):
        return " / ".join(filter(None, (str(label(part)) for part in value)))
    return value if isinstance(value, TableEntry) else " ".join(str(value).split())


def escape(text: str, as_text: Callable[[str], str], math: bool) -> str:
    """Escape a text by `as_text`. With `math`, what stands between dollar signs is left alone."""
    pieces = _MATH.split(text) if math else [text]
    return "".join(piece if n % 2 else as_text(piece) for n, piece in enumerate(pieces))


def cells(table: pd.DataFrame | pd.Series) -> Cells:
    table, index = pd.DataFrame(table), table.index
    if "horizon" in table.columns.names:  # a bare number over a column would say nothing
        level = "horizon" if table.columns.nlevels > 1 else None
        table = table.rename(columns=_horizon, level=level)
    # An index holds labels, unless it is the row numbers that sorting or filtering leaves.
    labels = [
        level
        for level in map(index.get_level_values, range(index.nlevels))
        if level.name is not None or index.nlevels > 1 or level.dtype.kind not in "iu"
    ]
    columns = [[label("" if one.name is None else one.name), *map(label, one)] for one in labels]
    right = [False] * len(labels)
    for name, values in table.items():
        numeric = pd.api.types.is_numeric_dtype(values.dtype)
        columns.append([label(name), *map(_number if numeric else label, values)])
        right.append(numeric or any(isinstance(value, TableEntry) for value in values))
    return Cells(list(map(list, zip(*columns, strict=True))), right, table.columns)


def _horizon(name: Any) -> Any:
    return f"T = {name:,}" if isinstance(name, int | np.integer) else name
