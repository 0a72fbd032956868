"""Names and coordinates for the entries of a study."""

import collections
from typing import Any

import numpy as np

from .._backends.digest import digest
from .._core.component import Component, brief, settings


def flat_settings(component: Any, prefix: str = "") -> dict[str, Any]:
    """List settings by dotted name. A nested component gives its kind, then its own settings."""
    flat: dict[str, Any] = {}
    for name, value in settings(component).items():
        if isinstance(value, Component):
            flat[prefix + name] = _Kind(type(value).__name__)
            flat |= flat_settings(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


class _Kind(str):
    def __repr__(self) -> str:
        return str(self)


def stored_settings(component: Any) -> dict[str, Any]:
    """Convert settings to what JSON can hold. An array is named by its shape and a hash."""

    def plain(value: Any) -> Any:
        if isinstance(value, float):
            return value if np.isfinite(value) else str(value)
        if value is None or isinstance(value, bool | int | str):
            return value
        large = isinstance(value, np.ndarray) and brief(value).startswith("array")
        return f"{brief(value)} #{digest(value)[:8]}" if large else brief(value)

    flat = flat_settings(component)
    if getattr(component, "maximize", True) is False:  # a wrapper's or a class's, too
        flat["maximize"] = False
    return {"kind": type(component).__name__} | {name: plain(value) for name, value in flat.items()}


def _restored(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: float(x) if x in ("inf", "-inf") else x for name, x in stored.items()}


class Described:
    """One entry of a study, by the components that it resolved to in its cells.

    Their `stored_settings` may stand for them.
    """

    def __init__(self, components: list[Any]) -> None:
        first, distinct = components[0], {id(c): c for c in components}.values()
        self.kind = first["kind"] if isinstance(first, dict) else type(first).__name__
        each = [_restored(c) if isinstance(c, dict) else flat_settings(c) for c in distinct]
        # A setting that follows the cell describes the cell, not the entry.
        self.settings = {
            name: value
            for name, value in each[0].items()
            if all(name in other and brief(other[name]) == brief(value) for other in each[1:])
        }


def _differing(entries: list[Described]) -> list[str]:
    names = dict.fromkeys(name for entry in entries for name in entry.settings)
    return [
        name for name in names
        if len({brief(entry.settings[name]) for entry in entries if name in entry.settings}) > 1
    ]  # fmt: skip


def complete_labels(given: list[str | None], entries: list[Described]) -> list[str]:
    """Fill in missing labels: an entry's kind, with the settings that tell it from its like."""
    by_kind = collections.defaultdict(list)
    for entry in entries:
        by_kind[entry.kind].append(entry)
    shown = {kind: _differing(alike) for kind, alike in by_kind.items()}
    labels, seen = [], collections.Counter(given)
    for label, entry in zip(given, entries, strict=True):
        if label is None:
            names = [name for name in shown[entry.kind] if name in entry.settings]
            described = ", ".join(f"{name}={brief(entry.settings[name])}" for name in names)
            label = f"{entry.kind}({described})" if described else entry.kind
            seen[label] += 1
            label = label if seen[label] == 1 else f"{label} #{seen[label]}"
        labels.append(label)
    return labels


def as_number(value: Any) -> float:
    """Convert a setting to a float; NaN if it is not one number."""
    return (
        float(value) if isinstance(value, int | float) and not isinstance(value, bool) else np.nan
    )


def swept_numbers(entries: list[Described]) -> dict[str, list[float]]:
    """Collect each number that differs between entries, with NaN for an entry that lacks it."""
    columns = {
        name: [as_number(entry.settings.get(name)) for entry in entries]
        for name in _differing(entries)
    }
    return {
        name.replace(".", "_"): column
        for name, column in columns.items()
        if not np.isnan(column).all()
    }
