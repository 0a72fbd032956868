"""The four protocols that users implement.

Every method is pure, is written for one seed, and may be traced. Rounds count from 1.
"""

import math
from collections.abc import Callable
from typing import ClassVar

from jax import Array

from .abilities import Checks, Queries, Signals, Stopping
from .arms import Round
from .component import Component
from .context import ARM, Context
from .trees import same_form
from .values import (
    Choice,
    Clock,
    Decision,
    Feedback,
    Outcome,
    Spec,
    State,
)

# What `Environment.draw` returns: a context, means and rewards, and perhaps signals.
Drawn = tuple[Context, Array | None, Array] | tuple[Context, Array | None, Array, Array]


class Policy(Component, Signals, Stopping, Queries, Checks):
    """A learner. Subclass it and implement `init`, `select` and `observe`.

    Declare tuning numbers as annotated fields, as for any `Component`. Write each method as a pure
    JAX function for one seed: it is traced, so use `jnp.where` and not `if` on a value. Whatever
    changes during a run belongs in the state, a pytree of arrays whose shapes and dtypes never
    change and whose numbers stay finite.

    `jaxbandit.glm` has an estimator for linear policies. `testing.check_policy` checks a policy,
    and `simulate` runs it.

    The rest is optional:

    | To | Define |
    |---|---|
    | take signals before the reward | `observe_signal` |
    | stop early, and state a conclusion | `finished`, `conclude`, `follow_up`, `maximize` |
    | answer an `Agent`, or learn from history | `estimate`, `predict`, `widths`, `learn` |
    | be evaluated on a log exactly, and not by sampling | `probabilities` |
    | stop a run that has gone wrong | `reward_range`, `errors`, `warnings` |

    Examples:
        >>> import jax.numpy as jnp
        >>> import jaxbandit as jb
        >>> class Optimist(jb.Policy):
        ...     bonus: float = 1.0
        ...
        ...     def init(self, key, spec):
        ...         return jnp.zeros(spec.arms), jnp.zeros(spec.arms)
        ...
        ...     def select(self, state, key, context, clock):
        ...         counts, sums = state
        ...         scores = sums / (1 + counts) + self.bonus / jnp.sqrt(1 + counts)
        ...         return state, jb.choose_best(key, scores, context)
        ...
        ...     def observe(self, state, decision, reward, clock):
        ...         counts, sums = state
        ...         arm = decision.action
        ...         return counts.at[arm].add(1), sums.at[arm].add(reward)
        >>> coins, delay = jb.envs.Bernoulli([0.2, 0.8]), jb.delays.Constant(5)
        >>> result = jb.simulate(Optimist(), coins, delay, horizon=200, seeds=16, progress=False)
        >>> print(result.summary()["mean"].item() < 20)  # uniform play would lose 60
        True
    """

    def init(self, key: Array, spec: Spec) -> State:
        """The state before round 1.

        Args:
            key: for any random draws.
            spec: the run's `horizon`, `arms` and `dim`, and a `context` of zeros.

        Returns:
            Any pytree of arrays.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement init(key, spec)")

    def select(
        self, state: State, key: Array, context: Context, clock: Clock
    ) -> tuple[State, Choice]:
        """Choose an arm among those in `context.mask`, or the slate or point that it asks for.

        Args:
            state: as the last call left it.
            key: a new one in each round. Split it for several draws.
            context: this round's: `features[arms, dim]`, `covariates[dim]` or an `index`.
            clock: this `round`, and how many rewards are `pending`.

        Returns:
            The new state, and a `Choice` such as `choose_best` and `choose_random` give. To keep
            something for `observe`, add it with `choice._replace(memo=...)`.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement select")

    def observe(self, state: State, decision: Decision, reward: Array, clock: Clock) -> State:
        """Take in one reward. Rewards come late, in any order, or never.

        Args:
            state: as the last call left it.
            decision: the one that earned the reward: its `action`, `propensity`, `round`, `memo`.
            reward: one number.
            clock: the `round` in which the reward arrives, and how many are `pending` with it.

        Returns:
            The new state.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement observe")


class Environment(Component):
    """A source of rounds. Implement `draw`, or `context` and `respond`; and `init` for a state.

    `draw` is the short way for one arm a round: it gives every arm's reward in advance, so that
    policies can share its draws. `context` and `respond` serve any action, and can end the run.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> class Coins(jb.Environment):
        ...     arms: int = 4
        ...
        ...     def init(self, key, spec):
        ...         return jax.random.uniform(key, (self.arms,))
        ...
        ...     def draw(self, means, key, t):
        ...         return jb.Context(arms=self.arms), means, jax.random.uniform(key) < means
        >>> key = jax.random.key(0)
        >>> context, means, rewards = Coins().draw(Coins().init(key, jb.Spec(100)), key, 1)
        >>> context, rewards.shape
        (Context(arms=4), (4,))
    """

    def init(self, key: Array, spec: Spec) -> State:
        """Draw what is fixed for each seed, such as a true parameter.

        Args:
            key: for any random draws.
            spec: has only the `horizon`, since the environment sets the other sizes.

        Returns:
            Any pytree of arrays; by default an empty one.
        """
        return ()

    def draw(self, state: State, key: Array, t: Array) -> Drawn:
        """Draw one round.

        Args:
            state: from `init` or `update`.
            key: a new one in each round.
            t: the round, from 1.

        Returns:
            The context, the `[arms]` mean rewards in which regret is measured, and the `[arms]`
            realised rewards. A fourth value, `[arms, M]`, gives each arm's M signals. Where
            the means are not known, give None for them; there is then no regret.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must implement draw(state, key, t), or context and respond"
        )

    def update(self, state: State, action: Array) -> State:
        """Change the `state` of a `draw` after arm `action` was played, as an adversary does."""
        return state

    def context(self, state: State, key: Array, t: Array) -> Context:
        """Draw what the policy sees, which also says what an action is. By default, from `draw`.

        Args:
            state: from `init` or `respond`.
            key: a new one in each round.
            t: the round, from 1.
        """
        return Round.of(self.draw(state, key, t), f"{type(self).__name__}.draw").as_context

    def respond(
        self, state: State, key: Array, t: Array, context: Context, action: Array
    ) -> tuple[State, Feedback]:
        """Answer an action. By default, with what `draw` gave that arm, and then `update`.

        Args:
            state: the one that `context` was given.
            key: a new one, independent of the one that `context` was given.
            t: the round, from 1.
            context: what `context` returned.
            action: an arm, a slate or a point in the box, as the context asked.

        Returns:
            The new state, and a `Feedback`.
        """
        name, drawn = type(self).__name__, Round.behind(context)
        if drawn.rewards is None or context._kind != ARM:
            raise TypeError(
                f"{name} must implement respond, unless it is given one arm and the context that "
                "its own draw made; change such a context only with context.replace"
            )
        return same_form(state, self.update(state, action), f"{name}.update"), drawn.answer(action)

    @property
    def _responds(self) -> bool:
        """Whether it has an answer of its own to an action."""
        return type(self).respond is not Environment.respond

    @property
    def adaptive(self) -> bool:
        """Whether rounds depend on past actions. If not, all policies share one set of draws."""
        return self._responds or type(self).update is not Environment.update

    @property
    def reward_range(self) -> tuple[float, float] | None:
        """The lowest and highest reward, where known, so that a mismatch is refused early."""
        return None

    def _prepare(self, state: State, key: Array, would_play: Callable[[Context], Array]) -> State:
        """Return the state for the next `draw`, perhaps by asking what the policy would play."""
        return state

    def _delay(self, state: State, drawn: Array) -> Array:
        """Return the delay of the round's reward, given the one that the law has `drawn`."""
        return drawn


class Delay(Component):
    """A law of delays. Implement `draw`, and `init` where there is a state.

    A float field or property `mean` is optional. It feeds `Cell.mean_delay`.

    Examples:
        >>> import jaxbandit as jb
        >>> class Overnight(jb.Delay):
        ...     day: float = 24
        ...
        ...     def draw(self, state, key, t, outcome):
        ...         return state, -t % self.day
        >>> Overnight().draw((), None, 20, None)
        ((), 4.0)
    """

    def init(self, key: Array, spec: Spec) -> State:
        """The state before round 1.

        Args:
            key: for any random draws.
            spec: the run's sizes.

        Returns:
            Any pytree of arrays; by default an empty one.
        """
        return ()

    def draw(self, state: State, key: Array, t: Array, outcome: Outcome) -> tuple[State, Array]:
        """The delay of one round's reward.

        Args:
            state: from `init`, or from the last round.
            key: a new one in each round.
            t: the round, from 1.
            outcome: the round's `action`, `reward`, `regret` and `context`.

        Returns:
            The new state, and the delay: whole rounds from 0, or `inf` for never. Signals then
            come with the reward. To time M signals too, give `[M + 1]` delays, the reward's last.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement draw")

    _heavy_tailed: ClassVar[bool] = False  # only a hint: expect delays as long as the horizon

    @property
    def largest(self) -> float:
        """No delay exceeds this."""
        return math.inf


class Oracle(Component):
    """An online least-squares regressor of rewards in [0, 1], for `DAFA` and `SquareCB`.

    Implement `init`, `predict` and `update`. Add `regret_bound`, or give the policy `gamma=`.

    Examples:
        >>> import jax.numpy as jnp
        >>> import jaxbandit as jb
        >>> class Averages(jb.Oracle):
        ...     def init(self, key, spec):
        ...         return jnp.full(spec.arms, 2.0), jnp.ones(spec.arms)
        ...
        ...     def predict(self, state, context):
        ...         counts, sums = state
        ...         return sums / counts
        ...
        ...     def update(self, state, context, action, reward):
        ...         counts, sums = state
        ...         return counts.at[action].add(1), sums.at[action].add(reward)
        >>> policy = jb.policies.DAFA(Averages(), gamma=30)
    """

    def init(self, key: Array, spec: Spec) -> State:
        """The state before any reward.

        Args:
            key: for any random draws.
            spec: the run's sizes.

        Returns:
            Any pytree of arrays.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement init(key, spec)")

    def predict(self, state: State, context: Context) -> Array:
        """The `[arms]` rewards, each in [0, 1], that a `state` predicts for a `context`."""
        raise NotImplementedError(f"{type(self).__name__} must implement predict")

    def update(self, state: State, context: Context, action: Array, reward: Array) -> State:
        """Take in one reward.

        Args:
            state: as the last call left it.
            context: that of the round in which the arm was played.
            action: the arm.
            reward: one number in [0, 1].

        Returns:
            The new state.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement update")

    def regret_bound(self, spec: Spec) -> Array | float:
        """R, a bound on the squared-loss regret over a run of `spec`'s sizes. It sets γ."""
        raise ValueError(
            f"{type(self).__name__} has no known regret bound; give one, or give the policy gamma="
        )

    def estimate(self, state: State) -> State:
        """What a `state` has learnt, such as weights or parameters; by default the state itself."""
        return state
