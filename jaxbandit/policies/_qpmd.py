"""Queued partial monitoring with delays, after Joulani, György and Szepesvári (2013)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._core.context import Context
from .._core.trees import tree_where
from .._core.values import Choice, Clock, Decision, Spec, State
from .._numerics import draws
from ._wrapper import QUERIES, Wrapper, ask, mask_only, start_context_free


class Request(NamedTuple):
    """The base policy, waiting for a reward from the arm that it asked for."""

    base: State
    decision: Decision  # in the base policy's own rounds, one for each reward that it is fed
    oldest: Array  # [arms]: the round at the front of each arm's queue, or 0


class QPMDState(NamedTuple):
    request: Request
    newest: Array  # [arms]: the round at the back of each queue
    following: Array  # [horizon + 1]: the next round in the same queue, or 0
    rewards: Array  # [horizon + 1]

    def holding(self, base: State) -> "QPMDState":
        return self._replace(request=self.request._replace(base=base))

    def as_base_sees(self, context: Context) -> tuple[State, Context, Clock]:
        t = jnp.maximum(self.request.decision.round, 1)
        return self.request.base, mask_only(context), Clock(t, jnp.zeros_like(t))


class QPMD(Wrapper):
    """Hides delays from a context-free policy, by queueing each arm's rewards.

    It keeps playing the arm that `base` asked for. `base` is fed from that arm's queue, and asked
    again, for as long as the queue of its latest request is not empty. A request for an arm that
    has become unavailable is withdrawn and made again. The propensity is 1 in a round where a
    request stands, and NaN where one is made.

    History goes straight to `base`. An agent's predictions and widths are those of `base`, which
    has not yet seen the rewards in the queues.

    After Joulani, György and Szepesvári, "Online Learning under Delayed Feedback" (ICML 2013).

    Args:
        base: a policy that needs no context, such as `UCB1()`. One that takes signals, finishes or
            concludes is refused.
    """

    _passes_on = QUERIES

    def init(self, key: Array, spec: Spec) -> QPMDState:
        base, blank = start_context_free(self.base, key, spec)
        empty = jnp.zeros(spec.arms, jnp.int32)
        rounds = spec.horizon + 1
        return QPMDState(
            Request(base, blank, empty), empty, jnp.zeros(rounds, jnp.int32), jnp.zeros(rounds)
        )

    def select(
        self, state: QPMDState, key: Array, context: Context, clock: Clock
    ) -> tuple[QPMDState, Choice]:
        old = state.request
        stands = (old.decision.round > 0) & context.mask[old.decision.action]
        again = self._ask(old.base, old.oldest, key, context, jnp.maximum(old.decision.round, 1))

        def feed(request: Request) -> Request:
            base, decision, oldest = request
            front = oldest[decision.action]
            base = self.base.observe(
                base, decision, state.rewards[front], Clock(decision.round, jnp.ones_like(front))
            )
            oldest = oldest.at[decision.action].set(state.following[front])
            return self._ask(base, oldest, key, context, decision.round + 1)

        def can_feed(request: Request) -> Array:
            arm = request.decision.action  # one that does not exist is played, and so reported
            return (arm >= 0) & (arm < context.arms) & (request.oldest[arm] > 0)

        request = lax.while_loop(can_feed, feed, tree_where(stands, old, again))
        certain = stands & (request.decision.round == old.decision.round)
        return state._replace(request=request), Choice(
            request.decision.action, jnp.where(certain, 1.0, jnp.nan)
        )

    def _ask(self, base: State, oldest: Array, key: Array, context: Context, t: Array) -> Request:
        return Request(*ask(self.base, base, draws.fork(key, t), context, t), oldest)

    def observe(
        self, state: QPMDState, decision: Decision, reward: Array, clock: Clock
    ) -> QPMDState:
        oldest, arm = state.request.oldest, decision.action
        empty = oldest[arm] == 0
        front = jnp.where(empty, decision.round, oldest[arm])
        return QPMDState(
            state.request._replace(oldest=oldest.at[arm].set(front)),
            state.newest.at[arm].set(decision.round),
            state.following.at[jnp.where(empty, 0, state.newest[arm])].set(decision.round),
            state.rewards.at[decision.round].set(reward),
        )

    def learn(
        self,
        state: QPMDState,
        context: Context,
        action: Array,
        reward: Array,
        propensity: Array | None,
    ) -> QPMDState:
        return state.holding(
            self.base.learn(state.request.base, mask_only(context), action, reward, propensity)
        )

    def predict(self, state: QPMDState, context: Context, clock: Clock) -> Array:
        return self.base.predict(*state.as_base_sees(context))

    def widths(self, state: QPMDState, context: Context, clock: Clock) -> Array:
        return self.base.widths(*state.as_base_sees(context))

    def _extended(self, state: QPMDState, rounds: int) -> QPMDState:
        following, rewards = (jnp.pad(x, (0, rounds)) for x in (state.following, state.rewards))
        base = self.base._extended(state.request.base, rounds)
        return state.holding(base)._replace(following=following, rewards=rewards)

    def _base_state(self, state: QPMDState) -> State:
        return state.request.base
