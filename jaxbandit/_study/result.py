"""What a study returns."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .._core import checks
from .._results import choices, direction, export, files, latex, statistics
from .._results.dims import CELL_DIMS
from .._results.table import paper_table
from ..plots import curves

_DISPLAY: dict[str, Any] = {"index": False, "max_rows": 30, "float_format": "{:.4g}".format}


class Result:
    """A study's numbers, as the Dataset `data` over (policy, env, delay, horizon, seed, t).

    Methods take `metric`, any variable of `data`; `at`, a checkpoint, by default each cell's
    horizon; and `level`, the confidence of an interval. One entry of a vector is a metric too, as
    in "plays[2]". Only `summary` and `compare` take a whole vector, and give a row for each entry.

    Attributes:
        data: an `xarray.Dataset`. `simulate`, `tune`, `replay` and `load` fill it.
    """

    def __init__(self, data: xr.Dataset) -> None:
        self.data = data
        self._policies = data["policy"].values.tolist()  # fixes each one's colour, through `select`

    @property
    def complete(self) -> bool:
        """False for a study that is still running, or was interrupted."""
        return bool(self.data["total_delay"].notnull().all())

    def select(self, **labels: Any) -> "Result":
        """Part of the study, as in `select(policy=["DUCB", "LinUCB"], horizon=1000)`.

        Args:
            labels: for any dimension, one label or a list of them.

        Returns:
            A smaller `Result`.
        """
        chosen = {}
        for dim, wanted in labels.items():
            checks.one_of("dimension", dim, (*CELL_DIMS, "seed"))
            chosen[dim] = list(wanted) if np.ndim(wanted) else [wanted]
            for label in chosen[dim] if dim != "seed" else ():
                checks.one_of(dim, label, self.data[dim].values.tolist())
        data = self.data.sel(chosen)
        part = Result(data.isel(t=data["t"].values <= data["horizon"].values.max()))
        part._policies = self._policies
        return part

    def settings(self, **labels: Any) -> dict[str, dict[str, Any]]:
        """The resolved settings of the one cell that `labels` pick out."""
        stored = self.select(**labels).data["settings"]
        if stored.size != 1:
            raise ValueError(
                f"{stored.size} cells match; name one, as in settings(policy=..., delay=...)"
            )
        return json.loads(stored.item())

    def summary(
        self, metric: str = "regret", at: int | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """A row per cell: the mean over seeds, its confidence interval, and quantiles.

        The interval is Student's, or Clopper and Pearson's for a variable that is 0 or 1 in every
        seed.

        Args:
            metric: any variable of `data`.
            at: a checkpoint; by default, each cell's horizon.
            level: the confidence of an interval.

        Returns:
            A DataFrame with `mean`, `ci_low` and `ci_high` among its columns. Where a policy
            concludes whether it `stopped`, `not_stopped` counts the seeds that the horizon cut off.
            `missed_an_arm` counts the searches to which some arm was never available, if any.
        """
        values = self._values(metric, at, vectors=True)
        table = statistics.summary(values, level)
        if at is None:
            table = table.assign(direction.shortfalls(self.data))
        return statistics.as_table(table)

    def compare(
        self,
        first: Any,
        second: Any,
        metric: str = "regret",
        at: int | None = None,
        level: float = 0.95,
        dim: str = "policy",
    ) -> pd.DataFrame:
        """`first` minus `second`, seed by seed, with a paired confidence interval.

        Args:
            first, second: two labels.
            metric: any variable of `data`.
            at: a checkpoint; by default, each cell's horizon.
            level: the confidence of an interval.
            dim: the dimension that they belong to. With "delay" it compares two delays.

        Returns:
            A row for each setting. `share_lower` is the share of seeds in which `first` is lower.
        """
        values = self._values(metric, at, vectors=True)
        one, other = statistics.pair(values, first, second, dim)
        direction.warn(self.data.sel({dim: [first, second]}), metric, at, dim=dim)
        return statistics.as_table(statistics.paired(one, other, level))

    def rank(
        self,
        metric: str = "regret",
        at: int | None = None,
        level: float = 0.95,
        *,
        descending: bool = False,
    ) -> pd.DataFrame:
        """Policies from lowest mean to highest in each setting, with paired gaps to the first.

        The intervals are not corrected for having picked the first, or for their number.

        Args:
            metric: any variable of `data`.
            at: a checkpoint; by default, each cell's horizon.
            level: the confidence of an interval.
            descending: put the highest first, as suits "reward".

        Returns:
            A row for each cell.
        """
        values = direction.compared(self.data, metric, at)
        mean = statistics.interval(values, level)["mean"]
        best = values.isel(policy=statistics.best_policy(mean, descending))
        gaps = statistics.paired(values, best.drop_vars("policy"), level).rename(mean="gap")
        is_best = values["policy"] == best["policy"].drop_vars("policy")
        limits = {name: gaps[name].where(~is_best, gaps["gap"]) for name in ("ci_low", "ci_high")}
        table = statistics.as_table(gaps.assign(limits | {"mean": mean}))
        settings = table.groupby(list(CELL_DIMS[1:]), sort=False)
        table["rank"] = (
            settings["mean"]
            .rank(method="min", ascending=not descending, na_option="bottom")
            .astype(int)
        )
        order = np.lexsort([table["rank"], settings.ngroup()])
        columns = [*CELL_DIMS[1:], "rank", "policy", "seeds", "mean", "gap", "ci_low", "ci_high"]
        return table.iloc[order][columns].reset_index(drop=True)

    def table(
        self,
        metric: str = "regret",
        at: int | None = None,
        level: float = 0.95,
        *,
        correction: str | None = None,
        maximize: bool | None = None,
        digits: int | None = None,
    ) -> pd.DataFrame:
        """A paper's table: policies down, settings across, and each mean ± its interval.

        An entry is bold if it is its column's best, or if a paired test cannot tell it from the
        best. A paired test removes the noise that policies share, so it can separate two whose own
        intervals overlap.

        Args:
            metric, at, level: as in `summary`.
            correction: "holm" or "bonferroni", for the number of tests in a column.
            maximize: whether the highest mean is best. It is known for the regrets and for
                "reward". For another metric, nothing is bold without it; nor for regret, where
                some policies' runs end sooner and so count less of it.
            digits: decimals to show. By default, each column has enough for its intervals.

        Returns:
            A DataFrame for `to_latex` or `to_markdown`, with a column for each environment, delay
            and horizon. Each entry has a `mean`, a `margin` and `bold`, which prints as a star.
            A proportion shows the two `limits` of its interval, and `margin` is the longer side.
        """
        values = self._values(metric, at)
        objected = direction.warn(self.data, metric, at, maximize)
        higher = None if objected else direction.higher_is_better(metric, maximize, self.data)
        return paper_table(values, level, higher, correction, digits)

    def tuning(self) -> pd.DataFrame:
        """What `tune` tried: a row for each cell and `candidate`.

        Returns:
            The `mean` of the `metric` on the tuning seeds with its 95% interval, whether the
            candidate was `chosen`, the winner's settings that lie at an `edge` of their grid, and
            each number that differs between candidates, such as `policy_alpha`.
        """
        return choices.as_table(self.data)

    def exponent(
        self,
        over: str = "horizon",
        metric: str = "regret",
        level: float = 0.95,
        *,
        window: statistics.Window | None = None,
    ) -> pd.DataFrame:
        """The fitted b in mean ∝ `over`^b, with an interval for the noise of the seeds.

        Args:
            over: "horizon", "t", a swept number such as "delay_mean", or "total_delay".
            metric, level: as in `summary`.
            window: the (first, last) values of `over` to fit, with None for an open end. Over "t",
                use it to leave out the early rounds, in which every policy's regret is linear.

        Returns:
            A row for each cell, less the dimension of `over`, with `exponent` and its interval.
        """
        dim, x, values = statistics.growth(self.data, metric, over)
        direction.warn(self.data, metric, None)
        fitted = statistics.exponent(dim, statistics.within(x, window), values, level)
        return statistics.as_table(fitted)

    def plot(self, metric: str = "regret", at: int | None = None, **options: Any) -> Any:
        """Mean curves with their confidence bands, a panel per setting; see `plots.curves`.

        Args:
            metric, at: as in `summary`.
            options: those of `plots.curves`.

        Returns:
            The axes.
        """
        return curves(self, metric, at, **options)

    def to_markdown(self, table: pd.DataFrame | None = None, *, math: bool = False) -> str:
        """A table as Markdown, with its labels escaped.

        Args:
            table: any DataFrame, such as `table()` gives. By default, the summary.
            math: leave what a label has between two dollar signs as it is, to be set as maths.
        """
        return export.to_markdown(self.summary(self._shown) if table is None else table, math)

    def to_latex(self, table: pd.DataFrame | None = None, *, math: bool = False) -> str:
        """A table as a `tabular`, for a LaTeX document that uses booktabs.

        Args:
            table, math: as in `to_markdown`.
        """
        return latex.to_latex(self.summary(self._shown) if table is None else table, math)

    def to_csv(self, path: files.StrPath) -> None:
        """Write every number to `path`, with a row per cell, seed and checkpoint."""
        export.write_csv(export.tidy_tables(self.data), Path(path))

    def save(self, path: files.StrPath) -> None:
        """Write a netCDF file to `path`, which `load` and xarray read."""
        files.write_dataset(self.data, Path(path))

    def _values(self, metric: str, at: int | None, vectors: bool = False) -> xr.DataArray:
        return statistics.values_at(self.data, metric, at, vectors)

    def _headline(self) -> str:
        sizes = ", ".join(f"{dim}: {self.data.sizes[dim]:,}" for dim in (*CELL_DIMS, "seed", "t"))
        return f"Result({sizes}){'' if self.complete else ', unfinished'}"

    @property
    def _shown(self) -> str:
        """The metric to display: regret, or reward for a replayed log, which has no regret."""
        return "regret" if "regret" in self.data else "reward"

    def __repr__(self) -> str:
        headline = self._headline() + ". Final reward:" * (self._shown == "reward")
        return f"{headline}\n{self.summary(self._shown).to_string(**_DISPLAY)}"

    def _repr_html_(self) -> str:
        table = self.summary(self._shown).to_html(**_DISPLAY)
        body = f"<p>{self._headline()}. Final {self._shown}:</p>{table}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
