"""A file of numbers as a vector or a matrix."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .reading import read_table
from .table import Column


def read_matrix(
    path: Path, columns: Column | Sequence[Column] | None = None, **layout: Any
) -> np.ndarray:
    table = read_table(path, **layout)
    if isinstance(columns, str | int):
        return table.finite_numbers(table.find(columns))
    if columns is not None:
        return np.column_stack([table.finite_numbers(table.find(name)) for name in columns])
    if table.unnamed:
        raise ValueError(
            f"{path}: the first column has no name, so it looks like a saved index; save the file "
            "with index=False, or list the other columns in columns = [...]"
        )
    # No column is asked for by name, so nothing else shows that the first row is not data.
    if "header" not in layout and not table.by_position and table.has_numbers_for_names:
        raise ValueError(
            f"{path}: the first row holds only numbers; set header = false if it is data, or "
            "header = true if it names the columns"
        )
    remedy = "correct it, or set skip_rows= if a title stands above the header"
    return np.column_stack([table.finite_numbers(at, remedy) for at in table.cells.columns])
