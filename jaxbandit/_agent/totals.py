"""Adding up a round's arrivals between step calls, for a policy that takes only totals."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core.component import as_arrays
from .._core.context import Context
from .._core.control_flow import when
from .._core.protocols import Policy
from .._core.values import Choice, Clock, Decision, Spec, State
from .._engine import calls


class OpenRound(NamedTuple):
    own: State  # the policy's, which has not had this round's total
    clock: Clock
    total: Array
    signalled: Array  # whether there are signals, in which case rewards are not added


class Totalling(Policy):
    """A round ends only with the next `select`, so that is when `policy` gets its total."""

    policy: Policy

    @property
    def reward_range(self) -> tuple[float, float]:
        return self.policy.reward_range

    def init(self, key: Array, spec: Spec) -> OpenRound:
        own, zero = as_arrays(self.policy.init(key, spec)), jnp.zeros((), jnp.int32)
        return OpenRound(own, Clock(zero, zero), jnp.zeros(()), jnp.array(bool(spec.signals)))

    def closed(self, state: OpenRound) -> State:
        """Return the policy's state as it would be if nothing more arrived in this round."""
        own, clock, total, _ = state
        return when(
            clock.round > 0, lambda x: calls.observe_total(self.policy, x, total, clock), own
        )

    def select(
        self, state: OpenRound, key: Array, context: Context, clock: Clock
    ) -> tuple[OpenRound, Choice]:
        own, decision, _ = calls.decide(self.policy, self.closed(state), key, context, clock)
        opened = OpenRound(
            own, Clock(clock.round, clock.pending + 1), jnp.zeros(()), state.signalled
        )
        return opened, Choice(decision.action, decision.propensity, decision.memo, decision.scores)

    def observe(
        self, state: OpenRound, decision: Decision, reward: Array, clock: Clock
    ) -> OpenRound:
        return state._replace(
            own=calls.observe(self.policy, state.own, decision, reward, clock),
            clock=Clock(clock.round, clock.pending - 1),
            total=state.total + jnp.where(state.signalled, 0, reward),
        )

    def observe_signal(
        self, state: OpenRound, decision: Decision, index: Array, value: Array, clock: Clock
    ) -> OpenRound:
        own = calls.observe_signal(self.policy, state.own, decision, index, value, clock)
        return state._replace(own=own, total=state.total + value, signalled=jnp.array(True))

    def learn(
        self,
        state: OpenRound,
        context: Context,
        action: Array,
        reward: Array,
        propensity: Array | None,
    ) -> OpenRound:
        return state._replace(own=self.policy.learn(state.own, context, action, reward, propensity))

    def predict(self, state: OpenRound, context: Context, clock: Clock) -> Array:
        return self.policy.predict(self.closed(state), context, clock)

    def widths(self, state: OpenRound, context: Context, clock: Clock) -> Array:
        return self.policy.widths(self.closed(state), context, clock)

    def _extended(self, state: OpenRound, rounds: int) -> OpenRound:
        return state._replace(own=self.policy._extended(state.own, rounds))
