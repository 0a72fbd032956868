"""Running a policy that learns over a log, by rejection sampling."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from numpy.typing import ArrayLike

from .._backends.interface import BackendName
from .._censoring.delays import CensoredDelays, Length
from .._core.context import Context
from .._core.control_flow import repeat_while
from .._core.protocols import Environment, Policy
from .._core.values import Spec
from .._engine.checkpoints import MAX_HORIZON, whole_number
from .._engine.metrics import Snapshot
from .._numerics import draws
from .._results.dims import resampled_name
from .._study.grid import Cell
from .._study.result import Result
from .._study.simulate import simulate
from ..delays import Empirical
from ..envs._rewards import Drawn
from . import availability
from .log import Log

Entry = Policy | Callable[[Cell], Policy]

_MAX_ROWS = 2**24  # float32 counts them exactly
_FEW_REPEATS = 20
_RUNS_OUT = 1e-7  # the chance that a seed keeps fewer rows than the default horizon
_STRATA, _LEAST_STRATUM = 10, 100  # a resample keeps the order of these stretches of the log


def replay(
    policy: Entry | Sequence[Entry] | Mapping[str, Entry],
    log: Log,
    seeds: int | range = 64,
    window: Length | None = None,
    *,
    horizon: int | None = None,
    checkpoints: int | str | ArrayLike = 200,
    trace: bool = False,
    block_size: int | None = None,
    backend: BackendName = "auto",
    executor: Executor | None = None,
    progress: bool = True,
) -> Result:
    """Run policies that learn over a log's rows, oldest first, with the logged delays.

    A row is kept if the policy picks its arm, and then with probability (the least propensity)/(its
    own). Any other row leaves the policy untouched (Li, Chu, Langford and Wang, 2011). Each kept
    row is a round. A delay is counted in rows of the whole log, and lasts as many rounds, so the
    policy waits as long as it would have in the log's place.

    All seeds share the one log. So each is also run on a bootstrap resample of it, and the result's
    intervals include the log's own noise.

    Args:
        policy: a policy, a list, or a dict of labels to policies, as in `simulate`.
        log: the log. Where an arm had not been added or had been retired, it is unavailable.
        seeds: a count or a `range`.
        window: the longest delay that counts, which a log with reward times needs. Only rows at
            least that old are used. One with no reward by then gives 0 at the window's end.
        horizon: how many rows to keep. By default, as many as every seed is all but sure to find.
        checkpoints, trace, block_size, backend, executor, progress: as in `simulate`.

    Returns:
        A `Result` whose horizon is the number of rows kept. It has `reward`, summed over them, and
        `rows_read`, but no `regret`, since a log does not say what the best arm was.

    Examples:
        >>> import jaxbandit as jb
        >>> from jaxbandit import delays, envs, policies
        >>> world = envs.Bernoulli([0.2, 0.5]), delays.Geometric(mean=500)
        >>> log = jb.Log.from_run(policies.Uniform(), *world, horizon=4000)
        >>> result = jb.replay(policies.UCB1(), log, seeds=8, window=1000, progress=False)
        >>> result.summary("reward").env.item()
        'log (1,358 rows kept of 3,000)'
    """
    from scipy import stats

    if not isinstance(log, Log):
        raise TypeError(f"log must be a jaxbandit.Log, not {type(log).__name__}")
    rows = _rows(log, window)
    count, least = len(rows.actions), rows.least_propensity
    if count >= _MAX_ROWS:
        raise ValueError(f"replay takes fewer than {_MAX_ROWS:,} rows; use a part, as in log[:n]")
    if horizon is None:
        horizon = int(stats.binom.ppf(_RUNS_OUT, count, least))
    else:
        horizon = whole_number("horizon", horizon, MAX_HORIZON)
    if horizon < 1 or horizon > count:
        raise ValueError(
            f"replay keeps about {count * least:,.1f} of these {count:,} rows, since the least "
            f"propensity is {least:.3g}; that is too few"
            + (f" for a horizon of {horizon:,}" if horizon > count else ", so use evaluate")
        )
    if (unheard := np.mean(rows.delays >= horizon)) > 0.5:
        warnings.warn(
            f"replay keeps {horizon:,} rows, and {unheard:.0%} of the log's rewards take more rows "
            "than that to be known, so policies will learn from the others alone; shorten the "
            "window, or simulate log.environment()",
            stacklevel=2,
        )

    def run(env: Rows) -> xr.Dataset:
        env = env if np.ptp(rows.delays) else dataclasses.replace(env, delays=None)
        return simulate(
            policy,
            {f"log ({horizon:,} rows kept of {count:,})": env},
            {"as logged": Empirical(rows.delays)},  # sizes the buffers, and answers a `Cell`
            horizon=horizon,
            seeds=seeds,
            checkpoints=checkpoints,
            trace=trace,
            record={"rows_read": _rows_read},
            block_size=block_size,
            backend=backend,
            executor=executor,
            progress=progress,
        ).data

    data = run(rows)
    most = horizon + stats.nbinom.isf(_RUNS_OUT, horizon, least) if least < 1 else horizon
    for label, read in zip(data["policy"].values, data["rows_read"], strict=True):
        if (beyond := read > count).any():
            kept = data["t"].values[~beyond.values.any(axis=(0, 1, 2, 3))].max(initial=0)
            raise ValueError(
                f"policy {label!r} ran out of rows before round {horizon:,}, though every seed "
                f"reached round {kept:,}, and about {count * least:,.0f} rows should be kept. "
                "Lower the horizon if it is near that. Otherwise the policy plays arms where the "
                "logging policy never would, and replay is biased"
            )
        if read.max() > 1.02 * most:
            raise ValueError(
                f"policy {label!r} read {read.max().item():,.0f} rows to keep {horizon:,}, where "
                f"about {horizon / least:,.0f} should do. It plays arms where the logging policy "
                "never would, or the propensities are wrong, so replay would be biased"
            )
    resampled = run(dataclasses.replace(rows, resampled=1.0))
    names = [name for name, values in data.data_vars.items() if "t" in values.dims]
    resamples = {resampled_name(name): resampled[name].variable for name in names}
    return Result(data.assign_coords(resamples))


class Place(NamedTuple):
    read: Array  # how many rows have been read
    row: Array  # that of the present round
    key_words: Array  # of the seed's resample


class Rows(Environment):
    """A log in the order of its times, or a bootstrap resample of it for each seed."""

    contexts: Context
    actions: np.ndarray
    propensities: np.ndarray
    rewards: np.ndarray
    delays: Any  # in rows; None where all are alike, and so left to the law
    users: np.ndarray | None
    least_propensity: float
    resampled: float = 0.0  # 0 or 1; a number, so that both share a compiled program

    @property
    def reward_range(self) -> tuple[float, float]:
        return float(self.rewards.min()), float(self.rewards.max())

    def init(self, key: Array, spec: Spec) -> Place:
        zero = jnp.zeros((), jnp.int32)
        return Place(zero, zero, jax.random.key_data(key))

    @property
    def adaptive(self) -> bool:
        return True

    def _prepare(self, state: Place, key: Array, would_play: Callable[[Context], Array]) -> Place:
        """Pass over rows until one fits what the policy would do. That row is the round."""
        resample = jax.random.wrap_key_data(state.key_words, impl="threefry2x32")
        last = len(self.actions) * jnp.where(self.resampled > 0, 8, 1)

        def next_row(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            step = carry[0]
            drawn, included = self._resample(resample, step)
            row = jnp.where(self.resampled > 0, drawn, step)
            context, action, propensity = self._at(
                row, (self.contexts, self.actions, self.propensities)
            )
            thinned = draws.uniform(draws.fork(key, step)) * propensity > self.least_propensity
            thinned |= (self.resampled > 0) & ~included
            return step + 1, row, (step < last) & (thinned | (would_play(context) != action))

        start = state.read, state.row, jnp.array(True)
        read, row, _ = repeat_while(lambda carry: carry[2], next_row, start)
        return state._replace(read=read, row=row)

    def _resample(self, key: Array, step: Array) -> tuple[Array, Array]:
        """Draw a row from this step's stretch of the log, and whether its user is included.

        Keeping a random half of the users adds as much variance as resampling them would.
        """
        count = len(self.actions)
        size = min(count, max(count // _STRATA, _LEAST_STRATUM))
        place = step if self.users is None else step // 2
        first = jnp.minimum(place // size * size, count - size)
        row = first + draws.integer(draws.fork(key, step), size)
        if self.users is None:
            return row, jnp.array(True)
        return row, draws.uniform(draws.fork(key, self._at(row, self.users)), stream=1) < 0.5

    def draw(self, state: Place, key: Array, t: Array) -> Drawn:
        context, reward = self._at(state.row, (self.contexts, self.rewards))
        # The policy is about to play the logged arm, and no arm's mean is known.
        return context, None, jnp.full(context.arms, reward)

    def _delay(self, state: Place, drawn: Array) -> Array:
        return drawn if self.delays is None else self._at(state.row, self.delays)

    def _at(self, row: Array, columns: Any) -> Any:
        last = len(self.actions) - 1
        return jax.tree.map(lambda x: jnp.asarray(x)[jnp.clip(row, 0, last)], columns)


def _rows(log: Log, window: Length | None) -> Rows:
    length, log = log._window(window), log._in_order()
    if log._times is None:
        _refuse_sorted(log)
    features, covariates, index, mask = log.contexts.tree_flatten()[0]
    if mask is None and log._absences:
        mask = availability.mask(log._absences, log.actions, len(log.arms))
        contexts = Context.tree_unflatten(len(log.arms), (features, covariates, index, mask))
        log = dataclasses.replace(log, contexts=contexts)
    delays = np.zeros(len(log))
    if length is not None:
        times, orders = log._delayed()
        # A decision's reward is known when its last order within the window has come.
        rows, waited, _ = orders.within(length)
        np.maximum.at(delays, rows, waited)
        delays[np.bincount(rows, minlength=len(log)) == 0] = length
        log = log._settled(length)  # the first rows, now that the oldest come first
        delays = _in_rows(times, delays)[: len(log)]
    users = None if log._users is None else log._users.astype(np.int32)
    columns = log.contexts, log.actions, log.propensities, log.rewards, delays, users
    return Rows(*columns, log.propensities.min())


def _refuse_sorted(log: Log) -> None:
    """Refuse a log sorted by action or reward: that column changes only once for each value."""
    for name, values in (("action", log.actions), ("reward", log.rewards)):
        counts = np.unique(values, return_counts=True)[1]
        repeated = np.sort(counts)[:-1].sum() - len(counts)
        if repeated >= _FEW_REPEATS and np.count_nonzero(np.diff(values)) < len(counts):
            raise ValueError(
                f"the log's rows are sorted by {name}, so they are not in the order in which they "
                "happened; name their times in time=, or shuffle them"
            )


def _in_rows(logged: CensoredDelays, delays: np.ndarray) -> np.ndarray:
    """Convert delays to counts of later rows. Past the last row, rows come at their mean pace."""
    times = -logged.ages
    due = times + delays
    beyond = np.maximum(due - times[-1], 0) // (logged.time_per_row or np.inf)
    return np.searchsorted(times, due, "right") - np.arange(1, len(times) + 1) + beyond


def _rows_read(snapshot: Snapshot) -> Array:
    return snapshot.env_state.read
