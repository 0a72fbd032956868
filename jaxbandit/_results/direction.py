"""Telling which end of a metric is better, and when it cannot rank policies at all."""

import json
import warnings
from typing import Any

import numpy as np
import xarray as xr

from . import statistics
from .dims import CELL_DIMS

_SUMS = ("regret", "comparator_regret")
_SURE = 0.01  # the chance of doubting a sound regret
_ROUNDING = 1e-4
_SHORTFALLS = {  # the metrics that each flatters, and why
    "not_stopped": (("rounds",), "were cut off by the horizon, and would have taken more rounds"),
    "missed_an_arm": (
        ("correct", "simple_regret"),
        "are judged without an arm that they never had",
    ),
}


def shortfalls(data: xr.Dataset) -> dict[str, xr.DataArray]:
    """Count each cell's runs that never stopped, and those that were never offered some arm."""
    own = {
        name: x.reset_coords(drop=True)
        for name, x in data.data_vars.items()
        if set(x.dims) == {*CELL_DIMS, "seed"}
    }
    counts = {}
    if "stopped" in own:
        counts["not_stopped"] = (own["stopped"] == 0).sum("seed")
    if "arms_left_out" in own and own["arms_left_out"].sum():
        counts["missed_an_arm"] = (own["arms_left_out"] > 0).sum("seed")
    return counts


def higher_is_better(
    data: xr.Dataset, metric: str, at: int | None, maximize: bool | None = None, dim: str = "policy"
) -> bool | None:
    """Tell how to rank the entries along `dim`. Where that would mislead, warn and return None."""
    for name, counts in shortfalls(data).items():
        if metric in _SHORTFALLS[name][0] and counts.any():
            warnings.warn(
                f"{counts.sum().item():,} runs {_SHORTFALLS[name][1]}; see {name} in the summary",
                stacklevel=3,
            )
    if maximize is None and (reason := objection(data, metric, at, dim)):
        warnings.warn(reason, stacklevel=3)
        return None
    if maximize is None and metric == "reward":
        return not _minimising(data).any()
    return statistics.higher_is_better(metric, maximize)


def compared(data: xr.Dataset, metric: str, at: int | None) -> xr.DataArray:
    """Return a metric's `values_at` a round, with a warning if they cannot rank the policies."""
    values = statistics.values_at(data, metric, at)
    higher_is_better(data, metric, at)
    return values


def objection(data: xr.Dataset, metric: str, at: int | None, dim: str = "policy") -> str | None:
    """Say why a regret or the reward cannot rank the entries along `dim`, if it cannot."""
    if metric not in (*_SUMS, "reward") or dim not in ("policy", "delay"):
        return None
    minimising = _minimising(data)
    if minimising.any() != minimising.all():
        return (
            f"{metric} cannot rank these policies, since only some have maximize=False; select "
            "those that share a direction"
        )
    if metric in _SUMS and minimising.any() and _is_before_version_4(data):
        return f"{metric} was stored by a release that ignored maximize=False; run the study again"
    if metric in _SUMS and "rounds" in data and _aims_differ(data, metric, at, dim):
        return (
            f"{metric} cannot rank these runs: it counts only the rounds that were played, and "
            "some end sooner than others; judge them by another metric, such as 'reward'"
        )
    return None


def _minimising(data: xr.Dataset) -> np.ndarray:
    settings = data["settings"].values.flat if "settings" in data.coords else ()
    return np.array([json.loads(x)["policy"].get("maximize") is False for x in settings] or [False])


def _is_before_version_4(data: xr.Dataset) -> bool:
    return any(json.loads(x).get("problem") is None for x in data["identity"].values.flat)


def _aims_differ(data: xr.Dataset, metric: str, at: int | None, dim: str) -> bool:
    """Tell whether runs of unequal length measure their regret against unequal totals.

    They do not if the environment's last round adds what the best policy would still have earned.
    """
    played: Any = np.fmin(data["rounds"], data["horizon"] if at is None else at)
    unequal = (played != played.isel({dim: 0}, drop=True)).any("seed")
    if "stopped" in data:  # then the policy ended them, and no last round makes up for it
        return bool(unequal.any())
    regret, reward = (statistics.values_at(data, name, at) for name in (metric, "reward"))
    aim = regret - reward if _minimising(data).any() else regret + reward
    first = aim.isel({dim: 0}, drop=True)
    gap = statistics.paired(aim, first, 0.95)
    large = abs(gap["mean"]) > _ROUNDING * abs(first).mean("seed")
    return bool((unequal & large & ~(gap["p_value"] * gap["p_value"].size > _SURE)).any())
