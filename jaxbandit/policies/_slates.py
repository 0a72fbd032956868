"""Policies that fill a slate, and learn from the signal of each item that was seen."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core import actions, checks
from .._core.component import as_arrays, parts
from .._core.context import SLATE, Context
from .._core.control_flow import when
from .._core.protocols import Policy
from .._core.trees import same_form
from .._core.values import UNIT_INTERVAL, Choice, Clock, Decision, Spec, State
from .._numerics import draws
from .._numerics.choices import choose_top, masked_scores
from .._numerics.divergence import upper_bound
from ._context_free import Counts
from ._conversions import ConversionPolicy
from ._wrapper import Wrapper


def _require_item_signals(policy: Policy, spec: Spec) -> None:
    if spec.signals not in (None, spec.slots):
        raise checks.fail(
            policy,
            f"it learns from a signal for each of the {spec.slots} slots, but the environment "
            f"sends {spec.signals or 'none'}",
        )


class CascadePolicy(Policy):
    """Lists the items with the highest upper bounds on their means, the highest first."""

    _plays = (SLATE,)

    @property
    def reward_range(self) -> tuple[float, float]:
        return UNIT_INTERVAL

    def init(self, key: Array, spec: Spec) -> Counts:
        _require_item_signals(self, spec)
        return Counts.of(spec.arms)

    def select(
        self, state: Counts, key: Array, context: Context, clock: Clock
    ) -> tuple[Counts, Choice]:
        upper = self.predict(state, context, clock) + self.widths(state, context, clock)
        return state, choose_top(key, upper, context)

    def observe_signal(
        self, state: Counts, decision: Decision, index: Array, value: Array, clock: Clock
    ) -> Counts:
        return state.add(decision.action[index], value)

    def observe(self, state: Counts, decision: Decision, reward: Array, clock: Clock) -> Counts:
        return state

    def estimate(self, state: Counts) -> Array:
        """Each item's mean received signal, or 0 before it has one."""
        return state.means

    def predict(self, state: Counts, context: Context, clock: Clock) -> Array:
        return state.means


class CascadeUCB1(CascadePolicy):
    """Lists the items with the highest mean + √(1.5·ln(t - 1)/n), over their n signals received.

    Items with no signal yet come first, where the paper gives each a free one. It ignores features
    and positions. On `envs.SemiBandit` it is CombUCB1.

    After Kveton, Szepesvári, Wen and Ashkan, "Cascading Bandits" (ICML 2015).
    """

    def widths(self, state: Counts, context: Context, clock: Clock) -> Array:
        level = 1.5 * jnp.log(jnp.maximum(clock.round - 1, 1).astype(float))
        return jnp.where(
            state.received > 0, jnp.sqrt(level / state.received.astype(float)), jnp.inf
        )


class CascadeKLUCB(CascadePolicy):
    """Lists the items with the highest q for which n·kl(mean, q) ≤ ln t + 3·ln ln t.

    It counts signals as `CascadeUCB1` does, and is from the same paper.
    """

    def widths(self, state: Counts, context: Context, clock: Clock) -> Array:
        log_t = jnp.log(jnp.maximum(clock.round, 3).astype(float))
        received, level = state.received.astype(float), log_t + 3 * jnp.log(log_t)
        upper = upper_bound(state.means, level / jnp.maximum(received, 1))
        return jnp.where(received > 0, upper - state.means, jnp.inf)


class TopKState(NamedTuple):
    base: State
    heard: Array  # how many items' signals have come


class TopK(Wrapper):
    """Fills a slate by asking a policy for one arm once for each slot, without the arms above it.

    `base` gets an item's signal as that play's reward, and nothing for an item that was not seen.
    So it assumes that **an item's signal does not depend on its position**. That holds in
    `envs.Cascade` and `envs.SemiBandit`. In `envs.PositionBased` it underrates the items in low
    slots. The propensity is the product of those of `base`.

    Each slot is one round for `base`, so its horizon, window or discount counts items. One that
    counts its pending plays, as `DUCB` does, counts the items that were not seen too.

    Args:
        base: a policy for one arm. One that takes signals, finishes or concludes is refused, and so
            is `Windowed`, which goes around this one.

    Examples:
        >>> from jaxbandit import policies
        >>> policy = policies.TopK(policies.LinUCB(alpha=0.5))
    """

    _plays = (SLATE,)
    _passes_on = ("predict", "widths")

    def validate(self) -> None:
        super().validate()
        if any(isinstance(x, ConversionPolicy) and x.delay is not None for x in parts(self.base)):
            raise checks.fail(
                self,
                "its base counts items, and would misread a law in rounds; leave out delay=, so "
                "that it estimates the law, or wrap TopK(KLUCB()) in Windowed",
            )

    def init(self, key: Array, spec: Spec) -> TopKState:
        _require_item_signals(self, spec)
        plain = jax.eval_shape(lambda: _for_one_arm(spec.context))
        actions.require_playable(self.base, plain)
        one = Spec(spec.horizon * (spec.slots or 1), plain, 0, _catalogue=spec._catalogue)
        return TopKState(as_arrays(self.base.init(key, one)), jnp.int32(0))

    def select(
        self, state: TopKState, key: Array, context: Context, clock: Clock
    ) -> tuple[TopKState, Choice]:
        first, plain = _next_item(state, context, clock), _for_one_arm(context)
        method = f"{type(self.base).__name__}.select"

        def fill(carry: tuple[State, ...], slot: Array) -> tuple[tuple[State, ...], Choice]:
            base, left, scores = carry
            now = Clock(first.round + slot, first.pending + slot)
            rest = plain.replace(available=left)
            base, item = self.base.select(base, draws.fork(key, slot), rest, now)
            if item.scores is not None:  # the first slot's stand for the slate
                own = masked_scores(item.scores, Context(arms=context.arms))
                scores = when(slot == 0, lambda _: own, scores)
                item = item._replace(scores=jnp.zeros(()))  # so that they are not stacked
            arm = actions.cast(item.action, rest, method)
            item = item._replace(action=arm, propensity=jnp.asarray(item.propensity, float))
            base = same_form(state.base, base, method)
            return (base, left.at[arm].set(False), scores), as_arrays(item)

        start = state.base, context.mask, jnp.zeros(context.arms)
        (base, _, scores), items = lax.scan(fill, start, jnp.arange(context.slots, dtype=jnp.int32))
        memo, scores = (items.propensity, items.memo), None if items.scores is None else scores
        choice = Choice(items.action, jnp.prod(items.propensity), memo, scores)
        return state._replace(base=base), choice

    def observe_signal(
        self, state: TopKState, decision: Decision, index: Array, value: Array, clock: Clock
    ) -> TopKState:
        slots = len(decision.action)
        arm, (propensity, memo) = jax.tree.map(lambda x: x[index], (decision.action, decision.memo))
        item = Decision(arm, propensity, (decision.round - 1) * slots + index + 1, memo)
        played = clock.round * slots
        now = Clock(played, jnp.minimum(clock.pending * slots, played - state.heard))
        return TopKState(self.base.observe(state.base, item, value, now), state.heard + 1)

    def observe(
        self, state: TopKState, decision: Decision, reward: Array, clock: Clock
    ) -> TopKState:
        return state

    def predict(self, state: TopKState, context: Context, clock: Clock) -> Array:
        return self.base.predict(
            state.base, _for_one_arm(context), _next_item(state, context, clock)
        )

    def widths(self, state: TopKState, context: Context, clock: Clock) -> Array:
        return self.base.widths(
            state.base, _for_one_arm(context), _next_item(state, context, clock)
        )

    def _check_sizes(self, spec: Spec) -> None:
        if spec.horizon * (spec.slots or 1) >= 2**30:
            raise checks.fail(self, "the horizon times the slots must be below 2³⁰")

    def _base_state(self, state: TopKState) -> State:
        return state.base


def _for_one_arm(context: Context) -> Context:
    return context.replace(slots=None, available=context.mask)


def _next_item(state: TopKState, context: Context, clock: Clock) -> Clock:
    """Tell the time in items. One that was not seen is pending until its slate's reward comes."""
    slots = context.slots or 1
    played = (clock.round - 1) * slots
    return Clock(played + 1, jnp.minimum(clock.pending * slots, played - state.heard))
