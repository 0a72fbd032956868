"""How simulated trials end."""

from typing import Any

import numpy as np

from .._results import statistics
from .._results.dims import CELL_DIMS, ENDINGS
from ._panels import Panels, style

_HELD = "control superior"
_HATCHES = dict(zip((*ENDINGS, _HELD), ("", "//", "..", "", "xx"), strict=True))


def endings(result: Any, *, math: bool = False, ax: Any = None) -> Any:
    """The share of trials that have ended in each way by each look, with a panel for each cell.

    A trial that stops because every other arm is worse than the control is drawn apart.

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
        ways = {name: cell[name].values == 1 for name in ENDINGS}
        held = ways["superiority"] & ("replaced" in cell and cell["replaced"].values == 0)
        ways |= {"superiority": ways["superiority"] & ~held, _HELD: held}
        for number, (name, trials) in enumerate(ways.items()):
            ended = ((last <= looks[:, None]) & trials).mean(axis=1)
            colour = "0.8" if name == "inconclusive" else style(number)["color"]
            look = {
                "color": colour,
                "hatch": _HATCHES[name],
                "edgecolor": "white",
                "linewidth": 0,
            }
            if ended.any():
                marks[name] = panel.bar(looks, ended, width, below, **look)
            below += ended
        panel.set(xlim=(0, looks[-1] + width), ylim=(0, 1))
    legend = {name: marks[name] for name in _HATCHES if name in marks}
    return panels.finish("look, by its planned outcomes", "share of trials ended", legend)
