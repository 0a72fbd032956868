"""Choosing each policy's settings on some seeds, and measuring it on others."""

import collections
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .._core.component import Component
from .._engine.checkpoints import checkpoint_rounds, whole_number
from .._engine.metrics import Metrics
from .._results import choices, direction, files, statistics
from .._results.dims import CELL_DIMS
from . import edges, labels
from .grid import Cell, Grid, Named, entries, seed_range
from .plan import check_metric
from .records import refuse_clashes
from .result import Result
from .simulate import simulate

# Fixed, and far from the seeds that studies count from, so that all shards choose alike.
FIRST_TUNING_SEED = 2**30


def tune(
    policy: Any,
    env: Any,
    delay: Any,
    *,
    horizon: Any,
    seeds: int | range,
    tuning_seeds: int | range = 128,
    metric: str = "regret",
    maximize: bool | None = None,
    per_cell: bool = True,
    out: files.StrPath | None = None,
    **options: Any,
) -> Result:
    """Choose each policy's best settings on `tuning_seeds`, then run those on `seeds`.

    It warns when a winner has the lowest or highest value tried for a number, since a wider grid
    might do better. A value beyond which the policy allows none, such as `alpha=0`, is no edge.

    Args:
        policy: a dict from each family's label to its candidates: a list, a dict of labels to
            policies, or one policy. In a plain list, each class is a family. A candidate may be a
            function of the `Cell`.
        env, delay, horizon: as in `simulate`.
        seeds: those of the result, as a count or a `range`.
        tuning_seeds: those to choose on, which must not be among `seeds`. A count starts at 2³⁰.
        metric: the variable whose mean at the horizon decides. It may be one per run, such as a
            `Final`, a policy's conclusion or "rounds".
        maximize: whether its highest mean is best. It is known for the regrets and for "reward".
        per_cell: choose anew for each environment, delay and horizon. False chooses one candidate
            for all, by its mean over them, in which settings with large values weigh most.
        out: a folder, as in `simulate`. The candidates' own study is in its subfolder `tuning`.
        **options: the other arguments of `simulate`, such as `comparator` or `executor`.

    Returns:
        A `Result` whose policies are the families. Its `tuning()` lists every candidate.

    Examples:
        >>> import jaxbandit as jb
        >>> from jaxbandit import delays, envs, policies
        >>> result = jb.tune(
        ...     {"UCB1": [policies.UCB1(alpha=alpha) for alpha in (0, 0.3, 10)]},
        ...     envs.Bernoulli([0.3, 0.7]),
        ...     delays.Constant(0),
        ...     horizon=300,
        ...     seeds=64,
        ...     progress=False,
        ... )
        >>> result.settings()["policy"]
        {'kind': 'UCB1', 'alpha': 0.3}
    """
    seeds, tuning_seeds = seed_range(seeds), _tuning_range(tuning_seeds)
    choices.require_apart(tuning_seeds, seeds)
    if not isinstance(per_cell, bool):
        raise TypeError(f"per_cell must be True or False, not {per_cell!r}")
    owners, candidates = _candidates(policy)
    listed = (candidates, entries("env", env), entries("delay", delay))
    candidates, envs, delays = ([Named(name, _memoised(x)) for name, x, _ in one] for one in listed)
    grid = Grid([named.entry for named in candidates], envs, delays, horizon)
    _check_goal(metric, maximize, options, grid)
    checkpoint_rounds(options.get("checkpoints", 1), grid.horizons, False)  # fail before tuning
    resolved = np.empty(grid.shape, object)
    for cell in grid.resolve():
        resolved[cell.position] = cell.policy
    families = _families(owners, candidates, resolved)

    final_only: dict[str, Any] = options | {"checkpoints": 1, "trace": False}
    trial = simulate(
        [
            Named(f"{family}: {label}", candidates[row].entry)
            for family, members in families.items()
            for label, row in members.items()
        ],
        envs,
        delays,
        horizon=horizon,
        seeds=tuning_seeds,
        out=None if out is None else Path(out) / "tuning",
        **final_only,
    )
    scores = statistics.estimate(statistics.values_at(trial.data, metric, None), 0.95)
    winners, first = [], 0
    for family, members in families.items():
        rows, first = slice(first, first + len(members)), first + len(members)
        own, runs = scores.isel(policy=rows).transpose(*CELL_DIMS), trial.data.isel(policy=rows)
        if maximize is None and (reason := direction.objection(runs, metric, None)):
            raise ValueError(f"cannot tune {family!r}, unless you set maximize: {reason}")
        higher = bool(direction.higher_is_better(metric, maximize, runs))
        direction.warn(runs, metric, None, higher)
        tried, best = resolved[list(members.values())], _best(family, own, higher, per_cell)
        chosen, found = best.argmax(axis=0), edges.find(tried, best)
        edges.warn(family, found, best[0].size)
        winner = _by_cell(grid, np.take_along_axis(tried, chosen[None], 0)[0])
        own = own.assign_coords(policy=list(members))
        tunings = _records(own, tried, chosen, found, metric, tuning_seeds)
        winners.append(Named(family, winner, tunings))
    return simulate(winners, envs, delays, horizon=horizon, seeds=seeds, out=out, **options)


def _tuning_range(given: int | range) -> range:
    if isinstance(given, range):
        return seed_range(given, "tuning_seeds")
    return range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + whole_number("tuning_seeds", given, 2**30))


def _check_goal(metric: str, maximize: bool | None, options: dict[str, Any], grid: Grid) -> None:
    metrics = Metrics.of(options.get("record"), options.get("comparator"), False)
    refuse_clashes([*metrics.names, *metrics.finals], [choices.COORDINATE])
    check_metric(metric, metrics, lambda: grid)
    if direction.higher_is_better(metric, maximize) is None:
        raise ValueError(f"say whether a higher {metric} is better: set maximize to true or false")


def _candidates(policy: Any) -> tuple[list[str | None], list[Named]]:
    """List each candidate's family, or None where its class decides; and the candidates."""
    if not isinstance(policy, Mapping):
        listed = entries("policy", policy)
        return [None] * len(listed), listed
    pairs = [
        (family, named)
        for family, given, _ in entries("policy", policy)
        for named in entries(f"the candidates of {family!r}", given)
    ]
    return [family for family, _ in pairs], [named for _, named in pairs]


def by_family(policy: Any) -> dict[str, list[Named]]:
    """Group the candidates that `tune` takes by family, before any cell is known."""
    families = collections.defaultdict(list)
    for owner, named in zip(*_candidates(policy), strict=True):
        kind = getattr(named.entry, "__name__", type(named.entry).__name__)
        families[kind if owner is None else owner].append(named)
    return dict(families)


def _memoised(entry: Any) -> Any:
    """Memoise a function of the cell, so that both runs have the very same components."""
    if not callable(entry) or isinstance(entry, Component | type):
        return entry
    known: dict[Any, Any] = {}

    def remembered(cell: Cell) -> Any:
        key = (cell.env_label, cell.delay_label, cell.horizon)
        if key not in known:
            known[key] = entry(cell)
        return known[key]

    return remembered


def _families(
    owners: list[str | None], candidates: list[Named], resolved: np.ndarray
) -> dict[str, dict[str, int]]:
    """Map each family to the labels of its candidates and their rows in `resolved`."""
    described = [labels.Described(list(row.flat)) for row in resolved]
    rows = collections.defaultdict(list)
    for row, owner in enumerate(owners):
        rows[described[row].kind if owner is None else owner].append(row)

    def labelled(members: list[int]) -> dict[str, int]:
        given, alike = [candidates[r].label for r in members], [described[r] for r in members]
        return dict(zip(labels.complete_labels(given, alike), members, strict=True))

    return {family: labelled(members) for family, members in rows.items()}


def _best(family: str, scores: xr.Dataset, maximize: bool, per_cell: bool) -> np.ndarray:
    """Mark the candidates with the best mean, as `[candidates, envs, delays, horizons]`."""
    loss = -scores["mean"].values if maximize else scores["mean"].values
    if not per_cell:
        loss = np.broadcast_to(loss.mean(axis=(1, 2, 3), keepdims=True), loss.shape)
    if np.isnan(loss).all(axis=0).any():
        raise ValueError(f"cannot tune {family!r}: the metric is NaN for all of its candidates")
    return loss == np.nanmin(loss, axis=0)


def _by_cell(grid: Grid, policies: np.ndarray) -> Callable[[Cell], Any]:
    envs, delays = grid.labels["env"], grid.labels["delay"]
    table = {
        (envs[e], delays[d], grid.horizons[h]): policy
        for (e, d, h), policy in np.ndenumerate(policies)
    }
    return lambda cell: table[cell.env_label, cell.delay_label, cell.horizon]


def _records(
    scores: xr.Dataset,
    tried: np.ndarray,
    chosen: np.ndarray,
    found: edges.Found,
    metric: str,
    seeds: range,
) -> np.ndarray:
    """Describe one family's tuning for its result, as `[envs, delays, horizons]`."""
    records = np.empty(chosen.shape, object)
    means = {name: scores[name].values for name in choices.SCORES}
    for place, winner in np.ndenumerate(chosen):
        swept = labels.swept_numbers([labels.Described([one]) for one in tried[:, *place]])
        numbers = {f"policy_{name}": values for name, values in swept.items()}
        records[place] = choices.Tuning(
            metric,
            seeds,
            scores["policy"].values.tolist(),
            numbers | {name: values[:, *place].tolist() for name, values in means.items()},
            int(winner),
            [edge.name for edge in found[place]],
        )
    return records
