"""A log of past decisions."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._agent.agent import Agent, Shapes
from .._agent.history import learn
from .._agent.learnt_rows import LearntRows, row_keys
from .._agent.steps import init
from .._backends.tracing import as_it_is_now
from .._censoring.delays import CensoredDelays, Length
from .._censoring.log_end import read_delays
from .._core.context import Context
from .._core.protocols import Delay, Environment, Policy
from .._tables.encoding import Covariate, Encoder, encoded, in_unit_ball
from .._tables.reading import read_table
from .._tables.table import Column
from .._tables.times import Time
from .._tables.totals import checked_frame
from ..delays import ByArm, Empirical
from . import availability, laws, reading, runs, training
from .decisions import Decisions, Orders, refuse_undeclared_join
from .environment import Fitted, fit_environment
from .model import FOLDS, Design, RewardModel
from .targets import Layout, per_row_and_arm

_SLOW = 0.95  # a row counts as too young until this share of the rewards seen would have come
_FAR = 1000  # times a log's span: a delay that only another unit explains
_ARMS_SHOWN = 8


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Past decisions, each with its probability and whatever reward has come so far.

    Build one with `from_frame`, `from_csv` or `from_run`. Rows keep the order that they were given
    in, and each is one decision. `len(log)` counts them, and `log[rows]` takes a slice, a mask or
    positions of them.

    Attributes:
        arms: the distinct actions, sorted. Arm k is `arms[k]`.
        actions: `[rows]`, each row's arm number.
        propensities: `[rows]`, the probability that its action had.
        rewards: `[rows]`, what has come so far, and 0 where nothing has.
        contexts: what a policy sees, as one `Context` whose arrays have the rows first.

    Examples:
        >>> import pandas as pd
        >>> import jaxbandit as jb
        >>> frame = pd.DataFrame({
        ...     "item": ["hat", "bag", "hat", "bag"],
        ...     "shown": ["2026-01-01", "2026-01-02", "2026-01-08", "2026-01-14"],
        ...     "bought": ["2026-01-03", None, "2026-01-12", None],
        ... })
        >>> log = jb.Log.from_frame(
        ...     frame, action="item", propensity=0.5,
        ...     time="shown", reward_time="bought", until="2026-01-15",
        ... )
        >>> log.arms
        ['bag', 'hat']
        >>> round(log.delays("1D", window="5D").mean, 3)
        3.0
    """

    arms: list[reading.Arm]
    actions: np.ndarray
    propensities: np.ndarray
    rewards: np.ndarray
    contexts: Context
    _covariates: np.ndarray  # [rows, columns], standardised for the reward model
    _labels: pd.Index  # the frame's index, against which a target's is checked
    _times: CensoredDelays | None  # with the delay of each row's first reward
    _orders: Orders | None  # None without reward times
    _columns: Sequence[Covariate] = ()  # the covariates as the table has them
    _encoders: Sequence[Encoder] | None = None  # None where policies see them as they are
    _users: np.ndarray | None = None  # [rows] numbers
    _user_keys: np.ndarray | None = None  # [users], hashes of their IDs
    _joined: pd.Series | None = None  # each row of the table's decision, until rows are taken
    _source: tuple["Log", np.ndarray] | None = None  # see `_origin`

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        *,
        action: Column,
        propensity: Column | float | None = None,
        reward: Column | None = None,
        covariates: Sequence[Column] = (),
        time: Column | None = None,
        reward_time: Column | None = None,
        user: Column | None = None,
        decision: Column | None = None,
        until: Time | None = None,
        timezone: str | None = None,
        time_format: str | None = None,
        categorical: Sequence[Column] = (),
        numeric: Sequence[Column] = (),
        encode: bool = True,
    ) -> Self:
        """From a DataFrame with a row for each decision, in any order.

        Args:
            frame: the table. The next eight arguments name its columns.
            action: what was chosen, as text or numbers.
            propensity: the probability that it had, in (0, 1]; or that number, if it is constant.
            reward: what it earned. With `reward_time` it may be left out, and is then 1.
            covariates: what was known when the action was chosen.
            time: when that was, as dates or as plain numbers in one unit.
            reward_time: when the reward came. An empty cell means that none has yet.
            user: who the decision was for, if people return. Intervals then allow for that.
            decision: its ID, if the table repeats a decision for each of its orders. Each such row
                has that order's `reward` and `reward_time`, and the decision earns their sum.
            until: when the log ends; by default, at its latest time. If the rewards clearly stop
                earlier, the log is refused, and the error says what to give.
            timezone: where times that name no zone were taken, such as "Europe/Paris".
            time_format: how dates are written, such as "%d/%m/%Y %H:%M", where that is ambiguous.
            categorical, numeric: columns whose type is not to be inferred.
            encode: policies see the covariates as in `envs.Classification`: standardised or
                one-hot, with a constant, and scaled to unit length. If false, as they are.

        Returns:
            The log. Bad input raises `ValueError`, naming the row and the cause.
        """
        table = checked_frame(frame)
        if table.cells.empty:
            raise ValueError(f"{table.source} has no rows")
        if reward is None and reward_time is None:
            raise ValueError("a log needs rewards; name a column in reward= or reward_time=")
        if time is None and (reward_time, until, timezone, time_format) != (None,) * 4:
            raise ValueError("name the column that says when each action was taken, in time=")
        propensities = reading.propensities(table, propensity)
        used = reading.covariate_columns(table, covariates, [action, reward, reward_time])
        actions, arms = reading.actions(table, action, categorical)
        times, came = None, None
        if time is not None:
            paid = None if reward is None else reading.amounts(table, reward) != 0
            times = read_delays(table, time, reward_time, until, timezone, time_format, paid)
            came = None if reward_time is None else ~np.isnan(times.delays)
        decisions = Decisions.read(table, decision)
        if reward is None:
            rewards = np.asarray(came, float)
        else:
            rewards = reading.rewards(table, reward, came, decisions.alone)
        columns = reading.covariates(table, used, categorical, numeric, encode)
        users, user_keys = None, None
        if user is not None:
            users = reading.identifiers(table, user, "user")
            user_keys = training.user_keys(table.text(table.find(user)), users)
        if decision is None:
            known = [actions, propensities, users, *(one.values for one in columns)]
            ages = None if times is None else times.ages
            refuse_undeclared_join(table, known, ages, rewards != 0)

        orders = None
        if times is not None and came is not None:
            orders = Orders(decisions.numbers[came], times.delays[came], rewards[came])
        if times is not None:
            times = CensoredDelays(
                decisions.once(times.ages, time), decisions.least(times.delays), times.until
            )
        columns = [one._replace(values=decisions.once(one.values, one.name)) for one in columns]
        encoders = list(map(Encoder.fit, columns))
        standardised = (
            encoded(encoders, columns) if columns else np.empty((len(decisions.first), 0))
        )
        seen = None
        if columns:
            seen = in_unit_ball(standardised) if encode else training.unencoded(columns)
        index = frame.index if isinstance(frame, pd.DataFrame) else pd.RangeIndex(len(actions))
        return cls(
            arms,
            decisions.once(actions, action),
            decisions.once(propensities, propensity),
            np.bincount(decisions.numbers, rewards),
            Context.tree_unflatten(len(arms), (None, seen, None, None)),
            standardised,
            index[decisions.first],
            times,
            orders,
            columns,
            encoders if encode else None,
            None if users is None else decisions.once(users, user),
            user_keys,
            pd.Series(decisions.numbers, index) if len(decisions.first) < len(index) else None,
        )

    @classmethod
    def from_csv(
        cls,
        path: str | os.PathLike[str],
        *,
        header: bool = True,
        sep: str | None = None,
        decimal: str = ".",
        skip_rows: int = 0,
        encoding: str = "utf-8",
        sheet: str | None = None,
        **columns: Any,
    ) -> Self:
        """Read a CSV, JSON Lines, Excel, Parquet, Stata or SAS file.

        Args:
            path: the file. One that ends in .gz, .bz2, .xz or .zip is unpacked.
            header, sep, decimal, skip_rows, encoding, sheet: as in `envs.Classification.from_csv`.
            **columns: `action`, `propensity` and the other arguments of `from_frame`.

        Returns:
            The log.
        """
        table = read_table(path, header, sep, decimal, skip_rows, encoding, sheet)
        return cls.from_frame(table, **columns)

    @classmethod
    def from_run(
        cls,
        policy: Policy,
        env: Environment,
        delay: Delay,
        *,
        horizon: int,
        seed: int = 0,
        until: int | None = None,
    ) -> Self:
        """What a simulated run would have logged, for testing estimators where the truth is known.

        Round t has time t, and its reward has time t + delay. Windows are then numbers of rounds.

        Args:
            policy, env, delay, horizon: as in `simulate`. The policy must give its propensities,
                or have `probabilities`, as the Thompson-sampling policies do.
            seed: the run uses the same random numbers as this seed of `simulate`.
            until: the round after which the log is cut; by default, the horizon. Later rows are
                left out, and rewards that had not come by then are missing.

        Returns:
            The log. Its arms are the environment's, and its contexts are those that the policy saw.
        """
        contexts, actions, propensities, rewards, times = runs.record(
            policy, env, delay, horizon, seed, until
        )
        given = np.empty((len(actions), 0)) if contexts.covariates is None else contexts.covariates
        arms: list[reading.Arm] = list(range(contexts.arms))
        public = arms, actions, propensities, rewards, contexts
        came = np.flatnonzero(~np.isnan(times.delays))
        orders = Orders(came, times.delays[came], rewards[came])
        return cls(*public, reading.standardised(given), pd.RangeIndex(len(given)), times, orders)

    def to_frame(self) -> pd.DataFrame:
        """The log as a table.

        Returns:
            The columns `action`, `propensity` and `reward`; `time`, `reward_time` and a number for
            the `user` where the log has them; and what policies see, as `covariate_0`, ... or
            `feature_<arm>_0`, ... If a decision has several orders, each has a row, and the column
            `decision` numbers the decisions.
        """
        rows, rewards = np.arange(len(self)), self.rewards
        if self._orders is not None:
            rows, delays, rewards = self._orders.take(rows, keep_empty=True)
        columns = {
            "action": pd.Index(self.arms)[self.actions[rows]],
            "propensity": self.propensities[rows],
            "reward": rewards,
        }
        if self._times is not None:
            columns["time"] = self._times.before_end(self._times.ages[rows])
            if self._orders is not None:
                columns["reward_time"] = self._times.before_end(self._times.ages[rows] - delays)
        if self._users is not None:
            columns["user"] = self._users[rows]
        if len(rows) > len(self):
            columns["decision"] = rows
        seen = {"covariate": self.contexts.covariates, "feature": self.contexts.features}
        for name, values in seen.items():
            for entry in () if values is None else np.ndindex(values.shape[1:]):
                columns["_".join(map(str, [name, *entry]))] = values[rows, *entry]
        return pd.DataFrame(columns).set_axis(self._labels[rows])

    def train(self, policy: Policy, window: Length | None = None) -> Agent:
        """An agent that has learnt from the log's rows, oldest first, as a target for `evaluate`.

        It carries the log's encoding, its arms' names and which rows it learnt. So it can be
        evaluated on another log, and `evaluate` leaves out the rows that trained it.

        Args:
            policy: one that can `learn` from history. Its horizon is the log's number of rows.
            window: the longest delay that counts, where the log has reward times. The agent then
                learns from the rows that are at least that old.

        Returns:
            An `Agent` that has made no decision, for contexts like `contexts`.
        """
        rows = self._in_order()._settled(self._window(window))
        with as_it_is_now(policy, self._teach_blank, policy):
            agent, (whole, places) = rows._teach(policy, len(self)), rows._origin
        keys = whole._keys(whole.contexts, whole.actions)[places]
        learnt = LearntRows.empty(agent._form.context.covariates)
        learnt = learnt.add(0, keys, rows.contexts.covariates, np)
        names = tuple(column.name for column in self._columns)
        encoders = None if self._encoders is None else tuple(self._encoders)
        form = agent._form._replace(encoding=training.Encoding(tuple(self.arms), names, encoders))
        return Agent(form, agent._settings, agent._values, learnt)

    def delays(
        self, time_per_round: Length | None = None, *, window: Length, by_arm: bool = False
    ) -> Empirical | ByArm:
        """The law of the delays within `window`, corrected for the rewards still on their way.

        Each reward seen counts 1/(the share of its arm's rows at least as old as its delay). If
        rewards or delays have changed with the date, only rows as old as `window` count.

        Args:
            time_per_round: the length of a round. By default a round is a row: the mean time from
                one row to the next.
            window: the longest delay that counts. Both are durations such as "7D", or numbers if
                the times are numbers.
            by_arm: give each arm the law of its own rows.

        Returns:
            A `delays.Empirical`, whose `mean` is in rounds; or a `delays.ByArm` with one for each
            arm in its `laws`.
        """
        times, orders = self._delayed()
        length, unit = times.length("window", window), times.round_length(time_per_round)
        return laws.of_delays(times, orders, self.actions, self.arms, length, unit, by_arm)

    def environment(
        self, window: Length | None = None, reward_model: ArrayLike | None = None
    ) -> Fitted:
        """An environment that resamples the log's contexts, with rewards from a fitted model.

        Regret in it is regret against that model, and is only as good as the model is. Whether a
        reward is 0 is modelled apart from its amount, and amounts are drawn from the log's own.

        Args:
            window: the longest delay that counts, where the log has reward times. The model then
                learns from the rows that are at least that old.
            reward_model: `[rows, arms]` predictions of the mean reward, in place of the GLM's.

        Returns:
            An `Environment`. Its `r2` is the share of the rewards' variance that the model explains
            in held-out rows, and `r2_of_arms` the share that the arms' mean rewards alone explain.
            A warning says so if the model does no better than those.
        """
        length = self._window(window)
        rewards, known = self._outcomes(length)
        if self._times is not None and length is not None:
            self._times.require_support(length, "the log's rows")
            if reward_model is None:
                laws.refuse_new_arms(self._times, self.actions, self.arms, length)
        means = None
        if reward_model is not None:
            means = per_row_and_arm(self._layout, reward_model, "reward_model")
            means = np.broadcast_to(means, (len(self), len(self.arms)))
        return fit_environment(self.contexts, self.actions, rewards, known, self._model, means)

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, rows: slice | ArrayLike) -> Self:
        taken = np.arange(len(self))[rows if isinstance(rows, slice) else np.asarray(rows)]
        if taken.ndim != 1 or not taken.size:
            raise ValueError("choose one or more rows with a slice, a mask or a list of positions")
        names = "actions", "propensities", "rewards", "contexts", "_covariates", "_labels", "_users"
        whole, places = self._origin
        return dataclasses.replace(
            self,
            **jax.tree.map(itemgetter(taken), {name: getattr(self, name) for name in names}),
            _times=self._times and self._times.take(taken),
            _orders=self._orders and self._orders.take(taken),
            _columns=[column._replace(values=column.values[taken]) for column in self._columns],
            _joined=None,
            _source=(whole, places[taken]),
        )

    def __repr__(self) -> str:
        arms = ", ".join(map(repr, self.arms[:_ARMS_SHOWN]))
        arms += ", ..." * (len(self.arms) > _ARMS_SHOWN)
        so_far = " so far" * (self._orders is not None)
        lines = [
            f"Log of {len(self):,} rows",
            f"arms: {len(self.arms):,} ({arms})",
            f"propensities: {self.propensities.min():.3g} to {self.propensities.max():.3g}",
            f"rewards{so_far}: in {np.count_nonzero(self.rewards):,} rows, "
            f"{self.rewards.mean():.4g} a row",
        ]
        if self._users is not None:
            lines.append(f"users: {len(np.unique(self._users)):,}")
        if part_time := list(dict.fromkeys(self.arms[gap.arm] for gap in self._absences)):
            more = ", ..." * (len(part_time) > _ARMS_SHOWN)
            lines.append(f"not always available: {repr(part_time[:_ARMS_SHOWN])[1:-1]}{more}")
        if (times := self._times) is not None:
            lines.append(f"time: {times.in_words(times.ages.max())}, until {times.until}")
            if (came := ~np.isnan(times.delays)).any():
                slow = np.quantile(times.delays[came], _SLOW)
                lines.append(
                    f"too young to judge: {np.mean(~came & (times.ages < slow)):.1%} of the rows "
                    f"(no reward yet, and under {times.in_words(slow)} old, the time that "
                    f"{_SLOW:.0%} of the rewards so far came within)"
                )
        return "\n  ".join(lines)

    @property
    def _layout(self) -> Layout:
        return Layout(self.arms, self._labels, self._joined)

    @functools.cached_property
    def _absences(self) -> list[availability.Absence]:
        if self.contexts.available is not None:
            return availability.given(self.contexts.available)
        times = np.arange(len(self)) if self._times is None else -self._times.ages
        return availability.inferred(
            times, self.actions, self.propensities, self._ranks, self._draws
        )

    @functools.cached_property
    def _draws(self) -> np.ndarray:
        """A number for each row's draw of its arm: its user's, if arms were assigned by user."""
        if self._users is not None:
            mixed = np.argsort(self._ranks)  # since a table is often sorted by arm
            rows = (x[mixed] for x in (self._users, self.actions, self.propensities))
            if availability.keep_their_arms(*rows):
                return self._users
        return np.arange(len(self))

    def _delayed(self) -> tuple[CensoredDelays, Orders]:
        if self._times is None or self._orders is None:
            raise ValueError(
                "this log has no reward times, so it has no delays and takes no window=; build it "
                "with time= and reward_time="
            )
        return self._times, self._orders

    def _window(self, window: Length | None) -> float | None:
        """Convert a window to the unit of the ages. A log whose rewards are all in has None."""
        if window is None and self._orders is not None:
            raise ValueError(
                "this log has reward times, so say how long to wait for a reward, as in "
                "window='7D': a log cannot tell of rewards that take longer than it has run"
            )
        if window is None:
            return None
        times, orders = self._delayed()
        length = times.length("window", window)
        if orders.delays.size and orders.delays.min() > _FAR * max(length, np.ptp(times.ages), 1):
            raise ValueError(
                f"every reward took over {_FAR:,} times the window and the span of the rows; give "
                "both columns of times in one unit, such as seconds"
            )
        return length

    def _outcomes(self, window: float | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the rewards within the window, and a mask of the rows where those are final."""
        if window is None:
            return self.rewards, np.ones(len(self), bool)
        times, orders = self._delayed()
        rows, _, amounts = orders.within(window)
        return np.bincount(rows, amounts, len(self)).astype(float), times.ages >= window

    def _in_order(self) -> Self:
        """Sort the rows, oldest first. Ties are shuffled, since a table is often sorted by arm."""
        if self._times is None:
            return self
        return self[np.lexsort([self._ranks, -self._times.ages])]

    @functools.cached_property
    def _ranks(self) -> np.ndarray:
        """A random rank for each row, by its content, so that the table's order does not matter."""
        factors = np.sqrt(np.arange(self._covariates.shape[1]) + 2)
        keys = [np.einsum("rc,c->r", self._covariates, factors), self.propensities, self.rewards]
        keys += [] if self._times is None else [self._times.delays, self._times.ages]
        ranks = np.empty(len(self), int)
        ranks[np.lexsort([*keys, self.actions])] = np.random.default_rng(0).permutation(len(self))
        return ranks

    @property
    def _folds(self) -> np.ndarray:
        """A random fold for each row. A user's rows share one."""
        if self._users is None:
            return self._ranks % FOLDS
        first = pd.Series(self._ranks).groupby(self._users).transform("min")
        return np.unique(first, return_inverse=True)[1] % FOLDS

    def _settled(self, window: float | None) -> Self:
        """Keep the rows whose reward within the window is final, with that reward."""
        rewards, known = self._outcomes(window)
        if not known.any():
            raise ValueError("no row is as old as the window, so no reward is final; shorten it")
        return dataclasses.replace(self[known], rewards=rewards[known])

    def _teach(self, policy: Policy, horizon: int) -> Agent:
        """Train a new agent on every row, without recording which they were."""
        first = jax.tree.map(itemgetter(0), self.contexts)
        agent = init(policy, jax.random.key(0), first, horizon=horizon)._bare()
        return learn(agent, self.contexts, self.actions, self.rewards, self.propensities)

    def _teach_blank(self, policy: Policy) -> Agent:
        """Train a new agent on one row of zeros, which shows the code that `_teach` would run."""
        blank = Shapes.of(jax.tree.map(itemgetter(0), self.contexts)).blank
        agent = init(policy, jax.random.key(0), blank, horizon=len(self))._bare()
        return learn(agent, blank, 0, 0.0, 1.0)

    @property
    def _origin(self) -> tuple["Log", np.ndarray]:
        """The whole log that this one was cut from, and these rows' places in it."""
        return self._source or (self, np.arange(len(self)))

    def _keys(self, contexts: Context, actions: np.ndarray) -> np.ndarray:
        """Return the keys of a whole log's rows, given in an agent's own encoding and arms."""
        keys = row_keys(contexts, actions, self.rewards)
        users = np.zeros(len(self)) if self._user_keys is None else self._user_keys[self._users]
        return training.table_keys(keys, self._times, self._labels, self.propensities, users)

    def _model(self, rewards: np.ndarray, known: np.ndarray) -> RewardModel:
        # Young rows are left out and not weighted: an arm's rows are younger or older than the
        # rest's whenever the logging policy has changed.
        features = self.contexts.features
        if features is None:
            features = np.empty((len(self), len(self.arms), 0))
        covariates = np.column_stack([self._covariates, np.ones(len(self))])
        design = Design(covariates, reading.standardised(features))
        return RewardModel(design, self.actions, rewards, known, self._folds)
