"""Black-box online learning under delays, after Joulani, György and Szepesvári (2013)."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.component import as_arrays
from .._core.context import Context
from .._core.values import Choice, Clock, Decision, Flags, Spec, State
from .._numerics import draws
from .._numerics.models import put_model, update_model
from ._wrapper import QUERIES, Wrapper

TOO_FEW_COPIES = (
    "every copy of BOLD's base policy awaited a reward; raise copies above the most rewards pending"
)


class BOLDState(NamedTuple):
    copies: State  # the base policy's states, stacked
    rounds: Array  # [copies]: how many each has played
    busy: Array  # [copies]: whether each awaits a reward
    ran_out: Array

    def next_copy(self) -> tuple[Array, State, Clock]:
        """The number of the copy that plays next, its state, and its own clock."""
        copy = jnp.argmin(self.busy).astype(jnp.int32)
        t = self.rounds[copy] + 1
        return (
            copy,
            jax.tree.map(lambda stack: stack[copy], self.copies),
            Clock(t, jnp.zeros_like(t)),
        )

    def as_copy_sees(self, decision: Decision) -> tuple[Array, Decision, Clock]:
        """The copy that made a decision, that decision in its own rounds, and its clock."""
        copy, memo = decision.memo
        t = self.rounds[copy]
        return copy, decision._replace(round=t, memo=memo), Clock(t, jnp.ones_like(t))


class Memo(NamedTuple):
    copy: Array
    own: State  # that copy's memo


class BOLD(Wrapper):
    """Hides delays from any policy, by running as many copies of it as the delays need.

    Each round is played by the first copy that awaits no reward, and a reward goes to the copy that
    earned it. So each copy sees an ordinary bandit, and counts only its own rounds. Every
    copy learns history, and an agent's predictions and widths are those of the next copy to play.
    Its estimate is that of the first copy, which plays the most.

    After Joulani, György and Szepesvári, "Online Learning under Delayed Feedback" (ICML 2013),
    Algorithm 1. Its guarantee needs delays that do not depend on the action.

    Args:
        base: the policy to copy. A round costs as much as the size of its state, so give a logistic
            or Poisson one `refit=None`. Signals go to the copy that sent them. A policy that takes
            only totals, finishes or concludes is refused.
        copies: how many there is room for. A run needs one more than the most rewards that are ever
            pending, lost ones included, and stops with an error if it has too few.

    Examples:
        >>> from jaxbandit import policies
        >>> policy = policies.BOLD(policies.UCB1(), copies=64)
    """

    _: KW_ONLY
    copies: int = 256
    _passes_on = ("observe_signal", *QUERIES)

    def validate(self) -> None:
        super().validate()
        checks.number(self, "copies", at_least=1)

    def init(self, key: Array, spec: Spec) -> BOLDState:
        def start(number: Array) -> State:
            return as_arrays(self.base.init(draws.fork(key, number), spec))

        numbers = jnp.arange(min(self.copies, spec.horizon), dtype=jnp.int32)
        idle = jnp.zeros(len(numbers), bool)
        return BOLDState(jax.vmap(start)(numbers), jnp.zeros_like(numbers), idle, jnp.array(False))

    def select(
        self, state: BOLDState, key: Array, context: Context, clock: Clock
    ) -> tuple[BOLDState, Choice]:
        copy, before, own = state.next_copy()
        after, choice = self.base.select(before, key, context, own)
        state = BOLDState(
            put_model(state.copies, copy, before, after),
            state.rounds.at[copy].set(own.round),
            state.busy.at[copy].set(True),
            state.ran_out | state.busy[copy],
        )
        return state, choice._replace(memo=Memo(copy, choice.memo))

    def observe(
        self, state: BOLDState, decision: Decision, reward: Array, clock: Clock
    ) -> BOLDState:
        copy, own, now = state.as_copy_sees(decision)
        copies = update_model(
            state.copies, copy, lambda one: self.base.observe(one, own, reward, now)
        )
        return state._replace(copies=copies, busy=state.busy.at[copy].set(False))

    def observe_signal(
        self, state: BOLDState, decision: Decision, index: Array, value: Array, clock: Clock
    ) -> BOLDState:
        copy, own, now = state.as_copy_sees(decision)
        copies = update_model(
            state.copies, copy, lambda one: self.base.observe_signal(one, own, index, value, now)
        )
        return state._replace(copies=copies)

    def learn(
        self,
        state: BOLDState,
        context: Context,
        action: Array,
        reward: Array,
        propensity: Array | None,
    ) -> BOLDState:
        teach = jax.vmap(lambda one: self.base.learn(one, context, action, reward, propensity))
        return state._replace(copies=teach(state.copies))

    def predict(self, state: BOLDState, context: Context, clock: Clock) -> Array:
        _, one, own = state.next_copy()
        return self.base.predict(one, context, own)

    def widths(self, state: BOLDState, context: Context, clock: Clock) -> Array:
        _, one, own = state.next_copy()
        return self.base.widths(one, context, own)

    def _extended(self, state: BOLDState, rounds: int) -> BOLDState:
        longer = jax.vmap(lambda one: self.base._extended(one, rounds))
        return state._replace(copies=longer(state.copies))

    def _base_state(self, state: BOLDState) -> State:
        """Return the state of the first copy, which plays the most."""
        return jax.tree.map(lambda stack: stack[0], state.copies)

    def errors(self, state: BOLDState) -> Flags:
        return {TOO_FEW_COPIES: state.ran_out} | self._of_copies(self.base.errors, state)

    def warnings(self, state: BOLDState) -> Flags:
        return self._of_copies(self.base.warnings, state)

    def _of_copies(self, flags: Callable[[State], Flags], state: BOLDState) -> Flags:
        """Gather the errors or warnings of the copies that have played."""

        def of_one(one: State, rounds: Array) -> Flags:
            return {message: jnp.any(flag) & (rounds > 0) for message, flag in flags(one).items()}

        return jax.vmap(of_one)(state.copies, state.rounds)
