"""Calling a policy: the one path that the loop over rounds and the step calls share."""

from collections.abc import Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import actions
from .._core.abilities import has
from .._core.component import Tree, as_arrays
from .._core.context import BOX, Context
from .._core.errors import requiring
from .._core.protocols import Environment, Policy
from .._core.trees import same_form
from .._core.values import Choice, Clock, Decision, Spec, State
from .._jaxtools.jaxprs import arguments_used
from .._numerics.draws import NO_INDEX
from .faults import Events, Fault


def shapes_of(tree: Tree) -> Tree:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)


def spec_for(context: Context, horizon: int, signals: int | None = None) -> Spec:
    return Spec(horizon, shapes_of(context), signals)


def decide(
    policy: Policy, state: State, key: Array, context: Context, clock: Clock
) -> tuple[State, Decision, Events]:
    method = f"{type(policy).__name__}.select"
    returned = policy.select(state, key, context, clock)
    if not (isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], Choice)):
        raise TypeError(f"{method} must return (state, jaxbandit.Choice(action, ...))")
    new_state, choice = returned
    action = actions.cast(choice.action, context, method)
    with requiring(f"{method} must give one propensity"):
        chex.assert_shape(propensity := jnp.asarray(choice.propensity, float), ())
    flags = _action_flags(action, context)
    if choice.scores is not None:
        flags[Fault.NAN_SCORE] = jnp.any(jnp.isnan(choice.scores))
    decision = Decision(action, propensity, clock.round, as_arrays(choice.memo), choice.scores)
    return same_form(state, new_state, method), decision, flags


def _action_flags(action: Array, context: Context) -> Events:
    if context._kind == BOX:
        low, high = context.box
        return {Fault.OUTSIDE_BOX: ~jnp.all((action >= low) & (action <= high))}
    flags = {
        Fault.BAD_WEIGHTS: jnp.any(action == NO_INDEX),
        Fault.BAD_ACTION: jnp.any((action < 0) | (action >= context.arms)),
    }
    if context.available is not None:
        flags[Fault.BAD_ACTION] |= ~jnp.all(context.available[action])
        flags[Fault.NO_ARM] = ~jnp.any(context.available)
    if context.slots:
        flags[Fault.REPEATED_ARM] = jnp.sum(action[:, None] == action) > context.slots
        flags[Fault.FEW_ARMS] = jnp.sum(context.mask) < context.slots
    return flags


def ticket_of(decision: Decision) -> Decision:
    return decision._replace(scores=None)


def leaves_read_on_arrival(policy: Policy, state: State, ticket: Decision) -> Decision:
    """Return the ticket with None for each leaf that no arrival reads, and so need not be held."""
    t, value = ticket.round, ticket.propensity

    def arrive(given: Decision) -> list[State]:
        signalled = observe_signal(policy, state, given, t, value, Clock(t, t))
        return [signalled, observe(policy, state, given, value, Clock(t, t))]

    with jax.disable_jit(False):
        used = iter(arguments_used(jax.make_jaxpr(arrive)(ticket).jaxpr))
    return jax.tree.map(lambda leaf: leaf if next(used) else None, ticket)


def reward_flags(policy: Policy, reward: Array, slots: int | None = None) -> Events:
    flags = {Fault.BAD_ROUND: ~jnp.isfinite(reward)}
    return flags if _reads_items(policy, slots) else flags | _range_flags(policy, reward)


def signal_flags(policy: Policy, signals: Array, seen: Array | bool, slots: int | None) -> Events:
    flags = {Fault.BAD_SIGNAL: jnp.any(seen & ~jnp.isfinite(signals))}
    return flags | _range_flags(policy, signals, seen) if _reads_items(policy, slots) else flags


def _reads_items(policy: Policy, slots: int | None) -> bool:
    return bool(slots) and has(policy, "observe_signal")


def _range_flags(policy: Policy, values: Array, seen: Array | bool = True) -> Events:
    low, high = policy.reward_range
    return {Fault.BAD_REWARD: jnp.any(seen & ((values < low) | (values > high)))}


def observe(policy: Policy, state: State, ticket: Decision, reward: Array, clock: Clock) -> State:
    if takes_totals(policy) and not has(policy, "observe"):
        return state
    method = f"{type(policy).__name__}.observe"
    return same_form(state, policy.observe(state, ticket, reward, clock), method)


def observe_signal(
    policy: Policy, state: State, ticket: Decision, index: Array, value: Array, clock: Clock
) -> State:
    if not has(policy, "observe_signal"):
        return state
    method = f"{type(policy).__name__}.observe_signal"
    return same_form(state, policy.observe_signal(state, ticket, index, value, clock), method)


def observe_total(policy: Any, state: State, total: Array, clock: Clock) -> State:
    method = f"{type(policy).__name__}.observe_total"
    return same_form(state, policy.observe_total(state, total, clock), method)


def takes_totals(policy: Policy) -> bool:
    return has(policy, "observe_total")


def takes_signals(policy: Policy) -> bool:
    return has(policy, "observe_signal") or takes_totals(policy)


def can_finish(policy: Policy) -> bool:
    return has(policy, "finished")


def finished(policy: Policy, state: State, clock: Clock) -> Array:
    answer = jnp.asarray(can_finish(policy) and policy.finished(state, clock))
    if answer.shape or answer.dtype != bool:
        raise TypeError(
            f"{type(policy).__name__}.finished must give one boolean, not "
            f"{answer.dtype}{list(answer.shape)}"
        )
    return answer


def concludes(policy: Policy) -> bool:
    return has(policy, "conclude")


def conclude(policy: Policy, state: State) -> Mapping[str, Any]:
    concluded = policy.conclude(state) if concludes(policy) else {}
    if not isinstance(concluded, Mapping):
        raise TypeError(
            f"{type(policy).__name__}.conclude must return a dict of names to numbers or vectors"
        )
    return concluded


def follow_up(policy: Policy) -> Array | None:
    """Check and return a policy's rounds of follow-up; None if it is known to have none."""
    rounds = policy.follow_up
    rule = f"{type(policy).__name__}.follow_up must be a whole number of rounds from 0, or inf"
    if not isinstance(rounds, int | float | np.number | np.ndarray | Array) or np.ndim(rounds):
        given = "a method; make it a property" if callable(rounds) else repr(rounds)
        raise TypeError(f"{rule}, not {given}")
    if isinstance(rounds, Array):
        return rounds.astype(float)
    if not ((known := float(rounds)) >= 0 and known == np.floor(known)):
        raise ValueError(f"{rule}, not {rounds}")
    return jnp.asarray(known) if known else None


def not_whole_rounds(rounds: Array) -> Array:
    return jnp.any(~(rounds >= 0) | (rounds != jnp.floor(rounds)))


def check_rewards(policy: Policy, env: Environment) -> None:
    if env._responds and has(policy, "observe_signal"):
        return  # the range may be meant for a slate's items
    given, accepted = env.reward_range, policy.reward_range
    if given is not None and (given[0] < accepted[0] or given[1] > accepted[1]):
        link = f" with the {policy.link} link" if hasattr(policy, "link") else ""
        raise ValueError(
            f"{type(policy).__name__}{link} needs rewards in [{accepted[0]:g}, {accepted[1]:g}], "
            f"but {type(env).__name__} gives rewards in [{given[0]:g}, {given[1]:g}]; "
            "rescale the rewards, or choose another environment, policy or link"
        )
