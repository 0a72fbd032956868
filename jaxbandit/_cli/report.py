"""The tables and plots that the commands leave in a folder."""

import math
import sys
from pathlib import Path
from typing import Any

import numpy as np

from .. import plots, trials
from .._results import choices, export, files, statistics
from .._results.dims import CELL_DIMS, ENDINGS, index_dim
from .._study.result import Result
from ..plots._panels import MAX_PANELS

FORMATS = ("png", "pdf", "svg")
_MAX_PLOTTED_POLICIES = 40


def write_report(
    result: Result,
    out: Path,
    metric: str,
    at: int | None = None,
    log: str = "",
    plot_format: str = "png",
) -> None:
    metric = "reward" if metric == "regret" and metric not in result.data else metric
    if statistics.holds_trials(result.data) and metric == "regret":
        _write_trials(result, out, plot_format)
        return
    summary, when = result.summary(metric, at), "the horizon" if at is None else f"round {at:,}"
    suffix = "" if metric == "regret" else f"-{metric}"
    tuned = choices.COORDINATE in result.data.coords
    print(f"{metric} at {when}" + " (unfinished study)" * (not result.complete))
    print(export.to_text(summary))
    export.write_csv([summary], out / f"summary{suffix}.csv")
    if tuned:
        export.write_csv([result.tuning()], out / "tuning.csv")
    if index_dim(metric) in result.data.sizes:
        print(f"to plot a vector, name an entry, as in --metric '{metric}[0]'", file=sys.stderr)
        return
    with files.replacing(out / f"table{suffix}.tex") as scratch:
        scratch.write_text(result.to_latex(result.table(metric, at)), "utf-8")

    policies, *settings = result.data["settings"].shape
    if math.prod(settings) > MAX_PANELS or policies > _MAX_PLOTTED_POLICIES:
        print(
            "too many cells for one plot; load the result and plot result.select(...)",
            file=sys.stderr,
        )
        return

    over_time = "t" in statistics.variable(result.data, metric).dims
    axes = result.plot(metric, at, log=log) if over_time else plots.distribution(result, metric)
    save_plot(axes, out / f"{metric}.{plot_format}")
    if tuned:
        save_plot(plots.tuning(result), out / f"tuning.{plot_format}")


def _write_trials(result: Result, out: Path, plot_format: str) -> None:
    """Write how trials end, which is what they are judged by in place of regret."""
    export.write_csv([trials.characteristics(result)], out / "characteristics.csv")
    table = trials.characteristics(result, level=None)
    cells = [dim for dim in CELL_DIMS if table[dim].nunique() > 1] or ["policy"]
    brief = table[[*cells, "trials", "size", *ENDINGS, *table.filter(["replaced"])]]
    print("how trials end" + " (unfinished study)" * (not result.complete))
    print(export.to_text(brief))
    with files.replacing(out / "characteristics.tex") as scratch:
        scratch.write_text(result.to_latex(brief), "utf-8")
    if len(table) <= MAX_PANELS:
        save_plot(plots.endings(result), out / f"endings.{plot_format}")


def save_plot(axes: Any, path: Path) -> None:
    with files.replacing(path) as scratch:
        np.ravel(axes)[0].figure.savefig(scratch, format=path.suffix[1:], dpi=150)
