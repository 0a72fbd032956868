"""A result's *frame*: its coordinates and attributes, without any numbers.

netCDF holds what describes each cell as JSON. Only this module writes and parses it.
"""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from .._results.dims import CELL_DIMS

Position = tuple[int, ...]  # along CELL_DIMS
Settings = dict[str, dict[str, Any]]  # of a cell's policy, environment and delay


@dataclasses.dataclass(frozen=True)
class Identity:
    """Everything that a cell's numbers depend on. What an earlier release did not store is None."""

    policy: str  # digests of the components' numbers
    env: str
    delay: str
    recorded: str
    program: str
    checkpoints: str
    variables: list[str]  # those of each checkpoint
    random_stream: int
    env_program: str | None = None
    problem: dict[str, str] | None = None  # digests of the code that any policy would meet
    back_end: str | None = None
    compiler: str | None = None
    vectors: dict[str, int] = dataclasses.field(default_factory=dict)  # their lengths
    finals: dict[str, int] = dataclasses.field(default_factory=dict)  # per run: a length, or 0
    policy_finals: list[str] = dataclasses.field(default_factory=list)  # those that it concludes
    has_regret: bool = True  # if not, its log holds NaN in that column
    block_size: list[int] | None = None  # and the pack size

    def as_text(self) -> str:
        return json.dumps({name.replace("_", " "): x for name, x in vars(self).items()})

    @classmethod
    def of_text(cls, text: str) -> Self:
        return cls(**{name.replace(" ", "_"): x for name, x in json.loads(text).items()})


class StoredCell(NamedTuple):
    name: str
    settings: Settings
    identity: Identity
    key: str  # the identity's own text, under which its blocks are filed


def logged_variables(cells: Sequence[Identity]) -> list[str]:
    """List the variables that a study keeps for each checkpoint."""
    has_regret = any(cell.has_regret for cell in cells)
    return [name for name in cells[0].variables if has_regret or name != "regret"]


def cell_name(labels: Iterable[Any]) -> str:
    return ", ".join(f"{dim} {label!r}" for dim, label in zip(CELL_DIMS, labels, strict=True))


def differing_settings(first: Settings, other: Settings, dims: Iterable[str]) -> list[str]:
    """Describe each setting that differs between two cells, in the components named by `dims`."""
    return [
        f"{dim} {name} ({first[dim].get(name)} against {other[dim].get(name)})"
        for dim in dims
        for name in first[dim] | other[dim]
        if first[dim].get(name) != other[dim].get(name)
    ]


def text_variable(dims: Any, texts: Any) -> xr.Variable:
    """Wrap strings for xarray, without its slow search for dates among them."""
    return xr.Variable(dims, np.asarray(texts, object), fastpath=True)


def cell_coordinates(
    cells: Iterable[tuple[Position, Settings, Identity]], shape: Sequence[int]
) -> dict[str, Any]:
    texts = {name: np.empty(shape, object) for name in ("settings", "identity", "backend")}
    for position, settings, identity in cells:
        texts["settings"][position] = json.dumps(settings)
        texts["identity"][position] = identity.as_text()
        texts["backend"][position] = identity.back_end
    return {name: text_variable(CELL_DIMS, values) for name, values in texts.items()}


def stored_cells(frame: xr.Dataset) -> dict[Position, StoredCell]:
    stored = frame.variables
    labels = [stored[dim].values.tolist() for dim in CELL_DIMS]
    settings, keys = (stored[x].transpose(*CELL_DIMS).values for x in ("settings", "identity"))
    return {
        position: StoredCell(
            cell_name(axis[at] for axis, at in zip(labels, position, strict=True)),
            json.loads(settings.item(position)),
            Identity.of_text(key),
            key,
        )
        for position, key in np.ndenumerate(keys)
    }
