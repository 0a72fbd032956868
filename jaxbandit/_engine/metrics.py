"""What a run measures."""

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from .._core import actions, checks
from .._core.component import Component
from .._core.context import Context
from .._core.protocols import Policy
from .._core.values import Decision, State
from .._numerics.advice import ask_experts, expected_rewards
from .._numerics.sums import Sum
from . import calls
from .faults import Events, Fault

Curves = TypeVar("Curves", Array, np.ndarray)

ROUNDS = "rounds"  # played, in a run that can end early
PER_RUN = ("max_pending", "total_delay", "max_delay")
_TRACED = ("action", "propensity", "reward_delay")
_BUILT_IN = ("regret", "reward", "pending", "comparator_regret", *_TRACED, *PER_RUN)
_COORDINATES = ("policy", "env", "delay", "horizon", "seed", "t", "backend")
_RESERVED = (*_BUILT_IN, *_COORDINATES)
_LIMB = 2**30  # the total delay can pass 2³¹, so it is counted in two words


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Snapshot:
    """One round as a recorded function sees it: after the decision, before its arrivals.

    Attributes:
        t: the round, from 1.
        pending: the rewards not yet received when the round was decided.
        context: what the policy saw.
        means: `[arms]`, each arm's mean reward, if the environment's `draw` gives them.
        decision: what the policy chose.
        reward, delay: what that earned, and how many rounds late it will be; `inf` for never.
        policy, policy_state, env_state: the policy, its state and the environment's state.
    """

    t: Array
    pending: Array
    context: Context
    means: Any
    decision: Decision
    reward: Array
    policy: Policy
    policy_state: State
    env_state: State
    delay: Array | float = math.nan
    _first_item: tuple[Array, Array] | None = (
        None  # a slate's first signal and its own delay, if any
    )

    @property
    def estimate(self) -> Array:
        """The estimate that this round's decision used."""
        return self.policy.estimate(self.policy_state)


@dataclasses.dataclass(frozen=True)
class End:
    """A run as the function of a `Final` sees it: after its last arrivals, follow-up included.

    Attributes:
        rounds: how many were played.
        pending: the rewards that were never received.
        policy, policy_state, env_state: the policy, its state and the environment's state.
    """

    rounds: Array
    pending: Array
    policy: Policy
    policy_state: State
    env_state: State

    @property
    def estimate(self) -> Array:
        """The policy's estimate from all that it received."""
        return self.policy.estimate(self.policy_state)


class Final(Component):
    """A number or a vector to record once, at the end of a run.

    Args:
        function: from an `End` to one number, or to a vector, as in `Record`.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> coins, delay = jb.envs.Bernoulli([0, 1]), jb.delays.Batched(10)
        >>> record = {"means": jb.Final(lambda end: end.estimate)}
        >>> key = jax.random.key(0)
        >>> run = jb.rollout(jb.policies.UCB1(), coins, delay, key, horizon=10, record=record)
        >>> print(run.extras["means"])
        [0. 1.]
    """

    function: Callable[[End], ArrayLike]

    def validate(self) -> None:
        checks.function(self, "function")


def _number_or_vector(given: ArrayLike, source: str) -> Array:
    value = jnp.asarray(given, float)
    if value.ndim > 1 or not value.size:
        raise ValueError(
            f"{source} must give one number or a vector of them, not shape {list(value.shape)}; "
            "flatten a matrix with .ravel()"
        )
    return value


def _require_free(name: object, source: str, taken: Collection[str]) -> None:
    if not (isinstance(name, str) and name.isidentifier()) or name in (*_RESERVED, *taken):
        raise ValueError(f"{source}: {name!r} is taken or is not an identifier; rename it")


class Record(Component):
    """A number or a vector to record in a run.

    Args:
        function: from a `Snapshot` to one number, or to a vector such as `[arms]`. A vector named
            `plays` has one more dimension in the result, `plays_index`.
        reduce: "sum", "mean", "max" or "min". The function is then computed in every round, and
            each checkpoint holds its reduction, entry by entry, over the rounds so far. By default
            it is computed at checkpoints only.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> plays = jb.Record(lambda s: jax.nn.one_hot(s.decision.action, s.context.arms), "sum")
    """

    function: Callable[[Snapshot], ArrayLike]
    reduce: str | None = None

    def validate(self) -> None:
        checks.function(self, "function")
        checks.one_of("reduction", self.reduce, (None, "sum", "mean", "max", "min"))

    def _evaluate(self, snapshot: Snapshot) -> Array:
        return _number_or_vector(self.function(snapshot), "a recorded function")

    def _start(self, snapshot: Snapshot) -> Sum | Array:
        zeros = jnp.zeros(self._evaluate(snapshot).shape)
        return zeros if self.reduce in ("max", "min") else Sum.of(zeros)

    def _step(self, running: Any, snapshot: Snapshot, wanted: Array | bool) -> tuple[Any, Array]:
        if self.reduce is None and wanted is True:
            return running, self._evaluate(snapshot)
        if self.reduce is None:
            return running, lax.cond(
                wanted, lambda: self._evaluate(snapshot), lambda: running.total
            )
        value = self._evaluate(snapshot)
        if self.reduce in ("max", "min"):
            extreme = (jnp.maximum if self.reduce == "max" else jnp.minimum)(running, value)
            extreme = jnp.where(snapshot.t == 1, value, extreme)
            return extreme, extreme
        running = running.add(value)
        return running, running.value / (snapshot.t.astype(float) if self.reduce == "mean" else 1)


class ArmMeans(NamedTuple):
    """Each arm's mean over the rounds in which it was available, to judge a recommendation by."""

    means: Sum
    rounds: Array

    def add(self, means: Array, available: Array) -> "ArmMeans":
        rounds = self.rounds + available
        step = jnp.where(available, (means - self.means.value) / rounds.astype(float), 0)
        return ArmMeans(self.means.add(step), rounds)

    def judge(self, arm: Array, policy: Policy) -> dict[str, Array]:
        """Score a recommended arm in the policy's own direction. NaN recommends none."""
        means, known = self.means.value, self.rounds > 0
        named = known & (jnp.arange(len(means)) == arm)
        mean = jnp.where(jnp.any(named), jnp.sum(jnp.where(named, means, 0)), jnp.nan)
        sign = -1 if policy.maximize is False else 1
        gap = jnp.max(jnp.where(known, sign * means, -jnp.inf)) - sign * mean
        rounding = 4 * jnp.finfo(gap.dtype).eps * (abs(mean) + gap) * (policy._tolerance > 0)
        correct = gap <= policy._tolerance + rounding
        return {"recommended_mean": mean, "simple_regret": gap, "correct": 1.0 * correct}


class Tally(NamedTuple):
    totals: Sum  # [regret, reward]
    delays: Array  # [max pending, max delay, total delay's low word, its high word]
    members: Sum | None  # how far each member of the comparator class is ahead
    records: tuple[Any, ...]
    means: ArmMeans | None


class Metrics(Component):
    records: dict[str, Record]
    finals: dict[str, Final]
    comparator: Any
    best_arm: bool
    trace: bool

    @classmethod
    def of(cls, record: Any, comparator: Any, trace: bool) -> "Metrics":
        if not isinstance(record, dict | None):
            raise TypeError("record must be a dict of names to functions")
        records, finals = {}, {}
        for name, entry in (record or {}).items():
            _require_free(name, "record", ())
            if isinstance(entry, Final):
                finals[name] = entry
            else:
                records[name] = entry if isinstance(entry, Record) else Record(entry)
        if isinstance(comparator, str):
            checks.one_of("comparator", comparator, ["best_arm"])
            return cls(records, finals, None, True, trace)
        if not (comparator is None or callable(comparator)):
            raise TypeError("comparator must be 'best_arm' or a function from a Context to arms")
        return cls(records, finals, comparator, False, trace)

    @property
    def _compares(self) -> bool:
        return self.best_arm or self.comparator is not None

    @property
    def names(self) -> list[str]:
        """The variables of each checkpoint, in the order of the curves' columns."""
        optional = ["comparator_regret"] * self._compares + [*_TRACED] * self.trace
        return ["regret", "reward", "pending", *optional, *sorted(self.records)]

    def _advice(self, context: Context) -> tuple[Array, Array]:
        if self.best_arm:
            return jnp.arange(context.arms), jnp.zeros((), bool)
        return ask_experts(self.comparator, context, "comparator")

    def start(self, snapshot: Snapshot) -> Tally:
        """Make the tally before round 1. Only the shapes of `snapshot` are used."""
        context, means = snapshot.context, None
        if self._compares:
            actions.require_one_arm(context, "a comparator")
        members = Sum.of(jnp.zeros(len(self._advice(context)[0]))) if self._compares else None
        records = tuple(record._start(snapshot) for _, record in sorted(self.records.items()))
        if calls.concludes(snapshot.policy) and snapshot.means is not None:
            means = ArmMeans(Sum.of(jnp.zeros(context.arms)), jnp.zeros(context.arms, jnp.int32))
        return Tally(Sum.of(jnp.zeros(2)), jnp.zeros(4, jnp.int32), members, records, means)

    def lengths(self, tally: Tally, action: Array) -> dict[str, int]:
        """Give the length of each curve that is a vector: records, and a traced action."""
        shapes = (jax.tree.leaves(running)[0].shape for running in tally.records)
        named = [
            ("action", action.shape * self.trace),
            *zip(sorted(self.records), shapes, strict=True),
        ]
        return {name: math.prod(shape) for name, shape in named if shape}

    def measure(
        self, tally: Tally, snapshot: Snapshot, regret: Array, delay: Array, wanted: Array | bool
    ) -> tuple[Tally, Array, Events]:
        """Count one round. Returns the row to log if this round is `wanted` as a checkpoint."""
        totals = tally.totals.add(jnp.stack([regret, snapshot.reward]))
        most_pending, longest, low, high = tally.delays
        carries, low = jnp.divmod(low + snapshot.pending, _LIMB)
        delays = jnp.stack(
            [
                jnp.maximum(most_pending, snapshot.pending),
                jnp.maximum(longest, delay),
                low,
                high + carries,
            ]
        )
        row, members, flags = [*totals.value, snapshot.pending], tally.members, {}
        if members is not None:
            if snapshot.means is None:
                raise ValueError("a comparator needs an environment whose draw gives mean rewards")
            advice, flags[Fault.BAD_COMPARATOR] = self._advice(snapshot.context)
            worth = -snapshot.means if snapshot.policy.maximize is False else snapshot.means
            theirs = expected_rewards(advice, worth, snapshot.context)
            members = members.add(theirs - worth[snapshot.decision.action])
            row.append(jnp.max(members.value))
        if self.trace:
            row += [snapshot.decision.action, snapshot.decision.propensity, snapshot.delay]
        records = []
        for name, before in zip(sorted(self.records), tally.records, strict=True):
            running, value = self.records[name]._step(before, snapshot, wanted)
            records.append(running)
            row.append(value)
        logged = jnp.hstack([jnp.asarray(entry, float).ravel() for entry in row])
        means = tally.means and tally.means.add(snapshot.means, snapshot.context.mask)
        return Tally(totals, delays, members, tuple(records), means), logged, flags

    def at_end(self, end: End, tally: Tally, can_stop: bool) -> dict[str, Array]:
        """Gather the policy's conclusions, how good an arm it recommends, and each `Final`."""
        policy, own = end.policy, [*self.records, *self.finals]
        if can_stop and ROUNDS in own:
            raise ValueError(f"record: {ROUNDS!r} is taken, since a run can end early; rename it")
        method = f"{type(policy).__name__}.conclude"
        values = {}
        for name, value in calls.conclude(policy, end.policy_state).items():
            _require_free(name, method, [ROUNDS, *own])
            values[name] = _number_or_vector(value, f"{method}, for {name!r},")
        if tally.means is not None and "recommended" in values and not values["recommended"].ndim:
            judged = tally.means.judge(values["recommended"], policy)
            values = {name: x for name, x in judged.items() if name not in own} | values
        for name, final in self.finals.items():
            values[name] = _number_or_vector(final.function(end), f"the Final {name!r}")
        return values


def curves_width(names: Sequence[str], lengths: Mapping[str, int]) -> int:
    return sum(lengths.get(name, 1) for name in names)


def split_curves(
    curves: Curves, names: Sequence[str], lengths: Mapping[str, int]
) -> dict[str, Curves]:
    """Name the variables that lie side by side along the last axis of a run's curves."""
    variables, start = {}, 0
    for name in names:
        columns = slice(start, start + lengths[name]) if name in lengths else start
        variables[name], start = curves[..., columns], start + lengths.get(name, 1)
    return variables


def per_run(delays: Any, dtype: Any) -> dict[str, Any]:
    """Name the per-run variables, which `Tally.delays` holds along its last axis."""
    most_pending, longest, low, high = (delays[..., i].astype(dtype) for i in range(4))
    return dict(zip(PER_RUN, (most_pending, high * _LIMB + low, longest), strict=True))
