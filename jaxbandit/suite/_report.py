"""The files that a run of the suite leaves."""

from pathlib import Path
from typing import Any

import pandas as pd

from .._results import export, files, latex
from ..plots._panels import new_figure, style, text

FAILED = "failed"
_COLUMNS = 3


def _absence(reason: str) -> str:
    return FAILED if reason.startswith(FAILED) else "skipped"


def _method(scores: pd.DataFrame) -> str:
    return f"suite version {scores['suite'].iloc[0]}, {scores['seeds'].iloc[0]} seeds"


def write(scores: pd.DataFrame, out: Path) -> None:
    export.write_csv([scores], out / "scores.csv")
    with files.replacing(out / "scores.tex") as scratch:
        scratch.write_text(latex.to_latex(table(scores)), "utf-8")
    with files.replacing(out / "scores.pdf") as scratch:
        figure(scores).savefig(scratch, format="pdf")


def table(scores: pd.DataFrame) -> pd.DataFrame:
    """Set each problem's best baseline beside the user's policies, or else beside the others."""

    def entry(row: Any) -> str:
        if row.skipped:
            return _absence(row.skipped)
        return f"{row.score:.3f} ± {row.ci_high - row.score:.3f}"

    rows = []
    for problem, own in scores.groupby("problem", sort=False):
        best, *others = own[own["baseline"]].sort_values("score").itertuples()
        row = {"problem": problem, "best baseline": best.policy, "its score": entry(best)}
        yours = {x.policy: entry(x) for x in own[~own["baseline"]].itertuples()}
        rest = ", ".join(f"{x.policy} {x.score:.3f}" for x in others)
        rows.append(row | (yours or {"the others": rest}))
    return pd.DataFrame(rows).rename(columns={"problem": f"problem ({_method(scores)})"})


def figure(scores: pd.DataFrame) -> Any:
    """Draw a panel for each problem, with its policies' scores and intervals from best to worst."""
    problems = list(scores.groupby("problem", sort=False))
    rows, columns = -(-len(problems) // _COLUMNS), min(len(problems), _COLUMNS)
    height = 0.9 + 0.2 * max(len(own) for _, own in problems)
    axes = new_figure(rows, columns, (3.4 * columns, height * rows)).ravel()
    for ax, (problem, own) in zip(axes, problems, strict=False):
        own = own.sort_values("score")
        for y, row in enumerate(own.itertuples()):
            colour = "0.4" if row.baseline else style(1)["color"]
            ax.plot([row.ci_low, row.ci_high], [y, y], color=colour)
            ax.plot(row.score, y, "o" if row.baseline else "D", color=colour, markersize=4)
        labels = [
            text(x.policy, 24) + f" ({_absence(x.skipped)})" * bool(x.skipped)
            for x in own.itertuples()
        ]
        ax.set_yticks(range(len(own)), labels, fontsize="small")
        ax.set(ylim=(len(own) - 0.5, -0.5), xlim=(0, None))
        ax.set_title(problem, fontsize="medium")
        ax.spines[["top", "right"]].set_visible(False)
    for spare in axes[len(problems) :]:
        spare.remove()
    axes[0].figure.supxlabel(
        f"regret over that of uniform play ({_method(scores)})", fontsize="medium"
    )
    return axes[0].figure
