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
    scores, context = snapshot.decision.scores, snapshot.context
    return jnp.zeros(context.arms if context.box is None else 1) if scores is None else scores


# What both studies must ask of `simulate`.
WATCHED = {"trace": True, "record": {"scores": _scores}, "progress": False}


class Agreement(NamedTuple):
    """The shares of the runs that differ, in the worst cell."""

    parted: float  # in some round, they played different actions
    unexplained: float  # their numbers differed before that, or the two arms' scores were not tied


def compare(first: xr.Dataset, second: xr.Dataset, tolerance: float) -> Agreement:
    """Compare two watched studies, with `tolerance` relative to a variable's size in a run."""
    arm = index_dim("scores")

    def differ(x: xr.DataArray, y: xr.DataArray, like: xr.DataArray) -> xr.DataArray:
        entries = set(like.dims) - set(first["reward"].dims)  # of a vector
        size = abs(like).where(np.isfinite(like), 0).max({"t"} | entries)
        close = (x == y) | (x.isnull() & y.isnull()) | (abs(x - y) <= tolerance * size)
        return (~close).any(entries & set(close.dims))

    is_real = bool((first["action"] % 1 > 0).any())  # a point in a box differs by rounding
    changed = differ(first["action"], second["action"], is_real * first["action"])
    since = changed.cumsum("t")
    parting = changed & (since == 1)
    scores = first["scores"]
    ours, theirs = (scores.where(scores[arm] == x["action"], 0).sum(arm) for x in (first, second))
    untied = differ(scores, second["scores"], scores) | differ(ours, theirs, scores)
    untied = untied.any(set(untied.dims) - set(changed.dims))
    unexplained = parting & (untied | is_real)
    for name, values in first.data_vars.items():
        if "t" in values.dims:
            unexplained |= (since == 0) & differ(values, second[name], values)
    return Agreement(*(float(x.any("t").mean("seed").max()) for x in (parting, unexplained)))
