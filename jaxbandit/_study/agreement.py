"""Whether two back ends or devices played the same runs, round by round.

Rounding can flip a close choice, and the rest of that run with it. So a run is compared only up to
the first round whose actions differ.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array

from .._engine.metrics import Snapshot
from .._results.dims import index_dim


def _scores(snapshot: Snapshot) -> Array:
    scores = snapshot.decision.scores
    return jnp.zeros(snapshot.context.arms) if scores is None else scores


# What both studies must ask of `simulate`.
WATCHED = {"trace": True, "record": {"scores": _scores}, "progress": False}


class Agreement(NamedTuple):
    """The shares of the runs that differ, in the worst cell."""

    parted: float  # in some round, they played different arms
    unexplained: float  # their numbers differed before that, or the two arms' scores were not tied


def compare(first: xr.Dataset, second: xr.Dataset, tolerance: float) -> Agreement:
    """Compare two watched studies, with `tolerance` relative to a variable's size in a run."""
    arm = index_dim("scores")

    def differ(x: xr.DataArray, y: xr.DataArray, like: xr.DataArray) -> xr.DataArray:
        entries = set(like.dims) - set(first["action"].dims)  # of a vector
        size = abs(like).where(np.isfinite(like), 0).max({"t"} | entries)
        close = (x == y) | (x.isnull() & y.isnull()) | (abs(x - y) <= tolerance * size)
        return (~close).any(entries & set(close.dims))

    changed = differ(first["action"], second["action"], 0 * first["action"])
    since = changed.cumsum("t")
    parting = changed & (since == 1)
    scores = first["scores"]
    ours, theirs = (scores.where(scores[arm] == x["action"], 0).sum(arm) for x in (first, second))
    untied = differ(scores, second["scores"], scores) | differ(ours, theirs, scores)
    unexplained = parting & untied
    for name, values in first.data_vars.items():
        if "t" in values.dims:
            unexplained |= (since == 0) & differ(values, second[name], values)
    return Agreement(*(float(x.any("t").mean("seed").max()) for x in (parting, unexplained)))
