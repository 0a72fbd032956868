"""Wrappers that say what a policy should make of a reward that has not come."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from .._core import actions, checks
from .._core.abilities import Needs, has
from .._core.component import as_arrays
from .._core.context import Context
from .._core.control_flow import repeat_while, when
from .._core.trees import same_form
from .._core.values import UNSEEN, Choice, Clock, Decision, Flags, Spec, State
from ._best_arm import TOO_SPREAD
from ._wrapper import QUERIES, Wrapper

UNEXPECTED_SIGNAL = "Windowed got a signal that it has no room for; give init signals="


class Transparent(Wrapper):
    """A wrapper whose choices are all those of `base`, so that `base` answers every query."""

    _plays = ()

    def _with_base_state(self, state: State, base: State) -> State:
        return base

    def _base_clock(self, state: State, clock: Clock) -> Clock:
        return clock

    def predict(self, state: State, context: Context, clock: Clock) -> Array:
        return self.base.predict(self._base_state(state), context, self._base_clock(state, clock))

    def widths(self, state: State, context: Context, clock: Clock) -> Array:
        return self.base.widths(self._base_state(state), context, self._base_clock(state, clock))

    def probabilities(self, state: State, key: Array, context: Context, clock: Clock) -> Array:
        base, clock = self._base_state(state), self._base_clock(state, clock)
        return self.base.probabilities(base, key, context, clock)

    def learn(
        self, state: State, context: Context, action: Array, reward: Array, propensity: Array | None
    ) -> State:
        base = self.base.learn(self._base_state(state), context, action, reward, propensity)
        return self._with_base_state(state, base)

    def _extended(self, state: State, rounds: int) -> State:
        return self._with_base_state(state, self.base._extended(self._base_state(state), rounds))


class Naive(Transparent):
    """Plays exactly as `base` does, even under delays that mislead it.

    A study refuses a built-in policy that would never hear of a failure, or whose `delta` would not
    hold. Wrap it in this to study that very failure.

    Args:
        base: any policy.
    """

    _needs = Needs.NOTHING
    _passes_on = ("observe", "probabilities", *QUERIES, *Wrapper._refuses)

    def init(self, key: Array, spec: Spec) -> State:
        return self.base.init(key, spec)

    def select(
        self, state: State, key: Array, context: Context, clock: Clock
    ) -> tuple[State, Choice]:
        return self.base.select(state, key, context, clock)

    def observe(self, state: State, decision: Decision, reward: Array, clock: Clock) -> State:
        return self.base.observe(state, decision, reward, clock)

    def observe_signal(
        self, state: State, decision: Decision, index: Array, value: Array, clock: Clock
    ) -> State:
        return self.base.observe_signal(state, decision, index, value, clock)

    def observe_total(self, state: State, total: Array, clock: Clock) -> State:
        """Pass a round's `total` and `clock` on to an `Anonymous` base, whose `state` this is."""
        return self.base.observe_total(state, total, clock)  # type: ignore[attr-defined]

    def finished(self, state: State, clock: Clock) -> Array | bool:
        return self.base.finished(state, clock)

    def conclude(self, state: State) -> Mapping[str, ArrayLike]:
        return self.base.conclude(state)

    def errors(self, state: State) -> Flags:
        return {text: flag for text, flag in self.base.errors(state).items() if text != TOO_SPREAD}

    @property
    def _hears_unseen(self) -> bool:
        return self.base._hears_unseen


class Held(NamedTuple):
    """A decision within its window, and what has been heard of it. Silence is 0."""

    decision: Decision
    signals: Array  # [M]
    heard: Array  # [M + 1]: 1 for each signal, or the reward, that came in time; -1 if unseen
    reward: Array

    def hearing(self, slot: Array, event: Array | int, heard: Array) -> "Held":
        if not self.signals.size:
            return self
        return self._replace(heard=self.heard.at[slot, event].add(heard.astype(jnp.int32)))


class WindowedState(NamedTuple):
    base: State
    held: Held  # a ring, indexed by round
    played: Array  # how many decisions have been made
    released: Array  # how many of them `base` has been given
    unexpected_signal: Array

    def slot(self, t: Array) -> Array:
        return t % len(self.held.reward)


class Windowed(Transparent):
    """Gives `base` each decision `window` rounds late, with its reward if that has come, else 0.

    It lets any policy learn from conversions, where a success is reported when it happens and a
    failure late or never. If every success comes within the window, it plays just as `base` does
    under `delays.Constant(window)`. Otherwise `base` learns the reward *within the window*, and its
    guarantees are about that. Signals are held back in the same way, but one that was not seen is
    not passed on. Step calls can show that only by a reward that comes without it, in the window.

    Args:
        base: any policy, even one that takes signals, finishes or concludes.
        window: how many rounds to wait for a reward.

    Examples:
        >>> from jaxbandit import policies
        >>> policy = policies.Windowed(policies.KLUCB(), window=1000)
    """

    window: int
    _needs = Needs.NOTHING
    _hears_unseen = True  # or it could not tell such an item from a silent failure
    _passes_on = ("observe_signal", "finished", "conclude", "probabilities", *QUERIES)
    _refuses = ()

    def validate(self) -> None:
        super().validate()
        checks.number(self, "window", at_least=0, below=2**30)
        if not (low := self.reward_range[0]) <= 0 <= (high := self.reward_range[1]):
            raise checks.fail(self, f"silence counts as 0, but base needs [{low:g}, {high:g}]")

    @property
    def follow_up(self) -> Array | float:
        rounds = self.base.follow_up
        return (jnp.minimum if isinstance(rounds, Array) else min)(rounds, self.window)

    def init(self, key: Array, spec: Spec) -> WindowedState:
        base, zero = as_arrays(self.base.init(key, spec)), jnp.zeros((), jnp.int32)
        choice = self.base.select(base, key, spec.context, Clock(zero + 1, zero))[1]
        signals = (spec.signals or spec.slots or 0) * has(self, "observe_signal")
        one, slots = _held(choice, spec.context, zero, signals), self.window + 1
        ring = jax.tree.map(lambda x: jnp.zeros((min(slots, spec.horizon), *x.shape), x.dtype), one)
        return WindowedState(base, ring, zero, zero, jnp.array(False))

    def select(
        self, state: WindowedState, key: Array, context: Context, clock: Clock
    ) -> tuple[WindowedState, Choice]:
        t = clock.round
        base, choice = self.base.select(state.base, key, context, self._base_clock(state, clock))
        held = jax.tree.map(
            lambda ring, x: lax.dynamic_update_index_in_dim(ring, x, state.slot(t), 0),
            state.held,
            _held(choice, context, t, state.held.signals.shape[1]),
        )
        return state._replace(base=base, held=held, played=t), choice._replace(memo=None)

    def observe(
        self, state: WindowedState, decision: Decision, reward: Array, clock: Clock
    ) -> WindowedState:
        in_time, slot = decision.round > state.released, state.slot(decision.round)
        rewards = state.held.reward.at[slot].add(jnp.where(in_time, reward, 0))
        return state._replace(held=state.held.hearing(slot, -1, in_time)._replace(reward=rewards))

    def observe_signal(
        self, state: WindowedState, decision: Decision, index: Array, value: Array, clock: Clock
    ) -> WindowedState:
        held, slot = state.held, state.slot(decision.round)
        if held.signals.size:
            in_time, seen = decision.round > state.released, value != UNSEEN
            signals = held.signals.at[slot, index].add(jnp.where(in_time & seen, value, 0))
            held = held.hearing(slot, index, jnp.where(seen, in_time, -1))._replace(signals=signals)
        unexpected = state.unexpected_signal | (index >= held.signals.shape[1])
        return state._replace(held=held, unexpected_signal=unexpected)

    def observe_total(self, state: WindowedState, total: Array, clock: Clock) -> WindowedState:
        """End the `clock`'s round: release the decision of `state` whose window has closed.

        The `total` is not used.
        """
        t, oldest = clock.round, state.released + 1
        due = (oldest <= state.played) & (oldest + self.window <= t)
        decision, signals, heard, reward = jax.tree.map(lambda x: x[state.slot(oldest)], state.held)
        now = self._base_clock(state, clock)

        def call(method: str, old: State, *arguments: object) -> State:
            new = getattr(self.base, method)(old, *arguments) if has(self.base, method) else old
            return same_form(old, new, f"{type(self.base).__name__}.{method}")

        def signal(index: Array, base: State) -> State:
            arguments = decision, jnp.int32(index), signals[index], now
            seen = heard[index] >= heard[-1]
            return when(seen, lambda old: call("observe_signal", old, *arguments), base)

        def release(base: State) -> State:
            base = lax.fori_loop(0, len(signals), signal, base) if signals.size else base
            return call("observe", base, decision, reward, now)

        state = state._replace(base=when(due, release, state.base), released=state.released + due)
        total = jnp.where(due, jnp.sum(signals) if signals.size else reward, 0)
        base = call("observe_total", state.base, total, self._base_clock(state, clock))
        return state._replace(base=base)

    def finished(self, state: WindowedState, clock: Clock) -> Array | bool:
        return self.base.finished(state.base, self._base_clock(state, clock))

    def conclude(self, state: WindowedState) -> Mapping[str, ArrayLike]:
        # Step calls have no rounds of follow-up, so what those would have released is still held.
        def owed(state: WindowedState) -> Array:
            return state.played - state.released > self.window - self.follow_up

        def next_round(state: WindowedState) -> WindowedState:
            t = state.released + 1 + self.window
            return self.observe_total(state, jnp.zeros(()), Clock(t, state.released))

        return self.base.conclude(repeat_while(owed, next_round, state).base)

    def errors(self, state: WindowedState) -> Flags:
        return super().errors(state) | {UNEXPECTED_SIGNAL: state.unexpected_signal}

    def _base_uses(self, method: str) -> bool:
        adds_them_up = method == "observe_signal" and has(self.base, "observe_total")
        return adds_them_up or super()._base_uses(method)

    def _base_state(self, state: WindowedState) -> State:
        return state.base

    def _with_base_state(self, state: WindowedState, base: State) -> WindowedState:
        return state._replace(base=base)

    def _base_clock(self, state: WindowedState, clock: Clock) -> Clock:
        return Clock(clock.round, state.played - state.released)


def _held(choice: Choice, context: Context, t: Array, signals: int) -> Held:
    action = actions.cast(choice.action, context, "the select of Windowed's base")
    heard = jnp.zeros(signals + bool(signals), jnp.int32)
    decision = Decision(action, jnp.asarray(choice.propensity, float), t, choice.memo)
    return as_arrays(Held(decision, jnp.zeros(signals), heard, jnp.zeros(())))
