"""Filling a result's frame with blocks."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import xarray as xr

from .._core.errors import SimulationError
from .._engine import faults
from .._engine.metrics import PER_RUN, ROUNDS, per_run, split_curves
from .._results.dims import CELL_DIMS, index_dim
from .blocks import Block
from .frame import Position, logged_variables, stored_cells

Dating = Callable[[int, faults.Report], faults.Report]  # finds the round of a seed's fault


class Assembly:
    """A result that is being filled with blocks. What none has filled stays NaN."""

    def __init__(self, frame: xr.Dataset) -> None:
        self._frame = frame
        self._seeds = frame["seed"].values
        self._block_size = int(frame.attrs["block_size"])
        self.cells = stored_cells(frame)
        identities = [cell.identity for cell in self.cells.values()]
        self._logged, precision = identities[0].variables, frame.attrs["precision"]
        finals = dict.fromkeys(name for identity in identities for name in identity.finals)
        self._variables = {
            name: _blank(frame, name, ["t"], precision) for name in logged_variables(identities)
        }
        self._variables |= {
            name: _blank(frame, name, [], "float64") for name in (*PER_RUN, *finals)
        }
        # A policy that cannot finish plays every round.
        self._counts_rounds = any(ROUNDS in identity.policy_finals for identity in identities)
        self._horizons = frame["horizon"].values
        self._warnings: dict[tuple[int, ...], dict[str, Any]] = {}

    @property
    def blocks(self) -> list[int]:
        """The blocks that hold any of the study's seeds."""
        return np.unique(self._seeds // self._block_size).tolist()

    def columns(self, number: int) -> slice:
        """Find where a block's seeds lie in the result."""
        return slice(
            *np.searchsorted(self._seeds, np.array([number, number + 1]) * self._block_size)
        )

    def add(
        self, position: Position, number: int, block: Block, dated: Dating | None = None
    ) -> None:
        """Copy a block in, or raise if any of the study's seeds met an error."""
        columns = self.columns(number)
        # A block holds either all of its seeds, or just those of the study.
        unwanted = len(block.delays) > columns.stop - columns.start
        lanes = self._seeds[columns] % self._block_size if unwanted else slice(None)
        report = jax.tree.map(lambda x: x[lanes], block.report)
        if (at := report.first_faulty()) is not None:
            column, own = columns.start + at, jax.tree.map(lambda x: x[at], report)
            own = dated(int(self._seeds[column]), own) if dated else own
            raise SimulationError(self._place(position, column) + own.describe())

        found = split_curves(
            block.curves[lanes], self._logged, self.cells[position].identity.vectors
        )
        found |= per_run(block.delays[lanes], np.float64)
        if self._counts_rounds:
            found[ROUNDS] = np.asarray(self._horizons[position[-1]])
        found |= {name: values[lanes] for name, values in block.finals.items()}
        for name in found.keys() & self._variables.keys():
            values = found[name]
            # A cell may have fewer checkpoints, and shorter vectors, than the study.
            self._variables[name][1][position][columns, *map(slice, values.shape[1:])] = values
        for message, applies in report.warnings.items():
            if applies.any():
                of_cell = self._warnings.setdefault(position, {})
                of_cell.setdefault(message, np.zeros(len(self._seeds), bool))[columns] = applies

    def _place(self, position: tuple[int, ...], column: int) -> str:
        return f"{self.cells[position].name}, seed {self._seeds[column]}: "

    def finish(self) -> xr.Dataset:
        for position, notes in sorted(self._warnings.items()):
            faults.issue_warnings(notes, lambda at, cell=position: self._place(cell, at))  # type: ignore[misc]
        return xr.Dataset(self._variables, self._frame.coords, self._frame.attrs)


def _blank(
    frame: xr.Dataset, name: str, along: list[str], dtype: str
) -> tuple[list[str], np.ndarray]:
    dims = [*CELL_DIMS, "seed", *along, *[index_dim(name)] * (index_dim(name) in frame.sizes)]
    return dims, np.full([frame.sizes[dim] for dim in dims], np.nan, dtype)
