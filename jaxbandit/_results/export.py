"""Tables for terminals, READMEs and spreadsheets, in which labels stay text."""

import csv
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from . import files
from .cells import Cell, cells, escape
from .dims import CELL_DIMS, KINDS, index_dim
from .table import TableEntry


def to_text(table: pd.DataFrame) -> str:
    found, numeric, _ = cells(table)
    rows = [["".join(c if c.isprintable() else "?" for c in str(x)) for x in row] for row in found]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(row, widths, numeric, strict=True)
        )
        for row in rows
    )


def to_markdown(table: pd.DataFrame, math: bool = False) -> str:
    """Write a table as Markdown, with its labels escaped."""

    def as_text(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>$&~#])", r"\\\1", text)

    def shown(cell: Cell) -> str:
        if isinstance(cell, TableEntry):
            return f"**{cell.text}**" if cell.bold else cell.text
        return escape(cell, as_text, math).replace("|", r"\|")

    rows, numeric, _ = cells(table)
    escaped = [list(map(shown, row)) for row in rows]
    escaped.insert(1, ["--:" if right else "---" for right in numeric])
    return "".join("| " + " | ".join(row) + " |\n" for row in escaped)


def write_csv(tables: Any, path: Path) -> None:
    """Write tables as one CSV file. A label that a spreadsheet would run gains an apostrophe."""
    with files.replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        for number, table in enumerate(tables):
            guarded = {
                dim: table[dim].str.replace(r"^(?=\s*[=+\-@]|[\t\r])", "'", regex=True)
                for dim in (*KINDS, "target", "candidate")
                if dim in table
            }
            table.assign(**guarded).to_csv(
                file, header=number == 0, index=False, quoting=csv.QUOTE_NONNUMERIC
            )


def tidy_tables(data: xr.Dataset) -> Any:
    """Yield each cell's table, with a row for each seed and checkpoint."""
    data = data.drop_vars({"settings", "identity", "backend", "tuning"} & set(data.coords))
    for name in [name for name in data.data_vars if index_dim(name) in data.sizes]:
        dim = index_dim(name)
        entries = {f"{name}[{i}]": data[name].sel({dim: i}, drop=True) for i in data[dim].values}
        data = data.drop_dims(dim).assign(entries)
    for position in np.ndindex(*(data.sizes[dim] for dim in CELL_DIMS)):
        cell = data.isel({dim: [at] for dim, at in zip(CELL_DIMS, position, strict=True)})
        cell = cell.isel(t=cell["t"].values <= cell["horizon"].item())
        table = cell.to_dataframe(dim_order=[*CELL_DIMS, "seed", "t"]).reset_index()
        yield table[table["total_delay"].notna()]
