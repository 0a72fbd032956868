"""A paper's table: policies down, settings across, and the best in bold."""

import dataclasses
import math

import numpy as np
import pandas as pd
import xarray as xr

from .._core import checks
from . import statistics
from .dims import CELL_DIMS

CORRECTIONS = (None, "holm", "bonferroni")
_MOST_DIGITS = 12


@dataclasses.dataclass(frozen=True, order=True)
class TableEntry:
    """A mean ± its margin. Unlike a string, it keeps its bold through slicing and transposing."""

    mean: float
    margin: float  # half the width of the mean's confidence interval
    bold: bool
    digits: int
    limits: tuple[float, ...] = ()  # those of a proportion, whose interval is not symmetric

    def __float__(self) -> float:
        return self.mean

    @property
    def text(self) -> str:
        numbers = self.mean, self.margin, *self.limits
        mean, margin, *limits = (f"{number:z,.{self.digits}f}" for number in numbers)
        if limits:
            return f"{mean} [{', '.join(limits)}]"
        return mean if math.isnan(self.margin) else f"{mean} ± {margin}"

    def __repr__(self) -> str:
        return self.text + "*" * self.bold


def paper_table(
    values: xr.DataArray,
    level: float,
    maximize: bool | None,
    correction: str | None,
    digits: int | None,
) -> pd.DataFrame:
    """Tabulate one number for each cell and seed. With no `maximize`, nothing is bold."""
    checks.one_of("correction", correction, CORRECTIONS)
    if digits is not None and digits not in range(_MOST_DIGITS + 1):
        raise ValueError(f"digits must be a whole number from 0 to {_MOST_DIGITS}, not {digits!r}")
    if not values.sizes["horizon"]:
        raise ValueError("no cell of this result runs that long; lower at=")
    values = values.transpose(*CELL_DIMS, "seed")
    table = statistics.estimate(values, level)
    best = statistics.best_policy(table["mean"], bool(maximize))
    paired = statistics.paired(values, values.isel(policy=best).drop_vars("policy"), level)
    table = table.assign(p_value=paired["p_value"]).transpose(*CELL_DIMS)
    names = "mean", "ci_low", "ci_high", "proportion", "p_value"
    by_setting = (table[name].values.reshape(values.sizes["policy"], -1).T for name in names)
    columns = []
    for mean, low, high, binary, p, first in zip(*by_setting, best.values.flat, strict=True):
        rivals = (np.arange(len(p)) != first) & ~np.isnan(p)
        bold = ~np.isnan(mean) & (maximize is not None)
        bold[rivals] &= _corrected(p[rivals], correction) >= 1 - level
        margin = np.maximum(high - mean, mean - low)
        shown = max(map(_digits, mean, margin)) if digits is None else int(digits)
        limits = [(float(low[n]), float(high[n])) if x else () for n, x in enumerate(binary)]
        rows = zip(mean.tolist(), margin.tolist(), bold.tolist(), limits, strict=True)
        columns.append([TableEntry(m, side, star, shown, ends) for m, side, star, ends in rows])
    policies = pd.Index(values["policy"].values, name="policy")
    return pd.DataFrame(list(zip(*columns, strict=True)), policies, _settings(values), object)


def _corrected(p: np.ndarray, correction: str | None) -> np.ndarray:
    if correction == "holm":
        order = np.argsort(p)
        return np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))[np.argsort(order)]
    return p * len(p) if correction == "bonferroni" else p


def _digits(mean: float, margin: float) -> int:
    """Count the decimals that show the margin, up to four figures of the mean."""
    if not math.isfinite(mean) or (mean.is_integer() and not margin > 0):
        return 0

    def first_figure(number: float) -> int:
        return -math.floor(math.log10(abs(number))) if number else _MOST_DIGITS

    wanted = first_figure(margin) if margin > 0 else first_figure(mean) + 2
    return max(0, min(wanted, first_figure(mean) + 3, _MOST_DIGITS))


def _settings(values: xr.DataArray) -> pd.Index:
    """Name the columns after the dimensions that vary, or else after the metric."""
    varying = [dim for dim in CELL_DIMS[1:] if values.sizes[dim] > 1]
    if len(varying) > 1:
        return pd.MultiIndex.from_product([values[dim].values for dim in varying], names=varying)
    return (
        pd.Index(values[varying[0]].values, name=varying[0]) if varying else pd.Index([values.name])
    )
