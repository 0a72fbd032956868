"""Handing a policy what arrives in one round: oldest decision first, signals before the reward."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.component import Tree
from .._core.control_flow import repeat_until_idle, repeat_while, when
from .._core.protocols import Policy
from .._core.values import UNSEEN, Clock, State
from .._numerics.sums import FOLD_EVERY, fold_all, is_sum
from . import calls
from .calendar import Arrivals, at
from .pending import Pending


class _Progress(NamedTuple):
    state: State
    arrivals: Arrivals
    received: Array  # rewards, in the whole run
    total: Array  # of this round's signals, or else of its rewards
    unfolded: Array  # events since the sums were folded


def deliver(
    policy: Policy,
    state: State,
    received: Array,
    pending: Pending,
    arrivals: Arrivals,
    t: Array,
    played: Array,
    live: Array | bool,
) -> tuple[State, Array]:
    """Hand round t's arrivals to the policy. Returns its state and the count of rewards.

    If the run is not `live`, `arrivals` must be empty, and nothing changes.
    """

    def clock(progress: _Progress) -> Clock:
        return Clock(t, played - progress.received)

    def next_reward(progress: _Progress) -> _Progress:
        """Deliver one reward, after the signals that come with it."""
        state, arrivals, received, total, unfolded = progress
        (ticket, _, values), now = pending.event(arrivals.node), clock(progress)

        def signal(number: Array, state: State) -> State:
            sent = ticket, jnp.int32(number), at(values, number), now
            return when(sent[2] != UNSEEN, lambda x: calls.observe_signal(policy, x, *sent), state)

        reward = added = values
        if values.ndim:
            state = lax.fori_loop(0, len(values) - 1, signal, state)
            reward, added = values[-1], jnp.sum(values[:-1], where=values[:-1] != UNSEEN)
        state = calls.observe(policy, state, ticket, reward, now)
        rest = pending.events.after(arrivals)
        return _Progress(state, rest, received + 1, total + added, unfolded + values.size)

    def next_event(progress: _Progress) -> _Progress:
        """Deliver one event. Its changes are masked, so that a batch does not copy each state."""
        state, arrivals, received, total, unfolded = progress
        (ticket, number, value), now = pending.event(arrivals.node), clock(progress)
        due = unsettled(progress)
        signal, reward = (
            due & (number < pending.signal_count),
            due & (number == pending.signal_count),
        )
        state = when(
            signal,
            lambda old: calls.observe_signal(policy, old, ticket, jnp.asarray(number), value, now),
            state,
        )
        state = when(reward, lambda old: calls.observe(policy, old, ticket, value, now), state)
        node = jnp.where(due, pending.events.after(arrivals).node, arrivals.node)
        total += jnp.where(signal, value, 0)
        return _Progress(
            state, arrivals._replace(node=node), received + reward, total, unfolded + due
        )

    def unsettled(progress: _Progress) -> Array:
        return progress.arrivals.remain & (progress.unfolded < FOLD_EVERY)

    def next_few(progress: _Progress) -> _Progress:
        """Deliver part of a large burst, and then fold the sums."""
        progress = progress._replace(unfolded=jnp.zeros_like(progress.unfolded))
        if pending.signal_count:
            progress = repeat_until_idle(unsettled, next_event, progress)
        else:
            progress = repeat_while(unsettled, next_reward, progress)
        return progress._replace(state=fold_sums(progress.state, progress.arrivals.remain))

    start = _Progress(state, arrivals, received, jnp.zeros(()), jnp.zeros_like(received))
    end = repeat_until_idle(lambda progress: progress.arrivals.remain, next_few, start)
    state = end.state
    if calls.takes_totals(policy):
        state = when(
            live, lambda old: calls.observe_total(policy, old, end.total, clock(end)), state
        )
    return state, end.received


def fold_sums(tree: Tree, due: Array) -> Tree:
    nodes, structure = jax.tree.flatten(tree, is_leaf=is_sum)
    sums = [node for node in nodes if is_sum(node)]
    folded = iter(when(due, fold_all, sums) if sums else ())
    return jax.tree.unflatten(structure, [next(folded) if is_sum(node) else node for node in nodes])
