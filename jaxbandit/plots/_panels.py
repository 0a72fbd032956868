"""What all plots share: panels, one style per policy, and labels that stay text.

Matplotlib is imported on first use, so that importing the package stays quick.
"""

import functools
import itertools
import textwrap
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr

MAX_PANELS = 64
# Okabe and Ito's palette without its yellow, then five of Paul Tol's muted colours. Dashes and
# markers tell policies apart in grey.
_COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    *("#882255", "#999933", "#332288", "#777777", "#117733"),
)
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "os^DvPX*<>h"
_NAMES = {
    "t": "round",
    "delay_mean": "mean delay",
    "env": "environment",
    "pending": "pending rewards",
    "comparator_regret": "regret against the class",
}


def style(number: int, variant: int = 0) -> dict[str, Any]:
    """Return the look of policy `number`. A variant has its colour, and another dash and marker."""
    return {
        "color": _COLOURS[number % len(_COLOURS)],
        "linestyle": _DASHES[(number + variant) % len(_DASHES)],
        "marker": _MARKERS[(number + variant) % len(_MARKERS)],
        "markersize": 4,
        "linewidth": 1.5,
    }


def text(label: Any, width: int = 36, math: bool = False) -> str:
    """Wrap a label, and keep its dollar signs from being read as mathematics unless `math`."""
    if math and (pairs := str(label).count("$")) and not pairs % 2:
        return str(label)  # a line break would cut a formula in two
    lines = textwrap.wrap(str(label), width, max_lines=4, placeholder="…")
    return "\n".join(lines).replace("$", r"\$")


def new_figure(rows: int, columns: int, inches: tuple[float, float]) -> Any:
    """Return the `[rows, columns]` axes of a new figure."""
    from matplotlib import pyplot

    from ._figure import PaperFigure

    options: Any = {"figsize": inches, "layout": "constrained", "FigureClass": PaperFigure}
    return pyplot.subplots(rows, columns, squeeze=False, **options)[1]


def extent(labels: Sequence[str]) -> tuple[float, float]:
    """Estimate the inches, across and down, that hold any one of `labels` in small type."""
    split = [label.split("\n") for label in labels]
    return 0.068 * max(len(line) for lines in split for line in lines), 0.16 * max(map(len, split))


def add_legend(owner: Any, handles: Sequence[Any], labels: Sequence[str], **options: Any) -> None:
    """Add a legend to an axes or a figure, with labels that have been through `text`."""
    # Texts are set afterwards, since matplotlib hides a label that starts with an underscore.
    legend = owner.legend(
        handles, ["-"] * len(labels), frameon=False, fontsize="small", handlelength=3, **options
    )
    for shown, label in zip(legend.get_texts(), labels, strict=True):
        shown.set_text(label)


def axis_name(name: str) -> str:
    return _NAMES.get(name, name.removeprefix("policy_").replace("_", " "))


def _share_y(axes: Any, settings: list[dict[str, Any]], among: str) -> None:
    """Give one y-axis to all panels, or to those with the same environment and horizon."""
    keys = [among == "env" and (where.get("env"), where.get("horizon")) for where in settings]
    for at, ax in enumerate(axes if among != "none" else ()):
        if (first := keys.index(keys[at])) < at:
            ax.sharey(axes[first])
            if keys[at - 1] == keys[at] and not ax.get_subplotspec().is_first_col():
                ax.tick_params(labelleft=False, which="both")


class Panel(NamedTuple):
    ax: Any
    where: dict[str, Any]  # the labels that it shows


class Panels:
    """A panel for each combination of `dims`, on the caller's axes or on a new figure.

    A new figure gives each panel `size` inches, and `margin` more across for long tick labels.
    """

    def __init__(
        self,
        data: xr.DataArray,
        dims: Sequence[str],
        ax: Any,
        size: tuple[float, float] = (3.3, 2.9),
        margin: float = 0.0,
        sharey: Literal["env", "all", "none"] = "env",
        math: bool = False,
    ) -> None:
        self.text = functools.partial(text, math=math)
        varying = [dim for dim in dims if data.sizes[dim] > 1]
        settings = [
            dict(zip(dims, labels, strict=True))
            for labels in itertools.product(*(data[dim].values.tolist() for dim in dims))
        ]
        if len(settings) > MAX_PANELS:
            raise ValueError(
                f"that is {len(settings):,} panels, and the limit is {MAX_PANELS}; "
                "plot result.select(...)"
            )
        self._own_figure = ax is None
        if ax is None:
            columns = data.sizes[varying[-1]] if varying else 1
            columns = columns if columns <= 5 else 4
            rows = -(-len(settings) // columns)
            inches = (
                size[0] * columns + margin + (1.5 if columns == 1 else 0),
                size[1] * rows + 0.4,
            )
            grid = new_figure(rows, columns, inches)
            for spare in grid.flat[len(settings) :]:
                spare.remove()
            ax = grid.flat[: len(settings)]
            _share_y(ax, settings, sharey)
        axes = np.ravel(np.array(ax, object))
        if len(axes) != len(settings):
            raise ValueError(
                f"this plot has {len(settings)} panels, but ax holds {len(axes)}; "
                "use result.select(...)"
            )
        self.each = [Panel(*pair) for pair in zip(axes, settings, strict=True)]
        for one, where in self.each:
            titles = [
                f"T = {where[dim]:,}" if dim == "horizon" else self.text(where[dim])
                for dim in varying
            ]
            if titles:
                one.set_title("\n".join(titles), fontsize="medium")
            one.spines[["top", "right"]].set_visible(False)

    def label_rows(self, labels: Sequence[str]) -> None:
        """Give every panel a row for each label, from the top down."""
        for panel, _ in self.each:
            panel.set_yticks(range(len(labels)), labels, fontsize="small")
            panel.set_ylim(len(labels) - 0.5, -0.5)
            panel.locator_params(axis="x", nbins=5)

    def finish(self, x: str, y: str, legend: dict[str, Any] | None = None) -> Any:
        """Label the axes, and return them: one, or a flat array of several."""
        axes = [panel.ax for panel in self.each]
        for one in axes:
            one.set_xlabel(axis_name(x))
            if not self._own_figure or one.get_subplotspec().is_first_col():
                one.set_ylabel(axis_name(y))
        if legend:
            self._add_legend(axes[0], legend)
        return axes[0] if len(axes) == 1 else np.array(axes, object)

    def _add_legend(self, first: Any, handles: dict[str, Any]) -> None:
        lines, labels = list(handles.values()), list(map(self.text, handles))
        if not self._own_figure:
            add_legend(first, lines, labels)
            return
        figure, (width, height) = first.figure, first.figure.get_size_inches()
        across, down = np.add(extent(labels), (0.75, 0.04))
        columns = max(1, min(len(labels), int(width / across)))
        rows = -(-len(labels) // columns)
        if columns == 1 and rows > 3:  # a tall list goes beside the panels
            figure.set_size_inches(width + across, max(height, down * rows + 0.3))
            add_legend(figure, lines, labels, loc="outside right center")
        else:
            figure.set_size_inches(width, height + down * rows)
            columns = -(-len(labels) // rows)
            add_legend(figure, lines, labels, loc="outside lower center", ncols=columns)
