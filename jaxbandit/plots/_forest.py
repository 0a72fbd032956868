"""The forest plot of a log's estimates."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ._panels import Panels, extent, style, text

MAX_TARGETS = 50


def forest(
    table: pd.DataFrame, *, difference: bool = False, math: bool = False, ax: Any = None
) -> Any:
    """Each target's estimated value and its interval, with a mark for each estimator.

    Args:
        table: what `evaluate` returned, or some of its rows. Targets appear in its order.
        difference: show each target's paired difference from the baseline, in place of its value.
        math: set what a label has between two dollar signs as mathematics.
        ax: the axes to draw on; by default, a new figure's.

    Returns:
        The axes.

    Examples:
        >>> import pandas as pd
        >>> import jaxbandit as jb
        >>> frame = pd.DataFrame({"item": ["hat", "bag"] * 50, "click": [1, 0, 0, 1, 1] * 20})
        >>> log = jb.Log.from_frame(frame, action="item", reward="click", propensity=0.5)
        >>> axes = jb.plots.forest(jb.evaluate(log, {"bags": [1, 0], "hats": [0, 1]}))
    """
    columns = ["value", "ci_low", "ci_high"]
    if difference:
        columns = ["difference", "difference_low", "difference_high"]
    if not {"target", "estimator", "effective_rows", *columns} <= set(
        getattr(table, "columns", ())
    ):
        raise ValueError(f"table must come from evaluate{'(..., baseline=...)' * difference}")
    rows, targets = pd.factorize(table["target"])
    if not 0 < len(targets) <= MAX_TARGETS:
        raise ValueError(f"a forest plot shows 1 to {MAX_TARGETS} targets, not {len(targets):,}")
    if table.duplicated(["target", "estimator"]).any():
        raise ValueError("a target has several rows for one estimator; rename one of them")
    firsts = table[["effective_rows", *columns[:2]]].groupby(rows).first().to_numpy(float)
    labels = [
        f"{text(name, math=math)}\n({_caption(*first)})"
        for name, first in zip(targets, firsts, strict=True)
    ]
    estimators, (across, down) = table["estimator"].unique(), extent(labels)
    height = 0.6 + len(targets) * max(0.13 * len(estimators) + 0.15, down + 0.1)
    panels = Panels(xr.DataArray(0), (), ax, (3.3, height), across)
    panel, marks = panels.each[0].ax, {}
    if difference:
        panel.axvline(0, color="0.6", linewidth=0.8)
    for number, estimator in enumerate(estimators):
        own, look = np.asarray(table["estimator"] == estimator), style(number)
        middle, low, high = table.loc[own, columns].to_numpy(float).T
        y = rows[own] + 0.75 * ((number + 0.5) / len(estimators) - 0.5)
        panel.hlines(y, low, high, color=look["color"], linewidth=1.2)
        (marks[estimator],) = panel.plot(middle, y, **look | {"linestyle": "none"})
    for row in range(1, len(targets), 2):
        panel.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
    panels.label_rows(labels)
    return panels.finish("mean reward" + " minus the baseline's" * difference, "", marks)


def _caption(effective_rows: float, value: float, limit: float) -> str:
    if np.isnan(value):
        return "no estimate"
    return f"{effective_rows:,.0f} effective rows{', no interval' if np.isnan(limit) else ''}"
