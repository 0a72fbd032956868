"""Policies that are not told which decision a reward came from."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core import checks
from .._core.abilities import Needs, default
from .._core.context import Context
from .._core.control_flow import when
from .._core.protocols import Policy
from .._core.values import Choice, Clock, Decision, Flags, Spec, State
from .._numerics import draws
from ._wrapper import Wrapper, ask, start_context_free

OUT_OF_RANGE = (
    "the last totals over 2·spread lie outside the base policy's reward_range; raise spread to "
    "cover every delay, or rescale the signals"
)


class Anonymous(Policy):
    """The base of a policy that sees only each round's total, and not where it came from.

    Implement `init`, `select` and `observe_total`.

    Examples:
        >>> import jax.numpy as jnp
        >>> import jaxbandit as jb
        >>> class Blind(jb.policies.Anonymous):
        ...     def init(self, key, spec):
        ...         return jnp.zeros(())
        ...
        ...     def select(self, earned, key, context, clock):
        ...         return earned, jb.choose_random(key, jnp.ones(context.arms), context)
        ...
        ...     def observe_total(self, earned, total, clock):
        ...         return earned + total
    """

    _needs = Needs.NOTHING  # silence adds 0 to a total

    def observe_total(self, state: State, total: Array, clock: Clock) -> State:
        """Take in one round's total. It is called once in every round, follow-up included.

        Args:
            state: as the last call left it.
            total: the sum of the signals that arrived in the round, or of the rewards if the
                environment has no signals; 0 if nothing arrived.
            clock: the `round` that is ending, and how many rewards are still `pending`.

        Returns:
            The new state.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement observe_total")

    @default
    def observe(self, state: State, decision: Decision, reward: Array, clock: Clock) -> State:
        raise TypeError(
            f"{type(self).__name__} takes no single rewards; a policy that wraps it must be "
            "Anonymous too, and call its observe_total"
        )


class CompositeState(NamedTuple):
    base: State
    decision: Decision  # the one being held, in the base policy's own rounds
    held: Array  # for how many rounds it has been played; 0 if the next round draws anew
    updates: Array  # whether this round ends with an update
    totals: Array  # [spread]: a ring of the latest
    out_of_range: Array


class CompositeLoss(Wrapper, Anonymous):
    """Runs a context-free policy on anonymous totals of rewards that are spread over d rounds.

    It draws an arm from `base` and holds it. From the 2d-th round of holding, each round is an
    update with probability 1/(4d - 2): `base` gets the last d totals, added and divided by 2d, as
    its reward, and the next round draws again. An arm that becomes unavailable is given up without
    an update. The propensity is 1 while an arm is held, and that of `base` when one is drawn.

    With `EXP3(eta=4·√(d·ln K/((4K + 1)T)))`, regret is at most 8√(d(4K + 1)T·ln K) + O(d).

    Algorithm 1 of Cesa-Bianchi, Gentile and Mansour, "Nonstochastic Bandits with Composite
    Anonymous Feedback" (COLT 2018), with rewards in place of losses.

    Args:
        base: a policy that needs no context, such as `EXP3()`. One that takes signals, finishes or
            concludes is refused.
        spread: d. Every part of a reward should arrive with a delay of at most d - 1.
    """

    spread: int

    def validate(self) -> None:
        super().validate()
        checks.number(self, "spread", at_least=1)

    def init(self, key: Array, spec: Spec) -> CompositeState:
        base, blank = start_context_free(self.base, key, spec)
        no, held = jnp.array(False), jnp.zeros((), jnp.int32)
        return CompositeState(base, blank, held, no, jnp.zeros(self.spread), no)

    def select(
        self, state: CompositeState, key: Array, context: Context, clock: Clock
    ) -> tuple[CompositeState, Choice]:
        draws_anew = (state.held == 0) | ~context.mask[state.decision.action]
        # A decision that was given up is made again, in the same round of the base policy.
        t = state.decision.round + (state.held == 0)
        base, decision = when(
            draws_anew,
            lambda old: ask(self.base, old[0], draws.fork(key, t), context, t),
            (state.base, state.decision),
        )
        held = jnp.where(draws_anew, 1, state.held + 1)
        updates = (held >= 2 * self.spread) & (draws.uniform(key) < 1 / (4 * self.spread - 2))
        drawn_with = jnp.where(decision.propensity > 0, decision.propensity, jnp.nan)
        state = state._replace(base=base, decision=decision, held=held, updates=updates)
        return state, Choice(decision.action, jnp.where(draws_anew, drawn_with, 1.0))

    def observe_total(self, state: CompositeState, total: Array, clock: Clock) -> CompositeState:
        totals = state.totals.at[clock.round % self.spread].set(total)
        reward, (low, high) = jnp.sum(totals) / (2 * self.spread), self.base.reward_range
        own = Clock(state.decision.round, jnp.ones_like(state.held))
        return CompositeState(
            when(
                state.updates,
                lambda base: self.base.observe(base, state.decision, reward, own),
                state.base,
            ),
            state.decision,
            jnp.where(state.updates, 0, state.held),
            jnp.array(False),
            totals,
            state.out_of_range | (state.updates & ((reward < low) | (reward > high))),
        )

    def errors(self, state: CompositeState) -> Flags:
        return super().errors(state) | {OUT_OF_RANGE: state.out_of_range}

    def _extended(self, state: CompositeState, rounds: int) -> CompositeState:
        return state._replace(base=self.base._extended(state.base, rounds))

    def _base_state(self, state: CompositeState) -> State:
        return state.base
