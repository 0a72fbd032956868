"""Laws built from other laws. Every part draws in every round, whether or not it is used."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, field
from typing import Any

import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.component import parts
from .._core.context import ARM, SLATE, Context
from .._core.protocols import Delay
from .._core.values import Outcome, Spec, State
from .._numerics import draws
from ._scheduled import Constant, until_multiple

A_LAW = "a law of delays, such as delays.Geometric(mean=10)"


class Selecting(Delay):
    """Gives the delay of one of several laws."""

    @property
    def _laws(self) -> Sequence[Delay]:
        raise NotImplementedError

    def _pick(self, key: Array, outcome: Outcome) -> Array:
        raise NotImplementedError

    def validate(self) -> None:
        laws = self._laws
        if not (
            isinstance(laws, list | tuple) and laws and all(isinstance(law, Delay) for law in laws)
        ):
            raise TypeError(f"{type(self).__name__}: each part must be {A_LAW}; got {laws!r}")

    @property
    def largest(self) -> float:
        return max(law.largest for law in self._laws)

    def init(self, key: Array, spec: Spec) -> State:
        return [law.init(draws.fork(key, number), spec) for number, law in enumerate(self._laws)]

    def draw(self, state: State, key: Array, t: Array, outcome: Outcome) -> tuple[State, Array]:
        drawn = [
            law.draw(state[n], draws.fork(key, n), t, outcome) for n, law in enumerate(self._laws)
        ]
        # Beside a law that times signals, one that does not has them come with the reward.
        delays = jnp.stack(jnp.broadcast_arrays(*(jnp.asarray(x, float) for _, x in drawn)))
        picked = delays.at[self._pick(key, outcome)]  # NaN, which is reported, if out of range
        return [new for new, _ in drawn], picked.get(mode="fill", wrap_negative_indices=False)


class ByReward(Selecting):
    """One law for successes and another for failures.

    Args:
        success: the law for a reward above `threshold`.
        failure: the law for the rest. By default they are never reported, as with conversions.
        threshold: what a success must exceed.
    """

    success: Delay
    failure: Delay = field(default_factory=lambda: Constant(math.inf))
    threshold: float = 0.5

    def validate(self) -> None:
        super().validate()
        checks.number(self, "threshold")

    @property
    def _laws(self) -> Sequence[Delay]:
        return self.failure, self.success

    def _pick(self, key: Array, outcome: Outcome) -> Array:
        return (outcome.reward > self.threshold).astype(jnp.int32)


class ByArm(Selecting):
    """One law for each arm.

    Args:
        laws: as many as there are arms, in their order.
    """

    laws: Sequence[Delay]

    @property
    def _laws(self) -> Sequence[Delay]:
        return self.laws

    def init(self, key: Array, spec: Spec) -> State:
        if (kind := spec._shapes._kind) != ARM:
            items = "; inside Staged, it can time each item" * (kind == SLATE)
            raise checks.fail(self, f"it needs one arm a round, but the action is {kind}{items}")
        if len(self.laws) != spec.arms:
            raise checks.fail(
                self, f"there are {spec.arms} arms but {len(self.laws)} laws; give one each"
            )
        return super().init(key, spec)

    def _pick(self, key: Array, outcome: Outcome) -> Array:
        return outcome.action


class ByContext(Selecting):
    """One law for each group of contexts.

    Args:
        laws: a law for each group.
        group: a function from a `Context` to its group, counting from 0. False and True are 0
            and 1. By default it is the context's `index`. A group that has no law stops the run.

    Examples:
        >>> from jaxbandit import delays
        >>> quick, slow = delays.Geometric(5), delays.Geometric(200)
        >>> law = delays.ByContext([quick, slow], lambda context: context.covariates[0] > 0)
    """

    laws: Sequence[Delay]
    group: Callable[[Context], Array] | None = None

    def validate(self) -> None:
        super().validate()
        if self.group is not None:
            checks.function(self, "group")

    @property
    def _laws(self) -> Sequence[Delay]:
        return self.laws

    def _pick(self, key: Array, outcome: Outcome) -> Array:
        context = outcome.context
        if context is None:
            raise checks.fail(self, "the outcome has no context; build it with context=")
        if self.group is None and context.index is None:
            raise checks.fail(self, "these contexts have no index; give group=")
        group = jnp.asarray(context.index if self.group is None else self.group(context))
        if group.ndim or jnp.issubdtype(group.dtype, jnp.floating):
            raise checks.fail(
                self, f"group must give one integer or bool, not {group.dtype}{list(group.shape)}"
            )
        return group.astype(jnp.int32)


class Mixture(Selecting):
    """In each round, one of several laws at random.

    Args:
        laws: a list of them.
        weights: `[laws]`, in proportion to which they are chosen; by default, equally.
    """

    laws: Sequence[Delay]
    weights: Any = None

    def validate(self) -> None:
        super().validate()
        if self.weights is not None:
            checks.array(self, "weights", "laws", finite=True, laws=len(self.laws))
            if not checks.is_traced(self.weights):
                checks.every(
                    self,
                    "weights",
                    (self.weights >= 0) & self.weights.any(),
                    "be at least 0, and not all 0",
                )

    @property
    def _laws(self) -> Sequence[Delay]:
        return self.laws

    def _pick(self, key: Array, outcome: Outcome) -> Array:
        weights = (
            jnp.ones(len(self.laws)) if self.weights is None else jnp.asarray(self.weights, float)
        )
        return draws.checked_categorical(key, weights)


class Altering(Delay):
    """Changes when one law's rewards arrive. That law draws what it would have drawn alone."""

    law: Delay

    def validate(self) -> None:
        checks.instance(self, "law", Delay, A_LAW)

    def _start(self) -> State:
        return ()

    def _alter(
        self, own: State, delay: Array, key: Array, t: Array, outcome: Outcome
    ) -> tuple[State, Array]:
        raise NotImplementedError

    def init(self, key: Array, spec: Spec) -> State:
        return self.law.init(key, spec), self._start()

    def draw(self, state: State, key: Array, t: Array, outcome: Outcome) -> tuple[State, Array]:
        inner, delay = self.law.draw(state[0], key, t, outcome)
        key = draws.fork(key, 2**31 - len(parts(self)))  # by depth, so that nested ones differ
        delay = jnp.asarray(delay, float)  # if it times signals too, the reward's is the last
        own, altered = self._alter(state[1], delay[-1] if delay.ndim else delay, key, t, outcome)
        return (inner, own), delay.at[-1].set(altered) if delay.ndim else altered


class Lossy(Altering):
    """A law that loses some rewards at random.

    Args:
        law: any law of delays.
        probability: that a reward is never reported.
    """

    probability: float

    def validate(self) -> None:
        super().validate()
        checks.number(self, "probability", at_least=0, at_most=1)

    def _alter(
        self, own: State, delay: Array, key: Array, t: Array, outcome: Outcome
    ) -> tuple[State, Array]:
        return own, jnp.where(draws.uniform(key) < self.probability, jnp.inf, delay)


class Window(Altering):
    """A law whose late rewards are never reported.

    Args:
        law: any law of delays.
        rounds: the longest delay that is still reported.
    """

    rounds: float

    def validate(self) -> None:
        super().validate()
        checks.number(self, "rounds", at_least=0, whole=True, infinite=True)

    def _alter(
        self, own: State, delay: Array, key: Array, t: Array, outcome: Outcome
    ) -> tuple[State, Array]:
        return own, jnp.where(delay > self.rounds, jnp.inf, delay)


class FIFO(Altering):
    """Each reward waits for all earlier ones, as DA-FA's theorem assumes.

    One that never arrives holds back all that follow, so put `Lossy` and `Window` outside this.

    Args:
        law: the delays before any waiting.
    """

    @property
    def largest(self) -> float:
        return self.law.largest

    def _start(self) -> Array:
        return jnp.zeros(())

    def _alter(
        self, own: Array, delay: Array, key: Array, t: Array, outcome: Outcome
    ) -> tuple[Array, Array]:
        # A negative delay is left for the engine to report.
        delay = jnp.where(delay < 0, delay, jnp.maximum(delay, own - 1))
        return delay, delay


class Spikes(Altering):
    """A law with one other delay at regular intervals, starting in round 1.

    Args:
        law: the delays between spikes.
        size: the delay in a spike.
        every: the rounds from one spike to the next.
    """

    _: KW_ONLY
    size: float
    every: float

    def validate(self) -> None:
        super().validate()
        checks.number(self, "size", at_least=0, whole=True, infinite=True)
        checks.number(self, "every", at_least=1, at_most=2**30, whole=True)

    @property
    def largest(self) -> float:
        return max(self.law.largest, self.size)

    def _alter(
        self, own: State, delay: Array, key: Array, t: Array, outcome: Outcome
    ) -> tuple[State, Array]:
        return own, jnp.where(until_multiple(t - 1, self.every) == 0, self.size, delay)


class HoldBack(Altering):
    """An adaptive adversary that lengthens the delay of the rewards that it chooses.

    Args:
        law: the delays before it acts.
        rounds: what it adds to each.
        when: `(t, outcome) -> bool`. By default it chooses every play of the best arm.
        budget: the most delay that it may add in all.
    """

    _: KW_ONLY
    rounds: float
    when: Callable[[Array, Outcome], Array] | None = None
    budget: float = math.inf

    def validate(self) -> None:
        super().validate()
        checks.number(self, "rounds", at_least=0, whole=True, infinite=True)
        checks.number(self, "budget", at_least=0, infinite=True)
        if self.when is not None:
            checks.function(self, "when")

    @property
    def largest(self) -> float:
        return self.law.largest + self.rounds

    def _start(self) -> Array:
        return jnp.zeros((), jnp.int32)

    def _alter(
        self, own: Array, delay: Array, key: Array, t: Array, outcome: Outcome
    ) -> tuple[Array, Array]:
        if self.when is not None:
            chosen = jnp.asarray(self.when(t, outcome), bool)
        elif outcome.regret is None:
            raise checks.fail(
                self, "the environment gives no regret, so no best action; give when="
            )
        else:
            chosen = jnp.asarray(outcome.regret <= 0)
        holds = chosen & ((own + 1).astype(float) * self.rounds <= self.budget)
        return own + holds.astype(jnp.int32), jnp.where(holds, delay + self.rounds, delay)
