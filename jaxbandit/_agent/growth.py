"""Making room in an agent for more rounds, or for rows of history."""

import functools
from collections.abc import Callable
from typing import Protocol, Self, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.checks import is_traced
from .._core.component import as_arrays
from .._core.overlaps import guarded_jit
from .._core.trees import map_nodes
from .._core.values import State
from .._engine import calls
from .._engine.checkpoints import MAX_HORIZON, whole_number
from .._engine.pending import power_of_two
from .agent import Agent, require_agent

_LEAST_HISTORY = 1024


@runtime_checkable
class Growing(Protocol):
    """A part of a state that keeps a row for each reward."""

    @property
    def capacity(self) -> int: ...

    def grown(self, capacity: int) -> Self: ...


def extend(agent: Agent, *, horizon: int) -> Agent:
    """Let an agent play on to a later horizon, just as if `init` had been given that one.

    Call it outside `jax.jit`, before the old horizon is passed.

    Args:
        agent: an `Agent`, or a batch of them that came out of `jax.vmap`.
        horizon: the new number of rounds in all.

    Returns:
        The agent with the new horizon. Its pending decisions can still be observed.

    Raises:
        ValueError: if the policy tuned itself to the old horizon, as `EXP3` does without `eta`.
    """
    require_agent(agent)
    if is_traced(*jax.tree.leaves(agent)):
        raise TypeError("extend changes an agent's shapes, so call it outside jit, vmap and scan")
    old, new = int(np.max(agent.horizon)), whole_number("horizon", horizon, MAX_HORIZON)
    if np.min(agent.horizon) != old:
        raise ValueError("the agents of this batch have different horizons; extend each alone")
    if new < old:
        raise ValueError(f"horizon must be at least this agent's own, {old:,}, not {new:,}")
    extended, sound = agent._for_each(lambda one: _extend(one, old, new))
    if not np.all(sound):
        raise ValueError(
            f"{type(agent.policy).__name__} tuned or sized itself to a horizon of {old:,}, so it "
            "cannot be extended; give init the longer horizon, or give the policy a fixed value "
            "for what it tunes, such as eta or gamma"
        )
    return agent._with_values(extended._values)


def keeps_history(agent: Agent) -> bool:
    """Whether some part of its state keeps all of its rewards."""
    nodes = jax.tree.leaves(agent._state, is_leaf=lambda node: isinstance(node, Growing))
    return any(isinstance(node, Growing) for node in nodes)


def room_for_history(agent: Agent, rows: int) -> Agent:
    """Grow an agent to hold so many more rows, beside the rewards of its whole horizon."""
    if is_traced(agent._values[0]):
        # How full it is cannot be known. One row at a time, as in a scan, must keep its shapes.
        return _grown(agent, lambda capacity: capacity + rows * (rows > 1))
    counts = agent._counts()
    spare = power_of_two(max(int(counts.learnt) + rows, _LEAST_HISTORY))  # to compile seldom
    return _grown(agent, lambda _: int(counts.horizon) + spare)


def _grown(agent: Agent, capacity: Callable[[int], int]) -> Agent:
    state = map_nodes(Growing, lambda kept: kept.grown(capacity(kept.capacity)), agent._state)
    return agent._with_values((*agent._values[:2], *jax.tree.leaves(state)))


@functools.partial(guarded_jit, static=(1, 2))
def _extend(agent: Agent, old: int, new: int) -> tuple[Agent, Array]:
    policy, ledger, state = agent._opened()

    def start(horizon: int) -> State:
        spec = calls.spec_for(agent._form.context.zeros(), horizon, agent._form.signals)
        return as_arrays(policy.init(jax.random.key(0), spec))

    # A policy is told the horizon only in `init`, so a start that is the same is proof enough.
    sound = _same(policy._extended(start(old), new - old), start(new))
    agent = agent._advanced(ledger.extended(new), policy._extended(state, new - old))
    rewards = (new - old) * (agent._form.context.blank.slots or 1)
    return _grown(agent, lambda capacity: capacity + rewards), sound


def _same(*states: State) -> Array:
    first, second = map_nodes(Growing, lambda _: None, states)
    try:
        equal = jax.tree.map(jnp.array_equal, first, second)
    except ValueError:  # their structures differ
        return jnp.array(False)
    return jnp.array([True, *jax.tree.leaves(equal)]).all()
