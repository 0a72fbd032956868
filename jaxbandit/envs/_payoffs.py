"""A table of what each arm earns on each class."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

_FORM = "payoffs must be [classes, arms], each entry a number or a list of equally likely numbers"


def payoff_table(payoffs: Any, classes: list[str]) -> np.ndarray:
    """Tabulate payoffs as `[classes, arms, outcomes]`, repeating each entry to one length."""
    if isinstance(payoffs, Mapping):
        named = {str(name): row for name, row in payoffs.items()}
        if named.keys() != set(classes):
            raise ValueError(f"payoffs names the classes {list(named)}, but they are {classes}")
        payoffs = [named[name] for name in classes]
    try:
        rows = [[np.atleast_1d(np.asarray(entry, float)) for entry in row] for row in payoffs]
    except (TypeError, ValueError):
        raise TypeError(f"{_FORM}, not {payoffs!r}") from None
    if len(rows) != len(classes):
        raise ValueError(f"payoffs needs a row for each of the classes {classes}, not {len(rows)}")
    if len(arms := {len(row) for row in rows}) > 1 or 0 in arms:
        raise ValueError(f"{_FORM}, but its rows have {[len(row) for row in rows]} entries")
    for name, row in zip(classes, rows, strict=True):
        for arm, entry in enumerate(row):
            if entry.ndim > 1 or not entry.size or not np.isfinite(entry).all():
                raise ValueError(f"{_FORM}, but arm {arm} on class {name!r} has {entry.tolist()}")
    length = math.lcm(*(entry.size for row in rows for entry in row))
    table = np.array([[np.resize(entry, length) for entry in row] for row in rows])
    table.setflags(write=False)
    return table
