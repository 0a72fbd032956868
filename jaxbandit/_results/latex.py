"""A table as LaTeX, in which labels stay text."""

import itertools
import re
import unicodedata
from collections.abc import Iterator

import pandas as pd

from .cells import Cell, cells, escape, label
from .table import TableEntry

_SYMBOLS = {
    "±": "pm", "√": "surd", "≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty",
    "∝": "propto", "‖": "|", "ε": "varepsilon", "ϵ": "epsilon", "φ": "varphi", "ϕ": "phi",
    "λ": "lambda", "Λ": "Lambda",
}  # fmt: skip
_GREEK = {
    letter: name.title() if letter.isupper() else name.lower()
    for letter in "αβγδζηθικμνξπρστυχψωΓΔΘΞΠΣΥΦΨΩ"
    for name in unicodedata.name(letter).split()[-1:]
}
_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "−": "$-$",
        **{character: "\\" + character for character in "&%$#_{}"},
        # pdfLaTeX stops at these.
        **{character: f"$\\{name}$" for character, name in (_GREEK | _SYMBOLS).items()},
    }
)


def _as_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_ESCAPES))  # or two hyphens become a dash


def _cell(cell: Cell, math: bool) -> str:
    if not isinstance(cell, TableEntry):
        return escape(cell, _as_text, math)
    text = _as_text(cell.text.replace("-", "−"))
    return rf"\textbf{{{text}}}" if cell.bold else text


def _spanning(columns: pd.MultiIndex, margin: int, math: bool) -> Iterator[str]:
    """Yield a header row for each level but the last, with names spanning their columns."""
    for depth in range(1, columns.nlevels):
        row, rules, last = [""] * margin, [], margin
        for names, group in itertools.groupby(names[:depth] for names in columns):
            width, name = len(list(group)), _cell(label(names[-1]), math)
            row.append(rf"\multicolumn{{{width}}}{{c}}{{{name}}}")
            rules += [rf"\cmidrule(lr){{{last + 1}-{last + width}}}"] * bool(name)
            last += width
        yield " & ".join(row) + r" \\"
        yield " ".join(rules)


def to_latex(table: pd.DataFrame | pd.Series, math: bool = False) -> str:
    """Write a table as a `tabular` for booktabs."""
    (header, *body), right, columns = cells(table)
    above: list[str] = []
    if isinstance(columns, pd.MultiIndex):
        margin = len(header) - len(columns)
        above += _spanning(columns, margin, math)
        header[margin:] = [label(names[-1]) for names in columns]
    first, *rows = (" & ".join(_cell(c, math) for c in row) + r" \\" for row in (header, *body))
    alignment = "".join("r" if number else "l" for number in right)
    opening = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", *above, first, r"\midrule"]
    return "\n".join([*opening, *rows, r"\bottomrule", r"\end{tabular}", ""])
