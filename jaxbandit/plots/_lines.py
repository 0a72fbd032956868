"""Plots with a line for each policy."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from .._core import checks
from .._results import direction, statistics
from .._results.dims import CELL_DIMS
from ._panels import Panels, add_legend, style, text

LOG_AXES = ("", "x", "y", "xy")
_MOST_POINTS = 2000
_BOUND, _EXPONENT = "_bound", "_exponent"  # labels by which to find these artists again
_BOUND_DASHES = ((0, (7, 2)), (0, (1, 1.5)), (0, (7, 2, 1, 2)), (0, (3, 3)))


def _band(values: xr.DataArray, band: str | None, level: float) -> xr.Dataset:
    checks.one_of("band", band, ("confidence", "quantile", None))
    table = statistics.estimate(values, level)
    if band == "quantile":
        table["ci_low"], table["ci_high"] = (
            statistics.quantile(values, (1 + side * level) / 2) for side in (-1, 1)
        )
    return table


def _opacity(lines: int) -> float:
    """Return the bands' opacity, which falls as they multiply so that the lines show through."""
    return min(0.2, 0.8 / max(lines, 1))


def _draw_line(
    ax: Any, x: Any, table: xr.Dataset, number: int, opacity: float, variant: int = 0
) -> Any:
    order = np.argsort(x)
    x, mean, low, high = (
        np.asarray(one)[order] for one in (x, table["mean"], table["ci_low"], table["ci_high"])
    )
    shown = np.isfinite(x) & np.isfinite(mean)
    # Staggered markers stay apart where curves coincide.
    every = (0.03 * (number % 7), 0.21) if shown.sum() > 20 else None
    (line,) = ax.plot(x[shown], mean[shown], markevery=every, **style(number, variant))
    if opacity:
        ax.fill_between(
            x[shown], low[shown], high[shown], color=line.get_color(), alpha=opacity, linewidth=0
        )
    return line


def _set_scales(ax: Any, log: str, x: Any) -> None:
    checks.one_of("log", log, LOG_AXES)
    if "y" in log:
        ax.set_yscale("log")
        _plain_numbers(ax.yaxis)
    if "x" not in log:
        ax.locator_params(axis="x", nbins=5)
        return
    x = np.unique(np.asarray(x)[np.isfinite(np.asarray(x))])
    if (x == 0).any() and (x > 0).any():  # keep a delay of zero in view
        ax.set_xscale("symlog", linthresh=x[x > 0].min(), linscale=0.5)
        ax.set_xlim(left=-0.1 * x[x > 0].min())
    else:
        ax.set_xscale("log")
    _plain_numbers(ax.xaxis)
    if 1 < len(x) <= 6:  # a short sweep is marked at its own values, unless they would collide
        places = ax.xaxis.get_transform().transform(x)
        widest = max(3, *(len(_short_number(value)) for value in x))
        if np.diff(places).min() > 0.04 * widest * np.ptp(places):
            ax.set_xticks(x)
            ax.set_xticks([], minor=True)


def _short_number(value: float) -> str:
    if 999_500 <= value < 999.5e6:  # what rounds up to a million is one
        return f"{value / 1e6:.3g}M"
    if 1e4 <= value < 1e6:
        return f"{value / 1e3:.3g}k"
    return f"{value:,.0f}" if 100 <= value < 1e4 else f"{value:.3g}"


def _plain_numbers(axis: Any) -> None:
    """On a log axis, write 20 and not 2×10¹. Less than two decades are also marked at 2 and 5."""

    def minor(value: float, _: Any) -> str:
        low, high = sorted(axis.get_view_interval())
        marked = high < 4 * low or (high < 100 * low and f"{value:e}"[0] in "25")
        return _short_number(value) if marked else ""

    axis.set_major_formatter(lambda value, _: _short_number(value))
    axis.set_minor_formatter(minor)


def curves(
    result: Any,
    metric: str = "regret",
    at: int | None = None,
    *,
    band: str | None = "confidence",
    level: float = 0.95,
    log: str = "",
    math: bool = False,
    ax: Any = None,
) -> Any:
    """The mean of `metric` up to round `at`, with a panel per environment, delay and horizon.

    Args:
        result: a `Result`.
        metric: any variable of the result, such as "reward".
        at: a checkpoint; by default, each cell's horizon.
        band: "confidence" for the mean's interval, "quantile" for the central `level` of the seeds,
            or None.
        level: the confidence of an interval.
        log: the axes to make logarithmic: "x", "y" or "xy".
        math: set what a label has between two dollar signs as mathematics.
        ax: axes to draw on, one for each panel; by default, a new figure's.

    Returns:
        The axes.
    """
    values = statistics.variable(result.data, metric)
    if "t" not in values.dims:
        raise ValueError(f"{metric} is one number per run; use plots.distribution or plots.sweep")
    values = values.sel(t=slice(None, at))
    values = values.isel(t=slice(None, None, -max(1, values.sizes["t"] // _MOST_POINTS)))
    statistics.warn_of_gaps(result.data, values)
    last = None if at is None else max(values["t"].values, default=None)
    direction.warn(result.data, metric, last)
    opacity = _opacity(values.sizes["policy"]) if band else 0.0
    panels, handles = Panels(values, ("horizon", "env", "delay"), ax, math=math), {}
    for panel, where in panels.each:
        table = _band(values.sel(where), band, level)
        for policy in values["policy"].values.tolist():
            number = result._policies.index(policy)
            handles[policy] = _draw_line(
                panel, values["t"].values, table.sel(policy=policy), number, opacity
            )
        _set_scales(panel, log, values["t"])
    return panels.finish("t", metric, handles)


def pending(result: Any, **options: Any) -> Any:
    """Pending rewards over time, with the seeds' spread.

    Args:
        result: a `Result`.
        options: those of `curves`.

    Returns:
        The axes.
    """
    return curves(result, "pending", **{"band": "quantile", **options})


def _series(labels: list[str], over: str, dim: str) -> dict[str, list[int]]:
    """Group policies that are one policy at several values of the number being swept."""
    setting = over.removeprefix(f"{dim}_").replace("_", "[._]")
    groups: dict[str, list[int]] = {}
    for position, label in enumerate(labels):
        name = re.sub(rf"(?<=\(){setting}=[^,)]*(, )?|, {setting}=[^,)]*", "", label).removesuffix(
            "()"
        )
        groups.setdefault(name, []).append(position)
    return groups


def sweep(
    result: Any,
    over: str,
    metric: str = "regret",
    at: int | None = None,
    *,
    level: float = 0.95,
    log: str = "",
    math: bool = False,
    ax: Any = None,
) -> Any:
    """The final `metric` against a swept number, with confidence bands.

    Entries whose labels differ only in that number are joined by a line.

    Args:
        result: a `Result`.
        over: "horizon", a coordinate such as "delay_mean" or "policy_alpha", or the measured
            "total_delay".
        metric: any variable of the result, such as "reward".
        at: a checkpoint; by default, each cell's horizon.
        level: the confidence of an interval.
        log: the axes to make logarithmic: "x", "y" or "xy".
        math: set what a label has between two dollar signs as mathematics.
        ax: axes to draw on, one for each panel; by default, a new figure's.

    Returns:
        The axes.
    """
    return _against(result, over, metric, at, level, log, ax, math, fit=False)


def growth(
    result: Any,
    over: str = "horizon",
    metric: str = "regret",
    *,
    level: float = 0.95,
    window: statistics.Window | None = None,
    math: bool = False,
    ax: Any = None,
) -> Any:
    """As `sweep`, or with `over="t"` as `curves`, on log axes and with each fitted exponent.

    Args:
        result: a `Result`.
        over: "t", or as in `sweep`.
        metric: any variable of the result, such as "reward".
        level: the confidence of an interval.
        window: the (first, last) values of `over` to draw and fit, as in `Result.exponent`.
        math: set what a label has between two dollar signs as mathematics.
        ax: axes to draw on, one for each panel; by default, a new figure's.

    Returns:
        The axes.
    """
    return _against(result, over, metric, None, level, "xy", ax, math, fit=True, window=window)


def _against(
    result: Any,
    over: str,
    metric: str,
    at: int | None,
    level: float,
    log: str,
    ax: Any,
    math: bool,
    fit: bool,
    window: statistics.Window | None = None,
) -> Any:
    dim, x, values = statistics.growth(result.data, metric, over, at)
    direction.warn(result.data, metric, at)
    x, values = xr.align(x, values, join="inner")
    x = statistics.within(x.where(x > 0), window) if fit else x
    others = [other for other in CELL_DIMS[1:] if other != dim]
    panels = Panels(values, others, ax, size=(4.3 if fit else 3.3, 2.9), math=math)
    handles, notes = {}, []
    for panel, where in panels.each:
        here = x.sel({name: label for name, label in where.items() if name in x.dims})
        lines, fitted = _lines(result, dim, over, here, values.sel(where)), []
        for label, number, variant, along, seeds in lines:
            table = statistics.estimate(seeds, level)
            line = _draw_line(panel, along.values, table, number, _opacity(len(lines)), variant)
            handles[label] = line
            if fit:
                slope = statistics.exponent(dim, along, seeds, level)
                middle, high = slope["exponent"].item(), slope["ci_high"].item()
                fitted.append((line, f"{middle:z.3f} ± {high - middle:.3f}"))
        _set_scales(panel, log, here)
        notes.append((panel, fitted))
    if fit:
        for panel, fitted in notes:  # only now are the shared limits known
            _note_exponents(panel, fitted)
    return panels.finish(over, metric, handles)


def _note_exponents(ax: Any, fitted: list[tuple[Any, str]]) -> None:
    """Write the exponents beside a panel, each tied to the end of its line."""
    look = {"textcoords": "axes fraction", "va": "center", "fontsize": "small", "label": _EXPONENT}
    for line, note in fitted:
        tie = {"arrowstyle": "-", "color": line.get_color(), "linewidth": 0.7, "relpos": (0, 0.5)}
        ax.annotate(note, line.get_xydata()[-1], (1.06, 0), arrowprops=tie, **look)
    ax.text(1.06, 1, "exponent", transform=ax.transAxes, va="center", fontsize="small")
    _place_exponents(ax)


def _place_exponents(ax: Any) -> None:
    """Move each exponent level with its line's end, as far as they do not overlap."""
    notes = [note for note in ax.texts if note.get_label() == _EXPONENT]
    if not notes:
        return
    notes.sort(key=lambda note: note.xy[1])
    scale = ax.yaxis.get_transform()
    low, high, *ends = scale.transform(np.array([*ax.get_ylim(), *(note.xy[1] for note in notes)]))
    steps = min(0.07, 0.9 / len(notes)) * np.arange(len(notes))
    floors = np.maximum.accumulate((np.array(ends) - low) / (high - low) - steps)
    for note, height in zip(notes, np.minimum(floors, 0.92 - steps[-1]) + steps, strict=True):
        note.set_y(height)


def _lines(
    result: Any, dim: str, over: str, x: xr.DataArray, values: xr.DataArray
) -> list[tuple[str, int, int, xr.DataArray, xr.DataArray]]:
    """Return each line's label, style number, variant, x values and values by seed."""
    labels = values[dim].values.tolist()
    groups = {"": list(range(len(labels)))}
    if over.startswith(f"{dim}_"):
        named = {
            name: members
            for name, members in _series(labels, over, dim).items()
            if x[members].notnull().any()
        }
        if any(len(members) > 1 for members in named.values()):
            groups = named
    if dim == "policy":
        return [
            (
                name or "policy",
                result._policies.index(labels[members[0]]),
                0,
                x[members],
                values.isel(policy=members),
            )
            for name, members in groups.items()
        ]
    lines = []
    for policy in values["policy"].values.tolist():
        along = x.sel(policy=policy) if "policy" in x.dims else x
        for turn, (name, members) in enumerate(groups.items()):
            label = policy if len(groups) == 1 else f"{policy}, {name}"
            seeds = values.sel(policy=policy).isel({dim: members})
            lines.append((label, result._policies.index(policy), turn, along[members], seeds))
    return lines


def bound(
    ax: Any,
    function: Callable[[Any], Any],
    label: str,
    *,
    keep_limits: bool = False,
    math: bool = False,
) -> Any:
    """Draw `function(x)` across a plot, such as a function of `jaxbandit.bounds`.

    Bounds are often far above the measurements: use a log axis, or `keep_limits` to crop them.

    Args:
        ax: the axes of another plot.
        function: from an array of x to an array of y.
        label: its name in the legend.
        keep_limits: leave the limits of the axes as they are.
        math: set what the label has between two dollar signs as mathematics.

    Returns:
        The axes.
    """
    panels = np.ravel(np.array(ax, object))
    lines = [_draw_bound(panel, function, keep_limits) for panel in panels]
    # The first panel's legend names it, after whatever that legend holds already.
    legend = panels[0].get_legend()
    handles = list(legend.legend_handles) if legend else []
    labels = [shown.get_text() for shown in legend.get_texts()] if legend else []
    add_legend(panels[0], [*handles, lines[0]], [*labels, text(label, math=math)])
    return ax


def _draw_bound(ax: Any, function: Callable[[Any], Any], keep_limits: bool) -> Any:
    low, high = ax.dataLim.intervalx
    if ax.get_xscale() == "log":
        x = np.geomspace(max(low, ax.dataLim.minposx), high, 200)
    else:  # evenly along the axis, which may be symlog
        scale = ax.xaxis.get_transform()
        start, stop = scale.transform(np.array([low, high]))
        x = scale.inverted().transform(np.linspace(start, stop, 200))
    if keep_limits:
        ax.set_ylim(ax.get_ylim())
    earlier = sum(line.get_label() == _BOUND for line in ax.lines)
    dashes = _BOUND_DASHES[earlier % len(_BOUND_DASHES)]
    y = np.broadcast_to(function(x), x.shape)
    (line,) = ax.plot(x, y, color="0.25", linestyle=dashes, linewidth=1.1, label=_BOUND)
    _place_exponents(ax)  # the limits may have grown
    return line
