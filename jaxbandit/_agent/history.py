"""Training an agent on rounds that it did not play."""

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple, Protocol, Self, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._core import actions
from .._core.abilities import require
from .._core.checks import is_traced
from .._core.component import as_arrays
from .._core.context import Context
from .._core.errors import SimulationError
from .._core.overlaps import guarded_jit
from .._core.trees import all_finite, map_nodes, same_form
from .._engine import calls, faults
from .._engine.faults import Fault
from .agent import Agent, Shapes, require_agent
from .batches import for_each_row
from .dispatch import jit_step
from .growth import keeps_history, room_for_history
from .learnt_rows import row_keys


@runtime_checkable
class Refitting(Protocol):
    """A part of a state that is made exact as rounds pass, which history does not advance."""

    def _exact(self) -> Self: ...


class Row(NamedTuple):
    context: Context | None  # None where the rows of a stack share one
    action: Array
    reward: Array
    propensity: Array | None


def learn(
    agent: Agent,
    context: Context | Sequence[Context],
    action: ArrayLike | Sequence[int],
    reward: ArrayLike | Sequence[float],
    propensity: ArrayLike | Sequence[float] | None = None,
) -> Agent:
    """Train an agent on history that it did not choose: one row, or n rows in order.

    A row is learnt as a round whose reward came at once. A policy that refits its estimate does so
    exactly at the end of n rows.

    Args:
        agent: at any round.
        context: one `Context`, which all rows then share; or n of them, as a list or from
            `Context.stack`.
        action: the arm that was played, or `[n]`.
        reward: what it earned, or `[n]`.
        propensity: the probability that the arm had: one for all rows, or `[n]`. Only policies
            that divide by it need it, such as `EXP3`.

    Returns:
        The agent after these rows. Its round, horizon and pending decisions are the same.

    Raises:
        ValueError: if the policy cannot learn this way, as `SupLinUCB` cannot.
        SimulationError: naming a bad row, counted from 1. Under `jax.jit`, `check` raises it.

    Examples:
        >>> import jax
        >>> import jaxbandit as jb
        >>> context = jb.Context(arms=2)
        >>> agent = jb.init(jb.policies.UCB1(), jax.random.key(0), context, horizon=100)
        >>> agent = jb.learn(agent, context, action=[0, 1, 1], reward=[0.25, 1.0, 0.0])
        >>> print(agent.round, agent.predict(context))
        0 [0.25 0.5 ]
    """
    require_agent(agent)
    agent._require_single()
    actions.require_one_arm(agent._form.context.blank, "learn")
    xp = jnp if is_traced(*jax.tree.leaves((context, action, reward, propensity))) else np
    if isinstance(context, Sequence):
        if not (len(context) or np.size(action) or np.size(reward)):
            return agent
        context = _stacked(context, xp)
    rows = _rows(context, action, reward, propensity, xp)
    refits, taught = keeps_history(agent), agent._bare()
    taught = room_for_history(taught, rows.action.size) if refits else taught
    if rows.action.ndim:
        taught = for_each_row(_learn_row, taught, rows, None if rows.context else context)
        taught = _refitted(taught) if refits else taught
    else:
        taught = _learn_one(taught, rows, context)[0]
    if is_traced(taught._values[0]):
        xp, count = jnp, agent._ledger.counts.learnt
    else:
        count = agent._counts().learnt
        _refuse_bad_row(agent, taught)
    learnt = agent._learnt
    if learnt is not None and rows.action.size:
        keys = row_keys(context, rows.action, rows.reward, xp)
        learnt = learnt.add(count, keys, context.covariates, xp)
    return Agent(agent._form, agent._settings, taught._values, learnt)


def _stacked(contexts: Sequence[Context], xp: ModuleType) -> Context:
    kinds = {Shapes.of(context) for context in contexts}
    if len(kinds) != 1:
        raise ValueError(f"a list must hold contexts of one kind, not {sorted(map(str, kinds))}")
    everywhere = np.ones(contexts[0].arms, bool)
    masked = [
        (one.features, one.covariates, one.index, everywhere if one.available is None else one.mask)
        for one in contexts
    ]
    return Context.tree_unflatten(
        contexts[0].arms, jax.tree.map(lambda *rows: xp.stack(rows), *masked)
    )


def _rows(
    context: Context, action: object, reward: object, propensity: object, xp: ModuleType
) -> Row:
    stacked, arms = Shapes.rows(context), xp.asarray(action)
    if arms.size and not jnp.issubdtype(arms.dtype, jnp.integer):
        raise TypeError(f"action must hold arm numbers from 0, as integers, not {arms.dtype}")
    shape, rewards = stacked or arms.shape, xp.asarray(reward, float)
    chances = xp.asarray(1 if propensity is None else propensity, float)
    if len(shape) > 1 or {arms.shape, rewards.shape} != {shape} or chances.shape not in ((), shape):
        given = {
            "contexts": stacked,
            "action": arms.shape,
            "reward": rewards.shape,
            "propensity": chances.shape,
        }
        shapes = ", ".join(f"{name} {list(one)}" for name, one in given.items() if one)
        raise ValueError(f"give one action and one reward for each row, not the shapes {shapes}")
    # Clipped first, or a 64-bit number could wrap around into an arm that exists.
    arms = xp.clip(arms.astype(int), -1, context.arms).astype(np.int32)
    chances = None if propensity is None else xp.broadcast_to(chances, shape)
    return Row(context if stacked else None, arms, rewards, chances)


def _learn_row(agent: Agent, row: Row, shared: Context | None) -> Agent:
    (policy, ledger, old), context = agent._opened(), agent._accept(row.context or shared)
    action, (reward, propensity) = row.action, as_arrays((row.reward, row.propensity))
    require(agent.policy, "learn")
    state = policy.learn(old, context, action, reward, propensity)
    state = same_form(old, state, f"{type(policy).__name__}.learn")
    flags = calls.reward_flags(policy, reward)
    flags[Fault.BAD_ROUND] |= ~all_finite(context)
    flags[Fault.BAD_HISTORY] = (action < 0) | (action >= context.arms) | ~context.mask[action]
    if propensity is not None:
        flags[Fault.BAD_PROPENSITY] = ~((propensity > 0) & (propensity <= 1))
    return agent._advanced(ledger.count_history(flags), state)


@jit_step
def _learn_one(agent: Agent, row: Row, context: Context) -> tuple[Agent, None]:
    return _learn_row(agent, row, context), None


@guarded_jit
def _refitted(agent: Agent) -> Agent:
    _, ledger, state = agent._opened()
    return agent._advanced(ledger, map_nodes(Refitting, lambda part: part._exact(), state))


def _refuse_bad_row(before: Agent, after: Agent) -> None:
    old, new = before._counts(), after._counts()
    if new.fault and not old.fault:
        row = faults.history_row(new.fault_round) - old.learnt
        raise SimulationError(f"row {row} of the history: {list(Fault)[new.fault - 1].message}")
