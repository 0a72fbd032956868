"""Statistics over seeds. Seeds that are NaN are not counted."""

import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .._core import checks
from . import proportions
from .dims import CELL_DIMS, ENDINGS, index_dim, resampled_name

QUANTILES = {"q05": 0.05, "median": 0.5, "q95": 0.95}
Window = tuple[float | None, float | None]


def variable(data: xr.Dataset, metric: str, vectors: bool = False) -> xr.DataArray:
    """Look up a variable, or a vector's entry such as "plays[2]". `vectors` allows a whole one."""
    picked = re.fullmatch(r"(\w+)\[(\d+)\]", str(metric))
    name = picked[1] if picked else metric
    if name == "regret" and name not in data:
        raise ValueError("the environment gives no regret, so the result has none; use 'reward'")
    checks.one_of("metric", name, data.data_vars)
    values, dim = data[name].reset_coords(drop=True), index_dim(name)
    if "rows_read" in data and "regret" not in data:
        values = _with_resamples(values, data.coords.get(resampled_name(name)))
    length = values.sizes.get(dim, 0)
    if picked and int(picked[2]) < length:
        return values.isel({dim: int(picked[2])}, drop=True).rename(metric)
    if picked and not length:
        raise ValueError(f"{name} is not a vector, so it has no entry {picked[2]}")
    if picked or (length and not vectors):
        raise ValueError(
            f"{name} is a vector; name one entry, from '{name}[0]' to '{name}[{length - 1}]'"
        )
    return values


def _with_resamples(values: xr.DataArray, resampled: xr.DataArray | None) -> xr.DataArray:
    """Append a replay's runs on bootstrap resamples of the log, as negative seeds.

    They go through every difference and fit together, and `interval` takes them apart again.
    """
    runs = values * np.nan if resampled is None else resampled.reset_coords(drop=True)
    runs = runs.assign_coords(seed=-1 - values["seed"].values.astype(int))
    return xr.concat([values, runs], "seed").rename(values.name)


def without_resamples(values: xr.DataArray) -> xr.DataArray:
    real = values["seed"].values >= 0
    return values if real.all() else values.isel(seed=real)


def holds_trials(data: xr.Dataset) -> bool:
    return {*ENDINGS, "last_look"} <= set(data.data_vars) and bool(data["last_look"].count())


def trials(data: xr.Dataset) -> xr.Dataset:
    """Select the policies that are trial designs."""
    if not holds_trials(data):
        raise ValueError("this result holds no trials; simulate a trials.Design")
    return data.dropna("policy", how="all", subset=["last_look"])


def values_at(data: xr.Dataset, metric: str, at: int | None, vectors: bool = False) -> xr.DataArray:
    """Return one value for each cell and seed: at round `at`, or else at the cell's horizon."""
    values = _values_at(data, variable(data, metric, vectors), at)
    warn_of_gaps(data, values)
    return values


def _values_at(data: xr.Dataset, values: xr.DataArray, at: int | None) -> xr.DataArray:
    if "t" not in values.dims:
        if at is not None:
            raise ValueError(f"{values.name} is one number per run, so it takes no at=")
        return values.astype(float)
    if at is None:
        return values.sel(t=data["horizon"].reset_coords(drop=True)).drop_vars("t").astype(float)
    rounds = data["t"].values
    if at not in rounds:
        nearest = rounds[np.argmin(np.abs(rounds - at))]
        raise ValueError(f"round {at} is not a checkpoint; the nearest is {nearest}")
    return values.sel(t=at, drop=True).isel(horizon=data["horizon"].values >= at).astype(float)


def warn_of_gaps(data: xr.Dataset, values: xr.DataArray) -> None:
    """Warn of finished seeds whose value is NaN, since they may not be missing at random."""
    values = without_resamples(values)
    finished = variable(data, "total_delay").notnull() if "total_delay" in data else True
    gaps = (values.isnull() & finished).sum("seed").where(values.notnull().any("seed"), 0)
    if gaps.any():
        worst = gaps[np.unravel_index(gaps.values.argmax(), gaps.shape)]
        place = ", ".join(f"{dim} {worst[dim].item()!r}" for dim in gaps.dims)
        warnings.warn(
            f"{values.name} is NaN for {worst.item():,} of {values.sizes['seed']:,} seeds "
            f"({place}); they are left out, which may bias the statistics",
            stacklevel=5,
        )


def interval(values: xr.DataArray, level: float) -> xr.Dataset:
    """Return the mean over seeds and Student's interval. A replay's adds the log's noise."""
    from scipy import stats

    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # under two seeds the spread is NaN
        resampled, values = values.isel(seed=values["seed"].values < 0), without_resamples(values)
        count, mean = values.count("seed"), values.mean("seed", dtype=float)
        spread = values.std("seed", ddof=1, dtype=float)
        error = spread / np.sqrt(count)
        if resampled.sizes["seed"]:
            # The log's variance is what resampling adds. That is a difference of two noisy
            # estimates, so it is raised by its standard error.
            added = (resampled.var("seed", ddof=1, dtype=float) - spread**2).clip(min=0)
            error = (error**2 + added + 2 * spread**2 / np.sqrt(count - 1)) ** 0.5
    half = error * stats.t.ppf((1 + level) / 2, count - 1)
    return xr.Dataset(
        {
            "seeds": count,
            "mean": mean,
            "ci_low": mean - half,
            "ci_high": mean + half,
            "std_error": error,
        }
    )


def estimate(values: xr.DataArray, level: float) -> xr.Dataset:
    """Return a variable's `interval`, or the exact one where it is a proportion."""
    table = interval(values, level)
    binary = _is_proportion(values)
    counts = values.sum("seed"), table["seeds"]
    _replace(table, binary, ("ci_low", "ci_high"), proportions.clopper_pearson, counts, level)
    return table.assign(proportion=binary)


def _is_proportion(values: xr.DataArray) -> xr.DataArray:
    """Mark the proportions. A replay has none, since its intervals must keep the log's noise."""
    return proportions.is_binary(values) & bool((values["seed"] >= 0).all())


def _replace(
    table: xr.Dataset,
    where: xr.DataArray,
    columns: Sequence[str],
    method: Callable[..., list[np.ndarray]],
    counts: Sequence[xr.DataArray],
    level: float,
) -> None:
    """Set some columns of a table to `method(*counts, level)`, in the entries marked by `where`."""
    dims = table["mean"].dims
    marked = where.transpose(*dims).values
    if marked.any():
        found = method(*(x.transpose(*dims).values[marked].astype(float) for x in counts), level)
        for name, values in zip(columns, found, strict=True):
            column = np.array(table[name].transpose(*dims))
            column[marked] = values
            table[name] = dims, column


def best_policy(mean: xr.DataArray, maximize: bool) -> Any:
    """Return the position of the best policy in each setting."""
    return (-mean if maximize else mean).fillna(np.inf).argmin("policy")


def quantile(values: xr.DataArray, share: float) -> xr.DataArray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a cell with no seeds yet
        return without_resamples(values).quantile(share, "seed").drop_vars("quantile")


def as_table(statistics: xr.Dataset) -> pd.DataFrame:
    dims = [dim for dim in CELL_DIMS if dim in statistics.dims]
    dims += [str(dim) for dim in statistics.dims if dim not in dims]
    return statistics.to_dataframe(dim_order=dims).reset_index()


def summary(values: xr.DataArray, level: float) -> xr.Dataset:
    table = estimate(values, level).drop_vars("proportion")
    return table.assign({name: quantile(values, share) for name, share in QUANTILES.items()})


def pair(values: xr.DataArray, first: Any, second: Any, dim: str) -> list[xr.DataArray]:
    checks.one_of("dim", dim, CELL_DIMS)
    for label in (first, second):
        checks.one_of(dim, label, values[dim].values.tolist())
    return [values.sel({dim: label}, drop=True) for label in (first, second)]


def paired(first: xr.DataArray, second: xr.DataArray, level: float) -> xr.Dataset:
    """Compare two variables seed by seed: by Student's t, or by score tests for proportions."""
    from scipy import stats

    difference = first - second
    table = interval(difference, level)
    p_value = table["mean"].copy(
        data=2 * stats.t.sf(abs(table["mean"] / table["std_error"]), table["seeds"] - 1)
    )
    identical = (table["mean"] == 0) & (table["std_error"] == 0)
    table = table.assign(
        p_value=p_value.where(~identical, 1.0),
        share_lower=(without_resamples(difference) < 0).sum("seed") / table["seeds"],
    )
    binary = _is_proportion(first) & _is_proportion(second) & (table["seeds"] > 0)
    counts = (difference > 0).sum("seed"), (difference < 0).sum("seed"), table["seeds"]
    _replace(table, binary, ("ci_low", "ci_high", "p_value"), proportions.tango, counts, level)
    return table


def swept(data: xr.Dataset, name: str) -> xr.DataArray:
    """Look up a number that varies along one of the study's dimensions."""
    along = [(dim,) for dim in (*CELL_DIMS, "t")]
    numbers = [key for key, x in data.coords.items() if x.dtype.kind in "iuf" and x.dims in along]
    checks.one_of("swept number", name, numbers)
    return data[name].reset_coords(drop=True).astype(float)


def growth(
    data: xr.Dataset, metric: str, over: str, at: int | None = None
) -> tuple[str, xr.DataArray, xr.DataArray]:
    """Return the dimension along which `over` varies, its values, and the metric's by seed."""
    if over == "t":
        values = variable(data, metric)
        if "t" not in values.dims:
            raise ValueError(f"{metric} is one number per run, so it does not vary over 't'")
        warn_of_gaps(data, values)
        return "t", data["t"].astype(float), values.astype(float)
    values = values_at(data, metric, at)
    if over in ("total_delay", "max_delay", "max_pending"):
        dim = "delay" if data.sizes["delay"] > 1 else "env"  # delays may follow the environment
        return dim, interval(values_at(data, over, None), 0.5)["mean"], values
    x = swept(data, over)
    return str(x.dims[0]), x, values


def within(x: xr.DataArray, window: Window | None) -> xr.DataArray:
    """Replace the values outside a window with NaN."""
    if window is None:
        return x
    if not isinstance(window, tuple | list) or len(window) != 2:
        raise ValueError(f"window must be (first, last), with None for an open end, not {window!r}")
    first, last = window
    return x.where(
        (x >= (-np.inf if first is None else first)) & (x <= (np.inf if last is None else last))
    )


def exponent(dim: str, x: xr.DataArray, values: xr.DataArray, level: float) -> xr.Dataset:
    """Fit the least-squares slope of ln(mean) on ln(x), over the points where x is positive.

    The points share their seeds, so their errors are correlated. The delta method turns the slope
    into a mean of one term per seed, whose interval allows for that.
    """
    mean = interval(values, level)["mean"]
    log_x: Any = np.log(x.where((x > 0) & np.isfinite(x) & mean.notnull()))
    if (log_x.count(dim) < 2).any():
        raise ValueError(
            f"an exponent needs at least two positive values along {dim} in every cell, "
            "and within the window if there is one"
        )
    if ((mean <= 0) & log_x.notnull()).any():
        raise ValueError(
            "an exponent needs positive means; select the cells or rounds that have them"
        )
    centred = log_x - log_x.mean(dim)
    weights = centred / (centred**2).sum(dim)
    mean = mean.where(log_x.notnull())
    terms = (
        (weights * (np.log(mean) + values / mean - 1))
        .where(log_x.notnull(), 0)
        .sum(dim, skipna=False)
    )
    return interval(terms, level).rename(mean="exponent")
