"""How simulated trials end."""

from typing import Any

import numpy as np

from .._results import statistics
from .._results.dims import CELL_DIMS, ENDINGS
from ._panels import Panels, style

_HATCHES = ("", "//", "..", "")


def endings(result: Any, *, math: bool = False, ax: Any = None) -> Any:
    """The share of trials that have ended in each way by each look, with a panel for each cell.

    Args:
        result: a `Result` of a study with a `trials.Design`.
        math: set what a label has between two dollar signs as mathematics.
        ax: the axes to draw on; by default, a new figure's.

    Returns:
        The axes.
    """
    data = statistics.trials(result.data)
    panels, marks = Panels(data["last_look"], CELL_DIMS, ax, sharey="all", math=math), {}
    for panel, where in panels.each:
        cell = data.sel(where).dropna("seed", subset=["last_look"])
        if not cell.sizes["seed"]:
            continue
        last = cell["last_look"].values
        looks, below = np.unique(last), 0.0
        width = 0.8 * np.diff(looks, prepend=0).min() or 1
        for number, name in enumerate(ENDINGS):
            ended = ((last <= looks[:, None]) & (cell[name].values == 1)).mean(axis=1)
            colour = "0.8" if name == "inconclusive" else style(number)["color"]
            look = {
                "color": colour,
                "hatch": _HATCHES[number],
                "edgecolor": "white",
                "linewidth": 0,
            }
            if ended.any():
                marks[name] = panel.bar(looks, ended, width, below, **look)
            below += ended
        panel.set(xlim=(0, looks[-1] + width), ylim=(0, 1))
    legend = {name: marks[name] for name in ENDINGS if name in marks}
    return panels.finish("look, by its planned outcomes", "share of trials ended", legend)
