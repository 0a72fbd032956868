"""What a tuned result keeps of its tuning: a JSON text for each cell."""

import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from .dims import CELL_DIMS

COORDINATE = "tuning"  # empty for a policy that was merged in untuned
SCORES = ("mean", "ci_low", "ci_high")


class Tuning(NamedTuple):
    """How one cell's policy was chosen."""

    metric: str
    seeds: range
    candidates: Sequence[str]
    numbers: Mapping[str, Sequence[float]]  # columns, with an entry for each candidate
    chosen: int  # from 0
    edges: Sequence[str]

    def as_text(self) -> str:
        numbers = {
            name: [float(x) if math.isfinite(x) else str(x) for x in column]
            for name, column in self.numbers.items()
        }
        seeds = [self.seeds.start, self.seeds.stop, self.seeds.step]
        return json.dumps(self._asdict() | {"seeds": seeds, "numbers": numbers})

    @classmethod
    def of_text(cls, text: str) -> "Tuning":
        stored = json.loads(text)
        numbers = {name: list(map(float, column)) for name, column in stored["numbers"].items()}
        return cls(**stored | {"seeds": range(*stored["seeds"]), "numbers": numbers})


def coordinate(tunings: Sequence[np.ndarray]) -> dict[str, Any]:
    """Encode each policy's `[envs, delays, horizons]` of `Tuning` as a coordinate, if any."""
    if not tunings:
        return {}
    return {COORDINATE: (CELL_DIMS, np.frompyfunc(Tuning.as_text, 1, 1)(np.stack(tunings)))}


def _records(data: xr.Dataset) -> Iterator[tuple[tuple[int, ...], Tuning]]:
    if COORDINATE in data.coords:
        for position, text in np.ndenumerate(data[COORDINATE].transpose(*CELL_DIMS).values):
            if text:
                yield position, Tuning.of_text(str(text))


def with_coordinate(data: xr.Dataset) -> xr.Dataset:
    if COORDINATE in data.coords:
        return data
    return data.assign_coords({COORDINATE: xr.full_like(data["settings"], "").variable})


def tuning_seeds(data: xr.Dataset) -> set[range]:
    return {record.seeds for _, record in _records(data)}


def require_apart(tuning: range, seeds: Collection[int]) -> None:
    fewer, more = (tuning, seeds) if len(tuning) < len(seeds) else (seeds, tuning)
    if (shared := next((seed for seed in fewer if seed in more), None)) is not None:
        raise ValueError(
            f"tuning_seeds and seeds overlap: both hold seed {shared}, on which a winner would "
            "look better than it is; give tuning_seeds a count, or a range apart from seeds"
        )


def as_table(data: xr.Dataset) -> pd.DataFrame:
    labels, rows = [data[dim].values.tolist() for dim in CELL_DIMS], []
    for position, record in _records(data):
        cell = {dim: axis[at] for dim, axis, at in zip(CELL_DIMS, labels, position, strict=True)}
        for number, candidate in enumerate(record.candidates):
            chosen = number == record.chosen
            rows.append(
                cell
                | {"candidate": candidate, "metric": record.metric, "seeds": len(record.seeds)}
                | {name: column[number] for name, column in record.numbers.items()}
                | {"chosen": chosen, "edge": ", ".join(record.edges) if chosen else ""}
            )
    if not rows:
        raise ValueError("this result was not tuned; jaxbandit.tune gives one that is")
    table = pd.DataFrame(rows)
    first = [*CELL_DIMS, "candidate", "metric", "seeds", *SCORES, "chosen", "edge"]
    return table[[*first, *table.columns.drop(first)]]
