"""Noticing that a tuned policy's grid may have been too narrow."""

import collections
import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._core.component import settings
from .labels import as_number, flat_settings


class Edge(NamedTuple):
    name: str  # dotted, for a nested component
    side: str  # "lowest" or "highest"
    value: float


Found = dict[tuple[int, ...], list[Edge]]


def find(tried: np.ndarray, best: np.ndarray) -> Found:
    """Find each cell's winning settings that lie at an edge. Arrays are `[candidates, *cells]`."""
    return {
        place: list(_edges(tried[:, *place], best[:, *place]))
        for place in np.ndindex(tried.shape[1:])
    }


def _edges(tried: np.ndarray, best: np.ndarray) -> Iterator[Edge]:
    winner = tried[best.argmax()]
    alike = np.array([type(one) is type(winner) for one in tried])
    flat = [flat_settings(one) for one in tried[alike]]
    for name, value in flat_settings(winner).items():
        values = np.array([as_number(one.get(name)) for one in flat])
        # If another value does exactly as well, the setting makes no difference here.
        if not math.isfinite(as_number(value)) or (values[best[alike]] != value).any():
            continue
        if (values < value).any() != (values > value).any():
            outwards = 1 if (values < value).any() else -1
            if _can_go_further(winner, name, value, outwards):
                yield Edge(name, "highest" if outwards > 0 else "lowest", value)


def _can_go_further(component: Any, name: str, value: float, outwards: int) -> bool:
    def accepts(other: float) -> bool:
        try:
            _rebuilt(component, name, other)
        except (ValueError, TypeError):
            return False
        return True

    steps = (1, 1e-6 * abs(value) or 1e-9)  # a setting may have to be whole
    return not accepts(value) or any(accepts(value + outwards * step) for step in steps)


def _rebuilt(component: Any, name: str, value: Any) -> Any:
    own, _, nested = name.partition(".")
    if nested:
        value = _rebuilt(getattr(component, own), nested, value)
    return type(component)(**settings(component) | {own: value})


def warn(family: str, found: Found, cells: int) -> None:
    """Warn once for each setting and side, however many cells it touches."""
    values = collections.defaultdict(list)
    for edges in found.values():
        for name, side, value in edges:
            values[name, side].append(f"{value:g}")
    for (name, side), shown in values.items():
        warnings.warn(
            f"{family}: the best {name} is at the edge of its grid in {len(shown)} of {cells} "
            f"cells (the {side} tried, {' or '.join(list(dict.fromkeys(shown))[:3])}); widen it",
            stacklevel=3,
        )
