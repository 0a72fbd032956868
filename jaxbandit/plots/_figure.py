"""A figure that publishers accept, without a change to matplotlib's global settings."""

from typing import Any

import matplotlib
from matplotlib.figure import Figure


class PaperFigure(Figure):
    def savefig(self, *arguments: Any, **options: Any) -> None:
        """Save with TrueType fonts, in place of the Type 3 ones that many journals refuse."""
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*arguments, **options)
