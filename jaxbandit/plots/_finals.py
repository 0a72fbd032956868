"""Plots of final values: a row for each policy, or a grid of cells."""

import re
from typing import Any

import numpy as np
import pandas as pd

from .._core import checks
from .._results import direction, statistics
from .._results.dims import CELL_DIMS
from ._panels import Panels, axis_name, extent, style, text

_MOST_NUMBERS = 100  # a heat map with more cells shows only their colours


def _policy_rows(values: Any, ax: Any, math: bool) -> tuple[Panels, list[str]]:
    policies = values["policy"].values.tolist()
    labels = [text(policy, math=math) for policy in policies]
    across, down = extent(labels)
    size = (2.8, 0.6 + len(labels) * max(0.34, down + 0.08))
    panels = Panels(values, ("horizon", "env", "delay"), ax, size, across, "all", math)
    panels.label_rows(labels)
    return panels, policies


def distribution(
    result: Any,
    metric: str = "regret",
    at: int | None = None,
    *,
    math: bool = False,
    ax: Any = None,
) -> Any:
    """The spread across seeds: a violin, its median, and a bar from the 5% to the 95% quantile.

    Args:
        result: a `Result`.
        metric: any variable of the result, such as "reward".
        at: a checkpoint; by default, each cell's horizon.
        math: set what a label has between two dollar signs as mathematics.
        ax: axes to draw on, one for each panel; by default, a new figure's.

    Returns:
        The axes.
    """
    values = statistics.without_resamples(direction.compared(result.data, metric, at))
    panels, policies = _policy_rows(values, ax, math)
    for panel, where in panels.each:
        for row, policy in enumerate(policies):
            seeds = values.sel(where | {"policy": policy}).dropna("seed").values
            look = style(result._policies.index(policy))
            if not seeds.size:
                continue
            if np.ptp(seeds):
                (body,) = panel.violinplot(
                    seeds, [row], orientation="horizontal", widths=0.85, showextrema=False
                )["bodies"]
                body.set(facecolor=look["color"], alpha=0.35)
            low, median, high = np.quantile(seeds, list(statistics.QUANTILES.values()))
            _draw_range(panel, row, low, median, high, look)
    return panels.finish(metric, "")


def differences(
    result: Any,
    baseline: str,
    metric: str = "regret",
    at: int | None = None,
    *,
    level: float = 0.95,
    math: bool = False,
    ax: Any = None,
) -> Any:
    """Each policy minus `baseline`, seed by seed: the mean and its paired confidence interval.

    Args:
        result: a `Result`.
        baseline: a policy's label.
        metric: any variable of the result, such as "reward".
        at: a checkpoint; by default, each cell's horizon.
        level: the confidence of an interval.
        math: set what a label has between two dollar signs as mathematics.
        ax: axes to draw on, one for each panel; by default, a new figure's.

    Returns:
        The axes.
    """
    values = direction.compared(result.data, metric, at)
    checks.one_of("policy", baseline, values["policy"].values.tolist())
    if values.sizes["policy"] < 2:
        raise ValueError("differences need at least two policies")
    values, base = values.drop_sel(policy=baseline), values.sel(policy=baseline, drop=True)
    panels, policies = _policy_rows(values, ax, math)
    for panel, where in panels.each:
        panel.axvline(0, color="0.6", linewidth=0.8)
        for row, policy in enumerate(policies):
            table = statistics.paired(
                values.sel(where | {"policy": policy}), base.sel(where), level
            )
            low, mean, high = (table[name].item() for name in ("ci_low", "mean", "ci_high"))
            _draw_range(panel, row, low, mean, high, style(result._policies.index(policy)))
    axes = panels.finish("", "")
    for panel, _ in panels.each:
        panel.set_xlabel(panels.text(f"{axis_name(metric)} minus that of {baseline}"))
    return axes


def tuning(result: Any, *, math: bool = False, ax: Any = None) -> Any:
    """How much the settings matter: each candidate's tuning mean, with a star for the winner.

    Args:
        result: one that `tune` gave.
        math: set what a label has between two dollar signs as mathematics.
        ax: axes to draw on, one for each panel.

    Returns:
        The axes.
    """
    tried = result.tuning()
    tuned = result.data["settings"].sel(policy=tried["policy"].unique().tolist())
    rows = tried.groupby(["policy", "candidate"], sort=False).ngroup()
    rows = rows.groupby([pd.factorize(tried["policy"])[0], rows]).ngroup()  # families together
    named = tried.assign(row=rows).drop_duplicates("row").sort_values("row")
    labels = [text(_candidate(x.policy, x.candidate), 60, math) for x in named.itertuples()]
    across, down = extent(labels)
    size = 2.8, 0.8 + len(labels) * (down + 0.03)
    panels, marks = Panels(tuned, ("horizon", "env", "delay"), ax, size, across, "all", math), {}
    panels.label_rows(labels)
    for panel, where in panels.each:
        here = tried[(tried[list(where)] == list(where.values())).all(axis=1)]
        for policy, own in here.groupby("policy", sort=False):
            colour, won = style(result._policies.index(policy))["color"], own[own["chosen"]]
            panel.plot(own["mean"], rows[own.index], ".-", color=colour, linewidth=0.6)
            panel.plot(won["mean"], rows[won.index], "*", color=colour, markersize=11)
    (marks["chosen"],) = panel.plot([], [], "k*", markersize=11)
    metrics = " or ".join(map(axis_name, tried["metric"].unique()))
    return panels.finish(f"{metrics} in tuning", "", marks)


def _candidate(family: str, label: str) -> str:
    """Name a candidate by its family and its settings."""
    settings = re.fullmatch(r"\w+\((.*)\)", label)
    return family if label == family else f"{family}: {settings[1] if settings else label}"


def _draw_range(
    ax: Any, row: int, low: float, middle: float, high: float, look: dict[str, Any]
) -> None:
    ax.plot([low, high], [row, row], color=look["color"], linewidth=1.2, marker="|")
    ax.plot([middle], [row], **look)


def heatmap(
    result: Any,
    x: str,
    y: str,
    metric: str = "regret",
    at: int | None = None,
    *,
    math: bool = False,
    ax: Any = None,
) -> Any:
    """The mean final `metric` over two swept numbers or dimensions, on one colour scale.

    Args:
        result: a `Result`.
        x, y: coordinates or dimensions. They may sweep the same dimension, as "policy_alpha" and
            "policy_ridge" do.
        metric: any variable of the result, such as "reward".
        at: a checkpoint; by default, each cell's horizon.
        math: set what a label has between two dollar signs as mathematics.
        ax: axes to draw on, one for each panel; by default, a new figure's.

    Returns:
        The axes.
    """
    data = result.data
    mean = statistics.interval(direction.compared(data, metric, at), 0.5)["mean"]
    along = {
        name: data[name] if name in CELL_DIMS else statistics.swept(data, name) for name in (x, y)
    }
    used = {str(values.dims[0]) for values in along.values()}
    mean = mean.assign_coords(
        {f"_{axis}": along[name].reset_coords(drop=True) for axis, name in (("x", x), ("y", y))}
    )
    columns, rows = (
        _tick_labels(along[name].to_series().dropna().unique(), math) for name in (x, y)
    )
    (wide, tall), (across, down) = extent(columns), extent(rows)
    upright = wide * len(columns) > 4  # names too long to stand side by side
    pitch = max(
        0.45 if len(columns) * len(rows) <= _MOST_NUMBERS else 0, 0.08 + (tall if upright else wide)
    )
    size = (
        max(2.9, 0.5 + pitch * len(columns)) + across,
        max(2.9, 0.6 + (down + 0.08) * len(rows)) + (wide if upright else 0),
    )
    others = [dim for dim in CELL_DIMS if dim not in used]
    panels = Panels(mean, others, ax, size, margin=0.6, sharey="none", math=math)
    limits = {"vmin": mean.min().item(), "vmax": mean.max().item()}
    for panel, where in panels.each:
        cells = mean.sel(where).to_dataframe("mean").dropna(subset=["_x", "_y"])
        if cells.duplicated(["_x", "_y"]).any():
            raise ValueError(
                f"several cells share their {x} and {y}; narrow it with result.select(...)"
            )
        grid = cells.pivot_table("mean", "_y", "_x", sort=False, dropna=False)
        image = panel.imshow(
            grid.to_numpy(), origin="lower", aspect="auto", cmap="cividis", **limits
        )
        panel.set_xticks(
            range(grid.shape[1]),
            _tick_labels(grid.columns, math),
            fontsize="small",
            rotation=90 * upright,
        )
        panel.set_yticks(range(grid.shape[0]), _tick_labels(grid.index, math), fontsize="small")
        if grid.size <= _MOST_NUMBERS:
            _write_numbers(panel, image, grid.to_numpy())
    axes = [panel for panel, _ in panels.each]
    axes[0].figure.colorbar(image, ax=axes, label=axis_name(metric))
    return panels.finish(x, y)


def _tick_labels(values: Any, math: bool) -> list[str]:
    return [text(one, math=math) if isinstance(one, str) else f"{one:g}" for one in values]


def _write_numbers(ax: Any, image: Any, grid: np.ndarray) -> None:
    for (row, column), value in np.ndenumerate(grid):
        if np.isfinite(value):
            shown = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
            colour = "white" if image.norm(value) < 0.5 else "black"
            ax.text(column, row, shown, ha="center", va="center", fontsize="small", color=colour)
