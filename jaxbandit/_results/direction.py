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
    metric: str, maximize: bool | None, data: xr.Dataset | None = None
) -> bool | None:
    """Tell whether to maximise a metric, or return None if that is neither given nor known.

    The reward's direction is that of the policies in `data`.
    """
    if maximize is None and metric == "reward":
        return data is None or not _minimising(data).any()
    if maximize is None:
        return False if metric in (*_SUMS, "simple_regret") else None
    if not isinstance(maximize, bool | np.bool_):
        raise TypeError(f"maximize must be True or False, not {maximize!r}")
    return bool(maximize)


def warn(
    data: xr.Dataset, metric: str, at: int | None, maximize: bool | None = None, dim: str = "policy"
) -> bool:
    """Warn of what would mislead a ranking along `dim`, and tell whether there is an `objection`.

    A `maximize` that is given overrules that.
    """
    for name, (metrics, cause) in _SHORTFALLS.items():
        if metric in metrics and (runs := int(np.sum(shortfalls(data).get(name, 0)))):
            warnings.warn(f"{runs:,} runs {cause}; see {name} in the summary", stacklevel=3)
    if maximize is None and (reason := objection(data, metric, at, dim)):
        warnings.warn(reason, stacklevel=3)
        return True
    return False


def compared(data: xr.Dataset, metric: str, at: int | None) -> xr.DataArray:
    """Return a metric's `values_at` a round, with a warning if they cannot rank the policies."""
    values = statistics.values_at(data, metric, at)
    warn(data, metric, at)
    return values


def objection(data: xr.Dataset, metric: str, at: int | None, dim: str = "policy") -> str | None:
    """Say why a regret or the reward cannot rank the entries along `dim`, if it cannot."""
    if metric not in (*_SUMS, "reward") or dim not in ("policy", "delay"):
        return None
    minimising = _minimising(data)
    if (lowest := bool(minimising.any())) != minimising.all():
        return (
            f"{metric} cannot rank these policies, since only some have maximize=False; select "
            "those that share a direction"
        )
    if metric in _SUMS and lowest and _is_before_version_4(data):
        return f"{metric} was stored by a release that ignored maximize=False; run the study again"
    if metric in _SUMS and "rounds" in data and _aims_differ(data, metric, at, dim, lowest):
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


def _aims_differ(data: xr.Dataset, metric: str, at: int | None, dim: str, minimising: bool) -> bool:
    """Tell whether runs of unequal length measure their regret against unequal totals.

    They do not if the environment's last round adds what the best policy would still have earned.
    """
    played: Any = np.fmin(data["rounds"], data["horizon"] if at is None else at)
    unequal = (played != played.isel({dim: 0}, drop=True)).any("seed")
    if "stopped" in data:  # then the policy ended them, and no last round makes up for it
        return bool(unequal.any())
    regret, reward = (statistics.values_at(data, name, at) for name in (metric, "reward"))
    aim = regret - reward if minimising else regret + reward
    first = aim.isel({dim: 0}, drop=True)
    gap = statistics.paired(aim, first, 0.95)
    large = abs(gap["mean"]) > _ROUNDING * abs(first).mean("seed")
    return bool((unequal & large & ~(gap["p_value"] * gap["p_value"].size > _SURE)).any())
